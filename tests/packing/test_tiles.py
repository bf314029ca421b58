"""Attention by tiles gives what PyTorch's gives under a mask over every pair."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoHaConfig, get_peft_model

from tests.model_factories import make_model
from tests.packing.test_batcher import assert_plain, rows
from tests.reference_loss import gradients, plain_loss
from wean.objectives.base import cross_entropy
from wean.packing.batcher import Batcher
from wean.packing.masks import visible
from wean.packing.tiles import build_tiles, by_tiles


def build_branches(prefix, lengths):
    return [n for n, length in enumerate([prefix, *lengths]) for _ in range(length)]


@settings(deadline=None, max_examples=40)
@given(
    st.sampled_from([0, 3]),
    st.sampled_from([0, 1, 40, 170]),
    st.lists(st.integers(1, 200), min_size=1, max_size=5),
    st.sampled_from([1, 2, 4]),
)
def test_output_and_gradients(cached_length, prefix, lengths, groups):
    torch.manual_seed(0)
    branches = build_branches(prefix, lengths)
    asked, known = len(branches), cached_length + len(branches)
    shapes = ((4, asked, 8), (groups, known, 8), (groups, known, 6))
    inputs = [torch.randn(1, *shape, dtype=torch.double, requires_grad=True) for shape in shapes]
    seen = visible(torch.tensor([0] * cached_length + branches), torch.arange(cached_length, known))
    expected = torch.nn.functional.scaled_dot_product_attention(
        *inputs, seen, scale=0.3, enable_gqa=True
    ).transpose(1, 2)
    found = by_tiles(*inputs, build_tiles(branches, cached_length, torch.double), 0.3)
    torch.testing.assert_close(found, expected)
    weights = torch.randn_like(expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, inputs, weights) for y in (found, expected))
    )


def test_few_pairs_are_computed_in_vain():
    branches = build_branches(0, [400, 400])
    tiles = build_tiles(branches, 0, torch.float32)
    computed = sum(tile.hidden_QK.numel() for tile in tiles)
    assert 2 * 400 * 401 / 2 <= computed < 1.25 * 400**2


@pytest.mark.parametrize(("prefix", "tiled"), [(300, True), (1100, False)])
def test_a_long_prefix_is_left_to_the_kernel_that_keeps_no_pairs(prefix, tiled):
    model, sequences = make_model(max_position_embeddings=2048), rows(prefix)
    (batch,) = Batcher(model, "always")(sequences)
    assert bool(batch.inputs["wean_tree"].tiles) == tiled
    # As an objective's pass of reference, which leaves nothing behind.
    with torch.inference_mode():
        batch.logits(model)
    assert_plain(model, [batch], sequences)


def test_an_adapter_that_stays_in_float32_under_autocast_has_a_gradient():
    config = LoHaConfig(target_modules=["q_proj", "v_proj"])
    model, sequences = get_peft_model(make_model(), config), rows()
    (batch,) = Batcher(model, "always")(sequences)
    with torch.autocast("cpu"):
        loss, count = cross_entropy(model, batch, 0)
    expected = gradients(model, plain_loss(model, sequences))
    assert (gradients(model, loss / count) - expected).norm() < 0.1 * expected.norm()


def test_a_pack_may_be_run_twice_side_by_side():
    model = make_model()
    (batch,) = Batcher(model, "always")(rows())
    twice = batch.inputs | {"input_ids": batch.inputs["input_ids"].repeat(2, 1)}
    with batch.attention(model):
        found = model(**twice, use_cache=False).logits
    torch.testing.assert_close(found, batch.logits(model).expand(2, -1, -1))
