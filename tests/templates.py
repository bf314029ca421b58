"""The chat templates that the package trl ships, each with a tokenizer of its control tokens."""

import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

DIRECTORY = Path(find_spec("trl").origin).with_name("chat_templates")
# The others are trl's own variants of these, which no model comes with.
NAMES = sorted(file.stem for file in DIRECTORY.glob("*.jinja") if "_training" not in file.stem)

_CONTROL = re.compile(
    r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|</?assistant>|\[/?[A-Z_]{4,}\]|</s>"
)
_ADDED = ("<think>", "</think>", "<tool_call>", "</tool_call>")


def real_tokenizer(name):
    template = (DIRECTORY / f"{name}.jinja").read_text(encoding="utf-8")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(sorted({"<s>", "</s>", *_CONTROL.findall(template)}))
    backend.add_tokens([AddedToken(tag, special=False) for tag in _ADDED if tag in template])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
