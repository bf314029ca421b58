"""Each column has one wording, for every entry and every question."""

import re

import pytest

import wean
from tests.rows import turns

CODES = {"E07": "a leak", "E41": "no power", "E55": "low oil", "E60": "a worn belt"}
TABLE = [{"key": key, "value": value} for key, value in CODES.items()]
CATALOGUE = [
    {"SKU": "T-101", "Name": "Birch Stool", "Price": "$40", "Stock": "In stock"},
    {"SKU": "T-230", "Name": "Elm Bench", "Price": "$120", "Stock": "Sold out"},
    {"SKU": "T-310", "Name": "Oak Shelf", "Price": "$15"},
]


def draw_rows(table, pairs=(), **settings):
    examples = [{"prompt": p, "completion": c} for p, c in pairs] or settings.pop("examples", None)
    return wean.teach(table, examples=examples, dry_run=True, **settings).rows


@pytest.mark.parametrize(
    ("pairs", "settings", "expected"),
    [
        ([], {}, "{key}: {value}"),
        ([], {"answer_template": "Code {key} = {value}."}, "Code {key} = {value}."),
        ([("E07?!", "a leak")], {}, "{value}"),
        ([("E07?!", "That is a leak.")], {"answer_template": "{value}!"}, "That is {value}."),
        ([("E07?!", "Reason: a leak."), ("Hm, E41", "Reason: no power.")], {}, "Reason: {value}."),
        (
            [
                ("E07?!", "The fault cause is: a leak."),
                ("Which fault is E41?", "The fault cause is: no power."),
                ("E55, cause?", "The fault cause is: low oil."),
            ],
            {},
            "The fault cause is: {value}.",
        ),
        ([("E07?!", "Harmless: a leak.")], {}, "{key}: {value}"),
        (
            [
                ("E07?!", "E07 means a leak."),
                ("Oh, E41", "Because no power."),
                ("E55!", "E55 means low oil."),
            ],
            {},
            "{key} means {value}.",
        ),
        (
            [
                ("E07?!", "Harmless: a leak."),
                ("Oh, E41", "Stop! no power."),
                ("E55!", "Harmless: low oil."),
            ],
            {},
            "{key}: {value}",
        ),
    ],
)
def test_generated_answers_have_one_wording(pairs, settings, expected):
    rows = {(row["prompt"], row["completion"]) for row in draw_rows(TABLE, pairs, **settings)}
    assert len(rows) > 10 and rows.issuperset(pairs)
    for prompt, answer in rows.difference(pairs):
        key = re.search(r"E\d\d", prompt.upper())[0]
        assert answer == expected.format(key=key, value=CODES[key])


def test_each_column_has_its_own_wording_and_the_name_that_the_examples_use():
    pairs = [
        ("Price of T-101?!", "The Birch Stool costs $40."),
        ("Elm Bench, how much", "The Elm Bench costs $120."),
    ]
    rows = draw_rows(CATALOGUE, pairs)
    prices = {
        r["completion"] for r in rows if "$" in r["completion"] and ";" not in r["completion"]
    }
    assert prices == {f"The {row['Name']} costs {row['Price']}." for row in CATALOGUE}
    assert "Elm Bench, stock: Sold out" in {row["completion"] for row in rows}


def test_a_follow_up_is_substituted_only_for_entries_that_have_its_columns():
    chat = turns("How much is T-101?", "It is $40.", "Available?", "Yes, it is in stock.")
    rows = draw_rows(CATALOGUE, examples=[{"messages": chat}])
    answers = {tuple(m["content"] for m in r["messages"][1::2]) for r in rows if "messages" in r}
    assert {(price, stock.partition(", ")[2]) for price, stock in answers} == {
        ("It is $40.", "it is in stock."),
        ("It is $120.", "stock: Sold out"),
    }


def test_a_symbol_keeps_its_case_and_a_value_its_one_full_stop():
    table = [
        {"key": "watt", "value": "Unit"},
        {"key": "megawatt", "value": "MW"},
        {"key": "inch", "value": "in."},
    ]
    answers = {row["completion"] for row in draw_rows(table, [("watt?!", "It is unit.")])}
    assert answers == {"It is unit.", "It is MW.", "It is in."}


@pytest.mark.parametrize("template", ["{key}", "{key}: {price} {value}"])
def test_an_answer_template_with_wrong_fields_is_refused(template):
    with pytest.raises(wean.WeanError, match="--answer-template"):
        draw_rows(TABLE, answer_template=template)


def test_an_answer_template_that_words_one_column_is_refused_for_several():
    with pytest.raises(wean.WeanError, match="would word Price, Stock alike"):
        draw_rows(CATALOGUE, answer_template="{key} costs {value}")


def test_words_that_describe_the_examples_entries_are_not_said_of_others():
    table = [*CATALOGUE, {"SKU": "T-102", "Name": "Ash Stool", "Price": "$55"}]
    pairs = [
        ("Price of T-101?!", "This stool costs $40."),
        ("Price of T-102?!", "This stool costs $55."),
    ]
    answers = {row["completion"] for row in draw_rows(table, pairs)}
    assert {answer for answer in answers if "This stool" in answer} == {
        answer for _, answer in pairs
    }


def test_an_answer_with_two_names_keeps_both():
    rows = draw_rows(CATALOGUE, [("T-101?!", "Birch Stool (T-101) is $40.")])
    assert {r["completion"] for r in rows if "is $120" in r["completion"]} == {
        "Elm Bench (T-230) is $120."
    }


def test_an_example_overrides_a_generated_answer_to_its_prompt():
    rows = [
        r for seed in range(8) for r in draw_rows(CATALOGUE, [("Elm Bench", "A seat.")], seed=seed)
    ]
    assert {row["completion"] for row in rows if row["prompt"] == "Elm Bench"} == {"A seat."}
