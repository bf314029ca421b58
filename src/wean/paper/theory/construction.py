"""A transformer whose weights are set so that it equals the hard surrogate (Lemma H.4).

    sink │ a token for each rule: its key in A, its context in B │ the input's pairs in A │ d pads

Causal attention cannot look ahead, so the sequence moves one token to the right at each level. A
head with nothing to do attends to the sink, which is all zeros.
"""

import math

import torch
from torch import Tensor, nn

from wean.errors import WeanError
from wean.paper.theory.layers import Attention, Head, Mlp

SCALE = 2048
"""Of attention scores. The softmax of a losing one then underflows to exactly zero."""
_STEEP = 32
"""GELU(32 z) / 32 is exactly max(z, 0) for a whole number z."""


class _Slots:
    """The parts of a token. Each is a matrix that reads the part, and its transpose writes it."""

    def __init__(self, depth: int, size: int) -> None:
        sizes = [size**2, size**2, depth, 1, 1, 1, 1]
        parts = torch.eye(sum(sizes), dtype=torch.float64).split(sizes)
        self.a, self.b, self.level, self.start, self.end, self.rule, self.input = parts
        self.token = self.rule + self.input  # 1 everywhere but at the sink.
        self.size, self.width = size, sum(sizes)
        grid = self.a.view(size, size, -1)
        self.first, self.second = grid.sum(1), grid.sum(0)  # The characters of the pair in A.
        self.left, self.right = self.b[:size], self.b[size : 2 * size]


class ConstructedTransformer(nn.Module):
    """2d attention layers and 2d MLPs, of width 2n² + d + 4."""

    def __init__(self, weights_DPP: Tensor, scale: float = SCALE) -> None:
        """The weights are compiled into the MLPs, and cannot be trained there as W is."""
        super().__init__()
        weights_DPP = torch.as_tensor(weights_DPP)
        s = _Slots(len(weights_DPP), math.isqrt(weights_DPP.shape[1]))
        layers: list[nn.Module] = []
        for level, weights_PP in enumerate(weights_DPP):
            layers += [_shift_attention(s, scale), _shift_mlp(s)]  # Algorithm 5
            layers += [_look_up(s, level, scale), _hardmax_mlp(s, weights_PP)]  # Algorithm 6
        self.layers = nn.Sequential(*layers)
        self._slots, self._shape, self.width = s, tuple(weights_DPP.shape), s.width

    def forward(self, tokens_TW: Tensor) -> Tensor:
        output_TW: Tensor = self.layers(tokens_TW)
        return output_TW

    def embed(self, context_DPP: Tensor, sequence_PM: Tensor) -> Tensor:
        s, (depth, pairs, _), count = self._slots, self._shape, sequence_PM.shape[1]
        context_DPP = torch.as_tensor(context_DPP)
        if context_DPP.shape != self._shape or not _one_hot_or_zero(context_DPP):
            raise WeanError(
                f"The context must have the shape {self._shape}, and one-hot or zero columns."
            )
        if (
            len(sequence_PM) != pairs
            or not _one_hot_or_zero(sequence_PM)
            or sequence_PM.sum() < count
        ):
            raise WeanError(f"The sequence must have {pairs} rows, and one-hot columns.")
        rules_DPW = s.a + context_DPP.double().mT @ s.b + s.level[:, None] + s.rule
        rest_TW = s.input.repeat(count + depth, 1)
        rest_TW[:count] += sequence_PM.double().T @ s.a
        rest_TW[0] += s.start[0]
        rest_TW[count] += s.end[0]
        tokens_TW = torch.cat([0 * s.input, rules_DPW.view(depth * pairs, -1), rest_TW])
        return tokens_TW.to(next(self.parameters()).dtype)

    def translate(self, context_DPP: Tensor, sequence_PM: Tensor) -> Tensor:
        """What `hard_surrogate` gives, read from slot A of the last tokens."""
        pairs, count = sequence_PM.shape
        tokens_TW: Tensor = self(self.embed(context_DPP, sequence_PM))
        return tokens_TW[-count:, :pairs].T


def _one_hot_or_zero(columns: Tensor) -> bool:
    return bool(((columns == 0) | (columns == 1)).all() and (columns.sum(-2) <= 1).all())


def _shift_attention(s: _Slots, scale: float) -> Attention:
    """B gets the second character of the previous pair and the first of this one. A is cleared."""
    flags = s.start.T @ s.start + s.end.T @ s.end
    right_first = s.right.T @ s.first
    # With the bias of 2, an input token beats the sink, and a rule does not.
    query, key = scale * s.token, -s.input - 3 * s.rule
    return Attention(
        Head(query, key, s.left.T @ s.second + flags, bias=2 * scale, behind=1),
        Head(query, key, right_first - s.a.T @ s.a - flags, bias=2 * scale, behind=0),
        # The pad at the end has no pair of its own, and takes the first character of all.
        Head(scale * torch.cat([s.end, s.token]), torch.cat([2 * s.start, -s.token]), right_first),
    )


def _shift_mlp(s: _Slots) -> Mlp:
    """A gets the outer product of the two characters. B is cleared."""
    both = (s.left[:, None] + s.right).flatten(0, 1) - s.input
    halves = torch.cat([s.left, s.right])
    return _mlp(s, (both, s.a), (halves, -halves))


def _look_up(s: _Slots, level: int, scale: float) -> Attention:
    """B gets the context's column. Only a match of both key and level beats the sink."""
    query = torch.cat([s.a, s.input, s.token])
    key = torch.cat([s.a, s.level[level : level + 1], -1.5 * s.token])
    return Attention(Head(scale * query, key, s.b.T @ s.b))


def _hardmax_mlp(s: _Slots, weights_PP: Tensor) -> Mlp:
    """A gets the context's value if that beats the weights, and otherwise theirs. B is cleared."""
    values_PP = torch.eye(len(weights_PP), dtype=weights_PP.dtype)
    winners_PP = torch.stack([(value_P[:, None] + weights_PP).argmax(0) for value_P in values_PP])
    wins_PP = (winners_PP == torch.arange(len(weights_PP))[:, None]).double()  # By value and key.
    return _mlp(
        s,
        (s.b + wins_PP @ s.a - s.input, s.a),
        (s.a - wins_PP.T @ s.b, s.a[weights_PP.argmax(0)]),
        (s.a, -s.a),
        (s.b, -s.b),
    )


def _mlp(s: _Slots, *units: tuple[Tensor, Tensor]) -> Mlp:
    """Each unit writes its second row where its first comes to 1. None fires at a rule."""
    reads, writes = (torch.cat(rows) for rows in zip(*units, strict=True))
    return Mlp(_STEEP * (reads - 2 * s.rule), writes.T / _STEEP)
