"""The trainer of `teach`. A sampler decides its batches, and a schedule its rate and last step."""

import logging
import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from safetensors.torch import load_file, save_file
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from wean.data.example import Example, sample_evenly
from wean.data.split import get_prompt
from wean.encoding.tokens import Tokens
from wean.errors import format_count
from wean.evaluation.evaluator import Evaluator
from wean.evaluation.gap import LONGEST_ANSWER
from wean.evaluation.suites import SuiteEvaluator, get_mean_score
from wean.generation.local import LocalGenerator
from wean.objectives.match import ROWS_FOR_VARIANCE, StateDistance
from wean.objectives.mixed_targets import MixedTargets
from wean.objectives.teacher import TaughtTokens, Teacher
from wean.runs.directory import Run
from wean.runs.private import read_trainer_state, write_trainer_state
from wean.runs.scores import MIN_ROWS
from wean.synthesis.example_generators import RuleExampleGenerator
from wean.synthesis.sample import Sample
from wean.teaching.model_context import ModelContext
from wean.teaching.plan import TeachPlan
from wean.teaching.preparation import PromptedTargets
from wean.teaching.reading_teacher import TeacherMetrics, add_teacher_answers, evaluate_teacher
from wean.teaching.reference import ReferenceTargets
from wean.teaching.sampler import Draw
from wean.teaching.schedule import READ, WEAN, EndReason, PhaseSchedule
from wean.training.arguments import optimizer_factory, training_arguments
from wean.training.callbacks import Recorder
from wean.training.trainer import CurriculumTrainer, TrainerComponents

logger = logging.getLogger(__name__)

_TEACHER_FILE = "teacher.safetensors"
_PHASE_LABELS = {READ: "reading", WEAN: "weaning"}
# A run that takes this multiple of its expected steps says so.
_OVERRUN_FACTOR = 1.5


@dataclass
class TrainingProgress:
    """What a checkpoint keeps beside the sampler and the schedule. It holds no text."""

    rule_results: list[bool] = field(default_factory=list)
    """Whether each of the latest samples of a rule was answered correctly."""
    state_distances: list[float] = field(default_factory=list)
    """From the reading teacher, for each step since the last validation."""
    monitored_prompts: list[int] = field(default_factory=list)
    """Checksums of the held-out and --eval-data prompts that have been monitored since step 0."""
    trained_prompts: list[int] = field(default_factory=list)
    """Those of them that a substitution happened to produce."""


class TeachTrainer(CurriculumTrainer):
    def __init__(
        self,
        run: Run,
        plan: TeachPlan,
        context: ModelContext,
        schedule: PhaseSchedule,
        prompted: PromptedTargets,
        reference: ReferenceTargets,
    ) -> None:
        config, settings, renderer = plan.config, plan.settings, context.inline_model.renderer
        self._targets = MixedTargets(
            [row[-1] for row in prompted.tokens_by_sample.values()],
            prompted.layers,
            reference_weight=config.reference_weight,
            recorded_state_weight=config.prompted_state_weight,
            live_state_weight=config.match_weight,
        )
        arguments = training_arguments(
            settings,
            run,
            steps=plan.max_steps,
            seed=settings.seed,
            evaluates=False,
            device=context.device,
            dtype=context.dtype,
        )
        arguments.logging_steps = 1  # The default follows the step limit, which is seldom reached.
        super().__init__(
            model=context.inline_model.model,
            args=arguments,
            train_dataset=range(config.batch_size * plan.max_steps),
            components=TrainerComponents(
                renderer, Evaluator(renderer, settings), self._targets, settings.packing
            ),
            optimizer_factory=optimizer_factory(settings),
        )
        self.plan, self.schedule = plan, schedule
        self.teacher_metrics: TeacherMetrics | None = None
        self._prompted, self._reference = prompted, reference
        self._inline_model = LocalGenerator(self._model, self._batcher, renderer)
        self.suite_evaluator = SuiteEvaluator(self._evaluator, self._inline_model, plan.tables)
        self._sampler = plan.build_sampler(schedule.phase.name)
        self._teacher: Teacher | None = None
        held_out = (pattern.example for pattern in plan.tables.held_out_patterns)
        self._monitored = set(map(_checksum_prompt, (*held_out, *plan.inputs.eval_examples)))
        self._training_progress = TrainingProgress(monitored_prompts=sorted(self._monitored))
        self._batch: list[tuple[Draw, Sequence[Tokens]]] = []
        self._step_start_time = 0.0
        # Trial batches run now, so that a resumed run takes the same paths as an unbroken one.
        _ = self._batcher.continues_packs

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        assert self.optimizer is not None
        factor = self.schedule.get_learning_rate_factor
        self.lr_scheduler = LambdaLR(self.optimizer, lambda step: factor(step))
        return self.lr_scheduler

    def _next_rows(self) -> list[Sequence[Tokens]]:
        self._step_start_time = time.monotonic()
        step, phase = self.state.global_step, self.schedule.phase
        self.dropout_rate = float(phase.name == WEAN)
        draws = self._sampler.sample_batch(step, self.args.process_index, self.args.world_size)
        self._batch = [(draw, self._encode_sample(draw.sample)) for draw in draws]
        progress = self._training_progress
        if trained := {_checksum_prompt(draw.sample.example) for draw in draws} & self._monitored:
            progress.trained_prompts = sorted(trained.union(progress.trained_prompts))
        is_decaying = phase.name == WEAN and phase.ends_at is not None
        reference = self._reference.get_batch(step, is_decaying=is_decaying)
        return [*(row for _, row in self._batch), *([sequence] for sequence in reference)]

    def _encode_sample(self, sample: Sample) -> Sequence[Tokens]:
        if self.schedule.phase.name == READ:
            return self._encode_with_hints(sample.example)
        if sample.target == "prompted_model":
            return self._prompted.tokens_by_sample[sample]
        is_matched = self.teacher_metrics and self.teacher_metrics.matched
        if sample.target == "hidden_states" and (is_matched or sample.author == "teacher"):
            return self._encode_with_teacher_view(sample.example)
        return self._inline_model.tokens(sample.example, with_hints=False, finished=sample.finished)

    def _encode_with_hints(self, example: Example) -> Sequence[Tokens]:
        return self._inline_model.tokens(self.plan.tables.shorten_hints(example), with_hints=True)

    def _encode_with_teacher_view(self, example: Example) -> Sequence[Tokens]:
        bare = self._inline_model.tokens(example, with_hints=False)
        return TaughtTokens.pair(bare, self._encode_with_hints(example))

    def skip_reading_if_mastered(self, recorder: Recorder) -> None:
        """A model that reads its hints already is its own teacher. A few samples rule that out."""
        if self.schedule.phase.name == READ:
            suites = [
                replace(s, validation_samples=s.validation_samples[:MIN_ROWS])
                for s in self.plan.list_suites(READ)
            ]
            scores = self.suite_evaluator.evaluate_suites(suites, "validation", with_hints=True)
            if min(map(get_mean_score, scores.values())) == 1:
                self.advance_schedule(0, recorder)

    def record_step_results(self, step: int) -> None:
        progress, offset, results = self._training_progress, 0, []
        wrong_indices, distances = self._targets.pop_step_results()
        for draw, row in self._batch:
            results.append(wrong_indices.isdisjoint(range(offset, offset := offset + len(row))))
            if isinstance(draw.generator, RuleExampleGenerator):
                progress.rule_results.append(results[-1])
        progress.rule_results = progress.rule_results[-self.plan.config.rule_window_samples :]
        progress.state_distances += [fmean(distances)] if distances else []
        self._sampler.update_priorities([draw.item_index for draw, _ in self._batch], results)
        self.schedule.enforce_limits(step, time.monotonic() - self._step_start_time)

    def advance_schedule(self, step: int, recorder: Recorder) -> bool:
        """Validate and change phase if it is time to. Return whether `step` was the last."""
        plan, schedule, phase = self.plan, self.schedule, self.schedule.phase
        suites = plan.list_suites(phase.name)
        validation_count = sum(len(suite.validation_samples) for suite in suites)
        interval_samples = validation_count * plan.config.training_samples_per_validation_sample
        interval = plan.config.count_steps(
            max(interval_samples, plan.config.min_validation_interval_samples)
        )
        is_due = (step - phase.start) % interval == 0
        status = f"step {step}, {_PHASE_LABELS[phase.name]}"
        if phase.ends_at is None and validation_count and is_due:
            scores = self._run_validation(step)
            recorder.note("check", {"phase": phase.name, **scores})
            summary = ", ".join(f"{name} {score:.0%}" for name, score in scores.items())
            logger.info(f"{schedule.format_elapsed_time()}  {status}: {summary}")
        elif is_due and (end := phase.ends_at or phase.start + plan.min_steps) > step:
            remaining = format_count(end - step, "step")
            logger.info(f"{schedule.format_elapsed_time()}  {status}: {remaining} to go")
        if phase.ends_at is None and not validation_count:
            self._start_decay(step, "planned")
        if phase.decay_start_step == step:
            logger.info(f"The learning rate now falls, until step {phase.ends_at}.")
        has_end = plan.inputs.options.minutes or (phase.name == WEAN and phase.ends_at is not None)
        if not has_end and step == round(_OVERRUN_FACTOR * plan.expected_steps):
            logger.info(
                "This is taking longer than estimated. To set a limit, press Ctrl-C and then "
                "give --resume with --minutes for the whole run."
            )
        if phase.ends_at is None or step < phase.ends_at:
            return False
        if phase.name == READ:
            self._end_reading(step)
        return schedule.phase.ends_at is not None and schedule.phase.ends_at <= step

    def _run_validation(self, step: int) -> dict[str, float]:
        """Return each suite's score, and start the decay at mastery or on a plateau."""
        plan, progress, phase_name = self.plan, self._training_progress, self.schedule.phase.name
        suites, is_reading = plan.list_suites(phase_name), phase_name == READ
        results = self.suite_evaluator.evaluate_suites(suites, "validation", with_hints=is_reading)
        scores = {name: get_mean_score(samples) for name, samples in results.items()}
        losses = {f"{name} loss": fmean(s.loss for s in results[name]) for name in results}
        knows_rule = fmean(progress.rule_results or [True]) >= plan.config.rule_accuracy
        is_at_chance = not knows_rule and not plan.is_above_chance(scores.get("examples", 1))
        if is_at_chance and progress.state_distances:  # The states converge before the answers do.
            losses["state distance"] = fmean(progress.state_distances)
        progress.state_distances = []
        accuracy = self._sampler.get_accuracy()
        self.schedule.record_metrics(step, {**scores, "training": accuracy}, losses)

        exempt = [g for g in plan.generators if g.requires_mastery and plan.is_fully_validated(g)]
        knows_items = is_reading or self._sampler.has_mastered_items(exempt)
        knows_items &= self._sampler.has_mastered_updates()
        lookup_count = 0 if is_reading else len(plan.tables.lookups)
        if min(scores.values()) >= plan.config.target_accuracy and knows_rule and knows_items:
            self._start_decay(step, "mastery")
        elif self.schedule.has_reached_plateau(step, lookup_count, is_at_chance=is_at_chance):
            self._start_decay(step, "plateau")
        return scores

    def _start_decay(self, step: int, reason: EndReason) -> None:
        """Start it, unless written samples need more steps at the full learning rate."""
        schedule, phase = self.schedule, self.schedule.phase
        remaining = phase.start + self.plan.min_steps - step if phase.name == WEAN else 0
        if remaining <= schedule.count_decay_steps(step, "planned"):
            max_length = math.inf if step else 0  # Before the first step there is nothing to decay.
            schedule.start_decay(step, reason, min_length=remaining, max_length=max_length)

    def _end_reading(self, step: int) -> None:
        """The model, as it is now, becomes the teacher."""
        self.teacher_metrics = metrics = evaluate_teacher(self.plan, self.suite_evaluator)
        self._training_progress.rule_results = []
        self.schedule.start_phase(WEAN, step)
        self._use_teacher(Teacher(self._model, self._packing, self._meter), metrics)
        if metrics.asked:
            questions = format_count(metrics.asked, "question")
            logger.info(f"The teacher answered {questions}. Answers kept: {metrics.kept:,}.")

    def _use_teacher(self, teacher: Teacher, metrics: TeacherMetrics) -> None:
        def write_answers(examples: Sequence[Example]) -> list[str | None]:
            prompts = list(map(self.plan.tables.shorten_hints, examples))
            replies = self._inline_model.replies(prompts, LONGEST_ANSWER, with_hints=True)
            return [reply.text if reply.finished else None for reply in replies]

        self._teacher = teacher
        with teacher.in_place():
            add_teacher_answers(self.plan, metrics, write_answers)
        self._sampler = self.plan.build_sampler(WEAN)
        examples = [p.example for p in self.plan.tables.rule_patterns if p.entries]
        rows = map(self._encode_with_teacher_view, sample_evenly(examples, ROWS_FOR_VARIANCE))
        self._targets.live_distance = StateDistance(teacher, [t for row in rows for t in row])

    def was_trained_on(self, example: Example) -> bool | None:
        """Of a held-out or --eval-data example. None if it was first given on resuming."""
        progress, checksum = self._training_progress, _checksum_prompt(example)
        is_monitored = checksum in progress.monitored_prompts
        return checksum in progress.trained_prompts if is_monitored else None

    def is_last(self, checkpoint: Path, step: int) -> bool:
        phase = read_trainer_state(checkpoint)["schedule"]["phases"][-1]
        return bool(phase["name"] == WEAN and phase["ends_at"] == step)

    def _save_state(self, checkpoint: Path) -> None:
        state = {
            "schedule": self.schedule.state_dict(),
            "sampler": self._sampler.state_dict(),
            "progress": asdict(self._training_progress),
            "teacher": self.teacher_metrics and asdict(self.teacher_metrics),
            "bfloat16": self.args.bf16,
        }
        write_trainer_state(checkpoint, state)
        if self._teacher:
            save_file(self._teacher.weights, checkpoint / _TEACHER_FILE)

    def _load_state(self, checkpoint: Path) -> None:
        state = read_trainer_state(checkpoint)
        self.schedule.load_state_dict(state["schedule"])
        self._training_progress = progress = TrainingProgress(**state["progress"])
        progress.monitored_prompts = sorted(self._monitored & set(progress.monitored_prompts))
        if state["teacher"]:
            self.teacher_metrics = TeacherMetrics(**state["teacher"])
            teacher = Teacher(self._model, self._packing, self._meter)
            weights = load_file(checkpoint / _TEACHER_FILE)
            teacher.weights = {name: weight.clone() for name, weight in weights.items()}
            self._use_teacher(teacher, self.teacher_metrics)
        self._sampler.load_state_dict(state["sampler"])


class ScheduleCallback(TrainerCallback):
    def __init__(self, trainer: TeachTrainer, recorder: Recorder) -> None:
        self._trainer, self._recorder = trainer, recorder

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if state.global_step == 0:
            self._trainer.skip_reading_if_mastered(self._recorder)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._trainer.record_step_results(state.global_step)
        if self._trainer.advance_schedule(state.global_step, self._recorder):
            control.should_training_stop = control.should_save = True


def _checksum_prompt(example: Example) -> int:
    return zlib.crc32(get_prompt(example).encode())
