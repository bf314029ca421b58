"""How much of some hints a model would give away: Appendix C.3, for any text."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.tokens import Encoder, Tokens, common_length
from wean.errors import WeanError
from wean.models.load import inference
from wean.packing.batch import Batch
from wean.packing.batcher import Batcher

FALSE_ENDINGS = 4


# To tell where a text ends: a noncharacter, or for a tokenizer that would drop it, a rare mark.
_STOPS = ("\ufdd3", "~")


@dataclass(frozen=True)
class Cue:
    hint: Hint
    text: str
    """The whole hint, as the model reads it."""
    start: str
    ending: str

    @classmethod
    def from_hint(cls, hint: Hint, *, inline: bool) -> Self:
        """The ending is the value and what follows it, or else the second half."""
        # Inline, the key stands in the prompt, and is the start of the hint.
        key, text = (
            (hint.key, hint.inline) if inline and hint.key and hint.inline else ("", hint.text)
        )
        before, stated, _ = text.rpartition(str(hint.value)) if hint.value else ("", "", "")
        if not (stated and (key or before.strip())):
            words = text.split()
            kept = len(words) // 2
            before = text[: -len(text.split(None, kept)[-1])] if kept else text[: len(text) // 2]
        start = before.rstrip()  # A space belongs to the token after it.
        return cls(hint, key + text, start, text[len(start) :])

    def encode(self, encoder: Encoder, row: Example, before: Sequence[Hint], ending: str) -> Tokens:
        """The prompt as training lays it out, as far as the hint's end. The span is the ending."""

        def ids(text: str) -> Sequence[int]:
            return encoder(row, [*before, replace(self.hint, text=text, inline=text)], 1)[-1].ids

        whole = ids(self.start + ending)
        stop = _STOPS[ids(self.start + ending + _STOPS[0]) == whole]
        start = max(common_length(whole, ids(self.start + stop)), 1)
        end = max(common_length(whole, ids(self.start + ending + stop)), start + 1)
        return Tokens(whole[:end], [(start, end)])


class Chance(NamedTuple):
    """That a span comes out whole: by greedy decoding, and by sampling at temperature 1."""

    greedy: float
    sampling: float


@dataclass(frozen=True)
class Continuation:
    """What a model predicts over one span."""

    logits_TV: Tensor
    true_T: Tensor

    def only(self, ids: Sequence[int]) -> Self:
        barred_V = torch.ones(self.logits_TV.shape[-1], dtype=torch.bool)
        barred_V[list(ids)] = False
        return self.without(barred_V)

    def without(self, barred: Sequence[int] | Tensor) -> Self:
        logits_TV = self.logits_TV.clone()
        logits_TV[:, barred] = -torch.inf
        return type(self)(logits_TV, self.true_T)

    @property
    def surprise(self) -> float:
        return float(nn.functional.cross_entropy(self.logits_TV, self.true_T, reduction="sum"))

    @property
    def chance(self) -> Chance:
        greedy = (self.logits_TV.argmax(-1) == self.true_T).all()
        return Chance(float(greedy), math.exp(-self.surprise))


Filter = Callable[[Continuation], Continuation]


@dataclass(frozen=True)
class Question:
    cue: Cue
    row: Example
    """In whose prompt the hint is shown."""
    before: Sequence[Hint]
    false_endings: Sequence[str]


@dataclass(frozen=True)
class Asked:
    alone: Tokens
    after_others: Tokens
    false: Sequence[Tokens]


def false_endings(cues: Sequence[Cue], seed: int) -> Iterator[list[str]]:
    """For each cue, other hints' endings. Those of its own group are the harder to rule out."""
    rng = random.Random(seed)
    groups: dict[str | None, dict[str, None]] = {}
    for cue in cues:
        groups.setdefault(cue.hint.group, {})[cue.ending] = None
    pools = {group: list(endings) for group, endings in groups.items() if len(endings) > 1}
    every = list(dict.fromkeys(cue.ending for cue in cues))
    for cue in cues:
        pool = pools.get(cue.hint.group, every)
        drawn = rng.sample(pool, min(FALSE_ENDINGS + 1, len(pool)))
        yield [ending for ending in drawn if ending != cue.ending][:FALSE_ENDINGS]


def encode(question: Question, encoder: Encoder, max_length: int | None) -> Asked:
    cue, row = question.cue, question.row

    def fits(tokens: Tokens) -> bool:
        return max_length is None or len(tokens.ids) <= max_length

    if not fits(alone := cue.encode(encoder, row, [], cue.ending)):
        raise WeanError(f"it takes {len(alone.ids):,} tokens, and the limit is {max_length:,}.")
    fewer = (question.before[n:] for n in range(len(question.before)))
    longest_first = (cue.encode(encoder, row, before, cue.ending) for before in fewer)
    false = (cue.encode(encoder, row, [], ending) for ending in question.false_endings)
    return Asked(alone, next(filter(fits, longest_first), alone), list(filter(fits, false)))


def measure(
    model: nn.Module, batcher: Batcher, asked: Asked, token_filter: Filter
) -> dict[str, float | None]:
    sequences = [asked.alone, asked.after_others, *asked.false]
    true, preceded, *false = each_continuation(model, batcher, sequences)
    alone, after_others = token_filter(true).chance, token_filter(preceded).chance
    wins = [(true.surprise < f.surprise) + (true.surprise == f.surprise) / 2 for f in false]
    return {
        "recovered": max(alone.greedy, after_others.greedy),
        "greedy_alone": alone.greedy,
        "greedy_after_others": after_others.greedy,
        "sampling_alone": alone.sampling,
        "sampling_after_others": after_others.sampling,
        "preferred_to_false": fmean(wins) if wins else None,
    }


def continuations(model: nn.Module, batcher: Batcher, tokens: Tokens) -> list[Continuation]:
    """One for each loss span. One teacher-forced pass serves them all."""
    (whole,) = each_continuation(model, batcher, [tokens])
    sizes = [end - start for start, end in tokens.loss_spans]
    spans = (torch.split(part, sizes) for part in (whole.logits_TV, whole.true_T))
    return list(map(Continuation, *spans, strict=False))


def each_continuation(
    model: nn.Module, batcher: Batcher, sequences: Sequence[Tokens]
) -> list[Continuation]:
    """One for each sequence, over all of its spans."""

    def score_batch(batch: Batch) -> Iterable[Continuation]:
        parts = (batch.by_sequence(part.cpu()) for part in (batch.logits(model), batch.targets))
        return map(Continuation, *parts, strict=False)

    with inference(model):
        return batcher.map(score_batch, sequences)
