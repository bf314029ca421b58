"""From settings to a curriculum."""

from collections.abc import Sequence

from wean.curriculum.base import Curriculum, FromFunction, Schedule
from wean.curriculum.dropout import Dropout
from wean.curriculum.false_hints import FalseHints
from wean.curriculum.paced import Paced
from wean.curriculum.read_first import ReadFirst
from wean.data.example import Example
from wean.data.knowledge import Knowledge
from wean.errors import WeanError
from wean.setting_types import load_user_callable
from wean.settings import SCHEDULES, CurriculumSettings, DrawSettings


def build_curriculum(settings: CurriculumSettings, examples: Sequence[Example]) -> Curriculum:
    chosen = settings.curriculum
    if not (isinstance(chosen, str) and chosen in SCHEDULES):
        user_curriculum = load_user_callable(chosen, "example", "progress", "rng")
        return (
            user_curriculum
            if isinstance(user_curriculum, Curriculum)
            else FromFunction(user_curriculum)
        )
    if chosen != "none":
        require_pool(settings, examples[0].knowledge)
    schedule = Schedule.parse(settings.schedule or SCHEDULES[chosen])
    reading = None
    if settings.read_first:
        answer = load_user_callable(settings.read_first, "values", "row")
        reading = ReadFirst(answer, settings.read_share, examples)
        schedule = schedule.after_holding(reading.share)
    false_hints = FalseHints(examples) if chosen == "wrong" else None
    return (Paced if chosen == "paced" else Dropout)(schedule, settings, false_hints, reading)


def require_pool(settings: DrawSettings, knowledge: Knowledge | None) -> None:
    if settings.distractors and knowledge is None:
        raise WeanError("--distractors are drawn from a knowledge file. Give one with --knowledge.")
