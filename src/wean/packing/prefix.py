"""A long prefix, such as a document, read once by a model whose weights stand still.

It is always read in the same chunks, so no result depends on which batches came before. A run that
is resumed therefore gets the same numbers as an unbroken one.
"""

from collections.abc import Sequence

from torch import nn

from wean.encoding.tokens import Tokens, common_length
from wean.packing.attention import CachedPrefix, KeysAndValues
from wean.packing.batch import Collator
from wean.packing.plan import Pack

CHUNK = 128


class PrefixCache:
    def __init__(self, model: nn.Module, collator: Collator) -> None:
        self._model, self._collator = model, collator
        self._ids: Sequence[int] = ()
        self._layers: KeysAndValues = []

    def get_prefix(self, ids: Sequence[int]) -> CachedPrefix:
        """Of as many whole chunks as `ids` holds. Those that are new are read now."""
        target_length = len(ids) // CHUNK * CHUNK
        known, layers = common_length(self._ids, ids) // CHUNK * CHUNK, self._layers
        for end in range(known + CHUNK, target_length + 1, CHUNK):
            row, earlier, layers = Tokens(ids[:end], [], answered=False), layers, []
            cached_prefix = CachedPrefix(earlier, end - CHUNK, kept=layers)
            self._collator.packed([row], Pack([0], end - 1, end), cached_prefix).run(self._model)
        # A short prompt that comes in between does not displace a document.
        if known < target_length and 2 * target_length >= len(self._ids):
            self._ids, self._layers = ids[:target_length], layers
        return CachedPrefix(layers, target_length)


def shared_by(sequences: Sequence[Tokens]) -> Sequence[int]:
    first, *others = (tokens.shareable for tokens in sequences)
    return first[: min((common_length(first, other) for other in others), default=0)]
