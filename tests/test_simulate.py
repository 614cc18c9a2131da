"""What `simulate` writes, read back with NumPy and h5py."""

import json

import h5py
import numpy as np
import pytest


def weight(values):
    return np.unpackbits(values[:, None], axis=1).sum(1)


def test_files_are_the_same_on_any_threads_and_hold_their_truth(run, run_json, tmp_path):
    flags = ["--traces", 9000, "--samples", 600, "--bits", 12, "--byte", "1,6", "--seed", 4]
    for threads in (1, 3):
        run("simulate", *flags, "--threads", threads, "-o", f"t{threads}.npy")
    traces, labels = np.load(tmp_path / "t1.npy"), np.load(tmp_path / "t1_labels.npy").ravel()
    assert traces.dtype == np.int16 and np.array_equal(traces, np.load(tmp_path / "t3.npy"))
    truth = json.loads((tmp_path / "t1_truth.json").read_text())
    assert traces[:, 0].std() == pytest.approx(truth["noise_deviation"], rel=0.03)
    leaking = []
    for leak in truth["leaks"]:
        fixed, random = (traces[labels == label, leak["samples"]["start"]] for label in (0, 1))
        effect = (fixed.mean() - random.mean()) / np.sqrt((fixed.var() + random.var()) / 2)
        assert effect == pytest.approx(leak["effect"], abs=0.08)
        leaking += range(leak["samples"]["start"], leak["samples"]["end"])
    tests = run_json("detect", "t1.npy", "--alpha", 1e-3)["tests"]
    assert next(test for test in tests if test["variable"] == "labels")["leaks"] == leaking


@pytest.mark.parametrize("flags", ["", "--round last", "--leakage transition"])
def test_the_named_target_gives_the_key(run_json, flags):
    made = run_json("simulate", "--inputs", "random", "--traces", 1500, "--samples", 48, *flags.split(), "-o", "a.h5")
    assert run_json("attack", "a.h5", "--target", made["target"])["key"] == made["device"]["key"]


def test_the_benchmark_has_ascads_layout(run_json, tmp_path):
    mask, masked = run_json("simulate", "--preset", "masked-benchmark", "-o", "ascad.h5")["leaks"]
    with h5py.File(tmp_path / "ascad.h5") as file:
        assert file["Profiling_traces/traces"].shape == (50_000, 700)
        traces, labels, metadata = (file["Attack_traces"][name][:] for name in ("traces", "labels", "metadata"))
    assert traces.shape == (10_000, 700) and traces.dtype == np.int8
    masks = metadata["masks"][:, 2]
    for leak, values in [(mask, masks), (masked, labels.astype(np.uint8) ^ masks)]:
        start, end = leak["samples"]["start"], leak["samples"]["end"]
        explained = np.corrcoef(weight(values), traces[:, start - 1 : end + 1].T)[0, 1:] ** 2
        assert explained == pytest.approx([0] + [0.5] * 10 + [0], abs=0.03)


def test_a_table_is_read_and_never_overwritten(run, tmp_path):
    table = np.arange(256) % 7
    np.save(tmp_path / "table.npy", table)
    np.savetxt(tmp_path / "table.txt", table, fmt="%d")
    for name in ("table.npy", "table.txt"):
        made = json.loads(run("simulate", "--leakage", "table", "--table", name, "--json").stdout)
        assert made["device"]["table"] == table.tolist()
    assert "inputs" in run("simulate", "--leakage", "table", "--table", "table.npy", "-o", "table.npy", status=2).stderr
    assert "cannot be used with" in run("simulate", "--preset", "masked-benchmark", "--snr", 2, status=2).stderr
    assert ".h5" in run("simulate", "--attack-traces", 10, "-o", "a.npy", status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["table.npy", "table.txt"]
