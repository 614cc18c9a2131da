"""Keywords as the command's flags."""

from __future__ import annotations

import difflib
import functools
import keyword
import numbers
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sidelight import _core
from sidelight._errors import Error

# These only decide what the command prints and how it exits.
COMMAND_ONLY = {"json", "gate"}


class Flag(NamedTuple):
    name: str
    kind: str
    form: str
    repeats: bool
    value_is_optional: bool
    choices: list[str]
    default: str
    help: str

    @property
    def keyword(self) -> str:
        word = self.name.replace("-", "_")
        return f"{word}_" if keyword.iskeyword(word) else word

    @property
    def takes_traces(self) -> bool:
        return self.kind == "path" and self.form in ("TRACES", "PILOT")

    @property
    def takes_array(self) -> bool:
        return (self.kind, self.form) in (("name", "X"), ("path", "FILE"))


@functools.cache
def flags(job: str) -> dict[str, Flag]:
    """A job's flags by their keywords. The positional argument is under `""`."""
    described = (Flag(**flag) for flag in _core.flags(job))
    return {flag.keyword: flag for flag in described if flag.name not in COMMAND_ONLY}


def flag_of(job: str, word: str) -> Flag:
    if word in flags(job):
        return flags(job)[word]
    close = difflib.get_close_matches(word, flags(job), 1)
    hint = f". Did you mean {close[0]!r}?" if close else ""
    raise TypeError(f"{job}() got an unexpected keyword argument {word!r}{hint}")


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range | set) or (isinstance(value, np.ndarray) and value.ndim > 0)


def orders(value: Any) -> str:
    """A tuple holds the two ends. Any other sequence holds every order."""
    each = [int(order) for order in value]
    if not (isinstance(value, tuple) and len(each) == 2) and (not each or each != list(range(each[0], each[-1] + 1))):
        raise Error(f"order: {value!r} is no run of consecutive orders, such as (1, 4) or range(1, 5)")
    return f"{each[0]}..{each[-1]}"


def word(flag: Flag, value: Any) -> str:
    """One value as it would be typed."""
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if flag.form == "HEX" and not isinstance(value, numbers.Number):
        return bytes(list(value)).hex()
    if flag.name == "order" and is_sequence(value):
        return orders(value)
    if isinstance(value, slice | range) and ":" in flag.form:
        if value.step not in (None, 1) or any((end or 0) < 0 for end in (value.start, value.stop)):
            raise Error(f"{flag.keyword}: {value!r} must count from the start, in steps of 1")
        value = (value.start, value.stop)
    if is_sequence(value):
        return (":" if ":" in flag.form else ",").join("" if item is None else word(flag, item) for item in value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and flag.kind != "path" and flag.form != "HEX":
        return str(int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e18 else value)
    raise TypeError(f"{flag.keyword or flag.form.lower()} cannot be of type {type(value).__name__}: {flag.help}")


def is_one_value(flag: Flag, value: Any) -> bool:
    """Whether the sequence is one value of several numbers, such as a window, rather than several values."""
    has_parts = flag.name == "tuple" or ":" in (flag.form if isinstance(value, tuple) else flag.form.split("[")[0])
    return has_parts and all(item is None or isinstance(item, numbers.Real) for item in value)


def words(flag: Flag, value: Any) -> list[str]:
    """A keyword as it would be typed."""
    is_boolean = isinstance(value, bool | np.bool_)
    if flag.kind == "switch" and not is_boolean:
        raise TypeError(f"{flag.keyword} must be True or False")
    if is_boolean and (flag.kind == "switch" or flag.value_is_optional):
        return [f"--{flag.name}"] if value else []
    if isinstance(value, Mapping):
        value = list(value.items())
    if is_sequence(value) and len(value) == 0:
        raise Error(f"{flag.keyword} is empty")
    is_many = flag.repeats and is_sequence(value) and not is_one_value(flag, value)
    return [f"--{flag.name}={word(flag, item)}" for item in (value if is_many else [value])]


def documented(job: str) -> str:
    """The keywords, for a docstring."""
    lines = []
    for flag in flags(job).values():
        if flag.name:
            choices = f" One of {', '.join(flag.choices)}." if flag.choices and flag.kind != "switch" else ""
            default = f" [default: {flag.default}]" if flag.default else ""
            lines.append(f"    {flag.keyword}\n        {flag.help}{default}.{choices}\n")
    return "\n    Keywords\n    --------\n" + "".join(lines)
