"""`wean.export`: everything that can be refused without a model is refused first."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wean.data.example import Example, sample_evenly
from wean.data.load_examples import load_examples
from wean.errors import WeanError
from wean.exporting.gguf import find_converter
from wean.exporting.settings import ExportSettings
from wean.exporting.target import Target
from wean.runs import format_1, private
from wean.runs.directory import (
    Run,
    find_model,
    get_base_model,
    get_command,
    is_run,
    list_run_files,
)
from wean.runs.inputs import base_has_changed, has_changed
from wean.settings import METRICS, DataSettings, EvaluateSettings, PathLike, PromptSettings
from wean.tables.table import Source
lazy from wean.exporting.formats import ship
lazy from wean.exporting.hub import push, require_pushable
lazy from wean.exporting.rounding import Cost

logger = logging.getLogger(__name__)

MAX_ROWS = 200

# An alias is evaluated on demand, so @dataclass does not resolve the lazy import.
type OptionalCost = Cost | None


@dataclass(frozen=True)
class Exported:
    path: Path
    cost: OptionalCost
    """Of half precision, if that was asked for and there were rows to measure it on."""
    url: str | None

    def __fspath__(self) -> str:
        return str(self.path)


def export(
    run: PathLike, out: PathLike, *, eval_data: Source | None = None, **settings: Any
) -> Exported:
    """Write the model of a finished run to `out`, with a model card. The run is only read.

    Args:
        out: A new folder. For `format="gguf"`, it may also be a file that ends in `.gguf`.
        eval_data: Rows on which to measure what half precision costs. Default: the run's own.
        settings: The other flags of `wean export`, with underscores.
    """
    chosen = ExportSettings.parse(settings)
    source = _open(Path(run).expanduser(), chosen.format)
    target = Target.from_path(Path(out).expanduser(), chosen.format, spare=list_run_files(source))
    converter = find_converter(chosen.converter) if chosen.format == "gguf" else None
    if chosen.push:
        if target.file:
            raise WeanError("--push uploads a folder, so give --out without .gguf.")
        require_pushable(chosen.push)
        if chosen.format == "adapter" and Path(get_base_model(source)).exists():
            logger.warning(f"The adapter names its base by a path here: {get_base_model(source)}.")
    asking = _as_the_run_asked(source)
    rows: Sequence[Example] = ()
    if chosen.dtype in ("bfloat16", "float16"):
        read = partial(load_examples, knowledge=None, settings=asking, hints_optional=True)
        rows = _held_out(source, read) if eval_data is None else read(eval_data, name="eval_data")
    elif eval_data is not None:
        raise WeanError("--eval-data measures what --dtype bfloat16 or float16 costs.")

    cost = ship(source, target, chosen, converter, rows, asking)
    url = chosen.push and push(
        target.directory,
        chosen.push,
        public=chosen.public,
        replaces_weights=chosen.format != "gguf",
    )
    return Exported(target.file or target.directory, cost, url)


def _open(path: Path, form: str) -> Run:
    run = Run(path.parent if path.name in ("model", "adapter") and is_run(path.parent) else path)
    if not is_run(run.path):
        raise WeanError(f"{path} is not a run folder. Name the --out of wean teach or wean train.")
    if not (run.model_dir.is_dir() or run.adapter_dir.is_dir()):
        find_model(str(run.path))  # It says why there is none.
    if form == "adapter" and not run.adapter_dir.is_dir():
        raise WeanError(f"{run.path} has no adapter, as after --all-weights. Use --format hf.")
    if (form == "adapter" or not run.model_dir.is_dir()) and base_has_changed(run):
        changed = f"{get_base_model(run)} is no longer the model that the adapter was trained on."
        if form != "adapter":
            raise WeanError(changed)
        logger.warning(changed)
    if not run.finished:
        logger.warning(f"{run.path} was trained but has no result, so the card gives no scores.")
    return run


def _as_the_run_asked(run: Run) -> EvaluateSettings:
    """Nothing that runs code: a run folder may have come from someone else."""
    stored = run.config | {"value_column": None}  # A taught run may have several.
    names = [*DataSettings.model_fields, *PromptSettings.model_fields]
    names += ["model", "seed", "max_new_tokens", "eval_batch_size"]
    names += ["metric"] * (stored.get("metric") in METRICS)
    return EvaluateSettings.parse({name: stored.get(name) for name in names})


def _held_out(run: Run, read: Callable[..., Sequence[Example]]) -> Sequence[Example]:
    """Rows that were not trained on. An export goes ahead without them."""
    config, rows = run.config, list[Example]()
    cause = "The run has no held-out rows in a file."

    def answered(name: str) -> list[Example]:
        found = read(config[name], answers_optional=True) if config.get(name) else ()
        return [row for row in found if row.is_answered]

    try:
        rows = answered("eval_data")
        if get_command(run) == "teach":
            reader = format_1 if format_1.is_format_1(run) else private
            rows = rows or reader.read_test_examples(run)
        elif not config.get("eval_data"):
            for name in ("data", "knowledge"):  # Other rows would now be held out.
                if config.get(name) and Path(config[name]).is_file() and has_changed(run, name):
                    raise WeanError(f"{config[name]} has changed since the run.")
            numbers = set(run.result["data"]["held_out_rows"])
            rows = [row for row in answered("data") if row.row in numbers] if numbers else []
    except WeanError as error:
        cause = str(error)
    if not rows:
        logger.warning(f"What rounding costs is not measured. {cause} Give --eval-data.")
    return sample_evenly(rows, MAX_ROWS)
