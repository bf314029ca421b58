"""One run of `teach`, from top to bottom.

    sources -> facts -> sample generators -> mixture sampler -> trainer -> suites -> model, verdict

`api/teach.py` has already read the sources into facts with `inputs.load_inputs`, and created the
generators with `plan.build_plan`. `TeachTrainer._next_rows` builds each batch, and
`TeachTrainer.advance_schedule` decides after each step whether to go on.
"""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from wean.data.example import Example
from wean.models.load import describe
from wean.models.lora import load_adapter_weights
from wean.runs import private
from wean.runs.config import TEACH_FORMAT
from wean.runs.directory import Run, last_whole_step, write_config
from wean.teaching.exam import run_exam
from wean.teaching.model_context import ModelContext, estimate_duration, open_model
from wean.teaching.plan import TeachPlan
from wean.teaching.preparation import WrittenSamples, prepare_generators, record_prompted_targets
from wean.teaching.reference import ReferenceTargets
from wean.teaching.schedule import READ, WEAN, PhaseSchedule
from wean.teaching.trainer import ScheduleCallback, TeachTrainer
from wean.teaching.verdict import format_verdict
from wean.training.resume import with_template
from wean.training.run import finish, run_training

logger = logging.getLogger(__name__)


def run_pipeline(run: Run, plan: TeachPlan, stored_config: Mapping[str, Any]) -> None:
    """Train and examine the model, and fill `run`. It resumes from the last checkpoint, if any."""
    schedule = _build_schedule(plan)
    with open_model(plan, run) as context:
        logger.info(estimate_duration(plan, context))
        stored_config = with_template(run, stored_config, context.encoding.tokenizer)
        write_config(run, stored_config)  # First, so that --resume recognises the directory.
        private.create_private_directory(run)

        # 1. While the model still is the base: write samples, and record its predictions.
        with context.disable_new_adapter(), context.inline_model.batcher.running():
            written = _write_samples(run, plan, context, schedule)
            prompted = record_prompted_targets(plan, context, written)
            reference = ReferenceTargets.from_base_model(plan, context)

        # 2. Train, from the adapter of --from or of a stopped run of format 1, if there is one.
        earlier_adapter = plan.inputs.earlier_run and plan.inputs.earlier_run.adapter_dir
        for adapter in (earlier_adapter, run.private_dir / private.INITIAL_ADAPTER):
            if adapter and adapter.is_dir():
                load_adapter_weights(context.inline_model.model, adapter)
        test_samples = [sample for suite in plan.list_suites() for sample in suite.test_samples]
        schedule.exam_sample_count = len(test_samples) + 2 * len(plan.inputs.eval_examples)
        trainer = TeachTrainer(run, plan, context, schedule, prompted, reference)
        build_callback = partial(ScheduleCallback, trainer)
        run_training(run, trainer, stored_config, context.signals, build_callback)

        # 3. Score the test samples of every suite.
        logger.info("Running the exam.")
        result, details = run_exam(trainer, context, written, prompted)
        result["forgetting"] = reference.measure_forgetting(context.inline_model)
        result = {
            "format": TEACH_FORMAT,
            "verdict": format_verdict(plan, result, written.writer),
            **result,
        }

        # 4. Write the model, the private files, and last of all result.json.
        assert context.export_model is not None
        context.export_model(context.encoding.tokenizer, run, None)
        held_out = [s for g in plan.written_generators for s in g.held_out_samples]
        test_examples = (sample.example for sample in dict.fromkeys([*held_out, *test_samples]))
        private.write_examples(run, private.TEST_SAMPLES_FILE, test_examples)
        private.write_taught_state(run, plan.inputs.state)
        private.write_exam_details(run, details)
        result["seconds"] = round(schedule.elapsed_seconds)
        finish(run, result, describe(context.device, context.dtype))


def run_dry_pipeline(plan: TeachPlan) -> tuple[str, list[Example]]:
    """Stop before training. Return the estimate of the time, and the samples that a model wrote."""
    with open_model(plan, None) as context:
        logger.info(estimate := estimate_duration(plan, context))
        written = prepare_generators(plan, context, None, _build_schedule(plan).has_time_to_prepare)
    return estimate, [sample.example for sample in written.training]


def _build_schedule(plan: TeachPlan) -> PhaseSchedule:
    first_phase, inputs = READ if plan.has_reading_phase else WEAN, plan.inputs
    return PhaseSchedule(
        plan.config, first_phase, plan.max_steps, inputs.options.minutes, inputs.start_time
    )


def _write_samples(
    run: Run, plan: TeachPlan, context: ModelContext, schedule: PhaseSchedule
) -> WrittenSamples:
    cache_file = run.private_dir / private.COMPLETIONS_FILE
    # A run that has begun to train must arrive at the same samples, regardless of the time limit.
    is_frozen = bool(plan.inputs.options.minutes and last_whole_step(run))
    written = prepare_generators(
        plan, context, cache_file, lambda: not is_frozen and schedule.has_time_to_prepare()
    )
    if examples := [sample.example for sample in written.training]:
        private.write_examples(run, private.TRAINING_SAMPLES_FILE, examples)
    return written
