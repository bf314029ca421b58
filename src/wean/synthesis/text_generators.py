"""Generators whose samples a model writes before training, from documents and instructions."""

import logging
from collections.abc import Sequence
from functools import cached_property
from random import Random
from textwrap import shorten

from wean.data.completion import Completion, GenerationRequest
from wean.data.example import Example
from wean.data.passages import Passage
from wean.data.split import get_prompt
from wean.errors import format_count, format_list
from wean.runs.scores import MIN_ROWS
from wean.synthesis.answer_writer import AnswerWriter
from wean.synthesis.general_prompts import draw_general_prompts
from wean.synthesis.generator import SampleGenerator, SynthesisInputs
from wean.synthesis.passage_prompts import (
    QUESTION_STYLES,
    build_cue_questions,
    build_question_request,
    extract_question,
)
from wean.synthesis.prompts import get_question
from wean.synthesis.sample import EvaluationSuite, Sample, Split
from wean.synthesis.templates import PASSAGE_CUES

logger = logging.getLogger(__name__)


class WrittenGenerator(SampleGenerator[Sample]):
    """A generator whose items are finished samples. It has none until `prepare_items` has run."""

    def __init__(self, inputs: SynthesisInputs) -> None:
        super().__init__(inputs)
        self.training_samples: list[Sample] = []
        self.held_out_samples: list[Sample] = []
        """The gap is measured on these."""

    def list_items(self) -> list[Sample]:
        return self.training_samples

    def build_sample(self, item: Sample, rng: Random) -> Sample:
        return item

    def _build_new_question(self, question: str, writer: AnswerWriter) -> Example | None:
        """Return None for a question that an example or another generator already has."""
        example = self.inputs.prompts.build_question(question)
        if (prompt := get_prompt(example)) in writer.seen_prompts:
            return None
        writer.seen_prompts.add(prompt)
        return example


class PassageGenerator(WrittenGenerator):
    """Questions on each passage: model-written ones, and built-in ones made of its own words."""

    def prepare_items(self, writer: AnswerWriter) -> None:
        self._writer, self._rng = writer, Random(f"{self.inputs.seed}/questions")
        test_count, round_count = (
            self.config.test_questions_per_passage,
            self.config.question_rounds,
        )
        target_count = self.texts.questions_per_passage + test_count
        samples_by_passage: dict[Passage, list[Sample]] = {p: [] for p in self.texts.fact_passages}
        for round_index in range(round_count):
            # The first round is short, so that every passage has a turn before the time is up.
            limit = target_count if round_index else len(QUESTION_STYLES)
            counts = {p: min(target_count - len(s), limit) for p, s in samples_by_passage.items()}
            if not (total := sum(max(count, 0) for count in counts.values())):
                break
            questions = format_count(total, "question")
            logger.info(f"Writing {questions}, in round {round_index + 1} of {round_count}.")
            pairs = self._write_questions(counts, round_index)
            for sample in self._answer_questions(pairs, measures_accuracy=not round_index):
                assert sample.passage is not None
                samples_by_passage[sample.passage].append(sample)
        for passage, samples in samples_by_passage.items():
            self._rng.shuffle(samples)
            held_out_count = min(len(samples) // 3, test_count)
            self.held_out_samples += [
                *samples[:held_out_count],
                *self._quote_passage(passage, "test"),
            ]
            self.training_samples += [
                *samples[held_out_count:],
                *self._quote_passage(passage, "train"),
            ]
            writer.uncovered_count += not samples
        for samples in (self.training_samples, self.held_out_samples):
            samples[:] = filter(writer.can_encode, samples)

    def _quote_passage(self, passage: Passage, split: Split) -> list[Sample]:
        cues = build_cue_questions(passage, self.texts.passages, PASSAGE_CUES[split], self._rng)
        examples = map(self.inputs.prompts.build_question, cues)
        return [self._writer.quote_passage(example, passage) for example in examples]

    def _write_questions(
        self, counts: dict[Passage, int], seed: int
    ) -> list[tuple[Example, Passage]]:
        """Write `counts[passage]` new questions on each passage, in each style in turn."""
        pairs, writer, style_count = [], self._writer, len(QUESTION_STYLES)
        max_tokens, temperature = self.config.max_question_tokens, self.config.question_temperature
        for style_index, style in enumerate(QUESTION_STYLES):
            offset = (style_index - seed) % style_count
            passages = [p for p, count in counts.items() for _ in range(offset, count, style_count)]
            prompts = [build_question_request(p, style, Random(seed)) for p in passages]
            request = GenerationRequest(prompts, max_tokens, temperature, seed)
            for passage, completion in zip(passages, writer.generate_texts(request), strict=True):
                question = extract_question(completion.text)
                if question and (example := self._build_new_question(question, writer)):
                    pairs.append((writer.attach_context(example, passage), passage))
        # Neighbours are shown the same part of a long document, which is then read once.
        return sorted(pairs, key=lambda pair: (pair[1].hint.position, get_question(pair[0])))

    def _answer_questions(
        self, pairs: Sequence[tuple[Example, Passage]], *, measures_accuracy: bool
    ) -> list[Sample]:
        writer, passages = self._writer, self.texts.passages
        on_topic = [(e, p) for e, p in pairs if passages.is_about(get_question(e), p)]
        answers: dict[Example, Completion] = {}
        if measures_accuracy:
            count = min(len(on_topic), self.config.answers_measured)
            answers = writer.measure_accuracy(self._rng.sample(on_topic, count))
        # Only a trusted author's answer can show that a question in other words is on its passage.
        usable = pairs if writer.is_trusted else on_topic
        answers |= writer.write_answers([e for e, _ in usable if e not in answers])
        samples = (writer.verify_answer(e, answers[e], passage) for e, passage in usable)
        return [sample for sample in samples if sample]

    def build_suites(self) -> list[EvaluationSuite]:
        return [EvaluationSuite("recall", (), self.held_out_samples, _grade_passage)]

    def build_longest_examples(self) -> list[Example]:
        question = self.inputs.prompts.build_question("What does it say about this?")
        return [question.answered(passage.text) for passage in self.texts.fact_passages]

    def describe_plan(self) -> list[str]:
        if not (count := len(self.texts.fact_passages)):
            return []
        return [
            f"Write: ask and answer {self.texts.questions_per_passage} questions on each of "
            f"{format_count(count, 'passage')}. The answers are checked."
        ]


def _grade_passage(sample: Sample, reply: str) -> float:
    assert sample.passage is not None
    return float(sample.passage.is_stated_in(reply, get_question(sample.example)))


class TextExampleGenerator(WrittenGenerator):
    """The user's examples that name no key. The author answers those that have no answer."""

    def prepare_items(self, writer: AnswerWriter) -> None:
        self._writer = writer
        self._held_out, self._training = map(list, self._list_examples(writer))
        questions = [e for e in (*self._held_out, *self._training) if not e.is_answered]
        if questions:
            logger.info(f"Answering {format_count(len(questions), 'question')}.")
        self._answers = writer.write_answers(questions)

    def verify_items(self) -> None:
        """Runs after every `prepare_items`, since those show whether the author can be trusted."""
        for examples, samples in (
            (self._training, self.training_samples),
            (self._held_out, self.held_out_samples),
        ):
            verified = filter(None, map(self._verify_answer, examples))
            samples += filter(self._writer.can_encode, verified)
            self._writer.unanswered_count += len(examples) - len(samples)

    def _list_examples(self, writer: AnswerWriter) -> tuple[Sequence[Example], Sequence[Example]]:
        """Return the held-out and the training examples, with their context."""
        held_out, training = (
            [writer.attach_context(example, None) for example in examples]
            for examples in (self.texts.held_out_examples, self.texts.training_examples)
        )
        return held_out, training

    @cached_property
    def _fact_passages(self) -> set[Passage]:
        return set(self.texts.fact_passages)

    def _verify_answer(self, example: Example) -> Sample | None:
        if (answer := self._answers.get(example)) is None:
            return Sample(example, author="user")
        writer, passages, question = self._writer, self.texts.passages, get_question(example)
        for passage in passages.find_nearest(question)[:1]:
            is_about = passages.is_about(question, passage)
            if passage.hint.value:  # Only an FAQ's own answer is known to be true.
                return writer.quote_passage(example, passage) if is_about else None
            # Under instructions, a question may share a word with a fact and be on something else.
            is_on_topic = is_about or not self.texts.instruction_hints
            if is_on_topic and passage in self._fact_passages and not writer.is_trusted:
                return writer.verify_answer(example, answer, passage)
        return writer.build_sample(example, answer) if answer.text.strip() else None

    def describe_plan(self) -> list[str]:
        examples, lines = self.texts.training_examples, []
        if count := sum(example.is_answered for example in examples):
            lines.append(f"Practice: {format_count(count, 'example')}, with the answers as given.")
        if count := sum(not example.is_answered for example in examples):
            lines.append(f"Write: answers to {format_count(count, 'question')} of yours.")
        return lines


class InstructionGenerator(TextExampleGenerator):
    """Built-in prompts on many subjects, which the author answers under the instructions."""

    def _list_examples(self, writer: AnswerWriter) -> tuple[Sequence[Example], Sequence[Example]]:
        if not self.texts.instruction_hints:
            return [], []
        prompts = draw_general_prompts(self.texts.general_prompt_count, self.inputs.seed)
        questions = (self._build_new_question(prompt, writer) for prompt in prompts)
        examples = [writer.attach_instructions(example) for example in questions if example]
        held_out_count = max(2 * MIN_ROWS - len(self.texts.held_out_examples), 0)
        return examples[:held_out_count], examples[held_out_count:]

    def _verify_answer(self, example: Example) -> Sample | None:
        answer = self._answers[example]
        return self._writer.build_sample(example, answer) if answer.text.strip() else None

    def describe_plan(self) -> list[str]:
        positions, lines = {hint.position for hint in self.texts.instruction_hints}, []
        directives = [
            repr(shorten(passage.text, 40))
            for passage in self.texts.passages
            if passage.hint.position in positions and passage not in self._fact_passages
        ]
        if directives:
            lines.append(f"To be followed, and not asked about: {format_list(directives, 3)}.")
        if count := self.texts.general_prompt_count:
            lines.append(f"Write: replies to {count:,} built-in questions on many subjects.")
        return lines
