"""A report's figures in Matplotlib."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib import pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

COLOURS = {"alarm": "tab:red", "clear": "tab:green", "caution": "tab:orange", "muted": "0.65"}
# Red is kept for what is significant.
PALETTE = ["C0", "C1", "C2", "C4", "C6", "C9", "C5", "C8", "C7"]
RULE: dict[str, Any] = {"color": "0.25", "linestyle": "--", "linewidth": 0.8}
MOST_LEGEND_ENTRIES = 16
MOST_CELLS = (250, 600)


def draw_series(axes: Axes, series: Any, colour: str, bars: list[Any]) -> None:
    x, y, low, high = (np.asarray(series[part], float) for part in ("x", "y", "low", "high"))
    style = series.style
    if style.shape == "line":
        if low.size:
            label = "" if y.size else style.name
            axes.fill_between(x, low, high, color=colour, alpha=0.18 if y.size else 0.45, linewidth=0, label=label)
        if y.size:
            width = 0.8 if y.size > 400 else 1.5
            axes.plot(x, y, "--" if style.dashed else "-", color=colour, linewidth=width, label=style.name)
        return
    if style.shape == "bars":
        width = 0.84 * (np.diff(x).min() if x.size > 1 else 1) / len(bars)
        slot = [other is series for other in bars].index(True)
        x = x + width * (slot - (len(bars) - 1) / 2)
        axes.bar(x, y, width, color=colour, label=style.name)
    else:
        axes.plot(x, y, ".", color=colour, label=style.name)
    if low.size:
        axes.vlines(x, low, high, color="0.15" if style.shape == "bars" else colour, linewidth=1)


def pooled(values: NDArray[np.float64], most: int) -> NDArray[np.float64]:
    """At most so many rows, each with the largest magnitudes of those that it stands for."""
    if len(values) <= most:
        return values
    starts = np.arange(most) * len(values) // most
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return np.where(-low > high, low, high)


def draw_heat_map(axes: Axes, heat: Any, runs_down: bool) -> None:
    # With cells finer than pixels, a lone peak might not be drawn at all.
    values = pooled(pooled(heat["values"].reshape(heat.shape), MOST_CELLS[0]).T, MOST_CELLS[1]).T
    (left, right), (bottom, top) = (
        (first - step / 2, first + step * (count - 0.5))
        for (first, step), count in zip(heat.grid, heat.shape[::-1], strict=True)
    )
    colours: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm()} if np.any(values < 0) else {"cmap": "Blues"}
    image = axes.imshow(
        values, origin="lower", aspect="auto", interpolation="nearest", extent=(left, right, bottom, top), **colours
    )
    axes.figure.colorbar(image, ax=axes, label=heat.label)
    axes.grid(False)
    if runs_down:
        axes.invert_yaxis()


def draw_guides(axes: Axes, guides: Any) -> None:
    for at, label in guides.thresholds:
        if at is not None:
            axes.axhline(at, **RULE)
            axes.annotate(label, (0.99, at), xycoords=axes.get_yaxis_transform(), ha="right", va="bottom", size="small")
    for at, label in guides.markers:
        if at is not None:
            axes.axvline(at, **RULE)
            axes.annotate(f" {label}", (at, 0.98), xycoords=axes.get_xaxis_transform(), va="top", size="small")
    labels = list(dict.fromkeys(label for *_, label in guides.regions))
    for start, end, label in guides.regions:
        axes.axvspan(start, end, color=PALETTE[(1 + labels.index(label)) % len(PALETTE)], alpha=0.2, label=label)


def set_up(axes: Axes, name: str, guide: Any) -> None:
    axes.set(**{f"{name}label": guide.label})
    if guide.log:
        getattr(axes, f"set_{name}scale")("log", nonpositive="mask")
    if guide.min is not None or guide.max is not None:
        axes.set(**{f"{name}lim": (guide.min, guide.max)})
    if guide.categories:
        axis: Axis = getattr(axes, f"{name}axis")
        step = -(-len(guide.categories) // 40)
        axis.set_ticks(range(0, len(guide.categories), step), guide.categories[::step], parse_math=False)


def drawn(described: Any) -> Figure:
    guides = described.guides
    # Labels may come from the user's files, and a `$` in them is no formula.
    with rc_context({"text.parse_math": False}):
        height = min(max(3.6, 0.2 * len(guides.y.categories)), 9)
        figure, axes = pyplot.subplots(figsize=(9, height), layout="constrained")
        axes.set_title(described.title)
        if described.heat_map:
            draw_heat_map(axes, described.heat_map, bool(guides.y.categories))
        bars = [series for series in described.series if series.style.shape == "bars"]
        turns = itertools.count()
        for series in described.series:
            colour: Any = next(turns) if series.style.colour is None else series.style.colour
            draw_series(axes, series, COLOURS.get(colour) or PALETTE[colour % len(PALETTE)], bars)
        draw_guides(axes, guides)
        handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        if 1 < len(handles) <= MOST_LEGEND_ENTRIES:
            axes.legend(handles.values(), handles.keys(), loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    for name in "xy":
        set_up(axes, name, guides[name])
    for text in (axes.xaxis.label, axes.yaxis.label):
        text.set_parse_math(False)
    return figure


class Figures(Mapping[str, Figure]):
    """Figures by their titles, each drawn when it is asked for."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.described = described

    def __getitem__(self, title: str) -> Figure:
        return drawn(self.described[title])

    def __contains__(self, title: object) -> bool:
        return title in self.described

    def __iter__(self) -> Iterator[str]:
        return iter(self.described)

    def __len__(self) -> int:
        return len(self.described)

    def __repr__(self) -> str:
        return f"Figures({list(self)})"
