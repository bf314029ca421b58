"""How reading grows with rows and with keyed hints: python benchmarks/files.py

Each size is `wean.preview` of one row, in a process of its own. That reads, checks and matches
every row, and holds some out.
"""

import json
import multiprocessing
import random
import resource
import tempfile
import time
from pathlib import Path

import wean
from wean.runs.atomic import write_jsonl, write_text
from wean.runs.environment import processor

SIZES = [(100_000, 10_000), (100_000, 100_000), (1_000_000, 10_000), (1_000_000, 100_000)]
RESULTS = Path(__file__).parent / "results" / "files.json"


def measure(rows: int, hints: int) -> dict[str, float]:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        data, knowledge = Path(directory, "data.jsonl"), Path(directory, "hints.jsonl")
        write_jsonl(
            knowledge, ({"key": f"part {n}", "value": f"bay {n % 97}"} for n in range(hints))
        )
        prompts = (
            f"Order {row}: does part {rng.randrange(hints)} ship with part {rng.randrange(hints)}?"
            for row in range(rows)
        )
        write_jsonl(data, ({"prompt": prompt, "completion": "Yes."} for prompt in prompts))
        start = time.perf_counter()
        (shown,) = wean.preview(data, knowledge=knowledge, rows=1)
        seconds = time.perf_counter() - start
    assert len(shown.hints) == 2
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"rows": rows, "hints": hints, "seconds": round(seconds, 1), "megabytes": megabytes}


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = pool.starmap(measure, SIZES, chunksize=1)
    text = json.dumps({"sizes": sizes, "processor": processor()}, indent=2)
    write_text(RESULTS, text + "\n")
    print(text)
