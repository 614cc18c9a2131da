"""Times leakage detection beside SCALib and SciPy, on the same data and threads, in one run.

sidelight is timed from traces in memory to the finished verdict, with its default safeguards. SCALib is timed
from its first batch to its statistic. It takes int16 only, so it is given an int16 copy made beforehand, and
is not charged for making it. Each figure is the best of several runs, taken in turn.

    cargo build --release --bins --examples
    python benchmarks/detection.py [--work t1,snr16] [--shapes 0,3] [--types int16] [--build target/release]
"""

import argparse
import math
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scalib.metrics import SNR, MTtest, Ttest
from scipy import stats

Array = NDArray[Any]
SHAPES = [(100_000, 5_000), (1_000_000, 500), (5_000, 100_000), (2_000, 700)]
# SciPy is slow, and takes as long for each column, so it gets some of the columns and is scaled up.
SCIPY_SAMPLES = 2_000_000


def scalib_t(order: int, traces: Array, labels: Array) -> None:
    test = Ttest(d=order)
    test.fit_u(traces, labels[:, 0])
    test.get_ttest()


def scalib_snr(traces: Array, labels: Array) -> None:
    snr = SNR(nc=256, use_64bit=len(traces) > 100_000)
    snr.fit_u(traces, labels)
    snr.get_snr()


def scalib_pairs(traces: Array, labels: Array) -> None:
    test = MTtest(d=2, pois=np.array(np.triu_indices(traces.shape[1], 1), dtype=np.uint32))
    test.fit_u(traces, labels[:, 0])
    test.get_ttest()


def groups(traces: Array, labels: Array) -> list[Array]:
    return [traces[labels[:, 0] == group] for group in (0, 1)]


def scipy_ks(traces: Array, labels: Array) -> None:
    stats.ks_2samp(*groups(traces, labels), method="asymp")


def tables(traces: Array, labels: Array) -> Iterator[Array]:
    """Each column's groups × bins, from one vectorised count."""
    bins = (traces - traces.min()).astype(np.int64) * 63 // int(np.ptp(traces))
    cells = (np.arange(traces.shape[1]) * 2 + labels[:, :1]) * 64 + bins
    for table in np.bincount(cells.ravel(), minlength=traces.shape[1] * 128).reshape(-1, 2, 64):
        yield table[:, table.sum(0) > 0]


def scipy_contingency(kind: str, traces: Array, labels: Array) -> None:
    for table in tables(traces, labels):
        stats.chi2_contingency(table, lambda_=kind)


def scipy_energy(traces: Array, labels: Array) -> None:
    for first, second in zip(*(group.T for group in groups(traces, labels)), strict=True):
        stats.energy_distance(first, second)


def numpy_hotelling(traces: Array, labels: Array) -> None:
    first, second = (group.astype(float) for group in groups(traces, labels))
    for start in range(0, traces.shape[1], 10):
        a, b = first[:, start : start + 10], second[:, start : start + 10]
        difference, pooled = a.mean(0) - b.mean(0), np.atleast_2d(np.cov(a.T) + np.cov(b.T)) / 2
        difference @ np.linalg.solve(pooled, difference)


@dataclass
class Work:
    flags: str
    peer: Callable[[Array, Array], None]
    target: float
    classes: int = 2
    variables: int = 1
    scipy: bool = False


WORK = {
    "t1": Work("--test t", partial(scalib_t, 1), 5),
    "t2": Work("--test t --order 1..2", partial(scalib_t, 2), 4),
    "t4": Work("--test t --order 1..4", partial(scalib_t, 4), 4),
    "snr1": Work("--test anova", scalib_snr, 2.5, classes=256),
    "snr16": Work("--test anova", scalib_snr, 3, classes=256, variables=16),
    "pairs": Work("--test pairs", scalib_pairs, 4),
    "ks": Work("--test ks", scipy_ks, 10, scipy=True),
    "chi2": Work("--test chi2", partial(scipy_contingency, "pearson"), 10, scipy=True),
    "dmi": Work("--test dmi", partial(scipy_contingency, "log-likelihood"), 10, scipy=True),
    "dcor": Work("--test dcor", scipy_energy, 10, scipy=True),
    "hotelling": Work("--test hotelling --block 10", numpy_hotelling, 10, scipy=True),
}


def noise(shape: tuple[int, int]) -> Array:
    """Normal noise in 8-bit range. Each trace starts at its own place in one pool, so no two are alike."""
    random = np.random.default_rng(1)
    pool = random.normal(0, 20, shape[0] * 3 + shape[1]).clip(-127, 127).astype(np.int16)
    return np.lib.stride_tricks.sliding_window_view(pool, shape[1])[random.permutation(shape[0]) * 3]


def timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


@contextmanager
def sidelight(build: Path, arguments: list[str]) -> Iterator[Callable[[], float]]:
    """Loads the traces once, and gives a function that times one run."""
    command = [str(build / "examples" / "time_detection"), *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def once() -> float:
            assert process.stdin is not None and process.stdout is not None
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield once


def compare(work: Work, traces: Array, path: Path, build: Path, whole_command: bool) -> list[float]:
    """Seconds for the peer, for sidelight in memory, and perhaps for the whole command on the cached file."""
    labels = np.random.default_rng(2).integers(work.classes, size=(len(traces), work.variables), dtype=np.uint16)
    np.save(path.with_name("classes.npy"), labels)
    arguments = [str(path), "--labels", str(path.with_name("classes.npy")), *work.flags.split()]
    columns = max(10, SCIPY_SAMPLES // len(traces) // 10 * 10) if work.scipy else traces.shape[1]
    given = np.ascontiguousarray(traces[:, :columns])
    command = partial(subprocess.run, [build / "sidelight", "detect", *arguments], check=True, capture_output=True)
    with sidelight(build, arguments) as ours:
        jobs = [lambda: timed(partial(work.peer, given, labels)) * traces.shape[1] / given.shape[1], ours]
        jobs += [partial(timed, command)] * whole_command
        best, start = [math.inf] * len(jobs), time.perf_counter()
        for turn in range(40):
            best = [
                min(seconds, *(job() for _ in range(1 + (job is ours))))
                for seconds, job in zip(best, jobs, strict=True)
            ]
            if time.perf_counter() - start > (0.3 if turn else 2):
                break
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", default=",".join(WORK))
    parser.add_argument("--shapes", default="0,1,2,3")
    parser.add_argument("--types", default="int8,int16,float32")
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    parser.add_argument("--command", action="store_true", help="also time the whole command on the cached file")
    options = parser.parse_args()
    names, shapes = options.work.split(","), [SHAPES[int(index)] for index in options.shapes.split(",")]
    plans = [(shape, [name for name in names if name != "pairs"]) for shape in shapes]
    ratios: dict[tuple[str, str], list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for shape, chosen in [*plans, ((100_000, 200), [name for name in names if name == "pairs"])]:
            traces, path = noise(shape if chosen else (1, 1)), Path(folder) / "traces.npy"
            for kind in options.types.split(",") if chosen else []:
                np.save(path, traces.astype(kind))
                for name in chosen:
                    seconds = compare(WORK[name], traces, path, options.build, options.command)
                    ratios.setdefault((name, kind), []).append(seconds[0] / seconds[1])
                    times = "  ".join(f"{1e3 * each:9.2f} ms" for each in seconds)
                    print(f"{name:9} {kind:7} {shape!s:15} {times}  {seconds[0] / seconds[1]:5.1f}x", flush=True)
    print("\n| work | type | ratio at each shape | geometric mean | target |\n|---|---|---|---|---|")
    for (name, kind), found in sorted(ratios.items(), key=lambda item: names.index(item[0][0])):
        each = ", ".join(f"{ratio:.1f}" for ratio in found)
        print(f"| {name} | {kind} | {each} | {stats.gmean(found):.1f} | {WORK[name].target} |")


if __name__ == "__main__":
    main()
