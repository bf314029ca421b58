"""The sources that `teach` reads, their facts, and the file in which a run stores them."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from wean.data.keys import KeyRules, fold, is_code
from wean.data.knowledge import Hint, Knowledge
from wean.errors import WeanError, format_list
from wean.settings import DataSettings
from wean.tables.cells import plain_name

STORED_SOURCES = Path("private", "sources.json")
"""Within a taught run. Other commands take it as that run's knowledge file."""

type SourceKind = Literal["table", "faq", "document", "instructions"]


@dataclass(frozen=True, slots=True)
class Fact:
    """One table cell, FAQ answer, paragraph or instruction."""

    hint: Hint
    """The text that a prompted model is shown. For a cell, `hint.group` is its column."""
    names: tuple[str, ...] = ()
    """A cell's key and aliases, or the wordings of an FAQ's question."""
    name_columns: tuple[str, ...] = ()
    """The headers of the first of `names`, where several columns name an entry."""

    @property
    def value(self) -> str:
        return get_value(self.hint)


def get_value(hint: Hint) -> str:
    return str(hint.value or hint.text)


@dataclass(frozen=True)
class KnowledgeSource:
    name: str
    kind: SourceKind
    facts: Sequence[Fact]
    path: str | None = None
    """Absolute. None for rows that were passed in Python, and for a logged system prompt."""
    table_settings: dict[str, Any] = field(default_factory=dict)
    """The fields of `TableSettings` that the user gave for this table."""
    is_declared: bool = False
    """Whether --instructions named it."""
    is_retained: bool = False
    """Whether it is kept from an earlier run."""
    notes: Sequence[str] = ()
    """Sentences for the plan, on how the source was read."""

    def to_record(self) -> dict[str, Any]:
        return asdict(replace(self, is_retained=False, notes=()))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        facts = [
            Fact(
                Hint(**{**fact["hint"], "headings": tuple(fact["hint"]["headings"])}),
                tuple(fact["names"]),
                tuple(fact["name_columns"]),
            )
            for fact in record["facts"]
        ]
        return cls(**{**record, "facts": facts})


def parse_sources(text: str, file_name: str) -> list[KnowledgeSource]:
    try:
        return list(map(KnowledgeSource.from_record, json.loads(text)["sources"]))
    except (ValueError, TypeError, KeyError) as error:
        raise WeanError(f"{file_name} is damaged: {error!r}.") from None


class FactSet:
    """The facts of all sources. A fact's id is its index here, and its hint's `position`.

    Tables that name the same entry are joined, and a repeated cell counts once.
    """

    def __init__(self, sources: Sequence[KnowledgeSource], settings: DataSettings) -> None:
        self.sources = tuple(sources)
        self.facts: list[Fact] = []
        self._source_by_id: list[KnowledgeSource] = []
        self._ids_by_source_name: dict[str, list[int]] = {}
        joined = list(_join_sources(self.sources))
        names = {(normalize_key(n), f.hint.key) for _, f in joined if f.hint.key for n in f.names}
        entry_counts = Counter(name for name, _ in names)
        aliases = {normalize_key(n) for _, f in joined if f.hint.key for n in f.names[1:]}
        self.ambiguous_names = sorted(name for name in aliases if entry_counts[name] > 1)
        """Names of several entries. A question with one has no single answer, so it is no alias."""
        for fact_id, (source, fact) in enumerate(joined):
            if self.ambiguous_names and fact.hint.key:
                fact = _keep_aliases(fact, lambda name: entry_counts[normalize_key(name)] == 1)
            self.facts.append(replace(fact, hint=replace(fact.hint, position=fact_id)))
            self._source_by_id.append(source)
            self._ids_by_source_name.setdefault(source.name, []).append(fact_id)
        cells = self.get_facts("table")
        shared_hints = [f.hint for f in self.get_facts("instructions", "document", "faq")]
        self.knowledge = Knowledge(
            format_list([source.name for source in self.sources]),
            [fact.hint for fact in self.facts],
            keys=[(name, get_fact_id(fact.hint)) for fact in cells for name in fact.names],
            shared_hints=shared_hints,
            ordered=bool(shared_hints),
            rules=KeyRules.from_settings(settings),
            hops=settings.hops or 1,
        )

    def __len__(self) -> int:
        return len(self.facts)

    def get_source(self, fact_id: int) -> KnowledgeSource:
        return self._source_by_id[fact_id]

    def get_facts(self, *kinds: SourceKind) -> list[Fact]:
        pairs = zip(self.facts, self._source_by_id, strict=True)
        return [fact for fact, source in pairs if source.kind in kinds]

    def get_fact_ids(self, source_name: str) -> list[int]:
        return self._ids_by_source_name.get(source_name, [])

    def format_fact(self, fact_id: int) -> str:
        """Return a cell's key, with its column if it has several, or else the fact's text."""
        fact = self.facts[fact_id]
        if not (key := fact.hint.key):
            return fact.names[0] if fact.names else fact.hint.text
        has_columns = len({hint.group for hint in self.knowledge.matching(key)}) > 1
        return f"{key} ({fact.hint.group})" if fact.hint.group and has_columns else key


def get_fact_id(hint: Hint) -> int:
    assert hint.position is not None
    return hint.position


def normalize_key(key: str) -> str:
    """Return the form in which two sources' spellings of `key` are equal."""
    return key if is_code(key) else " ".join(fold(key).split())


def _join_sources(sources: Sequence[KnowledgeSource]) -> Iterator[tuple[KnowledgeSource, Fact]]:
    """Yield each distinct fact. A cell has the key and all the names of its joined entry."""
    key_by_source = _find_joined_keys(sources)
    names_by_key: dict[str, dict[str, None]] = {}
    for source, joined_keys in zip(sources, key_by_source, strict=True):
        for fact in source.facts if source.kind == "table" else ():
            names = names_by_key.setdefault(joined_keys[fact.names[0]], {})
            names.update(dict.fromkeys(fact.names))

    spelling_by_column: dict[str, str] = {}
    # One table's key or alias column may be another's value column.
    name_columns = {c for source in sources for fact in source.facts for c in fact.name_columns}
    plain_name_columns = set(map(plain_name, name_columns))
    cells = _CellRegistry()
    for source, joined_keys in zip(sources, key_by_source, strict=True):
        for fact in source.facts:
            if source.kind == "table":
                key, column = joined_keys[fact.names[0]], fact.hint.group
                column = column and spelling_by_column.setdefault(plain_name(column), column)
                for name_column, name in zip(fact.name_columns, fact.names, strict=False):
                    cells.add_value(source, key, name_column, name, is_name=True)
                if column and plain_name(column) in plain_name_columns:
                    cells.add_value(source, key, column, fact.value, is_name=True)
                if cells.add_value(source, key, column, fact.value):
                    hint = replace(fact.hint, key=key, group=column)
                    all_names = tuple(dict.fromkeys((*fact.names, *names_by_key[key])))
                    yield source, replace(fact, hint=hint, names=all_names)
            elif not fact.names or cells.add_value(
                source, normalize_key(fact.names[0]), None, fact.value
            ):
                yield source, fact


class _CellRegistry:
    def __init__(self) -> None:
        self._values: dict[tuple[object, ...], tuple[KnowledgeSource, list[str]]] = {}

    def add_value(
        self,
        source: KnowledgeSource,
        key: str,
        column: str | None,
        value: str,
        *,
        is_name: bool = False,
    ) -> bool:
        """Return whether `value` is new. Raise WeanError if another source contradicts it."""
        cell = (source.kind, key, plain_name(column), is_name)
        first_source, values = self._values.setdefault(cell, (source, []))
        if value in values or (is_name and fold(value) in map(fold, values)):
            return False
        # One table may give a key several values, in a row each.
        if values and (first_source is not source or source.kind == "faq"):
            subject = f"the {column} of {key}" if column else repr(key)
            remedy = "Correct one of them."
            if first_source is source:
                remedy = "Reword the questions so that they differ."
            elif retained := [s.name for s in (first_source, source) if s.is_retained]:
                remedy = (
                    f"To replace {retained[0]}, give all of its rows, or --remove {retained[0]}."
                )
            raise WeanError(
                f"{first_source.name} gives {values[0]!r} for {subject}, and {source.name} gives "
                f"{value!r}. {remedy}"
            )
        values.append(value)
        return True


def _keep_aliases(fact: Fact, is_kept: Callable[[str], bool]) -> Fact:
    indices = [n for n, name in enumerate(fact.names) if n == 0 or is_kept(name)]
    columns = tuple(fact.name_columns[n] for n in indices if n < len(fact.name_columns))
    return replace(fact, names=tuple(fact.names[n] for n in indices), name_columns=columns)


def _find_joined_keys(sources: Sequence[KnowledgeSource]) -> list[dict[str, str]]:
    """Map each table's keys to those of an earlier table that has the same entry, or to themselves.

    Two entries are the same if the key of one is a name of the other.
    """
    key_by_key: dict[str, str] = {}
    key_by_name: dict[str, str] = {}
    key_by_source = []
    for source in sources:
        cells = source.facts if source.kind == "table" else ()
        joined_keys: dict[str, str] = {}
        for fact in cells:
            key, *aliases = map(normalize_key, fact.names)
            matches = [key_by_key.get(key), key_by_name.get(key), *map(key_by_key.get, aliases)]
            joined_keys.setdefault(fact.names[0], next(filter(None, matches), fact.names[0]))
        for fact in cells:
            key_by_key.setdefault(normalize_key(fact.names[0]), joined_keys[fact.names[0]])
            for name in fact.names:
                key_by_name.setdefault(normalize_key(name), joined_keys[fact.names[0]])
        key_by_source.append(joined_keys)
    return key_by_source
