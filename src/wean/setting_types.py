"""The base of all settings, the types of their values, and the wording of their errors."""

import inspect
import os
import reprlib
import sys
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    create_model,
)
from pydantic.fields import FieldInfo

from wean.errors import WeanError, suggestion

FILES = ("data", "knowledge", "eval_data", "retain_data", "out")
"""Named in YAML as settings are. They stand apart because Python may pass rows in their place."""

# What people who know `TrainingArguments` will try.
_TRAINERS_NAMES = {
    "eval_dataset": "eval_data",
    "gradient_accumulation_steps": "accumulation",
    "learning_rate": "lr",
    "num_train_epochs": "epochs",
    "output_dir": "out",
    "per_device_train_batch_size": "batch_size",
}


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    panel: ClassVar[str]
    """The heading in --help for the fields that this class declares."""
    borrows_from: ClassVar[type[Settings] | None] = None

    @classmethod
    def add_fields_from(cls, other: type[Settings], names: Collection[str]) -> type[Self]:
        """These settings and some of `other`, which keeps their validators."""
        fields: Any = {n: (other.model_fields[n].annotation, other.model_fields[n]) for n in names}
        kind: type[Self] = create_model(cls.__name__, __base__=cls, **fields)
        kind.borrows_from = other
        return kind

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`. None stands for the default."""
        for name in values:
            if name not in cls.model_fields:
                raise WeanError(
                    f"Unknown setting {name!r}.{suggest_setting(name, [*cls.model_fields, *FILES])}"
                )
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            # A union type fails once for each member, so keep one message for each setting.
            problems = {problem["loc"][:1]: _word(problem) for problem in reversed(error.errors())}
            raise WeanError("\n".join(reversed(problems.values()))) from None


def suggest_setting(name: str, known: Collection[str]) -> str:
    return suggestion(_TRAINERS_NAMES.get(name, name), known)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _word(problem: Mapping[str, Any]) -> str:
    message: str = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return message
    if problem["type"] == "missing":
        return f"{flag(problem['loc'][0])} is required."
    stop = "" if message.endswith((".", "?")) else "."
    return f"{flag(problem['loc'][0])} {reprlib.repr(problem['input'])}: {message}{stop}"


def load_user_callable(chosen: Any, *parameters: str) -> Any:
    """A user's function or object, given as itself, as its class or as `module:name`."""
    found = _import(chosen) if isinstance(chosen, str) else chosen
    try:
        found = found() if isinstance(found, type) else found
        inspect.signature(found).bind(*parameters)
    except TypeError as error:
        raise WeanError(
            f"{reference_to(chosen)} must be callable with ({', '.join(parameters)}): {error}."
        ) from None
    return found


def _import(reference: str) -> Any:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise WeanError(f"Cannot import {reference!r}: {error}.") from None


def validate_name_or_reference(name: object, known: Collection[str]) -> object:
    """Validates a setting that takes a built-in name, `module:name` or an object."""
    if isinstance(name, str) and ":" not in name and name not in known:
        raise ValueError(f"choose from {', '.join(known)}.{suggestion(name, known)}")
    return name


def reference_to(value: object) -> str:
    """How a name, or a user's own object, is written in a file."""
    if isinstance(value, str):
        return value
    named: Any = value if hasattr(value, "__qualname__") else type(value)
    # Runs store these names, and those of format 1 know the lab's objects without `paper`.
    return f"{named.__module__}:{named.__qualname__}".replace("wean.paper.", "wean.")


def schedule_points(text: str) -> tuple[tuple[float, float], ...]:
    """Read `progress:rate` points, such as "0:0,0.6:1"."""
    try:
        pairs = (point.split(":") for point in text.split(","))
        points = tuple((float(progress), float(rate)) for progress, rate in pairs)
    except ValueError:
        raise ValueError("write progress:rate points with commas, as in 0:0,0.6:1") from None
    if not all(0 <= number <= 1 for point in points for number in point):
        raise ValueError("progress and rate run from 0 to 1")
    if any(later[0] < earlier[0] for earlier, later in pairwise(points)):
        raise ValueError("put the points in order of progress")
    return points


def _count_or_share(value: Any) -> int | float:
    try:
        number = float(value)
    except TypeError, ValueError:
        number = -1.0
    if number >= 0 and str(value).isdigit():
        return int(value)
    if not 0 <= number <= 1:
        raise ValueError("give a count, such as 4, or a share from 0.0 to 1.0")
    return number


def _split_names(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _wrap_text(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _path_to_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


NameOrObject = Annotated[str | Callable[..., Any], PlainSerializer(reference_to)]
CountOrShare = Annotated[int | float, BeforeValidator(_count_or_share)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_names)]
Counts = Annotated[tuple[PositiveInt, ...], Field(min_length=1), BeforeValidator(_split_names)]
Rates = Annotated[tuple[PositiveFloat, ...], Field(min_length=1), BeforeValidator(_split_names)]
Repeated = Annotated[tuple[str, ...], BeforeValidator(_wrap_text)]
"""A flag that may be given several times. A comma is a part of a value."""
NameOrPath = Annotated[str, BeforeValidator(_path_to_text)]


def is_repeated(field: FieldInfo) -> bool:
    return get_args(Repeated)[1] in field.metadata
