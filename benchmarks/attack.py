"""Times CPA, LDA and key rank beside SCALib, and the guessing entropy.

    cargo build --release -p sidelight --example attack_timing
    python benchmarks/attack.py [cpa[:SHAPE] lda rank guessing]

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
from scalib.attacks import Cpa
from scalib.modeling import Lda, LdaAcc
from scalib.postprocessing import rank_accuracy

SHAPES = [(100_000, 5_000), (1_000_000, 500), (5_000, 100_000), (2_000, 700)]
# Traces, variables, and points for each variable.
LDA_SHAPES = [(100_000, 16, 50), (20_000, 16, 16), (50_000, 1, 500)]
# SCALib's models and correlations take 64 kB a sample, so long traces go through it in windows.
PEER_WINDOW = 5_000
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


def sbox_weights() -> Array:
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ (powers[-1] << 1) ^ (0x11B * (powers[-1] >> 7)))
    inverse = np.zeros(256, int)
    inverse[powers] = powers[:1] + powers[:0:-1]
    twice = inverse | inverse << 8
    return np.asarray(np.bitwise_count((inverse ^ twice >> 4 ^ twice >> 5 ^ twice >> 6 ^ twice >> 7 ^ 0x63) & 0xFF))


def peer_cpa(windows: list[Array], labels: Array, models: Array) -> float:
    peak = 0.0
    for window in windows:
        cpa = Cpa(nc=256, kind=Cpa.Xor)
        cpa.fit_u(window, labels)
        peak = max(peak, cpa.get_correlation(models)[0, 0].max())
    return peak


def cpa(run: Ours, shapes: list[tuple[int, int]]) -> None:
    weights, ratios = sbox_weights(), []
    for count, samples in shapes:
        text = RANDOM.integers(0, 256, (count, 16), dtype=np.uint8)
        traces = (RANDOM.integers(-128, 128, (count, samples), dtype=np.int8) >> 2).astype(np.int16)
        traces[:, :16] += 4 * weights[text]
        timings = run("cpa", traces, text)
        windows = [np.ascontiguousarray(traces[:, at : at + PEER_WINDOW]) for at in range(0, samples, PEER_WINDOW)]
        models = np.tile(weights[None, :, None].astype(float), (16, 1, windows[0].shape[1]))
        peer, peak = best_of(partial(peer_cpa, windows, text.astype(np.uint16), models))
        # SCALib takes the model's variance over all 256 values, rather than over the traces.
        assert all(math.isclose(check, peak, rel_tol=0.05) for _, check in timings)
        ratios.append([peer / seconds for seconds, _ in timings])
        cells = (f"{seconds:.4f} s ({peer / seconds:.1f}x)" for seconds, _ in timings)
        print(f"CPA {count:,} x {samples:,}: SCALib {peer:.4f} s; int8, int16, float32:", *cells, flush=True)
    print("CPA, geometric means:", *np.exp(np.log(ratios).mean(0)).round(1))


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
    parser.add_argument("steps", nargs="*", default=["cpa", "lda", "rank", "guessing"])
    parser.add_argument("--binary", type=Path, default=Path("target/release/examples/attack_timing"))
    arguments = parser.parse_args()
    run = partial(ours, arguments.binary)
    for step in arguments.steps:
        name, _, shape = step.partition(":")
        if name == "cpa":
            cpa(run, [SHAPES[int(index)] for index in shape.split(",")] if shape else SHAPES)
        else:
            {"lda": lda, "rank": rank, "guessing": guessing}[name](run)


if __name__ == "__main__":
    main()
