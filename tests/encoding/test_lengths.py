from pathlib import Path

import pytest

import wean
from tests.model_factories import WORDS, glossary, make_tokenizer

ROW = {"prompt": "what colour", "completion": " red", "context": [f"hint {n}" for n in range(200)]}


def test_a_row_that_is_too_long_is_refused_before_training(plain_model):
    with pytest.raises(wean.WeanError, match=r"row 1: with its 200 hints .* 32\. .*--shed-hints"):
        wean.train([ROW], model=plain_model, out="run", max_length=32)
    assert not Path("run").exists()


def test_whole_hints_are_shed_when_asked_and_counted(plain_model, caplog):
    (row,) = wean.preview([ROW], model=plain_model, max_length=32, shed_hints=True)
    kept = len(row.hints)
    assert row.prompt == "\n".join(ROW["context"][:kept]) + "\n\nwhat colour"
    assert row.target == " red</s>"
    tokenizer = make_tokenizer()
    one_more = f"{ROW['context'][kept]}\n{row.prompt}"
    assert len(tokenizer.encode(row.prompt)) + 2 <= 32 < len(tokenizer.encode(one_more)) + 2
    assert f"shed up to {200 - kept} hints" in caplog.text


def test_distractors_are_shed_first(plain_model):
    row = {"prompt": " ".join(WORDS[:2]), "completion": " red"}
    settings = {"distractors": 10, "max_length": 22, "shed_hints": True}
    for seed in range(3):
        (shown,) = wean.preview(
            [row], knowledge=glossary(), model=plain_model, seed=seed, **settings
        )
        assert {"ant: red", "bee: blue"} <= set(shown.hints)
        assert len(shown.hints) < 12


def test_the_question_and_the_completion_are_never_cut(plain_model):
    with pytest.raises(wean.WeanError, match=r"row 1: .* with no hints, and the limit is 3"):
        wean.preview([ROW], model=plain_model, max_length=3, shed_hints=True)


def test_the_models_own_limit_holds(plain_model):
    with pytest.raises(wean.WeanError, match="the limit is 512"):
        wean.preview([ROW], model=plain_model)
    with pytest.raises(wean.WeanError, match="--max-length 600"):
        wean.preview([ROW], model=plain_model, max_length=600)


def test_false_hints_are_measured_too(plain_model):
    knowledge = [{"key": "ant", "value": "red"}, {"key": "bee", "value": "blue " * 40}]
    rows = [{"prompt": "ant", "completion": " red"}]
    settings = {"knowledge": knowledge, "model": plain_model, "max_length": 32}
    assert wean.preview(rows, **settings)[0].hints == ["ant: red"]
    with pytest.raises(wean.WeanError, match="--shed-hints"):
        wean.preview(rows, curriculum="wrong", **settings)


def test_stats_count_a_hint_that_is_shed_as_not_shown(plain_model):
    stats = wean.stats([ROW], model=plain_model, max_length=32, curriculum="full", steps=3)
    assert (stats.hints[0].times_shown, stats.hints[-1].times_shown) == (3, 0)
    assert stats.lengths["with_hints"]["max"] <= 32
    assert "never be shown" in stats.warnings[0]
