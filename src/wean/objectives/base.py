"""An objective: the views of a row that it needs, its checks, its counts and its losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from wean.data.example import Example
from wean.encoding.renderer import ExampleRenderer
from wean.encoding.tokens import Encoder, Tokens
from wean.packing.batch import Batch
from wean.packing.compute import Meter

Term = tuple[Tensor, int]
"""The sum of a loss over a batch, and the count of what was summed."""
LossFunction = Callable[[nn.Module, Batch, float], Term]
"""A user's own objective: (model, batch, progress)."""


def cross_entropy(model: nn.Module, batch: Batch, progress: float) -> Term:
    return compute_cross_entropy(batch.logits(model), batch)


def compute_cross_entropy(logits_NV: Tensor, batch: Batch) -> Term:
    loss = nn.functional.cross_entropy(logits_NV, batch.targets, reduction="sum")
    return loss, len(batch.targets)


@dataclass(frozen=True)
class Setup:
    """What is known of a run before its model is loaded."""

    settings: Any
    """Those of `train` or of `WeanTrainer`."""
    tokenizer: PreTrainedTokenizerBase
    rows: Sequence[Example]
    """The training rows to check."""
    renderer: ExampleRenderer


class Objective:
    """A step's loss is the sum of some terms, each divided by its count over the whole step.

    This one has a single term, which `function` gives.
    """

    def __init__(self, function: LossFunction = cross_entropy) -> None:
        self._function = function

    def prepare(self, setup: Setup) -> ExampleRenderer:
        """Refuses what it cannot train on, and gives the renderer whose tokens it needs."""
        return setup.renderer

    def attach(self, model: nn.Module, device: torch.device, meter: Meter) -> None:
        """Called once, while `model` is as yet untrained."""

    def counts(self, sequences: Sequence[Tokens]) -> list[int]:
        """What each term will count. A single term may count otherwise, and is then rescaled."""
        return [sum(len(tokens.supervised) for tokens in sequences)]

    def terms(self, model: nn.Module, batch: Batch, progress: float) -> list[Term]:
        return [self._function(model, batch, progress)]


@dataclass(frozen=True)
class EncoderWrapper:
    """The base of an encoder that adds to another what an objective needs."""

    encoder: Encoder

    @property
    def stop_ids(self) -> Sequence[int]:
        return self.encoder.stop_ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.encoder.decode(ids)
