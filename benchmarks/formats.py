"""Times the readers against the .npy reader, CSV against numpy.loadtxt, alignment against SciPy, and large sets."""

import argparse
import os
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.fft
import scipy.io
import scipy.signal
import zarr
from files import cache
from numpy.typing import NDArray

RNG = np.random.default_rng(0)
SAMPLES = 5000
CORES = os.cpu_count() or 1
Traces = NDArray[np.int16]


def best_of(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def t_test(binary: Path, *arguments: object) -> float:
    """Runs the cheapest analysis there is, so that reading shows most. Gives its peak memory in MB."""
    command = [str(binary), "detect", *map(str, arguments), "--labels", "groups.npy", "--test", "t", "--order", "1"]
    # GNU time starts small, while a child of this process would inherit its peak.
    done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    return int(done.stderr.split()[-1]) / 1000


def noise(rows: int, samples: int) -> Traces:
    np.save("groups.npy", RNG.integers(0, 2, rows, dtype=np.uint8))
    return RNG.integers(-2000, 2000, (rows, samples), dtype=np.int16)


def hdf5(name: str, traces: Traces, chunks: tuple[int, int] | bool | None = None) -> None:
    with h5py.File(name, "w") as file:
        file.create_dataset("traces", data=traces, chunks=chunks)


def trs(name: str, traces: Traces, title: int) -> None:
    header = struct.pack("<2Bi2Bi8B", 0x41, 4, len(traces), 0x42, 4, SAMPLES, 0x43, 1, 2, 0x45, 1, title, 0x5F, 0)
    Path(name).write_bytes(header + np.pad(traces.view("u1"), [(0, 0), (title, 0)]).tobytes())


def lecroy(name: str, traces: Traces) -> None:
    header = bytearray(b"WAVEDESC".ljust(346, b"\0"))
    struct.pack_into("<2HI", header, 32, 1, 1, 346)
    for offset, value in [(60, traces.nbytes), (116, traces.size), (144, len(traces))]:
        struct.pack_into("<I", header, offset, value)
    Path(name).write_bytes(b"#9000000000" + header + traces.tobytes())


def fast_frame(name: str, traces: Traces) -> None:
    header = bytearray(b"\x0f\x0f:WFM#003\0\0\0\0\0\2".ljust(838, b"\0"))
    for offset, value in [(16, 838), (72, len(traces) - 1), (122, 2), (826, 2 * SAMPLES), (830, 2 * SAMPLES)]:
        struct.pack_into("<I", header, offset, value)
    Path(name).write_bytes(header + traces.tobytes())


def folder(name: str, traces: Traces, files: int) -> None:
    Path(name).mkdir()
    for index, part in enumerate(np.array_split(traces, files)):
        np.save(f"{name}/trace{index}.npy", part)


def bare_read(path: Path) -> None:
    """Has the system copy a file once, into cache, on all cores."""
    part = path.stat().st_size // CORES // 2**20 + 1
    parts = "".join(f"dd if={path} bs=1M skip={core * part} count={part} status=none & " for core in range(CORES))
    subprocess.run(f"{parts} wait", shell=True, stdout=subprocess.DEVNULL, check=True)


def bare_open(paths: list[str]) -> None:
    for path in paths:
        file = os.open(path, os.O_RDONLY)
        os.read(file, 1 << 14)
        os.close(file)


def stream(binary: Path, megabytes: int) -> None:
    traces = noise(megabytes * 100, SAMPLES)
    np.save("plain.npy", traces)
    cache(Path("plain.npy"))
    print(f"bare read of the .npy: {best_of(partial(bare_read, Path('plain.npy')), 7):.3f} s")
    writers: dict[str, Callable[[str], object]] = {
        "stored.npz": lambda name: np.savez(name, traces=traces),
        "contiguous.h5": lambda name: hdf5(name, traces),
        "raw.bin": traces.tofile,
        "aligned.trs": lambda name: trs(name, traces, 0),
        "fastframe.wfm": lambda name: fast_frame(name, traces),
        "columns.mat": lambda name: scipy.io.savemat(name, {"traces": traces.T}),
        "20-files": lambda name: folder(name, traces, 20),
        "unaligned.trs": lambda name: trs(name, traces, 1),
        "sequence.trc": lambda name: lecroy(name, traces),
        "big-endian.npy": lambda name: np.save(name, traces.astype(">i2")),
        "chunked-by-rows.h5": lambda name: hdf5(name, traces, (100, SAMPLES)),
        "chunked-by-h5py.h5": lambda name: hdf5(name, traces, True),
        "chunked.zarr": lambda name: zarr.create_array(name, data=traces, chunks=(1000, SAMPLES), compressors=None),
        "chunked-by-zarr.zarr": lambda name: zarr.create_array(name, data=traces, compressors=None),
        "fortran.npy": lambda name: np.save(name, np.asfortranarray(traces)),
        "file-a-trace": lambda name: folder(name, traces, len(traces)),
    }
    for name, write in writers.items():
        with tempfile.TemporaryDirectory(dir=".") as own:
            write(path := f"{own}/{name}")
            if name != "file-a-trace":
                cache(Path(path))
            flags = ["--dtype", "int16", "--length", str(SAMPLES)] if name == "raw.bin" else []
            plain, other = (best_of(partial(t_test, binary, *file), 5) for file in [["plain.npy"], [path, *flags]])
            peak = t_test(binary, path, *flags)
            if name == "file-a-trace":
                bare = best_of(partial(bare_open, [entry.path for entry in os.scandir(path)]))
                print(f"bare open and read of each file, shared among the cores: {bare / CORES:.3f} s")
        print(f"{name:20} {other:6.3f} s, .npy {plain:6.3f} s: {plain / other:4.0%} of its speed, {peak:.0f} MB")


def text(binary: Path, megabytes: int) -> None:
    for form, width, samples in [("%.4f", 7, 2500), ("%.18e", 25, 500), ("%d", 5, 20_000)]:
        traces = noise(megabytes * 10**6 // (4 * width * samples), samples)
        np.savetxt("t.csv", traces if form == "%d" else traces / 997, form, ",")
        peer = best_of(lambda: np.loadtxt("t.csv", delimiter=","), 2)
        ours = best_of(lambda: t_test(binary, "t.csv"))
        print(f"{form:6} {traces.shape}: loadtxt {peer:.3f} s, ours with a t-test {ours:.3f} s: {peer / ours:.1f}x")


def scipy_align(traces: Traces) -> Traces:
    """The same window and range of shifts, in float32 batches on all cores, with no normalisation."""
    quarter, aligned = traces.shape[1] // 4, np.empty_like(traces)
    template = traces[0, quarter:-quarter].astype("f4")
    template = (template - template.mean())[None, ::-1]
    with scipy.fft.set_workers(-1):
        for start in range(0, len(traces), height := max(16, 500_000 // traces.shape[1])):
            batch = traces[start : start + height]
            scores = scipy.signal.fftconvolve(batch.astype("f4"), template, "valid", axes=1)
            for row, shift in enumerate(scores.argmax(1) - quarter):
                start_at = max(shift, 0)
                kept = batch[row, start_at : traces.shape[1] + min(shift, 0)]
                aligned[start + row, start_at - shift :][: len(kept)] = kept
    return aligned


def align(binary: Path, megabytes: int) -> None:
    for samples in [700, 5000, 100_000]:
        traces = noise(megabytes * 10**6 // (2 * samples), samples)
        pattern = np.lib.stride_tricks.sliding_window_view(RNG.integers(-4000, 4000, 2 * samples, np.int16), samples)
        traces += pattern[RNG.integers(0, samples // 8, len(traces))]
        np.save("t.npy", traces)
        peer = best_of(partial(scipy_align, traces), 2)
        ours = best_of(lambda: t_test(binary, "t.npy", "--align"))
        print(f"{traces.shape}: SciPy {peer:.3f} s, ours with a t-test {ours:.3f} s: {peer / ours:.1f}x")


def memory(binary: Path, megabytes: int) -> None:
    block = noise(10_000, SAMPLES)
    rows = megabytes // 100 * len(block)
    np.save("groups.npy", RNG.integers(0, 2, rows, dtype=np.uint8))
    for by_columns in [False, True]:
        with open("t.npy", "wb") as file:
            header = {"descr": "<i2", "fortran_order": by_columns, "shape": (rows, SAMPLES)}
            np.lib.format.write_array_header_1_0(file, header)
            for index in range(megabytes // 100):
                (block + index).tofile(file)
        for flags in [[], ["--samples", "2000:2100"], ["--integrate", "4"]]:
            start, peak = time.perf_counter(), t_test(binary, "t.npy", *flags)
            order = "Fortran" if by_columns else "C"
            print(f"{megabytes} MB, {order} order {flags}: {time.perf_counter() - start:.1f} s, peak {peak:.0f} MB")


def scale(binary: Path, megabytes: int) -> None:
    """Whole jobs on three large sets and on a tenth of each, with the heap capped at 3 GB. 20,000 MB is full size."""
    jobs = {
        "info": "info set.npy",
        "evaluate": "evaluate set.npy --key none --plaintext none --ciphertext none",
        "attack": "attack set.npy",
        "convert": "convert set.npy -o copy.npy",
    }
    for traces, samples in [(10**7, 200), (2000, 10**6), (2 * 10**6, SAMPLES)]:
        for share in [megabytes / 200_000, megabytes / 20_000]:
            rows, columns = (round(traces * share), samples) if traces > samples else (traces, round(samples * share))
            simulate = f"simulate --traces {rows} --samples {columns} --bits 12 -o set.npy"
            print(f"{rows} x {columns} int16")
            for name, job in {"simulate": simulate, **jobs}.items():
                command = ["time", "-f", "%e %U %S %M", "prlimit", "--data=3000000000", str(binary), *job.split()]
                done = subprocess.run(command, capture_output=True, check=True)
                wall, user, system, peak = map(float, done.stderr.split()[-4:])
                print(
                    f"  {name:9} {wall:6.2f} s, {user + system:6.2f} s of processor time, {peak / 1000:5.0f} MB",
                    flush=True,
                )
            for path in Path().iterdir():
                path.unlink()


def main() -> None:
    jobs = {job.__name__: job for job in [stream, text, align, memory, scale]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/sidelight")
    parser.add_argument("--folder", help="where the files go")
    parser.add_argument("--megabytes", type=int, default=200)
    options = parser.parse_args()
    binary = options.binary.resolve()
    with tempfile.TemporaryDirectory(dir=options.folder and Path(options.folder).resolve()) as scratch:
        os.chdir(scratch)
        jobs[options.job](binary, options.megabytes)


if __name__ == "__main__":
    main()
