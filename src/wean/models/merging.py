"""A trained model's weights as a checkpoint holds them, with its adapter merged a layer at a time.

The model is left as it is. Merging is in float32, since half precision would round away much of a
small update.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import torch
from peft import PeftModel
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor, nn
from transformers import PreTrainedConfig
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import PrefixChange, revert_weight_conversion

from wean.models.load import unwrap
from wean.models.lora import without_adapter
from wean.models.tensors import Lazy, Weights, get_layer_name, lazy

Merge = Callable[[nn.Module], Mapping[str, Tensor]]


def build_checkpoint(
    model: Any, gathered: Mapping[str, Tensor] | None = None
) -> tuple[PreTrainedConfig, Weights]:
    """`gathered` are the weights of a sharded model that has no adapter."""
    inner = unwrap(model)
    if isinstance(model, PeftModel):
        found = _merged_weights(inner, lru_cache(maxsize=1)(_merge))
        weights = {name: weight.to(torch.float32) for name, weight in found}
        inner = copy.copy(inner)
        inner._weight_conversions = _renamings(inner)
    else:
        weights = {name: lazy(one) for name, one in (gathered or inner.state_dict()).items()}

    config = copy.deepcopy(inner.config)
    vars(config).pop("quantization_config", None)
    config.architectures = [type(inner).__name__.removeprefix("FSDP")]
    if hasattr(text := config.get_text_config(), "use_cache"):
        config.use_cache = text.use_cache = True  # Trainer turned it off.

    ties = inner.get_expanded_tied_weights_keys(all_submodels=True)
    ties = {twin: first for twin, first in ties.items() if {twin, first} <= weights.keys()}
    left_out = set(inner._keys_to_ignore_on_save or ())
    if all(torch.equal(weights[twin].load(), weights[ties[twin]].load()) for twin in ties):
        left_out |= ties.keys()
    else:  # The adapter has changed one of the two.
        config.tie_word_embeddings = text.tie_word_embeddings = False
    kept = {name: weight for name, weight in weights.items() if name not in left_out}
    return config, _as_published(inner, kept)


def _merged_weights(module: Any, merge: Merge) -> Iterator[tuple[str, Lazy]]:
    """By the names that they would have with no adapter."""
    if (bare := without_adapter(module)) is not module:
        for name, weight in _merged_weights(bare, merge):
            yield name, weight._replace(load=partial(_pick, merge, module, name))
        return
    for name, tensor in {**module._parameters, **module._buffers}.items():
        if _is_packed(tensor):
            shape = (module.out_features, module.in_features)
            yield name, Lazy(shape, torch.float32, partial(_unpacked, module))
        elif tensor is not None and name not in module._non_persistent_buffers_set:
            yield name, lazy(tensor)
    for child_name, child in module._modules.items():
        if child is not None:
            yield from (
                (f"{child_name}.{name}", one) for name, one in _merged_weights(child, merge)
            )


def _merge(layer: Any) -> Mapping[str, Tensor]:
    """The weights of an adapted layer. PEFT merges a copy of it, on the CPU."""
    copies: dict[int, Any] = {
        id(weight): nn.Parameter(weight.detach().to("cpu", torch.float32, copy=True), False)
        for weight in layer.parameters()
        if not _is_packed(weight)
    }
    bare = without_adapter(layer)
    if is_packed := _is_packed(getattr(bare, "weight", None)):
        plain: Any = nn.Linear(bare.in_features, bare.out_features, device="meta")
        plain.weight, plain.bias = nn.Parameter(_unpacked(bare), False), copies.get(id(bare.bias))
        copies[id(bare)] = plain
    twin = copy.deepcopy(layer, copies)
    options = {"safe_merge": False, "adapter_names": ["default"]}
    if is_packed:  # Its own class would quantise the result again.
        import_module(type(twin).__module__.removesuffix(".bnb")).Linear.merge(twin, **options)
    elif hasattr(twin, "unload_and_optionally_merge_module"):
        return dict(twin.unload_and_optionally_merge_module(merge=True, **options).state_dict())
    else:
        twin.merge(**options)
    return dict(twin.get_base_layer().state_dict())


def _is_packed(weight: Tensor | None) -> bool:
    return type(weight).__module__.startswith("bitsandbytes")


def _unpacked(layer: nn.Module) -> Tensor:
    weight = dequantize_module_weight(copy.deepcopy(layer))  # It spoils an 8-bit layer.
    return weight.detach().to("cpu", torch.float32)


def _renamings(model: Any) -> list[Any]:
    """Those of its class, without the quantising that loading may have added to them."""
    used = getattr(model, "_weight_conversions", None) or ()
    patterns = [(one.scope_prefix, one.source_patterns) for one in used]
    return [
        one
        for one in get_model_conversion_mapping(model, add_legacy=False)
        # Only some checkpoints have such a prefix, as Gemma 3's do in their vision tower.
        if not isinstance(one, PrefixChange) or (one.scope_prefix, one.source_patterns) in patterns
    ]


def _as_published(model: Any, weights: Weights) -> Weights:
    """transformers renames some tensors as it loads them, and stacks experts. Others do not."""
    layers: dict[str, dict[str, Lazy]] = {}
    for name, weight in weights.items():
        layers.setdefault(get_layer_name(name), {})[name] = weight

    @lru_cache(maxsize=1)
    def loaded(layer: str) -> Any:
        return revert_weight_conversion(model, {n: w.load() for n, w in layers[layer].items()})

    published = {}
    for layer, layer_weights in layers.items():
        empty = {
            n: torch.empty(w.shape, dtype=w.dtype, device="meta") for n, w in layer_weights.items()
        }
        for name, tensor in revert_weight_conversion(model, empty).items():
            published[name] = lazy(tensor)._replace(load=partial(_pick, loaded, layer, name))
    return published


def _pick(get_tensors: Callable[[Any], Mapping[str, Tensor]], layer: object, name: str) -> Tensor:
    return get_tensors(layer)[name]
