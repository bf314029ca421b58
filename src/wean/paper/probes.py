"""The two probes of Section 3.2, for any decoder and any rows whose hints have groups."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from wean.curriculum.base import Draws
from wean.curriculum.false_hints import OtherValues, pick
from wean.data.example import Example, Examples
from wean.data.knowledge import Hint
from wean.encoding.renderer import FINAL_PROGRESS, ExampleRenderer
from wean.encoding.tokens import Tokens, common_length
from wean.errors import WeanError
from wean.generation.likelihood import Likelihood, score_rows
from wean.models.encoding import Encoding
from wean.models.load import inference, load_to_run, unwrap
from wean.models.source import resolve_rows
from wean.packing.batcher import Batcher
from wean.runs.directory import find_model
from wean.settings import ROW_BATCH_SIZE, PathLike, ProbeSettings

logger = logging.getLogger(__name__)

# A long row is followed over its end only, where the answer is.
MAX_TOKENS = 256


def probe_layers(
    model: PathLike, data: Any, *, config: PathLike | None = None, **arguments: Any
) -> dict[str, list[list[float]]]:
    """For each group, how far false hints in it move the hidden states, by layer and token."""
    examples, settings = resolve_rows(ProbeSettings, model, config, {"data": data, **arguments})
    rows, values = _Rows.from_examples(examples, settings), OtherValues(examples[0].knowledge)
    pool = list(dict.fromkeys(h for e in examples.sample for h in e.own_hints))
    pool += next((example.rulebook for example in examples.sample if example.rulebook), ())
    loaded = load_to_run(settings.model, settings)

    def falsify(hint: Hint, rng: Draws) -> Hint:
        if values.exist_for(hint):
            return values.swap(hint, rng)
        if not (other := pick(pool, lambda other: other.text != hint.text, rng)):
            raise WeanError("There is only one hint, and so no other to put in its place.")
        return replace(hint, text=other.text, inline=other.inline)

    def versions(example: Example, hints: Sequence[Hint], group: str) -> Versions:
        rng = Draws(settings.seed, FINAL_PROGRESS, example.row)
        false = [falsify(hint, rng) if hint.group == group else hint for hint in hints]
        return Versions(*(rows.encode(example, shown) for shown in (hints, false, [])))

    return {
        group: movement(loaded, [versions(example, hints, group) for example, hints in needing])
        for group, needing in rows.by_group.items()
    }


def probe_stitch(
    base: PathLike, model: PathLike, data: Any, *, config: PathLike | None = None, **arguments: Any
) -> dict[str, Any]:
    """For each group, accuracy without its hints: of the `base`, and of stitched `ranges`."""
    examples, settings = resolve_rows(ProbeSettings, model, config, {"data": data, **arguments})
    rows = _Rows.from_examples(examples, settings)
    host, tuned = (
        load_to_run(n, settings) for n in (find_model(os.fspath(base))[0], settings.model)
    )
    require_alike(host, tuned)
    batcher, count = Batcher(host, settings.packing), len(decoder_layers(host))

    def accuracy(sequences: Sequence[Tokens], layers: range) -> float:
        with stitched(host, tuned, layers):
            scores = score_rows(host, batcher, [[tokens] for tokens in sequences], ROW_BATCH_SIZE)
        _, correct, tokens = Likelihood.total(scores)
        return round(correct / tokens, 4)

    found = {}
    for group, needing in rows.by_group.items():
        logger.info(f"Stitching, without the hints of {group}.")
        sequences = [rows.encode(e, [h for h in hints if h.group != group]) for e, hints in needing]
        ranges = [
            [accuracy(sequences, range(a, b + 1)) if a <= b else None for b in range(count)]
            for a in range(count)
        ]
        found[group] = {"base": accuracy(sequences, range(0)), "ranges": ranges}
    return found


@dataclass(frozen=True)
class _Rows:
    renderer: ExampleRenderer
    by_group: dict[str, list[tuple[Example, Sequence[Hint]]]]
    """The first rows that need a hint of each group, with all the hints that they show."""

    @classmethod
    def from_examples(cls, examples: Examples, settings: ProbeSettings) -> Self:
        needing: dict[str, list[Example]] = {}
        for example in examples.sample:
            for group in dict.fromkeys(hint.group for hint in example.hints):
                if group and len(chosen := needing.setdefault(group, [])) < settings.rows:
                    chosen.append(example)
        if not needing:
            raise WeanError("No row has a hint with a group. Give the hints a group column.")
        used = list(dict.fromkeys(example for chosen in needing.values() for example in chosen))
        encoding = Encoding.load(settings.model, settings, used, None)
        renderer = encoding.with_context(settings, used)
        hints = {example: renderer(example, FINAL_PROGRESS).hints for example in used}
        return cls(renderer, {g: [(e, hints[e]) for e in rows] for g, rows in needing.items()})

    def encode(self, example: Example, hints: Sequence[Hint]) -> Tokens:
        return self.renderer.fit(example, hints, FINAL_PROGRESS).sequences[-1]


class Versions(NamedTuple):
    """One row, with its hints as they are, with one group's made false, and with none."""

    true: Tokens
    false: Tokens
    unhinted: Tokens


def movement(model: nn.Module, rows: Sequence[Versions]) -> list[list[float]]:
    """How far false hints move the hidden states, by layer and token, on average over the rows.

    The tokens are those after the last hint, counted from the end. States grow with depth, so a
    distance is a share of the true state's length.
    """
    shared = min(
        common_length(row.true.inputs[::-1], other.inputs[::-1])
        for row in rows
        for other in (row.false, row.unhinted)
    )
    count = min(shared, MAX_TOKENS)
    total_LT = torch.zeros(())
    with inference(model):
        for row in rows:
            true_LTD, false_LTD = (_states(model, tokens, count) for tokens in row[:2])
            total_LT = (
                total_LT + ((false_LTD - true_LTD).norm(dim=-1) / true_LTD.norm(dim=-1)).cpu()
            )
    grid: list[list[float]] = (total_LT.double() / len(rows)).round(decimals=4).tolist()
    return grid


def _states(model: nn.Module, tokens: Tokens, count: int) -> Tensor:
    ids = torch.tensor([tokens.inputs], device=next(model.parameters()).device)
    _, *states = model(input_ids=ids, use_cache=False, output_hidden_states=True).hidden_states
    return torch.cat(states)[:, ids.shape[1] - count :].float()


def decoder_layers(model: nn.Module) -> nn.ModuleList:
    count = unwrap(model).config.get_text_config().num_hidden_layers
    for module in unwrap(model).get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise WeanError(f"Cannot find the list of {count} layers in a {type(model).__name__}.")


def require_alike(base: nn.Module, tuned: nn.Module) -> None:
    ours, theirs = ({n: p.shape for n, p in m.named_parameters()} for m in (base, tuned))
    if ours != theirs:
        raise WeanError(
            "The two models differ in shape. Name the one that the other was tuned from."
        )


@contextmanager
def stitched(base: nn.Module, tuned: nn.Module, indices: range) -> Iterator[nn.Module]:
    """`base` with these layers of `tuned` in place of its own."""
    layers, donors = decoder_layers(base), decoder_layers(tuned)
    original_layers = {index: layers[index] for index in indices}
    for index in original_layers:
        layers[index] = donors[index]
    try:
        yield base
    finally:
        for index, layer in original_layers.items():
            layers[index] = layer
