"""The exam of a trained model, and the contents of result.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from wean.data.example import Example, sample_evenly
from wean.evaluation.metrics import Answer, build_metrics, main_metric
from wean.evaluation.suites import SampleScore, SuiteScores, find_known_facts, get_mean_score
from wean.runs.private import ExamDetails
from wean.synthesis.entries import get_fact_ids
from wean.synthesis.patterns import find_patterns
from wean.synthesis.sample import Sample
from wean.teaching.model_context import ModelContext
from wean.teaching.preparation import PromptedTargets, WrittenSamples
from wean.teaching.trainer import TeachTrainer

_ANSWERS_SHOWN, _FAILURES_KEPT = 4, 200
_AUTHORS = ("user", "writer", "teacher", "passage")


def run_exam(
    trainer: TeachTrainer, context: ModelContext, written: WrittenSamples, prompted: PromptedTargets
) -> tuple[dict[str, Any], ExamDetails]:
    """Return the counts and scores, which hold no text of the user's, and the replies, which do."""
    plan, taught = trainer.plan, context.prompted_model
    facts, diff, baseline = plan.inputs.facts, plan.inputs.diff, prompted.held_out_baseline
    scores = trainer.suite_evaluator.evaluate_suites(plan.list_suites(), "test")
    gap = baseline and baseline.gap(taught)
    is_known = find_known_facts(scores.get("recall", ()))
    follows_instructions = bool(gap and (gap["closed"] or 0) >= plan.config.instruction_gap_closed)
    for fact_id in get_fact_ids(plan.texts.instruction_hints):
        is_known.setdefault(fact_id, follows_instructions)
    unknown_ids = {fact_id for fact_id in range(len(facts)) if not is_known.get(fact_id)}

    def count_known(source_name: str | None) -> dict[str, Any]:
        fact_ids = facts.get_fact_ids(source_name) if source_name else range(len(facts))
        counts = {"hints": len(fact_ids), "known": len(set(fact_ids) - unknown_ids)}
        return counts | ({"update": diff.count_changes(unknown_ids, source_name)} if diff else {})

    held_out = scores.get("examples", ())
    result = {
        "exam": {
            **count_known(None),
            "unknown": [fact_id + 1 for fact_id in sorted(unknown_ids)],
            "held_out": get_mean_score(held_out) if held_out else None,
            "held_out_trained_on": sum(
                bool(trainer.was_trained_on(s.sample.example)) for s in held_out
            ),
        },
        "sources": [{"name": s.name, "kind": s.kind, **count_known(s.name)} for s in facts.sources],
        "suites": {n: {"score": get_mean_score(s), "count": len(s)} for n, s in scores.items()},
        "gap": gap,
        "eval_gap": prompted.eval_baseline and prompted.eval_baseline.gap(taught),
        "instructs": not (plan.lookup_steps or plan.texts.fact_passages),
        "rows": {author: sum(s.author == author for s in written.training) for author in _AUTHORS},
        "parts": written.part_count,
        "teacher": trainer.teacher_metrics and asdict(trainer.teacher_metrics),
        "metric": main_metric(plan.settings.metric) if plan.lookup_steps else "gap",
        **_score_eval_examples(trainer),
        **_summarize_training(trainer),
    }
    failures = [
        {"suite": name, **score.to_record()}
        for name, suite_scores in scores.items()
        for score in sample_evenly([s for s in suite_scores if s.score < 1], _FAILURES_KEPT)
    ]
    answers = [score.to_record() for score in _choose_answers(scores, unknown_ids)]
    answers += baseline.side_by_side(taught) if baseline else []
    return result, ExamDetails(list(map(facts.format_fact, sorted(unknown_ids))), answers, failures)


def _choose_answers(scores: SuiteScores, unknown_ids: set[int]) -> list[SampleScore]:
    """Return a few replies on tables and FAQs. If any fact is unknown, one of them is wrong."""
    recall = [score for score in scores.get("recall", ()) if not score.sample.passage]
    correct = [score for score in recall if score.score >= 1]
    wrong = [s for s in recall if s.score < 1 and not unknown_ids.isdisjoint(s.sample.fact_ids)]
    chosen = [
        *scores.get("examples", ())[: _ANSWERS_SHOWN // 2],
        *wrong[: 1 if correct else _ANSWERS_SHOWN],
    ]
    return [*sample_evenly(correct, max(_ANSWERS_SHOWN - len(chosen), 1)), *chosen][:_ANSWERS_SHOWN]


def _score_eval_examples(trainer: TeachTrainer) -> dict[str, Any]:
    """Score the answered rows of --eval-data, if a source is a table or an FAQ."""
    plan = trainer.plan
    examples = [replace(e, rulebook=()) for e in plan.inputs.eval_examples if e.is_answered]
    if plan.texts.fact_passages:  # Free text is scored by the gap.
        examples = [example for example in examples if any(h.key for h in example.own_hints)]
    if not (examples and plan.lookup_steps):
        return {"after": None, "unpractised": None, "stating": None, "oracle": False}
    evaluation = trainer.evaluate_examples(examples)
    replies = [record["without_context"]["prediction"] for record in evaluation.predictions]
    # The right value may come in other words, so look-ups are also graded as in the exam.
    lookup_scores = [
        plan.tables.grade_values(Sample(p.example, get_fact_ids(p.get_stated_hints())), reply) or 0
        for p, reply in zip(find_patterns(examples, plan.tables.index), replies, strict=True)
        if p.is_lookup
    ]
    count = len(lookup_scores)
    return {
        "after": evaluation.scores,
        "unpractised": _score_untrained_examples(trainer, examples, evaluation.predictions),
        "stating": {"rows": count, "score": sum(lookup_scores) / count if count else None},
        "oracle": evaluation.oracle,
    }


def _score_untrained_examples(
    trainer: TeachTrainer, examples: Sequence[Example], predictions: Sequence[Mapping[str, Any]]
) -> dict[str, Any] | None:
    """A substitution may produce a prompt of --eval-data by chance, which inflates its score."""
    was_trained = list(map(trainer.was_trained_on, examples))
    if None in was_trained:
        return None
    answers = [
        Answer(record["without_context"]["prediction"], record["reference"], e.columns, e.where)
        for e, record, trained in zip(examples, predictions, was_trained, strict=True)
        if not trained
    ]
    metric = trainer.plan.settings.metric
    score = build_metrics(metric)[main_metric(metric)](answers) if answers else None
    return {"rows": len(answers), "score": score}


def _summarize_training(trainer: TeachTrainer) -> dict[str, Any]:
    plan = trainer.plan
    training = [
        *(pattern.example for pattern in plan.tables.patterns),
        *plan.texts.training_examples,
    ]
    held_out = [*(p.example for p in plan.tables.held_out_patterns), *plan.texts.held_out_examples]
    phase_keys = ("name", "start", "ends_at", "ended_by")
    return {
        "steps": trainer.state.global_step,
        "phases": [{key: getattr(p, key) for key in phase_keys} for p in trainer.schedule.phases],
        "before": None,
        "flops": trainer.state.total_flos,
        "data": {
            "training_rows": len(training),
            "held_out_rows": sorted(example.row for example in held_out),
            "follow_ups": any(sum(m["role"] == "user" for m in e.messages) > 1 for e in training),
        },
    }
