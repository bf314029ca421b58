"""Examples: the rows of the data, each with the hints that it needs."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from wean.data.knowledge import Hint, Knowledge
from wean.tables.cells import is_blank

Message = Mapping[str, Any]


HintKey = int | str


@dataclass(frozen=True, slots=True, eq=False)
class Example:
    messages: tuple[Message, ...]
    """The whole exchange. A text prompt and its completion are a user and an assistant turn."""
    trained_turns: tuple[int, ...]
    """The indices of the messages that carry loss."""
    row: int
    """Its number among the data rows, from 1."""
    source: str = "data"
    is_chat: bool = False
    """Whether the row came as messages, and so needs a chat template."""
    tools: tuple[Mapping[str, Any], ...] = ()
    template_options: Mapping[str, Any] = field(default_factory=dict)
    """Variables for the chat template, such as `enable_thinking`."""
    searchable: tuple[str, ...] = ()
    """Where keys may be: each message's content, with a prompt template's own text blanked out."""
    rulebook: tuple[Hint, ...] = ()
    """The hints that it needs in common with other rows: a whole knowledge file."""
    own_hints: tuple[Hint, ...] = ()
    """The hints that it carries, names or matches."""
    oracle: bool = False
    """Whether its hints were picked by someone, or something, that could see the answer."""
    knowledge: Knowledge | None = field(default=None, repr=False)
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The row as it was read."""

    @property
    def hints(self) -> tuple[Hint, ...]:
        """Every hint that the row needs."""
        return self.rulebook + self.own_hints

    @property
    def is_answered(self) -> bool:
        """False for a question alone, whose last trained turn is empty."""
        return has_answer(self.messages[self.trained_turns[-1]])

    @property
    def answer(self) -> str:
        """The text of the last trained turn, without the space around it."""
        return str(self.messages[self.trained_turns[-1]]["content"]).strip()

    def answered(self, text: str) -> Self:
        """With another last answer, or with none if `text` is empty."""
        last = self.trained_turns[-1]
        return replace(
            self,
            messages=(*self.messages[:last], {"role": "assistant", "content": text}),
            searchable=(*self.searchable[:last], text),
        )

    def with_open_question(self) -> Self:
        """A chat that has answers may still end with a question, which then gets an empty one."""
        if self.messages[-1]["role"] != "user":
            return self
        return replace(self, trained_turns=(*self.trained_turns, len(self.messages))).answered("")

    @property
    def where(self) -> str:
        return f"{self.source}, row {self.row}"


class Examples(Sequence[Example]):
    """Rows that have been read already, and may stand where a file does."""

    recipe: str | None = None
    """Set by a subclass that makes its rows on demand. It names all that they depend on."""

    def __init__(self, rows: Iterable[Example]) -> None:
        self._rows = tuple(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    @property
    def sample(self) -> Sequence[Example]:
        """The rows to check before training: all of them, unless they are made on demand."""
        return self


def is_text_only(message: Message) -> bool:
    """Whether `content` is all that an assistant turn says."""
    return not message.keys() & {"tool_calls", "reasoning_content", "reasoning", "thinking"}


def has_answer(message: Message) -> bool:
    return not is_blank(message["content"]) or "tool_calls" in message


def split_sides(example: Example) -> tuple[str, str]:
    """Return all the text that `example` asks, and all that it answers."""
    questions, answers = (
        " ".join(
            t for n, t in enumerate(example.searchable) if (n in example.trained_turns) == side
        )
        for side in (False, True)
    )
    return questions, answers


def sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` elements of `items`, at evenly spaced indices."""
    sample_count = min(max_count, len(items))
    return [items[index * len(items) // sample_count] for index in range(sample_count)]


@dataclass
class Need:
    hint: Hint
    location: str
    """Says which hint this is without quoting it."""
    rows: int = 0
    first_row: Example | None = None


def get_hint_key(hint: Hint) -> HintKey:
    return hint.text if hint.position is None else hint.position


def count_needs(examples: Sequence[Example], knowledge: Knowledge | None) -> dict[HintKey, Need]:
    """The knowledge file's hints in order, needed or not, and then those that rows carry."""
    filed = enumerate(knowledge.hints if knowledge else (), 1)
    needs = {get_hint_key(hint): Need(hint, f"knowledge, hint {number}") for number, hint in filed}

    def add(hints: Sequence[Hint], example: Example, rows: int) -> None:
        carried = [hint.text for hint in hints if hint.position is None]
        for key, hint in {get_hint_key(hint): hint for hint in hints}.items():
            if key not in needs:
                needs[key] = Need(hint, f"row {example.row}, hint {carried.index(hint.text) + 1}")
            needs[key].rows += rows
            needs[key].first_row = needs[key].first_row or example

    for example in examples:
        add(example.own_hints, example, 1)
    if sharing := [example for example in examples if example.rulebook]:
        add(sharing[0].rulebook, sharing[0], len(sharing))
    return needs


def hash_example(example: Example) -> str:
    return hash_value(example.messages)


def hash_value(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
