"""Inputs that use every rule of every level (Definition G.11, Lemmas G.15 and G.16)."""

import math

import numpy as np
from numpy.typing import NDArray

from wean.errors import WeanError
from wean.paper.mlt.task import Ints, Phrasebooks


def rules_covered(books: Phrasebooks, characters_L: Ints) -> NDArray[np.bool_]:
    """Whether each rule is used, with the axes (..., D, P)."""
    keys_DM = books.rules_used(characters_L)
    used_DP = np.zeros((*keys_DM.shape[:-1], books.size**2), dtype=bool)
    np.put_along_axis(used_DP, keys_DM, True, axis=-1)
    return used_DP


def require_cover(books: Phrasebooks, characters_L: Ints) -> None:
    """Nothing can be learned about a rule that is not used, and any guess at it looks right."""
    if unused := int((~rules_covered(books, characters_L)).sum()):
        raise WeanError(
            f"The input does not cover the rules: it leaves {unused} of {books.values_DP.size} "
            f"unused. About {lengths(books.depth, books.size, 0.01)['corrected']:,} random "
            "characters would do."
        )


def covering_input(books: Phrasebooks, rng: np.random.Generator) -> Ints:
    """Random pairs, added one at a time until they cover the rules."""
    characters_L = rng.integers(books.size, size=2 * books.size**2)
    while not rules_covered(books, characters_L).all():
        characters_L = np.append(characters_L, rng.integers(books.size, size=2))
    return characters_L


def lengths(depth: int, size: int, failure: float) -> dict[str, int]:
    """Characters that cover with probability 1 - `failure`, by three readings of Lemma G.16."""
    rules = size**2
    counts = {"statement": rules, "proof": size * depth, "corrected": rules * depth}
    return {name: 2 * math.ceil(rules * math.log(n / failure)) for name, n in counts.items()}


def compute_cover_probabilities(depth: int, size: int, max_pairs: int) -> list[float]:
    """For 1, 2, ... pairs: one level's exact chance of collecting every rule, to the power d."""
    rules = size**2
    repeats = np.arange(rules + 1) / rules
    collected, probabilities = np.eye(1, rules + 1)[0], []
    for _ in range(max_pairs):
        collected = collected * repeats + np.roll(collected * (1 - repeats), 1)
        probabilities.append(float(collected[-1]) ** depth)
    return probabilities
