"""The compact encoding, in which a rule, a pair or a THINK is one token.

    rules, level by level │ the input's pairs │ d blocks of THINK │ start │ the answer's pairs

A token's embedding is the sum of a few vectors, such as one for each character of a rule, so that
the model can read a rule that it has never seen.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.tokens import Tokens
from wean.errors import WeanError
from wean.paper.mlt.notation import Alphabets, write_rule
from wean.paper.mlt.task import Ints, to_pairs

MAX_PARTS = 4
NO_PART = 0


def _numbered(**shapes: tuple[int, ...]) -> dict[str, Ints]:
    """An array of each shape, together counting up from 0."""
    arrays, start = {}, 0
    for name, shape in shapes.items():
        arrays[name] = start + np.arange(math.prod(shape)).reshape(shape)
        start += math.prod(shape)
    return arrays


@dataclass(frozen=True)
class CompactVocabulary:
    """Saved models depend on this numbering."""

    depth: int
    size: int
    pairs: int
    """In an input."""

    @cached_property
    def ids(self) -> dict[str, Ints]:
        """Answers come first, since they are all that the model ever writes."""
        d, m, p = self.depth, self.pairs, self.size**2
        return _numbered(
            answer=(p,),
            padding=(),
            start=(),
            input=(p,),
            think=(d, m),
            told=(d, m, p),
            rule=(d, p, p),
        )

    @cached_property
    def vectors(self) -> dict[str, Ints]:
        """The rows of the embedding table. Pairs and rules have one for each slot and character."""
        d, m, n = self.depth, self.pairs, self.size
        return _numbered(
            none=(), start=(), answer=(), think=(d, m), pair=(d + 1, 2, n), rule=(d, 4, n)
        )

    @cached_property
    def parts(self) -> Ints:
        """For each token, the vectors that add up to its embedding."""
        ids, vectors = self.ids, self.vectors
        parts = np.full((sum(block.size for block in ids.values()), MAX_PARTS), NO_PART)

        def set_summands(tokens: Ints, *summands: Ints) -> None:
            for slot, summand in enumerate(summands):
                parts[tokens, slot] = summand

        first, second = np.divmod(np.arange(self.size**2), self.size)
        left, right = vectors["pair"][:, 0, first], vectors["pair"][:, 1, second]
        set_summands(ids["start"], vectors["start"])
        set_summands(ids["input"], left[0], right[0])
        set_summands(ids["answer"], left[-1], right[-1], vectors["answer"])
        set_summands(ids["think"], vectors["think"])
        set_summands(ids["told"], vectors["think"][..., None], left[1:, None], right[1:, None])
        rule = vectors["rule"]
        key = (rule[:, 0, first][..., None], rule[:, 1, second][..., None])
        set_summands(ids["rule"], *key, rule[:, 2, first][:, None], rule[:, 3, second][:, None])
        return parts


class CompactEncoder:
    def __init__(self, vocabulary: CompactVocabulary) -> None:
        self.vocabulary = vocabulary
        self._alphabets = Alphabets.standard(vocabulary.depth, vocabulary.size)
        # The model cannot write it. An answer ends because it has the length of its input.
        self.stop_ids = [int(vocabulary.ids["padding"])]

    def __call__(self, example: Example, hints: Sequence[Hint], progress: float) -> list[Tokens]:
        return [self.encode(example, hints, self.vocabulary.ids["think"])]

    def encode(self, example: Example, hints: Sequence[Hint], thinking_DM: Ints) -> Tokens:
        ids = self.vocabulary.ids
        question, answer = (message["content"] for message in example.messages[-2:])
        prompt = [
            *map(self._rule, hints),
            *ids["input"][self._read(0, question)].tolist(),
            *thinking_DM.ravel().tolist(),
            int(ids["start"]),
        ]
        reply = ids["answer"][self._read(-1, answer)].tolist()
        return Tokens(prompt + reply, [(len(prompt), len(prompt) + len(reply))])

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(map(self._spell, ids))

    def _read(self, alphabet: int, text: str) -> Ints:
        pairs_M = to_pairs(self._alphabets.read(alphabet, text), self.vocabulary.size)
        if len(pairs_M) != self.vocabulary.pairs:
            raise WeanError(
                f"this model reads sequences of {2 * self.vocabulary.pairs} characters, not "
                f"{2 * len(pairs_M)}. Generate the task with that --length."
            )
        return pairs_M

    def _rule(self, hint: Hint) -> int:
        return int(self.vocabulary.ids["rule"][self._alphabets.read_rule(hint)])

    def _spell(self, token: int) -> str:
        pairs = self._alphabets.pairs
        for kind, block in self.vocabulary.ids.items():
            if block.flat[0] <= token <= block.flat[-1]:
                at = np.unravel_index(token - block.flat[0], block.shape)
                if kind == "rule":
                    return write_rule(pairs[at[0]][at[1]], pairs[at[0] + 1][at[2]]) + ";"
                if kind in ("input", "answer"):
                    return pairs[0 if kind == "input" else -1][at[0]]
                return f"<{kind}>"
        raise WeanError(f"{token} is not a token of this model.")
