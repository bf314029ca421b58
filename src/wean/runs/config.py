"""Settings in YAML, and how flags, a YAML file and a run's own settings combine."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from wean.errors import WeanError, format_list
from wean.setting_types import FILES, Settings, suggest_setting
from wean.settings import SCHEDULED, WITH_TEACHER, CompareSettings, PathLike, TeachSettings
from wean.tables.text import read_text

logger = logging.getLogger(__name__)


FORMAT, TEACH_FORMAT = 1, 2
"""Of runs of `train`, comparisons and sweeps, and of runs of `teach`."""
INPUT_FINGERPRINTS = ("data_fingerprint", "knowledge_fingerprint", "hints_fingerprint")
BOOKKEEPING = (
    *("format", "command", "fingerprint", "model_fingerprint", "template_fingerprint"),
    *INPUT_FINGERPRINTS,
)
AS_IT_WAS = {"legacy_hints": True}
"""What a folder means by lacking a setting, where that is not the setting's default."""

# Giving one side of a pair withdraws the other side from the layers below.
_ALTERNATIVES = (
    ({"steps"}, {"epochs"}),
    ({"all_weights"}, {"lora_rank", "lora_alpha", "lora_targets"}),
    ({"lr"}, {"lrs"}),
    ({"eval_data"}, {"held_out"}),
)


class AsWritten(yaml.SafeLoader):
    """Leaves numbers and "no" as text, as flags are. To YAML, a schedule of 1:1 is 61."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = Counter(str(name.value).replace("-", "_") for name, _ in node.value)
        if twice := [name for name, count in names.items() if count > 1]:
            raise yaml.YAMLError(f"it gives {twice[0]} twice. Keep one.")
        return super().construct_mapping(node, deep)


AsWritten.yaml_implicit_resolvers = {}
AsWritten.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^(~|null|)$"), None)
AsWritten.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^(true|false)$"), None)


def check_format(stored: Mapping[str, Any], path: Path) -> None:
    if str(stored.get("format", FORMAT)) not in (str(FORMAT), str(TEACH_FORMAT)):
        raise WeanError(
            f"{path} has format {stored['format']}, and this version of wean reads formats "
            f"{FORMAT} and {TEACH_FORMAT}. Upgrade wean."
        )


def read_config(path: Path, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> dict[str, Any]:
    """The file's keys, spelled as Python spells settings."""
    try:
        stored = yaml.load(read_text(path), loader) or {}
    except yaml.YAMLError as error:
        raise WeanError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(stored, dict):
        raise WeanError(f"{path} must hold settings, one a line, as in 'lr: 0.0005'.")
    check_format(stored, path)
    return {str(name).replace("-", "_"): value for name, value in stored.items()}


def extract_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    settings = {name: value for name, value in config.items() if name not in BOOKKEEPING}
    return settings | {
        n: v for n, v in AS_IT_WAS.items() if "fingerprint" in config and n not in config
    }


def from_yaml(config: PathLike | None, kind: type[Settings]) -> dict[str, Any]:
    """What a file says to this entry point. One file serves them all."""
    if config is None:
        return {}
    values = _read(config)
    known = {*FILES, *CompareSettings.model_fields, *TeachSettings.model_fields, *kind.model_fields}
    for name, value in values.items():
        if name not in known:
            raise WeanError(
                f"{config} has an unknown setting {name!r}.{suggest_setting(name, known)}"
            )
        is_source_list = (name, kind) == ("knowledge", TeachSettings) and isinstance(value, list)
        if name in FILES and not (isinstance(value, str | None) or is_source_list):
            raise WeanError(f"{config}: {name} must be a path.")
    return {name: values[name] for name in (*FILES, *kind.model_fields) if name in values}


def warn_of_unused(config: PathLike | None, kind: type[Settings], command: str) -> None:
    read = from_yaml(config, kind).keys() - {"retain_data"}
    filed = _read(config) if config else {}
    if unused := [name for name, value in filed.items() if value and name not in read]:
        logger.warning(f"{config}: {command} does not use {format_list(unused)}.")


def _read(config: PathLike) -> dict[str, Any]:
    values = extract_settings(read_config(Path(config), AsWritten))
    if "examples" in values:  # As teach calls its rows.
        values["data"] = values.pop("examples")
    return values


def overlay(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. None leaves a setting to the layers below."""
    merged: dict[str, Any] = {}
    for layer in layers:
        chosen = {name for name, value in layer.items() if _says_something(value)}
        for pair in _ALTERNATIVES:
            for side, other in (pair, pair[::-1]):
                if chosen & side:
                    merged = {name: value for name, value in merged.items() if name not in other}
        if layer.get("curriculum") not in (None, *SCHEDULED):
            merged.pop("schedule", None)
        if layer.get("objective") not in (None, *WITH_TEACHER):
            merged.pop("teacher", None)
        if layer.get("objective") not in (None, "match"):
            merged.pop("match_weight", None)
        merged |= {n: value for n, value in layer.items() if value is not None or n not in merged}
    return merged


def _says_something(value: Any) -> bool:
    return bool(value) if isinstance(value, bool | list | tuple) else value is not None


def split_arguments[Kind: Settings](
    kind: type[Kind], arguments: Mapping[str, Any], *required: str
) -> tuple[dict[str, Any], Kind]:
    """The files among a command's arguments, and the rest as settings."""
    rest = dict(arguments)
    return take_files(rest, *required), kind.parse(rest)


def take_files(values: dict[str, Any], *required: str) -> dict[str, Any]:
    """Remove the files from `values`, which leaves the settings."""
    files = {name: _from_home(values.pop(name, None)) for name in FILES}
    for name in required:
        if files[name] is None:
            raise WeanError(f"{'DATA' if name == 'data' else '--' + name} is required.")
    return files


def _from_home(file: Any) -> Any:
    """No shell has expanded a path in YAML or Python."""
    return Path(file).expanduser() if isinstance(file, str) and file.startswith("~/") else file
