"""A score for free text: how far a model has come from the bare base towards the prompted one.

It is measured by the loss on the answers, so that replies need not match word for word.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple, Self

from wean.data.example import Example, sample_evenly
from wean.data.knowledge import Hint, Knowledge
from wean.data.passages import Passage, Passages
from wean.data.terms import states_fact
from wean.encoding.renderer import FINAL_PROGRESS, ExampleRenderer
from wean.errors import WeanError, format_list
from wean.generation.likelihood import Likelihood
from wean.generation.local import LocalGenerator
from wean.models.encoding import Encoding
from wean.models.load import load_to_run, require_text
from wean.packing.batcher import Batcher
from wean.runs.directory import find_model
from wean.runs.scores import MIN_ROWS, gap_closed
from wean.settings import EvaluateSettings
from wean.synthesis.prompts import build_conversation, get_question

logger = logging.getLogger(__name__)

LONGEST_ANSWER = 96
ANSWERS_SHOWN = 3
# Attention over a longer prompt costs more than the rest of the document is worth to an answer.
LONGEST_PROMPT = 8192
_RESERVED_ROW_TOKENS = 256
_ROWS_JUDGED = 48


class Answered(NamedTuple):
    example: Example
    finished: bool = True
    """False if its answer was cut off."""


class ContextSelector:
    """What the prompted model is shown: the document, or the part of it that a row is about."""

    def __init__(
        self, passages: Passages, renderer: ExampleRenderer, knowledge: Knowledge | None
    ) -> None:
        self.passages = passages
        self._knowledge, sample = knowledge, build_conversation("?", source="a question")
        self._limit = min(renderer.max_length or LONGEST_PROMPT, LONGEST_PROMPT)
        self._renderer = replace(renderer, max_length=None)
        reserved_tokens = min(_RESERVED_ROW_TOKENS, self._limit // 2)
        self._parts = passages.split_into_parts(
            lambda hints: self._fits(sample, hints, reserved_tokens)
        )
        self.part_count = len(set(map(id, self._parts.values())))

    def attach_context(self, row: Example, passage: Passage | None = None) -> Example:
        passage = passage or next(
            iter(self.passages.find_nearest(get_question(row))), self.passages[0]
        )
        return replace(row, rulebook=self._parts[passage], knowledge=self._knowledge)

    def _fits(self, row: Example, hints: Sequence[Hint], reserved_tokens: int) -> bool:
        return (
            self._renderer.fit(row, hints, FINAL_PROGRESS).length + reserved_tokens <= self._limit
        )


@dataclass(frozen=True)
class BaselineMetrics:
    """The base model's side of the score, measured before the base is changed or unloaded."""

    rows: Sequence[Answered]
    losses: dict[str, float]
    prompt_tokens: dict[str, float]
    shown: list[dict[str, str]]
    max_tokens: int
    prompted_right: float | None = None
    """The share of the prompted model's replies that are right, where that can be told."""
    unchecked: int = 0
    """The user's rows that had no answer, and got the prompted model's."""

    @classmethod
    def from_answered_rows(
        cls, base: LocalGenerator, rows: Sequence[Answered], max_tokens: int
    ) -> Self:
        sides = {"bare": False, "prompted": True}
        examples = [row.example for row in rows]
        few = sample_evenly(examples, ANSWERS_SHOWN)
        shown = [{"question": get_question(row)} for row in few]
        for name, hinted in sides.items():
            replies = base.replies(few, max_tokens, with_hints=hinted)
            for one, completion in zip(shown, replies, strict=True):
                one[name] = completion.text.strip()
        return cls(
            rows,
            {name: _loss(base, rows, hinted) for name, hinted in sides.items()},
            {
                name: fmean(
                    len(base.tokens(e, with_hints=hinted)[-1].last_prompt) for e in examples
                )
                for name, hinted in sides.items()
            },
            shown,
            max_tokens,
        )

    @classmethod
    def from_examples(
        cls, base: LocalGenerator, rows: Sequence[Example], max_tokens: int
    ) -> Self | None:
        """On users' rows. Those that have an answer show how good the prompted model is."""
        if not (answered := _answered_by(base, rows, max_tokens)):
            return None
        given = [row for row in rows if row.is_answered]
        return replace(
            cls.from_answered_rows(base, answered, max_tokens),
            prompted_right=share_right(base, given, max_tokens),
            unchecked=len(answered) - len(given),
        )

    def gap(self, taught: LocalGenerator) -> dict[str, Any]:
        """It holds no text."""
        losses = {**self.losses, "taught": _loss(taught, self.rows, with_hints=False)}
        return {
            "closed": gap_closed(**losses),
            "questions": len(self.rows),
            "loss": losses,
            "prompt_tokens": self.prompt_tokens,
            "prompted_right": self.prompted_right,
            "unchecked": self.unchecked,
        }

    def side_by_side(self, taught: LocalGenerator) -> list[dict[str, str]]:
        few = sample_evenly([row.example for row in self.rows], ANSWERS_SHOWN)
        replies = taught.replies(few, self.max_tokens, with_hints=False)
        pairs = zip(self.shown, replies, strict=True)
        return [{**one, "taught": completion.text.strip()} for one, completion in pairs]


def measure_base(name: str, settings: EvaluateSettings, rows: Sequence[Example]) -> BaselineMetrics:
    """Loads the base, and lets it go again before the other model takes its place."""
    encoding = Encoding.load(name, settings, rows, None)
    require_text(encoding.tokenizer, "--base")
    renderer = encoding.with_context(settings, [replace(row, rulebook=()) for row in rows])
    model = load_to_run(find_model(name)[0], settings)
    base = LocalGenerator(model, Batcher(model, settings.packing), renderer)
    hints = rows[0].rulebook
    context_selector = ContextSelector(Passages(hints), renderer, rows[0].knowledge)
    shown = (
        list(map(context_selector.attach_context, rows))
        if context_selector.part_count > 1
        else rows
    )
    if not (
        baseline := BaselineMetrics.from_examples(
            base, shown, settings.max_new_tokens or LONGEST_ANSWER
        )
    ):
        raise WeanError(f"With the document in its prompt, {name} gave no answer to any row.")
    return baseline


def _answered_by(
    prompted: LocalGenerator, rows: Sequence[Example], max_tokens: int
) -> list[Answered]:
    """Rows that have an answer keep it."""
    asked = [row for row in rows if not row.is_answered]
    completions = dict(
        zip(asked, prompted.replies(asked, max_tokens, with_hints=True), strict=True)
    )
    if silent := [row.row for row in asked if not completions[row].text.strip()]:
        logger.warning(
            f"The prompted model gave no answer to rows {format_list(silent)}. They are skipped."
        )
    return [
        Answered(row.answered(completions[row].text), completions[row].finished)
        if row in completions
        else Answered(row)
        for row in rows
        if row not in completions or completions[row].text.strip()
    ]


def share_right(prompted: LocalGenerator, rows: Sequence[Example], max_tokens: int) -> float | None:
    """How often its reply has the words of the row's answer. None for too few rows."""
    if len(rows := sample_evenly(rows, _ROWS_JUDGED)) < MIN_ROWS:
        return None
    pairs = zip(prompted.replies(rows, max_tokens, with_hints=True), rows, strict=True)
    return fmean(
        states_fact(completion.text, row.answer, get_question(row)) for completion, row in pairs
    )


def _loss(generator: LocalGenerator, rows: Sequence[Answered], with_hints: bool) -> float:
    tokens = [generator.tokens(e, with_hints=with_hints, finished=done) for e, done in rows]
    loss, _, count = Likelihood.total(generator.likelihoods(tokens))
    return loss / count
