"""Loading a model and its tokenizer, on the device and in the precision that suit it."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType
from typing import Any, NamedTuple

import torch
from huggingface_hub import constants
from peft import LoraConfig, PeftModel
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
)

from wean.errors import WeanError, suggestion
from wean.models.quantisation import dequantising, quantising
from wean.runs.directory import PAPER_MARK, find_model
from wean.runs.inputs import base_has_changed
from wean.settings import ModelSettings

logger = logging.getLogger(__name__)

ADAPTER_CONFIG = "adapter_config.json"
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


class Loaded(NamedTuple):
    """A model that is in memory already."""

    model: Any
    tokenizer: PreTrainedTokenizerBase


def paper_support(config: Mapping[str, Any]) -> ModuleType | None:
    """For a model of the paper's task, the module that registers it and has its encoder.

    The config cannot name the module, since a folder must not run code.
    """
    is_marked = config.get("model_type") == PAPER_MARK or PAPER_MARK in config
    return import_module("wean.paper.mlt.encoders") if is_marked else None


def load_tokenizer(
    name: str, config: PreTrainedConfig, trust_remote_code: bool = False
) -> PreTrainedTokenizerBase:
    tokenizer: PreTrainedTokenizerBase
    if (paper := paper_support(config.to_dict())) and not paper.reads_text(config):
        tokenizer = paper.empty_tokenizer()
    elif not name:
        raise WeanError("This model was not loaded from a name, so pass its tokenizer too.")
    else:
        with _loading(name):
            # Mistral's own backend, which is taken wherever vLLM is installed, has no template.
            tokenizer = AutoTokenizer.from_pretrained(
                name, trust_remote_code=trust_remote_code, mistral_format=False
            )
    return tokenizer


def require_text(tokenizer: PreTrainedTokenizerBase, what: str) -> None:
    if not len(tokenizer):
        raise WeanError(f"{what} needs a model that reads text.")


def load_config(name: str, trust_remote_code: bool) -> PreTrainedConfig:
    with _loading(name):
        paper_support(PreTrainedConfig.get_config_dict(name)[0])
        config: PreTrainedConfig = AutoConfig.from_pretrained(
            name, trust_remote_code=trust_remote_code
        )
    require_decoder(name, config)
    return config


def require_decoder(name: str, config: PreTrainedConfig) -> None:
    if config.is_encoder_decoder:
        raise WeanError(f"{name} is an encoder-decoder model. wean needs a causal language model.")


def load_model(
    name: str,
    dtype: torch.dtype,
    trust_remote_code: bool,
    *,
    quantize: str | None = None,
    device: str = "cpu",
    like: Path | None = None,
) -> Any:
    """In a form that can be trained and merged into.

    Args:
        device: Where a quantised model goes, since it is not moved later.
        like: A checkpoint or an adapter that is to be loaded into the model.
    """
    config = load_config(name, trust_remote_code)
    options = quantising(config, quantize, dtype, device) if quantize else dequantising(config)
    model = _load(name, _auto_class(config, like), dtype, trust_remote_code, options)
    if quantize and stacked_experts(model):
        logger.warning("bitsandbytes cannot quantise this model's experts, so it saves little.")
    return model


def load_to_train(settings: ModelSettings, dtype: torch.dtype, like: Path | None = None) -> Any:
    location, run = find_model(settings.model)
    if run and settings.quantize:
        logger.warning(f"Quantising {run.path} rounds away some of what it has learned.")
    quantize, device = settings.quantize, choose_device(settings.device)
    trust = settings.trust_remote_code
    return load_model(location, dtype, trust, quantize=quantize, device=device, like=like)


def load_to_run(name: str, settings: ModelSettings) -> Any:
    """On the device and in the precision that the settings ask for."""
    device, trust = choose_device(settings.device), settings.trust_remote_code
    dtype = choose_dtype(settings.dtype, device)
    if not settings.quantize:
        return _load(name, _auto_class(load_config(name, trust)), dtype, trust, {}).to(device)
    load = partial(
        load_model, dtype=dtype, trust_remote_code=trust, quantize=settings.quantize, device=device
    )
    run = find_model(name)[1]
    if not (run and run.adapter_dir.is_dir()):
        return load(name)
    # A merged update is smaller than the steps of 4 bits, so the adapter is kept apart.
    try:
        if base_has_changed(run):
            raise WeanError(f"{run.config['model']} has changed since the run was trained.")
        base = load(find_model(run.config["model"])[0], like=run.adapter_dir)
    except WeanError as error:
        raise WeanError(
            f"With --quantize, {run.path} runs as its adapter on its base. {error}"
        ) from error
    base.generation_config = GenerationConfig.from_pretrained(run.model_dir)
    config = read_adapter_config(run.adapter_dir)
    return PeftModel.from_pretrained(base, run.adapter_dir, config=config, torch_device=device)


def read_adapter_config(directory: Path) -> Any:
    config: Any = LoraConfig.from_pretrained(str(directory))
    config.megatron_config = None  # With one, PEFT would import a module that the folder names.
    return config


def _load(
    name: str, kind: Any, dtype: torch.dtype, trust_remote_code: bool, options: Mapping[str, Any]
) -> Any:
    with _loading(name):
        return kind.from_pretrained(
            name, dtype=dtype, trust_remote_code=trust_remote_code, weights_only=True, **options
        )


def _auto_class(config: PreTrainedConfig, like: Path | None = None) -> Any:
    """A multimodal checkpoint keeps its own class, so that layers have the names that it knows."""
    if type(config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForCausalLM
    # The first release trained the language model alone, where it has a class of its own.
    if like and type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and _lacks_wrapper(like):
        return AutoModelForCausalLM
    return AutoModelForImageTextToText


def _lacks_wrapper(saved: Path) -> bool:
    if (adapter := saved / "adapter_model.safetensors").is_file():
        with safe_open(adapter, "pt") as weights:
            return not any("language_model." in name for name in weights.keys())  # noqa: SIM118
    config = saved / "config.json"
    return config.is_file() and '"text_config"' not in config.read_text(encoding="utf-8")


def position_limit(config: PreTrainedConfig) -> int | None:
    """The longest sequence that the model takes, if it has a limit."""
    limit = getattr(config.get_text_config(), "max_position_embeddings", None)
    return limit if isinstance(limit, int) and limit > 0 else None


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except UnpicklingError:
        raise WeanError(f"The weights of {name} are damaged, or would run code.") from None
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = str(error).strip().split("\n")[0]
        if "trust_remote_code" in str(error):
            raise WeanError(
                f"{name} comes with code. If you trust it, pass --trust-remote-code."
            ) from None
        where = "" if Path(name).exists() else " It is no folder here, and the hub did not give it."
        offer = suggestion(name, _models_here(name)) if where else ""
        raise WeanError(f"Cannot load the model {name}.{where}{offer} ({cause})") from error


def _models_here(name: str) -> list[str]:
    """Folders beside the one named, and what has been downloaded before."""
    directories = (path.parent for path in Path(name).parent.glob("*/config.*"))
    cached = (path.name.split("--")[1:] for path in Path(constants.HF_HUB_CACHE).glob("models--*"))
    return [other for other in (*map(str, directories), *map("/".join, cached)) if other != name]


def choose_device(requested: str) -> str:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if requested == "auto":
        return next(device for device, available in present.items() if available)
    if not present[requested]:
        raise WeanError(f"--device {requested}: PyTorch finds no such device here.")
    return requested


def choose_dtype(requested: str, device: str) -> torch.dtype:
    """The precision of the arithmetic, whatever the checkpoint was stored in."""
    if requested != "auto":
        dtype: torch.dtype = getattr(torch, requested)
        return dtype
    if device != "cuda":
        # Most CPUs emulate half precision, many times slower, and MPS has it only in part.
        return torch.float32
    native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bfloat16 else torch.float16


def describe(device: str, dtype: torch.dtype) -> str:
    card = f" ({torch.cuda.get_device_name()})" if device == "cuda" else ""
    return f"{device}{card}, {str(dtype).removeprefix('torch.')}"


def gpus() -> dict[str, str]:
    """The make of each that this process may use, by its name in CUDA_VISIBLE_DEVICES."""
    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else map(str, range(count))
    return {name: torch.cuda.get_device_name(index) for index, name in enumerate(names)}


def unwrap(model: nn.Module) -> Any:
    """The `transformers` model inside any adapter."""
    wrapped: Any = model
    return wrapped.get_base_model() if hasattr(model, "get_base_model") else model


def stacked_experts(model: nn.Module) -> list[str]:
    """The parameters that hold a layer's experts. They are no modules, so tools pass them over."""
    return [
        name
        for name, weight in model.named_parameters()
        if "experts" in name and len(getattr(weight, "ds_shape", weight.shape)) == 3
    ]


def is_quantised(model: nn.Module) -> bool:
    return bool(getattr(unwrap(model), "is_quantized", False))


@contextmanager
def inference(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        model.train(was_training)


def is_recurrent(model: nn.Module) -> bool:
    """Whether some layer carries a state along the row, which no attention mask stops."""
    config = unwrap(model).config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ())
    return bool(layers - _ATTENTION_LAYERS) or not hasattr(config, "num_attention_heads")
