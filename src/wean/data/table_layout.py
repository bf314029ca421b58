"""Inferring the layout of a table that has no flags: its header, total rows, key and aliases."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from statistics import fmean

from wean.errors import WeanError, format_list
from wean.tables.cells import BrokenCell, is_blank, plain_name
from wean.tables.csv import UNNAMED_COLUMN
from wean.tables.table import Record, Table

_IDENTIFIER_HEADERS = {"id", "sku", "code", "key", "ref", "reference", "ean", "isbn"}
_NAME_HEADERS = {"name", "title", "label", "nom", "nombre", "nome", "naam", "bezeichnung"}
_ITEM_HEADERS = {"product", "item", "article", "model", "display", "full", "short", "common"}
_KEY_HEADERS = _IDENTIFIER_HEADERS | _NAME_HEADERS | {"product", "item"}
_HEADER_WORDS = {
    *(_KEY_HEADERS | _ITEM_HEADERS),
    *("value", "text", "description", "meaning", "definition", "term", "abbreviation", "acronym"),
    *("question", "answer", "type", "category", "status", "price", "country", "city", "notes"),
    *("number", "part", "cause", "reason", "message", "region", "date", "cost", "quantity"),
}
_TOTAL_WORD = r"\W*((grand|sub)\W*)?(totals?|sum|(gesamt)?summe|gesamt|totaal|totale|合計|合计)"
_BARE_TOTAL = re.compile(rf"{_TOTAL_WORD}(\s*\(.*\))?\W*", re.IGNORECASE)
_LABELLED_TOTAL = re.compile(rf"{_TOTAL_WORD}\b.*", re.IGNORECASE)
_NUMBER = re.compile(r"\D{0,4}?(-?\d[\d.,' \xa0\u202f]*)\D{0,4}")
# A column in which this fraction of the cells is distinct was probably meant to be unique.
_NEARLY_UNIQUE_FRACTION = 0.75
_MAX_HEADER_WORDS = 3


def check_header(table: Table, named_columns: Collection[str]) -> Table:
    """Return `table` with its true header. A file with none gets the columns key and value.

    Args:
        table: A table from a CSV file or a workbook, whose first wide row was read as its header.
        named_columns: The plain names of the columns that flags name or that wean defines.
    """
    is_named = any(plain_name(column) in named_columns for column in table.columns)
    rows = [[_get_cell(record, column) for column in table.columns] for record in table.records]
    if not (is_named or _count_header_words(table.columns)) and _count_header_words(rows[0]) > 1:
        # What was read as the header is a title.
        records = [dict(zip(rows[0], record.values(), strict=False)) for record in table.records]
        return check_header(Table(table.name, records[1:]), named_columns)
    for number, row in enumerate(rows, 1):
        if not is_named and _count_header_words(row) == len(list(filter(None, row))) > 1:
            raise WeanError(
                f"{table.name}, row {number} looks like the header of a second table. Give each "
                "table a file of its own, or if it is an entry, name the key with --key-column."
            )
    scores = [_score_header(column, _get_cells(table, column)) for column in table.columns]
    first_row = f"the first row of {table.name} ({format_list(table.columns)})"
    if len(scores) == 2 and scores[0] < 0 and sum(scores) < 0:
        if is_named:
            raise WeanError(f"There is no header: {first_row} is an entry. Name no column.")
        rows = [table.columns, *([record[c] for c in table.columns] for record in table.records)]
        return Table(table.name, [{"key": key, "value": value} for key, value in rows])
    # Of two columns, "Tea,free" above prices is as likely an entry as a header.
    has_evidence = max(scores) > 1 or (len(scores) > 2 and sum(scores) > 0)
    if len(scores) > 1 and not (is_named or (has_evidence and scores[0] >= 0)):
        raise WeanError(
            f"Cannot tell whether {first_row} is a header. If it is, name the key with "
            "--key-column. If it is not, add a header that names each column."
        )
    return table


def _count_header_words(cells: Sequence[str]) -> int:
    return sum(plain_name(cell) in _HEADER_WORDS for cell in cells)


def _score_header(header: str, cells: Sequence[str]) -> int:
    """Return 2 for a common header, 1 for one unlike `cells`, -1 for one like them, or 0."""

    def is_typical(predicate: Callable[[str], object]) -> bool:
        return bool(cells) and fmean(bool(predicate(cell)) for cell in cells) > 0.5

    words = _get_header_words(header)
    if header == UNNAMED_COLUMN:
        return 2
    if _has_digit(header):
        return -is_typical(lambda cell: _get_shape(cell) == _get_shape(header))
    if words[-1] in _HEADER_WORDS and len(words) <= _MAX_HEADER_WORDS:
        return 2
    return (
        is_typical(_has_digit)
        or (header not in cells and 0 < 2 * len(set(cells)) <= len(cells))
        or (header.islower() and is_typical(lambda cell: cell[0].isupper()))
        or (len(words) == 1 and is_typical(lambda cell: len(cell.split()) > _MAX_HEADER_WORDS))
    )


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _get_shape(text: str) -> str:
    """Return "a-9" for "BW-1010"."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))


def _get_header_words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", header.casefold()) or [""]


def _get_cells(table: Table, column: str) -> list[str]:
    return [cell for record in table.records if (cell := _get_cell(record, column))]


def _get_cell(record: Record, column: str) -> str:
    return "" if is_blank(cell := record.get(column)) else str(cell).strip()


def find_total_rows(table: Table) -> dict[int, str]:
    """Return the first cell of each row that adds up others, by the row's number from 1."""
    labels: dict[int, str] = {}
    for row_number, record in enumerate(table.records, 1):
        cells = {column: cell for column in table.columns if (cell := _get_cell(record, column))}
        label = next(iter(cells.values()), "")
        is_last_without_key = row_number == len(table.records) and table.columns[0] not in cells
        if not (_LABELLED_TOTAL.fullmatch(label) or (cells and is_last_without_key)):
            continue
        numbers = {c: n for c, cell in cells.items() if (n := _parse_number(cell)) is not None}
        has_formula = any(isinstance(record[column], BrokenCell) for column in cells)
        above = [r for n, r in enumerate(table.records[: row_number - 1], 1) if n not in labels]
        sums = {c: sum(_parse_number(r.get(c)) or 0 for r in above) for c in numbers}
        adds_up = len(above) > 1 and any(math.isclose(numbers[c], sums[c]) for c in numbers)
        # "Total protein,70" and "Total,500" may be entries like any other.
        is_wide = len(table.columns) > 2 and not table.has("key")
        is_bare = _BARE_TOTAL.fullmatch(label) or len(numbers) == len(cells)
        if has_formula or adds_up or (is_bare and numbers and (is_wide or labels)):
            labels[row_number] = label
    return labels


def _parse_number(cell: object) -> float | None:
    """Read an amount in either convention. A last separator before three digits is a thousands'."""
    if not (match := _NUMBER.fullmatch(str(cell).strip())):
        return None
    *integer_parts, last_part = re.findall(r"-?\d+", match[1])
    separator = "." if integer_parts and len(last_part) != 3 else ""
    return float("".join(integer_parts) + separator + last_part)


def infer_key_column(table: Table, candidates: Sequence[str]) -> str:
    """Return the first of `candidates` whose cells are unique. Raise WeanError if in doubt."""
    # A repeated row is no repeated key, and a lone cell is a note below the table.
    rows = {tuple(_get_cell(r, column) for column in table.columns) for r in table.records}
    rows = {row for row in rows if sum(map(bool, row)) > 1}
    counts = {c: Counter(row[table.columns.index(c)] for row in rows) for c in candidates}
    distinct_counts = {column: len(counts[column].keys() - {""}) for column in candidates}
    unique = [column for column in candidates if distinct_counts[column] == len(rows)]
    likely = [c for c in candidates if distinct_counts[c] >= _NEARLY_UNIQUE_FRACTION * len(rows)]

    def build_error(cause: str) -> WeanError:
        names = [repr(column) for column in candidates if column in (candidates[0], *likely)]
        return WeanError(
            f"Cannot tell which column of {table.name} is the key, since {cause}. "
            f"The candidates are {format_list(names, 12)}. Name one with --key-column."
        )

    # A later column may be unique by chance, so its header must say that it identifies a row.
    keys = [c for c in candidates if c == candidates[0] or _get_header_words(c)[-1] in _KEY_HEADERS]
    first_noun = _get_header_words(keys[0])[-1]
    is_descriptive = keys[0] not in unique or first_noun in ("category", "type", "status")
    if keys[1:] and first_noun not in _KEY_HEADERS and is_descriptive:
        keys = keys[1:]
    if (key_column := keys[0]) not in unique:
        cell = min(c for c, count in counts[key_column].items() if count > 1 or not c)
        problem = f"{cell!r} in several rows" if cell else "empty cells"
        raise build_error(f"{key_column!r} has {problem}")
    cells = _get_cells(table, key_column)
    is_counter = cells in ([str(n + start) for n in range(len(cells))] for start in (0, 1))
    if is_counter and len(table.columns) > 2 and len(unique) > 1:
        raise build_error(f"{key_column!r} only numbers the rows")
    return key_column


def infer_alias_columns(table: Table, key_column: str, candidates: Sequence[str]) -> list[str]:
    """Return the columns of `candidates` that name the same thing as `key_column`."""
    subject_words = _ITEM_HEADERS | set(_get_header_words(key_column))

    is_code = fmean(list(map(_has_digit, _get_cells(table, key_column))) or [0]) > 0.5

    def is_alias(column: str) -> bool:
        *qualifiers, noun = _get_header_words(column)
        cells = _get_cells(table, column)
        # A "Supplier name" names something else, and so does an employee's "Title".
        names_the_entry = all(w in subject_words or w in table.name.casefold() for w in qualifiers)
        return (
            noun in _KEY_HEADERS - ({"key"} if is_code else {"key", "title", "label"})
            and names_the_entry
            and len(set(cells)) >= _NEARLY_UNIQUE_FRACTION * len(cells) > 0
            and not all(map(str.isdigit, cells))
        )

    return list(filter(is_alias, candidates))


def find_question_column(table: Table) -> str | None:
    """Return the first column whose cells are mostly questions."""
    marks = ("?", "\uff1f", "\u061f")
    cells = ((c, _get_cells(table, c)) for c in table.columns)
    return next(
        (c for c, texts in cells if 2 * sum(t.endswith(marks) for t in texts) > len(texts)), None
    )


def find_longest_column(table: Table, candidates: Sequence[str]) -> str:
    return max(candidates, key=lambda column: sum(map(len, _get_cells(table, column))))
