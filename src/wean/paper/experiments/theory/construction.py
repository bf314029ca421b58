"""Lemma H.4: a transformer with set weights equals the surrogate."""

from itertools import product
from typing import Any

lazy import torch

from wean.paper.experiments.theory import common
from wean.paper.experiments.theory.common import Alphabets, Findings, Table, TheorySettings
from wean.setting_types import Counts
lazy from wean.paper.plots import Line, Panel, plot_panels
lazy from wean.paper.theory.construction import SCALE, ConstructedTransformer
lazy from wean.paper.theory.surrogate import embed, embed_rules, hard_surrogate

NAME = "construction"
QUICK = {"depth": [3], "alphabet": [4], "seeds": 2}
SCALES = (16, 32, 64, 128, 256, 512, 2048)
DROPPED = 0.4
PAIRS = 20


class Settings(TheorySettings):
    panel = "Task"

    depth: Counts = common.depths(2, 5, 20)
    alphabet: Alphabets = common.alphabets(3, 8)
    seeds: int = common.seeds(3)


def reproduce(settings: Settings) -> Findings:
    cells = common.grid(depth=settings.depth, size=settings.alphabet, seeds=[settings.seeds])
    table: Table = [["task", "layers", "width", "cases", "float32", "float64"]]
    lines = []
    for run in common.measure(settings, NAME, _run, cells, _floats):
        table.append([common.title(run), *(run[name] for name in map(str, table[0][1:]))])
        lines.append(Line(common.title(run), run["by_scale"]))
    axes = {"xscale": "log", "ylim": (-0.04, 1.04)}
    panel = Panel(
        "In float64", "scale of the attention scores", "share of entries not exact", lines, axes
    )
    plot_panels([panel], file := settings.plot(NAME))
    return Findings({"The largest difference from the surrogate, in any entry": table}, [file])


def _floats(depth: int, size: int, seeds: int) -> float:
    tokens, width = depth * size**2 + PAIRS + depth, 2 * size**2 + depth
    return 5 * tokens**2 + 12 * tokens * width + 25 * depth * width**2


def _run(depth: int, size: int, seeds: int) -> dict[str, Any]:
    def difference(seed: int, spread: float, dtype: torch.dtype, scale: float) -> torch.Tensor:
        books, rng = common.draw_task(depth, size, seed)
        kept_D1P = torch.from_numpy(rng.random((depth, 1, size**2)) >= DROPPED)
        context_DPP = embed_rules(books) * kept_D1P
        weights_DPP = torch.from_numpy(rng.normal(0, spread, context_DPP.shape))
        input_PM = embed(rng.integers(size, size=2 * PAIRS), size)
        model = ConstructedTransformer(weights_DPP, scale).to(dtype)
        return model.translate(context_DPP, input_PM) - hard_surrogate(
            weights_DPP, context_DPP, input_PM
        )

    cases = list(product(range(seeds), (0, 0.3, 1)))  # The last often overrules the context.
    model = ConstructedTransformer(torch.zeros(depth, size**2, size**2))
    return {
        "layers": len(model.layers),
        "width": model.width,
        "cases": len(cases),
        **{
            name: max(
                difference(*case, getattr(torch, name), SCALE).abs().max().item() for case in cases
            )
            for name in ("float32", "float64")
        },
        "by_scale": [
            (scale, (difference(0, 0.3, torch.float64, scale) != 0).double().mean().item())
            for scale in SCALES
        ],
    }
