"""A system prompt that the rows have already, as something to take away."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import regex

from wean.data.example import Example
from wean.data.keys import fold
from wean.data.knowledge import Hint, Knowledge
from wean.errors import format_list

logger = logging.getLogger(__name__)

LOGGED = "system prompt"
"""The id of a hint that comes from the rows' system prompt."""

# A line, or a sentence of it, with the space that follows. "1. " opens a sentence, and ends none.
_PIECE = regex.compile(r"\S.*?(?:(?<!^\s*\d+)[.!?](?=\s)|$)\s*", regex.MULTILINE)
# Of the words of the system prompt, or of the knowledge file.
_REPEATED = 0.5
# Of the words of two sentences.
_NEARLY = 0.6


def get_system_prompt(row: Example) -> str:
    first = row.messages[0]
    return str(first["content"]) if first["role"] in ("system", "developer") else ""


def split_sentences(prompt: str) -> list[str]:
    return list(map(str.strip, _PIECE.findall(prompt)))


def shared_system_prompt(rows: Sequence[Example], min_fraction: float = 0) -> str:
    """Return what most rows' system prompts say, without what differs, such as a date or a name.

    A sentence must also be in `min_fraction` of the rows that have the most common one.
    """
    prompts = Counter(map(get_system_prompt, rows))
    uses: Counter[str] = Counter()
    for prompt, count in prompts.items():
        uses.update(dict.fromkeys(split_sentences(prompt), count))
    min_count = max(len(rows) // 2 + 1, min_fraction * max(uses.values(), default=0))
    shared: Counter[str] = Counter()
    for prompt, count in prompts.items():
        pieces = (piece for piece in _PIECE.findall(prompt) if uses[piece.strip()] >= min_count)
        shared["".join(pieces).strip()] += count
    return max(filter(None, shared), key=shared.__getitem__, default="")


def repeats(rows: Sequence[Example], knowledge: Knowledge) -> bool:
    """Whether the rows' usual system prompt is mostly the knowledge file, or holds most of it."""
    if not (pieces := _PIECE.findall(shared_system_prompt(rows))):
        return False
    filed = _Filed(knowledge)
    repeated = sum(
        len(_words(piece)) for piece in pieces if filed.holds(piece) or filed.supersedes(piece)
    )
    return repeated >= _REPEATED * min(len(_words("".join(pieces))), len(filed.text))


def settle_system_prompt(
    rows: Sequence[Example], knowledge: Knowledge | None, *, wean: bool, warn: bool = True
) -> Sequence[Example]:
    """With `wean`, what the rows share becomes hints. Without, it stays."""
    if wean:
        return remove_system_prompt(rows, knowledge, shared_system_prompt(rows))
    if warn and knowledge and repeats(rows, knowledge):
        logger.warning(
            f"{rows[0].source}: the system prompt repeats {knowledge.name}, and that copy is "
            "never taken away. Give --wean-system to take it away too."
        )
    return rows


def list_new_hints(
    prompt: str, knowledge: Knowledge | None, ignored_sentences: Collection[str] = ()
) -> list[Hint]:
    """Return a hint for each line of the system prompt `prompt` that `knowledge` does not have."""
    filed = _Filed(knowledge)
    pieces = (piece for piece in _PIECE.findall(prompt) if piece.strip() not in ignored_sentences)
    text = "".join(p for p in pieces if not filed.holds(p) and not filed.supersedes(p))
    lines = regex.findall(r"(\n?)^(.*\S)\s*?(?:\n|\Z)", text, regex.MULTILINE)
    return [Hint(line, id=LOGGED, lead=gap) for gap, line in lines]


def remove_system_prompt(
    rows: Sequence[Example], knowledge: Knowledge | None, shared_prompt: str
) -> list[Example]:
    """Return `rows` with the sentences of `shared_prompt` as hints, and not in their messages."""
    filed, extra = _Filed(knowledge), tuple(list_new_hints(shared_prompt, knowledge))
    shared = set(split_sentences(shared_prompt))

    if outdated := [repr(p) for p in sorted(shared) if not filed.holds(p) and filed.supersedes(p)]:
        assert knowledge is not None
        logger.warning(
            f"{rows[0].source}: the system prompt has {format_list(outdated)}, where "
            f"{knowledge.name} has nearly the same. The file's wording is taught, so check the "
            "rows' answers."
        )

    @cache
    def get_remainder(prompt: str) -> str:
        pieces = _PIECE.findall(prompt)
        return "".join(p for p in pieces if p.strip() not in shared and not filed.holds(p)).strip()

    def weaned(row: Example) -> Example:
        row = replace(row, rulebook=(*row.rulebook, *extra))
        if not (prompt := get_system_prompt(row)):
            return row
        messages, searchable = row.messages[1:], row.searchable[1:]
        if rest := get_remainder(prompt):
            first = {**row.messages[0], "content": rest}
            row = replace(row, messages=(first, *messages), searchable=(rest, *searchable))
        else:
            turns = tuple(turn - 1 for turn in row.trained_turns)
            row = replace(row, messages=messages, searchable=searchable, trained_turns=turns)
        if knowledge and knowledge.index:  # A table in the system prompt gave the row every key.
            named = {hint for text in row.searchable for hint in knowledge.matching(text)}
            unnamed = set(knowledge.matching(prompt)) - named
            row = replace(row, own_hints=tuple(h for h in row.own_hints if h not in unnamed))
        return row

    return list(map(weaned, rows))


class _Filed:
    def __init__(self, knowledge: Knowledge | None) -> None:
        self._knowledge = knowledge
        hints = knowledge.hints if knowledge else ()
        headings = dict.fromkeys(heading for hint in hints for heading in hint.headings)
        self.text = _words(" ".join([*(hint.lead + hint.text for hint in hints), *headings]))
        pieces = (piece for hint in hints for piece in _PIECE.findall(" ".join(hint.text.split())))
        self._sentences = [set(_words(piece).split()) for piece in pieces]

    def holds(self, piece: str) -> bool:
        """Whatever its case and markup. An entry of a table may be in any words."""
        if not self._knowledge or not (words := _words(piece)).strip():
            return False
        return words in self.text or any(
            hint.value and _words(str(hint.value)) in words
            for hint in self._knowledge.matching(piece)
        )

    def supersedes(self, piece: str) -> bool:
        """Whether the file has another version of it, as when the logs are older."""
        piece_words = set(_words(piece).split())
        return any(
            len(piece_words & filed) >= _NEARLY * len(piece_words | filed)
            for filed in self._sentences
        )


def _words(text: str) -> str:
    return " " + " ".join(regex.findall(r"[^\W_]+", fold(text))) + " "
