"""From a comparison's runs to a point for each arm and size, and what those say in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

from wean.evaluation.metrics import Interval, mean_interval, paired
from wean.runs.comparison import BASELINE, KEEP_THEIR_HINTS, get_training_cell
from wean.runs.scores import CONDITIONS, gap_closed
from wean.runs.sweep import format_cell_name

Record = Mapping[str, Any]

MIN_ROWS = 20
# Were fewer to differ, and all one way, a sign test would still put that down to chance.
MIN_DIFFERING_ROWS = 6
# A score this close to another counts as the same.
AS_GOOD = 0.01
# A gap this wide is worth more runs, even if these leave it in doubt.
NOTABLE = 0.05
RIVALS = {
    BASELINE: "plain fine-tuning",
    "distill": "distillation",
    "document": "training on the hints as text",
    "prompted": "the untrained model with hints",
    "full": "a tuned model that keeps its hints",
    "wrong": "false hints",
}

Facts = Mapping[str, Any]
"""The rest of what `comparison.json` holds."""


@dataclass
class Point:
    cell: Mapping[str, Any]
    runs: Sequence[Mapping[str, Any]]
    """The figures of each seed."""
    flops: float
    validation: float
    baseline: Point | None = None
    prompted: Point | None = None
    """The untrained model, on whose two losses the gap is measured."""

    @property
    def arm(self) -> str:
        return str(self.cell["arm"])

    @property
    def size(self) -> int:
        return int(self.cell["size"])

    @property
    def score(self) -> Interval:
        return mean_interval([run["rows"] for run in self.runs])

    @property
    def gap_closed(self) -> float | None:
        if not self.prompted or self.arm in KEEP_THEIR_HINTS:
            return None
        with_hints, bare = (self.prompted.runs[0]["test"][c]["loss"] for c in CONDITIONS)
        arm_loss = fmean(run["test"][CONDITIONS[1]]["loss"] for run in self.runs)
        return gap_closed(bare, with_hints, arm_loss)

    def against(self, other: Point) -> Interval:
        return paired(*self._beside(other))

    def rows_that_differ(self, other: Point) -> int:
        arm_scores, others = (zip(*scores_SR, strict=True) for scores_SR in self._beside(other))
        return sum(a != b for a, b in zip(arm_scores, others, strict=True))

    def stored(self) -> dict[str, Any]:
        retained = [run["retain_loss"] for run in self.runs if run.get("retain_loss")]
        return {
            **{name: self.cell.get(name) for name in ("arm", "size", "lr", "teacher")},
            "flops": self.flops,
            "score": self.score._asdict(),
            "by_seed": [fmean(run["rows"]) for run in self.runs],
            "against_baseline": self.baseline and self.against(self.baseline)._asdict(),
            "gap_closed": self.gap_closed,
            "retain_loss": {when: fmean(r[when] for r in retained) for when in retained[0]}
            if retained
            else None,
        }

    def _beside(self, other: Point) -> list[list[Sequence[float]]]:
        """An untrained model has one run, which stands for every seed."""
        seeds = max(len(self.runs), len(other.runs))
        return [[run["rows"] for run in p.runs] * (seeds // len(p.runs)) for p in (self, other)]


def diverged(records: Sequence[Record]) -> list[dict[str, Any]]:
    return [
        get_training_cell(record["cell"]) for record in records if "rows" not in record["figures"]
    ]


def build_points(records: Sequence[Record], metric: str) -> list[Point]:
    """`records` come by size, arm and seed. An arm has no point where a seed of it diverged."""
    flops = {
        format_cell_name(get_training_cell(r["cell"])): r["figures"].get("flops", 0)
        for r in records
    }

    def with_its_teachers(record: Record) -> float:
        cell = record["cell"]
        return float(
            flops[format_cell_name(get_training_cell(cell))] + flops.get(cell.get("teacher"), 0)
        )

    points = []
    for _, group in groupby(records, lambda r: (r["cell"]["size"], r["cell"]["arm"])):
        if diverged(seeds := list(group)):
            continue
        runs = [record["figures"] for record in seeds]
        validation = fmean((run.get("validation") or {}).get(metric, 0) for run in runs)
        spent = fmean(map(with_its_teachers, seeds))
        points.append(Point(seeds[0]["cell"], runs, spent, validation))
    baselines = {point.size: point for point in points if point.arm == BASELINE}
    for point in points:
        point.baseline = None if point.arm == BASELINE else baselines.get(point.size)
        point.prompted = next((other for other in points if other.arm == "prompted"), None)
    return points


def verdict(points: Sequence[Point], facts: Facts) -> list[str]:
    failed = [
        "{arm} diverged with {size:,} rows at rate {lr:g} on seed {seed}, and is left out "
        "there.".format(**cell)
        for cell in facts["diverged"]
    ]
    if facts["test_rows"] < MIN_ROWS:
        return [f"No verdict: it takes {MIN_ROWS} test rows or more.", *failed]
    if not (candidates := [point for point in points if point.arm not in RIVALS]):
        return ["No verdict: it takes an arm whose hints go, such as anneal or paced.", *failed]
    best = max(candidates, key=lambda point: (point.size, point.validation))
    return [
        f"With {best.size:,} rows, {best.arm} scores {best.score.mean:.3f} without hints.",
        *_against_rivals(best, points, facts),
        *(_gap(best) if _has_hints(facts) else ()),
        *_with_fewer_rows(best, points),
        *_findings(best),
        *_tokens_saved(facts),
        *failed,
        *_cautions(best, facts),
    ]


def _against_rivals(best: Point, points: Sequence[Point], facts: Facts) -> Iterator[str]:
    rivals = {point.arm: point for point in points if point.size in (best.size, 0)}
    for arm in RIVALS:
        if arm in rivals and (_has_hints(facts) or arm not in KEEP_THEIR_HINTS):
            yield f"It is {_standing(best, rivals[arm])}."
    if not best.baseline:
        yield f"It takes the arm {BASELINE} to see whether it beats plain fine-tuning."


def _gap(best: Point) -> Iterator[str]:
    """The score for free text, on which the metric may be 0 for every arm."""
    if (closed := best.gap_closed) is not None:
        plain = best.baseline and best.baseline.gap_closed
        beside = f", and plain fine-tuning {plain:.0%}" if plain else ""
        yield (
            f"In loss on the answers, it closes {closed:.0%} of the gap between the untrained "
            f"model without hints and with them{beside}."
        )
    elif best.prompted:
        yield "The untrained model is a poor teacher: hints hardly lower its loss on the answers."


def _standing(point: Point, rival: Point) -> str:
    gain, name = point.against(rival), RIVALS[rival.arm]
    if _is_sure(point, rival):
        how = f"{'better' if gain.mean > 0 else 'worse'} than {name}"
    elif abs(gain.mean) >= NOTABLE:
        relation = "ahead of" if gain.mean > 0 else "behind"
        how = f"{relation} {name}, but on too few seeds or rows to be sure"
    else:
        how = f"no better than {name}"
    return f"{how}: {gain.mean:+.3f} ({gain.low:+.3f} to {gain.high:+.3f})"


def _is_sure(point: Point, rival: Point) -> bool:
    gain = point.against(rival)
    return not gain.low <= 0 <= gain.high and point.rows_that_differ(rival) >= MIN_DIFFERING_ROWS


def _with_fewer_rows(best: Point, points: Sequence[Point]) -> Iterator[str]:
    pairs = [(p, p.baseline) for p in points if p.arm == best.arm and p is not best and p.baseline]
    for point, baseline in pairs:
        yield f"With {point.size:,} rows it is {_standing(point, baseline)}."
    if not best.baseline:
        return
    goal = best.baseline.score.mean - AS_GOOD
    # Plain fine-tuning may have got that far with fewer than all its rows.
    needed = min(p.size for p in points if p.arm == BASELINE and p.score.mean >= goal)
    for point, baseline in pairs:
        if point.size < needed and point.score.mean >= goal and _is_sure(point, baseline):
            yield (
                f"From {point.size:,} rows it scores what plain fine-tuning does from {needed:,}, "
                "of the sizes tried."
            )
            return


def _findings(best: Point) -> Iterator[str]:
    by_kind: dict[str, list[str]] = {}
    for run in best.runs:
        for finding in run["diagnosis"]:
            by_kind.setdefault(finding["kind"], []).append(finding["message"])
    for messages in by_kind.values():
        prefix = f"On {len(messages)} of {len(best.runs)} seeds: "
        yield prefix * (len(messages) < len(best.runs)) + messages[0]


def _tokens_saved(facts: Facts) -> Iterator[str]:
    hinted, bare = (facts["prompt_tokens"][name] for name in ("with_hints", "without_hints"))
    if _has_hints(facts):
        yield f"Doing without hints saves {hinted - bare:,.0f} of {hinted:,.0f} tokens a prompt."
    else:
        yield "No test row has a hint, so no arm was scored with any, and none is judged so."


def _has_hints(facts: Facts) -> bool:
    return bool(facts["prompt_tokens"]["with_hints"] != facts["prompt_tokens"]["without_hints"])


def _cautions(best: Point, facts: Facts) -> Iterator[str]:
    if seen := facts["test_rows_in_training"]:
        yield f"{seen:,} test rows are training rows too, so the scores reward memorising."
    lrs = facts["lrs"] or ()
    for point in (best, best.baseline) if len(lrs) > 1 else ():
        if point and point.cell["lr"] in (min(lrs), max(lrs)):
            yield f"The best rate for {point.arm} is at an end of --lrs, and another may be better."
    if facts["seeds"] == 1:
        yield "This is one seed, so the intervals leave out the luck of training."
