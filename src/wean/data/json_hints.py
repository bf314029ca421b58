"""The rows of a knowledge file that is one JSON object: a row, a wrapper, or values by key."""

import logging
from collections.abc import Collection
from typing import Any

from wean.data.documents import ABOUT_THE_FILE
from wean.errors import WeanError, format_list
from wean.tables.cells import plain_name

logger = logging.getLogger(__name__)

_WRAPPERS = {
    *("data", "rows", "records", "items", "entries", "hints", "knowledge", "glossary"),
    *("terms", "rules", "facts", "texts", "codes"),
}
_TO_BE_CLEAR = (
    'Otherwise write a list of rows, as in [{"key": "E41", "value": "..."}], or of texts.'
)


def extract_rows(fields: dict[str, Any], columns: Collection[str], file: str) -> list[Any]:
    """`columns` are plain names. Where another reading is likely too, a warning names this one."""

    def warn(reading: str) -> None:
        logger.warning(f"{file} is read as {reading}. {_TO_BE_CLEAR}")

    names = set(map(plain_name, fields))
    if names <= set(columns):
        if names not in ({"text"}, {"key", "value"}):
            warn("one row, whose columns are its fields")
        return [fields]
    if (wrapper := _wrapper(fields, columns)) is not None:
        if left_out := [repr(name) for name in fields if name != wrapper]:
            warn(f"the hints under {wrapper!r}, without {format_list(left_out)}")
        inner = fields[wrapper]
        return inner if isinstance(inner, list) else extract_rows(inner, columns, file)
    lists = [name for name, value in fields.items() if isinstance(value, list)]
    if {"key", "value"} <= names or not all(map(_is_like_a_code, lists)):
        warn(f"the keys {format_list(list(map(repr, fields)))}, with their values")
    return [
        _row(key, value, columns, file)
        for key, values in fields.items()
        for value in (values if key in lists and values else [values])
    ]


def _wrapper(fields: dict[str, Any], columns: Collection[str]) -> str | None:
    """The field that holds all the hints, if there seems to be one."""
    lists = [name for name, value in fields.items() if isinstance(value, list)]
    of_rows = [name for name in lists if any(isinstance(item, dict) for item in fields[name])]
    if len(of_rows) == 1:
        return of_rows[0]
    entries = [name for name in fields if plain_name(name) not in ABOUT_THE_FILE]
    nested = [name for name in entries if isinstance(fields[name], list | dict)]
    named = [name for name in nested if plain_name(name) in _WRAPPERS]
    if len(candidates := named or nested) != 1 or len(entries) > 2:
        return None
    (name,) = candidates
    if _is_like_a_code(name) or _is_a_row(fields[name], columns):
        return None
    is_plural = name in lists and name.endswith("s")
    return name if named or is_plural or len(entries) == 1 else None


def _row(key: str, value: Any, columns: Collection[str], file: str) -> dict[str, Any]:
    if _is_a_row(value, columns):
        return {"key": key, **value}
    if isinstance(value, dict):
        raise WeanError(
            f"{file}: {key!r} holds an object with no value or text, only "
            f"{format_list(list(value))}. Rename that field, or name it with --value-column."
        )
    return {"key": key, "value": value}


def _is_a_row(value: Any, columns: Collection[str]) -> bool:
    return isinstance(value, dict) and any(plain_name(name) in columns for name in value)


def _is_like_a_code(name: str) -> bool:
    return name.isupper() or any(map(str.isdigit, name))
