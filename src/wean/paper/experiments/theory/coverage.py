"""Lemmas G.15 and G.16: how long a random input must be to use every rule."""

from typing import Any

from pydantic import Field
lazy import numpy as np

from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
from wean.setting_types import Counts
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory.coverage import compute_cover_probabilities, lengths, rules_covered

NAME = "coverage"
QUICK = {"alphabet": [4], "inputs": 1000}
FAILURES = (0.1, 0.01)
_INPUT_BATCH_SIZE = 100


class Settings(TheorySettings):
    panel = "Task"

    depth: Counts = common.depths(5)
    alphabet: Alphabets = common.alphabets(8, 10)
    inputs: int = Field(10_000, ge=1, description="Random inputs of each length.")


def reproduce(settings: Settings) -> Findings:
    cells = common.grid(depth=settings.depth, size=settings.alphabet, inputs=[settings.inputs])
    runs = common.measure(settings, NAME, _run, cells, _floats)
    table: Table = [["task", "length by", "target", "characters", "covered", "predicted"]]
    spread: Table = [["task", "lowest level", "highest level"]]
    panels = []
    for run in runs:
        longest = max(row["length"] for row in run["rows"])
        predicted = compute_cover_probabilities(run["depth"], run["size"], longest // 2)
        points: dict[str, list[tuple[float, float]]] = {}
        for row in run["rows"]:
            points.setdefault(row["reading"], []).append((row["length"], row["covered"]))
            shares = (
                f"{share:.3f}" for share in (row["covered"], predicted[row["length"] // 2 - 1])
            )
            table.append([common.title(run), row["reading"], row["target"], row["length"], *shares])
        spread.append([common.title(run), *(f"{f(run['chi_square']):.2f}" for f in (min, max))])
        curve = [(2 * pairs, chance) for pairs, chance in enumerate(predicted, 1) if chance > 1e-3]
        lines = [Line("coupon collecting", curve, dashed=True)]
        lines += [Line(f"{name}, for 0.9 and 0.99", found) for name, found in points.items()]
        panels.append(Panel(common.title(run), "characters", "share of inputs that cover", lines))
    plot_panels(panels, file := settings.plot(NAME))
    tables = {
        "The share of inputs that use every rule (Lemma G.16)": table,
        "Chi-square of a level's keys, per degree of freedom: near 1 if uniform (G.15)": spread,
    }
    return Findings(tables, [file])


def _floats(depth: int, size: int, inputs: int) -> float:
    return 4 * _INPUT_BATCH_SIZE * depth * max(lengths(depth, size, min(FAILURES)).values())


def _run(depth: int, size: int, inputs: int) -> dict[str, Any]:
    books, rng = common.draw_task(depth, size, seed=0)
    parts, rows = np.diff([*range(0, inputs, _INPUT_BATCH_SIZE), inputs]), []
    for failure in FAILURES:
        for reading, length in lengths(depth, size, failure).items():
            batches = (rng.integers(size, size=(part, length)) for part in parts)
            covering = sum(int(rules_covered(books, b).all(axis=(1, 2)).sum()) for b in batches)
            row = {"reading": reading, "target": 1 - failure, "length": length}
            rows.append({**row, "covered": covering / inputs})
    each = _INPUT_BATCH_SIZE
    keys_DM = books.rules_used(rng.integers(size, size=2 * each * size**2))
    counts_DP = np.array([np.bincount(keys_M, minlength=size**2) for keys_M in keys_DM])
    chi_square_D = ((counts_DP - each) ** 2 / each).sum(axis=1) / (size**2 - 1)
    return {"rows": rows, "chi_square": chi_square_D.round(3).tolist()}
