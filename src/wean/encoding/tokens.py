"""The tokens of a row, with loss by span, and which of them two renderings have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple, Protocol, cast

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.layout import HINT_CLOSES, HINT_OPENS, ROW_OPENS
from wean.errors import WeanError

_MARKS = (HINT_OPENS, HINT_CLOSES, ROW_OPENS)


class Origin(NamedTuple):
    offset: int
    """How far into the row a token ends, in visible characters that belong to no hint."""
    in_hint: bool = False


@dataclass(frozen=True)
class Tokens:
    ids: Sequence[int]
    loss_spans: Sequence[tuple[int, int]]
    """The half-open ranges of `ids` that the model learns to produce, in order."""
    answered: bool = field(default=True, kw_only=True, repr=False)
    """False for a prompt alone, which is read to its end and need have no loss."""
    origins: Sequence[Origin | None] = field(default=(), kw_only=True, compare=False, repr=False)
    """If known, one for each id: None before the row's first question."""

    def __post_init__(self) -> None:
        if not (self.answered or self.loss_spans):
            return
        edges = [edge for span in self.loss_spans for edge in span]
        if not edges or any(start >= end for start, end in self.loss_spans):
            raise WeanError("the completion has no token to train on.")
        if edges[0] < 1:
            raise WeanError("the prompt has no token to predict the completion from.")
        if edges != sorted(edges) or edges[-1] > len(self.ids):
            raise WeanError(f"the loss spans {self.loss_spans} overlap, or lie outside the tokens.")

    @property
    def inputs(self) -> Sequence[int]:
        """What the model reads. The last supervised token is predicted, and never read."""
        return self.ids[: self.loss_spans[-1][1] - 1] if self.answered else self.ids

    @property
    def shareable(self) -> Sequence[int]:
        """What a pack may hold once. The last prompt token is not, as it predicts the reply."""
        return self.ids[: (self.loss_spans[0][0] if self.loss_spans else len(self.ids)) - 1]

    @property
    def last_prompt(self) -> Sequence[int]:
        """All that comes before the last trained turn, which is the one that is generated."""
        return self.ids[: self.loss_spans[-1][0]] if self.answered else self.ids

    @property
    def last_reply(self) -> Sequence[int]:
        return self.ids[slice(*self.loss_spans[-1])]

    @property
    def supervised(self) -> list[int]:
        """The indices of the tokens that carry loss."""
        return [index for start, end in self.loss_spans for index in range(start, end)]


class Encoder(Protocol):
    @property
    def stop_ids(self) -> Sequence[int]:
        """The tokens that end a reply."""

    def __call__(
        self, example: Example, hints: Sequence[Hint], progress: float, /
    ) -> Sequence[Tokens]:
        """Usually one sequence; more if a later turn does not continue the earlier ones."""

    def decode(self, ids: Sequence[int], /) -> str:
        """The text that these tokens add to a sequence."""


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class Counterpart(NamedTuple):
    student: int
    taught: int
    stands_in: bool = False
    """Whether the student's token ends a key, and the teacher's that key's hint."""


def locating(encoder: Encoder) -> Encoder:
    """The same encoder, whose tokens know their origins if it can tell them."""
    return cast(Encoder, encoder.locating()) if hasattr(encoder, "locating") else encoder


def extract_answer(encoder: Encoder, reply: Sequence[int]) -> str:
    """The text of a reply without its reasoning and markup, if the encoder knows of any."""
    return str(getattr(encoder, "extract_answer", encoder.decode)(reply))


def find_origins(text: str, ends: Sequence[int], marked: str) -> list[Origin | None]:
    """For the tokens that end at `ends` in `text`, which `marked` repeats with the layout's marks.

    White space is not counted, since a template may trim it.
    """
    visible: list[Origin | None] = []
    offset, in_hint = None, False
    for character in marked:
        if character in _MARKS:
            offset = 0 if character == ROW_OPENS else offset
            in_hint = character == HINT_OPENS
        elif not character.isspace():
            offset = None if offset is None else offset + (not in_hint)
            visible.append(None if offset is None else Origin(offset, in_hint))

    origins: list[Origin | None] = []
    start = seen = 0
    for end in ends:
        count = sum(not (c.isspace() or c in _MARKS) for c in text[start:end])
        start, seen = max(start, end), seen + count
        last = visible[seen - 1] if 0 < seen <= len(visible) else None
        # White space goes with what follows it.
        covered = visible[seen - count : seen] or visible[seen : seen + 1]
        origins.append(last and Origin(last.offset, any(o and o.in_hint for o in covered)))
    return origins


def align(first: Tokens, second: Tokens) -> list[tuple[int, int]]:
    """The indices of the tokens that both have: by origin and id, or without origins by id.

    Ids alone may mislead: a hint may repeat the row's words, and may turn `.` into `).`.
    """
    located = first.origins and second.origins
    a, b = (
        list(zip(tokens.ids, tokens.origins, strict=True)) if located else list(tokens.ids)
        for tokens in (first, second)
    )
    blocks = SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    return [(i + n, j + n) for i, j, size in blocks for n in range(size)]


def counterparts(student: Tokens, teacher: Tokens) -> list[Counterpart]:
    """For each token of the row that the student reads, the teacher's that should have its state.

    What opens every prompt is left out, since a long system prompt would drown the rest. So is a
    first token, whose state is huge.
    """
    read, teacher_reads = len(student.inputs), len(teacher.inputs)
    pairs = [(i, j) for i, j in align(student, teacher) if 0 < i < read and 0 < j < teacher_reads]
    if not (student.origins and teacher.origins):
        return [Counterpart(i, j) for i, j in pairs]
    return [_build_key_counterpart(student, i, teacher, j) for i, j in pairs if student.origins[i]]


def _build_key_counterpart(
    student: Tokens, student_index: int, teacher: Tokens, taught: int
) -> Counterpart:
    """A key stands in for an inline hint that it has lost: it should know what that one says."""

    def hint_at(tokens: Tokens, index: int) -> bool:
        origin = tokens.origins[index] if index < len(tokens.inputs) else None
        return bool(origin and origin.in_hint)

    end = taught
    if not hint_at(student, student_index) and not hint_at(student, student_index + 1):
        while hint_at(teacher, end + 1):
            end += 1
    return Counterpart(student_index, end, stands_in=end > taught)
