"""The encoder for text, plain or through a chat template.

Each trained turn is the prompt that inference would use, the reply and a stop token.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Self

from wean.data.example import Example, Message
from wean.data.knowledge import Hint
from wean.encoding.formats import ChatFormat, PlainFormat, Reply
from wean.encoding.layout import ROW_OPENS, lay_out
from wean.encoding.template import Options
from wean.encoding.tokenizer import Vocabulary
from wean.encoding.tokens import Origin, Tokens, find_origins
from wean.errors import WeanError
from wean.settings import PromptSettings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Up to here, it is quickest to write each turn's whole prompt.
_FEW_TURNS = 3


class TextEncoder:
    _locates = False

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings, *, has_chats: bool
    ) -> None:
        self._settings = settings
        self.is_chat = settings.prompt_format == "chat" or (
            settings.prompt_format == "auto" and (has_chats or bool(tokenizer.chat_template))
        )
        self._format = ChatFormat(tokenizer) if self.is_chat else PlainFormat(tokenizer)
        self._vocabulary = Vocabulary(tokenizer, self._format.stops)
        # A chat template writes its own BOS.
        self._start_ids = [] if self.is_chat else self._vocabulary.start_ids
        self._token_ids = tokenizer.get_vocab()
        self.stop_ids = [self._token_ids[stop] for stop in self._format.stops]

    def locating(self) -> Self:
        """A copy whose tokens know their origins, which takes twice as long."""
        twin = copy.copy(self)
        twin._locates = True
        return twin

    def __call__(self, example: Example, hints: Sequence[Hint], progress: float) -> list[Tokens]:
        if example.is_chat and not self.is_chat:
            raise WeanError("it is a chat, which --prompt-format plain cannot write.")
        layout = lay_out(example, hints, self._settings)
        given = {**example.template_options, "tools": example.tools or None}
        messages, options = self._vocabulary.escape(self._format.prepare(layout, given))
        *earlier, last = turns = layout.trained_turns
        prompt, tokens = self._turn(messages, last, options, example.is_answered)

        # From the last turn back. Those that a later sequence holds unchanged are trained there.
        sequences = [(last, prompt, tokens)]
        if len(turns) > _FEW_TURNS and (
            spans := self._find_spans(tokens, messages, turns, options)
        ):
            sequences = [(last, prompt, replace(tokens, loss_spans=[*spans, *tokens.loss_spans]))]
            earlier = []
        for turn in reversed(earlier):
            prompt, tokens = self._turn(messages, turn, options, True)
            later_turn, later_prompt, later = sequences[-1]
            if _precedes(tokens, later):
                spans = [*tokens.loss_spans, *later.loss_spans]
                sequences[-1] = (later_turn, later_prompt, replace(later, loss_spans=spans))
            else:
                sequences.append((turn, prompt, tokens))
        if not self._locates:
            return [tokens for _, _, tokens in reversed(sequences)]
        marked = lay_out(example, hints, self._settings, marked=True, opening=ROW_OPENS)
        with_marks, _ = self._format.prepare(marked, given)
        return [
            self._located(tokens, prompt, with_marks[:turn], options)
            for turn, prompt, tokens in reversed(sequences)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return self._vocabulary.decode(ids)

    def extract_answer(self, reply: Sequence[int]) -> str:
        return self._format.extract_answer(self.decode(reply))

    def _turn(
        self, messages: Sequence[Message], turn: int, options: Options, answered: bool
    ) -> tuple[str, Tokens]:
        asked = messages[:turn]
        prompt, reply = self._format.turn(asked, messages[turn] if answered else None, options)
        prompt_ids = self._start_ids + self._vocabulary.encode(prompt)
        ids = prompt_ids + (self._reply_ids(reply) if reply else [])
        return prompt, Tokens(ids, [(len(prompt_ids), len(ids))] * answered, answered=answered)

    def _reply_ids(self, reply: Reply) -> list[int]:
        # The reply is tokenised apart, as at inference: no token spans the boundary.
        if not (ids := self._vocabulary.encode(reply.text, continues=True)):
            raise WeanError("the tokenizer makes no token of the completion.")
        return [*ids, self._token_ids[reply.stop]]

    def _find_spans(
        self, last: Tokens, messages: Sequence[Message], turns: Sequence[int], options: Options
    ) -> list[tuple[int, int]] | None:
        """Where the earlier replies lie in the last prompt, unless the template rewrites the past.

        Writing each turn's whole prompt would take quadratic time. So the template sees only the
        chat's opening and two neighbouring replies, and the pieces must add up to the last prompt.
        """
        opening = messages[: [message["role"] for message in messages].index("user") + 1]
        _, first = self._turn(messages, turns[0], options, True)
        ids, spans = list(first.ids), list(first.loss_spans)
        with suppress(WeanError):  # The template may refuse such an excerpt.
            for previous, turn in pairwise(turns):
                start, before = self._format.turn(opening, messages[previous], options)
                reply = messages[turn] if turn != turns[-1] else None
                near = [*opening, *messages[previous:turn]]
                prompt, written = self._format.turn(near, reply, options)
                if not (before and prompt.startswith(start + before.text + before.stop)):
                    return None
                ids += self._vocabulary.encode(prompt[len(start + before.text) :])[1:]
                if written:
                    reply_ids = self._reply_ids(written)
                    spans.append((len(ids), len(ids) + len(reply_ids)))
                    ids += reply_ids
            return spans if ids == last.last_prompt else None
        return None

    def _located(
        self, tokens: Tokens, prompt: str, marked: Sequence[Message], options: Options
    ) -> Tokens:
        if not (ends := self._vocabulary.ends(prompt)):
            return tokens
        found = find_origins(prompt, ends, self._format.prompt(marked, options))
        origins = [*[None] * len(self._start_ids), *found]
        offset = max((origin.offset for origin in found if origin), default=0)
        origins += [Origin(offset + 1 + n) for n in range(len(tokens.ids) - len(origins))]
        return replace(tokens, origins=origins)


def _precedes(first: Tokens, later: Tokens) -> bool:
    end = later.loss_spans[0][0] if later.loss_spans else len(later.ids)
    return len(first.ids) <= end and later.ids[: len(first.ids)] == first.ids
