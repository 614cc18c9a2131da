"""Results."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sidelight import _core
from sidelight._capture import Capture, SimulatedArrays
from sidelight._errors import Error

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

CURVE = "\0"
VIEWS = ("json", "data", "headline", "terminal", "html", "tables", "figures")


class Record(dict[str, Any]):
    """An object of a result's JSON, whose entries are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        hint = "; pass curves=True" if name in ("statistic", "neg_log10_p") else ""
        raise AttributeError(f"there is no {name!r} among {', '.join(self)}{hint}")

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self]


def assembled(parted: tuple[str, list[NDArray[np.float64]]]) -> Any:
    """JSON whose curves were set apart, with each back in its place."""
    text, curves = parted

    def stacked(value: Any) -> Any:
        is_matrix = isinstance(value, list) and value and isinstance(value[0], np.ndarray)
        return np.array(value) if is_matrix and all(np.shape(row) == value[0].shape for row in value) else value

    def record(pairs: list[tuple[str, Any]]) -> Any:
        if pairs and pairs[0][0] == CURVE:
            return curves[pairs[0][1]]
        return Record((name, stacked(value)) for name, value in pairs)

    return json.loads(text, object_pairs_hook=record)


@dataclass(frozen=True)
class Kept:
    """Every view of a result, made in advance: what a pickle holds."""

    views: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name not in VIEWS:
            raise AttributeError(name)
        return lambda: self.views[name]


class Result:
    """What a job found.

    Each entry of the command's JSON is an attribute, such as `verdict` or `tests`. Lists of floats are NumPy
    arrays, with NaN for null. It prints as on the terminal, and draws its report in a notebook.
    """

    def __init__(self, shown: _core.Shown | Kept) -> None:
        self._shown = shown

    @cached_property
    def _data(self) -> Record:
        data: Record = assembled(self._shown.data())
        return data

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._data, name)

    def __getitem__(self, name: str) -> Any:
        return self._data[name]

    def __contains__(self, name: str) -> bool:
        return name in self._data

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self._data]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (Kept({view: getattr(self._shown, view)() for view in VIEWS}),)

    def __repr__(self) -> str:
        return self._shown.terminal().rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and scripts apart from the notebook's.
        return (
            f"<p><b>{html.escape(self._shown.headline())}</b></p>"
            f'<iframe sandbox="allow-scripts" srcdoc="{html.escape(self._shown.html())}" '
            'style="width: 100%; height: 40em; border: 1px solid #dde2e8; background: white; resize: vertical">'
            "</iframe>"
        )

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`, in plain lists and dicts."""
        plain: dict[str, Any] = json.loads(self._shown.json())
        return plain

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the report if the name ends in `.html`, and the JSON if it ends in `.json`."""
        views = {".html": self._shown.html, ".htm": self._shown.html, ".json": self._shown.json}
        ending = Path(path).suffix.lower()
        if ending not in views:
            raise Error(f"{os.fspath(path)}: the name must end in .html or .json")
        _core.write_text(path, views[ending]())

    def figures(self) -> Mapping[str, Figure]:
        """The report's figures by their titles. Looking one up draws it, as a new figure of pyplot's."""
        from sidelight._figures import Figures

        return Figures(numbered((figure.title, figure) for figure in assembled(self._shown.figures())))

    def tables(self) -> dict[str, pandas.DataFrame]:
        """The report's tables, of text as it shows them, by their sections' headings."""
        import pandas

        tables = assembled(self._shown.tables())
        return numbered((one.heading or "Summary", pandas.DataFrame(one.rows, columns=one.header)) for one in tables)


def numbered(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Numbers the names that repeat."""
    found: dict[str, Any] = {}
    for name, value in named:
        unique, count = name, 1
        while unique in found:
            count += 1
            unique = f"{name} ({count})"
        found[unique] = value
    return found


class Simulation(Result):
    """A simulated device: the truth about what leaks in it, and its `capture`. Any job takes it as traces."""

    def _opened_by(self) -> tuple[Any, dict[str, Any]]:
        return SimulatedArrays(json.dumps(self.to_dict()["device"])), {}

    @cached_property
    def capture(self) -> Capture:
        """The traces, which are made as they are read, with their labels, texts and key."""
        return Capture(self, {})
