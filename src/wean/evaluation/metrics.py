"""Metrics on generated text, which run from 0 to 1, and paired 95% confidence intervals."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

lazy from sacrebleu.metrics.chrf import CHRF

from wean.errors import WeanError
from wean.setting_types import load_user_callable, reference_to

# Student's t at 97.5%, by degrees of freedom. From five on, a series is within 0.02 of it.
_T = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


@dataclass(frozen=True)
class Answer:
    prediction: str
    reference: str
    row: Mapping[str, Any]
    where: str


Metric = Callable[[Sequence[Answer]], float]


def exact_match(answers: Sequence[Answer]) -> float:
    return fmean(answer.prediction.strip() == answer.reference.strip() for answer in answers)


def chrf(answers: Sequence[Answer]) -> float:
    predictions = [answer.prediction for answer in answers]
    references = [answer.reference for answer in answers]
    return float(CHRF().corpus_score(predictions, [references]).score) / 100


def set_f1(answers: Sequence[Answer]) -> float:
    """Micro-averaged F1 over items separated by commas, semicolons or line ends."""
    pairs = [(_items(answer.prediction), _items(answer.reference)) for answer in answers]
    listed = sum(len(predicted) + len(true) for predicted, true in pairs)
    return 2 * sum(len(predicted & true) for predicted, true in pairs) / listed if listed else 1.0


def _items(text: str) -> set[str]:
    return {item.strip() for item in re.split(r"[,;\n]", text)} - {""}


_BUILT_IN: dict[str, Metric] = {"exact_match": exact_match, "chrf": chrf, "set_f1": set_f1}


def main_metric(chosen: str | Callable[..., Any]) -> str:
    return list(build_metrics(chosen))[-1]


def build_metrics(chosen: str | Callable[..., Any]) -> dict[str, Metric]:
    """Exact match, and then the chosen metric, by name."""
    if isinstance(chosen, str) and chosen in _BUILT_IN:
        return {"exact_match": exact_match, chosen: _BUILT_IN[chosen]}
    function = load_user_callable(chosen, "prediction", "row")

    def score(answer: Answer) -> float:
        try:
            value = float(function(answer.prediction, answer.row))
        except Exception as error:  # It is the user's code, and may raise anything.
            raise WeanError(
                f"{answer.where}: the metric {name} gave no number: {error!r}"
            ) from error
        if not math.isfinite(value):
            raise WeanError(f"{answer.where}: the metric {name} gave no number, but {value}.")
        return value

    name = re.split("[:.]", reference_to(chosen))[-1]
    if not name.isidentifier() or name in ("rows", "loss", "token_accuracy", "exact_match"):
        name = "metric"
    return {"exact_match": exact_match, name: lambda answers: fmean(map(score, answers))}


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def mean_interval(scores_SR: Sequence[Sequence[float]]) -> Interval:
    """From a score for each seed and row, or a difference of two on the same seed and row.

    Other rows would give another mean, and so would other seeds. Both errors are counted, which
    errs on the wide side. What there is only one of adds no error.
    """
    by_seed = [fmean(row_scores) for row_scores in scores_SR]
    by_row = [fmean(seed_scores) for seed_scores in zip(*scores_SR, strict=True)]
    mean, margin = fmean(by_seed), math.hypot(_margin(by_seed), _margin(by_row))
    return Interval(mean, mean - margin, mean + margin)


def paired(first_SR: Sequence[Sequence[float]], second_SR: Sequence[Sequence[float]]) -> Interval:
    """How much higher the first scores are."""
    seeds = zip(first_SR, second_SR, strict=True)
    return mean_interval([[a - b for a, b in zip(*rows, strict=True)] for rows in seeds])


def _margin(values: Sequence[float]) -> float:
    if not (freedom := len(values) - 1):
        return 0.0
    t = _T.get(freedom, 1.96 + 2.4 / freedom + 3 / freedom**2)
    # Not statistics.stdev, which raises on the NaN of a run that is diverging.
    return t * math.dist(values, [fmean(values)] * len(values)) / math.sqrt(freedom * len(values))
