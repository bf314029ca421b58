"""--quantize, and checkpoints that come quantised."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import wean
from tests.model_factories import (
    CHATML,
    colour_rows,
    glossary,
    make_model,
    make_tokenizer,
    save_model,
)
from wean.models.load import is_quantised, load_model, load_to_run
from wean.settings import ModelSettings

SETTINGS = {"out": "run", "steps": 4, "batch_size": 4, "lr": 0.01, "eval_data": colour_rows(4)}
BITS = pytest.mark.parametrize("bits", ["4bit", "8bit"])


def mark_as_quantised(directory, **quantisation):
    file = Path(directory, "config.json")
    file.write_text(
        json.dumps({**json.loads(file.read_text()), "quantization_config": quantisation})
    )


def save_mxfp4():
    """Every weight of the experts is 0.5: code 1 twice in each byte, at a scale of one."""
    save_model("base", "gpt_oss")
    weights = {name: w.clone() for name, w in load_file("base/model.safetensors").items()}
    for name in [name for name in weights if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        weights[f"{name}_blocks"] = torch.full((*shape, 16), 0x11, dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full(shape, 127, dtype=torch.uint8)
    save_file(weights, "base/model.safetensors", {"format": "pt"})
    mark_as_quantised("base", quant_method="mxfp4")
    return "model.layers.0.mlp.experts.down_proj"


def save_fp8():
    """Every weight of the projections is 0.5: 2 at a scale of a quarter."""
    save_model("base")
    weights = {name: w.clone() for name, w in load_file("base/model.safetensors").items()}
    for name in [name for name in weights if name.endswith("_proj.weight")]:
        weights[name] = torch.full(weights[name].shape, 2.0).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.tensor(0.25)
    save_file(weights, "base/model.safetensors", {"format": "pt"})
    mark_as_quantised("base", quant_method="fp8", weight_block_size=None)
    return "model.layers.0.mlp.down_proj.weight"


@pytest.mark.parametrize(
    ("save", "quantiser"),
    [(save_mxfp4, "mxfp4.Mxfp4"), (save_fp8, "finegrained_fp8.FineGrainedFP8")],
)
def test_a_format_for_inference_is_unpacked_even_where_it_could_run(save, quantiser, monkeypatch):
    # It is this check that falls back on unpacking, on a machine without the kernels.
    check = f"transformers.quantizers.quantizer_{quantiser}HfQuantizer.validate_environment"
    monkeypatch.setattr(check, lambda *_, **__: None)
    name = save()
    model = load_model("base", torch.float32, False)
    assert not is_quantised(model)
    assert (model.get_parameter(name) == 0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize("save", [save_mxfp4, save_fp8])
def test_a_format_for_inference_trains_and_is_merged_unpacked(save):
    save()
    run = wean.train(colour_rows(), model="base", **SETTINGS)
    assert not any("scale" in name for name in load_file(run.model_dir / "model.safetensors"))
    found = wean.evaluate(run, colour_rows(4)).without_context
    assert found["loss"] == pytest.approx(run.result["after"]["without_context"]["loss"], abs=1e-3)


@pytest.mark.parametrize(
    "command",
    [
        "train data.jsonl --model {} --out run",
        "teach glossary.jsonl --model {} --out run",
        "teach glossary.jsonl --model {} --out run --dry-run",
        "eval {} data.jsonl",
        "ask {} why",
        "audit {0} --base {0} --knowledge glossary.jsonl",
    ],
)
def test_no_command_passes_over_the_flag(cli, files, chat_model, command, monkeypatch):
    monkeypatch.setattr("wean.models.quantisation.find_spec", lambda name: None)
    refused = cli(*command.format(chat_model).split(), "--quantize", "4bit")
    assert (refused.status, "install bitsandbytes" in refused.err) == (2, True)


def test_what_cannot_be_quantised_is_refused(plain_model):
    with pytest.raises(wean.WeanError, match="--all-weights"):
        wean.train(colour_rows(), model=plain_model, quantize="4bit", all_weights=True, **SETTINGS)
    with pytest.raises(wean.WeanError, match="A loaded model is used as it is"):
        wean.ask(make_model(), "why", tokenizer=make_tokenizer(), quantize="4bit")
    mark_as_quantised(save_model("base"), quant_method="gptq", bits=4)
    with pytest.raises(wean.WeanError, match="quantised already, as gptq"):
        wean.ask("base", "why", quantize="4bit")


@pytest.mark.slow
@BITS
def test_qlora_gives_its_scores_again_quantised_and_nearly_so_merged(bits):
    save_model("base", hidden_size=64)
    run = wean.train(colour_rows(), model="base", quantize=bits, **SETTINGS)
    before, after = (run.result[when]["without_context"]["loss"] for when in ("before", "after"))

    def loss(model, **settings):
        return wean.evaluate(model, colour_rows(4), **settings).without_context["loss"]

    assert loss("base", quantize=bits) == pytest.approx(before, abs=0.005)
    assert loss("base") != pytest.approx(before, abs=1e-4)
    assert loss(run, quantize=bits) == pytest.approx(after, abs=0.005)
    assert abs(loss(run) - after) < 0.05 * (before - after)
    assert not is_quantised(AutoModelForCausalLM.from_pretrained(run.model_dir))
    assert is_quantised(
        load_to_run("run/model", ModelSettings.parse({"model": "run", "quantize": bits}))
    )


def test_an_adapter_is_not_put_on_a_base_that_has_changed():
    wean.train(colour_rows(), model=save_model("base"), **SETTINGS | {"steps": 1})
    save_model("base", seed=1)
    with pytest.raises(wean.WeanError, match="base has changed since"):
        load_to_run("run/model", ModelSettings.parse({"model": "run", "quantize": "4bit"}))


@pytest.mark.slow
@BITS
def test_a_table_is_taught_with_qlora(bits):
    save_model("base", template=CHATML, hidden_size=64)
    run = wean.teach(glossary()[:4], model="base", out="run", quantize=bits)
    assert wean.Run(run.path).config["quantize"] == bits
    assert "red" in wean.ask("run", "What is ant?", quantize=bits)


@pytest.mark.slow
def test_experts_that_stay_unquantised_are_named(caplog):
    model = load_model(save_model("base", "qwen3_moe"), torch.float32, False, quantize="4bit")
    assert model.get_parameter("model.layers.0.mlp.experts.down_proj").dtype == torch.float32
    assert "cannot quantise this model's experts" in caplog.text
