"""What a run stores of its settings, and whether a command would continue that very run."""

import hashlib
import logging
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

lazy from transformers import PreTrainedTokenizerBase

from wean.errors import DivergedError, WeanError, out_of_memory_means
from wean.runs.atomic import lock_directory
from wean.runs.config import INPUT_FINGERPRINTS, overlay, take_files
from wean.runs.directory import (
    IN_MEMORY,
    Run,
    from_anywhere,
    get_command,
    is_run,
    last_whole_step,
    require_empty,
    stored_fingerprint,
)
from wean.runs.environment import is_main_process
from wean.runs.inputs import file_fingerprints, hints_fingerprint, sample_of_weights
from wean.setting_types import flag, reference_to
from wean.settings import TrainSettings
from wean.training.plan import Plan

logger = logging.getLogger(__name__)

_MAIN_INPUT = {"train": "data", "teach": "knowledge"}
_SOURCES = ("data", "knowledge", "eval_data", "retain_data")
# These leave the weights alone, up to rounding. Files may move: the fingerprint vouches for them.
MAY_CHANGE = (
    *_SOURCES,
    *INPUT_FINGERPRINTS,
    "instructions",
    "teacher",
    "activation_checkpointing",
    "device",
    "eval_batch_size",
    "minutes",
    "packing",
    "report_to",
    "trust_remote_code",
)
# What a run was trained with, if it is older than a setting and so does not name it.
DEFAULTS = TrainSettings.parse({"model": "any"}).model_dump(mode="json")


def to_store(
    files: Mapping[str, Any], settings: TrainSettings, plan: Plan, encoder: object = None
) -> dict[str, Any]:
    """The run's settings, with paths that hold from any folder. Rows in memory have no path."""
    paths = {
        name: str(Path(source).resolve()) if isinstance(source, str | os.PathLike) else None
        for name, source in files.items()
        if name in _SOURCES
    }
    user_objective = settings.objective if callable(settings.objective) else None
    teacher = settings.teacher and from_anywhere(settings.teacher)
    return {
        "fingerprint": fingerprint(plan, (encoder, user_objective), teacher),
        "model_fingerprint": sample_of_weights(settings.model),
        "hints_fingerprint": hints_fingerprint(
            plan.knowledge, () if plan.training.recipe else plan.training
        ),
        **file_fingerprints(paths),
        **paths,
        "model": from_anywhere(settings.model),
        **settings.model_dump(mode="json", exclude={"model"}),
        **settings.resolve_defaults(),
        "teacher": teacher,
    }


@contextmanager
def open_run(
    arguments: Mapping[str, Any], resume: bool, command: str
) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Locks the folder, and gives the arguments, over those of a run in it that is to go on."""
    run = Run(take_files(dict(arguments), "out")["out"])
    if run.path.is_file():
        require_empty(run.path)
    with lock_directory(run.path) if is_main_process() else nullcontext():
        if resume and is_run(run.path):
            yield run, _with_stored(run, arguments, command)
            return
        if resume and arguments.get(_MAIN_INPUT[command]) is None:
            raise WeanError(f"There is no run to resume in {run.path}.")
        require_empty(run.path)
        yield run, dict(arguments)


def _with_stored(run: Run, arguments: Mapping[str, Any], command: str) -> dict[str, Any]:
    """The run's settings under the arguments. A folder cannot grant trust in a model's code."""
    if (made_by := get_command(run)) != command:
        raise WeanError(f"{run.path} is a run of wean {made_by}. Resume it with that command.")
    values = overlay({**run.config, "trust_remote_code": None}, arguments)
    in_memory = arguments.get("model") is None and str(values["model"]).endswith(IN_MEMORY)
    if in_memory or values.get(_MAIN_INPUT[command]) is None:
        what = "model of {} was" if in_memory else "rows of {} were"
        raise WeanError(f"The {what.format(run.path)} in no file. Repeat the call that started it.")
    if not run.finished:
        _require_inputs(run, values, command)
    return values


def _require_inputs(run: Run, values: Mapping[str, Any], command: str) -> None:
    """Those that the folder names, and that the command has not replaced."""
    began = run.config
    for name in ("model", "teacher", *_SOURCES):
        path_value = values.get(name)
        is_stored = isinstance(path_value, str) and path_value == began.get(name)
        if is_stored and (path := Path(str(path_value))).is_absolute() and not path.exists():
            if str(path).endswith(IN_MEMORY):
                continue
            option = "--examples" if (name, command) == ("data", "teach") else flag(name)
            how = f"as {name.upper()}" if name == _MAIN_INPUT[command] else f"with {option}"
            may_move = name != "model" or stored_fingerprint(run, "model_fingerprint")
            raise WeanError(
                f"Cannot resume {run.path}: {path} is gone. Put it back"
                + (f", or give its new place {how}." if may_move else ".")
            )


def not_in_files(files: Mapping[str, Any], settings: TrainSettings) -> bool:
    """Whether some of the run is objects, which its folder cannot name."""
    sources = (files[name] for name in _SOURCES)
    in_memory = any(not isinstance(source, str | os.PathLike | None) for source in sources)
    return in_memory or any(callable(value) for _, value in settings)


def how_to_resume(
    run: Run,
    settings: TrainSettings,
    in_python: bool,
    name: str = "train",
    *,
    resumes: bool = False,
) -> str:
    """`resumes` says that the call goes on with a run as it is, as a comparison's does."""
    if in_python:
        return "repeat the command or the call." if resumes else "repeat the call with resume=True."
    command = ["wean", name, "--out", str(run.path), "--resume"]
    command += ["--trust-remote-code"] * settings.trust_remote_code
    if "LOCAL_RANK" in os.environ:
        return f"use the same launcher and as many processes, with: -m {shlex.join(command)}"
    return f"run: {shlex.join(command)}"


@contextmanager
def telling_how_to_resume(run: Run, how: str, less_memory: str) -> Iterator[None]:
    began_at = last_whole_step(run)
    try:
        with out_of_memory_means(less_memory):
            yield
    except KeyboardInterrupt, SystemExit:
        if is_run(run.path):
            logger.info(f"Stopped. To go on, {how}")
        raise
    except WeanError as error:
        if step := last_whole_step(run):
            # With no step gained, the same command would only fail again.
            when = "Once that is put right" if step == began_at else "To go on"
            resume_advice = "" if isinstance(error, DivergedError) else f" {when}, {how}"
            error.args = (f"{error}\nThe checkpoint of step {step} is kept.{resume_advice}",)
        raise


def is_done_already(run: Run, config: Mapping[str, Any]) -> bool:
    """Refuses to go on with a run that began with another `config`."""
    if is_run(run.path):
        _require_same_run(run, config)
    if run.finished:
        logger.info("%s has already finished.", run.path)
    return run.finished


def _require_same_run(run: Run, config: Mapping[str, Any]) -> None:
    if not run.finished and not last_whole_step(run):
        return  # It starts again, perhaps with a smaller batch after running out of memory.
    began = DEFAULTS | run.config
    weights = stored_fingerprint(run, "model_fingerprint")
    # A model in a folder may move, since its own fingerprint vouches for it.
    moves = weights and config["model_fingerprint"]
    began["model"] = config["model"] if moves else from_anywhere(began["model"])
    changes = [
        f"{flag(name)} was {began[name]!r} and is now {value!r}"
        for name, value in config.items()
        if name not in MAY_CHANGE and began.get(name, value) != value
    ]
    if moves and weights != config["model_fingerprint"]:
        changes.append(f"{config['model']} is not the model that it started from")
    if not changes and stored_fingerprint(run) != config["fingerprint"]:
        changes = ["its rows or hints have changed, or its teacher, encoder or objective"]
    if changes:
        raise WeanError(
            f"Cannot resume {run.path}: {'; '.join(changes)}. "
            "Put that back, or start a new run with another --out."
        )


def with_template(
    run: Run, config: Mapping[str, Any], tokenizer: PreTrainedTokenizerBase
) -> dict[str, Any]:
    """Adds to `config` how rows become tokens, and refuses to go on in another way."""
    now = template_fingerprint(tokenizer)
    if last_whole_step(run) and stored_fingerprint(run, "template_fingerprint") not in (None, now):
        raise WeanError(
            f"Cannot resume {run.path}: the chat template or the tokenizer of {config['model']} "
            "has changed. Put that back, or start a new run with another --out."
        )
    return {**config, "template_fingerprint": now}


def template_fingerprint(tokenizer: PreTrainedTokenizerBase) -> str:
    ends = tokenizer.bos_token, tokenizer.eos_token
    identity = tokenizer.chat_template, ends, sorted(tokenizer.get_vocab().items())
    return hashlib.sha256(repr(identity).encode()).hexdigest()


def fingerprint(plan: Plan, user_code: Sequence[object], teacher: str | None) -> str:
    """Changes with what the rows and hints say, and not with where or how they are stored."""
    digest = hashlib.sha256()

    def add(*values: object) -> None:
        digest.update(repr(values).encode())

    if plan.makes_rows and plan.knowledge:
        add(plan.knowledge.keys, [hint.value for hint in plan.knowledge.hints])
    add(*(code and reference_to(code) for code in user_code))
    for hint in plan.knowledge.hints if plan.knowledge else ():
        add(hint.text, hint.inline, hint.group, hint.headings)
    for part in (plan.training, plan.held_out):
        add(len(part), part.recipe or False)
        for row in part.sample:
            add(row.messages, row.trained_turns, row.tools, row.template_options)
            add([(hint.text, hint.group) for hint in row.own_hints], len(row.rulebook))
    if plan.retained or teacher:
        add(plan.retained, teacher and get_model_identity(teacher))
    return digest.hexdigest()


def get_model_identity(model: str) -> str:
    return sample_of_weights(model) or model
