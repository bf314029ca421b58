"""MLT(d, n): d times over, rotate a sequence left by one and translate its pairs.

Characters are indices from 0 to n - 1, and the pair (a, b) has the index a * n + b. The suffixes of
arrays name their last axes: D levels, L characters, M pairs in a sequence, P possible pairs.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wean.errors import WeanError

Ints = NDArray[np.int64]

NO_RULE = -1


def to_pairs(characters_L: Ints, size: int) -> Ints:
    return characters_L[..., 0::2] * size + characters_L[..., 1::2]


def to_characters(pairs_M: Ints, size: int) -> Ints:
    return np.stack(np.divmod(pairs_M, size), axis=-1).reshape(*pairs_M.shape[:-1], -1)


def get_keys(characters_L: Ints, size: int) -> Ints:
    """The pairs that a level looks up, which are those of the rotated sequence."""
    return to_pairs(np.roll(characters_L, -1, axis=-1), size)


class MissingRuleError(WeanError):
    def __init__(self, level: int, key: int) -> None:
        super().__init__(f"Level {level + 1} has no rule for the pair {key}.")
        self.level, self.key = level, key


@dataclass(frozen=True, eq=False)
class Phrasebooks:
    """Every method takes one sequence, or any batch of sequences of one length."""

    values_DP: Ints
    """The pair that each level turns each pair into. An excerpt has NO_RULE in its gaps."""

    @classmethod
    def draw(cls, depth: int, size: int, rng: np.random.Generator) -> Self:
        return cls(rng.permuted(np.tile(np.arange(size**2), (depth, 1)), axis=1))

    @property
    def depth(self) -> int:
        return len(self.values_DP)

    @property
    def size(self) -> int:
        """The characters in each alphabet."""
        return math.isqrt(self.values_DP.shape[1])

    def levels(self, characters_L: Ints) -> list[Ints]:
        """The input, and then the sequence after each level."""
        sequences = [characters_L]
        for level, values_P in enumerate(self.values_DP):
            keys_M = get_keys(sequences[-1], self.size)
            values_M = values_P[keys_M]
            if (missing_M := values_M == NO_RULE).any():
                raise MissingRuleError(level, int(keys_M[missing_M][0]))
            sequences.append(to_characters(values_M, self.size))
        return sequences

    def translate(self, characters_L: Ints) -> Ints:
        return self.levels(characters_L)[-1]

    def invert(self, characters_L: Ints) -> Ints:
        """The input that translates to these characters. The phrasebooks must be whole."""
        for keys_P in np.argsort(self.values_DP)[::-1]:
            rotated_L = to_characters(keys_P[to_pairs(characters_L, self.size)], self.size)
            characters_L = np.roll(rotated_L, 1, axis=-1)
        return characters_L

    def rules_used(self, characters_L: Ints) -> Ints:
        """The key that each level looks up for each pair, with the axes (..., D, M)."""
        return get_keys(np.stack(self.levels(characters_L)[:-1], axis=-2), self.size)
