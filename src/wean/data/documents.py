"""From a Markdown or text document to its hints."""

import logging
import re
from pathlib import Path
from textwrap import dedent

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from wean.data.knowledge import Hint, Knowledge
from wean.errors import WeanError, format_list
from wean.tables.text import read_text

logger = logging.getLogger(__name__)

ABOUT_THE_FILE = {
    *("title", "subtitle", "name", "description", "summary", "id", "slug", "permalink", "source"),
    *("author", "authors", "owner", "date", "created", "updated", "version", "status", "draft"),
    *("tags", "categories", "keywords", "aliases", "layout", "lang", "language", "license"),
}
"""Fields that describe a file, and are no part of what it says."""

_FRONT_MATTER = re.compile(r"\A---\n((?:(?:[\w-]+:| |- ).*\n)++)---\n")
_LOOSE_FRONT_MATTER = re.compile(r"\A---\n(?!\n)((?:(?:[\w-]+:| |- |#).*\n|\n)++)---\n")
_FIELD = re.compile(r"^([\w-]+):(.*)", re.MULTILINE)
_MIN_NOTE_WORDS = 3
_COMMENT = re.compile(r"<!--(?>.*?-->)", re.DOTALL)
_OTHER_MARKERS = r"[•◦▪‣●○■]|(?:[\u2013\u2014]|\(?[a-z]\))(?=[ \t\xa0])"
_LIST_MARKER = re.compile(rf"\s*(?:[-+*]|\d+[.)]|{_OTHER_MARKERS})\s*")
_BULLET = re.compile(rf"^([ \t]*)(?:{_OTHER_MARKERS})[ \t]*", re.MULTILINE)
LIST_ITEM = re.compile(rf"\s*(?:(?:[-+*]|\d+[.)])\s|{_OTHER_MARKERS})")

_LISTS = ("bullet_list", "ordered_list")
_COLONS = (":", "\uff1a")
_SENTENCE_ENDS = tuple(".!?\u3002\uff01\uff1f\u0964\u061f")
_CLOSERS = "*_`)\"'\u2019\u201d\u00bb "
_POINTS_AHEAD = re.compile(r"\b(the following|as follows|below|these)\b", re.IGNORECASE)


def read_document(path: Path, *, legacy: bool = False) -> Knowledge:
    return parse_document(read_text(path), str(path), legacy=legacy)


def parse_document(text: str, name: str, *, legacy: bool = False) -> Knowledge:
    """A hint for each paragraph, top-level list item and table row, grouped by heading.

    With `legacy`, a lead-in is a hint like any other paragraph, and all front matter is dropped.
    """
    if legacy:
        text = _FRONT_MATTER.sub("", text)
    else:
        text = _part_lead_ins(
            _LOOSE_FRONT_MATTER.sub(lambda top: _extract_note(top[1], name), text)
        )
    lines = [line.rstrip() for line in text.split("\n")]
    # In plain text an indented paragraph is not code, and "[1]: note" is not a link's target.
    parser = MarkdownIt("commonmark").enable("table").disable(["code", "reference", "inline"])
    hints: list[Hint] = []
    headings: list[str] = []
    loose: list[str] = []
    outline: dict[int, SyntaxTreeNode] = {}

    def source(node: SyntaxTreeNode, line_count: int | None = None) -> str:
        start, end = node.map or (0, 0)
        return "\n".join(lines[start:end][:line_count]).strip()

    def margin(node: SyntaxTreeNode) -> int:
        return _margin(lines[(node.map or (0, 0))[0]])

    def add(body: str, lead: str = "", under: tuple[str, ...] = ()) -> None:
        if body:
            group = " > ".join(heading.children[0].content for heading in outline.values())
            above = tuple(map(source, outline.values())) + under
            hints.append(
                Hint(body, group=group or None, position=len(hints), headings=above, lead=lead)
            )

    if not legacy:
        # Word processors write these, and Markdown would take such a list for one paragraph.
        text = _flush_left(_BULLET.sub(r"\1- ", text.replace("\xa0", " ")), parser)
    blocks = SyntaxTreeNode(parser.parse(text)).children
    blocks = [block for block in blocks if not _COMMENT.fullmatch(source(block))]
    lead_in: tuple[str, ...] = ()
    has_lead_ins = False
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block.type == "heading":
            depth = int(block.tag[1])
            outline = {above: node for above, node in outline.items() if above < depth}
            outline[depth] = block
            headings.append(source(block))
            has_lead_ins = False
        elif block.type in _LISTS:
            for item in map(source, block.children):
                body = _LIST_MARKER.sub("", item, count=1)
                add(body, lead=item.removesuffix(body), under=lead_in)
            if following and following.type in _LISTS and margin(following) >= margin(block):
                continue  # Only the marker has changed.
        elif block.type == "table":
            for section in block.children[1:]:
                for row in section.children:
                    add(source(row), under=(*lead_in, source(block, line_count=2)))
        elif (
            block.type == "paragraph"
            and following
            and not legacy
            and _introduces_next_block(source(block), following.type, has_lead_ins)
        ):
            lead_in, has_lead_ins = (source(block),), True
            headings += lead_in
            continue
        elif block.type != "hr":
            add(source(block), lead="\n", under=lead_in)
            if block.type == "paragraph" and _has_colon(source(block)) and not legacy:
                loose.append(repr(source(block)[-40:]))
            if block.type == "fence" and not source(block)[3:].endswith(block.markup):
                logger.warning(f"{name}: a code fence is not closed, so all after it is one hint.")
        lead_in = ()
    if not hints:
        raise WeanError(f"{name} has no paragraphs, list items or table rows to use as hints.")
    shown = {heading for hint in hints for heading in hint.headings}
    if unshown := [repr(heading) for heading in headings if heading not in shown]:
        logger.warning(
            f"{name}: headings with no hint under them are left out: {format_list(unshown)}."
        )
    if loose:
        logger.warning(
            f"{name}: no list follows {format_list(loose)}, so what does may be shown without it. "
            "Make that a list, or join the paragraphs."
        )
    if len(hints) == 1 and "\n" in hints[0].text:
        logger.warning(f"{name} is one paragraph, and so one hint. Put blank lines between hints.")
    return Knowledge(name, hints, ordered=True)


def _flush_left(text: str, parser: MarkdownIt) -> str:
    """In a list with a wide margin, Markdown would take every item for more of the first."""
    lines = text.split("\n")
    for block in SyntaxTreeNode(parser.parse(text)).children:
        start, end = block.map or (0, 0)
        # Another block may be code. Its first line moves, so that it joins no list before it.
        moved = slice(start, end if block.type in _LISTS else start + 1)
        lines[moved] = dedent("\n".join(lines[moved])).split("\n")
    return "\n".join(lines)


def _part_lead_ins(text: str) -> str:
    """Straight after an item, Markdown would take the next list's lead-in for more of that item."""
    lines, in_list, in_fence, margin = text.split("\n"), False, False, 0
    for n, line in enumerate(lines):
        in_fence ^= line.lstrip().startswith(("```", "~~~"))
        if LIST_ITEM.match(line) or not line.strip():
            margin = min(margin, _margin(line)) if in_list else _margin(line)
            in_list = bool(line.strip()) and not in_fence
        elif in_list and not in_fence and _margin(line) <= margin and _has_colon(line):
            lines[n], in_list = "\n" + line, False
    return "\n".join(lines)


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip())


def _has_colon(paragraph: str) -> bool:
    return paragraph.rstrip().rstrip(_CLOSERS).endswith(_COLONS)


def _introduces_next_block(paragraph: str, following: str, after_another: bool) -> bool:
    """Whether the next block cannot be understood without this paragraph."""
    if following not in (*_LISTS, "table"):
        return _has_colon(paragraph) and following in ("fence", "blockquote")
    is_a_sentence = paragraph.rstrip(_CLOSERS).endswith(_SENTENCE_ENDS)
    # Were it dropped, its items would seem to belong to the earlier lead-in.
    return after_another or not is_a_sentence or bool(_POINTS_AHEAD.search(paragraph))


def _extract_note(front_matter: str, name: str) -> str:
    """What is to be kept of the lines between two rules at the top: all or nothing."""
    fields = _FIELD.findall(front_matter)
    unusual = {field: value for field, value in fields if field.lower() not in ABOUT_THE_FILE}
    is_prose = any(len(value.split()) >= _MIN_NOTE_WORDS for value in unusual.values())
    if not fields or (is_prose and len(unusual) == len(fields)):
        return front_matter + "\n"
    if len(fields) == 1 and fields[0][1].strip().endswith(_SENTENCE_ENDS):
        unusual = dict(fields)
    if unusual:
        logger.warning(
            f"{name}: the front matter is left out, with its "
            f"{format_list(list(map(repr, unusual)))}. Move what the model should learn below it."
        )
    return ""
