import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import wean
from tests.model_factories import colour_rows, glossary, make_tokenizer
from tests.rows import turns
from wean.objectives.base import cross_entropy

ROWS = colour_rows(6)


@pytest.mark.parametrize("curriculum", ["anneal", "wrong"])
def test_preview_shows_what_training_trains_on(chat_model, curriculum):
    settings = {"knowledge": glossary(), "model": chat_model, "curriculum": curriculum}
    settings |= {"distractors": 2, "seed": 7, "steps": 4, "batch_size": 6}
    tokenizer, trained = make_tokenizer(), {}

    def spy(model, batch, progress):
        trained.setdefault(progress, []).extend(tokenizer.decode(t.ids) for t in batch.sequences)
        return cross_entropy(model, batch, progress)

    wean.train(ROWS, out="run", objective=spy, **settings)
    assert list(trained) == [0, 0.25, 0.5, 0.75]
    for progress, texts in trained.items():
        shown = wean.preview(ROWS, progress=progress, rows=0, **settings)
        assert sorted(row.prompt + row.target for row in shown) == sorted(texts)


@pytest.mark.parametrize("with_model", [False, True])
def test_hints_are_told_from_the_same_words_in_the_prompt(chat_model, with_model):
    (row,) = wean.preview(
        [{"prompt": "a red ant", "completion": "red"}],
        knowledge=glossary(),
        model=chat_model if with_model else None,
        placement="inline",
        hint_template=" {value}",
    )
    kinds = [kind for kind, _ in row.passages]
    assert row.passages[kinds.index("hint") - 1].text.endswith("a red ant")
    assert [text for kind, text in row.passages if kind == "hint"] == [" red"]
    assert row.target == "red" + "<|im_end|>" * with_model


def test_a_chat_with_no_model_is_a_transcript():
    (row,) = wean.preview([{"messages": turns("a", "b", "c", "d"), "context": "tip"}])
    assert (
        "".join(p.text for p in row.passages)
        == "user: tip\n\na\nassistant: b\nuser: c\nassistant: d"
    )
    assert row.target == "bd"


@pytest.mark.usefixtures("files")
def test_with_no_model_nothing_heavy_is_imported():
    command = "-X importtime -m wean preview data.jsonl --knowledge glossary.jsonl".split()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "wean.training.plan" in imported
    assert not imported & {"torch", "transformers", "numpy", "matplotlib", "pyarrow"}


def test_stats_count_what_training_will_show(plain_model, caplog):
    rows = [*ROWS, {"prompt": "what", "completion": " red"}]
    settings = {"knowledge": glossary(), "model": plain_model, "steps": 9, "batch_size": 3}
    stats = wean.stats(rows, **settings)
    tokenizer, shown = make_tokenizer(), Counter()

    def spy(model, batch, progress):
        for tokens in batch.sequences:
            shown.update(line for line in tokenizer.decode(tokens.ids).split("\n") if ":" in line)
        return cross_entropy(model, batch, progress)

    wean.train(rows, out="run", objective=spy, **settings)
    assert {use.text: use.times_shown for use in stats.hints if use.times_shown} == shown
    assert [use.needed_by for use in stats.hints] == [1, 2, 2, 2, 2, 2, 1] + [0] * 9
    assert stats.rows_without_hints == [7]
    assert (stats.unit, stats.lengths["completion"]) == (
        "tokens",
        {"min": 2, "median": 3, "max": 4},
    )
    assert "with no hint: 1 (rows 7)" in stats.warnings[0]
    assert "will not be learned: 9" in stats.warnings[1]
    assert all(warning in caplog.text for warning in stats.warnings)


def test_a_long_run_is_estimated():
    stats = wean.stats(ROWS, knowledge=glossary(), steps=100_000, curriculum="fixed")
    assert stats.estimated
    assert stats.hints[1].times_shown == pytest.approx(2 * 0.8 * 100_000, rel=0.02)


def test_evaluation_rows_that_are_trained_on_are_pointed_out():
    warnings = wean.stats(ROWS, eval_data=ROWS[:2], curriculum="none").warnings
    assert "flatters the scores: 2 (rows 1, 2)" in warnings[0]


@pytest.mark.usefixtures("files")
def test_arguments_override_a_config_file_and_its_alternatives():
    Path("a.yaml").write_text("data: data.jsonl\nsteps: 7\nbatch-size: 3\nlr: 1e-3\nheld_out: 2\n")
    assert wean.stats(config="a.yaml").steps == 7
    assert wean.stats(config="a.yaml", epochs=2).steps == 12
    Path("a.yaml").write_text("stepz: 7")
    with pytest.raises(wean.WeanError, match=r"a.yaml .* Did you mean 'steps'"):
        wean.stats("data.jsonl", config="a.yaml")


def test_a_split_that_falls_short_says_why():
    rows = [ROWS[0]] * 30 + [ROWS[1]]
    (warning,) = wean.stats(rows, held_out=10, curriculum="none").warnings
    assert "Only 1 rows could be held out, not 10" in warning


def test_yaml_values_are_read_as_written_and_a_baseline_drops_the_schedule():
    Path("a.yaml").write_text("schedule: 1:1\nsystem: no\nshed_hints: true\nprompt_template:\n")
    rows = [{"prompt": "q", "completion": "a", "context": "tip"}]
    assert wean.preview(rows, config="a.yaml")[0].prompt == "no\n\nq"
    assert wean.preview(rows, config="a.yaml", curriculum="full")[0].hints == ["tip"]
