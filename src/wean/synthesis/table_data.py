"""What the table generators share: entries, the examples as patterns, and true substitutions."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from random import Random

from wean.data.example import Example
from wean.data.facts import FactSet, get_fact_id, get_value
from wean.data.knowledge import Hint
from wean.data.split import get_prompt
from wean.synthesis.entries import Entry, EntryIndex, get_fact_ids
from wean.synthesis.invariances import Invariances
from wean.synthesis.lookups import Lookup, list_lookups
from wean.synthesis.patterns import Pattern, Slot, find_patterns
from wean.synthesis.prompts import PromptBuilder
from wean.synthesis.sample import Sample
from wean.synthesis.wordings import ColumnWordings, Field

_MAX_ATTEMPTS = 8


class TableData:
    def __init__(
        self,
        facts: FactSet,
        training_examples: Sequence[Example],
        held_out_examples: Sequence[Example],
        prompts: PromptBuilder,
    ) -> None:
        self.index = EntryIndex(facts)
        self.patterns = find_patterns(training_examples, self.index)
        self.held_out_patterns = find_patterns(held_out_examples, self.index)
        self.held_out_rule_patterns = [
            p for p in self.held_out_patterns if p.is_chained or not p.is_lookup
        ]
        self.wordings = ColumnWordings(self.index, [*self.patterns, *self.held_out_patterns])
        self.lookups, self.chained_lookups = list_lookups(self.index.entries, self.patterns)
        self.lookup_patterns = [pattern for pattern in self.patterns if pattern.is_lookup]
        self.rule_patterns = [p for p in self.patterns if p.example.is_answered and not p.is_lookup]
        """The examples whose answer is no value of a table."""
        self.unanswered_patterns = [p for p in self.patterns if not p.example.is_answered]
        self.invariances = Invariances.from_patterns([p for p in self.rule_patterns if p.entries])
        """The reading teacher may settle what the examples leave open."""
        self.teacher_patterns: Sequence[Pattern] = ()
        """The questions that the reading teacher has answered."""
        self.reserved_prompts: set[str] = set()
        """The prompts of the evaluation suites, which no training sample may have."""
        self._prompts = prompts
        self._example_by_prompt = {get_prompt(e): e for e in training_examples if e.is_answered}
        self._substitutes: dict[object, list[Entry]] = {}

    def reserve_prompts(self, suite_examples: Iterable[Example]) -> None:
        # Where one key decides an answer, its held-out example may be the only way to ask for it.
        exempt = {p.example for p in self.held_out_rule_patterns if len(p.entries) == 1}
        examples = {*suite_examples, *(pattern.example for pattern in self.held_out_patterns)}
        self.reserved_prompts = set(map(get_prompt, examples - exempt))

    def get_chance_accuracy(self) -> float:
        """Return the accuracy of always giving the most common answer of `rule_patterns`."""
        counts = Counter(pattern.example.answer for pattern in self.rule_patterns)
        return max(counts.values(), default=0) / max(counts.total(), 1)

    def list_unreached_entries(self) -> list[Entry]:
        """Return the entries that fit a rule pattern, and that no true substitution puts in one."""
        present = {entry for pattern in self.rule_patterns for entry in pattern.entries}
        schemas, values = {e.schema for e in present}, {e.values for e in present}
        return [
            entry
            for entry in self.index.entries
            if entry.schema in schemas and entry not in present
            if not (self.invariances.depends_on_values_only and entry.values in values)
        ]

    def list_substitutes(self, pattern: Pattern, entry_index: int) -> Sequence[Entry]:
        """Return the entries with which `pattern` stays true, in place of one of its own."""
        entry = pattern.entries[entry_index]
        if not pattern.is_lookup:
            can_vary = self.invariances.depends_on_values_only
            return self.index.entries_by_values[entry.values] if can_vary else [entry]
        hop_count, parts = signature = pattern.get_signature(entry_index)
        if signature not in self._substitutes:
            self._substitutes[signature] = [
                e for e in self.index.entries if e.hop_count == hop_count and parts <= set(e.schema)
            ]
        return self._substitutes[signature]

    def build_lookup_sample(self, lookup: Lookup, template: str, rng: Random) -> Sample:
        entry, name = lookup.entry, rng.choice(lookup.entry.names)
        answer = self.wordings.render_answer(entry, lookup.columns, name)
        example = self._prompts.build_example(template, lookup.get_fields(name), answer)
        hints = entry.chain if lookup.columns[0].hop > 1 else entry.hints
        example = replace(example, own_hints=hints, knowledge=self.index.knowledge)
        return Sample(example, get_fact_ids(lookup.hints))

    def draw_lookup_sample(self, lookup: Lookup, rng: Random) -> Sample:
        def draw_sample() -> Sample:
            return self.build_lookup_sample(lookup, rng.choice(lookup.templates["train"]), rng)

        return self.draw_unreserved(draw_sample) or draw_sample()

    def draw_question(
        self,
        entry: Entry,
        templates: Sequence[str],
        fields: dict[str, str],
        answer: str,
        rng: Random,
    ) -> Sample:
        """Ask about `entry` in one of `templates`, and avoid the reserved prompts."""

        def draw_sample() -> Sample:
            example = self._prompts.build_example(rng.choice(templates), fields, answer)
            return Sample(example, get_fact_ids(entry.hints))

        return self.draw_unreserved(draw_sample) or draw_sample()

    def fill_pattern(
        self, pattern: Pattern, entries: Sequence[Entry], rng: Random, order: Sequence[int] = ()
    ) -> Sample:
        """Return `pattern` with `entries` in its slots. The questions name them in `order`."""
        example = pattern.example
        if not entries:
            return Sample(example, get_fact_ids(example.own_hints))
        names = [rng.choice(entry.names) for entry in entries]

        def render_slot(slot: Slot) -> str:
            field, index = Field.from_slot(pattern, slot), slot.entry_index
            if order and example.messages[slot.turn]["role"] != "assistant":
                index = order[index]
            if entries[index] is pattern.entries[slot.entry_index]:
                return pattern.get_slot_text(slot)
            if slot.column:
                return field.render_value(get_value(slot.get_hint(entries)))
            return field.render_name(entries[index], names[index])

        contents = pattern.render_turns(render_slot)
        searchable = pattern.render_turns(render_slot, example.searchable)
        if pattern.uses_column_wording and tuple(entries) != pattern.entries:
            for turn in {slot.turn for slot in pattern.value_slots}:
                answer = self.reword_answer(pattern, turn, entries[0], names[0])
                contents[turn] = searchable[turn] = answer
        hints = tuple(dict.fromkeys(hint for entry in entries for hint in entry.chain))
        example = replace(
            example,
            messages=tuple(
                {**m, "content": c} for m, c in zip(example.messages, contents, strict=True)
            ),
            searchable=tuple(searchable),
            own_hints=(*hints, *(hint for hint in example.own_hints if hint.position is None)),
        )
        if pattern.is_lookup:
            return Sample(example, get_fact_ids(pattern.get_stated_hints(entries)))
        is_combined = len(example.own_hints) > 1
        return Sample(example, get_fact_ids(hints), "hidden_states" if is_combined else "labels")

    def reword_answer(self, pattern: Pattern, turn: int, entry: Entry, name: str) -> str:
        """Return the columns that `pattern` states at `turn`, of `entry` and in their wording."""
        columns = (slot.column for slot in pattern.value_slots if slot.turn == turn and slot.column)
        return self.wordings.render_answer(entry, list(dict.fromkeys(columns)), name)

    def substitute_entries(
        self, pattern: Pattern, fixed: dict[int, Entry], rng: Random
    ) -> Sample | None:
        """Draw the entries that are not `fixed`, and their order. None if an entry repeats."""
        chosen = dict(fixed)
        for index, original in enumerate(pattern.entries):
            if index not in chosen:
                pool = self.list_substitutes(pattern, index)
                drawn = rng.sample(pool, min(len(pool), len(chosen) + 1))
                chosen[index] = next((e for e in drawn if e not in chosen.values()), original)
        entries = [chosen[index] for index in range(len(chosen))]
        if len(set(entries)) < len(entries):
            return None
        order = list(range(len(entries)))
        if self.invariances.is_order_invariant and not (pattern.is_lookup or pattern.breaks_a_tie):
            for schema in dict.fromkeys(entry.schema for entry in entries):
                indices = [n for n, entry in enumerate(entries) if entry.schema == schema]
                for index, other in zip(indices, rng.sample(indices, len(indices)), strict=True):
                    order[index] = other
        return self.fill_pattern(pattern, entries, rng, order)

    def vary_pattern(self, pattern: Pattern, rng: Random) -> Sample:
        """Return `pattern` with other keys in another order, as far as its answer stays true."""
        sample = None
        if pattern not in self.invariances.exceptions:
            sample = self.draw_unreserved(lambda: self.substitute_entries(pattern, {}, rng))
        return sample or self.fill_pattern(pattern, pattern.entries, rng)

    def draw_unreserved(self, draw_sample: Callable[[], Sample | None]) -> Sample | None:
        """Draw until a prompt is not reserved. A user's answer overrides a generated one."""
        for _ in range(_MAX_ATTEMPTS):
            sample = draw_sample()
            if sample and (prompt := get_prompt(sample.example)) not in self.reserved_prompts:
                if user_example := self._example_by_prompt.get(prompt):
                    answer = user_example.messages[user_example.trained_turns[-1]]
                    return replace(sample, example=sample.example.answered(answer["content"]))
                return sample
        return None

    def shorten_hints(self, example: Example) -> Example:
        """Return `example` with inline hints whose last token tells the value.

        The student's key is matched to the teacher's state at that token, so the brackets go, and
        so does a word that ends every value, such as a unit.
        """
        if not self.invariances.combines_lookups:
            return example

        def shorten_hint(hint: Hint) -> Hint:
            if hint not in self.index.brief_values:
                return hint
            if "hint_template" in self.index.facts.get_source(get_fact_id(hint)).table_settings:
                return hint
            return replace(hint, inline=" " + self.index.brief_values[hint])

        return replace(example, own_hints=tuple(map(shorten_hint, example.own_hints)))

    def grade_values(self, sample: Sample, reply: str) -> float | None:
        """A look-up is correct if `reply` states its values in any words, and no other value."""
        if not sample.fact_ids:
            return None
        index, example = self.index, sample.example
        question = example.messages[example.trained_turns[-1] - 1]["content"]
        allowed = index.find_values(example.answer) | index.find_values(question)
        hints = (index.knowledge.hints[fact_id] for fact_id in sample.fact_ids)
        expected = [hint for hint in hints if index.states_value(hint, example.answer)]
        is_stated = bool(expected) and all(index.states_value(hint, reply) for hint in expected)
        is_correct = is_stated and index.find_values(reply) <= allowed
        return float(is_correct or reply.strip() == example.answer)
