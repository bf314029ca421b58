"""Tables of records, from any supported file or from Python objects."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any

lazy from pyarrow import ArrowException, parquet

from wean.errors import WeanError, format_list, map_rows, suggestion
from wean.tables.cells import BrokenCell, plain_name, require_small, without_nulls
from wean.tables.csv import read_delimited
from wean.tables.json import read_json
from wean.tables.text import require_file
lazy from wean.tables.xlsx import read_workbook

logger = logging.getLogger(__name__)

TABLE_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet")

Record = Mapping[str, Any]
Source = str | os.PathLike[str] | Iterable[Record]


class Table:
    """Records whose columns are found whatever their case and spacing."""

    def __init__(self, name: str, records: Sequence[Any]) -> None:
        if not records:
            raise WeanError(f"{name} has no rows.")
        self.name = name
        self.records: Sequence[Record] = records
        self._spellings: dict[str, list[str]] = {}
        columns = (column for record in self.map(_require_record) for column in record)
        for column in dict.fromkeys(columns):
            self._spellings.setdefault(plain_name(column), []).append(column)

    @cached_property
    def columns(self) -> list[str]:
        """As each was first spelled."""
        return [spellings[0] for spellings in self._spellings.values()]

    def get_spelling(self, column: str) -> str:
        return self._spellings[plain_name(column)][0]

    def has(self, column: str) -> bool:
        return plain_name(column) in self._spellings

    def has_like(self, columns: Iterable[str]) -> bool:
        return any(get_close_matches(name, self._spellings, 1, cutoff=0.8) for name in columns)

    def get(self, record: Record, column: str) -> Any:
        spellings = self._spellings.get(plain_name(column), ())
        filled = [spelling for spelling in spellings if record.get(spelling) is not None]
        if len(filled) > 1:
            raise WeanError(f"it has both {filled[0]!r} and {filled[1]!r}. Keep one.")
        value = record[filled[0]] if filled else None
        if isinstance(value, BrokenCell):
            raise WeanError(str(value))
        return value

    def require(self, column: str, remedy: str) -> None:
        if not self.has(column):
            found = list(map(str, self.columns))
            raise WeanError(
                f"{self.name} has no column {column!r}, only {format_list(found, 12)}."
                f"{suggestion(column, found)} {remedy}"
            )

    def warn_of_misspellings(self, optional: Collection[str], read: Collection[str]) -> None:
        """An optional column under another name would be passed over without a word."""
        unread = self._spellings.keys() - map(plain_name, (*optional, *read))
        for name in optional:
            if not self.has(name) and (near := get_close_matches(name, unread, 1, cutoff=0.8)):
                logger.warning(
                    f"{self.name}: the column {self._spellings[near[0]][0]!r} is not used. "
                    f"Did you mean {name!r}?"
                )

    def map[Result](self, function: Callable[[int, Record], Result]) -> list[Result]:
        """Apply `function` to each row's number and record. Errors name the file and the row."""
        return map_rows(
            lambda numbered: function(*numbered),
            enumerate(self.records, 1),
            where=lambda numbered: f"{self.name}, row {numbered[0]}",
        )


def read_table(source: Source, expected: Collection[str], name: str) -> Table:
    """Read a file or take in rows. `expected` columns tell a header from a title above it."""
    if not isinstance(source, str | os.PathLike):
        return Table(name, _as_records(_take_rows(source, name), expected))
    path = Path(source)
    require_file(path)
    records: Sequence[Any]
    match path.suffix.lower():
        case ".jsonl" | ".ndjson" | ".json":
            records = _as_records(read_json(path), expected)
        case ".csv" | ".tsv":
            records = read_delimited(path, {plain_name(column) for column in expected})
        case ".xlsx":
            records = read_workbook(path, {plain_name(column) for column in expected})
        case ".parquet":
            records = _read_parquet(path)
        case _:
            raise WeanError(
                f"Cannot tell the format of {path} from its name. "
                "Tables end in .jsonl, .json, .csv, .tsv, .xlsx or .parquet."
            )
    return Table(str(path), records)


def _require_record(row: int, record: Any) -> Record:
    if not isinstance(record, Mapping):
        raise WeanError(f"expected an object with named columns, not a {type(record).__name__}.")
    require_small(record)
    return record


def _as_records(held: list[Any] | dict[str, Any], expected: Collection[str]) -> list[Any]:
    """Rows inside one object, as in {"data": [...]}. For hints, also texts, or values by key."""
    for_hints = "text" in expected
    if isinstance(held, list):
        texts = for_hints and all(isinstance(row, str) for row in held)
        return [{"text": row} for row in held] if texts else held
    if set(map(plain_name, held)).isdisjoint(map(plain_name, expected)):
        lists = [value for value in held.values() if isinstance(value, list)]
        if len(lists) == 1:
            return _as_records(lists[0], expected)
        if for_hints and not lists:
            return [{"key": key, "value": value} for key, value in held.items()]
    return [held]


def _take_rows(source: Any, name: str) -> list[Any]:
    if hasattr(source, "iloc"):  # A DataFrame, which iterates over its column names.
        source = (source.reset_index() if any(source.index.names) else source).to_dict("records")
    if isinstance(source, Mapping) or not hasattr(source, "__iter__"):
        raise WeanError(
            f"{name} must be a path, a sequence of dicts or one split of a data set, "
            f"not a {type(source).__name__}."
        )
    from_arrow = hasattr(source, "features")
    return [without_nulls(row) if from_arrow else _without_arrays(row) for row in source]


def _without_arrays(row: Any) -> Any:
    """A cell that is an array has come through Arrow, as those of `pandas.read_parquet` do."""
    if not isinstance(row, Mapping):
        return row
    arrays = {name: cell for name, cell in row.items() if getattr(cell, "ndim", 0)}
    return {**row, **without_nulls(_as_lists(arrays))} if arrays else row


def _as_lists(value: Any) -> Any:
    if getattr(value, "ndim", 0):
        value = value.tolist()
    if isinstance(value, Mapping):
        # pandas turns an integer field into floats if any other object lacks it.
        whole = {k: int(v) for k, v in value.items() if isinstance(v, float) and v.is_integer()}
        return {key: _as_lists(item) for key, item in value.items()} | whole
    return list(map(_as_lists, value)) if isinstance(value, list) else value


def _read_parquet(path: Path) -> list[Any]:
    try:
        return [without_nulls(row) for row in parquet.read_table(path).to_pylist()]
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        raise WeanError(f"{path} is not a Parquet file: {error}") from None
