"""`wean mlt`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wean.cli.app import new_group
from wean.cli.flags import Config, with_flags
from wean.cli.terminal import say
from wean.cli.views import show_run
from wean.paper.experiments.preparing import PrepareSettings, prepare
from wean.paper.experiments.recipe_files import read_recipe
from wean.paper.mlt.settings import GenerateSettings
from wean.runs.config import overlay
from wean.runs.environment import is_main_process
from wean.tables.text import read_text
lazy from wean.paper.mlt.files import write_task
lazy from wean.paper.mlt.notation import read_rules, translate_text

app = new_group("mlt")


@app.command()
@with_flags(GenerateSettings)
def generate(
    out: Annotated[Path, typer.Option(help="A new folder for the files.", metavar="DIR")],
    **settings: Any,
) -> None:
    """Write a random task as rows and a knowledge file, ready for wean train."""
    for path in write_task(out, GenerateSettings.parse(settings)):
        say(str(path))


@app.command()
def translate(
    sequence: Annotated[list[str], typer.Argument(help="The input's symbols.", metavar="SEQUENCE")],
    rules: Annotated[
        Path, typer.Option(help="A level on each line, as 'a b -> c d; ...'.", metavar="FILE")
    ],
) -> None:
    """Print the sequence after each level."""
    for line in translate_text(*read_rules(read_text(rules), str(rules)), " ".join(sequence)):
        say(line)


@app.command("prepare")
@with_flags(PrepareSettings)
def prepare_model(config: Config = None, **settings: Any) -> None:
    """Stage 1: train a model to follow any phrasebooks in its prompt."""
    run = prepare(PrepareSettings.parse(overlay(read_recipe(config, "prepare"), settings)))
    if is_main_process():
        show_run(run)
