"""Deciding which sequences share a row.

A pack is one row that holds a common prefix once, and then the rest of each sequence. It wastes
nothing on padding, but a token costs more in a longer one, so a batch is cut into the packs that
cost least, or is padded if that costs less still.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from wean.encoding.tokens import Tokens, common_length

# Past its prefix. The cost model usually stops well short; this bounds the mask's memory.
MAX_TOKENS_IN_PACK = 2048
# A large pass falls out of a CPU's caches, much as if each token attended to this share of it.
_CROWDING = 1 / 8


def block_length(prefix: int) -> int:
    """The fewest queries that attend together. Each block copies the keys of the prefix."""
    return max(64, prefix // 4)


@dataclass(frozen=True)
class Costs:
    """The time of a pass, in units of what the matrix products of one token take."""

    per_pass: float
    break_even_length: float
    """The row length at which attention takes as long as the matrix products."""
    per_block: float | None = None
    """None where a pack's attention is not cut into blocks."""

    def estimate_padded(self, length: int, rows: int = 1) -> float:
        crowd = 0 if self.per_block is None else _CROWDING * rows * length
        return self._estimate(rows * length, attended=length + crowd)

    def estimate_pack(self, length: int, prefix: int, members: int) -> float:
        if self.per_block is None:
            return self.estimate_padded(length)
        branch_length = length - prefix
        block = max(block_length(prefix), branch_length / members)
        attended = min(prefix + block, length) + _CROWDING * length
        return self._estimate(length, attended) + self.per_block * branch_length / block

    def _estimate(self, tokens: int, attended: float) -> float:
        return self.per_pass + tokens * (1 + attended / self.break_even_length)


@dataclass(frozen=True)
class Pack:
    members: Sequence[int]
    """Indices into the batch."""
    prefix: int
    length: int


def plan_packs(sequences: Sequence[Tokens], costs: Costs, longest: int | None) -> list[Pack]:
    """The cheapest cut into packs of at most `longest` tokens. Any sequence may stand alone."""
    prompts = [list(tokens.shareable) for tokens in sequences]
    # Sorting puts like prompts together, and a run's prefix is the least of its neighbours'.
    order = sorted(range(len(sequences)), key=prompts.__getitem__)
    shared = [common_length(prompts[a], prompts[b]) for a, b in pairwise(order)]
    lengths = [len(sequences[index].inputs) for index in order]

    # best[n] is the cost of the first n sequences, and the last pack of the cut that gives it.
    best = [(0.0, Pack([], 0, 0))]
    for end in range(1, len(order) + 1):
        options = []
        prefix, total = len(prompts[order[end - 1]]), 0
        for start in reversed(range(end)):
            total += lengths[start]
            if others := end - start - 1:
                prefix = min(prefix, shared[start])
            length = total - others * prefix
            if others and (length - prefix > MAX_TOKENS_IN_PACK or length > (longest or length)):
                break
            cost = best[start][0] + costs.estimate_pack(length, prefix, others + 1)
            options.append((cost, start, prefix, length))
        cost, start, prefix, length = min(options)
        best.append((cost, Pack(order[start:end], prefix, length)))

    packs = []
    while (remaining := len(best) - 1) > 0:
        packs.append(best[remaining][1])
        del best[-len(packs[-1].members) :]
    return packs[::-1]
