"""The verdict: what the model learned, and what to change where it fell short."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from wean.data.fact_diff import STATUSES
from wean.errors import format_count
from wean.runs.scores import MIN_ROWS, gap_in_words
from wean.synthesis.answer_writer import AnswerWriter
from wean.teaching.plan import TeachPlan

type Result = Mapping[str, Any]


def format_verdict(plan: TeachPlan, result: Result, writer: AnswerWriter) -> str:
    """`result` is as in result.json, so the verdict quotes no text of the user's."""
    sentences = [*_describe_knowledge(result), *_describe_held_out_examples(plan, result)]
    sentences += _describe_written_samples(plan, result, writer)
    for name, suite in result["suites"].items():  # The two built-in ones have their own sentences.
        if name not in ("recall", "examples") and suite["score"] < plan.config.pass_accuracy:
            sentences.append(f"It fails the suite {name}, with {suite['score']:.0%}.")
    sentences += _explain_shortfall(plan, result)
    if plan.tables.unanswered_patterns and not (result["teacher"] or {}).get("kept"):
        cause = "An update has no teacher" if plan.inputs.diff else "No teacher's answer was usable"
        sentences.append(f"{cause}, so unanswered questions were not practised. Answer some.")
    return " ".join(sentences)


def _describe_knowledge(result: Result) -> Iterator[str]:
    exam = result["exam"]
    hints, known = exam["hints"], exam["known"]
    if not result["instructs"]:
        count = "all" if known == hints > 1 else f"{known:,} of" if known else "none of the"
        yield f"The model knows {count} {format_count(hints, 'hint')}."
    elif result["gap"]:
        verb = "replies" if known == hints else "does not yet reply"
        yield f"The model {verb} as the prompted one does."
    else:
        yield "No held-out question was answered, so the model has not been examined."
    if len(result["sources"]) > 1:
        parts = (f"{s['known']:,} of {s['hints']:,} in {s['name']}" for s in result["sources"])
        yield f"By source: {', '.join(parts)}."
    if update := exam.get("update"):
        parts = (
            f"{update[s]['known']:,} of {update[s]['hints']:,} {s}"
            for s in STATUSES
            if update[s]["hints"]
        )
        yield f"That is {', '.join(parts)}."
        if update["removed"]:
            removed = format_count(update["removed"], "removed hint")
            yield f"It may still answer from the {removed}, which it was not untaught."


def _describe_held_out_examples(plan: TeachPlan, result: Result) -> Iterator[str]:
    if suite := result["suites"].get("examples"):
        score, metric = suite["score"], result["metric"]
        outcome = (
            f"gets {score:.0%} right"
            if metric == "exact_match"
            else f"scores {score:.2f} ({metric})"
        )
        examples = format_count(suite["count"], "held-out example")
        caveat = ", which is too few to tell" * (suite["count"] < MIN_ROWS)
        yield f"With no hint shown, it {outcome} on {examples}{caveat}."
        if count := result["exam"]["held_out_trained_on"]:
            yield f"Substitutions in other examples had made {count:,} of those prompts too."
    elif plan.tables.rule_patterns:
        yield (
            "Some examples state no value, and there are too few of them to tell whether it has "
            "learned to answer similar ones."
        )


def _describe_written_samples(
    plan: TeachPlan, result: Result, writer: AnswerWriter
) -> Iterator[str]:
    rows, options = result["rows"], plan.inputs.options
    if result["gap"]:
        yield gap_in_words(result["gap"])
    if plan.texts.instruction_hints and not (rows["user"] or rows["writer"]):
        yield "It follows the instructions only as far as the prompted model does."
    if not writer.is_trusted:
        if writer.accuracy is None:
            yield "Too few questions were written to judge their answers by."
        elif options.writer:
            yield f"About {writer.accuracy:.0%} of the writer's answers were right."
        yield (
            f"{rows['passage'] / max(sum(rows.values()), 1):.0%} of the samples were answered "
            "with the document's own sentence. For answers that go beyond quoting it, give a "
            "stronger --writer or --model."
        )
    if count := writer.unanswered_count:
        cause = ", perhaps for lack of --minutes" * bool(options.minutes)
        yield f"{format_count(count, 'question')} got no usable answer{cause}."
    if count := writer.uncovered_count:
        passages = format_count(count, "passage")
        yield f"No usable question was written on {passages}, so only built-in ones were used."


def _explain_shortfall(plan: TeachPlan, result: Result) -> Iterator[str]:
    suite, teacher = result["suites"].get("examples", {"count": 0}), result["teacher"] or {}
    has_rule_score = suite["count"] >= MIN_ROWS
    fails_rule = has_rule_score and suite["score"] < plan.config.pass_accuracy
    missed_kinds = {s["kind"] for s in result["sources"] if s["known"] < s["hints"]}
    ended_by, minutes = result["phases"][-1]["ended_by"], plan.inputs.options.minutes
    # Knowing every value says nothing of a rule or a text whose training was cut short.
    is_unproven = plan.text_steps or (plan.tables.rule_patterns and not has_rule_score)
    if ended_by in ("time", "steps") and (missed_kinds or fails_rule or is_unproven):
        if ended_by == "steps" or not minutes:
            yield f"It was still learning at the limit of {format_count(plan.max_steps, 'step')}."
            return
        factor = min(max(plan.expected_steps / max(result["steps"], 1), 2), 1000)
        yield (
            "The time ran out before it had finished learning. Teach again into a new --out, "
            f"with --minutes {math.ceil(minutes * factor)} or with no limit."
        )
        return
    if fails_rule and result["phases"][0]["ended_by"] == "time":
        yield "The teacher ran out of its share of --minutes, so give more."
    if fails_rule and teacher.get("reads") is False:
        yield (
            f"The teacher never learned to read its hints: it scored {teacher['with_hints']:.0%} "
            f"with them and {teacher['without_hints']:.0%} without. Check that the hints decide "
            "the answers, and then give more examples or a larger --model."
        )
    elif fails_rule and (teacher.get("with_hints") or 1) < plan.config.pass_accuracy:
        yield (
            f"Even with its hints the teacher scored {teacher['with_hints']:.0%}, so the rule "
            "takes more examples or a larger --model."
        )
    elif fails_rule:
        yield "That score had stopped rising. Give more examples, or a larger --model."
    if missed_kinds & {"table", "faq"} and ended_by == "plateau":
        yield (
            "It had stopped improving, so this model could not learn every value. Shorten the "
            "values, or try a larger --model."
        )
    elif missed_kinds - {"instructions"}:
        yield "Give examples whose answers state what it missed, or try a larger --model."
