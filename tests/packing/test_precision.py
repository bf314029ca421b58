import shutil
from pathlib import Path

import pytest
import torch

import wean
from tests.model_factories import glossary
from wean.packing.precision import NARROWEST, gains_from_bfloat16


@pytest.mark.parametrize(
    ("feature", "width", "speed_up", "chosen"),
    [
        *((feature, NARROWEST, 2, True) for feature in ("avx512_bf16", "amx_bf16", "bf16")),
        ("avx512_bf16", NARROWEST, 1.1, False),
        ("avx512_bf16", NARROWEST - 1, 2, False),
        ("avx2", NARROWEST, 2, False),
    ],
)
def test_bfloat16_needs_the_processor_a_wide_model_and_a_clear_gain(
    feature, width, speed_up, chosen, monkeypatch
):
    seconds = {torch.float32: speed_up, torch.bfloat16: 1}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    monkeypatch.setattr("wean.packing.precision._seconds", lambda _, dtype: seconds[dtype])
    assert gains_from_bfloat16(width) == chosen


@pytest.mark.parametrize("first", [True, False])
def test_a_resumed_run_keeps_the_outcome_of_its_trial(first, chat_model, monkeypatch):
    outcomes = iter([first, not first])
    monkeypatch.setattr("wean.teaching.model_context.has_bfloat16", lambda: True)
    monkeypatch.setattr("wean.teaching.model_context.gains_from_bfloat16", lambda _: next(outcomes))
    settings = {"model": chat_model, "minutes": 0.01, "out": "run", "device": "cpu", "resume": True}
    run = wean.teach(glossary()[:3], **settings)
    Path("run/result.json").unlink()
    for made in (run.model_dir, run.adapter_dir):
        shutil.rmtree(made)
    device = wean.teach(glossary()[:3], **settings).result["device"]
    assert device == ("cpu, bfloat16" if first else "cpu, float32")
