"""Generators that train on the user's examples about tables, as given or with other keys."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from wean.data.example import Example, sample_evenly
from wean.errors import format_count
from wean.synthesis.entries import Entry, get_fact_ids
from wean.synthesis.generator import TableGenerator
from wean.synthesis.lookups import Lookup
from wean.synthesis.patterns import Pattern
from wean.synthesis.sample import EvaluationSuite, Sample

_MAX_MEASURED = 256

type Position = tuple[Pattern, int]
"""A pattern, and the index of one of its entries."""


class Substitution(NamedTuple):
    lookup: Lookup
    """Its entry is substituted. It is asked itself if every substitution is reserved."""
    positions: Sequence[Position]


def group_positions(
    patterns: Sequence[Pattern], get_key: Callable[[Pattern, int], Hashable]
) -> dict[Hashable, list[Position]]:
    groups: dict[Hashable, list[Position]] = {}
    for pattern in patterns:
        for index in range(len(pattern.entries)):
            groups.setdefault(get_key(pattern, index), []).append((pattern, index))
    return groups


class _SubstitutionGenerator(TableGenerator[Substitution]):
    def build_sample(self, item: Substitution, rng: Random) -> Sample:
        def draw_sample() -> Sample | None:
            pattern, index = rng.choice(item.positions)
            return self.tables.substitute_entries(pattern, {index: item.lookup.entry}, rng)

        sample = self.tables.draw_unreserved(draw_sample)
        return sample or self.tables.draw_lookup_sample(item.lookup, rng)

    def _get_first_lookups(self) -> dict[Entry, Lookup]:
        return {lookup.entry: lookup for lookup in reversed(self.tables.lookups)}


class LookupSubstitutionGenerator(_SubstitutionGenerator):
    """Puts each entry into the examples that state a value which it has too."""

    trains_reading = True

    def list_items(self) -> list[Substitution]:
        tables, first_lookups = self.tables, self._get_first_lookups()
        patterns = [*tables.lookup_patterns, *(p for p in tables.teacher_patterns if p.is_lookup)]
        return [
            Substitution(first_lookups[entry], positions)
            for positions in group_positions(patterns, Pattern.get_signature).values()
            for entry in tables.list_substitutes(*positions[0])
        ]

    def build_longest_examples(self) -> list[Example]:
        longest: dict[int, Entry] = {}

        def get_longest(entries: Sequence[Entry]) -> Entry:
            if id(entries) not in longest:  # `list_substitutes` returns the same few lists.
                longest[id(entries)] = max(entries, key=lambda e: len(repr((e.names, e.values))))
            return longest[id(entries)]

        def fill_pattern(pattern: Pattern) -> Example:
            pools = (self.tables.list_substitutes(pattern, n) for n in range(len(pattern.entries)))
            entries = list(map(get_longest, pools))
            return self.tables.fill_pattern(pattern, entries, Random(0)).example

        return list(map(fill_pattern, sample_evenly(self.tables.lookup_patterns, _MAX_MEASURED)))

    def describe_plan(self) -> list[str]:
        if not (count := len(self.tables.lookup_patterns)):
            return []
        examples = format_count(count, "example")
        return [f"Practice: {examples} of a look-up, with every key swapped in."]


class LookupExampleGenerator(TableGenerator[Pattern]):
    """Repeats each example that states a value, since it may say more than the value."""

    description = "look-up examples, as given"
    trains_reading = True

    def list_items(self) -> list[Pattern]:
        teacher_lookups = (pattern for pattern in self.tables.teacher_patterns if pattern.is_lookup)
        return [*self.tables.lookup_patterns, *teacher_lookups]

    def build_sample(self, item: Pattern, rng: Random) -> Sample:
        return self.tables.fill_pattern(item, item.entries, rng)


class RuleExampleGenerator(TableGenerator[Pattern]):
    """Varies each example whose answer is no value, such as a decision over several keys."""

    trains_reading = True

    def list_items(self) -> Sequence[Pattern]:
        return self.tables.rule_patterns

    def build_sample(self, item: Pattern, rng: Random) -> Sample:
        return self.tables.vary_pattern(item, rng)

    def build_suites(self) -> list[EvaluationSuite]:
        patterns = self.tables.held_out_rule_patterns
        samples = [Sample(p.example, get_fact_ids(p.get_stated_hints())) for p in patterns]
        return [EvaluationSuite("examples", samples, samples, self.tables.grade_values)]

    def describe_plan(self) -> list[str]:
        if not (count := len(self.tables.rule_patterns)):
            return []
        invariances = self.tables.invariances
        can_vary = invariances.depends_on_values_only
        variation = "with keys of the same value swapped in" if can_vary else "as given"
        order = ", in any order" * invariances.is_order_invariant
        examples = format_count(count, "example")
        return [f"Practice: {examples} whose answer is not in the table, {variation}{order}."]


class RuleSubstitutionGenerator(_SubstitutionGenerator):
    """Puts each entry into the rule examples that have another entry with the same values."""

    description = "rule examples, with each key swapped in"

    def list_items(self) -> list[Substitution]:
        tables, first_lookups = self.tables, self._get_first_lookups()
        if not tables.invariances.depends_on_values_only:
            return []
        patterns = [p for p in tables.rule_patterns if p not in tables.invariances.exceptions]
        positions = group_positions(patterns, lambda p, index: p.entries[index].values)
        return [
            Substitution(first_lookups[entry], positions[entry.values])
            for entry in tables.index.entries
            if entry.values in positions and len(tables.index.entries_by_values[entry.values]) > 1
        ]


class TeacherAnswerGenerator(TableGenerator[Pattern]):
    """Varies the questions that the reading teacher answered with something other than a value."""

    description = "the teacher's answers"

    def list_items(self) -> list[Pattern]:
        return [pattern for pattern in self.tables.teacher_patterns if not pattern.is_lookup]

    def build_sample(self, item: Pattern, rng: Random) -> Sample:
        sample = self.tables.vary_pattern(item, rng)
        return replace(sample, target="hidden_states", author="teacher")
