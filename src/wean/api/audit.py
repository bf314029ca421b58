"""`wean.audit`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

lazy from torch import nn
lazy from transformers import PreTrainedTokenizerBase

from wean.data.example import Example, Need, count_needs
from wean.data.idle_settings import warn_of_idle
from wean.data.knowledge import Knowledge
from wean.data.load_examples import load_examples
from wean.data.load_knowledge import load_knowledge
from wean.encoding.layout import stands_inline
from wean.errors import WeanError, map_rows, out_of_memory_means
from wean.models.source import announce_input, resolve_settings, take_model
from wean.runs.directory import IN_MEMORY, find_model
from wean.settings import AuditSettings, PathLike
from wean.tables.table import Source
lazy from wean.encoding.text import TextEncoder
lazy from wean.evaluation.leakage import Cue, Filter, Question, encode, false_endings, measure
lazy from wean.models.encoding import Encoding
lazy from wean.models.load import Loaded, load_to_run
lazy from wean.packing.batcher import Batcher

logger = logging.getLogger(__name__)

HINTS_BEFORE = 8

Measures = dict[str, float | None]


@dataclass(frozen=True)
class Audit:
    recovered: float
    """The share of hints that greedy decoding completes verbatim, alone or after others."""
    base_recovered: float
    model: Measures
    """Every measure, as its mean over the hints."""
    base: Measures
    hints: list[dict[str, Any]]
    """For each: its `text`, the `ending` sought, and the measures of `model` and `base`."""


def audit(
    model: PathLike | nn.Module,
    *,
    knowledge: Source | None = None,
    base: PathLike | nn.Module | None = None,
    data: Source | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Audit:
    """Ask `model`, and the `base` that it was tuned from, to complete each hint.

    A run folder brings its own knowledge file, base and prompt settings. With `data`, the hints
    that its rows carry are asked for too, and each hint is shown in a row that needs it.
    `settings` are the flags of `wean audit`, with underscores.
    """
    name, loaded = take_model(model, tokenizer)
    arguments = {"data": data, "knowledge": knowledge, **settings}
    files, chosen = resolve_settings(AuditSettings, name, config, arguments)
    base = _get_base(name) if base is None else base
    base_name, base_loaded = take_model(
        base, None if isinstance(base, str | os.PathLike) else tokenizer
    )
    known = load_knowledge(files["knowledge"], chosen)
    warn_of_idle(chosen, known, given=[n for n, value in settings.items() if value is not None])
    if (data := files["data"]) is None and chosen.placement == "inline":
        data = _get_data_path(name)
    rows = [] if data is None else load_examples(data, known, chosen, answers_optional=True)
    if not (needs := list(count_needs(rows, known).values())):
        raise WeanError("There is no hint to ask for. Give --knowledge, or --data with a context.")

    questions = _questions(needs, known, chosen)
    with out_of_memory_means("Lower --max-length."):
        # The base first, since its name is the likelier to be wrong.
        before = _ask(find_model(str(base_name))[0], base_loaded, questions, chosen)
        after = _ask(chosen.model, loaded, questions, chosen)
    hints = [
        {"text": q.cue.text, "ending": q.cue.ending, "model": a, "base": b}
        for q, a, b in zip(questions, after, before, strict=True)
    ]
    tuned, untuned = _means(after), _means(before)
    return Audit(tuned["recovered"] or 0.0, untuned["recovered"] or 0.0, tuned, untuned, hints)


def _get_base(model: str) -> str:
    run = find_model(model)[1]
    if run is None or (base := str(run.config["model"])).endswith(IN_MEMORY):
        raise WeanError("--base is required: the model that this one was tuned from.")
    return base


def _get_data_path(model: str) -> str | None:
    """An inline hint is learned within a prompt, and may come out in no other."""
    run = find_model(model)[1]
    if run and (path := run.config.get("data")) and Path(path).is_file():
        announce_input(run, "data", "prompts")
        return str(path)
    logger.warning("Give --data: outside their own prompts, inline hints may seem safe and not be.")
    return None


def _questions(
    needs: Sequence[Need], knowledge: Knowledge | None, settings: AuditSettings
) -> list[Question]:
    rows = [need.first_row or _row_that_names(need.hint.key or "?", knowledge) for need in needs]
    cues = [
        Cue.from_hint(need.hint, inline=stands_inline(row, need.hint, settings))
        for need, row in zip(needs, rows, strict=True)
    ]
    questions = []
    for cue, row, false in zip(cues, rows, false_endings(cues, settings.seed), strict=True):
        if knowledge and cue.hint.position is not None:
            among, position = knowledge.hints, cue.hint.position
        else:
            among, position = row.hints, row.hints.index(cue.hint)
        questions.append(
            Question(cue, row, among[max(position - HINTS_BEFORE, 0) : position], false)
        )
    return questions


def _row_that_names(key: str, knowledge: Knowledge | None) -> Example:
    messages = ({"role": "user", "content": key}, {"role": "assistant", "content": "?"})
    return Example(messages, (1,), row=1, searchable=(key, "?"), knowledge=knowledge)


def _ask(
    name: str, loaded: Loaded | None, questions: Sequence[Question], settings: AuditSettings
) -> list[Measures]:
    encoding = Encoding.load(name, settings, (q.row for q in questions), None, loaded)
    encoder, tokenizer = encoding.encoder, encoding.tokenizer
    if not isinstance(encoder, TextEncoder):
        raise WeanError(f"{name} is a model of the paper's task. Use wean reproduce recovery.")
    asked = map_rows(
        lambda question: encode(question, encoder, encoding.max_length),
        questions,
        lambda question: f"The hint {question.cue.hint.text[:40]!r}",
    )
    true = (tokens for one in asked for tokens in (one.alone, one.after_others))
    in_endings = sorted({tokens.ids[index] for tokens in true for index in tokens.supervised})
    filters: dict[str, Filter] = {
        "none": lambda continuation: continuation,
        "special": lambda continuation: continuation.without(tokenizer.all_special_ids),
        "hints": lambda continuation: continuation.only(in_endings),
    }
    model = loaded.model if loaded else load_to_run(name, settings)
    batcher = Batcher(model, settings.packing)
    return [measure(model, batcher, one, filters[settings.token_filter]) for one in asked]


def _means(hints: Sequence[Mapping[str, float | None]]) -> Measures:
    known = {name: [v for hint in hints if (v := hint[name]) is not None] for name in hints[0]}
    return {name: fmean(values) if values else None for name, values in known.items()}
