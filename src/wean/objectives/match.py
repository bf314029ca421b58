"""The objective `match`: the student's hidden states are pulled towards the teacher's.

An answer that combines several look-ups says little about any one of them, so its cross-entropy is
a poor guide. The teacher's states say what each look-up should give. Matching them is Deep Context
Distillation (Caccia et al., arXiv 2503.08727), here carried into the prompt.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from wean.data.example import sample_evenly
from wean.encoding.renderer import ExampleRenderer
from wean.encoding.tokens import Counterpart, Tokens, locating
from wean.errors import WeanError
from wean.models.load import load_config, unwrap
from wean.objectives.base import Setup, Term, compute_cross_entropy
from wean.objectives.teacher import TaughtObjective, TaughtTokens, Teacher
from wean.packing.batch import Batch, copy_to_device
from wean.packing.compute import Meter
from wean.runs.directory import find_model
from wean.settings import DEFAULT_MATCH_WEIGHT

LAYERS_MATCHED = 10
ROWS_FOR_VARIANCE = 32
# A key that stands in for its hint counts as this many tokens, since the look-up happens there.
STANDING_IN = 8
# Of a layer's median variance. A dimension that the sample barely moves would otherwise decide.
_MIN_VARIANCE = 0.01


class Match(TaughtObjective):
    """Cross-entropy for each supervised token, and the states' distance for each shared token."""

    def prepare(self, setup: Setup) -> ExampleRenderer:
        located = replace(setup.renderer, encoder=locating(setup.renderer.encoder))
        renderer = super().prepare(replace(setup, renderer=located))
        rows = sample_evenly(setup.rows, ROWS_FOR_VARIANCE)
        self._sample = [tokens for row in rows for tokens in renderer.bare(row, 0).sequences]
        given = setup.settings.match_weight
        self._weight = DEFAULT_MATCH_WEIGHT if given is None else given
        return renderer

    def attach(self, model: nn.Module, device: torch.device, meter: Meter) -> None:
        if name := self._settings.teacher:
            trust = getattr(self._settings, "trust_remote_code", False)
            configs = load_config(find_model(name)[0], trust), unwrap(model).config
            teachers, student_rows = (
                f"{text.num_hidden_layers} layers of width {text.hidden_size}"
                for text in (config.get_text_config() for config in configs)
            )
            if teachers != student_rows:
                raise WeanError(
                    f"--teacher {name} has {teachers}, and the model has {student_rows}, so their "
                    "states cannot match. Use --objective distill."
                )
        super().attach(model, device, meter)
        self._distance = StateDistance(self.teacher, self._sample)

    def counts(self, sequences: Sequence[Tokens]) -> list[int]:
        return [*super().counts(sequences), count_shared(sequences)]

    def terms(self, model: nn.Module, batch: Batch, progress: float) -> list[Term]:
        logits_NV, (distance, count) = self._distance(model, batch)
        return [compute_cross_entropy(logits_NV, batch), (self._weight * distance, count)]


class StateDistance:
    """The squared distance from the teacher's states, in units of their variance.

    The variance keeps a few huge dimensions from deciding. It is measured once, on `sample`, so
    that the loss does not depend on how a step is split.
    """

    def __init__(self, teacher: Teacher, sample: Sequence[Tokens]) -> None:
        self._teacher = teacher
        self._sample = sample
        self._layers = select_layers(teacher.model)

    def __call__(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Term]:
        """The logits of the batch's targets, and the distance over the tokens that are matched."""
        compute_distance = self.prepare_batch(batch)
        output = batch.run(model, output_hidden_states=bool(compute_distance))
        logits_NV = batch.at_targets(output.logits)
        return logits_NV, compute_distance(output) if compute_distance else (
            logits_NV.new_zeros(()),
            0,
        )

    def prepare_batch(self, batch: Batch) -> Callable[[Any], Term] | None:
        """Run the teacher, and return a function of the student's output. None if nothing matches.

        The teacher goes first, since weights may not be exchanged between a pass and its gradient.
        """
        pairs = list(map(_pairs, batch.sequences))
        if not any(pairs):
            return None
        variance_LD, taught_SLD = self._variance_LD, self._teachers_states(batch.sequences)

        def compute_distance(output: Any) -> Term:
            student_indices = [[pair.student for pair in shared] for shared in pairs]
            student_SLD = batch.select_states(output, self._layers, student_indices)
            distances_S = distances(student_SLD, taught_SLD, variance_LD)
            counts = [_count(pair) for shared in pairs for pair in shared]
            counts_S = copy_to_device(torch.tensor(counts), distances_S.device)
            return (distances_S * counts_S).sum(), sum(counts)

        return compute_distance

    @cached_property
    def _variance_LD(self) -> Tensor:
        return compute_variance(self._teachers_states(self._sample))

    def _teachers_states(self, sequences: Sequence[Tokens]) -> Tensor:
        taught = [s for s in sequences if isinstance(s, TaughtTokens) and _pairs(s)]
        chosen = [[pair.taught for pair in _pairs(tokens)] for tokens in taught]

        def states(batch: Batch) -> Sequence[Tensor]:
            selected = [chosen[member] for member in batch.members]
            _, states_SLD = batch.logits_and_states(self._teacher.model, self._layers, selected)
            return torch.split(states_SLD, list(map(len, selected)))

        # With no supervised token, the output layer has nothing to do.
        views = [Tokens(tokens.as_teacher_sees.inputs, [], answered=False) for tokens in taught]
        return torch.cat(self._teacher.map(states, views, states_from=min(map(min, chosen))))


def select_layers(model: nn.Module, max_layers: int = LAYERS_MATCHED) -> range:
    """About that many, evenly spaced, and the last among them."""
    depth = unwrap(model).config.get_text_config().num_hidden_layers
    return range(depth, 0, -max(depth // min(max_layers, LAYERS_MATCHED), 1))


def distances(student_SLD: Tensor, taught_SLD: Tensor, variance_LD: Tensor) -> Tensor:
    return ((student_SLD - taught_SLD).square() / variance_LD).mean((1, 2))


def compute_variance(states_SLD: Tensor) -> Tensor:
    variance_LD = states_SLD.var(0, correction=0)
    minimum_L1 = _MIN_VARIANCE * variance_LD.median(1, keepdim=True).values
    return variance_LD.maximum(minimum_L1).clamp(min=1e-8)


def count_shared(sequences: Sequence[Tokens]) -> int:
    return sum(_count(pair) for tokens in sequences for pair in _pairs(tokens))


def _count(pair: Counterpart) -> int:
    return STANDING_IN if pair.stands_in else 1


def _pairs(tokens: Tokens) -> list[Counterpart]:
    return tokens.counterparts if isinstance(tokens, TaughtTokens) else []
