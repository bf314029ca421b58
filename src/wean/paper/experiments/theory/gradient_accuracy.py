"""Figure 5: the more rules are dropped, the less the gradient says about each."""

import math
from itertools import product
from typing import Any

from pydantic import Field
lazy import numpy as np

from wean.errors import WeanError
from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Findings, Table, TheorySettings
from wean.setting_types import Counts
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory.gradient_accuracy import COLUMNS, TESTS, trial

NAME = "gradient-accuracy"
QUICK = {"batches": [1, 10], "levels": [5], "trials": 4}
MODELS = {"the paper's model": False, "the published plot's model": True}
LEVELS_BATCH = 10


class Settings(TheorySettings):
    panel = "Task"

    depth: int = Field(10, ge=1, description="d, the number of levels.")
    alphabet: int = Field(10, ge=2, description="n, the characters in each alphabet.")
    batches: Counts = Field((1, 3, 10, 30, 100), description="Inputs, in the left panel.")
    levels: Counts | None = Field(
        None, description="How many lose rules, in the right panel. Default: 2, 5 and all."
    )
    trials: int = Field(24, ge=2, description="Draws of the rules to drop, for each point.")


def reproduce(settings: Settings) -> Findings:
    if max(settings.levels or [1]) > settings.depth:
        raise WeanError(f"--levels may not go beyond --depth, which is {settings.depth}.")
    runs = common.measure(settings, NAME, _run, _cells(settings), _floats)
    tables: dict[str, Table] = {}
    panels = []
    for (model, published), left in product(MODELS.items(), (True, False)):
        title = f"{model}: {'level 1 only' if left else f'batch {LEVELS_BATCH}'}"
        series = {
            f"batch {batch}" if left else f"levels 1 to {run['levels']}": [
                (row["dropped"], row["mean"][n], row["error"][n]) for row in run["rows"]
            ]
            for run in runs
            if (run["published"], run["panel"] == "left") == (published, left)
            for n, batch in enumerate(run["batches"])
        }
        error = max(max(errors) for points in series.values() for *_, errors in points)
        tables[f"{title}. {' / '.join(TESTS)}, with standard errors up to {error:.3f}"] = [
            ["dropped", *series],
            *(
                [row[0][0], *("{:.2f} / {:.2f}".format(*means) for _, means, _ in row)]
                for row in zip(*series.values(), strict=True)
            ),
        ]
        lines = [
            Line("" if test else label, [(k, means[test]) for k, means, _ in points], n, bool(test))
            for n, (label, points) in enumerate(series.items())
            for test in range(len(TESTS))
        ]
        measure = "accuracy (dashed: by the mean test)"
        panels.append(
            Panel(title, "rules dropped from a level", measure, lines, {"ylim": (0, 1.04)})
        )
    plot_panels(panels, file := settings.plot(NAME), columns=2)
    return Findings(tables, [file])


def _cells(settings: Settings) -> list[dict[str, Any]]:
    shared: dict[str, Any] = {
        "depth": [settings.depth],
        "size": [settings.alphabet],
        "trials": [settings.trials],
        "published": list(MODELS.values()),
    }
    left = common.grid(**shared, panel=["left"], levels=[1], batches=[list(settings.batches)])
    levels = settings.levels or sorted({min(n, settings.depth) for n in (2, 5, settings.depth)})
    right = common.grid(**shared, panel=["right"], levels=levels, batches=[[LEVELS_BATCH]])
    return left + right


def _floats(depth: int, size: int, batches: list[int], **others: Any) -> float:
    return size**2 * ((depth + 5) * (COLUMNS + 3 * size**2) + 3 * max(batches) * size**2)


def _run(
    depth: int, size: int, trials: int, published: bool, panel: str, levels: int, batches: list[int]
) -> dict[str, Any]:
    rows, percents = [], range(1, 100, 10) if panel == "left" else range(10, 60, 10)
    for dropped in sorted({math.ceil(percent * size**2 / 100) for percent in percents}):
        tasks = (common.draw_task(depth, size, seed) for seed in range(trials))
        found_TB2 = np.stack(
            [
                trial(books, dropped, levels, batches, rng, as_published=published)
                for books, rng in tasks
            ]
        )
        mean, error = found_TB2.mean(axis=0), found_TB2.std(axis=0, ddof=1) / math.sqrt(trials)
        rows.append(
            {"dropped": dropped, "mean": mean.round(3).tolist(), "error": error.round(3).tolist()}
        )
    return {"rows": rows}
