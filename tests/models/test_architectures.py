"""Multimodal wrappers, experts, and control tokens that a model has never learned."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

import wean
from tests.commands import start_process, wait_for_exit
from tests.model_factories import (
    CHATML,
    WRAPPERS,
    colour_rows,
    make_model,
    make_tokenizer,
    save_model,
    save_wrapper,
    write_jsonl,
)
from tests.templates import real_tokenizer
from tests.training.test_distributed import fork
from wean.models.load import load_model
from wean.models.targets import adapter_config
from wean.settings import WeightSettings

IM_END = 3


def train(model, **changes):
    settings = {"out": "run", "steps": 2, "batch_size": 4, "lr": 0.02, "held_out": 0, **changes}
    return wean.train(colour_rows(), model=model, **settings)


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=torch.arange(2, 25)[None]).logits


def load_adapter(run):
    return load_file(run.adapter_dir / "adapter_model.safetensors")


def assert_adapter_is_the_model(run, base, kind=AutoModelForCausalLM):
    before, merged = (
        logits(kind.from_pretrained(directory)) for directory in (base, run.model_dir)
    )
    adapted = logits(PeftModel.from_pretrained(kind.from_pretrained(base), run.adapter_dir))
    torch.testing.assert_close(adapted, merged, atol=1e-4, rtol=0)
    assert not torch.allclose(adapted, before, atol=0.01)


def slow_but(quick, names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name != quick)) for name in names]


@pytest.mark.parametrize("kind", slow_but("qwen3_5", WRAPPERS))
def test_a_wrapper_trains_on_text_with_names_that_its_own_class_knows(kind):
    base = save_wrapper("base", kind)
    run = train(base, eval_data=colour_rows(2), held_out=None)
    assert all(".language_model." in name for name in load_adapter(run))
    assert_adapter_is_the_model(run, base, AutoModelForImageTextToText)
    found = wean.evaluate(run, colour_rows(2)).without_context
    assert found == pytest.approx(run.result["after"]["without_context"], abs=1e-4)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_named_layers_are_those_of_the_language_model(kind):
    model = load_model(save_wrapper("base", kind), torch.float32, False)
    settings = WeightSettings.parse({"lora_targets": ["q_proj", "v_proj"]})
    adapted = get_peft_model(model, adapter_config(model, settings, {})).targeted_module_names
    assert adapted
    assert all(".language_model." in name for name in adapted)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["", "--all-weights"])
@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_wrapper_trains_in_two_processes_as_in_one(kind, weights):
    save_wrapper("base", kind)
    write_jsonl(Path("data.jsonl"), colour_rows())
    flags = "data.jsonl --model base --steps 3 --batch-size 4 --held-out 0 --device cpu "
    flags += f"--activation-checkpointing {weights} --out "
    succeeded, output = fork(flags + "two")
    assert succeeded, output
    assert wait_for_exit(start_process(f"train {flags} one")) == 0
    one, two = ([r["loss"] for r in wean.Run(out).metrics] for out in ("one", "two"))
    assert two == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize("architecture", slow_but("gpt_oss", ["gpt_oss", "qwen3_moe"]))
def test_experts_are_adapted(architecture):
    base = save_model("base", architecture)
    run = train(base)
    trained = [w for name, w in load_adapter(run).items() if "experts" in name and "lora_B" in name]
    assert len(trained) == 4
    assert all(weight.any() for weight in trained)
    assert_adapter_is_the_model(run, base)


@pytest.mark.parametrize("architecture", ["gpt_oss", "qwen3_moe"])
@pytest.mark.parametrize(
    ("targets", "counts"),
    [(["q_proj"], (2, 0)), (["gate_up_proj"], (0, 2)), (["q_proj", "down_proj"], (2, 2))],
)
def test_experts_can_be_named(architecture, targets, counts):
    model, settings = make_model(architecture), WeightSettings.parse({"lora_targets": targets})
    adapted = get_peft_model(model, adapter_config(model, settings, {}))
    assert (len(adapted.targeted_module_names), len(adapted.targeted_parameter_names)) == counts


def with_untrained_tokens(tied=False):
    model = make_model(tie_word_embeddings=tied, initializer_range=0.3)
    with torch.no_grad():
        model.lm_head.weight[:IM_END] = model.lm_head.weight[IM_END] + 1e-4
    model.save_pretrained("base")
    make_tokenizer(CHATML).save_pretrained("base")
    return model


@pytest.mark.parametrize("tied", slow_but(False, [False, True]))
def test_a_stop_token_with_twins_is_learned(tied):
    with_untrained_tokens(tied)
    rows = [{"prompt": "ant", "completion": "red"}]
    run = wean.train(rows, model="base", out="run", steps=25, lr=0.02, held_out=0)
    merged, tokenizer = AutoModelForCausalLM.from_pretrained(run.model_dir), make_tokenizer(CHATML)
    chat = [{"role": "user", "content": "ant"}, {"role": "assistant", "content": "red"}]
    ids = tokenizer.apply_chat_template(chat, return_tensors="pt").input_ids[:, :-2]
    assert merged(ids).logits[0, -1].softmax(-1)[IM_END] > 0.6  # Among its twins, a quarter.
    assert merged.config.tie_word_embeddings == tied
    assert_adapter_is_the_model(run, "base")


def test_a_token_without_twins_is_left_alone():
    config = adapter_config(make_model(), WeightSettings.parse({}), {"<|im_end|>": IM_END})
    assert config.trainable_token_indices is None


def test_a_users_own_adapter_that_cannot_learn_to_stop_is_named(caplog):
    model = get_peft_model(with_untrained_tokens(), LoraConfig())
    wean.WeanTrainer(model, train_dataset=colour_rows(), processing_class=make_tokenizer(CHATML))
    assert "never learned to write its stop token" in caplog.text


@pytest.mark.parametrize("kind", slow_but("qwen3_5", ["qwen3_5", "gemma3", "experts", "twins"]))
def test_a_run_resumes_with_the_layers_that_the_first_release_chose(kind, monkeypatch):
    if kind == "twins":
        with_untrained_tokens()
    else:
        save_wrapper("base", kind) if kind in WRAPPERS else save_model("base", "gpt_oss")

    def as_released(model, settings, controls):
        targets = list(settings.lora_targets) or "all-linear"
        return LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules=targets)

    settings = {"save_every": 1, "lora_targets": ["q_proj"] if kind == "gemma3" else []}
    with monkeypatch.context() as released:
        released.setattr("wean.models.lora.adapter_config", as_released)
        released.setattr("wean.models.load._auto_class", lambda *_: AutoModelForCausalLM)
        run = train("base", **settings)
    expected = {name: weight.clone() for name, weight in load_adapter(run).items()}
    for directory in (run.adapter_dir, run.model_dir, run.checkpoints_dir / "checkpoint-2"):
        shutil.rmtree(directory)
    Path("run/result.json").unlink()
    torch.testing.assert_close(load_adapter(train("base", resume=True, **settings)), expected)


@pytest.mark.slow
def test_mistrals_own_tokenizer_does_not_replace_the_chat_template():
    data = Path(pytest.importorskip("mistral_common").__file__).with_name("data")
    save_model("base", "mistral", max_position_embeddings=4096)
    real_tokenizer("mistral_medium_3_5").save_pretrained("base")
    shutil.copy(data / "tekken_240718.json", "base/tekken.json")
    assert wean.preview(colour_rows(), model="base")[0].prompt.endswith("[/INST]")
