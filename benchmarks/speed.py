"""Times detection and CPA beside SCALib and SciPy, through Rust, Python and the command, in one run.

    benchmarks/run                   # builds everything, and rewrites the tables of docs/benchmarks.md
    python benchmarks/speed.py --work t1,snr16 --shapes 0,3000x80 --types int16 --ways rust,batches

Each figure is the best of several runs, taken in turn with the peer's.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from os import cpu_count
from pathlib import Path

import numpy as np
from files import cache
from peers import WORK, Array, Batches, Work
from scipy import stats

import sidelight as sl

Shape = tuple[int, int]
Timer = Callable[[], float]
SHAPES = [(100_000, 5_000), (1_000_000, 500), (5_000, 100_000), (2_000, 700)]
WAYS = ["rust", "python", "command", "accumulator", "batches", "memory"]
BATCH_ROWS = 100
#: Seconds by work, way, type and shape. The peer's type is "peer".
Times = dict[tuple[str, str, str], dict[Shape, float]]


def noise(shape: Shape) -> Array:
    """Normal noise in 8-bit range. Each trace starts at its own place in one pool, so no two are alike."""
    random = np.random.default_rng(1)
    pool = random.normal(0, 20, shape[0] * 3 + shape[1]).clip(-127, 127).astype(np.int16)
    return np.lib.stride_tricks.sliding_window_view(pool, shape[1])[random.permutation(shape[0]) * 3]


def timed(job: Callable[[], object], scale: float = 1) -> float:
    start = time.perf_counter()
    job()
    return (time.perf_counter() - start) * scale


def in_batches(traces: Array, labels: Array, rows: int) -> Batches:
    return [(traces[at : at + rows], labels[at : at + rows]) for at in range(0, len(traces), rows)]


def accumulate(work: Work, batches: Batches) -> None:
    assert work.accumulator
    sums = work.accumulator()
    for traces, labels in batches:
        sums.update(traces, labels)
    sums.statistic()


def read(traces: Array) -> None:
    """Brings every byte from memory, on every core, and does next to nothing with it."""
    with ThreadPoolExecutor() as pool:
        list(pool.map(np.max, np.array_split(traces.reshape(-1).view(np.uint8), cpu_count() or 1)))


@contextmanager
def rust(build: Path) -> Iterator[Callable[[list[str]], float]]:
    """Gives a function that times one job in a process that keeps the traces in memory."""
    command = [build / "examples" / "time_jobs"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def once(words: list[str]) -> float:
            assert process.stdin is not None and process.stdout is not None
            print(json.dumps(words), file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield once


class Bench:
    """One shape's traces in each type: as arrays, as files, and in the memory of a Rust process."""

    def __init__(self, shape: Shape, types: list[str], build: Path, stack: ExitStack) -> None:
        self.build, self.int16 = build, noise(shape)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.arrays = {kind: self.int16.astype(kind, copy=False) for kind in types}
        self.rust = {kind: stack.enter_context(rust(build)) for kind in types}
        for kind, traces in self.arrays.items():
            np.save(self.folder / kind, traces)
        cache(self.folder)

    def timers(self, work: Work, ways: list[str]) -> dict[tuple[str, str], Timer]:
        (count, samples), role = self.int16.shape, "plaintext" if work.job == "attack" else "labels"
        labels = np.random.default_rng(2).integers(work.classes, size=(count, work.variables), dtype=np.uint8)
        np.save(self.folder / "classes", labels)
        columns = work.peer_columns(count, samples)
        given = np.ascontiguousarray(self.int16[:, :columns]), labels.astype(np.uint16)
        timers: dict[tuple[str, str], Timer] = {}
        for way, rows in [("whole", count), ("batches", BATCH_ROWS)][
            : 1 + bool("batches" in ways and work.accumulator)
        ]:
            timers[way, "peer"] = partial(timed, partial(work.peer, in_batches(*given, rows)), samples / columns)
        for kind, traces in self.arrays.items():
            words = [work.job, str(self.folder / f"{kind}.npy"), f"--{role}={self.folder / 'classes.npy'}"]
            words += [f"--{name}={value}" for name, value in work.options.items()]
            jobs: dict[str, Callable[[], object]] = {}
            if work.is_scalib:
                jobs["python"] = partial(getattr(sl, work.job), traces, **{role: labels}, **work.options)
                command = [self.build / "sidelight", *words]
                jobs["command"] = partial(subprocess.run, command, check=True, capture_output=True)
            if work.accumulator:
                # CPA's statistic takes 16 kB a sample, so here it gets the peer's columns too.
                part = np.ascontiguousarray(traces[:, :columns])
                for way, rows in [("accumulator", count), ("batches", BATCH_ROWS)]:
                    job = partial(accumulate, work, in_batches(part, labels, rows))
                    timers[way, kind] = partial(timed, job, samples / columns)
            # Traces that fit a cache say nothing of the memory's speed.
            if work is WORK["t1"] and traces.size > 10**8:
                jobs["memory"] = partial(read, traces)
            timers["rust", kind] = partial(self.rust[kind], words)
            timers |= {(way, kind): partial(timed, job) for way, job in jobs.items()}
        return {key: timer for key, timer in timers.items() if key[0] in [*ways, "whole"]}


def best_in_turn(timers: dict[tuple[str, str], Timer]) -> dict[tuple[str, str], float]:
    """Each runs twice at least, and goes on taking turns until it has had a fifth of a second."""
    best, spent = dict.fromkeys(timers, math.inf), dict.fromkeys(timers, 0.0)
    for turn in range(50):
        for key, timer in timers.items():
            # The first run after other work finds cold caches and sleeping threads.
            for _ in range(2 if best[key] < 0.01 else turn < 2 or spent[key] < 0.2):
                if spent[key] < 0.2 or turn < 2:
                    seconds = timer()
                    best[key], spent[key] = min(best[key], seconds), spent[key] + seconds
    return best


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [head, ["---"] * len(head), *rows])


def ratio_table(times: Times, way: str, types: list[str], names: list[str]) -> str:
    def cell(name: str, kind: str) -> str:
        peer = times[name, "batches" if way == "batches" else "whole", "peer"]
        ratios = [peer[shape] / seconds for shape, seconds in times[name, way, kind].items()]
        each = ", ".join(f"{ratio:.1f}" if ratio < 20 else f"{ratio:.0f}" for ratio in ratios)
        return f"**{stats.gmean(ratios):.1f}**" + f" ({each})" * (len(ratios) > 1)

    names = [name for name in names if (name, way, types[0]) in times]
    rows = [[WORK[name].title, f"{WORK[name].target:g}", *(cell(name, kind) for kind in types)] for name in names]
    return table(["work", "aim", *types], rows)


def time_table(times: Times, kind: str, names: list[str]) -> str:
    def cell(key: tuple[str, str, str]) -> str:
        return ", ".join(f"{1e3 * each:.0f}" if each > 0.01 else f"{1e3 * each:.1f}" for each in times[key].values())

    ways = [("whole", "peer"), ("rust", kind), ("python", kind), ("command", kind)]
    rows = [[WORK[name].title, *(cell((name, *way)) for way in ways)] for name in names]
    return table(["work", "SCALib", "Rust", "Python", "command"], rows)


def tables(times: Times, types: list[str], names: list[str]) -> dict[str, str]:
    scalib = [name for name in names if WORK[name].is_scalib]
    found = {way: ratio_table(times, way, types, scalib) for way in ["rust", "accumulator", "batches", "memory"]}
    found["scipy"] = ratio_table(times, "rust", types, [name for name in names if name not in scalib])
    return found | {"interfaces": time_table(times, "int16" if "int16" in types else types[0], scalib)}


def rewrite(page: Path, found: dict[str, str]) -> None:
    text = page.read_text()
    for name, new in found.items():
        text, count = re.subn(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\1{new}\n", text)
        assert count == 1, f"{page} has no place for the table {name}"
    page.write_text(text)


def shape_of(text: str) -> Shape:
    traces, _, samples = text.partition("x")
    return (int(traces), int(samples)) if samples else SHAPES[int(text)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    listed = partial(str.split, sep=",")
    parser.add_argument("--work", type=listed, default=list(WORK))
    parser.add_argument("--shapes", type=listed, default=["0", "1", "2", "3"], help="0 to 3, or TRACESxSAMPLES")
    parser.add_argument("--types", type=listed, default=["int8", "int16", "float32"])
    parser.add_argument("--ways", type=listed, default=WAYS)
    parser.add_argument("--build", type=Path, default=Path("target/release"))
    parser.add_argument("--page", type=Path, help="rewrite this page's tables")
    options = parser.parse_args()
    plan: dict[Shape, list[str]] = defaultdict(list)
    for name in options.work:
        for shape in WORK[name].shapes or map(shape_of, options.shapes):
            plan[shape].append(name)
    times: Times = defaultdict(dict)
    for shape, names in plan.items():
        with ExitStack() as stack:
            bench = Bench(shape, options.types, options.build.resolve(), stack)
            for name in names:
                best = best_in_turn(bench.timers(WORK[name], options.ways))
                for key, seconds in best.items():
                    times[name, *key][shape] = seconds
                each = (f"{way} {kind} {1e3 * seconds:.2f}" for (way, kind), seconds in best.items())
                print(f"{name} {shape} ms:", ", ".join(each), flush=True)
            del bench
    found = tables(times, options.types, options.work)
    print(*(f"\n{name}\n{text}" for name, text in found.items()), sep="\n")
    if options.page:
        rewrite(options.page, found)


if __name__ == "__main__":
    main()
