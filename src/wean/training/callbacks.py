"""What a run measures, shows on the terminal and writes to its folder as it goes."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from wean.data.example import sample_evenly
from wean.encoding.renderer import ExampleRenderer
from wean.evaluation.diagnosis import MAX_ROWS, Check, HintCheck, Tried, diagnose
from wean.generation.likelihood import WINDOW_BATCH_SIZE, Likelihood, Rows
from wean.runs.directory import Run, append_metrics, write_manifest
from wean.runs.scores import CONDITIONS, Scores
from wean.training.arguments import STAGES
from wean.training.distributed import require_finite
from wean.training.plan import Plan
from wean.training.trainer import CurriculumTrainer

logger = logging.getLogger(__name__)

LINES_WITHOUT_TERMINAL = 10

# Held-out rows are the better test, since training rows may be known by heart.
MIN_HELD_OUT = 16
# Under these the model is not meant to learn from true hints.
_UNCHECKED = ("none", "wrong")


@dataclass
class History:
    """What a run has measured so far."""

    scores: dict[int, Scores] = field(default_factory=dict)
    """On the held-out rows, by step."""
    hint_use: list[Check] = field(default_factory=list)
    retain_loss: list[float] = field(default_factory=list)

    def add(self, record: Mapping[str, Any]) -> None:
        if CONDITIONS[0] in record:
            self.scores[record["step"]] = {name: record[name] for name in CONDITIONS}
        if "hint_use" in record:
            self.hint_use.append(record["hint_use"])
        if "retain_loss" in record:
            self.retain_loss.append(record["retain_loss"])


class Recorder(TrainerCallback):
    """Writes one line of `metrics.jsonl` for a step, and seals checkpoints."""

    def __init__(
        self, run: Run, trainer: CurriculumTrainer, after_saving: Callable[[], None]
    ) -> None:
        self._run = run
        self._trainer = trainer
        self._after_saving = after_saving
        self._record: dict[str, Any] = {}
        self.history = History()
        for record in run.metrics:  # Of a run that is resumed.
            self.history.add(record)

    def note(self, name: str, value: object) -> None:
        """Add to the line of the step that has just been taken."""
        self._record[name] = value

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._write(state)  # Notes from before the first step, if no evaluation took them along.

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # So that a line is whole, and the loss in the next one is the same after a resume.
        control.should_log |= control.should_evaluate or control.should_save or bool(self._record)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if "loss" in kwargs["logs"]:
            self._record = {**kwargs["logs"], **self._record}
            if not control.should_evaluate:
                self._write(state)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        assert self._trainer.last_evaluation is not None
        self._record |= self._trainer.last_evaluation.scores
        self._write(state)

    def _write(self, state: TrainerState) -> None:
        if self._record:
            self.history.add(record := {"step": state.global_step, **self._record})
            if state.is_world_process_zero:
                append_metrics(self._run, record)
        self._record = {}

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        assert args.distributed_state is not None
        args.distributed_state.wait_for_everyone()
        if state.is_world_process_zero:
            write_manifest(self._run, state.global_step, self._trainer.sharding)
        # A launcher kills the others as soon as one process stops.
        args.distributed_state.wait_for_everyone()
        self._after_saving()


class ProgressBar(TrainerCallback):
    """Loss, dropout rate and time left, on standard error. Off a terminal, as occasional lines."""

    def __init__(self, trainer: CurriculumTrainer, metric: str) -> None:
        self._trainer = trainer
        self._metric = metric
        self._console = Console(stderr=True, highlight=False, markup=False)
        self._bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            "{task.description}",
            TimeRemainingColumn(),
            "left",
            console=self._console,
            speed_estimate_period=300,
            redirect_stdout=False,
            transient=True,
        )
        self._task = self._bar.add_task("")
        self._lines_printed = 0

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._bar.reset(self._task, total=state.max_steps, completed=state.global_step)
        if self._console.is_terminal:
            self._bar.start()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._bar.advance(self._task)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs, step = kwargs["logs"], state.global_step
        if "loss" in logs:
            status = f"loss {logs['loss']:.3f}  dropout {logs['dropout_rate']:.0%}"
            self._bar.update(self._task, description=status)
            due = LINES_WITHOUT_TERMINAL * step // state.max_steps
            if not self._console.is_terminal and due > self._lines_printed:
                self._lines_printed = due
                minutes, seconds = divmod(math.ceil(self._bar.tasks[0].time_remaining or 0), 60)
                self._console.print(
                    f"step {step}/{state.max_steps}  {status}  {minutes}:{seconds:02} left"
                )

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        assert self._trainer.last_evaluation is not None
        hinted, bare = (one[self._metric] for one in self._trainer.last_evaluation.scores.values())
        self._console.print(
            f"step {state.global_step}: {self._metric} {hinted:.3f} with hints, {bare:.3f} without"
        )

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


def hint_check(plan: Plan, with_context: ExampleRenderer, objective: object) -> HintCheck | None:
    if plan.settings.curriculum in _UNCHECKED or objective == "document":
        return None
    # A row whose hint is never trained on would be blamed on the schedule.
    unlearnable = set(plan.unlearnable)
    rows = [row for row in plan.held_out.sample if row.hints and row not in unlearnable]
    if len(rows) < MIN_HELD_OUT:
        training = [row for row in plan.training.sample if row.hints and row.is_answered]
        rows += sample_evenly(training, MAX_ROWS - len(rows))
    return HintCheck.from_examples(rows, with_context, plan.settings) if rows else None


def get_tried_settings(plan: Plan) -> Tried:
    settings = plan.settings
    return Tried(
        plan.steps, settings.placement, settings.curriculum == "anneal" and not settings.schedule
    )


class DiagnosticsCallback(TrainerCallback):
    """Measures at both ends and along the way. Warns of each fault once."""

    def __init__(
        self,
        trainer: CurriculumTrainer,
        recorder: Recorder,
        check: HintCheck | None,
        retained: Rows,
        tried: Tried,
    ) -> None:
        self._trainer = trainer
        self._recorder = recorder
        self._check = check
        self._retained = retained
        self._tried = tried
        self._warned: set[str] = set()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if state.global_step == 0:
            self._measure(0)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # Rare evaluations may all miss the stretch in which the model reads its hints.
        between = min(args.eval_steps or 1, math.ceil(state.max_steps / STAGES))
        if state.global_step == state.max_steps or state.global_step % between == 0:
            self._measure(state.global_step / state.max_steps)

    def _measure(self, progress: float) -> None:
        if self._retained and progress in (0, 1):
            loss, _, tokens = Likelihood.total(
                self._trainer.score(self._retained, WINDOW_BATCH_SIZE)
            )
            self._recorder.note("retain_loss", loss / tokens)
        if self._check:
            when = {"progress": progress, "dropout_rate": self._trainer.dropout_rate}
            self._recorder.note("hint_use", check := self._check(self._trainer.score) | when)
            checks = [*self._recorder.history.hint_use, check]
            for kind, message in diagnose(checks, self._tried) if progress < 1 else ():
                if kind not in self._warned:
                    self._warned.add(kind)
                    logger.warning(message)


class RequireFiniteWeights(TrainerCallback):
    """A finite loss can have an infinite gradient."""

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if control.should_save or control.should_evaluate:
            trained = [weight for weight in kwargs["model"].parameters() if weight.requires_grad]
            require_finite("The weights are", trained, state.global_step)
