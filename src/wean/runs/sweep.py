"""A grid of runs that can be stopped and continued, and runs in parallel over cores or GPUs."""

import json
import logging
import multiprocessing
import os
import re
import threading
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from wean.errors import WeanError
from wean.runs.atomic import lock_directory, write_text
from wean.runs.config import FORMAT, check_format
from wean.runs.directory import require_empty
from wean.runs.environment import cores, processor, threads_for_each, versions

logger = logging.getLogger(__name__)

_FILE = "results.json"
_LONGEST_NAME = 100

Cell = dict[str, Any]
Work = Callable[[Cell, Path], dict[str, Any]]
"""From a cell and its own folder to its figures."""


class Sweep:
    """`results.json` holds every finished cell, and is all that is needed to continue."""

    def __init__(
        self, directory: Path, settings: Mapping[str, Any], defaults: Mapping[str, Any] = {}
    ) -> None:
        """`settings` are all that the cells share, and that their figures depend on.

        A folder that is older than a setting was run with its value in `defaults`.
        """
        self._defaults = defaults
        self.directory = directory
        self._file = directory / _FILE
        self._settings = dict(settings)
        if not self._file.exists():
            require_empty(directory)
            self._save([])

    @property
    def finished(self) -> list[dict[str, Any]]:
        """Records with a `cell`, its `figures` and what they were measured with."""
        try:
            stored = json.loads(self._file.read_text(encoding="utf-8"))
            check_format(stored, self._file)
            began, records = {**self._defaults, **stored["settings"]}, list(stored["cells"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise WeanError(f"{self._file} is damaged, or is not wean's: {error!r}") from None
        for name, value in self._settings.items():
            if records and began.get(name) != value:
                raise WeanError(
                    f"{self.directory} was run with {name} {began.get(name)}, not {value}. "
                    "Choose another --out."
                )
        return records

    def pending(self, cells: Sequence[Cell]) -> list[Cell]:
        done = [record["cell"] for record in self.finished]
        return [cell for n, cell in enumerate(cells) if cell not in done and cell not in cells[:n]]

    def get_directory(self, cell: Cell) -> Path:
        return self.directory / "runs" / format_cell_name(cell)

    def run(
        self, work: Work, cells: Sequence[Cell], jobs: int | None, gpus: Mapping[str, str] = {}
    ) -> Iterator[dict[str, Any]]:
        """Each in a process of its own. Yields a record once it is saved, and outlasts failures."""
        if not cells:
            return
        jobs = min(jobs or len(gpus) or cores(), len(cells))
        logger.info(f"Runs to do: {len(cells)}, {jobs} at a time. Logs: {self.directory / 'runs'}.")
        failures = []
        with lock_directory(self.directory / "runs"), ThreadPoolExecutor(jobs) as pool:
            seats = _seats(list(gpus), jobs)
            measure = partial(self._measure, work, threads_for_each(jobs), seats, gpus)
            names = {pool.submit(measure, cell): format_cell_name(cell) for cell in cells}
            try:
                for future in as_completed(names):
                    if isinstance(error := future.exception(), Exception):
                        failures.append(f"{names[future]}: {error}")
                        cause = str(error).partition("\n")[0]
                        logger.warning(f"{names[future]} failed, and the others go on: {cause}")
                        continue
                    yield self._keep(future.result())
            finally:
                pool.shutdown(cancel_futures=True)
        if failures:
            raise WeanError("\n".join(failures))

    def run_here(self, work: Work, cells: Sequence[Cell]) -> Iterator[dict[str, Any]]:
        """One after another in this process, so that `work` need not be picklable."""
        with lock_directory(self.directory / "runs"):
            for number, cell in enumerate(cells, 1):
                logger.info(f"Run {number} of {len(cells)}: {format_cell_name(cell)}.")
                yield self._keep(_record(cell, work(cell, self.get_directory(cell))))

    def _keep(self, record: dict[str, Any]) -> dict[str, Any]:
        self._save([*(r for r in self.finished if r["cell"] != record["cell"]), record])
        logger.info(f"Finished {format_cell_name(record['cell'])}.")
        return record

    def _measure(
        self,
        work: Work,
        threads: int,
        seats: SimpleQueue[dict[str, str]],
        gpus: Mapping[str, str],
        cell: Cell,
    ) -> dict[str, Any]:
        directory, seat = self.get_directory(cell), seats.get()
        log = directory.with_name(f"{directory.name}.log")
        try:
            environment = {"OMP_NUM_THREADS": str(threads), **seat}
            figures = run_in_subprocess(partial(work, cell, directory), environment, log)
        finally:
            seats.put(seat)
        card = {"gpu": gpus[seat["CUDA_VISIBLE_DEVICES"]]} if gpus else {}
        return _record(cell, figures, threads=threads, **card)

    def _save(self, records: Sequence[dict[str, Any]]) -> None:
        # A cell on each line, so that a new one is a small change to a file under version control.
        head = json.dumps({"format": FORMAT, "settings": self._settings}).removesuffix("}")
        cells = ",\n".join(map(json.dumps, records))
        write_text(self._file, f'{head}, "cells": [\n{cells}\n]}}\n')


def stored_settings(directory: Path) -> dict[str, Any]:
    """Empty if the folder holds no sweep that can be read, which `Sweep` then explains."""
    try:
        return dict(json.loads((directory / _FILE).read_text(encoding="utf-8"))["settings"])
    except OSError, ValueError, KeyError, TypeError:
        return {}


def format_cell_name(cell: Cell) -> str:
    name = re.sub(r"[^\w.+-]", "-", "_".join(map(str, cell.values())))
    if len(name) > _LONGEST_NAME:
        return f"{name[:_LONGEST_NAME]}_{zlib.crc32(name.encode()):x}"
    return name


def _record(cell: Cell, figures: dict[str, Any], **hardware: object) -> dict[str, Any]:
    hardware = {"processor": processor(), **hardware}
    return {"cell": cell, "figures": figures, "hardware": hardware, "versions": versions()}


def _seats(gpus: Sequence[str], jobs: int) -> SimpleQueue[dict[str, str]]:
    """What each job adds to its environment, so that the jobs spread evenly over the GPUs."""
    seats: SimpleQueue[dict[str, str]] = SimpleQueue()
    for job in range(jobs):
        seats.put({"CUDA_VISIBLE_DEVICES": gpus[job % len(gpus)]} if gpus else {})
    return seats


def run_in_subprocess[Result](
    work: Callable[[], Result], environment: dict[str, str], log: Path
) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        try:
            return worker.submit(_run, work, environment, log).result()
        except BrokenProcessPool:
            raise WeanError("its process was killed, perhaps for lack of memory.") from None


def _run[Result](work: Callable[[], Result], environment: dict[str, str], log: Path) -> Result:
    os.environ.update(environment)  # Read when torch loads, which is after this.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise a loop
    # over arrays of a megabyte spends much of its time on page faults.
    bytes(30_000_000)
    with log.open("a", buffering=1) as file, redirect_stderr(file):
        try:
            return work()
        except WeanError:
            raise
        except Exception as error:
            traceback.print_exc()
            raise WeanError(f"{error!r}. The traceback is in {log}.") from None


def _end_with_parent() -> None:
    """An orphan would go on writing to a folder that a new command has taken over."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
