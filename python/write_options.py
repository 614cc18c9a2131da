"""Writes `sidelight/_options.pyi`, the types of each job's keywords, from the built package's flags.

Run it from this folder after adding or changing a flag.
"""

import json
from pathlib import Path

from sidelight import _campaign, _core, _flags, _jobs

STUB = Path(__file__).parent / "sidelight" / "_options.pyi"
HEAD = '''"""The types of each job's keywords. `python/write_options.py` writes this file from the command's flags."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypedDict

from numpy.typing import NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Span: TypeAlias = str | slice | range | tuple[int | None, int | None]
_Typed: TypeAlias = str | float | range | Sequence[Any] | dict[int, float]
'''
KINDS = {"switch": "bool", "path": "_Path", "integer": "int", "number": "float"}
# Keywords that take more than their flags do, or that the function names itself.
WIDER = {("attack", "model"): "str | Callable[..., Any] | NDArray[Any] | None"}
NAMED = {("evaluate", "labels"), ("detect", "labels")}


def annotation(flag: _flags.Flag) -> str:
    if flag.takes_traces or flag.takes_array or flag.form == "HEX":
        return "Any"
    if flag.form.startswith("A:B"):
        one = "_Span"
    elif flag.kind in KINDS and flag.form != "SIZE":
        one = KINDS[flag.kind]
    else:
        one = "str" if flag.choices else "_Typed"
    many = f" | Sequence[{one}]" if flag.repeats and one != "_Typed" else ""
    return f"{one}{many}{' | bool' if flag.value_is_optional and one != 'bool' else ''} | None"


def typed_dict(name: str, entries: dict[str, str]) -> str:
    return f"\nclass {name}(TypedDict, total=False):\n" + "".join(
        f"    {key}: {kind}\n" for key, kind in entries.items()
    )


def keywords(job: str) -> dict[str, str]:
    flags = {word: flag for word, flag in _flags.flags(job).items() if word and (job, word) not in NAMED}
    return {word: WIDER.get((job, word), annotation(flag)) for word, flag in flags.items()}


def stub() -> str:
    jobs = [name for name, value in vars(_jobs).items() if "\n    Keywords\n" in (value.__doc__ or "")]
    batch = {word: kind for word, kind in keywords("open").items() if word in _campaign.OWN_TO_A_BATCH[1:]}
    tuning = {name: type(default).__name__ for name, default in json.loads(_core.tuning()).items()}
    dicts = {job.capitalize(): keywords(job) for job in jobs} | {"Batch": batch, "Tuning": tuning}
    return HEAD + "".join(typed_dict(name, entries) for name, entries in dicts.items())


if __name__ == "__main__":
    STUB.write_text(stub())
