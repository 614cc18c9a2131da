"""States and results that earlier versions saved, one folder a format. They are never written anew."""

import json
import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parent / "stored"


@pytest.fixture(params=["evaluations-1", "evaluations-2"])
def stored(request, tmp_path):
    """The states and results of one format, in the test's folder, with the capture that they were made of."""
    shutil.copytree(STORED / "evaluations-1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    return lambda name: json.loads((tmp_path / name).read_text())


def assert_same(now, then, path=""):
    """Every figure of an earlier result is still there. Later versions may add fields and reword sentences."""
    if isinstance(then, dict):
        for name in then.keys() - {"not_tested", "notes", "coverage"}:
            assert_same(now[name], then[name], f"{path}.{name}")
    elif isinstance(then, list):
        for index, (ours, theirs) in enumerate(zip(now, then, strict=True)):
            assert_same(ours, theirs, f"{path}[{index}]")
    else:
        assert now == (pytest.approx(then, rel=1e-5, abs=1e-5) if isinstance(then, float) else then), path


def test_states_merge_as_they_did(run_json, stored):
    assert_same(run_json("merge", "first.state", "second.state", "--curves"), stored("merged.json"))
    run_json("merge", "first.state", "-o", "again.state")
    assert_same(run_json("merge", "again.state", "second.state", "--curves")["tests"], stored("merged.json")["tests"])


@pytest.mark.parametrize("name", ["merged.json", "resumed.json", "security.json"])
def test_results_run_again_with_the_same_figures(run_json, stored, name):
    assert_same(run_json("run", name, "--report", "again.html"), stored(name))


def test_a_state_still_knows_its_traces(run, stored):
    for rows in ("0:300", "200:500"):
        again = ["evaluate", "traces.npy", "--labels", "groups.npy", "--rows", rows, "--resume", "first.state"]
        assert "counted already" in run(*again, status=2).stderr


def test_running_a_result_again_writes_no_state(run, stored, tmp_path):
    result = run("evaluate", "traces.npy", "--labels", "groups.npy", "--save-state", "kept.state", "--json").stdout
    (tmp_path / "result.json").write_text(result)
    (tmp_path / "kept.state").write_text("a later campaign")
    run("run", "result.json")
    assert (tmp_path / "kept.state").read_text() == "a later campaign"
