import time

import pytest

from wean.teaching.config import TeachConfig
from wean.teaching.schedule import READ, WEAN, PhaseSchedule


def build_schedule(max_steps=10_000, minutes=None, **config):
    return PhaseSchedule(TeachConfig(**config), WEAN, max_steps, minutes, time.monotonic())


@pytest.mark.parametrize(
    ("get_score", "get_loss", "is_at_chance", "expected_step"),
    [
        (lambda step: 0.5, lambda step: 1, False, 60),
        (lambda step: 0.5, lambda step: 1, True, 210),
        (lambda step: min(step, 200) / 400, lambda step: 1, False, 250),
        (lambda step: 0.5, lambda step: 0.9 ** (min(step, 100) / 10), False, 150),
        (lambda step: 0.5, lambda step: 0.001 / step, False, 60),
    ],
)
def test_plateau_needs_flat_scores_and_losses(get_score, get_loss, is_at_chance, expected_step):
    schedule = build_schedule()
    for step in range(10, 2000, 10):
        schedule.record_metrics(step, {"score": get_score(step)}, {"loss": get_loss(step)})
        if schedule.has_reached_plateau(step, 4, is_at_chance=is_at_chance):
            break
    assert step == expected_step


def test_learning_rate_warms_up_holds_and_decays_to_zero():
    schedule = build_schedule()
    schedule.start_phase(WEAN, 20)
    schedule.start_decay(100, "plateau")
    factors = [schedule.get_learning_rate_factor(step) for step in (20, 24, 100, 120, 140)]
    assert factors == [0.2, 1, 1, 0.5, 0]
    schedule.start_decay(105, "time", max_length=3)
    assert (schedule.phase.ends_at, schedule.phase.ended_by) == (108, "plateau")


def test_durations_follow_the_batch_size():
    assert build_schedule(batch_size=80).get_learning_rate_factor(0) == 1


def test_a_step_limit_is_not_recorded_as_a_time_limit():
    schedule = build_schedule(max_steps=90)
    for step in range(1, 91):
        schedule.enforce_limits(step, step_seconds=1)
    phase = schedule.phase
    assert (phase.decay_start_step, phase.ends_at, phase.ended_by) == (60, 90, "steps")


def test_a_slow_first_step_does_not_waste_the_time_limit():
    schedule = build_schedule()
    schedule.start_decay(1, "time", max_length=3)
    schedule.start_decay(3, "time", max_length=400)
    assert schedule.phase.ends_at == 403


def test_reading_has_its_share_of_the_time_that_preparation_left():
    schedule = PhaseSchedule(TeachConfig(), READ, 10_000, 10, time.monotonic() - 211)
    schedule.enforce_limits(1, step_seconds=1)
    assert schedule.phase.ends_at is None
