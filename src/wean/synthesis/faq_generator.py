"""The generator of an FAQ's questions."""

from dataclasses import replace
from functools import cached_property
from random import Random

from wean.data.facts import Fact, get_fact_id
from wean.data.keys import fold
from wean.data.split import get_prompt
from wean.synthesis.generator import SampleGenerator
from wean.synthesis.sample import EvaluationSuite, Sample
from wean.synthesis.templates import FAQ_QUESTIONS


class FaqGenerator(SampleGenerator[Fact]):
    """Asks each question as it is, as it might be typed, and among a few other words."""

    description = "an FAQ's questions"
    requires_mastery = True

    def list_items(self) -> list[Fact]:
        return self.inputs.facts.get_facts("faq")

    def build_sample(self, item: Fact, rng: Random) -> Sample:
        sample = self._build_question(item, rng.choice(FAQ_QUESTIONS["train"]), rng)
        user_answer = self._user_answer_by_prompt.get(get_prompt(sample.example))
        return (
            replace(sample, example=sample.example.answered(user_answer)) if user_answer else sample
        )

    @cached_property
    def _user_answer_by_prompt(self) -> dict[str, str]:
        """A user's answer overrides the FAQ's, so that no prompt is trained on two answers."""
        return {get_prompt(e): e.answer for e in self.texts.training_examples if e.is_answered}

    def _build_question(self, fact: Fact, template: str, rng: Random) -> Sample:
        question = rng.choice(fact.names)
        fields = {"question": question, "typed": question.lower().rstrip("?\uff1f\u061f. ")}
        example = self.inputs.prompts.build_example(template, fields, fact.value)
        return Sample(example, (get_fact_id(fact.hint),))

    def build_suites(self) -> list[EvaluationSuite]:
        config, rng = self.config, Random(f"{self.inputs.seed}/faq suites")
        facts, test_templates = self.list_items(), FAQ_QUESTIONS["test"]
        pairs = [(fact, template) for template in FAQ_QUESTIONS["validation"] for fact in facts]
        count = config.max_validation_samples  # If that covers every question, each is asked.
        pairs = pairs[:count] if len(facts) <= count else rng.sample(pairs, count)
        validation = [self._build_question(fact, template, rng) for fact, template in pairs]
        test = [
            self._build_question(fact, template, rng)
            for fact in facts
            for template in test_templates[: config.test_samples_per_fact]
        ]
        return [EvaluationSuite("recall", validation, test, _grade_answer)]


def _grade_answer(sample: Sample, reply: str) -> float:
    """The reply must be the FAQ's answer, apart from case and spacing."""
    return float(fold(reply).split() == fold(sample.example.answer).split())
