"""Figures 11 and 12: gradient descent learns a deep surrogate if it drops one rule at a time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field
lazy import numpy as np

from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
from wean.setting_types import Counts
lazy from wean.paper.mlt.task import Phrasebooks
lazy from wean.paper.plots import Line, Panel, plot_matrices, plot_panels
lazy from wean.paper.theory.coverage import rules_covered
lazy from wean.paper.theory.descent import (
    LEARNING_RATE,
    exact_step,
    first_weights,
    learned,
    output_accuracy,
)
lazy from wean.paper.theory.rules import Floats
lazy from wean.paper.theory.sparse import SparseDescent, require_shallow

NAME = "surrogate-descent"
QUICK = {"depth": [4], "alphabet": [5]}
ARMS = LAYERWISE, WHOLE, UNAIDED = ("Algorithm 3", "Algorithm 4", "no context")
MEASURES = ("by argmax", "strictly")
_SHADES = 9


class Settings(TheorySettings):
    panel = "Task"

    depth: Counts = common.depths(5, 10, 20)
    alphabet: Alphabets = common.alphabets(10)
    seeds: int = common.seeds(1)
    sweeps: int = Field(30, ge=1, description="The most times to drop every rule in turn.")


def reproduce(settings: Settings) -> Findings:
    require_shallow(max(settings.depth))
    cells = common.grid(
        depth=sorted(settings.depth, reverse=True),  # The longest first.
        size=settings.alphabet,
        seed=range(settings.seeds),
        sweeps=[settings.sweeps],
    )
    runs = sorted(
        common.measure(settings, NAME, run_descents, cells, floats), key=lambda r: r["depth"]
    )
    table: Table = [["task", "seed", "descent", "steps", *MEASURES, "new characters right"]]
    panels = []
    for run in runs:
        lines = []
        for colour, (arm, curve) in enumerate(run["curves"].items()):
            shares = (*(curve[name][-1] for name in MEASURES), run["outputs"][arm])
            last = (f"{share:.3f}" for share in shares)
            table.append([common.title(run), run["seed"], arm, f"{curve['steps'][-1]:,}", *last])
            for name in MEASURES:
                points = list(zip(curve["steps"], curve[name], strict=True))
                lines.append(Line(f"{arm}, {name}", points, colour, dashed=name == MEASURES[0]))
        title = f"{common.title(run)}, seed {run['seed']}"
        panels.append(Panel(title, "steps", "share of rules learned", lines))
    plot_panels(panels, file := settings.plot(NAME))
    tables = {"The share of rules learned, when all were or the steps ran out": table}
    return Findings(tables, [file, *_draw_levels(settings, runs[len(runs) // 2])])


def _draw_levels(settings: Settings, run: dict[str, Any]) -> list[Path]:
    """Figure 12."""
    title, curve = f"Algorithm 4 on {common.title(run)}", run["curves"][WHOLE]
    lines = [
        Line(f"level {level}", list(zip(curve["steps"], shares, strict=True)))
        for level, shares in run["levels"].items()
    ]
    files = [settings.plot(f"{NAME}_{part}") for part in ("levels", "weights")]
    plot_panels([Panel(title, "steps", "share of rules learned, strictly", lines)], files[0])
    one_hot = np.eye(run["size"] ** 2)
    rows = {
        f"level {level}": {
            "W": np.array([list(map(int, row)) for row in found["shades"]]) / _SHADES,
            "HardMax(W)": one_hot[:, found["argmax"]],
            "the rules": one_hot[:, found["true"]],
        }
        for level, found in run["weights"].items()
    }
    plot_matrices(rows, title, files[1])
    return files


def floats(depth: int, size: int, **others: Any) -> float:
    return (depth + 5) * size**2 * (10 * size**2 + 2 * _columns(size))


def _columns(size: int) -> int:
    return 10 * size**2  # The authors' 1,000, at n = 10.


def run_descents(depth: int, size: int, seed: int, sweeps: int) -> dict[str, Any]:
    books, rng = common.draw_task(depth, size, seed)
    input_L = rng.integers(size, size=2 * _columns(size))
    while not rules_covered(books, input_L).all():
        input_L = rng.integers(size, size=len(input_L))
    # From zero, the descent with no context could not tell keys apart. This start gives it a
    # chance. Every rule is soft there, so it takes the exact form, in the authors' float32.
    unaided_DPP: Any = first_weights(books, rng).astype("float32")
    weights = dict(
        zip(ARMS, (first_weights(books), first_weights(books), unaided_DPP), strict=True)
    )
    curves, by_level = {}, {}
    for arm, layerwise in ((LAYERWISE, True), (WHOLE, False)):
        descent = SparseDescent(books, input_L, weights[arm])
        run = partial(descent.run, lr=LEARNING_RATE, layerwise=layerwise)
        curves[arm], by_level[arm] = _follow(books, weights[arm], run, sweeps * depth * size**2)
    curves[UNAIDED], _ = _follow(
        books,
        unaided_DPP,
        lambda steps: [exact_step(books, input_L, unaided_DPP, None) for _ in steps],
        max(curve["steps"][-1] for curve in curves.values()),
    )
    test_L = rng.integers(size, size=len(input_L))
    return {
        "curves": curves,
        "outputs": {arm: output_accuracy(books, weights[arm], test_L) for arm in ARMS},
        "levels": {n + 1: [shares[n] for shares in by_level[WHOLE]] for n in range(0, depth, 2)},
        "weights": {
            n + 1: _picture(books, weights[WHOLE], n) for n in sorted({0, depth // 2, depth - 1})
        },
    }


def _follow(
    books: Phrasebooks, weights_DPP: Floats, run: Callable[[range], object], max_steps: int
) -> tuple[dict[str, Any], list[list[float]]]:
    """The curve of each measure, and the strict one level by level. It ends once all is learned."""
    stride, found = books.size**2, [learned(books, weights_DPP)]
    for start in range(0, max_steps, stride):
        run(range(start, start + stride))
        found.append(learned(books, weights_DPP))
        if found[-1].strictly_D.min() == 1:
            break
    means = {name: [round(fmean(f[n]), 4) for f in found] for n, name in enumerate(MEASURES)}
    curve = {"steps": list(range(0, stride * len(found), stride)), **means}
    return curve, [shares.strictly_D.round(2).tolist() for shares in found]


def _picture(books: Phrasebooks, weights_DPP: Floats, level: int) -> dict[str, Any]:
    """A digit for each weight keeps the file of results small."""
    shades_PP = (_SHADES * weights_DPP[level]).round().astype(int)
    return {
        "shades": ["".join(map(str, row)) for row in shades_PP],
        "argmax": weights_DPP[level].argmax(axis=0).tolist(),
        "true": books.values_DP[level].tolist(),
    }
