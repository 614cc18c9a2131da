"""For people who keep their own models: labels to train on, the losses, guessing entropy and key rank."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sidelight import _core
from sidelight._arrays import plain
from sidelight._errors import Error
from sidelight._result import Record, assembled

if TYPE_CHECKING:
    from sidelight._options import Tuning


def whole(name: str, values: Any, below: int) -> NDArray[Any]:
    """Whole numbers from 0, in the smallest type that holds them."""
    array = plain(name, values)
    if array.dtype.kind not in "biuf" or not np.all((array >= 0) & (array <= below - 1) & (array % 1 == 0)):
        raise Error(f"{name}: whole numbers from 0 to {below - 1} are needed")
    return array.astype(np.min_scalar_type(below - 1))


def byte_rows(name: str, values: Any) -> NDArray[np.uint8] | None:
    if values is None:
        return None
    return np.atleast_2d(whole(name, bytes.fromhex(values) if isinstance(values, str) else values, 256))


def matrix(name: str, values: ArrayLike, dtype: type, form: str) -> NDArray[Any]:
    array: NDArray[Any] = np.require(plain(name, values), dtype, ("C", "A"))
    if array.ndim != 2:
        raise Error(f"{name}: {form} is needed, not the shape {array.shape}")
    return array


def intermediates(
    *, key: Any, plaintext: Any = None, ciphertext: Any = None, target: str = "aes.sbox", model: str = "value"
) -> NDArray[np.uint8]:
    """A target's class in each trace, as traces × bytes: its `value`, or its `hw`."""
    texts = byte_rows("plaintext", plaintext), byte_rows("ciphertext", ciphertext)
    return _core.intermediates(target, model, (*texts, byte_rows("key", key)), None)


def candidates(
    *,
    byte: int,
    key: Any,
    plaintext: Any = None,
    ciphertext: Any = None,
    target: str = "aes.sbox",
    model: str = "value",
) -> NDArray[np.uint8]:
    """Traces × 256: the class of one byte if its key byte were the true one ⊕ c. The `ge` loss takes it as labels."""
    texts = byte_rows("plaintext", plaintext), byte_rows("ciphertext", ciphertext)
    return _core.intermediates(target, model, (*texts, byte_rows("key", key)), byte)


def guessing_entropy(
    scores: ArrayLike, truth: int, *, scale: str = "logs", orderings: int = 100, seed: int = 0
) -> Record:
    """The true candidate's mean rank and success rate against the number of traces, for any cipher.

    `scores` is traces × candidates, as `logs` (logits will do) or `probabilities`. For a model that predicts the
    classes of a built-in target, `attack(predictions, scores=...)` does all of it and draws the report.
    """
    array = matrix("scores", scores, np.float32, "traces × candidates")
    curves: Record = assembled(_core.guessing_entropy(array, scale, truth, orderings, seed))
    return curves


def key_rank(scores: ArrayLike, key: Any) -> tuple[float, float]:
    """Bounds on log2(1 + the true key's rank). `scores` is parts × candidates, as log-likelihoods."""
    array = matrix("scores", scores, np.float64, "parts × candidates")
    truth = whole("key", bytes.fromhex(key) if isinstance(key, str) else key, max(array.shape[1], 1))
    low, high = _core.log2_key_rank(array, truth.reshape(-1).tolist())
    return low, high


def loss_and_gradient(
    logits: ArrayLike,
    labels: ArrayLike,
    loss: str = "flr",
    *,
    counts: ArrayLike | None = None,
    **tuning: Unpack[Tuning],
) -> tuple[float, NDArray[np.float32]]:
    """A batch's loss, and its gradient by the logits (traces × classes), exactly as `train` computes them.

    `labels` holds each trace's class, or is one-hot; for `ge` it may be the `candidates`. `counts` are the training
    set's class counts, for the balanced losses; by default the batch's own serve.
    """
    if unknown := set(tuning) - set(json.loads(_core.tuning())):
        raise TypeError(f"a loss has no keyword argument {min(unknown)!r}")
    array, classes = matrix("logits", logits, np.float32, "traces × classes"), whole("labels", labels, 256)
    if classes.shape == array.shape and np.all(classes.sum(axis=1) == 1) and array.shape[1] > 1:
        classes = classes.argmax(axis=1).astype(np.uint8)
    classes = matrix("labels", classes[:, None] if classes.ndim == 1 else classes, np.uint8, "one class a trace")
    totals = None if counts is None else whole("counts", counts, 2**53).reshape(-1).tolist()
    return _core.loss_and_gradient(
        loss, json.dumps(tuning, default=lambda number: number.item()), array, classes, totals
    )
