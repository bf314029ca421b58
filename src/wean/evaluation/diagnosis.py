"""Whether a model makes use of its hints as it trains, and what went wrong if it does not."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

from wean.curriculum.dropout import every_hint
from wean.curriculum.false_hints import FalseHints, HalfFalseHints
from wean.data.example import Example, sample_evenly
from wean.encoding.renderer import FINAL_PROGRESS, ExampleRenderer
from wean.errors import WeanError
from wean.evaluation.metrics import paired
from wean.generation.likelihood import Likelihood, Rows
from wean.runs.scores import MIN_ROWS, helped
from wean.settings import DrawSettings

MAX_ROWS = 48
Scorer = Callable[[Rows], list[Likelihood]]

# In token accuracy. A smaller gap on a few dozen rows may be chance.
MIN_GAP = 0.1
# At this dropout rate the hints are as good as gone.
GONE = 0.95
# Before this progress, a model may still be learning to read.
PATIENCE = 0.4
HOLDING_LONGER = "0:0,0.4:0,0.8:1"

Check = Mapping[str, float]
"""What `HintCheck` measured, with the `progress` and the `dropout_rate` at the time."""


@dataclass(frozen=True)
class HintCheck:
    """The same rows, with their true hints, with false ones if any exist, and with none."""

    true: Rows
    false: Sequence[Rows]
    """With every hint false, and with only some. The one that misleads more counts."""
    none: Rows

    @classmethod
    def from_examples(
        cls, examples: Sequence[Example], with_context: ExampleRenderer, draw: DrawSettings
    ) -> Self:
        """Every example must have a hint."""
        rows = sample_evenly(examples, MAX_ROWS)

        def encode(false_hints: FalseHints | None) -> Rows:
            renderer = with_context.showing(every_hint(draw, false_hints))
            return [renderer(row, FINAL_PROGRESS).sequences for row in rows]

        false = []
        with suppress(WeanError):
            false.append(encode(FalseHints(rows)))
            half = HalfFalseHints(rows)
            if any(map(half.can_mix, rows)):
                false.append(encode(half))
        bare = [with_context.bare(row).sequences for row in rows]
        return cls(encode(None), false, bare)

    def __call__(self, score: Scorer) -> dict[str, float]:
        """Token accuracies, and the `gain` in a row's loss, with the low end of its interval."""
        scores = {"true": score(self.true), "none": score(self.none)}
        if self.false:
            misled = map(score, self.false)
            scores["false"] = max(misled, key=lambda rows: Likelihood.total(rows).loss)
        rival, true = (
            [row.loss for row in scores[n]] for n in ("false" if self.false else "none", "true")
        )
        gain = paired([rival], [true])
        accuracies = {
            name: fmean(row.correct / row.tokens for row in rows) for name, rows in scores.items()
        }
        return {**accuracies, "gain": gain.mean, "least_gain": gain.low, "rows": len(true)}


class Finding(NamedTuple):
    kind: str
    message: str


class Tried(NamedTuple):
    """What a run was given, so that advice can name something else."""

    steps: int = 100
    placement: str = "before"
    takes_schedule: bool = True
    """Whether --schedule applies, and was left as it is."""

    @property
    def longer(self) -> str:
        steps = f"--steps {max(3 * self.steps, 200)}"
        return f"{steps} with --schedule {HOLDING_LONGER}" if self.takes_schedule else steps


def diagnose(checks: Sequence[Check], tried: Tried | None = None) -> list[Finding]:
    """From the checks so far. What is found before the end may yet pass."""
    if not checks or (last := checks[-1])["progress"] < PATIENCE or last["rows"] < MIN_ROWS:
        return []
    ended, tried = last["progress"] >= 1, tried or Tried()
    if not (used := list(filter(helped, checks))):
        return [Finding("hints_unused", _unused(checks, ended, tried))]
    best = max(check["true"] for check in used)
    if last["dropout_rate"] >= GONE and best - last["none"] >= MIN_GAP:
        return [Finding("hints_went_early", _went_early(best, last["none"], ended, tried))]
    return []


def _unused(checks: Sequence[Check], ended: bool, tried: Tried) -> str:
    rival = "false ones" if "false" in checks[-1] else "none"
    inline = "" if tried.placement == "inline" else "--placement inline, or "
    return (
        f"The model {'never used' if ended else 'has not yet used'} its hints: at none of "
        f"{len(checks)} checks did true hints clearly beat {rival}. Either the task does not need "
        f"them, or the model cannot read them. Try {inline}{tried.longer}."
    )


def _went_early(hinted: float, bare: float, ended: bool, tried: Tried) -> str:
    return (
        f"The hints {'went' if ended else 'may have gone'} too early: the model got {hinted:.0%} "
        f"of tokens right with them, and gets {bare:.0%} without. Try {tried.longer}. If the "
        "hints say what no model could recall, such as a fact about one row, the gap will stay."
    )
