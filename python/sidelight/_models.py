"""A user's own leakage functions, as the arrays that `attack` takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sidelight import _flags
from sidelight._call import listed_paths, unpacked
from sidelight._capture import Capture
from sidelight._errors import Error

TEXTS = ("plaintext", "ciphertext")


def leakage_table(model: Any) -> NDArray[np.float64]:
    """What each value of a byte leaks, from a function of the values. A table stays as it is."""
    return np.array(model(np.arange(256, dtype=np.uint8)) if callable(model) else model, np.float64, order="C")


class Predictions:
    """A function's hypotheses for the rows of a file, worked out as they are sliced."""

    dtype = np.dtype(np.float32)

    def __init__(self, function: Callable[..., Any], capture: Capture) -> None:
        names = [name for name in inspect.signature(function).parameters if name in TEXTS]
        if not names:
            raise TypeError("hypotheses: the function needs a parameter called plaintext or ciphertext")
        self.function, self.texts = function, {name: getattr(capture, name) for name in names}
        for name in names:
            if self.texts[name] is None:
                raise Error(f"hypotheses: the function takes the {name}, which is not known")
        self.first_row = capture._opened["first_row"]
        each = self.of(0, 1).shape[1:]
        if len(each) not in (1, 2):
            raise Error("hypotheses: the function must give rows × candidates, or rows × parts × candidates")
        self.shape = (self.first_row + len(capture), *each)

    def of(self, top: int, bottom: int) -> NDArray[Any]:
        given = np.asarray(self.function(**{name: text[top:bottom].copy() for name, text in self.texts.items()}))
        if given.shape[:1] != (bottom - top,):
            raise Error(f"hypotheses: for {bottom - top} rows, the function gave the shape {given.shape}")
        return given

    def __getitem__(self, index: Any) -> NDArray[np.float32]:
        rows, *rest = index if isinstance(index, tuple) else (index,)
        top, bottom = rows.start - self.first_row, rows.stop - self.first_row
        # The rows before `rows=` are never attacked.
        values = np.zeros((bottom - top, *self.shape[1:]), self.dtype)
        if bottom > 0:
            values[max(-top, 0) :] = self.of(max(top, 0), bottom)
        return values[:, *rest]


def as_arrays(traces: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An attack's arguments, with an array for each function."""
    traces, given = unpacked(listed_paths(traces), options)
    if not isinstance(given.get("model", ""), str):
        given["leakage"] = leakage_table(given.pop("model"))
    if callable(given.get("hypotheses")):
        traces = list(traces) if hasattr(traces, "__next__") else traces
        data = {word: value for word, value in given.items() if word in _flags.flags("open")}
        given["hypotheses"] = Predictions(given["hypotheses"], Capture(traces, data, to_attack=True))
    return traces, given
