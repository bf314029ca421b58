"""The `wean` command. Its commands are imported only when one is named, to keep --help quick."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import wean
from wean.cli.terminal import complain, show_log
from wean.errors import WeanError
lazy from wean.cli.commands import BY_NAME

COMMANDS = {
    "teach": "Put a table into a model's weights, with nothing to tune.",
    "ask": "Put a question to a model, or hold a conversation with it.",
    "export": "Write a run's model for serving: merged, as an adapter, or as GGUF.",
    "demo": "Teach a small model a routing table, and show that it no longer needs the hints.",
    "preview": "Show exactly what the model will see, at any point of training.",
    "train": "Fine-tune a model with hints in its prompt, and take them away as it goes.",
    "eval": "Score a model with its hints and without.",
    "compare": "Train with hints and without on the same rows, and say which is better.",
    "audit": "See whether a model can recite its hints.",
    "report": "Write a report.html again. A run need not have finished.",
    "mlt": "Multi-level translation, the task of the paper.",
    "probe": "Find the layers that deal with each group of hints.",
    "reproduce": "Run an experiment of the paper.",
}
_OF_THE_PAPER = ("mlt", "probe", "reproduce")

USER_MISTAKE = 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def new_group(name: str) -> typer.Typer:
    return typer.Typer(name=name, help=COMMANDS[name], no_args_is_help=True, add_completion=False)


class Catalogue(TyperGroup):
    """Lists a stand-in for each of COMMANDS, and swaps in the real one to run it."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            self.commands[name] = typer.main.get_command(_load(name))
        return super().resolve_command(ctx, args)


def _load(name: str) -> typer.Typer:
    if name in _OF_THE_PAPER:
        group: typer.Typer = import_module(f"wean.paper.cli.{name}").app
        return group
    command = typer.Typer(add_completion=False)
    command.command(name, help=COMMANDS[name])(BY_NAME[name])
    return command


app = typer.Typer(
    cls=Catalogue, help=wean.__doc__, no_args_is_help=True, pretty_exceptions_enable=False
)
for name in COMMANDS:
    app.add_typer(new_group(name))


def _show_version(requested: bool) -> None:
    if requested:
        print(f"wean {wean.__version__}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    show_log()


def main() -> None:
    # Importing modules and reading rows make many objects and little garbage.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="wean")
    except WeanError as error:
        complain(f"Error: {error}")
        sys.exit(USER_MISTAKE)
