import pytest

from wean.evaluation.diagnosis import Tried, diagnose


def check(progress, true, none, gain=2.0, least_gain=1.0, rows=48):
    rate = min(progress / 0.6, 1)
    found = {"true": true, "none": none, "gain": gain, "least_gain": least_gain}
    return {"progress": progress, "dropout_rate": rate, "rows": rows, **found}


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([check(0.2, 1, 0.2), check(1, 0.9, 0.97, gain=0)], None),
        ([check(0.2, 0.5, 0.5, gain=0)], None),
        ([check(0.4, 0.5, 0.5, gain=0)], "has not yet used"),
        ([check(1, 0.5, 0.5, least_gain=-0.1)], "never used"),
        ([check(1, 1, 0.2, least_gain=-1.8, rows=3)], None),
        ([check(1, 0.5, 0.5, gain=0.01, least_gain=0.005)], "never used"),
        ([check(0.2, 1, 0.2), check(0.4, 1, 0.2)], None),
        ([check(0.2, 1, 0.2), check(0.6, 0.8, 0.3)], "may have gone too early"),
        ([check(0.2, 1, 0.2), check(1, 0.3, 0.3, gain=0)], "went too early: the model got 100%"),
    ],
)
def test_findings(checks, expected):
    messages = [finding.message for finding in diagnose(checks)]
    assert [expected in message for message in messages] == ([True] if expected else [])


def test_advice_gives_values_and_repeats_nothing_that_was_tried():
    checks = [check(1, 0.5, 0.5, gain=0)]
    (plain,) = diagnose(checks, Tried(150))
    assert "--placement inline, or --steps 450 with --schedule 0:0,0.4:0,0.8:1." in plain.message
    (tuned,) = diagnose(checks, Tried(20, "inline", takes_schedule=False))
    assert tuned.message.endswith("Try --steps 200.")
