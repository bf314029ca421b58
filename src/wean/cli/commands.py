"""The commands. Each parses its flags, makes one call, and prints."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import wean
from wean.api.ask import Respondent
from wean.api.report import write_again
from wean.api.teach import DryRun
from wean.cli import views
from wean.cli.flags import (
    AsJson,
    Base,
    Config,
    Data,
    EvalData,
    Knowledge,
    Model,
    ModelOption,
    OptionalData,
    Out,
    Resume,
    RetainData,
    file_option,
    with_flags,
)
from wean.cli.terminal import complain, printable, say, say_json, say_json_line
from wean.demo import DemoSettings, run_demo
from wean.errors import WeanError, format_list
from wean.exporting.settings import ExportSettings
from wean.runs.atomic import write_jsonl
from wean.runs.directory import require_spare
from wean.runs.environment import is_main_process
from wean.runs.scores import ORACLE_NOTE
from wean.setting_types import flag
from wean.settings import (
    AuditSettings,
    ChatSettings,
    CompareSettings,
    EvaluateSettings,
    PreviewSettings,
    TeachSettings,
    TrainSettings,
)

ROWS_ON_A_TERMINAL = 16
_SOURCES = "Tables, FAQs, text or Markdown documents, and directories of them."
_INSTRUCTIONS = TeachSettings.model_fields["instructions"].description or ""
_FROM = TeachSettings.model_fields["from_run"].description
_DRY_RUN = "Train nothing. Show the plan, and print practice rows as JSON Lines."

_QUESTION = "Without one, each line of input is a turn of a conversation."
_OF_ROWS = ("prompt_column", "completion_column", "context_column", "match_in")

TOO_MUCH_RECOVERED = 1


@with_flags(TeachSettings)
def teach(
    sources: Annotated[
        list[str] | None, typer.Argument(help=_SOURCES, metavar="SOURCE...", show_default=False)
    ] = None,
    model: ModelOption = None,
    out: Out = None,
    instructions: Annotated[str | None, file_option(_INSTRUCTIONS)] = None,
    examples: Annotated[
        str | None, file_option("Questions as users ask them, with answers or without.")
    ] = None,
    eval_data: Annotated[
        str | None, file_option("Rows to score at the end. They decide nothing.")
    ] = None,
    from_run: Annotated[
        str | None, typer.Option("--from", "--from-run", help=_FROM, metavar="RUN")
    ] = None,
    config: Config = None,
    resume: Resume = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help=_DRY_RUN)] = False,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    settings |= {"model": model, "out": out, "examples": examples, "eval_data": eval_data}
    settings |= {
        "instructions": instructions,
        "from_run": from_run,
        "config": config,
        "resume": resume,
    }
    if dry_run:
        _show_dry_run(wean.teach(sources or None, dry_run=True, **settings), as_json)
        return
    run = wean.teach(sources or None, **settings)
    if as_json:
        summary = {
            name: getattr(run, name)
            for name in ("verdict", "hints", "known", "unknown", "sources", "suites")
        }
        result = run.result
        summary |= {name: result.get(name) for name in ("gap", "forgetting")}
        summary |= {"update": result["exam"].get("update"), "answers": run.answers}
        say_json({**summary, "eval": result["after"] or result.get("eval_gap")})
    else:
        views.show_taught(run)


def _show_dry_run(found: DryRun, as_json: bool) -> None:
    if as_json:
        summary = {
            "verdict": "Nothing was trained.",
            "hints": found.hints,
            "known": 0,
            "unknown": [],
        }
        say_json({**summary, "plan": found.plan, "rows": found.rows})
        return
    shown = found.rows[:ROWS_ON_A_TERMINAL] if sys.stdout.isatty() else found.rows
    for row in shown:
        say_json_line(row)
    if len(shown) < len(found.rows):
        complain(f"For all {len(found.rows):,} rows, send the output to a .jsonl file.")


@with_flags(ChatSettings, without=(*_OF_ROWS, "packing", "distractors", "seed"))
def ask(
    model: Model,
    question: Annotated[
        str | None, typer.Argument(help=_QUESTION, metavar="QUESTION", show_default=False)
    ] = None,
    with_hints: Annotated[
        bool, typer.Option("--with-hints", help="Show the model the hints that a question needs.")
    ] = False,
    knowledge: Annotated[str | None, file_option("The hints. Default: the run's.")] = None,
    **settings: Any,
) -> None:
    respond = Respondent(model, with_hints, None, knowledge, settings)
    if question is None and not respond.knows_follow_ups:
        complain("This model was taught no follow-up questions, so each is put to it alone.")
    messages: list[dict[str, str]] = []
    for line in _lines() if question is None else [question]:
        asked = [*messages, {"role": "user", "content": line}]
        reply = respond(asked if messages else line)
        print(printable(reply), flush=True)
        if respond.holds_conversations:
            messages = [*asked, {"role": "assistant", "content": reply}]


def _lines() -> Iterator[str]:
    if interactive := sys.stdin.isatty():
        complain("Ask away. Ctrl-D ends the conversation.")
    while True:
        if interactive:
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


@with_flags(ExportSettings)
def export(
    run: Annotated[str, typer.Argument(help="The folder of a finished run.", metavar="RUN")],
    out: Annotated[
        str, typer.Option(help="A new folder, or for gguf also a .gguf file.", metavar="PATH")
    ],
    eval_data: Annotated[
        str | None,
        file_option("Rows on which to measure what half precision costs. Default: the run's own."),
    ] = None,
    **settings: Any,
) -> None:
    exported = wean.export(run, out, eval_data=eval_data, **settings)
    if exported.cost:
        say(str(exported.cost))
    say(f"Model:  {exported.path}")
    if exported.url:
        say(f"Hub:    {exported.url}")


@with_flags(DemoSettings)
def demo(**settings: Any) -> None:
    run, plain = run_demo(DemoSettings.parse(settings))
    views.show_taught(run)
    if plain:
        views.show_beside_plain(run, plain)


@with_flags(PreviewSettings)
def preview(
    data: OptionalData = None,
    knowledge: Knowledge = None,
    eval_data: EvalData = None,
    config: Config = None,
    as_json: AsJson = False,
    stats: Annotated[
        bool, typer.Option("--stats", help="Count lengths and hints over the whole run.")
    ] = False,
    **settings: Any,
) -> None:
    settings |= {"knowledge": knowledge, "eval_data": eval_data, "config": config}
    if stats:
        if idle := [flag(name) for name in ("progress", "rows") if settings.pop(name) is not None]:
            complain(
                f"Warning: --stats counts the whole run, and does not use {format_list(idle)}."
            )
        found = wean.stats(data, **settings)
        say_json(asdict(found)) if as_json else views.show_stats(found)
    elif as_json:
        for row in wean.preview(data, **settings):
            say_json({name: getattr(row, name) for name in ("row", "hints", "prompt", "target")})
    else:
        views.show_preview(wean.preview(data, **settings))


@with_flags(TrainSettings)
def train(
    data: OptionalData = None,
    model: ModelOption = None,
    out: Out = None,
    knowledge: Knowledge = None,
    eval_data: EvalData = None,
    retain_data: RetainData = None,
    config: Config = None,
    resume: Resume = False,
    **settings: Any,
) -> None:
    settings |= {
        "knowledge": knowledge,
        "eval_data": eval_data,
        "retain_data": retain_data,
        "config": config,
    }
    run = wean.train(data, model=model, out=out, resume=resume, **settings)
    if is_main_process():
        views.show_run(run)


@with_flags(EvaluateSettings)
def evaluate(
    model: Model,
    data: Data,
    knowledge: Knowledge = None,
    base: Base = None,
    config: Config = None,
    as_json: AsJson = False,
    predictions: Annotated[
        Path | None, file_option("Write each row's answers here, as JSON Lines.")
    ] = None,
    **settings: Any,
) -> None:
    if predictions:
        require_spare(predictions, model, [data, knowledge, config])
    found = wean.evaluate(model, data, knowledge=knowledge, config=config, base=base, **settings)
    gap = {"gap": found.gap, "answers": found.answers} if found.gap else {}
    say_json({**found.scores, **gap}) if as_json else views.show_evaluation(found)
    if found.oracle:
        complain(ORACLE_NOTE)
    if predictions:
        write_jsonl(predictions, found.predictions)


@with_flags(CompareSettings, without=("curriculum",))
def compare(
    data: OptionalData = None,
    model: ModelOption = None,
    out: Annotated[
        str | None,
        typer.Option(help="The folder. Runs that it holds are not repeated.", metavar="DIR"),
    ] = None,
    knowledge: Knowledge = None,
    eval_data: Annotated[
        str | None, file_option("The test rows. Default: some of DATA are held out.")
    ] = None,
    retain_data: RetainData = None,
    config: Config = None,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    settings |= {"knowledge": knowledge, "eval_data": eval_data, "retain_data": retain_data}
    found = wean.compare(data, model=model, out=out, config=config, **settings)
    say_json(found.result) if as_json else views.show_comparison(found)


@with_flags(AuditSettings)
def audit(
    model: Model,
    knowledge: Knowledge = None,
    base: Base = None,
    data: Annotated[
        str | None, file_option("Training rows, and the hints that they carry.")
    ] = None,
    config: Config = None,
    as_json: AsJson = False,
    max_recovered: Annotated[
        float | None,
        typer.Option(help="Exit with status 1 if a larger share is recovered.", metavar="X"),
    ] = None,
    **settings: Any,
) -> None:
    if max_recovered is not None and not 0 <= max_recovered <= 1:
        raise WeanError(f"--max-recovered {max_recovered:g}: give a share from 0 to 1.")
    found = wean.audit(model, knowledge=knowledge, base=base, data=data, config=config, **settings)
    say_json(asdict(found)) if as_json else views.show_audit(found)
    if max_recovered is not None and found.recovered > max_recovered:
        complain(f"Recovered: {found.recovered:.3f}, which is more than {max_recovered:g}.")
        raise typer.Exit(TOO_MUCH_RECOVERED)


def report(
    run: Annotated[
        Path, typer.Argument(help="The folder of a run or a comparison.", metavar="DIR")
    ],
    quote_hints: Annotated[
        bool, typer.Option("--quote-hints", help="List the hints' text, which is private.")
    ] = False,
) -> None:
    say(str(write_again(run, quote_hints=quote_hints)))


BY_NAME: dict[str, Callable[..., None]] = {
    "teach": teach,
    "ask": ask,
    "export": export,
    "demo": demo,
    "preview": preview,
    "train": train,
    "eval": evaluate,
    "compare": compare,
    "audit": audit,
    "report": report,
}
