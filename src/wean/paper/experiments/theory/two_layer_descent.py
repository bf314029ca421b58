"""Algorithm 2: two gradient steps learn a rule of the first level, and one a rule of the second."""

import math
from statistics import fmean
from typing import Any

lazy import torch

from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory.coverage import covering_input
lazy from wean.paper.theory.rules import hard_rules, matrices
lazy from wean.paper.theory.two_layers import closed_form, descend

NAME = "two-layer-descent"
QUICK = {"alphabet": [2, 4], "seeds": 3}
STARTS = {"zero": 0.0, "uniform": 0.499}
SCHEDULES = {"2 and 1": (2, 1), "1 and 1": (1, 1)}


class Settings(TheorySettings):
    panel = "Task"

    alphabet: Alphabets = common.alphabets(2, 3, 4, 6, 8, 10)
    seeds: int = common.seeds(10)


def reproduce(settings: Settings) -> Findings:
    cells = common.grid(size=settings.alphabet, seeds=[settings.seeds])
    table: Table = [["n", "start", "steps", "exact runs", "rules right", "lemmas' largest error"]]
    points: dict[str, list[tuple[float, float]]] = {}
    for run in common.measure(settings, NAME, _run, cells, floats):
        for arm in run["arms"]:
            exact = f"{arm['right'].count(1)} of {run['seeds']}"
            right = fmean(arm["right"])
            table.append(
                [run["size"], arm["start"], arm["steps"], exact, f"{right:.3f}", arm["error"]]
            )
            label = f"{arm['steps']} steps, {arm['start']} start"
            points.setdefault(label, []).append((run["size"], right))
    lines = [Line(label, found, dashed="uniform" in label) for label, found in points.items()]
    panel = Panel(
        "Algorithm 2 on MLT(2, n)", "n", "share of rules right", lines, {"ylim": (0, 1.04)}
    )
    plot_panels([panel], file := settings.plot(NAME))
    return Findings({"Steps are for each rule of the first level and of the second": table}, [file])


def floats(size: int, **others: Any) -> float:
    return size**4 * (16 + 20 * math.log(20 * size**2))


def _run(size: int, seeds: int) -> dict[str, Any]:
    arms = []
    for start, spread in STARTS.items():
        for name, steps in SCHEDULES.items():
            runs = [run_descent(size, seed, spread, steps) for seed in range(seeds)]
            right, error = [run["right"] for run in runs], max(run["error"] for run in runs)
            arms.append({"start": start, "steps": name, "right": right, "error": error})
    return {"arms": arms}


def run_descent(size: int, seed: int, spread: float, steps: tuple[int, int]) -> dict[str, Any]:
    books, rng = common.draw_task(2, size, seed)
    input_L, context_DPP = covering_input(books, rng), matrices(books)
    weights_DPP = rng.uniform(-spread, spread, context_DPP.shape)
    taken, errors = descend(books, input_L, torch.from_numpy(weights_DPP), steps), [0.0]
    spoiled_DP = hard_rules(context_DPP + weights_DPP).values_DP != books.values_DP
    for step in taken:
        lemma_P = closed_form(books, input_L, step.level, step.key, step.value)
        errors.append((lemma_P - step.gradient_P).abs().max().item())
        if spoiled_DP[step.level, step.key]:
            break  # The lemmas hold while every other rule is right.
    right = float((hard_rules(weights_DPP).values_DP == books.values_DP).mean())
    return {"right": right, "error": max(errors), "samples": len(taken) * len(input_L)}
