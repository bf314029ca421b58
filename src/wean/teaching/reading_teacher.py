"""Judging the model that has learned to read a table's hints, and taking answers from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from wean.data.example import Example, sample_evenly
from wean.data.split import get_prompt
from wean.evaluation.suites import SuiteEvaluator, get_mean_score
from wean.runs.scores import MIN_ROWS
from wean.synthesis.example_generators import group_positions
from wean.synthesis.patterns import Pattern, find_patterns
from wean.synthesis.sample import EvaluationSuite, Sample
from wean.synthesis.table_data import TableData
from wean.teaching.plan import TeachPlan
from wean.teaching.schedule import READ


@dataclass
class TeacherMetrics:
    """With no held-out example to judge it on, a teacher has no scores, and is not trusted."""

    with_hints: float | None = None
    without_hints: float | None = None
    reads: bool | None = None
    matched: bool = False
    """Whether the student matches its hidden states."""
    trusted: bool = False
    """Whether answers that state no value are taken from it."""
    values_decide: bool | None = None
    """Whether keys with equal values get equal answers from it, where the examples cannot tell."""
    asked: int = 0
    kept: int = 0


def evaluate_teacher(plan: TeachPlan, evaluator: SuiteEvaluator) -> TeacherMetrics:
    if not plan.reads_examples:
        return TeacherMetrics()
    config, tables, suites = plan.config, plan.tables, plan.list_suites(READ)
    hinted, bare = (
        evaluator.evaluate_suites(suites, "validation", with_hints=with_hints)["examples"]
        for with_hints in (True, False)
    )
    hinted_score, bare_score = get_mean_score(hinted), get_mean_score(bare)
    reads = plan.is_above_chance(hinted_score) and hinted_score - bare_score >= config.min_hint_gain
    is_matched = reads and tables.invariances.combines_lookups
    is_accurate = hinted_score >= config.trusted_teacher_accuracy and len(hinted) >= MIN_ROWS
    metrics = TeacherMetrics(hinted_score, bare_score, reads, is_matched, reads and is_accurate)
    if reads and tables.invariances.depends_on_values_only is None:
        metrics.values_decide = _test_substitutions(plan, evaluator)
    return metrics


def _test_substitutions(plan: TeachPlan, evaluator: SuiteEvaluator) -> bool:
    """Return whether the teacher answers its examples as well with other keys of equal values."""
    tables, rng = plan.tables, Random(f"{plan.settings.seed}/substitutions")
    patterns = sample_evenly(tables.rule_patterns, plan.config.substitutions_tested)
    tables.invariances = replace(tables.invariances, depends_on_values_only=True)
    pairs = [(pattern.example, tables.vary_pattern(pattern, rng).example) for pattern in patterns]
    pairs = [pair for pair in pairs if pair[0].own_hints != pair[1].own_hints]
    if len(pairs) < MIN_ROWS:
        return False
    suites = [
        EvaluationSuite(name, [Sample(pair[n]) for pair in pairs], (), lambda sample, reply: None)
        for n, name in enumerate(("given", "substituted"))
    ]
    scores = evaluator.evaluate_suites(suites, "validation", with_hints=True)
    minimum = plan.config.min_retained_accuracy * get_mean_score(scores["given"])
    minimum = max(minimum, plan.config.trusted_teacher_accuracy)
    return get_mean_score(scores["substituted"]) >= minimum


def add_teacher_answers(
    plan: TeachPlan,
    metrics: TeacherMetrics,
    write_answers: Callable[[Sequence[Example]], Sequence[str | None]],
) -> None:
    """Give `plan.tables` the teacher's verdict on substitutions, and its usable answers."""
    tables, rng = plan.tables, Random(f"{plan.settings.seed}/teacher")
    if (values_only := metrics.values_decide) is not None:
        tables.invariances = replace(tables.invariances, depends_on_values_only=values_only)
    questions = [pattern.example for pattern in tables.unanswered_patterns]
    questions += _build_unreached_questions(tables, rng) if metrics.trusted else ()
    questions = [question.answered("") for question in questions if question.hints]
    asked = sample_evenly(questions, plan.config.max_teacher_answers)
    replies = zip(asked, write_answers(asked), strict=True)
    answered = [question.answered(reply) for question, reply in replies if reply and reply.strip()]

    def keep_values_only(pattern: Pattern) -> Example:
        """The table verifies a value, whoever wrote it. What else the answer says is unverified."""
        if not (pattern.is_lookup and len(pattern.entries) == 1):
            return pattern.example
        name = pattern.get_slot_text(min(s for s in pattern.slots if not s.column))
        turn = pattern.example.trained_turns[-1]
        return pattern.example.answered(
            tables.reword_answer(pattern, turn, pattern.entries[0], name) or pattern.example.answer
        )

    answered = list(map(keep_values_only, find_patterns(answered, tables.index)))
    known_answers = {pattern.example.answer for pattern in tables.rule_patterns}
    is_classification = 4 * len(known_answers) <= len(tables.rule_patterns)
    tables.teacher_patterns = [
        pattern
        for pattern in find_patterns(answered, tables.index)
        if pattern.is_lookup
        or (metrics.trusted and (not is_classification or pattern.example.answer in known_answers))
    ]
    metrics.asked, metrics.kept = len(asked), len(tables.teacher_patterns)


def _build_unreached_questions(tables: TableData, rng: Random) -> Iterator[Example]:
    patterns = [*tables.rule_patterns, *tables.unanswered_patterns]
    positions = group_positions(patterns, lambda pattern, index: pattern.entries[index].schema)
    for entry in tables.list_unreached_entries() * 2:
        pattern, index = rng.choice(positions[entry.schema])
        entries = [entry if n == index else original for n, original in enumerate(pattern.entries)]
        # In a chat with several answers, the earlier ones would no longer be true.
        if len(set(entries)) == len(entries) and len(pattern.example.trained_turns) == 1:
            example = tables.fill_pattern(pattern, entries, rng).example
            if get_prompt(example) not in tables.reserved_prompts:
                yield example
