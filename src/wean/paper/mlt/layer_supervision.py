"""Stage 1 for the small model: teach each pair of layers to carry out one level.

At THINK block i, layer 2i - 1 must hold the rotated pair, and layer 2i its translation. Early on,
some blocks are told their answer, so that a later level can learn before the earlier ones work.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.tokens import Tokens
from wean.packing.batch import Batch
from wean.paper.mlt.compact import CompactEncoder
from wean.paper.mlt.task import Ints, get_keys, to_pairs

FIRST_CHANCE_TOLD = 0.5
TELLING_ENDS = 0.6
_NO_LOSS = -100


@dataclass(frozen=True)
class TracedTokens(Tokens):
    keys_DM: Ints
    values_DM: Ints


class TracingEncoder(CompactEncoder):
    """Needs examples with a column `levels`, which holds the sequence at every level."""

    def __call__(self, example: Example, hints: Sequence[Hint], progress: float) -> list[Tokens]:
        ids, size, levels = self.vocabulary.ids, self.vocabulary.size, example.columns["levels"]
        keys_DM, values_DM = get_keys(levels[:-1], size), to_pairs(levels[1:], size)
        rng = random.Random(f"{example.row}/{progress}")
        chance = FIRST_CHANCE_TOLD * (1 - progress / TELLING_ENDS)
        told_D1 = np.array([[rng.random() < chance] for _ in keys_DM])
        answers_DM = np.take_along_axis(ids["told"], values_DM[..., None], axis=-1)[..., 0]
        tokens = self.encode(example, hints, np.where(told_D1, answers_DM, ids["think"]))
        untold = (np.where(told_D1, _NO_LOSS, pairs_DM) for pairs_DM in (keys_DM, values_DM))
        return [TracedTokens(tokens.ids, tokens.loss_spans, *untold)]


def layer_losses(model: Any, batch: Batch, progress: float) -> tuple[Tensor, int]:
    """The answer's loss, and two more for each level, all of equal weight."""
    output = batch.run(model, output_hidden_states=True)
    loss = nn.functional.cross_entropy(
        output.logits[batch.predicts], batch.targets, reduction="sum"
    )

    mlt = getattr(model, "module", model)
    vocabulary, llama = mlt.config.vocabulary, mlt.model
    traced: Any = batch.sequences
    keys_BDM = torch.as_tensor(np.stack([tokens.keys_DM for tokens in traced]))
    values_BDM = torch.as_tensor(np.stack([tokens.values_DM for tokens in traced]))
    # THINK ends where the first supervised position begins.
    starts_B = batch.predicts.flatten().nonzero()[:: vocabulary.pairs, 0]
    offsets_DM = torch.arange(-keys_BDM[0].numel(), 0).view_as(keys_BDM[0])
    thinking_BDM = starts_B[:, None, None] + offsets_DM.to(starts_B.device)
    for level in range(vocabulary.depth):
        for layer, vectors_2N, pairs_BDM in (
            (2 * level + 1, vocabulary.vectors["rule"][level, :2], keys_BDM),
            (2 * level + 2, vocabulary.vectors["pair"][level + 1], values_BDM),
        ):
            hidden = output.hidden_states[layer].flatten(0, 1)[thinking_BDM[:, level].flatten()]
            logits = llama.embed_tokens.score(llama.norm(hidden), vectors_2N)
            targets = pairs_BDM[:, level].flatten().to(logits.device)
            loss = loss + nn.functional.cross_entropy(
                logits, targets, ignore_index=_NO_LOSS, reduction="sum"
            )
    return loss, len(batch.targets)
