from pathlib import Path

import pytest

import wean
from tests.model_factories import colour_rows, glossary

ROWS = colour_rows(20)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"key_column": "a"}, "--key-column has no effect, since there is no --knowledge"),
        (
            {"knowledge": "a.md", "hint_template": "{a}", "stem": "german"},
            "--hint-template, --stem have no effect, since a.md is a document",
        ),
        ({"knowledge": ["a", "b"], "placement": "inline"}, "--placement has no effect"),
        ({"knowledge": glossary(), "hops": 2}, "--hops has no effect"),
        ({"knowledge": glossary(), "read_share": 0.5}, "there is no --read-first"),
        ({"knowledge": glossary(), "rulebook_draw": "row"}, "share no rulebook"),
        ({"knowledge": glossary(), "one_group": 1}, "several groups"),
        ({"knowledge": "a.md", "curriculum": "none", "one_group": 1}, "the curriculum none"),
        ({"knowledge": glossary(), "shed_hints": True}, "there is no --model"),
        ({"knowledge": "a.md", "one_group": 1, "rulebook_draw": "row"}, ""),
        ({"knowledge": glossary(), "placement": "inline", "stem": "english"}, ""),
    ],
)
def test_a_setting_with_no_effect_is_named(settings, warning, caplog):
    Path("a.md").write_text("# A\n\nOne.\n\n# B\n\nTwo.\n")
    wean.preview(ROWS, **settings)
    assert warning in caplog.text if warning else not caplog.text


def test_train_and_compare_name_them_before_they_load_a_model(caplog):
    given = {"knowledge": glossary(), "model": "./missing"}
    with pytest.raises(wean.WeanError, match="Cannot load the model"):
        wean.train(ROWS, out="run", held_out=0, metric="chrf", **given)
    with pytest.raises(wean.WeanError, match="Cannot load the model"):
        wean.compare(ROWS, out="arms", arms="fixed,none", schedule="0:0.5", **given)
    assert "--metric has no effect" in caplog.text
    assert "--schedule has no effect" in caplog.text


def test_matching_has_no_effect_where_every_row_names_its_hints(caplog):
    wean.preview([row | {"hint_ids": "ant"} for row in ROWS], knowledge=glossary(), stem="english")
    assert "--stem has no effect, since every row has hint_ids" in caplog.text
