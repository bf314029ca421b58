"""False hints, for the control that shows whether it is their truth that helps."""

import random
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from operator import attrgetter

from wean.data.example import Example
from wean.data.knowledge import Hint, Knowledge
from wean.errors import WeanError, map_rows

_BLIND_TRIES = 16


class FalseHints:
    """Gives each key another key's value. A row whose hints lack keys gets another row's."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._other_rows = list(dict.fromkeys(e.own_hints for e in examples if e.own_hints))
        self._values = OtherValues(examples[0].knowledge)
        if not self._other_rows or any(example.rulebook for example in examples):
            raise WeanError(
                "--curriculum wrong needs false hints: other keys' values, or other rows' hints. "
                "A rulebook that every row shares has neither, nor has data without hints."
            )
        rng = random.Random(0)
        map_rows(lambda example: self(example, [], rng), examples, lambda example: example.where)

    def __call__(
        self, example: Example, distractors: Sequence[Hint], rng: random.Random
    ) -> list[Hint]:
        """What the row shows in place of its own hints and its distractors."""
        if all(map(self._values.exist_for, example.own_hints)):
            swap = partial(self._values.swap, rng=rng)
            # A chain goes on from the false value, since the next key would tell the true one.
            first = [hint for hint in example.own_hints if hint.hop == 1]
            chain = example.knowledge.follow(first, swap) if example.knowledge else []
            shown = {hint.position for hint in chain}
            return [*chain, *(swap(hint) for hint in distractors if hint.position not in shown)]
        true = {hint.text for hint in example.own_hints}
        other = pick(self._other_rows, lambda hints: any(h.text not in true for h in hints), rng)
        if other is None:
            raise WeanError("--curriculum wrong finds no false hint: no row has one that it lacks.")
        return [hint for hint in dict.fromkeys((*other, *distractors)) if hint.text not in true]

    def longest(self, example: Example, true: Sequence[Hint]) -> list[Hint]:
        """The most text that can stand in for the row's hints and distractors, `true`."""
        if all(map(self._values.exist_for, example.own_hints)):
            return list(map(self._values.longest, true))
        return [*self._longest_row, *true[len(example.own_hints) :]]

    @cached_property
    def _longest_row(self) -> Sequence[Hint]:
        return max(self._other_rows, key=lambda hints: sum(len(h.text.encode()) for h in hints))


class HalfFalseHints(FalseHints):
    """Leaves about half of a row's keyed hints true, since false ones may cancel out.

    Asked whether two cities share one of two zones, a model is right with both zones false.
    """

    def can_mix(self, example: Example) -> bool:
        return len(example.own_hints) > 1 and all(map(self._values.exist_for, example.own_hints))

    def __call__(
        self, example: Example, distractors: Sequence[Hint], rng: random.Random
    ) -> list[Hint]:
        if not self.can_mix(example):
            return super().__call__(example, distractors, rng)
        true = (*example.own_hints, *distractors)
        false = [self._values.swap(hint, rng) for hint in true]
        return [rng.choice(pair) for pair in zip(true, false, strict=True)]


class OtherValues:
    def __init__(self, knowledge: Knowledge | None) -> None:
        self._reword = knowledge.copy_value_from if knowledge else None
        self._get_group = knowledge.group_in_file if knowledge else attrgetter("group")
        valued = [h for h in knowledge.hints if h.key and h.value] if knowledge else []
        self._valued = valued if len({hint.value for hint in valued}) > 1 else []
        groups: dict[str | None, list[Hint]] = {}
        for hint in self._valued:
            groups.setdefault(hint.group, []).append(hint)
        # A value from the same group is the harder one to tell from the truth.
        self._pools = {
            group: hints for group, hints in groups.items() if len({h.value for h in hints}) > 1
        }
        self._wordiest = {group: _wordiest(hints) for group, hints in self._pools.items()}
        self._wordiest_of_all = _wordiest(self._valued) if self._valued else None

    def exist_for(self, hint: Hint) -> bool:
        return bool(self._valued and hint.key and hint.value)

    def swap(self, hint: Hint, rng: random.Random) -> Hint:
        """A hint for which no other value exists stays as it is."""
        if not self.exist_for(hint):
            return hint
        pool = self._pools.get(self._get_group(hint), self._valued)
        return self._as(hint, pick(pool, lambda other: other.value != hint.value, rng))

    def longest(self, hint: Hint) -> Hint:
        """Of those that `swap` can give."""
        other = self._wordiest.get(self._get_group(hint), self._wordiest_of_all)
        return self._as(hint, other) if self.exist_for(hint) else hint

    def _as(self, hint: Hint, other: Hint | None) -> Hint:
        return self._reword(hint, other) if self._reword and other else hint


def _wordiest(hints: Sequence[Hint]) -> Hint:
    return max(hints, key=lambda hint: len(hint.value.encode()))


def pick[Item](
    pool: Sequence[Item], fits: Callable[[Item], bool], rng: random.Random
) -> Item | None:
    """A random item that fits. The pool is searched only if blind tries fail."""
    for _ in range(_BLIND_TRIES):
        if fits(item := rng.choice(pool)):
            return item
    fitting = list(filter(fits, pool))
    return rng.choice(fitting) if fitting else None
