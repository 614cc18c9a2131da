"""Each test finds the leaks that it is for, and keeps its error rate."""

import numpy as np
import pytest
from captures import KEY, WEIGHT, entry, groups, masked_bit, sbox_output
from scipy.ndimage import gaussian_filter1d


def test_a_quick_calibration(run_json):
    rates = run_json(
        "calibrate", "--runs", 8, "--points", 600, "--test", "t,pairs,tuples,anova,rho,chi2,ks,dcor,dmi,hotelling,d,hc"
    )["rates"]
    for test in {each["test"] for each in rates}:
        runs = [each["per_run"] for each in rates if each["test"] == test and each["per_run"]]
        points = [each["per_point"] for each in rates if each["test"] == test and each["per_point"]]
        assert sum(each["trials"] for each in runs) >= 96, test
        assert sum(each["alarms"] for each in runs) <= 20 and sum(each["alarms"] for each in points) <= 7, test


def test_continuous_information_keeps_its_rate_on_tied_samples(analyse, random):
    traces = random.normal(0, 0.3, size=(2000, 30_000)).round().astype(np.int8)
    result = analyse("detect", traces, "--test cmi --correction none --alpha 0.001", labels=groups(random, 200, 1800))
    assert 8 <= len(entry(result)["leaks"]) <= 65


def test_resampled_and_learned_tests_on_real_noise(run_json, shared):
    traces = shared / "ascad-extract" / "traces_50features.npy"
    rates = run_json("calibrate", traces, "--runs", 30, "--points", 0, "--test", "t,cmi,learned")["rates"]
    assert len(rates) == 44 and not any(each["per_run"]["too_high"] for each in rates if each["per_run"])


@pytest.mark.parametrize("shares", [2, 3, 4, 5])
def test_masking_shows_at_its_own_order_and_not_below(analyse, random, shares):
    labels, traces = groups(random, 30_000, 30_000), random.normal(size=(60_000, 8)) * 0.4
    traces[:, 3] += masked_bit(random, labels, shares).sum(1)
    result = analyse("detect", traces, f"--order 1..{shares}", labels=labels)
    assert [each["leaks"] for each in result["tests"]] == [[]] * (shares - 1) + [[3]]
    assert result["regions"][0]["order"] == shares


def test_shares_at_different_samples_need_products(analyse, random):
    labels, traces = groups(random, 4000, 4000), random.normal(size=(8000, 60)) * 0.5
    traces[:, [7, 41]] += masked_bit(random, labels, 2)
    traces[:, [10, 20, 30]] += masked_bit(random, labels, 3)
    result = analyse(
        "detect", traces, "--test t,chi2,ks,dcor,dmi,pairs --order 1..4 --tuple 10,20,30 --tuple 1,2,3", labels=labels
    )
    assert {each["test"]: each["leaks"] for each in result["tests"] if each["leaks"]} == {
        "pairs": [[7, 41]],
        "tuples": [[10, 20, 30]],
    }


def test_specific_tests_see_through_masking_at_order_two(analyse, random):
    plaintext, mask = random.integers(256, size=(20_000, 16), dtype=np.uint8), random.integers(256, size=(2, 20_000))
    value, traces = sbox_output(plaintext)[:, 5], random.normal(size=(20_000, 6))
    traces[:, 2] += WEIGHT[mask[0]] + WEIGHT[value ^ mask[0]]
    traces[:, 4:] += WEIGHT[np.column_stack([mask[1], value ^ mask[1]])]
    result = analyse(
        "detect",
        traces,
        f"--test t,rho,anova,pairs --order 1..2 --key {KEY.hex()} --target aes.sbox --byte 4,5",
        plaintext=plaintext,
    )
    found = {
        (each["test"], each["order"], each["variable"][9], str(each["leaks"]))
        for each in result["tests"]
        if each["leaks"]
    }
    assert found == {(test, 2, "5", "[2]") for test in ("t", "rho", "anova")} | {("pairs", 2, "5", "[[4, 5]]")}


def test_a_difference_of_shape_alone(analyse, random):
    labels, traces = groups(random, 4000, 4000), random.normal(size=(8000, 12))
    traces[labels == 1, 5] = (traces[labels == 1, 5] + random.choice([-2, 2], 4000)) / np.sqrt(5)
    result = analyse("detect", traces, "--test t,chi2,ks,dcor,dmi,cmi --order 1..2", labels=labels)
    assert {each["test"]: each["leaks"] for each in result["tests"]} == {
        "t": [],
        **{test: [5] for test in ("chi2", "ks", "dcor", "dmi", "cmi")},
    }


def test_many_small_leaks_are_found_together(analyse, random):
    labels = groups(random, 2000, 2000)
    traces = random.normal(size=(4000, 400)) + 0.022 * labels[:, None]
    result = analyse("detect", traces, "--test t,hotelling,d,hc", labels=labels)
    assert {each["test"] for each in result["tests"] if len(each["leaks"]) == 400} == {"hotelling", "d", "hc"}
    assert len(entry(result, test="t")["leaks"]) < 5


def test_max_t_finds_more_than_holm_on_oversampled_traces(analyse, random):
    found = {"holm": 0, "max-t": 0}
    for _ in range(6):
        labels, traces = (
            groups(random, 1000, 1000),
            gaussian_filter1d(random.normal(size=(2000, 1000)), 40, mode="wrap"),
        )
        traces[:, :400] += 0.16 * traces.std() * labels[:, None]
        for correction in found:
            found[correction] += len(
                entry(analyse("detect", traces, f"--correction {correction}", labels=labels))["leaks"]
            )
    assert found["max-t"] > 1.3 * found["holm"] > 0


def test_clusters_are_summarised_and_compared_with_t(analyse, random):
    plaintext = random.integers(256, size=(3000, 16), dtype=np.uint8)
    traces = np.repeat(random.normal(size=(3000, 8)), 5, axis=1) + random.normal(size=(3000, 40))
    traces[:, [2, 12]] += 0.8 * WEIGHT[sbox_output(plaintext)[:, :2]]
    flags = f"--test t,hotelling --clusters 8 --key {KEY.hex()} --target aes.sbox --byte 0,1"
    clusters = analyse("detect", traces, flags, plaintext=plaintext)["clusters"]
    assert clusters["size_percentiles"] == [5] * 6 and clusters["intermediates_per_cluster"] == [1, 0, 1, 0, 0, 0, 0, 0]
    assert clusters["against_t"] == [[16 * 35, 16 * 4], [0, 16]]


def test_detections_grow_while_a_random_partition_stays_quiet(analyse, random):
    labels = groups(random, 3000, 3000)
    traces = random.normal(size=(6000, 400)) + np.outer(labels, np.arange(400) < 30) * 0.2
    growth = analyse("detect", traces, "--growth", labels=labels)["growth"]
    assert (
        growth["traces"] == list(range(600, 6001, 600))
        and growth["detections"][0] < 10
        and growth["detections"][-1] >= 30
    )
    assert sum(growth["random"]) <= 2 and 10 < np.mean(growth["random_uncorrected"]) < 30


def test_a_network_finds_a_masked_and_jittered_leak(run, run_json):
    device = "--traces 8000 --samples 100 --byte 0 --masks 1 --shares sequential --jitter 25 --width 4 --snr 3"
    # This plaintext's first S-box output is 0, as far from the average as a value can be.
    run("simulate", "-o", "c.npy", *device.split(), "--pattern", 0, "--fixed", "79" + "00" * 15)
    result = run_json("detect", "c.npy", "--test", "t,chi2,learned", "--order", "1..2", "--key", "none")
    assert {each["test"] for each in result["tests"] if each["leaks"]} == {"learned"}
