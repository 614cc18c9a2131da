"""Preprocessing, against NumPy and SciPy and against shifts that are known."""

import numpy as np
import pytest
from scipy import signal

pytest_plugins = ["reading"]

RNG = np.random.default_rng(2)
NOISE = RNG.normal(size=(6, 6001))
PATTERN = np.convolve(RNG.normal(size=2000), np.ones(3), "same")


@pytest.fixture
def through(read, tmp_path):
    def call(traces, *flags):
        np.save(tmp_path / "a.npy", traces)
        return read("a.npy", *flags)["traces"]

    return call


def shifted(shifts, noise=0.3):
    """Traces of 1,200 samples, each so many samples late."""
    return np.array([PATTERN[400 - shift :][:1200] for shift in shifts]) + RNG.normal(0, noise, (len(shifts), 1200))


def test_decimation_and_integration(through):
    traces = RNG.integers(-32768, 32768, (700, 4003), dtype="i2")
    np.testing.assert_array_equal(through(traces, "--samples", "2:", "--decimate", 4), traces[:, 2::4], strict=True)
    sums = traces[:, :4000].reshape(700, 800, 5).sum(2, dtype="i4")
    np.testing.assert_array_equal(through(traces, "--integrate", 5), sums, strict=True)
    np.testing.assert_allclose(through(NOISE, "--integrate", 2), NOISE[:, :-1:2] + NOISE[:, 1::2])


FILTERS = [
    (["--band-pass", "0.05:0.2"], signal.butter(4, [0.05, 0.2], "bandpass", fs=1)),
    (["--band-pass", ":10MHz", "--sample-rate", "100MS/s"], signal.butter(4, 0.1, fs=1)),
    (["--band-pass", "0.3:"], signal.butter(4, 0.3, "highpass", fs=1)),
    (["--notch", "0.25"], signal.iirnotch(0.25, 30, fs=1)),
    (["--notch", "1e6:200k", "--sample-rate", "1e7"], signal.iirnotch(0.1, 5, fs=1)),
]


@pytest.mark.parametrize(("flags", "coefficients"), FILTERS, ids=[" ".join(flags) for flags, _ in FILTERS])
def test_filters_match_filtfilt_whatever_the_offset(through, flags, coefficients):
    traces = 10_000 + 0.01 * NOISE
    expected = signal.filtfilt(*coefficients, traces, padtype="even", padlen=2000)
    np.testing.assert_allclose(through(traces, *flags), expected, rtol=0, atol=1e-6)
    np.testing.assert_allclose(through(traces, *flags, "--samples", "90:99"), expected[:, 90:99], rtol=0, atol=1e-6)


def test_a_filter_keeps_non_finite_samples_in_their_place(through):
    traces = NOISE.copy()
    traces[1, 100] = np.inf
    assert np.argwhere(~np.isfinite(through(traces, "--band-pass", "0.1:0.2"))).tolist() == [[1, 100]]


@pytest.mark.parametrize("end", [1000, 1001])
def test_spectrum(through, end):
    expected = abs(np.fft.rfft(NOISE[:, 3:end] + 2))
    np.testing.assert_allclose(through(NOISE + 2, "--samples", f"3:{end}", "--spectrum"), expected, atol=1e-3)


@pytest.mark.parametrize("flags", [["--notch", "1MHz"], ["--band-pass", "0.3:0.1"], ["--decimate", 7000], ["--align"]])
def test_impossible_requests_are_refused(error, tmp_path, flags):
    np.save(tmp_path / "a.npy", NOISE)
    assert error("a.npy", *flags).startswith("error: ")


@pytest.mark.parametrize(("dtype", "offset", "gain"), [("i1", 0, 12), ("f4", 10_000, 0.01), ("f8", 0, 1e-6)])
def test_alignment_undoes_known_shifts(through, dtype, offset, gain):
    shifts = np.r_[0, RNG.integers(-250, 250, 299)]
    traces = (offset + gain * shifted(shifts, noise=1.5)).astype(dtype)
    places = (np.arange(1200) + shifts[:, None]).clip(0, 1199)
    expected = np.take_along_axis(traces, places, 1)
    np.testing.assert_array_equal(through(traces, "--align"), expected, strict=True)
    flags = ["--align-window", "500:700", "--max-shift", 300, "--samples", "1100:", "--threads", 1]
    np.testing.assert_array_equal(through(traces, *flags), expected[:, 1100:])


def test_pieces_follow_stalls_that_one_shift_cannot(through):
    stalls = np.r_[[[0] * 4], RNG.integers(-15, 15, (39, 4))].cumsum(1)
    traces = PATTERN[400 + np.arange(1200) - stalls.repeat(300, 1)]
    middles = np.arange(1200).reshape(4, 300)[:, 65:-65].ravel()
    assert not np.array_equal(through(traces, "--align")[:, middles], traces[[0] * 40][:, middles])
    assert np.array_equal(through(traces, "--align-pieces", 4)[:, middles], traces[[0] * 40][:, middles])


def test_rejected_traces_are_counted_by_group_and_labels_change_nothing(run_json, read, tmp_path):
    traces = shifted(np.arange(40) % 2 * 6)
    traces[[0, 5, 7]] = RNG.normal(size=(3, 1200))
    np.save(tmp_path / "a.npy", traces)
    np.save(tmp_path / "l.npy", np.arange(40) % 2)
    found = run_json("info", "a.npy", "--labels", "l.npy", "--align")
    assert found["suspicious"]["rejected_rows"] == [0, 5, 7]
    assert "0: 1 of 20 rejected, mean shift -6.0; 1: 2 of 20 rejected, mean shift 0.0" in found["notes"][-1]
    assert found["steps"] == run_json("info", "a.npy", "--align")["steps"]
    written = read("a.npy", "--labels", "l.npy", "--align")
    assert np.array_equal(written["labels"], np.delete(np.arange(40) % 2, [0, 5, 7]))
    assert np.array_equal(written["traces"][0], traces[1])


def test_the_report_plots_before_and_after(run, open_report, tmp_path):
    np.save(tmp_path / "a.npy", shifted([0, 20, -30, 5]))
    run("info", "a.npy", "--align", "--report", "r.html")
    text = open_report("r.html").inner_text("body")
    assert "Before preprocessing" in text
    assert "After preprocessing" in text


def test_info_sees_jitter_until_it_is_aligned(run_json, shared):
    assert run_json("info", shared / "cw-project-jitter")["suspicious"]["misaligned_by"]
    assert run_json("info", shared / "cw-project-jitter", "--align")["suspicious"]["misaligned_by"] is None


KEYS = [
    ("cw-sca101/lab4_2_traces.npy", "2b7e151628aed2a6abf7158809cf4f3c"),
    ("dpa-contest-v2", "0000000000000003243f6a8885a308d3"),
    ("cw-project-zip/lab_4_3.zip", "2b7e151628aed2a6abf7158809cf4f3c"),
    ("cw-project-jitter/jittertime.cwp --align", "2b7e151628aed2a6abf7158809cf4f3c"),
    ("xmega-mat/TestTraces.mat", "2b7e2b1628aed2a6abf7158809cf4f3c"),
    (
        "stm32-em-picoscope/Traces --plaintext {}/stm32-em-picoscope/pText.txt --rows 0:300",
        "179e481628aed2a6abf7158809cf4f3c",
    ),
    ("course-csv-power/a/waveform.csv", "489db4b3f3172961cc2bcb4ed2e28eb7"),
    ("format-trs/aes128_sb_ciph_0fec9ca47fb2f2fd4df14dcb93aa4967.trs", "0fec9ca47fb2f2fd4df14dcb93aa4967"),
]


@pytest.mark.parametrize(("arguments", "key"), KEYS, ids=[arguments.split("/")[0] for arguments, _ in KEYS])
def test_public_captures_give_up_their_keys(run_json, shared, arguments, key):
    name, *flags = (word.format(shared) for word in arguments.split())
    assert run_json("attack", shared / name, *flags, "--key", "none")["key"] == key
