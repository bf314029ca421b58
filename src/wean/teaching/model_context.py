"""The model that is taught, with its tokenizer and its ways of rendering an example."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import torch

from wean.data.example import Example, sample_evenly
from wean.encoding.renderer import ExampleRenderer
from wean.encoding.tokens import locating
from wean.errors import format_count
from wean.evaluation.gap import LONGEST_ANSWER
from wean.generation.local import LocalGenerator
from wean.models.encoding import Encoding
from wean.models.load import (
    choose_device,
    choose_dtype,
    is_quantised,
    load_config,
    load_to_train,
    position_limit,
    require_text,
    unwrap,
)
from wean.packing.batcher import Batcher
from wean.packing.precision import gains_from_bfloat16, has_bfloat16
from wean.runs.directory import Run, checkpoint_dir, find_model, last_whole_step
from wean.runs.private import read_trainer_state
from wean.synthesis.prompts import build_conversation
from wean.teaching.plan import TeachPlan
from wean.training.run import model_to_train
from wean.training.signals import SaveOnSignal

# A step with its share of validation and of reference sequences, in passes without a gradient.
_PASSES_PER_STEP = 4
# Writing, recording and the exam, as a multiple of the steps on written samples.
_TEXT_OVERHEAD = 1.8


@dataclass(frozen=True)
class ModelContext:
    encoding: Encoding
    inline_model: LocalGenerator
    """It shows a table's hints beside their keys, and its tokens know their origins."""
    prompted_model: LocalGenerator
    """The same model. It shows hints as a system prompt."""
    device: str
    dtype: torch.dtype
    export_model: Callable[..., None] | None
    has_new_adapter: bool
    signals: SaveOnSignal

    def disable_new_adapter(self) -> AbstractContextManager[object]:
        """A new adapter changes nothing yet, and the model is faster without it."""
        model: Any = self.inline_model.model
        return model.disable_adapter() if self.has_new_adapter else nullcontext()

    @property
    def unlimited_model(self) -> LocalGenerator:
        """For wean's own prompts, to which --max-length does not apply."""
        generator = self.prompted_model
        limit = position_limit(unwrap(generator.model).config)
        return replace(generator, renderer=replace(generator.renderer, max_length=limit))


@contextmanager
def open_model(plan: TeachPlan, run: Run | None) -> Iterator[ModelContext]:
    """Check that every example fits, and then load the model. With no `run`, it gets no adapter."""
    inputs, settings, loaded = plan.inputs, plan.settings, plan.inputs.loaded
    examples = plan.list_longest_examples()
    examples += [replace(example, rulebook=()) for example in inputs.eval_examples]

    def load_renderer(
        placement: str, checked: Sequence[Example]
    ) -> tuple[Encoding, ExampleRenderer]:
        placed = settings.model_copy(update={"placement": placement})
        encoding = Encoding.load(settings.model, placed, examples, None, loaded)
        return encoding, encoding.with_context(placed, checked)

    encoding, renderer = load_renderer("inline", examples)
    require_text(encoding.tokenizer, "teach")
    prompted_renderer = (
        load_renderer("system", [])[1] if plan.texts.needs_prompted_model else renderer
    )
    device, dtype = _choose_precision(plan, run)
    with SaveOnSignal() as signals, ExitStack() as stack:
        model, export_model = loaded and loaded.model, None
        has_new_adapter = bool(run) and not hasattr(model, "peft_config")
        if run:
            prepared = model_to_train(settings, dtype, loaded, run, encoding.controls(examples))
            model, export_model = stack.enter_context(prepared)
        elif not loaded:
            model = load_to_train(settings, dtype)
        assert model is not None
        if (run or not loaded) and not (is_quantised(model) or hasattr(model, "hf_device_map")):
            model.to(device)
        renderer = replace(renderer, encoder=locating(renderer.encoder))
        generator = LocalGenerator(model, Batcher(model, settings.packing), renderer)
        prompted = replace(generator, renderer=prompted_renderer)
        yield ModelContext(
            encoding, generator, prompted, device, dtype, export_model, has_new_adapter, signals
        )


def _choose_precision(plan: TeachPlan, run: Run | None) -> tuple[str, torch.dtype]:
    settings = plan.settings
    device = choose_device(settings.device)
    if (settings.dtype, device) == ("auto", "cpu") and not plan.inputs.loaded and has_bfloat16():
        if run and (step := last_whole_step(run)):  # A second timing might come out otherwise.
            uses_bfloat16 = read_trainer_state(checkpoint_dir(run, step))["bfloat16"]
        else:
            config = load_config(find_model(settings.model)[0], settings.trust_remote_code)
            uses_bfloat16 = gains_from_bfloat16(config.get_text_config().hidden_size)
        if uses_bfloat16:
            return device, torch.bfloat16
    return device, choose_dtype(settings.dtype, device)


def estimate_duration(plan: TeachPlan, context: ModelContext) -> str:
    """Time a batch of each kind, and return a sentence on how long the run will take."""
    generator, batch_size = context.unlimited_model, plan.config.batch_size

    def time_batch(examples: Sequence[Example]) -> float:
        rows = [generator.tokens(e, with_hints=False) for e in islice(cycle(examples), batch_size)]
        for _ in range(2):  # The first pass initialises the kernels.
            start_time = time.monotonic()
            generator.likelihoods(rows)
        return time.monotonic() - start_time

    seconds = 0.0
    if plan.lookup_steps:
        seconds += plan.lookup_steps * time_batch(list(plan.draw_preview_examples(batch_size)))
    if plan.text_steps:
        answers = [passage.text for passage in sample_evenly(plan.texts.fact_passages, batch_size)]
        if plan.texts.general_prompt_count or not answers:
            answers += ["a " * (plan.settings.max_new_tokens or LONGEST_ANSWER)] * (
                len(answers) // 2 + 1
            )
        question = build_conversation("What does it say about this?", source="a question")
        batch_seconds = time_batch(list(map(question.answered, answers)))
        seconds += _TEXT_OVERHEAD * plan.text_steps * batch_seconds
    fraction = plan.expected_steps / (plan.lookup_steps + plan.text_steps)
    minutes = math.ceil(fraction * _PASSES_PER_STEP * seconds / 60)
    line = f"This should take about {format_count(minutes, 'minute')}"
    line += ", give or take half." if minutes > 1 else "."
    if (limit := plan.inputs.options.minutes) and limit < minutes:
        line += f" --minutes {limit:g} will probably cut it short."
    return line
