"""What half precision costs: the same rows, put to the model before and after rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from wean.data.example import Example
from wean.errors import format_count
from wean.evaluation.evaluator import Evaluator
from wean.models.encoding import Encoding
from wean.packing.batcher import Batcher
from wean.settings import EvaluateSettings


@dataclass(frozen=True)
class Cost:
    dtype: str
    rows: int
    changed: int
    """How many replies are no longer the same, word for word."""
    before: dict[str, float]
    """The run's metric and `loss`, with no hints shown."""
    after: dict[str, float]

    @classmethod
    def measure(
        cls,
        dtype: str,
        models: Sequence[Callable[[], Any]],
        rows: Sequence[Example],
        encoding: Encoding,
        settings: EvaluateSettings,
    ) -> Self:
        """`models` load the one before and the one after, so that only one is in memory."""
        evaluator = Evaluator(encoding.with_context(settings, []), settings)

        def scored(model: Any) -> tuple[dict[str, float], list[str]]:
            found = evaluator(model, Batcher(model, settings.packing), rows)
            scores = {name: found.without_context[name] for name in (evaluator.main_metric, "loss")}
            return scores, [row["without_context"]["prediction"] for row in found.predictions]

        (before, replies_before), (after, replies_after) = (scored(load()) for load in models)
        changed = sum(old != new for old, new in zip(replies_before, replies_after, strict=True))
        return cls(dtype, len(rows), changed, before, after)

    def __str__(self) -> str:
        (metric, score), (_, loss) = self.before.items()
        return (
            f"In {self.dtype}, the reply changes on {self.changed or 'none'} of "
            f"{format_count(self.rows, 'held-out row')}. {metric} goes from {score:.3f} to "
            f"{self.after[metric]:.3f}, and loss from {loss:.4f} to {self.after['loss']:.4f}."
        )
