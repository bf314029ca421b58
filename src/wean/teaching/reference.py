"""The reference model's predictions on unrelated text, which the taught model is held to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Self

from wean.encoding.tokenizer import Vocabulary
from wean.encoding.tokens import Tokens
from wean.generation.likelihood import WINDOW_BATCH_SIZE, Likelihood, Rows, retained_windows
from wean.generation.local import LocalGenerator
from wean.objectives.recorded import Recorded, record
from wean.synthesis.general_prompts import draw_general_prompts, draw_text_openings, read_test_texts
from wean.synthesis.prompts import build_conversation
from wean.teaching.config import TeachConfig
from wean.teaching.model_context import ModelContext
from wean.teaching.plan import TeachPlan


@dataclass(frozen=True)
class ReferenceTargets:
    config: TeachConfig
    sequences: Sequence[Recorded]
    test_texts: Rows
    """Forgetting is measured on these, so they are never trained on."""
    initial_loss: float

    @classmethod
    def from_base_model(cls, plan: TeachPlan, context: ModelContext) -> Self:
        """Sample the base's replies to general prompts, and its continuations of plain text."""
        config, seed, base = plan.config, plan.settings.seed, context.unlimited_model
        sample_count = plan.expected_steps * config.batch_size
        count = math.ceil(config.reference_sequences_per_sample * sample_count)
        count = min(count, config.max_reference_sequences)
        # Under instructions, the replies of the base with no prompt would oppose them.
        chat_count = int(config.reference_chat_fraction * count)
        questions = draw_general_prompts(0 if plan.texts.instruction_hints else chat_count, seed)
        examples = (build_conversation(text, source="a general prompt") for text in questions)
        chats = [base.prompt(example, with_hints=False) for example in examples]
        vocabulary = Vocabulary(context.encoding.tokenizer)
        openings = draw_text_openings(count - len(chats), seed)
        texts = [vocabulary.start_ids + vocabulary.encode(opening) for opening in openings]
        sequences = []
        for prompts in (chats, texts):
            continuations = base.generate_token_ids(
                prompts, config.reference_tokens, temperature=1, seed=seed
            )
            for prompt, continuation in zip(prompts, continuations, strict=True):
                # Only the predictions are targets, so the last token may be any.
                ids = [*prompt, *continuation, 0][: context.encoding.max_length]
                if len(ids) > (start := len(prompt) if prompts is chats else 1):
                    sequences.append(Tokens(ids, [(start, len(ids))]))
        with base.batcher.running():
            recorded = record(base.model, base.batcher, sequences, sequences)
        recorded = [replace(sequence, is_reference=True) for sequence in recorded]
        Random(f"{seed}/reference").shuffle(recorded)
        test_texts = retained_windows(read_test_texts(), context.encoding)
        return cls(config, recorded, test_texts, _compute_loss(base, test_texts))

    def get_batch(self, step: int, *, is_decaying: bool) -> list[Recorded]:
        """What they correct during the decay stays corrected, so then every step has some."""
        config = self.config
        interval = 1 if is_decaying else config.count_steps(config.reference_interval_samples)
        if step % interval or not self.sequences:
            return []
        size = self.config.reference_batch_size
        start = step // interval * size
        return [self.sequences[index % len(self.sequences)] for index in range(start, start + size)]

    def measure_forgetting(self, taught: LocalGenerator) -> dict[str, float]:
        return {"before": self.initial_loss, "after": _compute_loss(taught, self.test_texts)}


def _compute_loss(generator: LocalGenerator, texts: Rows) -> float:
    loss, _, token_count = Likelihood.total(generator.likelihoods(texts, WINDOW_BATCH_SIZE))
    return loss / token_count
