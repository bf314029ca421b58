"""The model that a user gives: a name, an object, or a run folder with its settings."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from transformers import PreTrainedModel

from wean.curriculum.build import require_pool
from wean.data.example import Examples
from wean.data.idle_settings import warn_of_idle
from wean.data.load_examples import load_examples
from wean.data.load_knowledge import load_knowledge
from wean.errors import WeanError
from wean.runs.config import TEACH_FORMAT, from_yaml, overlay, split_arguments
from wean.runs.directory import IN_MEMORY, Run, find_model, get_format
from wean.runs.inputs import has_changed
from wean.settings import (
    METRICS,
    AskSettings,
    DataSettings,
    ModelSettings,
    PathLike,
    PromptSettings,
)
lazy from wean.models.load import Loaded, load_tokenizer, require_decoder, unwrap

logger = logging.getLogger(__name__)


def take_model(model: Any, tokenizer: Any) -> tuple[Any, Loaded | None]:
    """The setting `model`, and the object that it describes, if it is one."""
    if model is None or isinstance(model, str | os.PathLike):
        if tokenizer is not None:
            raise WeanError("A tokenizer goes with a loaded model. A named one brings its own.")
        return model, None
    if not isinstance(inner := unwrap(model), PreTrainedModel):
        raise WeanError(
            "model must be a name, a folder, or a transformers or PEFT model, "
            f"not a {type(model).__name__}."
        )
    name = inner.name_or_path or type(inner).__name__
    require_decoder(name, inner.config)
    if not inner.can_generate():
        raise WeanError(f"{name} has no output layer. Load it with AutoModelForCausalLM.")
    if tokenizer is None:
        tokenizer = load_tokenizer(inner.name_or_path or "", inner.config)
    return name + IN_MEMORY, Loaded(model, tokenizer)


def resolve_settings[Kind: ModelSettings](
    kind: type[Kind],
    model: PathLike,
    config: PathLike | None,
    arguments: Mapping[str, Any],
    *,
    hints: bool = True,
) -> tuple[dict[str, Any], Kind]:
    """`arguments` override the YAML file, which overrides what a run folder brings."""
    location, run = find_model(ModelSettings.parse({"model": model}).model)
    given = overlay(from_yaml(config, kind), {**arguments, "model": location})
    inherited = _inherited(run, hints and given.get("knowledge") is None) if run else {}
    known_names = {"knowledge", *kind.model_fields}
    values = overlay({name: inherited[name] for name in inherited.keys() & known_names}, given)
    return split_arguments(kind, values)


def resolve_rows[Asking: AskSettings](
    kind: type[Asking],
    model: PathLike,
    config: PathLike | None,
    arguments: Mapping[str, Any],
    *,
    questions: bool = False,
) -> tuple[Examples, Asking]:
    """With `questions`, rows may lack an answer."""
    files, chosen = resolve_settings(kind, model, config, arguments)
    if files["data"] is None:
        raise WeanError("DATA is required.")
    known = load_knowledge(files["knowledge"], chosen)
    given = overlay(from_yaml(config, kind), arguments)
    warn_of_idle(chosen, known, given=[name for name, value in given.items() if value is not None])
    if given.get("distractors"):
        require_pool(chosen, known)
    asked_for_column = given.get("context_column") is not None
    rows = load_examples(
        files["data"],
        known,
        chosen,
        hints_optional=not asked_for_column,
        answers_optional=questions,
    )
    return rows, chosen


def announce_input(run: Run, name: str, what: str) -> None:
    """Says that `what` is taken from the run's `data` or `knowledge` file."""
    path, changed = run.config[name], has_changed(run, name)
    if changed:
        logger.warning(f"Taking {what} from {path}, which has changed since the run read it.")
    elif changed is None:
        logger.info(f"Taking {what} from {path}. The run is too old to tell if that has changed.")
    else:
        logger.info(f"Taking {what} from {path}, as the run did.")


def _inherited(run: Run, wants_knowledge: bool) -> dict[str, Any]:
    """Nothing that runs code: a run folder may have come from someone else."""
    config = run.config
    names = [*DataSettings.model_fields, *PromptSettings.model_fields]
    names += ["distractors", "seed", "max_new_tokens"]
    if config.get("metric") in METRICS:
        names.append("metric")
    if isinstance(config.get("value_column"), list):
        names.remove("value_column")
    if wants_knowledge and run.sources_file.is_file():
        config["knowledge"] = str(run.sources_file)
        names.append("knowledge")
    elif wants_knowledge and (path := config.get("knowledge")):
        if get_format(run) == TEACH_FORMAT:
            logger.warning(f"The run's hints were in {run.private_dir}. Give --knowledge.")
        elif Path(path).is_file():
            announce_input(run, "knowledge", "hints")
            names.append("knowledge")
        else:
            logger.warning("The run's hints are no longer at %s. Give --knowledge.", path)
    # Half precision would round away much of a small update that has been merged into the weights.
    dtype = "float32" if run.adapter_dir.is_dir() else None
    return {"dtype": dtype, **{name: config.get(name) for name in names}}
