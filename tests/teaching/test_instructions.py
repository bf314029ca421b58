"""Which text is taken as instructions, and which as facts to ask about."""

import re
from pathlib import Path

import pytest

import wean
from tests.rows import turns

FACTS = ["The shop opens at 9.", "Never leave bags at the door.", "Hats cost 12 euros each."]
PERSONA = ["You are the shop's assistant.", "Keep every reply short.", *FACTS[::2]]
ON_TOPIC = [{"prompt": f"What does hat {n} cost?"} for n in range(8)]
WORDY = [{"prompt": "Hi, we plan a long visit next month, so: " + r["prompt"]} for r in ON_TOPIC]
LEAVE = ["You are entitled to 25 days of leave.", "You must give 4 weeks of notice."]
OFF_TOPIC = [{"prompt": f"Who was king in 150{n}?"} for n in range(8)]
TABLE = [{"key": "E1", "value": "a leak"}, {"key": "E2", "value": "no power"}]


def build_log(lines, *texts):
    return {"messages": [{"role": "system", "content": "\n".join(lines)}, *turns(*texts)]}


def format_plan(lines, examples=None, **settings):
    Path("text.md").write_text("\n\n".join(lines))
    return "\n".join(wean.teach("text.md", examples=examples, dry_run=True, **settings).plan)


def extract_count(pattern, plan):
    return int(match[1]) if (match := re.search(pattern, plan)) else 0


@pytest.mark.parametrize(
    ("lines", "examples", "is_instructions", "passage_count"),
    [
        (FACTS, None, False, 3),
        (FACTS, ON_TOPIC, False, 3),
        (FACTS, WORDY, False, 3),
        (LEAVE, None, False, 2),
        ([PERSONA[0], "Please be brief.", "Use of cars is free."], None, True, 1),
        (FACTS * 40, OFF_TOPIC, True, 0),
        (PERSONA, None, True, 2),
        (["Always answer in French.", "Never use long words."], None, True, 0),
        (FACTS, [build_log(FACTS, "Hello")], True, 2),
    ],
)
def test_facts_are_asked_about_and_directives_are_not(
    lines, examples, is_instructions, passage_count
):
    plan = format_plan(lines, examples)
    assert ("text.md: taken as instructions" in plan) == is_instructions
    assert extract_count(r"each of (\d+) passage", plan) == passage_count


def test_a_document_beside_other_sources_stays_a_document():
    Path("text.md").write_text("\n\n".join(FACTS))
    assert (
        "text.md: a document"
        in wean.teach(["text.md", TABLE], examples=OFF_TOPIC, dry_run=True).plan[0]
    )


@pytest.mark.parametrize(
    ("lines", "examples", "settings", "expected_count"),
    [
        (PERSONA[:2], None, {}, 320),
        (PERSONA[:2], OFF_TOPIC[:4], {}, 316),
        (PERSONA[:2], None, {"writer": "another"}, 160),
        (PERSONA[:2], [{"prompt": "Hello", "completion": "Hi."}], {}, 159),
        (PERSONA, None, {}, 160),
        (FACTS, None, {}, 0),
    ],
)
def test_pure_imitation_gets_more_general_prompts(lines, examples, settings, expected_count):
    plan = format_plan(lines, examples, **settings)
    assert extract_count(r"replies to (\d+) built-in", plan) == expected_count


def test_a_shared_system_prompt_is_taught_beside_a_table_unless_it_is_to_stay():
    logs = [build_log(PERSONA[:2], "E1?!", "a leak")]
    for system, hint_count in ((None, 4), ("\n".join(PERSONA[:2]), 2)):
        dry_run = wean.teach(TABLE, examples=logs, system=system, dry_run=True)
        assert dry_run.hints == hint_count
        assert {"messages": turns("E2?!", "no power")} in dry_run.rows


def test_what_only_most_logs_say_stays_in_their_own_rows():
    balance = "The balance is 812 euros."
    logs = [build_log([PERSONA[0], *[balance] * (n < 6)], f"Hi {n}", "Hello.") for n in range(9)]
    dry_run = wean.teach(examples=[*logs, build_log(["Write a title."], "Hi", "Hi")], dry_run=True)
    assert dry_run.hints == 1
    prompts = {
        m["content"] for row in dry_run.rows for m in row["messages"] if m["role"] == "system"
    }
    assert balance in prompts and PERSONA[0] not in " ".join(prompts)


def test_instructions_override_the_logs(caplog):
    Path("new.txt").write_text("Speak French.")
    logs = [build_log(PERSONA[:2], "Hello", "Bonjour.")]
    dry_run = wean.teach(instructions="new.txt", examples=logs, dry_run=True)
    assert (dry_run.hints, dry_run.rows) == (1, [{"messages": turns("Hello", "Bonjour.")}])
    assert "Keep every reply short" in caplog.text
