"""The curriculum that holds the hints until the model uses them, then drops them as it copes.

Every few steps, the next rows are scored with all their hints, with none, and with those that
they would be shown. Dropping should cost some of what the hints give, or nothing is learned, but
not all of it, or the gradient is noise. The rate rises while it costs less, and falls otherwise.
"""

import json
import math
import random
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from wean.curriculum.base import NO_HINTS, Accuracy
from wean.curriculum.dropout import Dropout, every_hint, get_groups, thin
from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.errors import WeanError

# The hints are held until they cut the wrong tokens to this share, or until this progress.
ERRORS_LEFT, LONGEST_HOLD = 1 / 3, 0.4
# The share of the hints' worth that dropping should cost: while learning, and once a group is gone.
LEARNING_COST, SETTLED_COST = 0.6, 0.25
# The change of rate over a whole run, for each unit by which that cost is missed.
SPEED = 20
LARGEST_CHANGE = 0.25
MIN_RATE = 0.1
# Small, since in a long reply the hints may decide one token.
MIN_WORTH = 0.01
# The weight of a group that is wholly gone, in a draw where one that is being learned has 1 more.
FOCUS_ON_LEARNED = 0.2
# A smaller fall in accuracy with hints may be chance.
NOISE = 0.05
SMOOTHING = 0.3

# A trial takes about as long as a step.
MIN_STEPS_BETWEEN, MAX_TRIALS, ROWS_OF_A_TRIAL = 5, 200, 32

_FILE = "pace.json"
_EVERY_GROUP = "all"


class Trial(NamedTuple):
    """A row's share of tokens right: with all its hints, with none, and with those drawn."""

    example: Example
    hinted: float
    bare: float
    drawn: float


@dataclass
class Pace:
    """All that the curriculum has learned of the model. A checkpoint keeps it."""

    holding: bool = True
    hinted: float = 0
    bare: float = 0
    best: float = 0
    """The highest that `hinted` has been."""
    worth: float = MIN_WORTH
    """The most that the hints have added to accuracy."""
    rates: dict[str, float] = field(default_factory=dict)
    """By focus. What a group's rate has above 1 applies in rows that focus on another group."""


@dataclass(frozen=True)
class Paced(Dropout):
    pace: Pace = field(default_factory=Pace)

    def rate(self, progress: float) -> None:
        """The schedule gives only the least."""

    def before_step(
        self, step: int, steps: int, coming: Iterable[Example], accuracy: Accuracy
    ) -> None:
        between, progress = max(MIN_STEPS_BETWEEN, math.ceil(steps / MAX_TRIALS)), step / steps
        if step % between or progress < self._start or self.schedule(progress) >= 1:
            return
        rows = [row for row in islice(coming, ROWS_OF_A_TRIAL) if row.hints and row.is_answered]
        if not rows:
            return
        hinted, bare = accuracy(rows, every_hint(self.settings)), accuracy(rows, NO_HINTS)
        drawn = hinted if self.pace.holding else accuracy(rows, self)
        self.adapt(
            list(map(Trial, rows, hinted, bare, drawn, strict=False)), progress, between / steps
        )

    def save(self, checkpoint: Path) -> None:
        (checkpoint / _FILE).write_text(json.dumps(asdict(self.pace)), encoding="utf-8")

    def load(self, checkpoint: Path) -> None:
        try:
            saved = Pace(**json.loads((checkpoint / _FILE).read_text(encoding="utf-8")))
        except (OSError, ValueError, TypeError) as error:
            raise WeanError(f"{checkpoint} holds no pace to go on from: {error}") from None
        vars(self.pace).update(vars(saved))

    def adapt(self, trials: Sequence[Trial], progress: float, since_last: float) -> None:
        """`since_last` is the progress from one call to the next."""
        pace = self.pace
        pace.hinted += SMOOTHING * (fmean(trial.hinted for trial in trials) - pace.hinted)
        pace.bare += SMOOTHING * (fmean(trial.bare for trial in trials) - pace.bare)
        pace.best = max(pace.best, pace.hinted)
        pace.worth = max(pace.worth, pace.hinted - pace.bare)
        if pace.holding:
            overdue = progress >= self._start + LONGEST_HOLD * (1 - self._start)
            pace.holding = not overdue and 1 - pace.hinted > ERRORS_LEFT * (1 - pace.bare)
            return
        # Or a model that stops reading its hints would seem not to miss them.
        unlearned = max(pace.best - pace.hinted - NOISE, 0)
        costs: dict[str, list[float]] = {}
        for trial in trials:
            cost = (trial.hinted + unlearned - trial.drawn) / pace.worth
            costs.setdefault(self._focus(trial.example, progress), []).append(cost)
        for focus, measured in costs.items():
            rate, max_rate = pace.rates.get(focus, MIN_RATE), 1 if focus == _EVERY_GROUP else 2
            target_cost = SETTLED_COST if rate > 1 else LEARNING_COST
            change = SPEED * since_last * (target_cost - fmean(measured))
            rate += min(max(change, -LARGEST_CHANGE), LARGEST_CHANGE)
            pace.rates[focus] = min(max(rate, MIN_RATE), max_rate)

    @property
    def _start(self) -> float:
        return self.read_first.share if self.read_first else 0

    def _focus(self, example: Example, progress: float) -> str:
        """Whose rate the row follows. Groups that have been learned are chosen less often."""
        shared = example.rulebook and self.settings.rulebook_draw == "step"
        rng = random.Random(
            f"{self.settings.seed}/{float(progress)!r}/{0 if shared else example.row}/focus"
        )
        groups = list(map(_name, get_groups(example.hints)))
        if not groups or rng.random() >= self.settings.one_group:
            return _EVERY_GROUP
        left_to_go = (min(2 - self.pace.rates.get(group, 0), 1) for group in groups)
        weights = [FOCUS_ON_LEARNED + left for left in left_to_go]
        return rng.choices(groups, weights)[0]

    def _keep(
        self, hints: Sequence[Hint], example: Example, progress: float, rng: random.Random
    ) -> list[Hint]:
        min_rate, rates, kept = self.schedule(progress), self.pace.rates, list(hints)
        if (focus := self._focus(example, progress)) == _EVERY_GROUP:
            return thin(hints, get_groups(hints), max(rates.get(focus, 0), min_rate), rng)
        for group in get_groups(hints):
            rate = rates.get(_name(group), 0) - (_name(group) != focus)
            kept = thin(kept, [group], max(rate, min_rate), rng)
        return kept


def _name(group: str | None) -> str:
    """A group's own name may be a private heading, which no checkpoint should hold."""
    return f"{zlib.crc32(repr(group).encode()):x}"
