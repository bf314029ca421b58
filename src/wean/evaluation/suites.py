"""Scoring the model on evaluation suites, during training and in the exam."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal, NamedTuple

from wean.evaluation.evaluator import Evaluator
from wean.generation.local import LocalGenerator
from wean.synthesis.sample import EvaluationSuite, Sample
from wean.synthesis.table_data import TableData


class SampleScore(NamedTuple):
    sample: Sample
    reply: str
    score: float
    loss: float
    """For each token of the expected answer."""

    def to_record(self) -> dict[str, Any]:
        example = self.sample.example
        turns = reversed(example.messages[: example.trained_turns[-1]])
        question = next(turn["content"] for turn in turns if turn["role"] == "user")
        texts = {"question": question, "reply": self.reply, "expected": example.answer}
        return {**texts, "right": self.score >= 1}


type SuiteScores = Mapping[str, Sequence[SampleScore]]


def get_mean_score(scores: Sequence[SampleScore]) -> float:
    return fmean(score.score for score in scores)


@dataclass(frozen=True)
class SuiteEvaluator:
    evaluator: Evaluator
    generator: LocalGenerator
    tables: TableData

    def evaluate_suites(
        self,
        suites: Sequence[EvaluationSuite],
        split: Literal["validation", "test"],
        *,
        with_hints: bool = False,
    ) -> SuiteScores:
        """Return the greedy replies and their scores by suite name. An empty suite is left out."""
        scores: dict[str, list[SampleScore]] = defaultdict(list)
        model, batcher = self.generator.model, self.generator.batcher
        # The model may put the words of the longest example around any value.
        lookups = [pattern.example for pattern in self.tables.lookup_patterns]
        longest = sorted(lookups, key=lambda example: len(example.answer))[-1:]
        for suite in suites:
            if not (samples := suite.test_samples if split == "test" else suite.validation_samples):
                continue
            examples = [self.tables.shorten_hints(sample.example) for sample in samples]
            replies = self.evaluator.replies(
                model, batcher, examples, with_hints=with_hints, length_examples=longest
            )
            for sample, reply in zip(samples, replies, strict=True):
                score = suite.grade_reply(sample, reply.text)
                score = reply.score if score is None else score
                scores[suite.name].append(
                    SampleScore(sample, reply.text.strip(), score, reply.loss)
                )
        return dict(scores)


def find_known_facts(recall_scores: Sequence[SampleScore]) -> dict[int, bool]:
    """Return, for the id of each fact that was asked about, whether most replies were correct."""
    scores_by_fact: dict[int, list[SampleScore]] = defaultdict(list)
    for score in recall_scores:
        for fact_id in score.sample.fact_ids:
            scores_by_fact[fact_id].append(score)
    return {fact_id: get_mean_score(scores) > 0.5 for fact_id, scores in scores_by_fact.items()}
