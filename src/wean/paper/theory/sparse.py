"""Many steps of the soft surrogate's descent: compiled if numba is there, and else in NumPy."""

import logging
from functools import partial
from importlib.util import find_spec

import numpy as np

from wean.errors import WeanError
from wean.paper.mlt.task import Ints, Phrasebooks
from wean.paper.theory.checks import as_input, as_weights
from wean.paper.theory.descent import exact_step
from wean.paper.theory.rules import Floats
lazy from wean.paper.theory.compiled import CompiledDescent

logger = logging.getLogger(__name__)

MAX_LEVELS = 20
"""A true look-up leaks about 1e-9, which doubles at each level. Deeper, that cannot be ignored."""


def require_shallow(depth: int) -> None:
    if depth > MAX_LEVELS:
        raise WeanError(f"The sparse descent takes a depth of {MAX_LEVELS} at most, not {depth}.")


class SparseDescent:
    """Algorithms 3 and 4 on one input. They train `weights_DPP` in place."""

    def __init__(self, books: Phrasebooks, input_L: Ints, weights_DPP: Floats) -> None:
        require_shallow(books.depth)
        task = books, as_input(input_L, books.size), as_weights(weights_DPP, books)
        self._exact_step = partial(exact_step, *task)
        self._compiled = None
        if find_spec("numba"):
            self._compiled = CompiledDescent(*task)
        else:
            logger.warning("The descent runs in NumPy, many times slower. wean[paper] adds numba.")

    def run(self, steps: range, lr: float, *, layerwise: bool, clips: bool = True) -> Floats:
        """The loss of each step. Step t drops rule t, counting through the levels and around."""
        if self._compiled:
            return self._compiled.run(steps, lr, layerwise, clips)
        step = partial(self._exact_step, lr=lr, layerwise=layerwise, clips=clips)
        return np.array(list(map(step, steps)))
