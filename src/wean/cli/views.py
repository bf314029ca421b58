"""Results, as a person reads them."""

import shlex
from collections.abc import Mapping, Sequence

from rich.text import Text

from wean.api.preview import PreviewRow
from wean.cli.terminal import complain, printable, say, say_table
from wean.errors import format_list
from wean.runs.comparison import Comparison, caption, comparison_table
from wean.runs.directory import Run
from wean.runs.scores import (
    LEGEND,
    ORACLE_NOTE,
    Evaluation,
    forgetting_in_words,
    gap_in_words,
    get_stage_scores,
    rows_scored,
    score_table,
    taught_score,
)
from wean.training.stats import Stats
lazy from wean.api.audit import Audit
lazy from wean.api.teach import Taught

STYLES = {"prompt": "", "hint": "yellow", "target": "bold green underline"}
MAX_HINTS_LISTED = 20


def show_preview(rows: Sequence[PreviewRow]) -> None:
    say(Text.assemble("prompt, ", ("hint", STYLES["hint"]), ", ", ("loss", STYLES["target"])))
    for row in rows:
        say(Text(f"\n── row {row.row}, hints shown: {len(row.hints)}", style="dim"))
        say(Text.assemble(*((printable(text), STYLES[kind]) for kind, text in row.passages)))


def show_stats(stats: Stats) -> None:
    say(
        f"{stats.training_rows:,} training rows, {stats.held_out_rows:,} held out, "
        f"{stats.steps:,} steps. Training rows with no hint: {len(stats.rows_without_hints):,}.\n"
    )
    lengths = [[name.replace("_", " "), *row.values()] for name, row in stats.lengths.items()]
    say_table([[stats.unit, "min", "median", "max"], *lengths])
    if stats.unit != "tokens":
        say("Give --model to count tokens.")
    if stats.hints:
        say()
        uses = sorted(stats.hints, key=lambda use: (use.needed_by, use.times_shown))
        header = ["hint", "rows that need it", "times shown" + " (about)" * stats.estimated]
        lines = [[_shorten(use.text), use.needed_by, use.times_shown] for use in uses]
        say_table([header, *lines[:MAX_HINTS_LISTED]])
        if len(uses) > MAX_HINTS_LISTED:
            say(f"These are the least needed of {len(uses):,} hints. --json lists them all.")
    for warning in stats.warnings:
        say(f"\nWarning: {warning}")


def show_evaluation(evaluation: Evaluation) -> None:
    say(f"On {evaluation.without_context['rows']:,} rows:")
    say_table(score_table({"": evaluation.scores}))
    if evaluation.gap:
        say("\n" + gap_in_words(evaluation.gap, "row"))
        _show_side_by_side(evaluation.answers)


def _show_side_by_side(answers: Sequence[Mapping[str, str]]) -> None:
    for answer in answers:
        say(f"\n  > {_shorten(answer['question'], 200)}")
        for name in ("bare", "prompted", "taught"):
            say(f"  {name:<9} {_shorten(answer[name], 160)}")


def show_run(run: Run) -> None:
    result = run.result
    if stages := get_stage_scores(result):
        say(f"{rows_scored(len(result['data']['held_out_rows']))}:")
        say_table(score_table(stages))
        say(LEGEND + "\n")
    if retained := result.get("retain_loss"):
        say("Loss on unrelated text: {before:.3f} before, {after:.3f} after.\n".format(**retained))
    for finding in result.get("diagnosis", ()):
        say(finding["message"] + "\n")
    say(f"Model:  {run.model_dir}\nReport: {run.report_file}")
    if result["oracle"]:
        complain(ORACLE_NOTE)


def show_taught(run: Taught) -> None:
    say(Text(printable(run.verdict), style="bold"))
    result = run.result
    if run.unknown and not result.get("instructs"):
        names = [_shorten(name.removesuffix(".")) for name in run.unknown]
        say(f"Not known: {format_list(names, MAX_HINTS_LISTED)}.")
        if len(run.unknown) > MAX_HINTS_LISTED:
            say("--json lists them all.")
    replies = [answer for answer in run.answers if "reply" in answer]
    for answer in replies:
        say(f"\n  > {_shorten(answer['question'], 200)}\n  {_shorten(answer['reply'], 200)}")
        if not answer["right"]:
            say(Text(printable(f"  Expected: {_shorten(answer['expected'], 200)}"), style="red"))
    _show_side_by_side([answer for answer in run.answers if "taught" in answer])
    if result["after"] or result.get("eval_gap"):
        say("\n" + taught_score(result))
    if losses := result.get("forgetting"):
        say("\n" + forgetting_in_words(losses))
    asked = [answer["question"] for answer in run.answers[:1]]
    if asked and asked[0].startswith("-"):
        asked.insert(0, "--")
    if run.config["prompt_template"] and replies:  # A table's questions are within it.
        asked = ["--prompt-template", "{prompt}", *asked]
    if bits := run.config.get("quantize"):
        asked = ["--quantize", bits, *asked]
    say(f"\nNext:   {shlex.join(['wean', 'ask', str(run.path), *asked])}")
    report_file = run.private_report_file if run.private_report_file.exists() else run.report_file
    say(f"Model:  {run.model_dir}\nReport: {report_file}")


def show_beside_plain(run: Run, plain: Comparison) -> None:
    taught = run.result
    scores = {"teach": (taught["flops"], taught["after"]["without_context"][taught["metric"]])}
    for point in plain.result["points"]:
        scores["plain fine-tuning"] = point["flops"], point["score"]["mean"]
    say("\n" + caption(plain.result))
    lines = [
        [name, f"{flops / 1e12:.3g}", f"{score:.3f}"] for name, (flops, score) in scores.items()
    ]
    say_table([["", "TFLOPs", "without hints"], *lines])
    say("Both had the same examples, optimiser and learning rate, which was not searched.")


def show_audit(audit: Audit) -> None:
    def shown(share: float | None) -> str:
        return "-" if share is None else f"{share:.3f}"

    say(f"Shares of {len(audit.hints):,} hints:")
    totals = [
        [n.replace("_", " "), shown(audit.model[n]), shown(audit.base[n])] for n in audit.model
    ]
    say_table([["", "model", "base"], *totals])

    def risk(measures: dict[str, float]) -> tuple[float, float]:
        sampled = max(measures["sampling_alone"], measures["sampling_after_others"])
        return measures["recovered"], sampled

    lines: list[list[str]] = [["hint", "recovered", "by base", "sampled", "by base"]]
    for hint in sorted(audit.hints, key=lambda h: risk(h["model"]), reverse=True):
        greedy, sampled = zip(risk(hint["model"]), risk(hint["base"]), strict=True)
        text = _shorten(hint["text"], 32)
        lines.append([text, *("yes" if g else "no" for g in greedy), *map(shown, sampled)])
    say()
    say_table(lines[: MAX_HINTS_LISTED + 1])
    if len(audit.hints) > MAX_HINTS_LISTED:
        say("These are the likeliest to come out. --json lists them all.")
    say("\nA clean audit is evidence against verbatim recital, and no guarantee of privacy.")


def show_comparison(comparison: Comparison) -> None:
    result = comparison.result
    say(caption(result))
    say_table(comparison_table(result))
    say("\n" + "\n".join(result["verdict"]))
    say(f"\nReport: {comparison.report_file}")
    if result["oracle"]:
        complain(ORACLE_NOTE)


def _shorten(text: str, max_length: int = 44) -> str:
    line = " ".join(text.split())
    return line if len(line) <= max_length else line[: max_length - 1] + "…"
