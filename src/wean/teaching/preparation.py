"""The work of the prompted base model before training: writing samples, and recording targets."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from wean.data.example import Example, sample_evenly
from wean.data.passages import Passages
from wean.data.split import get_prompt
from wean.encoding.tokens import Tokens
from wean.errors import WeanError, format_count
from wean.evaluation.gap import (
    LONGEST_ANSWER,
    Answered,
    BaselineMetrics,
    ContextSelector,
    share_right,
)
from wean.generation.cache import CompletionCache
from wean.generation.local import LocalGenerator
from wean.generation.writers import open_writer, wrap_local_generator
from wean.models.load import unwrap
from wean.objectives.match import select_layers
from wean.objectives.recorded import Recorded, record
from wean.objectives.teacher import TaughtTokens
from wean.runs.scores import MIN_ROWS
from wean.synthesis.answer_writer import AnswerWriter
from wean.synthesis.sample import Sample
from wean.synthesis.text_generators import PassageGenerator
from wean.teaching.model_context import ModelContext
from wean.teaching.plan import TeachPlan

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WrittenSamples:
    writer: AnswerWriter
    training: Sequence[Sample]
    part_count: int
    """The parts into which the text was cut to fit the prompt."""


@dataclass(frozen=True)
class PromptedTargets:
    tokens_by_sample: dict[Sample, list[Tokens]] = field(default_factory=dict)
    """The last sequence of each has the prompted model's predictions and states."""
    layers: Sequence[int] = ()
    held_out_baseline: BaselineMetrics | None = None
    eval_baseline: BaselineMetrics | None = None


def prepare_generators(
    plan: TeachPlan, context: ModelContext, cache_file: Path | None, has_time: Callable[[], bool]
) -> WrittenSamples:
    """Let each generator write its items. What `cache_file` holds is not generated again."""
    settings, texts, base = plan.settings, plan.texts, context.prompted_model
    name, knowledge = plan.inputs.options.writer, plan.inputs.facts.knowledge
    generate = (
        open_writer(name, settings) if name else wrap_local_generator(context.unlimited_model)
    )
    identity = (name or settings.model.rpartition("/")[2], settings.system, settings.seed)
    selector = ContextSelector(texts.passages, base.renderer, knowledge)
    if selector.part_count > 1:
        logger.info(f"The text is too long to show whole, and is cut into {selector.part_count}.")
    writer = AnswerWriter(
        texts,
        CompletionCache(generate, identity, cache_file, has_time),
        "writer" if name else "teacher",
        settings.max_new_tokens or LONGEST_ANSWER,
        selector.attach_context,
        ContextSelector(Passages(texts.instruction_hints), base.renderer, knowledge).attach_context,
        lambda sample: base.can_read(sample.example, finished=sample.finished),
        # Those of --eval-data are not among these, so that they decide nothing.
        set(map(get_prompt, plan.inputs.examples)),
    )
    for generator in plan.generators:
        generator.prepare_items(writer)
    for generator in plan.generators:
        generator.verify_items()
    plan.suites.update({g: g.build_suites() for g in plan.written_generators})
    training = [s for g in plan.written_generators for s in g.training_samples]
    if plan.texts.needs_prompted_model and not (training or plan.lookup_steps):
        cause = "every reply was empty or too long" if has_time() else "--minutes ran out first"
        raise WeanError(f"No question was answered, so there is nothing to train on: {cause}.")
    return WrittenSamples(writer, training, selector.part_count)


def record_prompted_targets(
    plan: TeachPlan, context: ModelContext, written: WrittenSamples
) -> PromptedTargets:
    """Run the prompted base once on each sample, while the model still is the base."""
    if not plan.texts.needs_prompted_model:
        return PromptedTargets()
    base, writer = context.prompted_model, written.writer
    samples = [sample for sample in written.training if sample.target == "prompted_model"]
    logger.info(f"The prompted model reads {format_count(len(samples), 'sample')}.")
    bare, prompted = (
        [base.tokens(s.example, with_hints=with_hints, finished=s.finished) for s in samples]
        for with_hints in (False, True)
    )
    hidden_size = unwrap(base.model).config.get_text_config().hidden_size
    layer_bytes = max(2 * hidden_size * sum(len(row[-1].supervised) for row in bare), 1)
    layers = select_layers(base.model, max(plan.config.max_recorded_state_bytes // layer_bytes, 1))
    pairs = TaughtTokens.pair([row[-1] for row in bare], [row[-1] for row in prompted])
    recorded = record(base.model, base.batcher, pairs, [p.as_teacher_sees for p in pairs], layers)
    tokens_by_sample = {
        sample: [*row[:-1], _force_stop(last) if sample.is_shortened else last]
        for sample, row, last in zip(samples, bare, recorded, strict=True)
    }
    eval_examples: list[Example] = [
        writer.attach_context(example, None)
        for example in plan.inputs.eval_examples
        if not any(hint.key for hint in example.own_hints)
    ]
    eval_baseline = BaselineMetrics.from_examples(base, eval_examples, writer.max_new_tokens)
    baseline = _measure_baseline(plan, base, writer)
    return PromptedTargets(tokens_by_sample, layers, baseline, eval_baseline)


def _force_stop(tokens: Recorded) -> Recorded:
    """Put all probability on the last token, which is the stop that the author did not make."""
    ids_NK, probabilities_NK = tokens.ids_NK.clone(), torch.zeros_like(tokens.probabilities_NK)
    if tokens.ids[-1] not in ids_NK[-1]:
        ids_NK[-1, -1] = tokens.ids[-1]
    probabilities_NK[:-1] = tokens.probabilities_NK[:-1]
    probabilities_NK[-1] = ids_NK[-1] == tokens.ids[-1]
    return replace(tokens, ids_NK=ids_NK, probabilities_NK=probabilities_NK)


def _measure_baseline(
    plan: TeachPlan, base: LocalGenerator, writer: AnswerWriter
) -> BaselineMetrics | None:
    """Measure the bare and the prompted base on held-out examples, or else on written questions."""
    questions, on_passages = list[Sample](), list[Sample]()
    for generator in plan.written_generators:
        (on_passages if isinstance(generator, PassageGenerator) else questions).extend(
            generator.held_out_samples
        )
    if len(questions) < MIN_ROWS:
        questions += sample_evenly(on_passages, plan.config.max_held_out_examples)
    if not questions:
        return None
    accuracy = writer.accuracy if writer.author == "teacher" else None
    if accuracy is None:
        verified = [sample.example for sample in questions if sample.author != "teacher"]
        accuracy = share_right(base, verified, writer.max_new_tokens)
    rows = [Answered(sample.example, sample.finished) for sample in questions]
    baseline = BaselineMetrics.from_answered_rows(base, rows, writer.max_new_tokens)
    return replace(baseline, prompted_right=accuracy)
