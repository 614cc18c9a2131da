"""Writes pytorch_figures.json beside itself: what PyTorch makes of every layer, loss and optimiser, in float64.

Run it with a Python that has PyTorch. The Rust tests read the figures, and need none.
"""

import json
import math
from pathlib import Path
from typing import Any

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor, nn

TRACES, SAMPLES, CLASSES, CANDIDATES, STEPS, RATE = 23, 21, 9, 5, 3, 0.01
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "selu": nn.SELU}
DEFAULTS = {"net": "mlp:1x3", "activation": "tanh", "loss": "flr", "optimizer": "adam"}
TUNING = {"gamma": 2.0, "balance": 0.0, "shuffles": 0, "slope": 1.0, "group": 10}
CASES: list[dict[str, Any]] = [
    *({"loss": loss} for loss in ["mae", "mse", "cce", "focal", "cer", "rkl", "flr", "flr-balanced", "ge"]),
    {"loss": "cer", "shuffles": 3},
    {"loss": "flr-optimized", "gamma": 0.5, "balance": 0.75, "shuffles": 2},
    {"loss": "rkl", "slope": 2.5, "optimizer": "rmsprop"},
    {"loss": "ge", "slope": 0.5, "group": 4},
    {"loss": "cer", "gain": 14.0},
    {"net": "mlp:2x4", "activation": "relu", "optimizer": "rmsprop"},
    {"net": "mlp:2x3+bn", "activation": "elu"},
    {"net": "cnn:2x3k4+avg2s3:1x4", "activation": "selu"},
    {"net": "cnn:2x2k5+max3s2:1x4", "activation": "elu"},
    {"net": "cnn:1x2k1+bn+avg3s2:1x3k10+max2s4:1x3", "activation": "tanh"},
    {"net": "cnn:1x2k3:1x2k2+bn+max2s3", "activation": "relu"},
]


def network(text: str, activation: str) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Unflatten(1, (1, SAMPLES))]
    for block in text.split(":")[1:]:
        shape, *extras = block.split("+")
        repeat, width, *kernel = map(int, shape.replace("k", "x").split("x"))
        for _ in range(repeat):
            layers += (
                [nn.LazyConv1d(width, kernel[0], padding="same")] if kernel else [nn.Flatten(), nn.LazyLinear(width)]
            )
            layers.append(ACTIVATIONS[activation]())
            for extra in extras:
                if extra == "bn":
                    layers.append(nn.BatchNorm1d(width))
                else:
                    size, stride = map(int, extra[3:].split("s"))
                    layers.append((nn.MaxPool1d if extra.startswith("max") else nn.AvgPool1d)(size, stride))
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(CLASSES))


def loss_of(case: dict[str, Any], logits: Tensor, candidates: Tensor) -> Tensor:
    name, labels = case["loss"], candidates[:, 0]
    one_hot = nn.functional.one_hot(labels, CLASSES).double()
    if name in ("mae", "mse"):
        return (nn.L1Loss() if name == "mae" else nn.MSELoss())(logits.softmax(1), one_hot)
    if name == "cce":
        return nn.functional.cross_entropy(logits, labels)
    if name == "rkl":
        leads = logits - logits.gather(1, labels[:, None])
        return (torch.log2(1 + torch.exp(case["slope"] * leads)) * (1 - one_hot)).sum(1).mean()
    if name == "ge":
        total = logits.new_zeros(())
        for group in logits.log_softmax(1).gather(1, candidates).split(case["group"]):
            scores = group.sum(0) * case["slope"] / math.sqrt(len(group))
            total = total + len(group) * torch.sigmoid(scores[1:] - scores[0]).sum()
        return total / TRACES
    counts = one_hot.sum(0).clamp(min=1)
    weights = {"flr-balanced": 0.001 / (1 - 0.999**counts), "flr-optimized": counts ** -case["balance"]}
    alpha = weights.get(name, torch.full((CLASSES,), 0.25))
    gamma = 0 if name == "cer" else case["gamma"]

    def focal(labels: Tensor, least: float) -> Tensor:
        p = logits.softmax(1).gather(1, labels[:, None])[:, 0].clamp(min=least)
        return (-alpha[labels] * (1 - p) ** gamma * p.log()).mean()

    if name == "focal":
        return focal(labels, 0)
    shuffled = [focal(labels.roll(-turn), 1e-7) for turn in range(1, (case["shuffles"] or TRACES) + 1)]
    return focal(labels, 0) / torch.stack(shuffled).mean()


def listed(values: Tensor) -> list[float]:
    return [float(f"{value:.6g}") for value in values.flatten().tolist()]


def figures(case: dict[str, Any], traces: Tensor, candidates: Tensor) -> dict[str, Any]:
    net = network(case["net"], case["activation"]).eval()
    net(traces)
    layers = [layer for layer in net if hasattr(layer, "weight")]
    state = {
        f"{at}.{name}": values
        for at, layer in enumerate(layers)
        for name, values in layer.state_dict(keep_vars=True).items()
        if values.dim()
    }
    for name, values in state.items():
        # Multiples of 1/64 are exact in bfloat16 and short in JSON.
        signs = 1 if name.endswith("running_var") else torch.randint(2, values.shape) * 2 - 1
        values.data = signs * torch.randint(6, 41, values.shape).double() / 64
    layers[-1].weight.data *= case.pop("gain", 1)
    result: dict[str, Any] = {
        "recipe": case,
        "start": {name: values.flatten().tolist() for name, values in state.items()},
    }
    result["scores"] = listed(net(traces[:4]).log_softmax(1))
    if case["optimizer"] == "adam":
        optimizer: torch.optim.Optimizer = torch.optim.Adam(net.parameters(), RATE, eps=1e-7)
    else:
        optimizer = torch.optim.RMSprop(net.parameters(), RATE, alpha=0.9, eps=1e-7)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(case, net.train()(traces), candidates)
        loss.backward()
        if step == 0:
            result["loss"] = loss.item()
            result["gradients"] = {
                name: listed(values.grad) for name, values in state.items() if values.grad is not None
            }
        optimizer.step()
    result["end"] = {name: listed(values) for name, values in state.items()}
    return result


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    traces = (torch.randn(TRACES, SAMPLES) * 32).round() / 32
    candidates = torch.distributions.Binomial(CLASSES - 1, 0.5).sample((TRACES, CANDIDATES)).long()
    cases = [figures({**DEFAULTS, **TUNING, "learning_rate": RATE, **case}, traces, candidates) for case in CASES]
    whole = {
        "pytorch": torch.__version__,
        "classes": CLASSES,
        "steps": STEPS,
        "traces": traces.tolist(),
        "candidates": candidates.tolist(),
        "cases": cases,
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(whole, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
