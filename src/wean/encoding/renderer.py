"""What the model sees of a row: the one path that training, evaluation and preview all take."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from wean.curriculum.base import Curriculum, Draws
from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.tokens import Encoder, Tokens
from wean.errors import WeanError, map_rows

logger = logging.getLogger(__name__)

# An encoder whose replies change with progress is judged on their final form.
FINAL_PROGRESS = 1.0

_SHED = "pass --shed-hints to leave whole hints out"


@dataclass(frozen=True)
class RenderedExample:
    hints: Sequence[Hint]
    sequences: Sequence[Tokens]
    shed: int = 0
    """How many hints were left out to make the row fit."""

    @property
    def length(self) -> int:
        return max(len(tokens.ids) for tokens in self.sequences)


def draw_hints(curriculum: Curriculum, example: Example, progress: float, seed: int) -> list[Hint]:
    hints = curriculum(example, progress, Draws(seed, progress, example.row))
    if not isinstance(hints, Sequence) or not all(isinstance(hint, Hint) for hint in hints):
        raise WeanError("A curriculum must return a list of wean.Hint, such as example.hints.")
    return list(hints)


@dataclass(frozen=True)
class ExampleRenderer:
    curriculum: Curriculum
    encoder: Encoder
    seed: int
    max_length: int | None = None
    model_limit: int | None = None
    """The most that --max-length could be."""

    def __call__(self, example: Example, progress: float) -> RenderedExample:
        example = self.curriculum.as_asked(example, progress, self.seed)
        return self.fit(
            example, draw_hints(self.curriculum, example, progress, self.seed), progress
        )

    def showing(self, curriculum: Curriculum) -> Self:
        return replace(self, curriculum=curriculum)

    def bare(self, example: Example, progress: float = FINAL_PROGRESS) -> RenderedExample:
        return self.fit(example, [], progress)

    def fit(self, example: Example, hints: Sequence[Hint], progress: float) -> RenderedExample:
        """Encode the row. If it is too long, shed distractors and then hints, last to first."""
        shown = RenderedExample(hints, self.encoder(example, hints, progress))
        if self.max_length is None or shown.length <= self.max_length:
            return shown
        needed = {(hint.position, hint.id) for hint in example.hints}
        by_worth = sorted(
            range(len(hints)), key=lambda n: (hints[n].position, hints[n].id) not in needed
        )

        def keeping(count: int) -> RenderedExample:
            kept = [hints[n] for n in sorted(by_worth[:count])]
            return RenderedExample(
                kept, self.encoder(example, kept, progress), shed=len(hints) - count
            )

        fitting = bisect_right(range(len(hints)), self.max_length, key=lambda n: keeping(n).length)
        if not fitting:
            raise WeanError(
                f"its prompt and completion take {keeping(0).length:,} tokens with no hints, and "
                f"the limit is {self.max_length:,}. {self.advice(keeping(0).length, 'shorten it')}"
            )
        return keeping(fitting - 1)

    def advice(self, length: int, otherwise: str) -> str:
        """For a row of this length, which does not fit."""
        if self.model_limit is None or length <= self.model_limit:
            return f"Raise --max-length, or {otherwise}."
        return f"This model takes at most {self.model_limit:,}, so use another, or {otherwise}."


class Length(NamedTuple):
    with_hints: int
    """With the most that the curriculum can show, and that fits."""
    without_hints: int
    completion: int
    shed: int = 0


def measure(
    renderer: ExampleRenderer, examples: Sequence[Example], *, may_shed: bool
) -> list[Length]:
    """Refuses the rows that cannot be encoded, or do not fit."""
    curriculum, limit = renderer.curriculum, renderer.max_length
    unlimited = replace(renderer, max_length=None)

    def length(example: Example) -> Length:
        hints = curriculum.longest(example)
        bare = renderer.bare(example, 0)
        longest = unlimited.fit(example, hints, 0).length if hints else bare.length
        completion = sum(len(tokens.supervised) for tokens in bare.sequences)
        if limit is None or longest <= limit:
            return Length(longest, bare.length, completion)
        if not may_shed:
            raise WeanError(
                f"with its {len(hints):,} hints it takes {longest:,} tokens, and the limit is "
                f"{limit:,}. {renderer.advice(longest, _SHED)}"
            )
        fitted = renderer.fit(example, hints, 0)
        return Length(fitted.length, bare.length, completion, fitted.shed)

    lengths = map_rows(length, examples, lambda example: example.where)
    if shed := [length.shed for length in lengths if length.shed]:
        logger.warning(
            f"{examples[0].source}: to fit in {limit:,} tokens, {len(shed):,} of "
            f"{len(examples):,} rows shed up to {max(shed):,} hints each ({sum(shed):,} in all)."
        )
    return lengths
