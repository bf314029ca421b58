"""The paper's theory, executable. docs/reference/lab.md says which name stands for which result.

Arrays are laid out as the paper's matrices are, and their suffixes name their axes: D levels,
P possible pairs, M pairs in a sequence, L characters, N characters in an alphabet. A column of a
P-by-P matrix is a rule: its index is the key, and its entries stand for the values.
"""

lazy from wean.paper.mlt.task import Phrasebooks
lazy from wean.paper.theory.construction import ConstructedTransformer
lazy from wean.paper.theory.coverage import covering_input
lazy from wean.paper.theory.descent import exact_step, first_weights, learned
lazy from wean.paper.theory.search import search_rules
lazy from wean.paper.theory.sparse import SparseDescent
lazy from wean.paper.theory.surrogate import (
    embed,
    embed_rules,
    hard_surrogate,
    shift,
    soft_surrogate,
)
lazy from wean.paper.theory.two_layers import descend

__all__ = [
    "ConstructedTransformer",
    "Phrasebooks",
    "SparseDescent",
    "covering_input",
    "descend",
    "embed",
    "embed_rules",
    "exact_step",
    "first_weights",
    "hard_surrogate",
    "learned",
    "search_rules",
    "shift",
    "soft_surrogate",
]
