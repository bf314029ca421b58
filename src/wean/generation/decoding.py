"""Replies, in batches, with the text that each prompt would get alone.

A teacher-forced pass already holds the greedy reply, as far as it agrees with the true one. So
where rows are scored too, generation starts at the first token that differs.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, takewhile
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, LogitsProcessorList

from wean.encoding.tokens import Tokens, common_length
from wean.generation.likelihood import Likelihood, likelihoods
from wean.models.load import is_recurrent, position_limit, unwrap
from wean.packing.batch import Batch, OpenPack
from wean.packing.batcher import Batcher

# The likeliest tokens. A small model's rarer ones are mostly noise.
SAMPLED_FROM = 50


def answer(
    model: nn.Module,
    batcher: Batcher,
    rows: Sequence[Sequence[Tokens]],
    stop_ids: Sequence[int],
    max_new_tokens: int,
) -> list[tuple[Likelihood, list[int]]]:
    """For each row, its likelihood and its greedy reply, without the stop token."""
    sequences = [tokens for row in rows for tokens in row]
    ends = list(accumulate(map(len, rows)))
    prompts = {end - 1: sequences[end - 1].last_prompt for end in ends}
    token_limits = {
        n: get_token_limit(model, prompt, max_new_tokens) for n, prompt in prompts.items()
    }
    stops = with_model_stops(model, stop_ids)

    scores: dict[int, Likelihood] = {}
    replies: dict[int, list[int]] = {}
    for batch in batcher(sequences, passes=max(len(row[-1].last_reply) for row in rows)):
        asked = {n: token_limits[n] for n in batch.members if n in token_limits}
        pack = batcher.open(batch, more_tokens=sum(asked.values()))
        logits_NV = pack.logits if pack else batch.logits(model)
        scores |= zip(batch.members, likelihoods(batch, logits_NV), strict=True)
        if pack and asked:
            replies |= _decode_pack(pack, batch, asked, stops)
    if left := [n for n in prompts if n not in replies]:
        generated = generate(
            model, [prompts[n] for n in left], stops, max_new_tokens, batcher.device
        )
        replies |= zip(left, generated, strict=True)
    return [
        (Likelihood.total(scores[n] for n in range(end - len(row), end)), replies[end - 1])
        for row, end in zip(rows, ends, strict=True)
    ]


def complete(
    model: nn.Module,
    batcher: Batcher,
    prompts: Sequence[Sequence[int]],
    stop_ids: Sequence[int],
    max_new_tokens: int,
    temperature: float = 0,
) -> list[list[int]]:
    """As `generate`, but what the prompts share is read once. Samples use torch's global seed."""
    stops = with_model_stops(model, stop_ids)
    replies: dict[int, list[int]] = {}
    sequences = [Tokens([*ids, stops[0]], [(len(ids), len(ids) + 1)]) for ids in prompts]
    for batch in batcher(sequences, passes=max_new_tokens, grows=True):
        token_limits = {
            n: get_token_limit(model, prompts[n], max_new_tokens) for n in batch.members
        }
        if pack := batcher.open(batch, more_tokens=sum(token_limits.values())):
            replies |= _decode_pack(pack, batch, token_limits, stops, temperature)
        else:
            batch_prompts = [prompts[n] for n in token_limits]
            padded = generate(
                model, batch_prompts, stops, max_new_tokens, batcher.device, temperature
            )
            replies |= zip(token_limits, padded, strict=True)
    return [replies[n] for n in range(len(prompts))]


def _choose(logits_NV: Tensor, temperature: float) -> list[int]:
    if not temperature:
        return logits_NV.argmax(-1).tolist()
    top = logits_NV.topk(min(SAMPLED_FROM, logits_NV.shape[-1]))
    drawn_N1 = torch.multinomial((top.values / temperature).softmax(-1), 1)
    return top.indices.gather(-1, drawn_N1)[:, 0].tolist()


def _decode_pack(
    pack: OpenPack,
    batch: Batch,
    token_limits: Mapping[int, int],
    stops: Sequence[int],
    temperature: float = 0,
) -> dict[int, list[int]]:
    """Return the reply of each member in `token_limits`, with at most that many tokens."""
    predicted = _choose(pack.logits, temperature)
    ends = accumulate(len(tokens.supervised) for tokens in batch.sequences)
    members, replies, forks = [], [], []
    for member, tokens, end in zip(batch.members, batch.sequences, ends, strict=True):
        if member in token_limits:
            true = tokens.last_reply
            start = end - len(true)
            fork = start + common_length(predicted[start:end], true[:-1])
            members.append(member)
            replies.append(predicted[start : fork + 1])
            forks.append(fork)
    pack.branch(forks)

    def is_open(branch: int) -> bool:
        reply = replies[branch]
        return len(reply) < token_limits[members[branch]] and not any(
            stop in reply for stop in stops
        )

    while going := list(filter(is_open, range(len(members)))):
        logits_AV = pack.extend(going, [replies[branch][-1] for branch in going])
        for branch, token in zip(going, _choose(logits_AV, temperature), strict=True):
            replies[branch].append(token)
    return {
        member: list(takewhile(lambda token: token not in stops, reply[: token_limits[member]]))
        for member, reply in zip(members, replies, strict=True)
    }


def generate(
    model: nn.Module,
    prompts: Sequence[Sequence[int]],
    stop_ids: Sequence[int],
    max_new_tokens: int,
    device: torch.device,
    temperature: float = 0,
) -> list[list[int]]:
    """The reply to each prompt, without its stop token."""
    # Prompts run together only if padding is harmless, and they have the same token limit.
    pads = not is_recurrent(model)
    groups: dict[tuple[int, int], list[int]] = {}
    for index, prompt in enumerate(prompts):
        token_limit = get_token_limit(model, prompt, max_new_tokens)
        groups.setdefault((token_limit, 0 if pads else len(prompt)), []).append(index)

    stops = with_model_stops(model, stop_ids)
    replies = {}
    for (token_limit, _), members in groups.items():
        batch_prompts = [prompts[index] for index in members]
        rows = _generate_padded(model, batch_prompts, stops, token_limit, device, temperature)
        for index, row in zip(members, rows, strict=True):
            replies[index] = list(takewhile(lambda token: token not in stops, row))
    return [replies[index] for index in range(len(prompts))]


def get_token_limit(model: nn.Module, prompt: Sequence[int], max_new_tokens: int) -> int:
    limit = position_limit(unwrap(model).config)
    return min(max_new_tokens, limit - len(prompt)) if limit else max_new_tokens


def with_model_stops(model: nn.Module, stop_ids: Sequence[int]) -> list[int]:
    """The tokens that training ends replies with, and those that the model already stopped on."""
    model_stop_ids = unwrap(model).generation_config.eos_token_id
    model_stop_ids = [model_stop_ids] if isinstance(model_stop_ids, int) else model_stop_ids or []
    return list(dict.fromkeys([*stop_ids, *model_stop_ids]))


def _generate_padded(
    model: Any,
    prompts: Sequence[Sequence[int]],
    stops: list[int],
    token_limit: int,
    device: torch.device,
    temperature: float,
) -> list[list[int]]:
    width = max(map(len, prompts))
    ids = [[stops[0]] * (width - len(prompt)) + list(prompt) for prompt in prompts]
    real = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    config = GenerationConfig(
        max_new_tokens=token_limit, eos_token_id=stops, pad_token_id=stops[0], use_cache=True
    )

    def sample(_: Tensor, logits_NV: Tensor) -> Tensor:
        """Theirs draws a random number for each token of the vocabulary, a quarter of the time."""
        drawn_N1 = torch.tensor(_choose(logits_NV, temperature), device=logits_NV.device)[:, None]
        return logits_NV.scatter_(1, drawn_N1, torch.inf)

    with _generation_config(unwrap(model), config):
        output = model.generate(
            input_ids=torch.tensor(ids, device=device),
            attention_mask=torch.tensor(real, device=device),
            logits_processor=LogitsProcessorList([sample] if temperature else []),
        )
    rows: list[list[int]] = output[:, width:].tolist()
    return rows


@contextmanager
def _generation_config(model: Any, config: GenerationConfig) -> Iterator[None]:
    # A config passed to generate() is merged with the model's own, repetition penalty and all.
    original, model.generation_config = model.generation_config, config
    try:
        yield
    finally:
        model.generation_config = original
