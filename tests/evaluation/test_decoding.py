from itertools import takewhile

import pytest
import torch

from tests.model_factories import make_model
from wean import Tokens
from wean.generation.decoding import answer, complete, generate
from wean.generation.likelihood import score_rows
from wean.packing.batcher import Batcher

PROMPTS = [[7, 8], list(range(10, 40)), [9] * 5]


def greedy(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize("family", ["llama", "gpt2", "mistral", "mamba"])
def test_a_batch_gives_the_text_of_one_by_one(family):
    model = make_model(family).eval()
    model.generation_config.update(do_sample=True, repetition_penalty=5.0, eos_token_id=None)
    assert generate(model, PROMPTS, [3], 6, model.device) == [
        greedy(model, prompt, 6) for prompt in PROMPTS
    ]


def test_a_reply_ends_before_its_stop_token():
    model = make_model().eval()
    whole = greedy(model, PROMPTS[0], 6)
    assert (
        generate(model, PROMPTS, [whole[3]], 6, model.device)[0] == whole[: whole.index(whole[3])]
    )


def test_a_reply_ends_at_the_models_last_position():
    model = make_model("gpt2", n_positions=32).eval()
    assert list(map(len, generate(model, PROMPTS, [3], 6, model.device))) == [6, 2, 6]


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "mistral", "mamba"])
@pytest.mark.parametrize("token_limit", [1, 6])
def test_going_on_from_a_scored_pack_gives_the_text_of_one_by_one(family, token_limit, monkeypatch):
    model = make_model(family).eval()
    model.generation_config.eos_token_id = None
    prompts = [[5] * 9 + prompt for prompt in [*PROMPTS, [4], [6, 6]]]
    replies = [greedy(model, prompt, 6) for prompt in prompts]
    stop = replies[2][4]
    # True replies that agree with the greedy one for none, some or all of their tokens.
    true = [[3, 3], [*replies[1][:2], 3], replies[2], replies[3][:2], [*replies[4], 3]]
    rows = [[Tokens(p + t, [(len(p), len(p + t))])] for p, t in zip(prompts, true, strict=True)]
    rows[1].insert(0, Tokens([5, 5, 8], [(2, 3)]))
    batcher = Batcher(model, "always")
    if family in ("llama", "gpt2", "qwen3"):
        monkeypatch.setattr(model, "generate", None)
    with torch.no_grad():
        found = answer(model, batcher, rows, [stop], token_limit)
        alone = answer(model, batcher, rows[3:4], [stop], token_limit)
    expected = [
        list(takewhile(lambda token: token != stop, reply[:token_limit])) for reply in replies
    ]
    assert [reply for _, reply in found + alone] == [*expected, expected[3]]
    plain = score_rows(model, Batcher(model, "never"), rows, 1)
    assert [scores for scores, _ in found] == [pytest.approx(p, abs=1e-4) for p in plain]


def test_a_model_that_ignores_its_cache_is_found_out():
    model = make_model()
    model.register_forward_pre_hook(lambda _, a, k: (a, {**k, "cache": None}), with_kwargs=True)
    batcher = Batcher(model, "always")
    (batch,) = batcher([Tokens([5, 6, 7], [(2, 3)])])
    assert batch.packed
    assert batcher.open(batch, 1) is None


@pytest.mark.parametrize("packing", ["always", "never"])
def test_prompts_that_share_a_pack_are_completed_as_each_alone(packing):
    model, prompts = make_model(), [[5, 6, 7, 8], [5, 6, 7, 9, 10], [11]]
    with torch.no_grad():
        alone = [generate(model, [ids], [1], 6, model.device)[0] for ids in prompts]
        assert complete(model, Batcher(model, packing), prompts, [1], 6) == alone
        assert complete(model, Batcher(model, packing), prompts, [1], 6, temperature=1e-4) == alone
        assert complete(model, Batcher(model, packing), prompts, [1], 6, temperature=1) != alone
