import datasets
import pytest
import torch
from transformers import TrainingArguments

import wean
from tests.model_factories import colour_rows, glossary, make_model, make_tokenizer
from tests.reference_loss import flatten_weights, gradients, plain_loss
from wean.objectives.base import cross_entropy

UNEVEN = [{"prompt": "ant", "completion": " red"}, {"prompt": "bee", "completion": " blue" * 20}]


def trainer(rows, *, arguments=None, **settings):
    options = {"max_steps": 1, "save_strategy": "no", "use_cpu": True, "disable_tqdm": True}
    # A step of plain descent at rate 1 leaves the gradient in the weights.
    options |= {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0}
    return wean.WeanTrainer(
        make_model(),
        TrainingArguments("out", **{**options, **(arguments or {})}),
        train_dataset=rows,
        processing_class=make_tokenizer(),
        **settings,
    )


def plain_gradient(rows):
    model, encode = make_model(), make_tokenizer().encode
    pairs = [(encode(row["prompt"]), encode(row["completion"] + "</s>")) for row in rows]
    loss = plain_loss(model, [wean.Tokens(p + r, [(len(p), len(p + r))]) for p, r in pairs])
    return loss.item(), gradients(model, loss)


@pytest.mark.parametrize(("size", "parts"), [(2, 1), (1, 2), (1, 3)])
@pytest.mark.parametrize(("packing", "path"), [("always", "packed"), ("never", "padded")])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_gradient_is_the_same_however_a_batch_is_split(
    size, parts, packing, path, checkpointing
):
    arguments = {"per_device_train_batch_size": size, "gradient_accumulation_steps": parts}
    arguments["activation_checkpointing"] = checkpointing
    passes = []

    def noting(model, batch, progress):
        passes.append("packed" if batch.packed else "padded")
        return cross_entropy(model, batch, progress)

    training = trainer(UNEVEN, arguments=arguments, packing=packing, objective=noting)
    found_loss = training.train().training_loss
    loss, gradient = plain_gradient(UNEVEN)
    assert passes == [path] * parts
    assert found_loss == pytest.approx(loss, abs=1e-5)
    step = flatten_weights(make_model()) - flatten_weights(training.model)
    torch.testing.assert_close(step, gradient, atol=1e-5, rtol=0)


def test_a_setting_with_no_effect_is_named(caplog):
    trainer(colour_rows(4), knowledge=glossary())
    assert "no effect" not in caplog.text
    trainer(colour_rows(4), knowledge=glossary(), hops=2)
    assert "--hops has no effect" in caplog.text


def test_an_objective_is_divided_by_its_own_count():
    def per_row(model, batch, progress):
        loss = torch.nn.functional.cross_entropy(
            batch.logits(model), batch.targets, reduction="sum"
        )
        return loss, len(batch.sequences)

    arguments = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    training = trainer(UNEVEN, arguments=arguments, objective=per_row)
    training.train()
    step = flatten_weights(make_model()) - flatten_weights(training.model)
    torch.testing.assert_close(step, plain_gradient(UNEVEN)[1] * 23 / 2, atol=1e-4, rtol=0)


@pytest.mark.parametrize("workers", [0, 2])
def test_each_row_comes_once_an_epoch_at_its_exact_step(workers):
    seen = []

    def curriculum(example, progress, rng):
        seen.append((progress, example.row))
        return []

    arguments = {"max_steps": -1, "num_train_epochs": 2, "per_device_train_batch_size": 3}
    arguments |= {"dataloader_num_workers": workers, "dataloader_persistent_workers": bool(workers)}
    trainer(colour_rows(5), arguments=arguments, curriculum=curriculum).train()
    progress, rows = zip(*seen, strict=True)
    assert progress == (0, 0, 0, 0.25, 0.25, 0.5, 0.5, 0.5, 0.75, 0.75)
    assert sorted(rows[:5]) == sorted(rows[5:]) == [1, 2, 3, 4, 5]
    assert rows[:5] != rows[5:]


def test_trainers_own_features_work_on_data_sets():
    rows = datasets.Dataset.from_list(colour_rows(8))
    arguments = {"max_steps": 2, "eval_strategy": "steps", "eval_steps": 1, "learning_rate": 0.01}
    arguments |= {"save_strategy": "steps", "save_steps": 1, "load_best_model_at_end": True}
    training = trainer(rows, arguments=arguments, eval_dataset=rows, knowledge=glossary())
    training.train()
    assert training.state.best_metric == training.evaluate()["eval_without_context_loss"]
    scores = training.evaluate({"few": colour_rows(2), "more": colour_rows(3)})
    assert (scores["eval_few_with_context_rows"], scores["eval_more_with_context_rows"]) == (2, 3)
    training.save_model("saved")
    assert wean.evaluate("saved", rows).without_context["loss"] == pytest.approx(
        training.state.best_metric
    )


def test_arguments_that_would_be_ignored_are_refused():
    with pytest.raises(wean.WeanError, match="data_collator"):
        trainer(UNEVEN, data_collator=list)
    with pytest.raises(wean.WeanError, match="label_smoothing_factor"):
        trainer(UNEVEN, arguments={"label_smoothing_factor": 0.1})
    with pytest.raises(wean.WeanError, match="Did you mean 'curriculum'"):
        trainer(UNEVEN, curiculum="none")
