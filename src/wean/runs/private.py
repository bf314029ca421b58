"""Format 2 of a taught run. All of the user's text is in `private/`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from wean.data.example import Example
from wean.data.facts import KnowledgeSource, parse_sources
from wean.data.load_examples import load_examples
from wean.errors import WeanError
from wean.runs.atomic import write_jsonl, write_text, writing
from wean.runs.directory import EXAM, Run, parse_record
from wean.settings import DataSettings

TRAINING_SAMPLES_FILE, TEST_SAMPLES_FILE = "rows.jsonl", "held-out.jsonl"
COMPLETIONS_FILE = "written.jsonl"
INITIAL_ADAPTER = "initial-adapter"
_TRAINER_STATE_FILE = "teach_state.json"


@dataclass(frozen=True)
class TaughtState:
    """What an update needs to know of the run before it."""

    sources: Sequence[KnowledgeSource]
    example_digests: Sequence[str] = ()
    excluded_digests: Sequence[str] = ()
    """Of the examples that contradict `sources`."""
    ignored_instructions: Sequence[str] = ()
    """The sentences of the examples' system prompt that were not taught from there."""


@dataclass(frozen=True)
class ExamDetails:
    unknown: Sequence[str] = ()
    """A name for each fact that the model does not know."""
    answers: Sequence[dict[str, Any]] = ()
    """A few questions, with `reply`, `expected` and `right`, or with three models' replies."""
    failures: Sequence[dict[str, Any]] = field(default_factory=list)
    """Wrong replies, each with its `suite`."""


def create_private_directory(run: Run) -> None:
    with writing(run.private_dir):
        run.private_dir.mkdir(mode=0o700, exist_ok=True)


def write_taught_state(run: Run, state: TaughtState) -> None:
    _write_json(run.sources_file, vars(state) | {"sources": [s.to_record() for s in state.sources]})


def read_taught_state(run: Run) -> TaughtState | None:
    """Return None for a run of `train`, and for one whose private directory has been removed."""
    if not run.sources_file.exists():
        return None
    text = run.sources_file.read_text(encoding="utf-8")
    sources = parse_sources(text, str(run.sources_file))
    return TaughtState(**json.loads(text) | {"sources": sources})


def write_exam_details(run: Run, details: ExamDetails) -> None:
    _write_json(run.private_dir / EXAM, asdict(details))


def read_exam_details(run: Run) -> ExamDetails | None:
    if not (file := run.private_dir / EXAM).exists():
        return None
    return ExamDetails(**parse_record(file.read_text(encoding="utf-8"), file))


def _write_json(file: Path, record: Mapping[str, Any]) -> None:
    write_text(file, json.dumps(record, ensure_ascii=False) + "\n")


def write_examples(run: Run, file_name: str, examples: Iterable[Example]) -> None:
    write_jsonl(run.private_dir / file_name, map(to_training_record, examples))


def read_test_examples(run: Run) -> list[Example]:
    file = run.private_dir / TEST_SAMPLES_FILE
    has_rows = file.exists() and file.stat().st_size
    return list(load_examples(file, None, DataSettings.parse({}))) if has_rows else []


def to_training_record(example: Example) -> dict[str, Any]:
    """Return `example` as `train` reads it."""
    if not example.is_chat:
        prompt, completion = (message["content"] for message in example.messages)
        return {"prompt": prompt, "completion": completion}
    messages = [
        {**message, "weight": 0}
        if message["role"] == "assistant" and turn not in example.trained_turns
        else message
        for turn, message in enumerate(example.messages)
    ]
    options = {"tools": list(example.tools), "chat_template_kwargs": example.template_options}
    return {"messages": messages, **{name: value for name, value in options.items() if value}}


def write_trainer_state(checkpoint: Path, state: Mapping[str, Any]) -> None:
    (checkpoint / _TRAINER_STATE_FILE).write_text(json.dumps(state), encoding="utf-8")


def read_trainer_state(checkpoint: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((checkpoint / _TRAINER_STATE_FILE).read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise WeanError(f"{checkpoint} holds no state of teach to resume from: {error}") from None
