"""The plots of a run and of a comparison, as SVG."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import EngFormatter, NullLocator

from wean.runs.comparison import KEEP_THEIR_HINTS
from wean.runs.scores import CONDITIONS, LABELS

Records = Sequence[Mapping[str, Any]]

# Told apart by dashes too, for those who do not see the colours.
_LINES: dict[str, dict[str, Any]] = {
    "with_context": {"color": "#d97706", "linestyle": "--", "marker": "s", "markersize": 4},
    "without_context": {"color": "#1d4ed8", "marker": "o", "markersize": 4},
}
_CHECKS = "score on held-out rows"
_TRAINING = {"color": "#475569", "linewidth": 1}

_MARKERS = "osD^vPX"
# What XML cannot hold, and what would reorder the text around it.
_UNPRINTABLE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def plot_run(records: Records, metric: str) -> str:
    """Held-out scores, loss and dropout rate, one above the other on the same steps."""
    evaluated = [record for record in records if CONDITIONS[0] in record]
    trained = [record for record in records if "loss" in record]
    checks = [record for record in records if "check" in record]
    scores = [metric, "token_accuracy"] if evaluated else [_CHECKS] * bool(checks)
    figure = Figure(figsize=(8, 1.9 * (len(scores) + 2)), layout="constrained")
    panels = dict(
        zip(
            [*scores, "loss", "dropout_rate"],
            figure.subplots(len(scores) + 2, sharex=True, squeeze=False)[:, 0],
            strict=True,
        )
    )
    for name, axes in panels.items():
        if name not in scores:
            steps, values = ([record[key] for record in trained] for key in ("step", name))
            axes.plot(steps, values, label="training", **_TRAINING)
        for condition in CONDITIONS if evaluated and name != "dropout_rate" else ():
            steps = [record["step"] for record in evaluated]
            values = [record[condition][name] for record in evaluated]
            axes.plot(steps, values, label=f"held out, {LABELS[condition]}", **_LINES[condition])
        if name == _CHECKS:
            _plot_checks(axes, checks)
        if name != "loss" and axes.dataLim.y0 >= 0 and axes.dataLim.y1 <= 1:
            axes.set_ylim(-0.04, 1.04)
        axes.set_title(name.replace("_", " "), loc="left", fontsize=11)
        axes.grid(alpha=0.25)
    # The first steps would flatten the rest of a linear plot, and a loss may reach zero.
    if (losses := panels["loss"].dataLim).y1 > 20 * max(losses.y0, 0.1):
        panels["loss"].set_yscale("symlog", linthresh=0.1)
    panels["loss"].yaxis.set_major_formatter("{x:g}")
    panels["dropout_rate"].set_xlabel("step")
    panels["dropout_rate"].locator_params(axis="x", integer=True)
    handles, labels = panels["loss"].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=3, frameon=False)
    return to_svg(figure)


def _plot_checks(axes: Axes, records: Records) -> None:
    """Plot each suite of `teach`, which shows the hints in the phase read and not in wean."""
    scores: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for record in records:
        condition = CONDITIONS[record["check"]["phase"] != "read"]
        for suite, score in record["check"].items():
            if suite != "phase":
                scores[suite, condition][record["step"]] = score
    markers = dict(zip(dict.fromkeys(suite for suite, _ in scores), cycle(_MARKERS)))
    for (suite, condition), score_by_step in scores.items():
        label = f"{suite.replace('_', '-')}, {LABELS[condition]}"
        style = {**_LINES[condition], "marker": markers[suite]}
        axes.plot(list(score_by_step), list(score_by_step.values()), label=label, **style)
    axes.legend(frameon=False, fontsize=9)


def series(index: int) -> dict[str, str]:
    """Told apart by shape too, for those who do not see the colours."""
    return {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)]}


def tick_at(axes: Axes, sizes: Collection[int]) -> None:
    axes.set_xticks(sorted(sizes), map(EngFormatter(sep=""), sorted(sizes)))
    axes.xaxis.set_minor_locator(NullLocator())


def to_svg(figure: Figure) -> str:
    """The same every time, and with text that stays text."""
    for axes in figure.axes:
        if not axes.images:
            axes.spines[["top", "right"]].set_visible(False)
    for text in figure.findobj(Text):
        text.set_text(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.get_text()))
    svg = io.StringIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "wean"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw the text.
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return "<svg" + svg.getvalue().partition("<svg")[2]


def plot_comparison(points: Sequence[Mapping[str, Any]], metric: str) -> str:
    """A line is the mean over the seeds, and a bar their range."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_rows, by_compute = panels = figure.subplots(1, 2, sharey=True)
    for index, arm in enumerate(dict.fromkeys(point["arm"] for point in points)):
        arm_points = [point for point in points if point["arm"] == arm]
        means = [point["score"]["mean"] for point in arm_points]
        spread = [
            [abs(end(point["by_seed"]) - point["score"]["mean"]) for point in arm_points]
            for end in (min, max)
        ]
        hinted = arm in KEEP_THEIR_HINTS
        style = {**series(index), "linestyle": "--" if hinted else "-"}
        style["label"] = arm + ", with hints" * hinted
        for axes, along in ((by_rows, "size"), (by_compute, "flops")):
            if arm_points[0]["size"]:
                axes.errorbar([p[along] for p in arm_points], means, spread, capsize=2, **style)
            else:
                axes.axhline(means[0], **style | {"marker": ""})
    sizes = {point["size"] for point in points} - {0}
    for axes, label in zip(panels, ("training rows", "FLOPs of training"), strict=True):
        axes.set_xlabel(label)
    by_compute.set_xlim(left=0)
    by_compute.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_rows.set_xscale("log" if sizes else "linear")
    tick_at(by_rows, sizes)
    by_rows.set_ylabel(metric.replace("_", " "))
    figure.legend(*by_rows.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return to_svg(figure)
