"""What a run saves: the merged model, the adapter, and what goes with them."""

import json
import os
import stat
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM, IA3Config, LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import wean
from tests.model_factories import CHATML, colour_rows, make_model, make_tokenizer, save_model
from wean.encoding.default_system import with_default_system
from wean.models.export import make_savable, write_model, write_tokenizer
from wean.models.origin import Origin
from wean.models.tensors import lazy, read_stored_tensors, write_checkpoint

load = AutoModelForCausalLM.from_pretrained
IDS = torch.arange(3, 43)[None]
SMALL = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0}
SMALL |= {"bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}


def logits(model):
    with torch.no_grad():
        return model.eval()(IDS).logits


def saved_base(architecture, directory="base", **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **SMALL, **changes)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    return Path(directory)


def lora(**changes):
    return LoraConfig(
        **{"r": 2, "target_modules": ["q_proj"], "init_lora_weights": False, **changes}
    )


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize(
    ("architecture", "adapter", "stays_tied"),
    [
        ("llama", lora(use_dora=True), True),
        ("llama", lora(trainable_token_indices=[5, 9]), True),
        ("llama", lora(target_modules=["lm_head"]), False),
        ("llama", lora(modules_to_save=["embed_tokens", "norm"]), False),
        ("llama", IA3Config(), True),
        ("qwen3_moe", lora(target_parameters=["experts.gate_up_proj", "experts.down_proj"]), True),
    ],
)
def test_merging_by_layers_gives_the_adapted_model(architecture, adapter, stays_tied):
    base = saved_base(architecture, tie_word_embeddings=True, **EXPERTS)
    model = get_peft_model(load(base), adapter)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    expected = logits(model)
    write_model(Path("merged"), model, Origin(base), torch.float32)

    torch.testing.assert_close(logits(load("merged")), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(logits(load(base)), expected, atol=0.01)
    assert torch.equal(logits(model), expected)
    names = load_file("merged/model.safetensors").keys()
    assert names ^ load_file(base / "model.safetensors").keys() == (
        set() if stays_tied else {"lm_head.weight"}
    )


@pytest.mark.parametrize("largest", [40, 10**9])
def test_the_library_reads_what_is_written(tmp_path, monkeypatch, largest):
    monkeypatch.setattr("wean.models.tensors.LARGEST_FILE", largest)
    tensors = {
        "odd": torch.randn(3).bfloat16(),
        "turned": torch.randn(3, 4).T,
        "scalar": torch.tensor(7),
        "mask": torch.tensor([True, False, True]),
        "empty": torch.zeros(0, 2),
    }
    write_checkpoint(tmp_path, {name: lazy(tensor) for name, tensor in tensors.items()})
    files = list(tmp_path.glob("*.safetensors"))
    assert len(files) == (3 if largest == 40 else 1)
    by_library = {name: one for file in files for name, one in load_file(file).items()}
    torch.testing.assert_close(by_library, tensors, atol=0, rtol=0)
    by_wean = {name: one.load() for name, one in read_stored_tensors(tmp_path).items()}
    torch.testing.assert_close(by_wean, tensors, atol=0, rtol=0)


@pytest.mark.parametrize("all_weights", [False, True])
def test_a_run_keeps_what_its_base_came_with(all_weights, monkeypatch, request):
    base = save_model(Path("base"), template=CHATML, tie_word_embeddings=True)
    weights = {name: one.clone() for name, one in load_file(base / "model.safetensors").items()}
    spare = {"mtp.norm.weight": torch.randn(32), "model.layers.2.eh_proj.weight": torch.randn(2, 2)}
    tied = {"lm_head.weight": weights["model.embed_tokens.weight"].clone()}
    save_file(weights | spare | tied, base / "model.safetensors", {"format": "pt"})
    kept, left = ["tokenizer.model", "preprocessor_config.json", "LICENSE"], ["vocab.csv", "a.gguf"]
    for name in kept + left:
        (base / name).write_text("{}")
    (base / "generation_config.json").write_text('{"eos_token_id": 1, "temperature": 0.9}')
    (base / "README.md").write_text("---\nlicense: mit\n---\n")
    request.addfinalizer(partial(os.umask, os.umask(0o027)))

    settings = {"steps": 1, "held_out": 0, "system": "Be brief.", "all_weights": all_weights}
    run = wean.train(colour_rows(2), model="base", out=Path("run").resolve(), **settings)
    merged = load_file(run.model_dir / "model.safetensors")
    assert merged.keys() == weights.keys() | spare.keys()
    assert all(torch.equal(merged[name], spare[name]) for name in spare)
    assert [name for name in kept + left if (run.model_dir / name).exists()] == kept
    assert "license: mit" in (run.model_dir / "README.md").read_text()
    assert {stat.S_IMODE(f.stat().st_mode) for f in run.path.rglob("*.safetensors")} == {0o640}
    chat = [{"role": "user", "content": "ant"}]
    prompt = AutoTokenizer.from_pretrained(run.model_dir).apply_chat_template(chat, tokenize=False)
    assert prompt.startswith("<|im_start|>system\nBe brief.<|im_end|>")

    if not all_weights:
        monkeypatch.chdir(run.checkpoints_dir)
        adapted = AutoPeftModelForCausalLM.from_pretrained(run.adapter_dir)
        torch.testing.assert_close(logits(adapted), logits(load(run.model_dir)))


def test_layers_that_the_base_names_otherwise_are_no_spare_parts():
    base = save_model(Path("base"), "gpt2")
    weights = load_file(base / "model.safetensors")
    as_of_old = {name.removeprefix("transformer."): one.clone() for name, one in weights.items()}
    save_file(as_of_old, base / "model.safetensors", {"format": "pt"})
    write_model(Path("merged"), load(base), Origin(base), torch.float32)
    assert load_file("merged/model.safetensors").keys() == weights.keys()


@pytest.mark.parametrize("tower", ["vision_tower.", "vision_tower.vision_model."])
def test_tensors_keep_the_names_that_the_base_gave_them(tower):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    vision |= {"num_hidden_layers": 1, "image_size": 28, "patch_size": 14}
    config = AutoConfig.for_model("gemma3", text_config=SMALL, vision_config=vision)
    AutoModelForCausalLM.from_config(config).save_pretrained(base := Path("base"))
    stored = load_file(base / "model.safetensors")
    weights = {name.replace("vision_tower.", tower): one.clone() for name, one in stored.items()}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    write_model(Path("merged"), get_peft_model(load(base), lora()), Origin(base), torch.float32)
    assert load_file("merged/model.safetensors").keys() == weights.keys()


def test_only_generation_settings_that_contradict_the_rest_are_dropped():
    model = make_model()
    given = {"top_p": 0.6, "do_sample": True, "length_penalty": 2.0, "repetition_penalty": 1.1}
    model.generation_config = GenerationConfig(**given)
    make_savable(model)
    model.generation_config.save_pretrained("saved")
    stored = json.loads(Path("saved/generation_config.json").read_text())
    assert given.items() - stored.items() == {("length_penalty", 2.0)}


WITHOUT_SYSTEM = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('No.') }}{% endif %}"
    "[{{ m.role }}]{{ m.content }}{% endfor %}"
)


@pytest.mark.parametrize("system", ["Be brief.", 'Say "é" {{ x }} {% if %}\\n\n\tTEXT 😀'])
def test_a_template_adds_the_system_prompt_once_where_there_is_none(system):
    def written(template, *chat, default=None):
        tokenizer = with_default_system(
            with_default_system(make_tokenizer(template), default), default
        )
        turns = [{"role": role, "content": text} for role, text in chat]
        return tokenizer.apply_chat_template(turns, tokenize=False)

    question, system_turn = ("user", "ant"), ("system", "Other.")
    for template in (CHATML, "\n  " + CHATML):
        assert written(template, question, default=system) == written(
            template, ("system", system), question
        )
        assert written(template, system_turn, question, default=system) == written(
            template, system_turn, question
        )
    folded = ("user", f"{system}\n\nant")
    for asked in (question, folded):
        assert written(WITHOUT_SYSTEM, asked, default=system) == written(WITHOUT_SYSTEM, folded)


def test_a_template_that_reads_parts_gets_the_system_prompt_as_one():
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content[0].text }}{% endfor %}"
    tokenizer = with_default_system(make_tokenizer(template), "Be brief.")
    chat = [{"role": "user", "content": [{"type": "text", "text": "ant"}]}]
    assert tokenizer.apply_chat_template(chat, tokenize=False) == "[system]Be brief.[user]ant"


def rope(kind="default", **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 777.0, **more}}


STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 16}
FACTORS = {"short_factor": [1.0, 2.0, 3.0, 4.0], "long_factor": [2.0, 3.0, 4.0, 5.0]}
BY_LAYER = {
    "full_attention": rope("linear", factor=8.0)["rope_parameters"],
    "sliding_attention": {"rope_type": "default", "rope_theta": 55.0},
}
CHANGED_SINCE_4 = {
    "llama": rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **STRETCHED),
    "qwen2": rope("yarn", **STRETCHED) | {"max_position_embeddings": 64},
    "qwen3_moe": rope() | EXPERTS,
    "phi3": rope("longrope", **FACTORS) | {"original_max_position_embeddings": 16},
    "gpt_neox": rope(partial_rotary_factor=0.5),
    "gemma3_text": {"rope_parameters": BY_LAYER, "layer_types": list(BY_LAYER)},
}


def saved_for_4(architecture):
    base = saved_base(architecture, f"{architecture}/base", **CHANGED_SINCE_4[architecture])
    write_model(
        directory := Path(architecture, "model"), model := load(base), Origin(base), torch.float32
    )
    tokenizer = make_tokenizer(CHATML, adds_bos=True)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_end|>"]})
    write_tokenizer(directory, tokenizer, None, Origin(base))
    return directory, model, tokenizer


@pytest.mark.parametrize("architecture", CHANGED_SINCE_4)
def test_the_spelling_of_version_4_means_the_same_to_version_5(architecture):
    directory, model, tokenizer = saved_for_4(architecture)
    assert json.loads((directory / "config.json").read_text())["rope_theta"] == 777
    assert torch.equal(logits(load(directory)), logits(model))
    again = AutoTokenizer.from_pretrained(directory)
    assert set(tokenizer.all_special_tokens) <= set(again.all_special_tokens)


IN_VERSION_4 = """
import sys, torch, transformers
assert transformers.__version__.startswith("4.57")
for folder in sys.argv[1:]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    text = transformers.AutoTokenizer.from_pretrained(folder)("ant bee<|im_end|>")
    torch.save((model(torch.arange(3, 43)[None]).logits, dict(text)), folder + "/found.pt")
"""


@pytest.mark.slow
def test_transformers_4_57_computes_the_same():
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", "old"]
    subprocess.run([*install, "transformers==4.57.*"], check=True)
    saved = list(map(saved_for_4, CHANGED_SINCE_4))
    command = [sys.executable, "-c", IN_VERSION_4, *(directory for directory, *_ in saved)]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": "old"}, check=True)
    for directory, model, tokenizer in saved:
        found, text = torch.load(directory / "found.pt")
        torch.testing.assert_close(found, logits(model), atol=1e-4, rtol=0)
        assert text == dict(tokenizer("ant bee<|im_end|>"))


MERGING = """
import resource, torch
from functools import partial
from pathlib import Path
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig
from wean.models.export import write_model
from wean.models.origin import Origin

config = LlamaConfig(vocab_size=1024, hidden_size=512, intermediate_size=2048, num_hidden_layers=64)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(target_modules="all-linear"))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
write_model(Path("merged"), model, Origin(None), torch.float32)
grown = 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
print(grown / model.get_memory_footprint())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems count memory in other units.")
def test_merging_takes_little_memory_beside_the_model():
    assert float(subprocess.check_output([sys.executable, "-c", MERGING])) < 0.25
