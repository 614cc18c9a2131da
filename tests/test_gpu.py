"""`--device cuda` through the command: with a GPU it agrees with the processor, and without one it says so."""

import ctypes.util
import os
import shlex
import subprocess
from importlib.metadata import files
from pathlib import Path

import pytest

HAS_DRIVER = ctypes.util.find_library("cuda") is not None
SECOND_ORDER = shlex.split("attack masked.h5 --order 2 --byte 2 --target aes.sbox")
TEMPLATES = shlex.split("attack plain.h5 --method template --byte 2")
TRAIN = shlex.split("train plain.h5 --byte 2,3 --net mlp:1x16 --epochs 3 --batch 50 --learning-rate 0.01 -o model")
SEARCH = shlex.split("search plain.h5 --net cnn --model hw --loss flr --trials 1 --retrainings 1 --epochs 3 --seed 118")
PAIRS = shlex.split("detect masked.h5 --test pairs --byte 2 --target aes.sbox")


@pytest.fixture
def sets(run):
    flags = "--inputs random --byte 2,3 --pattern 0 --traces 1500 --attack-traces 500 --samples 24 --width 2 --snr 8"
    run("simulate", *flags.split(), "-o", "plain.h5")
    run("simulate", *flags.split(), "--masks", 1, "--shares", "sequential", "-o", "masked.h5")


@pytest.mark.skipif(not HAS_DRIVER, reason="this machine has no NVIDIA driver")
def test_both_devices_give_the_same_answers(sets, run, run_json):
    def both(*command):
        return [run_json(*command, "--device", device) for device in ("cpu", "cuda")]

    wanted, found = (attack["bytes"][0] for attack in both(*SECOND_ORDER))
    assert (found["rank"], found["sample"], found["second_sample"]) == (0, wanted["sample"], wanted["second_sample"])
    assert found["correlation"] == pytest.approx(wanted["correlation"], abs=1e-5)
    wanted, found = (attack["bytes"][0]["perceived_information"]["bits"] for attack in both(*TEMPLATES))
    assert found == pytest.approx(wanted, abs=1e-4)
    wanted, found = ([test["leaks"] for test in result["tests"]] for result in both(*PAIRS))
    assert found == wanted and any(wanted)
    assert run_json(*TRAIN, "--device", "cuda")["gpu"]
    assert [attack["ranks"] for attack in both("attack", "plain.h5", "--with", "model")] == [[0, 0]] * 2
    assert all(search["table"][0]["traces_to_disclosure"] for search in both(*SEARCH))


@pytest.mark.skipif(HAS_DRIVER, reason="this machine has an NVIDIA driver")
def test_asking_for_a_missing_gpu_is_a_clear_error(sets, run):
    for command in [SECOND_ORDER, TEMPLATES, TRAIN, SEARCH, PAIRS]:
        assert "no NVIDIA driver" in run(*command, "--device", "cuda", status=2).stderr


def test_the_cuda_kernels_compile_without_a_gpu(binary):
    (library,) = (Path(file.locate()) for file in files("nvidia-cuda-nvrtc") if file.name == "libnvrtc.so.13")
    environment = {**os.environ, "LD_LIBRARY_PATH": str(library.parent)}
    built = subprocess.check_output(
        [binary.parent / "examples" / "device", "compile"], env=environment, text=True
    ).split()
    assert built[::2] == ["sm_80", "sm_80", "sm_90", "sm_90"]
    assert min(map(int, built[1::2])) > 10_000
