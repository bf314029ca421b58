"""Stage 2 on MLT: one epoch on one set of phrasebooks, under each of the paper's curricula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wean.api.evaluate import evaluate
from wean.api.train import start_run
from wean.data.example import Example
from wean.encoding.tokens import Encoder
from wean.paper.experiments.recipe import Recipe
from wean.runs.directory import Run, drop_checkpoints, find_model
from wean.runs.sweep import Cell
from wean.settings import EvaluateSettings
lazy from wean.models.encoding import Encoding
lazy from wean.models.load import load_config, load_to_run, load_tokenizer
lazy from wean.paper.mlt.samples import Samples
lazy from wean.paper.mlt.scoring import character_accuracy
lazy from wean.paper.mlt.text import RecitingEncoder

# Half of the rows drop rules from one level only (Appendix B.5).
ONE_LEVEL = 0.5


@dataclass(frozen=True)
class Arm:
    curriculum: str
    shows_unused_rules: bool = False
    prepared: bool = True
    loss_on_rules: bool = False
    one_level: float = ONE_LEVEL
    objective: str | None = None
    on_compact_model: Mapping[str, Any] = field(default_factory=dict)
    """Settings of its own, in place of the recipe's."""

    def training(self, recipe: Recipe) -> dict[str, Any]:
        return {**recipe.training, **(self.on_compact_model if recipe.compact else {})}


PAPER_ARMS = {
    "anneal": Arm("anneal", shows_unused_rules=True),
    "fixed": Arm("fixed"),
    "none": Arm("none"),
    "full": Arm("full"),
    "wrong": Arm("wrong", shows_unused_rules=True),
    "no-icl": Arm("anneal", shows_unused_rules=True, prepared=False),
}
ARMS = {
    **PAPER_ARMS,
    "document": Arm("full", shows_unused_rules=True, loss_on_rules=True),
    "paced": Arm("paced", shows_unused_rules=True, one_level=1),
    # Its teacher is the model after stage 1. Every row says much, so it takes many small steps.
    "match": Arm(
        "none",
        shows_unused_rules=True,
        objective="match",
        on_compact_model={
            "batch_size": 4,
            "lr": 5e-3,
            "lr_schedule": "trapezoid",
            "match_weight": 100,
        },
    ),
}


def build_samples(recipe: Recipe, cell: Cell) -> Samples:
    shows = ARMS[cell["arm"]].shows_unused_rules
    return recipe.samples(cell["seed"], shows_unused_rules=shows, sparing_level=cell.get("level"))


def train_arm(recipe: Recipe, prepared: str, cell: Cell, out: Path) -> Run:
    """`cell` has an `arm`, a `size`, an `lr` and a `seed`. A finished run is not repeated."""
    arm, samples = ARMS[cell["arm"]], build_samples(recipe, cell)
    training = arm.training(recipe)
    given = {
        **training,
        "objective": arm.objective,
        "data": samples.training(cell["size"]),
        "eval_data": samples.held_out(),
        "model": prepared if arm.prepared else recipe.untrained_name,
        "out": out,
        "curriculum": arm.curriculum,
        "one_group": arm.one_level,
        "steps": math.ceil(cell["size"] / training["batch_size"]),
        "seed": cell["seed"],
        "lr": cell["lr"],
    }
    encoder = _reciting(recipe, prepared) if arm.loss_on_rules else None
    untrained = None if arm.prepared else recipe.untrained(cell["seed"])
    return drop_checkpoints(start_run(given, resume=True, encoder=encoder, loaded=untrained))


def _reciting(recipe: Recipe, prepared: str) -> Encoder:
    trust = recipe.training.get("trust_remote_code", False)
    name = find_model(prepared)[0]
    return RecitingEncoder(recipe.task, load_tokenizer(name, load_config(name, trust), trust))


def open_model(recipe: Recipe, run: Run) -> tuple[Any, Encoder]:
    shared = recipe.settings_for(EvaluateSettings)
    settings = EvaluateSettings.parse({**shared, "model": run.model_dir})
    encoder = Encoding.load(settings.model, settings, [], None).encoder
    return load_to_run(settings.model, settings), encoder


def score_without_rules(recipe: Recipe, run: Run, rows: Sequence[Example]) -> dict[str, float]:
    data: Any = rows
    scores = evaluate(run, data, **recipe.settings_for(EvaluateSettings)).without_context
    return {"characters": character_accuracy(*open_model(recipe, run), rows), **scores}
