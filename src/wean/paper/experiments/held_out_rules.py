"""Figure 6: rules that training shows but never needs are not learned."""

from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field

from wean.paper.experiments.arms import build_samples, score_without_rules, train_arm
from wean.paper.experiments.study import Study, StudySettings
from wean.runs.sweep import Cell
from wean.setting_types import Counts
lazy from wean.paper.mlt.samples import SPARED, TEST
lazy from wean.paper.plots import plot_bars

NAME = "held-out-rules"
KINDS = ("rules that training needed", "rules that it only showed")


class HeldOutRulesSettings(StudySettings):
    panel = "Runs"

    sizes: Counts = Field((50_000,), description="Samples, each seen once.")


Scores = dict[str, list[float]]
"""For each level, the share of characters right on inputs of each of the KINDS."""


def reproduce(settings: HeldOutRulesSettings) -> list[tuple[Scores, Path]]:
    """The mean scores over the seeds, and their plot, for each size."""
    study = Study(settings)
    grid = product(settings.sizes, range(settings.seeds), range(1, study.recipe.task.depth + 1))
    cells = [
        {
            "arm": "anneal",
            "size": size,
            "lr": study.recipe.training["lr"],
            "seed": seed,
            "level": level,
        }
        for size, seed, level in grid
    ]
    list(study.run(NAME, partial(_run_cell, study), cells))
    return [_write_figure(study, size) for size in settings.sizes]


def _write_figure(study: Study, size: int) -> tuple[Scores, Path]:
    by_level: dict[int, list[dict[str, Any]]] = {}
    for record in study.records(NAME):
        if (cell := record["cell"])["size"] == size and cell["seed"] < study.settings.seeds:
            by_level.setdefault(cell["level"], []).append(record["figures"])
    scores = {
        f"level {level}": [
            fmean(run[kind]["characters"] for run in runs) for kind in ("needed", "only_shown")
        ]
        for level, runs in sorted(by_level.items())
    }
    file = study.sweep.directory / f"{NAME}_{size}.svg"
    task = study.recipe.task
    measure, chance = "characters right, with no rule shown", {"chance": 1 / task.alphabet}
    plot_bars(scores, KINDS, chance, f"{task}, {size:,} samples", measure, file)
    return scores, file


def _run_cell(study: Study, cell: Cell, out: Path) -> dict[str, Any]:
    run = train_arm(study.recipe, study.prepared(cell["seed"]), cell, out)
    samples = build_samples(study.recipe, cell)
    return {
        "needed": score_without_rules(study.recipe, run, samples.held_out(TEST)),
        "only_shown": score_without_rules(study.recipe, run, samples.held_out(SPARED)),
    }
