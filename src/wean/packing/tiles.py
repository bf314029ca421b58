"""Attention over a pack on a CPU, as matrix products over small tiles of queries.

A tile meets only the keys that one of its queries can see. PyTorch's fused kernel computes every
pair under a mask, and computes it again for the gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import torch
from torch import Tensor

from wean.packing.masks import additive_mask, visible
from wean.packing.products import arithmetic_for

# Smaller tiles compute fewer pairs in vain, and take more calls.
QUERIES_IN_A_TILE = 72
# Every pair is kept for the gradient, so this bound keeps the memory linear.
MAX_KEYS_PER_QUERY = 512


@dataclass(frozen=True)
class Tile:
    queries: slice
    prefix: int
    """The first keys, which all of its queries see."""
    branch_keys: slice
    """The other keys that any of them sees."""
    hidden_QK: Tensor
    """What is added to the scores of those."""

    def select(self, x_GKD: Tensor) -> Tensor:
        """Its part of the keys or of the values."""
        if self.prefix == self.branch_keys.start:
            return x_GKD[:, : self.branch_keys.stop]
        if not self.prefix:
            return x_GKD[:, self.branch_keys]
        return torch.cat([x_GKD[:, : self.prefix], x_GKD[:, self.branch_keys]], 1)

    def add_to(self, total_GKD: Tensor, part_GKD: Tensor) -> None:
        if self.prefix:
            total_GKD[:, : self.prefix].add_(part_GKD[:, : self.prefix])
        total_GKD[:, self.branch_keys].add_(part_GKD[:, self.prefix :])


def build_tiles(
    branches: Sequence[int], cached_length: int, dtype: torch.dtype
) -> list[Tile] | None:
    """None if they would keep too much. `cached_length` keys come before those of the prefix."""
    branch_T, shared = torch.tensor(branches), branches.count(0)
    tiles, pairs_left = [], MAX_KEYS_PER_QUERY * len(branches)
    for start, end in pairwise(_cuts(branches)):
        prefix = min(start, shared)
        first = max(branches.index(branches[start]), prefix)
        pairs_left -= (end - start) * (cached_length + prefix + end - first)
        if pairs_left < 0:
            return None
        seen_QK = visible(branch_T[first:end], torch.arange(start - first, end - first))
        hidden_QK = additive_mask(seen_QK, dtype)[0, 0]
        branch_keys = slice(cached_length + first, cached_length + end)
        tiles.append(Tile(slice(start, end), cached_length + prefix, branch_keys, hidden_QK))
    return tiles


def _cuts(branches: Sequence[int]) -> list[int]:
    """A long branch is cut evenly, and short ones share a tile."""
    cuts = [0]
    for _, branch in groupby(branches):
        start, length = cuts[-1], len(list(branch))
        if len(cuts) > 1 and start - cuts[-2] + length <= QUERIES_IN_A_TILE:
            cuts.pop()
        pieces = max(round(length / QUERIES_IN_A_TILE), 1)
        cuts += [start + length * (n + 1) // pieces for n in range(pieces)]
    return cuts


def suits_tiles(value: Tensor) -> bool:
    """The backward pass runs outside autocast, and in float16 a score could overflow."""
    return arithmetic_for(value) == value.dtype and value.dtype != torch.float16


def by_tiles(
    query_1HQD: Tensor, key_1GKD: Tensor, value_1GKD: Tensor, tiles: list[Tile], scale: float | None
) -> Tensor:
    """The heads of a group share their keys, and so their queries are stacked."""
    _, heads, length, width = query_1HQD.shape
    dtype, groups = value_1GKD.dtype, key_1GKD.shape[1]
    query_QGRD = query_1HQD.to(dtype).transpose(1, 2).reshape(length, groups, -1, width)
    key_GKD, value_GKD = key_1GKD.to(dtype).squeeze(0), value_1GKD.squeeze(0)
    inputs = (query_QGRD, key_GKD, value_GKD, tiles, scale or width**-0.5)
    output_QGRD: Tensor = _Tiles.apply(*inputs)
    return output_QGRD.view(1, length, heads, -1)


class _Tiles(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query_QGRD: Tensor,
        key_GKD: Tensor,
        value_GKD: Tensor,
        tiles: list[Tile],
        scale: float,
    ) -> Tensor:
        length, groups, heads, _ = query_QGRD.shape
        query_GQRD = query_QGRD.new_empty(groups, length, heads, query_QGRD.shape[-1])
        torch.mul(query_QGRD.transpose(0, 1), scale, out=query_GQRD)
        output_QGRD = value_GKD.new_empty(length, groups, heads, value_GKD.shape[-1])
        output_GQRD, kept = output_QGRD.transpose(0, 1), []
        for tile in tiles:
            scores_GSK = query_GQRD[:, tile.queries].flatten(1, 2).bmm(tile.select(key_GKD).mT)
            scores_GQRK = scores_GSK.unflatten(1, (-1, heads))
            scores_GQRK[..., tile.prefix :].add_(tile.hidden_QK[:, None])
            probabilities_GSK = scores_GSK.softmax(-1)
            output_GSD = probabilities_GSK.bmm(tile.select(value_GKD))
            output_GQRD[:, tile.queries] = output_GSD.unflatten(1, (-1, heads))
            if any(ctx.needs_input_grad):
                kept.append(probabilities_GSK)
        ctx.save_for_backward(query_GQRD, key_GKD, value_GKD, *kept)
        ctx.tiles, ctx.scale = tiles, scale
        return output_QGRD

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, doutput_QGRD: Tensor) -> tuple[Tensor | None, ...]:
        query_GQRD, key_GKD, value_GKD, *kept = ctx.saved_tensors
        groups, length, heads, width = query_GQRD.shape
        dquery_QGRD = query_GQRD.new_empty(length, groups, heads, width)
        doutput_GQRD, dquery_GQRD = doutput_QGRD.transpose(0, 1), dquery_QGRD.transpose(0, 1)
        dkey_GKD, dvalue_GKD = torch.zeros_like(key_GKD), torch.zeros_like(value_GKD)
        for tile, probabilities_GSK in zip(ctx.tiles, kept, strict=True):
            doutput_GSD = doutput_GQRD[:, tile.queries].flatten(1, 2)
            tile.add_to(dvalue_GKD, probabilities_GSK.mT.bmm(doutput_GSD))
            weighted_GSK = doutput_GSD.bmm(tile.select(value_GKD).mT).mul_(probabilities_GSK)
            total_GS1 = weighted_GSK.sum(-1, keepdim=True)
            dscores_GSK = weighted_GSK.addcmul_(probabilities_GSK, total_GS1, value=-1)
            tile.add_to(dkey_GKD, dscores_GSK.mT.bmm(query_GQRD[:, tile.queries].flatten(1, 2)))
            dquery_GSRD = dscores_GSK.bmm(tile.select(key_GKD)).unflatten(1, (-1, heads))
            torch.mul(dquery_GSRD, ctx.scale, out=dquery_GQRD[:, tile.queries])
        return dquery_QGRD, dkey_GKD, dvalue_GKD, None, None
