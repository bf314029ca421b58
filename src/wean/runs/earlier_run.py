"""The run that --from names, and the settings that an update takes from it."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wean.errors import WeanError
from wean.runs.directory import IN_MEMORY, Run, find_model, stored_fingerprint
from wean.settings import METRICS, DataSettings, TableSettings, WeightSettings

logger = logging.getLogger(__name__)

_INFERRED_AGAIN = ("match_in", "wean_system", "hops", "legacy_hints", *TableSettings.model_fields)
_TASK_SETTINGS = ("system", "prompt_format", "max_length", "max_new_tokens", "quantize")


def open_earlier_run(name: str) -> Run:
    if (run := find_model(name)[1]) is None:
        raise WeanError(f"--from {name} is no run directory. To start from a model, give --model.")
    run.result  # noqa: B018  It raises if the run has not finished.
    return run


def get_inherited_arguments(run: Run) -> dict[str, Any]:
    """Return the run's base, adapter shape, examples and prompt settings. None runs code."""
    config = run.config
    names = [
        *DataSettings.model_fields,
        *_TASK_SETTINGS,
        *["metric"] * (config["metric"] in METRICS),
    ]
    inherited = {name: config.get(name) for name in names if name not in _INFERRED_AGAIN}
    if config.get("data") and Path(config["data"]).is_file():
        inherited["data"] = config["data"]
    if not run.adapter_dir.is_dir():
        return inherited | {"model": run.path}
    base = None if config["model"].endswith(IN_MEMORY) else config["model"]
    return (
        inherited | {"model": base} | {name: config[name] for name in WeightSettings.model_fields}
    )


def warn_of_missing_inputs(run: Run, examples: object, writer: str | None) -> None:
    """What `run` learned from its examples or writer would be rehearsed badly, or not at all."""
    config = run.config
    if config.get("data") and examples is None:
        logger.warning(
            f"The examples of {run.path} are no longer in {config['data']}, so they are not "
            "rehearsed. Give their new path with --examples."
        )
    if config.get("writer") and not writer:
        logger.warning(
            f"{run.path} was taught with --writer {config['writer']}. Give it again, or the "
            "teacher's answers will replace the writer's."
        )


def require_same_base(run: Run, config: Mapping[str, Any]) -> None:
    """The base may have moved, since the fingerprint of its weights identifies it."""
    names = run.config["model"], config["model"]
    fingerprints = stored_fingerprint(run, "model_fingerprint"), config["model_fingerprint"]
    if (run.finished and not run.adapter_dir.is_dir()) or any(
        name.endswith(IN_MEMORY) for name in names
    ):
        return
    if len(set(fingerprints if all(fingerprints) else names)) > 1:
        raise WeanError(f"{run.path} was taught on {names[0]}, and {names[1]} is another model.")
