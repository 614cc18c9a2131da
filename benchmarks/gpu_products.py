"""The sums behind the all-pairs test and covariance on a GPU, beside PyTorch's: from traces to sums, both in host memory.

Usage, with a Python that has PyTorch: gpu_products.py [--binary target/release/examples/device]
"""

import argparse
import itertools
import statistics
import subprocess
import time

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor

SHAPES = [(100_000, 200), (100_000, 5_000), (1_000_000, 500), (2_000, 700)]
BATCH_SAMPLES = 1 << 26


def sums(traces: Tensor, labels: Tensor, pairs: bool) -> Tensor:
    """Each of two groups' sums of products. Pairs add their squares; covariance needs double precision."""
    samples, precision = traces.shape[1], torch.float32 if pairs else torch.float64
    centre, scale = (torch.full((samples,), value, dtype=precision, device="cuda") for value in (-0.5, 1 / 74))
    totals = torch.zeros(1 + pairs, 2, samples, samples, dtype=torch.float64, device="cuda")
    for batch, groups in zip(
        traces.split(BATCH_SAMPLES // samples), labels.cuda().split(BATCH_SAMPLES // samples), strict=True
    ):
        batch = batch.cuda(non_blocking=True)
        for group in range(2):
            factor = (batch[groups == group].to(precision) - centre) * scale
            totals[0, group] += factor.T @ factor
            if pairs:
                factor.square_()
                totals[1, group] += factor.T @ factor
    return totals.cpu()


def pytorch_seconds(traces: Tensor, pairs: bool) -> float:
    labels, times, results = torch.randint(2, (len(traces),)), [], []
    for _ in range(4):
        started = time.perf_counter()
        results.append(sums(traces, labels, pairs))
        times.append(time.perf_counter() - started)
    return min(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/examples/device")
    binary = parser.parse_args().binary
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    ratios: dict[str, list[float]] = {"pairs": [], "covariance": []}
    for shape, dtype in itertools.product(SHAPES, ["int8", "int16", "float32"]):
        traces = torch.randint(-128, 128, shape, device="cuda").to(getattr(torch, dtype)).cpu()
        for kind, values in ratios.items():
            theirs = pytorch_seconds(traces, kind == "pairs")
            ours = float(subprocess.check_output([binary, "products", "cuda", kind, *map(str, shape), dtype]))
            values.append(theirs / ours)
            print(
                f"{kind:10} {shape} {dtype:7} ours {ours * 1e3:.2f} ms, PyTorch {theirs * 1e3:.2f} ms",
                flush=True,
            )
    for kind, values in ratios.items():
        print(f"{kind}: geometric mean {statistics.geometric_mean(values):.2f}, least {min(values):.2f}")


if __name__ == "__main__":
    main()
