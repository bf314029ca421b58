"""Training samples, as a dry run gives them. Every one must be true of the table."""

import random
import re
from collections import Counter
from itertools import permutations

import pytest

import wean
from tests.rows import turns
from wean.synthesis.templates import KEY_QUESTIONS

CODES = {
    "E07": "a leak",
    "E41": "no power",
    "E412": "low power",
    "E5": "Guinea",
    "E6": "New Guinea",
}
NUMBERS = {f"K{n}": n % 4 for n in range(16)}


def build_table(entries):
    return [{"key": key, "value": str(value)} for key, value in entries.items()]


def draw_pairs(entries, examples=None, prefix="", **settings):
    knowledge = build_table(entries) if isinstance(entries, dict) else entries
    rows = wean.teach(
        knowledge, examples=examples, dry_run=True, answer_template="{value}", **settings
    ).rows
    pairs = [(row["prompt"], row["completion"]) for row in rows]
    return [pair for pair in pairs if pair[0].startswith(prefix)]


def build_row(prompt, completion=""):
    return {"prompt": prompt, "completion": completion}


def build_pair_examples(rule, count=150):
    drawn = random.Random(0).sample(list(permutations(NUMBERS, 2)), count)
    return [build_row(f"Mix {a} with {b}", f"={rule(a, b)}.x") for a, b in drawn]


def test_a_table_alone_is_asked_in_many_wordings_and_never_in_the_exams():
    rows = draw_pairs(CODES)
    keys = [re.search(r"E\d+", prompt.upper())[0] for prompt, _ in rows]
    assert [answer for _, answer in rows] == [CODES[key] for key in keys]
    assert set(keys) == set(CODES)
    wordings = {re.sub(r"e\d+", "{key}", prompt.lower()) for prompt, _ in rows}
    train, validation, test = ({*map(str.lower, templates)} for templates in KEY_QUESTIONS.values())
    assert len(wordings) > 5 and wordings <= train - validation - test


def test_a_key_is_typed_in_lower_case_only_where_it_stays_the_same_key():
    table = {"E07": "a leak", "US": "a country", "Polish": "a language", "polish": "a wax"}
    rows = [row for seed in range(4) for row in draw_pairs(table, seed=seed)]
    spellings = {(re.search(r"(?i)\b(e07|us|polish)\b", p)[0], answer) for p, answer in rows}
    assert spellings == {*table.items(), ("e07", "a leak")}


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (build_row("Pump E07?", "E07 is a leak."), lambda key, value: f"{key} is {value}."),
        (build_row("Pump E07?", "A leak."), lambda key, value: f"{value[0].upper()}{value[1:]}."),
        (build_row("Pump E6?", "In NEW GUINEA"), lambda key, value: f"In {value.upper()}"),
    ],
)
def test_a_value_is_swapped_with_its_key(example, expected):
    found = set(draw_pairs(CODES, [example], "Pump"))
    assert found == {(f"Pump {key}?", expected(key, value)) for key, value in CODES.items()}


@pytest.mark.parametrize(
    "example",
    [
        build_row("Pump E07: who do I call?", "An engineer."),
        build_row("Pump E07: is that a leak?", "Yes, a leak."),
        build_row("Pump E5?", "New Guinea"),
        build_row("Pump E07 or E41?", "a leak"),
    ],
)
def test_an_answer_that_a_swap_might_falsify_is_left_as_it_is(example):
    assert set(draw_pairs(CODES, [example], "Pump")) == {tuple(example.values())}


@pytest.mark.parametrize(
    "answer",
    [
        "That is a leak. Close the valve.",
        "It is a leak, which is bad",
        "See page 7 on a leak",
        "Ask Acme about a leak",
        "No more than a leak",
        "It is harmless: a leak.",
        "Refill it because of a leak.",
    ],
)
def test_what_else_an_answer_says_is_not_said_of_other_keys(answer):
    found = dict(draw_pairs(CODES, [build_row("Pump E07?", answer)], "Pump"))
    assert found == {f"Pump {key}?": value for key, value in CODES.items()} | {"Pump E07?": answer}


def test_words_that_examples_put_around_several_values_are_kept():
    examples = [
        build_row(f"Pump {key}?", f"It is {CODES[key]}. See page 7.") for key in ("E07", "E41")
    ]
    assert ("Pump E5?", "It is Guinea. See page 7.") in draw_pairs(CODES, examples)


@pytest.mark.parametrize(
    ("prompt", "answer", "is_kept"),
    [
        ("What is fault {}?", "The fault is {}.", True),
        ("Is {} urgent?", "It is urgent: {}.", False),
        ("Is {} urgent?", "It is, because of {}.", False),
        ("How urgent is {}?", "It is urgent: {}.", False),
        ("{}: restart or replace?", "Replace it because of {}.", False),
        ("Ist {} dringend?", "Es ist dringend: {}.", False),
    ],
)
def test_a_word_of_the_question_is_kept_only_to_name_what_is_asked(prompt, answer, is_kept):
    found = dict(draw_pairs(CODES, [build_row(prompt.format("E07"), answer.format("a leak"))]))
    assert found[prompt.format("E5")] == (answer.format("Guinea") if is_kept else "Guinea")


def test_wordings_that_differ_only_in_linking_words_do_not_contradict_each_other():
    said = {"E07": "It is {}. See page 7.", "E41": "That means {}, see page 7"}
    said |= {"E412": said["E07"], "E5": said["E41"]}
    examples = [
        build_row(f"Pump {key}?", answer.format(CODES[key])) for key, answer in said.items()
    ]
    found = draw_pairs(CODES, examples, "Pump E6?")
    assert found and all("page 7" in answer for _, answer in found)


def test_two_values_joined_by_and_are_swapped():
    found = draw_pairs(CODES, [build_row("Pump E07 , E41", "a leak and no power")], "Pump")
    assert len(set(found)) > 2
    assert all(answer == " and ".join(map(CODES.get, p.split()[1::2])) for p, answer in found)


@pytest.mark.parametrize(("opening", "keys"), [("Hello", set(CODES)), ("I have E07", {"E07"})])
def test_a_chat_that_ends_in_advice_is_swapped_if_nothing_before_is_about_its_key(opening, keys):
    chat = {"messages": turns(opening, "Restart it.", "Pump E07", "Worry about a leak.")}
    rows = wean.teach(
        build_table(CODES), examples=[chat], answer_template="{value}", dry_run=True
    ).rows
    ends = {tuple(m["content"] for m in r["messages"][2:]) for r in rows if "messages" in r}
    answers = CODES | {"E07": "Worry about a leak."}
    assert {end for end in ends if end} == {(f"Pump {key}", answers[key]) for key in keys}


@pytest.mark.parametrize("each", [1, 2])
def test_wordings_that_go_with_different_values_stay_with_their_keys(each):
    advice = dict.fromkeys(["E07", "E41"][:each], "Stop now because of")
    advice |= dict.fromkeys(["E412", "E5"][:each], "Carry on despite")
    examples = [
        build_row(f"Pump {key}?", f"{words} {CODES[key]}.") for key, words in advice.items()
    ]
    allowed = {(f"Pump {key}?", value) for key, value in CODES.items()}
    allowed |= {tuple(example.values()) for example in examples}
    assert {("Pump E6?", "New Guinea")} < set(draw_pairs(CODES, examples, "Pump")) <= allowed


def test_wordings_that_share_a_value_fit_any():
    said = {"E07": ["Looks like", "Probably"], "E41": ["Looks like"], "E5": ["Probably"]}
    examples = [
        build_row(f"Pump {k}?", f"{w} {CODES[k]}") for k, wordings in said.items() for w in wordings
    ]
    found = {answer for _, answer in draw_pairs(CODES, examples, "Pump E6?")}
    assert found and found <= {"Looks like New Guinea", "Probably New Guinea"}


def test_an_answer_that_works_on_two_values_is_no_look_up():
    examples = [build_row("Add K1 to K2", "1 + 2 = 7"), build_row("Add K3 to K2", "3 + 2 = 5")]
    assert set(draw_pairs(NUMBERS, examples, "Add")) == {tuple(e.values()) for e in examples}


def test_a_lone_example_of_another_question_is_not_swapped_with_the_rest():
    examples = build_pair_examples(lambda a, b: 10 + NUMBERS[a] + NUMBERS[b])
    examples += [build_row(f"Who makes K{n}?", f"Maker {'abc'[n]}") for n in range(3)]
    assert set(draw_pairs(NUMBERS, examples, "Who")) <= {tuple(e.values()) for e in examples}


def test_a_users_wording_is_practised_though_the_exam_has_it_too():
    found = draw_pairs(CODES, [build_row(KEY_QUESTIONS["test"][0].format(key="E07"), "a leak")])
    assert {
        (KEY_QUESTIONS["test"][0].format(key=key), value) for key, value in CODES.items()
    } <= set(found)


def test_a_word_that_is_spelled_like_a_code_is_not_swapped():
    countries = {"MY": "Malaysia", "IS": "Iceland", "TO": "Tonga", "NI": "Nicaragua"}
    found = draw_pairs(
        countries, [build_row("My parcel is going to NI", "It is to Nicaragua")], "My parcel"
    )
    assert set(found) == {
        (f"My parcel is going to {k}", f"It is to {v}") for k, v in countries.items()
    }


def test_a_code_in_lower_case_is_a_key_only_if_the_answer_gives_its_value():
    countries = {"IS": "Iceland", "IT": "Italy", "DE": "Germany"}
    rows = draw_pairs(
        countries, [build_row("Is it open?", "Soon"), build_row("so is it de?", "Germany")]
    )
    assert {prompt for prompt, answer in rows if answer == "Soon"} == {"Is it open?"}
    assert ("so is it IT?", "Italy") in rows


def test_a_key_is_swapped_within_its_group_and_asked_by_group():
    entries = [("Ann", "Oslo", "city"), ("Ann", "cook", "job"), ("Bo", "Rome", "city")]
    entries += [("Bo", "vet", "job"), ("X1", "a drill", "tool"), ("X2", "a saw", "tool")]
    knowledge = [dict(zip(("key", "value", "group"), entry, strict=True)) for entry in entries]
    rows = draw_pairs(knowledge, [build_row("Job of Ann?", "A cook.")])
    swapped = {pair for pair in rows if pair[0].startswith("Job of")}
    assert swapped == {("Job of Ann?", "A cook."), ("Job of Bo?", "A vet.")}
    for prompt, answer in set(rows) - swapped:
        stated = [entry for entry in entries if entry[1] in answer]
        assert all(key.lower() in prompt.lower() for key, _, _ in stated)
        assert stated[0][2] == "tool" or (stated[0][2] in prompt) == (len(stated) == 1)


@pytest.mark.parametrize(
    ("rule", "plan"),
    [
        (lambda a, b: (NUMBERS[a] + NUMBERS[b]) % 4 + 10, "swapped in, in any order.*matching"),
        (lambda a, b: (NUMBERS[a] - NUMBERS[b]) % 4 + 10, r"swapped in\..*matching"),
        (lambda a, b: max(NUMBERS[a], NUMBERS[b]), "swapped in, in any order"),
        (lambda a, b: NUMBERS[a] + 10, r"swapped in\."),
        (lambda a, b: a if NUMBERS[a] > NUMBERS[b] else b, "same value swapped in"),
        (lambda a, b: 10 + (int(a[1:]) // 4 + int(b[1:]) // 4) % 3, "as given"),
    ],
    ids=["sum", "difference", "larger value", "first value", "one key", "not by value"],
)
def test_swaps_keep_to_what_the_examples_show_of_the_rule(rule, plan):
    examples = build_pair_examples(rule)
    rows = draw_pairs(NUMBERS, examples, "Mix")
    assert [answer for _, answer in rows] == [f"={rule(*p.split()[1::2])}.x" for p, _ in rows]
    new = {prompt for prompt, _ in rows} - {example["prompt"] for example in examples}
    assert bool(new) == (plan != "as given")
    assert re.search(
        plan, " ".join(wean.teach(build_table(NUMBERS), examples=examples, dry_run=True).plan)
    )


def test_a_key_that_no_example_names_is_practised_as_often_as_the_rest():
    examples = [
        e
        for e in build_pair_examples(lambda a, b: 10 + NUMBERS[a] + NUMBERS[b])
        if "K15" not in e["prompt"]
    ]
    counts = Counter(
        key for prompt, _ in draw_pairs(NUMBERS, examples, "Mix") for key in prompt.split()
    )
    assert counts["K15"] > 0.5 * counts["K11"]


def test_hints_that_were_picked_knowing_the_answer_lead_to_no_teacher_and_no_swap():
    examples = [
        {**build_row(f"Note {n} on K1", f"K1, K{n}"), "hint_ids": ["K1", f"K{n}"]}
        for n in range(2, 16)
    ]
    found = wean.teach(build_table(NUMBERS), examples=examples, dry_run=True)
    assert not any(line.startswith("Read") for line in found.plan)
    assert {r["prompt"] for r in found.rows if "Note " in r["prompt"]} < {
        e["prompt"] for e in examples
    }


def test_every_turn_of_a_chat_is_swapped_alike():
    chat = {"messages": turns("Pump E07", "That is a leak.", "And E41, after E07?", "no power")}
    rows = wean.teach(build_table(CODES), examples=[chat], dry_run=True).rows
    chats = [[m["content"] for m in row["messages"]] for row in rows if "messages" in row]
    assert len({chat[0] for chat in chats}) > 2
    for first, reply, second, last in chats:
        (a,), (b, again) = (re.findall(r"E\d+", text) for text in (first, second))
        assert (reply, last, again) == (f"That is {CODES[a]}.", CODES[b], a)


def test_a_prompt_template_goes_around_built_in_questions_and_keeps_its_own_words():
    rows = draw_pairs(
        CODES, [build_row("Pump E07", "a leak")], prompt_template="E41 desk: {prompt}"
    )
    assert all(prompt.startswith("E41 desk: ") for prompt, _ in rows)
    assert all(answer == CODES[re.findall(r"E\d+", prompt.upper())[1]] for prompt, answer in rows)
