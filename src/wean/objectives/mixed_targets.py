"""The objective of `teach`: each sequence brings its own targets, and one pass serves them all."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wean.encoding.tokens import Tokens
from wean.objectives.base import Objective, Term
from wean.objectives.match import StateDistance, compute_variance, count_shared, distances
from wean.objectives.recorded import Recorded, compute_losses, predicting
from wean.packing.batch import Batch, copy_to_device

_SEQUENCES_FOR_VARIANCE = 128


class MixedTargets(Objective):
    """Four terms: the answers, the reference sequences, and two distances from hidden states.

    A plain sequence has cross-entropy, and a `Recorded` one the KL divergence from its recording.
    """

    def __init__(
        self,
        recorded: Sequence[Tokens],
        recorded_layers: Sequence[int],
        *,
        reference_weight: float,
        recorded_state_weight: float,
        live_state_weight: float,
    ) -> None:
        """`recorded` are all the sequences that carry the states of `recorded_layers`."""
        self.live_distance: StateDistance | None = None
        """From a teacher that is run at each step, on the sequences that have its view."""
        self._layers = recorded_layers
        self._weights = reference_weight, recorded_state_weight, live_state_weight
        if states := [s for tokens in recorded if (s := _get_states(tokens)) is not None]:
            stride = max(len(states) // _SEQUENCES_FOR_VARIANCE, 1)
            self._variance_LD = compute_variance(torch.cat(states[::stride]).float())
        self._predictions: list[tuple[Batch, Tensor]] = []
        self._live_distances: list[Tensor] = []

    def pop_step_results(self) -> tuple[set[int], list[float]]:
        """Return the indices of the sequences with a wrong token, and the live teacher's distances.

        This waits for the device, so call it between steps.
        """
        predictions, self._predictions = self._predictions, []
        live_distances, self._live_distances = self._live_distances, []
        wrong_indices = {
            index
            for batch, is_correct_N in predictions
            for index, flags in zip(
                batch.members, batch.by_sequence(is_correct_N.cpu()), strict=True
            )
            if not flags.all()
        }
        return wrong_indices, list(map(float, live_distances))

    def counts(self, sequences: Sequence[Tokens]) -> list[int]:
        reference = sum(len(s.supervised) for s in sequences if _is_reference(s))
        recorded = sum(len(s.supervised) for s in sequences if _get_states(s) is not None)
        return [
            super().counts(sequences)[0] - reference,
            reference,
            recorded,
            count_shared(sequences),
        ]

    def terms(self, model: nn.Module, batch: Batch, progress: float) -> list[Term]:
        reference_weight, recorded_weight, live_weight = self._weights
        logits_NV, recorded_distance, live_distance = self._run_model(model, batch)
        self._predictions.append((batch, logits_NV.argmax(-1) == batch.targets))
        losses_B = torch.stack(list(compute_losses(logits_NV, batch)))
        flags = torch.tensor([float(_is_reference(tokens)) for tokens in batch.sequences])
        is_reference_B = copy_to_device(flags, losses_B.device)
        counts = self.counts(batch.sequences)
        if counts[-1]:
            self._live_distances.append(live_distance.detach() / counts[-1])
        losses = (
            (losses_B * (1 - is_reference_B)).sum(),
            reference_weight * (losses_B * is_reference_B).sum(),
            recorded_weight * recorded_distance,
            live_weight * live_distance,
        )
        return list(zip(losses, counts, strict=True))

    def _run_model(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, and the summed distances from the recorded and the live states."""
        states = list(map(_get_states, batch.sequences))
        recorded = [states_NLD for states_NLD in states if states_NLD is not None]
        compute_live = self.live_distance and self.live_distance.prepare_batch(batch)
        if not (recorded or compute_live):
            logits_NV = batch.logits(model)
            return logits_NV, logits_NV.new_zeros(()), logits_NV.new_zeros(())
        output = batch.run(model, output_hidden_states=True)
        logits_NV = batch.at_targets(output.logits)
        recorded_distance = live_distance = logits_NV.new_zeros(())
        if recorded:
            chosen = [
                [] if s is None else at for s, at in zip(states, predicting(batch), strict=True)
            ]
            student_SLD = batch.select_states(output, self._layers, chosen)
            teacher_SLD, variance_LD = (
                copy_to_device(tensor, student_SLD.device)
                for tensor in (torch.cat(recorded), self._variance_LD)
            )
            recorded_distance = distances(student_SLD, teacher_SLD, variance_LD).sum()
        if compute_live:
            live_distance, _ = compute_live(output)
        return logits_NV, recorded_distance, live_distance


def _is_reference(tokens: Tokens) -> bool:
    return isinstance(tokens, Recorded) and tokens.is_reference


def _get_states(tokens: Tokens) -> Tensor | None:
    return tokens.states_NLD if isinstance(tokens, Recorded) else None
