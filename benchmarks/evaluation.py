"""Times the four goals and the resampled tests as whole commands, beside vectorised NumPy on traces in memory.

python benchmarks/evaluation.py [--binary target/release/sidelight] [--shape 3000x900] [WORK ...]

NumPy computes the bare statistics, with no p-values, safeguards or cipher. It gets some of the columns, and its time is scaled up.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, stats

Array = NDArray[Any]
SHAPES = ["3000x900", "50000x1700"]
PEER_COLUMNS = 300
RESAMPLES = 1999
TUPLES = [(first, first + 40, first + 90) for first in range(200)]
RANDOM = np.random.default_rng(0)


def specific(traces: Array, labels: Array, orders: int = 1, weights: int = 48) -> None:
    """t on the labels; on the random half, t on 384 bits, r on the weights and F on 48 bytes."""
    values = RANDOM.integers(256, size=(np.sum(labels), 48), dtype=np.uint8)
    bits = np.unpackbits(values, axis=1).astype(np.float32)
    models = np.resize(np.bitwise_count(values).T, (weights, len(values))).astype(np.float32)
    for order in range(1, orders + 1):
        scores = (traces - traces.mean(0, dtype=np.float32)) ** order
        stats.ttest_ind(scores[labels == 0], scores[labels == 1], equal_var=False)
        own = scores[labels == 1]
        _ = bits.T @ own, bits.T @ own**2, models @ own
        for byte in values.T:
            rows = np.argsort(byte)
            _ = np.add.reduceat(own[rows], np.unique(byte[rows], return_index=True)[1]) ** 2


def pairs(traces: Array, labels: Array) -> None:
    centred = traces - traces.mean(0, dtype=np.float32)
    for group in (centred[labels == 0], centred[labels == 1]):
        squares = group**2
        _ = group.T @ group, squares.T @ squares


def attack(traces: Array, labels: Array) -> None:
    specific(traces, labels)
    own = traces[labels == 1].astype(np.float32)
    guesses = RANDOM.random((256, len(own)), np.float32)
    for _ in range(16):
        np.abs(guesses @ own).max(1)


def resampled(combine: Callable[[Array], Array]) -> Callable[[Array, Array], object]:
    def peer(traces: Array, labels: Array) -> Array:
        signs = np.resize(2 * labels.astype(np.float32) - 1, (RESAMPLES, len(labels)))
        return combine(np.abs(signs @ stats.zscore(traces.astype(np.float32))) / np.sqrt(len(labels)))

    return peer


def information(traces: Array, labels: Array) -> None:
    """A kernel estimate on ranks, with no resampling at all."""
    cells = ((stats.rankdata(traces, axis=0) - 1) * 20 // len(traces)).astype(int)
    index = (np.arange(traces.shape[1]) * 2 + labels[:, None]) * 20 + cells
    counts = np.bincount(index.ravel(), minlength=40 * traces.shape[1]).reshape(-1, 2, 20)
    joint = ndimage.gaussian_filter1d(counts / len(traces), 1.5)
    np.sum(joint * np.log2(joint / joint.sum(1, keepdims=True) / joint.sum(2, keepdims=True)), axis=(1, 2))


def tuples(traces: Array, labels: Array) -> None:
    products = np.prod((traces - traces.mean(0))[:, TUPLES], axis=2)
    stats.ttest_ind(products[labels == 0], products[labels == 1], equal_var=False)


ALONE = "detect x.npy --plaintext none --ciphertext none --key none"
# The command; the peer whose time grows with the columns, if any; and the one that gets them all.
WORK: dict[str, tuple[str, Callable[[Array, Array], object] | None, Callable[[Array, Array], object] | None]] = {
    "vulnerability": ("evaluate x.npy", specific, None),
    "security": ("evaluate x.npy --goal security", lambda traces, labels: specific(traces, labels, orders=2), pairs),
    "attack": ("evaluate x.npy --goal attack", attack, None),
    "map": ("evaluate x.npy --goal map", lambda traces, labels: specific(traces, labels, weights=784), None),
    "cmi": (f"{ALONE} --test cmi", information, None),
    "d": (f"{ALONE} --test d", resampled(lambda z: np.mean(z**2, axis=1)), None),
    "hc": (f"{ALONE} --test hc", resampled(lambda z: stats.norm.sf(np.sort(z, axis=1))), None),
    "max-t": (f"{ALONE} --correction max-t", resampled(lambda z: np.maximum.accumulate(z, axis=1)), None),
    "tuples": (ALONE + "".join(f" --tuple {a},{b},{c}" for a, b, c in TUPLES), None, None),
}


def timed(job: Callable[..., object], *arguments: Any, **options: Any) -> float:
    """The best of up to three runs, within a second."""
    times: list[float] = []
    while len(times) < 3 and sum(times) < 1:
        start = time.perf_counter()
        job(*arguments, **options)
        times.append(time.perf_counter() - start)
    return min(times)


def compare(binary: Path, folder: Path, shape: str, names: list[str]) -> None:
    def run(flags: str) -> None:
        subprocess.run([binary, *flags.split()], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    rows, columns = map(int, shape.split("x"))
    run(f"simulate -o x.npy --traces {rows} --samples {columns} --bits 12 --snr 0.05 --plaintext-snr 0.2")
    traces, labels = np.load(folder / "x.npy"), np.load(folder / "x_labels.npy").astype(int)
    some = np.ascontiguousarray(traces[:, :PEER_COLUMNS])
    for name in names:
        flags, by_column, whole = WORK[name]
        ours, peer = timed(run, flags), timed(tuples, some, labels) if name == "tuples" else 0.0
        peer += timed(by_column, some, labels) * columns / PEER_COLUMNS if by_column else 0
        peer += timed(whole, traces, labels) if whole else 0
        print(f"{name:14} {shape:>11}  {ours:7.3f} s  NumPy {peer:7.3f} s  {peer / ours:5.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=list(WORK), help=", ".join(WORK))
    parser.add_argument("--binary", type=Path, default=Path("target/release/sidelight"))
    parser.add_argument("--shape", action="append", help="traces x samples")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for shape in options.shape or SHAPES:
            compare(options.binary.resolve(), Path(folder), shape, options.work)


if __name__ == "__main__":
    main()
