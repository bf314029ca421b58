"""What an evaluation returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wean.errors import format_count

CONDITIONS = ("with_context", "without_context")
LABELS = {"with_context": "with hints", "without_context": "without hints"}

ORACLE_NOTE = (
    "These rows' hints were picked for them beforehand. If that was done knowing the answer, the "
    "score with hints is an oracle score, which no deployed system could reach."
)

# On fewer rows than this, not even a large difference would be beyond chance.
MIN_ROWS = 8
# In a row's loss. Less than this is no use, however sure the measurement.
MIN_GAIN = 0.1
LEGEND = (
    "exact_match is the share of replies that are right word for word, and token_accuracy that of "
    "the answers' tokens that are predicted. loss is their cross-entropy, where lower is better."
)

# In the loss of a token. A prompt that helps less than this leaves no gap to speak of.
MIN_GAP = 0.05
# The share of its answers that a prompted model must get right to be worth imitating.
SOUND_TEACHER = 0.7
# A rise in the loss on unrelated text, as a share, that is worth a warning.
NOTABLE_FORGETTING = 0.05

Scores = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Evaluation:
    with_context: dict[str, float]
    """`rows`, `exact_match`, the chosen metric, `token_accuracy` and `loss`."""
    without_context: dict[str, float]
    oracle: bool
    """Whether the answers may have helped to pick the hints."""
    predictions: list[dict[str, Any]]
    """For each row: `row`, `prompt`, `reference`, and by condition a `prediction` and scores."""
    gap: dict[str, Any] | None = None
    """For a document: the share `closed` of the gap between the bare base and the prompted one."""
    answers: list[dict[str, str]] = field(default_factory=list)
    """With `gap`, a few of `question` and its `bare`, `prompted` and `taught` reply."""

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return {condition: getattr(self, condition) for condition in CONDITIONS}


def score_table(stages: Mapping[str, Scores]) -> list[list[str]]:
    """A header, and then a line for each stage and condition."""
    names = [name for name in next(iter(stages.values()))[CONDITIONS[0]] if name != "rows"]
    return [["", *names]] + [
        [", ".join(filter(None, (stage, LABELS[c]))), *(f"{scores[c][n]:.3f}" for n in names)]
        for stage, scores in stages.items()
        for c in CONDITIONS
    ]


def rows_scored(count: int) -> str:
    few = ", which is too few to tell" if count < MIN_ROWS else ""
    return f"On {count:,} held-out row{'s' * (count > 1)}{few}"


def helped(check: Mapping[str, float]) -> bool:
    """Whether true hints clearly beat false ones, or else none, at a check of their use."""
    return check["gain"] >= MIN_GAIN and check["least_gain"] > 0


def get_stage_scores(result: Mapping[str, Any]) -> dict[str, Scores]:
    """A run's scores before and after training. Empty if it had no rows to evaluate on."""
    return {stage: result[stage] for stage in ("before", "after") if result[stage]}


def gap_closed(bare: float, prompted: float, taught: float) -> float | None:
    """From three losses on the same answers. Above 1, the taught model beats the prompted one."""
    return (bare - taught) / (bare - prompted) if bare - prompted >= MIN_GAP else None


def gap_in_words(gap: Mapping[str, Any], what: str = "held-out question") -> str:
    count, tokens = gap["questions"], gap["prompt_tokens"]
    losses = "{bare:.2f} bare, {prompted:.2f} prompted and {taught:.2f} taught".format(
        **gap["loss"]
    )
    text = f"On {format_count(count, what)}{', which is too few to tell' * (count < MIN_ROWS)}, "
    if gap["closed"] is None:
        text += (
            "the prompted model is a poor teacher: the document hardly helps it with the answers, "
            f"so there is no gap to close. The losses are {losses}."
        )
    else:
        text += (
            f"it has closed {gap['closed']:.0%} of the gap between the bare model and the prompted "
            f"one. The losses on the answers are {losses}."
        )
        if unchecked := gap.get("unchecked"):
            text += (
                f" The prompted model wrote {unchecked:,} of the answers, right or wrong, so this "
                "measures likeness to it. A model that corrects it scores lower."
            )
    if (right := gap.get("prompted_right")) is not None and right < SOUND_TEACHER:
        text += f" The prompted model is itself poor: about {right:.0%} of its answers are right."
    saved = tokens["prompted"] - tokens["bare"]
    return f"{text} Each prompt saves {saved:,.0f} of {tokens['prompted']:,.0f} tokens."


def forgetting_in_words(losses: Mapping[str, float]) -> str:
    rise = losses["after"] / losses["before"] - 1
    text = "Loss on unrelated text: {before:.3f} before, {after:.3f} after".format(**losses)
    warning = " Expect worse answers to other questions." * (rise > NOTABLE_FORGETTING)
    return f"{text} ({rise:+.1%}).{warning}"


def taught_score(result: Mapping[str, Any]) -> str:
    """How a taught model did on --eval-data."""
    gap_text = (gap := result.get("eval_gap")) and gap_in_words(gap, "--eval-data row")
    return " ".join(filter(None, [result["after"] and _describe_eval_scores(result), gap_text]))


def _describe_eval_scores(result: Mapping[str, Any]) -> str:
    scores, metric, fresh = (
        result["after"]["without_context"],
        result["metric"],
        result["unpractised"],
    )
    text = (
        f"On {scores['rows']:,} rows of --eval-data, with no hints: {metric} {scores[metric]:.3f}."
    )
    if fresh is None:
        text += " They were given on resuming, so some may have come up in practice uncounted."
    elif met := scores["rows"] - fresh["rows"]:
        text += f" {met:,} of their prompts came up in practice too"
        text += f"; the others score {fresh['score']:.3f}." if fresh["rows"] else "."
    if (stating := result["stating"])["rows"]:
        text += (
            f" Of the {stating['rows']:,} that ask for a value, {stating['score']:.0%} get it, "
            "in whatever words."
        )
    return text
