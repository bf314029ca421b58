import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rows import examples, turns
from wean import WeanError
from wean.data.split import also_in_training, hold_out


def build_examples(prompts):
    return examples([{"prompt": prompt, "completion": "a"} for prompt in prompts])


@given(st.lists(st.text("aAb ", min_size=1, max_size=3).filter(str.strip), min_size=2))
def test_no_prompt_is_on_both_sides_and_no_row_is_lost(prompts):
    training, held = hold_out(build_examples(prompts), len(prompts) // 2)
    assert sorted(e.row for e in (*training, *held)) == list(range(1, len(prompts) + 1))
    trained = {e.messages[0]["content"].lower().strip() for e in training}
    assert not trained & {e.messages[0]["content"].lower().strip() for e in held}


@pytest.mark.parametrize(
    ("rows", "size", "held"), [(100, None, 10), (3000, None, 200), (100, 7, 7), (100, 0.25, 25)]
)
def test_sizes(rows, size, held):
    assert len(hold_out(build_examples(map(str, range(rows))), size)[1]) == held


def test_rows_cut_from_one_conversation_stay_together():
    chats = [turns(f"q{n}", "a", "more", "b") for n in range(10)]
    _, held = hold_out(examples([{"messages": c[:end]} for c in chats for end in (2, 4)]), 5)
    openings = [e.messages[0]["content"] for e in held]
    assert [openings.count(opening) for opening in openings] == [2] * 4


def test_holding_everything_out_is_refused():
    with pytest.raises(WeanError, match="leaves none"):
        hold_out(build_examples("ab"), 2)


def test_overlap_with_given_rows_is_found():
    assert [
        e.row for e in also_in_training(build_examples(["new", "Old "]), build_examples(["old"]))
    ] == [2]


def test_prompts_that_share_a_worked_example_or_an_instruction_can_be_split():
    assert len(hold_out(build_examples(turns("shot", "a", f"q{n}") for n in range(9)), 4)[1]) == 4
    rows = [{"prompt": "Route:", "input": n, "completion": "a"} for n in range(9)]
    assert len(hold_out(examples(rows, prompt_template="{prompt} {input}"), 4)[1]) == 4
