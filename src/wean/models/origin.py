"""What a base model's folder holds beside the weights that wean trains."""

import json
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub import constants, snapshot_download, try_to_load_from_cache

from wean.models.tensors import FLOATS, Weights, get_layer_name, read_stored_tensors

logger = logging.getLogger(__name__)

# By name, since a folder may also hold stale weights in another format, or its owner's data.
_FILES = (
    *("tokenizer.json", "tokenizer.model*", "spiece.model", "sentencepiece*.model", "*.tiktoken"),
    *("tekken.json", "vocab.json", "vocab.txt", "merges.txt"),
    *("added_tokens.json", "special_tokens_map.json", "*processor_config.json"),
    *("LICEN[CS]E*", "NOTICE", "NOTICE.txt", "Notice", "USE_POLICY*", "USAGE_POLICY*"),
)


@dataclass(frozen=True)
class Origin:
    directory: Path | None
    """None if the base is not on this machine, or was never in a folder."""

    @classmethod
    def from_name(cls, name: str, revision: str | None = None) -> Self:
        if name and Path(name, "config.json").is_file():
            return cls(Path(name))
        with suppress(ValueError):  # It is no hub name either.
            found = try_to_load_from_cache(name, "config.json", revision=revision)
            if isinstance(found, str):
                return cls(Path(found).parent)
        return cls(None)

    @classmethod
    def fetch(cls, name: str, revision: str | None = None) -> Self:
        """Loading a model from the hub downloads only the files that it needs."""
        origin = cls.from_name(name, revision)
        if origin.directory and origin.directory != Path(name) and not constants.HF_HUB_OFFLINE:
            file_names = [*_FILES, "README.md"]
            try:
                snapshot_download(name, revision=origin.directory.name, allow_patterns=file_names)
            except Exception as error:  # No fault of the network may cost a trained model.
                cause = str(error).strip().split("\n")[0]
                logger.warning(f"Cannot fetch the licence and other files of {name}: {cause}")
        return origin

    def settings(self, file: str) -> dict[str, Any]:
        """One of its JSON files, or nothing."""
        if self.directory and (self.directory / file).is_file():
            return dict(json.loads((self.directory / file).read_bytes()))
        return {}

    def copy_files(self, target: Path) -> None:
        """Those that `target` lacks."""
        for pattern in _FILES if self.directory else ():
            for file in Path(self.directory or "").glob(pattern):
                if file.is_file() and not (target / file.name).exists():
                    shutil.copyfile(file, target / file.name)

    @cached_property
    def _weights(self) -> Weights:
        return read_stored_tensors(self.directory) if self.directory else {}

    @cached_property
    def dtype(self) -> torch.dtype:
        """What most of its weights are stored in."""
        weights = self._weights.values()
        return max(FLOATS, key=lambda dtype: sum(w.size for w in weights if w.dtype == dtype))

    def needs_float32(self, name: str) -> bool:
        """A model in half precision may keep a few sensitive tensors, such as a router's bias."""
        stored = self._weights.get(name)
        return bool(stored and stored.dtype == torch.float32 != self.dtype)

    def spare_weights(self, trained: Weights, config: dict[str, Any]) -> Weights:
        """The parts that transformers does not load, such as `mtp.*`, which predicts ahead."""
        ours, theirs = (set(map(get_layer_name, names)) for names in (trained, self._weights))
        text_config, base = (
            one.get("text_config", one) for one in (config, self.settings("config.json"))
        )
        # Where the layers have other names, the untrained ones would pass for spare parts.
        if any(layer[-1:].isdigit() for layer in ours - theirs):
            return {}
        if text_config.get("num_hidden_layers") != base.get("num_hidden_layers"):
            return {}
        return {
            name: weight
            for name, weight in self._weights.items()
            if (layer := get_layer_name(name)) not in ours
            # Not an output layer that is tied to the embeddings, and so is left out.
            and (layer[-1:].isdigit() or weight.shape[:1] != (text_config.get("vocab_size"),))
        }
