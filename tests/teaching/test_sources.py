"""Tables, FAQs, documents and directories as people have them, read by a dry run."""

import json
import re
from pathlib import Path

import openpyxl
import pandas
import pytest

import wean

HEADER = ["SKU", "Product name", "Price", "Stock status"]
PRODUCTS = [
    ["T-101", "Birch Stool", "$40.00", "In stock"],
    ["T-102", "Birch Stool Tall", "$55.50", "Sold out"],
    ["T-230", "Elm Bench", "$120.00", "In stock"],
    ["T-310", "Oak Shelf", "$40.00", ""],
]
CELLS = {
    (sku, column.lower(), value)
    for sku, _, *values in PRODUCTS
    for column, value in zip(HEADER[2:], values, strict=True)
    if value
}
SKU_BY_NAME = {name: sku for sku, name, *_ in PRODUCTS} | {row[0]: row[0] for row in PRODUCTS}
FAQ = [["Question", "Answer"], ["Do you deliver?", "Yes, on Fridays."], ["Can I pay cash?", "No."]]


def write_csv(name, rows):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows))
    return name


def write_workbook(name, *sheets):
    workbook = openpyxl.Workbook()
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet() if index else workbook.active
        for row in rows:
            sheet.append(row)
    workbook.save(name)
    return name


def run_dry(knowledge, **settings):
    return wean.teach(knowledge, dry_run=True, **settings)


def list_answers(dry_run):
    return {row["completion"] for row in dry_run.rows}


def extract_cells(dry_run):
    """Return the (SKU, column, value) of each sample that states one cell."""
    matches = (re.fullmatch(r"(.+), ([a-z ]+): ([^;]+)", text) for text in list_answers(dry_run))
    cells = {(SKU_BY_NAME[match[1]], match[2], match[3]) for match in matches if match}
    return {cell for cell in cells if cell[1] != "product name"}


@pytest.fixture
def catalogue():
    return write_csv("catalogue.csv", [HEADER, *PRODUCTS])


def test_every_column_is_taught_and_an_empty_cell_is_no_fact(catalogue):
    dry_run = run_dry(catalogue)
    assert dry_run.hints == len(CELLS) == 7
    assert extract_cells(dry_run) == CELLS
    assert "Key: SKU. Aliases: Product name. Taught: Price, Stock status." in dry_run.plan[0]


def test_an_entry_is_asked_for_by_key_and_by_name_and_each_gives_the_other(catalogue):
    rows = [row for seed in range(4) for row in run_dry(catalogue, seed=seed).rows]
    for name in ("T-230", "Elm Bench"):
        prompts = [r["prompt"] for r in rows if r["completion"] == f"{name}, price: $120.00"]
        assert prompts and all(name.lower() in p.lower() and "price" in p for p in prompts)
    answers = {row["completion"] for row in rows}
    assert {"Elm Bench, SKU: T-230", "T-230, product name: Elm Bench"} <= answers
    assert "Birch Stool Tall, SKU: T-102; price: $55.50; stock status: Sold out" in answers


def test_value_column_may_be_repeated(cli):
    write_csv("wide.csv", [[*HEADER, "Cost"], *([*row, "$1"] for row in PRODUCTS)])
    flags = ["--value-column", "Price", "--value-column", "stock status"]
    output = json.loads(cli("teach", "wide.csv", *flags, "--dry-run", "--json").out)
    assert output["hints"] == len(CELLS)
    assert "Not taught: Cost." in output["plan"][0]
    assert not any(row["completion"][-2:] == "$1" for row in output["rows"])


def test_a_value_column_keeps_the_other_columns_out():
    rows = [{"key": "E1", "value": "a leak", "name": "Pump", "note": "secret"}]
    assert list_answers(run_dry(rows)) == {"E1: a leak"}


def test_the_key_column_is_no_value_column(catalogue):
    with pytest.raises(wean.WeanError, match="both name 'SKU'"):
        run_dry(catalogue, key_column="SKU", value_column="sku")


def test_a_name_is_the_value_where_there_is_no_other():
    write_csv("countries.csv", [["Code", "Name"], ["FR", "France"], ["PE", "Peru"]])
    assert list_answers(run_dry("countries.csv")) == {"FR: France", "PE: Peru"}


def test_the_name_of_something_else_is_no_alias():
    rows = [["Code", "Supplier name", "Price"], ["A1", "Acme", "5"], ["A2", "Bolt", "6"]]
    assert "Taught: Supplier name, Price." in run_dry(write_csv("parts.csv", rows)).plan[0]


@pytest.mark.parametrize("write", [write_csv, write_workbook])
def test_a_file_with_no_header_loses_no_row(write):
    rows = [["H101", "Door open"], ["H102", "Door shorted"], ["H210", "Motor overcurrent"]]
    name = write("codes.csv" if write is write_csv else "codes.xlsx", rows)
    assert list_answers(run_dry(name)) == {f"{key}: {value}" for key, value in rows}


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([["France", "Paris"], ["Peru", "Lima"]], {}, "France, Paris.* is a header"),
        ([["Tea", "free"], ["Coffee", "2.50"], ["Juice", "3.00"]], {}, "add a header"),
        (PRODUCTS[:3], {}, "add a header"),
        ([["H1", "Door"], ["H2", "Motor"]], {"key_column": "H1"}, "There is no header"),
    ],
)
def test_a_first_row_that_may_be_an_entry_is_never_dropped(rows, settings, message):
    with pytest.raises(wean.WeanError, match=message):
        run_dry(write_csv("table.csv", rows), **settings)


@pytest.mark.parametrize(
    "total_row",
    [
        ["Total", None, "$255.50", None],
        [None, "Grand total", "=SUM(C2:C5)", None],
        [None, None, 255.5, None],
    ],
)
def test_a_total_row_is_no_entry(total_row):
    dry_run = run_dry(write_workbook("catalogue.xlsx", [HEADER, *PRODUCTS, total_row]))
    assert (dry_run.hints, extract_cells(dry_run)) == (len(CELLS), CELLS)
    assert "Left out 1 total row: '" in dry_run.plan[0]


@pytest.mark.parametrize(
    ("last_rows", "entry_count"),
    [
        ([["Total", "1,030"]], 2),
        ([["Total", "500"]], 3),
        ([["Total items", "1,030"]], 2),
        ([["Subtotal", "1,030"], ["Total", "1,236"]], 2),
        ([["Total Care Paste", "4.20", ""]], 3),
        ([["Total", "7", "excl. VAT"]], 2),
        ([["Gesamtsumme", "", "69,97"]], 2),
    ],
)
def test_a_row_named_total_is_an_entry_unless_it_is_bare_or_adds_up(last_rows, entry_count):
    rows = [["Item", "Count", "Notes"], ["Nuts", "1,000", ""], ["Bolts", "30", ""]]
    rows = [row[: len(last_rows[0])] for row in rows]
    assert run_dry(write_csv("counts.csv", [*rows, *last_rows])).hints == entry_count


@pytest.mark.parametrize(
    ("text", "settings", "expected_answer"),
    [
        (",Price,Stock\nKettle,10,3\nMug,5,8", {}, "Mug, stock: 8"),
        (",Code,Meaning\n0,E1,Door open\n1,E2,Too hot", {}, "E2: Too hot"),
        ("Price list,January 2027\n\nSKU,Price\nA1,10\nA2,5", {}, "A2: 5"),
        ("Region,2024\nNorth,120\nSouth,95", {"key_column": "Region"}, "South: 95"),
        ("Dish,Vegan,Spicy\nDal,yes,yes\nPie,no,no\nStew,no,no\nSoup,yes,no", {}, "Pie, vegan: no"),
        ("Price,SKU,Stock\n5,A1,3\n5,A2,4\n6,A3,9\n7,A4,1", {}, "A2, price: 5"),
        ("Code,Text,Severity\nE1,Door open,low\nE2,Too hot,high", {}, "E2, text: Too hot"),
        ("Song,Key,BPM\nOne,C,90\nTwo,C,120", {}, "Two, key: C"),
        ("Employee,Title,Phone\nAnn,Cook,104\nBo,Vet,105", {}, "Ann, title: Cook"),
        ("Category,SKU,Price\nMugs,A1,5\nPans,A2,9", {}, "A2, category: Pans"),
        ("Part,Q,A\nBolt,30,9\nNut,31,8", {}, "Nut, A: 8"),
        ("Name,Group,Phone\nAnn,Sales,101\nCy,IT,103", {"value_column": "Phone"}, "Cy: 103"),
        ("Id,Title,Body,Tag\nq1,How do I pay?,By card or cash.,x", {}, "By card or cash."),
        ("Question,Short answer,Topic\nHow do I pay,By bank card.,Money", {}, "By bank card."),
    ],
)
def test_a_layout_is_read_as_its_author_meant(text, settings, expected_answer):
    Path("table.csv").write_text(text)
    assert expected_answer in list_answers(run_dry("table.csv", **settings))


def test_a_data_frame_keeps_its_named_index_and_skips_missing_dates():
    dates = pandas.to_datetime(["2027-01-08", None])
    frame = pandas.DataFrame({"name": ["Ann", "Bo"], "city": ["Oslo", "Rome"], "joined": dates})
    dry_run = run_dry(frame.set_index("name"))
    assert dry_run.hints == 3 and "Bo: Rome" not in list_answers(dry_run)
    assert "Bo, city: Rome" in list_answers(dry_run)


def test_a_second_table_in_one_file_is_refused():
    rows = [["SKU", "Price"], ["A1", "10"], ["A2", "5"], [], ["Name", "City"], ["Ann", "Leeds"]]
    with pytest.raises(wean.WeanError, match="row 3 looks like the header of a second table"):
        run_dry(write_csv("table.csv", rows))


def test_a_name_of_two_entries_is_no_alias(caplog):
    first, second = ([["SKU", "Name", "Price"], [sku, "Aurora", "5"]] for sku in ("A-1", "B-1"))
    dry_run = run_dry([write_csv("a.csv", first), write_csv("b.csv", second)])
    assert not any("Aurora" in row["prompt"] for row in dry_run.rows)
    assert "Several entries are named 'aurora'" in caplog.text


def test_a_chain_does_not_give_its_first_key_the_last_value():
    rows = [
        ["SKU", "Price", "Goes with"],
        ["A1", "$10", "A2"],
        ["A2", "$5", "A3"],
        ["A3", "$7", ""],
    ]
    answers = list_answers(run_dry(write_csv("table.csv", rows)))
    assert {
        answer for answer in answers if answer.startswith("A1, price") and ";" not in answer
    } == {"A1, price: $10"}


def test_a_question_on_a_policy_may_name_a_product(catalogue, caplog):
    Path("policy.md").write_text("Returns are free within 30 days of delivery.")
    questions = [{"prompt": "Are returns of the Elm Bench free?"}]
    plan = run_dry([catalogue, "policy.md"], examples=questions).plan
    assert "Write: answers to 1 question of yours." in plan
    run_dry("policy.md")
    assert "no effect" not in caplog.text


def test_a_second_sheet_is_not_dropped_in_silence():
    with pytest.raises(wean.WeanError, match="on each of the sheets"):
        run_dry(write_workbook("two.xlsx", [HEADER, *PRODUCTS[:2]], [HEADER, *PRODUCTS[2:]]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, *PRODUCTS, ["T-101", "Ash Chair", "$9", ""]], "'T-101' in several rows"),
        (
            [["Row", *HEADER], *([n + 1, *row] for n, row in enumerate(PRODUCTS))],
            "numbers the rows",
        ),
        ([["Type", "Price"], ["a", "$1"], ["a", "$2"], ["a", "$3"]], "'a' in several rows"),
        (
            [["Type", "Status"], ["a", "x"], ["a", "y"], ["b", "x"], ["b", "y"]],
            "'a' in several rows",
        ),
        ([["Code", "Meaning"], ["E1", "a"], ["E1", "b"], ["E2", "c"], ["E2", "d"]], "several rows"),
    ],
)
def test_an_ambiguous_key_is_refused_with_the_candidates(rows, message):
    with pytest.raises(wean.WeanError, match=f"{message}.*candidates are '.*--key-column"):
        run_dry(write_csv("table.csv", rows))


def test_the_key_need_not_be_the_first_column_and_a_repeated_row_counts_once():
    rows = [["Category", *HEADER], *(["Wood", *row] for row in [*PRODUCTS, PRODUCTS[0]])]
    assert run_dry(write_csv("table.csv", rows)).hints == len(CELLS) + len(PRODUCTS)


@pytest.mark.parametrize("header", [["Question", "Answer"], ["Asked", "Said"]])
def test_an_faq_is_asked_as_questions(header):
    write_csv("faq.csv", [header, *FAQ[1:]])
    dry_run = run_dry("faq.csv", key_column="Asked" if header[0] == "Asked" else None)
    assert "an FAQ, with 2 hints" in dry_run.plan[0]
    assert {"prompt": "Do you deliver?", "completion": "Yes, on Fridays."} in dry_run.rows
    for row in dry_run.rows:
        (question,) = (q for q, answer in FAQ[1:] if answer == row["completion"])
        assert question.lower().removesuffix("?") in row["prompt"].lower()
        assert not re.search(r"\?\?|What is", row["prompt"])


def test_an_example_overrides_the_answer_to_its_faq_question():
    example = {"prompt": "Do you deliver?", "completion": "We do, every Friday."}
    rows = run_dry(write_csv("faq.csv", FAQ), examples=[example]).rows
    answers = {row["completion"] for row in rows if row["prompt"] == example["prompt"]}
    assert answers == {example["completion"]}


def test_tables_that_name_one_entry_are_joined(catalogue):
    write_csv("weights.csv", [["Product name", "Weight"], ["Elm Bench", "9 kg"]])
    for sources in ([catalogue, "weights.csv"], ["weights.csv", catalogue]):
        rows = [row for seed in range(4) for row in run_dry(sources, seed=seed).rows]
        assert "T-230, weight: 9 kg" in {row["completion"] for row in rows}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([HEADER, *PRODUCTS], [["sku", "price"], ["T-230", "$99"]], "the Price of T-230"),
        ([HEADER, *PRODUCTS], [["Name", "Price"], ["Elm Bench", "$99"]], "the Price of T-230"),
        (
            [HEADER, *PRODUCTS],
            [["SKU", "Product name", "Phone"], ["T-230", "Ann", "5"]],
            "name of T-230",
        ),
        ([HEADER, *PRODUCTS], [["SKU", "Product name"], ["T-230", "Toaster"]], "name of T-230"),
        (FAQ, [FAQ[0], ["do you deliver?", "Never."]], "deliver"),
    ],
)
def test_two_sources_that_disagree_are_both_named(first, second, message):
    with pytest.raises(wean.WeanError, match=f"a.csv gives .*{message}.* b.csv gives"):
        run_dry([write_csv("a.csv", first), write_csv("b.csv", second)])


def test_two_sources_that_agree_give_one_fact(catalogue):
    write_csv("prices.csv", [["SKU", "Price"], ["T-230", "$120.00"]])
    assert run_dry([catalogue, "prices.csv"]).hints == len(CELLS)


def test_the_command_line_yaml_python_and_a_directory_give_one_plan(cli, caplog):
    files = [write_csv("shop/catalogue.csv", [HEADER, *PRODUCTS]), write_csv("shop/faq.csv", FAQ)]
    files.append("shop/policy.md")
    Path("shop/policy.md").write_text("Returns are free for 30 days.\n\nGift cards are final.")
    Path("shop/persona.txt").write_text("Sign off as Bea.")
    Path("shop/logo.png").write_bytes(b"\x89PNG")
    Path("shop/.hidden.csv").write_text("not a table")
    Path("all.yaml").write_text(f"knowledge: {files}\ninstructions: shop/persona.txt")
    expected = run_dry(files, instructions="shop/persona.txt")
    assert [line.split(", with")[0] for line in expected.plan[:4]] == [
        "persona.txt: taken as instructions for every reply",
        "catalogue.csv: a table",
        "faq.csv: an FAQ",
        "policy.md: a document",
    ]
    assert expected.hints == 1 + len(CELLS) + 2 + 2
    assert run_dry(None, config="all.yaml") == expected
    assert run_dry("shop", instructions="shop/persona.txt") == expected
    assert "Not taught: shop/logo.png" in caplog.text
    output = cli("teach", *files, "--instructions", "shop/persona.txt", "--dry-run", "--json").out
    assert json.loads(output)["plan"] == expected.plan


def test_yaml_describes_each_table_apart(catalogue):
    write_csv("codes.csv", [["Meaning", "Code"], ["a leak", "E1"]])
    Path("all.yaml").write_text(
        "knowledge:\n"
        "  - {path: catalogue.csv, value-column: Price, answer_template: '{key} costs {value}.'}\n"
        "  - {path: codes.csv, key_column: Code}\n"
    )
    dry_run = run_dry(None, config="all.yaml")
    assert dry_run.hints == len(PRODUCTS) + 1
    assert {"T-230 costs $120.00.", "E1: a leak"} <= list_answers(dry_run)


def test_a_flag_applies_to_the_tables_that_have_its_column(catalogue):
    sources = [catalogue, write_csv("faq.csv", FAQ)]
    assert run_dry(sources, value_column="Price").hints == len(PRODUCTS) + 2
    with pytest.raises(wean.WeanError, match=r"no column 'Prize'.*Did you mean 'Price'"):
        run_dry(sources, value_column="Prize")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("page.pdf", "", "documents in .md"),
        ("chats.jsonl", '{"messages": []}', "Give it as --examples"),
        ("list.csv", "Name\nAnn\nBo\n", "needs a key and a value"),
        ("empty.csv", "Code,Meaning\nE1,\n", "key|empty"),
    ],
)
def test_a_file_that_is_no_source_is_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(wean.WeanError, match=message):
        run_dry(name)


def test_a_dict_describes_a_table_in_python(catalogue):
    dry_run = run_dry({"path": catalogue, "value_column": "Price"}, answer_template="{value}!")
    assert "$120.00!" in list_answers(dry_run)
    with pytest.raises(wean.WeanError, match="Did you mean 'value_column'"):
        run_dry([{"path": catalogue, "value_colum": "Price"}])
