"""A turn as text: the prompt that inference would use, and what the model is to write after it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from wean.data.example import Message
from wean.encoding.layout import Layout, plain_prompt
from wean.encoding.template import ANSWER, CALL, MARK, QUESTION, ChatTemplate, Options
from wean.encoding.tokens import common_length
from wean.errors import WeanError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

THINK_OPENS, THINK_CLOSES = "<think>", "</think>"

_REASONING = "reasoning_content"
_SPELLINGS = (_REASONING, "thinking", "reasoning")
_SWITCHES = ("enable_thinking", "thinking")
_THOUGHT = "wean_thought"
_LAST_TAG = re.compile(r"[<\[][^<\[]*$")
_RESULT: Message = {"role": "tool", "content": "?", "tool_call_id": "123456789"}


class Reply(NamedTuple):
    text: str
    stop: str


class PlainFormat:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.stops = [_end_of_text(tokenizer)]

    def prepare(self, layout: Layout, options: Options) -> tuple[Sequence[Message], Options]:
        return layout.messages, options

    def prompt(self, history: Sequence[Message], options: Options) -> str:
        return plain_prompt(history)

    def turn(
        self, history: Sequence[Message], turn: Message | None, options: Options
    ) -> tuple[str, Reply | None]:
        return plain_prompt(history), Reply(turn["content"], self.stops[0]) if turn else None

    def extract_answer(self, reply: str) -> str:
        return reply


class ChatFormat:
    """The prompt is the template's generation prompt, and the reply is what it writes after that.

    Some templates write a finished turn otherwise than they prompt for it. Then the prompt holds,
    since a server will use it, and the reply closes any think block that it has opened.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._template = ChatTemplate(tokenizer)
        self.prompt = self._template.prompt
        added = sorted(filter(str.strip, tokenizer.get_added_vocab()), key=len, reverse=True)
        self._added = re.compile("|".join(map(re.escape, added)) or "(?!)")
        self._learn_reasoning()
        self._learn_endings(tokenizer)
        self._opening = self._alone(ANSWER).rpartition(MARK)[0]
        """What comes between the prompt and a plain answer, such as an empty think block."""

    def prepare(self, layout: Layout, options: Options) -> tuple[Sequence[Message], Options]:
        """With reasoning in one spelling, and the template's thinking on if a reply needs that."""
        messages = [self._respelled(m) if m["role"] == "assistant" else m for m in layout.messages]
        if self._switch and options.keys().isdisjoint(_SWITCHES):
            replies = (self._split(messages[turn]) for turn in layout.trained_turns)
            if any(_REASONING in reply for reply in replies):
                self._template.tell(
                    f"Rows with reasoning are written with {self._switch}=True, which is not the "
                    "chat template's default. Pass it too when you want the model to reason."
                )
                options = {**options, self._switch: True}
        return messages, options

    def turn(
        self, history: Sequence[Message], turn: Message | None, options: Options
    ) -> tuple[str, Reply | None]:
        """The prompt, and the reply unless there is no `turn`."""
        prompt = self.prompt(history, options)
        self._template.check(history, turn, options)
        if any(self._is_cut(earlier, prompt) for earlier in history):
            self._template.tell(
                f"An answer has {THINK_CLOSES} in its text, and the model's chat template leaves "
                "out what comes before that when it writes later turns."
            )
        if turn is None:
            return prompt, None
        if self._is_thinking(prompt):
            turn = self._split(turn)
        if _REASONING in turn:
            return prompt, self._ended(self._reasoned(history, prompt, turn, options), turn)
        return prompt, self._ended(self._written(history, prompt, turn, options), turn)

    def extract_answer(self, reply: str) -> str:
        """Without the model's reasoning, and what the template puts around an answer."""
        reply = reply.removesuffix(self._before_stop)
        _, closed, answer = reply.partition(self._closes.strip())
        return answer.lstrip() if closed and self._reasons else reply.removeprefix(self._opening)

    def _written(
        self, history: Sequence[Message], prompt: str, turn: Message, options: Options
    ) -> str:
        """A turn with no reasoning, from the end of the prompt to the end of the transcript."""
        content = turn["content"]
        # Many templates would cut a text at this tag, so they are not shown one that holds it.
        shown = {**turn, "content": MARK} if THINK_CLOSES in content else turn
        whole = self._template.transcript([*history, shown], options)
        if whole.startswith(prompt):
            written = whole.removeprefix(prompt)
        else:
            header = self._template.transcript([*history, ANSWER], options).rpartition(MARK)[0]
            written = whole[common_length(whole, header) :]
        if self._is_thinking(prompt) and self._closes.strip() not in written:
            written = self._closes + written
        return written if shown is turn else written.replace(MARK, content, 1)

    def _reasoned(
        self, history: Sequence[Message], prompt: str, turn: Message, options: Options
    ) -> str:
        thought: str = turn[_REASONING]
        whole = self._template.transcript([*history, turn], options)
        if whole.startswith(prompt) and thought.strip() in whole.removeprefix(prompt):
            return whole.removeprefix(prompt)
        bare = {name: field for name, field in turn.items() if name != _REASONING}
        answer = self._written(history, prompt, bare, options)
        if self._is_thinking(prompt):
            return thought + self._closes + answer.partition(self._closes.strip())[2].lstrip()
        if self._reasons and not self._has_field and not prompt.rstrip().endswith(THINK_CLOSES):
            return f"{THINK_OPENS}\n{thought}{self._closes}{answer}"
        cause = "has its thinking off in some rows" if self._reasons else "has no place for it"
        self._template.tell(f"Reasoning is left out, since the model's chat template {cause}.")
        return answer

    def _ended(self, written: str, turn: Message) -> Reply:
        """Cut at the token on which the model is to stop."""
        if not self._closing.strip():
            return Reply(written.rstrip(), self.stops[-1 if "tool_calls" in turn else 0])
        if written.endswith(self._closing):
            return Reply(written.removesuffix(self._closing) + self._before_stop, self.stops[0])
        *_, last = None, *self._added.finditer(written := written.rstrip())
        if last and last.end() == len(written):
            return Reply(written[: last.start()], last[0])
        return Reply(written, self.stops[0])

    def _respelled(self, turn: Message) -> Message:
        given = [turn[name] for name in _SPELLINGS if name in turn]
        if not all(isinstance(thought, str) for thought in given):
            raise WeanError("the reasoning of an assistant turn must be text.")
        thoughts = {thought.strip(): thought for thought in given if thought.strip()}
        if len(thoughts) > 1:
            raise WeanError("an assistant turn has two different texts of reasoning. Keep one.")
        rest = {name: field for name, field in turn.items() if name not in _SPELLINGS}
        if thoughts:
            return {**rest, _REASONING: thoughts.popitem()[1]}
        return self._split(rest) if self._has_field else rest

    def _split(self, turn: Message) -> Message:
        """With a think block that opens the content as a field. A prompt may have opened it."""
        thought, closed, answer = turn["content"].partition(THINK_CLOSES)
        before, opened, inside = thought.rpartition(THINK_OPENS)
        is_block = not before.strip() if opened else self._closes.strip() == THINK_CLOSES
        if _REASONING in turn or not (closed and is_block):
            return turn
        reasoning = {_REASONING: inside.strip()} if inside.strip() else {}
        return {**turn, "content": answer.lstrip(), **reasoning}

    def _is_cut(self, earlier: Message, prompt: str) -> bool:
        """Whether the template took an earlier answer's mention of the tag for a think block."""
        if earlier["role"] != "assistant" or THINK_CLOSES not in earlier["content"]:
            return False
        answer: str = self._split(earlier)["content"]
        return THINK_CLOSES in answer and answer.strip() not in prompt

    def _is_thinking(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self._opens)

    def _alone(self, reply: Message) -> str:
        return self._written([QUESTION], self.prompt([QUESTION], {}), reply, {})

    def _learn_reasoning(self) -> None:
        """Whether the template reads the field, what it puts around it, and what turns it on."""
        self._opens, self._closes = THINK_OPENS, f"\n{THINK_CLOSES}\n\n"
        self._has_field, self._switch = False, None
        self._reasons = self._template.mentions(THINK_CLOSES)
        for switch in (None, *filter(self._template.mentions, _SWITCHES)):
            options = {switch: True} if switch else {}
            with suppress(WeanError):
                prompt = self.prompt([QUESTION], options)
                turn = {**ANSWER, _REASONING: _THOUGHT}
                whole = self._template.transcript([QUESTION, turn], options)
                before, found, after = whole.partition(_THOUGHT)
                if found and (tag := _LAST_TAG.search(before.rstrip())):
                    self._opens, self._closes = tag[0], after.partition(MARK)[0]
                    self._has_field = self._reasons = True
                if (found and whole.startswith(prompt)) or self._is_thinking(prompt):
                    self._reasons, self._switch = True, switch
                    return

    def _learn_endings(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """What follows an answer in a transcript, and the tokens that end a reply."""
        self._closing = self._template.transcript([QUESTION, ANSWER], {}).rpartition(MARK)[2]
        # A token that also ends the reasoning would stop the model before its answer.
        ends = (end for end in self._added.finditer(self._closing) if end[0] not in self._closes)
        end = next(ends, None)
        self._before_stop = self._closing[: end.start()] if end else self._closing.rstrip()
        stop = end[0] if end else self._opener_after(ANSWER, QUESTION) or _end_of_text(tokenizer)
        self.stops = [stop]
        with suppress(WeanError):  # Some templates end a tool call with a token of its own.
            if MARK in (written := self._alone(CALL)):
                after_call = self._opener_after(CALL, _RESULT) or self._ended(written, CALL).stop
                self.stops = list(dict.fromkeys([stop, after_call]))

    def _opener_after(self, reply: Message, following: Message) -> str | None:
        """Where nothing closes a turn, as for GLM, the token that opens the next one ends it."""
        if not self._closing.strip():
            with suppress(WeanError):
                ended = self._template.transcript([QUESTION, reply], {})
                going_on = self.prompt([QUESTION, reply, following], {})
                last_line = ended.rpartition(MARK)[2].rstrip()
                rest = going_on.rpartition(MARK)[2].removeprefix(last_line)
                return opener[0] if (opener := self._added.match(rest.lstrip())) else None
        return None


def _end_of_text(tokenizer: PreTrainedTokenizerBase) -> str:
    if tokenizer.eos_token is None:
        raise WeanError("The tokenizer has no eos_token, so the model cannot learn to stop.")
    return str(tokenizer.eos_token)
