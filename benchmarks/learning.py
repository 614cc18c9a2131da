"""Training speed beside PyTorch's, in one run: traces a second with 700 samples, 256 classes, FLR and Adam.

Usage, with a Python that has PyTorch: learning.py cpu|cuda [--binary target/release/examples/device] [--only NAME]
"""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor, nn

SAMPLES, CLASSES, SHUFFLES, GPU_TRIALS = 700, 256, 3, 24


@dataclass
class Case:
    name: str
    net: str
    batch: int
    layers: Callable[[], list[nn.Module]]


def dense(count: int, width: int) -> list[nn.Module]:
    return [layer for _ in range(count) for layer in (nn.LazyLinear(width), nn.SELU())]


def convolved(count: int, filters: int, kernel: int, *after: Callable[[], nn.Module]) -> list[nn.Module]:
    layers: list[nn.Module] = [nn.Unflatten(1, (1, SAMPLES))]
    for _ in range(count):
        layers += [nn.LazyConv1d(filters, kernel, padding=kernel // 2), nn.SELU(), *(make() for make in after)]
    return [*layers, nn.Flatten()]


CASES = [
    Case("mlp-2x200", "mlp:2x200", 200, lambda: dense(2, 200)),
    Case("mlp-5x500", "mlp:5x500", 500, lambda: dense(5, 500)),
    Case(
        "cnn-2x16",
        "cnn:2x16k14+avg3s5:2x400",
        500,
        lambda: convolved(2, 16, 14, lambda: nn.AvgPool1d(3, 5)) + dense(2, 400),
    ),
    Case(
        "cnn-tiny",
        "cnn:1x4k1+bn+avg2:2x10",
        50,
        lambda: convolved(1, 4, 1, nn.LazyBatchNorm1d, lambda: nn.AvgPool1d(2)) + dense(2, 10),
    ),
]


def focal_ratio(logits: Tensor, labels: Tensor) -> Tensor:
    shuffled = labels[torch.rand(len(labels), SHUFFLES, device=labels.device).argsort(0)]
    p = logits.float().softmax(1).gather(1, torch.cat([labels[:, None], shuffled], 1)).clamp(min=1e-7)
    focal = -0.25 * (1 - p) ** 2 * p.log()
    return focal[:, 0].mean() / focal[:, 1:].mean()


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            step()
        torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: graph.replay()


def pytorch_speed(case: Case, device: str, bfloat16: bool, count: int) -> float:
    traces, labels = torch.randn(count, SAMPLES, device=device), torch.randint(CLASSES, (count,), device=device)
    net = nn.Sequential(*case.layers(), nn.LazyLinear(CLASSES)).to(device)
    net(traces[:2])
    optimizer = torch.optim.Adam(net.parameters(), 1e-4, fused=True, capturable=device == "cuda")
    rows = torch.arange(case.batch, device=device)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
            logits = net(traces[rows])
        optimizer.zero_grad()
        focal_ratio(logits, labels[rows]).backward()
        optimizer.step()

    run, times = as_graph(step) if device == "cuda" else step, []
    for _ in range(3):
        started = time.perf_counter()
        for picked in torch.randperm(count, device=device).split(case.batch):
            rows.copy_(picked)
            run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return count / min(times)


def our_speed(binary: str, case: Case, device: str, count: int, trials: int) -> float:
    return float(subprocess.check_output([binary, "train", device, case.net, str(case.batch), str(count), str(trials)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--binary", default="target/release/examples/device")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    has_bfloat16 = on_gpu or torch.backends.cpu.get_cpu_capability() == "AVX512"
    count, modes = 50_000 if on_gpu else 10_000, {"float32": not on_gpu, "bfloat16": has_bfloat16}
    print(
        f"PyTorch {torch.__version__} on",
        torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads",
    )
    ratios: dict[str, list[float]] = {}
    for case in (case for case in CASES if case.name.startswith(options.only)):
        theirs = {mode: pytorch_speed(case, options.device, mode == "bfloat16", count) for mode in modes if modes[mode]}
        theirs["its better mode"] = max(theirs.values())
        ours = our_speed(options.binary, case, options.device, count, GPU_TRIALS if on_gpu else 1)
        alone = f" ({our_speed(options.binary, case, 'cuda', count, 1):,.0f} alone)" if on_gpu else ""
        print(
            f"{case.name:10} ours {ours:,.0f}{alone};",
            *(f"{mode} {speed:,.0f};" for mode, speed in theirs.items()),
            flush=True,
        )
        for mode, speed in theirs.items():
            ratios.setdefault(mode, []).append(ours / speed)
    for mode, values in ratios.items():
        print(
            f"against {mode}:",
            *(f"{value:.2f}" for value in values),
            f"geometric mean {statistics.geometric_mean(values):.2f}",
        )


if __name__ == "__main__":
    main()
