"""`wean.compare`."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wean.comparison.arms import Arms, Contest, arm_settings
from wean.comparison.verdict import RIVALS, build_points, diverged, verdict
from wean.curriculum.build import build_curriculum
from wean.curriculum.dropout import every_hint
from wean.data.idle_settings import Idle, warn_of_idle
from wean.data.split import also_in_training, hold_out
from wean.errors import WeanError
from wean.runs.comparison import Comparison
from wean.runs.config import AS_IT_WAS, from_yaml, overlay, split_arguments
from wean.runs.sweep import Sweep, stored_settings
from wean.settings import SCHEDULED, CompareSettings, PathLike, TrainSettings
from wean.tables.table import Source
from wean.training.plan import Plan, make_plan
from wean.training.resume import DEFAULTS, MAY_CHANGE, template_fingerprint, to_store
lazy from wean.models.encoding import Encoding
lazy from wean.objectives.base import Setup
lazy from wean.objectives.teacher import check_teacher
lazy from wean.runs.report import write_comparison

logger = logging.getLogger(__name__)

# A folder may gain more of these, and none of them changes a run that it holds.
_GRID = ("arms", "sizes", "seeds", "lrs", "lr", "jobs")


def compare(
    data: Source | None = None,
    *,
    model: PathLike | None = None,
    out: PathLike | None = None,
    knowledge: Source | None = None,
    eval_data: Source | None = None,
    retain_data: Source | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Comparison:
    """Train each arm on the same rows, seeds and budget, and score all on the same test rows.

    The test rows are `eval_data`, or else held out of `data`. Repeat the call to continue it.
    `settings` are the other flags of `wean compare`, with underscores.
    """
    if "curriculum" in settings:
        raise WeanError("A comparison takes its curricula from arms.")
    if not isinstance(model, str | os.PathLike | None):
        raise WeanError("Every run of a comparison loads the model anew, so give its name.")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise WeanError("A comparison starts its own processes. Use --jobs, and no launcher.")
    named = {"data": data, "knowledge": knowledge, "eval_data": eval_data, "out": out}
    named |= {"retain_data": retain_data, "model": model}
    filed = from_yaml(config, CompareSettings)
    if filed.pop("curriculum", "anneal") != "anneal":  # The file serves wean train too.
        filed.pop("schedule", None)
    arguments = overlay(filed, named | settings)
    if arguments.get("out") and (began := stored_settings(Path(arguments["out"]).expanduser())):
        kept = {name: began.get(name, value) for name, value in AS_IT_WAS.items()}
        arguments = overlay(kept, arguments)
    files, chosen = split_arguments(CompareSettings, arguments, "data", "out")

    plan = make_plan(files, chosen.model_copy(update={"curriculum": "none", "read_first": None}))
    # `full` may be the better teacher for `distill` and `match`.
    names = list(dict.fromkeys([*chosen.arms, *["full"] * chosen.chooses_teacher]))
    arms = _split(plan, chosen, files)
    sizes = _sizes(chosen, len(arms.training))
    warn_of_idle(chosen, plan.knowledge, plan.training, also=_idle_in_arms(chosen))
    encoding = _check_arms(arms, names)
    tokens = arms.prompt_tokens(encoding)
    if seen := len(also_in_training(plan.held_out, plan.training)):
        logger.warning(f"{seen:,} test rows are training rows too, which flatters every arm.")

    comparison = Comparison(files["out"])
    template = {"the chat template and tokenizer": template_fingerprint(encoding.tokenizer)}
    identity = _identity(files, chosen, plan) | template
    sweep = Sweep(Path(files["out"]), identity, DEFAULTS | AS_IT_WAS | template)
    records = Contest(arms, sweep).run(names, sizes)
    points = build_points(records, arms.metric)
    result = {
        "model": chosen.model,
        "metric": arms.metric,
        "seeds": chosen.seeds,
        "lrs": chosen.lrs,
        "test_rows": len(arms.test_rows),
        "test_rows_in_training": seen,
        "diverged": diverged(records),
        "validation_rows": len(arms.validation),
        "oracle": any(example.oracle for example in arms.test_rows),
        "prompt_tokens": tokens,
    }
    comparison.save(
        {**result, "verdict": verdict(points, result), "points": [p.stored() for p in points]}
    )

    write_comparison(comparison)
    return comparison


def _idle_in_arms(settings: CompareSettings) -> list[Idle]:
    per_arm_settings = [arm_settings(settings, arm) for arm in settings.arms if arm != "prompted"]
    idle: list[Idle] = []
    if not any(arm["schedule"] for arm in per_arm_settings):
        idle.append((["schedule"], "only the arms anneal and wrong take it"))
    if not any(arm["read_first"] for arm in per_arm_settings):
        idle.append((["read_first"], "no arm with a built-in curriculum shows hints"))
    if not any(arm["curriculum"] in SCHEDULED for arm in per_arm_settings):
        idle.append((["one_group", "rulebook_draw"], "no arm drops hints at a rate"))
    return idle


def _check_arms(arms: Arms, names: Sequence[str]) -> Encoding:
    """Refuses what an arm would, before any has trained. Gives the model's way of reading rows."""
    settings = arms.settings
    for name in set(names) - {"prompted"}:
        build_curriculum(TrainSettings.parse(arm_settings(settings, name)), arms.training)

    encoding = Encoding.load(settings.model, settings, arms.test_rows, None)
    renderer = encoding.renderer(every_hint(settings), settings.seed)
    for name in settings.students:
        objective_settings = settings.model_copy(update={"objective": name})
        check_teacher(Setup(objective_settings, encoding.tokenizer, arms.training, renderer))
    return encoding


def _split(plan: Plan, settings: CompareSettings, files: Mapping[str, Any]) -> Arms:
    if not any(example.hints for example in plan.training):
        raise WeanError("No row has a hint, so the arms would not differ. Give --knowledge.")
    if not plan.held_out:
        raise WeanError("There are too few rows to hold any out and test on. Give --eval-data.")
    training, validation = hold_out(plan.training, settings.validation, "--validation")
    choices = (settings.lrs or (), set(settings.arms) - set(RIVALS))
    if not validation and (settings.chooses_teacher or max(map(len, choices)) > 1):
        raise WeanError(
            "There are no validation rows to choose a learning rate, a teacher or an arm by. "
            "Raise --validation."
        )
    shared = {name: files[name] for name in ("knowledge", "retain_data")}
    return Arms(settings, shared, training, validation, plan.held_out)


def _sizes(settings: CompareSettings, rows: int) -> list[int]:
    sizes = sorted(set(settings.sizes or [rows]))
    if sizes[-1] > rows:
        raise WeanError(
            f"--sizes {sizes[-1]}: only {rows:,} rows are left to train on, "
            "beside those for validation and testing."
        )
    return sizes


def _identity(files: Mapping[str, Any], settings: CompareSettings, plan: Plan) -> dict[str, Any]:
    # A teacher is part of the cells that it teaches.
    stored = to_store(files, settings.model_copy(update={"teacher": None}), plan)
    # Last, so that a changed setting is named, and not only the rows that follow from it.
    stored["rows and hints"] = stored.pop("fingerprint")
    return {name: value for name, value in stored.items() if name not in (*MAY_CHANGE, *_GRID)}
