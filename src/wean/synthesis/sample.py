"""The row type of training and evaluation, and a named test over such rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from wean.data.example import Example
from wean.data.passages import Passage

type Split = Literal["train", "validation", "test"]


@dataclass(frozen=True, eq=False)
class Sample:
    example: Example
    """The conversation with its answer. Its hints are shown only to a teacher."""
    fact_ids: tuple[int, ...] = ()
    """The facts that the answer rests on."""
    target: Literal["labels", "hidden_states", "prompted_model"] = "labels"
    """`labels` is cross-entropy on the answer. `hidden_states` adds the distance from the reading
    teacher's states. `prompted_model` is the KL divergence from the base model with the example's
    hints in its prompt, and the distance from that model's states."""
    author: Literal["wean", "user", "writer", "teacher", "passage"] = "wean"
    """Who wrote the answer."""
    passage: Passage | None = None
    finished: bool = True
    """False if the token limit cut the answer off, so that it has no stop token."""
    is_shortened: bool = False
    """Whether the answer stops where its author went on."""


type Grader = Callable[[Sample, str], float | None]
"""Scores a reply from 0 to 1. None leaves the score to --metric."""


@dataclass(frozen=True)
class EvaluationSuite:
    """Samples that are never trained on. Suites with the same name are scored as one."""

    name: str
    validation_samples: Sequence[Sample]
    """Scored during training, which stops when all suites pass."""
    test_samples: Sequence[Sample]
    """Scored once, in the exam. Those of `recall` decide whether their facts are known."""
    grade_reply: Grader

    @property
    def samples(self) -> list[Sample]:
        return [*self.validation_samples, *self.test_samples]
