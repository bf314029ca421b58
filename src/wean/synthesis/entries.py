"""The tables' cells grouped by key, and the keys and values that occur in a text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from wean.data.facts import Fact, FactSet, get_fact_id, get_value
from wean.data.keys import KeyIndex, KeyRules, fold, is_code
from wean.data.knowledge import Hint, Knowledge

_MAX_CODE_LENGTH = 4
# A table has chains if this fraction of its values are keys.
_MIN_LINK_FRACTION = 0.1
_MAX_LINK_WORDS, _MAX_DETECTED_HOPS = 5, 4

type EntryValues = tuple[tuple[str, str], ...]


def find_links(knowledge: Knowledge) -> set[Hint]:
    """Return the cells whose value is another key, alone or in a shared phrase such as "Team X"."""
    hints_by_phrase: dict[str, list[Hint]] = {}
    for hint in knowledge.hints:
        value = get_value(hint).strip().removesuffix(".")
        if not (hint.key and knowledge.next_hints(hint)):
            continue
        if len(matches := knowledge.index.find(value)) == 1:
            start, end, _ = matches[0]
            phrase = f"{value[:start]}\0{value[end:]}"
            # "Wait 5 minutes" does not name the error 5.
            is_name = any(map(str.isalpha, value[start:end]))
            if phrase == "\0" or (is_name and len(value.split()) <= _MAX_LINK_WORDS):
                hints_by_phrase.setdefault(fold(phrase), []).append(hint)
    shared = (hints for phrase, hints in hints_by_phrase.items() if phrase == "\0" or hints[1:])
    return {hint for hints in shared for hint in hints}


def detect_hops(knowledge: Knowledge) -> int:
    """Return the length of the longest chain, or 1 if only a few values happen to be keys."""
    links = set() if knowledge.rules.legacy else find_links(knowledge)
    if len(links) < _MIN_LINK_FRACTION * sum(bool(hint.key) for hint in knowledge.hints):
        return 1

    def count_hops(first_hint: Hint) -> int:
        hops, seen, frontier = 0, {first_hint}, {first_hint}
        while frontier and hops < _MAX_DETECTED_HOPS:
            frontier = {h for hint in frontier & links for h in knowledge.next_hints(hint)} - seen
            hops, seen = hops + 1, seen | frontier
        return hops

    return max(map(count_hops, links), default=1)


class Column(NamedTuple):
    """An attribute that entries have in common."""

    label: str | None
    """The header or `group`. None for a table of plain keys and values."""
    source_name: str | None
    """Set only where there is no `label`, to tell two such tables apart."""
    hop: int


@dataclass(frozen=True, eq=False)
class Entry:
    """A key with all of its cells."""

    names: tuple[str, ...]
    """The key, and then its aliases."""
    name_by_column: dict[str, str]
    """The names that have a column of their own, where there are several."""
    hints: tuple[Hint, ...]
    chain: tuple[Hint, ...]
    """`hints`, and then the hints that their values lead to."""
    hints_by_column: dict[Column, tuple[Hint, ...]]
    """Of `chain`. A key that is in several rows has several hints in one column."""

    @cached_property
    def schema(self) -> tuple[tuple[Column, int], ...]:
        return tuple((column, len(hints)) for column, hints in self.hints_by_column.items())

    @cached_property
    def values(self) -> EntryValues:
        return tuple((hint.group or "", get_value(hint)) for hint in self.hints)

    @property
    def hop_count(self) -> int:
        return self.chain[-1].hop


class KeyMention(NamedTuple):
    start: int
    end: int
    entry: Entry
    is_doubtful: bool
    """Whether it may be an ordinary word, as `to` is where the table has the code `TO`."""


class EntryIndex:
    def __init__(self, facts: FactSet) -> None:
        self.facts, self.knowledge = facts, facts.knowledge
        cells = facts.get_facts("table")
        cells_by_key: dict[str | None, list[Fact]] = {}
        for cell in cells:
            cells_by_key.setdefault(cell.hint.key, []).append(cell)
        self.entries = list(map(self._build_entry, cells_by_key.values()))
        self.entries_by_values: dict[EntryValues, list[Entry]] = {}
        for entry in self.entries:
            self.entries_by_values.setdefault(entry.values, []).append(entry)
        self._entry_by_fact_id = {h.position: e for e in self.entries for h in e.hints}

        rules = self.knowledge.rules
        values = [(cell.value, get_fact_id(cell.hint)) for cell in cells]
        self._value_index = KeyIndex(values, KeyRules("ignore", legacy=rules.legacy))
        # In a table of codes, only case tells A, IT and MW from "a", "It" and mW. Among longer
        # values, No and OK are words.
        distinct = {value for value, _ in values}
        short = {value for value in distinct if len(value) <= 2}
        self._short_codes = set(filter(is_code, short if 2 * len(short) > len(distinct) else ()))
        other_values = set(map(fold, distinct - self._short_codes))
        self._ordinary_words = set(map(fold, self._short_codes)) - other_values
        # People type codes in lower case too, and an example's answer shows when they have.
        self._caseless_index = self.knowledge.index
        if rules.case == "auto" and not rules.legacy:
            self._caseless_index = KeyIndex(self.knowledge.keys, replace(rules, case="ignore"))

    def _build_entry(self, cells: Sequence[Fact]) -> Entry:
        hints = sorted((c.hint for c in cells), key=lambda h: self.knowledge.group_order[h.group])
        chain = tuple(self.knowledge.follow(hints))
        hints_by_column: dict[Column, tuple[Hint, ...]] = {}
        for hint in chain:
            label = self.knowledge.group_in_file(hint)
            source_name = None if label else self.facts.get_source(get_fact_id(hint)).name
            column = Column(label, source_name, hint.hop)
            hints_by_column[column] = (*hints_by_column.get(column, ()), hint)
        return Entry(
            tuple(dict.fromkeys(name for cell in cells for name in cell.names)),
            {
                c: name
                for cell in cells
                for c, name in zip(cell.name_columns, cell.names, strict=False)
            },
            tuple(hints),
            chain,
            hints_by_column,
        )

    @cached_property
    def brief_values(self) -> dict[Hint, str]:
        """Each cell's value, without the last words that all values of its column share."""
        words_by_group: dict[str | None, dict[Hint, list[str]]] = {}
        for hint in (hint for entry in self.entries for hint in entry.hints):
            words = get_value(hint).removesuffix(".").split() or [get_value(hint)]
            words_by_group.setdefault(hint.group, {})[hint] = words
        values: dict[Hint, str] = {}
        for words_by_hint in words_by_group.values():
            word_lists = words_by_hint.values()
            while len(Counter(w[-1] for w in word_lists)) == 1 and min(map(len, word_lists)) > 1:
                for words in word_lists:
                    words.pop()
            values |= {hint: " ".join(words) for hint, words in words_by_hint.items()}
        if self.knowledge.hops > 1:  # The next hop is inserted after its whole key.
            values |= {hint: get_value(hint) for hint in values if self.knowledge.next_hints(hint)}
        return values

    def find_keys(self, text: str) -> list[KeyMention]:
        mentions = []
        certain = {match[:2]: match.positions for match in self.knowledge.index.find(text)}
        for start, end, fact_ids in self._caseless_index.find(text):
            candidates = [self._entry_by_fact_id[n] for n in certain.get((start, end), fact_ids)]
            spelling = text[start:end]
            exact = next((entry for entry in candidates if spelling in entry.names), None)
            is_word = spelling.isalpha() and len(spelling) <= _MAX_CODE_LENGTH
            is_doubtful = not exact and is_word and spelling.upper() in candidates[0].names
            is_doubtful |= (start, end) not in certain
            mentions.append(KeyMention(start, end, exact or candidates[0], is_doubtful))
        return mentions

    def find_values(self, text: str) -> set[str]:
        """Return the tables' values that `text` holds. All but the short codes are case-folded."""
        spellings = (text[start:end] for start, end, _ in self._value_index.find(text))
        values = {s if s in self._short_codes else fold(s) for s in spellings}
        return values - self._ordinary_words

    def find_value_spans(self, hint: Hint, text: str) -> Sequence[tuple[int, int]]:
        """Return where `text` states the value of `hint`: in its own case, or else in any."""
        spans = [(a, b) for a, b, ids in self._value_index.find(text) if hint.position in ids]
        return [(a, b) for a, b in spans if text[a:b] == get_value(hint)] or spans

    def states_value(self, hint: Hint, text: str) -> bool:
        if get_value(hint) in self._short_codes:
            return get_value(hint) in self.find_values(text)
        return bool(self.find_value_spans(hint, text))


def get_fact_ids(hints: Iterable[Hint]) -> tuple[int, ...]:
    return tuple(hint.position for hint in hints if hint.position is not None)
