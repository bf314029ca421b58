"""Placing hints and a system prompt in a conversation. With no hints, no trace of them is left."""

from collections.abc import Sequence
from dataclasses import dataclass

from wean.data.example import Example, Message
from wean.data.knowledge import Hint, Knowledge
from wean.settings import PromptSettings

GAP = "\n\n"
# Noncharacters, which Unicode keeps for a program's own use.
HINT_OPENS, HINT_CLOSES, ROW_OPENS = "\ufdd1", "\ufdd2", "\ufdd3"


@dataclass(frozen=True)
class Layout:
    messages: Sequence[Message]
    trained_turns: list[int]


def lay_out(
    example: Example,
    hints: Sequence[Hint],
    settings: PromptSettings,
    *,
    marked: bool = False,
    opening: str = "",
) -> Layout:
    """With `marked`, the text of hints lies between HINT_OPENS and HINT_CLOSES.

    `opening` goes just before the row's first question.
    """
    opens, closes = (HINT_OPENS, HINT_CLOSES) if marked else ("", "")
    messages = [dict(message) for message in example.messages]
    if settings.placement == "inline":
        inline, hints = _beside_keys(example, hints)
        for (turn, offset), wording in sorted(inline.items(), reverse=True):
            text = messages[turn]["content"]
            messages[turn]["content"] = text[:offset] + opens + wording + closes + text[offset:]

    question = next(message for message in messages if message["role"] == "user")
    question["content"] = opening + question["content"]
    block = opens + write_block(hints) + closes if hints else ""
    if settings.placement != "system":
        question["content"], block = join(block, question["content"]), ""

    if settings.system or block:
        if messages[0]["role"] not in ("system", "developer"):
            messages.insert(0, {"role": "system", "content": ""})
        messages[0]["content"] = join(settings.system or "", messages[0]["content"], block)
    added = len(messages) - len(example.messages)
    return Layout(messages, [turn + added for turn in example.trained_turns])


def stands_inline(example: Example, hint: Hint, settings: PromptSettings) -> bool:
    return settings.placement == "inline" and not _beside_keys(example, [hint])[1]


def join(*paragraphs: str) -> str:
    return GAP.join(paragraph for paragraph in paragraphs if paragraph)


def write_block(hints: Sequence[Hint]) -> str:
    """A hint a line. A document's hints keep their markers, and the headings above them."""
    lines = []
    above: tuple[str, ...] = ()
    for hint in hints:
        for depth, heading in enumerate(hint.headings, 1):
            if above[:depth] != hint.headings[:depth]:
                lines.append("\n" + heading)
        lines.append(hint.lead + hint.text)
        above = hint.headings
    return "\n".join(lines).lstrip("\n")


def _beside_keys(
    example: Example, hints: Sequence[Hint]
) -> tuple[dict[tuple[int, int], str], list[Hint]]:
    """The text to insert at each (turn, offset), and the hints whose key no user turn holds."""
    spans: dict[int | None, tuple[int, int]] = {}
    for turn, message in enumerate(example.messages[: example.trained_turns[-1]]):
        if hints and example.knowledge and example.knowledge.index and message["role"] == "user":
            for match in example.knowledge.index.find(example.searchable[turn]):
                for position in match.positions:
                    spans.setdefault(position, (turn, match.end))
    placed = [hint for hint in hints if hint.inline and hint.position in spans]
    rest = [hint for hint in hints if not (hint.inline and hint.position in spans)]
    inline: dict[tuple[int, int], str] = {}
    for hint in placed:
        span = spans[hint.position]
        inline[span] = inline.get(span, "") + _with_chain(hint, rest, example.knowledge)
    return inline, rest


def _with_chain(hint: Hint, rest: list[Hint], knowledge: Knowledge | None) -> str:
    """Its inline wording, as in " (Bob (Oslo))". The next hop's hints are taken out of `rest`."""
    text = hint.inline or ""
    if not knowledge or knowledge.hops == 1:
        return text
    pieces, done = [], 0
    for _, end, positions in knowledge.index.find(text):
        following = [
            h for h in rest if h.inline and h.hop == hint.hop + 1 and h.position in positions
        ]
        rest[:] = [other for other in rest if other not in following]
        pieces += [text[done:end], *(_with_chain(other, rest, knowledge) for other in following)]
        done = end
    return "".join([*pieces, text[done:]])


def plain_prompt(history: Sequence[Message]) -> str:
    return join(*(message["content"] for message in history))
