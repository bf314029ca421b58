"""Sums, checks and weights that are spread over several processes."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.tensor import DTensor
lazy from deepspeed.utils import safe_get_full_fp32_param

from wean.errors import DivergedError


def all_reduce_sum(count: int) -> int:
    """Return the sum of `count` over all ranks. Every process must call this."""
    return sum(_all_gather_counts(count))


def all_reduce_max(count: int) -> int:
    """Return the maximum of `count` over all ranks. Every process must call this."""
    return max(_all_gather_counts(count))


def _all_gather_counts(count: int) -> list[int]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return [count]
    counts = [torch.tensor(0) for _ in range(distributed.get_world_size())]
    distributed.all_gather(counts, torch.tensor(int(count)), _hosts(distributed.group.WORLD))
    return list(map(int, counts))


@cache
def _hosts(world: Any) -> Any:
    """Counts pass between the CPUs, since an exchange between GPUs would wait for their queues."""
    return world if "gloo" in distributed.get_backend() else distributed.new_group(backend="gloo")


def local_part(weight: Tensor) -> Tensor:
    return (
        weight.to_local() if isinstance(weight, DTensor) else getattr(weight, "ds_tensor", weight)
    )


def gather_trained(model: nn.Module, *, deepspeed: bool, keep: bool) -> dict[str, Tensor]:
    """What training changes, whole and on the CPU. Every process must call this."""
    gathered = {}
    for module in model.modules():
        if hasattr(module, "reshard"):
            module.reshard()  # type: ignore[operator]  # Evaluation leaves rounded copies in place.
    stored = model.state_dict().keys()
    for name, weight in (*model.named_parameters(), *model.named_buffers()):
        whole = None
        if deepspeed and weight.requires_grad:
            whole = safe_get_full_fp32_param(weight)
        name = name.replace("_checkpoint_wrapped_module.", "").replace("_orig_mod.", "")
        if weight.requires_grad or (name in stored and not isinstance(weight, nn.Parameter)):
            if whole is None:
                whole = weight.full_tensor() if isinstance(weight, DTensor) else weight
            if keep:
                gathered[name] = whole.detach().cpu()
    return gathered


def require_finite(what: str, tensors: list[Tensor], step: int) -> None:
    """Every process must call this."""
    if all_reduce_sum(sum(not local_part(tensor).isfinite().all() for tensor in tensors)):
        raise DivergedError(
            f"{what} not finite at step {step}. "
            "Start a new run with a lower --lr, or with --dtype float32."
        )
