"""The path that a GPU takes, run on a CPU."""

from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary
from transformers import TrainerCallback, TrainingArguments

import wean
from tests.model_factories import colour_rows, glossary, make_model, make_tokenizer
from tests.packing.test_batcher import FAMILIES, assert_plain, rows
from tests.reference_loss import gradients, plain_loss
from wean.errors import DivergedError
from wean.generation.decoding import complete
from wean.objectives.base import cross_entropy
from wean.packing.batcher import Batcher

QUIET = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "use_cpu": True}


@pytest.fixture(autouse=True)
def _as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr("wean.packing.batcher.is_accelerator", lambda device: True)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_rounded_lengths_give_the_plain_result(family, attention):
    model = make_model(family, attention=attention)
    batcher = Batcher(model, "always")
    for sequences in (rows(0), rows(41), rows(41)[:1]):
        (batch,) = batcher(sequences)
        assert len(batch.branches) % 32 == 0
        assert_plain(model, [batch], sequences)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_gives_the_plain_result_with_no_mask_to_search(family, monkeypatch):
    monkeypatch.setattr("wean.packing.plan.Costs.estimate_pack", lambda *_: 1e9)
    model, sequences = make_model(family), rows()
    (batch,) = Batcher(model)(sequences)
    assert not batch.packed and not batch.inputs["attention_mask"].numel()
    assert batch.inputs["logits_to_keep"].dtype == torch.long
    assert_plain(model, [batch], sequences)


def test_many_batches_take_few_shapes():
    batcher, shapes = Batcher(make_model(max_position_embeddings=999), "always"), set()
    for n in range(100):
        (batch,) = batcher(rows(300 + n % 7, lengths=(50 + n, 9, 4)))
        shapes.add(tuple(batch.inputs["wean_tree"].sizes))
    assert len(shapes) <= 3


def test_generation_avoids_the_attention_that_plans_for_each_length():
    model, allowed = make_model(), set()
    batcher, is_allowed = Batcher(model, "always"), torch.backends.cuda.cudnn_sdp_enabled
    model.register_forward_pre_hook(lambda *_: allowed.add(is_allowed()))
    with batcher.running():
        complete(model, batcher, [tokens.last_prompt for tokens in rows()], [1], 3)
    assert allowed == {False} and is_allowed()


def test_evaluations_that_overlap_put_that_attention_back():
    first, second = (Batcher(make_model(), "always").running() for _ in range(2))
    with torch.enable_grad():  # Threads would each have their own mode.
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_pack_compiles_into_one_graph_with_the_plain_result():
    model, sequences = make_model().train(), rows(70)
    batches = Batcher(model, "always", compiled=True)(sequences)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with torch.inference_mode():
        cross_entropy(compiled, *batches, 0)
    loss, count = cross_entropy(compiled, *batches, 0)
    expected = gradients(model, plain_loss(model, sequences))
    torch.testing.assert_close(gradients(model, loss / count), expected)


@pytest.fixture
def shard():
    """For FSDP 2 in bfloat16, in a world of one process."""

    def shard(model):
        mesh, half = init_device_mesh("cpu", (1,)), MixedPrecisionPolicy(torch.bfloat16)
        for part in (*model.model.layers, model):
            fully_shard(part, mesh=mesh, mp_policy=half)
        return torch.device("cpu")

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield shard
    distributed.destroy_process_group()


@pytest.mark.parametrize("bfloat16_by", [None, "autocast", "FSDP"])
def test_the_gradient_keeps_one_mask_for_all_the_layers(bfloat16_by, request):
    model, masks = make_model(max_position_embeddings=2048).train(), set()
    sharded_on = request.getfixturevalue("shard")(model) if bfloat16_by == "FSDP" else None
    (batch,) = Batcher(model, "always", sharded_on=sharded_on)(rows(900, lengths=(200, 200)))

    def note(kept):
        if kept.ndim == 4 and kept.shape[-1] > 900:
            masks.add(kept.data_ptr())
        return kept

    autocast = torch.autocast("cpu", enabled=bfloat16_by == "autocast")
    with torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept), autocast:
        batch.logits(model)
    assert len(masks) == 1


def test_no_row_is_rounded_past_the_last_position():
    model, sequences = make_model("gpt2", n_positions=60), rows()
    for packing in ("always", "auto"):
        assert_plain(model, Batcher(model, packing)(sequences), sequences)


class Waits(TorchDispatchMode, TrainerCallback):
    """The steps in which the host reads what came from the weights, or indexes that by a mask."""

    READS = ("_local_scalar_dense", "nonzero", "equal", "is_nonzero", "masked_select")

    def __init__(self, model):
        super().__init__()
        self.computed = WeakIdKeyDictionary(dict.fromkeys(model.parameters()))
        self.step, self.steps = None, set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if any(x in self.computed for x in tree_leaves(args) if isinstance(x, torch.Tensor)):
            made = (x for x in tree_leaves(result) if isinstance(x, torch.Tensor))
            self.computed.update(dict.fromkeys(made))
            name = function.overloadpacket.__name__
            masks = name == "index" and any(getattr(x, "dtype", 0) == torch.bool for x in args[1])
            if name in self.READS or masks:
                self.steps.add(self.step)
        return result

    def on_step_begin(self, args, state, control, **_):
        self.step = state.global_step + 1


def build_trainer(model, objective="cross-entropy", packing="always", **arguments):
    return wean.WeanTrainer(
        model,
        TrainingArguments(Path("out"), per_device_train_batch_size=4, **QUIET, **arguments),
        train_dataset=colour_rows(20),
        knowledge=glossary(),
        processing_class=make_tokenizer(),
        packing=packing,
        **({} if objective == "cross-entropy" else {"objective": objective}),
    )


@pytest.mark.parametrize("objective", ["cross-entropy", "distill", "match"])
@pytest.mark.parametrize("packing", ["always", "auto"])
def test_only_logging_waits_for_the_device(objective, packing, monkeypatch):
    monkeypatch.setattr("wean.packing.plan.Costs.estimate_pack", lambda *_: 1e9)
    model = make_model()
    trainer = build_trainer(model, objective, packing, max_steps=5, logging_steps=3)
    trainer.add_callback(waits := Waits(model))
    with waits:
        trainer.train()
    # The first step tries the model out, and the last reports.
    assert waits.steps - {None, 1} == {3, 5}


def test_a_loss_that_is_not_finite_is_named_by_its_own_step():
    def spoilt(model, batch, progress):
        return batch.logits(model).sum() * (torch.nan if progress else 1), len(batch.targets)

    with pytest.raises(DivergedError, match="at step 2"):
        build_trainer(make_model(), spoilt, max_steps=9, logging_steps=4).train()
