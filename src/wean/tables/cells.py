"""A cell's value as text, the limits on its size, and templates that name cells."""

import ast
import datetime
import json
import numbers
import re
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, Self

from wean.errors import WeanError

_ITEM_END = re.compile(
    r"""('(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|[]}\d])(\s++(?=[-'"[{\d]))?""", re.DOTALL
)
_SURROGATE = re.compile("[\ud800-\udfff]")

MAX_ROW_CHARACTERS = 10_000_000
MAX_NESTING = 64
MAX_HINTS_PER_ROW = 10_000
MAX_KEY_CHARACTERS = 1_000

TOO_DEEP = f"it nests lists and objects more than {MAX_NESTING} deep."

_FIELD = re.compile(r"\{(\{\w[\w -]*\})\}|\{(\w[\w -]*)\}")


class Cell(str):
    """Text from a CSV file or spreadsheet, where a list can only be written out."""

    __slots__ = ()


class BrokenCell(Cell):
    """Stands for a cell that has no value, and says why. It is an error only if it is read."""

    __slots__ = ()


class SpelledFloat(float):
    """A JSON number that remembers its spelling, so that 1.10 does not become 1.1."""

    spelling: str

    def __new__(cls, spelling: str) -> Self:
        number = super().__new__(cls, spelling)
        number.spelling = str(spelling)
        return number


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float | datetime.date) and value != value)


def to_text(value: Any, what: str) -> str:
    """A single value as it was written. An absent one is empty."""
    if isinstance(value, str):
        if _SURROGATE.search(value):
            raise WeanError(f"{what} holds half of a surrogate pair, which is not a character.")
        return str(value)
    if is_blank(value):
        return ""
    if isinstance(value, SpelledFloat):
        return value.spelling
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, numbers.Number | datetime.date | datetime.time):
        return str(value)
    raise WeanError(f"{what} must be text, but is a {type(value).__name__}. Write it as a string.")


def to_list(value: Any) -> list[Any] | None:
    """The list that a value holds, or None if it is not one."""
    if isinstance(value, Cell) and value.lstrip().startswith("["):
        value = parsed(value)
    if hasattr(value, "tolist"):  # The arrays that pandas puts in its records.
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple) else None


def parsed(value: Any) -> Any:
    """What a text holds in JSON, or in Python's notation, as pandas writes it. Else the value."""
    if not isinstance(value, str):
        return value
    for parse in (partial(json.loads, parse_float=SpelledFloat), _literal):
        try:
            found = parse(value.strip())
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            continue
        require_small(found)
        return found
    return value


def _literal(text: str) -> Any:
    # NumPy puts no commas between items, and Python would join such strings into one.
    with_commas = _ITEM_END.sub(lambda end: end[1] + "," * (end[2] is not None), text)
    with warnings.catch_warnings(action="ignore"):  # Of escapes that Python does not know.
        return ast.literal_eval(with_commas)


def to_names(value: Any, what: str) -> list[str]:
    """A list of short names, given as a list or as text with separators."""
    items = to_list(value)
    if items is None:
        items = re.split(r"[,;|\n]", to_text(value, what))
    return [name for item in items if (name := to_text(item, what).strip())]


def without_nulls(value: Any) -> Any:
    """Undo Arrow's habit of giving every object the fields of all the others, as nulls."""
    if isinstance(value, Mapping):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value


def require_small(value: Any) -> None:
    """Of a row, or of what a cell holds written out. Any value counts as a character at least."""
    characters, level = 0, [value]
    for _ in range(MAX_NESTING + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                characters += len(item)
            elif isinstance(item, list | tuple):
                below += item
            elif isinstance(item, Mapping):
                below += item.values()
            if characters + len(below) > MAX_ROW_CHARACTERS:
                raise WeanError(
                    f"it has more than {MAX_ROW_CHARACTERS:,} characters. Split it, or "
                    "look for a quotation mark that is not closed."
                )
        if not (level := below):
            return
    raise WeanError(TOO_DEEP)


def require_few_hints(count: int) -> None:
    if count > MAX_HINTS_PER_ROW:
        raise WeanError(
            f"it has {count:,} hints, and a row may have {MAX_HINTS_PER_ROW:,}. Give the hints "
            "keys or ids, so that a row gets only those that it needs."
        )


def require_short_key(key: str) -> None:
    if len(key) > MAX_KEY_CHARACTERS:
        raise WeanError(
            f"a key or alias has {len(key):,} characters, and may have "
            f"{MAX_KEY_CHARACTERS:,}. Is --key-column the right column?"
        )


def find_fields(template: str) -> list[str]:
    return [match[2] for match in _FIELD.finditer(template) if match[2]]


def fill(template: str, get_value: Callable[[str], str]) -> str:
    """Replace each `{name}` with its value, and each `{{name}}` with `{name}`."""
    return _FIELD.sub(lambda match: match[1] or get_value(match[2]), template)


def blank_out(template: str, get_value: Callable[[str], str]) -> str:
    """As `fill`, with each character of the template's own text replaced by a NUL."""
    pieces, done = [], 0
    for match in _FIELD.finditer(template):
        pieces.append("\0" * (match.start() - done))
        pieces.append("\0" * len(match[1]) if match[1] else get_value(match[2]))
        done = match.end()
    return "".join(pieces) + "\0" * (len(template) - done)


@lru_cache(maxsize=4096)
def plain_name(column: object) -> str:
    """A column's name, without the case and spacing that people vary."""
    return re.sub(r"[\s_-]+", "_", str(column).strip()).casefold()
