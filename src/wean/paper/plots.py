"""The figures of the paper's experiments."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from wean.runs.atomic import write_text
from wean.runs.plots import series, tick_at, to_svg

MAX_COLUMNS = 3
MAX_MARKERS = 25

MAX_HEAT_MAPS_PER_ROW = 5


def plot_bars(
    groups: Mapping[str, Sequence[float]],
    kinds: Sequence[str],
    baselines: Mapping[str, float],
    title: str,
    measure: str,
    file: Path,
) -> None:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(kinds)
    for index, kind in enumerate(kinds):
        positions = [n + (index + 0.5) * width - 0.4 for n in range(len(groups))]
        axes.bar(positions, [values[index] for values in groups.values()], width, label=kind)
    for (name, height), line in zip(baselines.items(), cycle(["-", "--"])):
        axes.axhline(height, color="grey", linewidth=0.8, linestyle=line, label=name)
    axes.set_xticks(range(len(groups)), list(groups))
    axes.set(ylim=(0, 1.04), ylabel=measure, title=title)
    figure.legend(loc="outside lower center", ncols=len(kinds) + len(baselines), frameon=False)
    write_text(file, to_svg(figure))


@dataclass(frozen=True)
class Line:
    label: str
    points: Sequence[tuple[float, float]]
    colour: int | None = None
    """Lines that belong together may share one. Default: its place in the panel."""
    dashed: bool = False
    crosses: bool = False
    """Draws the points alone, as crosses."""


@dataclass(frozen=True)
class Panel:
    title: str
    x: str
    y: str
    lines: Sequence[Line]
    axes: dict[str, Any] = field(default_factory=dict)
    """As in `{"yscale": "log"}`."""


def plot_panels(panels: Sequence[Panel], file: Path, columns: int = MAX_COLUMNS) -> None:
    columns = min(len(panels), columns)
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(4.2 * columns, 6), 3.5 * rows), layout="constrained")
    for panel_number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, panel_number)
        for index, line in enumerate(panel.lines):
            if line.points:
                axes.plot(*zip(*line.points, strict=True), label=line.label, **_style(line, index))
        if all(isinstance(x, int) for line in panel.lines for x, _ in line.points):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set(xlabel=panel.x, ylabel=panel.y, **panel.axes)
        axes.set_title(panel.title, fontsize=10)
        if axes.lines:
            axes.legend(frameon=False, fontsize=7)
    write_text(file, to_svg(figure))


def _style(line: Line, index: int) -> dict[str, Any]:
    if line.crosses:
        return {"color": "black", "marker": "x", "linestyle": "none", "markersize": 8}
    marked = len(line.points) <= MAX_MARKERS and not line.dashed
    return {
        "color": f"C{index if line.colour is None else line.colour}",
        "linestyle": "--" if line.dashed else "-",
        "marker": "." if marked else "",
    }


def plot_efficiency(
    points: Sequence[Mapping[str, Any]],
    paper: Mapping[str, Mapping[int, float]],
    papers_arms: Collection[str],
    title: str,
    chance: float,
    file: Path,
) -> None:
    """A line is the mean over seeds, and its band their range."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    ticks = {point["size"] for point in points}
    for index, arm in enumerate(dict.fromkeys([*(point["arm"] for point in points), *paper])):
        style: dict[str, Any] = series(index)
        if ours := {p["size"]: p["characters"] for p in points if p["arm"] == arm}:
            mean, low, high = ([f(seeds) for seeds in ours.values()] for f in (fmean, min, max))
            label = arm if arm in papers_arms else f"{arm} (not the paper's)"
            axes.plot(list(ours), mean, label=label, **style)
            axes.fill_between(list(ours), low, high, color=style["color"], alpha=0.15, linewidth=0)
        if theirs := paper.get(arm):
            ticks.update(theirs)
            style |= {"linestyle": ":", "fillstyle": "none", "markersize": 9, "alpha": 0.7}
            axes.plot(list(theirs), list(theirs.values()), label=f"{arm}, paper", **style)
    axes.axhline(chance, color="grey", linewidth=0.8, zorder=0, label="chance")
    axes.set(xscale="log", ylim=(0, 1.04), xlabel="samples, each seen once", title=title)
    axes.set_ylabel("characters right, with no rule in the prompt")
    tick_at(axes, ticks)
    figure.legend(loc="outside right center", frameon=False)
    write_text(file, to_svg(figure))


def plot_matrices(rows: Mapping[str, Mapping[str, Any]], title: str, file: Path) -> None:
    """`rows` maps a row's name to its matrices, by name. Their entries are from 0 to 1."""
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(2.4 * columns, 2.4 * len(rows) + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), columns, squeeze=False)
    for row_axes, (row, matrices) in zip(grid, rows.items(), strict=True):
        for axes, (name, matrix) in zip(row_axes, matrices.items(), strict=False):
            axes.imshow(matrix, cmap="Greys", vmin=0, vmax=1, interpolation="none")
            axes.set(xticks=[], yticks=[])
            axes.set_title(f"{name}, {row}", fontsize=9)
    figure.suptitle(title)
    write_text(file, to_svg(figure))


def plot_layers(grids: Mapping[str, Any], file: Path, title: str = "") -> None:
    labels = ("tokens before the end", "layer", "movement under false hints")
    _plot(grids, labels, file, title, counts_back=True)


def plot_stitching(found: Mapping[str, Any], file: Path, title: str = "") -> None:
    grids = {group: scores["ranges"] for group, scores in found.items()}
    labels = ("last layer", "first layer", "accuracy without the group")
    _plot(grids, labels, file, title, counts_back=False)


def _plot(
    grids: Mapping[str, Any], labels: tuple[str, ...], file: Path, title: str, *, counts_back: bool
) -> None:
    arrays = {group: np.array(grid, dtype=float) for group, grid in grids.items()}
    columns = min(len(arrays), MAX_HEAT_MAPS_PER_ROW)
    rows = math.ceil(len(arrays) / columns)
    figure = Figure(figsize=(2.3 * columns + 1.2, 2.6 * rows), layout="constrained")
    highest = max(1, *(np.nanmax(array) for array in arrays.values()))
    for index, (group, array) in enumerate(arrays.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        height, width = array.shape
        left, right = (width - 0.5, -0.5) if counts_back else (0.5, width + 0.5)
        image = axes.imshow(
            array,
            origin="lower",
            aspect="auto",
            interpolation="none",
            extent=(left, right, 0.5, height + 0.5),
            vmin=0,
            vmax=highest,
        )
        axes.set_title(group, fontsize=10, parse_math=False)
        axes.set(xlabel=labels[0], ylabel="" if index % columns else labels[1])
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, integer=True))
    figure.colorbar(image, ax=figure.axes, label=labels[2])
    figure.suptitle(title)
    write_text(file, to_svg(figure))
