import csv
import datetime
import json
from pathlib import Path

import datasets
import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import parquet

from tests.model_factories import write_jsonl
from tests.rows import examples, texts
from wean import WeanError

CELLS = ["NA", "None", "007", "1.10", "2031-04-05", "true", " red", "café, crème", 'a "b"\nc']
ROWS = [{"prompt": f"q{n}", "completion": cell} for n, cell in enumerate(CELLS)]


def pairs(source, **settings):
    return [
        {"prompt": e.messages[0]["content"], "completion": e.messages[1]["content"]}
        for e in examples(source, **settings)
    ]


def write_csv(name, rows, delimiter=","):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0], *(r.values() for r in rows)])


def write_xlsx(name, rows):
    book = openpyxl.Workbook()
    for cells in [rows[0], *(row.values() for row in rows)]:
        book.active.append(list(cells))
    book.save(name)


WRITERS = {
    "a.jsonl": lambda name, rows: write_jsonl(Path(name), rows),
    "a.json": lambda name, rows: Path(name).write_text(json.dumps(rows, indent=2)),
    "a.csv": write_csv,
    "a.tsv": lambda name, rows: write_csv(name, rows, "\t"),
    "a.xlsx": write_xlsx,
    "a.parquet": lambda name, rows: parquet.write_table(pyarrow.Table.from_pylist(rows), name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_exact_strings(name):
    WRITERS[name](name, ROWS)
    assert pairs(name) == ROWS


def test_rows_in_memory():
    assert pairs(ROWS) == pairs(iter(ROWS)) == pairs(datasets.Dataset.from_list(ROWS)) == ROWS


def test_json_numbers_keep_their_spelling():
    lines = [
        f'{{"prompt": "q", "completion": {value}}}' for value in ('"007"', "12", "1.10", "true")
    ]
    Path("a.jsonl").write_text("\n".join(lines))
    assert [row["completion"] for row in pairs("a.jsonl")] == ["007", "12", "1.10", "true"]


CLEAN = "prompt,completion\nthé,tea\ncafé,coffee\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(",", ";").encode(),
        CLEAN.replace(",", ", ").replace("tea", '"tea"').encode(),
        CLEAN.replace("\n", "\n\n,\n").encode(),
        f"My phrases\n\n{CLEAN}".encode(),
        CLEAN.replace("prompt", " Prompt ").encode(),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(content):
    Path("a.csv").write_bytes(content)
    assert [tuple(row.values()) for row in pairs("a.csv")] == [("thé", "tea"), ("café", "coffee")]


def test_spreadsheet_cells_read_as_they_are_displayed():
    book = openpyxl.Workbook()
    book.active.append(["prompt", "completion"])
    for value, shown_as in [(7, "000"), (1.1, "0.00"), (datetime.date(2031, 4, 5), "yyyy-mm-dd")]:
        book.active.append(["q", value])
        book.active.cell(book.active.max_row, 2).number_format = shown_as
    book.save("a.xlsx")
    assert [row["completion"] for row in pairs("a.xlsx")] == ["007", "1.10", "2031-04-05"]


def test_a_null_field_in_parquet_is_absent():
    context = [{"text": "one", "id": "a"}, {"text": "two", "group": "g"}]
    WRITERS["a.parquet"]("a.parquet", [{"prompt": "q", "completion": "a", "context": context}])
    hints = examples("a.parquet")[0].hints
    assert texts(hints) == ["one", "two"]
    assert [(hint.id, hint.group) for hint in hints] == [("a", None), (None, "g")]


_cell = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1).filter(
    str.strip
)


@given(rows=st.lists(st.fixed_dictionaries({"prompt": _cell, "completion": _cell}), min_size=1))
def test_any_text_survives_a_csv(rows, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    write_csv(path, [{name: row[name] for name in ("prompt", "completion")} for row in rows])
    assert pairs(path) == rows


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"prompt": "q", "completion": "a"}\n{"prompt": \n', r"a.jsonl: .* line 2"),
        ("a.jsonl", "", "has no rows"),
        ("a.jsonl", '"text"\n', "row 1: expected an object"),
        ("a.csv", "promt,completion\nq,a\n", "Did you mean 'promt'.*--prompt-column"),
        ("a.csv", "prompt,completion\nq,a,b\n", "row 1: it has more cells"),
        ("a.csv", 'prompt,completion\nq,"a\nr,b\n', "line 2.*quotation mark"),
        ("a.csv", "prompt,Prompt,completion\nq,r,a\n", "two columns named 'prompt'"),
        ("a.xlsx", "text", "not an xlsx workbook"),
        ("a.parquet", "text", "not a Parquet file"),
        ("a.doc", "text", "Cannot tell the format"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(WeanError, match=message):
        examples(name)


def test_a_missing_file_gets_a_suggestion():
    write_csv("train.csv", ROWS)
    with pytest.raises(WeanError, match=r"does not exist. Did you mean 'train.csv'"):
        examples("trian.csv")


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_list_in_a_cell_is_read_where_a_list_is_meant(write):
    chat = [{"role": "system", "content": "s"}, {"role": "user", "content": "q"}]
    write_csv(
        "a.csv", [{"prompt": write(chat), "completion": write(["x"]), "context": write(["a", "b"])}]
    )
    (row,) = examples("a.csv")
    assert [message["content"] for message in row.messages] == ["s", "q", write(["x"])]
    assert texts(row.hints) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "text", "causes"),
    [
        ("a.jsonl", '{"prompt": 1}\n{"prompt": \n{}\n{1}', "(?s)line 2.*\n.*line 4"),
        ("a.csv", "prompt,completion\nq,a,b\nq,a\nq,a,b", "(?s)row 1.*\n.*row 3"),
        ("a.jsonl", '{"prompt": "q", "prompt": "r"}', "'prompt' twice"),
        ("a.jsonl", '{"prompt": "q", "Prompt": "r", "completion": "a"}', "row 1: it has both"),
    ],
)
def test_every_bad_or_ambiguous_row_is_named(name, text, causes):
    Path(name).write_text(text)
    with pytest.raises(WeanError, match=causes):
        examples(name)


def test_a_workbook_is_read_as_it_looks():
    book = Workbook()
    for cells in (["Title"], ["prompt", "completion", "context"], ["q", "a", "h"], ["r", "b"]):
        book.active.append(cells)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("C3:C4")
    book.active["XFD1048576"].number_format = "0"
    book.save("a.xlsx")
    assert [row.hints[0].text for row in examples("a.xlsx")] == ["h", "h"]
    book.create_sheet("More").append(["prompt", "completion", "context"])
    book.save("a.xlsx")
    with pytest.raises(WeanError, match="sheets Sheet, More"):
        examples("a.xlsx")


def test_a_misspelled_optional_column_gets_a_suggestion(caplog):
    examples([{"prompt": "q", "completion": "a", "Contxt": "h"}], [{"text": "h", "groups": "g"}])
    assert "'Contxt' is not used. Did you mean 'context'?" in caplog.text
    assert "Did you mean 'group'?" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "prompt,completion\nq,a"), ("a.json", '{"prompt": "q", "completion": "a"}')],
)
def test_a_fence_around_a_table_is_no_part_of_it(name, text):
    Path(name).write_text(f"```text\n{text}\n```\n")
    assert [row.columns for row in examples(name)] == [{"prompt": "q", "completion": "a"}]
