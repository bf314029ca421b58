"""What the benchmarks share: timing whole steps, a fresh process for each, and the results file."""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from wean.runs.atomic import write_text
from wean.runs.environment import cores, processor, versions
from wean.runs.sweep import run_in_subprocess


class Stopwatch(TrainerCallback):
    """From the end of one step to the end of the next, so that data work is counted."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._times.append(time.perf_counter())

    on_step_end = on_train_begin

    @property
    def seconds(self) -> list[float]:
        return [round(end - start, 4) for start, end in pairwise(self._times)]


def time_data_work(trainer: Any) -> Callable[[], float]:
    """Counts the seconds that wean's trainer spends on drawing hints, tokenising and packing."""
    spent = []

    def timed(function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - start)
        return result

    trainer.get_batch_samples = partial(timed, trainer.get_batch_samples)
    batcher = trainer._batcher
    split = partial(timed, partial(type(batcher).__call__, batcher))
    batcher.__class__ = type("Timed", (type(batcher),), {"__call__": staticmethod(split)})
    return lambda: sum(spent)


def apart(work: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    """In a process of its own, so that its peak memory is its own."""
    with tempfile.NamedTemporaryFile(suffix=".log", delete=False) as log:
        found = run_in_subprocess(partial(_with_memory, work, *arguments), {}, Path(log.name))
    Path(log.name).unlink()
    return found


def _with_memory(work: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    found = work(*arguments)
    if torch.cuda.is_initialized():
        return {**found, "peak_gb": round(torch.cuda.max_memory_allocated() / 1e9, 3)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {**found, "peak_gb": round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 3)}


def save(name: str, figures: dict[str, Any], **more_versions: str) -> None:
    machine = {"processor": processor(), "cores": cores(), "versions": versions() | more_versions}
    lines = (
        f"{json.dumps(key)}: {json.dumps(value)}" for key, value in (machine | figures).items()
    )
    write_text(
        Path(__file__).parent / "results" / f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n"
    )
