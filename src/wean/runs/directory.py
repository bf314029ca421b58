"""The folder that a run writes, and its checkpoints."""

import json
import logging
import math
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from wean.data.facts import STORED_SOURCES
from wean.errors import WeanError
from wean.runs.atomic import (
    DRAFT_ENDING,
    LOCK,
    flush,
    follow_umask,
    write_jsonl,
    write_text,
    writing,
)
from wean.runs.config import FORMAT, check_format, extract_settings, read_config

logger = logging.getLogger(__name__)

CONFIG, METRICS, RESULT = "config.yaml", "metrics.jsonl", "result.json"
PAPER_MARK = "wean_mlt"
"""In the config of a model that was prepared for the paper's task: its type, or a key."""

PRIVATE = "private"
EXAM = "exam.json"
"""In the private directory of a taught run: real questions and replies."""
SYSTEM_PROMPT = Path(PRIVATE, "system-prompt.md")
"""The knowledge file of a run of format 1 that was taught from logs alone."""
IN_MEMORY = " (loaded in Python)"
"""Ends the setting `model` of a run that was given the object itself."""

MANIFEST = "manifest.json"
KEPT = 2


class Run:
    """A run folder. `wean.train` returns one, and `Run(path)` opens one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.model_dir = self.path / "model"
        self.adapter_dir = self.path / "adapter"
        self.checkpoints_dir = self.path / "checkpoints"
        self.report_file = self.path / "report.html"
        self.private_dir = self.path / PRIVATE
        self.sources_file = self.path / STORED_SOURCES
        self.private_report_file = self.private_dir / self.report_file.name

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def config(self) -> dict[str, Any]:
        """The settings of the run."""
        if not is_run(self.path):
            raise WeanError(f"{self.path} is not a run folder: it has no config.yaml of a run.")
        config, prompt_path = (
            extract_settings(read_config(self.path / CONFIG)),
            self.path / SYSTEM_PROMPT,
        )
        if Path(str(config.get("knowledge"))).name == prompt_path.name and prompt_path.is_file():
            config["knowledge"] = str(prompt_path.resolve())  # It moves with the folder.
        return config

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One record for each step that was logged or evaluated."""
        file = self.path / METRICS
        text = file.read_text(encoding="utf-8") if file.exists() else ""
        # What follows the last newline is a line that a crash cut short.
        return [parse_record(line, file) for line in text.split("\n")[:-1]]

    @property
    def finished(self) -> bool:
        return (self.path / RESULT).exists()

    @property
    def result(self) -> dict[str, Any]:
        """The scores before and after training, and what was trained on."""
        if not self.finished:
            command = f"wean {get_command(self)} --resume"
            raise WeanError(f"{self.path} has not finished. Continue it with {command}.")
        file = self.path / RESULT
        result = parse_record(file.read_text(encoding="utf-8"), file)
        check_format(result, file)
        return result


def parse_record(text: str, file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise WeanError(f"{file} is damaged: {error}.") from None


def list_run_files(run: Run) -> list[Path]:
    files = [run.path / name for name in (CONFIG, METRICS, RESULT)]
    return [*files, run.report_file, run.model_dir, run.adapter_dir, run.checkpoints_dir]


def is_run(path: Path) -> bool:
    config = path / CONFIG
    return config.is_file() and b"\nfingerprint:" in config.read_bytes()


def get_command(run: Run) -> str:
    """Which command made the run."""
    taught = is_run(run.path) and read_config(run.path / CONFIG).get("command") == "teach"
    return "teach" if taught else "train"


def get_format(run: Run) -> int:
    return int(read_config(run.path / CONFIG).get("format", FORMAT))


def require_empty(path: Path) -> None:
    if is_run(path):
        remedy = "Choose" if Run(path).finished else "Pass --resume, or choose"
        raise WeanError(f"{path} already holds a run. {remedy} another --out.")
    # A crash before the first file was whole leaves no more than these.
    internal_names = (LOCK, f".{CONFIG}{DRAFT_ENDING}")
    if path.exists() and (
        not path.is_dir() or any(p.name not in internal_names for p in path.iterdir())
    ):
        raise WeanError(f"{path} is not an empty folder. Choose another --out.")


def find_model(name: str) -> tuple[str, Run | None]:
    """Where to load a model from, and the run that it is the result of."""
    path = Path(name)
    if is_run(path):
        run = Run(path)
        if not run.model_dir.is_dir():
            command = get_command(run)
            if run.finished and command == "train" and run.config.get("data") is None:
                raise WeanError(f"{path} has no model. A comparison keeps only some of its own.")
            first = f"Delete its {RESULT}, and finish" if run.finished else "Finish"
            raise WeanError(f"{path} has no model. {first} the run with wean {command} --resume.")
        return str(run.model_dir), run
    if (path / "adapter_config.json").exists() and not (path / "config.json").exists():
        raise WeanError(f"{path} holds an adapter alone. Name its run folder, or a merged model.")
    if path.name == "model" and is_run(path.parent):
        return name, Run(path.parent)
    return name, None


def get_base_model(run: Run) -> str:
    """Where the model that the run started from is: a hub name or a model's folder."""
    name = str(run.config["model"]).removesuffix(IN_MEMORY)
    return str(Run(name).model_dir) if is_run(Path(name)) else name


def from_anywhere(model: str) -> str:
    """A model's name, such that it holds from any folder."""
    return str(Path(model).resolve()) if Path(model).exists() else model


def write_config(run: Run, settings: Mapping[str, Any]) -> None:
    """`settings` hold the `fingerprint` too."""
    stored = {"format": FORMAT, **settings}
    write_text(run.path / CONFIG, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))


def stored_fingerprint(run: Run, name: str = "fingerprint") -> str | None:
    return read_config(run.path / CONFIG).get(name)


def write_result(run: Run, result: Mapping[str, Any]) -> None:
    write_text(run.path / RESULT, json.dumps({"format": FORMAT, **result}, indent=2) + "\n")


def append_metrics(run: Run, record: Mapping[str, Any]) -> None:
    with writing(path := run.path / METRICS), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(_finite(record)) + "\n")


def _finite(record: Mapping[str, Any]) -> Any:
    """JSON has no NaN, which is the gradient's norm when a step in float16 is skipped."""
    return json.loads(json.dumps(record), parse_constant=lambda _: None)


def rewind_metrics(run: Run, step: int | None) -> None:
    """Forget what was logged after `step`, or everything, since it is about to be run again."""
    kept = [record for record in run.metrics if step is not None and record["step"] <= step]
    write_jsonl(run.path / METRICS, map(_finite, kept))


def require_spare(file: Path, model: str, inputs: Sequence[str | None]) -> None:
    """Writing the file must not destroy an input, or a part of the model or its run."""
    location, run = find_model(model)
    taken: list[str | Path | None] = [*inputs, *Path(location).glob("*")]
    if run:
        config = run.config
        names = ("data", "eval_data", "retain_data", "instructions")
        sources = config.get("knowledge")
        sources = sources if isinstance(sources, list) else [sources]
        taken += [s["path"] if isinstance(s, dict) else s for s in sources]
        taken += [*map(config.get, names), run.private_dir]
        taken += list_run_files(run)
    if file.is_dir() or any(file.resolve().is_relative_to(Path(t).resolve()) for t in taken if t):
        raise WeanError(f"{file} is an input, a folder or a part of the run. Name another file.")


def checkpoint_dir(run: Run, step: int) -> Path:
    return run.checkpoints_dir / f"checkpoint-{step}"


def write_manifest(run: Run, step: int, sharding: str | None) -> None:
    """List the files of a checkpoint that has been written to the end, and remove old ones."""
    checkpoint = checkpoint_dir(run, step)
    with writing(checkpoint):
        follow_umask(checkpoint)
        flush(checkpoint)
        flush(run.path / METRICS)
    manifest = {"format": FORMAT, "sharding": sharding, "files": _sizes(checkpoint)}
    write_text(checkpoint / MANIFEST, json.dumps(manifest))
    for old in _saved_steps(run)[KEPT:]:
        shutil.rmtree(checkpoint_dir(run, old))


def last_whole_step(run: Run, before: float = math.inf) -> int | None:
    whole = (step for step in _saved_steps(run) if step < before and _manifest(run, step))
    return next(whole, None)


def require_same_sharding(run: Run, sharding: str | None) -> None:
    """`Trainer` would pass over an optimiser state of another layout without a word."""
    if (step := last_whole_step(run)) and (
        saved := _manifest(run, step).get("sharding")
    ) != sharding:
        was, now = (text or "no sharding" for text in (saved, sharding))
        raise WeanError(f"{run.path} was saved with {was}, and cannot resume with {now}.")


def drop_checkpoints(run: Run, after: int = 0) -> Run:
    for step in _saved_steps(run):
        if step > after:
            if not _manifest(run, step):
                logger.warning("%s is incomplete, and is passed over.", checkpoint_dir(run, step))
            shutil.rmtree(checkpoint_dir(run, step), ignore_errors=True)
    return run


def _saved_steps(run: Run) -> list[int]:
    """Newest first."""
    names = (path.name.removeprefix("checkpoint-") for path in run.checkpoints_dir.glob("*"))
    return sorted((int(name) for name in names if name.isdigit()), reverse=True)


def _manifest(run: Run, step: int) -> dict[str, Any]:
    """Empty unless the checkpoint is whole."""
    file = checkpoint_dir(run, step) / MANIFEST
    try:
        manifest = dict(json.loads(file.read_text(encoding="utf-8")))
        check_format(manifest, file)
        return manifest if manifest["files"].items() <= _sizes(file.parent).items() else {}
    except FileNotFoundError, ValueError, TypeError, KeyError:
        return {}
    except OSError as error:  # It may be whole, so it must not be removed.
        raise WeanError(f"Cannot read {file}: {error.strerror}.") from None


def _sizes(directory: Path) -> dict[str, int]:
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in files}
