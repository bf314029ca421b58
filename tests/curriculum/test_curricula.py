import math
import random
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rows import example, examples, texts
from wean import WeanError
from wean.curriculum.base import Schedule
from wean.curriculum.build import build_curriculum
from wean.encoding.renderer import draw_hints
from wean.settings import CurriculumSettings

KNOWLEDGE = [{"key": f"k{n}", "value": f"v{n}", "group": f"g{n // 5}"} for n in range(20)]
ROW = example(" ".join(f"k{n}" for n in range(10)), knowledge=KNOWLEDGE)
SEEDS = range(200)


def draws(row=ROW, progress=0, seeds=SEEDS, among=None, **settings):
    curriculum = build_curriculum(CurriculumSettings.parse(settings), among or [row])
    return [draw_hints(curriculum, row, progress, seed) for seed in seeds]


@pytest.mark.parametrize(
    ("curriculum", "counts"),
    [
        ("anneal", [10, 5, 0, 0]),
        ("wrong", [10, 5, 0, 0]),
        ("fixed", [8, 8, 8, 8]),
        ("none", [0, 0, 0, 0]),
        ("full", [10, 10, 10, 10]),
    ],
)
def test_how_many_hints_show(curriculum, counts):
    for progress, count in zip((0, 0.3, 0.6, 1), counts, strict=True):
        assert set(map(len, draws(progress=progress, curriculum=curriculum))) == {count}


@given(st.floats(0, 1), st.integers(0, 10))
def test_the_dropped_share_is_rounded_up_or_down(rate, distractors):
    total = 10 + distractors
    for shown in draws(seeds=range(5), schedule=f"0:{rate}", distractors=distractors):
        assert math.floor(rate * total) <= total - len(shown) <= math.ceil(rate * total)
        assert len(set(shown)) == len(shown)


def test_rounding_is_unbiased():
    shown = draws(seeds=range(2000), schedule="0:0.33")
    assert fmean(map(len, shown)) == pytest.approx(6.7, abs=0.04)


@pytest.mark.parametrize(("distractors", "count"), [(3, 3), (0.5, 5), (1, 1), (1.0, 10), (99, 10)])
def test_distractors_are_a_count_or_a_share_of_the_unused(distractors, count):
    for shown in draws(seeds=range(20), distractors=distractors):
        assert set(ROW.hints) <= set(shown)
        assert len(shown) == 10 + count


def test_one_group_drops_from_one_group_until_the_rate_is_one():
    lost = [set(ROW.hints) - set(shown) for shown in draws(schedule="0:0.6", one_group=1)]
    assert {len(hints) for hints in lost} == {3}
    assert {frozenset(h.group for h in hints) for hints in lost} == {
        frozenset(["g0"]),
        frozenset(["g1"]),
    }
    assert not any(draws(progress=0.6, one_group=1, distractors=3))


def test_a_table_is_shuffled_within_its_groups():
    shown = draws()
    assert {tuple(hint.group for hint in hints) for hints in shown} == {("g0",) * 5 + ("g1",) * 5}
    assert {hints[0].key for hints in shown} == {f"k{n}" for n in range(5)}


def test_a_document_keeps_its_order():
    Path("rules.txt").write_text("\n\n".join("abcdefgh"))
    for shown in draws(example(knowledge="rules.txt"), progress=0.3):
        assert len(shown) == 4
        assert texts(shown) == sorted(texts(shown))


@pytest.mark.parametrize(("setting", "variants"), [("step", 1), ("row", 4)])
def test_a_rulebook_is_drawn_once_a_step_unless_asked(setting, variants):
    rows = examples([{"prompt": "q", "completion": "a"}] * 4, [{"text": c} for c in "abcdefghij"])
    shown = {tuple(draws(row, 0.3, [0], rulebook_draw=setting)[0]) for row in rows}
    assert len(shown) == variants


def test_draws_depend_on_seed_and_progress_alone():
    first = draws(progress=0.3, seeds=[0, 1])
    random.seed(123)
    assert first == draws(progress=0.3, seeds=[0, 1])
    assert first[0] != first[1]
    assert draws(progress=0.1, curriculum="fixed") != draws(progress=0.2, curriculum="fixed")


def test_wrong_gives_each_key_another_keys_value():
    shown = draws(curriculum="wrong", distractors=2)
    pairs = {tuple(hint.text.split(": ")) for hints in shown for hint in hints}
    assert all(key[1:] != value[1:] for key, value in pairs)
    assert len({value for key, value in pairs if key == "k0"}) > 1
    assert all(hint.inline == f" ({hint.value})" for hint in shown[0])


def test_wrong_falls_back_on_another_rows_hints():
    rows = examples([{"prompt": "q", "completion": "a", "context": [c]} for c in "abc"])
    assert {h.text for hints in draws(rows[0], among=rows, curriculum="wrong") for h in hints} == {
        "b",
        "c",
    }


@pytest.mark.parametrize(
    "row", [example(), example(context=["only"]), example(knowledge=[{"text": "a"}, {"text": "b"}])]
)
def test_wrong_is_refused_where_nothing_false_exists(row):
    with pytest.raises(WeanError, match="--curriculum wrong"):
        draws(row, curriculum="wrong")


def test_a_users_own_curriculum_by_object_or_by_name():
    Path("my_curricula.py").write_text(
        "class First:\n    def __call__(self, example, progress, rng): return example.hints[:1]"
    )
    for user_curriculum in (lambda example, progress, rng: example.hints[:1], "my_curricula:First"):
        assert draws(seeds=[0], curriculum=user_curriculum) == [[ROW.hints[0]]]
    with pytest.raises(WeanError, match=r"list of wean.Hint"):
        draws(curriculum=lambda example, progress, rng: ["text"])


def test_a_schedule_is_piecewise_linear_and_may_jump():
    rate = Schedule.parse("0.2:0, 0.4:0.5, 0.8:0.5, 0.8:1")
    assert [rate(p) for p in (0, 0.3, 0.79, 0.8, 1)] == pytest.approx([0, 0.25, 0.5, 1, 1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"curriculum": "aneal"}, "Did you mean 'anneal'"),
        ({"schedule": "0-1"}, "progress:rate"),
        ({"schedule": "0:2"}, "from 0 to 1"),
        ({"schedule": "0.5:0,0.1:1"}, "in order"),
        ({"schedule": "0:0", "curriculum": "none"}, "--schedule applies to"),
        ({"distractors": 1.5}, "--distractors 1.5"),
        ({"distractors": 2}, "--knowledge"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(WeanError, match=message):
        draws(example(context=["a"]), **settings)


def test_a_false_hint_keeps_the_form_of_its_sentence():
    knowledge = [{"key": k, "value": v, "text": f"{k} is {v}."} for k, v in ("ax", "by")]
    assert texts(draws(example("a", knowledge=knowledge), curriculum="wrong")[0]) == ["a is y."]
