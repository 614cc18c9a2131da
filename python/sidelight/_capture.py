"""Reading trace sets."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sidelight import _core
from sidelight._call import command_line, unpacked

# Scattered rows are picked from stretches of at most this size.
STRETCH_BYTES = 16 << 20


class SimulatedArrays(Mapping[str, _core.Array]):
    """The arrays that a simulated device's file would hold. It pickles as the device's description."""

    def __init__(self, device: str) -> None:
        self.device = device

    @cached_property
    def arrays(self) -> dict[str, _core.Array]:
        return dict(_core.simulated(self.device))

    def __getitem__(self, name: str) -> _core.Array:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.device,)


def extent(index: Any, count: int) -> tuple[int, int, Any]:
    """The stretch of an axis that an index touches, and the index within that stretch."""
    if isinstance(index, slice):
        picked = range(count)[index]
        low, high = sorted((picked[0], picked[-1])) if picked else (0, -1)
        return low, high + 1, slice(None, None, picked.step)
    if np.ndim(index) == 0:
        at = range(count)[operator.index(index)]
        return at, at + 1, 0
    each = np.arange(count)[index]
    low, high = (int(each.min()), int(each.max())) if each.size else (0, -1)
    return low, high + 1, each - low


class Traces:
    """A capture's traces × samples. Indexing reads only what it needs, and gives a NumPy array."""

    ndim = 2

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._array = capture._opened["traces"]
        self.shape: tuple[int, int] = self._array.shape
        self.dtype: np.dtype[Any] = np.dtype(self._array.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> NDArray[Any]:
        axes = list(index) if isinstance(index, tuple) else [index]
        if len(axes) > 2:
            raise IndexError("traces have two dimensions")
        rows, samples = (slice(None) if axis is Ellipsis else axis for axis in [*axes, ..., ...][:2])
        (top, bottom, rows), (left, right, samples) = extent(rows, self.shape[0]), extent(samples, self.shape[1])
        height = max(STRETCH_BYTES // max((right - left) * self.dtype.itemsize, 1), 1)
        if bottom - top <= height or (isinstance(rows, slice) and rows.step == 1):
            picked: NDArray[Any] = self._array.read(top, bottom, left, right)[rows, samples]
            return picked
        wanted = np.arange(top, bottom)[rows]
        kept, places = np.unique(wanted, return_inverse=True)
        stretches = np.split(kept, np.flatnonzero(np.diff(kept // height)) + 1)
        parts = [self._array.read(own[0], own[-1] + 1, left, right)[own - own[0]] for own in stretches]
        gathered = np.concatenate(parts)
        picked = gathered[places][:, samples] if isinstance(rows, slice) else gathered[places, samples]
        return picked

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("traces are read into a new array")
        return np.asarray(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._capture,)

    def __repr__(self) -> str:
        return f"<{self.shape[0]} traces of {self.shape[1]} {self.dtype} samples>"


def label_values(variable: Mapping[str, Any]) -> NDArray[Any]:
    values = np.array(variable["values"] or variable["names"])
    if values.dtype.kind == "f" and np.all((values == np.round(values)) & (np.abs(values) < 2**63)):
        values = values.astype(np.int64)
    each: NDArray[Any] = values[variable["classes"]]
    return each


class Capture:
    """Traces with what is known of each, as `open` gives them. Any job takes it as traces.

    It pickles as the call that opened it, so one of files holds no samples.
    """

    def __init__(
        self,
        source: Any,
        options: Mapping[str, Any],
        *,
        to_attack: bool = False,
        portion: tuple[int, int] | None = None,
    ) -> None:
        self._source, self._options = unpacked(source, options)
        with command_line("open", self._source, self._options) as words:
            self._opened = _core.open(words, to_attack, portion)

    def _opened_by(self) -> tuple[Any, dict[str, Any]]:
        return self._source, self._options

    @property
    def traces(self) -> Traces:
        """The selected traces, after any preprocessing."""
        return Traces(self)

    @cached_property
    def labels(self) -> NDArray[Any] | None:
        """One label a trace, or one column a variable."""
        columns = [label_values(variable) for variable in self._opened["labels"]]
        return np.column_stack(columns) if len(columns) > 1 else next(iter(columns), None)

    @property
    def plaintext(self) -> NDArray[np.uint8] | None:
        """Traces × bytes."""
        return self._opened["plaintext"]

    @property
    def ciphertext(self) -> NDArray[np.uint8] | None:
        """Traces × bytes."""
        return self._opened["ciphertext"]

    @property
    def key(self) -> NDArray[np.uint8] | None:
        """The key's bytes if all traces share it, and else traces × bytes."""
        keys = self._opened["key"]
        return keys[0] if keys is not None and len(keys) == 1 else keys

    @cached_property
    def fields(self) -> dict[str, NDArray[Any]]:
        """The set's other data of each trace, such as masks."""
        return {
            name: array.read(0, array.shape[0], 0, array.shape[1]) if array.dtype else np.array(array.strings())
            for name, array in self._opened["fields"]
        }

    @property
    def positions(self) -> range:
        """The file's position of each sample."""
        first, step = self._opened["axis"]
        return range(first, first + step * self.traces.shape[1], step)

    @property
    def rejected(self) -> list[int]:
        """The rows that alignment gave up on. They read as zeros."""
        return self._opened["rejected"]

    @property
    def notes(self) -> list[str]:
        """What was decided or noticed while opening the data."""
        return self._opened["notes"]

    def arrays(self, rows: slice | None = None) -> dict[str, Any]:
        """The traces, and those of the labels, plaintext, ciphertext and key that are known, by name."""
        each = {"traces": self.traces, "labels": self.labels, "plaintext": self.plaintext}
        each |= {"ciphertext": self.ciphertext, "key": self.key}
        known = {name: value for name, value in each.items() if value is not None}
        return {
            name: value if rows is None or (name == "key" and value.ndim == 1) else value[rows]
            for name, value in known.items()
        }

    def batches(self, size: int) -> Iterator[dict[str, Any]]:
        """The `arrays` of so many traces at a time."""
        return (self.arrays(slice(start, start + size)) for start in range(0, len(self), size))

    def __len__(self) -> int:
        return len(self.traces)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._opened_by()

    def __repr__(self) -> str:
        known = [*list(self.arrays())[1:], *(name for name, _ in self._opened["fields"])]
        return f"<Capture: {repr(self.traces)[1:-1]}{', with ' if known else ''}{', '.join(known)}>"
