"""Files that could be misread without a word."""

import json
from pathlib import Path

import pandas
import pytest
from openpyxl import Workbook

from tests.rows import example, examples, texts, turns
from wean import WeanError


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(*rows, formats=()):
    book = Workbook()
    for cells in rows:
        book.active.append(cells)
    for coordinate, number_format in formats:
        book.active[coordinate].number_format = number_format
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "prompt,completion\nq,a\n\ufeffprompt,completion\nr,b\n"),
        ("a.csv", "| prompt | completion |\n|---|:---|\n| q | a |\n| r | b |\n"),
        ("a.jsonl", '\ufeff{"prompt":"q","completion":"a"}\n\ufeff{"prompt":"r","completion":"b"}'),
        (
            "a.json",
            '{"v":1,"data":[{"prompt":"q","completion":"a"},{"prompt":"r","completion":"b"}]}',
        ),
        ("a.csv", "instruction,response\nq,a\nr,b\n"),
    ],
)
def test_only_the_rows_are_read(name, content):
    found = [list(row.messages) for row in examples(write(name, content))]
    assert found == [turns("q", "a"), turns("r", "b")]


def test_a_data_frame_and_the_lists_that_it_writes_after_parquet():
    rows = [{"prompt": turns("it's"), "completion": "a", "context": ["rule 1", "'2' [3]"]}]
    rows[0]["prompt"] += turns("", "b", "c")[1:]
    pandas.DataFrame(rows).to_parquet("a.parquet")
    frame = pandas.read_parquet("a.parquet")
    frame.to_csv("a.csv")
    for (row,) in (examples(frame), examples("a.csv")):
        assert texts(row.hints) == ["rule 1", "'2' [3]"]
        assert list(row.messages) == turns("it's", "b", "c", "a")


@pytest.mark.parametrize(("held", "hint"), [({"q": "v", "r": "w"}, "q: v"), (["a rule"], "a rule")])
def test_knowledge_as_plain_json(held, hint):
    assert texts(example(knowledge=write("a.json", json.dumps(held))).hints) == [hint]


def test_numbers_keep_the_form_that_a_workbook_gives_them():
    rows = [["prompt", "completion"], ["q", 1234.5], ["r", -1.1], ["s_x000D_\nt", 7]]
    formats = [("B2", "#,##0.00"), ("B3", '"$"#,##0.00'), ("B4", "000")]
    found = examples(workbook(*rows, formats=formats))
    assert [row.messages[1]["content"] for row in found] == ["1,234.50", "-$1.10", "007"]
    assert found[2].messages[0]["content"] == "s\nt"


@pytest.mark.parametrize(
    ("cell", "cause"), [("#N/A", "C2 holds the error"), ("=A2", "C2 was never")]
)
def test_a_cell_with_no_value_is_refused_where_it_is_read(cell, cause):
    assert examples(workbook(["prompt", "completion", "notes"], ["q", "a", cell]))
    with pytest.raises(WeanError, match=f"row 1: .*{cause}"):
        examples(workbook(["prompt", "completion", "context"], ["q", "a", cell]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("My FAQ\nQuestion;Answer\nq;a", "only Question, Answer.*--prompt-column"),
        ("Question,Answer\nq,a\nprompt,b\nr,c", "only Question, Answer"),
        ("prompt,completion\nq,тест Ѓ".encode("cp1251"), "line 2: .*Save the file as UTF-8"),
        ('prompt,completion\n"[{""role"": ""user"",]",a', "not valid JSON"),
        ("messages\n\"[{'role': 'user', 'Content': 'q'}]\"", "Name it 'content'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_real_cause(content, cause):
    with pytest.raises(WeanError, match=cause):
        examples(write("a.csv", content))


@pytest.mark.parametrize(
    ("data", "document", "warning"),
    [
        ("prompt,completion\nq,Was heißt „groß“?".encode("cp1252"), "h", "1252, as in 'heißt'"),
        ("prompt,completion\nq,Привет".encode("cp1251"), "h", "'Ïðèâåò'. If that is wrong, save"),
        ("system,prompt,completion\ns,q,a", "h", "system is not used"),
        ("instruction,inputs,output\nq,x,a", "h", "Did you mean 'input'?"),
        ("prompt,completion\nq,a", "h\n\n# of seats is 4", "left out: '# of seats is 4'"),
        ("prompt,completion\nq,a", "h\n\n```\ncode\n\nmore", "fence is not closed"),
    ],
)
def test_what_may_surprise_gets_a_warning(data, document, warning, caplog):
    examples(write("a.csv", data), write("a.txt", document))
    assert warning in caplog.text


def test_rules_between_two_lines_are_no_front_matter():
    document = write("a.md", "---\nNote: one.\n\nTwo.\n\n---\nThree.")
    assert texts(example(knowledge=document).hints) == ["Note: one.", "Two.", "Three."]
