"""A document's passages: which one a question is on, and how much of a reply they support."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import regex

from wean.data.knowledge import Hint
from wean.data.sentences import SENTENCE_END, split_passages
from wean.data.terms import extract_terms, filter_numbers, states_fact

# A sentence may have this many words that the document lacks, and still only reword it.
_MAX_NEW_WORDS, _MAX_NEW_WORD_FRACTION = 2, 1 / 3


@dataclass(frozen=True, eq=False)
class Passage:
    text: str
    hint: Hint
    """As the teacher is shown it where the document is too long to show whole."""
    lead_in: str = ""
    """The words that it shares with the rest of its list or table."""

    @cached_property
    def title(self) -> str:
        return (self.hint.group or "").rpartition(" > ")[2]

    @cached_property
    def terms(self) -> frozenset[str]:
        return extract_terms(f"{self.title} {self.text}")

    def is_stated_in(self, reply: str, question: str) -> bool:
        """A reply with words from elsewhere may be another item, so its lead-in is not enough."""
        has_foreign_words = not extract_terms(reply) <= self.terms | extract_terms(question)
        asked = {question, f"{self.lead_in} {question}" if has_foreign_words else question}
        return all(states_fact(reply, self.text, one) for one in asked)

    def get_supported_prefix(self, reply: str, question: str) -> str:
        """The reply's first sentences, as far as they have no word from elsewhere."""
        allowed, end = self.terms | extract_terms(question), 0
        for mark in regex.finditer(r"[.!?\u3002][\"')]*(?=\s|\Z)", reply):
            if not extract_terms(reply[: mark.end()]) <= allowed:
                break
            end = mark.end()
            if self.is_stated_in(reply[:end], question):
                return reply[:end]
        return ""


class Passages(Sequence[Passage]):
    def __init__(self, hints: Sequence[Hint]) -> None:
        self.hints = tuple(hints)
        self._passages = [Passage(*piece) for piece in split_passages(hints)]
        self._passages_by_term: dict[str, list[Passage]] = {}
        for passage in self._passages:
            for term in passage.terms:
                self._passages_by_term.setdefault(term, []).append(passage)

    def __len__(self) -> int:
        return len(self._passages)

    def __getitem__(self, index: int) -> Passage:  # type: ignore[override]
        return self._passages[index]

    def find_nearest(self, question: str) -> list[Passage]:
        """Those that share the most and the rarest words with it: several in a tie, or none."""
        scores: Counter[Passage] = Counter()
        for term in sorted(extract_terms(question)):
            for passage in (passages := self._passages_by_term.get(term, [])):
                scores[passage] += round(1000 * math.log(1 + len(self) / len(passages)))
        best = max(scores.values(), default=0)
        return [passage for passage, score in scores.items() if score == best]

    def is_about(self, question: str, passage: Passage) -> bool:
        asked = extract_terms(question)
        shares_enough = 3 * len(asked & passage.terms) > len(asked)
        return shares_enough and self.find_nearest(question) == [passage]

    def drop_inventions(self, reply: str, question: str, *, allows_any_words: bool) -> str:
        """The reply, up to its first sentence with a number or many words from elsewhere."""
        asked, kept = extract_terms(question), 0
        # From a number of the question's own, the answer may be worked out.
        allows_new_numbers = bool(filter_numbers(asked - self._terms))
        for end in (*(gap.start() for gap in SENTENCE_END.finditer(reply)), len(reply)):
            reply_terms = extract_terms(reply[kept:end])
            new = reply_terms - asked - self._terms
            has_foreign_words = len(new) > max(
                _MAX_NEW_WORDS, _MAX_NEW_WORD_FRACTION * len(reply_terms)
            )
            if (filter_numbers(new) and not allows_new_numbers) or (
                has_foreign_words and not allows_any_words
            ):
                break
            kept = end
        return reply[:kept]

    @cached_property
    def _terms(self) -> frozenset[str]:
        parts = (part for hint in self.hints for part in (*hint.headings, hint.lead, hint.text))
        return extract_terms(" ".join(parts))

    def split_into_parts(
        self, fits: Callable[[Sequence[Hint]], bool]
    ) -> dict[Passage, tuple[Hint, ...]]:
        """What is shown with each passage: the document, or else as many neighbours as fit."""
        if fits(self.hints):
            return dict.fromkeys(self, self.hints)
        parts: dict[Passage, tuple[Hint, ...]] = {}
        rest = self._passages
        while rest:
            hints = [passage.hint for passage in rest]
            count = bisect_right(range(1, len(rest)), False, key=lambda n: not fits(hints[: n + 1]))
            parts |= dict.fromkeys(rest[: count + 1], tuple(hints[: count + 1]))
            rest = rest[count + 1 :]
        return parts
