"""Correlation attacks, through the command."""

import numpy as np
import pytest
from aes_model import KEY, NIST, SBOX, WEIGHT, encrypt, leak, plaintexts
from scipy import stats


@pytest.fixture
def attack(run, run_json, tmp_path):
    """Saves the arrays, and attacks them. With `fails`, gives the error's text."""

    def call(traces, *flags, fails=False, text=False, **arrays):
        np.save(tmp_path / "x.npy", traces)
        for flag, values in arrays.items():
            np.save(tmp_path / f"given-{flag[0]}.npy", values)
            flags += (f"--{flag}", f"given-{flag[0]}.npy")
        if fails:
            return run("attack", "x.npy", *flags, status=2).stderr
        return run("attack", "x.npy", *flags).stdout if text else run_json("attack", "x.npy", *flags)

    return call


def test_peaks_and_p_values_match_scipy(attack):
    text = plaintexts(300)
    traces = leak(SBOX[text ^ KEY])
    result = attack(traces, "--samples", "3:", "--byte", "5,2", plaintext=text)
    assert (result["outcome"], result["key"]) == ("recovered", "????15????ae" + "??" * 10)
    assert "ranks" not in result
    for found, byte in zip(result["bytes"], [5, 2], strict=True):
        expected = stats.pearsonr(WEIGHT[SBOX[text[:, byte] ^ KEY[byte]]], traces[:, 3 * byte + 1])
        assert (found["byte"], found["sample"], found["certainty"]) == (byte, 3 * byte + 1, "sure")
        assert found["correlation"] == pytest.approx(expected.statistic, abs=1e-5)
        assert found["neg_log10_p"] == pytest.approx(-np.log10(expected.pvalue * 256 * 45 * 2), rel=1e-4)


def test_the_last_round_is_found_unasked_and_inverted(attack):
    text = plaintexts(500)
    output, entering = encrypt(text)
    traces = leak(output ^ entering)
    result = attack(traces, plaintext=text, ciphertext=output)
    assert (result["key"], result["target"], result["verified"]) == (NIST, "aes.last-round-hd", True)
    assert result["round_key"] == "d014f9a8c9ee2589e13f0cc8b6630ca6"
    alone = attack(leak(entering), ciphertext=output)
    assert (alone["key"], alone["target"], alone["verified"]) == (NIST, "aes.last-round", None)


def test_a_key_that_does_not_fit_the_pairs_is_not_called_recovered(attack):
    text = plaintexts(300)
    result = attack(leak(SBOX[text ^ KEY]), plaintext=text, ciphertext=plaintexts(300, 5))
    assert (result["outcome"], result["verified"]) == ("partial", False)
    assert "does not encrypt" in result["warnings"][0]


@pytest.mark.parametrize("flags", [[], ["--method", "dom"], ["--bit", "0"], ["--order", "2"]])
def test_noise_gives_nothing(attack, flags):
    text, noise = plaintexts(2000), np.random.default_rng(2).standard_t(3, (2000, 30))
    result = attack(noise, *flags, plaintext=text, ciphertext=encrypt(text)[0])
    assert result["outcome"] == "nothing"
    assert max(byte["confidence"] for byte in result["bytes"]) < 0.5
    assert attack(noise, *flags, "--key", NIST, plaintext=text, text=True).startswith("Nothing was recovered")


def test_leakage_of_the_plaintext_alone_gives_nothing(attack):
    text = plaintexts(50_000)
    result = attack(leak(text), plaintext=text)
    assert result["outcome"] == "nothing"
    assert {byte["certainty"] for byte in result["bytes"]} == {"ambiguous"}


@pytest.mark.parametrize("flags", [[], ["--method", "dom"]])
def test_leakage_of_plaintexts_with_few_values_gives_nothing(attack, flags):
    text = np.frombuffer(b"0123456789abcdef", np.uint8)[plaintexts(5000) % 16]
    assert attack(leak(text), *flags, plaintext=text)["outcome"] == "nothing"


def test_a_mistaken_key_does_not_hide_the_real_one(attack):
    text = plaintexts(300)
    result = attack(leak(SBOX[text ^ KEY]), "--key", "00" * 16, plaintext=text)
    assert (result["outcome"], result["key"]) == ("recovered", NIST)
    assert "check --key" in result["warnings"][0]


def test_the_key_of_an_empty_row_is_ignored(attack):
    text, keys = plaintexts(300), np.tile(KEY, (300, 1))
    traces = leak(SBOX[text ^ KEY])
    traces[0] = keys[0] = 0
    result = attack(traces, plaintext=text, key=keys)
    assert result["key"] == NIST and not any("folded" in note for note in result["notes"])


def test_key_addition_ties_with_its_complement_until_a_pair_decides(attack):
    text = plaintexts(400)
    traces, flags = leak(text ^ KEY, 0.5), ["--target", "aes.addkey"]
    result = attack(traces, *flags, "--key", NIST, plaintext=text)
    assert result["ranks"] == [0.5] * 16
    assert result["log2_key_rank"] == pytest.approx([15, 15], abs=1e-3)
    assert all(byte["tied_with"] == [byte["guess"] ^ 0xFF] for byte in result["bytes"])
    assert "tied with d4" in attack(traces, *flags, plaintext=text, text=True)
    result = attack(traces, *flags, plaintext=text, ciphertext=encrypt(text)[0])
    assert (result["key"], result["verified"]) == (NIST, True)


def test_changing_keys_fold_into_the_first(attack):
    keys = plaintexts(300, 7)
    for text in [plaintexts(300), np.zeros((300, 16), np.uint8)]:
        result = attack(leak(SBOX[text ^ keys]), plaintext=text, key=keys)
        assert (result["key"], result["ranks"]) == (keys[0].tobytes().hex(), [0] * 16)
        assert any("folded" in note for note in result["notes"])


@pytest.mark.parametrize("flags", [[], ["--method", "template", "--key", NIST]])
def test_one_plaintext_throughout_is_an_error(attack, flags):
    text = np.tile(plaintexts(1), (200, 1))
    assert "does not vary" in attack(leak(text), *flags, plaintext=text, fails=True)


def test_fixed_empty_and_damaged_rows_do_not_spoil_the_attack(attack):
    text = plaintexts(900)
    text[::2] = text[0]
    traces = leak(SBOX[text ^ KEY])
    traces[::2] += 40
    traces[[5, 899]] = 0
    traces[np.arange(48) * 2 + 11, np.arange(48)] = [np.nan, np.inf, -np.inf] * 16
    result = attack(traces.astype(np.float32), plaintext=text)
    assert (result["key"], result["outcome"], result["traces"]) == (NIST, "recovered", 448)
    notes = " ".join(result["notes"])
    assert "5, 899" in notes and "fixed group: 450" in notes and "48 values are NaN or infinite" in notes


def test_second_order_breaks_masking_where_first_order_fails(attack):
    text, masks = plaintexts(3000), plaintexts(3000, 3)
    traces = leak(np.hstack([masks, SBOX[text ^ KEY] ^ masks]))
    assert attack(traces, "--key", NIST, plaintext=text)["outcome"] == "nothing"
    assert attack(traces, "--order", 2, plaintext=text)["key"] == NIST
    result = attack(traces, "--samples", "2:", "--windows", "2:20,48:70", "--byte", 3, "--curves", plaintext=text)
    (byte,) = result["bytes"]
    centred = traces - traces.mean(0)
    expected = np.corrcoef(centred[:, 10] * centred[:, 58], WEIGHT[SBOX[text[:, 3] ^ KEY[3]]])[0, 1]
    assert (byte["guess"], byte["sample"], byte["second_sample"]) == (KEY[3], 10, 58)
    assert byte["correlation"] == pytest.approx(-expected, abs=1e-5) == byte["over_time"]["followed"][8]


def test_own_hypotheses_break_another_cipher(attack):
    present = np.array([12, 5, 6, 11, 9, 0, 10, 13, 3, 14, 15, 8, 4, 7, 1, 2])
    text, key = plaintexts(600)[:, :5] & 15, np.uint8([3, 15, 0, 9, 6])
    table = WEIGHT[present[text[:, :, None] ^ np.arange(16)]]
    traces = leak(present[text ^ key])
    result = attack(traces, "--rows", "100:500", "--curves", "--orderings", 4, hypotheses=table, key=key)
    assert (result["key"], result["ranks"], result["key_bits"]) == ("030f000906", [0] * 5, 20)
    assert attack(traces, hypotheses=table[:, 1].astype(np.float32))["key"] == "0f"
    assert "one row for each of the 600" in attack(traces, hypotheses=table[:99], fails=True)
    assert "cannot be folded" in attack(traces, hypotheses=table, key=text, fails=True)
    assert "does not vary" in attack(traces, hypotheses=table * 0, fails=True)


@pytest.mark.parametrize("target", ["aes.sbox", "aes.last-round-hd"])
def test_own_leakage_of_a_targets_value_gives_the_key_and_pearsons_r(attack, target):
    text, random = plaintexts(200), np.random.default_rng(3)
    output, entering = encrypt(text)
    values = SBOX[text ^ KEY] if target == "aes.sbox" else entering ^ output
    levels = 1e6 + random.normal(size=256)
    traces = levels[values] + random.normal(size=values.shape)
    result = attack(traces, "--target", target, plaintext=text, ciphertext=output, leakage=levels)
    assert (result["key"], result["verified"], result["model"]) == (NIST, True, None)
    for byte in result["bytes"]:
        expected = stats.pearsonr(levels[values[:, byte["sample"]]], traces[:, byte["sample"]]).statistic
        assert byte["correlation"] == pytest.approx(expected, abs=1e-5)
    assert "not all equal" in attack(traces, plaintext=text, leakage=np.ones(256), fails=True)


def test_an_attack_that_fails_on_shifted_traces_says_so(run, run_json):
    run("simulate", "--traces", 100, "--samples", 400, "--inputs", "random", "--jitter", 30, "-o", "shifted.h5")
    assert "try --align" in run_json("attack", "shifted.h5")["warnings"][0]
    assert "any of the 3 targets" in run("attack", "shifted.h5").stdout


def test_stable_effects_match_numpy(attack):
    text = plaintexts(4000)
    values = SBOX[text ^ KEY]
    traces = leak(values, 2.0)
    result = attack(traces, "--method", "dom", "--key", NIST, plaintext=text)
    assert result["ranks"] == [0] * 16
    raw, standardised = [], []
    for byte, bit in np.ndindex(16, 8):
        groups = [traces[values[:, byte] >> bit & 1 == value, 3 * byte + 1] for value in (1, 0)]
        raw.append(groups[0].mean() - groups[1].mean())
        standardised.append(raw[-1] / np.sqrt(sum(group.var() * len(group) for group in groups) / 3998))
    effects = result["stable_effects"]
    assert effects["bits"] == effects["significant"]["points"] == 128
    for name, sizes in [("raw", raw), ("standardised", standardised)]:
        expected = {"min": min(sizes), "median": np.median(sizes), "max": max(sizes)}
        assert effects["significant"][name] == pytest.approx(expected, rel=1e-4)
    assert 0 < effects["points"] - 128 < 2 * 128 * 47 / 256


def test_guessing_entropy_matches_fresh_experiments_and_follows_the_seed(attack):
    text = plaintexts(30_000)[:, :1]
    traces = leak(SBOX[text ^ KEY[0]], 3.0)
    flags = ["--curves", "--key", NIST, "--byte", 0, "--orderings", 400]
    result = attack(traces, *flags, plaintext=text)
    curve = result["bytes"][0]["guessing"]
    at = np.searchsorted(curve["traces"], 25)
    count, ranks = curve["traces"][at], []
    for rows in np.arange(count * 600).reshape(600, count):
        table = stats.zscore(WEIGHT[SBOX[text[rows] ^ np.arange(256)]])
        peaks = np.abs(table.T @ stats.zscore(traces[rows])).max(1)
        ranks.append((peaks > peaks[KEY[0]]).sum())
    low, high = curve["guessing_entropy_interval"][at]
    assert abs(curve["guessing_entropy"][at] - np.mean(ranks)) < high - low < 0.5 * np.mean(ranks)
    assert attack(traces, *flags, "--threads", 1, plaintext=text)["bytes"][0]["guessing"] == curve
    assert attack(traces, *flags, "--seed", 1, plaintext=text)["bytes"][0]["guessing"] != curve


def test_the_report_has_every_curve_and_withholds_the_key(attack, open_report, tmp_path):
    text = plaintexts(200)
    flags = ["--key", NIST, "--effects", "--orderings", 5, "--report", "r.html"]
    assert NIST in attack(leak(SBOX[text ^ KEY]), *flags, plaintext=text, text=True)
    page = open_report("r.html")
    assert page.locator(".headline").inner_text().startswith("Key recovered")
    assert page.locator("figure").count() == 4 + 2 * 16 + 1
    assert NIST not in (tmp_path / "r.html").read_text() and page.locator("td code").count() == 0
    attack(leak(SBOX[text ^ KEY]), *flags, "--show-key", plaintext=text)
    assert NIST in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target", "aes.mixcolumns"], "cannot be attacked"),
        (["--target", "aes.last-round-hd"], "--ciphertext"),
        (["--byte", 16], "no byte 16"),
        (["--rows", "0:3"], "4 traces or more"),
        (["--windows", "0:5,40:99"], "does not lie within"),
        (["--order", 3], "--order is 1 or 2"),
        (["--effects"], "--key"),
        (["--key", "00" * 20], "has 20"),
        (["--method", "template"], "key is known"),
        (["--with", "x.npy"], "x.npy: this is no saved model"),
        (["--plaintext", "none"], "--plaintext or --ciphertext"),
    ],
)
def test_bad_requests_name_their_cause(attack, flags, cause):
    text = plaintexts(50)
    given = {} if "--plaintext" in flags else {"plaintext": text}
    assert cause in attack(leak(text), *flags, fails=True, **given)


@pytest.mark.parametrize(
    ("path", "flags", "key"),
    [
        ("cw-sca101/lab4_2_traces.npy", ["--rows", "0:30"], NIST),
        ("dpa-contest-v2/dpa_v2_sub.ets", ["--rows", "0:11000"], "0000000000000003243f6a8885a308d3"),
        ("cw-project-zip/lab_4_3.zip", ["--rows", "0:45"], NIST),
        ("cw-project-jitter/jittertime.cwp", ["--rows", "0:35", "--align"], NIST),
        ("xmega-mat", ["--rows", "0:75"], "2b7e2b1628aed2a6abf7158809cf4f3c"),
        ("stm32-em-picoscope/Traces", ["--rows", "0:150"], "179e481628aed2a6abf7158809cf4f3c"),
        ("course-csv-power/a/waveform.csv", ["--rows", "0:90"], "489db4b3f3172961cc2bcb4ed2e28eb7"),
        ("format-trs/aes128_sb_ciph_0fec9ca47fb2f2fd4df14dcb93aa4967.trs", [], "0fec9ca47fb2f2fd4df14dcb93aa4967"),
    ],
)
def test_public_sets_give_their_keys(run_json, shared, path, flags, key):
    if path.startswith("stm32"):
        flags = [*flags, "--plaintext", shared / "stm32-em-picoscope/pText.txt"]
    result = run_json("attack", shared / path, *flags, "--key", "none")
    assert result["key"] == key and "keys_tried" not in result


def test_real_noise_gives_nothing(run_json, shared):
    folder = shared / "ascad-extract"
    flags = ["--plaintext", folder / "plain.npy", "--key", "none"]
    assert run_json("attack", folder / "traces_50features.npy", *flags)["outcome"] == "nothing"
