"""wean for a script that already uses `transformers.Trainer`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from torch import nn
from transformers import PreTrainedTokenizerBase, Trainer, TrainingArguments

from wean.curriculum.build import build_curriculum
from wean.data.example import Example
from wean.data.idle_settings import warn_of_idle
from wean.data.load_examples import load_examples
from wean.data.load_knowledge import load_knowledge
from wean.encoding.tokens import Encoder
from wean.errors import WeanError
from wean.models.encoding import Encoding
from wean.models.load import load_tokenizer, unwrap
from wean.objectives.base import LossFunction
from wean.settings import TrainerSettings
from wean.tables.table import Source
from wean.training.arguments import OptimizerFactory
from wean.training.trainer import CurriculumTrainer, TrainerComponents

_REPLACED = {
    "data_collator": "wean builds the batches itself, so leave it out",
    "compute_loss_func": "pass an objective",
    "compute_metrics": "pass a metric",
    "preprocess_logits_for_metrics": "pass a metric",
    "label_smoothing_factor": "pass an objective",
    "dataloader_drop_last": "it trains on every row, so leave it out",
}


class WeanTrainer(CurriculumTrainer):
    """A `Trainer` that takes rows of text, not tokens, and weans the model off their hints.

    Besides `Trainer`'s own arguments it takes `knowledge`, an `encoder`, an `objective`, an
    `optimizer_factory`, and wean's settings for data, curriculum, prompt and evaluation.
    """

    def __init__(
        self,
        model: nn.Module,
        args: TrainingArguments | None = None,
        *,
        train_dataset: Source,
        eval_dataset: Source | Mapping[str, Source] | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        knowledge: Source | None = None,
        encoder: Encoder | None = None,
        objective: LossFunction | str | None = None,
        optimizer_factory: OptimizerFactory | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise WeanError("WeanTrainer takes a loaded model. For a name, use wean.train.")
        for name, remedy in _REPLACED.items():
            if kwargs.get(name) or getattr(args, name, None):
                raise WeanError(f"WeanTrainer does not use {name}: {remedy}.")
        trainers = inspect.signature(Trainer.__init__).parameters
        passed_on = {name: kwargs.pop(name) for name in trainers if name in kwargs}
        args = args or TrainingArguments()
        self._settings = settings = TrainerSettings.parse(
            {"seed": args.seed, "objective": objective, **kwargs}
        )

        self._knowledge = load_knowledge(knowledge, settings)
        training = load_examples(
            train_dataset,
            self._knowledge,
            settings,
            name="train_dataset",
            answers_optional=settings.objective == "match",
        )
        warn_of_idle(settings, self._knowledge, training)
        config = unwrap(model).config
        if processing_class is None:
            processing_class = load_tokenizer(config.name_or_path, config)
        self._encoding = Encoding.from_tokenizer(
            processing_class, config, settings, training.sample, encoder
        )
        if config.get_text_config() is not config and args.ddp_find_unused_parameters is None:
            args.ddp_find_unused_parameters = True  # Text reaches no vision tower.
        curriculum = build_curriculum(settings, training.sample)
        super().__init__(
            model=model,
            args=args,
            train_dataset=training,
            eval_dataset=self._to_examples(eval_dataset),
            processing_class=processing_class,
            components=TrainerComponents.assemble(settings, self._encoding, curriculum, training),
            optimizer_factory=optimizer_factory,
            **passed_on,
        )

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        """Metrics named as in `eval_without_context_exact_match`."""
        examples = self.eval_dataset if eval_dataset is None else self._to_examples(eval_dataset)
        if not isinstance(examples, Mapping):
            return super().evaluate(examples, ignore_keys, metric_key_prefix)
        metrics = {}
        for name, part in examples.items():
            metrics.update(super().evaluate(part, ignore_keys, f"{metric_key_prefix}_{name}"))
        return metrics

    def predict(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise WeanError("Call evaluate(rows), and then read last_evaluation.predictions.")

    def _to_examples(self, rows: Any) -> Sequence[Example] | dict[str, Any] | None:
        if rows is None:
            return None
        if isinstance(rows, Mapping):
            return {name: self._to_examples(part) for name, part in rows.items()}
        examples = load_examples(
            rows, self._knowledge, self._settings, name="eval_dataset", hints_optional=True
        )
        self._encoding.with_context(self._settings, examples)
        return examples
