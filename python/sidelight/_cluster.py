"""Jobs on a Dask cluster.

Each task is a pure function from a part of the data to a state's bytes, so one that Dask runs again, after a worker
died, replaces its earlier result and adds nothing to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

from sidelight import _arrays, _core, _feed, _flags
from sidelight._call import ROLES, are_paths, check_outputs, command_line, reproduction, unpacked
from sidelight._campaign import BATCHES, OUTPUTS, OWN_TO_A_BATCH, Campaign, among, started
from sidelight._capture import Capture, SimulatedArrays
from sidelight._core import Accumulator
from sidelight._errors import Error
from sidelight._graphs import Graph
from sidelight._result import Result

# A task reads at most about this much of the files, which bounds what a lost worker costs.
MOST_PART_BYTES = 2 << 30
LEAST_PART_BYTES = 1 << 20
PARTS_FOR_EACH_THREAD = 4

Portion = tuple[int, int] | None
# Adds traces, with their keywords, to the state in some bytes.
Add = Callable[[Any, Mapping[str, Any], Portion, bytes], bytes]
Part = Callable[[Hashable], Hashable]


def add_to_campaign(
    settings: Mapping[str, Any], traces: Any, options: Mapping[str, Any], portion: Portion, start: bytes
) -> bytes:
    campaign = Campaign._restored(start, settings, "")
    campaign._add(traces, options, portion, False)
    return campaign.to_bytes()


def add_to_accumulator(kind: Any, traces: Any, options: Mapping[str, Any], portion: Portion, start: bytes) -> bytes:
    accumulator: Accumulator = kind.from_bytes(start)
    if portion:
        _feed.add_set(accumulator, traces, dict(options), portion)
    else:
        accumulator.update(traces, options.get(accumulator._role))
    return accumulator.to_bytes()


def merged(kind: Any, first: bytes, *others: bytes) -> bytes:
    state = kind.from_bytes(first)
    for other in others:
        state.merge(kind.from_bytes(other))
    content: bytes = state.to_bytes()
    return content


def emptied(content: bytes) -> bytes:
    return _core.State.from_bytes(content).emptied().to_bytes()


def threads_of(client: Client) -> int:
    return max(sum(client.nthreads().values()), 1)


def measured(named: tuple[Any, dict[str, Any]]) -> tuple[int, int, list[Path]]:
    with command_line("open", *named) as words:
        return _core.measure(words)


def add_portion(add: Add, portion: Portion, named: tuple[Any, dict[str, Any]], start: bytes) -> bytes:
    return add(*named, portion, start)


def parts_of_files(client: Client, graph: Graph, add: Add, traces: Any, options: dict[str, Any]) -> list[Part]:
    if not (are_paths(traces) or isinstance(traces, SimulatedArrays)):
        raise Error("a cluster reads files or a Dask array: traces that are here already are tested sooner than sent")
    named = graph.constant((traces, among(options, _flags.flags("open"))))
    rows, size, inputs = graph.result(client, graph.add("measure", measured, named))
    check_outputs(options, inputs)
    for_balance = min(PARTS_FOR_EACH_THREAD * threads_of(client), size // LEAST_PART_BYTES)
    count = min(max(for_balance, math.ceil(size / MOST_PART_BYTES), 1), rows)
    return [partial(graph.add, "part", partial(add_portion, add, (index, count)), named) for index in range(count)]


def add_band(add: Add, options: Mapping[str, Any], arrays: dict[str, Any], start: bytes) -> bytes:
    traces = arrays.pop("traces")
    return add(traces, {**options, **arrays}, None, start)


def companions(rows: int, options: Mapping[str, Any]) -> dict[str, Any]:
    """The labels, texts and keys of so many traces, each as a Dask array or else read here as a file's would be."""
    lazy = {role: value for role, value in among(options, ROLES).items() if _arrays.is_dask(value)}
    for role, value in lazy.items():
        if len(value) != rows:
            raise Error(f"{role} has {len(value)} entries, but there are {rows} traces")
    here = {role: value for role, value in among(options, ROLES).items() if role not in lazy}
    known = Capture(np.broadcast_to(np.uint8(0), (rows, 1)), {**here, "traces_in": "rows"}).arrays()
    return {role: value for role, value in known.items() if role != "traces"} | lazy


def parts_of_array(graph: Graph, add: Add, traces: Any, options: dict[str, Any]) -> list[Part]:
    if traces.ndim != 2 or math.isnan(sum(traces.shape)) or options.get("traces_in", "rows") != "rows":
        raise Error("a Dask array must be traces × samples, with chunks of known size")
    if "versus" in options:
        second = options.pop("versus")
        if not _arrays.is_dask(second) or among(options, ROLES):
            raise Error("on a cluster, versus takes a second Dask array, and no labels, texts or key")
        groups = [
            {**options, "labels": np.full(len(own), group, np.uint8)} for group, own in enumerate((traces, second))
        ]
        return parts_of_array(graph, add, traces, groups[0]) + parts_of_array(graph, add, second, groups[1])
    known, rows = companions(len(traces), options), slice(None)
    if "rows" in options:
        rows = slice(*_core.rows_within(_flags.word(_flags.flag_of("open", "rows"), options["rows"]), len(traces)))
    shared = {"key": known.pop("key")} if np.ndim(known.get("key", 0)) == 1 else {}
    traces, known = traces[rows], {role: value[rows] for role, value in known.items()}
    lazy = {role: own.rechunk({0: traces.chunks[0]}) for role, own in known.items() if _arrays.is_dask(own)}
    ends, parts = np.cumsum(traces.chunks[0]), list[Part]()
    for adder, end, height in zip(graph.bands({"traces": traces, **lazy}), ends, traces.chunks[0], strict=True):
        own = {role: value[end - height : end] for role, value in known.items() if role not in lazy}
        parts.append(partial(adder, "part", partial(add_band, add, shared | own)))
    return parts


def parts_of(client: Client, graph: Graph, add: Add, traces: Any, options: dict[str, Any]) -> list[Part]:
    if _arrays.is_dask(traces):
        return parts_of_array(graph, add, traces, options)
    return parts_of_files(client, graph, add, traces, options)


def feed(client: Client, accumulator: Accumulator, traces: Any, values: Any) -> None:
    kind: Any = type(accumulator)
    graph = Graph()
    traces, options = unpacked(traces, {accumulator._role: values})
    if any(word.startswith("align") for word in options):
        raise Error("each worker would align to its own template: align with convert() first, or use evaluate()")
    parts = parts_of(client, graph, partial(add_to_accumulator, kind), traces, options)
    start = graph.constant(accumulator._empty_bytes())
    total = graph.tree(partial(merged, kind), [part(start) for part in parts])
    accumulator.merge(kind.from_bytes(graph.result(client, total)))


def evaluate(client: Client, job: str, given: Any, keywords: Mapping[str, Any]) -> Result:
    traces, options = unpacked(given, keywords)
    if options.get("stop_early") or "resume" in options:
        raise Error("a cluster reads all its parts at once: leave out stop_early and resume, and merge() saved states")
    simple = {word: value for word, value in options.items() if word not in OWN_TO_A_BATCH or are_paths(value)}
    try:
        campaign = started(job, traces if are_paths(traces) else BATCHES, simple)
    except Error as cause:
        cause.add_note("A cluster's workers keep sums. The other tests need the traces on one machine.")
        raise
    # Dask gives each of a worker's cores a task.
    settings = {"threads": 1} | {word: value for word, value in campaign._options.items() if word not in OUTPUTS}
    graph, add = Graph(), partial(add_to_campaign, settings)
    first, *others = parts_of(client, graph, add, traces, dict(options))
    start = graph.constant(campaign.to_bytes())
    states = [first(start)]
    if any(word.startswith("align") for word in options):
        # All parts are aligned to the template that the first gives.
        start = graph.add("template", emptied, states[0])
    total = graph.tree(partial(merged, Campaign), states + [part(start) for part in others])
    called = reproduction(job, given, {**keywords, "client": client})
    return Campaign._restored(graph.result(client, total), campaign._options, called).result()


def search_share(named: tuple[Any, dict[str, Any]], done: list[bytes], index: int, of: int) -> bytes:
    with command_line("search", *named) as words:
        return _core.search_share(words, done, index, of)


def search_finish(named: tuple[Any, dict[str, Any]], done: list[bytes], called: str) -> Result:
    with command_line("search", *named) as words:
        return Result(_core.search_finish(words, done, called))


def search(client: Client, given: Any, keywords: Mapping[str, Any]) -> Result:
    traces, options = unpacked(given, keywords)
    with command_line("search", traces, options) as words:
        _core.check(words)
    report = options.pop("report", None)
    graph, done, is_complete = Graph(), list[bytes](), False
    key = graph.constant((traces, {"threads": 1} | options))
    # Its future keeps the data, or the files' names, on the workers from round to round.
    named = client.get(graph.tasks, key, sync=False)
    while not is_complete:
        # Left to itself, Dask would put every share where the data is.
        places = [[worker] for worker, threads in client.nthreads().items() for _ in range(threads)] or [[]]
        submit = partial(client.submit, search_share, named, done, pure=False)
        shares = [
            submit(index, len(places), workers=place or None, allow_other_workers=bool(place))
            for index, place in enumerate(places)
        ]
        so_far, is_complete = _core.search_merge(done + client.gather(shares))
        done = [so_far]
    called = reproduction("search", given, {**keywords, "client": client})
    result: Result = client.submit(search_finish, named, done, called, pure=False).result()
    if report:
        result.save(report)
    return result
