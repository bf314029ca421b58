"""Cutting a document's hints into pieces of about a sentence, which can each be read alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from wean.data.documents import LIST_ITEM
from wean.data.knowledge import Hint
from wean.data.terms import WORD, extract_terms

SENTENCE_END = regex.compile(
    r"(?<=[.!?][\"')\]*]*)(?<!\b(?:e\.g|i\.e|vs|\p{Lu}\p{Ll}?)\.)\s+(?=[^\p{Ll}\s])"
    r"|(?<=[\u3002\uff01\uff1f])"
)
_INNER_ITEM = regex.compile(rf"\n{LIST_ITEM.pattern}\s*")
_RULED = regex.compile(r"\s*(?:([-=_*~])\1{2,}\s*)?")
_PUNCTUATED = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}][*_\"')]*\Z")
_CAPITALISED = regex.compile(r"\W*\p{Lu}")
_HEADING = regex.compile(r"\A#|\n\s*[=-]+\Z")
_TABLE_HEAD = regex.compile(r"\n[-:| \t]*\|[-:| \t]*\Z")
_CELL_EDGE = regex.compile(r"(?<!\\)\|")
_MIN_WORDS, _MAX_WORDS = 4, 45
# A line was broken on purpose if, with the next word, it would fill less of its paragraph's width.
_FULL_LINE_FRACTION, _MAX_LINE_WIDTH = 0.85, 80


def split_passages(hints: Sequence[Hint]) -> Iterator[tuple[str, Hint, str]]:
    """Each piece's text, its hint, and the lead-in that it shares with others.

    An item is read with its lead-in, since "Never do these:" turns its sense around.
    """
    introduced = set()
    for hint in hints:
        above = [line for line in hint.headings if not _HEADING.search(line)]
        head = above.pop().partition("\n")[0] if above and _TABLE_HEAD.search(above[-1]) else ""
        _, introduction = _split_items(above[-1] if above else "")
        *before, lead_in = _split_sentences(introduction) or [""]
        if before and hint.headings not in introduced:
            introduced.add(hint.headings)
            yield from ((text, hint, "") for text in before)
        if head:
            names, cells = (_CELL_EDGE.split(line.strip("|")) for line in (head, hint.text))
            pairs = zip(map(str.strip, names), map(str.strip, cells), strict=False)
            text = "; ".join(f"{name}: {cell}" for name, cell in pairs if cell)
            yield text, hint, head
        elif hint.text.startswith(("```", "~~~")):
            yield f"{lead_in}\n{hint.text}".strip(), hint, lead_in
        else:
            inner, items = _split_items(hint.text)
            for number, text in enumerate(_split_sentences(items) or [hint.text]):
                shown = replace(hint, text=text, lead="" if number else hint.lead)
                outer = "" if number else lead_in
                shared = f"{outer} {inner}" if text.startswith(inner) else outer
                yield _join_title(outer, text), shown, shared


def _split_items(text: str) -> tuple[str, list[str]]:
    """The lead-in of a list within the text, and the text's parts, with it before each item."""
    first, *items = map(_reflow_lines, _INNER_ITEM.split(text))
    if not (items and first.endswith(":")):
        return "", [first, *items]
    *earlier, lead_in = SENTENCE_END.split(first)
    return lead_in, [" ".join(earlier), *(f"{lead_in} {item}" for item in items)]


def _reflow_lines(text: str) -> str:
    """On one line. Plain text marks a title only by ending its line early."""
    lines = [" ".join(line.split()) for line in text.split("\n") if not _RULED.fullmatch(line)]
    if len(lines) > 1 and extract_terms(lines[0].split()[-1]):
        filled = len(lines[0]) + len(lines[1].split()[0])
        if filled < _FULL_LINE_FRACTION * min(max(map(len, lines)), _MAX_LINE_WIDTH):
            return _join_title(lines[0], " ".join(lines[1:]))
    return " ".join(lines)


def _join_title(title: str, text: str) -> str:
    """With a colon, where two sentences would otherwise run together."""
    runs_on = title and not _PUNCTUATED.search(title) and _CAPITALISED.match(text)
    return f"{title}{':' if runs_on else ''} {text}".strip()


def _split_sentences(items: Sequence[str]) -> list[str]:
    """A few words go with the sentence that follows, and a long one is cut at its semicolons."""
    pieces = []
    for item in items:
        for sentence in SENTENCE_END.split(" ".join(item.split())):
            is_long = len(WORD.findall(sentence)) > _MAX_WORDS
            pieces += regex.split(r"(?<=;) ", sentence) if is_long else [sentence]
    sentences: list[str] = []
    for piece in filter(None, pieces):
        if sentences and (
            len(WORD.findall(last := sentences[-1])) < _MIN_WORDS
            or (last.count("(") > last.count(")") and piece.count(")") > piece.count("("))
        ):
            piece = f"{sentences.pop()} {piece}"
        sentences.append(piece)
    return sentences
