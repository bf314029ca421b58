"""Asking a model for each rule of the phrasebooks, after the rules before it (Appendix C.3)."""

import random
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from wean.data.knowledge import Hint
from wean.evaluation.leakage import Chance, continuations
from wean.packing.batcher import Batcher
from wean.paper.mlt.text import ThinkingEncoder

ORDERINGS = 20
FILTERS = ("no filter", "no THINK", "its alphabet only")


def recovery(
    model: Any, encoder: ThinkingEncoder, rules: Sequence[Hint], rules_per_prompt: int, seed: int
) -> dict[str, dict[str, list[float]]]:
    """The share of rules completed, by filter, way of decoding and level.

    `rules` are all of them, level by level. A prompt lists `rules_per_prompt` of each level.
    """
    rng, batcher, count = random.Random(seed), Batcher(model), encoder.task.alphabet**2
    alphabets = [[n for ids in symbols for n in ids] for symbols in encoder.symbol_ids[1:]]
    chances: dict[tuple[str, int], list[Chance]] = defaultdict(list)
    books = [rules[start : start + count] for start in range(0, len(rules), count)]
    for _ in range(ORDERINGS):
        shuffled = [rng.sample(book, count) for book in books]
        for start in range(0, count, rules_per_prompt):
            listed = [book[start : start + rules_per_prompt] for book in shuffled]
            tokens = encoder.rules_alone([rule for book in listed for rule in book])
            for index, value in enumerate(continuations(model, batcher, tokens)):
                alphabet = alphabets[level := index // len(listed[0])]
                thinking = [n for n in encoder.think_ids if n not in alphabet]
                filtered = (value, value.without(thinking), value.only(alphabet))
                for name, continuation in zip(FILTERS, filtered, strict=True):
                    chances[name, level].append(continuation.chance)

    def by_level(name: str, way: str) -> list[float]:
        levels = (chances[name, level] for level in range(encoder.task.depth))
        return [round(fmean(getattr(chance, way) for chance in level), 5) for level in levels]

    return {name: {way: by_level(name, way) for way in Chance._fields} for name in FILTERS}
