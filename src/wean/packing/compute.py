"""Counting the arithmetic of forward and backward passes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from torch import nn

from wean.models.load import unwrap
from wean.packing.batch import Batch


@dataclass(frozen=True)
class Size:
    """Counts of weights. Attention is left out, and an expert counts even when it is idle."""

    layers: int
    output: int
    trained: int

    @classmethod
    def from_model(cls, model: nn.Module) -> Self:
        first, last = unwrap(model).get_input_embeddings(), unwrap(model).get_output_embeddings()
        ends = {
            id(weight) for end in (first, last) if end is not None for weight in end.parameters()
        }
        inner = [weight for weight in model.parameters() if id(weight) not in ends]
        output = 0 if last is None else _count(last.parameters())
        return cls(_count(inner), output, _count(w for w in inner if w.requires_grad))

    def flops(self, batch: Batch, *, backward: bool) -> float:
        """A weight costs two operations a token forward, two back, and two more if trained."""
        tokens = batch.predicts.numel()
        if batch.packed:  # Without what rounds it up to a bucket.
            branch_tokens = sum(len(sequence.inputs) - batch.prefix for sequence in batch.sequences)
            tokens = batch.prefix - batch.cached_length + branch_tokens
        forward = 2 * (tokens * self.layers + len(batch.targets) * self.output)
        return 2 * forward + 2 * tokens * self.trained if backward else forward


@dataclass
class Meter:
    """The floating-point operations since it was last read."""

    flops: float = 0

    def read(self) -> float:
        flops, self.flops = self.flops, 0
        return flops


def _count(weights: Iterable[nn.Parameter]) -> int:
    return sum(getattr(weight, "ds_numel", weight.numel()) for weight in weights)
