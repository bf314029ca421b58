"""The one exception that a user's mistake raises, and help with wording it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

MAX_PROBLEMS = 10
_LONGEST_COMPARED = 200


_OUT_OF_MEMORY = re.compile("out of memory|(can't|cannot) allocate memory|bad_alloc", re.IGNORECASE)


class WeanError(Exception):
    """Something that the user can put right. The message says what, where and how."""


class DivergedError(WeanError):
    """Resuming would only come to the same step."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing."""
    nearest = get_close_matches(name[:_LONGEST_COMPARED], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def format_list(names: Sequence[object], max_count: int = 5) -> str:
    """The first few of a list that may be long."""
    rest = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(str, names[:max_count])) + rest


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def map_rows[Item, Result](
    function: Callable[[Item], Result], rows: Iterable[Item], where: Callable[[Item], str]
) -> list[Result]:
    """Apply `function` to every row, and report the rows that fail together."""
    results: list[Result] = []
    problems: list[str] = []
    for row in rows:
        try:
            results.append(function(row))
        except WeanError as error:
            if len(problems) == MAX_PROBLEMS:
                problems.append("There are more problems after these.")
                break
            problems.append(f"{where(row)}: {error}")
    if problems:
        raise WeanError("\n".join(problems))
    return results


@contextmanager
def out_of_memory_means(remedy: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise WeanError(f"Out of memory. {remedy}") from error
