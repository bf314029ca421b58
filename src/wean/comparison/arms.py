"""The arms of a comparison: how each is trained and scored, and in which order."""

import logging
import math
import pickle
import random
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from wean.api.evaluate import evaluate
from wean.api.train import start_run
from wean.data.example import Examples
from wean.encoding.renderer import FINAL_PROGRESS
from wean.errors import DivergedError, WeanError
from wean.evaluation.metrics import main_metric
from wean.runs.comparison import KEEP_THEIR_HINTS, get_training_cell
from wean.runs.directory import Run, drop_checkpoints
from wean.runs.sweep import Cell, Sweep, Work, format_cell_name
from wean.settings import CompareSettings, EvaluateSettings, TrainSettings
from wean.training.resume import get_model_identity
lazy from wean.models.encoding import Encoding
lazy from wean.models.load import gpus

logger = logging.getLogger(__name__)

UNTRAINED = "untrained"
_PLAIN = {"schedule": None, "read_first": None}
# What an arm overrides. Any other is the curriculum of its name, with its own schedule.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "anneal": {},
    "wrong": {},
    "none": _PLAIN,
    "full": {"schedule": None},
    "fixed": {"schedule": None},
    "paced": {"schedule": None},
    "document": {**_PLAIN, "curriculum": "full", "objective": "document"},
    "distill": {**_PLAIN, "curriculum": "none", "objective": "distill"},
    "match": {**_PLAIN, "curriculum": "none", "objective": "match"},
}

Record = dict[str, Any]

# In the folder of a run whose weights stay, whatever later calls add.
_KEPT = "kept"


def arm_settings(settings: CompareSettings, arm: str) -> dict[str, Any]:
    """Those of `wean train`."""
    shared = {name: getattr(settings, name) for name in TrainSettings.model_fields}
    overrides: dict[str, Any] = {"curriculum": arm, "held_out": None, "teacher": None}
    overrides["match_weight"] = settings.match_weight if arm == "match" else None
    return shared | overrides | _OVERRIDES.get(arm, _PLAIN)


@dataclass(frozen=True)
class Arms:
    settings: CompareSettings
    files: Mapping[str, Any]
    """The `knowledge` and the `retain_data`."""
    training: Examples
    validation: Examples
    test_rows: Examples

    def validate(self, cell: Cell, out: Path) -> dict[str, Any]:
        """Train, and say how the run did on the validation rows. Empty if it diverges."""
        try:
            result, condition = self._train(cell, out).result, _condition(cell["arm"])
        except DivergedError as error:
            logger.warning(f"{out.name} diverged: {str(error).partition('.')[0]}.")
            drop_checkpoints(Run(out))
            return {}
        return {
            "validation": result["after"] and result["after"][condition],
            "untrained": result["before"] and result["before"][condition],
            **{name: result[name] for name in ("flops", "diagnosis", "retain_loss", "device")},
        }

    def test(self, cell: Cell, out: Path) -> dict[str, Any]:
        """The only use of the test rows. `cell` is that of a run, with a `stage` added."""
        if cell["arm"] == "prompted":
            return self._score(self.settings.model, cell["arm"], self.settings.dtype)
        run = get_training_cell(cell)
        figures = self.validate(run, directory := out.with_name(format_cell_name(run)))
        # Left to itself, a run folder is scored in a precision that keeps a merged update.
        dtype = None if self.settings.dtype == "auto" else self.settings.dtype
        return figures and figures | self._score(directory, cell["arm"], dtype)

    def _score(self, model: str | Path, arm: str, dtype: str | None) -> dict[str, Any]:
        given = {name: getattr(self.settings, name) for name in EvaluateSettings.model_fields}
        given |= {"model": model, "dtype": dtype, "knowledge": self.files["knowledge"]}
        # The arm `prompted` has the base's side of the gap, so it is not measured for each run.
        found = evaluate(**{**given, "data": self.test_rows, "base": False})
        metric = self.metric
        rows = [round(prediction[_condition(arm)][metric], 6) for prediction in found.predictions]
        return {"test": found.scores, "rows": rows}

    @property
    def metric(self) -> str:
        return main_metric(self.settings.metric)

    def prompt_tokens(self, encoding: Encoding) -> dict[str, float]:
        """The mean over the test rows, with hints and without."""
        renderer = encoding.with_context(self.settings, self.test_rows)
        shown = {
            "with_hints": [renderer(row, FINAL_PROGRESS) for row in self.test_rows],
            "without_hints": [renderer.bare(row) for row in self.test_rows],
        }
        return {
            name: fmean(len(row.sequences[-1].last_prompt) for row in rows)
            for name, rows in shown.items()
        }

    def _train(self, cell: Cell, out: Path) -> Run:
        if Run(out).finished and not Run(out).model_dir.is_dir():
            shutil.rmtree(out)  # Its weights were dropped, and are wanted after all.
        # Every arm gets the same rows, and a larger size has those of a smaller.
        rows = random.Random(cell["seed"]).sample(self.training, len(self.training))
        given = {
            **arm_settings(self.settings, cell["arm"]),
            **self.files,
            "data": Examples(rows[: cell["size"]]),
            "eval_data": self.validation or None,
            "held_out": None if self.validation else 0,
            "teacher": self._teacher(cell, out),
            "out": out,
            "lr": cell["lr"],
            "seed": cell["seed"],
        }
        if cell["arm"] == "match" and given["teacher"] and not self.settings.teacher:
            # The student starts as its teacher, whose states then mean the same to it.
            given |= {"model": given["teacher"], "teacher": None}
        return drop_checkpoints(start_run(given, resume=True))

    def _teacher(self, cell: Cell, out: Path) -> str | Path | None:
        if cell.get("teacher", UNTRAINED) == UNTRAINED:
            return None
        return self.settings.teacher or out.with_name(cell["teacher"])


def _condition(arm: str) -> str:
    return "with_context" if arm in KEEP_THEIR_HINTS else "without_context"


class Contest:
    def __init__(self, arms: Arms, sweep: Sweep) -> None:
        self._arms = arms
        self._sweep = sweep
        self._settings = settings = arms.settings
        self._seeds = range(settings.seed, settings.seed + settings.seeds)
        self._lrs = settings.lrs or (settings.peak_lr,)

    def run(self, names: Sequence[str], sizes: Sequence[int]) -> list[Record]:
        """The tested records, by size, arm and seed. `sizes` rise."""
        records, students = [], self._settings.students
        if "prompted" in names:
            cell = {"arm": "prompted", "size": 0, "stage": "test"}
            records += self._do(self._arms.test, [cell])
        for size in sizes:
            tested = self._stage([n for n in names if n not in ("prompted", *students)], size, {})
            if students:
                tested += self._stage(students, size, self._teachers(tested))
            runs = [get_training_cell(record["cell"]) for record in tested]
            for cell in runs:
                if (size, cell["seed"]) == (sizes[-1], self._seeds[0]):
                    self._keep_weights(cell)
            self._drop_weights(runs)
            records += sorted(tested, key=lambda record: names.index(record["cell"]["arm"]))
        return records

    def _stage(self, names: Sequence[str], size: int, teachers: Mapping[int, str]) -> list[Record]:
        def cell(arm: str, lr: float, seed: int) -> Cell:
            teacher = {"teacher": teachers[seed]} if teachers else {}
            return {"arm": arm, "size": size, "lr": lr, "seed": seed, **teacher}

        best = dict.fromkeys(names, self._lrs[0])
        grid = [cell(arm, lr, self._seeds[0]) for arm in names for lr in self._lrs]
        if len(self._lrs) > 1:
            searched = self._do(self._arms.validate, grid)
            for record in sorted(searched, key=self._merit("validation")):
                best[record["cell"]["arm"]] = record["cell"]["lr"]
        chosen = [cell(arm, best[arm], seed) for arm in names for seed in self._seeds]
        self._drop_weights([one for one in grid if one not in chosen])
        return self._do(self._arms.test, [{**one, "stage": "test"} for one in chosen])

    def _teachers(self, tested: Sequence[Record]) -> dict[int, str]:
        """For each seed, the better of `full` and the untrained model, on the validation rows."""
        if given := self._settings.teacher:
            digest = zlib.crc32(get_model_identity(given).encode())
            return dict.fromkeys(self._seeds, f"given-{digest:x}")
        return {
            record["cell"]["seed"]: format_cell_name(get_training_cell(record["cell"]))
            if self._merit("validation")(record) > self._merit("untrained")(record)
            else UNTRAINED
            for record in tested
            if record["cell"]["arm"] == "full"
        }

    def _merit(self, stage: str) -> Callable[[Record], tuple[float, float]]:
        def merit(record: Record) -> tuple[float, float]:
            scores = record["figures"].get(stage)
            return (scores[self._arms.metric], -scores["loss"]) if scores else (-math.inf, 0)

        return merit

    def _do(self, work: Work, cells: Sequence[Cell]) -> list[Record]:
        pending = self._sweep.pending(cells)
        # A record is not enough of a teacher, whose weights may have been dropped since.
        required_teachers = {cell.get("teacher") for cell in pending}
        lacking = [
            cell
            for cell in (get_training_cell(record["cell"]) for record in self._sweep.finished)
            if format_cell_name(cell) in required_teachers
            and not Run(self._sweep.get_directory(cell)).model_dir.is_dir()
        ]
        self._spread(
            self._arms.validate, list({format_cell_name(cell): cell for cell in lacking}.values())
        )
        self._spread(work, pending)
        records = {format_cell_name(record["cell"]): record for record in self._sweep.finished}
        return [records[format_cell_name(cell)] for cell in cells]

    def _spread(self, work: Work, cells: Sequence[Cell]) -> None:
        if not cells:
            return
        if (jobs := self._settings.jobs or len(gpus()) or 1) == 1:
            list(self._sweep.run_here(work, cells))
            return
        try:
            pickle.dumps(work)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise WeanError(
                f"Runs side by side need settings that can be pickled: {error}. "
                "Define functions at the top of a module, or pass jobs=1."
            ) from None
        list(self._sweep.run(work, cells, jobs, gpus()))

    def _keep_weights(self, cell: Cell) -> None:
        if (run := Run(self._sweep.get_directory(cell))).model_dir.is_dir():
            (run.path / _KEPT).touch()

    def _drop_weights(self, cells: Sequence[Cell]) -> None:
        for run in map(Run, map(self._sweep.get_directory, cells)):
            for directory in (
                () if (run.path / _KEPT).exists() else (run.model_dir, run.adapter_dir)
            ):
                shutil.rmtree(directory, ignore_errors=True)
