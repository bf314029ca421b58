"""A long prefix is read once, and changes no result."""

from pathlib import Path

import pytest
import torch

import wean
from tests.model_factories import colour_rows, make_model, save_model
from tests.packing.test_batcher import FAMILIES, rows
from wean import Tokens
from wean.generation.decoding import complete
from wean.generation.likelihood import score
from wean.objectives.recorded import record
from wean.packing.batcher import Batcher
from wean.packing.prefix import CHUNK

DOCUMENT = 2 * CHUNK + 9


def build_model(family="llama"):
    return make_model(
        family, **{"n_positions" if family == "gpt2" else "max_position_embeddings": 999}
    )


def with_other_start(sequences, at):
    return [Tokens([*s.ids[:at], 3, *s.ids[at + 1 :]], s.loss_spans) for s in sequences]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("buckets", [False, True])
def test_states_predictions_and_replies_are_the_plain_ones(family, buckets, monkeypatch):
    monkeypatch.setattr("wean.packing.batcher.is_accelerator", lambda device: buckets)
    model, sequences = build_model(family), rows(DOCUMENT, lengths=(1, 70, 4))
    prompts, found = [tokens.last_prompt for tokens in sequences], []
    for batcher in (Batcher(model, "always"), Batcher(model, "never")):
        with batcher.running():
            assert batcher(sequences)[0].cached_length == 2 * CHUNK * (not batcher.plain)
            recorded = record(model, batcher, sequences, sequences, layers=[1])
            found.append((recorded, complete(model, batcher, prompts, [1], 4)))
    assert found[0][1] == found[1][1]
    for fast, plain in zip(found[0][0], found[1][0], strict=True):
        torch.testing.assert_close(fast.probabilities_NK, plain.probabilities_NK)
        torch.testing.assert_close(fast.states_NLD, plain.states_NLD)


def test_it_is_read_once_whatever_short_prompts_come_between():
    model, starts = build_model(), []
    batcher, long = Batcher(model, "always"), rows(3 * CHUNK)
    with batcher.running():
        score(model, batcher, long)
        model.register_forward_pre_hook(
            lambda _, __, given: starts.append(int(given["position_ids"].min())), with_kwargs=True
        )
        for sequences in (long, with_other_start(rows(CHUNK), at=0), rows(5), long[:2]):
            score(model, batcher, sequences)
    assert starts == [3 * CHUNK, 0, CHUNK, 0, 3 * CHUNK]


def test_no_result_depends_on_the_batches_before_it():
    model, sequences = build_model().bfloat16(), rows(DOCUMENT)
    batcher = Batcher(model, "always")
    with batcher.running():
        alone = score(model, batcher, sequences)
    with batcher.running():
        other = score(model, batcher, with_other_start(sequences, at=CHUNK + 5))
        assert score(model, batcher, sequences) == alone != other


def test_it_is_forgotten_before_the_weights_can_change():
    model, sequences = build_model(), rows(DOCUMENT)
    batcher = Batcher(model, "always")
    with batcher.running():
        score(model, batcher, sequences)
    model.model.embed_tokens.weight.data.normal_()
    assert batcher(sequences)[0].cached_length == 0
    with batcher.running():
        found, expected = (score(model, b, sequences) for b in (batcher, Batcher(model, "never")))
    assert [one.loss for one in found] == pytest.approx([one.loss for one in expected], abs=1e-4)


@pytest.mark.parametrize("objective", ["distill", "match"])
def test_a_teacher_reads_a_document_once_in_a_run(objective):
    save_model(Path("base"), max_position_embeddings=999)
    Path("policy.md").write_text("The ant is red, and the bee is blue. " * 12)
    settings = {"knowledge": "policy.md", "model": "base", "objective": objective, "held_out": 0}
    settings |= {"curriculum": "none", "steps": 3, "batch_size": 4, "optimizer": "sgd", "lr": 0.1}
    fast, plain = (
        wean.train(colour_rows(12), **settings, packing=way, out=way) for way in ("always", "never")
    )
    losses = [[line["loss"] for line in run.metrics if "loss" in line] for run in (fast, plain)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    assert fast.result["flops"] < plain.result["flops"] / 3
