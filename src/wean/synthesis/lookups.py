"""The look-ups that built-in questions can ask for: each cell, and each value along a chain."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wean.data.knowledge import Hint
from wean.synthesis.entries import Column, Entry
from wean.synthesis.patterns import Pattern
from wean.synthesis.templates import COLUMN_QUESTIONS, HOP_QUESTIONS, KEY_QUESTIONS, Templates
from wean.synthesis.wordings import format_column

_FIRST_HOP_LABEL = "first link"
_ANY_QUESTIONS: Templates = {
    **KEY_QUESTIONS,
    "train": (*KEY_QUESTIONS["train"], *COLUMN_QUESTIONS["train"]),
}


@dataclass(frozen=True, eq=False)
class Lookup:
    entry: Entry
    columns: tuple[Column, ...]
    templates: Templates
    """The questions that ask for `columns`, and for no other column of `entry`."""

    @property
    def hints(self) -> tuple[Hint, ...]:
        return tuple(hint for c in self.columns for hint in self.entry.hints_by_column[c])

    def get_fields(self, name: str) -> dict[str, str]:
        label, _, hop = self.columns[0]
        return {"key": name, "column": format_column(label or _FIRST_HOP_LABEL), "hop": str(hop)}


def list_lookups(
    entries: Sequence[Entry], patterns: Sequence[Pattern]
) -> tuple[list[Lookup], list[Lookup]]:
    """Return the look-ups of one hop, and those of several."""
    default_columns = _find_default_columns(patterns)
    direct, chained = list[Lookup](), list[Lookup]()
    for entry in entries:
        columns = [column for column in entry.hints_by_column if column.hop == 1]
        default = default_columns.get(entry.schema)
        for column in columns:
            if default or (column.label and len(columns) > 1):
                templates = COLUMN_QUESTIONS
            else:
                templates = _ANY_QUESTIONS if column.label else KEY_QUESTIONS
            direct.append(Lookup(entry, (column,), templates))
        chained += _list_chained_lookups(entry, default)
    return direct, chained


def _list_chained_lookups(entry: Entry, default: tuple[Column, ...] | None) -> Iterator[Lookup]:
    if default:
        yield Lookup(entry, default, KEY_QUESTIONS)
    for hop in range(2, entry.hop_count + 1):
        if len({hint.key for hint in entry.chain if hint.hop == hop}) > 1:
            return  # The chain forks, and a question would have to say which way to go.
        earlier_labels = {column.label for column in entry.hints_by_column if column.hop < hop}
        columns = [column for column in entry.hints_by_column if column.hop == hop]
        for column in columns:
            if column.label and column.label not in earlier_labels:
                yield Lookup(entry, (column,), COLUMN_QUESTIONS)
            elif len(columns) == 1 and default != (column,):
                yield Lookup(entry, (column,), HOP_QUESTIONS)


def _find_default_columns(patterns: Sequence[Pattern]) -> dict[object, tuple[Column, ...]]:
    """For each schema whose examples mostly skip the first hop, return the columns they state."""
    counts = Counter(
        (p.entries[0].schema, tuple(dict.fromkeys(s.column for s in p.value_slots if s.column)))
        for p in patterns
        if p.is_lookup and len(p.entries) == 1
    )
    most_common = dict(sorted(counts, key=counts.__getitem__))
    return {s: columns for s, columns in most_common.items() if all(c.hop > 1 for c in columns)}
