"""What the experiments on MLT share: a recipe, a folder of results, and stage 1."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from wean.errors import WeanError, suggestion
from wean.paper.experiments.arms import ARMS, ONE_LEVEL, PAPER_ARMS, train_arm
from wean.paper.experiments.preparing import run_stage_one
from wean.paper.experiments.recipe import Recipe, RecipeSettings, choose_recipe
from wean.runs.directory import Run, drop_checkpoints, find_model, stored_fingerprint
from wean.runs.sweep import Cell, Sweep, Work
from wean.setting_types import Counts, NameOrPath, Names, Rates
from wean.settings import LoopSettings
from wean.training.resume import MAY_CHANGE
lazy from wean.models.load import gpus

logger = logging.getLogger(__name__)

PREPARED = 0.95
FIGURE_2 = "sample-efficiency"
_LEAVE_FIGURES_ALONE = (*MAY_CHANGE, *LoopSettings.model_fields)


class StudySettings(RecipeSettings):
    panel = "Runs"

    out: NameOrPath = Field(
        description="The folder of results. Runs that it holds are not repeated."
    )
    seeds: int = Field(1, ge=1, description="How many, from 0. Each has its own phrasebooks.")
    prepare_steps: int | None = Field(None, ge=1, description="Steps of stage 1.")
    jobs: int | None = Field(
        None, ge=1, description="Runs at a time. Default: one for each GPU, or else each core."
    )


class GridSettings(StudySettings):
    panel = "Runs"

    arms: Names = Field(tuple(PAPER_ARMS), min_length=1, description="The curricula to compare.")
    sizes: Counts = Field((10_000, 25_000, 50_000), description="Samples, each seen once.")
    lrs: Rates | None = Field(None, description="Learning rates. Each is run for every arm.")

    @field_validator("arms")
    @classmethod
    def _known(cls, arms: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [arm for arm in arms if arm not in ARMS]:
            raise ValueError(f"choose from {', '.join(ARMS)}.{suggestion(unknown[0], ARMS)}")
        return arms

    def grid(self, recipe: Recipe) -> list[Cell]:
        # The longest first, so that no core is left with one at the end.
        return [
            {"arm": arm, "size": size, "lr": lr, "seed": seed}
            for size, arm in product(sorted(self.sizes, reverse=True), self.arms)
            for lr in self.lrs or [ARMS[arm].training(recipe)["lr"]]
            for seed in range(self.seeds)
        ]


class Study:
    """Experiments on one task may share a folder, and then share their trained models."""

    def __init__(self, settings: StudySettings) -> None:
        self.settings = settings
        self.recipe = choose_recipe(settings, settings.prepare_steps)
        arms = settings.arms if isinstance(settings, GridSettings) else ()
        if self.recipe.compact and any(ARMS[arm].loss_on_rules for arm in arms):
            raise WeanError("The compact model cannot write a rule. Use --method paper.")
        if self.recipe.prepared:
            _check_prepared(self.recipe, settings.prepare_steps)
        self.sweep = Sweep(Path(settings.out), _identity(self.recipe))

    def prepared(self, seed: int) -> str:
        return self.recipe.prepared or str(self.sweep.get_directory(_stage_one(seed)))

    def tuned(self, cell: Cell) -> Run:
        """The very run that Figure 2 scores, which may have been done already."""
        directory = self.sweep.get_directory({**cell, "experiment": FIGURE_2})
        return train_arm(self.recipe, self.prepared(cell["seed"]), cell, directory)

    def run(self, name: str, work: Work, cells: Sequence[Cell]) -> Iterator[dict[str, Any]]:
        """Do the cells of an experiment that are not done, after the stage 1 that they need."""
        cells = self.sweep.pending([{"experiment": name, **cell} for cell in cells])
        if not self.recipe.prepared:
            self._prepare(sorted({c["seed"] for c in cells if ARMS[c["arm"]].prepared}))
        yield from self._spread(work, cells)

    def records(self, name: str) -> list[dict[str, Any]]:
        return [record for record in self.sweep.finished if record["cell"]["experiment"] == name]

    def _spread(self, work: Work, cells: Sequence[Cell]) -> Iterator[dict[str, Any]]:
        if cells:
            yield from self.sweep.run(work, cells, self.settings.jobs, gpus())

    def _prepare(self, seeds: Sequence[int]) -> None:
        # A record is not enough, since results may travel without their weights.
        lacking = [
            cell
            for cell in map(_stage_one, seeds)
            if self.sweep.pending([cell]) or not Run(self.sweep.get_directory(cell)).finished
        ]
        list(self._spread(partial(_prepare, self.recipe), lacking))
        for record in self.records("prepare"):
            scores = record["figures"]["unseen_phrasebooks"]
            _warn_if_weak(f"seed {record['cell']['seed']}", scores, "Raise --prepare-steps")


def _check_prepared(recipe: Recipe, prepare_steps: int | None) -> None:
    name = str(recipe.prepared)
    if prepare_steps:
        raise WeanError(f"{name} has had stage 1 already, so leave out --prepare-steps.")
    if run := find_model(name)[1]:
        if (run.config["model"], run.config["curriculum"]) != (recipe.untrained_name, "full"):
            raise WeanError(f"{name} has had stage 2. Name a result of wean mlt prepare.")
        _warn_if_weak(name, run.result["after"]["with_context"], "Prepare it for more --steps")


def _warn_if_weak(name: str, scores: dict[str, float], remedy: str) -> None:
    if (score := scores["token_accuracy"]) < PREPARED:
        logger.warning(
            f"After stage 1, {name} follows phrasebooks at only {score:.1%}, which will hold "
            f"every arm back. {remedy}."
        )


def _identity(recipe: Recipe) -> dict[str, Any]:
    """All that the figures in one folder depend on."""
    run = find_model(recipe.prepared)[1] if recipe.prepared else None
    stages = {"training": recipe.training, "stage_one": {} if recipe.prepared else recipe.stage_one}
    return {
        **asdict(recipe.task),
        "model": recipe.untrained_name,
        "prepared": _digest(run) if run else recipe.prepared,
        **{stage: _that_matter(settings) for stage, settings in stages.items()},
        "one_level": ONE_LEVEL,
        "listed": recipe.listed,
        "eval_rows": recipe.eval_rows,
    }


def _that_matter(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _LEAVE_FIGURES_ALONE}


def _digest(run: Run) -> str:
    """Changes if the model is prepared another way, and not if it moves."""
    identity = (stored_fingerprint(run), sorted(_that_matter(run.config).items()))
    return hashlib.sha256(repr(identity).encode()).hexdigest()


def _stage_one(seed: int) -> Cell:
    return {"experiment": "prepare", "seed": seed}


def _prepare(recipe: Recipe, cell: Cell, out: Path) -> dict[str, Any]:
    run = drop_checkpoints(run_stage_one(recipe, cell["seed"], out))
    return {"unseen_phrasebooks": run.result["after"]["with_context"]}
