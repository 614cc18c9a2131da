"""Dask, on a real cluster of worker processes on loopback."""

import os
import signal
import uuid

import numpy as np
import pytest

import sidelight as sl

da = pytest.importorskip("dask.array")
dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

ROWS, SAMPLES, CHUNK = 48_000, 250, 4000
# One cluster serves all these tests, so they stay in one process.
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        **settings, silence_logs=50, env={"PYTHONPATH": os.path.dirname(sl.__path__[0])}
    ) as own:
        yield own
        # Closing while a killed worker is still being replaced takes half a minute.
        own.wait_for_workers(2)


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A capture in one file a chunk, with a leak at sample 7 and a key byte in the open."""
    folder = tmp_path_factory.mktemp("capture")
    capture = sl.simulate(traces=ROWS, samples=SAMPLES, byte=0, snr=0.1, plant={7: 0.1}, bits=12).capture
    for index, batch in enumerate(capture.batches(CHUNK)):
        np.savez(folder / f"part{index}.npz", **batch)
    return folder


@pytest.fixture(scope="module")
def whole(files):
    return sl.open(files).arrays(slice(None))


def loader(victim=None):
    def load(path, name):
        if victim and path.name == "part8.npz" and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return np.load(path)[name]

    return load


def lazily(files, whole, name, victim=None):
    shape, dtype = (CHUNK, *whole[name].shape[1:]), whole[name].dtype
    parts = [dask.delayed(loader(victim))(files / f"part{index}.npz", name) for index in range(ROWS // CHUNK)]
    return da.concatenate([da.from_delayed(part, shape, dtype) for part in parts])


def assert_same(found, expected):
    assert (found.verdict, found.traces) == (expected.verdict, expected.traces)
    assert [test.leaks for test in found.tests] == [test.leaks for test in expected.tests]
    for ours, theirs in zip(found.tests, expected.tests, strict=True):
        np.testing.assert_allclose(ours.statistic, theirs.statistic, rtol=1e-9, atol=1e-9)


def test_a_verdict_is_that_of_one_process(client, files, whole):
    options = {"order": (1, 3), "curves": True, "rows": slice(1000, 47_000), "samples": (5, None)}
    expected = sl.detect(whole["traces"], whole["labels"], **options)
    assert expected.verdict == "leak" and 7 in expected.tests[0].leaks
    traces = lazily(files, whole, "traces")
    assert_same(sl.detect(files, plaintext="none", ciphertext="none", client=client, **options), expected)
    first_order = {**options, "order": 1, "key": "none"}
    assert_same(sl.detect(files, client=client, **first_order), sl.detect(files, **first_order))
    assert_same(sl.detect(traces, whole["labels"], **options), expected)
    assert_same(sl.detect(traces.rechunk((3000, 100)), lazily(files, whole, "labels"), **options), expected)
    assert_same(sl.detect(traces.persist(), whole["labels"], **options), expected)
    assert_same(
        sl.detect(traces.persist(), whole["labels"], curves=True),
        sl.detect(whole["traces"], whole["labels"], curves=True),
    )


def test_two_captures_as_the_groups(client, files, whole):
    first, second = (sorted(files.iterdir())[start : start + count] for start, count in ((0, 2), (2, 3)))
    options = {"versus": second, "plaintext": "none", "ciphertext": "none", "curves": True}
    assert_same(sl.detect(first, client=client, **options), sl.detect(first, **options))
    traces = lazily(files, whole, "traces")
    expected = sl.detect(whole["traces"][:9000], versus=whole["traces"][9000:], curves=True)
    assert_same(sl.detect(traces[:9000], versus=traces[9000:], curves=True), expected)


@pytest.mark.parametrize(
    ("make", "role"),
    [(lambda: sl.TTest(1), "labels"), (lambda: sl.SNR(2), "labels"), (lambda: sl.CPA(byte=0), "plaintext")],
)
def test_integer_sums_are_exact(client, files, whole, make, role):
    alone, from_array, from_files = (make() for _ in range(3))
    alone.update(whole["traces"], whole[role])
    from_array.update(lazily(files, whole, "traces"), lazily(files, whole, role))
    from_files.update(sl.open(files), client=client)
    for spread in (from_array, from_files):
        assert spread.traces == ROWS
        np.testing.assert_array_equal(spread.statistic(), alone.statistic())


def test_floats_and_higher_orders_agree_closely(client, files, whole):
    alone, spread = sl.TTest(4), sl.TTest(4)
    alone.update(whole["traces"].astype(np.float32) / 7 + 1000, whole["labels"])
    spread.update(lazily(files, whole, "traces").astype(np.float32) / 7 + 1000, whole["labels"])
    np.testing.assert_allclose(spread.statistic(), alone.statistic(), rtol=1e-6, atol=1e-6)


def test_only_states_cross_the_network(client, files, whole):
    """Every byte that a worker receives or sends passes through its sockets, whose totals are counted here."""

    def start_counting():
        from tornado.iostream import IOStream

        if not hasattr(IOStream, "moved"):
            IOStream.moved = 0
            for name in ("read_from_fd", "write_to_fd"):

                def counted(stream, data, plain=getattr(IOStream, name)):  # noqa: B008
                    count = plain(stream, data)
                    IOStream.moved += count or 0
                    return count

                setattr(IOStream, name, counted)
        return IOStream.moved

    def moved_by(work):
        before = sum(client.run(start_counting).values())
        work()
        return sum(client.run(start_counting).values()) - before

    traces, labels, size = lazily(files, whole, "traces"), lazily(files, whole, "labels"), whole["traces"].nbytes
    assert moved_by(traces.compute) > size
    one_chunk = size * CHUNK // ROWS
    assert moved_by(lambda: sl.evaluate({"traces": traces, "labels": labels})) < one_chunk
    assert moved_by(lambda: sl.evaluate(files, plaintext="none", ciphertext="none", client=client)) < one_chunk


def test_what_sums_cannot_test_is_refused_or_said(client, files, whole):
    traces = lazily(files, whole, "traces")
    for options in ({"test": "chi2"}, {"goal": "security"}, {"stop_early": True}, {"labels": whole["labels"][1:]}):
        with pytest.raises(sl.Error):
            sl.evaluate(traces, **{"labels": whole["labels"], **options})
    with pytest.raises(sl.Error, match="does not run on a cluster"):
        sl.attack(traces, plaintext=whole["plaintext"])
    with pytest.raises(sl.Error, match="one of the inputs"):
        sl.evaluate(files, client=client, save_state=files / "part3.npz")
    np.save(files.parent / "long.npy", np.arange(ROWS + 1) % 2)
    with pytest.raises(sl.Error, match=f"{ROWS + 1} entries"):
        sl.evaluate(files, files.parent / "long.npy", client=client)
    assert any("although the key was given" in line for line in sl.evaluate(files, client=client).not_tested)


def test_parts_are_aligned_to_one_template(client):
    device = sl.simulate(traces=12_000, samples=300, byte=0, jitter=8, snr=1, seed=2)
    assert sl.evaluate(device, align=True, client=client).verdict == "leak"


def test_search_trials_are_shared(client):
    capture = sl.simulate(traces=800, samples=40, inputs="random", byte=2, snr=2).capture
    options = {"net": "mlp", "model": "hw", "loss": "cce", "trials": 3, "retrainings": 2, "epochs": 1, "threads": 1}
    with distributed.get_task_stream(client) as stream:
        spread = sl.search(capture.arrays(slice(None)), client=client, **options).to_dict()["table"]
    assert len({task["worker"] for task in stream.data if "search_share" in str(task["key"])}) == 2

    def timeless(value):
        if isinstance(value, dict):
            return {name: timeless(own) for name, own in value.items() if "second" not in name}
        return [timeless(own) for own in value] if isinstance(value, list) else value

    assert timeless(spread) == timeless(sl.search(capture, **options).to_dict()["table"])


def test_a_worker_killed_midway_loses_and_repeats_nothing(client, files, whole):
    alone, spread, victim = sl.TTest(1), sl.TTest(1), files.parent / uuid.uuid4().hex
    alone.update(whole["traces"], whole["labels"])
    workers = set(client.run(os.getpid).values())
    spread.update(lazily(files, whole, "traces", victim), whole["labels"])
    assert int(victim.read_text()) in workers and spread.traces == ROWS
    np.testing.assert_array_equal(spread.statistic(), alone.statistic())

    victim.unlink()
    found = sl.detect(lazily(files, whole, "traces", victim), whole["labels"], curves=True)
    assert victim.exists()
    assert_same(found, sl.detect(whole["traces"], whole["labels"], curves=True))
