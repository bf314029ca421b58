"""The weights to train: a LoRA adapter, or all of them."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import (
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    load_peft_weights,
    set_peft_model_state_dict,
)
from transformers import PreTrainedModel

from wean.errors import WeanError
from wean.models.load import ADAPTER_CONFIG, is_quantised, read_adapter_config, unwrap
from wean.models.origin import Origin
from wean.models.targets import adapter_config
from wean.settings import WeightSettings


def storage_dtype(settings: WeightSettings, arithmetic: torch.dtype) -> torch.dtype:
    """Weights that are trained stay in float32, where a small update does not round to nothing."""
    return torch.float32 if settings.all_weights else arithmetic


@contextmanager
def trainable(
    model: Any,
    settings: WeightSettings,
    *,
    users: bool,
    controls: Mapping[str, int] | None = None,
    checkpoint: Path | None = None,
) -> Iterator[Any]:
    """The user's own object comes back in the form that it had, with any new adapter merged in.

    Args:
        controls: The control tokens that the model has to write, with their ids.
        checkpoint: The one that training will resume from.
    """
    flags = [(weight, weight.requires_grad) for weight in model.parameters()]
    use_cache = getattr(model.config, "use_cache", None)
    adapted, trained = _make_trainable(model, settings, controls or {}, checkpoint), False
    if isinstance(adapted, PeftModel):
        # PEFT would otherwise ask the hub this at every checkpoint.
        grown = users and _vocabulary_has_grown(unwrap(adapted))
        vars(adapted)["save_pretrained"] = partial(
            adapted.save_pretrained, save_embedding_layers=grown
        )
    try:
        yield adapted
        trained = True
    finally:
        if users:
            vars(adapted).pop("save_pretrained", None)
            if adapted is not model:
                merge(adapted) if trained else adapted.unload()
                vars(model).pop("peft_config", None)
            for weight, flag in flags:
                weight.requires_grad_(flag)
            if use_cache is not None:
                model.config.use_cache = use_cache


def merge(adapted: Any) -> Any:
    """In place. An update to one of two tied layers must not reach the other."""
    model = unwrap(adapted)
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    # Rows that are trained beside the adapter are the same in both.
    if ends[1] is not None and any(
        without_adapter(end) is not end and not hasattr(end, "token_adapter") for end in ends
    ):
        output = without_adapter(ends[1])
        output.weight = copy.deepcopy(output.weight)
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = (
            False
        )
    return adapted.merge_and_unload()


def without_adapter(layer: Any) -> Any:
    layer = layer.get_base_layer() if hasattr(layer, "get_base_layer") else layer
    return getattr(layer, "original_module", layer)


def _vocabulary_has_grown(model: Any) -> bool:
    if not (directory := Origin.from_name(model.name_or_path).directory):
        return False
    stored = type(model.config).from_json_file(directory / "config.json")
    return bool(stored.get_text_config().vocab_size != model.config.get_text_config().vocab_size)


def _make_trainable(
    model: PreTrainedModel,
    settings: WeightSettings,
    controls: Mapping[str, int],
    checkpoint: Path | None,
) -> Any:
    _require_exportable(model, settings)
    _undo_inference_layout(model)
    if isinstance(model, PeftModel):
        return model
    if settings.all_weights:
        partitioned = any(hasattr(weight, "ds_id") for weight in model.parameters())
        return model.requires_grad_() if partitioned else model.requires_grad_().float()
    if checkpoint and (checkpoint / ADAPTER_CONFIG).is_file():
        # An earlier release may have chosen these otherwise.
        config, began = adapter_config(model, settings, {}), read_adapter_config(checkpoint)
        for name in ("exclude_modules", "target_parameters", "trainable_token_indices"):
            setattr(config, name, getattr(began, name))
    else:
        config = adapter_config(model, settings, controls)
    try:
        return get_peft_model(model, config)
    except ValueError as error:
        raise WeanError(
            f"Cannot add LoRA to this model: {error} "
            "Name other layers with --lora-targets, or use --all-weights."
        ) from error


def _undo_inference_layout(model: Any) -> None:
    """On some CPUs an evaluation has bitsandbytes repack 4-bit weights, and lose their gradient."""
    for layer in model.modules():
        if getattr(layer, "support_avx512bf16_for_cpu", False):
            layer.support_avx512bf16_for_cpu = False
            layer.state_dict()  # Unpacks them.


def _require_exportable(model: Any, settings: WeightSettings) -> None:
    """What would fail only once training is over."""
    otherwise = "Use wean.WeanTrainer, which saves the model as it is."
    if is_quantised(model):
        if settings.all_weights:
            raise WeanError("Quantised weights cannot be trained. Leave out --all-weights.")
        if unwrap(model).quantization_method != "bitsandbytes":
            raise WeanError(
                f"wean can merge into bitsandbytes' quantised weights only. {otherwise}"
            )
    if not isinstance(model, PeftModel):
        if hasattr(model, "peft_config"):
            raise WeanError("The model has an adapter inside. Pass it as a PeftModel.")
    elif settings.all_weights or settings.lora_rank or settings.lora_alpha or settings.lora_targets:
        raise WeanError("The model has its adapter already, so leave out all_weights and lora_*.")
    elif list(model.peft_config) != ["default"] or model.active_peft_config.is_prompt_learning:
        raise WeanError(f"wean can merge one adapter on the weights, named default. {otherwise}")
    elif not any(weight.requires_grad for weight in model.parameters()):
        raise WeanError("The model's adapter is frozen. Load it with is_trainable=True.")


def load_adapter_weights(model: Any, adapter_directory: Path) -> None:
    """Copy the LoRA weights in `adapter_directory` into `model`, whose adapter must fit them."""
    weights = load_peft_weights(str(adapter_directory), "cpu")
    current = get_peft_model_state_dict(model, save_embedding_layers=False)
    for name, weight in weights.items():
        if name not in current or current[name].shape != weight.shape:
            raise WeanError(f"Cannot load {adapter_directory}: {name} does not fit this model.")
    set_peft_model_state_dict(model, current | weights)
