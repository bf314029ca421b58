"""Settings that transformers 5 saves, spelled so that version 4 and other servers read them too."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wean.models.origin import Origin

# Earlier names of the rotary settings, which only some architectures had.
_LEGACY_ROPE_NAMES = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}
_WITH_LEGACY_ROPE_NAMES = ("gpt_neox", "gpt_neox_japanese")
_WITH_LOCAL_ROPE = ("gemma3_text", "gemma3n_text")
# The default of state-space models, in a notation that came with version 5.
_NO_LIMIT = [0.0, {"__float__": "Infinity"}]


@contextmanager
def editing(file: Path) -> Iterator[dict[str, Any]]:
    yield (settings := json.loads(file.read_bytes()))
    text = json.dumps(settings, indent=2, ensure_ascii=False, sort_keys=True)
    file.write_text(text + "\n", encoding="utf-8")


def iterate_configs(config: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The config, and those inside it, such as the language model's of a multimodal one."""
    yield config
    for value in list(config.values()):
        if isinstance(value, dict) and "model_type" in value:
            yield from iterate_configs(value)


def spell_config(config: dict[str, Any]) -> None:
    """Version 4 passes over `rope_parameters` in silence, and takes its defaults."""
    for part in iterate_configs(config):
        part.update(_rope_of_version_4(part))
        if part.get("model_type", "").startswith("qwen3") and "num_local_experts" in part:
            part["num_experts"] = part["num_local_experts"]
        if part.get("time_step_limit") == _NO_LIMIT:
            del part["time_step_limit"]


def _rope_of_version_4(config: Mapping[str, Any]) -> dict[str, Any]:
    rope, kind, spelled = dict(config.get("rope_parameters") or {}), config.get("model_type"), {}
    if kind in _WITH_LOCAL_ROPE and "sliding_attention" in rope:
        spelled["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        rope = dict(rope["full_attention"])
    elif kind == "olmo3" and "full_attention" in rope:
        rope = dict(rope["full_attention"])
    if "rope_theta" not in rope:  # It has none, or one for each kind of layer, which came with 5.
        return {}
    for name, legacy_name in _LEGACY_ROPE_NAMES.items():
        if name in rope:
            spelled[name] = rope.pop(name)
            if kind in _WITH_LEGACY_ROPE_NAMES:
                spelled[legacy_name] = spelled[name]
    if rope.keys() - {"rope_type", "type"}:
        if rope.get("rope_type") == "longrope":  # Phi-3 takes these three keys and no others.
            rope["type"] = rope.pop("rope_type")
            if "original_max_position_embeddings" in config:
                rope.pop("original_max_position_embeddings", None)
        spelled["rope_scaling"] = rope
    return spelled


def spell_tokenizer(directory: Path, origin: Origin) -> None:
    if not (file := directory / "tokenizer_config.json").is_file():
        return
    with editing(file) as settings:
        if settings.get("tokenizer_class") == "TokenizersBackend":
            settings["tokenizer_class"] = "PreTrainedTokenizerFast"
            settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
        if isinstance(settings.get("extra_special_tokens"), list):
            settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
        if named := settings.get("model_specific_special_tokens"):
            settings["extra_special_tokens"] = named
        # Version 5 finds the rest in tokenizer.json, where version 4 and llama.cpp do not look.
        for name, value in origin.settings(file.name).items():
            if name in ("add_bos_token", "add_eos_token"):
                settings.setdefault(name, value)
        if (directory / "tokenizer.json").is_file():
            added = json.loads((directory / "tokenizer.json").read_bytes())["added_tokens"]
            settings["added_tokens_decoder"] = {str(token.pop("id")): token for token in added}
