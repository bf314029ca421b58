"""A row as a person reads it: runs of prompt, hint and target."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from wean.data.example import Message
from wean.encoding.layout import HINT_CLOSES, HINT_OPENS, Layout, plain_prompt
from wean.encoding.tokens import Encoder, Tokens

_MARKED = re.compile(f"{HINT_OPENS}(.*?){HINT_CLOSES}", re.DOTALL)


class Passage(NamedTuple):
    kind: Literal["prompt", "hint", "target"]
    text: str


def from_layout(marked: Layout, is_chat: bool) -> list[Passage]:
    """With no model: plain text, or a transcript of a chat."""
    *history, last = messages = marked.messages[: marked.trained_turns[-1] + 1]
    if not is_chat:
        return [*_split(plain_prompt(history)), Passage("target", _get_message_text(last))]
    passages = []
    for turn, message in enumerate(messages):
        passages.append(Passage("prompt", ("\n" if turn else "") + f"{message['role']}: "))
        trained = turn in marked.trained_turns
        passages += (
            [Passage("target", _get_message_text(message))]
            if trained
            else _split(_get_message_text(message))
        )
    return passages


def from_tokens(sequences: Sequence[Tokens], encoder: Encoder, marked: Layout) -> list[Passage]:
    """Decoded from the tokens. The layout only tells which parts of the text are hints."""
    hinted = [_split(m["content"]) for m in marked.messages if HINT_OPENS in m["content"]]
    passages: list[Passage] = []
    for tokens in sequences:
        done = 0
        for start, end in tokens.loss_spans:
            passages += _locate(encoder.decode(tokens.ids[done:start]), hinted)
            passages.append(Passage("target", encoder.decode(tokens.ids[start:end])))
            done = end
    return passages


def _get_message_text(message: Message) -> str:
    calls = [json.dumps(c["function"], ensure_ascii=False) for c in message.get("tool_calls", ())]
    return "\n".join(filter(None, [message["content"], *calls]))


def _split(marked: str) -> list[Passage]:
    parts = enumerate(_MARKED.split(marked))
    return [Passage("hint" if index % 2 else "prompt", text) for index, text in parts if text]


def _locate(text: str, hinted_messages: Sequence[Sequence[Passage]]) -> Iterator[Passage]:
    for message in hinted_messages:
        content = "".join(passage.text for passage in message)
        # A template may trim a message.
        if (found := text.find(content.strip())) >= 0:
            offset, done = found - (len(content) - len(content.lstrip())), 0
            for kind, part in message:
                start, offset = max(offset, done), offset + len(part)
                if kind == "hint":
                    yield Passage("prompt", text[done:start])
                    yield Passage("hint", text[start:offset])
                    done = offset
            text = text[done:]
    yield Passage("prompt", text)
