import random

import pytest
import torch
from peft import LoraConfig, get_peft_model

from tests.model_factories import make_model
from tests.reference_loss import gradients, plain_loss
from wean import Tokens
from wean.objectives.base import cross_entropy
from wean.packing.batch import Collator
from wean.packing.batcher import Batcher
from wean.packing.capabilities import packing_obstacle

FAMILIES = ["llama", "gpt2", "qwen2", "qwen3"]


def rows(prefix=20, lengths=(1, 9, 4, 30, 2)):
    rng = random.Random(0)

    def ids(count):
        return [rng.randrange(4, 200) for _ in range(count)]

    shared = ids(prefix)
    found = [
        Tokens(shared + ids(length + reply), [(prefix + length, prefix + length + reply)])
        for reply, length in enumerate(lengths, 1)
    ]
    two_turns = [(prefix + 2, prefix + 4), (prefix + 7, prefix + 8)]
    return [*found, found[1], Tokens(shared + ids(8), two_turns)]


def assert_plain(model, batches, sequences):
    sums, counts = zip(*(cross_entropy(model, batch, 0) for batch in batches), strict=True)
    loss, expected = sum(sums) / sum(counts), plain_loss(model, sequences)
    close = {"atol": 1e-5, "rtol": 0}
    torch.testing.assert_close(loss, expected, **close)
    torch.testing.assert_close(gradients(model, loss), gradients(model, expected), **close)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("prefix", [0, 20])
def test_a_pack_gives_the_loss_and_gradients_of_a_padded_batch(family, attention, prefix):
    model, sequences = make_model(family, attention=attention), rows(prefix)
    (batch,) = Batcher(model, "always")(sequences)
    assert batch.packed
    computed = prefix + sum(len(tokens.ids) - 1 - prefix for tokens in sequences)
    assert batch.inputs["input_ids"].shape == (1, computed)
    assert_plain(model, [batch], sequences)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("packing", "packed"), [("always", True), ("never", False)])
def test_the_output_layer_runs_at_supervised_positions_only(family, packing, packed):
    model, sequences = make_model(family), rows()
    (batch,) = Batcher(model, packing)(sequences)
    seen = []
    hook = model.lm_head.register_forward_hook(lambda _, __, out: seen.append(out[..., 0].numel()))
    batch.logits(model)
    hook.remove()
    assert (batch.packed, seen) == (packed, [sum(len(t.supervised) for t in sequences)])
    assert_plain(model, [batch], sequences)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_shared_prefix_with_lora_and_activation_checkpointing(family):
    model, sequences = make_model(family), rows()
    model.activation_checkpointing_enable()
    config = LoraConfig(
        target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=family == "gpt2"
    )
    model = get_peft_model(model, config).train()
    (batch,) = Batcher(model, "always")(sequences)
    assert batch.packed
    with batch.attention(model):
        assert_plain(model, [batch], sequences)


def test_a_batch_too_long_for_one_pack_is_cut():
    model, sequences = make_model("gpt2", n_positions=64), rows()
    batches = Batcher(model, "always")(sequences)
    assert len(batches) > 1
    assert all(batch.packed for batch in batches)
    assert_plain(model, batches, sequences)


@pytest.mark.parametrize("family", FAMILIES)
def test_editing_one_row_does_not_move_another(family):
    model = make_model(family)

    def logits(first):
        (batch,) = Batcher(model, "always")(
            [Tokens(first, [(4, 5)]), Tokens([5, 9, 9, 9], [(3, 4)])]
        )
        assert batch.packed
        assert list(batch.members) == [0, 1]
        return batch.logits(model)

    before, after = logits([5, 6, 7, 7, 7]), logits([5, 6, 8, 8, 7])
    assert not torch.allclose(before[0], after[0])
    assert torch.equal(before[1], after[1])


def test_by_default_rows_are_packed_unless_padding_is_cheaper(caplog):
    batcher = Batcher(make_model(hidden_size=128, intermediate_size=512))
    assert all(batch.packed for batch in batcher(rows(prefix=200)))
    alike = [Tokens([n] * 60, [(59, 60)]) for n in range(32)]
    assert [batch.packed for batch in Batcher(make_model())(alike)] == [False]
    assert not caplog.records


@pytest.mark.parametrize(
    ("family", "reason"),
    [("mistral", "sliding window"), ("mamba", "state-space"), ("bloom", "no position ids")],
)
def test_where_a_pack_would_be_wrong_rows_are_padded_and_it_is_said_once(family, reason, caplog):
    model, sequences = make_model(family), rows()
    batcher = Batcher(model, "always")
    batcher(sequences)
    batches = batcher(sequences)
    assert [batch.packed for batch in batches] == [False]
    assert caplog.text.count(reason) == 1
    assert_plain(model, batches, sequences)


def test_rows_within_a_sliding_window_are_packed_within_it():
    model, sequences = make_model("mistral", sliding_window=60), rows()
    batches = Batcher(model, "always")(sequences)
    assert all(batch.packed and batch.inputs["input_ids"].numel() <= 60 for batch in batches)
    assert_plain(model, batches, sequences)


def test_no_pack_reaches_the_length_at_which_longrope_switches():
    factors = {"short_factor": [1.0] * 4, "long_factor": [9.0] * 4, "factor": 2.0}
    rotary = {"rope_type": "longrope", "original_max_position_embeddings": 20, **factors}
    model = make_model(head_dim=8, rope_parameters={"rope_theta": 1e4, **rotary})
    assert [batch.packed for batch in Batcher(model, "always")(rows())] == [False]


@pytest.mark.parametrize("autocast", [False, True])
def test_the_trial_allows_for_the_precision_of_the_arithmetic_and_not_of_the_weights(autocast):
    model = make_model()
    # As another kernel might, for the one row of a pack.
    model.lm_head.register_forward_hook(lambda _, __, y: y * 1.03 if len(y) == 1 else y)
    model.forward = torch.autocast("cpu", enabled=autocast)(model.forward)
    collator = Collator(torch.device("cpu"), torch.float32, selects_logits=False)
    assert (packing_obstacle(model, collator) is None) == autocast


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_ignores_the_mask_is_found_out(dtype):
    model = make_model().to(dtype)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits - 30)  # As GPT-2's are.
    assert Batcher(model).obstacle is None
    lost = dict.fromkeys(["attention_mask", "position_ids", "wean_tree"])
    model.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | lost), with_kwargs=True
    )
    batcher = Batcher(model, "always")
    assert "trial batch" in batcher.obstacle
    assert [batch.packed for batch in batcher(rows())] == [False]
