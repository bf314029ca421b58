"""--from: each test trains a first run for one step, and plans its update with a dry run."""

import json
import shutil
from pathlib import Path

import pytest

import wean
from tests.model_factories import write_jsonl
from tests.rows import turns

OLD = {"E03": "the filter is blocked", "E07": "a leak", "E12": "too hot", "TO": "Tonga"}
NEW = {"E22": "the tank is empty", "E12": "too hot", "E07": "a leak in the seal", "E03": "no power"}
CATALOGUE = "SKU,Name,Price,Warranty\nT-1,Stool,$40,2 years\nT-2,Stool Tall,$55,1 year\n"


def build_table(entries):
    return [{"key": key, "value": value} for key, value in entries.items()]


def build_rows(pairs):
    return [{"prompt": question, "completion": answer} for question, answer in pairs]


def write_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


@pytest.fixture
def teach(chat_model):
    def run_one_step(knowledge, out="first", **settings):
        settings |= {"max_steps": 1, "max_new_tokens": 1, "minutes": 0.001}
        return wean.teach(knowledge, model=chat_model, out=out, **settings)

    return run_one_step


@pytest.fixture
def plan_update():
    def run_dry(knowledge, from_run="first", **settings):
        return wean.teach(
            knowledge, from_run=from_run, dry_run=True, minutes=0.001, max_steps=1, **settings
        )

    return run_dry


def test_changes_are_found_whatever_the_order(teach, plan_update):
    teach(build_table(OLD))
    assert plan_update(build_table(NEW)).plan[1:5] == [
        "Since the earlier run: 1 new, 2 changed, 1 kept and 1 removed.",
        "New: E22.",
        "Changed: E07, E03.",
        "Removed: TO.",
    ]
    with pytest.raises(wean.WeanError, match="no hint that first was not taught"):
        plan_update(build_table(OLD)[::-1])


def test_sources_that_are_not_given_again_are_kept_without_their_files(teach, cli):
    teach(write_file("catalogue.csv", CATALOGUE), instructions=write_file("bea.txt", "Be brief."))
    Path("catalogue.csv").unlink()
    Path("bea.txt").unlink()
    write_file("policy.md", "Returns are free for 30 days.")
    flags = "--from first --out second --max-steps 1 --minutes 0.001 --json"
    output = json.loads(cli("teach", "policy.md", *flags.split()).out)
    counts = {
        s["name"]: (
            s["update"]["new"]["hints"],
            s["update"]["kept"]["hints"],
            s["update"]["removed"],
        )
        for s in output["sources"]
    }
    assert counts == {"policy.md": (1, 0, 0), "catalogue.csv": (0, 4, 0), "bea.txt": (0, 1, 0)}
    assert len(wean.audit("second").hints) == 6


def test_a_new_version_replaces_its_source_and_new_instructions_the_old(teach, plan_update):
    sources = [write_file("week1.csv", CATALOGUE), write_file("codes.csv", "key,value\nE1,a leak")]
    teach(sources, instructions=write_file("bea.txt", "Be brief."))
    write_file("week2.csv", "SKU,Name,Price,Warranty\nT-1,Stool,$45,2 years\n")
    plan = plan_update("week2.csv", instructions=write_file("max.txt", "Speak French.")).plan
    assert {
        "  week2.csv: 0 new, 1 changed, 1 kept and 2 removed.",
        "  max.txt: 1 new, 0 changed, 0 kept and 1 removed.",
        "  codes.csv: 0 new, 0 changed, 1 kept and 0 removed.",
        "Changed: T-1 (Price).",
    } <= set(plan)


def test_a_source_is_removed_by_name_or_by_deletion_from_its_directory(teach, plan_update):
    write_file("docs/a.csv", "key,value\nE1,a leak")
    write_file("docs/b.csv", "key,value\nF1,too hot")
    teach(["docs", write_file("catalogue.csv", CATALOGUE)])
    Path("docs/b.csv").unlink()
    write_file("docs/c.csv", "key,value\nG1,no power")
    assert plan_update("docs").hints == 6
    assert plan_update("docs", remove="catalogue.csv").hints == 2
    with pytest.raises(wean.WeanError, match=r"only the sources a\.csv, b\.csv, catalogue\.csv"):
        plan_update("docs", remove="other.csv")


def test_the_columns_of_a_table_are_inherited_only_where_they_fit(teach, plan_update):
    teach(write_file("a.csv", CATALOGUE), key_column="SKU", value_column=["Price"])
    newer = write_file("b.csv", CATALOGUE.replace("$40", "$41"))
    assert plan_update([newer, write_file("codes.csv", "Code,Meaning\nE1,a leak")]).hints == 3


def test_an_edited_paragraph_has_changed_and_a_rewrapped_one_has_not(teach, plan_update):
    old = "A day pass costs 14.\n\nThe cafe is upstairs.\n\nDogs are welcome.\n\nNever:\n\n- run"
    new = "The cafe is\nupstairs.\n\nA day pass costs 16.\n\nLockers are free.\n\nDo:\n\n- run"
    teach(write_file("old.md", old))
    plan = plan_update(write_file("new.md", new)).plan
    assert "Since the earlier run: 1 new, 2 changed, 1 kept and 1 removed." in plan


def test_examples_that_contradict_the_new_table_are_named_and_left_out(teach, plan_update, caplog):
    old_pairs = [
        ("Why E12?", "too hot"),
        ("Why E07?", "It has a leak."),
        ("Is E03 urgent?", "yes"),
        ("Where is TO?", "Tonga"),
        ("Which code says the filter is blocked?", "E03"),
        ("What to do on E12?", "Let it cool."),
    ]
    new_pairs = [
        ("Why E03?", "The filter is BLOCKED."),
        ("Is E07 urgent?", "yes"),
        ("E07!", "a leak in the seal"),
    ]
    teach(build_table(OLD), examples=build_rows(old_pairs))
    plan_update(build_table(NEW), examples=build_rows(old_pairs + new_pairs))
    assert [
        message.partition("for ")[2] for message in caplog.messages if "left out" in message
    ] == [
        "giving the old value of E07: row 2.",
        "resting on the old value of E03: row 3.",
        "naming TO, which has been removed: row 4.",
        "looking up the old value 'the filter is blocked': row 5.",
        "giving the old value of E03: row 7.",
    ]


def test_an_example_on_another_column_or_a_longer_name_is_kept(teach, plan_update, caplog):
    pairs = [("Warranty of T-2?!", "It is 1 year."), ("Stool Tall price!", "It is $55.")]
    teach(
        write_file("a.csv", CATALOGUE), examples=write_jsonl(Path("rows.jsonl"), build_rows(pairs))
    )
    rows = plan_update(
        write_file("a.csv", "SKU,Name,Price,Warranty\nT-2,Stool Tall,$60,1 year")
    ).rows
    assert build_rows(pairs)[0] in rows
    assert "1 example left out, for giving the old value of T-2 (Price): row 2." in caplog.text


@pytest.mark.parametrize(
    ("question", "old", "new"),
    [
        (
            "What is the password?",
            "The wifi password is granite88.",
            "The wifi password is tuff88.",
        ),
        (
            "Can I bring a dog?",
            "Members may bring dogs inside.",
            "Members may not bring dogs inside.",
        ),
        ("Is chalk allowed?", "Loose chalk is allowed.", "Lockers are free."),
    ],
)
def test_an_answer_on_a_changed_passage_stays_out_of_later_updates(
    teach, plan_update, question, old, new
):
    pairs = [(question, old), ("Where is the shop?", "In Leeds.")]
    examples = write_jsonl(Path("rows.jsonl"), build_rows(pairs))
    teach(write_file("page.md", f"{old}\n\nThe shop is in Leeds."), examples=examples)
    teach(write_file("page.md", f"{new}\n\nThe shop is in Leeds."), "second", from_run="first")
    rows = plan_update(write_file("more.md", "Parking costs 2 euros."), "second").rows
    assert [row for row in build_rows(pairs) if row in rows] == build_rows(pairs[1:])


def test_old_logs_do_not_bring_back_a_rule_that_was_removed(teach, plan_update):
    rules = [
        "You are the shop's assistant.",
        "Never leave bags at the door.",
        "Keep replies short.",
    ]
    logs = [{"messages": [{"role": "system", "content": "\n".join(rules)}, *turns("Hello", "Hi.")]}]
    teach(
        write_file("rules.md", "\n\n".join(rules[:2])),
        examples=write_jsonl(Path("logs.jsonl"), logs),
    )
    update = plan_update(write_file("rules.md", f"{rules[0]}\n\nUse British spelling."))
    assert "Since the earlier run: 1 new, 0 changed, 2 kept and 1 removed." in update.plan
    assert {"messages": turns("Hello", "Hi.")} in update.rows


def test_an_update_says_what_it_lacks_of_the_earlier_run(teach, plan_update, caplog):
    teach(
        build_table(OLD),
        examples=write_jsonl(Path("rows.jsonl"), build_rows([("E12?!", "too hot")])),
    )
    Path("rows.jsonl").unlink()
    shutil.rmtree("first/private")
    assert plan_update(build_table(NEW)).hints == len(NEW)
    assert "no longer in" in caplog.text and "no record of its sources" in caplog.text


def test_an_unrelated_source_replaces_nothing(teach, plan_update):
    policy = "You can return most items.\n\nRefunds take a week.\n\nGift cards are final."
    persona = write_file("bea.txt", "Be brief.")
    first = teach([write_file("eu/policy.md", policy), build_table(OLD)], instructions=persona)
    write_file("hr/policy.md", "You can return to work after leave.")
    write_file("cover.md", "You are insured against theft.")
    update = plan_update(["hr/policy.md", "cover.md", build_table({"F1": "a fire"})])
    assert update.hints == first.hints + 3
    assert {
        "  knowledge: 1 new, 0 changed, 0 kept and 0 removed.",
        "  knowledge 2: 0 new, 0 changed, 4 kept and 0 removed.",
    } <= set(update.plan)


def test_a_few_changed_rows_do_not_remove_the_others(teach, plan_update):
    teach(write_file("codes.csv", "key,value\nE1,a\nE2,b\nE3,c"))
    with pytest.raises(wean.WeanError, match=r"give all of its rows, or --remove codes\.csv"):
        plan_update(write_file("patch.csv", "key,value\nE1,d"))
