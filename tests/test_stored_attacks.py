"""Models, searches and attack results of each format version still open, and damaged ones are never believed.

`stored/attacks-1` was written by version 0.1.0, with the key typed out, from its `traces.h5`.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from aes_model import KEY, NIST

STORED = Path(__file__).parent / "stored" / "attacks-1"
SEARCH = shlex.split(
    "search traces.h5 --net cnn --model hw --loss flr --trials 1 --retrainings 1 --epochs 30 --seed 118"
)
WINNER = "search/c5ec2e0c564daa14"
FITTING = [["train", "--net", "mlp:1x4", "--epochs", 1], ["attack", "--method", "template"]]


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("model", "samples", "needed", "bits"),
    [("network", 18, 7, 1.175619), ("templates", 18, 6, 1.412479), (WINNER, 20, 26, 0.093969)],
)
def test_models_give_the_figures_that_they_gave(run_json, model, samples, needed, bits):
    attack = run_json("attack", "traces.h5", "--with", f"{model}.safetensors")
    assert (attack["traces"], attack["samples"], attack["traces_to_disclosure"]) == (100, samples, needed)
    assert attack["bytes"][0]["perceived_information"]["bits"] == pytest.approx(bits, abs=1e-4)


def test_a_search_is_taken_up_whole(run_json, tmp_path):
    search = run_json(*SEARCH, "-o", "search")
    (entry,) = search["table"]
    assert (search["resumed"], entry["file"], entry["traces_to_disclosure"]) == (4, f"{WINNER}.safetensors", 23)
    assert entry["trials"][0]["validation"] == 23.078444813261342
    assert entry["retrainings"][0]["attack"]["guessing_entropy"][:3] == pytest.approx([86.37, 72.285, 58.1], abs=0.1)
    for file in (tmp_path / "search").iterdir():
        assert file.read_bytes() == (STORED / "search" / file.name).read_bytes()


def test_a_result_still_plans_a_capture(run, run_json, tmp_path):
    plan = ["plan", "--effect-from", "attack.json", "--power", 0.95]
    assert (run_json(*plan)["traces"], run_json(*plan)["effect"]) == (208, 0.5005898041913215)
    (tmp_path / "attack.json").write_bytes((STORED / "attack.json").read_bytes()[:-400])
    assert "attack.json" in run(*plan, status=2).stderr


@pytest.mark.parametrize("model", ["network", "templates"])
def test_a_cut_model_is_refused_by_name(run, tmp_path, model):
    content = (STORED / f"{model}.safetensors").read_bytes()
    for length in [0, 5, 100, len(content) - 100, len(content) - 1]:
        (tmp_path / "cut").write_bytes(content[:length])
        assert "cut: " in run("attack", "traces.h5", "--with", "cut", status=2).stderr


@pytest.mark.parametrize("fit", FITTING)
def test_one_changed_bit_in_a_model_is_noticed(run, tmp_path, fit):
    run(*fit, "traces.h5", "--byte", 2, "-o", "model")
    content = (tmp_path / "model").read_bytes()
    for place in [0, content.index(b'bytes\\":[2') + 9, *range(len(content) - 4, len(content) - 2800, -400)]:
        (tmp_path / "changed").write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        assert "changed: " in run("attack", "traces.h5", "--with", "changed", status=2).stderr


def test_a_search_trains_again_what_was_cut_or_changed(run_json, tmp_path):
    def validation(resumed):
        search = run_json(*SEARCH, "-o", "search")
        assert search["resumed"] == resumed
        return [epoch["validation"] for epoch in search["table"][0]["retrainings"][0]["history"]["epochs"]]

    network, record = tmp_path / f"{WINNER}.safetensors", tmp_path / f"{WINNER}.json"
    network.write_bytes(network.read_bytes()[:-1])
    expected = validation(3)
    changed = json.loads(record.read_text())
    changed["history"]["epochs"][0]["validation"]["guessing_entropy"] = 0.0
    record.write_text(json.dumps(changed))
    assert validation(3) == expected == validation(4)


def test_no_saved_file_holds_the_key(run, tmp_path):
    run(*SEARCH[:-4], "--epochs", 1, "--key", NIST, "-o", "new", "--report", "search.html")
    for index, fit in enumerate(FITTING):
        run(*fit, "traces.h5", "--key", NIST, "--byte", 2, "-o", f"model{index}", "--report", f"{index}.html")
    for file in tmp_path.rglob("*"):
        if file.is_file() and file.name != "traces.h5":
            content = file.read_bytes()
            assert NIST.encode() not in content.lower() and KEY.tobytes() not in content, file
