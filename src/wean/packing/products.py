"""The matrix products of linear layers and their adapters on a CPU.

PEFT writes an adapter's output at full width, scales it and adds it, and autograd does the same
backwards. Here each of those is part of a matrix product, which takes fewer passes over memory.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Below this, oneDNN takes longer to set a product up than it saves.
_MIN_WEIGHTS = 50_000
# On so many rows, as when a batch generates, MKL takes up to twice as long with AVX-512.
_FEW_ROWS = range(8, 64)


class Projection(NamedTuple):
    """A linear layer and its adapter, which is stored in float32 whatever the layer is."""

    weight_OI: Tensor
    bias_O: Tensor | None
    down_RI: Tensor | None = None
    up_OR: Tensor | None = None
    scale: float = 0


def arithmetic_for(x: Tensor) -> torch.dtype:
    """The precision in which a CPU would multiply it just now."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype


def project(x_TI: Tensor, *projections: Projection) -> tuple[Tensor, ...]:
    """The adapters of layers that share their input also share their products with it."""
    return tuple(_Project.apply(x_TI, *chain(*projections)))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_TI: Tensor, *fields: Any) -> tuple[Tensor, ...]:
        layers = [Projection(*layer_fields) for layer_fields in _by_layer(fields)]
        downs = [layer.down_RI for layer in layers if layer.down_RI is not None]
        down_RI = _joined(downs or [x_TI.new_empty(0, x_TI.shape[1])], 0).to(x_TI.dtype)
        ups = [None if layer.up_OR is None else layer.up_OR.to(x_TI.dtype) for layer in layers]
        lows = (x_TI @ down_RI.T).split([0 if up is None else up.shape[1] for up in ups], 1)
        outputs = []
        for layer, low_TR, up_OR in zip(layers, lows, ups, strict=True):
            y_TO = None if up_OR is None else low_TR.mul_(layer.scale) @ up_OR.T
            y_TO = _plus_product(y_TO, x_TI, layer.weight_OI)
            outputs.append(y_TO if layer.bias_O is None else y_TO.add_(layer.bias_O))
        needs = _by_layer(ctx.needs_input_grad[1:])
        kept = x_TI if any(weight or down for weight, _, down, _, _ in needs) else None
        ctx.save_for_backward(kept, down_RI, *(layer.weight_OI for layer in layers), *ups, *lows)
        ctx.scales = [layer.scale for layer in layers]
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *dys: Tensor) -> tuple[Tensor | None, ...]:
        x_TI, down_RI, *rest = ctx.saved_tensors
        weights, ups, lows = (rest[n * len(dys) : (n + 1) * len(dys)] for n in range(3))
        dlows = [
            dy_TO[:, :0] if up_OR is None else (dy_TO @ up_OR).mul_(scale)
            for dy_TO, up_OR, scale in zip(dys, ups, ctx.scales, strict=True)
        ]
        dlow_TR, dx_TI = _joined(dlows, 1), None
        if ctx.needs_input_grad[0]:
            dx_TI = dlow_TR @ down_RI if len(down_RI) else None
            for dy_TO, weight_OI in zip(dys, weights, strict=True):
                dx_TI = _plus_product(dx_TI, dy_TO, weight_OI.T)
        ranks = [low_TR.shape[1] for low_TR in lows]
        ddowns = () if x_TI is None else (dlow_TR.T @ x_TI).split(ranks)
        gradients = [dx_TI]
        for n, needs in enumerate(_by_layer(ctx.needs_input_grad[1:])):
            for_weight, for_bias, for_down, for_up, _ = needs
            gradients += [
                dys[n].T @ x_TI if for_weight else None,
                dys[n].sum(0) if for_bias else None,
                ddowns[n] if for_down else None,
                # Twice as fast with the thin factor on the left.
                (lows[n].T @ dys[n]).T if for_up else None,
                None,
            ]
        return tuple(gradients)


def _by_layer(fields: Sequence[Any]) -> list[Sequence[Any]]:
    """Autograd sees only tensors that are arguments, so projections go in field by field."""
    size = len(Projection._fields)
    return [fields[start : start + size] for start in range(0, len(fields), size)]


def _joined(parts: list[Tensor], dimension: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dimension)


def _plus_product(total_TO: Tensor | None, x_TI: Tensor, weight_OI: Tensor) -> Tensor:
    if total_TO is None:
        return linear(x_TI, weight_OI)
    if _takes_onednn(weight_OI, len(x_TI)):
        return total_TO.add_(linear(x_TI, weight_OI))
    return total_TO.addmm_(x_TI, weight_OI.T)


def may_take_onednn(weight: Tensor) -> bool:
    suited = weight.numel() >= _MIN_WEIGHTS and weight.dtype == torch.float32
    return suited and has_both_libraries()


def _takes_onednn(weight: Tensor, rows: int) -> bool:
    """Never timed, so that runs repeat."""
    return may_take_onednn(weight) and (rows in _FEW_ROWS or prefers_onednn())


def linear(x_TI: Tensor, weight_OI: Tensor) -> Tensor:
    """As `nn.functional.linear`, with no gradient."""
    if _takes_onednn(weight_OI, len(x_TI)):
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x_TI, weight_OI, None, "none", [], "")
        return product
    return torch.nn.functional.linear(x_TI, weight_OI)


@cache
def has_both_libraries() -> bool:
    """MKL, which is PyTorch's default, and oneDNN, on a processor with AVX-512."""
    return (
        torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


@cache
def prefers_onednn() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors."""
    listing = Path("/proc/cpuinfo")
    return has_both_libraries() and listing.exists() and "AuthenticAMD" in listing.read_text()
