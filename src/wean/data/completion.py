"""A request for generated text, and its result. Neither depends on the model that serves it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from wean.data.example import Example


class Completion(NamedTuple):
    text: str
    finished: bool = True
    """False if the token limit cut the text off."""


class GenerationRequest(NamedTuple):
    examples: Sequence[Example]
    """Each is prompted with all of its hints."""
    max_new_tokens: int
    temperature: float = 0
    seed: int = 0


type TextGenerator = Callable[[GenerationRequest], list[Completion]]

EMPTY_COMPLETION = Completion("", finished=False)
