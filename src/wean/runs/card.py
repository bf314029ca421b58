"""The model card. It is made from settings and scores alone, and so holds no hint's text."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from wean.runs.atomic import write_text
from wean.runs.directory import Run, get_base_model, get_command, is_run
from wean.runs.scores import LEGEND, ORACLE_NOTE, get_stage_scores, score_table

CARD = "README.md"
_LICENCE_KEYS = ("license", "license_name", "license_link")
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_FRONT_MATTER = re.compile(r"\s*---\r?\n(.*?)\r?\n---", re.DOTALL)


def read_licence(directory: Path | None) -> dict[str, Any]:
    """As the card in a model's folder declares it."""
    with suppress(OSError, ValueError, yaml.YAMLError):
        if directory and (found := _FRONT_MATTER.match((directory / CARD).read_text("utf-8-sig"))):
            declared = yaml.safe_load(found[1])
            if isinstance(declared, dict):
                return {key: declared[key] for key in _LICENCE_KEYS if declared.get(key)}
    return {}


def write_card(
    directory: Path,
    run: Run,
    result: Mapping[str, Any],
    *,
    form: str,
    licence: Mapping[str, Any],
    name: str,
    dtype: str = "float32",
    cost: str | None = None,
) -> None:
    """`name` is what to load it by. `result` is empty if the run ended before it was written."""
    config, (base, is_on_hub) = run.config, _name_of_base(run)
    about: dict[str, Any] = {"base_model": base} if is_on_hub else {}
    about |= {**licence, "pipeline_tag": "text-generation", "tags": ["wean"]}
    if form != "gguf":
        about["library_name"] = "peft" if form == "adapter" else "transformers"
    stages = get_stage_scores(result) if result else {}
    environment = Environment(
        loader=PackageLoader("wean.runs"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["fenced"] = _fenced
    text = environment.get_template("card.md").render(
        about=yaml.safe_dump(about, sort_keys=False),
        name=name,
        base=base,
        is_on_hub=is_on_hub,
        licence=licence,
        form=form,
        dtype=dtype,
        cost=cost,
        command=get_command(run),
        config=config,
        result=result,
        is_chat=is_chat(run),
        table=score_table(stages) if stages else None,
        legend=f"{LEGEND} {ORACLE_NOTE}" if result.get("oracle") else LEGEND,
    )
    write_text(directory / CARD, text)


def is_chat(run: Run) -> bool:
    """Whether its model is prompted through a chat template."""
    templates = (
        directory / "chat_template.jinja" for directory in (run.model_dir, run.adapter_dir)
    )
    return run.config.get("prompt_format") != "plain" and any(map(Path.is_file, templates))


def _name_of_base(run: Run) -> tuple[str, bool]:
    """And whether the hub knows it so. A path on this machine is nothing to publish."""
    path = Path(name := get_base_model(run))
    if _HUB_NAME.fullmatch(name) and "/" in name and not path.exists():
        return name, True
    return (path.parent if path.name == "model" and is_run(path.parent) else path).name, False


def _fenced(text: str) -> str:
    fence = "`" * max(3, *(len(ticks) + 1 for ticks in re.findall("`*", text)))
    return f"{fence}text\n{text}\n{fence}"
