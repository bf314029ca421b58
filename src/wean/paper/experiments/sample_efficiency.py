"""Figure 2: accuracy with no rule in the prompt, against the size of the data set."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from wean.paper.experiments.arms import ARMS, PAPER_ARMS, build_samples, score_without_rules
from wean.paper.experiments.study import FIGURE_2, GridSettings, Study
from wean.runs.sweep import Cell
lazy from wean.paper.mlt.samples import TEST
lazy from wean.paper.plots import plot_efficiency

SCORES = ("characters", "exact_match")

# Read from the paper's plot, by (d, n). They are Llama 3.2-3B's, on inputs of 20 to 40 characters.
PAPER = {
    (5, 8): {
        "anneal": {10_000: 0.13, 25_000: 0.20, 50_000: 1.0},
        "fixed": {50_000: 0.60, 100_000: 0.94, 250_000: 1.0},
        "none": {500_000: 0.14, 1_000_000: 0.76},
        "wrong": {500_000: 0.36},
    },
    (5, 10): {
        "anneal": {50_000: 0.10, 75_000: 1.0},
        "fixed": {100_000: 0.51, 250_000: 0.98},
        "none": {1_000_000: 0.10},
    },
}


def reproduce(settings: GridSettings) -> tuple[list[dict[str, Any]], Path]:
    """The points of the figure, and its file. They cover every run that the folder holds."""
    study = Study(settings)
    for _ in study.run(FIGURE_2, partial(_run_cell, study), settings.grid(study.recipe)):
        _write_figure(study)
    return _write_figure(study)


def best_points(records: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """For each arm and size, the test scores at the learning rate that did best on validation."""
    runs: dict[tuple[str, int], dict[float, dict[int, Any]]] = {}
    for record in records:
        cell = record["cell"]
        by_seed = runs.setdefault((cell["arm"], cell["size"]), {}).setdefault(cell["lr"], {})
        by_seed[cell["seed"]] = record["figures"]
    for arm, size in sorted(runs, key=lambda point: (list(ARMS).index(point[0]), point[1])):
        by_lr = runs[arm, size]
        # Rates are compared on the seeds that all of them have run.
        common = set.intersection(*map(set, by_lr.values()))
        losses = {
            lr: fmean(by_seed[seed]["validation"]["loss"] for seed in common or by_seed)
            for lr, by_seed in by_lr.items()
        }
        lr = min(losses, key=losses.__getitem__)
        seeds = sorted(by_lr[lr])
        scores = {name: [by_lr[lr][seed]["test"][name] for seed in seeds] for name in SCORES}
        yield {"arm": arm, "size": size, "lr": lr, "lrs": sorted(by_lr), "seeds": seeds, **scores}


def _run_cell(study: Study, cell: Cell, out: Path) -> dict[str, Any]:
    run = study.tuned(cell)
    return {
        "validation": run.result["after"]["without_context"],
        "test": score_without_rules(
            study.recipe, run, build_samples(study.recipe, cell).held_out(TEST)
        ),
        "device": run.result["device"],
    }


def _write_figure(study: Study) -> tuple[list[dict[str, Any]], Path]:
    points, task = list(best_points(study.records(FIGURE_2))), study.recipe.task
    file = study.sweep.directory / f"{FIGURE_2}.svg"
    paper = PAPER.get((task.depth, task.alphabet), {})
    plot_efficiency(points, paper, PAPER_ARMS, str(task), 1 / task.alphabet, file)
    return points, file
