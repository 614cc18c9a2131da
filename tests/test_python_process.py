"""The Python package among its neighbours: signals, threads, forks, imports and types."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import sidelight as sl

PYTHON = Path(__file__).resolve().parent.parent / "python"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(PYTHON)}
# Each would take long, in a loop of its own kind.
ENDLESS = {
    "reading": "sl.detect(sl.simulate(traces=1e6, samples=1e5), progress=begun)",
    "training": "sl.train(sl.simulate(traces=2000, samples=200), byte=0, epochs=10_000, net='mlp:4x500', progress=begun)",
    "simulating": "sl.plan(effect=0.01, traces=1e5, points=50, simulate=True, runs=1000, progress=begun)",
    "writing": "sl.simulate(traces=1e6, samples=1e5, output='made.npy', progress=begun)",
}


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *arguments], env=ENVIRONMENT, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="it counts threads in /proc")
@pytest.mark.parametrize("job", ENDLESS)
def test_ctrl_c_stops_the_job_itself(job, tmp_path):
    script = f"""
import os, signal, time, sidelight as sl
signal.signal(signal.SIGINT, signal.default_int_handler)
sl.simulate(traces=10).capture.traces[:]
time.sleep(0.1)
threads = len(os.listdir("/proc/self/task"))
begun = lambda *stage: print(flush=True)
try:
    {ENDLESS[job]}
except KeyboardInterrupt:
    while len(os.listdir("/proc/self/task")) > threads:
        time.sleep(0.01)
    print(sl.plan(effect=0.5, power=0.8).traces)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=ENVIRONMENT, cwd=tmp_path, **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            printed, complaints = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (int(printed), complaints) == (sl.plan(effect=0.5, power=0.8).traces, "")
    assert not list(tmp_path.iterdir())


def test_other_threads_run_during_a_job(random):
    """The job's read waits for a thread that can only run if the caller has let go of the GIL."""
    traces, asked, answered = random.normal(size=(200, 8)), threading.Event(), threading.Event()

    class Waiting:
        shape, dtype = traces.shape, traces.dtype

        def __getitem__(self, index):
            asked.set()
            assert answered.wait(60)
            return traces[index]

    meanwhile = []

    def neighbour():
        asked.wait(60)
        meanwhile.append(sl.info(traces[:50]).traces)
        answered.set()

    thread = threading.Thread(target=neighbour)
    thread.start()
    assert (sl.info(Waiting()).traces, meanwhile) == (200, [50])
    thread.join()


def test_a_progress_bar_is_drawn(random, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("sidelight._progress.DELAY_SECONDS", 0)
    traces = random.normal(size=(200, 8))

    class Slow:
        shape, dtype = traces.shape, traces.dtype

        def __getitem__(self, index):
            threading.Event().wait(0.4)
            return traces[index]

    sl.convert(Slow(), output=tmp_path / "out.npy", progress=True)
    assert "Writing" in capsys.readouterr().err


def test_a_forked_child_has_threads_of_its_own():
    script = """
import os, signal, numpy as np, sidelight as sl
def work():
    test = sl.TTest()
    test.update(sl.simulate(traces=4000, samples=2000).capture)
    return test.statistic()
before = work()
if (child := os.fork()) == 0:
    signal.alarm(60)
    os._exit(0 if np.array_equal(work(), before, equal_nan=True) else 1)
print(os.waitpid(child, 0)[1])
"""
    assert python("-c", script).strip() == "0"


def test_importing_loads_no_optional_package():
    loaded = python("-c", "import sys; from sidelight import *; print(*sys.modules)").split()
    assert "numpy" in loaded
    assert not {"dask", "distributed", "h5py", "keras", "matplotlib", "pandas", "torch", "tqdm"} & set(loaded)


def test_the_package_is_also_the_command(run_json):
    flags = ["plan", "--effect", "0.1", "--power", "0.9"]
    assert json.loads(python("-m", "sidelight", *flags, "--json")) == run_json(*flags)
    assert (
        subprocess.run([sys.executable, "-m", "sidelight", "info", "absent"], env=ENVIRONMENT, check=False).returncode
        == 2
    )


def test_every_command_is_a_function_with_typed_keywords(run):
    import write_options

    commands = run("--help").stdout.split("Commands:")[1].split("\n\n")[0].splitlines()
    names = {line.split()[0] for line in commands if line[2:3].strip()} - {"help"}
    assert len(names) > 10 and names <= set(sl.__all__)
    assert "Cohen's d" in sl.evaluate.__doc__
    assert write_options.STUB.read_text() == write_options.stub(), "a flag changed: run python/write_options.py"


@pytest.mark.parametrize("make", [sl.TTest, sl.Campaign])
def test_an_interrupted_update_adds_nothing(make, random):
    traces, labels = random.integers(-99, 99, (1000, 1000), np.int8), random.integers(0, 2, 1000)

    class Endless:
        shape, dtype = (10_000_000, 1000), traces.dtype

        def __getitem__(self, index):
            rows, samples = index
            if rows.stop > 100_000 and not interrupted:
                interrupted.append(os.kill(os.getpid(), signal.SIGUSR1))
            return traces[np.arange(rows.start, rows.stop) % 1000, samples]

    def interrupt(*_):
        raise InterruptedError

    sums, interrupted, before = make(), [], signal.signal(signal.SIGUSR1, interrupt)
    try:
        sums.update(traces[:500], labels[:500])
        with pytest.raises(InterruptedError):
            sums.update(Endless(), np.arange(10_000_000) % 2)
    finally:
        signal.signal(signal.SIGUSR1, before)
    sums.update(traces[500:], labels[500:])
    assert sums.traces == 1000
