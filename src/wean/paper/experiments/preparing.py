"""Stage 1: teach a model to translate by whatever phrasebooks its prompt holds."""

from pydantic import Field

from wean.api.train import start_run
from wean.encoding.tokens import Encoder
from wean.errors import WeanError
from wean.paper.experiments.recipe import Recipe, RecipeSettings, choose_recipe
from wean.runs.config import overlay
from wean.runs.directory import Run
from wean.setting_types import NameOrPath
from wean.settings import PathLike
lazy from wean.models.load import Loaded
lazy from wean.objectives.base import LossFunction
lazy from wean.paper.mlt.layer_supervision import TracingEncoder, layer_losses
lazy from wean.paper.mlt.text import SteppingEncoder


class PrepareSettings(RecipeSettings):
    panel = "Training"

    out: NameOrPath = Field(description="The folder for the run. A stopped one is continued.")
    steps: int | None = Field(None, ge=1, description="Optimiser steps.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the weights and the samples.")


def prepare(settings: PrepareSettings) -> Run:
    recipe = choose_recipe(settings, settings.steps)
    if recipe.prepared:
        raise WeanError(f"{settings.model} has had stage 1 already.")
    return run_stage_one(recipe, settings.seed, settings.out)


def run_stage_one(recipe: Recipe, seed: int, out: PathLike) -> Run:
    """Every sample has phrasebooks of its own, so that none can be memorised."""
    samples = recipe.samples(seed, shows_unused_rules=True, fresh=True)
    training, loaded = overlay(recipe.training, recipe.stage_one), recipe.untrained(seed)
    given = {
        **training,
        "data": samples.training(training["steps"] * training["batch_size"]),
        "eval_data": samples.held_out(),
        "model": recipe.untrained_name,
        "out": out,
        "curriculum": "full",
        "seed": seed,
    }
    encoder, objective = _method(recipe, loaded)
    return start_run({**given, "objective": objective}, resume=True, encoder=encoder, loaded=loaded)


def _method(recipe: Recipe, loaded: Loaded) -> tuple[Encoder, LossFunction | None]:
    if recipe.compact:
        return TracingEncoder(loaded.model.config.vocabulary), layer_losses
    return SteppingEncoder(recipe.task, loaded.tokenizer), None
