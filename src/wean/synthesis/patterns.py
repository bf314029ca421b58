"""A user's example as a pattern, with slots where its keys and values stand."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from wean.data.example import Example, is_text_only
from wean.data.facts import get_value
from wean.data.keys import fold
from wean.data.knowledge import Hint
from wean.data.terms import extract_terms
from wean.synthesis.entries import Column, Entry, EntryIndex, EntryValues, KeyMention

# In a smaller fraction of the examples than this, a key or a value is in an answer by chance.
CHANCE_FRACTION = 0.1
_MAX_NEUTRAL_WORDS = 8
# These only lead up to a value. Any other word may be advice or a judgement, such as "harmless".
_LINKING_WORD = re.compile(
    "a|an|the|it|its|that|this|they|s|is|are|was|were|be|has|have|means?|meaning|stands|refers"
    "|indicates|signals|shows|says|because|and|for|to|in|of|as|at|by|from|on|code|error|value|answer"
)

type Remarks = tuple[str, ...]
"""The words of an answer that may be true of its own keys only."""


class Slot(NamedTuple):
    turn: int
    start: int
    end: int
    entry_index: int
    """Among the pattern's entries."""
    column: Column | None = None
    """The column whose value stands here. None where a name of the entry does."""
    hint_index: int = 0
    """Among the entry's hints in `column`."""
    name_index: int | None = None
    """Among the entry's names, where an answer uses another name than its question."""

    def get_hint(self, entries: Sequence[Entry]) -> Hint:
        assert self.column is not None
        return entries[self.entry_index].hints_by_column[self.column][self.hint_index]


@dataclass(frozen=True, eq=False)
class Pattern:
    example: Example
    entries: tuple[Entry, ...] = ()
    """In the order in which the prompt names them. With none, the example is never varied."""
    slots: tuple[Slot, ...] = ()
    uses_column_wording: bool = False
    """Whether another key is answered in its column's wording, and not in this example's."""

    @cached_property
    def value_slots(self) -> list[Slot]:
        return [slot for slot in self.slots if slot.column]

    @cached_property
    def is_lookup(self) -> bool:
        """Whether the answer states a value of every key, so that any key can be substituted."""
        stated = {slot.entry_index for slot in self.value_slots}
        return bool(self.entries) and len(stated) == len(self.entries)

    @cached_property
    def is_chained(self) -> bool:
        return any(hint.hop > 1 for hint in self.get_stated_hints())

    @cached_property
    def breaks_a_tie(self) -> bool:
        """Whether the answer names a key, where only their order may tell two keys apart."""
        has_tie = len(set(self.entry_values)) < len(self.entries)
        return has_tie and any(map(self.is_echo, self.slots))

    @cached_property
    def question_frame(self) -> str:
        """The prompt without its keys."""
        texts = self.render_turns(lambda slot: "\0")
        return fold("\n".join(texts[: self.example.trained_turns[-1]]))

    @cached_property
    def answer_frame(self) -> str:
        """The answers, with a private-use character for each key and value."""
        return self.render_answers(lambda s: f"{chr(0xE000 + s.entry_index)}{chr(not s.column)}")

    @cached_property
    def outcome(self) -> str:
        """The answers, with an entry's values wherever they name its key."""
        return self.render_answers(lambda slot: repr(self.entries[slot.entry_index].values))

    @cached_property
    def remarks(self) -> Remarks:
        columns = (slot.column for slot in self.value_slots if slot.column)
        return find_remarks(self.answer_frame, self.question_frame, columns)

    @cached_property
    def describes_entry(self) -> bool:
        """Whether a remark repeats a word of an entry's names or values, as in "This kettle"."""
        texts = (text for e in self.entries for text in (*e.names, *(v for _, v in e.values)))
        return not extract_terms(" ".join(self.remarks)).isdisjoint(extract_terms(" ".join(texts)))

    @property
    def entry_values(self) -> tuple[EntryValues, ...]:
        return tuple(entry.values for entry in self.entries)

    def is_echo(self, slot: Slot) -> bool:
        """Whether `slot` is a key in an answer."""
        return not slot.column and slot.turn in self.example.trained_turns

    def get_stated_hints(self, entries: Sequence[Entry] = ()) -> tuple[Hint, ...]:
        """Return the hints whose values the answers state, with `entries` or with its own."""
        hints = (slot.get_hint(entries or self.entries) for slot in self.value_slots)
        return tuple(dict.fromkeys(hints))

    def get_signature(self, entry_index: int) -> tuple[int, frozenset[tuple[Column, int]]]:
        """Return the hop count and the part of `Entry.schema` that a substitute must have."""
        entry = self.entries[entry_index]
        columns = {slot.column for slot in self.value_slots if slot.entry_index == entry_index}
        return entry.hop_count, frozenset(part for part in entry.schema if part[0] in columns)

    def get_slot_text(self, slot: Slot) -> str:
        return str(self.example.messages[slot.turn]["content"][slot.start : slot.end])

    def render_turns(self, render: Callable[[Slot], str], texts: Sequence[str] = ()) -> list[str]:
        """Return `texts`, or each message's content, with every slot replaced by `render(slot)`."""
        rendered = list(texts or (message["content"] for message in self.example.messages))
        for slot in sorted(self.slots, key=lambda slot: (slot.turn, slot.start), reverse=True):
            text = rendered[slot.turn]
            rendered[slot.turn] = text[: slot.start] + render(slot) + text[slot.end :]
        return rendered

    def render_answers(self, render: Callable[[Slot], str]) -> str:
        texts = self.render_turns(render)
        return "\n".join(texts[turn].strip() for turn in self.example.trained_turns)


def find_remarks(answer_frame: str, question_frame: str, columns: Iterable[Column]) -> Remarks:
    """A word that names what was asked is no remark. "It is, because" has one: "is,"."""
    question_words = set(re.findall(r"\w+", question_frame))
    column_words = {w for c in columns for w in re.findall(r"[^\W_]+", fold(c.label or ""))}
    return tuple(
        word
        for previous, word in pairwise(["", *re.findall(r"\w+,?", fold(answer_frame))])
        if not _LINKING_WORD.fullmatch(word)
        and not (previous in ("the", "its") and word in question_words)
        and not (previous in ("the", "its", "a", "an", *column_words) and word in column_words)
    )


def is_neutral(answer_frame: str, remarks: Remarks, entry_count: int = 1) -> bool:
    word_count = len(re.findall(r"\w+", answer_frame))
    return word_count <= _MAX_NEUTRAL_WORDS // entry_count**2 and not remarks


def find_patterns(examples: Sequence[Example], index: EntryIndex) -> list[Pattern]:
    """Return a pattern for each example. What only a few examples show is treated as chance."""
    patterns = [_find_slots(example, index) for example in examples]
    # Hints that were selected for a row, and that its question does not name, may be its answer.
    has_oracle_hints = any(p.example.oracle and _has_unnamed_hints(p) for p in patterns)
    answered = [pattern for pattern in patterns if pattern.example.is_answered]
    lookups = [pattern for pattern in answered if pattern.is_lookup]
    question_counts = Counter(pattern.question_frame for pattern in answered)
    lookup_counts = Counter(pattern.question_frame for pattern in lookups)
    pair_counts = Counter((p.question_frame, p.answer_frame) for p in answered)
    echo_count = sum(any(map(pattern.is_echo, pattern.slots)) for pattern in answered)
    uses = {(p.answer_frame, tuple(map(get_value, p.get_stated_hints()))) for p in lookups}
    value_counts = Counter(answer_frame for answer_frame, _ in uses)
    contested = _find_contested_remarks(lookups)

    def fits_any_value(pattern: Pattern) -> bool:
        """Other examples show that the words around the values do, or there are hardly any."""
        is_attested = value_counts[pattern.answer_frame] > 1 and not pattern.describes_entry
        neutral = is_neutral(pattern.answer_frame, pattern.remarks, len(pattern.entries))
        if len(pattern.entries) == 1:
            is_contested = (pattern.question_frame, pattern.remarks) in contested
            return (is_attested and not is_contested) or neutral
        pair_count = pair_counts[pattern.question_frame, pattern.answer_frame]
        return pair_count == question_counts[pattern.question_frame] and (is_attested or neutral)

    def keep_safe_slots(pattern: Pattern) -> Pattern:
        frame = pattern.question_frame
        is_usual = 2 * lookup_counts[frame] > question_counts[frame]
        if pattern.is_lookup and is_usual and len(lookups) >= CHANCE_FRACTION * len(answered):
            can_reword = _can_reword(pattern)
            # Several examples show that this question has a wording of its own.
            has_own_wording = pair_counts[frame, pattern.answer_frame] > 1
            turns = [slot.turn for slot in pattern.value_slots]
            has_own_wording |= len(set(turns)) < len(turns)
            if fits_any_value(pattern) and (has_own_wording or not can_reword):
                return pattern
            if can_reword:
                return replace(pattern, uses_column_wording=True)
        if has_oracle_hints and pattern.example.oracle:
            return Pattern(pattern.example)
        key_slots = [slot for slot in pattern.slots if not slot.column]
        if echo_count < CHANCE_FRACTION * len(answered):
            key_slots = [slot for slot in key_slots if not pattern.is_echo(slot)]
        return replace(pattern, slots=tuple(key_slots))

    return list(map(keep_safe_slots, patterns))


def _find_slots(example: Example, index: EntryIndex) -> Pattern:
    messages, texts = example.messages[: example.trained_turns[-1] + 1], example.searchable
    if not all(map(is_text_only, messages)):  # A key may be in a tool call, or in reasoning.
        return Pattern(example)
    answer_turns = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    # A key in a system prompt is more often an illustration than the subject.
    question_turns = [n for n, m in enumerate(messages) if m["role"] in ("user", "tool")]
    searched_turns = sorted(question_turns + answer_turns)
    mentions = [(turn, m) for turn in searched_turns for m in index.find_keys(texts[turn])]
    certain_entries = {mention.entry for _, mention in mentions if not mention.is_doubtful}

    def is_key(mention: KeyMention) -> bool:
        pairs = ((hint, texts[turn]) for hint in mention.entry.chain for turn in answer_turns)
        return not mention.is_doubtful or (
            mention.entry not in certain_entries and any(index.find_value_spans(*p) for p in pairs)
        )

    def is_needed(mention: KeyMention) -> bool:
        was_missed = mention.is_doubtful and not example.oracle
        return was_missed or not set(mention.entry.hints).isdisjoint(example.own_hints)

    mentions = [(turn, mention) for turn, mention in mentions if is_key(mention)]
    asked = [(turn, m) for turn, m in mentions if turn in question_turns and is_needed(m)]
    entries = tuple(dict.fromkeys(mention.entry for _, mention in asked))
    asked_names = {fold(texts[turn][mention.start : mention.end]) for turn, mention in asked}

    def build_key_slot(turn: int, mention: KeyMention) -> Slot:
        name = fold(texts[turn][mention.start : mention.end])
        names = list(map(fold, mention.entry.names))
        spellings = {
            fold(texts[n][m.start : m.end])
            for n, m in mentions
            if (n, m.entry) == (turn, mention.entry)
        }
        is_echo = name in asked_names and len(spellings) == 1
        name_index = names.index(name) if name in names and not is_echo else None
        return Slot(turn, *mention[:2], entries.index(mention.entry), name_index=name_index)

    def find_value_slots(turns: Sequence[int]) -> list[Slot]:
        slots = (
            Slot(turn, start, end, entry_index, column, hint_index)
            for turn in turns
            for entry_index, entry in enumerate(entries)
            for column, hints in entry.hints_by_column.items()
            for hint_index, hint in enumerate(hints)
            for start, end in index.find_value_spans(hint, texts[turn])
        )
        # In "the Aurora Kettle", "Kettle" is a part of the name, and not the category.
        return [slot for slot in slots if not any(_contains(key, slot) for key in key_slots)]

    key_slots = [build_key_slot(turn, m) for turn, m in mentions if m.entry in entries]
    value_slots = find_value_slots(answer_turns)
    # "Is it red?" has another answer for another value, and two equal values cannot be told apart.
    is_asked = any(not _overlaps(slot, key_slots) for slot in find_value_slots(question_turns))
    if is_asked or len({slot[:3] for slot in value_slots}) < len(value_slots):
        value_slots = []
    key_slots = [slot for slot in key_slots if not _overlaps(slot, value_slots)]
    return Pattern(example, entries, (*value_slots, *key_slots))


def _find_contested_remarks(lookups: Sequence[Pattern]) -> set[tuple[str, Remarks]]:
    """Return the pairs of a question frame and remarks in which the value may decide the remarks.

    That is so if the question often gets other remarks, and those never go with the same values.
    """
    values_by_remarks: dict[Remarks, set[object]] = defaultdict(set)
    counts_by_question: dict[str, Counter[Remarks]] = defaultdict(Counter)
    for pattern in lookups:
        values_by_remarks[pattern.remarks].add(pattern.entry_values)
        counts_by_question[pattern.question_frame][pattern.remarks] += 1

    def has_rivals(remarks: Remarks, counts: Counter[Remarks], limit: float) -> bool:
        values = values_by_remarks[remarks]
        rivals = (n for other, n in counts.items() if values_by_remarks[other].isdisjoint(values))
        return any(total > limit for total in accumulate(rivals))

    limits = {q: CHANCE_FRACTION * counts.total() for q, counts in counts_by_question.items()}
    return {
        (question, remarks)
        for question, counts in counts_by_question.items()
        for remarks in counts
        if remarks and has_rivals(remarks, counts, limits[question])
    }


def _can_reword(pattern: Pattern) -> bool:
    """Whether the pattern has one key, and every answer since it was named states a value."""
    if len(pattern.entries) != 1:
        return False
    first_turn = min(slot.turn for slot in pattern.slots)
    answer_turns = {turn for turn in pattern.example.trained_turns if turn >= first_turn}
    return answer_turns <= {slot.turn for slot in pattern.value_slots}


def _overlaps(slot: Slot, others: Sequence[Slot]) -> bool:
    return any(o.turn == slot.turn and o.start < slot.end and slot.start < o.end for o in others)


def _contains(outer: Slot, inner: Slot) -> bool:
    is_inside = outer.turn == inner.turn and outer.start <= inner.start and inner.end <= outer.end
    return is_inside and outer[:3] != inner[:3]


def _has_unnamed_hints(pattern: Pattern) -> bool:
    named_hints = {hint for entry in pattern.entries for hint in entry.chain}
    return not named_hints.issuperset(pattern.example.own_hints)
