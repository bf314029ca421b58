"""The settings of an experiment on MLT: its flags, over --quick, over its recipe."""

from typing import Any

from wean.paper.experiments.recipe import prepared_mark
from wean.paper.experiments.recipe_files import read_recipe
from wean.paper.experiments.study import StudySettings
from wean.runs.config import overlay

_QUICK_TASK = {"depth": 3, "prepare_steps": 500}
_QUICK_RUNS = {**_QUICK_TASK, "sizes": [14_000]}
_QUICK: dict[str, dict[str, Any]] = {
    "sample-efficiency": {**_QUICK_RUNS, "arms": ["anneal", "none"]},
    "held-out-rules": _QUICK_RUNS,
    "layers": _QUICK_TASK,
    "stitching": {**_QUICK_RUNS, "arms": ["anneal"]},
    "recovery": {
        "depth": 1,
        "prepare_steps": 1500,
        "sizes": [12_000],
        "arms": ["anneal", "document"],
    },
}


def choose_settings[Kind: StudySettings](
    kind: type[Kind], name: str, config: str | None, quick: bool, given: dict[str, Any]
) -> Kind:
    recipe, smaller = read_recipe(config, name), _QUICK[name] if quick else {}
    if (model := overlay(recipe, given).get("model")) and prepared_mark(model):
        smaller = {key: value for key, value in smaller.items() if key not in _QUICK_TASK}
    return kind.parse(overlay(recipe, smaller, given))
