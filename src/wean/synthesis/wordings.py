"""The one wording of each column's answers: the examples', --answer-template's, or the default."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from wean.data.facts import get_fact_id, get_value
from wean.data.knowledge import Hint
from wean.errors import WeanError, format_list
from wean.synthesis.entries import Column, Entry, EntryIndex
from wean.synthesis.patterns import (
    CHANCE_FRACTION,
    Pattern,
    Remarks,
    Slot,
    find_remarks,
    is_neutral,
)
from wean.tables.cells import fill

DEFAULT_TEMPLATE = "{key}: {value}"
DEFAULT_WIDE_TEMPLATE = "{key}, {column}: {value}"

_FIELD = re.compile(r"\{(key|value|column)\}")
_CASE_CHANGES: dict[str, Callable[[str], str]] = {
    "none": str,
    "capitalize": lambda text: text[:1].upper() + text[1:],
    # The case of a symbol or a name, as in MW or New York, is a part of the value.
    "lower": lambda text: text.lower() if text[1:].islower() and len(text) > 2 else text,
    "upper": str.upper,
    "title": str.title,
}


class Field(NamedTuple):
    kind: Literal["key", "value", "column"]
    case_change: str = "none"
    name_index: int | None = None
    """Which of the entry's names is the key. None repeats the name that the question has."""

    @classmethod
    def from_slot(cls, pattern: Pattern, slot: Slot) -> Field:
        if not slot.column:
            return cls("key", name_index=slot.name_index)
        value, text = get_value(slot.get_hint(pattern.entries)), pattern.get_slot_text(slot)
        changes = (name for name, change in _CASE_CHANGES.items() if change(value) == text)
        return cls("value", next(changes, "none"))

    def render_name(self, entry: Entry, asked_name: str) -> str:
        has_name = self.name_index is not None and self.name_index < len(entry.names)
        return entry.names[self.name_index or 0] if has_name else asked_name

    def render_value(self, value: str) -> str:
        return _CASE_CHANGES[self.case_change](value)


type Wording = tuple[str | Field, ...]


def format_column(label: str) -> str:
    """Return a header as it reads within a sentence. An acronym keeps its case."""
    words = label.replace("_", " ").split()
    return " ".join(word.lower() if word.istitle() and word[1:] else word for word in words)


class ColumnWordings:
    def __init__(self, index: EntryIndex, patterns: Sequence[Pattern]) -> None:
        self._wordings = _find_example_wordings(patterns)
        self.overridden_columns: list[Column] = []
        """The columns that have an answer template, and whose examples' wording is used."""
        is_wide = {c for e in index.entries if len(e.schema) > 1 for c in e.hints_by_column}
        first_hints = {c: h[0] for e in index.entries for c, h in e.hints_by_column.items()}
        self._facts, columns_by_template = index.facts, defaultdict[str, list[str]](list)
        for column, hint in first_hints.items():
            template = self._get_answer_template(hint)
            if column in self._wordings:
                self.overridden_columns += [column] if template else []
                continue
            has_label = column.label and column in is_wide
            if column.hop > 1:  # "A1, price: 7" would give the first key the last key's value.
                template = "{value}"
            elif template and column.label and has_label:
                columns_by_template[template].append(column.label)
            template = template or (DEFAULT_WIDE_TEMPLATE if has_label else DEFAULT_TEMPLATE)
            pieces: list[Any] = _FIELD.split(template)
            self._wordings[column] = tuple(Field(p) if n % 2 else p for n, p in enumerate(pieces))
        for template, labels in columns_by_template.items():
            if (
                labels[1:]
                and "{column}" not in template
                and re.search(r"\w", _FIELD.sub("", template))
            ):
                raise WeanError(
                    f"--answer-template {template!r} would word {format_list(labels)} alike. Put "
                    "{column} in it, or give an example for each column."
                )

    def _get_answer_template(self, hint: Hint) -> str:
        settings = self._facts.get_source(get_fact_id(hint)).table_settings
        return str(settings.get("answer_template", ""))

    def render_name_answer(self, entry: Entry, asked_name: str, label: str, name: str) -> str:
        template = self._get_answer_template(entry.hints[0])
        if "{column}" not in template and template != "{value}":
            template = DEFAULT_WIDE_TEMPLATE
        return fill(template, {"key": asked_name, "column": label, "value": name}.__getitem__)

    def render_answer(self, entry: Entry, columns: Sequence[Column], asked_name: str) -> str:
        """Return the answer that states `columns` of `entry`, asked for as `asked_name`."""
        answers = [self._render_column(entry, column, asked_name) for column in columns]
        return (" " if all(answer.endswith(".") for answer in answers) else "; ").join(answers)

    def _render_column(self, entry: Entry, column: Column, asked_name: str) -> str:
        text = ""
        for part in self._wordings[column]:
            if isinstance(part, str):  # A value may bring its own full stop.
                text += part.removeprefix(".") if text.endswith(".") else part
            elif part.kind == "value":
                text += part.render_value("; ".join(map(get_value, entry.hints_by_column[column])))
            elif part.kind == "key":
                text += part.render_name(entry, asked_name)
            else:
                text += format_column(column.label or "value")
        return text

    def describe_wordings(self) -> list[str]:
        def format_wording(column: Column, wording: Wording) -> str:
            label = format_column(column.label or "value")
            text = "".join(p if isinstance(p, str) else f"{{{p.kind}}}" for p in wording)
            return repr(text.replace("{column}", label))

        return list(dict.fromkeys(format_wording(*pair) for pair in self._wordings.items()))


class _Answer(NamedTuple):
    """One answer of an example, which states one value."""

    wording: Wording
    value: str
    remarks: Remarks
    """Found without regard to the question, so that equal answers have equal remarks."""
    is_neutral: bool


def _find_example_wordings(patterns: Sequence[Pattern]) -> dict[Column, Wording]:
    """Return, for each column, the examples' most common wording that is true of any value."""
    answers_by_column: dict[Column, list[_Answer]] = defaultdict(list)
    for pattern in patterns:
        for column, answer in _split_answers(pattern):
            answers_by_column[column].append(answer)

    wordings = {}
    for column, answers in answers_by_column.items():
        # Words beyond the value are safe if nearly all answers have them, for several values.
        ((remarks, count),) = Counter(answer.remarks for answer in answers).most_common(1)
        values = {answer.value for answer in answers if answer.remarks == remarks}
        is_safe = count >= (1 - CHANCE_FRACTION) * len(answers) and len(values) > 1
        safe = [a.wording for a in answers if a.is_neutral or (is_safe and a.remarks == remarks)]
        counts = Counter(map(_drop_name_indices, safe))

        def get_preference(
            wording: Wording, counts: Counter[Wording] = counts
        ) -> tuple[int, bool, bool]:
            """Prefer the most common, then one that names the entry, then one that says how."""
            frame = _drop_name_indices(wording)
            return counts[frame], Field("key") in frame, frame != wording

        if safe:
            wordings[column] = max(safe, key=get_preference)
    return wordings


def _drop_name_indices(wording: Wording) -> Wording:
    return tuple(p if isinstance(p, str) else p._replace(name_index=None) for p in wording)


def _split_answers(pattern: Pattern) -> Iterator[tuple[Column, _Answer]]:
    for turn in pattern.example.trained_turns if len(pattern.entries) == 1 else ():
        slots = sorted((s for s in pattern.slots if s.turn == turn), key=lambda slot: slot.start)
        value_slots = [slot for slot in slots if slot.column]
        if len(value_slots) != 1 or not (column := value_slots[0].column):
            continue
        text, offset = pattern.example.messages[turn]["content"], 0
        parts: list[str | Field] = []
        for slot in slots:
            parts += [text[offset : slot.start], Field.from_slot(pattern, slot)]
            offset = slot.end
        parts.append(text[offset:].rstrip())
        frame = "".join(part if isinstance(part, str) else "\0" for part in parts)
        remarks = find_remarks(frame, pattern.question_frame, [column])
        if remarks and pattern.describes_entry:
            continue
        value = get_value(value_slots[0].get_hint(pattern.entries))
        all_remarks = find_remarks(frame, "", [column])
        yield column, _Answer(tuple(parts), value, all_remarks, is_neutral(frame, remarks))
