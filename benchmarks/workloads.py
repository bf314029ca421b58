"""Rows of random words, each of which is one token, so that their lengths are known."""

import random
from dataclasses import dataclass
from typing import Any

from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LlamaConfig,
    PreTrainedTokenizerFast,
)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OWN_HINTS, RULEBOOK = "own hints", "shared rulebook"
# A hint is nine words and the end of its line.
HINT_TOKENS = 10
_LLAMA = {"vocab_size": 128_256, "max_position_embeddings": 131_072, "tie_word_embeddings": True}
SHAPES = {
    "llama-3.2-3b": _LLAMA
    | {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 28}
    | {"num_attention_heads": 24, "num_key_value_heads": 8},
    "narrow": _LLAMA
    | {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 1}
    | {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 9000},
}
"""Models with random weights, which need no download."""


def load_model(name: str, **options: Any) -> Any:
    if name in SHAPES:
        config = LlamaConfig(**SHAPES[name], bos_token_id=None, eos_token_id=0)
        return AutoModelForCausalLM.from_config(config, **options)
    return AutoModelForCausalLM.from_pretrained(name, **options)


def load_tokenizer(name: str) -> Any:
    if name not in SHAPES:
        return AutoTokenizer.from_pretrained(name)
    words = ["".join(chr(ord("a") + int(digit)) for digit in str(n)) for n in range(4500)]
    pieces = ["</s>", "\n", *(space + word for word in words for space in (" ", ""))][:9000]
    backend = Tokenizer(models.WordLevel(dict(map(reversed, enumerate(pieces))), "\n"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\w+|\W"), "isolated")
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", pad_token="</s>")


@dataclass(frozen=True)
class Workload:
    rows: list[dict[str, Any]]
    knowledge: list[dict[str, str]] | None


def make_workload(name: str, rows: int, tokenizer: Any, rulebook_tokens: int = 300) -> Workload:
    """A completion's 4 to 12 tokens include the stop token."""
    rng = random.Random(0)
    spaced = (tokenizer.decode([token]) for token in range(1000, 9000))
    known = [word for word in spaced if word[0] == " " and word[1:].isalpha()]
    vocabulary = [word for word in known if len(tokenizer.encode(word[1:])) == 1]

    def words(count: int) -> str:
        return "".join(rng.choices(vocabulary, k=count))

    def hints(tokens: int) -> list[str]:
        return [words(HINT_TOKENS - 1).strip() for _ in range(tokens // HINT_TOKENS)]

    def row() -> dict[str, Any]:
        asked = {
            "prompt": words(rng.randint(10, 30)).strip(),
            "completion": words(rng.randint(3, 11)),
        }
        return asked | ({"context": hints(rng.randrange(0, 161, 10))} if name == OWN_HINTS else {})

    rulebook = [{"text": text} for text in hints(rulebook_tokens)] if name == RULEBOOK else None
    return Workload([row() for _ in range(rows)], rulebook)
