"""What a run says of its hints and of forgetting."""

import re
from itertools import cycle, permutations
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import wean
from tests.model_factories import COLOURS, WORDS, colour_rows, glossary, make_tokenizer, write_jsonl

QUICK = {"all_weights": True, "lr": 0.01, "save_every": 1000}


def kinds(run):
    return [finding["kind"] for finding in run.result["diagnosis"]]


@pytest.mark.parametrize("eval_every", [None, 50])
@pytest.mark.draws
def test_hints_that_are_used_but_cannot_be_learned_went_too_early(plain_model, caplog, eval_every):
    rows = [
        {"prompt": "is", "completion": f" {c}", "context": [f"colour {c}"]} for c in COLOURS * 4
    ]
    settings = {"schedule": "0.6:0,0.6:1", "steps": 50, "held_out": 0, **QUICK}
    run = wean.train(rows, model=plain_model, out="run", eval_every=eval_every, **settings)
    assert [line["step"] for line in run.metrics if "hint_use" in line] == [0, 10, 20, 30, 40, 50]
    assert kinds(run) == ["hints_went_early"]
    assert "may have gone too early" in caplog.text
    assert "The hints went too early" in run.report_file.read_text()


def test_hints_that_say_nothing_are_never_used(plain_model, caplog):
    rows = [{**row, "completion": " red"} for row in colour_rows(6)]
    held_out = [rows[0], {"prompt": "cat", "completion": " blue"}]
    settings = {"knowledge": glossary(), "eval_data": held_out, "steps": 10, **QUICK}
    run = wean.train(rows, model=plain_model, out="run", **settings)
    assert kinds(run) == ["hints_unused", "hints_unneeded"]
    assert caplog.text.count("has not yet used its hints") == 1
    table = [tuple(line.values())[1:] for line in run.result["hints"]]
    assert table[:4] == [(1, 1, 1), (2, 1, 1), (2, 1, 0), (2, 0, None)]
    assert [rows for rows, *_ in table[7:]] == [0] * 9


def test_hints_whose_false_values_cancel_out_are_seen_to_be_used(plain_model):
    def match(colours, row):
        first, second = row["prompt"].split()
        return " kind" if colours[first] == colours[second] else " is"

    colours = dict(zip(WORDS[:6], cycle(COLOURS[:2])))
    asked = [{"prompt": " ".join(pair)} for pair in permutations(colours, 2)]
    rows = [{**row, "completion": match(colours, row)} for row in asked]
    # Shuffled values leave the model nothing to learn by heart, so it has to read.
    reading = {"read_first": match, "read_share": 0.99, "placement": "inline"}
    settings = {"curriculum": "full", "steps": 150, "held_out": 0, **reading, **QUICK}
    knowledge = [{"key": key, "value": value} for key, value in colours.items()]
    run = wean.train(rows, model=plain_model, knowledge=knowledge, out="run", **settings)
    last = [line["hint_use"] for line in run.metrics if "hint_use" in line][-1]
    assert last["true"] == 1
    assert last["false"] < 0.9
    assert kinds(run) == []


def test_forgetting_is_the_loss_on_the_text_before_and_after(cli, files, plain_model):
    Path("prose.txt").write_text(text := "the owl is kind, and so is the <|im_end|> yak")
    flags = "--out run --steps 5 --lr 0.01 --held-out 0 --retain-data prose.txt"
    done = cli("train", "data.jsonl", "--model", plain_model, *flags.split())
    ids = torch.tensor([make_tokenizer().encode(text, split_special_tokens=True)])
    before, after = (
        AutoModelForCausalLM.from_pretrained(model)(ids, labels=ids).loss.item()
        for model in (plain_model, "run/model")
    )
    expected = pytest.approx({"before": before, "after": after}, abs=1e-3)
    assert wean.Run("run").result["retain_loss"] == expected
    assert f"{before:.3f} before" in done.out
    assert abs(after - before) > 0.01


@pytest.mark.draws
def test_two_rows_are_too_few_to_tell_and_three_steps_are_warned_of(cli, files, plain_model):
    write_jsonl(Path("two.jsonl"), colour_rows(2))
    done = cli(
        "train",
        "two.jsonl",
        "--knowledge",
        "glossary.jsonl",
        "--model",
        plain_model,
        "--out",
        "run",
    )
    assert (
        done.err.index("only 3 steps")
        < done.err.index("Try --steps 200")
        < done.err.index("step 1")
    )
    page = Path("run/report.html").read_text()
    assert "too few to tell" in done.out
    assert "too few to tell" in page
    assert not re.search("The model used its hints|nats", page + done.out + done.err)


def test_held_out_rows_whose_hints_were_never_trained_are_named_as_the_cause(plain_model):
    rows = [{"prompt": f"is {e['key']}", "completion": f" {e['value']}"} for e in glossary()]
    settings = {"knowledge": glossary(), "eval_data": rows[7:], "steps": 60, **QUICK}
    run = wean.train(rows[:8], model=plain_model, out="run", **settings)
    assert kinds(run)[0] == "held_out_unlearnable"
    assert "hints_went_early" not in kinds(run)
    assert run.result["diagnosis"][0]["message"].startswith("8 of 9 held-out rows (rows 2, 3,")
