"""The four goals, and campaigns in stages, with early stopping and from saved states."""

import csv
import json
import subprocess

import numpy as np
import pytest
from captures import KEY, curve, entry, groups


def simulate(run, flags, name="c.npy"):
    run("simulate", "-o", name, *flags.split())
    return name


def test_sound_masking_with_a_clear_plaintext_leaks_no_secret(run, run_json):
    capture = simulate(run, "--traces 20000 --samples 200 --byte 0,1,2 --masks 2 --plaintext-snr 1")
    result = run_json("evaluate", capture, "--goal", "security", "--effect", 0.5)
    assert result["verdict"] == "no-leak-found" and result["scope"] == "orders 1 and 2, tests t, pairs, anova and rho"
    assert len(result["coverage"]) == 6 and result["effect_bound"] < 0.5
    assert "secure" not in run("evaluate", capture, "--goal", "security", "--effect", 0.5).stdout.lower()
    result = run_json("evaluate", capture, "--goal", "map")
    assert result["verdict"] != "leak" and result["family"]["correction"] == "bh"
    assert {f"plaintext[{byte}]" for byte in range(3)} <= {each["source"] for each in result["public_regions"]}
    one_mask = simulate(run, "--traces 20000 --samples 200 --byte 0,1,2 --masks 1 --snr 4 --plaintext-snr 1")
    assert {each["order"] for each in run_json("evaluate", one_mask, "--goal", "security")["regions"]} == {2}


def test_a_clear_plaintext_raises_no_alarms_at_order_two_or_in_the_map(run, run_json):
    alarms = {"security": 0, "map": 0}
    for seed in range(25):
        capture = simulate(run, f"--traces 2000 --samples 40 --byte 0 --masks 2 --plaintext-snr 1 --seed {seed}")
        for goal in alarms:
            alarms[goal] += run_json("evaluate", capture, "--byte", 0, "--goal", goal)["verdict"] == "leak"
    assert max(alarms.values()) <= 4


def test_security_finds_shares_that_the_likely_tests_miss(run, run_json):
    capture = simulate(run, "--traces 10000 --samples 100 --byte 0 --masks 1 --shares sequential")
    assert run_json("evaluate", capture)["verdict"] == "inconclusive"
    assert {each["test"] for each in run_json("evaluate", capture, "--goal", "security")["regions"]} == {"pairs"}


def test_the_map_names_each_byte_and_exports_it(run, run_json, tmp_path):
    capture = simulate(run, "--traces 2000 --samples 100 --inputs random --byte 3,9 --snr 2")
    truth = json.loads((tmp_path / "c_truth.json").read_text())["leaks"]
    result = run_json("evaluate", capture, "--goal", "map", "-o", "map.csv")
    assert {(each["source"], each["span"][0]) for each in result["regions"][:2]} == {
        (f"aes.sbox[{leak['byte']}]", leak["samples"]["start"]) for leak in truth
    }
    assert len({each["variable"].split("[")[0] for each in result["tests"]}) == 49
    rows = list(csv.DictReader((tmp_path / "map.csv").open()))
    assert sum(row["variable"] == "aes.sbox[3].hw" and not row["explained_by"] for row in rows) == 3


def test_the_map_says_what_it_cannot_tell_apart(run, run_json):
    capture = simulate(run, "--traces 2000 --samples 60 --inputs random --byte 0 --snr 2")
    result = run_json("evaluate", capture, "--goal", "map", "--target", "aes.sbox,aes.shiftrows")
    (alike,) = [
        each for each in result["ambiguities"] if each["variables"] == ["aes.sbox[0].hw", "aes.shiftrows[0].hw"]
    ]
    assert alike["correlation"] == pytest.approx(1) and len(alike["samples"]) == 3


def test_formulas_in_names_stay_text_in_csv(run, random, tmp_path):
    labels = groups(random, 100, 100)
    np.save(tmp_path / "c.npy", random.normal(size=(200, 3)) + 2 * labels[:, None])
    (tmp_path / "l.csv").write_text(
        "=1+1,other\n" + "".join(f"{label},{row % 2}\n" for row, label in enumerate(labels))
    )
    run("evaluate", "c.npy", "--labels", "l.csv", "-o", "out.csv")
    assert {row["variable"] for row in csv.DictReader((tmp_path / "out.csv").open())} == {"'=1+1"}


def test_the_attack_uses_other_traces_than_its_choice_and_falls_back(run, run_json):
    result = run_json(
        "evaluate",
        simulate(run, "--traces 1200 --samples 300 --inputs random --round last --leakage transition"),
        "--goal",
        "attack",
    )
    attack = result["attack"]
    assert (attack["key"], attack["choice"]["target"], attack["choice"]["traces"], attack["traces"]) == (
        KEY.hex(),
        "aes.last-round-hd",
        300,
        900,
    )
    assert 10 < attack["traces_to_disclosure"] < 200
    result = run_json(
        "evaluate", simulate(run, "--traces 1200 --inputs random --masks 1", "masked.npy"), "--goal", "attack"
    )
    assert (result["verdict"], result["attack"]["outcome"]) == ("inconclusive", "nothing")


@pytest.mark.parametrize("goal", ["security", "attack", "map"])
def test_each_goal_on_real_traces(run_json, shared, goal):
    result = run_json("evaluate", shared / "cw-sca101" / "lab4_2_traces.npy", "--goal", goal, "--samples", "900:2000")
    assert result["verdict"] == "leak" and result["regions"][0]["source"] == "aes.sbox[8]"
    assert goal != "attack" or result["attack"]["key"] == KEY.hex()


def test_two_stages_find_a_leak_and_hold_their_error_rate(analyse, random):
    traces, alarms = random.gamma(2, size=(1000, 300)), 0
    for seed in range(60):
        alarms += (
            analyse("evaluate", traces, f"--two-stage --seed {seed}", labels=groups(random, 500, 500))["verdict"]
            == "leak"
        )
    labels = groups(random, 500, 500)
    traces[:, 17] += 0.7 * labels
    result = analyse("evaluate", traces, "--two-stage 0.4", labels=labels)
    assert alarms <= 8 and 17 in entry(result)["leaks"]
    assert (result["stages"]["explored"], result["stages"]["confirmed"], result["family"]["hypotheses"] <= 10) == (
        400,
        600,
        True,
    )


def test_early_stopping_ends_soon_and_holds_its_error_rate(analyse, random):
    labels, traces = groups(random, 100_000, 100_000), random.standard_normal((200_000, 10), np.float32)
    planned = analyse("evaluate", traces, labels=labels)["traces_needed"]
    traces[:, 3] += 0.1 * labels
    result = analyse("evaluate", traces, "--stop-early", labels=labels)
    assert result["stopping"]["early"] and entry(result)["leaks"] == [3] and result["traces"] < planned / 10
    verdicts = [
        analyse("evaluate", traces[:20_000, 4:], "--stop-early --effect 0.1", labels=groups(random, 10_000, 10_000))[
            "verdict"
        ]
        for _ in range(60)
    ]
    assert verdicts.count("leak") <= 6 and "inconclusive" not in verdicts


def test_a_pipe_is_followed_until_there_is_a_verdict(binary, random):
    labels = groups(random, 20_000, 20_000).astype(np.uint8)
    traces = (random.normal(size=(40_000, 20)) * 30 + np.outer(labels, np.arange(20) == 6) * 9).astype("<i2")
    records = np.column_stack([labels, traces.view(np.uint8)]).tobytes()
    command = [binary, "evaluate", "-", "--dtype", "int16", "--length", "20", "--effect", "0.1", "--json"]
    early, whole, cut = (
        subprocess.run(command + flags, input=data, capture_output=True, check=False)
        for flags, data in [(["--stop-early"], records), ([], records), ([], records[:-3])]
    )
    early, whole = json.loads(early.stdout), json.loads(whole.stdout)
    assert (entry(early)["leaks"], early["traces"] < 2000, whole["traces"]) == ([6], True, 40_000)
    assert cut.returncode == 2 and b"trace 39999" in cut.stderr


def test_a_pipe_takes_a_schedule_and_refuses_what_it_cannot_test(binary, analyse, random, tmp_path):
    labels, traces = groups(random, 500, 503), random.integers(-99, 99, size=(1003, 20), dtype="<i2")
    whole = analyse("evaluate", traces, "--curves", labels=labels)

    def pipe(flags):
        command = [binary, *f"evaluate - --dtype int16 --length 20 --labels array0.npy {flags}".split()]
        return subprocess.run(command, cwd=tmp_path, input=traces.tobytes(), capture_output=True, check=False)

    assert curve(entry(json.loads(pipe("--curves --json").stdout))) == pytest.approx(curve(entry(whole)))
    for flags in ("--goal security", "--test ks", f"--key {KEY.hex()}", "--correction tvla"):
        assert pipe(flags).returncode == 2 and flags.split()[0].strip("-").encode() in pipe(flags).stderr


@pytest.fixture
def parts(analyse, random):
    """Three saved states of one skewed capture with a leak, and the result on all of it at once."""
    labels = groups(random, 1000, 2000)
    traces = (random.gamma(2, size=(3000, 40)) * 20 + np.outer(labels, np.arange(40) == 8) * 15).astype(np.int16)
    for part in range(3):
        analyse(
            "evaluate", traces, f"--order 1..3 --rows {part}000:{part + 1}000 --save-state {part}.state", labels=labels
        )
    return analyse("evaluate", traces, "--order 1..3 --curves", labels=labels)


def test_merged_states_give_the_statistics_of_all_their_traces(run_json, parts):
    run_json("merge", "0.state", "1.state", "-o", "both.state")
    merged = run_json("merge", "2.state", "both.state", "--curves")
    resumed = run_json(
        "evaluate",
        "capture.npy",
        "--labels",
        "array0.npy",
        "--rows",
        "2000:",
        "--resume",
        "both.state",
        "--curves",
        "--effect",
        0.1,
    )
    for result in (merged, resumed):
        assert (result["traces"], entry(result, order=1)["leaks"]) == (3000, [8])
        for ours, theirs in zip(result["tests"], parts["tests"], strict=True):
            assert curve(ours) == pytest.approx(curve(theirs), rel=1e-8)
            assert np.all(curve(ours, "neg_log10_p") <= curve(theirs, "neg_log10_p") + 1e-6)
    assert resumed["family"]["level"] < merged["family"]["level"] / 10


def test_repeated_mismatched_and_damaged_states_are_refused(run, parts, tmp_path):
    named = ["evaluate", "capture.npy", "--labels", "array0.npy", "--save-state"]
    run(*named, "overlapping.state", "--rows", "800:1800")
    run(*named, "narrow.state", "--rows", "1000:2000", "--samples", "0:20")
    saved = (tmp_path / "1.state").read_bytes()
    (tmp_path / "cut.state").write_bytes(saved[:-9])
    (tmp_path / "changed.state").write_bytes(saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:])
    for other, cause in [
        ("0", "counted already"),
        ("overlapping", "counted already"),
        ("narrow", "20 samples"),
        ("cut", ""),
        ("changed", "damaged"),
    ]:
        error = run("merge", "0.state", f"{other}.state", status=2).stderr
        assert f"{other}.state" in error and cause in error


def test_states_hold_many_classes(analyse, run, run_json, random):
    labels = random.integers(200, size=4000)
    traces = (random.normal(size=(4000, 20)) * 20 + np.outer(labels % 7, np.arange(20) == 4) * 5).astype(np.int16)
    whole = analyse("evaluate", traces, "--curves", labels=labels)
    for name, rows in [("a", "0:300"), ("b", "300:")]:
        analyse("evaluate", traces, f"--rows {rows} --save-state {name}", labels=labels)
    merged = entry(run_json("merge", "a", "b", "--curves"), test="anova")
    assert merged["leaks"] == [4] and merged["snr"] == pytest.approx(entry(whole)["snr"])
    assert "two groups" in run("merge", "a", "b", "--test", "t", status=2).stderr


def test_an_offset_between_rigs_is_no_leak(analyse, run_json, random):
    for rig, sizes in enumerate([(300, 700), (700, 300)]):
        analyse(
            "evaluate",
            random.normal(size=(1000, 10)) + 5 * rig,
            f"--save-state {rig}.state",
            labels=groups(random, *sizes),
        )
    assert run_json("merge", "0.state", "1.state", "--effect", 0.5)["verdict"] == "no-leak-found"
