"""Appendix F: the deeper two random tasks are, the less their outputs are correlated."""

from typing import Any

from pydantic import Field, field_validator
lazy import numpy as np

from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
lazy from wean.paper.mlt.task import Phrasebooks
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory import lower_bound

NAME = "lower-bound"
QUICK = {"depth": 5, "alphabet": [2, 4], "trials": 100}
PAIRS = 20_000
_FORMS_GROW_BY = 3.4


class Settings(TheorySettings):
    panel = "Task"

    depth: int = Field(8, ge=1, description="The most levels.")
    alphabet: Alphabets = common.alphabets(2, 4, 8, 16)
    trials: int = Field(1000, ge=2, description="Pairs of random tasks, for each alphabet.")

    @field_validator("alphabet")
    @classmethod
    def _even(cls, sizes: tuple[int, ...]) -> tuple[int, ...]:
        if any(size % 2 for size in sizes):
            raise ValueError("give even sizes, so that a character's lowest bit is unbiased")
        return sizes


def reproduce(settings: Settings) -> Findings:
    cells = common.grid(depth=[settings.depth], size=settings.alphabet, trials=[settings.trials])
    common.require_memory(settings, cells, _floats_to_sample)
    (exact,) = common.measure(settings, NAME, _count, [{"depth": settings.depth}], _floats_to_count)
    sampled = {
        f"n = {run['size']}, {kind}": found
        for run in common.measure(settings, NAME, _sample, cells, _floats_to_sample)
        for kind, found in run["kinds"].items()
    }
    depths = range(1, settings.depth + 1)
    tables: dict[str, Table] = {
        "Bijections on two bits (Lemmas F.19 and F.20)": [["", "count"], *exact["two_bits"]],
        "The chance that two tasks of MLT(d, 2) are uncorrelated (Lemma F.11, Theorem F.10)": [
            ["d", "fraction", "exact", "bound", "pairwise uncorrelated tasks"],
            *(
                [d, row["fraction"], f"{row['exact']:.6f}", f"{row['bound']:.4f}", row["forms"]]
                for d, row in zip(depths, exact["rows"], strict=True)
            ),
        ],
        "Mean squared correlation, by sampling (Theorem F.18). A dash is within noise of 0": [
            ["d", *sampled],
            *([d, *(_resolved(rows[d - 1]) for rows in sampled.values())] for d in depths),
        ],
    }
    probabilities = [
        Line(name, [(d, 1 - row[name]) for d, row in enumerate(exact["rows"], 1)], dashed=dashed)
        for name, dashed in (("exact", False), ("bound", True))
    ]
    squares = [
        Line(name, [(d, row[0]) for d, row in enumerate(rows, 1) if _resolved(row) != "-"])
        for name, rows in sampled.items()
    ]
    panels = [
        Panel(
            "Two tasks of MLT(d, 2)",
            "d",
            "chance of being correlated",
            probabilities,
            {"yscale": "log"},
        ),
        Panel(
            "Two tasks of MLT(d, n)", "d", "mean squared correlation", squares, {"yscale": "log"}
        ),
    ]
    plot_panels(panels, file := settings.plot(NAME))
    return Findings(tables, [file])


def _resolved(row: list[float]) -> str:
    mean, error = row
    return f"{mean:.1e}" if mean > 2.5 * error else "-"


def _floats_to_count(depth: int) -> float:
    return float(40 * _FORMS_GROW_BY ** min(depth, 100))


def _floats_to_sample(depth: int, size: int, trials: int) -> float:
    return depth * (20 * PAIRS + 4 * size**2)


def _count(depth: int) -> dict[str, Any]:
    tables, related = lower_bound.mirror_sets().reshape(-1, 4), lower_bound.bit_correlations()
    bijections = {tuple(table) for table in tables.tolist() if len(set(table)) == 4}
    matches = related.sum(axis=(2, 3))
    two_bits = {
        "bijections that the six maps and their flips give": len(bijections),
        "pairs of bijections": matches.size,
        "with a correlation that is neither 0 nor 1": (~np.isin(related, (0, 1))).any((2, 3)).sum(),
        "whose first bits are correlated": related[..., 0, 0].sum(),
        "with both bits correlated": (matches == 2).sum(),
        "with exactly one pair of bits correlated": (matches == 1).sum(),
    }
    rows = []
    for d in range(1, depth + 1):
        forms = lower_bound.first_bit_forms(d)
        chance, bound = lower_bound.chance_uncorrelated(forms), lower_bound.lemma_bound(d)
        shares = {"exact": float(chance), "bound": float(bound)}
        rows.append({"fraction": str(chance), **shares, "forms": len(forms)})
    return {"two_bits": [(name, int(count)) for name, count in two_bits.items()], "rows": rows}


def _sample(depth: int, size: int, trials: int) -> dict[str, Any]:
    rng, kinds = np.random.default_rng(size), {}
    draws: dict[str, Any] = {"random": Phrasebooks.draw}
    if lower_bound.has_construction(size):
        draws["constructed"] = lower_bound.constructed_phrasebooks
    for kind, draw in draws.items():
        tasks = ((draw(depth, size, rng), draw(depth, size, rng)) for _ in range(trials))
        squares_TD = np.array(
            [
                lower_bound.squared_correlations(*two, rng.integers(size, size=(2, 2 * PAIRS)))
                for two in tasks
            ]
        )
        errors_D = squares_TD.std(axis=0, ddof=1) / trials**0.5
        kinds[kind] = np.stack([squares_TD.mean(axis=0), errors_D], axis=1).tolist()
    return {"kinds": kinds}
