"""A small Llama that reads the compact encoding. Importing this lets `transformers` load one."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    GenerationMixin,
    LlamaConfig,
    LlamaModel,
    LlamaPreTrainedModel,
)
from transformers.modeling_outputs import CausalLMOutputWithPast

from wean.paper.mlt.compact import NO_PART, CompactVocabulary
from wean.paper.mlt.settings import Task
from wean.paper.mlt.small_llama import SHAPE, initialise
from wean.runs.directory import PAPER_MARK

_vocabulary = functools.cache(CompactVocabulary)


class MltConfig(LlamaConfig):
    model_type = PAPER_MARK

    depth: int = 5
    alphabet: int = 8
    pairs: int = 6

    @property
    def vocabulary(self) -> CompactVocabulary:
        return _vocabulary(self.depth, self.alphabet, self.pairs)


class SummedEmbedding(nn.Module):
    def __init__(self, vocabulary: CompactVocabulary, width: int) -> None:
        super().__init__()
        self._vocabulary = vocabulary
        rows = sum(block.size for block in vocabulary.vectors.values())
        self.weight = nn.Parameter(torch.zeros(rows, width))

    def forward(self, ids: Tensor) -> Tensor:
        parts = torch.from_numpy(self._vocabulary.parts).to(ids.device)[ids]
        return nn.functional.embedding(parts, self.weight, padding_idx=NO_PART).sum(-2)

    def score(self, hidden: Tensor, vectors_2N: Any) -> Tensor:
        """Logits over pairs. Their softmax is the product of a softmax for each character."""
        first, second = (hidden @ self.weight[torch.as_tensor(rows)].T for rows in vectors_2N)
        return (first[..., :, None] + second[..., None, :]).flatten(-2)


class MltModel(LlamaPreTrainedModel, GenerationMixin):
    config: MltConfig

    def __init__(self, config: MltConfig) -> None:
        super().__init__(config)
        self.model = LlamaModel(config)
        embedding: Any = SummedEmbedding(config.vocabulary, config.hidden_size)
        self.model.embed_tokens = embedding
        self.post_init()  # type: ignore[no-untyped-call]

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Any = None,
        **options: Any,
    ) -> CausalLMOutputWithPast:
        output = self.model(input_ids, attention_mask, position_ids, cache, **options)
        embedding: Any = self.model.embed_tokens
        last_alphabet = self.config.vocabulary.vectors["pair"][-1]
        return CausalLMOutputWithPast(
            logits=embedding.score(output.last_hidden_state, last_alphabet),
            cache=output.cache,
            hidden_states=output.hidden_states,
        )


def new_compact_model(task: Task, seed: int) -> MltModel:
    """Two layers for each level, one to rotate and one to look up, and one more to answer."""
    size: dict[str, Any] = {
        "depth": task.depth,
        "alphabet": task.alphabet,
        "pairs": task.longest // 2,
        "vocab_size": task.alphabet**2,
        "num_hidden_layers": 2 * task.depth + 1,
        "num_attention_heads": 4,
        "head_dim": 32,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    }
    model = MltModel(MltConfig(**SHAPE, **size))
    initialise(model.model, seed, final_norm=0.3)
    model.model.embed_tokens.weight.data[NO_PART] = 0
    return model


AutoConfig.register(MltConfig.model_type, MltConfig, exist_ok=True)
AutoModelForCausalLM.register(MltConfig, MltModel, exist_ok=True)
