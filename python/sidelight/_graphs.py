"""Dask graphs in which traces never pass from one task to another."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.core import flatten, get_dependencies
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future

# States that one task merges.
FAN_IN = 4


def made_in_place(
    work: Callable[..., Any], tasks: dict[Any, Any], outside: list[Any], blocks: dict[str, list[Any]], *given: Any
) -> Any:
    """Runs a band's own tasks here, and hands their arrays to `work`. `given` starts with the `outside` results."""
    graph = tasks | {key: DataNode(key, value) for key, value in zip(outside, given, strict=False)}
    made = dask.get(graph, list(blocks.values()))
    arrays = {name: parts[0] if len(parts) == 1 else np.hstack(parts) for name, parts in zip(blocks, made, strict=True)}
    return work(arrays, *given[len(outside) :])


def ancestors(keys: Iterable[Any], needs: Mapping[Any, set[Any]]) -> set[Any]:
    """Those of the keys, and of all that they need, that have yet to be computed."""
    found, waiting = set(), list(keys)
    while waiting:
        if (key := waiting.pop()) in needs and key not in found:
            found.add(key)
            waiting += needs[key]
    return found


class Graph:
    """A graph that is built task by task."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self.token = uuid.uuid4().hex

    def add(self, name: str, function: Callable[..., Any], *inputs: Hashable) -> Hashable:
        """Adds `function(*the inputs' results)`, and gives its key."""
        key = (f"sidelight-{name}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *map(TaskRef, inputs))
        return key

    def constant(self, value: Any) -> Hashable:
        """A value that travels once to each worker, rather than with each task."""
        return self.add("constant", partial(lambda own: own, value))

    def bands(self, arrays: Mapping[str, Any]) -> list[Callable[..., Hashable]]:
        """For each band of rows of arrays that are chunked alike, a function like `add`.

        Its task first makes the band's arrays, so the scheduler has no chunk to move. What several bands need,
        and what is on the cluster already, stay tasks of their own.
        """
        optimised = dask.optimize(*arrays.values())
        graph = {key: task for array in optimised for key, task in array.__dask_graph__().items()}
        self.tasks.update(graph)
        needs = {
            key: set(getattr(task, "dependencies", ())) | get_dependencies(graph, key)
            for key, task in graph.items()
            if not isinstance(task, Future)
        }
        rows = zip(*(array.__dask_keys__() for array in optimised), strict=True)
        blocks = [{name: list(flatten([keys])) for name, keys in zip(arrays, row, strict=True)} for row in rows]
        reached = [ancestors(flatten(list(own.values())), needs) for own in blocks]
        users = Counter(key for keys in reached for key in keys)

        def adder(own: dict[str, list[Any]], keys: set[Any]) -> Callable[..., Hashable]:
            tasks = {key: graph[key] for key in keys if users[key] == 1}
            outside = list({*flatten(list(own.values()))}.union(*(needs[key] for key in tasks)) - tasks.keys())
            return lambda name, work, *inputs: self.add(
                name, partial(made_in_place, work, tasks, outside, own), *outside, *inputs
            )

        return [adder(own, keys) for own, keys in zip(blocks, reached, strict=True)]

    def tree(self, merge: Callable[..., Any], keys: list[Hashable]) -> Hashable:
        """Merges neighbours, level by level."""
        while len(keys) > 1:
            keys = [self.add("merge", merge, *keys[start : start + FAN_IN]) for start in range(0, len(keys), FAN_IN)]
        return keys[0]

    def result(self, client: Client, key: Hashable) -> Any:
        return client.get(cull(self.tasks, [key])[0], key)
