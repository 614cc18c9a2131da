"""One call of a job, as a command line whose files may be arrays in memory."""

from __future__ import annotations

import itertools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sidelight import _arrays, _flags
from sidelight._core import Held, check_not_input
from sidelight._errors import Error

ROLES = ("labels", "plaintext", "ciphertext", "key")


def are_paths(value: Any) -> bool:
    return _arrays.is_path(value) or (isinstance(value, list | tuple) and all(map(_arrays.is_path, value)))


def is_a_set(traces: Any) -> bool:
    """Whether it may have fields, as a file does."""
    is_list = isinstance(traces, list) and (are_paths(traces) or _arrays.is_batch_list(traces))
    return is_list or _arrays.is_path(traces) or _arrays.is_group(traces) or hasattr(type(traces), "_opened_by")


def listed_paths(value: Any) -> Any:
    """An iterator of paths, as from `Path.glob`, as a list. One of batches stays an iterator."""
    if not _arrays.is_stream(value):
        return value
    rest = iter(value)
    start = list(itertools.islice(rest, 1))
    return [*start, *rest] if are_paths(start) else itertools.chain(start, rest)


def unpacked(traces: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What a capture or a simulation stands for, with the keywords that were not given as None."""
    given = {word: value for word, value in options.items() if value is not None}
    if hasattr(type(traces), "_opened_by"):
        traces, own = traces._opened_by()
        return traces, own | given
    return traces, given


def is_simple(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) <= 32 and all(map(is_simple, value))
    return value is None or isinstance(value, str | numbers.Real | slice | range | os.PathLike)


def reproduction(job: str, traces: Any, options: Mapping[str, Any]) -> str:
    """The call as Python, with a name in place of each array and key."""

    def shown(name: str, value: Any) -> str:
        if name.endswith("key") or not is_simple(value):
            return name
        return repr(os.fspath(value) if isinstance(value, os.PathLike) else value)

    arguments = [] if traces is None else [shown("traces", traces)]
    arguments += [f"{word}={shown(word, value)}" for word, value in options.items() if value is not None]
    return f"sidelight.{job}({', '.join(arguments)})"


def check_outputs(options: Mapping[str, Any], inputs: Iterable[str | os.PathLike[str]]) -> None:
    for output in filter(None, map(options.get, ("output", "save_state"))):
        check_not_input(output, list(inputs))


def checked(index: int, batch: Any) -> Mapping[str, Any]:
    """A batch of a list, by name. In a file, a field that does not fit would only be left out."""
    named = _arrays.named_batch(batch)
    shape: Any = getattr(named.get("traces"), "shape", ()) if isinstance(named, dict) else ()
    for role in ROLES[:3] if len(shape) > 1 and shape[0] > 1 else ():
        if named.get(role) is not None and len(named[role]) != shape[0]:
            raise Error(f"batch {index} has {shape[0]} traces, but {len(named[role])} entries of {role}")
    return named


class Holder:
    """Gives arrays the names of files."""

    def __init__(self) -> None:
        self.held: dict[int, tuple[Any, Held]] = {}
        self.files: list[str] = []
        self.faults: list[BaseException] = []

    def hold(self, name: str, value: Any, parts: list[Any]) -> str:
        # One array under two keywords is one file, so that jobs see where their inputs overlap.
        if id(value) not in self.held:
            self.files += filter(None, [_arrays.file_of(value)])
            arrays = [list(_arrays.entries("", part, self.faults.append)) for part in parts]
            self.held[id(value)] = value, Held(name, arrays)
        return self.held[id(value)][1].path

    def traces(self, name: str, value: Any) -> list[str]:
        if hasattr(type(value), "_opened_by"):
            source, own = value._opened_by()
            value = value.arrays() if own else source
        if _arrays.is_stream(value):
            value = list(value)
        if isinstance(value, list | tuple) and not value:
            raise Error(f"{name}: there are none")
        if are_paths(value):
            return [os.fspath(path) for path in ([value] if _arrays.is_path(value) else value)]
        if _arrays.is_batch_list(value):
            return [self.hold(name, value, [checked(index, batch) for index, batch in enumerate(value)])]
        is_named = _arrays.is_group(value) or getattr(getattr(value, "dtype", None), "names", None)
        return [self.hold(name, value, [value if is_named else {"traces": value}])]

    def array(self, name: str, value: Any) -> str:
        if name == "labels" and hasattr(value, "columns"):
            value = {str(column): value[column] for column in value.columns}
        return self.hold(name, value, [value if _arrays.is_group(value) else {name: value}])

    def words(self, job: str, traces: Any, options: Mapping[str, Any]) -> list[str]:
        words = ["sidelight", job]
        if isinstance(traces, tuple) and [len(getattr(part, "shape", ())) for part in traces] == [2, 1]:
            traces = _arrays.named_batch(traces)
        if isinstance(traces, dict) and options.get("versus") is None:
            # Giving a part makes it an error, and no mere note, if it does not fit the traces.
            options = {role: traces[role] for role in ROLES if role in traces} | dict(options)
        for keyword, value in options.items():
            flag = _flags.flag_of(job, keyword)
            if value is None:
                continue
            if flag.takes_traces:
                value = self.traces(keyword, value)
            elif flag.takes_array and not _arrays.is_path(value):
                value = self.array(keyword, value)
            words += _flags.words(flag, value)
        if (first := _flags.flags(job).get("")) and traces is not None:
            if first.takes_traces:
                traces = self.traces("traces", traces)
            words += [
                "--",
                *(_flags.word(first, item) for item in (traces if _flags.is_sequence(traces) else [traces])),
            ]
        check_outputs(options, self.files)
        return words


@contextmanager
def command_line(job: str, traces: Any, options: Mapping[str, Any]) -> Iterator[list[str]]:
    """The call's words, which hold for as long as the context lasts."""
    holder = Holder()
    try:
        yield holder.words(job, traces, options)
    except Error:
        if not holder.faults:
            raise
    finally:
        for _, held in holder.held.values():
            held.close()
    # What an array or a function of the user's raised comes back as it was, even if the job went on.
    if holder.faults:
        raise holder.faults[0]
