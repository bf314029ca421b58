"""What a run will do, decided from its inputs alone and with no model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from wean.data.example import Example
from wean.data.passages import Passages
from wean.data.split import hold_out_examples
from wean.errors import WeanError, format_count
from wean.generation.remote import get_writer_host
from wean.settings import TrainSettings
from wean.synthesis.example_generators import RuleExampleGenerator
from wean.synthesis.generator import SampleGenerator, SynthesisInputs
from wean.synthesis.lookup_generators import LookupGenerator
from wean.synthesis.prompts import PromptBuilder
from wean.synthesis.sample import EvaluationSuite
from wean.synthesis.table_data import TableData
from wean.synthesis.templates import PASSAGE_CUES
from wean.synthesis.text_data import TextData, is_text_example
from wean.synthesis.text_generators import WrittenGenerator
from wean.teaching.config import TeachConfig
from wean.teaching.inputs import TeachInputs
from wean.teaching.sampler import Mixture, MixtureSampler
from wean.teaching.schedule import READ, WEAN

_PREVIEW_SAMPLES_PER_ITEM = 4
_KIND_LABELS = {"table": "a table", "faq": "an FAQ", "document": "a document"}


@dataclass(frozen=True)
class TeachPlan:
    inputs: TeachInputs
    config: TeachConfig
    tables: TableData
    texts: TextData
    mixture: Mixture
    suites: dict[SampleGenerator[Any], list[EvaluationSuite]]

    @property
    def generators(self) -> list[SampleGenerator[Any]]:
        return [generator for generator, _ in self.mixture]

    @property
    def written_generators(self) -> list[WrittenGenerator]:
        return [g for g in self.generators if isinstance(g, WrittenGenerator)]

    def list_suites(self, phase_name: str = WEAN) -> list[EvaluationSuite]:
        kind: Any = SampleGenerator
        if phase_name == READ:
            kind = RuleExampleGenerator if self.reads_examples else LookupGenerator
        return [s for g, suites in self.suites.items() if isinstance(g, kind) for s in suites]

    def build_sampler(self, phase_name: str) -> MixtureSampler:
        mixture, diff = self.mixture, self.inputs.diff
        if phase_name == READ:
            kind = RuleExampleGenerator if self.reads_examples else SampleGenerator
            mixture = [(g, w) for g, w in mixture if g.trains_reading and isinstance(g, kind)]
        seed = f"{self.inputs.settings.seed}/{phase_name}"
        return MixtureSampler(mixture, self.config, seed, diff.updated_fact_ids if diff else ())

    def is_fully_validated(self, generator: SampleGenerator[Any]) -> bool:
        """Return whether the generator's validation samples ask about every one of its items."""
        samples = (s for suite in self.suites[generator] for s in suite.validation_samples)
        return len({sample.fact_ids for sample in samples}) >= len(generator.list_items())

    @cached_property
    def reads_examples(self) -> bool:
        """Whether a teacher could help with answers that are no look-ups, and be judged on them."""
        tables, invariances = self.tables, self.tables.invariances
        if not (tables.held_out_rule_patterns and any(p.entries for p in tables.rule_patterns)):
            return False
        needs_answers = bool(tables.unanswered_patterns or tables.list_unreached_entries())
        is_undecided = invariances.depends_on_values_only is None
        return invariances.combines_lookups or is_undecided or needs_answers

    @property
    def has_reading_phase(self) -> bool:
        """A model that has been weaned no longer reads hints, and knows the rule already."""
        needs_teacher = self.reads_examples or bool(self.tables.unanswered_patterns)
        return needs_teacher and not self.inputs.diff

    def is_above_chance(self, score: float) -> bool:
        chance = self.tables.get_chance_accuracy()
        return score >= chance + self.config.above_chance_fraction * (1 - chance)

    def _get_rehearsal_factor(self, fact_ids: Sequence[int | None]) -> float:
        """Return the fraction of a first run's samples that these facts need in this one."""
        if not (diff := self.inputs.diff):
            return 1
        updated = len(diff.updated_fact_ids.intersection(fact_ids)) / max(len(set(fact_ids)), 1)
        return self.config.rehearsal_fraction + (1 - self.config.rehearsal_fraction) * updated

    @cached_property
    def lookup_steps(self) -> int:
        """An estimate for the tables and FAQs. Validation decides when they are learned."""
        config, tables, facts = self.config, self.tables, self.inputs.facts
        if not (keyed_facts := facts.get_facts("table", "faq")):
            return 0
        lookup_count, fixed_samples = (
            len(tables.lookups),
            config.batch_size * len(tables.rule_patterns),
        )
        samples = config.base_samples + config.samples_per_lookup * lookup_count
        samples += config.samples_per_faq_answer * len(facts.get_facts("faq"))
        if not tables.invariances.depends_on_values_only:  # Then each example is learned apart.
            samples += min(fixed_samples, config.max_fixed_example_samples)
        if self.has_reading_phase:
            samples += config.reading_samples + config.reading_samples_per_lookup * lookup_count
        factor = self._get_rehearsal_factor([fact.hint.position for fact in keyed_facts])
        return config.count_steps(factor * samples)

    @cached_property
    def text_steps(self) -> int:
        """The steps that the written samples take. No validation can decide that for free text."""
        config, texts = self.config, self.texts
        instruction_ids = [hint.position for hint in texts.instruction_hints]
        passage_ids = [passage.hint.position for passage in texts.fact_passages]
        prompt_count = len(texts.training_examples) + texts.general_prompt_count
        count = prompt_count * self._get_rehearsal_factor(instruction_ids)
        samples_per_passage = texts.questions_per_passage + len(PASSAGE_CUES["train"])
        count += samples_per_passage * len(passage_ids) * self._get_rehearsal_factor(passage_ids)
        if not count:
            return 0
        epochs = config.imitation_epochs if texts.is_imitation else config.text_epochs
        min_samples = 0 if self.lookup_steps else config.min_text_samples
        return config.count_steps(max(epochs * count, min_samples))

    @property
    def min_steps(self) -> int:
        """Of the weaning phase. Look-ups take about half of their steps before they are known."""
        return self.text_steps and self.text_steps + self.lookup_steps // 2

    @property
    def expected_steps(self) -> int:
        return min(self.lookup_steps + self.text_steps, self.max_steps)

    @property
    def max_steps(self) -> int:
        """With no --max-steps, no run that is still learning should come near this."""
        default = self.config.step_limit_factor * (self.lookup_steps + self.text_steps)
        return self.inputs.options.max_steps or default + len(self.tables.patterns)

    @cached_property
    def settings(self) -> TrainSettings:
        """The user's settings, with those that `config` and the sources decide."""
        config, inputs = self.config, self.inputs
        changes = config.to_train_settings() | {"steps": self.max_steps}
        changes["held_out"] = len(self.tables.held_out_patterns) + len(self.texts.held_out_examples)
        if inputs.diff or self.texts.is_imitation:
            changes["lr"] = config.low_learning_rate
        if inputs.facts.knowledge.shared_hints:
            changes["placement"] = "system"
        has_adapter = inputs.loaded and hasattr(inputs.loaded.model, "peft_config")
        if has_adapter or inputs.settings.lora_rank:
            del changes["lora_rank"]
        return inputs.settings.model_copy(update=changes)

    def draw_preview_examples(self, count: int | None = None) -> Iterator[Example]:
        """Draw as at the start of weaning: `count` samples, or else a few for each item."""
        sampler = self.build_sampler(WEAN)
        count = _PREVIEW_SAMPLES_PER_ITEM * len(sampler) if count is None else count
        for step in range(self.config.count_steps(count) if len(sampler) else 0):
            yield from (draw.sample.example for draw in sampler.sample_batch(step))

    def list_longest_examples(self) -> list[Example]:
        """Return examples as long as any that can come up, to check against the limit."""
        return [
            *(pattern.example for pattern in self.tables.patterns),
            *(replace(example, rulebook=()) for example in self.texts.examples),
            *(e for generator in self.generators for e in generator.build_longest_examples()),
            *(sample.example for suite in self.list_suites() for sample in suite.samples),
        ]


def build_plan(inputs: TeachInputs, config: TeachConfig) -> TeachPlan:
    facts, settings, max_count = inputs.facts, inputs.settings, config.max_held_out_examples
    passages = Passages(facts.knowledge.shared_hints)
    table_examples, text_examples = [], []
    for example in inputs.examples:
        if passages and is_text_example(example, passages):
            text_examples.append(example.with_open_question())
        else:
            table_examples.append(replace(example, rulebook=()))
    table_splits = hold_out_examples(table_examples, max_count, holds_out_questions=False)
    text_splits = hold_out_examples(text_examples, max_count, holds_out_questions=True)
    prompts = PromptBuilder(settings.prompt_template, inputs.examples)
    tables = TableData(facts, *table_splits, prompts)
    texts = TextData(facts, passages, *text_splits, config, has_writer=bool(inputs.options.writer))
    if inputs.options.writer and not texts.needs_prompted_model:
        raise WeanError("--writer is for a document or instructions, and no source is either.")

    shared = SynthesisInputs(facts, tables, texts, prompts, config, settings.seed)
    mixture = [(kind(shared), weight) for kind, weight in config.mixture.items()]
    suites = {generator: generator.build_suites() for generator, _ in mixture}
    plan = TeachPlan(inputs, config, tables, texts, mixture, suites)
    tables.reserve_prompts(s.example for suite in plan.list_suites() for s in suite.samples)
    return plan


def format_plan(plan: TeachPlan) -> list[str]:
    inputs, facts = plan.inputs, plan.inputs.facts
    lines = []
    for source in facts.sources:
        count = format_count(len(facts.get_fact_ids(source.name)), "hint")
        label = _KIND_LABELS.get(source.kind, "taken as instructions for every reply")
        notes = ["Kept from the earlier run."] if source.is_retained else source.notes
        lines.append(" ".join([f"{source.name}: {label}, with {count}.", *notes]))
    lines += inputs.diff.describe_changes() if inputs.diff else []
    if held_out_count := plan.settings.held_out:
        lines.append(f"Hold out {held_out_count:,} of {len(inputs.examples):,} examples.")
    if plan.texts.needs_prompted_model:
        writer = inputs.options.writer
        author = f"the writer {writer}" if writer else "the untaught model"
        lines.append(f"The author of written samples is {author}, with the text in its prompt.")
        if host := get_writer_host(writer):
            lines.append(f"The documents, instructions, FAQs and questions are sent to {host}.")
    lines += [line for generator in plan.generators for line in generator.describe_plan()]
    lines += _describe_phases(plan)
    return [*lines, "Exam: ask about every source, in unpractised wordings."]


def _describe_phases(plan: TeachPlan) -> Iterator[str]:
    tables, is_reading = plan.tables, plan.has_reading_phase
    if is_reading and (count := len(tables.unanswered_patterns)):
        yield f"Practice: {format_count(count, 'question')} that the teacher will answer."
    if count := len(tables.list_unreached_entries()):
        can_answer = is_reading and plan.reads_examples
        outcome = "the teacher may answer for them" if can_answer else "only the value is taught"
        yield f"No such example reaches {count:,} of the keys, so {outcome}."
    if is_reading:
        yield "Read: train with every hint shown, and keep that model as the teacher."
    is_matched = is_reading and plan.reads_examples and tables.invariances.combines_lookups
    action = "train the earlier adapter on all sources" if plan.inputs.diff else "train"
    ends = [f"for at least {plan.min_steps:,} steps"] if plan.min_steps else []
    ends += ["until unpractised questions stop improving"] if plan.lookup_steps else []
    matching = ", matching the teacher's hidden states" * is_matched
    yield f"Wean: {action} with no hint shown{matching}, {' and '.join(ends)}."
