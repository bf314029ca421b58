"""What each part of the fast path gains, by leaving it out: python benchmarks/ablation.py

A machine drifts by more than some parts gain. So each batch runs forwards and backwards in every
way before the next one does, and only its own times are compared.
"""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import quantiles
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from contenders import Job, collect_steps, new_model, new_trainer
from measuring import save
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from workloads import OWN_HINTS, RULEBOOK

from wean.encoding.tokens import Tokens
from wean.generation.decoding import complete
from wean.objectives.base import cross_entropy
from wean.packing.batcher import Batcher
from wean.packing.kernels import use_custom_kernels
from wean.packing.precision import has_bfloat16
from wean.packing.products import has_both_libraries, prefers_onednn

STEPS = 7
# The rows, the tokens of each answer and the rounds. A teacher answers questions on a document of
# about 1,000 words, and a check asks short ones with no hints.
ANSWERING = {
    "answering on a document": (Job(RULEBOOK, "full", 1, 48, rulebook_tokens=1500), 32, 3),
    "answering with no hints": (Job(OWN_HINTS, "none", 1, 16), 12, 7),
}
# What each part is replaced by, under wean.packing.
STAND_INS = {
    "fused layers": ("decoder._is_stock", lambda *_: False),
    "fused LoRA": ("kernels._forward", lambda layer, x: type(layer).forward(layer, x)),
    "tiles": ("batch.build_tiles", lambda *_: None),
    "blocks": ("attention.block_length", lambda _: 10**6),
    "oneDNN": ("products._takes_onednn", lambda *_: False),
    "attention by products": ("attention.MAX_PAIRS_KEPT", 0),
    "attention by groups": ("attention.by_groups", lambda *given: _copying_keys(*given)),
}
# Fused LoRA and blocks serve where the part before them does not apply.
IN_TRAINING = ["fused layers", "fused layers + fused LoRA", "tiles", "tiles + blocks"]


@contextmanager
def without(parts: str) -> Iterator[None]:
    with ExitStack() as stack:
        for part in parts.split(" + ") if parts != "nothing" else ():
            name, stand_in = STAND_INS[part]
            stack.enter_context(patch(f"wean.packing.{name}", stand_in))
        yield


def seconds_for(model: Any, batcher: Batcher, rows: list[Tokens], left_out: str) -> float:
    with without(left_out), use_custom_kernels(model), batcher.fused():
        start = time.perf_counter()
        for batch in batcher(rows):
            with torch.autocast("cpu", enabled=model.dtype == torch.bfloat16):
                loss, _ = cross_entropy(model, batch, 0)
            loss.backward()
        return round(time.perf_counter() - start, 3)


def measure(job: Job) -> dict[str, Any]:
    parts = IN_TRAINING + ["oneDNN"] * (job.dtype == "float32" and prefers_onednn())
    seconds: dict[str, list[float]] = {name: [] for name in ["nothing", *parts]}
    model, rng = new_model(job).train(), random.Random(0)
    batcher, steps = Batcher(model), collect_steps(new_trainer(job, model))
    seconds_for(model, batcher, steps[0], "nothing")
    for rows in steps:
        for name in rng.sample(list(seconds), len(seconds)):
            seconds[name].append(seconds_for(model, batcher, rows, name))
    return _compared(f"{job.workload}, {job.dtype}", seconds)


def measure_answering(kind: str, dtype: str) -> dict[str, Any]:
    job, tokens, rounds = ANSWERING[kind]
    model = new_model(job := replace(job, dtype=dtype))
    batcher, (rows,) = Batcher(model), collect_steps(new_trainer(job, model))
    prompts, stops = [row.last_prompt for row in rows], [model.config.eos_token_id]
    in_float32 = ["attention by groups"] + ["oneDNN"] * has_both_libraries()
    parts = ["fused layers", *(in_float32 if dtype == "float32" else ["attention by products"])]
    seconds: dict[str, list[float]] = {name: [] for name in ["nothing", *parts]}
    with batcher.running():
        complete(model, batcher, prompts, stops, 1)  # The document is read off the clock.
        for name in list(seconds) * rounds:
            with without(name):
                start = time.perf_counter()
                complete(model, batcher, prompts, stops, tokens)
                seconds[name].append(round(time.perf_counter() - start, 3))
    return _compared(f"{kind}, {dtype}", seconds)


def main() -> None:
    figures = {}
    for dtype in ["bfloat16"] * has_bfloat16() + ["float32"]:
        for workload in (OWN_HINTS, RULEBOOK):
            figures[f"{workload}, {dtype}"] = measure(Job(workload, "full", STEPS, dtype=dtype))
        for kind in ANSWERING:
            figures[f"{kind}, {dtype}"] = measure_answering(kind, dtype)
    save("ablation", figures)


def _copying_keys(query: Any, key: Any, value: Any, mask: Any, scale: float) -> Any:
    layer = SimpleNamespace(num_key_value_groups=query.shape[1] // key.shape[1])
    return sdpa_attention_forward(layer, query, key, value, mask, scaling=scale)[0]


def _compared(title: str, seconds: dict[str, list[float]]) -> dict[str, Any]:
    slower = {name: _quartiles(times, seconds["nothing"]) for name, times in seconds.items()}
    print(title, slower, flush=True)
    return {"quartiles_of_times_as_slow_without": slower, "seconds": seconds}


def _quartiles(times: list[float], whole: list[float]) -> list[float]:
    return [round(q, 2) for q in quantiles(a / b for a, b in zip(times, whole, strict=True))]


if __name__ == "__main__":
    main()
