"""`wean.evaluate`."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from rich.console import Console
from rich.progress import Progress
lazy from torch import nn
lazy from transformers import PreTrainedTokenizerBase

from wean.data.example import Example
from wean.encoding.tokens import Encoder
from wean.errors import WeanError, format_list, out_of_memory_means
from wean.models.source import resolve_rows, take_model
from wean.runs.directory import IN_MEMORY, Run, find_model
from wean.runs.inputs import base_has_changed
from wean.runs.scores import Evaluation
from wean.settings import EvaluateSettings, PathLike
from wean.tables.table import Source
lazy from wean.evaluation.evaluator import Evaluator
lazy from wean.evaluation.gap import measure_base
lazy from wean.generation.local import LocalGenerator
lazy from wean.models.encoding import Encoding
lazy from wean.models.load import Loaded, load_config, load_to_run
lazy from wean.packing.batcher import Batcher

logger = logging.getLogger(__name__)


def evaluate(
    model: PathLike | nn.Module,
    data: Source,
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    knowledge: Source | None = None,
    config: PathLike | None = None,
    encoder: Encoder | None = None,
    base: PathLike | Literal[False] | None = None,
    **settings: Any,
) -> Evaluation:
    """Score `model` on `data`, with each row's hints and without.

    A run folder brings its own knowledge file and prompt settings, so that the model is asked as
    it was trained. A loaded model runs where and as it is, with its `tokenizer`. `settings` are
    the flags of `wean eval`, with underscores.

    Where the hints are a document, the model is also set against its `base`, bare and prompted.
    That is the run's unless it is named, and it answers the rows that have no answer. `base=False`
    leaves this out.
    """
    arguments = {"data": data, "knowledge": knowledge, **settings}
    name, loaded = take_model(model, tokenizer)
    examples, chosen = resolve_rows(EvaluateSettings, name, config, arguments, questions=True)
    if not chosen.distractors and not any(example.hints for example in examples):
        logger.warning("No row has a hint, so the scores with and without hints are the same.")
    base_name = None if base is False else _get_base(chosen, base, examples, encoder)
    with out_of_memory_means("Lower --eval-batch-size."):
        return _score(examples, chosen, encoder, loaded, base_name)


def _get_base(
    settings: EvaluateSettings,
    base: PathLike | None,
    rows: Sequence[Example],
    encoder: Encoder | None,
) -> str | None:
    """The model to measure the gap against, if there is one to measure."""
    has_document = all(row.rulebook for row in rows) and encoder is None
    if base is not None and not has_document:
        raise WeanError("--base is for hints that every row has, as those of a document are.")
    run = find_model(settings.model)[1]
    if base is None and has_document and run:
        base = run.config["model"]
        if cause := _unusable(run, settings.trust_remote_code):
            logger.warning(f"The run's base, {base}, {cause}. For the gap, give --base.")
            base = None
    if base is None and (unanswered := [row.row for row in rows if not row.is_answered]):
        remedy = "Give --base, which will answer them with the document in its prompt."
        raise WeanError(
            f"{rows[0].source}: rows {format_list(unanswered)} have no answer to score against. "
            + (remedy if has_document else "Answer them, or leave them out.")
        )
    return None if base is None else os.fspath(base)


def _unusable(run: Run, trust: bool) -> str | None:
    base = run.config["model"]
    if base.endswith(IN_MEMORY):
        return "was in no file"
    try:
        load_config(find_model(base)[0], trust)
    except WeanError:
        return "cannot be loaded"
    return "has changed" if base_has_changed(run) else None


def _score(
    examples: Sequence[Example],
    settings: EvaluateSettings,
    encoder: Encoder | None,
    loaded: Loaded | None,
    base: str | None,
) -> Evaluation:
    encoding = Encoding.load(settings.model, settings, examples, encoder, loaded)
    baseline = measure_base(base, settings, examples) if base else None
    if baseline and not _can_be_scored(examples, encoding, settings):
        # Now with the base's answers, and with their own part of a long document.
        examples = [row.example for row in baseline.rows]
        settings = settings.model_copy(update={"shed_hints": True})
    evaluator = Evaluator(encoding.with_context(settings, examples), settings)
    model = loaded.model if loaded else load_to_run(settings.model, settings)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Evaluating", total=1)
        batcher = Batcher(model, settings.packing)
        found = evaluator(model, batcher, examples, lambda done: bar.update(task, completed=done))
    if not baseline:
        return found
    taught = LocalGenerator(model, batcher, evaluator.renderer)
    return replace(found, gap=baseline.gap(taught), answers=baseline.side_by_side(taught))


def _can_be_scored(rows: Sequence[Example], encoding: Encoding, settings: EvaluateSettings) -> bool:
    if not all(row.is_answered for row in rows):
        return False
    try:
        encoding.with_context(settings, rows)
    except WeanError:
        return False
    return True
