"""The changes that leave an answer the same, as shown by examples that are no look-ups."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from operator import attrgetter
from typing import Self

from wean.synthesis.patterns import Pattern

_MIN_PAIRS, _MIN_PAIRS_PER_QUESTION = 8, 3
# Pairs may differ in their answers this often, as a fraction of how often any two examples do.
_VALUE_TOLERANCE, _ORDER_TOLERANCE = 0.1, 0.03

type PatternKey = Callable[[Pattern], Hashable]
_get_entries, _get_values = attrgetter("entries"), attrgetter("entry_values")


@dataclass(frozen=True)
class Invariances:
    depends_on_values_only: bool | None = None
    """Whether keys with equal values give equal answers. None if too few examples can tell."""
    is_order_invariant: bool = False
    combines_lookups: bool = False
    """Whether most answers depend on several keys."""
    exceptions: frozenset[Pattern] = frozenset()
    """The examples whose answer may be true of their own keys only, whatever the others show."""

    @classmethod
    def from_patterns(cls, patterns: Sequence[Pattern]) -> Self:
        """Each of `patterns` has a key and an answer."""
        if not patterns:
            return cls()
        counts = Counter(pattern.outcome for pattern in patterns).values()
        chance_of_difference = 1 - sum((count / len(patterns)) ** 2 for count in counts)

        def is_invariant(
            differences: Sequence[bool], tolerance: float, min_pairs: int = _MIN_PAIRS
        ) -> bool | None:
            if len(differences) < min_pairs:
                return None
            return sum(differences) <= tolerance * chance_of_difference * len(differences)

        differences_by_question = {
            question: _compare_pairs(group, _get_values, _get_entries)
            for question, group in _group_by(patterns, attrgetter("question_frame")).items()
        }
        values_only = is_invariant(list(chain(*differences_by_question.values())), _VALUE_TOLERANCE)
        if values_only is None:  # Other wordings may ask something else, so only agreement counts.
            differences = _compare_pairs(patterns, _get_values, _get_entries)
            values_only = is_invariant(differences, _VALUE_TOLERANCE) or None
        reorderings = _compare_pairs(patterns, lambda p: tuple(sorted(p.entry_values)), _get_values)
        is_regular = {
            question: is_invariant(differences, _VALUE_TOLERANCE, _MIN_PAIRS_PER_QUESTION)
            for question, differences in differences_by_question.items()
        }
        key_counts = Counter(outcome for outcome, _ in {(p.outcome, p.entries) for p in patterns})

        def is_exception(pattern: Pattern) -> bool:
            regular = is_regular[pattern.question_frame]
            return key_counts[pattern.outcome] == 1 if regular is None else not regular

        return cls(
            values_only,
            bool(is_invariant(reorderings, _ORDER_TOLERANCE)),
            2 * sum(len(pattern.entries) > 1 for pattern in patterns) > len(patterns),
            frozenset(filter(is_exception, patterns)),
        )


def _compare_pairs(patterns: Sequence[Pattern], same: PatternKey, other: PatternKey) -> list[bool]:
    """For pairs that agree in `same` and differ in `other`, return whether their answers differ."""
    pairs = (pair for group in _group_by(patterns, same).values() for pair in pairwise(group))
    return [a.outcome != b.outcome for a, b in pairs if other(a) != other(b)]


def _group_by(patterns: Sequence[Pattern], key: PatternKey) -> dict[Hashable, list[Pattern]]:
    groups: dict[Hashable, list[Pattern]] = {}
    for pattern in patterns:
        groups.setdefault(key(pattern), []).append(pattern)
    return groups
