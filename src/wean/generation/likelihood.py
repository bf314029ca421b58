"""Teacher-forced loss and accuracy, on rows and on unrelated text."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from wean.encoding.tokenizer import Vocabulary
from wean.encoding.tokens import Tokens
from wean.errors import WeanError
from wean.models.encoding import Encoding
from wean.models.load import inference, require_text
from wean.packing.batch import Batch
from wean.packing.batcher import Batcher

# Every token of a window carries loss, so its logits take far more memory than a row's.
RETAINED_WINDOW = 256
WINDOW_BATCH_SIZE = 2

Rows = Sequence[Sequence[Tokens]]


class Likelihood(NamedTuple):
    """Sums over supervised tokens, so that a mean does not depend on how rows were batched."""

    loss: float
    correct: int
    tokens: int

    @classmethod
    def total(cls, parts: Iterable[Likelihood]) -> Likelihood:
        losses, correct, tokens = zip(*parts, strict=True)
        return cls(sum(losses), sum(correct), sum(tokens))


def likelihoods(batch: Batch, logits_NV: Tensor) -> list[Likelihood]:
    """One for each of the batch's sequences."""
    losses_N = nn.functional.cross_entropy(logits_NV, batch.targets, reduction="none").cpu()
    correct_N = (logits_NV.argmax(-1) == batch.targets).cpu()
    parts = zip(batch.by_sequence(losses_N), batch.by_sequence(correct_N), strict=True)
    return [Likelihood(float(a.double().sum()), int(b.sum()), len(a)) for a, b in parts]


def score(model: nn.Module, batcher: Batcher, sequences: Sequence[Tokens]) -> list[Likelihood]:
    return batcher.map(lambda batch: likelihoods(batch, batch.logits(model)), sequences)


def score_rows(
    model: nn.Module, batcher: Batcher, rows: Sequence[Sequence[Tokens]], batch_size: int
) -> list[Likelihood]:
    """One for each row, over all of its sequences, with no gradient."""
    totals = []
    with inference(model):
        for start in range(0, len(rows), batch_size):
            part = rows[start : start + batch_size]
            scores = iter(score(model, batcher, [tokens for row in part for tokens in row]))
            totals += [Likelihood.total([next(scores) for _ in row]) for row in part]
    return totals


def retained_windows(texts: Sequence[str], encoding: Encoding) -> Rows:
    if not texts:
        return []
    require_text(encoding.tokenizer, "--retain-data")
    size = min(RETAINED_WINDOW, encoding.max_length or RETAINED_WINDOW)
    if not (windows := _windows(texts, encoding.tokenizer, size)):
        raise WeanError("--retain-data needs a text of two tokens or more.")
    return windows


def _windows(texts: Sequence[str], tokenizer: PreTrainedTokenizerBase, size: int) -> Rows:
    vocabulary = Vocabulary(tokenizer)
    start = vocabulary.start_ids
    token_limit = max(size - len(start), 1)
    encoded = (vocabulary.encode(vocabulary.escape(text)) for text in texts)
    pieces = (
        start + ids[n : n + token_limit] for ids in encoded for n in range(0, len(ids), token_limit)
    )
    return [[Tokens(ids, [(1, len(ids))])] for ids in pieces if len(ids) > 1]
