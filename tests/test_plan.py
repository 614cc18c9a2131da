"""`plan` against SciPy and statsmodels, and against what `detect` then really finds."""

import csv
import json

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import FTestAnovaPower, TTestIndPower


@pytest.fixture
def plan(run_json):
    return lambda flags, *more: run_json("plan", *flags.split(), *more)


@pytest.fixture
def detect(run_json, tmp_path):
    """The one test's result on an array whose first `first` rows, before shuffling, are group 0."""

    def call(traces, first, flags):
        order = np.random.default_rng(0).permutation(len(traces))
        np.save(tmp_path / "traces.npy", traces[order].astype(np.float32))
        np.save(tmp_path / "groups.npy", (order >= first).astype(np.uint8))
        (test,) = run_json("detect", "traces.npy", "--labels", "groups.npy", *flags.split())["tests"]
        return test

    return call


def assert_comes_true(found, trials, power):
    assert abs(found / trials - power) < 3.5 * np.sqrt(power * (1 - power) / trials), found / trials


def test_each_quantity_is_solved_from_the_other_three(plan):
    family = "--points 1,400 --leaks 30 --notion complete"
    assert plan(f"--effect 0.04 --power 0.95 {family}")["traces"] == pytest.approx(124_649, abs=1)
    assert plan(f"--traces 124649 --power 0.95 {family}")["effect"] == pytest.approx(0.04, rel=1e-4)
    assert plan(f"--traces 124649 --effect 0.04 {family}")["power"] == pytest.approx(0.95, rel=1e-4)
    assert plan(f"--traces 124649 --effect 0.04 --power 0.95 {family}")["alpha"] == pytest.approx(0.05, rel=1e-3)
    repeat = plan("--traces 19622 --effect 0.04 --correction tvla --alpha 0.05")
    assert repeat["power"] == pytest.approx(0.2585, abs=1e-4)
    assert plan("--traces 1e5 --effect 0.04 --correction tvla")["alpha"] == pytest.approx(2 * stats.norm.sf(4.5))


def test_exact_powers_match_statsmodels(plan):
    student = TTestIndPower().power(0.8, 10, 0.01, ratio=3)
    assert plan("--traces 40 --effect 0.8 --share 0.25 --alpha 0.01")["exact_power"] < student + 1e-6
    equal = TTestIndPower().power(0.8, 20, 0.01)
    assert plan("--traces 40 --effect 0.8 --alpha 0.01 --exact")["power"] == pytest.approx(equal)
    anova = FTestAnovaPower().power(0.1, 2000, 0.05, k_groups=9)
    assert plan("--test anova --classes 9 --traces 2000 --snr 0.01")["power"] == pytest.approx(anova)


def test_effects_can_be_stated_in_other_ways(plan, run, tmp_path):
    assert plan("--difference -3 --deviation 10,20 --power 0.9")["effect"] == pytest.approx(3 / np.sqrt(250))
    assert plan("--snr 0.01 --power 0.9")["effect"] == pytest.approx(0.2)
    assert plan("--effect 0.2 --power 0.9")["snr"] == pytest.approx(0.01)
    assert plan("--adversary 100000 --alpha 1e-5 --power 0.9")["effect"] == pytest.approx(0.055, abs=5e-4)
    lags = np.abs(np.subtract.outer(np.arange(20), np.arange(20)))
    np.savetxt(tmp_path / "covariance.csv", 9 * np.maximum(1 - lags / 10, 0), delimiter=",")
    block = "--test hotelling --dimension 20 --leaking-samples 10 --effect 0.04 --power 0.9"
    for dependence in ("--correlation-length 10", "--covariance covariance.csv"):
        assert plan(f"{block} {dependence}")["mahalanobis"] == pytest.approx(0.096, abs=5e-4)
        assert plan(f"{block} {dependence} --isolated")["mahalanobis"] == pytest.approx(0.054, abs=5e-4)

    run("simulate", "--inputs", "random", "--traces", 2000, "--samples", 48, "-o", "device.npy")
    (tmp_path / "attack.json").write_text(run("attack", "device.npy", "--method", "dom", "--json").stdout)
    smallest = json.loads((tmp_path / "attack.json").read_text())["stable_effects"]["standardised"]["min"]
    assert plan("--effect-from attack.json --power 0.9")["effect"] == smallest


@pytest.mark.parametrize(("correction", "method"), [("holm", "holm"), ("bh", "fdr_bh")])
def test_porters_simulation_matches_one_in_numpy(plan, tmp_path, correction, method):
    random, points, draws = np.random.default_rng(1), 40, 1500
    covariance = np.maximum(1 - np.abs(np.subtract.outer(np.arange(points), np.arange(points))) / 8, 0)
    np.save(tmp_path / "covariance.npy", covariance)
    np.save(tmp_path / "pilot.npy", 50 + 3 * random.multivariate_normal(np.zeros(points), covariance, 2000))
    leaks = np.isin(np.arange(points), [3, 4, 5, 20, 21])
    z = random.multivariate_normal(leaks * 0.1 * np.sqrt(4000 / 4), covariance, draws)
    p = 2 * stats.norm.sf(np.abs(z))
    if method == "holm":  # statsmodels collects garbage in every call of its own
        passes = np.minimum.accumulate(np.sort(p) <= 0.05 / np.arange(points, 0, -1), axis=1)
        hits = np.argsort(np.argsort(p)) < passes.sum(1, keepdims=True)
    else:
        hits = np.array([multipletests(row, 0.05, method)[0] for row in p])
    flags = f"--traces 4000 --effect 0.1 --leak-at 3,4,5,20,21 --correction {correction} --draws 20000"
    for dependence in ("--points 40 --correlation-length 8", "--covariance covariance.npy", "--pilot pilot.npy"):
        rates = plan(f"{flags} {dependence}")["rates"]
        assert_comes_true(hits[:, leaks].all(1).sum(), draws, rates["complete"])
        assert_comes_true(hits[:, leaks].any(1).sum(), draws, rates["minimal"])
        assert_comes_true(hits[:, ~leaks].any(1).sum(), draws, rates["error_rate"])


def test_scores_are_less_correlated_than_their_samples(plan, tmp_path):
    covariance = np.maximum(1 - np.abs(np.subtract.outer(np.arange(10), np.arange(10))) / 20, 0)
    np.save(tmp_path / "cubed.npy", covariance**3)
    np.save(tmp_path / "pilot.npy", np.random.default_rng(2).multivariate_normal(np.zeros(10), covariance, 2000))
    flags = "--traces 3000 --effect 0.1 --leaks 10 --notion 1 --draws 20000"
    expected = plan(f"{flags} --covariance cubed.npy")["power"]
    assert plan(f"{flags} --order 3 --points 10 --correlation-length 20")["power"] == pytest.approx(expected, abs=0.015)
    assert plan(f"{flags} --order 3 --pilot pilot.npy")["power"] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("order", "snr"), [(1, 0.003), (2, 0.09), (3, 0.35), (4, 0.75)])
def test_plans_come_true_at_each_order(plan, detect, order, snr):
    """Each column is its own experiment on a bit in `order` shares."""
    traces, columns = plan(f"--order {order} --snr {snr} --power 0.8 --alpha 1e-3")["traces"], 1000
    random = np.random.default_rng(order)
    shares = 2 * random.integers(0, 2, (order, traces, columns), dtype=np.int8) - 1
    shares[0] = shares[1:].prod(0) * np.where(np.arange(traces) < traces // 2, 1, -1)[:, None]
    values = np.sqrt(snr / order) * shares.sum(0) + random.standard_normal((traces, columns), dtype=np.float32)
    test = detect(values, traces // 2, f"--order {order} --correction none --alpha 1e-3")
    assert_comes_true(len(test["leaks"]), columns, 0.8)


@pytest.mark.parametrize("deviations", [(1, 1), (1, 3), (3, 1)])
def test_plans_come_true_with_unequal_groups_and_variances(plan, detect, deviations):
    flags = f"--difference 0.3 --deviation {deviations[0]},{deviations[1]} --share 0.2 --power 0.8 --alpha 0.01"
    traces, columns = plan(flags)["traces"], 1000
    first = round(0.2 * traces)
    values = np.random.default_rng(5).standard_normal((traces, columns), dtype=np.float32)
    values[:first] = 0.3 + deviations[0] * values[:first]
    values[first:] *= deviations[1]
    assert_comes_true(len(detect(values, first, "--correction none --alpha 0.01")["leaks"]), columns, 0.8)


def test_plans_come_true_for_hotelling(plan, detect):
    flags = "--test hotelling --dimension 5 --leaking-samples 2 --correlation-length 3 --effect 0.4 --share 0.3"
    traces, blocks = plan(f"{flags} --power 0.8 --alpha 0.01")["traces"], 300
    covariance = np.maximum(1 - np.abs(np.subtract.outer(np.arange(5), np.arange(5))) / 3, 0)
    values = np.random.default_rng(6).multivariate_normal(np.zeros(5), covariance, (traces, blocks))
    values[: round(0.3 * traces), :, :2] += 0.4
    test = detect(
        values.reshape(traces, -1), round(0.3 * traces), "--test hotelling --block 5 --correction none --alpha 0.01"
    )
    assert_comes_true(len(test["leaks"]) / 5, blocks, 0.8)


@pytest.mark.parametrize("flags", ["--correction bh --points 60 --leaks 12", "--order 2 --points 16 --leaks 16"])
def test_plans_come_true_on_simulated_devices(plan, flags):
    planned = plan(f"--effect 0.25 --power 0.8 {flags}")
    found = plan(f"--effect 0.25 --traces {planned['traces']} {flags} --simulate --runs 160")
    assert abs(found["power"] - 0.8) < 3.5 * found["standard_error"] < 0.05


def test_any_test_is_planned_by_simulation(plan, run):
    student, smirnov = plan("--effect 0.5 --power 0.8"), plan("--effect 0.5 --power 0.8 --test ks")
    # Kolmogorov and Smirnov's test needs about 1.3 to 1.6 times the traces for a normal shift.
    assert 1.1 < smirnov["traces"] / student["traces"] < 2
    run("simulate", "--samples", 4, "--byte", 1, "--snr", 0.01, "--traces", 10, "-o", "device.npy")
    assert plan("--truth device_truth.json --traces 20")["power"] < 0.2
    assert plan("--truth device_truth.json --traces 6000 --runs 40")["power"] > 0.9


def test_a_pilots_own_noise_is_simulated(plan, tmp_path):
    np.save(tmp_path / "pilot.npy", np.random.default_rng(7).normal(size=(20_000, 2)))
    flags = "--order 2 --effect 0.12 --traces 3000"
    found = plan(f"{flags} --pilot pilot.npy --simulate --runs 600")
    assert_comes_true(600 * found["power"], 600, plan(f"{flags} --points 2")["power"])


@pytest.mark.parametrize(
    ("goal", "device"),
    [
        ("vulnerability", "--share 0.2"),
        ("security", ""),
        ("security", "--noise heavy --bits 0"),
        ("map", "--inputs random"),
    ],
)
def test_a_clean_capture_of_the_planned_size_is_cleared(plan, run, run_json, goal, device):
    def verdict(traces):
        run(
            "simulate", "--snr", 0, "--samples", 20, "--traces", traces, "--seed", 1, *device.split(), "-o", "clean.npy"
        )
        return run_json("evaluate", "clean.npy", "--goal", goal, "--effect", 0.1, "--alpha", 1e-3)["verdict"]

    run("simulate", "--snr", 0, "--samples", 20, "--traces", 2000, *device.split(), "-o", "pilot.npy")
    traces = plan(f"--like pilot.npy --goal {goal} --effect 0.1 --alpha 1e-3")["traces"]
    assert verdict(traces) == "no-leak-found"
    assert verdict(traces // 2) == "inconclusive"


@pytest.mark.parametrize("procedure", ["--stop-early", "--two-stage 0.4", "--correction tvla"])
def test_a_plan_follows_the_procedure(plan, run, run_json, procedure):
    run("simulate", "--snr", 0, "--samples", 20, "--traces", 2000, "-o", "c.npy")
    traces = plan(f"--like c.npy --effect 0.1 {procedure}")["traces"]
    run("simulate", "--snr", 0, "--samples", 20, "--traces", traces, "--seed", 1, "-o", "c.npy")
    result = run_json("evaluate", "c.npy", "--effect", 0.1, *procedure.split())
    assert result["verdict"] == "no-leak-found" and traces < 1.15 * result["traces_needed"]


def test_a_schedule_has_the_pilots_proportions(run, tmp_path):
    run("simulate", "--snr", 0, "--samples", 20, "--traces", 2000, "--share", 0.2, "-o", "c.npy")
    run("plan", "--like", "c.npy", "--effect", 0.3, "-o", "schedule.csv")
    labels = [row["label"] for row in csv.DictReader((tmp_path / "schedule.csv").open())]
    assert labels.count("0") == round(0.2 * len(labels))


def test_the_normality_study_matches_one_in_scipy(plan):
    means = np.random.default_rng(8).chisquare(1000, (300, 1000))
    study = plan("--normality --order 2 --traces 2000")["normality"]["power"][-1]
    assert study["traces"] == 1000
    assert abs((stats.shapiro(means, axis=1).pvalue < 0.05).mean() - study["rejection_rate"]) < 0.07
    assert not study["converged"]


def test_the_schedule_is_balanced_and_interleaved(run, tmp_path):
    run("plan", "--traces", 5000, "--fixed", "00" * 15 + "FF", "-o", "schedule.csv")
    rows = list(csv.DictReader((tmp_path / "schedule.csv").read_text().splitlines()))
    labels = np.array([int(row["label"]) for row in rows])
    assert len(rows) == 5000 and labels.sum() == 2500
    assert abs(np.abs(np.diff(labels)).sum() - 2500) < 4 * np.sqrt(5000 / 4)
    assert {row["plaintext"] for row in rows if row["label"] == "0"} == {"00" * 15 + "ff"}
    assert len({bytes.fromhex(row["plaintext"]) for row in rows}) == 2501


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--effect 0.1 --power 0.01", "not above α"),
        ("--effect 0 --power 0.9", "effect of zero"),
        ("--effect nan --power 0.9", "--effect"),
        ("--effect 0.1 --power 95", "0.95 for 95%"),
        ("--effect 0.1 --power 0.9 --points 10 --leaks 11", "more leaks (11) than points (10)"),
        ("--effect 0.1 --power 0.9 --points 10 --leaks 2 --notion 3", "more leaks than there are"),
        ("--effect 0.1", "give two of"),
        ("--traces 100 --effect 0.1 --power 0.9 --alpha 0.05", "nothing is left"),
        ("--traces 100 --effect 0.01 --power 0.9 --points 1000", "no α"),
        ("--effect 1e-12 --power 0.9", "would take more than"),
        ("--traces 100 --power 0.5 --points 99 --leaks 99 --notion 1 --correction none", "chance alone"),
        ("--traces 100 --effect 1 --test hotelling --dimension 200", "202 traces"),
        ("--effect 0.1 --power 0.9 --dimension 3", "for --test hotelling"),
        ("--effect 0.1 --power 0.9 --covariance wide.csv", "wide.csv: this is no covariance"),
        ("--effect 0.1 --power 0.9 --covariance wide.csv -o wide.csv", "one of the inputs"),
    ],
)
def test_impossible_requests_are_refused(run, tmp_path, flags, words):
    (tmp_path / "wide.csv").write_text("1,2,3\n4,5,6\n")
    assert words in run("plan", *flags.split(), status=2).stderr


def test_the_report_draws_the_curves(run, open_report):
    run("plan", "--effect", 0.2, "--power", 0.9, "--points", 50, "--leaks", 3, "--normality", "--report", "plan.html")
    assert open_report("plan.html").locator(".plot").count() == 3
