from pathlib import Path

import pytest
import yaml
from transformers import AutoModelForCausalLM

import wean
from tests.model_factories import colour_rows, glossary, make_tokenizer
from tests.reference_loss import plain_loss

ROWS = colour_rows(5)


@pytest.mark.parametrize("size", [1, 2, 16])
def test_loss_is_weighted_by_token_at_any_batch_size(plain_model, size):
    found = wean.evaluate(plain_model, ROWS, knowledge=glossary(), eval_batch_size=size)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(plain_model), make_tokenizer()
    for curriculum, scores in (("full", found.with_context), ("none", found.without_context)):
        sequences = []
        for row in wean.preview(ROWS, knowledge=glossary(), curriculum=curriculum, progress=1):
            prompt, reply = tokenizer.encode(row.prompt), tokenizer.encode(row.target + "</s>")
            sequences.append(wean.Tokens(prompt + reply, [(len(prompt), len(prompt + reply))]))
        assert scores["rows"] == 5
        assert scores["loss"] == pytest.approx(plain_loss(model, sequences).item(), abs=1e-5)
    assert found.with_context["loss"] != found.without_context["loss"]
    assert not found.oracle


def test_predictions_and_a_metric_that_reads_the_row(plain_model):
    rows = [{**row, "worth": n, "context": ["tip"]} for n, row in enumerate(ROWS)]

    def worth(prediction, row):
        return row["worth"]

    found = wean.evaluate(plain_model, rows, metric=worth, max_new_tokens=1)
    assert found.with_context["worth"] == 2
    assert [
        (p["row"], p["reference"], p["without_context"]["worth"]) for p in found.predictions
    ] == [(n + 1, row["completion"], n) for n, row in enumerate(ROWS)]
    assert found.oracle


@pytest.mark.usefixtures("files")
def test_a_run_is_asked_as_it_was_trained(chat_model, caplog):
    prompt = {"placement": "inline", "system": "Be a cat.", "distractors": 2, "metric": "chrf"}
    run = wean.train(
        "data.jsonl",
        knowledge="glossary.jsonl",
        eval_data=ROWS,
        model=chat_model,
        out="run",
        steps=2,
        **prompt,
    )
    for condition, scores in wean.evaluate(run, ROWS).scores.items():
        assert scores == pytest.approx(run.result["after"][condition], abs=1e-4)

    Path("glossary.jsonl").unlink()
    found = wean.evaluate(run.model_dir, ROWS)
    assert found.with_context == found.without_context
    assert "no longer at" in caplog.text


def test_code_that_a_run_folder_names_is_not_run(plain_model):
    run = wean.train(ROWS, model=plain_model, out="run", steps=1)
    file = run.path / "config.yaml"
    stored = {**yaml.safe_load(file.read_text()), "metric": "absent:metric"}
    file.write_text(yaml.safe_dump(stored, sort_keys=False))
    assert "metric" not in wean.evaluate("run", ROWS).with_context
