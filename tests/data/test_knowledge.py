import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rows import example, texts
from wean import WeanError
from wean.encoding.layout import write_block


def matched(prompt, *keys):
    knowledge = [{"key": key, "value": "v"} for key in keys]
    return [hint.key for hint in example(prompt, knowledge=knowledge).hints]


@pytest.mark.parametrize(
    ("prompt", "keys", "found"),
    [
        ("a category", ["cat"], []),
        ("the CAT's bowl", ["cat"], ["cat"]),
        ("in New  York", ["York", "New York", "New"], ["New York"]),
        ("York and New York", ["York", "New York"], ["York", "New York"]),
        (unicodedata.normalize("NFD", "un café"), ["Café", "cafe"], ["Café"]),
        ("STRASSE", ["Straße"], ["Straße"]),
        ("我住在北京市", ["北京", "上海"], ["北京"]),
        ("use C++ here", ["C++", "C"], ["C++"]),
        ("cat, cat", ["cat"], ["cat"]),
    ],
)
def test_keys_match_whole_words_longest_first(prompt, keys, found):
    assert matched(prompt, *keys) == found


_word = st.text("abc", min_size=1, max_size=3)


@given(st.lists(_word, min_size=1), st.sets(_word, min_size=1))
def test_matching_agrees_with_comparing_words(words, keys):
    assert set(matched(" ".join(words), *keys)) == keys & set(words)


def test_aliases_match():
    knowledge = [{"key": "cat", "value": "chat", "aliases": "kitten; puss"}]
    assert texts(example("a puss", knowledge=knowledge).hints) == ["cat: chat"]


def test_an_ordinary_glossary_and_a_template():
    knowledge = [{"English": "cat", "French": "chat", "Gender": "m"}]
    columns = {"key_column": "English", "value_column": "French"}
    hint = example("cat", knowledge=knowledge, settings=columns).hints[0]
    assert (hint.text, hint.inline) == ("cat: chat", " (chat)")
    worded = {**columns, "hint_template": "{key} is {French} ({gender})"}
    assert texts(example("cat", knowledge=knowledge, settings=worded).hints) == ["cat is chat (m)"]


@pytest.mark.parametrize(
    ("knowledge", "settings", "message"),
    [
        ([{"term": "a", "meaning": "b"}], {}, "--key-column"),
        ([{"key": "a", "value": ""}], {}, "row 1: the hint is empty"),
        ([{"id": 1, "text": "a"}, {"id": 1, "text": "b"}], {}, "row 2: the id '1' is already"),
        ([{"key": "a", "value": "b"}], {"hint_template": "{valeu}"}, "Did you mean 'value'"),
    ],
)
def test_a_bad_table_is_refused(knowledge, settings, message):
    with pytest.raises(WeanError, match=message):
        example(knowledge=knowledge, settings=settings)


DOCUMENT = """\
# Policy

Be brief.
Be exact.

## Refunds

- Within 30 days
  - with a receipt
- Never for gifts

## Fees

| Plan | Fee |
|---|---|
| Basic | 5 |
| Pro | 9 |
"""


@pytest.fixture
def policy():
    Path("policy.md").write_text(DOCUMENT)
    return example(knowledge="policy.md").rulebook


def test_a_document_has_a_hint_for_each_paragraph_item_and_row(policy):
    assert [(hint.text, hint.group) for hint in policy] == [
        ("Be brief.\nBe exact.", "Policy"),
        ("Within 30 days\n  - with a receipt", "Policy > Refunds"),
        ("Never for gifts", "Policy > Refunds"),
        ("| Basic | 5 |", "Policy > Fees"),
        ("| Pro | 9 |", "Policy > Fees"),
    ]


def test_a_heading_shows_while_any_of_its_hints_does(policy):
    assert write_block(policy).split() == DOCUMENT.split()
    assert write_block([policy[2]]) == "# Policy\n\n## Refunds\n- Never for gifts"
    assert write_block([policy[4]]).endswith("## Fees\n\n| Plan | Fee |\n|---|---|\n| Pro | 9 |")


def test_a_comment_is_no_hint_and_a_file_of_one_paragraph_is_pointed_out(caplog):
    Path("rules.txt").write_text("<!-- draft -->\n\none\ntwo\n")
    assert texts(example(knowledge="rules.txt").hints) == ["one\ntwo"]
    assert "is one paragraph" in caplog.text
