"""The tensors of one forward pass, packed or padded."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from wean.encoding.tokens import Tokens
from wean.packing.attention import CachedPrefix, Tree, get_block_lengths, pack_attention
from wean.packing.masks import additive_mask, visible
from wean.packing.plan import Pack
from wean.packing.tiles import build_tiles


@dataclass(frozen=True)
class Batch:
    """Whichever the layout, supervised tokens come sequence by sequence, in order."""

    sequences: Sequence[Tokens]
    members: Sequence[int]
    """Where each sequence stood among those that were split into batches."""
    inputs: dict[str, Any]
    predicts: Tensor
    """Of the shape of `input_ids`: true where the output is for a supervised token."""
    targets: Tensor
    packed: bool
    picked: Tensor | None = None
    """Where those outputs lie among the logits, if the model gives others too."""
    prefix: int = 0
    """The tokens that the sequences of a pack hold once."""
    branches: Sequence[int] = ()
    """For each token of a pack, 0 in the prefix and then the number of its sequence, from 1."""

    @property
    def cached_length(self) -> int:
        """The tokens of the prefix that an earlier pass has read, and that this one leaves out."""
        return self.prefix - self.branches.count(0)

    def attention(self, model: nn.Module) -> AbstractContextManager[None]:
        """Within this, the model can run on `inputs`."""
        return pack_attention(model) if "wean_tree" in self.inputs else nullcontext()

    def run(self, model: nn.Module, *, use_cache: bool = False, **options: Any) -> Any:
        with self.attention(model):
            return model(**self.inputs, use_cache=use_cache, **options)

    def logits(self, model: nn.Module) -> Tensor:
        """Float32 logits for `targets`, of shape (supervised tokens, vocabulary)."""
        return self.at_targets(self.run(model).logits)

    def logits_and_states(
        self, model: nn.Module, layers: Sequence[int], chosen: Sequence[Sequence[int]]
    ) -> tuple[Tensor, Tensor]:
        """Also the states at each sequence's `chosen` tokens, as (tokens, layers, width)."""
        output = self.run(model, output_hidden_states=True)
        return self.at_targets(output.logits), self.select_states(output, layers, chosen)

    def select_states(
        self, output: Any, layers: Sequence[int], chosen: Sequence[Sequence[int]]
    ) -> Tensor:
        """Return the states of `logits_and_states`, from the output of a pass that kept them."""
        flat_indices, shift, cached_length = [], 0, self.cached_length
        for tokens, indices in zip(self.sequences, chosen, strict=True):
            flat_indices += [index if index < self.prefix else index + shift for index in indices]
            shift += len(tokens.inputs) - self.prefix if self.packed else self.predicts.shape[1]
        assert min(flat_indices, default=cached_length) >= cached_length
        device = self.targets.device
        indices_S = copy_to_device(
            torch.tensor(flat_indices, dtype=torch.long) - cached_length, device
        )
        states = (output.hidden_states[layer].flatten(0, 1).to(device) for layer in layers)
        return torch.stack([states_TD[indices_S] for states_TD in states], 1).float()

    def at_targets(self, logits: Tensor) -> Tensor:
        if self.picked is not None:
            logits = logits.flatten(0, 1)[self.picked.to(logits.device)]
        return logits.reshape(len(self.targets), logits.shape[-1]).float().to(self.targets.device)

    def by_sequence(self, values_N: Tensor) -> Sequence[Tensor]:
        """Split a value for each of `targets` into those of each sequence."""
        return torch.split(values_N, [len(tokens.supervised) for tokens in self.sequences])


@dataclass(frozen=True)
class Collator:
    device: torch.device
    dtype: torch.dtype
    selects_logits: bool
    """Whether the model can run its output layer at chosen positions only."""
    trees: bool = False
    """Whether it takes wean's attention. If not, a pack's mask covers every pair of tokens."""
    buckets: bool = False
    """Whether lengths are rounded, for kernels that are planned anew for each shape."""
    longest: int | None = None
    """No row is rounded up beyond this."""

    def padded(self, sequences: Sequence[Tokens]) -> Batch:
        width = self._rounded(max(len(tokens.inputs) for tokens in sequences))
        ids_BT = torch.zeros(len(sequences), width, dtype=torch.long)
        real_BT = torch.zeros_like(ids_BT)
        predicts_BT = torch.zeros_like(ids_BT, dtype=torch.bool)
        for row, tokens in enumerate(sequences):
            ids_BT[row, : len(tokens.inputs)] = torch.tensor(tokens.inputs)
            real_BT[row, : len(tokens.inputs)] = 1
            predicts_BT[row, [index - 1 for index in tokens.supervised]] = True
        inputs: dict[str, Any] = {"input_ids": ids_BT, "attention_mask": real_BT}
        # No token sees the padding after it, and transformers would wait to look for any.
        if self.trees and self.buckets and width <= (self.longest or width):
            inputs |= self._attention([1] * width, None)
        return self._batch(sequences, range(len(sequences)), inputs, predicts_BT, packed=False)

    def packed(
        self, sequences: Sequence[Tokens], pack: Pack, cached_prefix: CachedPrefix | None = None
    ) -> Batch:
        """The tokens in `cached_prefix` are omitted."""
        members = [sequences[index] for index in pack.members]
        cached_length = cached_prefix.length if cached_prefix else 0
        ids = list(members[0].ids[cached_length : pack.prefix])
        positions = list(range(cached_length, pack.prefix))
        branches = [0] * len(ids)
        predicts_BT = torch.zeros(
            1, self._rounded(pack.length - cached_length, cached_length), dtype=torch.bool
        )
        for branch, tokens in enumerate(members, 1):
            shift = len(ids) - pack.prefix
            predicts_BT[0, [index - 1 + shift for index in tokens.supervised]] = True
            branch_ids = list(tokens.inputs[pack.prefix :])
            if branch == len(members):  # What follows the last branch is seen by no real token.
                branch_ids += [0] * (predicts_BT.shape[1] - len(ids) - len(branch_ids))
            ids += branch_ids
            positions += range(pack.prefix, pack.prefix + len(branch_ids))
            branches += [branch] * len(branch_ids)
        inputs = {"input_ids": torch.tensor([ids]), "position_ids": torch.tensor([positions])}
        inputs |= self._attention(branches, cached_prefix)
        batch = self._batch(members, pack.members, inputs, predicts_BT, packed=True)
        return replace(batch, prefix=pack.prefix, branches=branches)

    def _attention(
        self, branches: Sequence[int], cached_prefix: CachedPrefix | None
    ) -> dict[str, Any]:
        branch_T = copy_to_device(torch.tensor(branches), self.device)
        if not self.trees:
            if branches[-1] == 1:
                return {}
            visible_TT = visible(branch_T, torch.arange(len(branches), device=self.device))
            return {"attention_mask": additive_mask(visible_TT, self.dtype)}
        sizes = get_block_lengths(branches)
        if self.buckets:
            trunk = sizes[0] - sizes[0] % _bucket_width(sizes[0])
            sizes = [trunk, len(branches) - trunk]
        if branches[-1] == 1 and not cached_prefix:  # A row on its own is all trunk.
            sizes = [len(branches)]
        cached_length = cached_prefix.length if cached_prefix else 0
        tiles = None if self.buckets else build_tiles(branches, cached_length, self.dtype)
        return {
            # No mask is made in place of a 4D one. Any other attention fails on this, as it should.
            "attention_mask": torch.empty(1, 1, 0, 0, dtype=self.dtype, device=self.device),
            "wean_tree": Tree(branch_T, sizes, cached_length, tiles),
            "wean_cached_prefix": cached_prefix,
        }

    def _rounded(self, length: int, start: int = 0) -> int:
        spare = -length % _bucket_width(length) if self.buckets else 0
        available = self.longest - start - length if self.longest else spare
        return length + max(min(spare, available), 0)

    def _batch(
        self,
        sequences: Sequence[Tokens],
        members: Sequence[int],
        inputs: dict[str, Any],
        predicts_BT: Tensor,
        packed: bool,
    ) -> Batch:
        picked = None
        if not self.selects_logits:
            picked = predicts_BT.flatten().nonzero()[:, 0]
        elif packed:
            inputs["logits_to_keep"] = predicts_BT[0].nonzero()[:, 0]
        elif "wean_tree" in inputs:  # As many for each row, since a device must count a mask first.
            max_targets = int(predicts_BT.sum(1).max())
            kept_BN = predicts_BT.argsort(stable=True, dim=1, descending=True)[:, :max_targets]
            inputs["logits_to_keep"] = kept_BN
            picked = predicts_BT.gather(1, kept_BN).flatten().nonzero()[:, 0]
        else:
            inputs["logits_to_keep"] = predicts_BT
        targets = [tokens.ids[index] for tokens in sequences for index in tokens.supervised]
        return Batch(
            sequences,
            members,
            {
                k: copy_to_device(x, self.device) if isinstance(x, Tensor) else x
                for k, x in inputs.items()
            },
            copy_to_device(predicts_BT, self.device),
            copy_to_device(torch.tensor(targets, dtype=torch.long), self.device),
            packed,
            None if picked is None else copy_to_device(picked, self.device),
        )


def _bucket_width(length: int) -> int:
    """Four lie between a length and its double, so at most a fifth of a row is padding."""
    return min(max(2 ** length.bit_length() // 8, 32), 512)


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain copy to a GPU would first wait for all the work that is queued there."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class OpenPack:
    """The new tokens join the same row, so a shared prefix is neither computed nor stored twice."""

    def __init__(self, model: nn.Module, batch: Batch, dtype: torch.dtype) -> None:
        self._model = model
        self._batch = batch
        self._dtype = dtype
        output = batch.run(model, use_cache=True)
        self._cache = output.cache
        cached_prefix = batch.inputs.get("wean_cached_prefix")
        self._recalling = {"wean_cached_prefix": cached_prefix} if cached_prefix else {}
        self.logits = batch.at_targets(output.logits)
        """As `Batch.logits` gives them."""

    def branch(self, targets: Sequence[int]) -> None:
        """Start a branch in the place of each of these, which are indices into the targets."""
        batch = self._batch
        at_B = batch.predicts[0].nonzero()[targets, 0]
        self._next_position_B = batch.inputs["position_ids"][0, at_B] + 1
        branch_T = at_B.new_tensor([0] * batch.cached_length + list(batch.branches))
        self._visible_BT = visible(branch_T, at_B + batch.cached_length)

    def extend(self, branches: Sequence[int], tokens: Sequence[int]) -> Tensor:
        """Add a token to each of these branches, and return the logits of the one after it."""
        device = self._visible_BT.device
        chosen_A = torch.tensor(branches, device=device)
        same_branch_BA = torch.arange(len(self._visible_BT), device=device)[:, None] == chosen_A
        self._visible_BT = torch.cat([self._visible_BT, same_branch_BA], dim=1)
        with self._batch.attention(self._model):
            output = self._model(
                input_ids=torch.tensor([tokens], device=device),
                position_ids=self._next_position_B[None, chosen_A],
                attention_mask=additive_mask(self._visible_BT[chosen_A], self._dtype),
                cache=self._cache,
                use_cache=True,
                **self._recalling,
            )
        self._next_position_B[chosen_A] += 1
        logits: Tensor = output.logits[0].float()
        return logits
