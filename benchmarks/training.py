"""Times wean beside TRL's SFTTrainer: python benchmarks/training.py

Each run has a process of its own, and takes one step off the clock first. wean runs before, amid
and after TRL's runs, which shows how much the machine drifts.
"""

import argparse
import math
import os
from dataclasses import replace
from importlib.metadata import version
from statistics import median
from timeit import repeat
from typing import Any

import torch
from contenders import KEEP_THE_ORDER, TRL_MODES, Job, run_trl, run_wean
from measuring import apart, save
from transformers.utils import is_flash_attn_2_available
from workloads import MODEL, OWN_HINTS, RULEBOOK, SHAPES

from wean.models.load import describe
from wean.packing.precision import has_bfloat16
from wean.packing.products import linear

# The last is where a curriculum ends.
JOBS = {
    "own": Job(OWN_HINTS, "full", steps=4),
    "shared": Job(RULEBOOK, "full", steps=2),
    "none": Job(OWN_HINTS, "none", steps=6),
}
TIMES_THE_STEPS_ON_A_GPU = 10
# Between kernels, bfloat16 moves a gradient's norm by some percent.
TOLERANCES = {"float32": (1e-4, 1e-4), "bfloat16": (5e-3, 1e-1)}


def product_peak(device: str, dtype: str) -> dict[str, Any]:
    """The best GFLOP/s on large square matrices."""
    size = 2048 if device == "cpu" else 8192
    square = torch.randn(size, size, device=device, dtype=getattr(torch, dtype))
    multiply = linear if device == "cpu" else torch.nn.functional.linear
    seconds = min(repeat(lambda: multiply(square, square)[0, 0].item(), number=1, repeat=30))
    return {
        "gflops": round(2 * size**3 / seconds / 1e9, 1),
        "device": describe(device, square.dtype),
    }


def require_agreement(job: Job, ours: dict[str, Any], theirs: dict[str, Any], mode: str) -> None:
    of_losses, of_norms = TOLERANCES[job.dtype]
    compared = [(ours["loss"], theirs["loss"], of_losses)]
    if mode in KEEP_THE_ORDER:
        for name, tolerance in (("losses", of_losses), ("gradient_norms", of_norms)):
            compared += [(a, b, tolerance) for a, b in zip(ours[name], theirs[name], strict=True)]
    if not all(math.isclose(a, b, rel_tol=tolerance) for a, b, tolerance in compared):
        raise SystemExit(f"wean and TRL ({mode}) disagree: {compared}")


def beside_trl(job: Job) -> dict[str, Any]:
    ours, theirs = [apart(run_wean, job)], {}

    def run(mode: str, attention: str = "sdpa") -> None:
        found = apart(run_trl, job, mode, attention)
        require_agreement(job, ours[0], found, mode)
        theirs[mode if attention == "sdpa" else f"{mode}, {attention}"] = found

    for mode in TRL_MODES:
        run(mode)
    ours.append(apart(run_wean, job))
    fastest = min(TRL_MODES, key=lambda mode: sum(theirs[mode]["seconds"]))
    run(fastest, "eager")  # On a CPU, the fused kernel can be the slower.
    if job.device == "cuda" and is_flash_attn_2_available():
        for mode in {fastest, "padding-free", "packed"}:
            run(mode, "flash_attention_2")
    ours.append(apart(run_wean, job))
    totals = [sum(run["seconds"]) for run in ours]
    ratios = {mode: round(sum(run["seconds"]) / median(totals), 2) for mode, run in theirs.items()}
    return {
        "times_as_fast": ratios,
        "against_the_best": min(ratios.values()),
        "range_over_steps": {
            mode: _range(theirs[mode]["seconds"], ours[0]["seconds"]) for mode in KEEP_THE_ORDER
        },
        "peak_gb": {"wean": max(run["peak_gb"] for run in ours)}
        | {mode: run["peak_gb"] for mode, run in theirs.items()},
        "seconds_a_step": [round(total / job.steps, 2) for total in totals],
        "data_share": round(median(run["data_seconds"] / sum(run["seconds"]) for run in ours), 4),
        "gflops": round(ours[0]["flops"] / median(totals) / 1e9, 1)
        if job.workload == OWN_HINTS
        else None,
        "wean": ours,
        "trl": theirs,
    }


def _range(theirs: list[float], ours: list[float]) -> list[float]:
    ratios = [round(a / b, 2) for a, b in zip(theirs, ours, strict=True)]
    return [min(ratios), max(ratios)]


def measure(jobs: list[Job], model: str, device: str, dtype: str) -> None:
    figures: dict[str, Any] = {"model": model}

    def note(name: str, found: dict[str, Any]) -> None:
        """Saved each time, so that a late failure loses little."""
        figures[name] = found
        print(name, {key: found[key] for key in found if key not in ("wean", "trl")}, flush=True)
        save(f"training_{model.rpartition('/')[2]}_{device}_{dtype}", figures, trl=version("trl"))

    note("peak", peak := apart(product_peak, device, dtype))
    for job in jobs:
        steps = job.steps * (1 if device == "cpu" else TIMES_THE_STEPS_ON_A_GPU)
        found = beside_trl(replace(job, steps=steps, model=model, device=device, dtype=dtype))
        share = found["gflops"] and round(found["gflops"] / peak["gflops"], 2)
        note(f"{job.workload}, {job.curriculum}", {"share_of_peak": share, **found})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--model", default=MODEL, help=f"A name, or a shape: {', '.join(SHAPES)}.")
    parser.add_argument("--dtype", choices=TOLERANCES, help="Default: each that suits the device.")
    parser.add_argument("--hints", nargs="+", choices=JOBS, default=list(JOBS))
    given = parser.parse_args()
    on_cpu = given.device == "cpu"
    # TRL refuses to run in one process that sees several cards.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    suited = ["bfloat16"] * (not on_cpu or has_bfloat16()) + ["float32"] * on_cpu
    for dtype in [given.dtype] if given.dtype else suited:
        measure([JOBS[name] for name in given.hints], given.model, given.device, dtype)


if __name__ == "__main__":
    main()
