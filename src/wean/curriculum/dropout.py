"""The built-in curricula: mix in distractors, then drop hints at a scheduled rate."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from wean.curriculum.base import Curriculum, Draws, Schedule
from wean.curriculum.false_hints import FalseHints
from wean.curriculum.read_first import ReadFirst
from wean.data.example import Example
from wean.data.knowledge import Hint, Knowledge
from wean.settings import SCHEDULES, CurriculumSettings, DrawSettings


@dataclass(frozen=True)
class Dropout(Curriculum):
    schedule: Schedule
    settings: CurriculumSettings
    false_hints: FalseHints | None = None
    read_first: ReadFirst | None = None

    may_rehearse = True

    def __call__(self, example: Example, progress: float, rng: Draws) -> list[Hint]:
        if self.schedule(progress) >= 1:
            return []
        shown = []
        if example.rulebook:
            source = rng.shared if self.settings.rulebook_draw == "step" else rng
            kept = self._keep(example.rulebook, example, progress, source)
            shown = _arrange(kept, example.knowledge, source)
        extra = self._draw_distractors(example, rng)
        if self.false_hints:
            hints = self.false_hints(example, extra, rng)
        else:
            hints = [*example.own_hints, *extra]
        return shown + _arrange(self._keep(hints, example, progress, rng), example.knowledge, rng)

    def rate(self, progress: float) -> float | None:
        return self.schedule(progress)

    def as_asked(self, example: Example, progress: float, seed: int) -> Example:
        if self.read_first and progress < self.read_first.share:
            rng = random.Random(f"{seed}/{float(progress)!r}/{example.row}/values")
            return self.read_first(example, rng)
        return example

    def longest(self, example: Example) -> list[Hint]:
        if all(rate == 1 for _, rate in self.schedule.points):
            return []
        hints = list(example.hints)
        if example.knowledge and (count := self._distractor_count(example)):
            needed = set(hints)
            unused = (hint for hint in example.knowledge.longest_first if hint not in needed)
            hints += islice(unused, count)
        if self.read_first:
            hints = list(map(self.read_first.longest, hints))
        return self.false_hints.longest(example, hints) if self.false_hints else hints

    def _distractor_count(self, example: Example) -> int:
        requested = self.settings.distractors
        if not requested or example.knowledge is None or example.rulebook:
            return 0
        used = sum(hint.position is not None for hint in example.own_hints)
        unused = len(example.knowledge.hints) - used
        return min(requested, unused) if isinstance(requested, int) else round(requested * unused)

    def _draw_distractors(self, example: Example, rng: random.Random) -> list[Hint]:
        if example.knowledge is None or not (count := self._distractor_count(example)):
            return []
        # Drawing a few too many spares a pass over the whole file for each row.
        pool, needed = example.knowledge.hints, set(example.own_hints)
        drawn = rng.sample(pool, min(count + len(needed), len(pool)))
        positions = {hint.position for hint in needed}  # A needed hint may have another's value.
        extra = [hint for hint in drawn if hint.position not in positions][:count]
        if example.knowledge.hops == 1:
            return extra
        # Or the hints of later hops would be known to be needed.
        hops = [hint.hop for hint in example.own_hints] or [1]
        return [example.knowledge.at_hop(hint, rng.choice(hops)) for hint in extra]

    def _keep(
        self, hints: Sequence[Hint], example: Example, progress: float, rng: random.Random
    ) -> list[Hint]:
        groups = get_groups(hints)
        if hints and rng.random() < self.settings.one_group:
            groups = [rng.choice(groups)]
        return thin(hints, groups, self.schedule(progress), rng)


def get_groups(hints: Sequence[Hint]) -> list[str | None]:
    return list(dict.fromkeys(hint.group for hint in hints))


def thin(
    hints: Sequence[Hint], groups: Sequence[str | None], rate: float, rng: random.Random
) -> list[Hint]:
    """Drop this share of the hints of these groups, rounded up or down at random."""
    chosen = set(groups)
    at_risk = [index for index, hint in enumerate(hints) if hint.group in chosen]
    count = min(int(rate * len(at_risk) + rng.random()), len(at_risk))
    dropped = set(rng.sample(at_risk, count))
    return [hint for index, hint in enumerate(hints) if index not in dropped]


def _arrange(hints: Sequence[Hint], knowledge: Knowledge | None, rng: random.Random) -> list[Hint]:
    """The file's hints, in an order that does not tell distractors apart, and then the row's."""
    filed = [hint for hint in hints if hint.position is not None]
    if knowledge is not None and knowledge.ordered:
        filed.sort(key=lambda hint: hint.position or 0)
    elif knowledge is not None:
        rng.shuffle(filed)
        filed.sort(key=lambda h: (h.hop, knowledge.group_order[knowledge.group_in_file(h)]))
    return filed + [hint for hint in hints if hint.position is None]


def every_hint(settings: DrawSettings, false_hints: FalseHints | None = None) -> Dropout:
    """What "with context" means: the true hints and the distractors, with nothing dropped."""
    drawn = CurriculumSettings.parse(settings.model_dump(include={"distractors", "seed"}))
    return Dropout(Schedule.parse(SCHEDULES["full"]), drawn, false_hints)
