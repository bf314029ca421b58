"""For an update: which sources replace which, and which facts differ."""

import logging
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import regex

from wean.data.facts import Fact, FactSet, KnowledgeSource, normalize_key
from wean.data.keys import fold
from wean.errors import WeanError, format_list
from wean.tables.cells import plain_name

logger = logging.getLogger(__name__)

UNKNOWN_TEXT = "\0"
"""Stands for text of which a run of format 1 has only the hash."""
TOKEN = regex.compile(r"\w+|\S")
STATUSES = ("new", "changed", "kept")
_NAMES_LISTED = 10

type Status = Literal["new", "changed", "kept"]


def get_subject(fact: Fact) -> Hashable:
    """Return what `fact` is about. A paragraph has no key, so its first words stand for one."""
    if fact.names:
        return normalize_key(fact.hint.key or fact.names[0]), plain_name(fact.hint.group)
    return *TOKEN.findall(fold(fact.hint.text))[:3], fact.hint.group


def _get_content(fact: Fact) -> Hashable:
    text = " ".join([*fact.hint.headings, fact.value])  # A lead-in may reverse its items.
    return get_subject(fact), frozenset(fact.names), " ".join(text.split())


def find_successor(
    earlier: KnowledgeSource, sources: Sequence[KnowledgeSource]
) -> KnowledgeSource | None:
    """Return the one of `sources` that is a new version of `earlier`."""
    if same_path := [source for source in sources if source.path and source.path == earlier.path]:
        return same_path[0]

    def list_subjects(fact: Fact) -> list[Hashable]:
        """An entry may be keyed by another of its names in the new version."""
        column = plain_name(fact.hint.group)
        return [(normalize_key(name), column) for name in fact.names] or [get_subject(fact)]

    def measure_overlap(source: KnowledgeSource) -> float:
        if (
            source.kind == earlier.kind == "instructions"
            and source.is_declared >= earlier.is_declared
        ):
            return 1
        subjects = {subject for fact in source.facts for subject in list_subjects(fact)}
        overlap = fmean(not subjects.isdisjoint(list_subjects(fact)) for fact in earlier.facts)
        has_moved = Path(source.name).name == earlier.name and not Path(earlier.path or "").exists()
        return 1 if overlap and has_moved else overlap

    overlaps = list(map(measure_overlap, sources))
    return sources[overlaps.index(max(overlaps))] if max(overlaps, default=0) >= 0.5 else None


def list_retained_sources(
    earlier_sources: Sequence[KnowledgeSource],
    sources: Sequence[KnowledgeSource],
    directories: Sequence[Path],
    removed_names: Collection[str],
) -> list[KnowledgeSource]:
    """Return the earlier sources that no new one replaces, and that the user has not removed.

    Args:
        earlier_sources: Those of the run that --from names.
        sources: Those that are given now.
        directories: Those among the sources. A file that has been deleted from one is removed.
        removed_names: The values of --remove.
    """

    def is_named(source: KnowledgeSource, name: str) -> bool:
        return name == source.name or str(Path(name).resolve()) == source.path

    for name in removed_names:
        if not any(is_named(source, name) for source in earlier_sources):
            names = format_list([source.name for source in earlier_sources], _NAMES_LISTED)
            raise WeanError(f"--remove {name}: the earlier run has only the sources {names}.")

    def is_retained(source: KnowledgeSource) -> bool:
        path = Path(source.path or "")
        is_deleted = any(map(path.is_relative_to, directories)) and not path.exists()
        is_removed = any(is_named(source, name) for name in removed_names)
        if is_deleted or is_removed or find_successor(source, sources):
            return False
        if is_unreadable := any(UNKNOWN_TEXT in fact.value for fact in source.facts):
            logger.warning(
                f"{source.name} has changed or moved, and a run of format 1 does not store its "
                "text. To keep it, give it as a source too."
            )
        return not is_unreadable

    return [replace(source, is_retained=True) for source in earlier_sources if is_retained(source)]


@dataclass(frozen=True)
class FactDiff:
    earlier_facts: FactSet
    facts: FactSet
    statuses: Sequence[Status]
    """For each of `facts`."""
    old_values: dict[int, set[str]]
    """For the id of each changed fact."""
    removed_ids: Sequence[int]
    """Among `earlier_facts`."""

    @cached_property
    def updated_fact_ids(self) -> set[int]:
        return {fact_id for fact_id, status in enumerate(self.statuses) if status != "kept"}

    @cached_property
    def _removed_counts(self) -> Counter[str]:
        """By the name of the source that replaced theirs, or else by its own."""
        counts = Counter(self.earlier_facts.get_source(n).name for n in self.removed_ids)
        successor_counts: Counter[str] = Counter()
        for source in self.earlier_facts.sources:
            if counts[source.name]:
                successor = find_successor(source, self.facts.sources) or source
                successor_counts[successor.name] += counts[source.name]
        return successor_counts

    def count_changes(
        self, unknown_ids: Collection[int] = (), source_name: str | None = None
    ) -> dict[str, Any]:
        """Return the hints of each status, with those that are known, in one source or in all."""
        counts: dict[str, Any] = {status: {"hints": 0, "known": 0} for status in STATUSES}
        for fact_id in (
            self.facts.get_fact_ids(source_name) if source_name else range(len(self.facts))
        ):
            counts[self.statuses[fact_id]]["hints"] += 1
            counts[self.statuses[fact_id]]["known"] += fact_id not in unknown_ids
        removed = self._removed_counts
        return counts | {"removed": removed[source_name] if source_name else removed.total()}

    def describe_changes(self) -> list[str]:
        def format_counts(source_name: str | None) -> str:
            counts = self.count_changes(source_name=source_name)
            parts = ", ".join(f"{counts[status]['hints']:,} {status}" for status in STATUSES)
            return f"{parts} and {counts['removed']:,} removed"

        lines = [f"Since the earlier run: {format_counts(None)}."]
        names = list(dict.fromkeys([*(s.name for s in self.facts.sources), *self._removed_counts]))
        lines += [f"  {name}: {format_counts(name)}." for name in names if len(names) > 1]
        for label, facts, fact_ids in (
            ("New", self.facts, [n for n, s in enumerate(self.statuses) if s == "new"]),
            ("Changed", self.facts, sorted(self.old_values)),
            ("Removed", self.earlier_facts, self.removed_ids),
        ):
            if cells := [facts.format_fact(n) for n in fact_ids if facts.facts[n].hint.key]:
                lines.append(f"{label}: {format_list(cells, _NAMES_LISTED)}.")
        return lines


def diff_facts(earlier_facts: FactSet, facts: FactSet) -> FactDiff:
    kept = set(map(_get_content, earlier_facts.facts)) & set(map(_get_content, facts.facts))
    stale_ids = [n for n, fact in enumerate(earlier_facts.facts) if _get_content(fact) not in kept]
    values_by_subject: dict[Hashable, set[str]] = {}
    for fact in (earlier_facts.facts[n] for n in stale_ids):
        values_by_subject.setdefault(get_subject(fact), set()).add(fact.value)
    subjects = {n: get_subject(f) for n, f in enumerate(facts.facts) if _get_content(f) not in kept}
    old_values = {n: values_by_subject[s] for n, s in subjects.items() if s in values_by_subject}
    statuses: list[Status] = [
        "changed" if n in old_values else "new" if n in subjects else "kept"
        for n in range(len(facts))
    ]
    present = set(subjects.values())
    removed_ids = [n for n in stale_ids if get_subject(earlier_facts.facts[n]) not in present]
    return FactDiff(earlier_facts, facts, statuses, old_values, removed_ids)
