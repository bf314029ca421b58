"""What a row asks and answers, as messages, from TRL's columns, Alpaca's or ShareGPT's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any, Self

from wean.data.example import Message, has_answer
from wean.errors import WeanError, suggestion
from wean.tables.cells import Cell, is_blank, parsed, plain_name, to_list, to_text
from wean.tables.table import Record, Table

DEFAULT_COLUMN_PAIR = ("prompt", "completion")
OTHER_COLUMNS = ("messages", "instruction", "input", "output", "response", "conversations")

_NAMES_OF_ANSWERS = ("completion", "answer", "response", "reply", "output", "target", "label")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}

ROLES = ("system", "developer", "user", "assistant", "tool")
_OPENS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*['"](role|content)['"]\s*:""")


@dataclass(frozen=True)
class Exchange:
    messages: Sequence[Message]
    trained_turns: Sequence[int]
    is_chat: bool

    @classmethod
    def from_conversation(cls, value: Any, column: str) -> Self:
        messages = to_messages(value, column)
        # A greeting before the first user turn answers nothing, and would see no hints.
        asked = next((n for n, message in enumerate(messages) if message["role"] == "user"), 0)
        return cls(messages, _answers(messages, asked), is_chat=True)

    @classmethod
    def from_pair(cls, prompt: Any, completion: Any, columns: tuple[str, str]) -> Self:
        before = _turns(prompt, "user", columns[0])
        messages = before + _turns(completion, "assistant", columns[1])
        is_chat = holds_messages(prompt) or len(messages) > 2
        return cls(messages, _answers(messages, len(before)), is_chat)

    def checked(self, *, answer_optional: bool) -> Self:
        """With `answer_optional`, a last question that has no answer gets an empty one."""
        if answer_optional and self.messages[-1]["role"] == "user" and not self.trained_turns:
            messages = [*self.messages, {"role": "assistant", "content": ""}]
            asked = type(self)(messages, [len(self.messages)], self.is_chat)
            return asked.checked(answer_optional=True)
        if not self.trained_turns:
            raise WeanError("there is no assistant turn to train on. Add one, or remove the row.")
        needed = self.trained_turns[:-1] if answer_optional else self.trained_turns
        if not all(has_answer(self.messages[turn]) for turn in needed):
            raise WeanError("the completion is empty. Fill it in, or remove the row.")
        history = self.messages[: self.trained_turns[-1]]
        if all(is_blank(message["content"]) for message in history if message["role"] == "user"):
            raise WeanError(
                "the prompt is empty, so without its hints the row would ask nothing. "
                "Give it a question of its own, or remove it."
            )
        return self


def _turns(value: Any, role: str, column: str) -> list[Message]:
    if holds_messages(value):
        return to_messages(value, column)
    return [{"role": role, "content": to_text(value, repr(column))}]


def _answers(messages: Sequence[Message], start: int) -> list[int]:
    """A weight of 0 is how OpenAI's files mark a turn that is not to be learned."""
    return [
        turn
        for turn, message in enumerate(messages[start:], start)
        if message["role"] == "assistant" and message.get("weight") != 0
    ]


def exchange_reader(
    table: Table, pair: tuple[str, str], *, answers_optional: bool = False
) -> Callable[[Record], Exchange]:
    """`pair` names the columns of the prompt and the completion."""
    if pair == DEFAULT_COLUMN_PAIR and not all(map(table.has, pair)):
        if table.has("messages"):
            return partial(_read_column_pair, table, pair)
        if table.has("conversations"):
            return partial(_conversation, table, "conversations")
        if table.has("instruction") and (
            answers := list(filter(table.has, ("output", "response")))
        ):
            table.warn_of_misspellings(("input", "system", "history"), read=answers)
            return partial(_alpaca, table, answers[0])
    chats = "A column of whole conversations must be named messages."
    table.require(pair[0], f"Name the prompt's with --prompt-column. {chats}")
    # Answers under another name must not be taken for none.
    if (
        not answers_optional
        or pair[1] != DEFAULT_COLUMN_PAIR[1]
        or table.has_like(_NAMES_OF_ANSWERS)
    ):
        table.require(pair[1], f"Name the answer's with --completion-column. {chats}")
    if plain_name(pair[0]) == plain_name(pair[1]):
        raise WeanError(f"The prompt and the completion are the same column. {chats}")
    return partial(_read_column_pair, table, pair)


def _read_column_pair(table: Table, pair: tuple[str, str], record: Record) -> Exchange:
    prompt, completion = (table.get(record, column) for column in pair)
    conversation = table.get(record, "messages")
    if is_blank(completion) and not is_blank(conversation):
        return _conversation(table, "messages", record)
    return Exchange.from_pair(prompt, completion, pair)


def _conversation(table: Table, column: str, record: Record) -> Exchange:
    turns = _with_roles(table.get(record, column))
    system = _system(table, record) if turns else []
    # Some data sets have the system prompt in both places.
    opened = turns if not system or turns[0] == system[0] else [*system, *turns]
    return Exchange.from_conversation(opened, column)


def _alpaca(table: Table, answer: str, record: Record) -> Exchange:
    instruction, given, output = (
        to_text(table.get(record, name), repr(name)) for name in ("instruction", "input", answer)
    )
    prompt = "\n\n".join(part for part in (instruction, given) if part.strip())
    earlier = _system(table, record)
    history = table.get(record, "history")
    for turns in [] if is_blank(history) else _listed(history):
        if len(texts := _listed(turns)) != 2:
            raise WeanError("each item of 'history' must be an instruction and its answer.")
        earlier += map(_turn, ("user", "assistant"), texts, strict=False)
    if not earlier:
        return Exchange.from_pair(prompt, output, ("instruction", answer))
    chat = [*earlier, _turn("user", prompt), _turn("assistant", output)]
    return Exchange.from_conversation(chat, "history")


def _listed(value: Any) -> list[Any]:
    items = to_list(value)
    return [value] if items is None else items


def _turn(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def _system(table: Table, record: Record) -> list[Message]:
    text = table.get(record, "system")
    return [] if is_blank(text) else [_turn("system", text)]


def _with_roles(conversation: Any) -> Any:
    """ShareGPT's `from` and `value` as a role and content. Anything else is left to be judged."""

    def message(turn: Any) -> Any:
        if not isinstance(turn, Mapping) or "role" in turn or "from" not in turn:
            return turn
        rest = {name: field for name, field in turn.items() if name not in ("from", "value")}
        sender, content = str(turn["from"]).strip().lower(), turn.get("value")
        if sender == "function_call":
            return {**rest, "role": "assistant", "tool_calls": _listed(parsed(content))}
        return {**rest, **_turn(_SHAREGPT_ROLES.get(sender, sender), content)}

    turns = to_list(conversation)
    return list(map(message, turns)) if turns else None


def holds_messages(value: Any) -> bool:
    """Text is text, unless it is a cell in which a list of messages has been written out."""
    items = to_list(value)
    if items is None and isinstance(value, Cell) and _OPENS_MESSAGES.match(value):
        raise WeanError("a cell starts as a list of messages, but is not valid JSON.")
    if items is None or not isinstance(value, str):
        return items is not None
    return bool(items) and all(isinstance(item, Mapping) and "role" in item for item in items)


def to_messages(value: Any, column: str) -> list[Message]:
    items = to_list(value)
    if not items:
        raise WeanError(f"{column!r} must be a list of messages, each with a role and content.")
    return [_message(item, f"message {n} of {column!r}") for n, item in enumerate(items, 1)]


def to_tools(value: Any) -> tuple[Mapping[str, Any], ...]:
    if is_blank(value):
        return ()
    tools = to_list(parsed(value))
    if tools is None or not all(isinstance(tool, Mapping) for tool in tools):
        raise WeanError("'tools' must be a list of JSON schemas.")
    return tuple(tools)


def to_template_options(value: Any) -> Mapping[str, Any]:
    options = {} if is_blank(value) else parsed(value)
    if not isinstance(options, Mapping):
        raise WeanError("'chat_template_kwargs' must be an object.")
    return options


def _message(item: Any, what: str) -> Message:
    if not isinstance(item, Mapping) or "role" not in item:
        raise WeanError(f"{what} must be an object with a role and content.")
    role = str(item["role"]).strip().lower()
    if role not in ROLES:
        raise WeanError(
            f"{what} has the role {role!r}, which is not one of {', '.join(ROLES)}."
            + suggestion(role, ROLES)
        )
    if "content" not in item and (near := get_close_matches("content", map(str, item), 1, 0.8)):
        raise WeanError(f"{what} has {near[0]!r}. Name it 'content'.")
    message = {name: field for name, field in item.items() if field not in (None, "", [])}
    thoughts, content = _apart(item.get("content"), what)
    message.update(role=role, content=_content(content, what))
    if thoughts:
        message["reasoning_content"] = thoughts
    if "tool_calls" in message:
        calls = to_list(message["tool_calls"]) or [message["tool_calls"]]
        message["tool_calls"] = [_tool_call(call, what) for call in calls]
    return message


def _apart(content: Any, what: str) -> tuple[str, Any]:
    """The reasoning among a content's parts, as Mistral and Anthropic write it, and the rest."""
    parts = to_list(content) or []
    thinking = [part for part in parts if isinstance(part, Mapping) and "thinking" in part]
    thoughts = "".join(_content(part["thinking"], what) for part in thinking)
    return thoughts, [part for part in parts if part not in thinking] if thinking else content


def _content(content: Any, what: str) -> str:
    parts = to_list(content)
    if parts is None:
        return to_text(content, what)
    if not all(isinstance(part, Mapping) and "text" in part for part in parts):
        raise WeanError(f"{what} has a part that is not text. wean trains on text only.")
    return "".join(to_text(part["text"], what) for part in parts)


def _tool_call(call: Any, what: str) -> Mapping[str, Any]:
    nested = isinstance(call, Mapping) and "function" in call
    function = call["function"] if nested else call
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise WeanError(f"{what} has a tool call that names no function.")
    # OpenAI's files hold arguments as JSON text, which a chat template would quote a second time.
    function = {**function, "arguments": parsed(function.get("arguments", {}))}
    return {"type": "function", **(call if nested else {}), "function": function}
