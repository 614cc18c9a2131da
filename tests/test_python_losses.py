"""The losses in PyTorch and Keras. Each test skips where its framework is not installed."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sidelight as sl

ROOT = Path(__file__).resolve().parent.parent


def script(path, *needs, **environment):
    for module in needs:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **environment}
    done = subprocess.run(
        [sys.executable, "-P", ROOT / path], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def by_autograd(torch, name, logits, labels, gamma=2.0):
    log_p = logits.log_softmax(1)
    each = -((1 - log_p.exp()) ** (gamma if name in ("focal", "flr") else 0)) * log_p
    own = each[range(len(labels)), labels].mean()
    if name == "mse":
        return ((log_p.exp() - torch.eye(logits.shape[1])[labels]) ** 2).mean()
    return {"cce": own, "focal": own / 4}.get(name, own / each[:, labels].mean())


@pytest.mark.parametrize("name", ["mse", "cce", "focal", "cer", "flr"])
@pytest.mark.parametrize("classes", [9, 256])
def test_pytorch_values_and_gradients(name, classes, random):
    torch = pytest.importorskip("torch")
    from sidelight.torch import Loss

    labels = torch.from_numpy(random.integers(0, classes, 70))
    ours, theirs = (torch.tensor(logits, requires_grad=True) for logits in [random.normal(size=(classes, 70))] * 2)
    found, expected = 3 * Loss(name, gamma=1.5)(ours.T, labels), 3 * by_autograd(torch, name, theirs.T, labels, 1.5)
    found.backward()
    expected.backward()
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    np.testing.assert_allclose(ours.grad, theirs.grad, rtol=1e-3, atol=1e-5 * theirs.grad.abs().max().item())


def test_the_pytorch_example_finds_the_key():
    assert script("examples/flr_pytorch.py", "torch").startswith("Rank 0; the guessing entropy stays below 1 from ")


@pytest.mark.parametrize("backend", ["torch", "jax", "tensorflow"])
def test_keras(backend):
    assert script("tests/keras_check.py", "keras", backend, KERAS_BACKEND=backend).split()[-1] == backend


def test_labels_are_classes_or_one_hot_and_are_checked(random):
    logits, labels = random.normal(size=(20, 9)), random.integers(0, 9, 20)
    value, gradient = sl.loss_and_gradient(logits, np.eye(9)[labels], "cce")
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert value == pytest.approx(-np.log(p[range(20), labels]).mean())
    np.testing.assert_allclose(gradient, (p - np.eye(9)[labels]) / 20, atol=1e-7)
    for wrong in (labels + 256, labels + 9, labels + 0.5, labels[1:], 0.9 * np.eye(9)[labels]):
        with pytest.raises(sl.Error):
            sl.loss_and_gradient(logits, wrong)
    with pytest.raises(TypeError, match="gama"):
        sl.loss_and_gradient(logits, labels, gama=1)
