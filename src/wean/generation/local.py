"""Text generation and likelihood scoring with a model in this process."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from wean.data.completion import Completion
from wean.data.example import Example
from wean.encoding.renderer import FINAL_PROGRESS, ExampleRenderer
from wean.encoding.tokens import Tokens, common_length, extract_answer
from wean.errors import WeanError
from wean.generation.decoding import complete, get_token_limit
from wean.generation.likelihood import Likelihood, Rows, score_rows
from wean.packing.batcher import Batcher

GENERATION_BATCH_SIZE = 48
# More short replies than that are written together, since each pass reads all the weights.
_TOKEN_BATCH_SIZE = 12_000
_SCORING_BATCH_SIZE = 16


@dataclass(frozen=True)
class LocalGenerator:
    model: nn.Module
    batcher: Batcher
    renderer: ExampleRenderer
    """It shows every hint."""

    def tokens(self, row: Example, *, with_hints: bool, finished: bool = True) -> list[Tokens]:
        """An answer that was cut off has no stop token."""
        show = self.renderer if with_hints else self.renderer.bare
        *earlier, last = show(row, FINAL_PROGRESS).sequences
        if not finished:
            start, end = last.loss_spans[-1]
            last = Tokens(last.ids[: end - 1], [*last.loss_spans[:-1], (start, end - 1)])
        return [*earlier, last]

    def can_read(self, row: Example, *, finished: bool = True) -> bool:
        """What a model has written may be too long, or make no tokens."""
        try:
            self.tokens(row, with_hints=False, finished=finished)
        except WeanError:
            return False
        return True

    def prompt(self, row: Example, *, with_hints: bool) -> Sequence[int]:
        """All that comes before an answer's text, so a reasoning model does not think first."""
        one, other = (self.tokens(row.answered(text), with_hints=with_hints)[-1] for text in "A1")
        return one.ids[: common_length(one.ids, other.ids)]

    def replies(
        self,
        rows: Sequence[Example],
        max_tokens: int,
        *,
        with_hints: bool,
        temperature: float = 0,
        seed: int = 0,
    ) -> list[Completion]:
        prompts = [self.prompt(row, with_hints=with_hints) for row in rows]
        written = self.generate_token_ids(prompts, max_tokens, temperature, seed)
        return [
            Completion(
                # A truncated reply may end in an incomplete UTF-8 sequence.
                extract_answer(self.renderer.encoder, ids).rstrip("\ufffd"),
                len(ids) < get_token_limit(self.model, prompt, max_tokens),
            )
            for prompt, ids in zip(prompts, written, strict=True)
        ]

    def generate_token_ids(
        self, prompts: Sequence[Sequence[int]], max_tokens: int, temperature: float, seed: int
    ) -> list[list[int]]:
        stops, written = self.renderer.encoder.stop_ids, []
        longest = max(map(len, prompts), default=0) + max_tokens
        batch_size = max(GENERATION_BATCH_SIZE, _TOKEN_BATCH_SIZE // longest)
        with self.batcher.running(), torch.random.fork_rng():
            torch.manual_seed(seed)
            for start in range(0, len(prompts), batch_size):
                part = prompts[start : start + batch_size]
                written += complete(self.model, self.batcher, part, stops, max_tokens, temperature)
        return written

    def likelihoods(self, rows: Rows, batch_size: int = _SCORING_BATCH_SIZE) -> list[Likelihood]:
        with self.batcher.running():
            return score_rows(self.model, self.batcher, rows, batch_size)
