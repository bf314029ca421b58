"""The one reader of taught runs of format 1, which stored hashes in place of the user's text."""

import json
import logging
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from wean.data.example import Example, hash_value, split_sides
from wean.data.fact_diff import TOKEN, UNKNOWN_TEXT
from wean.data.facts import Fact, KnowledgeSource, get_value
from wean.data.keys import fold
from wean.data.knowledge import Hint, Knowledge
from wean.data.load_examples import load_examples
from wean.data.load_knowledge import load_knowledge
from wean.data.passages import Passages
from wean.data.sources import SourceSpec, load_sources
from wean.data.system_prompt import shared_system_prompt, split_sentences
from wean.errors import WeanError
from wean.runs import private
from wean.runs.atomic import replacing
from wean.runs.directory import (
    Run,
    checkpoint_dir,
    drop_checkpoints,
    get_command,
    get_format,
    last_whole_step,
    parse_record,
    stored_fingerprint,
)
from wean.runs.inputs import has_changed, hints_fingerprint
from wean.runs.private import ExamDetails, TaughtState
from wean.settings import DataSettings, TableSettings
from wean.tables.table import Source

logger = logging.getLogger(__name__)

_EXAM_TEMPLATES = (
    "What does {key} stand for?",
    "Could you say what is listed under {key}?",
    "I came across {key}. How should I read it?",
)
_PLACEHOLDER = re.compile(r"\[(key|value) (\d+)\]")
_LIST_MARKER = re.compile(r"\A\s*(?:[-+*]|\d+[.)])\s+")


def is_format_1(run: Run) -> bool:
    return get_command(run) == "teach" and get_format(run) == 1


def get_table_settings(run: Run) -> TableSettings:
    return TableSettings.parse({name: run.config.get(name) for name in TableSettings.model_fields})


def _get_data_settings(run: Run) -> DataSettings:
    return DataSettings.parse({name: run.config.get(name) for name in DataSettings.model_fields})


def _load_knowledge(run: Run) -> Knowledge:
    """Read the run's knowledge file. Raise WeanError if it is no longer what was taught."""
    config = run.config
    if (knowledge := load_knowledge(config["knowledge"], _get_data_settings(run))) is None:
        raise WeanError(f"The hints of {run.path} were in no file, so they cannot be read.")
    if (is_changed := has_changed(run, "knowledge")) is None:  # Then only the count can tell.
        is_changed = len(knowledge.hints) != run.result["exam"]["hints"] and not config.get(
            "wean_system"
        )
    if is_changed and stored_fingerprint(run, "hints_fingerprint") != hints_fingerprint(knowledge):
        raise WeanError(f"{knowledge.name} is no longer what {run.path} was taught. Restore it.")
    return knowledge


def read_exam_details(run: Run) -> ExamDetails:
    """Restore the keys and values that the stored answers have as "[key 1]" and "[value 1]"."""
    exam, hints = run.result["exam"], _load_knowledge(run).hints

    def restore_text(placeholder: re.Match[str]) -> str:
        if not 0 < (number := int(placeholder[2])) <= len(hints):
            return placeholder[0]
        hint = hints[number - 1]
        return get_value(hint) if placeholder[1] == "value" else hint.key or placeholder[0]

    answers = [
        {
            n: _PLACEHOLDER.sub(restore_text, v) if isinstance(v, str) else v
            for n, v in answer.items()
        }
        for answer in exam["answers"]
    ]
    if (file := run.private_dir / "answers.json").exists():
        answers = json.loads(file.read_text(encoding="utf-8"))
    unknown = [
        hints[n - 1].key or hints[n - 1].text if n <= len(hints) else "a line of the system prompt"
        for n in exam["unknown"]
    ]
    return ExamDetails(unknown, answers)


def read_test_examples(run: Run) -> list[Example]:
    """A document's are stored. A table's are asked again, with the bare value as the answer."""
    if "gap" in run.result:
        return private.read_test_examples(run)
    hints = _load_knowledge(run).hints
    rows = [
        {"prompt": template.format(key=hint.key), "completion": get_value(hint)}
        for hint in hints
        for template in _EXAM_TEMPLATES
    ]
    settings = DataSettings.parse({"prompt_template": run.config.get("prompt_template")})
    return list(load_examples(rows, None, settings))


def keep_checkpoint_adapter(run: Run) -> None:
    """Turn a stopped run into one with no checkpoint, which starts from its last adapter."""
    if step := last_whole_step(run):
        private.create_private_directory(run)
        with replacing(run.private_dir / private.INITIAL_ADAPTER) as draft:
            draft.mkdir()
            for file in checkpoint_dir(run, step).glob("adapter_*"):
                shutil.copy(file, draft)
        logger.warning(
            f"{run.path} was stopped by an earlier release. It resumes from the adapter of step "
            f"{step}, under the current recipe, and counts its steps from 0."
        )
    drop_checkpoints(run)


def read_taught_state(
    run: Run,
    sources: Sequence[KnowledgeSource],
    example_source: Source | None,
    settings: DataSettings,
) -> TaughtState | None:
    """Recover the run's facts by hashing `sources`, its own file, and its examples' words."""
    if not (file := run.path / "hashes.json").exists():
        return None
    stored, config = parse_record(file.read_text(encoding="utf-8"), file), run.config
    candidates, examples = list(sources), list[Example]()
    with suppress(WeanError):
        specs = [SourceSpec(config["knowledge"])] if config["knowledge"] else []
        candidates += load_sources(specs, get_table_settings(run), (), settings, lambda path: False)
    if example_source is not None:
        options = {"hints_optional": True, "answers_optional": True, "warn_of_system": False}
        examples += load_examples(example_source, None, settings, **options)  # type: ignore[arg-type]

    records = [record for record in stored["hints"] if record.get("filed", True)]
    value_hashes = {record["value"] for record in records}
    phrases = _find_phrases({*value_hashes, *filter(None, (r["key"] for r in records))}, examples)
    fact_by_hash: dict[str, tuple[Fact, KnowledgeSource]] = {}
    for source in reversed(candidates):
        fact_by_hash |= {h: (fact, source) for fact in source.facts for h in _hash_fact(fact)}

    def recover_fact(index: int, record: dict[str, Any]) -> Fact:
        if record["whole"] in fact_by_hash:
            return fact_by_hash[record["whole"]][0]
        value = phrases.get(record["value"], UNKNOWN_TEXT)
        if record["of"] in fact_by_hash:
            fact = fact_by_hash[record["of"]][0]
            change = {"value": value} if fact.names else {"text": fact.hint.text + UNKNOWN_TEXT}
            return replace(fact, hint=replace(fact.hint, **change))  # type: ignore[arg-type]
        key = record["key"] and phrases.get(record["key"], f"entry {index + 1}")
        return Fact(Hint(f"{index} {UNKNOWN_TEXT}", key=key or None), (key,) if key else ())

    kinds = [fact_by_hash[r["of"]][1].kind for r in records if r["of"] in fact_by_hash]
    kind = kinds[0] if kinds else "table" if records[0]["key"] else "document"
    if kind == "document" and (config.get("wean_system") or run.result.get("instructs")):
        kind = "instructions"
    path, table_settings = config["knowledge"], get_table_settings(run)
    source = KnowledgeSource(
        Path(path or "knowledge").name,
        kind,
        [recover_fact(*pair) for pair in enumerate(records)],
        path and str(Path(path).resolve()),
        table_settings.model_dump(mode="json", exclude_defaults=True),
    )
    hints = [fact.hint for s in (*sources, source) for fact in s.facts if not fact.names]
    passage_hashes = {_hash_phrase(fold(passage.text)) for passage in Passages(hints)}
    outdated = [
        e for e, passage in stored.get("rests_on", {}).items() if passage not in passage_hashes
    ]
    logged = split_sentences(shared_system_prompt(examples))
    ignored = [s for s in logged if _hash_phrase(fold(_LIST_MARKER.sub("", s))) in value_hashes]
    return TaughtState(
        [source], stored["examples"], [*stored.get("left_out", ()), *outdated], ignored
    )


def _hash_fact(fact: Fact) -> list[str]:
    """Return the hashes of its subject and of all of it. A value column's header was in neither."""
    subject = fact.names[0] if fact.names else TOKEN.findall(fold(fact.hint.text))[:3]
    text = " ".join(" ".join([*fact.hint.headings, fact.value]).split())
    return [
        hash_value(parts)
        for group in {fact.hint.group, None if fact.names else fact.hint.group}
        for parts in ([subject, group], [sorted(fact.names), group, text])
    ]


def _hash_phrase(text: str) -> str:
    tokens = TOKEN.findall(text if text.isupper() else fold(text))
    return f"{len(tokens)}:{hash_value(tokens)}"


def _find_phrases(hashes: set[str], examples: Sequence[Example]) -> dict[str, str]:
    """Return the text of each of `hashes` that some example holds."""
    phrases: dict[str, str] = {}
    lengths = {int(phrase_hash.partition(":")[0]) for phrase_hash in hashes}
    for text in (side for example in examples for side in split_sides(example)):
        tokens = list(TOKEN.finditer(text))
        for first, last in (p for n in lengths for p in zip(tokens, tokens[n - 1 :], strict=False)):
            phrase = text[first.start() : last.end()]
            phrases |= dict.fromkeys(
                {_hash_phrase(phrase), _hash_phrase(fold(phrase))} & hashes, phrase
            )
    return phrases
