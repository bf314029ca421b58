import csv
import json
from pathlib import Path

import pandas
import pytest

import wean
from tests.rows import examples, turns
from wean import WeanError

SYSTEM = {"role": "system", "content": "Be kind."}


def messages(row):
    return list(examples([row])[0].messages)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, turns("Add.", "3")),
        ({"input": ""}, turns("Add.", "3")),
        ({"input": "1 and 2"}, turns("Add.\n\n1 and 2", "3")),
        (
            {"system": "Be kind.", "history": [["Hi", "Hello"]]},
            [SYSTEM, *turns("Hi", "Hello", "Add.", "3")],
        ),
    ],
)
def test_alpaca(columns, expected):
    assert messages({"Instruction": "Add.", "output": 3, **columns}) == expected


def test_sharegpt_in_any_file_and_under_either_name():
    chat = [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]
    with Path("a.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["system", "conversations"], ["Be kind.", json.dumps(chat)]])
    assert list(examples("a.csv")[0].messages) == [SYSTEM, *turns("q", "a")]
    assert messages({"messages": chat}) == messages({"conversations": turns("q", "a")})


def test_sharegpt_tool_calls():
    call = {"name": "f", "arguments": {"x": 1}}
    contents = {"human": "q", "function_call": json.dumps(call), "observation": "2", "gpt": "a"}
    found = messages({"conversations": [{"from": n, "value": v} for n, v in contents.items()]})
    assert [message["role"] for message in found] == ["user", "assistant", "tool", "assistant"]
    assert found[1]["tool_calls"] == [{"type": "function", "function": call}]


def test_columns_that_the_user_names_come_first():
    row = {"instruction": "a", "input": "b", "output": "c"}
    (named,) = examples([row], prompt_column="input", completion_column="output")
    assert list(named.messages) == turns("b", "c")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"instruction": "q", "output": "a", "history": ["Hi"]}, "an instruction and its answer"),
        ({"conversations": [{"from": "bot", "value": "a"}]}, "the role 'bot'"),
        ({"conversations": "hello"}, "'conversations' must be a list"),
    ],
)
def test_mistakes_name_the_row_and_the_cause(row, cause):
    with pytest.raises(WeanError, match=f"row 1: .*{cause}"):
        examples([row])


def test_a_data_frame_read_from_parquet_gives_the_calls_that_the_file_does():
    def row(name, arguments):
        call = {"function": {"arguments": arguments, "name": name}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return {"messages": [{"role": "user", "content": name}, message]}

    rows = [row("look", {"codes": ["E41"], "most": 3}), row("ring", {"team": "A"})]
    pandas.DataFrame(rows).to_parquet("calls.parquet")
    frame = pandas.read_parquet("calls.parquet")
    expected = [row.target for row in wean.preview(rows)]
    for source in ("calls.parquet", frame, frame.to_dict("records")):
        assert [row.target for row in wean.preview(source)] == expected
