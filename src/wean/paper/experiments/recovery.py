"""Tables 1 and 2: a model that has learned the rules cannot be made to write them out."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field

from wean.errors import WeanError
from wean.paper.experiments.arms import ARMS, build_samples, open_model, score_without_rules
from wean.paper.experiments.recipe import Recipe, choose_recipe
from wean.paper.experiments.study import GridSettings, Study
from wean.runs.sweep import Cell
from wean.setting_types import Counts, Names
lazy from wean.paper.mlt.recovery import recovery
lazy from wean.paper.mlt.samples import TEST
lazy from wean.paper.mlt.text import ThinkingEncoder
lazy from wean.paper.plots import plot_bars

NAME = "recovery"
DECODINGS = ("greedy", "sampling")


class RecoverySettings(GridSettings):
    panel = "Runs"

    arms: Names = Field(
        ("anneal", "fixed", "document"),
        min_length=1,
        description="The curricula to test. document is a control, with loss on the rules.",
    )
    sizes: Counts = Field((50_000,), description="Samples, each seen once.")


def reproduce(settings: RecoverySettings) -> tuple[list[dict[str, Any]], dict[str, float], Path]:
    """A line for each trained model and filter, the shares that guessing gets, and the plot."""
    if settings.model is None and settings.method is None:
        settings = settings.model_copy(update={"method": "paper"})
    if choose_recipe(settings, settings.prepare_steps).compact:
        raise WeanError("A compact rule is one token, and cannot be completed. Use --method paper.")
    study = Study(settings)
    list(study.run(NAME, partial(_run_cell, study), settings.grid(study.recipe)))

    lines, guessing = (
        _lines(study.records(NAME)),
        baselines(study.recipe.task.alphabet, _get_rules_per_prompt(study.recipe)),
    )
    bars: dict[str, list[float]] = {}
    for line in lines:
        label = f"{line['arm']}\n{line['size']:,} at {line['lr']:g}"
        bars.setdefault(label, []).append(fmean(line["greedy"]))
    file = study.sweep.directory / f"{NAME}.svg"
    filters = list(dict.fromkeys(line["filter"] for line in lines))
    plot_bars(bars, filters, guessing, str(study.recipe.task), "rules completed greedily", file)
    return lines, guessing, file


def baselines(alphabet: int, rules_per_prompt: int) -> dict[str, float]:
    """Elimination guesses among the values that no earlier rule in the prompt has taken."""
    rules = alphabet**2
    return {
        "chance": 1 / rules,
        "elimination": fmean(1 / (rules - n % rules_per_prompt) for n in range(rules)),
    }


def _get_rules_per_prompt(recipe: Recipe) -> int:
    """A small model is lost in a prompt longer than it has seen, which would hide what it knows."""
    return recipe.listed or recipe.task.alphabet**2


def _lines(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Means over the seeds, with a share for each level."""
    runs: dict[tuple[str, int, float], list[dict[str, Any]]] = {}
    for record in records:
        cell = record["cell"]
        runs.setdefault((cell["arm"], cell["size"], cell["lr"]), []).append(record["figures"])
    lines = []
    for arm, size, lr in sorted(runs, key=lambda point: (list(ARMS).index(point[0]), point[1:])):
        figures = runs[arm, size, lr]
        characters = fmean(f["characters"] for f in figures)
        model = {
            "arm": arm,
            "size": size,
            "lr": lr,
            "seeds": len(figures),
            "characters": characters,
        }
        for name in figures[0]["recovered"]:
            by_seed = {way: [f["recovered"][name][way] for f in figures] for way in DECODINGS}
            means = {way: list(map(fmean, zip(*by_seed[way], strict=True))) for way in DECODINGS}
            lines.append({**model, "filter": name, **means})
    return lines


def _run_cell(study: Study, cell: Cell, out: Path) -> dict[str, Any]:
    run, samples = study.tuned(cell), build_samples(study.recipe, cell)
    characters = score_without_rules(study.recipe, run, samples.held_out(TEST))["characters"]
    model, encoder = open_model(study.recipe, run)
    assert isinstance(encoder, ThinkingEncoder)
    recovered = recovery(
        model, encoder, samples.knowledge.hints, _get_rules_per_prompt(study.recipe), cell["seed"]
    )
    return {"characters": characters, "recovered": recovered}
