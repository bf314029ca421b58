"""Weights in 4 or 8 bits: those that `--quantize` makes, and those that a checkpoint comes with."""

import os
from importlib.util import find_spec
from typing import Any

import torch
from transformers import BitsAndBytesConfig, PreTrainedConfig
from transformers.utils.quantization_config import FineGrainedFP8Config, Mxfp4Config

from wean.errors import WeanError

# Formats whose kernels have no backward pass: gpt-oss's, and Ministral 3's among others.
_FOR_INFERENCE = {"mxfp4": Mxfp4Config, "fp8": FineGrainedFP8Config}


def stored_quantisation(config: PreTrainedConfig) -> str | None:
    """A value of --quantize if the model has that already, or else the name of its method."""
    stored: Any = getattr(config, "quantization_config", None) or {}
    fields = stored if isinstance(stored, dict) else stored.to_dict()
    bits = (bits for bits in ("4bit", "8bit") if fields.get(f"load_in_{bits}"))
    return next(bits, fields.get("quant_method"))


def require_quantisable(config: PreTrainedConfig, bits: str, *, is_loaded: bool) -> None:
    stored = stored_quantisation(config)
    if stored and stored != bits:
        raise WeanError(f"The model is quantised already, as {stored}. Leave out --quantize.")
    if is_loaded and not stored:
        raise WeanError(
            "A loaded model is used as it is. Give its name with quantize, or load it with a "
            "BitsAndBytesConfig."
        )
    if not find_spec("bitsandbytes"):
        raise WeanError("--quantize needs the extra quantize. Run: pip install bitsandbytes")


def quantising(
    config: PreTrainedConfig, bits: str, dtype: torch.dtype, device: str
) -> dict[str, Any]:
    """Arguments for `from_pretrained`. 4bit is QLoRA's: NF4, with its scales quantised too."""
    require_quantisable(config, bits, is_loaded=False)
    # Each weight is quantised as it reaches its device, so the whole model never has to fit there.
    device_map = {"": f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if device == "cuda" else device}
    if stored_quantisation(config):
        return {"device_map": device_map}
    chosen = BitsAndBytesConfig(
        load_in_8bit=bits == "8bit",
        load_in_4bit=bits == "4bit",
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    return {"device_map": device_map, "quantization_config": chosen}


def dequantising(config: PreTrainedConfig) -> dict[str, Any]:
    """Arguments for `from_pretrained` that unpack a checkpoint which could not be trained."""
    kind = _FOR_INFERENCE.get(stored_quantisation(config) or "")
    return {"quantization_config": kind(dequantize=True)} if kind else {}
