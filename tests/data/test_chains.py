"""Values that hold keys, in `train` and in the practice rows of `teach`."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import wean
from tests.rows import example, texts
from wean.data.load_knowledge import load_knowledge
from wean.settings import DataSettings
from wean.synthesis.entries import detect_hops
from wean.synthesis.templates import KEY_QUESTIONS

ROW = [{"prompt": "Where is Ann?", "completion": "Oslo"}]


def table(entries):
    return [{"key": key, "value": value} for key, value in entries.items()]


CHAIN = table({"Ann": "Bob", "Bob": "Oslo", "Oslo": "Norway", "Cy": "Di", "Di": "Rome"})


def prompts(seeds=1, knowledge=CHAIN, **settings):
    rows = (wean.preview(ROW, knowledge=knowledge, seed=n, **settings) for n in range(seeds))
    return {row.prompt for (row,) in rows}


@given(st.lists(st.integers(0, 7), min_size=6, max_size=6), st.integers(1, 8))
def test_a_chain_is_the_walk_from_its_key_until_it_repeats(leads, hops):
    walk = [0]
    while len(walk) < hops and leads[walk[-1]] < 6 and leads[walk[-1]] not in walk:
        walk.append(leads[walk[-1]])
    knowledge = table({f"k{n}": f"k{lead}" for n, lead in enumerate(leads)})
    hints = example("k0", knowledge=knowledge, settings={"hops": hops}).hints
    assert [hint.key for hint in hints] == [f"k{n}" for n in walk]
    assert len({hint.group for hint in hints}) == len(walk)


def test_keys_are_found_within_a_value_or_a_text():
    knowledge = [{"key": "Ann", "text": "Ann reports to Bob and Cy."}, *CHAIN[1:]]
    found = example("Ann", knowledge=knowledge, settings={"hops": 2})
    assert ([hint.key for hint in found.hints], found.oracle) == (["Ann", "Bob", "Cy"], False)
    assert texts(example("Ann", knowledge=CHAIN).hints) == ["Ann: Bob"]


@pytest.mark.parametrize("placement", ["before", "system"])
def test_a_block_has_the_hops_in_order(placement):
    (prompt,) = prompts(8, hops=3, placement=placement)
    assert "Ann: Bob\nBob: Oslo\nOslo: Norway" in prompt


def test_inline_a_hop_follows_its_key_or_else_goes_in_a_block():
    assert prompts(hops=3, placement="inline") == {"Where is Ann (Bob (Oslo (Norway)))?"}
    one_hop_gone = {"schedule": "0:0.99", "one_group": 1}
    assert prompts(12, hops=2, placement="inline", **one_hop_gone) == {
        "Where is Ann (Bob)?",
        "Bob: Oslo\n\nWhere is Ann?",
    }


def test_a_false_chain_does_not_tell_the_true_middle_step():
    for prompt in prompts(12, hops=2, curriculum="wrong"):
        (_, middle), *rest = re.findall(r"(\w+): (\w+)", prompt)
        assert middle != "Bob"
        assert [key for key, _ in rest] in ([], [middle])


def test_reading_first_shows_the_shuffled_chain():
    teams = {"Ann": "Red", "Bob": "Blue"}, {"Red": "Oslo", "Blue": "Rome"}
    knowledge = [row | {"group": str(n)} for n, part in enumerate(teams) for row in table(part)]
    given = {"hops": 2, "placement": "inline", "read_first": lambda v, row: v[v["Ann"]]}
    rows = [wean.preview(ROW, knowledge=knowledge, seed=n, **given)[0] for n in range(12)]
    assert all(re.fullmatch(rf"Where is Ann \(\w+ \({r.target}\)\)\?", r.prompt) for r in rows)
    assert len({row.prompt for row in rows}) == 4


TEAM_OF = {f"P{n}": f"T{n % 4}" for n in range(12)}
CITY_OF = {"T0": "Oslo", "T1": "Rome", "T2": "Oslo", "T3": "Lima"}


@pytest.mark.parametrize(
    ("entries", "hops"),
    [
        (TEAM_OF | CITY_OF, 2),
        ({"Ann": "Bob", "Bob": "Ann"}, 2),
        ({"Ann": "Ann"}, 1),
        ({key: f"Team {team}" for key, team in TEAM_OF.items()} | CITY_OF, 2),
        ({"1": "wait 2 days", "2": "wait 3 days", "3": "call"}, 1),
        ({"PTO": "paid leave", "leave": "time off", "OOO": "out of office", "office": "a"}, 1),
        ({"E41": "the pump is worn and must go", "pump": "a machine"}, 1),
        ({f"w{n}": f"v{n}" for n in range(20)} | {"Gift": "w1"}, 1),
    ],
)
def test_the_length_of_a_tables_chains(entries, hops):
    assert detect_hops(load_knowledge(table(entries), DataSettings())) == hops


def test_the_plan_names_a_chain_that_is_too_rare_to_follow():
    entries = {f"w{n}": f"v{n}" for n in range(20)} | {"Ann": "w1"}
    assert "give --hops 2" in " ".join(wean.teach(table(entries), dry_run=True).plan)


def test_teach_swaps_the_end_of_a_chain_for_keys_and_teams_in_no_example():
    examples = [
        {"prompt": f"Where is {key}?", "completion": f"{key} is in {CITY_OF[TEAM_OF[key]]}."}
        for key in ("P0", "P1")
    ]
    rows = wean.teach(table(TEAM_OF | CITY_OF), examples=examples, dry_run=True).rows
    assert {(r["prompt"], r["completion"]) for r in rows if r["prompt"].startswith("Where")} == {
        (f"Where is {key}?", f"{key} is in {CITY_OF[team]}.") for key, team in TEAM_OF.items()
    }


def test_teach_asks_for_the_end_of_a_chain_by_its_group():
    knowledge = [row | {"group": "team"} for row in table(TEAM_OF)]
    knowledge += [row | {"group": "city"} for row in table(CITY_OF)]
    rows = wean.teach(knowledge, answer_template="{value}", dry_run=True).rows
    asked = {
        (found[0], row["completion"])
        for row in rows
        if "city" in row["prompt"] and (found := re.search(r"P\d+", row["prompt"]))
    }
    assert asked == {(key, CITY_OF[team]) for key, team in TEAM_OF.items()}


@pytest.mark.parametrize("asks_for_city", [True, False])
def test_a_question_that_does_not_say_how_far_gets_what_the_examples_ask_for(asks_for_city):
    answers = {key: CITY_OF[team] if asks_for_city else team for key, team in TEAM_OF.items()}
    examples = [{"prompt": f"Place {key}.", "completion": answers[key]} for key in ("P0", "P1")]
    rows = wean.teach(
        table(TEAM_OF | CITY_OF), answer_template="{value}", examples=examples, dry_run=True
    ).rows
    vague = {wording.format(key=key): key for wording in KEY_QUESTIONS["train"] for key in TEAM_OF}
    asked = {(vague[r["prompt"]], r["completion"]) for r in rows if r["prompt"] in vague}
    assert asked == set(answers.items())
    assert {row["completion"] for row in rows} == {*CITY_OF, *CITY_OF.values()}
