"""Trace files as other programs write them, read through `convert` and `info`."""

import json
import struct
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.stats
import trsfile
import zarr

pytest_plugins = ["reading"]

RNG = np.random.default_rng(0)
SMALL = RNG.integers(-100, 100, (40, 30)).astype("i2")
# Above 1 MiB, HDF5 datasets are streamed rather than read whole.
LARGE = RNG.integers(-30000, 30000, (1500, 1100)).astype("i2")
BLOCKS = RNG.integers(0, 256, (40, 16), dtype="u1")


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


# Arguments, shape, type, first value and sum, as each format's usual reader gives them.
PUBLIC = [
    ("dpa-contest-v2", (20000, 50), "i2", None, 255137369),
    ("cw-project-zip", (50, 5000), "f8", None, 622.4350586),
    ("cw-project-jitter", (50, 5000), "f8", None, -1082.9375),
    ("xmega-mat", (1000, 3000), "f8", None, -79730.55566),
    ("course-csv-power", (100, 2500), "f8", 0.478, 96147.308),
    ("ascad-extract", (60000, 65), "i1", None, 8680117),
    ("format-trs/90x500xfloat.trs", (90, 500), "f4", 64.3656311, 298660.1462),
    ("format-trs/java-2020", (1, 528), "f4", 3.86129403, 2124.088546),
    ("format-trs/java-2021", (1, 528), "f4", 3.86129403, 2124.088546),
    ("format-trs/aes128_sb_ciph_0fec9ca47fb2f2fd4df14dcb93aa4967.trs", (500, 1920), "i1", 111, 1742289),
    ("format-ets/test.ets", (200, 33), "u1", 0, 762300),
    ("format-ets/test_str_meta_1.ets", (200, 33), "u1", 0, 762300),
    ("format-hdf5/tek1.h5", (1, 10000), "f4", -0.06, 41.63999604),
    ("format-hdf5/test.h5", (2, 2), "i1", 15, 35),
    ("format-mat73/testfile1.mat --dataset data.arr_two_three", (3, 2), "f8", 1, 21),
    ("format-mat73/testfile14.mat", (3, 8), "f8", 1, 300),
    ("format-lecroy-trc/pulse.trc --volts", (1, 502), "f8", -0.0239590406, 3.523933768),
    ("format-lecroy-trc/pulse_sequence.trc --volts", (20, 502), "f8", 0.0080396533, 87.27801102),
    ("format-lecroy-trc/issue_1.trc --volts", (1, 100002), "f8", 0.329982579, 32817.15807),
    ("format-tektronix/analog_waveform.wfm --volts", (1, 50000), "f8", -0.148, -149.16),
    ("format-tektronix/analog_waveform.csv", (1, 50000), "f8", -0.148, -149.16),
    ("format-tektronix/analog_waveform.mat", (1, 50000), "f8", -0.148, -149.16),
    ("format-tektronix/data_test_waveform.wfm", (1, 1000), "i2", -256, -176128),
    ("format-tektronix/golden_analog.wfm", (1, 6), "i2", 10, 96702),
    ("format-tektronix/FF5MhzX100From5Series.wfm", (100, 2500), "i1", None, -87876),
    ("format-tektronix/example.isf", (1, 10000), "i2", -12544, -92987904),
    ("format-scope-csv/C1--Trace--00000.csv", (1, 502), "f8", 0.9932, 498.61408),
    ("format-npz/aes_data_tests.npz --dataset plaintext", (1, 16), "u1", 50, 1696),
]


@pytest.mark.parametrize(("arguments", "shape", "dtype", "first", "total"), PUBLIC, ids=[row[0] for row in PUBLIC])
def test_public_files_have_their_known_values(read, shared, arguments, shape, dtype, first, total):
    name, *flags = arguments.split()
    traces = read(shared / name, *flags)["traces"]
    assert (traces.shape, traces.dtype) == (shape, dtype)
    # LeCroy's usual reader computes volts in float32, about 1 V from zero.
    rounding = 2**-24 if "lecroy" in name else 0
    assert traces.sum(dtype="f8") == pytest.approx(
        total, rel=1e-6 if dtype[0] == "f" else 0, abs=traces.size * rounding
    )
    assert first is None or traces[0, 0] == pytest.approx(first, rel=1e-6, abs=rounding)


def test_public_folders_of_one_file_a_trace(read, run_json, error, shared):
    folder = shared / "stm32-em-picoscope"
    expected = [scipy.io.loadmat(folder / "Traces" / f"Trace ({n}).mat")["A"][:, 0] for n in range(1, 301)]
    same(read(folder)["traces"], np.array(expected))
    assert len(run_json("info", folder)["suspicious"]["non_finite_samples"]) == 42
    assert "5000 entries" in error(folder, "--plaintext", folder / "pText.txt")
    assert read(shared / "format-scope-csv")["traces"].shape == (3, 502)


def test_public_files_that_hold_no_traces(error, shared):
    assert "cut short" in error(shared / "format-lecroy-trc/header.trc")
    assert "pickled" in error(shared / "format-npz/sca205/uecc_2.npz")


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">i2", "u2", ">i4", "u4", "i8", ">u8", "f4", ">f4", ">f8", "f2"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_types_keep_their_width(read, tmp_path, dtype, order):
    stored = np.array(SMALL.astype(dtype), order=order)
    np.save(tmp_path / "a.npy", stored)
    same(read("a.npy")["traces"], stored.astype("f4" if dtype == "f2" else dtype.lstrip("<>")))


@pytest.mark.parametrize("order", "CF")
def test_a_file_too_large_to_stay_resident(read, tmp_path, order):
    stored = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "i1", (14000, 10000), fortran_order=order == "F")
    block = RNG.integers(-128, 128, (14000, 700), dtype="i1")
    stored[:, 500:1200] = block
    stored.flush()
    same(read("a.npy", "--samples", "500:1200")["traces"], block)
    same(read("a.npy", "--samples", "510:540")["traces"], block[:, 10:40])
    (tmp_path / "a.npy").unlink()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_fields_are_found_by_name(read, tmp_path, save):
    save(
        tmp_path / "a.npz",
        trace_array=SMALL,
        textin_array=BLOCKS,
        known_key=BLOCKS[0],
        ragged=np.array([[], 1], object),
    )
    found = read("a.npz")
    same(found["traces"], SMALL)
    same(found["plaintext"], BLOCKS)
    same(found["key"], np.tile(BLOCKS[0], (40, 1)))


def test_records_and_several_candidates(read, error, tmp_path):
    records = np.zeros(40, [("pt", "u1", 16), ("flag", "?"), ("trace", ">i2", 30)])
    records["pt"], records["trace"] = BLOCKS, SMALL
    np.save(tmp_path / "records.npy", records)
    same(read("records.npy")["traces"], SMALL)
    same(read("records.npy")["plaintext"], BLOCKS)
    np.savez(tmp_path / "two.npz", power=SMALL, em=-SMALL)
    assert "--dataset" in error("two.npz")
    same(read("two.npz", "--dataset", "em")["traces"], -SMALL)


HDF5_LAYOUTS = [
    {},
    {"dtype": ">i2"},
    {"dtype": ">f2", "chunks": (100, 1100)},
    {"chunks": True, "dtype": "f4"},
    {"compression": "gzip", "compression_opts": 1, "shuffle": True, "chunks": (1200, 200)},
    {"compression": "lzf", "fletcher32": True, "maxshape": (None, 1100)},
]


@pytest.mark.parametrize("layout", HDF5_LAYOUTS, ids=str)
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_hdf5_layouts(read, tmp_path, layout, libver):
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        large = file.create_dataset("run 1/power", data=LARGE, **layout)[:]
        small = file.create_dataset("small", data=LARGE[:300].clip(0, 9).repeat(4, 0)[:, :1100], **layout)[:]
    assert np.array_equal(read("a.h5", "--dataset", "power")["traces"], large)
    assert np.array_equal(
        read("a.h5", "--dataset", "small", "--rows", "7:", "--samples", "3:9")["traces"], small[7:, 3:9]
    )


def test_ascad_layout(read, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, rows in [("Profiling_traces", slice(0, 30)), ("Attack_traces", slice(30, 40))]:
            metadata = np.zeros(
                40, [("plaintext", "u1", 16), ("key", "u1", 16), ("masks", "u1", 16), ("desync", "u4", 1)]
            )
            metadata["plaintext"], metadata["masks"] = BLOCKS, ~BLOCKS
            file[f"{name}/traces"], file[f"{name}/metadata"] = SMALL[rows], metadata[rows]
            file[f"{name}/labels"] = np.arange(40)[rows]
    for flags, rows in [([], slice(0, 30)), (["--dataset", "attack"], slice(30, 40))]:
        found = read("a.h5", *flags)
        same(found["traces"], SMALL[rows])
        same(found["plaintext"], BLOCKS[rows])
        same(found["masks"], ~BLOCKS[rows])
        assert list(found["labels"]) == list(range(40))[rows]


def test_hdf5_text_fields_and_three_axes(read, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["traces"] = LARGE.reshape(1500, 2, 550)
        file["plaintext"] = [row.tobytes().hex() for row in BLOCKS.repeat(40, 0)[:1500]]
        file["group"] = np.array([b"fixed", b"random"] * 750)
    found = read("a.h5")
    same(found["traces"], LARGE)
    same(found["plaintext"], BLOCKS.repeat(40, 0)[:1500])
    assert list(found["labels"][:2]) == [b"fixed", b"random"]


@pytest.mark.parametrize("options", [{"format": "4"}, {}, {"do_compression": True}], ids=str)
def test_matlab(read, tmp_path, options):
    hexes = np.array([row.tobytes().hex() for row in BLOCKS])
    scipy.io.savemat(tmp_path / "a.mat", {"traces": SMALL.T, "plaintext": hexes, "fs": 5.0}, **options)
    same(read("a.mat")["traces"], SMALL)
    same(read("a.mat")["plaintext"], BLOCKS)


def test_matlab_structures_and_version_7_3(read, tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"run": {"note": "x", "wave": SMALL, "pt": BLOCKS.astype(float)}})
    same(read("a.mat")["plaintext"], BLOCKS)
    with h5py.File(tmp_path / "b.mat", "w", userblock_size=512) as file:
        file.create_dataset("packed", data=LARGE.T, compression="gzip", compression_opts=1, chunks=(20, 1500))
        file["plain"] = LARGE.T
    with open(tmp_path / "b.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    for name in ["packed", "plain"]:
        same(read("b.mat", "--dataset", name)["traces"], LARGE)


ZARR_LAYOUTS = [
    {"zarr_format": 2, "compressors": {"id": "blosc", "cname": "lz4"}},
    {"zarr_format": 2, "compressors": None, "order": "F"},
    {"zarr_format": 3},
    {"zarr_format": 3, "compressors": zarr.codecs.GzipCodec(), "shards": (14, 32)},
    {"zarr_format": 3, "compressors": zarr.codecs.BloscCodec(cname="zstd", shuffle="bitshuffle")},
]


@pytest.mark.parametrize("layout", ZARR_LAYOUTS, ids=range(len(ZARR_LAYOUTS)))
def test_zarr(read, tmp_path, layout):
    layout, traces = dict(layout), SMALL.copy()
    traces[:7, :16] = 5
    group = zarr.open_group(tmp_path / "store", mode="w", zarr_format=layout.pop("zarr_format"))
    group.create_array("traces", data=traces, chunks=(7, 16), fill_value=5, **layout)
    group.create_array("labels", data=BLOCKS[:, 0], chunks=(16,))
    same(read("store")["traces"], traces)
    same(read("store")["labels"], BLOCKS[:, 0])


def save_files(path, traces, count, order="C"):
    path.mkdir()
    for index, part in enumerate(np.array_split(traces, count)):
        np.save(path / f"trace{index}.npy", np.array(part, order=order))


def save_hdf5(path, traces):
    with h5py.File(path, "w") as file:
        file.create_dataset("traces", data=traces, chunks=(600, 77))


STREAMED = {
    "big-endian.npy": lambda path, traces: np.save(path, traces.astype(">i2")),
    "fortran.npy": lambda path, traces: np.save(path, np.asfortranarray(traces)),
    "tall-fortran.npy": lambda path, traces: np.save(path, np.asfortranarray(traces)),
    "files": lambda path, traces: save_files(path, traces, 2),
    "fortran-files": lambda path, traces: save_files(path, traces, 2, "F"),
    "file-a-trace": lambda path, traces: save_files(path, traces, len(traces)),
    "chunks.h5": save_hdf5,
    "rows.zarr": lambda path, traces: zarr.create_array(path, data=traces, chunks=(700, 1100), compressors=None),
    "tiles.zarr": lambda path, traces: zarr.create_array(path, data=traces, chunks=(700, 300), compressors=None),
}


@pytest.mark.parametrize("name", STREAMED)
def test_each_layout_gives_the_same_statistics(run_json, tmp_path, name):
    """Each is read in pieces of its own shape."""
    traces = RNG.integers(-99, 99, (270_000, 100), "i2") if "tall" in name else LARGE
    STREAMED[name](tmp_path / name, traces)
    np.save(tmp_path / "l.npy", labels := RNG.integers(0, 2, len(traces)))
    flags = ["--labels", "l.npy", "--rows", "5:", "--samples", "3:", "--threads", 2, "--curves"]
    expected = scipy.stats.ttest_ind(*(traces[5:, 3:][labels[5:] == group] for group in [0, 1]), equal_var=False)
    assert run_json("detect", name, *flags)["tests"][0]["statistic"] == pytest.approx(expected.statistic, abs=1e-9)


def trs(count, body, tags=b""):
    return b"\x41\x04%b\x42\x04%b\x43\x01\x02%b\x5f\0%b" % (struct.pack("<i", count), struct.pack("<i", 30), tags, body)


def test_trs_oddities(read, error, tmp_path):
    for tags in [b"\x7d\x02ab", b"\x47\0", b"\x4f\x01\x02", b"\x4f\x01\x02\x77\x02\0\0"]:
        (tmp_path / "a.trs").write_bytes(trs(40, SMALL.tobytes(), tags))
        same(read("a.trs")["traces"], SMALL)
    for count, body, held in [(40, SMALL.tobytes()[:-70], 38), (0, SMALL.tobytes(), 40), (2**31 - 1, b"", 0)]:
        (tmp_path / "a.trs").write_bytes(trs(count, body))
        assert f"counts {count} traces of 30 samples, but the file holds {held} whole" in error("a.trs")


def test_raw_binary(read, error, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"head" + SMALL.astype(">i2").tobytes())
    same(read("a.bin", "--dtype", ">i2", "--length", 30, "--skip-bytes", 4)["traces"], SMALL)
    assert "no whole number" in error("a.bin", "--dtype", "int16", "--length", 30)
    assert "--dtype" in error("a.bin")


@pytest.mark.parametrize("count", [12, 100])
def test_folders_are_read_in_natural_order(read, error, tmp_path, count):
    (folder := tmp_path / "set").mkdir()
    (folder / "README.txt").write_text("Captured on Monday")
    np.save(folder / "key.npy", BLOCKS[0])
    for index in range(count):
        np.save(folder / f"trace{index}.npy", LARGE[index])
        np.save(folder / f"plaintext{index}.npy", BLOCKS[index % 40])
    same(read("set")["traces"], LARGE[:count])
    same(read("set")["key"][-1], BLOCKS[0])
    same(read("set")["plaintext"], BLOCKS[np.arange(count) % 40])
    for odd in [LARGE[0, :-1], LARGE[0].astype("f4")]:
        np.save(folder / "trace10.npy", odd)
        assert "trace0.npy has 1100 samples of int16, but set/trace10.npy" in error("set")


def test_scope_files_of_different_gain_become_volts(read, tmp_path):
    for name, gain in [("1.isf", 1), ("2.isf", 4)]:
        (tmp_path / name).write_bytes(b":WFMPRE:BYT_NR 1;BN_FMT RI;YMULT %d;YOFF 1;:CURVE #13\1\2\3" % gain)
    assert read("1.isf", "2.isf")["traces"].tolist() == [[0, 1, 2], [0, 4, 8]]


STAND_INS = [
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
    (b"<!DOCTYPE html>\n<html>", "web page"),
    (b"404: Not Found", "this is text"),
    (b"", "empty"),
]


@pytest.mark.parametrize(("content", "cause"), STAND_INS)
def test_things_under_a_trace_files_name(error, tmp_path, content, cause):
    (tmp_path / "a.npy").write_bytes(content)
    assert "a.npy" in error("a.npy")
    assert cause in error("a.npy")


def test_pickles_and_appended_arrays_are_refused(error, tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 2], [3]], object))
    assert "np.save" in error("a.npy")
    with open(tmp_path / "b.npy", "wb") as file:
        np.save(file, SMALL)
        np.save(file, SMALL)
    assert "more than one array" in error("b.npy")


def test_claims_beyond_the_file_are_refused(error, tmp_path):
    header = {"descr": "<i2", "fortran_order": False, "shape": (300_000, 500)}
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    assert "cut short" in error("a.npy")
    archive = zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("traces.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(300_000_000))
    assert "beyond the limit" in error("a.npz")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("traces", (10**9, 10**4), "f4", chunks=(10, 10**4))
    assert "beyond the limit" in error("a.h5")
    (tmp_path / "store").mkdir()
    about = {"shape": [10**7, 10**4], "chunks": [10, 10**4], "dtype": "<f4"}
    (tmp_path / "store/.zarray").write_text(json.dumps(about))
    assert "beyond the limit" in error("store")


@pytest.fixture
def full_set(tmp_path):
    extra = {"temperature": RNG.random(40), "board": np.array(["a", "bc"] * 20)}
    np.savez(tmp_path / "in.npz", traces=SMALL, plaintext=BLOCKS, key=BLOCKS[0], labels=np.arange(40) % 2, **extra)
    return extra


def test_written_files_open_in_their_usual_readers(run, tmp_path, full_set):
    for name in ["out.npy", "out.h5", "out.trs"]:
        run("convert", "in.npz", "-o", name)
    same(np.load(tmp_path / "out.npy"), SMALL)
    same(np.load(tmp_path / "out_plaintext.npy"), BLOCKS)
    with h5py.File(tmp_path / "out.h5") as file:
        same(file["traces"][:], SMALL)
        same(file["metadata/temperature"][:], full_set["temperature"])
        same(file["metadata/key"][39], BLOCKS[0])
        assert list(file["metadata/board"][:2]) == [b"a", b"bc"]
    with trsfile.open(str(tmp_path / "out.trs")) as file:
        same(np.array([trace.samples for trace in file]), SMALL)
        same(np.array([trace.parameters["INPUT"].value for trace in file], "u1"), BLOCKS)
        assert [trace.parameters["labels"].value[0] for trace in file] == [0, 1] * 20
        assert file[3].parameters["temperature"].value == [full_set["temperature"][3]]
        assert file[3].parameters["board"].value == "bc"


def test_trs_takes_other_types_only_if_nothing_measured_is_lost(run, read, tmp_path):
    np.save(tmp_path / "a.npy", BLOCKS)
    run("convert", "a.npy", "-o", "a.trs")
    same(read("a.trs")["traces"], BLOCKS.astype("i2"))
    for lossy in [10_000 + RNG.normal(0, 0.01, (5, 9)), SMALL.astype("i8") << 32]:
        np.save(tmp_path / "b.npy", lossy)
        assert "would change" in run("convert", "b.npy", "-o", "b.trs", status=2).stderr
        assert not (tmp_path / "b.trs").exists()


def test_convert_replaces_no_input_and_no_stranger(run, tmp_path):
    np.save(tmp_path / "a_traces.npy", SMALL)
    np.save(tmp_path / "a_plaintext.npy", BLOCKS)
    np.save(tmp_path / "b_key.npy", BLOCKS)
    (tmp_path / "link.npy").symlink_to("a_traces.npy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for output in ["./a_traces.npy", "link.npy", "a_plaintext.npy", "a.npy", "b.npy", "c.txt", "absent/c.npy"]:
        run("convert", "a_traces.npy", "--rows", "0:5", "-o", output, status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
