"""Every command that writes, when it is killed, runs out of room or loses its reader; and names that try to be more."""

import csv
import fcntl
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest

SEARCH = "search set.npz --byte 0 --net mlp --model hw --loss cce --trials 2 --retrainings 1 --epochs 1"
WRITERS = [
    *(f"convert set.npz -o out.{ending}" for ending in ["npy", "npz", "h5", "trs"]),
    "simulate --traces 300 --samples 60 -o out.npy",
    "simulate --traces 300 --samples 60 --attack-traces 100 -o out.h5",
    "info set.npz --report out.html",
    "detect groups.npz -o out.csv",
    "detect groups.npz --save-state out.state",
    "merge groups.state -o out.state",
    "plan --traces 1000 --effect 0.1 -o out.csv",
    "attack set.npz --byte 0 --method template -o out.model",
    "train set.npz --byte 0 --model hw --net mlp:1x10 --epochs 1 -o out.model",
]


@pytest.fixture(scope="module")
def inputs(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for command in [
        "simulate --traces 600 --samples 60 --inputs random --snr 4 -o set.npz",
        "simulate --traces 600 --samples 60 --snr 4 -o groups.npz",
        "detect groups.npz --save-state groups.state",
    ]:
        subprocess.run([binary, *command.split()], cwd=folder, capture_output=True, check=True)
    return folder


@pytest.fixture
def folder(inputs, tmp_path):
    return shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def cramped(binary, folder):
    """Runs a command whose files cannot grow beyond a size. There it is killed, or its write fails."""

    def call(command, size, killed):
        def limit():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)

        arguments = [binary, *command.split()]
        done = subprocess.run(arguments, cwd=folder, preexec_fn=limit, capture_output=True, text=True, check=False)
        assert done.returncode == (-signal.SIGXFSZ if killed else 2), done.stderr
        return done.stderr

    return call


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", WRITERS)
def test_a_full_disk_or_a_kill_harms_no_earlier_file(run, cramped, folder, command):
    run(*command.split())
    output = command.split()[-1]
    half = (folder / output).stat().st_size // 2
    for path in folder.glob("out*"):
        path.write_bytes(b"earlier")
    before = files(folder)

    message = cramped(command, half, killed=False)
    assert message.startswith(f"error: {output}: ") and "too large" in message
    assert files(folder) == before

    for _ in range(2):
        cramped(command, half, killed=True)
        left = files(folder)
        (partial,) = left.keys() - before.keys()
        assert partial.suffix == ".sidelight-partial" and left == {**before, partial: left[partial]}
    run(*command.split())
    assert files(folder).keys() == before.keys()
    assert (folder / output).stat().st_size > half


def test_traces_are_not_replaced_without_their_fields(run, cramped, folder):
    run("convert", "set.npz", "--rows", "300:", "--samples", "0:2", "-o", "out.npy")
    before = files(folder)
    assert "too large" in cramped("convert set.npz --rows 0:300 --samples 0:2 -o out.npy", 2000, killed=False)
    assert files(folder) == before


def test_a_search_resumes_after_a_full_disk_or_a_kill(run_json, cramped, folder):
    whole = run_json(*SEARCH.split(), "-o", "whole")
    size = max(path.stat().st_size for path in (folder / "whole").glob("*.json"))
    assert "kept/" in cramped(f"{SEARCH} -o kept", size + 100, killed=False)
    assert len(list((folder / "kept").glob("*.json"))) == 2
    cramped(f"{SEARCH} -o kept", size + 100, killed=True)
    resumed = run_json(*SEARCH.split(), "-o", "kept")
    assert resumed.keys() == whole.keys()
    networks = [
        {path.name: path.read_bytes() for path in (folder / own).glob("*.safetensors")} for own in ["whole", "kept"]
    ]
    assert networks[0] and networks[0] == networks[1]
    assert files(folder / "kept").keys() == files(folder / "whole").keys()


def test_a_full_temporary_folder_is_named(cramped, folder):
    np.savetxt(folder / "t.csv", np.ones((400, 400)), "%d", ",")
    assert "set TMPDIR" in cramped("info t.csv", 100_000, killed=False)


def test_another_runs_partial_file_is_left_alone(run, folder):
    with open(folder / "other.sidelight-partial", "wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(b"half")
        run("convert", "set.npz", "-o", "out.npz")
    assert (folder / "other.sidelight-partial").exists()


def test_an_output_keeps_its_permissions_and_link_and_replaces_no_pipe(run, folder):
    (folder / "private.npz").touch(0o600)
    (folder / "link.npz").symlink_to("private.npz")
    run("convert", "set.npz", "-o", "link.npz")
    assert (folder / "link.npz").is_symlink() and "key" in np.load(folder / "private.npz")
    assert (folder / "private.npz").stat().st_mode & 0o777 == 0o600
    os.mkfifo(folder / "pipe.csv")
    assert "must be a file" in run("detect", "groups.npz", "-o", "pipe.csv", status=2).stderr
    assert (folder / "pipe.csv").is_fifo()


@pytest.mark.parametrize("command", [*WRITERS[3:], f"{SEARCH} --json -o out"])
def test_a_closed_pipe_costs_no_output(binary, folder, command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([binary, *command.split()], cwd=folder, stdout=writer, stderr=writer, check=False)
    os.close(writer)
    assert done.returncode == 0 and (folder / command.split()[-1]).exists()


def test_a_result_that_cannot_be_printed_is_an_error(binary, folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    with open(folder / "result.json", "wb") as out:
        command = [binary, "detect", "groups.npz", "--json"]
        done = subprocess.run(command, cwd=folder, stdout=out, stderr=subprocess.PIPE, preexec_fn=limit, check=False)
    assert done.returncode == 2 and done.stderr.startswith(b"error: stdout: ")


@pytest.mark.parametrize("flags", ["--traces 3000000000 -o out.trs", "--traces 300000000 --attack-traces 9 -o out.h5"])
def test_what_a_format_cannot_hold_is_refused_before_it_is_made(binary, tmp_path, flags):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    command = [binary, "simulate", "--threads", "2", *flags.split()]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=limit, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and ("2147483647 traces" in done.stderr or "200000000 traces" in done.stderr)
    assert not files(tmp_path)


MARKUP = "<img src=x onerror=alert(1)>"
CONTROLS = "\x1b[2J\x07\x9b\u202e"
UNSAFE = set(CONTROLS) - set("[2J")
NAME = f"{MARKUP}{CONTROLS}"
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)"]


@pytest.fixture
def hostile(folder):
    """A leaking set with markup and control characters in the names of its file, a field, a variable and a class."""
    with np.load(folder / "groups.npz") as arrays:
        labels, others = arrays["labels"], {name: arrays[name] for name in ["traces", "plaintext", "key"]}
    np.savez(folder / f"{NAME}.npz", **others, **{f"field {NAME}": labels})
    rows = [[f"class {NAME} {label}", *[label] * 4] for label in labels]
    with open(folder / "labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[f"</script>{MARKUP[:-4]}x)>{CONTROLS}", *FORMULAS], *rows])
    return [f"{NAME}.npz", "--labels", "labels.csv"]


@pytest.mark.parametrize(
    "job", ["info --min-correlation 0.1", "evaluate --goal map", "attack --byte 0", "convert -o out.h5"]
)
def test_names_stay_text_in_the_report_and_the_terminal(run, hostile, open_report, job):
    command, *flags = job.split()
    done = run(command, *hostile, *flags, "--report", f"{NAME}.html")
    assert UNSAFE.isdisjoint(done.stdout + done.stderr)
    page = open_report(f"{NAME}.html")
    assert page.locator("img").count() == 0
    assert MARKUP in page.locator("body").text_content()


@pytest.mark.parametrize("flags", [["--dataset", f"no {NAME}"], ["--labels", NAME], ["--rows", NAME], [f"--{NAME}"]])
def test_errors_print_no_control_characters(run, hostile, flags):
    message = run("info", hostile[0], *flags, status=2).stderr
    assert MARKUP[:8] in message and UNSAFE.isdisjoint(message)


def test_formulas_stay_text_in_csv(run, hostile, folder):
    run("detect", *hostile, "-o", "out.csv")
    with open(folder / "out.csv", newline="", encoding="utf-8") as file:
        variables = {row["variable"] for row in csv.DictReader(file)}
    assert variables >= {f"'{formula}" for formula in FORMULAS}
