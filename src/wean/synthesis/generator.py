"""The interface of a sample generator, and the inputs that every generator receives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar

from wean.data.example import Example
from wean.data.facts import FactSet
from wean.synthesis.answer_writer import AnswerWriter
from wean.synthesis.config import SynthesisConfig
from wean.synthesis.prompts import PromptBuilder
from wean.synthesis.sample import EvaluationSuite, Sample
from wean.synthesis.table_data import TableData
from wean.synthesis.text_data import TextData


@dataclass(frozen=True)
class SynthesisInputs:
    facts: FactSet
    tables: TableData
    """The entries of all tables, and the examples that name their keys."""
    texts: TextData
    """The passages of all other sources, and the remaining examples."""
    prompts: PromptBuilder
    config: SynthesisConfig
    seed: int


class SampleGenerator[Item](ABC):
    """One kind of training sample. To add a kind, subclass this and weight it in `TeachConfig`.

    An item is the unit of sampling, such as a cell or an example. The sampler draws an item more
    often while the model answers it wrongly. A generator with no items does nothing.
    """

    description: ClassVar[str] = "other samples"
    """What the plan calls the items, unless `describe_plan` is overridden."""
    requires_mastery: ClassVar[bool] = False
    """Whether training continues until the last answer to nearly every item was correct."""
    trains_reading: ClassVar[bool] = False
    """Whether a reading phase may train on these samples, with their hints shown."""

    def __init__(self, inputs: SynthesisInputs) -> None:
        self.inputs, self.config = inputs, inputs.config
        self.tables, self.texts = inputs.tables, inputs.texts

    def prepare_items(self, writer: AnswerWriter) -> None:  # noqa: B027
        """Write any items that need a model. Called once, before training."""

    def verify_items(self) -> None:  # noqa: B027
        """Drop or correct written items. Called once every generator has prepared its own."""

    @abstractmethod
    def list_items(self) -> Sequence[Item]:
        """Return the items, in the same order in every run with the same inputs."""

    @abstractmethod
    def build_sample(self, item: Item, rng: Random) -> Sample:
        """Return a training sample for `item`, with no side effect and no randomness but `rng`."""

    def get_item_weight(self, item_count: int) -> float:
        """Return the factor by which each item's weight in `TeachConfig.mixture` is multiplied."""
        return 1.0

    def build_suites(self) -> list[EvaluationSuite]:
        """Return the tests of what this generator trains. Called again if it has written items."""
        return []

    def build_longest_examples(self) -> list[Example]:
        """Return examples as long as the longest samples, which are checked against the limit."""
        return []

    def describe_plan(self) -> list[str]:
        """Return this generator's sentences in the plan."""
        count = len(self.list_items())
        return [f"Practice: {self.description} ({count:,})."] if count else []


class TableGenerator[Item](SampleGenerator[Item]):
    """A generator whose share of the samples follows the tables' size, and not its item count."""

    def get_item_weight(self, item_count: int) -> float:
        lookup_count = len(self.tables.lookups)
        return lookup_count / max(item_count, min(self.config.min_items, lookup_count))
