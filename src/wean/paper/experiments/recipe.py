"""Which task an MLT experiment runs, on which model, and with which training settings."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from pydantic import Field
lazy import torch

from wean.errors import WeanError
from wean.paper.mlt.mark import Mark
from wean.paper.mlt.settings import HELD_OUT_ROWS, PAPER_LENGTH, Length, Task
from wean.runs.config import overlay
from wean.runs.directory import find_model, from_anywhere
from wean.setting_types import NameOrPath, Settings, flag
from wean.settings import TrainSettings
lazy from wean.models.load import Loaded, load_model, load_tokenizer
lazy from wean.paper.mlt.compact_model import new_compact_model
lazy from wean.paper.mlt.encoders import empty_tokenizer
lazy from wean.paper.mlt.notation import Alphabets
lazy from wean.paper.mlt.samples import Samples
lazy from wean.paper.mlt.text_model import new_text_model

PAPER_UNUSED_SHARE = 0.25
# These make an experiment what it is, and so are not a recipe's to change.
_FIXED = (
    "model",
    "curriculum",
    "schedule",
    "one_group",
    "distractors",
    "epochs",
    "seed",
    "objective",
)


class RecipeSettings(Settings):
    panel = "Task and model"

    model: NameOrPath | None = Field(
        None,
        description="A pretrained model, or one that wean mlt prepare made. "
        "Default: a new small one.",
    )
    method: Literal["layers", "paper"] | None = Field(
        None,
        description="Stage 1: losses on the layers of the small compact model (default), or the "
        "paper's, on text.",
    )
    depth: int | None = Field(None, ge=1, description="d, the number of levels.")
    alphabet: int | None = Field(None, ge=2, description="n, the characters in each alphabet.")
    length: Length | None = Field(None, description="Characters in an input, or a range.")
    eval_rows: int = Field(
        HELD_OUT_ROWS, ge=1, le=HELD_OUT_ROWS, description="Held-out inputs to score on."
    )
    training: dict[str, Any] = Field({}, description="Settings of wean train, for both stages.")
    stage_one: dict[str, Any] = Field({}, description="Settings of wean train, for stage 1.")


@dataclass(frozen=True)
class Recipe:
    task: Task
    training: dict[str, Any]
    stage_one: dict[str, Any]
    compact: bool = False
    base: str | None = None
    """The pretrained model. Without one, a small model starts from nothing."""
    prepared: str | None = None
    """A model that has had stage 1 already."""
    eval_rows: int = HELD_OUT_ROWS

    @property
    def listed(self) -> int:
        """For a small model. At least two rules are unused, so that the key has to be read."""
        return 0 if self.base else self.task.longest // 2 + 2

    @property
    def untrained_name(self) -> str:
        return self.base or f"a new small {'' if self.compact else 'text '}model for {self.task}"

    def settings_for(self, kind: type[Settings]) -> dict[str, Any]:
        """Those of the training settings, such as the device, that another command takes too."""
        return {name: value for name, value in self.training.items() if name in kind.model_fields}

    def samples(self, seed: int, *, shows_unused_rules: bool, **options: Any) -> Samples:
        unused = {"unused_share": PAPER_UNUSED_SHARE} if self.base else {"listed": self.listed}
        options |= unused if shows_unused_rules else {}
        return Samples(self.task, seed, held_out_rows=self.eval_rows, **options)

    def untrained(self, seed: int) -> Loaded:
        if self.compact:
            return Loaded(new_compact_model(self.task, seed), empty_tokenizer())
        if self.base:
            name, trust = find_model(self.base)[0], self.training.get("trust_remote_code", False)
            model = load_model(name, torch.float32, trust)
            loaded = Loaded(model, load_tokenizer(name, model.config, trust))
        else:
            loaded = Loaded(*new_text_model(self.task, seed))
        Mark(self.task, base=self.base).put_on(loaded.model.config)
        return loaded


_SMALL = {
    "all_weights": True,
    "optimizer": "muon",
    "beta2": 0.98,
    "batch_size": 32,
    "eval_batch_size": 64,
    "lr": 3e-3,
}
COMPACT = Recipe(Task(5, 8, "12"), _SMALL, {"lr": 5e-3, "weight_decay": 0.1, "steps": 1200}, True)
SMALL_TEXT = Recipe(
    Task(2, 8, "6"),
    _SMALL,
    {"lr": 5e-3, "lr_schedule": "trapezoid", "weight_decay": 0.1, "steps": 6000},
)
PRETRAINED = Recipe(
    Task(5, 8, PAPER_LENGTH),
    {"all_weights": True, "batch_size": 64, "lr": 1e-4},
    {"weight_decay": 1e-4, "steps": 4688},  # 300,000 samples
)


def choose_recipe(settings: RecipeSettings, prepare_steps: int | None) -> Recipe:
    """The model decides the defaults, and the settings override them."""
    default = _default_for(settings)
    given = settings.model_dump(include=set(asdict(default.task)), exclude_none=True)
    task = replace(default.task, **given)
    for name, value in given.items() if default.prepared else ():
        if (default_value := getattr(default.task, name)) != value:
            raise WeanError(
                f"{settings.model} was prepared with {flag(name)} {default_value}, not {value}."
            )
    Alphabets.standard(task.depth, task.alphabet)  # Refuses a task that is too large.
    if default.compact and len(task.lengths) > 1:
        raise WeanError("The compact model reads inputs of one --length, and not a range.")
    return replace(
        default,
        task=task,
        eval_rows=settings.eval_rows,
        training=_checked(default.training, settings.training, also_fixed=("steps",)),
        stage_one=_checked(
            default.stage_one, overlay(settings.stage_one, {"steps": prepare_steps})
        ),
    )


def prepared_mark(model: str) -> Mark | None:
    return Mark.from_directory(find_model(model)[0])


def _default_for(settings: RecipeSettings) -> Recipe:
    if settings.model is None:
        return SMALL_TEXT if settings.method == "paper" else COMPACT
    if mark := prepared_mark(settings.model):
        kind = COMPACT if mark.compact else PRETRAINED if mark.base else SMALL_TEXT
        recipe = replace(kind, task=mark.task, base=mark.base, prepared=settings.model)
    else:
        recipe = replace(PRETRAINED, base=from_anywhere(settings.model))
    if settings.method and recipe.compact != (settings.method == "layers"):
        reads = "the compact encoding" if recipe.compact else "text"
        raise WeanError(
            f"--method {settings.method} is not for {settings.model}: it reads {reads}."
        )
    return recipe


def _checked(
    default: dict[str, Any], given: dict[str, Any], also_fixed: tuple[str, ...] = ()
) -> dict[str, Any]:
    """As the values that they stand for, since YAML gives text."""
    given = {name.replace("-", "_"): value for name, value in given.items()}
    if fixed := [name for name in (*_FIXED, *also_fixed) if name in given]:
        raise WeanError(f"The experiment chooses {fixed[0]}, so training and stage_one may not.")
    merged = overlay(default, given)
    return TrainSettings.parse({**merged, "model": "any"}).model_dump(
        mode="json", include=set(merged)
    )
