"""`report.html`: one file that opens offline, made from a folder's own files alone."""

import math
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wean.runs.atomic import write_text
from wean.runs.comparison import Comparison, caption, comparison_table
from wean.runs.directory import EXAM, Run, get_command, parse_record
from wean.runs.plots import plot_comparison, plot_run
from wean.runs.scores import (
    LEGEND,
    MIN_ROWS,
    ORACLE_NOTE,
    forgetting_in_words,
    get_stage_scores,
    helped,
    rows_scored,
    score_table,
    taught_score,
)
from wean.settings import TeachSettings

MAX_HINTS_LISTED = 500
_FILES_OF_TEACH = ("knowledge", "data", "eval_data")


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("wean.runs"), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template(template).render(**values)


def write_report(
    run: Run,
    result: Mapping[str, Any] | None = None,
    quotes: Mapping[str, tuple[str, int]] | None = None,
    exam_details: Mapping[str, Any] | None = None,
) -> Path:
    """A run that has not finished gets a report of its steps so far.

    `quotes` give the text of each hint by its place, with the training rows that need it.
    `exam_details` are the questions and replies of a taught run of format 1, for its one report.
    A run of format 2 has its own, and gets a second report in its private directory.
    """
    config, records = run.config, run.metrics
    result = result or (run.result if run.finished else None)
    taught = get_command(run) == "teach"
    is_scored = taught and result and (result["after"] or result.get("eval_gap"))
    stages = get_stage_scores(result) if result else {}
    hints = _hint_lines(result.get("hints", []) if result else [], quotes)
    # `teach` stores all of `train`'s settings, though its schedule overrules many.
    used = (*_FILES_OF_TEACH, *TeachSettings.model_fields) if taught else config
    render_page = partial(
        render,
        "taught.html" if taught else "page.html",
        ask_command=shlex.join(["wean", "ask", str(run.path)]),
        scored=taught_score(result) if result and is_scored else None,
        forgetting_in_words=forgetting_in_words,
        name=run.path.resolve().name,
        config=config,
        result=result,
        hints=hints[:MAX_HINTS_LISTED],
        hints_left_out=max(len(hints) - MAX_HINTS_LISTED, 0),
        quoted=quotes is not None,
        checks=[
            record["hint_use"] | {"step": record["step"]}
            for record in records
            if "hint_use" in record
        ],
        scores=score_table(stages) if stages else None,
        legend=LEGEND,
        min_rows=MIN_ROWS,
        helped=helped,
        rows_scored=rows_scored,
        oracle_note=ORACLE_NOTE,
        plots=plot_run(records, result["metric"] if result else "exact_match") if records else None,
        settings={name: config[name] for name in used if config.get(name) not in (None, [])},
    )
    write_text(run.report_file, render_page(details=exam_details))
    if not (result and (file := run.private_dir / EXAM).exists()):
        return run.report_file
    details = parse_record(file.read_text(encoding="utf-8"), file)
    write_text(run.private_report_file, render_page(details=details))
    return run.private_report_file


def _hint_lines(
    table: Sequence[dict[str, Any]], quotes: Mapping[str, tuple[str, int]] | None
) -> list[dict[str, Any]]:
    """Those that no row needs come first, and then the worst learned."""
    if quotes is not None:
        by_location = {line["hint"]: line for line in table}
        unscored = {"held_out_rows": 0, "score": None}
        table = [
            by_location.get(location, unscored) | {"hint": text, "training_rows": rows}
            for location, (text, rows) in quotes.items()
        ]

    def urgency(line: Mapping[str, Any]) -> tuple[bool, float, int]:
        score = math.inf if line["score"] is None else line["score"]
        return line["training_rows"] > 0, score, line["training_rows"]

    return sorted(table, key=urgency)


def write_comparison(comparison: Comparison) -> Path:
    result = comparison.result
    write_text(comparison.plot_file, plot := plot_comparison(result["points"], result["metric"]))
    page = render(
        "comparison.html",
        name=comparison.path.resolve().name,
        result=result,
        caption=caption(result),
        table=comparison_table(result),
        plot=plot,
        oracle_note=ORACLE_NOTE,
    )
    write_text(comparison.report_file, page)
    return comparison.report_file
