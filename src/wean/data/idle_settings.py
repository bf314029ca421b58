"""Settings that were given and will have no effect. Each gets a warning that says why."""

import logging
from collections.abc import Collection, Iterator, Sequence

from wean.data.example import Example
from wean.data.knowledge import Knowledge
from wean.setting_types import Settings, flag
from wean.settings import SCHEDULED, CurriculumSettings, DataSettings
from wean.tables.cells import is_blank, plain_name

logger = logging.getLogger(__name__)

Idle = tuple[Sequence[str], str]
"""Names of settings, and why they do nothing."""

_OF_TABLES = ("key_column", "value_column", "hint_template")
_OF_KEYS = ("match_in", "match_case", "stem", "hops")
_OF_DROPPING = ("one_group", "rulebook_draw")


def warn_of_idle(
    settings: DataSettings,
    knowledge: Knowledge | None,
    rows: Sequence[Example] = (),
    *,
    given: Collection[str] | None = None,
    also: Sequence[Idle] = (),
) -> None:
    """Of the settings that differ from their defaults, and are among those `given`, if any are."""
    reasons = [*_without_keys(settings, knowledge), *also]
    if rows and knowledge is None and not any(row.rulebook for row in rows):
        reasons.append((["wean_system"], "the rows share no system prompt"))
    if rows and getattr(settings, "placement", None) != "inline" and all(map(_names_hints, rows)):
        reasons.append((["match_in", "match_case", "stem"], "every row has hint_ids"))
    if isinstance(settings, CurriculumSettings):
        reasons += _in_curriculum(settings, rows)
    told: set[str] = set()
    for names, reason in reasons:
        unreported = (
            name for name in names if name not in told and (given is None or name in given)
        )
        if idle := [name for name in unreported if _is_changed(settings, name)]:
            verb = "has" if len(idle) == 1 else "have"
            logger.warning(f"{', '.join(map(flag, idle))} {verb} no effect, since {reason}.")
            told.update(idle)


def _is_changed(settings: Settings, name: str) -> bool:
    field = type(settings).model_fields.get(name)
    return field is not None and getattr(settings, name) != field.default


def _without_keys(settings: DataSettings, knowledge: Knowledge | None) -> Iterator[Idle]:
    inline = ["placement"] * (getattr(settings, "placement", None) == "inline")
    if knowledge is None:
        yield (*_OF_TABLES, *_OF_KEYS, *inline), "there is no --knowledge table"
    elif knowledge.ordered and not knowledge.keys:
        yield (*_OF_TABLES, *_OF_KEYS, *inline), f"{knowledge.name} is a document, and not a table"
    elif not knowledge.keys:
        yield (*_OF_KEYS, *inline), f"{knowledge.name} has no keys (see --key-column)"
    elif knowledge.hops > 1 and not any(map(knowledge.next_hints, knowledge.hints)):
        yield ["hops"], f"no value of {knowledge.name} holds another key"


def _in_curriculum(settings: CurriculumSettings, rows: Sequence[Example]) -> Iterator[Idle]:
    if not settings.read_first:
        yield ["read_share"], "there is no --read-first"
    if settings.curriculum in ("none", "full"):
        yield _OF_DROPPING, f"the curriculum {settings.curriculum} does not choose hints to drop"
    elif settings.curriculum not in SCHEDULED:
        yield _OF_DROPPING, "your own curriculum chooses the hints"
    elif rows:
        if not any(row.rulebook for row in rows):
            yield ["rulebook_draw"], "the rows share no rulebook"
        if settings.one_group and not settings.distractors and all(map(_has_one_group, rows)):
            yield ["one_group"], "no row has hints of several groups"


def _names_hints(row: Example) -> bool:
    cells = (cell for name, cell in row.columns.items() if plain_name(name) == "hint_ids")
    return any(not is_blank(cell) for cell in cells)


def _has_one_group(row: Example) -> bool:
    return len({hint.group for hint in row.hints}) < 2
