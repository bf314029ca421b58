"""The paper's measure: teacher-forced accuracy on the answer's characters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from wean.data.example import Example
from wean.encoding.renderer import FINAL_PROGRESS
from wean.encoding.tokens import Encoder
from wean.models.load import inference
from wean.packing.batch import Batch
from wean.packing.batcher import Batcher
from wean.paper.mlt.compact import CompactEncoder
from wean.paper.mlt.task import to_characters
from wean.paper.mlt.text import ThinkingEncoder
from wean.settings import ROW_BATCH_SIZE


def character_accuracy(model: Any, encoder: Encoder, examples: Sequence[Example]) -> float:
    """With no rule in the prompt. A character counts once, be it half a token or several."""
    sequences = [encoder(example, [], FINAL_PROGRESS)[0] for example in examples]
    batcher, parts = Batcher(model), []

    def predicted_and_true(batch: Batch) -> Sequence[torch.Tensor]:
        return batch.by_sequence(torch.stack([batch.logits(model).argmax(-1), batch.targets], 1))

    with inference(model):
        for start in range(0, len(sequences), ROW_BATCH_SIZE):
            parts += batcher.map(predicted_and_true, sequences[start : start + ROW_BATCH_SIZE])
    tokens_2N = torch.cat(parts).T.cpu().numpy()
    if isinstance(encoder, CompactEncoder):
        predicted, true = to_characters(tokens_2N, encoder.vocabulary.size)
        return float((predicted == true).mean())
    assert isinstance(encoder, ThinkingEncoder)
    predicted, true = tokens_2N[:, ~np.isin(tokens_2N[1], encoder.stop_ids)]
    widths = [len(ids) for example in examples for ids in encoder.answer(example)]
    return float(np.logical_and.reduceat(predicted == true, np.cumsum([0, *widths[:-1]])).mean())
