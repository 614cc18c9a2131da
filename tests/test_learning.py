"""`train`, `search` and `attack --with` a network."""

import json
import shlex
import signal
import struct
import subprocess
import time

import numpy as np
import pytest
from aes_model import leak, plaintexts

KEY = "2b7e151628aed2a6abf7158809cf4f3c"
ONE_BYTE = ["--inputs", "random", "--byte", 2, "--pattern", 0]
QUICK = ["--byte", 2, "--net", "mlp:1x16", "--epochs", 3, "--learning-rate", 0.01]
SEARCH = ["search", "small.h5", "--model", "hw", "--trials", 4, "--retrainings", 2, "--epochs", 3]


@pytest.fixture
def small(run):
    """An unmasked device in ASCAD's layout."""
    flags = "--traces 500 --attack-traces 200 --samples 24 --width 4 --snr 4"
    run("simulate", *ONE_BYTE, *flags.split(), "-o", "small.h5")


def read_model(path):
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + length])
    metadata, body = header.pop("__metadata__"), content[8 + length :]
    arrays = {
        name: np.frombuffer(
            body[slice(*entry["data_offsets"])], {"F32": "<f4", "F64": "<f8", "U64": "<u8"}[entry["dtype"]]
        ).reshape(entry["shape"])
        for name, entry in header.items()
    }
    return metadata, arrays


def outcome(search):
    """A search's result, without its timings and paths."""
    for entry in search["table"]:
        del entry["file"]
        for retraining in entry["retrainings"]:
            del retraining["history"]["traces_per_second"]
    return search["table"]


def test_flr_breaks_the_masked_benchmark_where_cpa_fails(run, run_json):
    run("simulate", "--preset", "masked-benchmark", "-o", "masked.h5")
    assert run_json("attack", "masked.h5", "--byte", 2, "--target", "aes.sbox")["ranks"][0] > 0
    trained = run_json(
        "train", "masked.h5", "--byte", 2, "--net", "mlp:2x64", "--activation", "relu", "--epochs", 3, "-o", "model"
    )
    reliance = trained["networks"][0]["reliance"]
    assert sorted(np.argsort(reliance["lost"])[-2:] * reliance["width"]) == [170, 520]
    assert trained["traces_per_second"] > 0
    assert run_json("attack", "masked.h5", "--with", "model")["traces_to_disclosure"] < 3000


def test_a_cnn_breaks_masking_under_jitter(run, run_json):
    flags = "--traces 12000 --attack-traces 2000 --samples 100 --jitter 12 --masks 1 --shares sequential --width 10"
    run("simulate", *ONE_BYTE, *flags.split(), "-o", "jittered.h5")
    run(
        "train",
        "jittered.h5",
        "--byte",
        2,
        "--net",
        "cnn:1x8k10+avg2s4:1x64",
        "--activation",
        "relu",
        "--epochs",
        10,
        "--shift",
        2,
        "--learning-rate",
        0.004,
        "-o",
        "model",
    )
    assert run_json("attack", "jittered.h5", "--with", "model")["traces_to_disclosure"] < 2000


def test_networks_recover_key_bytes_from_held_out_real_traces(run, run_json, shared):
    traces = shared / "xmega-mat"
    run(
        "train",
        traces,
        "--rows",
        "0:800",
        "--byte",
        "0,5",
        "--net",
        "mlp:1x32",
        "--activation",
        "selu",
        "--epochs",
        20,
        "--batch",
        50,
        "-o",
        "model",
    )
    attack = run_json("attack", traces, "--rows", "800:1000", "--with", "model")
    assert attack["ranks"] == [0, 0]
    assert attack["traces_to_disclosure"] < 100


def test_one_seed_gives_one_file_which_describes_itself_and_holds_no_key(run, small, tmp_path):
    for name, flags in [("a", ["--threads", 1]), ("b", ["--threads", 3]), ("c", ["--seed", 1])]:
        printed = run(
            "train", "small.h5", *QUICK, *flags, "--samples", "2:22", "--key", KEY, "-o", name, "--json"
        ).stdout
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c
    assert KEY not in printed and KEY.encode() not in a and bytes.fromhex(KEY) not in a
    metadata, arrays = read_model(tmp_path / "a")
    description = json.loads(metadata["description"])
    assert (metadata["format"], description["net"], description["target"]) == ("1", "mlp:1x16", "aes.sbox")
    assert (arrays["network0.0.weight"].shape, arrays["network0.1.bias"].shape, arrays["mean"].shape) == (
        (16, 20),
        (9,),
        (20,),
    )
    # The model brings its own window of samples.
    assert "20 samples" in run("attack", "small.h5", "--with", "a").stdout


def test_damaged_models_are_refused_by_name(run, small, tmp_path):
    run("train", "small.h5", *QUICK, "-o", "model")
    content = (tmp_path / "model").read_bytes()
    for damaged in [
        content[:-9],
        content.replace(b"1x16", b"1x17"),
        content[:-4] + struct.pack("<f", np.nan),
        content.replace(b'"format":"1"', b'"format":"2"'),
    ]:
        (tmp_path / "damaged").write_bytes(damaged)
        assert "damaged: " in run("attack", "small.h5", "--with", "damaged", status=2).stderr


@pytest.mark.parametrize(
    ("command", "flags", "cause"),
    [
        ("train", "--net mlp:2", "networks look like"),
        ("train", "--net cnn:3x8k3+avg5", "does not fit traces of 24 samples"),
        ("train", "--net mlp:9x60000", "parameters"),
        ("train", "--model bits", "hw or value"),
        ("train", "--byte 16", "no byte 16"),
        ("train", "--validation 1", "at least 2"),
        ("train", "--batch 0", "--batch"),
        ("train", "--learning-rate 1e30 --batch 10", "diverged"),
        ("train", "--memory 1kB", "--memory"),
        ("train", "-o small.h5", "one of the inputs"),
        ("train", "-o missing/model", "folder that exists"),
        ("search", "-o small.h5", "one of the inputs"),
        ("search", "--loss cer,cer", "no repeats"),
        ("search", "--desync 24", "--desync"),
        ("search", "--trials 0", "--trials"),
    ],
)
def test_bad_requests_name_their_cause(run, small, command, flags, cause):
    assert cause in run(command, "small.h5", *flags.split(), status=2).stderr


def test_a_search_gives_the_table_and_its_curves(run, run_json, small, open_report):
    flags = ["--loss", "cce,flr-optimized", "--desync", "0,3", "--trials", 2, "--epochs", 2, "--retrainings", 1]
    search = run_json("search", "small.h5", "--model", "hw", *flags, "-o", "kept", "--report", "search.html")
    table = search["table"]
    assert search["resumed"] == 0
    assert [(entry["desync"], entry["net"], entry["loss"]) for entry in table] == [
        (desync, net, loss) for desync in (0, 3) for net in ("mlp", "cnn") for loss in ("cce", "flr-optimized")
    ]
    draws = [[(trial["recipe"]["net"], trial["recipe"]["seed"]) for trial in entry["trials"]] for entry in table]
    assert draws[0] == draws[1] == draws[4] != draws[2]
    assert sorted(trial["recipe"]["epochs"] for trial in table[0]["trials"]) == [1, 2]
    assert table[0]["retrainings"][0]["history"]["epochs"] != table[4]["retrainings"][0]["history"]["epochs"]
    attack = run_json("attack", "small.h5", "--with", table[0]["file"])
    assert attack["traces_to_disclosure"] == table[0]["traces_to_disclosure"] is not None
    assert "name one model" in run("attack", "small.h5", "--with", "kept", status=2).stderr
    assert open_report("search.html").locator(".plot").count() == 4 * 6
    run("train", "small.h5", *QUICK, "--report", "train.html")
    assert open_report("train.html").locator(".plot").count() == 4


def test_a_killed_search_resumes_to_the_same_result(binary, run_json, small, tmp_path):
    command = [*SEARCH, "--net", "cnn", "--loss", "flr", "--exact"]
    process = subprocess.Popen(
        [binary, *map(str, command), "-o", "kept", "--threads", "1"], cwd=tmp_path, stdout=subprocess.DEVNULL
    )
    while len(list(tmp_path.glob("kept/*.json"))) < 2 and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    first, *intact = tmp_path.glob("kept/*.json")
    first.write_text("{")
    resumed, fresh = run_json(*command, "-o", "kept"), run_json(*command)
    assert (resumed["resumed"], fresh["resumed"]) == (len(intact), 0)
    (entry,) = outcome(fresh)
    assert outcome(resumed) == [entry]
    assert all(trial["recipe"]["epochs"] == 3 for trial in entry["trials"])
    assert entry["best"] == np.argmin([trial["validation"] for trial in entry["trials"]])
    assert run_json(*command, "-o", "kept")["resumed"] == 6
    assert run_json(*command, "-o", "kept", "--samples", "0:23")["resumed"] == 0


def test_diverged_trials_are_recorded_and_the_search_goes_on(run_json, small):
    # So steep a ranking loss overflows at once.
    diverged, sound = run_json(*SEARCH, "--net", "cnn", "--loss", "rkl,cce", "--slope", 3e38)["table"]
    assert any(trial["diverged"] for trial in diverged["trials"])
    assert sound["traces_to_disclosure"] is not None


@pytest.mark.parametrize("job", ["train", "search"])
def test_the_plaintexts_leakage_does_not_pass_for_the_profiling_key(run, run_json, tmp_path, job):
    text = plaintexts(3000)
    np.save(tmp_path / "a.npy", leak(text[:, :4], noise=0.3))
    np.save(tmp_path / "text.npy", text)
    data = ["a.npy", "--plaintext", "text.npy", "--key", KEY, "--byte", 2]

    def disclosure(*flags):
        if job == "search":
            small = shlex.split("--model value --net mlp --loss cce --trials 1 --retrainings 1 --epochs 3 --seed 45")
            search = run_json("search", *data, *small, *flags)
            return search["table"][0]["traces_to_disclosure"], search["notes"]
        trained = run_json("train", *data, *QUICK[2:], "--model", "value", "--rows", "0:2000", "-o", "model", *flags)
        return run_json("attack", *data, "--with", "model").get("traces_to_disclosure"), trained["notes"]

    needed, notes = disclosure()
    assert needed is None and any("public data: 7 (1 in all)" in note for note in notes)
    assert disclosure("--keep-public")[0] is not None
