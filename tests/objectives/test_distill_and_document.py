"""Distillation, and loss on the hints."""

import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import wean
from tests.model_factories import CHATML, colour_rows, glossary, make_tokenizer, save_model
from tests.rows import examples
from wean.encoding.text import TextEncoder
from wean.objectives.document import HintsAsText
from wean.settings import PromptSettings

ROWS = colour_rows(6)
DISTILL = {"knowledge": glossary(), "objective": "distill", "curriculum": "none", "held_out": 0}


@torch.no_grad()
def divergence(teacher, student):
    """One row at a time, with nothing packed."""
    encoder = TextEncoder(make_tokenizer(), PromptSettings(), has_chats=False)
    teacher, student = map(AutoModelForCausalLM.from_pretrained, (teacher, student))

    def predicted(model, row, hints):
        (tokens,) = encoder(row, hints, 0)
        logits = model(torch.tensor([tokens.inputs])).logits[0]
        return logits[-len(tokens.supervised) :].log_softmax(-1)

    rows = examples(ROWS, [{**entry, "group": entry["key"]} for entry in glossary()])
    taught = torch.cat(
        [predicted(teacher, r, sorted(r.hints, key=lambda h: h.position)) for r in rows]
    )
    student_predictions = torch.cat([predicted(student, row, []) for row in rows])
    return float((taught.exp() * (taught - student_predictions)).sum(-1).mean())


@pytest.mark.parametrize("teacher", ["adapter off", "frozen copy", "another model"])
def test_the_loss_is_the_divergence_from_a_teacher_that_does_not_move(plain_model, teacher):
    other = save_model(Path("other"), seed=1) if teacher == "another model" else None
    # A group for each hint fixes their order.
    grouped = [{**entry, "group": entry["key"]} for entry in glossary()]
    settings = {**DISTILL, "knowledge": grouped, "teacher": other, "model": plain_model}
    settings |= {"all_weights": teacher == "frozen copy", "packing": "always", "warmup": 0}
    settings |= {"lr": 0.003, "lr_schedule": "constant"}
    one, two = (wean.train(ROWS, out=f"run-{n}", steps=n, **settings) for n in (1, 2))
    losses = [record["loss"] for record in two.metrics if "loss" in record]
    expected = [divergence(other or plain_model, m) for m in (plain_model, one.model_dir)]
    assert losses == pytest.approx(expected, rel=1e-3)
    assert losses[1] < losses[0]


def test_a_student_that_sees_no_hints_is_not_said_to(plain_model, caplog):
    caplog.set_level("INFO", "wean")
    wean.train(ROWS, model=plain_model, out="run", steps=1, **DISTILL)
    assert re.search(r"Rows take up to \d+ tokens\.", caplog.text)


def test_what_cannot_teach_is_refused(plain_model):
    make_tokenizer(kind="pieces").save_pretrained(save_model(Path("other")))
    for settings, message in [
        ({"teacher": "other"}, "another vocabulary"),
        ({"knowledge": None}, "nothing to teach"),
        ({"teacher": "other", "objective": None}, "is for --objective distill"),
    ]:
        with pytest.raises(wean.WeanError, match=message):
            wean.train(ROWS, model=plain_model, out="run", **DISTILL | settings)


@pytest.mark.parametrize("template", [None, CHATML])
@pytest.mark.parametrize(
    ("placement", "trained"),
    [
        ("before", "ant: red\nbee: blue"),
        ("system", "ant: red\nbee: blue"),
        ("inline", "(red) (blue)"),
    ],
)
def test_a_document_has_loss_on_its_hints_and_answers_without_them(template, placement, trained):
    plain = TextEncoder(
        make_tokenizer(template, adds_bos=True),
        PromptSettings(placement=placement),
        has_chats=False,
    )
    (row,) = examples(ROWS[:1], glossary())
    hints, answer = HintsAsText(plain, placement == "inline")(row, row.hints, 0)
    assert plain.decode([hints.ids[n] for n in hints.supervised]).strip() == trained
    assert [answer] == plain(row, [], 0)
