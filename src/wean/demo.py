"""`wean demo`: `teach` on a task with hidden steps, beside plain fine-tuning.

A parcel passes several cities. Each lies in the red zone or the blue, and an odd number of red
stops means that it goes by sea. Every sequence of zones is as common as any other, so the answer is
a toss-up until the last stop's zone is known. The hints give the zones. The rule is never shown.
"""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, permutations
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import Field

from wean.api.teach import Taught, teach
from wean.comparison.compare import compare
from wean.runs.atomic import write_jsonl
from wean.runs.comparison import BASELINE, Comparison
from wean.runs.directory import Run, require_empty
from wean.setting_types import NameOrPath, Settings
from wean.settings import PathLike

logger = logging.getLogger(__name__)

_FLOPS_MARGIN = 1.1  # Batches vary in length.

# Each is one token of SmolLM2's.
CITIES = (
    *("Athens", "Beijing", "Berlin", "Boston", "Cairo", "Chicago", "Delhi", "Denver"),
    *("Dublin", "London", "Madrid", "Miami", "Milan", "Moscow", "Mumbai", "Paris"),
    *("Rome", "Sydney", "Tokyo", "Vienna"),
)
ZONES = ("red", "blue")

_SHARED = ("data", "knowledge", "eval_data", "model", "seed", "system", "metric", "max_new_tokens")
_OPTIMISER = ("optimizer", "lr", "lora_rank", "batch_size")


def carrier(zones_passed: Iterable[str]) -> str:
    return " sea" if list(zones_passed).count("red") % 2 else " air"


@dataclass(frozen=True)
class Routing:
    stops: int
    routes_of_a_sequence: int
    held_out: int
    in_chat: bool = False
    """A reply opens a turn, and so has no space before it."""

    def write(self, directory: Path, seed: int) -> dict[str, Path]:
        """Write the task as a user's files, and return them by the arguments of `wean.train`."""
        rng = random.Random(seed)
        shuffled = rng.sample(CITIES, len(CITIES))
        zones = {city: ZONES[shuffled.index(city) % len(ZONES)] for city in CITIES}
        routes = list(self._draw_routes(zones, rng))
        rng.shuffle(routes)
        hints = [{"key": city, "value": zone} for city, zone in zones.items()]
        return {
            "data": _write(directory / "train.jsonl", routes[self.held_out :]),
            "eval_data": _write(directory / "test.jsonl", routes[: self.held_out]),
            "knowledge": _write(directory / "knowledge.jsonl", hints),
        }

    def _draw_routes(
        self, zones: Mapping[str, str], rng: random.Random
    ) -> Iterator[dict[str, str]]:
        by_sequence = defaultdict(list)
        for route in permutations(CITIES, self.stops):
            by_sequence[tuple(zones[city] for city in route)].append(route)
        for sequence, routes in by_sequence.items():
            for route in rng.sample(routes, self.routes_of_a_sequence):
                answer = carrier(sequence).strip() if self.in_chat else carrier(sequence)
                yield {"prompt": f"Route {' '.join(route)} by", "completion": answer}


def _write(path: Path, rows: Sequence[Mapping[str, str]]) -> Path:
    write_jsonl(path, rows)
    return path


TASK = Routing(stops=3, routes_of_a_sequence=141, held_out=128, in_chat=True)  # 1,000 examples


class DemoSettings(Settings):
    panel = "Demo"

    out: NameOrPath | None = Field(
        None, description="The folder for the data and the run. Default: a new one under runs/."
    )
    model: NameOrPath = Field("HuggingFaceTB/SmolLM2-135M-Instruct", description="The model.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the task and the training.")
    steps: int | None = Field(
        None, ge=1, description="The most optimiser steps. Default: as many as it takes."
    )
    compare: bool = Field(
        False, description="Fine-tune on the examples alone too. Takes over twice as long."
    )


def run_demo(settings: DemoSettings) -> tuple[Taught, Comparison | None]:
    out = Path(settings.out) if settings.out else _find_unused_directory()
    require_empty(out)
    files = TASK.write(out / "data", settings.seed)
    logger.info(
        f"The task is in {out / 'data'}: a table of each city's zone, and routes that go by sea "
        "if an odd number of their stops are red. The model is never told that rule."
    )
    run = teach(
        files["knowledge"],
        examples=files["data"],
        eval_data=files["eval_data"],
        model=settings.model,
        out=out / "run",
        seed=settings.seed,
        max_steps=settings.steps,
    )
    return run, fine_tune_plainly(run, out / "compare") if settings.compare else None


def _find_unused_directory() -> Path:
    names = chain(["demo"], (f"demo-{number}" for number in count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def fine_tune_plainly(taught: Run, out: PathLike) -> Comparison:
    """Fine-tune with no hints, for enough steps to use at least the FLOPs of `taught`."""
    config, result = taught.config, taught.result
    settings = {name: config[name] for name in (*_SHARED, *_OPTIMISER)}
    settings |= {"lr_schedule": "trapezoid", "warmup": 0.02}
    settings |= {"dtype": result["device"].rpartition(", ")[2], "validation": 0}

    def run_baseline(steps: int, directory: PathLike) -> Comparison:
        return compare(out=directory, arms=[BASELINE], steps=steps, eval_every=steps, **settings)

    logger.info("Measuring the FLOPs of one step of plain fine-tuning.")
    with TemporaryDirectory() as directory:
        step_flops = run_baseline(1, directory).result["points"][0]["flops"]
    return run_baseline(math.ceil(_FLOPS_MARGIN * result["flops"] / step_flops), out)
