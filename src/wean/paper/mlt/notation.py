"""Sequences and rules as text: "A B C D", and the paper's STR(Π), "A B -> I J; C D -> K L;"."""

import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from wean.data.knowledge import Hint
from wean.errors import WeanError
from wean.paper.mlt.task import NO_RULE, Ints, MissingRuleError, Phrasebooks

_GREEK = "".join(chr(code) for code in range(0x3B1, 0x3CA) if code != 0x3C2)  # No final sigma.
SYMBOLS = string.ascii_uppercase + string.ascii_lowercase + _GREEK

_RULE = re.compile(r"\s*(\S+)\s+(\S+?)\s*(?:->|→)\s*(\S+)\s+(\S+)\s*")


@dataclass(frozen=True)
class Alphabets:
    """Level i reads alphabet i, and writes alphabet i + 1."""

    symbols: Sequence[Sequence[str]]

    @classmethod
    def standard(cls, depth: int, size: int) -> Self:
        """The paper's: one block after another of A to Z, a to z and Greek."""
        if (needed := (depth + 1) * size) > len(SYMBOLS):
            raise WeanError(
                f"MLT({depth}, {size}) needs {needed} symbols, and there are {len(SYMBOLS)}. "
                "Lower --depth or --alphabet."
            )
        return cls([SYMBOLS[start : start + size] for start in range(0, needed, size)])

    @cached_property
    def pairs(self) -> list[list[str]]:
        """The text of every pair of every alphabet, by index."""
        return [[f"{a} {b}" for a in symbols for b in symbols] for symbols in self.symbols]

    @cached_property
    def _pair_indices(self) -> dict[str | None, tuple[int, int]]:
        by_alphabet = enumerate(self.pairs)
        return {pair: (n, index) for n, pairs in by_alphabet for index, pair in enumerate(pairs)}

    def read_rule(self, hint: Hint) -> tuple[int, int, int]:
        """Its level, key and value. The alphabets must be disjoint."""
        key, value = self._pair_indices.get(hint.key), self._pair_indices.get(hint.value)
        if not key or not value or value[0] != key[0] + 1:
            raise WeanError(f"the hint {hint.text!r} is not a rule of this model's task.")
        return *key, value[1]

    def spell(self, alphabet: int, characters: Iterable[int]) -> str:
        return " ".join(self.symbols[alphabet][character] for character in characters)

    def read(self, alphabet: int, text: str) -> Ints:
        """Symbols with spaces between them. Symbols of one letter need none."""
        known = {symbol: index for index, symbol in enumerate(self.symbols[alphabet]) if symbol}
        written = text.split()
        if all(len(symbol) == 1 for symbol in known):
            written = list("".join(written))
        if strangers := [symbol for symbol in written if symbol not in known]:
            raise WeanError(f"{strangers[0]!r} is not in the alphabet {' '.join(known)}.")
        if not written or len(written) % 2:
            raise WeanError(f"A sequence is made of pairs, and this has {len(written)} symbols.")
        return np.array([known[symbol] for symbol in written])


def write_rule(key: str, value: str) -> str:
    return f"{key} -> {value}"


def write_rules(books: Phrasebooks, alphabets: Alphabets) -> str:
    """STR(Π), with a level on each line."""
    lines = []
    for level, values_P in enumerate(books.values_DP):
        keys, values = alphabets.pairs[level : level + 2]
        rules = ((key, value) for key, value in enumerate(values_P) if value != NO_RULE)
        lines.append(" ".join(write_rule(keys[key], values[value]) + ";" for key, value in rules))
    return "\n".join(lines) + "\n"


def read_rules(text: str, name: str = "the rules") -> tuple[Phrasebooks, Alphabets]:
    """Whole phrasebooks or excerpts, in any symbols."""
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise WeanError(f"{name} has no rules.")
    levels = [_read_level(line, f"{name}, line {number}") for number, line in lines]
    found: list[set[str]] = [set() for _ in range(len(levels) + 1)]
    for level, rules in enumerate(levels):
        found[level].update(*(key.split() for key in rules))
        found[level + 1].update(*(value.split() for value in rules.values()))
    size = max(map(len, found))
    alphabets = Alphabets([sorted(seen) + [""] * (size - len(seen)) for seen in found])
    indices = [{pair: index for index, pair in enumerate(pairs)} for pairs in alphabets.pairs]
    values_DP = np.full((len(levels), size**2), NO_RULE)
    for level, rules in enumerate(levels):
        for key, value in rules.items():
            values_DP[level, indices[level][key]] = indices[level + 1][value]
    return Phrasebooks(values_DP), alphabets


def translate_text(books: Phrasebooks, alphabets: Alphabets, sequence: str) -> list[str]:
    """The sequence after each level."""
    try:
        levels = books.levels(alphabets.read(0, sequence))
    except MissingRuleError as error:
        pair = alphabets.pairs[error.level][error.key]
        raise WeanError(f"Level {error.level + 1} has no rule for {pair!r}.") from None
    return [alphabets.spell(n, characters) for n, characters in enumerate(levels) if n]


def _read_level(line: str, where: str) -> dict[str, str]:
    values: dict[str, str] = {}
    keys: dict[str, str] = {}
    for written in filter(str.strip, line.split(";")):
        if not (rule := _RULE.fullmatch(written)):
            raise WeanError(f"{where}: {written.strip()!r} is not of the form 'a b -> c d'.")
        key, value = f"{rule[1]} {rule[2]}", f"{rule[3]} {rule[4]}"
        if values.setdefault(key, value) != value or keys.setdefault(value, key) != key:
            raise WeanError(
                f"{where}: {write_rule(key, value)!r} shares a pair with an earlier rule. "
                "A phrasebook is one-to-one."
            )
    return values
