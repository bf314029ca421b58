"""`wean.teach`. All that can be refused without a model is refused before one is loaded."""

import hashlib
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, overload

lazy from torch import nn
lazy from transformers import PreTrainedTokenizerBase

from wean.data.sources import parse_source_specs
from wean.errors import WeanError
from wean.models.source import take_model
from wean.runs import format_1
from wean.runs.config import TEACH_FORMAT, from_yaml, overlay, warn_of_unused
from wean.runs.directory import Run, from_anywhere, is_run, stored_fingerprint
from wean.runs.earlier_run import get_inherited_arguments, open_earlier_run, require_same_base
from wean.runs.inputs import file_fingerprints, sample_of_weights
from wean.runs.private import ExamDetails, read_exam_details, to_training_record
from wean.settings import PathLike, TeachSettings
from wean.tables.table import Source
from wean.teaching.config import TeachConfig
from wean.teaching.inputs import load_inputs
from wean.teaching.plan import TeachPlan, build_plan, format_plan
from wean.training.resume import (
    how_to_resume,
    is_done_already,
    not_in_files,
    open_run,
    telling_how_to_resume,
)
lazy from wean.models.load import Loaded
lazy from wean.teaching.pipeline import run_dry_pipeline, run_pipeline

logger = logging.getLogger(__name__)

_LESS_MEMORY = "Add --activation-checkpointing, or a lower --eval-batch-size."

type Sources = Source | Sequence[Source | Mapping[str, Any]]


class Taught(Run):
    """A finished run of `teach`, with the outcome of its exam."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.path)
        result = self.result
        exam, details = result["exam"], read_exam_details(run)
        if format_1.is_format_1(run):
            with suppress(WeanError):
                details = format_1.read_exam_details(run)
        details = details or ExamDetails([f"hint {number}" for number in exam["unknown"]])
        self.verdict: str = result["verdict"]
        self.hints: int = exam["hints"]
        self.known: int = exam["known"]
        self.unknown = list(details.unknown)
        self.answers = list(details.answers)
        """A few of the exam's, each with its `question`. For a table or an FAQ they have a `reply`,
        what was `expected` and whether it was `right`. For a document or instructions they have the
        `bare`, `prompted` and `taught` replies."""
        self.sources: list[dict[str, Any]] = result.get("sources", [])
        """For each source: its `name` and `kind`, and its counts of `hints` and of `known` ones."""
        self.suites: dict[str, dict[str, float]] = result.get("suites", {})
        """For each evaluation suite that applies, its `score` and `count`."""
        self.gap: dict[str, Any] | None = result.get("gap")
        """For a document or instructions, as in what `wean.evaluate` returns."""


@dataclass(frozen=True)
class DryRun:
    hints: int
    plan: list[str]
    rows: list[dict[str, Any]]
    """Training samples, as `wean.train` reads them."""


@overload
def teach(
    knowledge: Sources | None = None, *, dry_run: Literal[True], **arguments: Any
) -> DryRun: ...
@overload
def teach(
    knowledge: Sources | None = None, *, dry_run: Literal[False] = False, **arguments: Any
) -> Taught: ...
def teach(
    knowledge: Sources | None = None,
    *,
    model: PathLike | nn.Module | None = None,
    tokenizer: PreTrainedTokenizerBase | None = None,
    out: PathLike | None = None,
    examples: Source | None = None,
    eval_data: Source | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    dry_run: bool = False,
    **settings: Any,
) -> Taught | DryRun:
    """Put tables, FAQs, documents and instructions into the weights of `model`, and write to `out`.

    Args:
        knowledge: A source or a list of them. A source is a file, a directory, rows in memory, or
            a dict with a `path` and that table's own settings. With none, only the instructions
            are taught: `instructions`, or the system prompt that the examples share.
        examples: A file, a sequence of dicts or a `datasets.Dataset`. They need not have answers.
        eval_data: Rows in the same forms, which are scored once and decide nothing.
        model: A hub name, a model directory or a run, or a loaded model with its `tokenizer`.
        config: A YAML file of these arguments. Those given here override it.
        resume: Continue the run in `out`, if there is one.
        dry_run: Train and write nothing, and return the plan and some training samples.
        settings: The other flags of `wean teach`, with underscores. `--from` is `from_run`.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise WeanError("teach runs in one process. Start it with no launcher.")
    TeachSettings.parse(settings)
    warn_of_unused(config, TeachSettings, "teach")
    name, loaded = take_model(model, tokenizer)
    files = {"knowledge": knowledge, "data": examples, "eval_data": eval_data, "out": out}
    arguments = overlay(from_yaml(config, TeachSettings), {**files, "model": name, **settings})
    if dry_run:
        return _run_dry(_inherit_arguments(arguments), TeachConfig(), loaded)
    return run_teach(arguments, TeachConfig(), loaded, resume=resume)


def run_teach(
    arguments: Mapping[str, Any],
    config: TeachConfig,
    loaded: Loaded | None = None,
    *,
    resume: bool = False,
) -> Taught:
    """`teach` under any `config`. In `arguments`, the examples are named `data`."""
    has_inputs = any(
        arguments.get(name) is not None for name in ("data", "instructions", "from_run")
    )
    if has_inputs and not is_run(Path(arguments.get("out") or "").expanduser()):
        resume = False  # These can begin a run that has no SOURCE.
    with open_run(arguments, resume, "teach") as (run, merged):
        _teach_into(run, merged if is_run(run.path) else _inherit_arguments(merged), config, loaded)
    return Taught(run)


def _teach_into(
    run: Run, arguments: dict[str, Any], config: TeachConfig, loaded: Loaded | None
) -> None:
    is_format_1 = is_run(run.path) and format_1.is_format_1(run)
    if is_format_1 and run.finished:
        logger.info(f"{run.path} has already finished.")
        return
    plan = build_plan(load_inputs(arguments, loaded), config)
    inputs, stored_config = plan.inputs, _build_stored_config(plan)
    if is_format_1:
        require_same_base(run, stored_config)
        format_1.keep_checkpoint_adapter(run)
    if is_done_already(run, stored_config):
        if inputs.eval_examples:
            logger.info("Its scores are those that it ended with. For new ones, use wean eval.")
        return
    _log_plan(plan)
    files = inputs.files | {"knowledge": None}
    is_in_python = (
        bool(loaded) or stored_config["knowledge"] is None or not_in_files(files, plan.settings)
    )
    with telling_how_to_resume(
        run, how_to_resume(run, plan.settings, is_in_python, "teach"), _LESS_MEMORY
    ):
        run_pipeline(run, plan, stored_config)


def _run_dry(arguments: dict[str, Any], config: TeachConfig, loaded: Loaded | None) -> DryRun:
    model = arguments.get("model")
    plan = build_plan(load_inputs(arguments | {"model": model or "none"}, loaded), config)
    lines, examples = _log_plan(plan), list(plan.draw_preview_examples())
    if model:
        estimate, written_examples = run_dry_pipeline(plan)
        lines.append(estimate)
        examples += written_examples
    else:
        examples += [example for example in plan.texts.training_examples if example.is_answered]
        if plan.texts.needs_prompted_model:
            logger.info("Give --model to see the samples that would be written.")
    return DryRun(len(plan.inputs.facts), lines, list(map(to_training_record, examples)))


def _inherit_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    if name := arguments.get("from_run"):
        return overlay(get_inherited_arguments(open_earlier_run(os.fspath(name))), arguments)
    return arguments


def _log_plan(plan: TeachPlan) -> list[str]:
    logger.info("\n  ".join(["The plan:", *(lines := format_plan(plan))]))
    return lines


def _build_stored_config(plan: TeachPlan) -> dict[str, Any]:
    """Return the contents of config.yaml. Its paths are absolute, and rows in memory have none."""
    inputs, options, earlier_run = plan.inputs, plan.inputs.options, plan.inputs.earlier_run
    files = {name: inputs.files[name] for name in ("data", "eval_data")}
    paths = {
        name: str(Path(file).expanduser().resolve())
        if isinstance(file, str | os.PathLike)
        else None
        for name, file in (files | {"instructions": options.instructions}).items()
    }
    sources = [spec.to_setting() for spec in parse_source_specs(inputs.files["knowledge"])]
    is_one_path = len(sources) == 1 and isinstance(sources[0], str)
    # It changes with what the inputs say, and not with where or how they are stored.
    contents = (
        [
            (
                fact.hint.text,
                fact.hint.inline,
                fact.hint.group,
                fact.hint.headings,
                fact.value,
                fact.names,
            )
            for fact in inputs.facts.facts
        ],
        [
            (source.kind, source.table_settings.get("answer_template"))
            for source in inputs.facts.sources
        ],
        [
            (
                e.messages,
                e.trained_turns,
                e.tools,
                e.template_options,
                [h.text for h in e.own_hints],
            )
            for e in inputs.examples
        ],
        earlier_run and stored_fingerprint(earlier_run),
    )
    config = {
        "format": TEACH_FORMAT,
        "command": "teach",
        "fingerprint": hashlib.sha256(repr(contents).encode()).hexdigest(),
        "model_fingerprint": sample_of_weights(plan.settings.model),
        **file_fingerprints(paths),
        "knowledge": None if None in sources else sources[0] if is_one_path else sources,
        **plan.settings.model_dump(mode="json"),
        **plan.settings.resolve_defaults(),
        **options.model_dump(mode="json", exclude=set(type(plan.settings).model_fields)),
        **options.get_table_settings().to_stored(),
        **paths,
        "model": from_anywhere(plan.settings.model),
        "writer": options.writer and from_anywhere(options.writer),
        "from_run": earlier_run and str(earlier_run.path.resolve()),
    }
    if earlier_run:
        require_same_base(earlier_run, config)
    return config
