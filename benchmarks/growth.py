"""How memory grows with a rulebook, and time with the rows scored: python benchmarks/growth.py

The model has one layer of width 8, so that what grows is wean's own work.
"""

import time
from typing import Any

from contenders import Job, run_wean
from measuring import apart, save
from workloads import RULEBOOK, load_model, load_tokenizer, make_workload

import wean

RULEBOOK_TOKENS = (200, 2_000, 20_000)
ROWS = (2_000, 20_000)


def evaluate(rows: int) -> dict[str, Any]:
    model, tokenizer = load_model("narrow"), load_tokenizer("narrow")
    workload = make_workload(RULEBOOK, rows, tokenizer)
    settings = {"knowledge": workload.knowledge, "prompt_format": "plain", "max_new_tokens": 2}
    wean.evaluate(model, workload.rows[:16], tokenizer=tokenizer, **settings)
    start = time.perf_counter()
    wean.evaluate(model, workload.rows, tokenizer=tokenizer, **settings)
    return {"seconds": round(time.perf_counter() - start, 1)}


def main() -> None:
    jobs = (Job(RULEBOOK, "full", 2, model="narrow", rulebook_tokens=n) for n in RULEBOOK_TOKENS)
    figures = {
        "peak_gb_of_training": {j.rulebook_tokens: apart(run_wean, j)["peak_gb"] for j in jobs},
        "evaluation": {rows: apart(evaluate, rows) for rows in ROWS},
    }
    print(figures)
    save("growth", figures)


if __name__ == "__main__":
    main()
