"""Feeding an accumulator anything but two plain arrays, which it takes directly."""

from __future__ import annotations

from typing import Any

import numpy as np

from sidelight import _arrays
from sidelight._call import is_a_set, listed_paths, unpacked
from sidelight._capture import Capture
from sidelight._core import Accumulator
from sidelight._errors import Error


def add_array(accumulator: Accumulator, traces: Any, values: Any, left_out: list[int]) -> None:
    role, faults = accumulator._role, list[BaseException]()
    if values is None:
        raise Error(f"update() needs the {role} of the traces")
    ((_, array, _),) = _arrays.entries("traces", traces, faults.append)
    values = _arrays.plain(role, values)
    values = np.require(values, _arrays.native_type(role, values.dtype), ("C", "A"))
    try:
        accumulator._add(array, values.reshape(1, -1) if array.shape[0] == 1 and values.ndim < 2 else values, left_out)
    except Error:
        if not faults:
            raise
    if faults:
        raise faults[0]


def add_set(accumulator: Accumulator, traces: Any, options: dict[str, Any], portion: tuple[int, int] | None) -> None:
    capture = Capture(*unpacked(traces, options), portion=portion)
    add_array(accumulator, capture.traces, getattr(capture, accumulator._role), capture.rejected)


def feed(accumulator: Accumulator, traces: Any, values: Any, client: Any) -> None:
    role, traces = accumulator._role, listed_paths(traces)
    if client := client or (_arrays.default_client() if _arrays.is_dask(traces) else None):
        from sidelight import _cluster

        _cluster.feed(client, accumulator, traces, values)
    elif _arrays.is_stream(traces):
        from sidelight._campaign import with_their_rows

        for batch, own in with_their_rows(traces, {} if values is None else {role: values}):
            if _arrays.is_pair(batch):
                accumulator.update(batch[0], own.get(role, batch[1]))
            else:
                accumulator.update(batch._asdict() if hasattr(batch, "_asdict") else batch, own.get(role))
    elif is_a_set(traces):
        add_set(accumulator, traces, {role: values}, None)
    else:
        add_array(accumulator, traces, values, [])
