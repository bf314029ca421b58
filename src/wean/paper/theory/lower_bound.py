"""Appendix F: random tasks are uncorrelated, and so statistical queries cannot tell them apart."""

from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np

from wean.errors import WeanError
from wean.paper.mlt.task import Ints, Phrasebooks
from wean.paper.theory.rules import Floats

# What an output bit adds up, modulo 2, as a mask over the two input bits.
FIRST, SECOND, XOR = 0b01, 0b10, 0b11
DELTAS = [(one, other) for one, other in product((FIRST, SECOND, XOR), repeat=2) if one != other]
"""Table 4's six maps, in its order."""


def mirror_sets() -> Ints:
    """Lemma F.19: the table of each of the DELTAS, under each way to flip its output bits."""
    inputs = [a | b << 1 for a, b in product((0, 1), repeat=2)]
    tables = [
        [2 * ((x & one).bit_count() % 2) + (x & other).bit_count() % 2 for x in inputs]
        for one, other in DELTAS
    ]
    flipped: Ints = np.array(tables)[:, None] ^ np.arange(4)[:, None]
    return flipped


def bit_correlations() -> Floats:
    """Lemma F.20: for any two bijections on two bits, the correlation of any two output bits."""
    tables = mirror_sets().reshape(-1, 4)
    signs = 1.0 - 2 * np.stack(np.divmod(tables, 2), axis=1)
    correlations: Floats = np.abs(np.einsum("aix,bjx->abij", signs, signs)) / 4
    return correlations


def first_bit_forms(depth: int) -> Counter[int]:
    """Which input bits the first output bit of MLT(d, 2) adds up, as masks, and how often.

    Every bijection on two bits is affine, and flipping a bit changes no correlation. So two tasks
    are wholly correlated if their forms are equal, and otherwise not at all.
    """
    forms = Counter([FIRST])
    for _ in range(depth):
        earlier: Counter[int] = Counter()
        for (form, count), (one, other) in product(forms.items(), DELTAS):
            reads = (0, one, other, one ^ other)
            keys = sum(reads[form >> at & 0b11] << at for at in range(0, form.bit_length(), 2))
            earlier[keys << 1] += count
        forms = earlier
    return forms


def chance_uncorrelated(forms: Counter[int]) -> Fraction:
    return 1 - Fraction(sum(count**2 for count in forms.values()), forms.total() ** 2)


def lemma_bound(depth: int) -> Fraction:
    """Lemma F.11's least value of `chance_uncorrelated`."""
    return 1 - Fraction(1, 3) * Fraction(7, 9) ** (depth - 1)


def has_construction(size: int) -> bool:
    return size > 1 and size.bit_count() == 1 and size.bit_length() % 2 == 1


def constructed_phrasebooks(depth: int, size: int, rng: np.random.Generator) -> Phrasebooks:
    """Theorem F.18's: (a, b) becomes (f(a xor b), f(b)), for a task f on the characters' bits."""
    if not has_construction(size):
        raise WeanError(f"The construction needs an alphabet of 4, 16, 64, ..., and not {size}.")
    bit_indices = np.arange(size.bit_length() - 1)
    bits_NB, (a_P, b_P) = (
        np.arange(size)[:, None] >> bit_indices & 1,
        np.divmod(np.arange(size**2), size),
    )
    tasks = (Phrasebooks.draw(len(bit_indices), 2, rng) for _ in range(depth))
    maps_DN = np.array([(task.translate(bits_NB) << bit_indices).sum(axis=1) for task in tasks])
    return Phrasebooks(maps_DN[:, a_P ^ b_P] * size + maps_DN[:, b_P])


def squared_correlations(one: Phrasebooks, other: Phrasebooks, inputs_2L: Ints) -> Floats:
    """An unbiased estimate, after each level, for the lowest bit of a pair's first character.

    It is the product of the estimates from two independent inputs. The alphabet must be even.
    """
    bits_D2M = [np.stack(books.levels(inputs_2L)[1:])[..., ::2] % 2 for books in (one, other)]
    squares_D: Floats = (2 * (bits_D2M[0] == bits_D2M[1]).mean(axis=-1) - 1).prod(axis=-1)
    return squares_D
