"""Records from files of cells: CSV, TSV and xlsx. Every cell stays a string."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path

from wean.errors import WeanError, format_list, map_rows
from wean.tables.cells import Cell, plain_name
from wean.tables.text import read_table_text

logger = logging.getLogger(__name__)

Grid = Sequence[Sequence[str]]

HEADER_SEARCH_ROWS = 20
UNNAMED_COLUMN = "row name"
LARGEST_CELL = 2**31 - 1
_MARKDOWN_RULE = re.compile(r"\s*+(:?---++:?)?\s*+")


def read_delimited(path: Path, expected: Collection[str]) -> list[dict[str, Cell]]:
    text = read_table_text(path)
    csv.field_size_limit(LARGEST_CELL)

    def top(delimiter: str) -> Grid:
        return list(islice(csv.reader(io.StringIO(text), delimiter=delimiter), HEADER_SEARCH_ROWS))

    def fit(delimiter: str) -> tuple[int, int]:
        rows = top(delimiter)
        start, named = find_header(rows, expected)
        return named, len(rows[start]) if rows and not named else 0

    # On a tie, as with a single column, the file's ending decides.
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    delimiter = max(delimiters, key=fit)
    spaced = _is_spaced(top(delimiter), expected)
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True
    )
    grid: list[list[str]] = []
    lines_read, swallowing = 0, []
    try:
        for cells in reader:
            grid.append(cells)
            # Many programs write TSV with no quoting, so that a mark there is mere text.
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
                swallowing.append(f"{lines_read + 1} to {reader.line_num}")
            lines_read = reader.line_num
    except csv.Error as error:
        raise WeanError(
            f"{path}, line {lines_read + 1}: {error}. A cell that starts with a quotation mark "
            "must end with one, and double those inside it."
        ) from None
    if swallowing:
        logger.warning(
            f"{path}: a quotation mark at the start of a cell joins line {format_list(swallowing)} "
            "into one row. If they are separate rows, quote that cell and double the marks inside "
            "it."
        )
    return to_records(grid, expected, path)


def find_header(rows: Iterable[Sequence[str]], expected: Collection[str]) -> tuple[int, int]:
    """The index of the first row that names most expected columns, and how many it names."""
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    widths = [sum(bool(cell.strip()) for cell in cells) for cells in top]
    # Failing all else, a title has one cell, and the header is the first row that has more.
    first_wide = next((index for index, width in enumerate(widths) if width > 1), len(top))
    header, max_count = first_wide if first_wide < len(top) else 0, 0
    for index, cells in enumerate(top):
        named = len({plain_name(cell) for cell in cells}.intersection(expected))
        # Further down, one such name is more likely a word in the data.
        if named > max_count and (named > 1 or index <= first_wide):
            header, max_count = index, named
    return header, max_count


def _is_spaced(top: Grid, expected: Collection[str]) -> bool:
    """Whether a space follows each separator, as in "a, b". Otherwise spaces belong to cells."""
    header = top[find_header(top, expected)[0]] if top else []
    spaces = [name.startswith(" ") for name in header]
    return len(spaces) > 1 and not spaces[0] and all(spaces[1:])


def to_records(grid: Grid, expected: Collection[str], path: Path) -> list[dict[str, Cell]]:
    if not grid:
        return []
    start, _ = find_header(grid, expected)
    header = [name.strip() for name in grid[start]]
    first_cells = [cells[0].strip() for cells in grid[start + 1 :] if cells and cells[0].strip()]
    if header and not header[0] and not all(map(str.isdigit, first_cells)):
        header[0] = UNNAMED_COLUMN  # A spreadsheet's corner is often empty. An index is left out.
    names = Counter(plain_name(name) for name in header if name)
    if twice := [name for name, count in names.items() if count > 1]:
        raise WeanError(f"{path} has two columns named {twice[0]!r}. Rename one.")
    width = max((index + 1 for index, name in enumerate(header) if name), default=0)

    def record(cells: Sequence[str]) -> dict[str, Cell]:
        if any(cell.strip() for cell in cells[width:]):
            raise WeanError(
                f"it has more cells than the header ({format_list(header, 12)}). "
                "Name every column, and quote any cell that holds the separator."
            )
        padded = [*cells, *[""] * width]
        typed = (cell if isinstance(cell, Cell) else Cell(cell) for cell in padded)
        return {name: cell for name, cell in zip(header, typed, strict=False) if name}

    def is_data(cells: Sequence[str]) -> bool:
        """Files that were joined repeat the header."""
        bare = [cell.strip().lstrip("\ufeff") for cell in cells]
        return any(bare) and bare != [name.strip() for name in grid[start]]

    body = grid[start + 1 :]
    if (
        width > 1
        and body
        and "".join(body[0]).strip()
        and all(map(_MARKDOWN_RULE.fullmatch, body[0]))
    ):
        body = [[cell.strip() for cell in cells] for cells in body[1:]]
    filled = filter(is_data, body)
    rows = enumerate(filled, 1)
    return map_rows(lambda row: record(row[1]), rows, lambda row: f"{path}, row {row[0]}")
