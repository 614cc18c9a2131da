"""Checks the Keras loss on the backend that KERAS_BACKEND names, which a process cannot change."""

import tempfile

import keras
import numpy as np
import pytest

import sidelight as sl
from sidelight.keras import Loss

random = np.random.default_rng(7)
traces, labels = random.normal(size=(64, 5)).astype(np.float32), random.integers(0, 9, 64)
start = random.normal(size=(5, 9)).astype(np.float32)
logits = traces @ start


def stepped(loss, activation, targets):
    """The model after one step of plain gradient descent, and its loss before."""
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(9, activation, use_bias=False)])
    model.set_weights([start])
    model.compile(keras.optimizers.SGD(1.0), loss)
    return model, model.fit(traces, targets, batch_size=64, shuffle=False, verbose=0).history["loss"][0]


ours, our_value = stepped(Loss("cce"), "softmax", np.eye(9)[labels])
theirs, their_value = stepped("sparse_categorical_crossentropy", "softmax", labels)
assert our_value == pytest.approx(their_value, rel=1e-4)
np.testing.assert_allclose(ours.get_weights()[0], theirs.get_weights()[0], atol=1e-4)

counts = np.arange(1, 10) * 100
model, value = stepped(Loss("flr-balanced", from_logits=True, counts=counts, gamma=1.0), None, labels)
expected, gradient = sl.loss_and_gradient(logits, labels, "flr-balanced", counts=counts, gamma=1.0)
assert value == pytest.approx(expected, rel=1e-5)
np.testing.assert_allclose(model.get_weights()[0], start - traces.T @ gradient, atol=1e-5)

with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/model.keras")
    assert float(keras.saving.load_model(f"{folder}/model.keras").loss(labels, logits)) == pytest.approx(expected)

with pytest.raises(Exception, match="from_logits"):
    float(Loss()(labels, logits))
print(keras.backend.backend())
