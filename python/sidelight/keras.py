"""sidelight's losses for Keras 3, on TensorFlow, JAX or PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

import keras
import numpy as np
from numpy.typing import ArrayLike, NDArray

from sidelight._errors import Error
from sidelight._scores import loss_and_gradient

if TYPE_CHECKING:
    from sidelight._options import Tuning

__all__ = ["Loss"]


def _outside_the_graph(function: Any, outputs: Any, labels: Any) -> tuple[Any, Any]:
    """Calls a NumPy function that gives a number and an array like `outputs`."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        value, slopes = tf.numpy_function(function, [outputs, labels], [tf.float32, tf.float32])
        return tf.ensure_shape(value, []), tf.ensure_shape(slopes, outputs.shape)
    if backend == "jax":
        import jax

        shapes = jax.ShapeDtypeStruct((), np.float32), jax.ShapeDtypeStruct(outputs.shape, np.float32)
        value, slopes = jax.pure_callback(function, shapes, outputs, labels)
    else:
        value, slopes = function(*map(keras.ops.convert_to_numpy, (outputs, labels)))
    return keras.ops.convert_to_tensor(value), keras.ops.convert_to_tensor(slopes)


@keras.saving.register_keras_serializable(package="sidelight")
class Loss(keras.losses.Loss):
    """One of the losses of `train`, for `model.compile(loss=...)`. Labels are classes, or one-hot.

    As with Keras's own losses, the model ends in a softmax unless `from_logits` is set. The other arguments are
    those of `sidelight.loss_and_gradient`. The loss is that of a whole batch, so it takes no sample weights.
    """

    def __init__(
        self, loss: str = "flr", *, from_logits: bool = False, counts: ArrayLike | None = None, **tuning: Unpack[Tuning]
    ) -> None:
        super().__init__(name=loss.replace("-", "_"), dtype="float32")
        self.from_logits = from_logits
        self.options: dict[str, Any] = {"loss": loss, "counts": np.asarray(counts).tolist(), **tuning}

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if sample_weight is not None:
            raise Error("this loss takes no sample or class weights: use flr-balanced, with counts")
        return super().__call__(y_true, y_pred)

    def _on_arrays(self, logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        # Keras finds a loss's shape by calling it on a constant.
        if not self.from_logits and np.ptp(logits) > 0 and np.any(np.abs(np.exp(logits).sum(axis=-1) - 1) > 0.05):
            raise Error("the model's outputs are not probabilities: end it in a softmax, or pass from_logits=True")
        value, slopes = loss_and_gradient(logits, labels, **self.options)
        return np.array(value, np.float32), slopes

    def call(self, y_true: Any, y_pred: Any) -> Any:
        ops = keras.ops
        # The softmax of the probabilities' logarithms is the probabilities.
        logits = y_pred if self.from_logits else ops.log(ops.maximum(y_pred, np.finfo(np.float32).tiny.item()))
        fixed = ops.stop_gradient(logits)
        value, slopes = _outside_the_graph(self._on_arrays, fixed, y_true)
        # The second term is zero, and its gradient is `slopes`.
        return ops.stop_gradient(value) + ops.sum(ops.stop_gradient(slopes) * (logits - fixed))

    def get_config(self) -> dict[str, Any]:
        return {"from_logits": self.from_logits, **self.options}
