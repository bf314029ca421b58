"""Real tokenizers and real architectures, small enough to build in a moment."""

import json
from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedTokenizerFast,
)

# As SmolLM2's, it has a system prompt of its own for chats that have none.
CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n{% endif %}"
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<call>{{ c.function | tojson }}</call>{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORDS = "ant bee cat dog eel fox gnu hen jay koi owl pig ram rat yak emu".split()
COLOURS = "red blue green pink".split()
_CORPUS = [
    " ".join([*WORDS, *COLOURS, *WORDS[:1], "is what colour system user assistant Be kind."]),
    "Colour: red\n\nn=12\n\n",
    *(f"{word}\n\n" for word in [*WORDS, *COLOURS]),
    "\n\n",
]

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
ARCHITECTURES = {
    "llama": _DECODER,
    "qwen2": _DECODER,
    "qwen3": {**_DECODER, "head_dim": 8},
    "mistral": {**_DECODER, "sliding_window": 8},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512}
    | dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0),
    "gpt_oss": {**_DECODER, "head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {**_DECODER, "moe_intermediate_size": 16, "num_experts": 4}
    | {"num_experts_per_tok": 2},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}

_TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_IMAGES = {"image_size": 28, "patch_size": 14}
_WINDOWS = {"sliding_window": 96, "layer_types": ["sliding_attention", "full_attention"]}
# What the language model and the vision tower of each multimodal class need besides.
WRAPPERS = {
    "gemma3": (_WINDOWS, _TOWER | _IMAGES),
    "gemma4": (
        {**_WINDOWS, "global_head_dim": 16, "hidden_size_per_layer_input": 8}
        | {"vocab_size_per_layer_input": 512},
        _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16},
    ),
    "qwen3_5": (
        {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
        | dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8)
        | dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
        {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
        | {"out_hidden_size": 32},
    ),
    "mistral3": (
        {"model_type": "ministral3"},
        _TOWER | _IMAGES | {"model_type": "pixtral", "head_dim": 8},
    ),
}


@cache
def _trained(kind):
    specials = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    tokenizer = Tokenizer(models.BPE())
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:  # SentencePiece's way: a space goes before the first word.
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = ["\n", *map(chr, range(33, 127))]
    trainer = trainers.BpeTrainer(
        special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    return tokenizer.to_str()


def make_tokenizer(template=None, *, kind="bytes", adds_bos=False, eos="</s>", pad=None):
    backend = Tokenizer.from_str(_trained(kind))
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 0)]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token=eos,
        pad_token=pad,
        chat_template=template,
    )


def make_model(architecture="llama", *, seed=0, attention=None, **changes):
    changes = {"vocab_size": len(make_tokenizer()), **changes}
    config = AutoConfig.for_model(
        architecture,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=None,
        # Large enough that attention is far from uniform, and a wrong mask shows.
        **{"initializer_range": 0.1, **ARCHITECTURES[architecture], **changes},
    )
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def save_model(directory, architecture="llama", template=None, **changes):
    make_model(architecture, **changes).save_pretrained(directory)
    make_tokenizer(template).save_pretrained(directory)
    return directory


def save_wrapper(directory, kind):
    """A language model with a vision tower, as its makers publish it."""
    text, tower = WRAPPERS[kind]
    ids = {
        "vocab_size": len(make_tokenizer()),
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 0,
    }
    text = {**_DECODER, "head_dim": 8, "initializer_range": 0.1, **ids, **text}
    config = AutoConfig.for_model(kind, text_config=text, vision_config=dict(tower))
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(directory)
    make_tokenizer(CHATML).save_pretrained(directory)
    return directory


def glossary():
    return [{"key": word, "value": COLOURS[n % 4]} for n, word in enumerate(WORDS)]


def colour_rows(count=12):
    """Rows of several lengths, each of which needs two entries of the glossary."""
    return [
        {
            "prompt": f"what colour is {WORDS[n % 16]} {WORDS[(n + 1 + n // 16) % 16]}",
            "completion": f" {COLOURS[n % 4]}" * (1 + n % 3),
        }
        for n in range(count)
    ]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
