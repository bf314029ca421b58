"""Splitting sequences into the forward passes that a model runs fastest, and correctly."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

import torch
from torch import nn

from wean.encoding.tokens import Tokens
from wean.models.load import inference, position_limit, unwrap
from wean.packing.attention import CachedPrefix, pack_attention, without_cudnn_attention
from wean.packing.batch import Batch, Collator, OpenPack
from wean.packing.capabilities import (
    attention_window,
    continues_packs,
    fuses,
    packing_obstacle,
    selects_logits,
    supports_prefix_cache,
)
from wean.packing.compute import Size
from wean.packing.decoder import fusable_layers, fusing
from wean.packing.kernels import use_custom_kernels
from wean.packing.plan import MAX_TOKENS_IN_PACK, Costs, Pack, plan_packs
from wean.packing.prefix import CHUNK, PrefixCache, shared_by

logger = logging.getLogger(__name__)

# Rough, and they steer speed only: the arithmetic that a device could do while Python launches one
# layer's kernels, and the tokens that it could process while it reads the weights once.
_LAUNCH_FLOPS = {"cpu": 2e8}
_ACCELERATOR_LAUNCH_FLOPS = 3e10
_WEIGHT_READ_TOKENS = 32
# Its products are faster, and each pass repacks the weights and rounds the adapters for them.
_CPU_BFLOAT16_OVERHEAD = 8
_BLOCKS_FOR_A_LAUNCH = 5


class Batcher:
    def __init__(
        self,
        model: nn.Module,
        packing: str = "auto",
        *,
        sharded_on: torch.device | None = None,
        frozen: bool = False,
        compiled: bool = False,
    ) -> None:
        """A `frozen` model has the same weights in every pass, and never needs a gradient.

        A `compiled` one keeps its own layers.
        """
        weight = unwrap(model).get_input_embeddings().weight
        device = sharded_on or weight.device
        self._model = model
        self.lockstep = sharded_on is not None
        """Whether the processes run every pass together."""
        self.plain = packing == "never"
        """Whether to run the model as it comes: padded, and on its own kernels."""
        self._always = packing == "always"
        self._window = attention_window(model)
        self._reported: set[str] = set()
        # A tree replaces the model's own mask, window and all, and some models size theirs by the
        # position limit. Within both, a pack is exact.
        limits = (self._window, position_limit(unwrap(model).config))
        self._longest_pack = min((limit for limit in limits if limit), default=None)

        buckets = is_accelerator(device) and not self.plain
        collator = Collator(device, weight.dtype, False, False, buckets, self._longest_pack)
        collator = replace(collator, selects_logits=selects_logits(model, collator))
        trees = not self.plain and packing_obstacle(model, replace(collator, trees=True)) is None
        self.obstacle = None if trees else packing_obstacle(model, collator)
        self._collator = replace(collator, trees=trees)
        self._costs = None if self.obstacle else _costs(model, self._collator)
        self._prefix_cache = PrefixCache(model, self._collator) if frozen else None
        may_fuse = trees and not (buckets or compiled or frozen or self.lockstep)
        layers = fusable_layers(model) if may_fuse else []
        self._fusable = layers if layers and fuses(model, self._collator, layers) else []

    def __call__(
        self,
        sequences: Sequence[Tokens],
        passes: float = 1,
        *,
        grows: bool = False,
        states_from: int | None = None,
    ) -> list[Batch]:
        """The forward passes that hold these sequences.

        Args:
            passes: How many are to come over each batch, as to generate. Many favour few batches.
            grows: Whether each adds a token to every sequence, which a pack pays for most.
            states_from: The first token whose state will be read, and so must be computed.
        """
        if not (packs := self._packs(sequences, passes, int(passes * grows))):
            return [self._collator.padded(sequences)]
        cached_prefix = self._get_cached_prefix(sequences, states_from)
        # What follows a cached prefix needs a mask, which must stay small.
        longest = 2 * MAX_TOKENS_IN_PACK + (cached_prefix.length if cached_prefix else 0)
        return [
            self._collator.packed(
                sequences, pack, cached_prefix if pack.length <= longest else None
            )
            for pack in packs
        ]

    def _packs(self, sequences: Sequence[Tokens], passes: float, more: int) -> list[Pack] | None:
        """None where a padded batch is cheaper, or is the only exact one."""
        width, obstacle = max(len(tokens.inputs) for tokens in sequences), self.obstacle
        if not obstacle and self._window and width > self._window:
            obstacle = f"a row is longer than its sliding window of {self._window:,} tokens"
        if obstacle and not self.plain:
            self._report(obstacle)
        if obstacle or self.plain or not self._costs:
            return None
        costs = replace(self._costs, per_pass=self._costs.per_pass * passes)
        costs = replace(costs, per_block=None) if more else costs
        packs = plan_packs(sequences, costs, self._longest_pack)
        sizes = ((pack.length, pack.prefix, len(pack.members)) for pack in packs)
        cost = sum(costs.estimate_pack(length + more * n, prefix, n) for length, prefix, n in sizes)
        return (
            packs
            if self._always or cost <= costs.estimate_padded(width + more, len(sequences))
            else None
        )

    def _get_cached_prefix(
        self, sequences: Sequence[Tokens], before: int | None
    ) -> CachedPrefix | None:
        if self._prefix_cache is None or len(ids := shared_by(sequences)[:before]) < CHUNK:
            return None
        return self._prefix_cache.get_prefix(ids) if self._supports_prefix_cache else None

    @contextmanager
    def running(self) -> Iterator[None]:
        """With no gradient and no change to the weights, so a long prefix is read only once."""
        before, model = self._prefix_cache, self._model
        self._prefix_cache = before or PrefixCache(model, self._collator)
        try:
            with inference(model), ExitStack() as stack:
                if not (self.plain or self.lockstep):
                    stack.enter_context(use_custom_kernels(model))
                    stack.enter_context(self.fused())
                if self._collator.trees and self.device.type == "cpu":  # For padded batches too.
                    stack.enter_context(pack_attention(model))
                if self._collator.buckets:
                    stack.enter_context(without_cudnn_attention())
                yield
        finally:
            self._prefix_cache = before

    def fused(self) -> AbstractContextManager[None]:
        """Within this, the decoder layers that wean knows run its own code on a CPU."""
        return fusing(self._fusable)

    def map[Result](
        self,
        function: Callable[[Batch], Iterable[Result]],
        sequences: Sequence[Tokens],
        states_from: int | None = None,
    ) -> list[Result]:
        """`function` gives a result for each sequence of a batch. These are put back in order."""
        results: dict[int, Result] = {}
        for batch in self(sequences, states_from=states_from):
            results |= zip(batch.members, function(batch), strict=True)
        return [results[index] for index in range(len(sequences))]

    def open(self, batch: Batch, more_tokens: int) -> OpenPack | None:
        """Run a batch such that its sequences can go on, if this model and batch allow that."""
        length = batch.cached_length + batch.inputs["input_ids"].numel() + more_tokens
        if batch.packed and length <= (self._longest_pack or length) and self.continues_packs:
            return OpenPack(self._model, batch, self._collator.dtype)
        return None

    @cached_property
    def continues_packs(self) -> bool:
        return continues_packs(self._model, self._collator)

    @cached_property
    def _supports_prefix_cache(self) -> bool:
        return supports_prefix_cache(self._model, self._collator)

    @property
    def runs_ahead(self) -> bool:
        """Whether work is queued, so that reading a result would make the device wait."""
        return is_accelerator(self.device)

    @property
    def device(self) -> torch.device:
        return self._collator.device

    def _report(self, obstacle: str) -> None:
        if obstacle not in self._reported:
            self._reported.add(obstacle)
            logger.warning("Rows are padded for this model, which is slower: %s.", obstacle)


class PaddingBatcher(Batcher):
    """One plain pass each time, for DeepSpeed, which takes its step within the backward pass."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        # No trial batches, which it would take for the order of every later pass.
        self._model, self._prefix_cache, self.lockstep, self.plain = model, None, True, True
        self._collator = Collator(device, torch.float32, selects_logits=False)
        self._fusable = []

    def _packs(self, sequences: Sequence[Tokens], passes: float, more: int) -> None:
        return None


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def _costs(model: nn.Module, collator: Collator) -> Costs:
    config = unwrap(model).config.get_text_config()
    per_layer = Size.from_model(model).layers / config.num_hidden_layers
    launch = _LAUNCH_FLOPS.get(collator.device.type, _ACCELERATOR_LAUNCH_FLOPS)
    in_blocks = collator.trees and not collator.buckets
    per_block = launch / (6 * per_layer) / _BLOCKS_FOR_A_LAUNCH if in_blocks else None
    if collator.device.type == "cpu" and collator.dtype == torch.bfloat16:
        launch *= _CPU_BFLOAT16_OVERHEAD
    # A token costs 6 FLOPs a weight. A pair of tokens costs 12 for each unit of width, in kernels
    # about half as efficient.
    return Costs(
        per_pass=_WEIGHT_READ_TOKENS + launch / (6 * per_layer),
        break_even_length=per_layer / (4 * config.hidden_size),
        per_block=per_block,
    )
