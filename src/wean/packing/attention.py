"""Attention over a pack, in memory that is linear in its prefix.

The prefix attends to itself, causally and with no mask. The rest is cut into blocks of whole
branches, and the queries of each meet the prefix and that block alone.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import cycle, groupby
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from wean.models.load import unwrap
from wean.packing.masks import additive_mask, visible
from wean.packing.plan import block_length
from wean.packing.tiles import Tile, by_tiles, suits_tiles

NAME = "wean_packs"
# With no more pairs of a query and a key than this, their scores may be kept for the gradient.
MAX_PAIRS_KEPT = 2**18
_UNUSUAL = ("softcap", "position_bias")

KeysAndValues = list[tuple[Tensor, Tensor]]
"""One pair for each layer."""


def get_block_lengths(branches: Sequence[int]) -> list[int]:
    """The length of the prefix, and then of each block."""
    sizes = [prefix := branches.count(0)]
    for _, branch in groupby(branches[prefix:]):
        if len(sizes) == 1 or sizes[-1] >= block_length(prefix):
            sizes.append(0)
        sizes[-1] += len(list(branch))
    return sizes


class Tree:
    """The first of `sizes` is a trunk that all the others see. `cached_length` keys come before it.

    Not a dataclass, which FSDP would copy for each layer, and so each would make its own masks.
    """

    def __init__(
        self, branch_T: Tensor, sizes: Sequence[int], cached_length: int, tiles: list[Tile] | None
    ) -> None:
        """`tiles` are a finer cut, which is taken where it can be."""
        self.sizes, self.cached_length, self.tiles = sizes, cached_length, tiles
        self._branch_T = branch_T
        self._masks: dict[Hashable, list[Tensor | None]] = {}

    def masks_like(self, value: Tensor) -> list[Tensor | None]:
        """The layers share them. If each converted its own, the gradient would keep every copy."""
        # One that was made in inference mode could not be kept for a gradient.
        if (kind := (value.device, value.dtype, torch.is_grad_enabled())) not in self._masks:
            blocks = self._branch_T.to(value.device).split(list(self.sizes))
            self._masks[kind] = [self._mask(*block, value.dtype) for block in enumerate(blocks)]
        return self._masks[kind]

    def _mask(self, n: int, branches_Q: Tensor, dtype: torch.dtype) -> Tensor | None:
        before = self.cached_length + (self.sizes[0] if n else 0)
        if n == before == 0 and (len(branches_Q) ** 2 > MAX_PAIRS_KEPT or not branches_Q.is_cpu):
            return None
        visible_QQ = visible(branches_Q, torch.arange(len(branches_Q), device=branches_Q.device))
        return nn.functional.pad(additive_mask(visible_QQ, dtype), (before, 0))


class CachedPrefix:
    """Puts the first `length` tokens of an earlier pass before each layer's own."""

    def __init__(
        self, earlier: KeysAndValues, length: int, kept: KeysAndValues | None = None
    ) -> None:
        """Each layer adds the two together to `kept`, for a later pass."""
        self.length, self._layers, self._kept = length, cycle(earlier), kept

    def __call__(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if self.length:
            pairs = zip(next(self._layers), (key, value), strict=True)
            key, value = (torch.cat([old[:, :, : self.length], new], 2) for old, new in pairs)
        if self._kept is not None:
            self._kept.append((key, value))
        return key, value


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    wean_tree: Tree | None = None,
    wean_cached_prefix: CachedPrefix | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    if wean_cached_prefix:
        key, value = wean_cached_prefix(key, value)
    if not (tree := wean_tree):
        return _attend_once(module, query, key, value, attention_mask, **more), None
    if tree.tiles and len(query) == 1 and _takes_products(value, more) and suits_tiles(value):
        return by_tiles(query, key, value, tree.tiles, more.get("scaling")), None
    seen = [tree.cached_length + tree.sizes[0], *tree.sizes[1:]]
    queries, keys, values = query.split(tree.sizes, 2), key.split(seen, 2), value.split(seen, 2)
    outputs = []
    for n, mask in enumerate(tree.masks_like(value)):
        if tree.sizes[n]:
            k, v = (torch.cat([x[0], x[n]], 2) if n and seen[0] else x[n] for x in (keys, values))
            if mask is None:
                outputs.append(_causal(queries[n], k, v, more))
            else:
                outputs.append(_attend_once(module, queries[n], k, v, mask, **more))
    return torch.cat(outputs, 1), None


def _causal(query: Tensor, key: Tensor, value: Tensor, more: dict[str, Any]) -> Tensor:
    """Heads get their own keys, since many GPUs could else run only the quadratic kernel."""
    key, value = (repeat_kv(x, query.shape[1] // x.shape[1]) for x in (key, value))
    options = {"dropout_p": more.get("dropout", 0.0), "scale": more.get("scaling")}
    output = nn.functional.scaled_dot_product_attention(
        query, key, value, is_causal=True, **options
    )
    return output.transpose(1, 2)


def _attend_once(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **more: Any
) -> Tensor:
    rows, _, queries, _ = query.shape
    if (queries == 1 if mask is None else mask.shape[1] == 1) and _takes_products(value, more):
        if value.dtype == torch.bfloat16 and rows * queries * key.shape[2] <= MAX_PAIRS_KEPT:
            return by_products(query, key, value, mask, more.get("scaling"))
        # Not for a gradient, whose kernel would have work for one thread in each group of heads.
        if queries > 1 and not torch.is_grad_enabled():
            return by_groups(query, key, value, mask, more.get("scaling"))
    return sdpa_attention_forward(module, query, key, value, mask, **more)[0]


def _takes_products(value: Tensor, more: dict[str, Any]) -> bool:
    """Whether a CPU's own kernels apply."""
    unusual = more.get("dropout") or any(more.get(name) is not None for name in _UNUSUAL)
    return value.is_cpu and not unusual


def by_groups(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None
) -> Tensor:
    """For several queries and a mask, transformers copies the keys for each head."""
    output = nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=scale, enable_gqa=True
    )
    return output.transpose(1, 2).contiguous()


def by_products(
    query_BHQD: Tensor,
    key_BGKD: Tensor,
    value_BGKD: Tensor,
    mask: Tensor | None,
    scale: float | None,
) -> Tensor:
    """On short rows, a CPU's fused kernel leaves its bfloat16 arithmetic mostly unused."""
    rows, heads, queries, width = query_BHQD.shape
    dtype, groups = value_BGKD.dtype, key_BGKD.shape[1]
    # The heads that share their keys are stacked, which spares copying the keys for each.
    stacked = (query_BHQD * (scale or width**-0.5)).to(dtype).reshape(rows, groups, -1, width)
    scores_BHQK = (stacked @ key_BGKD.to(dtype).mT).view(rows, heads, queries, -1)
    if mask is not None and mask.dtype == torch.bool:
        scores_BHQK = scores_BHQK.masked_fill(~mask, torch.finfo(dtype).min)
    elif mask is not None:
        scores_BHQK = scores_BHQK + mask
    probabilities = scores_BHQK.softmax(-1).to(dtype).view(rows, groups, -1, key_BGKD.shape[2])
    return (probabilities @ value_BGKD).view(rows, heads, queries, -1).transpose(1, 2).contiguous()


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, sdpa_mask)

_lock = threading.Lock()
_users: Counter[Hashable] = Counter()
_before: dict[Hashable, Any] = {}


def pack_attention(model: nn.Module) -> AbstractContextManager[None]:
    """Has the model use it. Under activation checkpointing, hold this through the backward pass."""
    config = unwrap(getattr(model, "module", model)).config.get_text_config()
    read, write = (partial(access, config, "_attn_implementation") for access in (getattr, setattr))
    return _holding(id(config), read, write, NAME)


def without_cudnn_attention() -> AbstractContextManager[None]:
    """It plans anew for each shape, and every generated token makes one."""
    cuda = torch.backends.cuda
    return _holding("cuDNN", cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp, False)


@contextmanager
def _holding(
    setting: Hashable, read: Callable[[], Any], write: Callable[[Any], Any], value: Any
) -> Iterator[None]:
    with _lock:  # Uses nest, and those of two threads may overlap.
        _before.setdefault(setting, read())
        _users[setting] += 1
        write(value)
    try:
        yield
    finally:
        with _lock:
            _users[setting] -= 1
            if not _users[setting]:
                del _users[setting]
                write(_before.pop(setting))
