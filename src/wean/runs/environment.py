"""What a result was measured with."""

import os
import platform
import re
from pathlib import Path
lazy from importlib.metadata import version

lazy import psutil


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("wean", "torch", "transformers", "peft")}


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def sharding_asked_for() -> str | None:
    """As `accelerate launch` tells its processes."""
    for name in ("FSDP", "DeepSpeed"):
        if os.environ.get(f"ACCELERATE_USE_{name.upper()}", "").lower() == "true":
            return name
    return None


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for_each(jobs: int) -> int:
    """An equal share of the cores, or fewer where `OMP_NUM_THREADS` leaves some for other work."""
    share = max(cores() // jobs, 1)
    asked = re.match(r"\s*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", ""))
    return min(share, int(asked[1])) if asked else share


def free_memory() -> int:
    """In bytes."""
    return int(psutil.virtual_memory().available)


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    named = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return named[1] if named else platform.processor() or platform.machine()
