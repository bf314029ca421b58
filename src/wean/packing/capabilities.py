"""What an architecture allows of the fast path.

Known obstacles are read from the configuration. Since no list covers every architecture, a small
batch is then run both ways, and a shortcut is taken only if it gives the plain result.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from wean.encoding.tokens import Tokens
from wean.models.load import inference, is_quantised, is_recurrent, unwrap
from wean.packing.attention import NAME as PACK_ATTENTION
from wean.packing.attention import CachedPrefix, KeysAndValues
from wean.packing.batch import Collator, OpenPack
from wean.packing.decoder import fusing
from wean.packing.plan import Pack

Shortcut = Callable[[list[Tokens]], Tensor]

_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "keep_window_size")
# The first ids are often special tokens, on which half precision alone moves the logits by 5%.
_PAST_SPECIAL_TOKENS = 300
# How far a shortcut may move the logits. In half precision, another kernel alone may move them by
# 3%, and SmolLM2's move by little more than 5% when it is given wrong positions.
_EXACT, _TF32, _ROUNDED = 1e-4, 5e-3, 5e-2


def attention_window(model: nn.Module) -> int | None:
    config = unwrap(model).config.get_text_config()
    windows = [getattr(config, name, None) for name in _WINDOWS]
    rotary = getattr(config, "rope_parameters", None) or {}
    if rotary.get("rope_type") == "longrope":
        # One position beyond this changes how the whole pass is rotated.
        name = "original_max_position_embeddings"
        windows.append(rotary.get(name) or getattr(config, name, None))
    return min((size for size in windows if isinstance(size, int) and size > 0), default=None)


def selects_logits(model: nn.Module, collator: Collator) -> bool:
    if "logits_to_keep" not in inspect.signature(unwrap(model).forward).parameters:
        return False
    return _pads_rightly(model, replace(collator, selects_logits=True))


def packing_obstacle(model: nn.Module, collator: Collator) -> str | None:
    """Why rows cannot be packed for this model by this collator, or None if they can."""
    attention = unwrap(model).config.get_text_config()._attn_implementation
    if is_recurrent(model):
        return "it has state-space or recurrent layers, which would carry one row into the next"
    # Eager attention is chosen for what the others lack, such as a cap on the scores.
    if collator.trees and (attention == "eager" or not unwrap(model)._supports_sdpa):
        return "it needs its own attention"
    if not collator.trees and attention not in ("sdpa", "eager", PACK_ATTENTION):
        return f"its attention ({attention}) takes no tree-shaped mask, and cannot be replaced"
    if "position_ids" not in inspect.signature(unwrap(model).forward).parameters:
        return "it takes no position ids"

    def packed(rows: list[Tokens]) -> Tensor:
        return collator.packed(rows, _build_pack(rows)).logits(model)

    if not _gives_plain_result(model, collator, packed) or _leaks(model, packed):
        return "a packed trial batch did not give the result of a padded one"
    if collator.trees and collator.buckets and not _pads_rightly(model, collator):
        return "a trial batch needed its padding mask"
    return None


def _pads_rightly(model: nn.Module, collator: Collator) -> bool:
    return _gives_plain_result(model, collator, lambda rows: collator.padded(rows).logits(model))


def supports_prefix_cache(model: nn.Module, collator: Collator) -> bool:
    """Whether the keys and values of a prefix can stand in for its tokens."""

    def second_pass(rows: list[Tokens]) -> Tensor:
        kept: KeysAndValues = []
        collator.packed(rows, _build_pack(rows), CachedPrefix([], 0, kept)).logits(model)
        return collator.packed(rows, _build_pack(rows), CachedPrefix(kept, 1)).logits(model)

    return collator.trees and _gives_plain_result(model, collator, second_pass)


def _build_pack(rows: Sequence[Tokens]) -> Pack:
    return Pack(range(len(rows)), 1, sum(len(row.inputs) - 1 for row in rows) + 1)


def continues_packs(model: nn.Module, collator: Collator) -> bool:
    """Whether its cache works under a tree mask."""
    return _gives_plain_result(model, collator, partial(_continued, model, collator))


def fuses(model: nn.Module, collator: Collator, layers: list[nn.Module]) -> bool:
    """Whether wean's code for these layers does what their own does in this version."""

    def with_fused_layers(rows: list[Tokens]) -> Tensor:
        with fusing(layers):
            return _continued(model, collator, rows)

    return _gives_plain_result(model, collator, with_fused_layers)


def _continued(model: nn.Module, collator: Collator, rows: list[Tokens]) -> Tensor:
    """Each row's first target, and then its others one at a time."""
    firsts = [Tokens(row.ids, [(2, 3)]) for row in rows]
    pack = OpenPack(model, collator.packed(firsts, _build_pack(firsts)), collator.dtype)
    pack.branch(list(range(len(rows))))
    found = [[logits] for logits in pack.logits]
    for position in range(2, max(len(row.inputs) for row in rows)):
        going = [n for n, row in enumerate(rows) if position < len(row.inputs)]
        for n, logits in zip(
            going, pack.extend(going, [rows[n].ids[position] for n in going]), strict=True
        ):
            found[n].append(logits)
    return torch.stack([logits for row in found for logits in row])


def _trial_rows(model: nn.Module, first: Sequence[int] = (11, 12, 13, 14, 15)) -> list[Tokens]:
    size = unwrap(model).config.get_text_config().vocab_size
    return [
        Tokens([(_PAST_SPECIAL_TOKENS + token) % size for token in ids], [(2, len(ids))])
        for ids in (first, [11, 16, 17], [11, 18, 19, 20])
    ]


def _gives_plain_result(model: nn.Module, collator: Collator, shortcut: Shortcut) -> bool:
    rows = _trial_rows(model)
    with inference(model):
        with _noting_dtypes(model) as dtypes:
            expected = Collator(collator.device, collator.dtype, False).padded(rows).logits(model)
        try:
            found = shortcut(rows)
        except RuntimeError, ValueError, TypeError, IndexError, AssertionError, AttributeError:
            getattr(model, "reset_iter_state", lambda: None)()  # FSDP's pass was left half done.
            return False
    if is_quantised(model) or {collator.dtype, *dtypes} - {torch.float32, torch.float64}:
        tolerance = _ROUNDED
    else:
        tolerance = _TF32 if collator.device.type == "cuda" else _EXACT
    return found.shape == expected.shape and bool(
        (found - expected).norm() <= tolerance * expected.norm()
    )


@contextmanager
def _noting_dtypes(model: nn.Module) -> Iterator[set[torch.dtype]]:
    """Of the arithmetic. A trainer puts autocast inside a model whose weights are in float32."""
    dtypes: set[torch.dtype] = set()
    with ExitStack() as stack:
        if (last := unwrap(model).get_output_embeddings()) is not None:
            stack.enter_context(last.register_forward_hook(lambda _, __, y: dtypes.add(y.dtype)))
        yield dtypes


def _leaks(model: nn.Module, packed: Shortcut) -> bool:
    """Whether editing one row moves the others. Half precision can hide that from a comparison."""
    rows, edited = _trial_rows(model), _trial_rows(model, first=(11, 21, 22, 23, 15))
    with inference(model):
        moved = packed(edited) - packed(rows)
    target_count = len(rows[0].supervised)
    return bool(moved[target_count:].norm() > 0.05 * moved[:target_count].norm())
