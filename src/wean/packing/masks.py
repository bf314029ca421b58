"""Which tokens of a pack see each other."""

import torch
from torch import Tensor


def visible(branch_T: Tensor, at_Q: Tensor) -> Tensor:
    """The token at each of these places sees the prefix, which is branch 0, and its own branch."""
    earlier_QT = torch.arange(len(branch_T), device=at_Q.device) <= at_Q[:, None]
    return earlier_QT & ((branch_T[at_Q, None] == branch_T) | (branch_T == 0))


def additive_mask(visible_QK: Tensor, dtype: torch.dtype) -> Tensor:
    """Not boolean, which eager attention would take for numbers without a word."""
    mask_QK = torch.zeros_like(visible_QK, dtype=dtype)
    return mask_QK.masked_fill_(~visible_QK, torch.finfo(dtype).min)[None, None]
