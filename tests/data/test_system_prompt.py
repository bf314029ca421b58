from pathlib import Path

import pytest

import wean

POLICY = "# Returns\n\n1. Keep the receipt.\n2. Shoes can be returned for 30 days. Hats cannot.\n"
BARE = "user: Can I return a hat?\nassistant: "
TABLE = [{"key": "E03", "value": "the filter is blocked"}, {"key": "E07", "value": "a leak"}]


def logs(system, question="Can I return a hat?"):
    turns = [("user", question), ("assistant", "No.")]
    return [
        {"messages": [{"role": r, "content": c} for r, c in [("system", system(n)), *turns]]}
        for n in range(4)
    ]


def prompts(rows, **settings):
    """At the start of training and at its end."""
    return [wean.preview(rows, progress=at, held_out=0, **settings)[0].prompt for at in (0, 1)]


@pytest.mark.parametrize(
    "written",
    [POLICY, POLICY.replace("\n", "\r\n"), " ".join(POLICY.upper().replace("#", "").split())],
    ids=["pasted", "crlf", "on one line"],
)
def test_a_document_in_the_system_prompt_is_shown_once_and_then_goes(written, caplog):
    Path("policy.md").write_text(POLICY)
    rows = logs(lambda n: f"You are a clerk.\n{written}\nThe customer is number {n}.")
    first, last = prompts(rows, knowledge="policy.md")
    assert (first.lower().count("30 days"), last.lower().count("30 days")) == (2, 1)
    assert "Give --wean-system" in caplog.text

    first, last = prompts(rows, knowledge="policy.md", wean_system=True)
    assert (first.lower().count("30 days"), first.count("You are a clerk.")) == (1, 1)
    assert last == f"system: The customer is number 0.\n{BARE}"


def test_with_no_knowledge_file_the_system_prompt_is_shown_as_it_was_written():
    rows = logs(lambda n: "You are a clerk.\n\n" + POLICY.strip())
    as_logged = prompts(rows)[0]
    assert prompts(rows, wean_system=True, placement="system") == [as_logged, BARE]


def test_a_table_in_the_system_prompt_leaves_a_row_the_entries_that_it_asks_for():
    rows = logs(lambda n: "E03 means the filter is blocked.\nE07 means a leak.", "What is E07?")
    first, last = prompts(rows, knowledge=TABLE, wean_system=True)
    assert first == "user: E07: a leak\n\nWhat is E07?\nassistant: "
    assert last == "user: What is E07?\nassistant: "


def test_a_system_prompt_on_something_else_is_left_without_a_word(caplog):
    Path("policy.md").write_text(POLICY)
    assert (
        "You are a clerk." in prompts(logs(lambda n: "You are a clerk."), knowledge="policy.md")[1]
    )
    assert "--wean-system" not in caplog.text


def test_an_older_version_of_a_rule_is_named_and_not_taught(caplog):
    Path("policy.md").write_text(POLICY.replace("30", "14"))
    first, _ = prompts(logs(lambda n: POLICY), knowledge="policy.md", wean_system=True)
    assert ("14 days" in first, "30 days" in first) == (True, False)
    assert "30 days" in caplog.text
