"""Samples of a task as examples, each made from its row number when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np

from wean.data.example import Example, Examples
from wean.data.knowledge import Hint, Knowledge
from wean.errors import WeanError
from wean.paper.mlt.notation import Alphabets, write_rule
from wean.paper.mlt.settings import HELD_OUT_ROWS, Task
from wean.paper.mlt.task import Ints, Phrasebooks, get_keys, to_characters

ROWS_CHECKED = 256
SPARED_SHARE = 0.25
# Streams of random numbers that one seed gives.
TASK, TRAINING, VALIDATION, TEST, SPARED = range(5)


def target_phrasebooks(depth: int, size: int, seed: int) -> Phrasebooks:
    """Π*, the phrasebooks that a seed stands for."""
    return Phrasebooks.draw(depth, size, np.random.default_rng([seed, TASK]))


def rule_hint(books: Phrasebooks, alphabets: Alphabets, level: int, key: int) -> Hint:
    left = alphabets.pairs[level][key]
    right = alphabets.pairs[level + 1][books.values_DP[level, key]]
    return Hint(write_rule(left, right), id=left, group=f"level {level + 1}", key=left, value=right)


def every_rule(books: Phrasebooks, alphabets: Alphabets) -> list[Hint]:
    positions = enumerate(product(range(books.depth), range(books.size**2)))
    return [replace(rule_hint(books, alphabets, *at), position=n) for n, at in positions]


class Generated(Examples):
    """Examples that are made when they are asked for, so that any number takes no memory."""

    def __init__(self, recipe: str, rows: int, make: Callable[[int], Example]) -> None:
        """`make` goes from a row number, counted from 1, to the same example every time."""
        self.recipe = recipe
        self._numbers = range(1, rows + 1)
        self._make = make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._numbers[index]
        return self._make(chosen) if isinstance(chosen, int) else list(map(self._make, chosen))

    @property
    def sample(self) -> list[Example]:
        return list(self[:ROWS_CHECKED])


@dataclass(frozen=True)
class Samples:
    task: Task
    seed: int
    fresh: bool = False
    """Whether each sample has phrasebooks of its own, as in stage 1."""
    listed: int = 0
    """Unused rules fill each level's hints up to this many."""
    unused_share: float = 0
    """Or else this share of each level's unused rules is added."""
    sparing_level: int | None = None
    """Counted from 1. Some of its rules are used by the stream SPARED, and by no other."""
    held_out_rows: int = HELD_OUT_ROWS

    def training(self, rows: int) -> Generated:
        return Generated(f"{self}, training", rows, partial(self._example, TRAINING))

    def held_out(self, stream: int = VALIDATION) -> Generated:
        """Rows whose inputs training never draws."""
        return Generated(
            f"{self}, stream {stream}", self.held_out_rows, partial(self._example, stream)
        )

    @cached_property
    def _alphabets(self) -> Alphabets:
        return Alphabets.standard(self.task.depth, self.task.alphabet)

    @cached_property
    def _target(self) -> Phrasebooks:
        return target_phrasebooks(self.task.depth, self.task.alphabet, self.seed)

    @cached_property
    def knowledge(self) -> Knowledge:
        def copy_value_from(hint: Hint, other: Hint) -> Hint:
            return replace(hint, text=write_rule(str(hint.key), other.value), value=other.value)

        hints = every_rule(self._target, self._alphabets)
        return Knowledge("the phrasebooks", hints, copy_value_from=copy_value_from)

    @cached_property
    def _held_out_inputs(self) -> set[bytes]:
        keys = (
            self.task.alphabet**2 if self.sparing_level is None else len(self._spared_and_needed[1])
        )
        if keys ** (self.task.longest // 2) < 4 * HELD_OUT_ROWS:
            raise WeanError("The task has too few inputs to hold some out. Raise --length.")
        rows = range(1, HELD_OUT_ROWS + 1)
        return {
            self._input(s, self._rng(s, row)).tobytes() for s in (VALIDATION, TEST) for row in rows
        }

    def _rng(self, stream: int, row: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream, row, self.fresh])

    @cached_property
    def _spared_and_needed(self) -> list[Ints]:
        keys_P = self._rng(SPARED, 0).permutation(self.task.alphabet**2)
        return np.split(keys_P, [round(SPARED_SHARE * len(keys_P))])

    def _input(self, stream: int, rng: np.random.Generator) -> Ints:
        length = self.task.lengths[rng.integers(len(self.task.lengths))]
        if self.sparing_level is None:
            return rng.integers(self.task.alphabet, size=length)
        # Choose what the level looks up, and work back to the input that leads there.
        keys_M = rng.choice(self._spared_and_needed[stream != SPARED], length // 2)
        earlier = Phrasebooks(self._target.values_DP[: self.sparing_level - 1])
        return earlier.invert(np.roll(to_characters(keys_M, self.task.alphabet), 1))

    def _example(self, stream: int, row: int) -> Example:
        rng = self._rng(stream, row)
        input_L = self._input(stream, rng)
        while stream == TRAINING and input_L.tobytes() in self._held_out_inputs:
            input_L = self._input(stream, rng)
        books = (
            Phrasebooks.draw(self.task.depth, self.task.alphabet, rng)
            if self.fresh
            else self._target
        )
        levels = np.stack(books.levels(input_L))
        prompt, completion = (self._alphabets.spell(n, levels[n]) for n in (0, self.task.depth))
        return Example(
            messages=(
                {"role": "user", "content": prompt},
                {"role": "assistant", "content": completion},
            ),
            trained_turns=(1,),
            row=row,
            own_hints=tuple(
                self._hint(books, level, key)
                for level, used_M in enumerate(get_keys(levels[:-1], self.task.alphabet).tolist())
                for key in self._listed_keys(set(used_M), rng)
            ),
            knowledge=None if self.fresh else self.knowledge,
            columns={"prompt": prompt, "completion": completion, "levels": levels},
        )

    def _listed_keys(self, used: set[int], rng: np.random.Generator) -> list[int]:
        unused = [key for key in rng.permutation(self.task.alphabet**2).tolist() if key not in used]
        extra = max(self.listed - len(used), int(self.unused_share * len(unused)))
        listed = [*sorted(used), *unused[:extra]]
        rng.shuffle(listed)
        return listed

    def _hint(self, books: Phrasebooks, level: int, key: int) -> Hint:
        if self.fresh:
            return rule_hint(books, self._alphabets, level, key)
        return self.knowledge.hints[level * self.task.alphabet**2 + key]
