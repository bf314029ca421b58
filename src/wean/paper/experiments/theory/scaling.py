"""Theorems 4.5 and 4.6, and Corollary F.6: the samples that each way of learning needs.

Samples are the characters of every input that the model is run on, repeats included (Definition
4.1).
"""

import math
from collections.abc import Callable
from statistics import median_high
from typing import Any

from pydantic import Field

from wean.paper.experiments.theory import common, search, surrogate_descent, two_layer_descent
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
from wean.setting_types import Counts, Rates
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory.descent import exact_step, first_weights, output_accuracy
lazy from wean.paper.theory.two_layers import STEPS

NAME = "scaling"
QUICK = {"depth": [1, 2, 3], "alphabet": [2, 3, 4], "seeds": 1, "lrs": [1], "budget": 1000}
COLUMNS = 128
LEARNED = 0.99
_CHECK_EVERY = 5


class Settings(TheorySettings):
    panel = "Task"

    depth: Counts = common.depths(1, 2, 3, 4, 5, 6, 8)
    alphabet: Alphabets = common.alphabets(2, 3, 4, 6, 8, 10)
    descent_alphabet: int = Field(4, ge=2, description="n, where the depth varies.")
    seeds: int = common.seeds(3)
    lrs: Rates = Field(
        (0.3, 1, 3, 10, 30), description="Each descent is shown at its best of these."
    )
    budget: int = Field(10_000, ge=1, description="The most steps of a descent.")


def reproduce(settings: Settings) -> Findings:
    seeds, size = [settings.seeds], settings.descent_alphabet
    cells = common.grid(
        depth=sorted(settings.depth, reverse=True),
        size=[size],
        seeds=seeds,
        lrs=[list(settings.lrs)],
        budget=[settings.budget],
    )
    common.require_memory(settings, cells, surrogate_descent.floats)
    sizes = common.grid(size=sorted(settings.alphabet), seeds=seeds)
    by_size = common.measure(settings, NAME, _at_depth_two, sizes, two_layer_descent.floats)
    by_depth = common.measure(settings, NAME, _at_one_size, cells, surrogate_descent.floats)[::-1]

    def line(name: str, runs: list[dict[str, Any]], x: str) -> Line:
        return Line(name, [(run[x], run[name]) for run in runs])

    exact = [line(name, by_size, "size") for name in ("Algorithm 1", "Algorithm 2")]
    deep = [line(name, by_depth, "depth") for name in ("Algorithm 1", "Algorithm 4", "no context")]
    spent = 2 * COLUMNS * settings.budget
    stopped = [point for descent in deep[1:] for point in descent.points if point[1] >= spent]
    in_n = [_law("n⁶", exact[0], 0, lambda n: n**6), _law("n⁴", exact[1], 1, lambda n: n**4)]
    in_d = _law("d log d", deep[0], 0, lambda d: d * math.log(d))
    marks = Line("not learned within the budget", stopped, crosses=True)
    panels = [
        Panel("MLT(2, n)", "n", "samples", [*exact, *in_n], {"yscale": "log"}),
        Panel(f"MLT(d, {size})", "d", "samples", [*deep, in_d, marks], {"yscale": "log"}),
    ]
    plot_panels(panels, file := settings.plot(NAME))
    tables = {
        "Samples for MLT(2, n), as the median over the seeds": _table("n", exact, []),
        f"Samples for MLT(d, {size})": _table("d", deep, stopped),
    }
    return Findings(tables, [file])


def _law(name: str, measured: Line, colour: int, growth: Callable[[float], float]) -> Line:
    """A theorem gives no constant, so its curve goes through the last point."""
    last, samples = max(measured.points)
    points = [(x, samples * growth(x) / growth(last)) for x, _ in measured.points if growth(x)]
    return Line(name, points, colour, dashed=True)


def _table(x: str, lines: list[Line], stopped: list[tuple[float, float]]) -> Table:
    rows = zip(*(line.points for line in lines), strict=True)
    return [
        [x, *(line.label for line in lines)],
        *([row[0][0], *(f"{'over ' * (p in stopped)}{p[1]:,}" for p in row)] for row in rows),
    ]


def _searched(depth: int, size: int, seeds: int) -> int:
    found = search.run_search(depth, size, seeds)["found"]
    return int(median_high(run["length"] * run["progress"][-1][0] for run in found))


def _at_depth_two(size: int, seeds: int) -> dict[str, Any]:
    runs = [two_layer_descent.run_descent(size, seed, 0, STEPS) for seed in range(seeds)]
    descended = median_high(run["samples"] for run in runs)
    return {"Algorithm 1": _searched(2, size, seeds), "Algorithm 2": descended}


def _at_one_size(
    depth: int, size: int, seeds: int, lrs: list[float], budget: int
) -> dict[str, Any]:
    figures: dict[str, Any] = {"Algorithm 1": _searched(depth, size, seeds), "steps": {}}
    for name, has_context in (("Algorithm 4", True), ("no context", False)):
        steps = figures["steps"][name] = [
            [steps_to_learn(depth, size, seed, lr, budget, has_context) for seed in range(seeds)]
            for lr in lrs
        ]
        figures[name] = 2 * COLUMNS * min(map(median_high, steps))
    return figures


def steps_to_learn(
    depth: int, size: int, seed: int, lr: float, budget: int, has_context: bool
) -> int:
    """On a new input each step."""
    books, rng = common.draw_task(depth, size, seed)
    weights_DPP, test_L = first_weights(books, rng), rng.integers(size, size=2000)
    for step in range(budget):
        if step % _CHECK_EVERY == 0 and output_accuracy(books, weights_DPP, test_L) >= LEARNED:
            return step
        input_L = rng.integers(size, size=2 * COLUMNS)
        exact_step(books, input_L, weights_DPP, step if has_context else None, lr=lr)
    return budget
