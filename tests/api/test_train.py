import json
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

import wean
from tests.model_factories import (
    WORDS,
    colour_rows,
    glossary,
    make_model,
    make_tokenizer,
    save_model,
)
from tests.reference_loss import flatten_weights
from tests.rows import turns

ROWS = colour_rows(20)


def test_a_model_learns_to_do_without_its_hints_only_if_they_are_taken_away(plain_model):
    rows = [
        {"prompt": f"{opening} {entry['key']}", "completion": f" {entry['value']}"}
        for opening in map("".join, zip("abcdefghijkl", "mnopqrstuvwx", strict=True))
        for entry in glossary()
    ]
    settings = {"knowledge": glossary(), "model": plain_model, "placement": "inline"}
    settings |= {"hint_template": " {value}", "all_weights": True, "lr": 5e-3, "steps": 150}
    weaned, kept = (
        wean.train(rows, out=name, curriculum=name, held_out=32, **settings).result
        for name in ("anneal", "full")
    )
    assert weaned["before"]["without_context"]["exact_match"] == 0
    assert weaned["after"]["without_context"]["exact_match"] == 1
    assert kept["after"]["with_context"]["exact_match"] == 1
    assert kept["after"]["without_context"]["exact_match"] < 0.5


@pytest.mark.draws
def test_the_run_folder(plain_model):
    run = wean.train(
        ROWS, knowledge=glossary(), model=plain_model, out="run", steps=10, eval_every=4
    )
    assert {path.name for path in run.path.iterdir()} == {
        *("config.yaml", "metrics.jsonl", "result.json", "report.html"),
        *("checkpoints", "model", "adapter"),
    }
    assert [record["step"] for record in run.metrics] == list(range(11))
    assert [r["step"] for r in run.metrics if "without_context" in r] == [0, 4, 8, 10]
    rates = [record["dropout_rate"] for record in run.metrics[1:]]
    assert rates == pytest.approx([min(step / 6, 1) for step in range(10)])
    assert run.result["after"]["with_context"] == run.metrics[-1]["with_context"]
    assert (run.result["format"], run.config["steps"], run.config["lr"]) == (1, 10, 2e-4)
    assert {path.name for path in run.checkpoints_dir.iterdir()} == {
        "checkpoint-8",
        "checkpoint-10",
    }
    assert len(run.result["data"]["held_out_rows"]) == 2
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"ant: red" in path.read_bytes()]


def test_the_default_learning_rate_warms_up_and_falls_as_a_cosine(plain_model):
    run = wean.train(ROWS[:2], model=plain_model, out="run", steps=50, lr=1e-3)
    rates = [record["learning_rate"] for record in run.metrics]
    assert rates[:4] == pytest.approx([0, 1e-3 / 3, 2e-3 / 3, 1e-3])
    assert rates[15] == pytest.approx(8.476e-4, rel=1e-3)
    assert rates[-1] < 2e-6


@pytest.mark.parametrize(
    ("family", "dtype"), [("llama", "auto"), ("gpt2", "auto"), ("llama", "bfloat16")]
)
def test_the_merged_model_equals_the_adapter_on_tied_embeddings(family, dtype):
    base = save_model(Path("base"), family, tie_word_embeddings=True)
    run = wean.train(ROWS, model=base, out="run", steps=3, lr=0.01, dtype=dtype)
    load, ids = AutoModelForCausalLM.from_pretrained, torch.arange(20)[None]
    merged = load(run.model_dir)(ids).logits
    adapted = PeftModel.from_pretrained(load(base), run.adapter_dir)(ids).logits
    torch.testing.assert_close(merged, adapted, atol=1e-5, rtol=0)
    assert not torch.allclose(merged, load(base)(ids).logits, atol=0.01)


def test_plain_transformers_stops_on_the_token_that_was_trained(chat_model):
    rows = [{"prompt": word, "completion": "red"} for word in WORDS]
    run = wean.train(rows, model=chat_model, out="run", all_weights=True, lr=0.01, steps=30)
    model = AutoModelForCausalLM.from_pretrained(run.model_dir)
    tokenizer = AutoTokenizer.from_pretrained(run.model_dir)
    assert tokenizer.eos_token == "</s>"
    asked = tokenizer.apply_chat_template(
        turns("ant"), add_generation_prompt=True, return_tensors="pt"
    )
    reply = model.generate(**asked, max_new_tokens=9)[0, asked.input_ids.shape[1] :]
    assert tokenizer.decode(reply) == "red<|im_end|>"


def test_a_bfloat16_checkpoint_trains_in_float32_on_a_cpu():
    make_model().to(torch.bfloat16).save_pretrained("base")
    make_tokenizer().save_pretrained("base")
    run = wean.train(ROWS, model="base", out="run", steps=1, device="cpu")
    assert run.result["device"] == "cpu, float32"
    assert json.loads((run.model_dir / "config.json").read_text())["dtype"] == "float32"


@pytest.mark.parametrize("family", ["mamba", "bloom"])
def test_architectures_that_cannot_be_packed_still_train(family, caplog):
    base = save_model(Path("base"), family)
    result = wean.train(ROWS, model=base, out="run", steps=5, lr=0.01).result
    assert result["after"]["with_context"]["loss"] < result["before"]["with_context"]["loss"]
    assert "Rows are padded" in caplog.text


def test_a_seed_decides_the_weights(plain_model):
    def weights(out, seed):
        run = wean.train(ROWS, knowledge=glossary(), model=plain_model, out=out, steps=3, seed=seed)
        return flatten_weights(AutoModelForCausalLM.from_pretrained(run.model_dir))

    first = weights("a", 1)
    assert torch.equal(first, weights("b", 1))
    assert not torch.equal(first, weights("c", 2))


def test_a_runs_config_repeats_it_and_a_run_is_a_model(plain_model, files):
    settings = {"knowledge": "glossary.jsonl", "steps": 2, "distractors": 0.5}
    first = wean.train("data.jsonl", model=plain_model, out="a", **settings)
    assert wean.train(config="a/config.yaml", out="b").metrics == first.metrics
    onward = wean.train(config="a/config.yaml", model="a", out="c").result
    assert onward["before"]["with_context"] == pytest.approx(first.result["after"]["with_context"])


@pytest.mark.draws
def test_a_tracker_gets_the_scores_and_the_dropout_rate(plain_model):
    wean.train(ROWS, model=plain_model, out="run", steps=2, report_to="tensorboard")
    logged = b"".join(path.read_bytes() for path in Path("run").rglob("events.out.*"))
    assert b"train/dropout_rate" in logged
    assert b"eval/without_context_exact_match" in logged


def test_all_four_seams_in_one_run(plain_model):
    class Digits:
        stop_ids = (1,)

        def __call__(self, example, hints, progress):
            prompt = [10 + example.row, *(50 + hint.position for hint in hints)]
            reply = [60 if progress < 0.5 else 61, 62, 1]
            start = len(prompt)
            return [wean.Tokens(prompt + reply, [(start, start + 1), (start + 2, start + 3)])]

        def decode(self, ids):
            return " ".join(map(str, ids))

    seen, optimisers = [], []

    def objective(model, batch, progress):
        seen.append((len(batch.sequences[0].ids), batch.targets.tolist()))
        return batch.logits(model).square().mean(-1).sum(), len(batch.targets)

    def optimizer(named):
        optimisers.append(torch.optim.SGD([weight for _, weight in named], lr=0.1, momentum=0.9))
        return optimisers[0]

    run = wean.train(
        ROWS[:1],
        knowledge=glossary(),
        model=plain_model,
        out="run",
        steps=2,
        curriculum=lambda example, progress, rng: example.hints[: 1 if progress else 2],
        encoder=Digits(),
        objective=objective,
        optimizer=optimizer,
    )
    assert seen == [(6, [60, 1]), (5, [61, 1])]
    assert optimisers[0].state
    assert [record["dropout_rate"] for record in run.metrics[1:]] == [0, 0.5]


def test_a_loss_that_is_not_a_number_stops_the_run(plain_model):
    def broken(model, batch, progress):
        return batch.logits(model).sum() * float("nan"), 1

    with pytest.raises(wean.WeanError, match="The loss is not finite at step 1"):
        wean.train(ROWS, model=plain_model, out="run", objective=broken)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": None}, "--model is required"),
        ({"out": None}, "--out is required"),
        ({"step": 3}, "Did you mean 'steps'"),
        ({"steps": 3, "epochs": 1}, "not both"),
        ({"all_weights": True, "lora_rank": 4}, "not both"),
        ({"eval_data": ROWS, "held_out": 2}, "not both"),
        ({"batch_size": 5, "accumulation": 2}, "must be a multiple"),
        ({"lr": -1}, "--lr -1"),
        ({"lora_targets": "q_proj,v_prj"}, "Did you mean 'v_proj'"),
        ({"learning_rate": 1}, "Did you mean 'lr'"),
        ({"curriculum": lambda example: []}, "must be callable with"),
        ({"report_to": "tensorbord"}, "Did you mean 'tensorboard'"),
        ({"optimizer": "adam"}, "Did you mean 'adamw'"),
        ({"model": "./absent"}, "Cannot load the model ./absent"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(plain_model, settings, message):
    with pytest.raises(wean.WeanError, match=message):
        wean.train(ROWS, **{"model": plain_model, "out": "run", **settings})
    assert not Path("run").exists()


def test_a_folder_in_use_is_left_alone(plain_model):
    Path("run").mkdir()
    Path("run/notes.txt").write_text("mine")
    with pytest.raises(wean.WeanError, match="not an empty folder"):
        wean.train(ROWS, model=plain_model, out="run", resume=True)
    assert [path.name for path in Path("run").iterdir()] == ["notes.txt"]
