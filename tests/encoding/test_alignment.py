import pytest

from tests.model_factories import CHATML, make_tokenizer
from tests.rows import examples, turns
from wean import Tokens
from wean.encoding.text import TextEncoder
from wean.encoding.tokens import counterparts
from wean.settings import PromptSettings

GLOSSARY = [{"key": "ant", "value": "red"}, {"key": "bee", "value": "ant"}]


def matched(row, shown=(), template=CHATML, kind="bytes", **settings):
    """For each matched token, the text up to it as the student and the teacher read it."""
    tokenizer = make_tokenizer(template, kind=kind, adds_bos=True)
    encoder = TextEncoder(tokenizer, PromptSettings(**settings), has_chats=False).locating()
    (example,) = examples([row], GLOSSARY)
    (student,) = encoder(example, [example.hints[n] for n in shown], 0)
    (teacher,) = encoder(example, example.hints, 0)
    return [
        (encoder.decode(student.ids[: i + 1]), encoder.decode(teacher.ids[: j + 1]))
        for i, j, _ in counterparts(student, teacher)
    ]


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
@pytest.mark.parametrize("template", [None, CHATML])
def test_a_key_stands_in_for_its_hint(template, kind):
    row = {"prompt": "is bee ant is", "completion": " red"}
    found = matched(row, template=template, kind=kind, placement="inline")
    for student_text, taught in found:
        assert taught == student_text.replace("is bee ant", "is bee ant (red)").replace(
            "bee", "bee (ant)"
        )
    assert sum(student_text.endswith(("bee", "bee ant")) for student_text, _ in found) == 2


def test_a_hint_that_both_show_is_matched_as_it_stands():
    found = matched({"prompt": "is ant bee", "completion": "red"}, shown=[0], placement="inline")
    assert all(taught == student_text.replace("bee", "bee (ant)") for student_text, taught in found)
    assert any(student_text.endswith("is ant") for student_text, _ in found)
    assert any(student_text.endswith("(red") for student_text, _ in found)


@pytest.mark.parametrize("placement", ["before", "system"])
def test_the_row_is_matched_from_its_first_question_and_a_block_never(placement):
    found = matched({"messages": turns("ant bee", "red", "dog", "blue")}, placement=placement)
    assert found[0][0].endswith("user\nant")
    assert found[-1][0].endswith("assistant\nblue")
    for student_text, taught in found:
        assert taught.endswith(student_text.partition("user\n")[2])
        assert "bee: ant" in taught


def test_tokens_without_origins_are_aligned_by_id():
    student, teacher = Tokens([7, 8, 9, 4], [(3, 4)]), Tokens([1, 2, 7, 8, 9, 4], [(5, 6)])
    assert counterparts(student, teacher) == [(1, 3, False), (2, 4, False)]
