"""From a table or an FAQ to its facts."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wean.data.facts import Fact, KnowledgeSource
from wean.data.knowledge import Hint
from wean.data.load_knowledge import Glossary, read_knowledge_table
from wean.data.table_layout import (
    check_header,
    find_longest_column,
    find_question_column,
    find_total_rows,
    infer_alias_columns,
    infer_key_column,
)
from wean.errors import WeanError, format_count, format_list
from wean.settings import DataSettings, TableSettings
from wean.tables.cells import (
    find_fields,
    is_blank,
    plain_name,
    require_short_key,
    to_names,
    to_text,
)
from wean.tables.table import Record, Source, Table

logger = logging.getLogger(__name__)

_GRID_ENDINGS = (".csv", ".tsv", ".xlsx")
_RESERVED_COLUMNS = ("key", "value", "text", "aliases", "group", "id")
_QUESTION_COLUMNS = ("question", "questions", "faq", "frage", "pregunta", "prompt")
_ANSWER_COLUMNS = (
    "answer",
    "answers",
    "a",
    "respuesta",
    "réponse",
    "response",
    "reply",
    "antwort",
    "completion",
)
_CHAT_COLUMNS = ("messages", "conversations")
_COLUMNS_LISTED = 12


def read_source_table(
    source: Source, candidates: Sequence[TableSettings], legacy_hints: bool
) -> Table:
    """Read `source`, whose header may hold the columns that any of `candidates` names."""
    named_columns = [column for settings in candidates for column in settings.named_columns]
    expected = [*_RESERVED_COLUMNS, "question", "answer", *named_columns]
    table = read_knowledge_table(source, expected, legacy_hints)
    if any(map(table.has, _CHAT_COLUMNS)):
        raise WeanError(f"{table.name} holds chats. Give it as --examples, and not as a source.")
    if not all(isinstance(column, str) for column in table.columns):
        return Table(table.name, [{str(c): v for c, v in r.items()} for r in table.records])
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in _GRID_ENDINGS:
        return check_header(table, set(map(plain_name, (*expected, *_QUESTION_COLUMNS))))
    return table


def load_table_source(
    table: Table, columns: TableSettings, settings: DataSettings
) -> KnowledgeSource:
    """Return the facts of `table`. What `columns` does not name is inferred."""
    for column in (columns.key_column, *columns.value_column, *columns.alias_column):
        if column:
            table.require(column, "Check --key-column, --value-column and --alias-column.")
    if columns.key_column and plain_name(columns.key_column) in map(
        plain_name, columns.value_column
    ):
        raise WeanError(f"--key-column and --value-column both name {columns.key_column!r}.")
    total_rows = find_total_rows(table)
    labels = format_list([repr(label) for label in total_rows.values()])
    notes = [f"Left out {format_count(len(total_rows), 'total row')}: {labels}."] * bool(total_rows)
    # Emptied and not removed, so that an error names a row by its number in the file.
    records = [{} if n in total_rows else record for n, record in enumerate(table.records, 1)]
    reader = _TableReader(Table(table.name, records), columns, settings)
    source = reader.read_source()
    if not source.facts:
        raise WeanError(f"{table.name} has no value to teach: every value is empty.")
    if columns.value_column:  # So that an update applies them only to a table with this key.
        inferred = {"key_column": reader.key_column, "alias_column": tuple(reader.alias_columns)}
        columns = columns.model_copy(update=inferred)
    table_settings = columns.model_dump(mode="json", exclude_defaults=True)
    return replace(source, table_settings=table_settings, notes=[*source.notes, *notes])


class _TableReader:
    def __init__(self, table: Table, columns: TableSettings, settings: DataSettings) -> None:
        self._table, self._columns, self._settings = table, columns, settings
        first_column = plain_name(table.columns[0])
        has_code = first_column in ("code", "sku") and not (table.has("key") or columns.key_column)
        has_text = table.has("text") and not (columns.value_column or has_code)
        self._is_worded = bool(columns.hint_template) or has_text
        """Whether `Glossary` words each hint from a template or a `text` column."""
        self._value_columns = self._find_columns(*columns.value_column or ["value"])
        self.alias_columns = self._find_columns(*columns.alias_column)
        question_column = None if self._is_worded else self._find_question_column()
        self._is_faq = question_column is not None
        self.key_column = question_column or self._choose_key_column()
        has_named_key = bool(columns.key_column) or table.has("key")
        is_explicit = self._is_worded or (has_named_key and bool(self._value_columns))
        has_one_value = len(self._value_columns) == 1 and (is_explicit or table.has("value"))
        self._has_reserved_columns = self._is_worded or has_one_value
        """Whether `group` and `id` describe a row's one value, and are no values themselves."""
        unused = self._get_unused_columns()
        if self._is_faq and not self._value_columns:
            named = self._find_columns(*_ANSWER_COLUMNS)
            self._value_columns = named[:1] or [find_longest_column(table, unused)]
        if self.key_column and not (is_explicit or self._is_faq or self.alias_columns):
            aliases = infer_alias_columns(table, self.key_column, unused)
            # In a table of codes and names, the name is the value.
            self.alias_columns = aliases if self._value_columns or aliases != unused else []
        if not (self._value_columns or self._is_worded):
            self._value_columns = self._get_unused_columns()

    def _find_columns(self, *names: str) -> list[str]:
        return [self._table.get_spelling(name) for name in names if self._table.has(name)]

    def _find_question_column(self) -> str | None:
        if len(self._table.columns) < 2 or len(self._value_columns) > 1:
            return None
        questions = [*self._find_columns(*_QUESTION_COLUMNS), find_question_column(self._table)]
        named_keys = self._find_columns(self._columns.key_column or "key")
        candidates = (c for c in questions if c and c not in self._value_columns)
        return next((c for c in candidates if named_keys in ([], [c])), None)

    def _choose_key_column(self) -> str | None:
        table, named = self._table, self._find_columns(self._columns.key_column or "key")
        # Among other columns, a song's "Key" is a value like any other.
        is_meant = self._columns.key_column or self._value_columns or named == table.columns[:1]
        if self._is_worded or (named and is_meant):
            return next(iter(named), None)
        excluded = {*map(plain_name, self._value_columns), "aliases", "group"}
        candidates = [column for column in table.columns if plain_name(column) not in excluded]
        if len(table.columns) < 2 or not candidates:
            raise WeanError(
                f"{table.name} has only the columns {format_list(table.columns)}. A table needs a "
                "key and a value, or a column named text."
            )
        return infer_key_column(table, candidates)

    def _get_unused_columns(self) -> list[str]:
        used = [self.key_column, *self.alias_columns, *self._value_columns, "aliases"]
        used_names = set(map(plain_name, used))
        return [column for column in self._table.columns if plain_name(column) not in used_names]

    def read_source(self) -> KnowledgeSource:
        table = self._table
        if self._is_faq:
            facts = [fact for fact in table.map(self._read_question) if fact]
            return KnowledgeSource(table.name, "faq", facts, notes=self._describe_unused_columns())
        facts = self._read_values() if self._has_reserved_columns else self._read_cells()
        if not any(fact.names for fact in facts):
            return KnowledgeSource(
                table.name, "document", facts, notes=self._describe_unused_columns()
            )
        if keyless := [fact.hint.text for fact in facts if not fact.names]:
            texts = format_list(list(map(repr, keyless)), 3)
            logger.warning(f"{table.name}: a row with no key is not taught: {texts}.")
            facts = [fact for fact in facts if fact.names]
        taught = format_list(self._value_columns, _COLUMNS_LISTED) or "the text of each hint"
        aliases = f" Aliases: {format_list(self.alias_columns)}." * bool(self.alias_columns)
        notes = [f"Key: {self.key_column}.{aliases} Taught: {taught}."]
        notes += self._describe_unused_columns()
        return KnowledgeSource(table.name, "table", facts, notes=notes)

    def _describe_unused_columns(self) -> list[str]:
        used = (
            {*find_fields(self._columns.hint_template or "")} if not self._value_columns else set()
        )
        used |= {*_RESERVED_COLUMNS} if self._has_reserved_columns else set()
        used_names = set(map(plain_name, used))
        unused = [c for c in self._get_unused_columns() if plain_name(c) not in used_names]
        return [f"Not taught: {format_list(unused, _COLUMNS_LISTED)}."] if unused else []

    def _get_text(self, record: Record, column: str) -> str:
        cell = self._table.get(record, column)
        items = cell if isinstance(cell, list) else [cell]
        return ", ".join(to_text(item, f"the column {column!r}").strip() for item in items)

    def _build_fact(self, hint: Hint, record: Record) -> Fact:
        columns = [self.key_column, *self.alias_columns] if self.key_column else []
        names = {column: name for column in columns if (name := self._get_text(record, column))}
        if self.key_column not in names:
            if self._is_worded:
                return Fact(hint)
            raise WeanError(f"its {self.key_column!r} is empty. Give it a key, or delete the row.")
        all_names = (*names.values(), *to_names(self._table.get(record, "aliases"), "an alias"))
        for name in all_names:
            require_short_key(name)
        return Fact(hint, all_names, tuple(names) if len(names) > 1 else ())

    def _read_values(self) -> list[Fact]:
        """Read a table with one value in each row, as `train` does."""
        value_column = next(iter(self._value_columns), None)
        is_default = not self._columns.value_column
        changes = {"key_column": self.key_column, "hint_template": self._columns.hint_template}
        changes["value_column"] = None if is_default else value_column
        glossary = Glossary(self._table, self._settings.model_copy(update=changes))
        column = None if is_default or plain_name(value_column) == "value" else value_column

        def read_row(row_number: int, record: Record) -> Fact | None:
            has_value = self._is_worded or not is_blank(self._table.get(record, value_column or ""))
            if not (record and has_value):
                return None
            hint = glossary.hint(row_number, record)
            return self._build_fact(replace(hint, group=hint.group or column), record)

        return [fact for fact in self._table.map(read_row) if fact]

    def _read_cells(self) -> list[Fact]:
        def read_row(row_number: int, record: Record) -> list[Fact]:
            key = self._get_text(record, self.key_column or "")
            values = {c: value for c in self._value_columns if (value := self._get_text(record, c))}
            facts = []
            for column, value in values.items():
                label = f"{column}: " * (len(self._value_columns) > 1)
                text = f"{key}, {label}{value}" if label else f"{key}: {value}"
                hint = Hint(text, key, column, key, value, inline=f" ({label}{value})")
                facts.append(self._build_fact(hint, record))
            return facts

        return [fact for facts in self._table.map(read_row) for fact in facts]

    def _read_question(self, row_number: int, record: Record) -> Fact | None:
        question, answer, aliases = (
            self._get_text(record, column)
            for column in (self.key_column or "", self._value_columns[0], "aliases")
        )
        if not answer:
            return None
        if not question:
            raise WeanError("its answer has no question.")
        # A comma does not separate two wordings of a question.
        wordings = filter(None, map(str.strip, re.split(r"[;|\n]|(?<=\?),", aliases)))
        hint = Hint(f"{question}\n{answer}", value=answer, lead="\n")
        return Fact(hint, (question, *wordings))
