"""A model's chat template: messages put in a form that it reads, and what it still leaves out.

A template is a program, and many pass over what they do not know without a word. So wean finds out
what one does by giving it marked texts, and looking for the marks in what it writes.
"""

import datetime
import json
import logging
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from wean.data.example import Message
from wean.encoding.layout import join
from wean.encoding.tokenizer import Vocabulary
from wean.errors import WeanError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

Options = Mapping[str, Any]
"""What a chat template takes besides messages: `tools`, and variables of its own."""

# For chats on a model that has no template. It is saved with the trained model.
FALLBACK_TEMPLATE = """\
{%- if tools %}{{ 'Tools:\\n' + tools | tojson + '\\n' }}{% endif %}
{%- for message in messages %}
    {{- message.role | capitalize + ':\\n' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}
    {{- (eos_token if message.role == 'assistant' else '') + '\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"""

# The day that a template sees when it asks for the date. Llama 3's own fall back on this one.
TEMPLATE_DATE = datetime.datetime(2024, 7, 26)

MARK = "wean_mark"
QUESTION: Message = {"role": "user", "content": "wean_question"}
ANSWER: Message = {"role": "assistant", "content": MARK}
CALL: Message = {
    "role": "assistant",
    "content": "",
    "tool_calls": [
        {"type": "function", "id": "123456789", "function": {"name": MARK, "arguments": {}}}
    ],
}

_DATE_CALL = re.compile(r"""strftime_now\(\s*(['"])([^'"\\]*)\1\s*\)""")
_MARKS = re.compile(rf"{MARK}_\d+_")
_INSTRUCTING = ("system", "developer")
_BESIDE_A_CALL = "the text beside a tool call"


class ChatTemplate:
    """Sets the template of `tokenizer`, so that a model saved with it is prompted as trained."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        tokenizer.chat_template = _pin_date(tokenizer.chat_template or _fallback(tokenizer))
        self._openings: dict[tuple[str, ...], bool] = {}
        self._checked: set[int] = set()
        self._told: set[str] = set()
        self._wants_parts = self._wants_json = False
        self._wants_parts = MARK not in self._try([{**QUESTION, "content": MARK}], True)
        self._wants_json = not self._try([QUESTION, CALL], False)
        # One that never names the role may take it for another.
        written = self._try([{"role": "developer", "content": MARK}, QUESTION], True)
        self._has_developer = MARK in written and (
            self.mentions("developer") or "developer" in written.lower()
        )

    def mentions(self, text: str) -> bool:
        return text in str(self._tokenizer.chat_template)

    def prompt(self, history: Sequence[Message], options: Options) -> str:
        """What a server gives the model to go on from."""
        return self._apply(self._arranged(history), options, True)

    def transcript(self, messages: Sequence[Message], options: Options) -> str:
        return self._apply(self._arranged(messages), options, False)

    def check(self, history: Sequence[Message], reply: Message | None, options: Options) -> None:
        """Refuses messages of which the template loses a part, or warns if they can do without."""
        marks: dict[str, str] = {}
        marked = [_marked(message, marks) for message in history]
        asked = set(marks)
        replied = [_marked(reply, marks)] if reply else []
        if (shape := hash(repr((marked, replied, options)))) in self._checked:
            return
        prompt = self.prompt(marked, options)
        found = set(_MARKS.findall(prompt))
        if replied:
            found |= set(_MARKS.findall(self.transcript(marked + replied, options))) - asked
        lost = list(dict.fromkeys(what for mark, what in marks.items() if mark not in found))
        if needed := [what for what in lost if what != _BESIDE_A_CALL]:
            raise WeanError(
                f"the model's chat template leaves {needed[0]} out of this chat. "
                "Change the row, or use another model."
            )
        if options.get("tools") and prompt == self.prompt(marked, {**options, "tools": None}):
            lost.append("the list of tools")
        for what in lost:
            self.tell(f"The model's chat template leaves out {what}, so the model will not see it.")
        self._checked.add(shape)

    def tell(self, message: str) -> None:
        """Once, however many rows it is true of."""
        if message not in self._told:
            self._told.add(message)
            logger.warning(message)

    def _arranged(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Opening instructions become one system turn, or part of the question, if they must."""
        if not self._has_developer:
            messages = [
                {**m, "role": "system"} if m["role"] == "developer" else m for m in messages
            ]
        roles = tuple(takewhile(_INSTRUCTING.__contains__, (m["role"] for m in messages)))
        if not roles or self._opens_with(roles):
            return messages
        text, rest = join(*(m["content"] for m in messages[: len(roles)])), messages[len(roles) :]
        if self._opens_with(("system",)):
            return [{"role": "system", "content": text}, *rest]
        turn = next((n for n, message in enumerate(rest) if message["role"] == "user"), 0)
        folded = join(text, *(m["content"] for m in rest[turn : turn + 1]))
        return [*rest[:turn], {"role": "user", "content": folded}, *rest[turn + 1 :]]

    def _opens_with(self, roles: tuple[str, ...]) -> bool:
        if roles not in self._openings:
            marks: dict[str, str] = {}
            opening = [_marked({"role": role, "content": "?"}, marks) for role in roles]
            written = self._try([*opening, QUESTION], True)
            self._openings[roles] = all(mark in written for mark in marks)
        return self._openings[roles]

    def _try(self, messages: Sequence[Message], prompting: bool) -> str:
        try:
            return self._apply(messages, {}, prompting)
        except WeanError:
            return ""

    def _apply(self, messages: Sequence[Message], options: Options, prompting: bool) -> str:
        if self._wants_parts:  # As the templates of some multimodal models do.
            messages = [
                {**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages
            ]
        if self._wants_json:
            messages = list(map(_with_json_arguments, messages))
        try:
            text = self._tokenizer.apply_chat_template(
                list(messages),  # type: ignore[arg-type]
                add_generation_prompt=prompting,
                tokenize=False,
                strftime_now=TEMPLATE_DATE.strftime,
                chat_template=None,  # A row's options may not replace it.
                **options,
            )
        except Exception as error:  # It may raise anything.
            raise WeanError(f"the model's chat template refuses the messages: {error}") from error
        return str(text)


def _marked(message: Message, marks: dict[str, str]) -> Message:
    """With marks in place of its texts. `marks` gains each one, and what it stands for."""

    def mark(what: str) -> str:
        marks[text := f"{MARK}_{len(marks)}_"] = what
        return text

    def marked_call(call: Message) -> Message:
        what = "tool calls"
        return {**call, "function": {"name": mark(what), "arguments": {"value": mark(what)}}}

    marked = dict(message)
    if calls := message.get("tool_calls"):
        marked["tool_calls"] = list(map(marked_call, calls))
    if message["content"].strip():
        role = message["role"]
        turn = f"{'an' if role == 'assistant' else 'a'} {role} turn"
        marked["content"] = mark(_BESIDE_A_CALL if calls else turn)
    if "reasoning_content" in message:  # Which turns keep theirs is for the template to say.
        marked["reasoning_content"] = "?"
    return marked


def _with_json_arguments(message: Message) -> Message:
    def as_text(call: Message) -> Message:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return {**call, "function": {**call["function"], "arguments": arguments}}

    calls = message.get("tool_calls")
    return {**message, "tool_calls": list(map(as_text, calls))} if calls else message


def _fallback(tokenizer: PreTrainedTokenizerBase) -> str:
    start = "{{- bos_token }}\n" if Vocabulary(tokenizer).start_ids else ""
    return start + FALLBACK_TEMPLATE


def _pin_date(template: Any) -> Any:
    if isinstance(template, dict):
        return {name: _pin_date(variant) for name, variant in template.items()}
    return _DATE_CALL.sub(lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])), template)
