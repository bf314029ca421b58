"""The flags that commands share, and those made from settings, so that each is declared once."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from wean.setting_types import Settings, flag, is_repeated

_ROWS = "Rows, as JSON Lines, JSON, CSV, TSV, xlsx or Parquet."
_MODEL = "A hub name, a model folder or a run folder."

Data = Annotated[str, typer.Argument(help=_ROWS, metavar="DATA")]
OptionalData = Annotated[str | None, typer.Argument(help=_ROWS, metavar="DATA", show_default=False)]
Model = Annotated[str, typer.Argument(help=_MODEL, metavar="MODEL")]
ModelOption = Annotated[str | None, typer.Option(help=_MODEL, metavar="NAME")]
Base = Annotated[
    str | None,
    typer.Option(help="The model that MODEL was tuned from. Default: its run's.", metavar="NAME"),
]
Out = Annotated[str | None, typer.Option(help="The folder for the run.", metavar="DIR")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Quick = Annotated[bool, typer.Option("--quick", help="A smaller version, on a smaller task.")]


def file_option(help: str) -> Any:
    return typer.Option(help=help, metavar="FILE", show_default=False)


Knowledge = Annotated[
    str | None, file_option("The hints: a table, or a text or Markdown document.")
]
EvalData = Annotated[
    str | None, file_option("Rows to evaluate on. Default: some of DATA are held out.")
]
RetainData = Annotated[
    str | None, file_option("Unrelated text. Its loss is reported before and after training.")
]
Config = Annotated[str | None, file_option("Settings in YAML. Flags override them.")]


def with_flags[Command: Callable[..., None]](
    kind: type[Settings], without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command's `**settings` a flag for each field. A flag that is not given is None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        declared = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = [
            _parameter(name, field, _panel(kind, name))
            for name, field in kind.model_fields.items()
            # A mapping has no flag, and is set in YAML.
            if name not in (*signature.parameters, *without)
            and get_origin(field.annotation) is not dict
        ]
        command.__signature__ = signature.replace(parameters=declared + flags)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in declared + flags}
        return command

    return decorate


def describe(field: FieldInfo) -> str:
    sentences = [field.description or ""]
    if choices := _choices(field):
        sentences.append(f"One of {', '.join(choices)}.")
    if not (field.annotation is bool or field.is_required() or field.default in (None, ())):
        shown = field.default if isinstance(field.default, tuple) else [field.default]
        sentences.append(f"Default: {','.join(map(str, shown))}.")
    return " ".join(sentences)


def _choices(field: FieldInfo) -> tuple[str, ...]:
    return get_args(kind) if get_origin(kind := _bare(field.annotation)) is Literal else ()


def _parameter(name: str, field: FieldInfo, panel: str | None) -> inspect.Parameter:
    is_switch = field.annotation is bool
    option = typer.Option(
        flag(name),
        help=describe(field),
        metavar=None if is_switch else "TEXT" if is_repeated(field) else _metavar(field.annotation),
        rich_help_panel=panel,
        show_default=False,
        autocompletion=(lambda: choices) if (choices := _choices(field)) else None,
    )
    # Values stay text, so that a flag is checked as the same setting in YAML or Python is.
    value_type = bool if is_switch else list[str] if is_repeated(field) else str
    annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _bare(annotation: Any) -> Any:
    """Without `| None`, and without validators."""
    members = get_args(annotation)
    if get_origin(annotation) is Annotated or members[1:] == (type(None),):
        return _bare(members[0])
    return annotation


def _metavar(annotation: Any) -> str:
    if get_origin(_bare(annotation)) is Literal:
        return "NAME"
    if get_origin(_bare(annotation)) is tuple:
        return "A,B"
    members = (annotation, *get_args(annotation))
    if any(float in (member, *get_args(member)) for member in members):
        return "X"
    return "N" if int in members else "TEXT"


def _panel(kind: type[Settings], name: str) -> str:
    if kind.borrows_from and name in kind.borrows_from.model_fields:
        kind = kind.borrows_from
    bases = (base for base in kind.__mro__ if issubclass(base, Settings))
    return next(base.panel for base in bases if name in inspect.get_annotations(base))
