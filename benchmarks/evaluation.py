"""Times evaluation with a shared rulebook beside batched generate: python benchmarks/evaluation.py

`wean.evaluate` generates and scores every row, with its hints and without. `generate` only
generates, for the same prompts. No reply is right, so none spares wean its generation.
"""

import time
from collections.abc import Callable
from itertools import takewhile
from statistics import median
from typing import Any

import torch
from measuring import save
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import MODEL, RULEBOOK, make_workload

import wean
from wean.evaluation import evaluator

ROWS, BATCH_SIZE, NEW_TOKENS, ROUNDS = 32, 16, 12, 3

tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
workload = make_workload(RULEBOOK, ROWS, tokenizer)
SETTINGS = {"knowledge": workload.knowledge, "prompt_format": "plain"}


def prompts(hinted: bool) -> list[str]:
    curriculum = "full" if hinted else "none"
    at_the_end = {"curriculum": curriculum, "progress": 1, "rows": 0}
    shown = wean.preview(workload.rows, knowledge=workload.knowledge, **at_the_end)
    return [row.prompt for row in shown]


def generate(texts: list[str]) -> list[str]:
    replies = []
    for start in range(0, ROWS, BATCH_SIZE):
        batch = tokenizer(texts[start : start + BATCH_SIZE], return_tensors="pt", padding=True)
        output = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
        for ids in output[:, batch.input_ids.shape[1] :].tolist():
            replies.append(tokenizer.decode(list(takewhile(tokenizer.eos_token_id.__ne__, ids))))
    return replies


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments, **options), round(time.perf_counter() - start, 3)


def one_round() -> dict[str, float]:
    # Rows run from the shortest on, so the batches with no hints come first.
    batches, answer = [], evaluator.answer

    def timed_answer(*arguments: Any) -> Any:
        found, seconds = timed(answer, *arguments)
        batches.append(seconds)
        return found

    evaluator.answer = timed_answer
    limits = {"max_new_tokens": NEW_TOKENS, "eval_batch_size": BATCH_SIZE}
    found, whole = timed(
        wean.evaluate, model, workload.rows, tokenizer=tokenizer, **limits, **SETTINGS
    )
    evaluator.answer = answer
    seconds = {
        "wean, both": whole,
        "wean, with hints": round(whole - sum(batches[: ROWS // BATCH_SIZE]), 3),
    }
    for condition, hinted in (("with_context", True), ("without_context", False)):
        replies, seconds[f"generate, {condition}"] = timed(generate, prompts(hinted))
        if replies != [row[condition]["prediction"] for row in found.predictions]:
            raise SystemExit(f"wean and generate give different replies, {condition}.")
    return seconds


def main() -> None:
    rounds = [one_round() for _ in range(ROUNDS)]
    middle = {name: median(one[name] for one in rounds) for name in rounds[0]}
    hinted, bare = middle["generate, with_context"], middle["generate, without_context"]
    ratios = {
        "with hints": round(hinted / middle["wean, with hints"], 2),
        "both": round((hinted + bare) / middle["wean, both"], 2),
    }
    print(ratios, rounds)
    save("evaluation", {"times_as_fast": ratios, "seconds": rounds})


if __name__ == "__main__":
    main()
