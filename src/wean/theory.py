"""The public names of `wean.paper.theory`."""

lazy from wean.paper.theory import (
    ConstructedTransformer,
    Phrasebooks,
    SparseDescent,
    covering_input,
    descend,
    embed,
    embed_rules,
    exact_step,
    first_weights,
    hard_surrogate,
    learned,
    search_rules,
    shift,
    soft_surrogate,
)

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
