"""`wean report`."""

from dataclasses import asdict, replace
from pathlib import Path

from wean.data.load_examples import read_texts
from wean.errors import WeanError
from wean.runs import format_1
from wean.runs.comparison import Comparison
from wean.runs.config import take_files
from wean.runs.directory import Run, get_command, stored_fingerprint
from wean.runs.inputs import hints_fingerprint
from wean.settings import DataSettings, PlanSettings
from wean.training.plan import Plan, make_plan
from wean.training.resume import fingerprint
lazy from wean.runs.report import write_comparison, write_report


def write_again(directory: Path, *, quote_hints: bool) -> Path:
    if not Comparison(directory).finished:
        run = Run(directory)
        if get_command(run) == "teach":
            is_revealed = quote_hints and format_1.is_format_1(run)
            details = asdict(format_1.read_exam_details(run)) if is_revealed else None
            return write_report(run, exam_details=details)
        return write_report(run, quotes=_quotes(run) if quote_hints else None)
    if quote_hints:
        raise WeanError(f"{directory} is a comparison, whose report lists no hints.")
    return write_comparison(Comparison(directory))


def _quotes(run: Run) -> dict[str, tuple[str, int]]:
    """The folder holds no hint's text, so this reads the run's files again."""
    config = run.config
    if not config["data"]:
        raise WeanError(f"The rows of {run.path} were in no file, so its hints cannot be read.")
    # Nothing that runs code: a run folder may have come from someone else.
    names = ("data", "knowledge", "eval_data", "held_out", *DataSettings.model_fields)
    values = {name: config.get(name) for name in names}
    files = take_files(values)
    plan = make_plan(files, PlanSettings.parse({**values, "curriculum": "none"}), questions=True)
    if not (needs := plan.needs):
        raise WeanError(f"The files of {run.path} hold no hints to quote.")
    if not _has_its_hints(run, plan):
        raise WeanError(
            f"The hints of {run.path} have changed or moved since it was trained, so its figures "
            "would stand beside the wrong ones. Put the files back, or leave out --quote-hints."
        )
    return {need.location: (need.hint.text, need.rows) for need in needs.values()}


def _has_its_hints(run: Run, plan: Plan) -> bool:
    if stored := stored_fingerprint(run, "hints_fingerprint"):
        return stored == hints_fingerprint(plan.knowledge, plan.training)
    # An older run has one fingerprint, of all that it was trained on.
    config = run.config
    if config.get("retain_data"):
        plan = replace(plan, retained=read_texts(config["retain_data"], "retain_data"))
    objectives = (None, config.get("objective"))
    possible = (
        fingerprint(plan, (None, user_objective), config.get("teacher"))
        for user_objective in objectives
    )
    return any(one == stored_fingerprint(run) for one in possible)
