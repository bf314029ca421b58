"""What a model predicted at a row's tokens, kept so that the model need not be run again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from torch import Tensor, nn

from wean.encoding.tokens import Tokens
from wean.models.load import inference
from wean.packing.batch import Batch, copy_to_device
from wean.packing.batcher import Batcher

# The rest of the vocabulary is stored as one tail mass.
LIKELIEST = 32
_ROW_BATCH_SIZE = 16
_MIN_TAIL_MASS = 1e-6  # Less than this is lost in the rounding of a sum that is near 1.


@dataclass(frozen=True)
class Recorded(Tokens):
    """With a recording for each supervised token."""

    ids_NK: Tensor
    probabilities_NK: Tensor
    states_NLD: Tensor | None = None
    """Those from which the tokens were predicted."""
    is_reference: bool = field(default=False, kw_only=True)
    """Whether it is unrelated text, on which the model is held to what it predicted before."""


def record(
    model: nn.Module,
    batcher: Batcher,
    student_sequences: Sequence[Tokens],
    views: Sequence[Tokens],
    layers: Sequence[int] = (),
) -> list[Recorded]:
    """Return `student_sequences` with the model's predictions for their targets in `views`."""

    def read(batch: Batch) -> list[tuple[Tensor, ...]]:
        if layers:
            logits_NV, states_NLD = batch.logits_and_states(model, layers, predicting(batch))
        else:
            logits_NV = batch.logits(model)
        top = logits_NV.softmax(-1).topk(min(LIKELIEST, logits_NV.shape[-1] - 1))
        kept = [top.indices, top.values, *([states_NLD.bfloat16()] if layers else [])]
        return list(zip(*(batch.by_sequence(part.cpu()) for part in kept), strict=True))

    with inference(model):
        starts = range(0, len(views), _ROW_BATCH_SIZE)
        kept = [one for n in starts for one in batcher.map(read, views[n : n + _ROW_BATCH_SIZE])]
    return [
        Recorded(t.ids, t.loss_spans, *parts)
        for t, parts in zip(student_sequences, kept, strict=True)
    ]


def predicting(batch: Batch) -> list[list[int]]:
    """For each sequence, the tokens whose outputs predict the supervised ones."""
    return [[index - 1 for index in tokens.supervised] for tokens in batch.sequences]


def compute_losses(logits_NV: Tensor, batch: Batch) -> Sequence[Tensor]:
    """For each sequence, KL(recording ‖ model), or with no recording the cross-entropy, summed."""
    parts = zip(batch.by_sequence(logits_NV), batch.by_sequence(batch.targets), strict=True)
    return [
        _divergence(tokens, student_NV)
        if isinstance(tokens, Recorded)
        else nn.functional.cross_entropy(student_NV, targets_N, reduction="sum")
        for tokens, (student_NV, targets_N) in zip(batch.sequences, parts, strict=True)
    ]


def _divergence(tokens: Recorded, logits_NV: Tensor) -> Tensor:
    ids_NK, probabilities_NK = (
        copy_to_device(x, logits_NV.device) for x in (tokens.ids_NK, tokens.probabilities_NK)
    )
    student_NK = logits_NV.gather(-1, ids_NK) - logits_NV.logsumexp(-1, keepdim=True)
    student_tail_mass_N = (1 - student_NK.exp().sum(-1)).clamp(min=_MIN_TAIL_MASS).log()
    tail_mass_N = (1 - probabilities_NK.sum(-1)).clamp(min=0)
    divergence = partial(nn.functional.kl_div, reduction="sum")
    return divergence(student_NK, probabilities_NK) + divergence(student_tail_mass_N, tail_mass_N)
