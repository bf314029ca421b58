"""Chooses the items of each batch, by their weight and by how well the model knows them."""

import heapq
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from random import Random
from typing import Any, NamedTuple

lazy import numpy as np
lazy from numpy.typing import NDArray

from wean.errors import WeanError
from wean.synthesis.generator import SampleGenerator
from wean.synthesis.sample import Sample
from wean.teaching.config import TeachConfig

type Mixture = Sequence[tuple[SampleGenerator[Any], float]]

_PROBES_PER_ITEM = 3


class Draw(NamedTuple):
    item_index: int
    """Among the items of all generators."""
    generator: SampleGenerator[Any]
    sample: Sample


class MixtureSampler:
    """Spaced repetition: each correct answer in a row halves an item's frequency.

    An item is due one interval after its last draw, on a clock that only draws advance. A heap
    of due times makes a draw logarithmic in the item count. The state is the same on every rank.
    """

    def __init__(
        self,
        mixture: Mixture,
        config: TeachConfig,
        seed: str,
        updated_fact_ids: Collection[int] = (),
    ) -> None:
        self._generators = [generator for generator, _ in mixture]
        self._items = [generator.list_items() if weight else () for generator, weight in mixture]
        self._offsets = [0, *accumulate(map(len, self._items))]
        self._config, self._seed = config, seed
        counts = list(map(len, self._items))
        weights = [
            weight * generator.get_item_weight(count) if count else 0
            for (generator, weight), count in zip(mixture, counts, strict=True)
        ]
        self._weights = np.repeat(np.array(weights, dtype=float), counts)
        self._requires_mastery = np.repeat([g.requires_mastery for g in self._generators], counts)
        self._is_updated = np.zeros(len(self), dtype=bool)
        if updated_fact_ids:
            self._boost_updated_items(set(updated_fact_ids))
        rng = Random(f"{seed}/order")
        self._last_drawn = -np.array([rng.random() for _ in range(len(self))]) / self._weights
        self._streaks = np.zeros(len(self), dtype=np.int8)
        self._rebuild_heap()

    def __len__(self) -> int:
        return self._offsets[-1]

    def _boost_updated_items(self, updated_fact_ids: set[int]) -> None:
        for index in range(len(self)):
            # Some items draw other facts at random, beside their own or in place of them.
            draws = (self._build_draw(index, Random(seed)) for seed in range(_PROBES_PER_ITEM))
            fact_ids = (set(draw.sample.fact_ids) for draw in draws)
            self._is_updated[index] = bool(updated_fact_ids.intersection(*fact_ids))
        updated_weight, target = (
            self._weights[self._is_updated].sum(),
            self._config.updated_fraction,
        )
        if updated_weight:
            odds = updated_weight / max(self._weights.sum() - updated_weight, 1e-9)
            self._weights[self._is_updated] *= max(target / (1 - target) / odds, 1)

    def _build_draw(self, item_index: int, rng: Random) -> Draw:
        owner = bisect_right(self._offsets, item_index) - 1
        generator, item = (
            self._generators[owner],
            self._items[owner][item_index - self._offsets[owner]],
        )
        return Draw(item_index, generator, generator.build_sample(item, rng))

    def sample_batch(self, step: int, rank: int = 0, world_size: int = 1) -> list[Draw]:
        """Draw the items of `step` for all ranks, and build the samples of `rank`."""
        rng, indices = Random(f"{self._seed}/step {step}"), list[int]()
        while len(indices) < self._config.batch_size:
            due_time, index = heapq.heappop(self._heap)
            if due_time == self._get_due_time(index):  # Otherwise it has been pushed again.
                # Without the jitter, the same items would always share a step.
                self._last_drawn[index] = due_time + rng.uniform(-0.5, 0.5) / self._weights[index]
                heapq.heappush(self._heap, (self._get_due_time(index), index))
                indices.append(index)
        return [
            self._build_draw(index, Random(f"{self._seed}/step {step}/sample {slot}"))
            for slot, index in list(enumerate(indices))[rank::world_size]
        ]

    def update_priorities(self, item_indices: Sequence[int], is_correct: Sequence[bool]) -> None:
        """Record the answers of a step. Every rank must pass those of all ranks."""
        for index, correct in zip(item_indices, is_correct, strict=True):
            streak = min(self._streaks[index] + 1, self._config.max_streak) if correct else 0
            if streak != self._streaks[index]:
                self._streaks[index] = streak
                heapq.heappush(self._heap, (self._get_due_time(index), index))
        if len(self._heap) > 2 * len(self):
            self._rebuild_heap()

    def _get_due_time(self, index: int) -> float:
        return float(self._last_drawn[index] + 2.0 ** self._streaks[index] / self._weights[index])

    def _rebuild_heap(self) -> None:
        self._heap = [(self._get_due_time(index), index) for index in range(len(self))]
        heapq.heapify(self._heap)

    def get_accuracy(self) -> float:
        """Return the fraction of the items whose last answer was correct."""
        return _get_mean(self._streaks > 0)

    def has_mastered_items(self, exempt: Collection[SampleGenerator[Any]] = ()) -> bool:
        """Return whether the last answers to the items that require mastery were correct."""
        is_exempt = np.repeat([g in exempt for g in self._generators], np.diff(self._offsets))
        streaks = self._streaks[self._requires_mastery & ~is_exempt]
        return _get_mean(streaks > 0) >= self._config.target_accuracy

    def has_mastered_updates(self) -> bool:
        """Return whether those of them that are on new or changed facts have full streaks."""
        streaks = self._streaks[self._requires_mastery & self._is_updated]
        return bool((streaks >= self._config.max_streak).all())

    def state_dict(self) -> dict[str, Any]:
        return {"last_drawn": self._last_drawn.tolist(), "streaks": self._streaks.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if len(state["streaks"]) != len(self):
            raise WeanError("The samples differ from the checkpoint's. Was private/ changed?")
        self._last_drawn[:], self._streaks[:] = state["last_drawn"], state["streaks"]
        self._rebuild_heap()


def _get_mean(flags: NDArray[np.bool_]) -> float:
    return float(flags.mean()) if flags.size else 1.0
