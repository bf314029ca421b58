"""Llama's decoder layer, and those of its close relatives, on a CPU.

Between its matrix products, the stock layer passes over memory many times, and autograd keeps most
of what it writes. Here each step has a gradient of its own, which works in place. That is safe only
because each tensor is fresh, has one consumer and is seen by no other code: a layer with a hook
inside it runs its own code.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import SiLUActivation

from wean.packing.attention import NAME, attend
from wean.packing.kernels import get_projection, is_watched, swapped
from wean.packing.products import Projection, project

_KNOWN = {
    f"transformers.models.{name.lower()}.modeling_{name.lower()}.{name}DecoderLayer"
    for name in ("Llama", "Mistral", "Qwen2", "Qwen3")
}


def fusable_layers(model: nn.Module) -> list[nn.Module]:
    known = (m for m in model.modules() if f"{type(m).__module__}.{type(m).__name__}" in _KNOWN)
    return [layer for layer in known if not layer.gradient_checkpointing]


def fusing(layers: list[nn.Module]) -> AbstractContextManager[None]:
    """Results differ by rounding. Only a pass that uses wean's attention is fused."""
    return swapped(dict.fromkeys(layers, _forward))


def _forward(layer: Any, *given: Any, **more: Any) -> Any:
    if len(given) == 1 and {"attention_mask", "position_embeddings"} <= more.keys():
        x, trains_rotation = given[0], any(w.requires_grad for w in more["position_embeddings"])
        if not trains_rotation and _is_stock(layer, x) and (found := _projections(layer, x)):
            return _fused_forward(layer, x, found, more)
    return type(layer).forward(layer, *given, **more)


def _fused_forward(
    layer: Any, x: Tensor, projections: list[Projection], more: dict[str, Any]
) -> Tensor:
    to_query, to_key, to_value, to_output, to_gate, to_up, to_down = projections
    attention, x_TI, cache = layer.self_attn, x.flatten(0, 1), more.pop("cache", None)

    found = project(_norm(layer.input_layernorm, x_TI), to_query, to_key, to_value)
    query, key, value = (y_TO.view(*x.shape[:2], -1, attention.head_dim) for y_TO in found)
    if hasattr(attention, "q_norm"):
        query, key = _norm(attention.q_norm, query), _norm(attention.k_norm, key)
    cos, sin = (wave_BTD[:, :, None] for wave_BTD in more.pop("position_embeddings"))
    query, key = _rotate(query, cos, sin), _rotate(key, cos, sin)
    query, key, value = (y_BTHD.transpose(1, 2) for y_BTHD in (query, key, value))
    if cache is not None:
        key, value = cache.update(key, value, attention.layer_idx, kwargs=more)
    dropout = attention.attention_dropout if layer.training else 0.0
    attended, _ = attend(
        attention, query, key, value, dropout=dropout, scaling=attention.scaling, **more
    )
    x_TI = project(attended.reshape(len(x_TI), -1), to_output)[0].add_(x_TI)

    gate_TM, up_TM = project(_norm(layer.post_attention_layernorm, x_TI), to_gate, to_up)
    return project(_gate(gate_TM, up_TM), to_down)[0].add_(x_TI).view_as(x)


def _is_stock(layer: Any, x: Tensor) -> bool:
    norms = [layer.input_layernorm, layer.post_attention_layernorm]
    norms += [part for name, part in layer.self_attn.named_children() if name.endswith("_norm")]
    parts = [*norms, layer.self_attn, layer.mlp]
    return (
        layer.self_attn.config._attn_implementation == NAME
        # In evaluation mode too, or a teacher's states would round otherwise than its student's.
        and not layer.gradient_checkpointing
        and {type(part).forward.__module__ for part in [layer, *parts]} == {type(layer).__module__}
        and type(layer.mlp.act_fn) in (SiLUActivation, nn.SiLU)
        and not any(map(is_watched, [*parts, layer.mlp.act_fn]))
        and all(norm.weight.dtype == x.dtype for norm in norms)
    )


def _projections(layer: Any, x: Tensor) -> list[Projection] | None:
    attention, mlp = layer.self_attn, layer.mlp
    linears = [attention.q_proj, attention.k_proj, attention.v_proj, attention.o_proj]
    linears += [mlp.gate_proj, mlp.up_proj, mlp.down_proj]
    found = (get_projection(linear, x) for linear in linears if not is_watched(linear))
    plain = [one for one in found if one and one.weight_OI.dtype == x.dtype]
    return plain if len(plain) == len(linears) else None


def _norm(norm: Any, x: Tensor) -> Tensor:
    return _normalise(x, norm.weight, norm.variance_epsilon)


class _Norm(torch.autograd.Function):
    """RMSNorm."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        factor = length.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_().to(x.dtype)
        ctx.save_for_backward(x, weight, factor)
        return torch.mul(x, factor).mul_(weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, factor = ctx.saved_tensors
        dweight = (dy * x * factor).sum_to_size(weight.shape) if ctx.needs_input_grad[1] else None
        dx = dy.mul_(weight).mul_(factor)
        along_x = (dx * x).mean(-1, keepdim=True).float() * factor.float().square()
        return dx.addcmul_(x, along_x.to(x.dtype), value=-1), dweight, None


class _Rotate(torch.autograd.Function):
    """The rotary embedding. Its gradient is the same turn backwards."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _turn(x, cos, sin, 1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _turn(dy, cos, sin, -1), None, None


def _turn(x: Tensor, cos: Tensor, sin: Tensor, direction: int) -> Tensor:
    y, half = torch.mul(x, cos, out=x.new_empty(x.shape)), x.shape[-1] // 2
    y[..., :half].addcmul_(x[..., half:], sin[..., :half], value=-direction)
    y[..., half:].addcmul_(x[..., :half], sin[..., half:], value=direction)
    return y


class _Gate(torch.autograd.Function):
    """SwiGLU. It keeps its two derivatives in the place of its inputs."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        opened = nn.functional.silu(gate)
        if any(ctx.needs_input_grad):
            torch.ops.aten.silu_backward(up, gate, grad_input=gate)
            ctx.save_for_backward(gate, opened)
        return up.detach().mul_(opened)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        by_gate, by_up = ctx.saved_tensors
        return dy * by_gate, dy.mul_(by_up)


_normalise: Callable[..., Tensor] = _Norm.apply
_rotate: Callable[..., Tensor] = _Rotate.apply
_gate: Callable[..., Tensor] = _Gate.apply
