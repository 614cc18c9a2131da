"""The verdict on real traces, on unruly inputs and on bad requests."""

import json

import numpy as np
import pytest
from captures import KEY, WEIGHT, curve, entry, fixed_or_random, groups, sbox_output
from scipy import stats


def leaking(result):
    return {each["variable"] for each in result["tests"] if each["leaks"]}


def test_two_groups_of_real_traces(run_json, shared):
    folder = shared / "cw-sca101"
    result = run_json("evaluate", folder / "lab3_1_traces.npy", "--labels", folder / "lab3_1_labels.txt", "--curves")
    t = curve(entry(result))
    assert result["verdict"] == "leak" and 1017 in entry(result)["leaks"]
    assert (t[1017], np.sum(abs(t) > 4.5)) == (pytest.approx(-53.856839), 66)


def test_specific_tests_of_real_traces(run_json, shared):
    result = run_json("evaluate", shared / "cw-sca101" / "lab4_2_traces.npy")
    assert result["verdict"] == "leak" and {f"aes.sbox[{byte}].hw" for byte in range(16)} <= leaking(result)
    assert abs(result["regions"][0]["strongest"]["statistic"]) == pytest.approx(0.947, abs=5e-4)
    result = run_json("evaluate", shared / "dpa-contest-v2" / "dpa_v2_sub.ets")
    peaks = [abs(entry(result, f"aes.last-round-hd[{byte}].hw")["peak"]["statistic"]) for byte in range(16)]
    assert result["verdict"] == "leak" and max(peaks) == pytest.approx(0.075, abs=5e-4)
    assert not any(name.startswith("aes.sbox") for name in leaking(result))


def test_real_noise_does_not_leak(run_json, shared):
    folder = shared / "ascad-extract"
    data = [folder / "traces_50features.npy", "--plaintext", folder / "plain.npy", "--key", folder / "key.npy"]
    result = run_json("evaluate", *data)
    assert result["verdict"] == "inconclusive" and result["security_traces"] > result["traces_needed"] > 60_000


def test_a_hundred_thousand_samples_of_noise_stay_quiet(analyse, random):
    traces, alarms, tvla = random.standard_normal((200, 100_000), np.float32), 0, 0
    for _ in range(20):
        result = analyse("evaluate", traces, labels=groups(random, 100, 100))
        alarms += result["verdict"] == "leak"
        tvla += abs(entry(result)["peak"]["statistic"]) > 4.5
    assert alarms <= 3 and tvla >= 7


def test_the_three_verdicts_and_the_gate(analyse, run, random):
    labels, traces = groups(random, 3000, 3000), random.normal(size=(6000, 20))
    result = analyse("evaluate", traces, labels=labels)
    noncentrality = stats.norm.isf(0.05 / 40) + stats.norm.ppf(0.95)
    assert (result["verdict"], result["family"]["hypotheses"]) == ("inconclusive", 20)
    assert result["detectable_effect"] == pytest.approx(2 * noncentrality / np.sqrt(6000), rel=1e-3)
    assert result["traces_needed"] == pytest.approx(4 * noncentrality**2 / 0.01**2, rel=1e-3)
    named = ["evaluate", "capture.npy", "--labels", "array0.npy", "--gate"]
    assert run(*named, status=1).stdout.startswith("Inconclusive")
    assert run(*named, "--effect", "0.13").stdout.startswith(
        "No leak found of size d = 0.13 or more (tested: order 1, test t)"
    )
    traces[:, 7] += 0.3 * labels
    assert entry(analyse("evaluate", traces, "--effect 0.13", labels=labels))["leaks"] == [7]
    assert run(*named, "--effect", "0.13", status=1).stdout.startswith("Leak")


def test_the_detectable_effect_is_found_as_often_as_promised_with_unequal_variances(analyse, random):
    labels = groups(random, 200, 1800)
    traces = random.normal(size=(2000, 400)) * np.where(labels, 1, 0.1)[:, None]
    effect = analyse("evaluate", traces, labels=labels)["detectable_effect"]
    traces += effect * traces.std() * labels[:, None]
    assert len(entry(analyse("evaluate", traces, "--correction bonferroni", labels=labels))["leaks"]) >= 0.93 * 400


@pytest.mark.parametrize("load", ["weight", "weighted bits", "squared weight"])
def test_a_leaking_plaintext_flags_no_sbox_bit(analyse, random, load):
    plaintext, fixed = fixed_or_random(random, 30_000)
    bits = np.unpackbits(plaintext[..., None], axis=2)
    signal = {
        "weight": WEIGHT[plaintext],
        "weighted bits": bits @ random.normal(size=8),
        "squared weight": WEIGHT[plaintext] ** 2 / 8,
    }
    traces = np.column_stack([signal[load], 3.0 * fixed, np.zeros((30_000, 3))]) + random.normal(size=(30_000, 20)) / 2
    result = analyse("evaluate", traces, f"--key {KEY.hex()}", plaintext=plaintext)
    assert leaking(result) == {"fixed-plaintext"} and entry(result, "fixed-plaintext")["leaks"] == [16]
    assert sum("public" in each for each in result["tests"] if ".bit" in each["variable"]) > 30
    assert {f"plaintext[{byte}]" for byte in range(16)} <= {each["variable"] for each in result["controls"]}


def test_a_secret_is_found_under_the_plaintexts_own_leak_even_with_no_key(analyse, random):
    plaintext, traces = random.integers(256, size=(5000, 16), dtype=np.uint8), random.normal(size=(5000, 4))
    traces[:, :2] += WEIGHT[plaintext[:, [0, 1]]]
    assert analyse("evaluate", traces, "--effect 1", plaintext=plaintext)["obstacles"] == ["no-effect-size"]
    assert not leaking(analyse("evaluate", traces, plaintext=plaintext))
    traces[:, 1] += 0.3 * WEIGHT[sbox_output(plaintext)[:, 1]]
    assert leaking(analyse("evaluate", traces, plaintext=plaintext)) == {"f(plaintext)[1]"}
    assert entry(analyse("evaluate", traces, f"--key {KEY.hex()}", plaintext=plaintext), "aes.sbox[1].hw")["leaks"] == [
        1
    ]


def test_a_few_stray_labels_do_not_hide_the_fixed_group(analyse, random):
    plaintext, fixed = fixed_or_random(random, 2000)
    traces, labels = random.normal(size=(2000, 5)) + np.outer(fixed, [0, 0, 1, 0, 0]), fixed | (np.arange(2000) < 6)
    assert entry(analyse("evaluate", traces, labels=labels, plaintext=plaintext))["leaks"] == [2]


def test_a_wrong_key_gives_no_assurance(analyse, random):
    texts = {name: random.integers(256, size=(2000, 16), dtype=np.uint8) for name in ("plaintext", "ciphertext")}
    result = analyse("evaluate", random.normal(size=(2000, 4)), f"--key {KEY.hex()} --effect 1", **texts)
    assert (result["verdict"], result["obstacles"]) == ("inconclusive", ["wrong-key"])
    assert KEY.hex() not in json.dumps(result)


def test_constant_clipped_and_separated_columns(analyse, random):
    labels, traces = groups(random, 60, 40), (random.normal(size=(100, 40)) * 15).astype(np.int8)
    traces[:, :2], traces[:, 2], traces[:, 3] = 5, labels, (random.normal(size=100) * 40 + 110).clip(-128, 127)
    result = analyse("evaluate", traces, "--curves --samples 1:40", labels=labels)
    found = entry(result)
    assert (found["untestable"], found["leaks"], result["family"]["hypotheses"]) == ([1], [2], 38)
    assert found["statistic"][0] is None and found["statistic"][1] < -1e5
    assert found["neg_log10_p"][1] == pytest.approx(-np.log10(2 * stats.hypergeom.pmf(40, 100, 40, 40)))
    assert (result["health"]["clipped_samples"], result["health"]["constant_samples"]) == ([3], [1])


def test_what_cannot_be_tested_never_reads_as_no_leak(analyse, random):
    labels, traces = groups(random, 500, 500), random.normal(size=(1000, 10))
    assert analyse("evaluate", traces, "--effect 1 --order 1..2", labels=labels)["verdict"] == "no-leak-found"
    traces[:, 4] = traces[:, 4] > 0
    result = analyse("evaluate", traces, "--effect 1 --order 1..2", labels=labels)
    assert (result["obstacles"], entry(result, order=2)["untestable"]) == (["untested-samples"], [4])
    for few in ([0, 1, 0, 1, 1, 0], [0] * 999 + [1]):
        result = analyse("evaluate", traces[: len(few)], "--effect 100", labels=few)
        assert (result["verdict"], len(entry(result)["untestable"])) == ("inconclusive", 10)
    assert analyse("detect", traces, "--test ks --effect 100", labels=labels)["obstacles"] == ["no-effect-size"]


def test_samples_that_are_no_numbers_are_named_and_the_rest_is_analysed(analyse, random):
    labels, traces = groups(random, 500, 500), random.normal(size=(1000, 50)).astype(np.float32)
    traces[[0, 9], [3, 30]], traces[20] = [np.nan, np.inf], np.nan
    result = analyse("evaluate", traces, "--effect 1", labels=labels)
    assert result["health"]["non_finite"] == {"count": 2, "samples": [3, 30], "traces": [0, 9]}
    assert (result["verdict"], result["health"]["empty_traces"]) == ("inconclusive", [20])
    traces[:, [3, 4]] += labels[:, None]
    assert entry(analyse("evaluate", traces, labels=labels))["leaks"] == [3, 4]


def test_empty_and_repeated_traces_are_no_evidence(analyse, random):
    labels, traces = groups(random, 300, 300), (random.normal(size=(600, 100)) * 9 + 50).astype(np.int16)
    clean = analyse("evaluate", traces, "--curves", labels=labels)
    padded = analyse(
        "evaluate", np.vstack([traces, np.zeros((200, 100), np.int16)]), "--curves", labels=np.pad(labels, (0, 200))
    )
    tiled = analyse("evaluate", np.tile(traces, (10, 1)), "--curves", labels=np.tile(labels, 10))
    assert padded["health"]["empty_traces"] == list(range(600, 800))
    assert tiled["health"]["repeated_traces"] == list(range(600, 6000))
    for result in (padded, tiled):
        assert (result["verdict"], result["traces"]) == ("inconclusive", 600)
        assert curve(entry(result)) == pytest.approx(curve(entry(clean)))


def test_honest_repeats_are_kept(analyse, random):
    plaintext, _ = fixed_or_random(random, 2000)
    noise_free = analyse("evaluate", WEIGHT[sbox_output(plaintext)].astype(np.uint8), plaintext=plaintext)
    coarse = analyse("evaluate", random.integers(3, size=(2000, 4), dtype=np.uint8), labels=groups(random, 1000, 1000))
    assert (noise_free["verdict"], noise_free["traces"], coarse["traces"]) == ("leak", 2000, 2000)


def test_drift_is_no_leak_but_a_leak_beside_it_is(analyse, run, random):
    labels, noise = np.repeat([0, 1], 2000), random.normal(size=(4000, 60))
    traces = noise + np.linspace(0, 0.6, 4000)[:, None]
    result = analyse("evaluate", traces, "--effect 1", labels=labels)
    assert (result["verdict"], result["obstacles"], len(entry(result)["drift"])) == ("inconclusive", ["drift"], 60)
    assert "not interleaved" in run("evaluate", "capture.npy", "--labels", "array0.npy").stdout
    traces[:, 5] += 2 * labels
    noise[:, 5] += 0.3 * labels
    assert [entry(analyse("evaluate", each, labels=labels))["leaks"] for each in (traces, noise)] == [[5], [5]]


def test_shifted_traces_are_named(run, run_json):
    for jitter in (0, 30):
        run("simulate", "-o", "c.npy", "--traces", 200, "--jitter", jitter)
        shift = run_json("evaluate", "c.npy")["health"]["misaligned_by"]
        assert 5 < shift <= 30 if jitter else shift is None


def test_a_control_capture_explains_an_offset(analyse, random):
    first, second, control = random.normal(size=(3, 1500, 30)) + np.reshape([0, 0.3, -0.25], (3, 1, 1))
    assert analyse("evaluate", first, versus=second)["verdict"] == "leak"
    assert analyse("evaluate", first, versus=second, control=control)["obstacles"] == ["too-few-traces", "drift"]
    second[:, 9] += 2
    assert analyse("evaluate", first, versus=second, control=control)["tests"][0]["leaks"] == [9]


def test_a_result_and_a_protocol_run_again(analyse, run, run_json, random, tmp_path):
    result = analyse(
        "detect",
        random.normal(size=(400, 30)),
        "--test t,ks --order 1..2 --alpha 0.01",
        labels=groups(random, 200, 200),
    )
    (tmp_path / "result.json").write_text(json.dumps(result))
    protocol = (
        'tests = ["t", "ks"]\norder = "1..2"\nalpha = 0.01\n[data]\ntraces = ["capture.npy"]\nlabels = "array0.npy"\n'
    )
    (tmp_path / "protocol.toml").write_text(protocol)
    assert run_json("run", "result.json") == run_json("run", "protocol.toml") == result
    (tmp_path / "protocol.toml").write_text(protocol.replace("alpha", "alfa"))
    assert "alfa" in run("run", "protocol.toml", status=2).stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "nothing to test"),
        ("--labels one.npy", "40 traces are labelled 1 and 0"),
        ("--labels short.npy", "39"),
        ("--labels two.npy --alpha 1", "--alpha"),
        ("--labels two.npy --leaks 20001", "--leaks"),
        ("--labels two.npy --samples 5:5", "--samples"),
        ("--labels two.npy --order 9", "1 to 8"),
        ("--labels two.npy --target aes.sbox", "--plaintext"),
        ("--labels two.npy --test pairs --window 5:99999", "--window"),
        ("--labels two.npy --test pairs --window 0:9 --window 5:20", "overlap"),
        ("--labels two.npy --test hotelling", "--block"),
        ("--labels two.npy --test pairs --curves", "MB"),
        ("--labels two.npy --memory 1kB", "--memory"),
        ("--labels two.npy -o capture.npy", "inputs"),
        ("--labels two.npy --report capture.npy", ".html"),
    ],
)
def test_bad_requests_name_their_cause(run, random, tmp_path, flags, cause):
    arrays = {"capture": random.normal(size=(40, 20_000)), "one": [1] * 40, "short": [0, 1, 1] * 13, "two": [0, 1] * 20}
    for name, values in arrays.items():
        np.save(tmp_path / f"{name}.npy", values)
    done = run("evaluate", "capture.npy", *flags.split(), status=2)
    assert cause in done.stderr and not done.stdout
    assert np.array_equal(np.load(tmp_path / "capture.npy"), arrays["capture"])
