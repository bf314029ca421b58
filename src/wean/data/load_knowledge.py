"""From a table or a document to its hints."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

from wean.data.documents import read_document
from wean.data.facts import STORED_SOURCES, FactSet, parse_sources
from wean.data.json_hints import extract_rows
from wean.data.keys import KeyRules, fold
from wean.data.knowledge import Hint, Knowledge
from wean.errors import WeanError
from wean.settings import DataSettings
from wean.tables.cells import (
    fill,
    find_fields,
    plain_name,
    require_short_key,
    to_names,
    to_text,
)
from wean.tables.json import read_json
from wean.tables.table import Record, Source, Table, read_table
from wean.tables.text import read_text

logger = logging.getLogger(__name__)

DOCUMENT_ENDINGS = (".md", ".markdown", ".txt")

BLOCK_TEMPLATE = "{key}: {value}"
INLINE_TEMPLATE = " ({value})"

# The columns that say which hint this is. The rest say what it claims.
_IDENTITY = ("key", "id", "aliases", "group")


def load_knowledge(source: Source | None, settings: DataSettings) -> Knowledge | None:
    if source is None:
        return None
    if settings.legacy_hints:
        logger.info(
            "Hints are read and matched as wean 0.1 did, since legacy_hints is true, as it is for "
            "that version's runs. For new work, set it to false in --config."
        )
    if _has_suffix(source, ".json") and Path(source).match(STORED_SOURCES.as_posix()):
        return FactSet(parse_sources(read_text(Path(source)), str(source)), settings).knowledge
    if _has_suffix(source, *DOCUMENT_ENDINGS):
        return read_document(Path(source), legacy=settings.legacy_hints)
    return read_glossary(source, settings)


def read_glossary(source: Source, settings: DataSettings) -> Knowledge:
    glossary = Glossary(source, settings)
    hints = glossary.table.map(glossary.hint)
    keyed = any(hint.key and hint.value for hint in hints)
    return Knowledge(
        glossary.table.name,
        hints,
        keys=glossary.keys,
        copy_value_from=glossary.copy_value_from if keyed else None,
        rules=KeyRules.from_settings(settings),
        hops=settings.hops or 1,
    )


class Glossary:
    def __init__(self, source: Source | Table, settings: DataSettings) -> None:
        self.template = settings.hint_template
        self.renamed = {
            "key": settings.key_column or "key",
            "value": settings.value_column or "value",
        }
        fields = [self.column(field) for field in find_fields(self.template or "")]
        expected = ["text", *self.renamed.values(), *_IDENTITY, *fields]
        self.table = table = read_knowledge_table(source, expected, settings.legacy_hints)
        self.keys: list[tuple[str, int]] = []
        self._row_of_id: dict[str, int] = {}
        self._groups: dict[str, str] = {}
        self._legacy = settings.legacy_hints
        self._identity = {plain_name(self.column(name)) for name in _IDENTITY}
        # Naming a value column says that hints are to be worded from it.
        self._has_text = table.has("text") and not settings.value_column

        if self.template is not None and not fields:
            raise WeanError("--hint-template names no column. Put one in braces, as in {value}.")
        for field in fields:
            table.require(field, "--hint-template names it.")
        table.warn_of_misspellings((self.renamed["key"], "aliases", "group"), read=expected)
        needs_pair = self.template is None and not self._has_text
        for name, given in (("key", settings.key_column), ("value", settings.value_column)):
            if given or needs_pair:
                table.require(
                    self.renamed[name],
                    "A knowledge table needs a text column, or a key and a value: "
                    "name them with --key-column and --value-column.",
                )

    def column(self, name: str) -> str:
        return self.renamed.get(plain_name(name), name)

    def cell(self, record: Record, name: str) -> str:
        column = self.column(name)
        return to_text(self.table.get(record, column), f"the column {column!r}").strip()

    def hint(self, row: int, record: Record) -> Hint:
        hint_id, key = self.cell(record, "id"), self.cell(record, "key")
        if hint_id and (first := self._row_of_id.setdefault(hint_id, row)) != row:
            raise WeanError(f"the id {hint_id!r} is already that of row {first}. Ids must differ.")
        aliases = to_names(self.table.get(record, "aliases"), "an alias")
        for name in filter(None, (key, *aliases)):
            require_short_key(name)
            self.keys.append((name, row - 1))
        return Hint(
            id=hint_id or key or None,
            group=self._group(self.cell(record, "group")) or None,
            key=key or None,
            position=row - 1,
            **self._wording(record, claims=record),
        )

    def _group(self, name: str) -> str:
        """As it was first spelled, since "Team" and "team." are one group."""
        return (
            name if self._legacy else self._groups.setdefault(fold(name).rstrip(".") or name, name)
        )

    def copy_value_from(self, hint: Hint, other: Hint) -> Hint:
        assert hint.position is not None and other.position is not None
        record, claims = self.table.records[hint.position], self.table.records[other.position]
        wording = self._wording(record, claims, reworded=True)
        if self.template is None and self._has_text and self.cell(record, "text"):
            # A sentence that states the value keeps its form, which would else give it away.
            before, stated, after = hint.text.rpartition(hint.value)
            if stated:
                wording["text"] = before + other.value + after
        return replace(hint, **wording)

    def _wording(self, record: Record, claims: Record, reworded: bool = False) -> dict[str, Any]:
        def get_value(name: str) -> str:
            names_the_hint = plain_name(self.column(name)) in self._identity
            return self.cell(record if names_the_hint else claims, name)

        value = get_value("value")
        if self.template is not None:
            if not any(map(get_value, find_fields(self.template))):
                raise WeanError("every column that --hint-template names is empty.")
            inline = fill(self.template, get_value)
            text = inline.strip()
        elif self._has_text and get_value("text") and not reworded:
            text = get_value("text")
            inline = fill(INLINE_TEMPLATE, lambda _: value or text)
        elif get_value("key") and value:
            text, inline = fill(BLOCK_TEMPLATE, get_value), fill(INLINE_TEMPLATE, get_value)
        else:
            raise WeanError("the hint is empty. Give it a text, or both a key and a value.")
        return {"text": text, "inline": inline, "value": value or None}


def read_knowledge_table(source: Source | Table, expected: Sequence[str], legacy: bool) -> Table:
    if isinstance(source, Table):
        return source
    if legacy or not _has_suffix(source, ".json"):
        return read_table(source, expected, "knowledge")
    held, name = read_json(Path(source)), str(Path(source))
    rows = (
        extract_rows(held, set(map(plain_name, expected)), name) if isinstance(held, dict) else held
    )
    return read_table(rows, expected, name)


def _has_suffix(source: Source, *endings: str) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in endings
