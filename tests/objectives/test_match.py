"""The objective match, against two plain passes over one row at a time."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments

import wean
from tests.model_factories import colour_rows, glossary, save_model
from tests.rows import examples, turns
from wean.encoding.text import TextEncoder
from wean.encoding.tokens import counterparts
from wean.settings import PromptSettings

# A group for each hint fixes their order.
GLOSSARY = [{**entry, "group": entry["key"]} for entry in glossary()]
ROWS = colour_rows(6)
QUESTIONS = [{"prompt": row["prompt"]} for row in ROWS]
CHATS = [{"messages": turns("what is ant", "red", f"and {key}", "blue")} for key in ("bee", "fox")]
MATCH = {"knowledge": GLOSSARY, "objective": "match", "curriculum": "none", "held_out": 0}
STEADY = {"warmup": 0, "lr": 0.003, "lr_schedule": "constant"}


@torch.no_grad()
def plain_loss(teacher, student, rows, placement="before", weight=16):
    settings = PromptSettings(placement=placement)
    encoder = TextEncoder(AutoTokenizer.from_pretrained(student), settings, has_chats=False)
    teacher, student = map(AutoModelForCausalLM.from_pretrained, (teacher, student))

    def run(model, tokens):
        output = model(torch.tensor([tokens.inputs]), output_hidden_states=True)
        return output.logits[0], torch.stack(output.hidden_states[1:], 2)[0]

    losses, student_states, taught, counts = [], [], [], []
    for row in examples(rows, GLOSSARY, answers_optional=True):
        hints = sorted(row.hints, key=lambda hint: hint.position)
        (bare,), (hinted,) = (encoder.locating()(row, shown, 0) for shown in ([], hints))
        logits, states = run(student, bare)
        losses += [-logits[n - 1].log_softmax(-1)[bare.ids[n]] for n in bare.supervised]
        mine, theirs, keys = map(list, zip(*counterparts(bare, hinted), strict=True))
        counts += [8 if key else 1 for key in keys]
        student_states.append(states[mine])
        taught.append(run(teacher, hinted)[1][theirs])
    student_states, taught = torch.cat(student_states), torch.cat(taught)
    distance = ((student_states - taught) ** 2 / taught.var(0, correction=0)).mean((1, 2))
    distance = distance.repeat_interleave(torch.tensor(counts)).mean()
    return float(sum(losses) / max(len(losses), 1) + weight * distance)


def get_losses(run):
    return [record["loss"] for record in run.metrics if "loss" in record]


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (ROWS, {"packing": "always", "placement": "inline"}),
        (ROWS, {"packing": "never", "placement": "before", "all_weights": True}),
        (ROWS, {"packing": "always", "placement": "system", "accumulation": 4}),
        (CHATS, {"packing": "always", "placement": "inline", "activation_checkpointing": True}),
        (QUESTIONS, {"packing": "always", "placement": "inline"}),
        (ROWS[:2] + QUESTIONS[2:], {"packing": "never", "placement": "before", "accumulation": 4}),
    ],
)
def test_the_loss_is_that_of_two_plain_passes(chat_model, rows, settings):
    given = {**MATCH, **STEADY, **settings, "model": chat_model}
    one, two = (wean.train(rows, out=f"run-{n}", steps=n, **given) for n in (1, 2))
    students = (chat_model, one.model_dir)
    expected = [plain_loss(chat_model, s, rows, settings["placement"]) for s in students]
    assert get_losses(two) == pytest.approx(expected, rel=1e-3)
    assert expected[1] != pytest.approx(expected[0], rel=1e-2)


def test_another_model_teaches_with_the_weight_given(plain_model):
    other = save_model(Path("other"), seed=1)
    given = {**MATCH, "teacher": other, "match_weight": 0.5}
    run = wean.train(ROWS, model=plain_model, out="run", steps=1, **given)
    assert get_losses(run) == pytest.approx(
        [plain_loss(other, plain_model, ROWS, weight=0.5)], 1e-3
    )


@pytest.mark.draws
def test_it_is_the_same_in_a_trainer(chat_model):
    trainer = wean.WeanTrainer(
        AutoModelForCausalLM.from_pretrained(chat_model),
        TrainingArguments("out", max_steps=1, logging_steps=1, use_cpu=True, report_to=[]),
        train_dataset=QUESTIONS,
        **{name: value for name, value in MATCH.items() if name != "held_out"},
    )
    expected = plain_loss(chat_model, chat_model, QUESTIONS)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("all_weights", [False, True])
def test_it_resumes_bit_for_bit(chat_model, all_weights):
    given = {**MATCH, "curriculum": "anneal", "model": chat_model, "all_weights": all_weights}
    given |= {"placement": "inline", "out": "run", "steps": 4, "save_every": 2, "batch_size": 4}
    weights = wean.train(ROWS, **given).model_dir / "model.safetensors"
    expected = {name: weight.clone() for name, weight in load_file(weights).items()}
    for file in ("result.json", "checkpoints/checkpoint-4/manifest.json"):
        Path("run", file).unlink()
    wean.train(ROWS, resume=True, **given)
    torch.testing.assert_close(load_file(weights), expected, atol=0, rtol=0)


def test_only_answered_rows_are_held_out(chat_model):
    rows = colour_rows(30)
    rows[:20] = [{"prompt": row["prompt"], "completion": ""} for row in rows[:20]]
    run = wean.train(rows, model=chat_model, out="run", steps=1, **MATCH | {"held_out": 5})
    held = run.result["data"]["held_out_rows"]
    assert (len(held), min(held) > 20) == (5, True)


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (ROWS, {"teacher": "wide"}, "width 64, and the model has 2 layers of width 32"),
        (ROWS, {"objective": "distill", "match_weight": 1}, "is for --objective match"),
        (QUESTIONS, {"objective": "distill"}, "no column 'completion'"),
        ([{"prompt": "ant", "answer": "red"}], {}, "--completion-column"),
    ],
)
def test_what_cannot_match_is_refused(plain_model, rows, settings, message):
    save_model(Path("wide"), hidden_size=64)
    with pytest.raises(wean.WeanError, match=message):
        wean.train(rows, model=plain_model, out="run", **MATCH | settings)
