"""Whether `teach` computes in bfloat16 on a CPU."""

from timeit import repeat

import torch

from wean.packing.products import linear

# AVX-512 BF16, AMX and Arm. Other processors emulate it, many times slower.
_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")
# Narrower models spend their time outside matrix products.
NARROWEST = 256
# Clear of the noise in a timing, so that a machine always comes to the same choice.
MIN_GAIN = 1.3
_TOKENS, _WIDEST_TRIED, _TRIES = 256, 1024, 7


def has_bfloat16() -> bool:
    return any(map(torch.cpu.get_capabilities().get, _FEATURES))


def gains_from_bfloat16(width: int) -> bool:
    """By a trial of a layer's largest product, since a build of PyTorch may not use the feature."""
    if width < NARROWEST or not has_bfloat16():
        return False
    width = min(width, _WIDEST_TRIED)
    return _seconds(width, torch.float32) >= MIN_GAIN * _seconds(width, torch.bfloat16)


def _seconds(width: int, dtype: torch.dtype) -> float:
    x_TI, weight_OI = (torch.ones(rows, width, dtype=dtype) for rows in (_TOKENS, 3 * width))
    return min(repeat(lambda: linear(x_TI, weight_OI), number=1, repeat=_TRIES))
