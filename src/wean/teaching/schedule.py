"""The phases of a run: their learning rates, plateaus, and the limits on steps and time."""

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from statistics import median
from typing import Any, Literal

from wean.teaching.config import TeachConfig

READ, WEAN = "read", "wean"
"""An optional first phase with a table's hints in the prompt, and the phase with no hints."""
_STEP_TIMES_KEPT = 20
_EXAM_SAMPLES_PER_STEP_TIME = 32

type EndReason = Literal["mastery", "planned", "plateau", "steps", "time"]


@dataclass
class Phase:
    """The learning rate warms up, holds while there is more to learn, and then decays to zero."""

    name: str
    start: int
    last_improvement_step: int = 0
    best_metrics: dict[str, float] = field(default_factory=dict)
    decay_start_step: int | None = None
    ends_at: int | None = None
    ended_by: EndReason | None = None


class PhaseSchedule:
    def __init__(
        self,
        config: TeachConfig,
        first_phase: str,
        max_steps: int,
        minutes: float | None,
        start_time: float,
    ) -> None:
        """`start_time` is on the monotonic clock."""
        self.phases = [Phase(first_phase, 0)]
        self.max_steps = max_steps
        self.exam_sample_count = 0
        """Time is reserved for these."""
        self._config = config
        self._time_limit = minutes and 60 * minutes
        self._start_time, self._earlier_seconds = start_time, 0.0
        self._step_times: list[float] = []
        self._preparation_seconds: float | None = None

    @property
    def phase(self) -> Phase:
        return self.phases[-1]

    @property
    def elapsed_seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._start_time

    def format_elapsed_time(self) -> str:
        minutes, seconds = divmod(round(self.elapsed_seconds), 60)
        return f"{minutes}:{seconds:02}"

    def has_time_to_prepare(self) -> bool:
        limit = self._time_limit
        return not limit or self.elapsed_seconds < self._config.preparation_fraction * limit

    def get_learning_rate_factor(self, step: int) -> float:
        phase, warmup_steps = self.phase, self._config.count_steps(self._config.warmup_samples)
        factor = min((step - phase.start + 1) / warmup_steps, 1)
        if phase.decay_start_step is None or phase.ends_at is None:
            return factor
        decay_steps = max(phase.ends_at - phase.decay_start_step, 1)
        return min(factor, max(phase.ends_at - step, 0) / decay_steps)

    def start_phase(self, name: str, step: int) -> None:
        self.phases.append(Phase(name, step))
        self._step_times = []
        if step >= self.max_steps:
            self.start_decay(step, "steps", max_length=0)

    def record_metrics(
        self, step: int, scores: Mapping[str, float], losses: Mapping[str, float]
    ) -> None:
        """Any score that rises, and any loss that falls, shows that the model is still learning."""
        config, phase = self._config, self.phase
        for name, value in (*scores.items(), *losses.items()):
            if (best := phase.best_metrics.get(name)) is None:
                has_improved = True
            elif name in scores:
                has_improved = value >= best + config.min_score_gain
            else:
                has_improved = value <= best - max(
                    config.min_relative_loss_gain * best, config.min_loss_gain
                )
            if has_improved:
                phase.best_metrics[name], phase.last_improvement_step = value, step

    def has_reached_plateau(self, step: int, lookup_count: int, *, is_at_chance: bool) -> bool:
        config = self._config
        timeout_steps = max(
            config.count_steps(config.min_plateau_timeout_samples),
            config.count_steps(config.plateau_timeout_samples_per_lookup * lookup_count),
            config.plateau_timeout_fraction * (step - self.phase.start),
        )
        timeout_steps *= config.plateau_timeout_factor_at_chance if is_at_chance else 1
        return step - self.phase.last_improvement_step >= timeout_steps

    def count_decay_steps(self, step: int, reason: EndReason) -> int:
        config = self._config
        fraction = config.decay_fractions["limit" if reason in ("steps", "time") else reason]
        minimum = config.count_steps(config.min_decay_samples)
        return max(math.ceil(fraction * (step - self.phase.start)), minimum)

    def start_decay(
        self, step: int, reason: EndReason, *, min_length: int = 0, max_length: float = math.inf
    ) -> None:
        """Begin the decay at `step`. If it has begun, only shorten it to `max_length`."""
        phase, max_length = self.phase, max(max_length, 0)
        ends_at = step + int(min(max(self.count_decay_steps(step, reason), min_length), max_length))
        if phase.ends_at is None:
            phase.decay_start_step, phase.ends_at, phase.ended_by = step, ends_at, reason
        elif reason == phase.ended_by == "time":  # A slow first step must not waste the budget.
            phase.ends_at = step + int(max_length)
        else:
            phase.ends_at = min(phase.ends_at, step + int(max_length))

    def enforce_limits(self, step: int, step_seconds: float) -> None:
        """Start the decay in time for it, and for the exam, to end within the limits."""
        is_reading = self.phase.name == READ
        fraction = self._config.preparation_fraction if is_reading else 1
        remaining: dict[EndReason, float] = {"steps": fraction * self.max_steps - step}
        if self._time_limit:
            self._step_times = [*self._step_times, step_seconds][-_STEP_TIMES_KEPT:]
            start = self._preparation_seconds = self._preparation_seconds or self.elapsed_seconds
            deadline = start + fraction * (self._time_limit - start)
            steps = (deadline - self.elapsed_seconds) / median(self._step_times)
            exam_steps = 0 if is_reading else self.exam_sample_count / _EXAM_SAMPLES_PER_STEP_TIME
            remaining["time"] = steps - exam_steps
        reason = min(remaining, key=remaining.__getitem__)
        if (
            remaining[reason] <= self.count_decay_steps(step, reason)
            or self.phase.ended_by == "time"
        ):
            self.start_decay(step, reason, max_length=remaining[reason])

    def state_dict(self) -> dict[str, Any]:
        return {
            "phases": list(map(asdict, self.phases)),
            "seconds": (self._preparation_seconds, self.elapsed_seconds),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.phases = [Phase(**phase) for phase in state["phases"]]
        self._preparation_seconds, self._earlier_seconds = state["seconds"]
