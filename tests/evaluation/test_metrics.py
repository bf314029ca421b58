from pathlib import Path

import pytest

from wean import WeanError
from wean.evaluation.metrics import Answer, build_metrics


def scores(metric, *pairs):
    answers = [
        Answer(prediction, reference, {"weight": 3}, "row 1") for prediction, reference in pairs
    ]
    return {name: function(answers) for name, function in build_metrics(metric).items()}


def test_exact_match_ignores_outer_space_only():
    assert scores("exact_match", (" red\n", "red"), ("Red", "red")) == {"exact_match": 0.5}


def test_set_f1_is_micro_averaged():
    found = scores("set_f1", ("b, a, c", "a; b; c"), ("x", "y"))
    assert found == {"exact_match": 0, "set_f1": 0.75}


def test_chrf_runs_from_zero_to_one():
    same, near, far = (scores("chrf", (p, "the cat"))["chrf"] for p in ("the cat", "the car", "zz"))
    assert (same, far) == (1, 0)
    assert 0.5 < near < 1


def test_a_users_metric_gets_the_prediction_and_the_row():
    Path("my_metrics.py").write_text("def size(text, row): return len(text) * row['weight']")
    assert scores("my_metrics:size", ("a", ""), ("abc", ""))["size"] == 6
    for broken in (lambda *_: None, lambda *_: float("nan"), lambda text, row: row["absent"]):
        with pytest.raises(WeanError, match=r"row 1: .* gave no number"):
            scores(broken, ("a", "a"))
    with pytest.raises(WeanError, match=r"must be callable with \(prediction, row\)"):
        scores(lambda text: 1)
    with pytest.raises(WeanError, match="Cannot import"):
        scores("my_metrics:absent")
