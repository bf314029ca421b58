"""A frozen model that reads each row with all its hints, for `distill` and `match`."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from wean.curriculum.dropout import every_hint
from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.renderer import ExampleRenderer, measure
from wean.encoding.tokens import Counterpart, Tokens, counterparts
from wean.errors import WeanError
from wean.models.load import inference, load_config, load_model, load_tokenizer
from wean.objectives.base import EncoderWrapper, Objective, Setup
from wean.packing.batch import Batch
from wean.packing.batcher import Batcher
from wean.packing.compute import Meter, Size
from wean.runs.directory import find_model
from wean.runs.environment import sharding_asked_for
from wean.setting_types import flag

logger = logging.getLogger(__name__)


_WORDING = ("placement", "prompt_format", "prompt_template", "hint_template", "system")


class Teacher:
    """`model` with the weights that it has now, however it is trained later.

    Only the trainable weights are copied, so with LoRA the teacher is a second adapter.
    """

    def __init__(self, model: nn.Module, packing: str, meter: Meter) -> None:
        self.model = model
        self._packing = packing
        self._meter = meter
        self._size = Size.from_model(model)
        self._live = {name: w for name, w in model.named_parameters() if w.requires_grad}
        self.weights: dict[str, Tensor] = {n: w.detach().clone() for n, w in self._live.items()}

    @cached_property
    def _batcher(self) -> Batcher:
        """Made late, since a model that is its own teacher has yet to be moved to its device."""
        return Batcher(self.model, self._packing, frozen=True)

    def map[Result](
        self,
        function: Callable[[Batch], Iterable[Result]],
        sequences: Sequence[Tokens],
        states_from: int | None = None,
    ) -> list[Result]:
        """As `Batcher.map`. Within `function`, `model` is the teacher."""

        def metered(batch: Batch) -> Iterable[Result]:
            self._meter.flops += self._size.flops(batch, backward=False)
            return function(batch)

        with self.in_place():
            return self._batcher.map(metered, sequences, states_from)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self._exchange_weights()
        try:
            with inference(self.model):
                yield
        finally:
            self._exchange_weights()

    def _exchange_weights(self) -> None:
        for name, weight in self._live.items():
            weight.data, self.weights[name] = self.weights[name].to(weight.device), weight.data
        torch.clear_autocast_cache()


@dataclass(frozen=True)
class TaughtTokens(Tokens):
    as_teacher_sees: Tokens
    """The same replies, after every hint."""

    @cached_property
    def counterparts(self) -> list[Counterpart]:
        return counterparts(self, self.as_teacher_sees)

    @classmethod
    def pair(
        cls, student_sequences: Sequence[Tokens], teachers: Sequence[Tokens]
    ) -> list[TaughtTokens]:
        if list(map(_targets, student_sequences)) != list(map(_targets, teachers)):
            raise WeanError(
                "its reply has other tokens with hints than without, so none can teach."
            )
        pairs = zip(student_sequences, teachers, strict=True)
        return [
            cls(a.ids, a.loss_spans, b, origins=a.origins, answered=a.answered) for a, b in pairs
        ]


@dataclass(frozen=True)
class WithTeacher(EncoderWrapper):
    teachers_view: ExampleRenderer

    def __call__(
        self, example: Example, hints: Sequence[Hint], progress: float
    ) -> Sequence[Tokens]:
        student_sequences = self.encoder(example, hints, progress)
        return TaughtTokens.pair(student_sequences, self.teachers_view(example, progress).sequences)


class TaughtObjective(Objective):
    teacher: Teacher

    def prepare(self, setup: Setup) -> ExampleRenderer:
        self._settings = settings = setup.settings
        check_teacher(setup)
        view = setup.renderer.showing(every_hint(settings))
        measure(view, setup.rows, may_shed=settings.shed_hints)
        return replace(setup.renderer, encoder=WithTeacher(setup.renderer.encoder, view))

    def attach(self, model: nn.Module, device: torch.device, meter: Meter) -> None:
        if name := self._settings.teacher:
            trust = getattr(self._settings, "trust_remote_code", False)
            # In half precision, much of an update that was merged into it would be rounded away.
            loaded: nn.Module = load_model(find_model(name)[0], torch.float32, trust)
            model = loaded.requires_grad_(False).to(device)
        self.teacher = Teacher(model, self._settings.packing, meter)


def check_teacher(setup: Setup) -> None:
    settings = setup.settings
    if sharding := sharding_asked_for():
        raise WeanError(
            f"--objective {settings.objective} cannot run under {sharding}. Use plain torchrun."
        )
    if settings.teacher is None:
        if not any(example.hints for example in setup.rows):
            raise WeanError(
                "No row has a hint, so the model has nothing to teach itself. "
                "Give --knowledge or --teacher."
            )
        return
    location, run = find_model(settings.teacher)
    trust = getattr(settings, "trust_remote_code", False)
    teachers = load_tokenizer(location, load_config(location, trust), trust)
    if teachers.get_vocab() != setup.tokenizer.get_vocab():
        raise WeanError(f"--teacher {settings.teacher} has another vocabulary than the model.")
    trained_with = run.config if run else {}
    for name in _WORDING:
        if trained_with.get(name, value := getattr(settings, name)) != value:
            logger.warning(
                f"The teacher was trained with {flag(name)} {trained_with[name]!r}, and will be "
                f"asked with {value!r}, as the model is."
            )


def _targets(tokens: Tokens) -> list[int]:
    return [tokens.ids[index] for index in tokens.supervised]
