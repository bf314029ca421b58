"""Algorithm 1: a search through the surrogate recovers every rule."""

from typing import Any

lazy import numpy as np

from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
from wean.setting_types import Counts
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory.coverage import covering_input
lazy from wean.paper.theory.rules import matrices
lazy from wean.paper.theory.search import search_rules

NAME = "search"
QUICK = {"depth": [3], "alphabet": [4]}


class Settings(TheorySettings):
    panel = "Task"

    depth: Counts = common.depths(5)
    alphabet: Alphabets = common.alphabets(8, 10)
    seeds: int = common.seeds(3)


def reproduce(settings: Settings) -> Findings:
    cells = common.grid(depth=settings.depth, size=settings.alphabet, seeds=[settings.seeds])
    table: Table = [["task", "seed", "characters", "recovered", "passes", "d n²(n²+1)/2"]]
    lines = []
    for run in common.measure(settings, NAME, run_search, cells, floats):
        rules = run["depth"] * run["size"] ** 2
        for seed, found in enumerate(run["found"]):
            counts = (found["progress"][-1][0], rules * (run["size"] ** 2 + 1) // 2)
            recovered = f"{found['progress'][-1][1]} of {rules}"
            table.append([common.title(run), seed, found["length"], recovered, *counts])
        lines.append(Line(common.title(run), run["found"][0]["progress"]))
    panel = Panel("Algorithm 1, seed 0", "forward passes", "rules recovered", lines)
    plot_panels([panel], file := settings.plot(NAME))
    return Findings({"On the shortest random input that covers the rules": table}, [file])


def floats(depth: int, size: int, **others: Any) -> float:
    return (3 * depth + 2) * size**4


def run_search(depth: int, size: int, seeds: int) -> dict[str, Any]:
    found = []
    for seed in range(seeds):
        books, rng = common.draw_task(depth, size, seed)
        input_L = covering_input(books, rng)
        weights_DPP, passes_DP = search_rules(books, input_L)
        right_DP = (weights_DPP == matrices(books)).all(axis=1)
        by_level = np.stack([passes_DP.sum(axis=1), right_DP.sum(axis=1)], axis=1).cumsum(axis=0)
        found.append({"length": len(input_L), "progress": [[0, 0], *by_level.tolist()]})
    return {"found": found}
