"""Times LDA and key rank beside SCALib, and the guessing entropy.

    cargo build --release -p sidelight --example attack_timing
    python benchmarks/attack.py [lda rank guessing]

Both sides start from arrays in memory and use every core. Each result is checked against the peer's.
"""

import argparse
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scalib.modeling import Lda, LdaAcc
from scalib.postprocessing import rank_accuracy

# Traces, variables, and points for each variable.
LDA_SHAPES = [(100_000, 16, 50), (20_000, 16, 16), (50_000, 1, 500)]
RANDOM = np.random.default_rng(0)

T = TypeVar("T")
Array = NDArray[Any]
Ours = Callable[[str, Array, Array | None], list[tuple[float, float]]]


def ours(binary: Path, step: str, traces: Array, labels: Array | None) -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "traces.npy"), traces)
        if labels is not None:
            np.save(Path(folder, "plaintext.npy"), labels)
        output = subprocess.run([binary, step, folder], capture_output=True, text=True, check=True).stdout
    return [(float(seconds), float(check)) for seconds, check in map(str.split, output.splitlines())]


def best_of(work: Callable[[], T]) -> tuple[float, T]:
    times: list[float] = []
    while sum(times) < 0.3 or (len(times) < 3 and sum(times) < 8):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def peer_lda(traces: Array, labels: Array, points: list[list[int]]) -> Any:
    sums = LdaAcc(nc=256, pois=points)
    sums.fit_u(traces, labels)
    return Lda(sums, p=4)


def lda(run: Ours) -> None:
    for count, variables, width in LDA_SHAPES:
        labels = RANDOM.integers(0, 256, (count, variables), dtype=np.uint8)
        traces = RANDOM.integers(-128, 128, (count, variables * width), dtype=np.int16)
        for bit in range(4):
            traces[:, bit::width] += 60 * (labels >> bit & 1)
        ((seconds, check),) = run("lda", traces, labels)
        points = np.arange(variables * width).reshape(variables, width).tolist()
        peer, fitted = best_of(partial(peer_lda, traces, labels.astype(np.uint16), points))
        chances = fitted.predict_proba(traces[:1])[0, 0]
        assert math.isclose(check, math.log(chances[1] / chances[0]), rel_tol=0.02, abs_tol=0.01)
        print(f"LDA {count:,} x {variables} x {width}: SCALib {peer:.4f} s; {seconds:.4f} s ({peer / seconds:.1f}x)")


def rank(run: Ours) -> None:
    for lead in [0.0, 1.0, 2.0, 2.8]:
        scores = RANDOM.normal(size=(16, 256))
        scores[:, 0] += lead
        (seconds, low), (_, high) = run("rank", scores, None)
        # The default method, "scaledhist", had not finished one such table after 20 s.
        peer, (peer_low, _, peer_high) = best_of(partial(rank_accuracy, -scores, np.zeros(16, int), 1.0, "hist"))
        assert low + 1 <= peer_high and peer_low <= high + 1 <= 2 * (low + 1)
        bounds = f"2^{math.log2(low + 1):.2f} to 2^{math.log2(high + 1):.2f}"
        print(f"Key rank {bounds}: SCALib {peer * 1e3:.2f} ms; {seconds * 1e3:.2f} ms ({peer / seconds:.1f}x)")


def guessing(run: Ours) -> None:
    ((seconds, _),) = run("guessing", RANDOM.normal(size=(10_000, 256)).astype(np.float32), None)
    print(f"Guessing entropy, 100 orderings of 10,000 traces: {seconds:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", default=["lda", "rank", "guessing"])
    parser.add_argument("--binary", type=Path, default=Path("target/release/examples/attack_timing"))
    arguments = parser.parse_args()
    run = partial(ours, arguments.binary)
    for step in arguments.steps:
        {"lda": lda, "rank": rank, "guessing": guessing}[step](run)


if __name__ == "__main__":
    main()
