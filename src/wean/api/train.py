"""`wean.train`: everything that can be refused without a model is refused first."""

from typing import Any

lazy from torch import nn
lazy from transformers import PreTrainedTokenizerBase

from wean.data.example import Examples
from wean.data.idle_settings import warn_of_idle
from wean.encoding.tokens import Encoder
from wean.models.source import take_model
from wean.runs.config import from_yaml, overlay, split_arguments
from wean.runs.directory import Run
from wean.settings import PathLike, TrainSettings
from wean.tables.table import Source
from wean.training.plan import make_plan
from wean.training.resume import (
    how_to_resume,
    is_done_already,
    not_in_files,
    open_run,
    telling_how_to_resume,
    to_store,
)
lazy from wean.models.load import Loaded
lazy from wean.objectives.base import LossFunction
lazy from wean.training.run import execute

_OF_SCORING = ("metric", "max_new_tokens")
_LESS_MEMORY = (
    "Add --activation-checkpointing or a lower --eval-batch-size, "
    "or start a new run with a higher --accumulation."
)


def train(
    data: Source | None = None,
    *,
    model: PathLike | nn.Module | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    out: PathLike | None = None,
    knowledge: Source | None = None,
    eval_data: Source | None = None,
    retain_data: Source | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    encoder: Encoder | None = None,
    objective: LossFunction | str | None = None,
    **settings: Any,
) -> Run:
    """Fine-tune `model` on `data` with hints that are taken away, and write the run to `out`.

    Args:
        data: A file, a sequence of dicts or a `datasets.Dataset`. So are `knowledge`,
            `eval_data` and `retain_data`.
        model: A hub name, a model folder or a run folder. Or a loaded model, which may be
            quantised or have a PEFT adapter, and is trained in place.
        tokenizer: For a loaded model. Default: the one stored with it.
        config: A YAML file of these arguments. Those given here override it.
        resume: Continue the run in `out`, if there is one.
        encoder: Turns a row and its hints into tokens, in place of the text encoder.
        objective: The name of one, or a function that gives a batch's loss.
        settings: The other flags of `wean train`, with underscores.
    """
    name, loaded = take_model(model, tokenizer)
    arguments: dict[str, Any] = {
        "data": data,
        "knowledge": knowledge,
        "eval_data": eval_data,
        "out": out,
    }
    arguments |= {"retain_data": retain_data, "model": name, "objective": objective, **settings}
    return start_run(overlay(from_yaml(config, TrainSettings), arguments), resume, encoder, loaded)


def start_run(
    arguments: dict[str, Any],
    resume: bool,
    encoder: Encoder | None = None,
    loaded: Loaded | None = None,
) -> Run:
    """With `loaded`, the argument `model` only describes it."""
    with open_run(arguments, resume, "train") as (run, arguments):
        files, settings = split_arguments(TrainSettings, arguments, "data")
        plan = make_plan(files, settings, questions=settings.objective == "match")
        if not isinstance(files["data"], Examples):  # Whoever read them has spoken already.
            unscored = [] if plan.held_out else [(_OF_SCORING, "no row is held out to score")]
            warn_of_idle(settings, plan.knowledge, plan.training, also=unscored)
        config = to_store(files, settings, plan, encoder)
        if is_done_already(run, config):
            return run

        in_python = bool(encoder or loaded) or not_in_files(files, settings)
        how = how_to_resume(run, settings, in_python, resumes=resume)
        with telling_how_to_resume(run, how, _LESS_MEMORY):
            execute(run, plan, settings, config, encoder, loaded)
    return run
