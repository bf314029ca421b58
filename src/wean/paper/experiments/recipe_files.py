"""YAML for the MLT commands: settings that they share, and a section for each one's own."""

from pathlib import Path
from typing import Any

from wean.errors import WeanError
from wean.paper.experiments.held_out_rules import HeldOutRulesSettings
from wean.paper.experiments.preparing import PrepareSettings
from wean.paper.experiments.probing import StitchingSettings
from wean.paper.experiments.recipe import RecipeSettings
from wean.paper.experiments.recovery import RecoverySettings
from wean.paper.experiments.study import GridSettings, StudySettings
from wean.runs.config import AsWritten, extract_settings, read_config
from wean.setting_types import suggest_setting

SECTIONS: dict[str, type[RecipeSettings]] = {
    "prepare": PrepareSettings,
    "sample_efficiency": GridSettings,
    "held_out_rules": HeldOutRulesSettings,
    "layers": StudySettings,
    "stitching": StitchingSettings,
    "recovery": RecoverySettings,
}


def read_recipe(path: str | None, command: str) -> dict[str, Any]:
    """Every section is checked, so that a mistake in the last does not show only days later."""
    if path is None:
        return {}
    values = extract_settings(read_config(Path(path), AsWritten))
    for name in values:
        if name not in (known := [*RecipeSettings.model_fields, *SECTIONS]):
            raise WeanError(
                f"{path} has an unknown setting {name!r}.{suggest_setting(name, known)}"
            )
    shared = {name: value for name, value in values.items() if name not in SECTIONS}
    merged = {}
    for section, kind in SECTIONS.items():
        try:
            merged[section] = _merge_overrides(shared, values.get(section) or {})
            kind.parse({"out": "any", **merged[section]})
        except WeanError as error:
            raise WeanError(f"{path}, for {section.replace('_', '-')}: {error}") from None
    return merged[command.replace("-", "_")]


def _merge_overrides(shared: dict[str, Any], overrides: Any) -> dict[str, Any]:
    """A section's `training` and `stage_one` add to the shared ones."""
    if not isinstance(overrides, dict):
        raise WeanError("The section must hold settings, indented under it.")
    merged = dict(shared)
    for written, value in overrides.items():
        below = merged.get(name := str(written).replace("-", "_"))
        merged[name] = (
            below | value if isinstance(below, dict) and isinstance(value, dict) else value
        )
    return merged
