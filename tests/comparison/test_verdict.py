import pytest

from wean.comparison.verdict import build_points, verdict
from wean.runs.scores import CONDITIONS

FACTS = {"test_rows": 100, "test_rows_in_training": 0, "diverged": [], "seeds": 2, "lrs": None}
FACTS["prompt_tokens"] = {"with_hints": 50, "without_hints": 20}


def records(arm, size, right, validation=0.5, losses=(1, 3), **cell):
    """`right` is a number of rows, or one for each of the two seeds."""
    shared = {"flops": 10, "diagnosis": [], "validation": {"exact_match": validation}}
    shared["test"] = {c: {"loss": loss} for c, loss in zip(CONDITIONS, losses, strict=True)}
    return [
        {
            "cell": {"arm": arm, "size": size, "lr": 0.1, "seed": seed, **cell, "stage": "test"},
            "figures": {"rows": [1] * count + [0] * (100 - count), **shared},
        }
        for seed, count in enumerate(right if isinstance(right, tuple) else (right, right))
    ]


def build_verdict(*arms, **facts):
    points = build_points([record for arm in arms for record in arm], "exact_match")
    return " ".join(verdict(points, FACTS | facts))


@pytest.mark.parametrize(
    ("right", "words"),
    [
        (90, "is better than"),
        (54, "is no better than"),  # Its interval leaves out zero, but only four rows differ.
        (20, "is worse than"),
        ((95, 83), "is ahead of"),
        ((5, 17), "is behind"),
    ],
)
def test_only_a_difference_beyond_chance_counts(right, words):
    text = build_verdict(records("anneal", 8, right), records("none", 8, 50))
    assert f"{words} plain fine-tuning" in text
    assert "saves 30 of 50 tokens" in text


def test_the_arm_to_judge_is_chosen_by_validation_and_not_by_the_test():
    arms = records("anneal", 8, 90, 0.4), records("paced", 8, 50, 0.6), records("none", 8, 50)
    assert build_verdict(*arms).startswith("With 8 rows, paced scores 0.500")


@pytest.mark.parametrize(("plain_when_small", "saves"), [(30, True), (90, False)])
def test_rows_are_saved_only_if_plain_fine_tuning_needed_them(plain_when_small, saves):
    small = records("anneal", 8, 90), records("none", 8, plain_when_small)
    text = build_verdict(*small, records("anneal", 24, 90), records("none", 24, 90))
    assert ("From 8 rows it scores what plain fine-tuning does from 24" in text) == saves


def test_rows_are_saved_against_the_fewest_with_which_plain_fine_tuning_got_there():
    arms = [
        records(arm, size, right)
        for size, plain in ((100, 50), (200, 90), (3200, 90))
        for arm, right in (("anneal", 90), ("none", plain))
    ]
    assert "From 100 rows it scores what plain fine-tuning does from 200," in build_verdict(*arms)


def test_what_weakens_a_verdict_is_said():
    arms = records("prompted", 0, 10), records("anneal", 8, 90), records("none", 8, 50, lr=0.2)
    arms[1][0]["figures"]["diagnosis"] = [{"kind": "hints_unused", "message": "Never used."}]
    no_hints = {"with_hints": 20, "without_hints": 20}
    text = build_verdict(
        *arms, prompt_tokens=no_hints, test_rows_in_training=7, lrs=[0.05, 0.1, 0.2]
    )
    for words in ("On 1 of 2 seeds: Never", "7 test rows", "rate for none is", "No test row has"):
        assert words in text
    assert "untrained model" in build_verdict(*arms)
    assert "untrained model" not in text
    assert "rate for anneal" not in text


def test_a_few_rows_give_no_verdict():
    assert build_verdict(records("anneal", 8, 90), records("none", 8, 0), test_rows=5).startswith(
        "No verdict"
    )


def test_a_student_pays_for_a_teacher_that_was_trained():
    for teacher, flops in (("full_8_0.1_0", 20), ("untrained", 10)):
        runs = records("full", 8, 1) + records("distill", 8, 1, teacher=teacher)
        assert build_points(runs, "exact_match")[1].flops == flops


def test_free_text_is_judged_by_the_gap_that_each_arm_closes():
    arms = records("anneal", 50, 0, losses=(9, 1.5)), records("none", 50, 0, losses=(9, 2.5))
    text = build_verdict(*arms, records("prompted", 0, 0, losses=(1, 3)))
    assert "closes 75% of the gap" in text and "plain fine-tuning 25%" in text
    assert "is a poor teacher" in build_verdict(*arms, records("prompted", 0, 0, losses=(3, 3)))
