"""Checkpoints in safetensors, read and written one tensor at a time."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from wean.errors import WeanError

FILE, INDEX = "model.safetensors", "model.safetensors.index.json"
LARGEST_FILE = 50 * 10**9  # As in transformers.
FLOATS = (torch.float32, torch.bfloat16, torch.float16)

_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "C64": torch.complex64,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class Lazy(NamedTuple):
    """A tensor that takes no memory until it is loaded."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    load: Callable[[], Tensor]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def to(self, dtype: torch.dtype) -> Lazy:
        """Anything but an ordinary floating-point tensor stays as it is."""
        if self.dtype not in FLOATS:
            return self
        return Lazy(self.shape, dtype, lambda: self.load().to("cpu", dtype))


Weights = Mapping[str, Lazy]


def lazy(tensor: Tensor) -> Lazy:
    return Lazy(tuple(tensor.shape), tensor.dtype, tensor.detach)


def get_layer_name(name: str) -> str:
    """The numbered layer that a tensor is in, or else its module."""
    parts = name.split(".")
    ends = (index + 1 for index, part in enumerate(parts) if part.isdigit())
    return ".".join(parts[: next(ends, -1)])


def read_stored_tensors(directory: Path) -> dict[str, Lazy]:
    """Empty if the folder has no weights in this format."""
    files = {FILE}
    if (directory / INDEX).is_file() and not (directory / FILE).is_file():
        files = set(json.loads((directory / INDEX).read_bytes())["weight_map"].values())
    present = (directory / name for name in sorted(files) if (directory / name).is_file())
    return {name: weight for file in present for name, weight in read(file).items()}


def read(file: Path) -> dict[str, Lazy]:
    try:  # The pages of a mapped file would stay in memory once they had been read.
        stored: Any = safe_open(file, "pt", backend="pread")
    except (OSError, SafetensorError) as error:
        raise WeanError(f"Cannot read {file}: {error}.") from None
    parts = {name: stored.get_slice(name) for name in stored.offset_keys()}
    return {
        name: Lazy(tuple(part.get_shape()), dtype, partial(stored.get_tensor, name))
        for name, part in parts.items()
        if (dtype := _DTYPES.get(part.get_dtype()))
    }


def write_checkpoint(directory: Path, weights: Weights) -> None:
    shards: list[dict[str, Lazy]] = [{}]
    filled = 0
    for name, weight in weights.items():
        if filled and filled + weight.size > LARGEST_FILE:
            shards, filled = [*shards, {}], 0
        shards[-1][name] = weight
        filled += weight.size
    if len(shards) == 1:
        write(directory / FILE, weights)
        return
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        write(file := directory / f"model-{number:05}-of-{len(shards):05}.safetensors", shard)
        weight_map |= dict.fromkeys(shard, file.name)
    metadata = {"total_size": sum(weight.size for weight in weights.values())}
    (directory / INDEX).write_text(
        json.dumps({"metadata": metadata, "weight_map": weight_map}, indent=2)
    )


def write(file: Path, weights: Weights) -> None:
    """The library's own writer wants every tensor in memory at once."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    # With the widest numbers first, each tensor is aligned.
    for name, weight in sorted(weights.items(), key=lambda item: -item[1].dtype.itemsize):
        start, end = end, end + weight.size
        kind = _NAMES[weight.dtype]
        header[name] = {"dtype": kind, "shape": weight.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with file.open("wb") as opened:
        body = opened.write(len(text).to_bytes(8, "little") + text)
        for name, weight in weights.items():
            tensor = weight.load().cpu().contiguous()
            assert (tensor.shape, tensor.dtype) == (weight.shape, weight.dtype), name
            opened.seek(body + header[name]["data_offsets"][0])
            opened.write(tensor.view(-1).view(torch.uint8).numpy().data)
