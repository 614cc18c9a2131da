"""Whatever users keep their numbers in, as the named arrays of a file."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from sidelight._core import Array
from sidelight._errors import Error

Entry: TypeAlias = tuple[str, Array, tuple[int, ...]]

# Each call into Python fetches at least this much of an array that cannot be lent.
FETCH_BYTES = 1 << 20
ADVICE = {"c": ": take their magnitude or real part", "O": ": is a value missing, of another type, or over 64 bits?"}


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_dask(value: object) -> bool:
    return hasattr(value, "__dask_graph__")


def default_client() -> Any:
    """The Dask client that computations go to, if there is one."""
    if distributed := sys.modules.get("distributed"):
        try:
            return distributed.default_client()
        except ValueError:
            pass
    return None


def is_group(value: object) -> bool:
    """Whether it holds arrays by name, as a dict, an open `.npz` and an h5py or Zarr group do."""
    return hasattr(value, "keys") and not hasattr(value, "shape")


def is_stream(value: object) -> bool:
    """Whether it can only be gone through in order."""
    whole = isinstance(value, list | tuple | range | bytes | bytearray) or hasattr(value, "shape")
    return isinstance(value, Iterable) and not (whole or is_path(value) or is_group(value))


def is_sliceable(value: object) -> bool:
    return isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape")


def native_type(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which numbers of `dtype` are read."""
    if dtype.kind not in "biuf":
        advice = ADVICE.get(dtype.kind, "")
        raise TypeError(f"{name}: real numbers are needed, not {dtype}{advice}")
    size = min(max(dtype.itemsize, 4), 8) if dtype.kind == "f" else dtype.itemsize
    return np.dtype(f"{dtype.kind.replace('b', 'u')}{size}")


def plain(name: str, value: Any) -> NDArray[Any]:
    """The value as a NumPy array, with no copy if it is one. Python's bytes are numbers."""
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray) and np.any(getattr(value, "mask", False)):
        raise Error(f"{name}: some values are masked; fill them, or leave out their traces")
    if isinstance(value, list | tuple) and value and isinstance(value[0], bytes) and name != "labels":
        # As NumPy's strings they would lose their trailing zeros.
        value = [np.frombuffer(row, np.uint8) for row in value]
    try:
        array = np.asarray(value)
    except ValueError as cause:
        raise Error(f"{name}: the rows differ in length") from cause
    items = array.tolist() if array.dtype == object and array.ndim else []
    # NumPy would turn a missing value among words into one more word.
    if len({(isinstance(item, str), isinstance(item, bytes)) for item in items}) == 1:
        return plain(name, items) if isinstance(items[0], bytes) else np.array(items)
    return array


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """The first axis by the rest. A vector is one row."""
    return (shape[0], math.prod(shape[1:])) if len(shape) > 1 else (1, math.prod(shape))


def fetched(name: str, value: Any, on_fault: Callable[[BaseException], None]) -> Array:
    """An array of two or more dimensions that is sliced as it is read."""
    dtype, (rows, columns) = native_type(name, value.dtype), matrix_shape(value.shape)

    def fetch(top: int, bottom: int, left: int, right: int) -> NDArray[Any]:
        try:
            if len(value.shape) == 2:
                part = plain(name, value[top:bottom, left:right])
            else:
                part = plain(name, value[top:bottom]).reshape(bottom - top, columns)[:, left:right]
            return np.require(part, dtype, ("C", "A"))
        except BaseException as fault:
            on_fault(fault)
            raise

    chunk = getattr(value, "chunksize", None) or getattr(value, "chunks", None)
    if not (isinstance(chunk, tuple) and all(isinstance(size, int) for size in chunk)):
        chunk = (1, columns)
    height = max(chunk[0], 1)
    height *= math.ceil(FETCH_BYTES / max(height * columns * dtype.itemsize, 1))
    return Array.lazy(fetch, (rows, columns), dtype, (height, chunk[1] if len(value.shape) == 2 else columns))


def in_memory(name: str, array: NDArray[Any], on_fault: Callable[[BaseException], None]) -> Array:
    if array.dtype.kind in "SUT" and array.ndim < 2:
        cells = array.reshape(-1)
        if array.dtype.kind == "S":
            return Array.text(np.ascontiguousarray(cells).view(f"V{array.itemsize}").tolist())
        return Array.text([cell.encode() for cell in cells.tolist()])
    if array.dtype.kind == "V":
        array = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8).reshape(len(array), -1)
    if array.ndim < 2:
        array = np.require(array, native_type(name, array.dtype), ("C", "A"))
    if array.flags.c_contiguous:
        array = array.reshape(matrix_shape(array.shape))
    if array.ndim == 2:
        if lent := Array.lend(array):
            return lent
        if lent := Array.lend(array.T):
            return lent.transposed()
    return fetched(name, array, on_fault)


def entries(name: str, value: Any, on_fault: Callable[[BaseException], None]) -> Iterator[Entry]:
    """The arrays in a value, under names with `/` between their levels."""
    if isinstance(own := getattr(value, "_array", value), Array):
        yield name, own, own.shape
    elif is_group(value):
        for key in value:
            try:
                if value[key] is not None:
                    yield from entries(f"{name}/{key}".lstrip("/"), value[key], on_fault)
            except TypeError:
                # A file may hold anything beside its traces.
                if isinstance(value, dict):
                    raise
    elif is_sliceable(value) and value.dtype.names:
        yield from entries(name, {key: value[key] for key in value.dtype.names}, on_fault)
    elif is_sliceable(value) and len(value.shape) > 1 and not isinstance(value, np.ndarray):
        if is_dask(value) and default_client():
            raise Error(f"{name}: this does not run on a cluster. To bring a Dask array here, pass its .compute()")
        if math.isnan(sum(value.shape)):
            raise Error(f"{name}: the array's shape is not known; call compute_chunk_sizes() on it")
        yield name, fetched(name, value, on_fault), tuple(value.shape)
    else:
        array = plain(name, value)
        read = in_memory(name, array, on_fault)
        yield name, read, array.shape if array.dtype.kind in "biuf" else read.shape


def is_pair(batch: Any) -> bool:
    """Whether it is `(traces, labels)`. PyTorch's loaders give the same as a list."""
    if not isinstance(batch, list | tuple) or len(batch) != 2:
        return False
    first, second = (len(getattr(part, "shape", ())) for part in batch)
    return first > 0 if isinstance(batch, tuple) else first > second


def named_batch(batch: Any) -> Mapping[str, Any]:
    """A batch by the names of its parts. It may be a mapping, a named tuple, a pair, or the traces alone."""
    if hasattr(batch, "_asdict"):
        batch = batch._asdict()
    elif is_pair(batch):
        batch = {"traces": batch[0], "labels": batch[1]}
    elif isinstance(batch, tuple) and batch and len(getattr(batch[0], "shape", ())) > 1:
        raise TypeError("a batch of more than (traces, labels) must be a dict, so that its parts have names")
    return batch if is_group(batch) else {"traces": batch}


def is_batch_list(value: object) -> bool:
    """Whether it is a list of batches, rather than of single traces."""
    if not isinstance(value, list) or not value:
        return False
    first = value[0]
    return is_pair(first) or is_group(first) or hasattr(first, "_asdict") or len(getattr(first, "shape", ())) > 1


def file_of(value: object) -> str | None:
    """The file behind a memory map or an h5py object."""
    name = getattr(getattr(value, "file", value), "filename", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else None
