"""The Python package's jobs give what the command gives, whatever holds the data."""

import json
import pickle
from collections import namedtuple

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from aes_model import SBOX
from scipy import stats

import sidelight as sl


@pytest.fixture
def leaky(random):
    labels = random.integers(0, 2, 600)
    traces = random.integers(0, 60, (600, 40)).astype(np.int16)
    traces[:, 17] += 20 * labels
    return traces, labels


@pytest.fixture(scope="module")
def device():
    return sl.simulate(traces=1500, samples=120, inputs="random", snr=1, seed=3).capture


def curve(traces, labels, **options):
    return sl.detect(traces, labels=labels, curves=True, **options).tests[0].statistic


def welch(traces, labels):
    return stats.ttest_ind(traces[labels == 0].astype(float), traces[labels == 1].astype(float), equal_var=False)[0]


def test_arrays_give_the_commands_result(leaky, analyse, tmp_path):
    traces, labels = leaky
    flags = "--order 1..2 --test t,ks --rows 20:580 --samples 5: --alpha 0.01 --curves --correction bonferroni"
    expected = analyse("detect", traces, flags, labels=labels)
    options = {"order": (1, 2), "test": ["t", "ks"], "rows": slice(20, 580), "samples": (5, None), "alpha": 0.01}
    options |= {"curves": True, "correction": "bonferroni"}
    assert (
        sl.detect(tmp_path / "capture.npy", tmp_path / "array0.npy", **options).to_dict()["tests"] == expected["tests"]
    )
    found = sl.detect(traces, labels=labels, **options).to_dict()
    for result in (found, expected):
        result["run"]["data"].update(traces=None, labels=None)
    assert found == expected and found["tests"][0]["leaks"] == [17]


def unaligned(traces):
    return np.frombuffer(b"\0" + traces.tobytes(), traces.dtype, offset=1).reshape(traces.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "every other sample": lambda traces: traces.repeat(2, axis=1)[:, ::2],
    "every other row": lambda traces: traces.repeat(2, axis=0)[::2],
    "backwards": lambda traces: traces[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "three axes": lambda traces: traces.reshape(600, 4, 10),
    "three axes, fortran": lambda traces: np.asfortranarray(traces.reshape(600, 4, 10)),
    "samples by traces": lambda traces: traces.T.copy(),
    "lists": np.ndarray.tolist,
    "list of traces": list,
    "list of batches": lambda traces: np.array_split(traces, 7),
    "data frame": pd.DataFrame,
    "nothing masked": np.ma.masked_array,
} | {
    name: lambda traces, name=name: traces.astype(name)
    for name in ["i1", "u1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "longdouble", ">i2", ">f4"]
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_type_and_layout(leaky, layout):
    traces, labels = leaky
    np.testing.assert_allclose(curve(LAYOUTS[layout](traces), labels), welch(traces, labels), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    "form",
    [
        lambda labels: labels.astype(bool),
        lambda labels: labels.tolist(),
        lambda labels: labels[:, None].astype(np.float32),
        lambda labels: np.eye(2)[labels],
        lambda labels: np.array(["fixed", "random"])[labels],
        lambda labels: [(b"aa", b"bb")[label] for label in labels],
        lambda labels: pd.Series(np.array(["fixed", "random"])[labels]),
        lambda labels: pd.DataFrame({"group": labels}),
    ],
)
def test_labels_in_any_form(leaky, form):
    traces, labels = leaky
    np.testing.assert_allclose(curve(traces, form(labels)), welch(traces, labels))


def test_stores_are_read_by_the_slice(leaky, tmp_path):
    traces, labels = leaky
    np.save(tmp_path / "traces.npy", traces)
    group = zarr.open_group(tmp_path / "set.zarr", mode="w")
    group.create_array("traces", data=traces, chunks=(50, 16))
    group.create_array("labels", data=labels)
    with h5py.File(tmp_path / "set.h5", "w") as file:
        file.create_dataset("capture/traces", data=traces, chunks=(64, 8), compression="gzip")
        file["capture/labels"], file["comment"] = labels, "bench 2"
        mapped = np.load(tmp_path / "traces.npy", mmap_mode="r")
        for store in (file["capture/traces"], group["traces"], mapped):
            np.testing.assert_allclose(curve(store, file["capture/labels"]), welch(traces, labels))
        for store in (file, group, {"traces": mapped, "labels": labels}):
            np.testing.assert_allclose(curve(store, None), welch(traces, labels))


def test_a_lazy_array_is_never_loaded_whole(random):
    class Generated:
        shape, dtype, largest = (40_000, 1000), np.dtype(np.int8), 0
        block = random.integers(-100, 100, (41_000,), np.int8)

        def __getitem__(self, index):
            part = np.lib.stride_tricks.sliding_window_view(self.block, 1000)[:40_000][index]
            self.largest = max(self.largest, part.size)
            return part

    traces = Generated()
    assert sl.detect(traces, random.integers(0, 2, 40_000), memory="32MB").traces == 40_000
    assert 0 < traces.largest <= 10_000_000


def test_contiguous_arrays_are_not_copied(leaky):
    traces, _ = leaky
    for array in (traces, np.asfortranarray(traces), traces[::2, 3:]):
        capture = sl.open(array)
        array[5, 6] += 1
        np.testing.assert_array_equal(capture.traces, array)


def test_versus_and_fields_by_name(leaky, device):
    traces, labels = leaky
    np.testing.assert_allclose(curve(traces[labels == 0], None, versus=traces[labels == 1]), welch(traces, labels))
    Trace = namedtuple("Trace", "wave textin textout key")
    key = bytearray(device.key)
    each = zip(device.traces[:400], device.plaintext, device.ciphertext, strict=False)
    result = sl.attack([Trace(wave, bytearray(text), bytes(answer), key) for wave, text, answer in each])
    assert (result.key, result.verified, result.traces) == (key.hex(), True, 400)


@pytest.mark.parametrize("form", [bytes, list, np.asarray, lambda key: bytes(key).hex()])
def test_a_key_in_any_form_stays_out_of_the_report(device, form, tmp_path):
    texts = [bytes(row) for row in device.plaintext]
    result = sl.evaluate(device.traces, plaintext=texts, key=form(device.key), target="aes.sbox", byte=range(2))
    assert result.verdict == "leak" and {region.source for region in result.regions} == {"aes.sbox[0]", "aes.sbox[1]"}
    for name in ("result.html", "result.json"):
        result.save(tmp_path / name)
        text = (tmp_path / name).read_text()
        assert bytes(device.key).hex() not in text and ", ".join(map(str, device.key)) not in text


def test_errors_are_ordinary_exceptions(leaky, tmp_path):
    traces, labels = leaky
    masked = np.ma.masked_greater(traces, 50)
    for kind, message, arguments, options in [
        (TypeError, "'ordr'. Did you mean 'order'", (traces, labels), {"ordr": 2}),
        (TypeError, "curves must be True or False", (traces, labels), {"curves": "no"}),
        (TypeError, "magnitude", (traces * 1j, labels), {}),
        (TypeError, "output cannot be", (traces, labels), {"output": labels}),
        (ValueError, "599 entries", (traces, labels[1:]), {}),
        (ValueError, "599 entries", ({"traces": traces, "labels": labels[1:]},), {}),
        (ValueError, "batch 1 has 600 traces", ([(traces, labels), (traces, labels[1:])],), {}),
        (ValueError, "invalid value 'tee'", (traces, labels), {"test": "tee"}),
        (ValueError, "consecutive", (traces, labels), {"order": [1, 3]}),
        (ValueError, "from the start", (traces, labels), {"rows": slice(-5, None)}),
        (ValueError, "masked", (masked, labels), {}),
        (ValueError, "differ in length", ([[1, 2], [3]], [0, 1]), {}),
        (ValueError, "no ", (traces[:0], labels[:0]), {}),
        (FileNotFoundError, "absent.npy", (tmp_path / "absent.npy",), {}),
    ]:
        with pytest.raises(kind, match=message):
            sl.detect(*arguments, **options)
    assert sl.detect(traces, labels).run.data.traces == ["<traces>"]


def test_a_failed_read_raises_what_the_array_raised(leaky):
    class Broken:
        shape, dtype = (600, 40), np.dtype(np.int16)

        def __getitem__(self, index):
            raise ConnectionError("the store went away")

    with pytest.raises(ConnectionError, match="went away"):
        sl.evaluate(Broken(), leaky[1])


def test_the_file_behind_a_memory_map_is_never_replaced(leaky, tmp_path):
    np.save(tmp_path / "traces.npy", leaky[0])
    with pytest.raises(sl.Error, match="one of the inputs"):
        sl.convert(np.load(tmp_path / "traces.npy", mmap_mode="r"), decimate=2, output=tmp_path / "traces.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "traces.npy"), leaky[0])


def test_a_result_shows_saves_and_pickles(leaky, tmp_path, open_report):
    traces, labels = leaky
    traces[:, 0] = 3
    original = sl.evaluate(traces, labels, curves=True)
    for result in (original, pickle.loads(pickle.dumps(original))):
        assert result.verdict == result["verdict"] == "leak" and result.tests[0].leaks == [17]
        assert np.isnan(result.tests[0].statistic[0]) and result.to_dict()["tests"][0]["statistic"][0] is None
        np.testing.assert_array_equal(result.tests[0].statistic[1:], result.to_dict()["tests"][0]["statistic"][1:])
        assert repr(result).lower().startswith("leak") and "verdict" in dir(result)
        result.save(tmp_path / "result.json")
        assert json.loads((tmp_path / "result.json").read_text()) == original.to_dict()
    result.save(tmp_path / "report.html")
    assert (
        open_report("report.html").locator("footer pre").inner_text().startswith("sidelight.evaluate(traces, labels=")
    )
    (tmp_path / "notebook.html").write_text(result._repr_html_())
    open_report("notebook.html").frame_locator("iframe").locator(".plot canvas").first.wait_for()
    with pytest.raises(sl.Error, match="must end in"):
        result.save(tmp_path / "traces.npy")


def test_figures_and_tables_are_the_reports(leaky, device):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    traces, labels = leaky
    result = sl.detect(traces, {r"$\cost$": labels}, test=["t", "pairs"], curves=True)
    drawn = []
    for shown in (result, sl.attack(device, byte=0, curves=True)):
        assert len(shown.figures()) == shown._repr_html_().count("&lt;figure&gt;") > 1
        for figure in shown.figures().values():
            figure.set_dpi(20)
            figure.canvas.draw()
            drawn += [np.asarray(line.get_ydata(), float) for line in figure.axes[0].lines]
            pyplot.close(figure)
    assert any(line.shape == (40,) and np.allclose(line, result.tests[0].statistic) for line in drawn)
    assert any("17" in table.to_numpy() for table in result.tables().values())


def test_readers_index_like_arrays(device, tmp_path, monkeypatch):
    sl.convert(device, output=tmp_path / "set.h5")
    capture = pickle.loads(pickle.dumps(sl.open(tmp_path / "set.h5", samples=slice(10, 50))))
    whole = np.asarray(device.traces)[:, 10:50]
    monkeypatch.setattr("sidelight._capture.STRETCH_BYTES", 4000)
    indices = [5, -1, slice(3, 9), slice(None, None, -7), [900, 2, 2], whole[:, 0] > 0, slice(4, 4), (..., 3)]
    for index in [*indices, (2, 3), (slice(0, None, 100), [5, 1]), ([1, 1400], [7, 2]), ([1400, 1], slice(2, 9, 3))]:
        np.testing.assert_array_equal(capture.traces[index], whole[index], strict=True)
    np.testing.assert_array_equal(np.vstack([batch["plaintext"] for batch in capture.batches(400)]), device.plaintext)
    assert capture.positions == range(10, 50) and bytes(capture.key) == bytes(device.key)
    inside = [byte for byte in sl.attack(device).bytes if 10 <= byte.sample < 50]
    assert inside and [byte.sample for byte in sl.attack(capture, byte=[own.byte for own in inside]).bytes] == [
        byte.sample for byte in inside
    ]


def test_a_simulation_is_the_commands(run, tmp_path):
    run(
        "simulate",
        *[
            "--traces",
            "300",
            "--samples",
            "90",
            "--masks",
            "1",
            "--byte",
            "2",
            "--plant",
            "5:0.5",
            "--seed",
            "9",
            "-o",
            "made.npz",
        ],
    )
    capture = sl.simulate(traces=3e2, samples=90, masks=1, byte=2, plant={5: 0.5}, seed=9).capture
    with np.load(tmp_path / "made.npz") as made:
        for name, array in (capture.arrays() | capture.fields).items():
            np.testing.assert_array_equal(np.broadcast_to(array, made[name].shape), made[name])


def test_plan_and_train(run_json, device, tmp_path):
    assert (
        sl.plan(effect=0.04, power=0.95, points=1400).traces
        == (run_json(*["plan", "--effect", "0.04", "--power", "0.95", "--points", "1400"])["traces"])
    )
    sl.train(device, byte=2, net="mlp:1x32", epochs=8, batch=50, rows=(0, 1200), output=tmp_path / "model")
    assert sl.attack(device, with_=tmp_path / "model", rows=(1200, None)).ranks.tolist() == [0]


def test_profiling_rows_of_an_array_are_not_attacked(device):
    result = sl.attack(device.arrays(), byte=0, profile_rows=slice(0, 1000))
    assert (result.profiling_traces, result.traces) == (1000, 500)


def test_a_leakage_model_of_ones_own(random):
    plaintext, key = random.integers(0, 256, (900, 16), np.uint8), random.integers(0, 256, 16, np.uint8)
    weights = random.normal(size=256)
    traces = weights[SBOX[plaintext ^ key]] + random.normal(size=(900, 16))
    assert sl.attack(traces, plaintext=plaintext, model=lambda value: weights[value]).key == bytes(key).hex()

    def hypotheses(plaintext):
        return weights[SBOX[plaintext[:, :3, None] ^ np.arange(256)]]

    result = sl.attack(traces, plaintext=plaintext, hypotheses=hypotheses, rows=slice(100, 800))
    assert result.key == bytes(key[:3]).hex()
    expected = stats.pearsonr(weights[SBOX[plaintext[100:800, 1] ^ key[1]]], traces[100:800, 1])[0]
    assert result.bytes[1].correlation == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ZeroDivisionError):
        sl.attack(
            traces, plaintext=plaintext, hypotheses=lambda plaintext: hypotheses(plaintext) * (1 / (len(plaintext) < 9))
        )


def test_scores_from_an_outside_model(random):
    scores = random.normal(size=(200, 16))
    curves = sl.guessing_entropy(scores, 5, orderings=10)
    assert curves.traces[-1] == 200 and curves.guessing_entropy[-1] == np.sum(scores.sum(0) > scores[:, 5].sum())
    totals = np.add.outer(np.add.outer(scores[0], scores[1]), scores[2])
    low, high = sl.key_rank(scores[:3], [1, 2, 3])
    assert low <= np.log2(1 + np.sum(totals > totals[1, 2, 3])) <= high <= low + 0.5

    plaintext, key = random.integers(0, 256, (300, 16), np.uint8), random.bytes(16)
    classes = sl.intermediates(plaintext=plaintext, key=key, model="hw")[:, 2]
    guesses = sl.candidates(byte=2, plaintext=plaintext, key=key, model="hw")
    np.testing.assert_array_equal(guesses, np.bitwise_count(SBOX[plaintext[:, 2, None] ^ key[2] ^ np.arange(256)]))
    logits = np.eye(9)[classes] + random.normal(size=(300, 9))
    result = sl.attack(logits, scores="logs", plaintext=plaintext, key=key, byte=2)
    assert result.ranks.tolist() == [0] and 1 < result.traces_to_disclosure < 300


def test_a_public_capture_leaks_and_gives_its_key(shared):
    capture = sl.open(shared / "cw-project-jitter" / "jittertime.cwp", align=True)
    assert sl.evaluate(capture).verdict == "leak"
    assert sl.attack(capture.traces[:], plaintext=capture.plaintext).key == capture.key.tobytes().hex()
