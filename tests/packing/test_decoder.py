"""A fused decoder layer gives what the stock one does, and stands aside where it could not."""

from functools import wraps

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.nn.modules.module import register_module_forward_hook
from torch.profiler import profile
from transformers.models.llama.modeling_llama import LlamaMLP

from tests.model_factories import make_model
from tests.packing.test_batcher import assert_plain, rows
from tests.packing.test_kernels import adapted, operations_that_give_the_plain_result
from tests.reference_loss import gradients
from wean.generation.decoding import complete, generate
from wean.objectives.base import cross_entropy
from wean.packing.batcher import Batcher

FAMILIES = ["llama", "mistral", "qwen2", "qwen3"]
SEQUENCES = rows(prefix=30)
CPU = torch.device("cpu")


def uneven(family="llama", **options):
    """Norms start at one and biases at zero, which would hide a fault in either."""
    options |= {"sliding_window": 400} if family == "mistral" else {}
    model = make_model(family, initializer_range=0.05, **options)
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.3 * torch.randn_like(weight)
    return model


def count_fused_layers(work):
    with profile() as ran:
        work()
    return sum(event.name == "_Gate" for event in ran.events())


def fused_layers_with_the_plain_result(model):
    batcher = Batcher(model, "always")
    with batcher.fused():
        return count_fused_layers(lambda: assert_plain(model, batcher(SEQUENCES), SEQUENCES))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("targets", [None, "all-linear", ["q_proj", "v_proj", "up_proj"]])
def test_loss_and_gradients(family, targets):
    model = uneven(family)
    if targets:
        ranks = {"rank_pattern": {"v_proj": 3}, "alpha_pattern": {"up_proj": 5}}
        config = LoraConfig(target_modules=targets, init_lora_weights=False, **ranks)
        model = get_peft_model(model, config)
    assert fused_layers_with_the_plain_result(model.train()) == 2


def test_the_trainer_fuses_unless_it_keeps_no_activations():
    model = adapted(uneven())
    for checkpointing, fused in ((False, 2), (True, 0)):
        ran = operations_that_give_the_plain_result(model, activation_checkpointing=checkpointing)
        assert ran["_GateBackward"] == fused


def test_a_teacher_rounds_as_its_student_does_under_checkpointing():
    model = adapted(uneven())
    batcher = Batcher(model, "always")
    model.activation_checkpointing_enable()
    (batch,) = batcher(SEQUENCES)
    with batcher.fused():
        assert torch.equal(batch.logits(model.eval()), batch.logits(model.train()))


@pytest.mark.parametrize("family", FAMILIES)
def test_replies_packed_and_padded_with_the_adapter_and_without(family):
    model = adapted(uneven(family)).eval()
    batcher, prompts = Batcher(model, "always"), [tokens.last_prompt for tokens in SEQUENCES]

    def check():
        expected, found = generate(model, prompts, [1], 6, CPU), []
        with batcher.running():
            assert count_fused_layers(
                lambda: found.append(complete(model, batcher, prompts, [1], 6))
            )
            assert count_fused_layers(lambda: found.append(generate(model, prompts, [1], 6, CPU)))
        assert found == [expected, expected]
        return expected

    tuned = check()
    with model.disable_adapter():
        assert check() != tuned


def test_states_can_be_read_and_a_gradient_taken_twice():
    model = adapted(uneven())
    batcher = Batcher(model, "always")
    (batch,) = batcher(SEQUENCES)

    def loss():
        logits, states = batch.logits_and_states(model, [1, 2], [[31]] * len(SEQUENCES))
        return logits.square().mean() + states.square().mean()

    expected, found = gradients(model, loss()), []
    with batcher.fused():
        assert count_fused_layers(lambda: found.append(loss())) == 2
    found[0].backward(retain_graph=True)
    torch.testing.assert_close(gradients(model, found[0]), expected)


@pytest.mark.parametrize(
    "part", ["input_layernorm", "self_attn", "self_attn.k_norm", "mlp.act_fn", "mlp.up_proj"]
)
def test_a_layer_with_a_hook_inside_runs_its_own_code(part):
    model = uneven("qwen3")
    batcher, calls = Batcher(model, "always"), []
    model.model.layers[1].get_submodule(part).register_forward_hook(lambda *_: calls.append(part))
    with batcher.fused():
        assert count_fused_layers(lambda: cross_entropy(model, *batcher(SEQUENCES), 0)) == 1
    assert calls == [part]


def test_so_does_one_with_other_parts():
    class Halved(LlamaMLP):
        def forward(self, x):
            return super().forward(x) / 2

    model = uneven()
    model.model.layers[0].mlp.__class__ = Halved
    assert fused_layers_with_the_plain_result(model) == 1
    assert fused_layers_with_the_plain_result(uneven(hidden_act="gelu")) == 0


def test_a_layer_whose_code_has_changed_fails_its_trial(monkeypatch):
    stock = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", wraps(stock)(lambda self, x: stock(self, x) * 2))
    assert fused_layers_with_the_plain_result(uneven()) == 0


def test_a_patch_that_acts_only_in_training_is_kept(monkeypatch):
    stock = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: stock(self, x) * (1 + self.training))
    assert fused_layers_with_the_plain_result(uneven().train()) == 0


def test_a_rotation_that_is_trained_gets_its_gradient():
    model = uneven()
    rotary = model.model.rotary_emb
    rotary.inv_freq = torch.nn.Parameter(rotary.inv_freq.clone())
    assert fused_layers_with_the_plain_result(model) == 0


def test_a_hook_on_every_module_sees_them_all():
    model, seen = uneven(), []
    batcher = Batcher(model, "always")
    with batcher.fused(), register_module_forward_hook(lambda part, *_: seen.append(type(part))):
        cross_entropy(model, *batcher(SEQUENCES), 0)
    assert seen.count(LlamaMLP) == 2


def test_a_layer_may_be_called_in_any_way_that_its_own_code_takes():
    model, x = uneven(), torch.randn(1, 5, 32)
    layer, waves = model.model.layers[0], model.model.rotary_emb(x, torch.arange(5)[None])
    expected = layer(x, position_embeddings=waves)
    with Batcher(model).running():
        for given, named in (([x], {}), ([x, None], {}), ([], {"hidden_states": x})):
            torch.testing.assert_close(layer(*given, **named, position_embeddings=waves), expected)
