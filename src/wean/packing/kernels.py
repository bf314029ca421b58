"""Swapping wean's kernels for a CPU into a model, for as long as it is in wean's hands."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

from wean.packing.products import Projection, arithmetic_for, may_take_onednn, project

# Its hooks stay on a model once states have been asked for. Within a layer they record only the
# weights of attention, and wean's attention returns none.
_RECORDER = "transformers.utils.output_capturing"
_GLOBAL_HOOKS = [
    getattr(nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


@dataclass(frozen=True)
class _Forward:
    function: Callable[..., Any]
    layer: nn.Module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.layer, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A model that is copied or pickled meanwhile runs its own code, and needs no wean."""
        return partial, (type(self.layer).forward, self.layer)


@contextmanager
def swapped(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """A layer whose `forward` has been replaced already is left alone."""
    layers = [layer for layer in forwards if "forward" not in vars(layer)]
    for layer in layers:
        vars(layer)["forward"] = _Forward(forwards[layer], layer)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def use_custom_kernels(model: nn.Module) -> AbstractContextManager[None]:
    """Results differ by rounding. A call that is not the plain case runs the layer's own code."""
    on_cpu = all(weight.is_cpu for weight in model.parameters())
    layers = [layer for layer in model.modules() if on_cpu and _gains(layer)]
    return swapped(dict.fromkeys(layers, _forward))


def _gains(layer: nn.Module) -> bool:
    if type(layer) is nn.Linear:
        # In bfloat16, it takes seconds over the slice that generation gives to the output layer.
        return may_take_onednn(layer.weight) or layer.weight.dtype == torch.bfloat16
    return type(layer) is LoraLinear


def _forward(layer: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or not (projection := get_projection(layer, x)):
        return type(layer).forward(layer, x, *args, **kwargs)
    (y_TO,) = project(x.reshape(-1, x.shape[-1]).to(projection.weight_OI.dtype), projection)
    return y_TO.view(*x.shape[:-1], y_TO.shape[-1])


def get_projection(layer: Any, x: Tensor) -> Projection | None:
    """None where the layer's own code would do anything more with `x`."""
    if type(layer) is nn.Linear:
        return Projection(layer.weight, layer.bias) if _is_plain(x, layer.weight) else None
    if type(layer) is not LoraLinear or layer.lora_variant or layer.merged:
        return None
    names, base = layer.active_adapters, layer.base_layer
    if type(base) is not nn.Linear or is_watched(base):
        return None
    if layer.disable_adapters:
        return get_projection(base, x)
    if len(names) != 1 or names[0] not in layer.lora_A:
        return None
    down, up = layer.lora_A[names[0]], layer.lora_B[names[0]]
    if (
        type(layer.lora_dropout[names[0]]) is nn.Identity
        and up.bias is None
        and not (is_watched(down) or is_watched(up))
        and _is_plain(x, base.weight, down.weight, up.weight)
    ):
        return Projection(base.weight, base.bias, down.weight, up.weight, layer.scaling[names[0]])
    return None


def is_watched(part: nn.Module) -> bool:
    """Whether someone's code would miss a call to it."""
    hooks = [*part._forward_hooks.values(), *part._forward_pre_hooks.values()]
    hooks += [*part._backward_hooks.values(), *part._backward_pre_hooks.values()]
    hooks += [hook for of_every_module in _GLOBAL_HOOKS for hook in of_every_module.values()]
    replaced = not isinstance(vars(part).get("forward"), _Forward | None)
    return replaced or any(getattr(hook, "__module__", "") != _RECORDER for hook in hooks)


def _is_plain(x: Tensor, weight: Tensor, *adapter: Tensor) -> bool:
    """Whether the layer's own code would multiply in the precision that `weight` is stored in."""
    arithmetic = arithmetic_for(x)
    return (
        arithmetic == weight.dtype
        and arithmetic in (torch.float32, torch.bfloat16)
        and all(type(t) in (Tensor, nn.Parameter) and t.is_cpu for t in (x, weight, *adapter))
    )
