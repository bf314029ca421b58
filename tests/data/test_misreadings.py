"""Files that could be read in two ways give the one that was meant, or say which was taken."""

import json
from pathlib import Path

import pytest

from tests.rows import examples, texts
from wean import WeanError
from wean.data.load_knowledge import load_knowledge
from wean.encoding.layout import write_block
from wean.settings import DataSettings


def load_hints(name, text, **settings):
    Path(name).write_text(text)
    return load_knowledge(name, DataSettings.parse(settings)).hints


@pytest.mark.parametrize(
    ("held", "hints", "warning"),
    [
        ({"E41": "a", "text": "an SMS", "ID": "b"}, ["E41: a", "text: an SMS", "ID: b"], ""),
        ({"E41": "a", "key": "b", "value": "c"}, ["E41: a", "key: b", "value: c"], "the keys"),
        ({"E41": ["a", "b"], "E07": "c"}, ["E41: a", "E41: b", "E07: c"], ""),
        ({"E41": ["a", "b"], "title": "d"}, ["E41: a", "E41: b", "title: d"], ""),
        ({"pump": ["a"], "valve": "c"}, ["pump: a", "valve: c"], "the keys 'pump', 'valve'"),
        ({"do": ["a"], "dont": ["b"]}, ["do: a", "dont: b"], "the keys 'do', 'dont'"),
        ({"E1": "a", "E2": "b", "data": ["c"]}, ["E1: a", "E2: b", "data: c"], "the keys"),
        ({"E41": {"value": "a"}, "E07": {"value": "c"}}, ["E41: a", "E07: c"], ""),
        ({"key": "E41", "value": "a"}, ["E41: a"], ""),
        ({"text": "an SMS", "ID": "a card"}, ["an SMS"], "one row"),
        ({"policy": ["a", "b"]}, ["a", "b"], ""),
        ({"errors": {"E41": "a"}}, ["E41: a"], ""),
        ({"title": "Policy", "rules": ["a", "b"]}, ["a", "b"], "without 'title'"),
        ({"policies": ["a", "b"], "note": "c"}, ["a", "b"], "without 'note'"),
        ({"meta": {"v": 1}, "faults": [{"key": "E41", "value": "a"}]}, ["E41: a"], "'meta'"),
    ],
)
def test_a_json_object(held, hints, warning, caplog):
    assert texts(load_hints("a.json", json.dumps(held))) == hints
    assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(
    "lead_in", ["Never do these:", "**Never:**", "You must never", "Avoid the following."]
)
def test_a_lead_in_shows_while_any_of_its_items_does(lead_in):
    text = f"{lead_in}\n\n- refund\n- share\n\nBe kind.\n\n- greet\n\nThat is all.\n"
    refund, share, greet, last = load_hints("a.md", text)
    assert write_block([refund, share, greet, last]).split() == text.split()
    assert write_block([share, greet]) == f"{lead_in}\n- share\n\nBe kind.\n- greet"
    assert write_block([last]) == "That is all."
    assert len(load_hints("a.md", text, legacy_hints=True)) == 6


@pytest.mark.parametrize("block", ["> Hello.", "```\nHello.\n```", "| a |\n|---|\n| Hello. |"])
def test_a_lead_in_may_open_a_quotation_or_a_table(block):
    (hint,) = load_hints("a.md", f"Never say:\n\n{block}\n")
    assert write_block([hint]) == f"Never say:\n\n{block}"


@pytest.mark.parametrize("marker", ["-\xa0", "• ", "◦\t", "\u2013 ", "a) "])
def test_a_word_processors_list_is_a_list(marker):
    assert texts(load_hints("a.txt", f"Never:\n{marker}refund\n{marker}share\n")) == [
        "refund",
        "share",
    ]


def test_spellings_of_a_group_are_one_group():
    hints = load_hints("a.csv", "key,value,group\na,1,Team\nb,2,TEAM.\nc,3,floor\nd,4,\n")
    assert [hint.group for hint in hints] == ["Team", "Team", "floor", None]


@pytest.mark.parametrize("marker", ["-", "•"])
def test_a_lead_in_needs_no_blank_line_above_it(marker):
    refund, greet = load_hints("a.txt", f"Never:\n{marker} refund\nAlways:\n{marker} greet\n")
    assert (refund.text, write_block([greet])) == ("refund", f"Always:\n{marker} greet")


def test_a_lead_in_with_no_list_is_pointed_out(caplog):
    assert len(load_hints("a.md", "Never:\n\nRefund.\n\nShare.\n")) == 3
    assert "no list follows 'Never:'" in caplog.text


def test_an_object_with_no_value_is_named():
    with pytest.raises(WeanError, match="'E41' holds an object with no value or text, only sense"):
        load_hints("a.json", text := '{"E41": {"sense": "a"}}')
    assert texts(load_hints("a.json", text, value_column="sense")) == ["E41: a"]


def test_a_sentence_before_a_list_is_a_hint():
    assert texts(load_hints("a.md", "Be brief.\n\n- Greet.\n")) == ["Be brief.", "Greet."]


@pytest.mark.parametrize(
    ("top", "kept", "warning"),
    [
        ("Note: refunds take five days.", ["Note: refunds take five days."], ""),
        ("# Written for the site\ntitle: Refunds\n\nauthor: x", [], ""),
        ("summary: Refunds take five days.", [], "with its 'summary'"),
        ("- Greet.", ["Greet."], ""),
        ("title: The rules of refunds\ntags:\n- policy", [], ""),
        ("title: Refunds\nnote: they take five days", [], "with its 'note'"),
    ],
)
def test_front_matter_goes_and_a_note_between_rules_stays(top, kept, warning, caplog):
    assert texts(load_hints("a.md", f"---\n{top}\n---\nOne.\n\nTwo.\n")) == [*kept, "One.", "Two."]
    assert warning in caplog.text if warning else not caplog.text


def test_a_quotation_mark_that_joins_rows_of_a_tsv_file_is_pointed_out(caplog):
    Path("a.tsv").write_text('prompt\tcompletion\nq\t"two\nlines"\n')
    assert (examples("a.tsv")[0].answer, caplog.text) == ("two\nlines", "")
    Path("a.tsv").write_text('prompt\tcompletion\nq1\t"It starts\nq2\tand ends"\nq3\ta\n')
    examples("a.tsv")
    assert "joins line 2 to 3 into one row" in caplog.text


@pytest.mark.parametrize("header", ["", "Prompt\n"])
def test_a_text_file_holds_a_question_a_line(header):
    Path("a.txt").write_text(f'{header}Why, then?\n\n"How?\n')
    rows = examples("a.txt", answers_optional=True)
    assert [row.messages[0]["content"] for row in rows] == ["Why, then?", '"How?']


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", "Why?"), ("a.csv", "prompt\nWhy?"), ("a.csv", "prompt,completion\nWhy?,")],
)
def test_rows_with_no_answers_are_sent_to_teach(name, text):
    Path(name).write_text(text)
    with pytest.raises(WeanError, match="wean teach takes questions alone"):
        examples(name)
