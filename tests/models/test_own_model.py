"""Models that the user has loaded already."""

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import wean
from tests.model_factories import colour_rows, glossary, make_model, make_tokenizer, save_model
from tests.reference_loss import flatten_weights

load = AutoModelForCausalLM.from_pretrained
SETTINGS = {"knowledge": glossary(), "steps": 3, "lr": 0.01, "device": "cpu", "held_out": 0}


def train(model, out="run", **changes):
    return wean.train(colour_rows(), model=model, out=out, **{**SETTINGS, **changes})


def logits(model):
    with torch.no_grad():
        return model.eval()(torch.arange(5, 25)[None]).logits.float()


@pytest.mark.parametrize("all_weights", [False, True])
def test_a_loaded_model_trains_as_its_name_does_and_in_place(plain_model, all_weights):
    model = load(plain_model)
    in_memory, named = (
        train(m, f"{n}", all_weights=all_weights) for n, m in enumerate([model, plain_model])
    )
    assert torch.equal(
        flatten_weights(load(in_memory.model_dir)), flatten_weights(load(named.model_dir))
    )
    assert torch.equal(flatten_weights(model), flatten_weights(load(named.model_dir)))
    by_object, by_name = (wean.evaluate(m, colour_rows(2)).without_context for m in (model, named))
    assert by_object == pytest.approx(by_name, abs=1e-5)


@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
def test_an_adapter_on_one_of_two_tied_layers_is_merged_into_that_one(plain_model, target):
    run = train(plain_model, lora_targets=[target], eval_data=colour_rows(2), held_out=None)
    found = wean.evaluate(run, colour_rows(2)).without_context
    assert found == pytest.approx(run.result["after"]["without_context"], abs=1e-5)


@pytest.mark.parametrize("kind", [{"modules_to_save": ["lm_head"]}, {"init_lora_weights": "pissa"}])
def test_a_peft_model_keeps_its_own_adapter(kind):
    config = LoraConfig(r=3, target_modules=["q_proj"], **kind)
    model = get_peft_model(make_model(tie_word_embeddings=True), config)
    before = logits(model)
    run = train(model, tokenizer=make_tokenizer())
    torch.testing.assert_close(logits(load(run.model_dir)), logits(model), atol=1e-5, rtol=0)
    assert not torch.allclose(logits(model), before, atol=0.01)
    assert any("lora_A" in name for name in model.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_quantised_model_is_merged_into_the_weights_that_it_was_trained_on(bits, tmp_path):
    base = save_model(tmp_path / "base", hidden_size=64)
    model = load(base, quantization_config=BitsAndBytesConfig(**{bits: True}))
    model = get_peft_model(model, LoraConfig(target_modules="all-linear", lora_alpha=32))
    before = logits(model)
    merged = load(train(model, held_out=1).model_dir)
    assert not hasattr(merged.config, "quantization_config")
    assert (logits(merged) - logits(model)).norm() < 0.1 * (logits(model) - before).norm()


def test_a_stopped_run_resumes_with_the_same_object_and_not_without(plain_model):
    def stop_at(progress_to_stop):
        def curriculum(example, progress, rng):
            if progress > progress_to_stop:
                raise KeyboardInterrupt
            return example.hints

        return {"curriculum": curriculum, "save_every": 1}

    model = load(plain_model)
    with pytest.raises(KeyboardInterrupt):
        train(model, **stop_at(0.5))
    with pytest.raises(wean.WeanError, match="model of run was in no file"):
        wean.train(colour_rows(), out="run", resume=True)
    runs = train(model, resume=True, **stop_at(1)), train(plain_model, "other", **stop_at(1))
    assert torch.equal(*(flatten_weights(load(run.model_dir)) for run in runs))


@pytest.mark.parametrize(
    ("make", "settings", "cause"),
    [
        (lambda: torch.nn.Linear(1, 1), {}, "not a Linear"),
        (lambda: make_model().model, {}, "no output layer"),
        (make_model, {"tokenizer": None}, "pass its tokenizer"),
        (lambda: "a-name", {}, "goes with a loaded model"),
        (lambda: get_peft_model(make_model(), LoraConfig()), {"lora_rank": 4}, "adapter already"),
        (lambda: get_peft_model(make_model(), LoraConfig(inference_mode=True)), {}, "frozen"),
        (
            lambda: get_peft_model(
                make_model(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
            ),
            {},
            "one adapter on the weights",
        ),
    ],
)
def test_what_could_not_be_saved_is_refused_before_training(make, settings, cause, tmp_path):
    with pytest.raises(wean.WeanError, match=cause):
        train(make(), **{"tokenizer": make_tokenizer(), **settings})
    assert not (tmp_path / "run").exists()
