"""Reading and checking all that `teach` is given: sources, examples and an earlier run."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wean.data.example import Example, hash_example
from wean.data.fact_diff import (
    FactDiff,
    diff_facts,
    find_successor,
    list_retained_sources,
)
from wean.data.facts import Fact, FactSet, KnowledgeSource
from wean.data.idle_settings import warn_of_idle
from wean.data.load_examples import load_examples
from wean.data.outdated_examples import OutdatedExampleFilter
from wean.data.passages import Passages
from wean.data.sources import (
    load_instructions,
    load_sources,
    parse_source_specs,
    shorten_source_names,
)
from wean.data.system_prompt import (
    LOGGED,
    list_new_hints,
    remove_system_prompt,
    repeats,
    shared_system_prompt,
    split_sentences,
)
from wean.errors import WeanError, format_list
from wean.runs import format_1
from wean.runs.config import take_files
from wean.runs.directory import Run, is_run
from wean.runs.earlier_run import open_earlier_run, warn_of_missing_inputs
from wean.runs.private import TaughtState, read_taught_state
from wean.settings import DataSettings, TableSettings, TeachSettings, TrainSettings, WeightSettings
from wean.synthesis.entries import detect_hops
from wean.synthesis.text_data import is_rarely_asked_about
lazy from wean.models.load import Loaded

logger = logging.getLogger(__name__)

LOGGED_SOURCE_NAME = "the examples' system prompt"
# A sentence that only most logs have may be one customer's data, so it stays in its own rows.
_MIN_SHARED_FRACTION = 0.95
_SHARED_SETTINGS = (TeachSettings.model_fields.keys() | WeightSettings.model_fields.keys()) & (
    TrainSettings.model_fields.keys() - TableSettings.model_fields.keys()
)

# An alias is evaluated on demand, so @dataclass does not resolve the lazy import.
type OptionalModel = Loaded | None


@dataclass(frozen=True)
class TeachInputs:
    files: dict[str, Any]
    """`data` for the examples, `eval_data` and `out`, as they were given."""
    options: TeachSettings
    settings: TrainSettings
    """`options`, as the code that `teach` shares with `train` takes them."""
    facts: FactSet
    examples: Sequence[Example]
    eval_examples: Sequence[Example]
    state: TaughtState
    """What this run will store for a later update."""
    earlier_run: Run | None
    diff: FactDiff | None
    loaded: OptionalModel
    start_time: float
    """On the monotonic clock."""


def load_inputs(arguments: Mapping[str, Any], loaded: Loaded | None) -> TeachInputs:
    """`arguments` are those of `wean.teach`, or the stored settings of a run that is resumed."""
    start_time, files = time.monotonic(), take_files(dict(arguments))
    options = TeachSettings.parse({n: arguments.get(n) for n in TeachSettings.model_fields})
    settings = TrainSettings.parse({name: arguments.get(name) for name in _SHARED_SETTINGS})
    if options.remove and not options.from_run:
        raise WeanError("--remove names a source of an earlier run, so give --from.")
    earlier_run = open_earlier_run(options.from_run) if options.from_run else None
    sources, earlier_state = _load_all_sources(options, settings, files, earlier_run)
    facts = FactSet(sources, settings)
    if settings.hops is None and (hops := detect_hops(facts.knowledge)) > 1:
        settings = settings.model_copy(update={"hops": hops})
        facts = FactSet(sources, settings)
    if names := list(map(repr, facts.ambiguous_names)):
        logger.warning(f"Several entries are named {format_list(names)}, so that is no alias.")

    def load_rows(rows: Any, name: str, **flags: bool) -> Sequence[Example]:
        knowledge = facts.knowledge if facts.sources else None
        return () if rows is None else load_examples(rows, knowledge, settings, name=name, **flags)

    examples = load_rows(files["data"], "examples", answers_optional=True, warn_of_system=False)
    logged_prompt = shared_system_prompt(examples, _MIN_SHARED_FRACTION)
    ignored = split_sentences(settings.system or "")
    ignored += earlier_state.ignored_instructions if earlier_state else ()
    sources = _add_instructions(facts, examples, logged_prompt, ignored, options, settings)
    if not sources:
        raise WeanError(
            "SOURCE is required: a table, an FAQ, a document or a directory of them. It can be "
            "left out only where the examples share a system prompt, or with --instructions."
        )
    if sources != list(facts.sources):  # Instructions come last, so the cells keep their ids.
        facts = FactSet(sources, settings)
    if logged_prompt:
        examples = remove_system_prompt(examples, facts.knowledge, logged_prompt)
    examples = [replace(example, knowledge=facts.knowledge) for example in examples]
    settings = settings.model_copy(update={"wean_system": bool(logged_prompt)})
    warn_of_idle(settings, facts.knowledge, given=TeachSettings.model_fields)

    diff, kept = None, examples
    if earlier_run:
        warn_of_missing_inputs(earlier_run, files["data"], options.writer)
    if earlier_state:
        diff = diff_facts(FactSet(earlier_state.sources, settings), facts)
        _require_changes(diff, options)
        digests = earlier_state.example_digests, earlier_state.excluded_digests
        kept = OutdatedExampleFilter(diff, *digests).filter_examples(examples)
    elif earlier_run:
        logger.warning(f"{earlier_run.path} has no record of its sources, so none is kept.")
    logged_lines = " ".join(fact.value for fact in facts.facts if fact.hint.id == LOGGED)
    state = TaughtState(
        facts.sources,
        sorted(set(map(hash_example, kept))),
        sorted(map(hash_example, set(examples).difference(kept))),
        [line for line in split_sentences(logged_prompt) if line not in logged_lines],
    )
    is_text = bool(facts.get_facts("document", "instructions"))
    rows = load_rows(files["eval_data"], "eval_data", hints_optional=True, answers_optional=is_text)
    return TeachInputs(
        files, options, settings, facts, kept, rows, state, earlier_run, diff, loaded, start_time
    )


def _load_all_sources(
    options: TeachSettings,
    settings: DataSettings,
    files: Mapping[str, Any],
    earlier_run: Run | None,
) -> tuple[list[KnowledgeSource], TaughtState | None]:
    """Return the given sources with those kept from `earlier_run`, and that run's state."""
    specs = parse_source_specs(files["knowledge"])
    earlier_state = read_taught_state(earlier_run) if earlier_run else None
    if earlier_state:
        inherited = [TableSettings.parse(s.table_settings) for s in earlier_state.sources]
    else:
        inherited = [format_1.get_table_settings(earlier_run)] if earlier_run else []
    other_inputs = [files["data"], files["eval_data"], files["out"], options.instructions]
    other_paths = {Path(x).resolve() for x in other_inputs if isinstance(x, str | os.PathLike)}

    def is_excluded(path: Path) -> bool:
        return path.resolve() in other_paths or is_run(path)

    sources = load_sources(specs, options.get_table_settings(), inherited, settings, is_excluded)
    if options.instructions:
        instructions = load_instructions(Path(options.instructions).expanduser())
        # Declared instructions are the only ones, however a document opens.
        others = (source for source in sources if source.path != instructions.path)
        sources = [replace(s, kind="document") if s.kind == "instructions" else s for s in others]
        sources.insert(0, instructions)
    if earlier_run and format_1.is_format_1(earlier_run):
        earlier_state = format_1.read_taught_state(earlier_run, sources, files["data"], settings)
    if earlier_state:
        for earlier in earlier_state.sources:
            is_inherited = earlier.kind == "instructions" and not options.instructions
            successor = is_inherited and find_successor(earlier, sources)
            if successor and successor.kind == "document":
                sources[sources.index(successor)] = replace(successor, kind="instructions")
        directories = [spec.path.resolve() for spec in specs if spec.path and spec.path.is_dir()]
        sources += list_retained_sources(
            earlier_state.sources, sources, directories, options.remove
        )
    return shorten_source_names(sources), earlier_state


def _add_instructions(
    facts: FactSet,
    examples: Sequence[Example],
    logged_prompt: str,
    ignored_sentences: Sequence[str],
    options: TeachSettings,
    settings: DataSettings,
) -> list[KnowledgeSource]:
    """Return the sources, with what `logged_prompt`, which `examples` share, adds to them."""
    sources = [s for s in facts.sources if not (logged_prompt and s.name == LOGGED_SOURCE_NAME)]
    if [source.kind for source in sources] == ["document"] and (
        repeats(examples, facts.knowledge)
        or is_rarely_asked_about(Passages(facts.knowledge.hints), examples)
    ):
        sources = [replace(sources[0], kind="instructions")]
    if not logged_prompt:
        return sources
    logger.info(f"The system prompt of {examples[0].source} is removed from its rows.")
    hints = list_new_hints(logged_prompt, FactSet(sources, settings).knowledge, ignored_sentences)
    if hints and options.instructions:
        lines = format_list([repr(hint.text) for hint in hints], 3)
        logger.warning(f"It also says {lines}, which is not taught, since --instructions lacks it.")
    elif hints:
        sources.append(KnowledgeSource(LOGGED_SOURCE_NAME, "instructions", list(map(Fact, hints))))
    return sources


def _require_changes(diff: FactDiff, options: TeachSettings) -> None:
    if not diff.updated_fact_ids:
        count = len(diff.removed_ids)
        removed = f", and {count:,} removed cannot be untaught" if count else ""
        raise WeanError(f"There is no hint that {options.from_run} was not taught{removed}.")
