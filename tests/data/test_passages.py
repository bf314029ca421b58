import random
from textwrap import indent

import pytest

from wean.data.documents import parse_document
from wean.data.passages import Passages
from wean.data.terms import states_fact
from wean.synthesis.passage_prompts import build_cue_questions, extract_question
from wean.synthesis.templates import PASSAGE_CUES

POLICY = """\
# Travel

Trains are booked by Dr. Lee's office, e.g. for trips to Leeds. A flight may cost 1,200.50
euros at most.

Never do these:

- share a hotel room
- pay in cash

| Grade | Allowance |
|---|---|
| Junior | 40 euros |

会議は月曜日の午前に開かれます。食堂は二階の奥にあります。
"""


def passages_of(text):
    return Passages(parse_document(text, "policy").hints)


def test_a_passage_can_be_understood_alone():
    assert [passage.text for passage in passages_of(POLICY)] == [
        "Trains are booked by Dr. Lee's office, e.g. for trips to Leeds.",
        "A flight may cost 1,200.50 euros at most.",
        "Never do these: share a hotel room",
        "Never do these: pay in cash",
        "Grade: Junior; Allowance: 40 euros",
        "会議は月曜日の午前に開かれます。",
        "食堂は二階の奥にあります。",
    ]


def test_built_in_questions_single_their_passage_out():
    passages = passages_of(POLICY)
    for passage in passages:
        for cue in build_cue_questions(
            passage, passages, ["{}"] * len(PASSAGE_CUES["train"]), random.Random(0)
        ):
            assert passages.find_nearest(cue) == [passage]


@pytest.mark.parametrize("most", [1, 60, 130, 10_000])
def test_parts_are_as_long_as_fits_and_leave_nothing_out(most):
    def fits(hints):
        return sum(len(hint.text) for hint in hints) <= most

    passages = passages_of(POLICY)
    parts = passages.split_into_parts(fits)
    distinct = list({id(part): part for part in parts.values()}.values())
    if most == 10_000:
        assert distinct == [passages.hints]
        return
    assert [hint for part in distinct for hint in part] == [p.hint for p in passages]
    assert all(passage.hint in parts[passage] for passage in passages)
    assert all(len(part) == 1 or fits(part) for part in distinct)
    assert not any(fits([*a, b[0]]) for a, b in zip(distinct, distinct[1:], strict=False))  # noqa: RUF007


@pytest.mark.parametrize(
    ("truth", "reply", "right"),
    [
        ("The course costs 14 pounds.", "It is £14.", True),
        ("The course costs 14 pounds.", "The course costs 140 pounds.", False),
        ("The course costs 14 pounds.", "The course costs a few pounds.", False),
        ("The course runs on Tuesday evenings.", "On Tuesdays.", True),
        ("The course runs on Tuesday evenings.", "The course runs on Monday evenings.", False),
        ("The course runs on Tuesday evenings.", "What about the course?", False),
    ],
)
def test_a_reply_states_a_fact_only_with_its_own_words(truth, reply, right):
    assert states_fact(reply, truth, "Tell me about the course.") == right


def test_a_reply_is_kept_as_far_as_its_passage_bears_it_out():
    (passage,) = passages_of("The cafe is on the second floor.")
    question, true = "Where is the cafe?", "It is on the second floor."
    assert passage.get_supported_prefix(f"{true} It has 17 tables.", question) == true
    assert (
        passage.get_supported_prefix("It is on the second floor, beside the pool.", question) == ""
    )


@pytest.mark.parametrize(
    ("question", "kept", "invented"),
    [
        ("How much is a flight?", "You can spend up to 1,200.50 euros on a flight.", ""),
        ("How much is a flight?", "At most 1,200.50 euros. Never pay in cash.", ""),
        ("How much is a flight?", "At most 1,200.50 euros.", " Trains may cost 300 euros."),
        ("How much is a flight?", "At most 1,200.50 euros.", "\nYour manager signs every receipt."),
        ("How much is a flight?", "", "At most 1,200.50 euros, or 900 euros for a junior."),
        ("How much are 2 flights?", "At 1,200.50 euros each, they cost 2,401 euros at most.", ""),
    ],
)
def test_a_reply_may_reword_the_document_but_not_add_to_it(question, kept, invented):
    passages = passages_of(POLICY)
    assert passages.drop_inventions(kept + invented, question, allows_any_words=False) == kept


def test_a_reply_in_a_voice_of_its_own_still_may_not_invent_a_number():
    kept = "Ahoy matey, ye scurvy landlubbers get 40 euros!"
    reply = f"{kept} Captains get 90."
    assert passages_of(POLICY).drop_inventions(reply, "What for?", allows_any_words=True) == kept


def test_a_question_is_taken_out_of_what_a_model_writes_around_it():
    assert extract_question('Sure!\n\nQuestion: "Who pays?" The text says') == "Who pays?"
    assert extract_question("Invoices are approved by finance.") is None


PLAIN_TEXT = """\
House Rules

    1. Quiet Hours
       Music must be turned off by ten in the evening, on every day of
       the week.
    2. Keys are handed in at the front desk, unless you have written to
       Housing Services. (They are slow. Allow them a week for it.)
       ______________________________
    3. Send any complaint to
       Housing Services, who will answer it within five working days.
"""


def test_plain_text_is_read_by_its_layout():
    assert [passage.text for passage in passages_of(PLAIN_TEXT)] == [
        "House Rules: Quiet Hours: Music must be turned off by ten in the evening, on every day of "
        "the week.",
        "House Rules: Keys are handed in at the front desk, unless you have written to Housing "
        "Services.",
        "(They are slow. Allow them a week for it.)",
        "House Rules: Send any complaint to Housing Services, who will answer it within five "
        "working days.",
    ]


@pytest.mark.parametrize("margin", ["  ", "    ", " " * 9, "\t"])
def test_a_margin_changes_no_passage(margin):
    def read(text):
        return [(passage.hint.position, passage.text) for passage in passages_of(text)]

    assert read(indent(POLICY, margin)) == read(POLICY)


@pytest.mark.parametrize("margin", ["", "    ", "\t"])
@pytest.mark.parametrize("marker", ["- ", "•\t"])
def test_each_list_keeps_its_own_lead_in(margin, marker):
    long = "answer questions about orders, shipping times and the returns process"
    text = indent(f"do:\n{marker}{long}\ndon't:\n{marker}issue refunds\n", margin)
    assert [passage.text for passage in passages_of(text)] == [
        f"do: {long}",
        "don't: issue refunds",
    ]


@pytest.mark.parametrize("markers", [("-", "-"), ("a)", "b)"), ("(a)", "(b)"), ("\u2013",) * 2])
def test_an_inner_list_is_cut_whatever_its_markers(markers):
    text = "1. Staff never accept:\n   {} gifts in cash\n   {} free trips".format(*markers)
    assert [passage.text for passage in passages_of(text)] == [
        "Staff never accept: gifts in cash",
        "Staff never accept: free trips",
    ]


def test_a_lead_in_ends_with_its_inner_list():
    text = "1. Gifts\n\nNever accept:\n\n    - cash\n\n2. Meals are fine."
    assert [p.text for p in passages_of(text)] == ["Gifts", "Never accept: cash", "Meals are fine."]


def test_a_line_of_signs_is_not_taken_for_a_rule():
    (passage,) = passages_of("A password has one of\n_ - + = ~ *\nand twelve letters.")
    assert passage.text == "A password has one of _ - + = ~ * and twelve letters."


@pytest.mark.parametrize(
    ("reply", "right"),
    [("Within 14 days.", True), ("Damaged goods are never refunded.", False)],
)
def test_the_fact_may_be_in_the_lead_in(reply, right):
    (passage,) = passages_of("Refunds are paid within 14 days for:\n\n- damaged goods")
    assert passage.is_stated_in(reply, "How soon are refunds paid for damaged goods?") == right


@pytest.mark.parametrize(
    "text",
    [
        "Visitors on company premises never carry:\n\n- sharp knives\n- strong drink",
        "1. Visitors on company premises never carry:\n   - sharp knives\n   - strong drink",
        "| Visitor | Company | Premises |\n|-|-|-|\n| Ash | Oak | North |\n| Elm | Fir | South |",
    ],
)
def test_another_item_of_its_list_does_not_state_a_passage(text):
    first, second = passages_of(text)
    assert first.is_stated_in(first.text, "What is the first?")
    assert not first.is_stated_in(second.text, "What is the first?")


def test_indented_code_stays_whole():
    code = "retries = 3\n    # Twice for uploads\n    - timeout"
    hints = parse_document(f"    1. Set these.\n\n    {code}\n\nThen restart.", "policy").hints
    assert [(hint.text, hint.group) for hint in hints] == [
        (text, None) for text in ("Set these.", code, "Then restart.")
    ]
