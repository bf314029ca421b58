"""Attention over a pack gives the plain result, in memory that is linear in the prefix."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tests.model_factories import make_model
from tests.packing.test_batcher import FAMILIES, assert_plain, rows
from wean.objectives.base import cross_entropy
from wean.packing.attention import by_groups, by_products, get_block_lengths, pack_attention
from wean.packing.batcher import Batcher
from wean.packing.masks import additive_mask

LONG = {"max_position_embeddings": 8192}


class Largest(TorchDispatchMode):
    numbers = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        sizes = (x.numel() for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self.numbers = max(self.numbers, *sizes, 0)
        return result


@pytest.mark.parametrize("prefix", [0, 90, 600])
def test_several_blocks_give_the_plain_result(prefix, monkeypatch):
    monkeypatch.setattr("wean.packing.batch.build_tiles", lambda *_: None)
    model, sequences = make_model(**LONG), rows(prefix, lengths=(1, 70, 4, 130, 2, 90))
    (batch,) = Batcher(model, "always")(sequences)
    assert len(batch.inputs["wean_tree"].sizes) > 2
    assert_plain(model, [batch], sequences)


def test_no_tensor_grows_with_the_square_of_the_prefix():
    model, largest = make_model(**LONG), []
    batcher = Batcher(model, "always")
    for prefix in (1000, 4000):
        with Largest() as seen:
            (batch,) = batcher(rows(prefix))
            cross_entropy(model, batch, 0)[0].backward()
        largest.append(seen.numbers)
    assert largest[0] < largest[1] <= 4 * largest[0]


def test_nor_with_the_square_of_a_long_row_after_a_recalled_prefix():
    model = make_model(**LONG)
    batcher = Batcher(model, "always")
    with batcher.running(), Largest() as seen:
        batcher.map(lambda b: b.by_sequence(b.logits(model)), rows(130, lengths=(5000, 9)))
    assert 5000 < seen.numbers < 200 * 5000


@given(st.integers(0, 999), st.lists(st.integers(1, 99), min_size=1, max_size=9))
def test_blocks_hold_every_token_and_cut_no_branch(prefix, lengths):
    branches = [n for n, length in enumerate([prefix, *lengths]) for _ in range(length)]
    sizes = get_block_lengths(branches)
    assert (sizes[0], sum(sizes)) == (prefix, len(branches))
    ends = (sum(sizes[:n]) for n in range(2, len(sizes)))
    assert all(branches[end - 1] != branches[end] for end in ends)


@pytest.mark.parametrize("mask", ["additive", "boolean", None])
@pytest.mark.parametrize("attend", [by_products, by_groups])
def test_attention_on_a_cpu_is_the_stock_one(attend, mask):
    torch.manual_seed(0)
    query, key, value = torch.randn(2, 6, 5, 8), torch.randn(2, 2, 9, 8), torch.randn(2, 2, 9, 4)
    seen = torch.ones(5, 9, dtype=torch.bool).tril(4 if mask else 9)
    given = {"additive": additive_mask(seen, torch.float32), "boolean": seen[None, None]}.get(mask)
    layer = SimpleNamespace(num_key_value_groups=3)
    expected, _ = sdpa_attention_forward(layer, query, key, value, seen[None, None], scaling=0.3)
    torch.testing.assert_close(attend(query, key, value, given, 0.3), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_loaded_with_flash_attention_is_packed_and_keeps_it(family, monkeypatch):
    def flash(module, query, key, value, mask, **more):
        """Like the real one, which needs a GPU, it knows padding and no other mask."""
        assert mask is None or mask.ndim == 2
        return sdpa_attention_forward(module, query, key, value, None, **more)

    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "flash_attention_2", flash)
    model, sequences = make_model(family), rows()
    model.config._attn_implementation = "flash_attention_2"
    batches = Batcher(model, "always")(sequences)
    assert [batch.packed for batch in batches] == [True]
    assert_plain(model, batches, sequences)
    assert model.config._attn_implementation == "flash_attention_2"


def test_a_model_that_does_not_pass_the_tree_on_gets_a_whole_mask():
    model, sequences = make_model(), rows()
    model.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"wean_tree": None}), with_kwargs=True
    )
    (batch,) = Batcher(model, "always")(sequences)
    assert batch.inputs["attention_mask"].shape[2:] == (len(batch.branches),) * 2
    assert_plain(model, [batch], sequences)


def test_a_pack_fails_on_other_attention_and_gives_no_wrong_result():
    model = make_model()
    (batch,) = Batcher(model, "always")(rows())
    with pytest.raises(RuntimeError):
        model(**batch.inputs)


def test_two_threads_may_overlap_on_one_model():
    model, began, ended = make_model(), threading.Event(), threading.Event()
    (batch,) = Batcher(model, "always")(rows())

    def outlast_the_other():
        with pack_attention(model):
            began.set()
            assert ended.wait(60)
            return model(**batch.inputs).logits[0]

    with ThreadPoolExecutor() as pool:
        with pack_attention(model):
            later = pool.submit(outlast_the_other)
            assert began.wait(60)
        ended.set()
    torch.testing.assert_close(later.result(), batch.logits(model))
    assert model.config._attn_implementation == "sdpa"
