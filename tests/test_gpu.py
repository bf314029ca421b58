"""What only a GPU can show: make test-gpu. With WEAN_TEST_DEVICE=cpu, these try themselves out."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, TrainerCallback, TrainingArguments

import wean
from tests import model_factories
from tests.packing.test_batcher import FAMILIES, rows
from tests.reference_loss import flatten_weights, gradients, plain_loss
from wean.demo import DemoSettings, run_demo
from wean.generation.decoding import complete
from wean.objectives.base import cross_entropy
from wean.packing.batcher import Batcher

DEVICE = os.environ.get("WEAN_TEST_DEVICE", "cuda")
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
pytestmark = [pytest.mark.gpu, *[NEEDS_CUDA] * (DEVICE == "cuda")]
RUN = {"data": "data.jsonl", "knowledge": "glossary.jsonl", "device": DEVICE, "batch_size": 4}


def build_model(family="llama", dtype=torch.float32):
    positions = "n_positions" if family == "gpt2" else "max_position_embeddings"
    return model_factories.make_model(family, **{positions: 2048}).to(DEVICE, dtype)


def packed_gradients(model, sequences):
    (batch,) = Batcher(model, "always")(sequences)
    assert "wean_tree" in batch.inputs
    loss, count = cross_entropy(model, batch, 0)
    return gradients(model, loss / count)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prefix", [0, 20, 700])
def test_a_pack_is_as_near_to_the_exact_gradient_as_a_padded_batch(family, prefix):
    sequences, exact, half = rows(prefix), build_model(family), build_model(family, torch.bfloat16)
    expected = gradients(exact, plain_loss(exact, sequences))
    torch.testing.assert_close(packed_gradients(exact, sequences), expected, atol=1e-4, rtol=0)
    packed, padded = packed_gradients(half, sequences), gradients(half, plain_loss(half, sequences))
    assert (packed - expected).norm() < 2 * (padded - expected).norm()


def test_replies_after_a_recalled_prefix_are_the_plain_ones():
    model, prompts, replies = build_model(), [tokens.last_prompt for tokens in rows(300)], []
    for batcher in (Batcher(model, "always"), Batcher(model, "never")):
        with batcher.running():
            replies.append(complete(model, batcher, prompts, [1], 6))
    assert replies[0] == replies[1]


@NEEDS_CUDA
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rulebook_of_20_000_tokens_takes_under_300_mb(dtype):
    model = model_factories.make_model(max_position_embeddings=2**15).to(DEVICE, dtype)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    packed_gradients(model, rows(20_000))
    assert torch.cuda.max_memory_allocated() - before < 300e6


@NEEDS_CUDA
@pytest.mark.parametrize("packing", ["always", "auto"])
def test_nothing_within_a_step_waits_for_the_device(packing):
    class ForbidWaits(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            torch.cuda.set_sync_debug_mode("error" if state.global_step else "default")

        def on_step_end(self, *_, **__):
            torch.cuda.set_sync_debug_mode("default")

    model = get_peft_model(
        build_model(dtype=torch.bfloat16), LoraConfig(target_modules="all-linear")
    )
    quiet = {"save_strategy": "no", "report_to": []}
    trainer = wean.WeanTrainer(
        model,
        TrainingArguments("out", max_steps=4, bf16=True, **quiet),
        train_dataset=model_factories.colour_rows(20),
        knowledge=model_factories.glossary(),
        processing_class=model_factories.make_tokenizer(),
        packing=packing,
        callbacks=[ForbidWaits()],
    )
    try:
        assert trainer.train().global_step == 4
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_resumed_run_ends_as_an_unbroken_one(files, chat_model):
    settings = RUN | {"model": chat_model, "steps": 6, "save_every": 3, "optimizer": "sgd"}
    unbroken = wean.train(**settings, lr=0.1, out="unbroken")
    run = wean.Run(shutil.copytree(unbroken.path, "resumed"))
    for made in (run.checkpoints_dir / "checkpoint-6", run.model_dir, run.adapter_dir):
        shutil.rmtree(made)
    Path("resumed/result.json").unlink()
    wean.train(**settings, lr=0.1, out="resumed", resume=True)
    found, expected, base = (
        flatten_weights(AutoModelForCausalLM.from_pretrained(directory))
        for directory in (run.model_dir, unbroken.model_dir, chat_model)
    )
    # A GPU sums some gradients in no fixed order.
    assert (found - expected).norm() < 0.02 * (expected - base).norm()


def test_qlora_learns(files, chat_model):
    pytest.importorskip("bitsandbytes")
    run = wean.train(**RUN, model=chat_model, quantize="4bit", steps=40, lr=0.01, out="run")
    losses = [line["loss"] for line in run.metrics if "loss" in line]
    assert losses[-1] < 0.7 * losses[0]


def test_the_demo_runs(chat_model):
    run, _ = run_demo(DemoSettings(model=chat_model, steps=30))
    assert run.result["device"].startswith(DEVICE)
    assert run.result["steps"] <= 30


@NEEDS_CUDA
def test_the_demo_learns_on_the_real_model(default_reference_config):
    try:
        snapshot_download(DemoSettings().model, allow_patterns=["*.json", "*.safetensors"])
    except OSError:
        pytest.skip("the model cannot be downloaded")
    run, _ = run_demo(DemoSettings())
    assert run.result["after"]["without_context"]["exact_match"] >= 0.98
