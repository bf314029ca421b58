"""Records from xlsx."""

import datetime
import logging
import warnings
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from wean.errors import WeanError, format_list
from wean.tables.cells import BrokenCell, Cell
from wean.tables.csv import Grid, find_header, to_records
from wean.tables.number_formats import as_displayed, text_as_displayed

logger = logging.getLogger(__name__)


def read_workbook(path: Path, expected: Collection[str]) -> list[dict[str, Cell]]:
    """The sheet whose header has most of the expected columns."""
    shown = [sheet for sheet in _load(path, values=True) if sheet.sheet_state == "visible"]
    formulas = cache(lambda: {sheet.title: sheet for sheet in _load(path, values=False)})
    sheets = {sheet.title: _grid(sheet, formulas) for sheet in shown}
    named = {title: find_header(grid, expected)[1] for title, grid in sheets.items()}
    max_count = max(named.values(), default=0)
    tables = [title for title in sheets if named[title] >= min(max_count, 2)]
    wide_sheets = [title for title, grid in sheets.items() if sum(len(row) > 1 for row in grid) > 1]
    if not max_count:
        tables = wide_sheets or tables[:1]
    elif max_count == 1 and (skipped := [title for title in wide_sheets if title not in tables]):
        logger.warning(f"{path}: the sheets {format_list(skipped)} are not read.")
    if len(tables) > 1:
        raise WeanError(
            f"{path} has a table on each of the sheets {format_list(tables)}. Put the rows on one "
            "sheet."
        )
    if not tables:
        return []
    _warn_of_formats(next(sheet for sheet in shown if sheet.title == tables[0]), path)
    return to_records(sheets[tables[0]], expected, path)


def _warn_of_formats(sheet: Any, path: Path) -> None:
    unapplied: dict[str, list[str]] = {}
    for cell in sheet._cells.values():
        if type(cell.value) in (int, float) and not as_displayed(cell.value, cell.number_format):
            unapplied.setdefault(cell.number_format, []).append(cell.coordinate)
    for number_format, cells in unapplied.items():
        logger.warning(
            f"{path}: the number format {number_format!r} is not applied, so {format_list(cells)} "
            "will read as plain numbers. To keep their looks, save the sheet as CSV."
        )


def _load(path: Path, *, values: bool) -> list[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles that it would not save.
            return list(load_workbook(path, data_only=values).worksheets)
    except Exception as error:  # A damaged archive fails in many ways.
        raise WeanError(f"{path} is not an xlsx workbook: {error}.") from None


def _grid(sheet: Any, formulas: Callable[[], dict[str, Any]]) -> Grid:
    filled: dict[tuple[int, int], str] = {}
    # `sheet.rows` would make every cell up to the furthest that was ever formatted.
    for coordinate, cell in sheet._cells.items():
        if cell.data_type == "e":
            filled[coordinate] = BrokenCell(
                f"the cell {cell.coordinate} holds the error {cell.value}."
            )
        elif cell.value is not None:
            filled[coordinate] = _as_text(cell.value, cell.number_format)
        elif cell.data_type == "n" and formulas()[sheet.title].cell(*coordinate).data_type == "f":
            filled[coordinate] = BrokenCell(
                f"the formula in {cell.coordinate} was never computed. Open and save the file."
            )
    for merged in sheet.merged_cells.ranges:
        if text := filled.get((merged.min_row, merged.min_col)):
            filled |= dict.fromkeys(merged.left, text)  # It holds for each row that it spans.
    rows: dict[int, list[str]] = {}
    for (row, column), text in sorted(filled.items()):
        cells = rows.setdefault(row, [])
        cells += [*[""] * (column - 1 - len(cells)), text]
    return list(rows.values())


def _as_text(value: Any, number_format: str) -> str:
    if isinstance(value, str):
        return text_as_displayed(unescape(value).replace("\r\n", "\n"), number_format)
    if isinstance(value, datetime.timedelta) and value.days > 0:
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    is_number = isinstance(value, int | float)
    return (is_number and as_displayed(value, number_format)) or str(value)
