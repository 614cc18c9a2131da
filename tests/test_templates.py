"""Template attacks, through the command."""

import json

import numpy as np
import pytest
from aes_model import KEY, NIST, SBOX, WEIGHT, leak, plaintexts
from scipy import special, stats

OTHER = np.arange(16, dtype=np.uint8)
ATTACK = ["attack", "a.npy", "--plaintext", "at.npy"]
PROFILE = ["--profile", "p.npy", "--profile-plaintext", "pt.npy", "--profile-key", OTHER.tobytes().hex()]


@pytest.fixture
def sets(tmp_path):
    """A profiling and an attack set under different keys, with noise that neighbouring samples share."""
    made = {}
    for name, count, key in [("p", 3000, OTHER), ("a", 300, KEY)]:
        text = plaintexts(count, count)
        traces = leak(SBOX[text ^ key], seed=count)
        traces += np.roll(traces, 1, 1)
        np.save(tmp_path / f"{name}.npy", traces)
        np.save(tmp_path / f"{name}t.npy", text)
        made[name] = traces, text
    return made


def test_scores_are_those_of_pooled_gaussians(sets, run_json):
    result = run_json(*ATTACK, *PROFILE, "--key", NIST, "--points", 48, "--dimensions", 8, "--byte", 2)
    (profiled, profiled_text), (attacked, text) = sets["p"], sets["a"]
    labels = WEIGHT[SBOX[profiled_text[:, 2] ^ OTHER[2]]]
    (byte,) = result["bytes"]
    points = byte["template"]["points"]
    assert {7, 8} < set(points)
    profiled, attacked = profiled[:, points], attacked[:, points]
    means = np.array([profiled[labels == weight].mean(0) for weight in range(9)])
    covariance = np.cov((profiled - means[labels]).T, ddof=9)
    classes = np.array([stats.multivariate_normal(mean, covariance).logpdf(attacked) for mean in means]).T
    scores = np.take_along_axis(classes, WEIGHT[SBOX[text[:, 2, None] ^ np.arange(256)]], 1)
    information = 8 + special.log_softmax(scores, 1)[:, KEY[2]].mean() / np.log(2)
    assert byte["perceived_information"]["bits"] == pytest.approx(information, abs=1e-4)
    assert result["ranks"] == [0] and 3 < result["traces_to_disclosure"] < 40


def test_bytes_whose_scores_do_not_fit_together_are_scored_in_turn(sets, run_json):
    run_json(*ATTACK, *PROFILE, "--model", "value", "-o", "m.model")
    flags = [*ATTACK, "--with", "m.model", "--key", NIST, "--curves", "--orderings", 5]
    assert run_json(*flags, "--memory", "2MB") == run_json(*flags)


def test_saved_templates_are_the_same_each_time_and_reload(sets, run_json, tmp_path):
    first = run_json(*ATTACK, *PROFILE, "--key", NIST, "--samples", "1:47", "--curves", "-o", "one.model")
    run_json(*ATTACK, *PROFILE, "--samples", "1:47", "-o", "two.model")
    saved = (tmp_path / "one.model").read_bytes()
    assert saved == (tmp_path / "two.model").read_bytes()
    assert OTHER.tobytes().hex() not in json.dumps(first) and OTHER.tobytes().hex().encode() not in saved
    again = run_json(*ATTACK, "--with", "one.model", "--key", NIST, "--curves")
    assert (again["key"], again["bytes"], again["key_curve"]) == (NIST, first["bytes"], first["key_curve"])
    blind = run_json(*ATTACK, "--with", "one.model")
    assert (blind["key"], blind["outcome"], blind["warnings"]) == (NIST, "recovered", [])


@pytest.mark.parametrize("change", [lambda traces: traces + 1e6, lambda traces: traces * 1e30])
def test_traces_far_from_the_profile_get_finite_scores_and_a_warning(sets, run_json, tmp_path, change):
    np.save(tmp_path / "a.npy", change(sets["a"][0]))
    result = run_json(*ATTACK, *PROFILE, "--key", NIST, "--orderings", 5)
    assert "outside the profiled range" in result["warnings"][0]
    for byte in result["bytes"]:
        assert np.isfinite([byte["perceived_information"]["bits"], byte["confidence"], byte["rank"]]).all()


def test_good_templates_find_nothing_in_noise(sets, run_json, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(1).permutation(sets["a"][0]))
    assert run_json(*ATTACK, *PROFILE)["outcome"] == "nothing"


def test_the_plaintexts_leakage_does_not_pass_for_the_profiling_key(run_json, tmp_path):
    text = plaintexts(8000)
    np.save(tmp_path / "a.npy", leak(text))
    np.save(tmp_path / "at.npy", text)
    flags = ["--method", "template", "--model", "value", "--key", NIST, "--orderings", 2]
    assert run_json(*ATTACK, *flags)["outcome"] == "nothing"


def test_mistakes_are_refused(sets, run, tmp_path):
    def error(*flags):
        return run(*ATTACK, "--key", NIST, *flags, status=2).stderr

    assert "overlap" in error("--profile-rows", "0:200", "--rows", "150:300")
    assert "overlap" in error("--profile", "a.npy")
    np.save(tmp_path / "copy.npy", sets["a"][0])
    assert "these very traces" in error("--profile", "copy.npy", "--profile-plaintext", "at.npy", "--profile-key", NIST)
    assert "one of the inputs" in error(*PROFILE, "-o", "p.npy")
    run(*ATTACK, *PROFILE, "--byte", 1, "-o", "m.model")
    assert "not byte 2" in error("--with", "m.model", "--byte", 2)
    assert "takes 48 samples" in error("--with", "m.model", "--samples", "0:20")
    (tmp_path / "cut.model").write_bytes((tmp_path / "m.model").read_bytes()[:-9])
    assert "cut.model" in error("--with", "cut.model")


def test_the_report_draws(sets, run, open_report):
    run(*ATTACK, *PROFILE, "--key", NIST, "--byte", "0,1", "--report", "r.html")
    assert open_report("r.html").locator("figure").count() == 4 + 2


def test_templates_need_fewer_real_traces_than_cpa(run_json, shared):
    held_out = ["attack", shared / "xmega-mat", "--rows", "700:1000", "--key", "2b7e2b1628aed2a6abf7158809cf4f3c"]
    templates = run_json(*held_out, "--profile-rows", "0:700")
    cpa = run_json(*held_out, "--curves", "--orderings", 10)
    assert templates["ranks"] == cpa["ranks"] == [0] * 16
    assert 2 * templates["traces_to_disclosure"] < cpa["traces_to_disclosure"]


@pytest.mark.parametrize("fit", [["attack", "--method", "template"], ["train", "--net", "mlp:1x8", "--epochs", 1]])
def test_a_model_never_attacks_the_traces_that_it_was_fitted_on(sets, run, run_json, fit):
    data = ["a.npy", "--plaintext", "at.npy", "--key", NIST, "--byte", 2]
    run(*fit, *data, "--rows", "0:200", "-o", "model")
    attack = run_json("attack", *data, "--with", "model")
    fitted = 200 if fit[0] == "train" else 150
    assert attack["traces"] == 300 - fitted
    assert f"rows left out because the model was fitted on them: {fitted}" in attack["notes"]
    assert "these very traces" in run("attack", *data, "--rows", "20:90", "--with", "model", status=2).stderr


def test_an_outside_models_scores_are_ranked_as_numpy_ranks_them(run, run_json, tmp_path):
    text = plaintexts(12)
    weights = WEIGHT[SBOX[text[:, [5, 2], None] ^ np.arange(256)]]
    measured = WEIGHT[SBOX[text ^ KEY]][:, [5, 2]] + np.random.default_rng(1).normal(0, 3, (12, 2))
    logs = stats.norm(np.arange(9), 3).logpdf(measured[..., None])
    logs[7] = logs[6]
    totals = np.take_along_axis(logs, weights.astype(int), 2).sum(0)
    ranks = (totals > totals[[0, 1], KEY[[5, 2]], None]).sum(1).tolist()
    whole = np.log2(1 + (totals[0][:, None] + totals[1] > totals[0, KEY[5]] + totals[1, KEY[2]]).sum())
    np.save(tmp_path / "at.npy", text)
    flags = [*ATTACK, "--key", NIST, "--byte", "5,2", "--scores"]
    for scale, scores, mistaken in [
        ("logits", logs - 1e7, "probabilities"),
        ("probabilities", special.softmax(logs, 2), "logs"),
    ]:
        np.save(tmp_path / "a.npy", scores.reshape(12, 18))
        result = run_json(*flags, scale)
        assert (result["ranks"], result["model"], result["traces"]) == (ranks, "hw", 12) and max(ranks) > 0
        assert result["log2_key_rank"][0] <= whole <= result["log2_key_rank"][1]
        assert f"not {mistaken}" in run(*flags, mistaken, status=2).stderr
    assert "--byte" in run(*ATTACK, "--scores", "logs", status=2).stderr
