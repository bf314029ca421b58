"""What a step trains on: a function of the rows, the seed and the step, and of nothing else."""

import math
import random
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache

from wean.curriculum.base import Curriculum
from wean.data.example import Example, Examples
from wean.encoding.renderer import ExampleRenderer, RenderedExample

# Rows that are made on demand are in random order already. More than this are read as they come.
MAX_SHUFFLED_ON_DEMAND = 2**20


def build_step(
    rows: Examples,
    renderer: ExampleRenderer,
    *,
    step: int,
    steps: int,
    batch_size: int,
    share: slice,
    accuracy: Callable[[Sequence[RenderedExample]], list[float]],
) -> list[tuple[Example, RenderedExample]]:
    """This process's `share` of the step's rows, each with its hints and its tokens.

    `accuracy` tries rows on the model, for a curriculum that adapts to it.
    """
    progress, chosen = step / steps, rows_of_step(rows, batch_size, renderer.seed, step)

    def accuracy_under(tried: Sequence[Example], curriculum: Curriculum) -> list[float]:
        return accuracy([renderer.showing(curriculum)(row, progress) for row in tried])

    renderer.curriculum.before_step(step, steps, (rows[n] for n in chosen), accuracy_under)
    rank_rows = (rows[n] for n in chosen[share])
    return [(row, renderer(row, progress)) for row in rank_rows]


def rows_of_step(rows: Examples, batch_size: int, seed: int, step: int) -> Sequence[int]:
    """Every row once an epoch, in a new order each time. An epoch's last batch may be short."""
    epoch, batch = divmod(step, math.ceil(len(rows) / batch_size))
    as_they_come = rows.recipe and len(rows) > MAX_SHUFFLED_ON_DEMAND
    order = range(len(rows)) if as_they_come else _shuffled(len(rows), seed, epoch)
    return order[batch * batch_size : (batch + 1) * batch_size]


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, epoch: int) -> Sequence[int]:
    order = array("q", range(count))
    random.Random(f"{seed}/epoch {epoch}").shuffle(order)
    return order
