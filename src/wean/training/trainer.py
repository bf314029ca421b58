"""A `transformers.Trainer` whose batches are a pure function of the seed, the step and the rows."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from wean.curriculum.base import Curriculum
from wean.data.example import Example, Examples
from wean.encoding.renderer import ExampleRenderer, Length, RenderedExample, measure
from wean.encoding.tokens import Tokens
from wean.errors import WeanError
from wean.evaluation.evaluator import Evaluator
from wean.generation.decoding import with_model_stops
from wean.generation.likelihood import Likelihood
from wean.models.encoding import Encoding
from wean.models.load import unwrap
from wean.models.targets import warn_if_it_cannot_stop
from wean.objectives.base import Objective, Setup
from wean.objectives.build import build_objective
from wean.packing.batcher import Batcher, PaddingBatcher
from wean.packing.compute import Meter, Size
from wean.packing.kernels import use_custom_kernels
from wean.runs.atomic import writing
from wean.runs.scores import Evaluation
from wean.settings import TrainerSettings, TrainSettings
from wean.training.arguments import OptimizerFactory
from wean.training.distributed import all_reduce_max, all_reduce_sum, require_finite
from wean.training.step import build_step

logger = logging.getLogger(__name__)

# A process that has no row, or fewer packs than another, must still take part in its passes.
_FILLER = Tokens([0, 0], [(1, 2)])


@dataclass(frozen=True)
class TrainerComponents:
    """What a trainer needs besides a model and rows."""

    renderer: ExampleRenderer
    evaluator: Evaluator
    objective: Objective
    packing: str = "auto"
    lengths: Sequence[Length] = ()
    """Of the training rows that were checked."""

    @classmethod
    def assemble(
        cls,
        settings: TrainSettings | TrainerSettings,
        encoding: Encoding,
        curriculum: Curriculum,
        training: Examples,
        held_out: Sequence[Example] = (),
    ) -> Self:
        """For `train` and `WeanTrainer` alike. Refuses the rows that would fail later."""
        objective = build_objective(settings)
        renderer = encoding.renderer(curriculum, settings.seed)
        renderer = objective.prepare(Setup(settings, encoding.tokenizer, training.sample, renderer))
        evaluator = Evaluator(encoding.with_context(settings, held_out), settings)
        lengths = measure(renderer, training.sample, may_shed=settings.shed_hints)
        return cls(renderer, evaluator, objective, settings.packing, lengths)


@dataclass
class _Step:
    totals: list[int]
    """What each term of the objective is divided by: its count over the whole step."""
    micro_batches_left: int
    loss: Tensor
    count: int = 0
    """What its first term has counted so far on this process."""


class CurriculumTrainer(Trainer):
    loss_is_scaled_for_ga = True

    def __init__(
        self,
        *args: Any,
        components: TrainerComponents,
        optimizer_factory: OptimizerFactory | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.is_fsdp_enabled and not self.accelerator.is_fsdp2:
            raise WeanError(
                "wean needs FSDP 2, in which a model can generate. Set fsdp_version: 2."
            )
        self._renderer = components.renderer
        self._evaluator = components.evaluator
        self._objective = components.objective
        self._packing = components.packing
        self._optimizer_factory = optimizer_factory
        self._meter = Meter()
        self._objective.attach(self._model, self.args.device, self._meter)
        self._size = Size.from_model(self._model)
        self.dropout_rate = 0.0
        self.last_evaluation: Evaluation | None = None
        self.hints_shed = 0
        self._unchecked: dict[int, Tensor] = {}
        self.args.logging_nan_inf_filter = False  # It would wait for the loss of every step.
        if self.args.n_gpu > 1:
            logger.warning("Training on one GPU. Start with torchrun to use them all.")
            self.args._n_gpu = 1
            self._train_batch_size = self.args.train_batch_size
        stops = with_model_stops(self._model, components.renderer.encoder.stop_ids)
        unwrap(self._model).generation_config.eos_token_id = stops
        if stops and self.is_world_process_zero():
            warn_if_it_cannot_stop(self._model, stops[0])

    @property
    def sharding(self) -> str | None:
        """How the model is split over the processes, if it is."""
        if self.is_deepspeed_enabled:
            kind = f"ZeRO-{self.accelerator.state.deepspeed_plugin.zero_stage}"
        elif self.is_fsdp_enabled:
            kind = "FSDP"
        else:
            return None
        return f"{kind} over {self.args.world_size}"

    @property
    def _model(self) -> nn.Module:
        assert self.model is not None
        return self.model

    @property
    def _examples(self) -> Examples:
        examples: Any = self.train_dataset
        return examples  # type: ignore[no-any-return]

    @property
    def _progress(self) -> float:
        return self.state.global_step / self.state.max_steps

    @cached_property
    def _batcher(self) -> Batcher:
        if self.is_deepspeed_enabled:
            return PaddingBatcher(self._model, self.args.device)
        sharded_on = self.args.device if self.sharding else None
        compiled = self.args.torch_compile
        return Batcher(self._model, self._packing, sharded_on=sharded_on, compiled=compiled)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        plain = self.sharding or self.args.torch_compile or self._packing == "never"
        with nullcontext() if plain else use_custom_kernels(self._model):
            return super().train(*args, **kwargs)

    def get_train_dataloader(self) -> DataLoader[Any]:
        """Only a count of micro-batches, since a loader runs ahead and cannot know the step."""
        steps = math.ceil(len(self._examples) / self.get_total_train_batch_size(self.args))
        pieces: Any = range(steps * self.args.gradient_accumulation_steps)
        return DataLoader(pieces, generator=torch.Generator())

    def num_examples(self, dataloader: DataLoader[Any]) -> int:
        return len(self._examples)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device
    ) -> tuple[list[Any], None]:
        pieces = len(list(islice(epoch_iterator, num_batches)))
        rows = self._next_rows()
        counts = self._objective.counts([tokens for row in rows for tokens in row])
        totals = [max(all_reduce_sum(count), 1) for count in counts]
        self._step = _Step(totals, pieces, torch.zeros((), device=device))
        return [
            {"sequences": [tokens for row in rows[piece::pieces] for tokens in row]}
            for piece in range(pieces)
        ], None

    def _next_rows(self) -> list[Sequence[Tokens]]:
        """This process's share of the step that is about to be taken."""
        built = build_step(
            self._examples,
            self._renderer,
            step=self.state.global_step,
            steps=self.state.max_steps,
            batch_size=self.get_total_train_batch_size(self.args),
            share=slice(self.args.process_index, None, self.args.world_size),
            accuracy=self._accuracy,
        )
        self._note_dropout(built)
        return [shown.sequences for _, shown in built]

    def training_step(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None
    ) -> Tensor:
        """Run one micro-batch, pack by pack. The last of a step returns the whole step's loss."""
        step, sequences = self._step, inputs["sequences"]
        passes = [(batch, bool(sequences)) for batch in self._batcher(sequences or [_FILLER])]
        if self._batcher.lockstep:
            passes += [(self._batcher([_FILLER])[0], False)] * (
                all_reduce_max(len(passes)) - len(passes)
            )
        for number, (batch, real) in enumerate(passes, 1):
            self._meter.flops += self._size.flops(batch, backward=True) * real
            # A sharded model that put off its exchange would hold the whole gradient meanwhile.
            exchanges = number == len(passes) or self.sharding
            waiting = nullcontext() if exchanges else self.accelerator.no_sync(model)
            with waiting, self._batcher.fused(), batch.attention(self._model):
                step.loss += super().training_step(model, {"batch": batch, "real": real})
        step.micro_batches_left -= 1
        return torch.zeros_like(step.loss) if step.micro_batches_left else self._finish(step)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Tensor:
        terms = self._objective.terms(model, inputs["batch"], self._progress)
        weight = int(inputs["real"])
        self._step.count += weight * int(terms[0][1])
        # Processes average their gradients, and a sum is wanted.
        processes: int = self.args.world_size
        first, *others = (
            loss_sum * (weight * processes / count)
            for (loss_sum, _), count in zip(terms, self._step.totals, strict=True)
        )
        return sum(others, first)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """Trainer adds these up over steps and processes, and keeps the sum in checkpoints."""
        return int(self._meter.read())

    def score(
        self, rows: Sequence[Sequence[Tokens]], batch_size: int | None = None
    ) -> list[Likelihood]:
        """Teacher-forced. Every process must call this, and all get the same."""
        return self._evaluator.score(self._model, self._batcher, rows, batch_size)

    def _accuracy(self, rows: Sequence[RenderedExample]) -> list[float]:
        """For the curriculum's sake, and so it counts towards the run's compute."""
        for batch in self._batcher([tokens for row in rows for tokens in row.sequences]):
            self._meter.flops += self._size.flops(batch, backward=False) / self.args.world_size
        return [row.correct / row.tokens for row in self.score([row.sequences for row in rows])]

    def _finish(self, step: _Step) -> Tensor:
        # A user's own count is known only now. Until here, the supervised tokens stood in for it.
        scale = step.totals[0] / max(all_reduce_sum(step.count), 1)
        if scale != 1 and self.is_deepspeed_enabled:
            # It has taken the step already, inside the backward pass.
            raise WeanError("Under DeepSpeed, an objective must count the supervised tokens.")
        if scale != 1:
            for weight in self._model.parameters():
                if weight.grad is not None:
                    weight.grad *= scale
        self._unchecked[self.state.global_step + 1] = step.loss
        if not self._batcher.runs_ahead:
            self.require_finite_losses()
        return step.loss * scale

    def require_finite_losses(self) -> None:
        """On an accelerator this is put off until something is logged, saved or evaluated."""
        losses, self._unchecked = self._unchecked, {}
        for step, loss in losses.items():
            require_finite("The loss is", [loss], step)

    def _note_dropout(self, built: Sequence[tuple[Example, RenderedExample]]) -> None:
        self.hints_shed += sum(shown.shed for _, shown in built)
        curriculum = self._renderer.curriculum
        if (rate := curriculum.rate(self._progress)) is not None:
            self.dropout_rate = rate
        elif longest := all_reduce_sum(sum(len(curriculum.longest(row)) for row, _ in built)):
            kept = all_reduce_sum(sum(len(shown.hints) for _, shown in built))
            self.dropout_rate = max(1 - kept / longest, 0)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is None and self._optimizer_factory is not None:
            named = (self._model if model is None else model).named_parameters()
            self.optimizer = self._optimizer_factory([(n, p) for n, p in named if p.requires_grad])
        try:
            return super().create_optimizer(model)
        except ImportError as error:
            raise WeanError(f"The optimiser needs a package that is missing: {error}") from None

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        self.require_finite_losses()
        with writing(Path(self.args.output_dir or ".")):
            if self.args.should_save:  # First, since Trainer may upload the folder.
                directory = Path(
                    self._get_output_dir(trial), f"checkpoint-{self.state.global_step}"
                )
                directory.mkdir(parents=True, exist_ok=True)
                self._save_state(directory)
            super()._save_checkpoint(model, trial)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint:
            self._load_state(Path(checkpoint))

    def _save_state(self, checkpoint: Path) -> None:
        self._renderer.curriculum.save(checkpoint)

    def _load_state(self, checkpoint: Path) -> None:
        self._renderer.curriculum.load(checkpoint)

    def is_last(self, checkpoint: Path, step: int) -> bool:
        return bool(step >= self.args.max_steps)

    def load_last(self, checkpoint: Path) -> None:
        """Instead of resuming from it, which would take one step too many."""
        self._load_from_checkpoint(str(checkpoint))
        self.state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
        self._load_state(checkpoint)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:  # Other lines may come from one process alone.
            self.require_finite_losses()
        if "loss" in logs:
            logs["dropout_rate"] = self.dropout_rate
        super().log(logs, start_time)

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        self.require_finite_losses()
        return self._evaluator(self._model, self._batcher, examples)

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        """Metrics named as in `eval_without_context_exact_match`."""
        examples: Any = self.eval_dataset if eval_dataset is None else eval_dataset
        if not examples:
            raise WeanError("There is nothing to evaluate on. Pass an eval_dataset.")
        if self.sharding and self.model_wrapped is self.model and not self.optimizer:
            raise WeanError("A sharded model can be evaluated only once training has begun.")
        self.last_evaluation = self.evaluate_examples(examples)
        metrics = {
            f"{metric_key_prefix}_{condition}_{name}": value
            for condition, scores in self.last_evaluation.scores.items()
            for name, value in scores.items()
        }
        # Trainer's search for the best checkpoint looks for this name.
        metrics[f"{metric_key_prefix}_loss"] = self.last_evaluation.without_context["loss"]
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics
