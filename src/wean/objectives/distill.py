"""The objective `distill`: a teacher that sees every hint supervises the student's replies."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from peft import PeftModel
from torch import nn

from wean.errors import WeanError
from wean.models.load import inference
from wean.objectives.base import Term
from wean.objectives.teacher import TaughtObjective, TaughtTokens, Teacher
from wean.packing.batch import Batch
from wean.packing.compute import Meter


class Distill(TaughtObjective):
    """KL(teacher ‖ student), over the whole vocabulary at each supervised token."""

    def attach(self, model: nn.Module, device: torch.device, meter: Meter) -> None:
        if self._settings.teacher is None and isinstance(model, PeftModel):
            self.teacher = _AdapterOff(model, self._settings.packing, meter)
        else:
            super().attach(model, device, meter)

    def terms(self, model: nn.Module, batch: Batch, progress: float) -> list[Term]:
        views = [s.as_teacher_sees if isinstance(s, TaughtTokens) else s for s in batch.sequences]
        teacher = self.teacher
        taught_NV = torch.cat(teacher.map(lambda b: b.by_sequence(b.logits(teacher.model)), views))
        student_NV = batch.logits(model).log_softmax(-1)
        if taught_NV.shape != student_NV.shape:
            raise WeanError("The teacher's output layer has another size than the model's.")
        taught_NV = taught_NV.to(student_NV.device).softmax(-1)
        return [(nn.functional.kl_div(student_NV, taught_NV, reduction="sum"), len(batch.targets))]


class _AdapterOff(Teacher):
    @contextmanager
    def in_place(self) -> Iterator[None]:
        assert isinstance(self.model, PeftModel)
        with self.model.disable_adapter(), inference(self.model):
            yield
