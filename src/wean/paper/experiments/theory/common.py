"""What the experiments on the theory share: a folder of results, and a check on memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field
lazy import numpy as np

from wean.errors import WeanError
from wean.runs.environment import cores, free_memory
from wean.runs.sweep import Cell, Sweep
from wean.setting_types import Counts, NameOrPath, Settings
lazy from wean.paper.mlt.task import Phrasebooks

FLOAT_BYTES = 8


def _two_or_more(sizes: tuple[int, ...]) -> tuple[int, ...]:
    if min(sizes) < 2:
        raise ValueError("an alphabet needs two characters or more")
    return sizes


Alphabets = Annotated[Counts, AfterValidator(_two_or_more)]
Table = list[list[object]]


class TheorySettings(Settings):
    panel = "Runs"

    out: NameOrPath = Field(
        description="The folder of results. Runs that it holds are not repeated."
    )
    jobs: int | None = Field(None, ge=1, description="Runs at a time. Default: one for each core.")

    def plot(self, name: str) -> Path:
        return Path(self.out, f"{name}.svg")


@dataclass(frozen=True)
class Findings:
    tables: dict[str, Table]
    """By caption."""
    plots: list[Path]


def depths(*default: int) -> Any:
    return Field(default, description="d, the numbers of levels.")


def alphabets(*default: int) -> Any:
    return Field(default, description="n, the numbers of characters in an alphabet.")


def seeds(default: int) -> Any:
    return Field(default, ge=1, description="How many, from 0. Each has its own phrasebooks.")


def grid(**axes: Sequence[Any]) -> list[Cell]:
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def draw_task(depth: int, size: int, seed: int) -> tuple[Phrasebooks, np.random.Generator]:
    rng = np.random.default_rng([seed, depth, size])
    return Phrasebooks.draw(depth, size, rng), rng


def require_memory(
    settings: TheorySettings, cells: Sequence[Cell], floats: Callable[..., float]
) -> None:
    """`floats` takes a cell's values by name, and estimates how many numbers it holds at once."""
    try:
        concurrent_sizes = sorted(float(floats(**cell)) for cell in cells)[
            -(settings.jobs or cores()) :
        ]
    except OverflowError:
        concurrent_sizes = [math.inf]
    if (needed := FLOAT_BYTES * sum(concurrent_sizes)) > (free := free_memory()):
        raise WeanError(
            f"This needs about {needed / 1e9:.3g} GB of memory, and {free / 1e9:.3g} GB are free. "
            "Choose smaller sizes, or fewer --jobs."
        )


def measure(
    settings: TheorySettings,
    name: str,
    work: Callable[..., dict[str, Any]],
    cells: Sequence[Cell],
    floats: Callable[..., float],
) -> list[dict[str, Any]]:
    """Each cell with its figures, in order. `work` takes a cell's values by name."""
    require_memory(settings, cells, floats)
    sweep = Sweep(Path(settings.out), {"model": "the surrogate"})
    named = [{"experiment": name, **cell} for cell in cells]
    list(sweep.run(partial(_by_name, work), sweep.pending(named), settings.jobs))
    done = sweep.finished
    return [{**r["cell"], **r["figures"]} for cell in named for r in done if r["cell"] == cell]


def title(run: dict[str, Any]) -> str:
    return f"MLT({run['depth']}, {run['size']})"


def _by_name(work: Callable[..., dict[str, Any]], cell: Cell, directory: Path) -> dict[str, Any]:
    return work(**{name: value for name, value in cell.items() if name != "experiment"})
