"""Training takes wean's own kernels on a CPU, and they give what the plain code does."""

import copy
import pickle
from collections import Counter

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.profiler import profile
from transformers import TrainerCallback, TrainingArguments

import wean
from tests import model_factories
from tests.packing.test_batcher import rows
from tests.reference_loss import gradients, plain_loss
from wean.packing.kernels import use_custom_kernels

SEQUENCES = rows(prefix=90, lengths=(1, 70, 4, 130, 2))
IDS = torch.tensor([[5, 6, 7]])
ONEDNN, FUSED_ADAPTER = "mkldnn::_linear_pointwise", "aten::addmm_"


@pytest.fixture(autouse=True)
def _as_on_a_processor_that_prefers_onednn(monkeypatch):
    for name in ("has_both_libraries", "prefers_onednn"):
        monkeypatch.setattr(f"wean.packing.products.{name}", torch.backends.mkl.is_available)


def make_model(family="llama"):
    """Wide enough for its products to be worth wean's kernels."""
    wide = {"n_embd": 192} if family == "gpt2" else {"intermediate_size": 1600}
    return model_factories.make_model(family, initializer_range=0.05, **wide)


def adapted(model, **options):
    config = LoraConfig(
        target_modules="all-linear", init_lora_weights=False, lora_alpha=3, **options
    )
    return get_peft_model(model, config).train()


class Sequences:
    """An encoder that gives every row the same tokens."""

    stop_ids = (1,)

    def __call__(self, example, hints, progress):
        return SEQUENCES


class Step(TrainerCallback):
    """One step of training, which leaves the weights alone. `meanwhile` is called during it."""

    def __init__(self, model, meanwhile=lambda: None, **arguments):
        self.meanwhile, self.profile = meanwhile, profile()
        quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "use_cpu": True}
        arguments |= {"max_steps": 1, "learning_rate": 0, "max_grad_norm": 0, **quiet}
        trainer = wean.WeanTrainer(
            model,
            TrainingArguments(**arguments),
            train_dataset=[{"prompt": "q", "completion": "a"}],
            processing_class=model_factories.make_tokenizer(),
            encoder=Sequences(),
            packing="always",
            callbacks=[self],
        )
        self.loss = trainer.train().training_loss
        self.ran = Counter(event.name for event in self.profile.events())

    def on_train_begin(self, *_, **__):
        self.meanwhile()

    def on_step_begin(self, *_, **__):
        self.profile.start()

    def on_pre_optimizer_step(self, *_, model, **__):
        self.profile.stop()
        trained = (weight for weight in model.parameters() if weight.requires_grad)
        self.gradients = torch.cat([weight.grad.flatten() for weight in trained])


def operations_that_give_the_plain_result(model, **arguments):
    step, expected = Step(model, **arguments), plain_loss(model, SEQUENCES)
    assert step.loss == pytest.approx(expected.item(), abs=1e-5)
    torch.testing.assert_close(step.gradients, gradients(model, expected), atol=1e-5, rtol=0)
    return step.ran


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gpt2"])
def test_all_weights(family):
    ran = operations_that_give_the_plain_result(make_model(family))
    assert ran[ONEDNN] or not torch.backends.mkl.is_available()


@pytest.mark.parametrize("checkpointing", [False, True])
def test_an_adapter_is_one_operation_with_its_layer(checkpointing):
    model = adapted(make_model("qwen2"))
    ran = operations_that_give_the_plain_result(model, activation_checkpointing=checkpointing)
    assert ran[FUSED_ADAPTER] >= 14


@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_as_near_to_float32_as_the_plain_code_is(autocast):
    exact, model = adapted(make_model()), adapted(make_model().bfloat16())
    model.load_state_dict(exact.state_dict())
    with torch.autocast("cpu", enabled=autocast):
        plain = gradients(model, plain_loss(model, SEQUENCES))
    step = Step(model, bf16=autocast)
    expected = gradients(exact, plain_loss(exact, SEQUENCES))
    errors = [(found - expected).norm() for found in (step.gradients, plain)]
    assert errors[0] < 1.5 * errors[1] < 0.1 * expected.norm()
    assert step.ran[FUSED_ADAPTER]


@pytest.mark.parametrize(
    "options", [{"use_dora": True}, {"lora_bias": True}, {"lora_dropout": 1e-12}]
)
@pytest.mark.filterwarnings("ignore:`lora_bias=True`")
def test_other_adapters_run_their_own_code(options):
    ran = operations_that_give_the_plain_result(adapted(make_model(), **options))
    assert not ran[FUSED_ADAPTER]


def test_an_adapter_can_be_switched_off_a_copy_is_its_own_and_nothing_stays_behind():
    base, model, logits = make_model(), adapted(make_model()), {}

    def meanwhile():
        twin, logits["tuned"] = copy.deepcopy(model), model(IDS).logits
        with model.disable_adapter():
            logits.update(off=model(IDS).logits, twin=twin(IDS).logits)

    Step(model, meanwhile)
    torch.testing.assert_close(logits["off"], base(IDS).logits)
    torch.testing.assert_close(logits["twin"], logits["tuned"])
    assert not any("forward" in vars(layer) for layer in model.modules())


def test_a_model_that_is_pickled_meanwhile_needs_no_wean():
    model, pickled = adapted(make_model()), []
    Step(model, lambda: pickled.append(pickle.dumps(model)))
    assert b"wean" not in pickled[0]
    assert torch.equal(pickle.loads(pickled[0])(IDS).logits, model(IDS).logits)


def test_a_hook_or_a_forward_of_the_users_own_is_not_skipped():
    model, calls = adapted(make_model()), []
    layer = model.base_model.model.model.layers[-1].mlp
    layer.up_proj.lora_B.default.register_full_backward_hook(lambda *_: calls.append("hook"))
    original = layer.down_proj.base_layer.forward
    layer.down_proj.base_layer.forward = lambda x: calls.append("forward") or original(x)
    Step(model)
    assert calls[-2:] == ["forward", "hook"]


@pytest.mark.parametrize(("tokens", "few"), [(2, False), (16, True), (100, False)])
def test_elsewhere_onednn_takes_only_a_few_rows(tokens, few, monkeypatch):
    monkeypatch.setattr("wean.packing.products.prefers_onednn", lambda: False)
    model, ids = adapted(make_model()), torch.arange(tokens)[None]
    with use_custom_kernels(model), profile() as ran:
        found = model(ids).logits
    torch.testing.assert_close(found, model(ids).logits)
    used = any(event.name == ONEDNN for event in ran.events())
    assert used == (few and torch.backends.mkl.is_available())
