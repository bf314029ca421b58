"""Generators of built-in questions about tables."""

from dataclasses import replace
from random import Random

from wean.data.example import Example, sample_evenly
from wean.data.facts import get_value
from wean.data.keys import fold
from wean.errors import format_count, format_list
from wean.synthesis.entries import Entry, find_links, get_fact_ids
from wean.synthesis.generator import TableGenerator
from wean.synthesis.lookups import Lookup
from wean.synthesis.patterns import Pattern
from wean.synthesis.sample import EvaluationSuite, Sample, Split
from wean.synthesis.templates import COLUMN_QUESTIONS, KEY_QUESTIONS, SUMMARY_QUESTIONS
from wean.synthesis.wordings import format_column

_VALIDATION_TEMPLATES_PER_LOOKUP = 2
_WORDINGS_LISTED = 8


class LookupGenerator(TableGenerator[Lookup]):
    """Asks for each cell by the entry's key or an alias."""

    trains_reading = True
    requires_mastery = True

    def list_items(self) -> list[Lookup]:
        return [*self.tables.lookups, *self.tables.chained_lookups]

    def build_sample(self, item: Lookup, rng: Random) -> Sample:
        return self.tables.draw_lookup_sample(item, rng)

    def build_suites(self) -> list[EvaluationSuite]:
        tables, rng = self.tables, Random(f"{self.inputs.seed}/lookup suites")
        # A key that is asked in a wording of the training examples would inflate the score.
        self._trained_frames = {pattern.question_frame for pattern in tables.patterns}
        held_out = [p for p in tables.held_out_patterns if p.is_lookup]
        unseen = [
            pattern
            for pattern in held_out
            if pattern.question_frame not in self._trained_frames and len(pattern.entries) == 1
        ]
        test = [s for lookup in tables.lookups for s in self._build_tests(lookup, unseen, rng)]
        validation = self._build_validation([p for p in held_out if not p.is_chained], rng)
        return [EvaluationSuite("recall", validation, test, tables.grade_values)]

    def _list_templates(self, lookup: Lookup, split: Split) -> list[str]:
        def is_trained(template: str) -> bool:
            example = self.inputs.prompts.build_example(template, lookup.get_fields("\0"))
            return fold(example.messages[0]["content"]) in self._trained_frames

        templates = list(lookup.templates[split])
        return [t for t in templates if not (self._trained_frames and is_trained(t))] or templates

    def _build_tests(self, lookup: Lookup, unseen: list[Pattern], rng: Random) -> list[Sample]:
        """Ask once in a held-out example's words, if one fits, and otherwise in built-in ones."""
        entry, tables = lookup.entry, self.tables
        signature = entry.hop_count, frozenset(p for p in entry.schema if p[0] in lookup.columns)
        fitting = [pattern for pattern in unseen if pattern.get_signature(0) == signature]
        samples = [tables.fill_pattern(rng.choice(fitting), [entry], rng)] if fitting else []
        count = self.config.test_samples_per_fact - len(samples)
        templates = self._list_templates(lookup, "test")[:count]
        return samples + [tables.build_lookup_sample(lookup, t, rng) for t in templates]

    def _build_validation(self, held_out: list[Pattern], rng: Random) -> list[Sample]:
        tables, max_count = self.tables, self.config.max_validation_samples
        samples = [tables.fill_pattern(p, p.entries, rng) for p in held_out[: max_count // 2]]
        pairs = [(x, n) for n in range(_VALIDATION_TEMPLATES_PER_LOOKUP) for x in tables.lookups]
        count = max_count - len(samples)  # If that covers every look-up, each is asked.
        pairs = pairs[:count] if len(tables.lookups) <= count else rng.sample(pairs, count)
        # Knowing each link of a chain is not yet knowing where it ends.
        ends = [lookup for lookup in tables.chained_lookups if lookup.templates is KEY_QUESTIONS]
        pairs += [(lookup, n) for n, lookup in enumerate(sample_evenly(ends, max_count))]
        for lookup, n in pairs:
            templates = self._list_templates(lookup, "validation")
            samples.append(tables.build_lookup_sample(lookup, templates[n % len(templates)], rng))
        return samples

    def describe_plan(self) -> list[str]:
        tables, knowledge = self.tables, self.tables.index.knowledge
        if not tables.lookups:
            return []
        cell_count = sum(len(entry.hints) for entry in tables.index.entries)
        wordings = format_list(tables.wordings.describe_wordings(), _WORDINGS_LISTED)
        lines = [
            f"Practice: built-in questions on {format_count(cell_count, 'hint')}.",
            f"Answers are worded as {wordings}.",
        ]
        if columns := tables.wordings.overridden_columns:
            labels = format_list([column.label or "the values" for column in columns])
            lines.append(f"For {labels}, the examples' wording overrides --answer-template.")
        if knowledge.hops > 1:
            keys = format_count(sum(e.hop_count > 1 for e in tables.index.entries), "key")
            lines.append(
                f"Practice: chains of up to {knowledge.hops} look-ups, from {keys} whose value "
                "holds another key."
            )
        elif count := len(find_links(knowledge)):
            lines.append(f"Values that are keys too: {count:,}. To follow them, give --hops 2.")
        return lines


class LowerCaseGenerator(TableGenerator[Lookup]):
    """Asks for each cell in lower case, which a tokenizer splits into other tokens."""

    description = "questions typed in lower case"

    def list_items(self) -> list[Lookup]:
        # Where answers combine look-ups, the rule is trained on the examples' spelling alone.
        return [] if self.tables.invariances.combines_lookups else self.tables.lookups

    def build_sample(self, item: Lookup, rng: Random) -> Sample:
        tables, name = self.tables, rng.choice(item.entry.names)
        find_hints = tables.index.knowledge.matching
        # In lower case, US is a word and Polish may be another key.
        fields = item.get_fields(
            name.lower() if find_hints(name.lower()) == find_hints(name) else name
        )
        answer = tables.wordings.render_answer(item.entry, item.columns, name)
        templates = [template.lower() for template in item.templates["train"]]
        sample = tables.draw_question(item.entry, templates, fields, answer, rng)
        return replace(sample, fact_ids=get_fact_ids(item.hints))


class NameGenerator(TableGenerator[tuple[Entry, str]]):
    """Asks for one name of an entry by another, such as a product's SKU by its name."""

    description = "questions that ask for one name of an entry by another"

    def list_items(self) -> list[tuple[Entry, str]]:
        return [(e, column) for e in self.tables.index.entries for column in e.name_by_column]

    def build_sample(self, item: tuple[Entry, str], rng: Random) -> Sample:
        entry, column = item
        value, label = entry.name_by_column[column], format_column(column)
        name = rng.choice([other for other in entry.names if other != value] or [value])
        answer = self.tables.wordings.render_name_answer(entry, name, label, value)
        fields = {"key": name, "column": label}
        return self.tables.draw_question(entry, COLUMN_QUESTIONS["train"], fields, answer, rng)


class SummaryGenerator(TableGenerator[Entry]):
    """Answers a question that names no column with all the columns of its entry."""

    description = "questions on a whole entry"

    def list_items(self) -> list[Entry]:
        lookups = [*self.tables.lookups, *self.tables.chained_lookups]
        has_default = {x.entry for x in lookups if x.templates is not COLUMN_QUESTIONS}
        return [entry for entry in self.tables.index.entries if entry not in has_default]

    def build_sample(self, item: Entry, rng: Random) -> Sample:
        name = rng.choice(item.names)
        cells = [(column, text) for column, text in item.name_by_column.items() if text != name]
        for column, hints in item.hints_by_column.items():
            if column.hop == 1:
                cells.append((column.label or "value", ", ".join(map(get_value, hints))))
        answer = f"{name}, " + "; ".join(f"{format_column(label)}: {text}" for label, text in cells)
        return self.tables.draw_question(item, SUMMARY_QUESTIONS, {"key": name}, answer, rng)

    def build_longest_examples(self) -> list[Example]:
        entries = sorted(self.list_items(), key=lambda entry: len(repr(entry.values).encode()))
        return [self.build_sample(entry, Random(0)).example for entry in entries[-1:]]
