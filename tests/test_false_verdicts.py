"""Captures that could pass for leaking, or for clean, when they are not."""

import csv
import subprocess

import numpy as np
import pytest
import statsmodels.api as sm
from captures import KEY, WEIGHT, entry, fixed_or_random, groups, sbox_output


def bits(byte):
    return np.unpackbits(byte[:, None], axis=1).astype(float)


def test_the_public_control_is_the_f_test_of_a_regression_on_the_bits(analyse, random, tmp_path):
    plaintext = random.integers([256, 100], size=(2500, 2), dtype=np.uint8)
    traces = random.normal(size=(2500, 3)) + 100
    for byte in range(2):
        traces[:, byte] += bits(plaintext[:, byte]) @ random.normal(size=8) / 5
    analyse("evaluate", traces, "-o hits.csv", plaintext=plaintext)
    rows = [row for row in csv.DictReader((tmp_path / "hits.csv").open()) if row["test"] == "control"]
    assert [(row["variable"], row["samples"]) for row in rows] == [("plaintext[0]", "0"), ("plaintext[1]", "1")]
    for byte, row in enumerate(rows):
        varying = bits(plaintext[:, byte])[:, byte:]
        fit = sm.OLS(traces[:, byte], sm.add_constant(varying)).fit()
        assert float(row["statistic"]) == pytest.approx(fit.fvalue)
        assert float(row["neg_log10_p"]) == pytest.approx(-np.log10(fit.f_pvalue))


@pytest.mark.parametrize("key", ["", f"--key {KEY.hex()}"])
def test_coupled_plaintext_bits_are_no_leak(analyse, random, key):
    plaintext, _ = fixed_or_random(random, 20_000)
    traces, wires = random.normal(size=(20_000, 3)), bits(plaintext[:, 0])
    traces[:, 0] += wires.sum(1) + abs(np.diff(wires)).sum(1)
    result = analyse("evaluate", traces, f"{key} --alpha 0.001", plaintext=plaintext)
    assert result["verdict"] != "leak" and entry(result, "fixed-plaintext")["public"] == [0]
    traces[:, 0] += WEIGHT[sbox_output(plaintext)[:, 0]] / 3
    assert analyse("evaluate", traces, key, plaintext=plaintext)["verdict"] == "leak"


@pytest.mark.parametrize("flags", ["--goal security", "--test chi2 --target aes.sbox --byte 0"])
def test_a_load_in_coarse_codes_is_no_leak_at_any_order(analyse, random, flags):
    plaintext, _ = fixed_or_random(random, 100_000)
    traces = np.rint(random.normal(size=(100_000, 4)) * 1.5 + 0.7 * WEIGHT[plaintext[:, :1]]).astype(np.int8)
    result = analyse("evaluate", traces, f"{flags} --key {KEY.hex()} --alpha 0.001", plaintext=plaintext)
    assert result["verdict"] != "leak" and result["public_regions"]


@pytest.mark.parametrize("test", ["hotelling", "hotelling --clusters 3", "d", "hc", "learned --net mlp:1x8 --epochs 3"])
def test_tests_of_many_samples_set_public_data_apart(analyse, random, test):
    plaintext, fixed = fixed_or_random(random, 4000)
    traces = random.normal(size=(4000, 60))
    traces[:, :16] += WEIGHT[plaintext] / 2

    def found():
        return entry(analyse("detect", traces, f"--test {test} --alpha 0.01", plaintext=plaintext), "fixed-plaintext")

    assert not found()["leaks"] and found()["public"]
    traces[:, 30:] += 0.15 * fixed[:, None]
    assert found()["leaks"]
    traces[:, 30:] -= 0.15 * fixed[:, None]
    traces[:, 3] += 3 * fixed
    assert found()["leaks"]


def test_a_faint_load_is_no_leak_but_a_faint_secret_is(analyse, run_json, random):
    plaintext, fixed = fixed_or_random(random, 2000)
    verdicts = []
    for _ in range(12):
        load, secret = random.normal(size=(2, 2000, 48))
        load += 0.1 * np.tile(WEIGHT[plaintext], 3)
        secret[:, :3] += 0.25 * fixed[:, None]
        verdicts.append(
            [analyse("detect", each, "--save-state s", plaintext=plaintext)["verdict"] for each in (secret, load)]
        )
        verdicts[-1].append(run_json("merge", "s")["verdict"])
    secrets, *loads = np.sum(np.array(verdicts) == "leak", axis=0)
    assert secrets >= 10 and max(loads) <= 2


def test_drift_among_many_classes_is_no_leak(analyse, random):
    labels, noise = np.repeat(range(4), 2000), random.normal(size=(8000, 40))
    result = analyse("evaluate", noise + np.linspace(0, 1, 8000)[:, None], labels=labels)
    assert result["verdict"] == "inconclusive" and len(entry(result)["drift"]) == 40
    noise[:, 7] += 0.3 * (labels == 2)
    assert entry(analyse("evaluate", noise, labels=labels))["leaks"] == [7]


def test_wild_values_do_not_drown_a_leak_unnoticed(analyse, run_json, random):
    labels, traces = groups(random, 2000, 2000), random.standard_t(5, size=(4000, 10))
    assert analyse("evaluate", traces, "--effect 0.3", labels=labels)["verdict"] == "no-leak-found"
    traces[:, 2:4] += labels[:, None]
    traces[17, 2], traces[::200, 3] = 1e6, 1e6
    result = analyse("evaluate", traces, "--effect 0.3 --save-state s.state", labels=labels)
    assert (result["obstacles"], result["health"]["outlying_samples"]) == (["outliers"], [2, 3])
    assert "outliers" in run_json("merge", "s.state", "--effect", 0.3)["obstacles"]


def test_shifted_traces_give_no_assurance_even_with_a_named_test(run, run_json):
    run("simulate", "-o", "c.npy", "--traces", 2000, "--jitter", 30, "--snr", 0)
    assert run_json("detect", "c.npy", "--effect", 1, "--alpha", 0.001)["obstacles"] == ["misaligned"]
    assert run_json("detect", "c.npy", "--effect", 1, "--alpha", 0.001, "--align")["verdict"] == "no-leak-found"


def test_security_without_pairs_gives_no_assurance(run, run_json):
    flags = "--traces 4000 --samples 40 --byte 0 --inputs random --masks 1 --shares sequential --snr 9"
    run("simulate", "-o", "c.npy", *flags.split())
    security = ["evaluate", "c.npy", "--goal", "security", "--effect", 0.5, "--byte", 0]
    assert run_json(*security)["obstacles"] == ["untested-pairs"]
    assert run_json(*security, "--test", "t,pairs", "--target", "aes.sbox")["verdict"] == "leak"


@pytest.mark.parametrize(
    ("scale", "flags"),
    [(0, ""), (np.nan, ""), (1e-200, ""), (1e200, ""), (1e60, "--order 3"), (0, "--goal security"), (1, "--rows 0:3")]
    + [(0, f"--test t,{test}") for test in ("pairs", "hotelling", "d", "hc", "ks", "cmi", "anova", "rho")],
)
def test_samples_that_allow_no_test_are_never_cleared(binary, random, tmp_path, scale, flags):
    np.save(tmp_path / "c.npy", random.normal(size=(400, 12)) * scale + (scale == 0))
    np.save(tmp_path / "l.npy", np.arange(400) % 2)
    command = [binary, "evaluate", "c.npy", "--labels", "l.npy", "--effect", "50", "--gate", *flags.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.startswith("Inconclusive") or (done.returncode == 2 and "panicked" not in done.stderr)
