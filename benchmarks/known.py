"""Minutes until a rulebook is known, by `teach` and by TRL: python benchmarks/known.py

`teach` is timed from the call until the model is written, with its checks and its exam. TRL trains
on the same examples for as long, and is tested along the way with its clock stopped.
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch
from measuring import apart, save
from peft import LoraConfig
from teaching import MODEL, ROUTES, countries, names_the_country
from training import product_peak
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

import wean
from wean.evaluation.suites import SuiteEvaluator
from wean.teaching.config import TeachConfig

RECIPE = TeachConfig().to_train_settings()
SEED, ENTRIES = 31, 60
TESTS_OF_TRL, RATE_OF_TRL = 3, 1e-3
Files = dict[str, Path]


def score(model: Any, files: Files, metric: Any, **options: Any) -> dict[str, float]:
    """By the task's metric, and by whether the right answer is anywhere in a reply."""
    rows = list(map(json.loads, files["eval_data"].read_text().splitlines()))
    found = wean.evaluate(model, rows, metric=metric, max_new_tokens=24, **options)
    replies = [row["without_context"]["prediction"] for row in found.predictions]
    held = [row["completion"] in reply for row, reply in zip(rows, replies, strict=True)]
    return {
        "score": round(found.without_context[getattr(metric, "__name__", metric)], 3),
        "holds_the_answer": round(fmean(held), 3),
    }


def run_teach(files: Files, metric: Any) -> dict[str, Any]:
    examining, ask = [], SuiteEvaluator.evaluate_suites

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        marks = ask(*arguments, **options)
        examining.append(time.perf_counter() - start)
        return marks

    out, start = files["data"].with_name("run"), time.perf_counter()
    with patch.object(SuiteEvaluator, "evaluate_suites", timed):
        run = wean.teach(
            files["knowledge"],
            examples=files["data"],
            model=MODEL,
            seed=SEED,
            out=out,
            device="cpu",
        )
    seconds = time.perf_counter() - start
    dtype = run.result["device"].rpartition(", ")[2]
    return {
        "seconds": round(seconds),
        "share_of_checks_and_exam": round(sum(examining) / seconds, 3),
        **score(run, files, metric, dtype=dtype, device="cpu"),
        "dtype": dtype,
        **{name: run.result[name] for name in ("steps", "flops", "verdict", "forgetting")},
    }


class Clock(TrainerCallback):
    def __init__(self, seconds: float, test: Callable[[], dict[str, float]]) -> None:
        self._seconds, self._test = seconds, test
        self.tests: list[dict[str, float]] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._began = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        spent = time.perf_counter() - self._began
        if spent >= self._seconds * (len(self.tests) + 1) / TESTS_OF_TRL:
            steps = state.global_step
            self.tests.append({"seconds": round(spent), "steps": steps, **self._test()})
            self._began = time.perf_counter() - spent
            control.should_training_stop = len(self.tests) == TESTS_OF_TRL


def run_trl(files: Files, metric: Any, seconds: float, dtype: str) -> dict[str, Any]:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    turns = {"prompt": "user", "completion": "assistant"}
    chats = [
        {column: [{"role": role, "content": row[column]}] for column, role in turns.items()}
        for row in map(json.loads, files["data"].read_text().splitlines())
    ]
    tokenizer, rank = AutoTokenizer.from_pretrained(MODEL), RECIPE["lora_rank"]
    config = SFTConfig(
        tempfile.gettempdir(),
        per_device_train_batch_size=RECIPE["batch_size"],
        learning_rate=RATE_OF_TRL,
        lr_scheduler_type="constant_with_warmup",
        warmup_steps=5,
        max_steps=10**6,
        bf16=dtype == "bfloat16",
        activation_checkpointing=False,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        seed=SEED,
    )
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=getattr(torch, dtype)),
        config,
        train_dataset=Dataset.from_list(chats),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"),
    )
    clock = Clock(seconds, lambda: score(trainer.model, files, metric, tokenizer=tokenizer))
    trainer.add_callback(clock)
    trainer.train()
    return {"tests": clock.tests}


def main() -> None:
    figures = {}
    with tempfile.TemporaryDirectory() as directory:
        tasks = {
            "table": (countries(Path(directory, "table"), SEED, ENTRIES), names_the_country),
            "three stops": (
                ROUTES["three-stops"].write(Path(directory, "stops"), SEED),
                "exact_match",
            ),
        }
        for name, task in tasks.items():
            # The speed of a shared machine drifts, and these show by how much.
            peaks = [apart(product_peak, "cpu", "float32")["gflops"]]
            taught = apart(run_teach, *task)
            peaks += [apart(product_peak, "cpu", "float32")["gflops"]]
            print(name, taught, flush=True)
            theirs = apart(run_trl, *task, taught["seconds"], taught["dtype"])
            print(name, theirs, flush=True)
            figures[name] = {"teach": taught, "trl": theirs, "peak_gflops": peaks}
            save("known", figures)


if __name__ == "__main__":
    main()
