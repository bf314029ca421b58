"""The controller alone, against a learner whose skill is known. Real runs are in tests/api."""

from statistics import fmean

import pytest

from tests.rows import examples
from wean.curriculum.build import build_curriculum
from wean.curriculum.paced import Trial
from wean.encoding.renderer import draw_hints
from wean.errors import WeanError
from wean.settings import CurriculumSettings

CONTEXT = [{"text": f"{group}{n}", "group": group} for group in "ab" for n in range(10)]
ROWS = examples([{"prompt": f"q{n}", "completion": "a", "context": CONTEXT} for n in range(24)])


def shares_dropped(accuracy, **settings):
    """For each hundredth of a run, the share dropped of each group."""
    paced = build_curriculum(CurriculumSettings(curriculum="paced", **settings), ROWS)
    history = []
    for progress in (step / 100 for step in range(100)):
        shown = [draw_hints(paced, row, progress, 0) for row in ROWS]
        lost = [{g: 1 - sum(h.group == g for h in hints) / 10 for g in "ab"} for hints in shown]
        history.append({g: fmean(row[g] for row in lost) for g in "ab"})
        hinted, bare = (accuracy(progress, a=share, b=share) for share in (0, 1))
        trials = [
            Trial(row, hinted, bare, accuracy(progress, **shares))
            for row, shares in zip(ROWS, lost, strict=True)
        ]
        if paced.schedule(progress) < 1:
            paced.adapt(trials, progress, 0.01)
    return history


def test_hints_are_held_until_they_are_used_and_go_once_they_are_learned():
    def accuracy(progress, a, b):
        return 0.1 if progress < 0.2 else 1 if progress >= 0.5 else max(1 - 0.9 * (a + b), 0.1)

    rates = [fmean(shares.values()) for shares in shares_dropped(accuracy)]
    assert rates[:22] == [0] * 22
    # Where dropping costs 0.6 of the hints' worth.
    assert rates[49] == pytest.approx(0.3, abs=0.03)
    assert rates[60:] == [1] * 40


@pytest.mark.parametrize("one_group", [0, 0.5, 1])
@pytest.mark.parametrize("reads", [True, False])
def test_it_ends_at_rate_one_even_if_nothing_is_learned(one_group, reads):
    history = shares_dropped(lambda _, a, b: float(reads and a + b == 0), one_group=one_group)
    assert history[90:] == [{"a": 1, "b": 1}] * 10
    assert not reads or max(history[70].values()) < 0.2


def test_hints_that_decide_few_tokens_of_a_reply_are_paced_too():
    history = shares_dropped(lambda _, a, b: 1 - 0.05 * (a + b) / 2)
    assert fmean(history[70].values()) == pytest.approx(0.6, abs=0.05)


def test_a_model_that_stops_using_its_hints_gets_them_back():
    history = shares_dropped(lambda progress, a, b: max(1 - 2 * a, 0) if progress < 0.4 else 0)
    assert history[39]["a"] > 0.25
    assert history[60]["a"] < 0.15


def test_a_group_that_is_learned_goes_while_another_stays():
    history = shares_dropped(lambda _, a, b: max(1 - 3 * b, 0), one_group=1)
    assert history[70]["a"] > 0.9
    assert history[70]["b"] < 0.3


def test_a_least_rate_that_keeps_hints_is_refused():
    with pytest.raises(WeanError, match="must end at 1"):
        CurriculumSettings.parse({"curriculum": "paced", "schedule": "0:0,1:0.5"})
