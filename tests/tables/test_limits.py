import json
from pathlib import Path

import pytest

from tests.rows import example, examples
from wean import WeanError
from wean.tables import cells as limits


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("columns", "limit", "cause"),
    [
        (lambda n: {"prompt": "q" * n}, limits.MAX_ROW_CHARACTERS - 1, "10,000,000 char"),
        (lambda n: {"other": nested(n)}, limits.MAX_NESTING, "more than 64 deep"),
        (lambda n: {"context": ["h"] * n}, limits.MAX_HINTS_PER_ROW, "10,001 hints"),
        (lambda n: {"knowledge": [{"text": "h"}] * n}, limits.MAX_HINTS_PER_ROW, "10,001 hints"),
        (
            lambda n: {"knowledge": [{"key": "k" * n, "value": "v"}]},
            limits.MAX_KEY_CHARACTERS,
            "1,001 characters",
        ),
    ],
    ids=["size", "nesting", "own hints", "rulebook", "key"],
)
def test_a_row_is_taken_up_to_each_limit_and_not_beyond(columns, limit, cause):
    assert example(**columns(limit)).row == 1
    with pytest.raises(WeanError, match=f"row 1: .*{cause}"):
        example(**columns(limit + 1))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "[" * 100_000),
        ("a.csv", "prompt,completion,context\nq,a," + "[" * 100 + "]" * 100),
    ],
    ids=["file", "cell"],
)
def test_nesting_that_is_written_out_is_refused_too(name, text):
    Path(name).write_text(text)
    with pytest.raises(WeanError, match="more than 64 deep"):
        examples(name)


def test_a_row_that_holds_itself_is_refused():
    row = {"prompt": "q", "completion": "a"}
    row["itself"] = row
    with pytest.raises(WeanError, match="deep"):
        examples([row])
