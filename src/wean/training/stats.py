"""What a run will do with its rows and hints, worked out before any training."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low

from wean.data.example import Example, HintKey, get_hint_key
from wean.data.keys import KeyIndex, is_code
from wean.data.knowledge import Knowledge
from wean.data.split import also_in_training, count_held_out_rows
from wean.encoding.renderer import ExampleRenderer, Length, draw_hints
from wean.errors import format_list
from wean.training.plan import Plan
from wean.training.step import rows_of_step

logger = logging.getLogger(__name__)

# About a second's worth of draws. A longer run is estimated from evenly spaced steps.
_MAX_WORK = 1_000_000
_WORK_OF_A_ROW = 40
_SLOWDOWN_OF_SHEDDING = 30
MIN_STEPS = 100
_ROWS_FOR_A_HINT = 40
# A key is suspect in many rows and far more than the usual key, or beside other keys in nearly all.
_MIN_SUSPECT_ROWS, _SUSPECT_SHARE, _TIMES_THE_USUAL = 10, 0.25, 8
_MANY_KEYS, _NEARLY_ALL = 10, 0.9


@dataclass(frozen=True)
class HintUse:
    text: str
    id: str | None
    needed_by: int
    """The training rows that need it."""
    times_shown: int | None
    """Over the whole run, as a distractor too."""


@dataclass(frozen=True)
class Stats:
    training_rows: int
    held_out_rows: int
    steps: int
    unit: str
    """Of the lengths: "tokens", or "characters" if there is no model."""
    lengths: dict[str, dict[str, int]]
    """The `min`, `median` and `max` of `with_hints`, `without_hints` and `completion`."""
    rows_without_hints: list[int] = field(default_factory=list)
    hints: list[HintUse] = field(default_factory=list)
    estimated: bool = False
    """Whether `times_shown` comes from a sample of the steps."""
    warnings: list[str] = field(default_factory=list)


def survey(
    plan: Plan,
    lengths: Sequence[Length],
    renderer: ExampleRenderer | None,
    *,
    rehearse: bool = True,
) -> Stats:
    """With `rehearse`, the curriculum is run through the steps to count what it shows."""
    unit = "tokens" if renderer else "characters"
    spreads = {
        name: _spread([getattr(length, name) for length in lengths])
        for name in ("with_hints", "without_hints", "completion")
    }
    unsurveyed = Stats(len(plan.training), len(plan.held_out), plan.steps, unit, spreads)
    if (needs := plan.needs) is None:
        return unsurveyed

    needed = sum(need.rows for need in needs.values())
    shedding = renderer if any(length.shed for length in lengths) else None
    shown, estimated = _rehearse(plan, needed, shedding) if rehearse else (None, False)
    uses = [
        HintUse(need.hint.text, need.hint.id, need.rows, None if shown is None else shown[key])
        for key, need in needs.items()
    ]
    bare = [example.row for example in plan.training if not example.hints]
    return replace(
        unsurveyed,
        rows_without_hints=bare,
        hints=uses,
        estimated=estimated,
        warnings=[
            *_hint_warnings(plan, bare, uses, estimated),
            *_matching_warnings(plan),
            *_evaluation_warnings(plan),
        ],
    )


def announce(plan: Plan, stats: Stats) -> None:
    hinted, bare = (stats.lengths[name]["max"] for name in ("with_hints", "without_hints"))
    # Under distillation the rows have hints, but only the teacher is shown them.
    either_way = f" with hints and {bare:,} without" * (hinted != bare)
    logger.info(
        f"Training on {stats.training_rows:,} rows for {stats.steps:,} steps, and evaluating on "
        f"{stats.held_out_rows:,}. Rows take up to {hinted:,} tokens{either_way}."
    )
    if any(counts := [use.times_shown or 0 for use in stats.hints if use.needed_by]):
        times = "{min:,} to {max:,} times (median {median:,})".format(**_spread(counts))
        logger.info(f"A hint will be shown {times}.")
    for warning in stats.warnings:
        logger.warning(warning)
    if stats.steps < MIN_STEPS:
        logger.warning(_too_few_steps(plan, stats))
    if cause := unlearnable_rows(plan):
        logger.warning(cause)


def unlearnable_rows(plan: Plan) -> str | None:
    if not (rows := [example.row for example in plan.unlearnable]):
        return None
    return (
        f"{len(rows):,} of {len(plan.held_out):,} held-out rows (rows {format_list(rows)}) need a "
        "hint that no training row needs, so no training can get them right without it. Add rows "
        "that need those hints, or use wean teach, which makes such rows."
    )


def _too_few_steps(plan: Plan, stats: Stats) -> str:
    needs = [use.needed_by for use in stats.hints if use.needed_by] or [stats.training_rows]
    epochs = _ROWS_FOR_A_HINT / median_low(needs)
    recommended_steps = max(epochs * stats.training_rows / plan.settings.batch_size, 2 * MIN_STEPS)
    return (
        f"This run takes only {stats.steps} step{'s' * (stats.steps > 1)}, which is seldom enough "
        f"to learn anything. Try --steps {math.ceil(recommended_steps / 50) * 50}."
    )


def _spread(values: Sequence[int]) -> dict[str, int]:
    return {"min": min(values), "median": median_low(values), "max": max(values)}


def _rehearse(
    plan: Plan, needed: int, shedding: ExampleRenderer | None
) -> tuple[Counter[HintKey], bool]:
    rows, steps, seed = plan.training, plan.steps, plan.settings.seed
    size = plan.settings.batch_size
    work = steps / math.ceil(len(rows) / size) * (needed + _WORK_OF_A_ROW * len(rows))
    stride = min(math.ceil(work * (_SLOWDOWN_OF_SHEDDING if shedding else 1) / _MAX_WORK), steps)
    shown: Counter[HintKey] = Counter()
    for step in range(stride // 2, steps, stride):
        for row in rows_of_step(rows, size, seed, step):
            hints = draw_hints(plan.curriculum, rows[row], step / steps, seed)
            for hint in shedding.fit(rows[row], hints, step / steps).hints if shedding else hints:
                shown[get_hint_key(hint)] += stride
    return shown, stride > 1


def _hint_warnings(
    plan: Plan, bare: Sequence[int], uses: Sequence[HintUse], estimated: bool
) -> list[str]:
    if plan.settings.curriculum == "none":
        return []
    if len(bare) == len(plan.training):
        remedy = (
            f"No key of {plan.knowledge.name} is in a prompt: see --key-column and --match-in."
            if plan.knowledge
            else "Give --knowledge, or a context column."
        )
        return [f"No training row has a hint, so this is plain fine-tuning. {remedy}"]

    def named(chosen: Sequence[HintUse]) -> str:
        return format_list([repr(use.id or use.text[:40]) for use in chosen], 3)

    warnings = []
    if plan.settings.distractors and all(example.rulebook for example in plan.training):
        warnings.append("--distractors does nothing, since every row gets every hint.")
    if bare:
        warnings.append(f"Training rows with no hint: {len(bare):,} (rows {format_list(bare)}).")
    if unneeded := [use for use in uses if not use.needed_by]:
        warnings.append(
            "Hints that no training row needs, and so will not be learned: "
            f"{len(unneeded):,} ({named(unneeded)})."
        )
    if not estimated and (unseen := [u for u in uses if u.needed_by and u.times_shown == 0]):
        warnings.append(
            f"Hints that a row needs but that will never be shown: {len(unseen):,} "
            f"({named(unseen)}). Train for longer, drop hints later, or shed fewer."
        )
    return warnings


def _matching_warnings(plan: Plan) -> Iterator[str]:
    """Of keys that seem to match where they are not meant, or to be missed where they are."""
    knowledge, rows = plan.knowledge, plan.training
    if plan.settings.curriculum == "none" or not knowledge or not knowledge.keys:
        return
    found = Counter(
        key
        for row in rows
        if not row.oracle or plan.settings.match_in != "prompt"
        for key in dict.fromkeys(hint.key for hint in row.own_hints if hint.key and hint.hop == 1)
    )
    usual = median_low(found.values()) if found else 0
    threshold = max(_MIN_SUSPECT_ROWS, _SUSPECT_SHARE * len(rows), _TIMES_THE_USUAL * usual)
    if len(found) > 1 or len(knowledge.keys) >= _MANY_KEYS:
        threshold = min(threshold, max(_MIN_SUSPECT_ROWS, _NEARLY_ALL * len(rows)))
    if often := [
        f"{key!r} ({count:,})" for key, count in found.most_common() if count >= threshold
    ]:
        yield (
            f"Keys that match suspiciously many of the {len(rows):,} training rows: "
            f"{format_list(often)}. If they are mere words there, move fixed text into "
            "--prompt-template, or give hint_ids"
            + (", or leave out --match-case ignore." if knowledge.rules.case == "ignore" else ".")
        )
    if missed := list(_codes_in_another_case(knowledge, rows, found)):
        yield (
            f"Rows that hold a code in another case, and do not get its hint: {len(missed):,} "
            f"({format_list(missed, 3)}). If the code is meant, give --match-case ignore."
        )


def _codes_in_another_case(
    knowledge: Knowledge, rows: Sequence[Example], found: Collection[str]
) -> Iterator[str]:
    """In a row that has other hints, a short code or one that does match is more likely a word."""
    if knowledge.rules.case != "auto" or knowledge.rules.legacy:
        return
    rules = replace(knowledge.rules, case="ignore")
    codes = [(key, at) for key, at in knowledge.keys if is_code(key)]
    unseen = [(key, at) for key, at in codes if len(key) > 2 and key not in found]
    any_code, unseen_code = KeyIndex(codes, rules), KeyIndex(unseen, rules)
    for row in rows:
        if (index := unseen_code if row.hints else any_code) and not row.oracle:
            text = "\n".join(row.searchable[: row.trained_turns[0]])
            row_positions = {hint.position for hint in row.own_hints}
            for start, end, positions in index.find(text):
                if row_positions.isdisjoint(positions) and not knowledge.index.find(
                    text[start:end]
                ):
                    yield f"{text[start:end]!r} in row {row.row}"
                    break


def _evaluation_warnings(plan: Plan) -> list[str]:
    if len(plan.training) + len(plan.held_out) == len(plan.examples):
        answered = sum(example.is_answered for example in plan.examples)
        requested, held = count_held_out_rows(answered, plan.settings.held_out), len(plan.held_out)
        if held < 0.8 * requested:
            return [
                f"Only {held:,} rows could be held out, not {requested:,}, because rows that open "
                "with the same prompt stay together. Give --eval-data."
            ]
        if not held and plan.settings.held_out != 0:
            return ["There are too few rows to hold any out and evaluate on. Give --eval-data."]
    if seen := [example.row for example in also_in_training(plan.held_out, plan.training)]:
        return [
            "Evaluation rows whose prompt is a training prompt too, which flatters the scores: "
            f"{len(seen):,} (rows {format_list(seen)})."
        ]
    return []
