"""Every setting of every command.

A setting has one name, one default and one description. They serve as the keyword in Python, the
key in YAML, the flag and its help. The first classes are groups of settings, and the last ones put
those groups together for each entry point.
"""

import math
import os
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, field_validator, model_validator
lazy from snowballstemmer import algorithms

from wean.errors import suggestion
from wean.setting_types import (
    CountOrShare,
    Counts,
    NameOrObject,
    NameOrPath,
    Names,
    Rates,
    Repeated,
    Settings,
    schedule_points,
    validate_name_or_reference,
)
from wean.tables.cells import find_fields, plain_name

SCHEDULES = {
    "anneal": "0:0,0.6:1",
    "fixed": "0:0.2",
    "none": "0:1",
    "full": "0:0",
    "wrong": "0:0,0.6:1",
    "paced": "0.75:0,0.9:1",  # The least that it drops, however little has been learned.
}
SCHEDULED = ("anneal", "fixed", "wrong", "paced")

OBJECTIVES = ("completion", "distill", "match", "document")
WITH_TEACHER = ("distill", "match")
DEFAULT_MATCH_WEIGHT = 16.0

DEFAULT_EPOCHS = 3
DEFAULT_LORA_RANK = 16
DEFAULT_LORA_LR = 2e-4
DEFAULT_FULL_LR = 1e-4

METRICS = ("exact_match", "chrf", "set_f1")
ROW_BATCH_SIZE = 16
MAX_HOPS = 100

PathLike = str | os.PathLike[str]

OTHER_ARMS = ("prompted", "document", *WITH_TEACHER)


class DataSettings(Settings):
    panel = "Data"

    prompt_column: str = Field("prompt", description="The column that holds the prompt.")
    completion_column: str = Field("completion", description="The column that holds the answer.")
    context_column: str | None = Field(
        None, description="The column of each row's own hints, if not context."
    )
    key_column: str | None = Field(None, description="The knowledge file's keys, if not key.")
    value_column: str | None = Field(None, description="The knowledge file's values, if not value.")
    hint_template: str | None = Field(
        None, description="Words a hint from any columns, as in '{key} means {value}'."
    )
    match_in: Literal["prompt", "completion", "both"] = Field(
        "prompt", description="Where keys are looked for."
    )
    match_case: Literal["auto", "ignore", "exact"] = Field(
        "auto", description="auto matches a code, such as US or mW, in its own case only."
    )
    stem: str | None = Field(
        None, description="Match plurals and other inflections of this language, such as english."
    )
    hops: int | None = Field(
        None,
        ge=1,
        le=MAX_HOPS,
        description="The most look-ups in a chain, where a value holds another key. "
        "Default: 1, and teach follows the table's chains.",
    )
    legacy_hints: bool = Field(
        False, description="Match keys and read documents as wean 0.1 did. Its runs keep to this."
    )
    prompt_template: str | None = Field(
        None, description="Fixed text around each user turn, as in 'Translate: {prompt}'."
    )
    wean_system: bool = Field(
        False, description="Treat the system prompt that the rows share as hints, and take it away."
    )

    @field_validator("prompt_template")
    @classmethod
    def _holds_the_prompt(cls, template: str | None) -> str | None:
        if template is not None and "prompt" not in map(plain_name, find_fields(template)):
            raise ValueError("it must hold {prompt}")
        return template

    @field_validator("stem")
    @classmethod
    def _has_a_stemmer(cls, language: str | None) -> str | None:
        if language is None:
            return None
        if (language := language.lower()) not in algorithms():
            known = sorted(algorithms())
            raise ValueError(f"choose from {', '.join(known)}.{suggestion(language, known)}")
        return language


class SplitSettings(Settings):
    panel = "Evaluation"

    held_out: CountOrShare | None = Field(
        None,
        description="Rows kept out of training when there is no --eval-data: a count or a share. "
        "Default: a tenth, and at most 200.",
    )


class DrawSettings(Settings):
    panel = "Curriculum"

    distractors: CountOrShare = Field(
        0, description="Unneeded hints to mix in: a count, or a share of the unused ones."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the hints, the order and the weights.")


class CurriculumSettings(DrawSettings):
    panel = "Curriculum"

    curriculum: NameOrObject = Field(
        "anneal", description=f"{', '.join(SCHEDULES)}, or your own as module:name."
    )
    schedule: str | None = Field(
        None, description="The dropout rate as progress:rate points, as in 0:0,0.6:1."
    )
    one_group: float = Field(
        0, ge=0, le=1, description="The chance that a row drops hints from one group only."
    )
    rulebook_draw: Literal["step", "row"] = Field(
        "step", description="How often a shared rulebook is drawn. Once a step is much faster."
    )
    read_first: NameOrObject | None = Field(
        None, description="Begin with shuffled values, and answers from this module:function."
    )
    read_share: float = Field(
        0.25, gt=0, lt=1, description="The share of the steps that --read-first takes."
    )

    @field_validator("curriculum")
    @classmethod
    def _known_curriculum(cls, name: object) -> object:
        return validate_name_or_reference(name, SCHEDULES)

    @field_validator("schedule")
    @classmethod
    def _readable(cls, schedule: str | None) -> str | None:
        if schedule is not None:
            schedule_points(schedule)
        return schedule

    @model_validator(mode="after")
    def _schedule_applies(self) -> Self:
        if self.schedule and self.curriculum not in SCHEDULED:
            raise ValueError(f"--schedule applies to the curricula {', '.join(SCHEDULED)} only.")
        if (
            self.curriculum == "paced"
            and self.schedule
            and schedule_points(self.schedule)[-1][1] < 1
        ):
            raise ValueError("For paced, --schedule is the least rate, and must end at 1.")
        if self.read_first and self.curriculum not in SCHEDULES:
            raise ValueError("--read-first applies to the built-in curricula only.")
        return self


class PromptSettings(Settings):
    panel = "Prompt"

    placement: Literal["before", "system", "inline"] = Field(
        "before", description="Where hints go."
    )
    system: str | None = Field(None, description="A system prompt. It is never dropped.")
    prompt_format: Literal["auto", "chat", "plain"] = Field(
        "auto", description="auto is chat if the model has a chat template or the rows are chats."
    )
    max_length: int | None = Field(
        None, ge=2, description="The most tokens in a row. Default: the model's own limit."
    )
    shed_hints: bool = Field(
        False, description="Leave whole hints out of a row that is too long, and do not refuse it."
    )


class PackingSettings(Settings):
    panel = "Model"

    packing: Literal["auto", "always", "never"] = Field(
        "auto", description="auto packs rows unless padding is cheaper. never takes no fast path."
    )


class TrustSettings(Settings):
    panel = "Model"

    trust_remote_code: bool = Field(False, description="Run the code that the model comes with.")


class ModelSettings(TrustSettings, PackingSettings):
    panel = "Model"

    model: NameOrPath = Field(description="A hub name, a model folder or a run folder.")
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        "auto", description="auto takes CUDA, then MPS, then the CPU."
    )
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = Field(
        "auto",
        description="auto is float32, or on CUDA bfloat16 (float16 on older cards). "
        "teach also takes bfloat16 on a CPU that has it.",
    )
    quantize: Literal["4bit", "8bit"] | None = Field(
        None, description="Load the weights quantised, with bitsandbytes. Training is then QLoRA."
    )


class ObjectiveSettings(Settings):
    panel = "Objective"

    objective: NameOrObject = Field(
        "completion", description=f"{', '.join(OBJECTIVES)}, or your own as module:function."
    )
    teacher: NameOrPath | None = Field(
        None,
        description="For distill and match: a run or a model. Default: the model before training.",
    )
    match_weight: float | None = Field(
        None,
        ge=0,
        description="For match: the weight of the hidden states' loss, beside the cross-entropy. "
        f"Default: {DEFAULT_MATCH_WEIGHT:g}.",
    )

    @field_validator("objective")
    @classmethod
    def _known_objective(cls, name: object) -> object:
        return validate_name_or_reference(name, OBJECTIVES)

    @model_validator(mode="after")
    def _teacher_teaches(self) -> Self:
        if self.teacher and self.objective not in WITH_TEACHER:
            raise ValueError("--teacher is for --objective distill or match.")
        if self.match_weight is not None and self.objective != "match":
            raise ValueError("--match-weight is for --objective match.")
        return self


class LengthSettings(Settings):
    panel = "Training"

    steps: int | None = Field(None, ge=1, description="Optimiser steps, instead of --epochs.")
    epochs: float | None = Field(
        None, gt=0, description=f"Passes over the data. Default: {DEFAULT_EPOCHS}."
    )
    batch_size: int = Field(
        16, ge=1, description="Rows in an optimiser step, over all accumulation and processes."
    )

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("Give --steps or --epochs, not both.")
        return self

    def total_steps(self, rows: int) -> int:
        per_epoch = math.ceil(rows / self.batch_size)
        return self.steps or math.ceil((self.epochs or DEFAULT_EPOCHS) * per_epoch)


class WeightSettings(Settings):
    panel = "Weights"

    lora_rank: int | None = Field(
        None, ge=1, description=f"The rank of the adapter. Default: {DEFAULT_LORA_RANK}."
    )
    lora_alpha: float | None = Field(None, gt=0, description="Default: twice the rank.")
    lora_targets: Names = Field((), description="The layers to adapt. Default: all linear ones.")
    all_weights: bool = Field(False, description="Train every weight, with no adapter.")

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if self.all_weights and (self.lora_rank or self.lora_alpha or self.lora_targets):
            raise ValueError("Give --all-weights or the --lora settings, not both.")
        return self


class OptimizerSettings(Settings):
    panel = "Optimiser"

    optimizer: NameOrObject = Field(
        "adamw", description="adamw, muon, another of Trainer's, or your own as module:function."
    )
    lr: float | None = Field(
        None,
        gt=0,
        description=f"The peak learning rate. Default: {DEFAULT_LORA_LR:g} with LoRA, "
        f"{DEFAULT_FULL_LR:g} with --all-weights.",
    )
    lr_schedule: Literal["cosine", "linear", "constant", "trapezoid"] = Field(
        "cosine", description="After warm-up. trapezoid is flat, then falls over the last 30%."
    )
    warmup: float = Field(0.06, ge=0, lt=1, description="The share of steps that warm up.")
    weight_decay: float = Field(0, ge=0, description="Spares biases and normalisation layers.")
    beta1: float = Field(0.9, ge=0, lt=1, description="Adam's decay of the mean gradient.")
    beta2: float = Field(0.95, ge=0, lt=1, description="Adam's decay of the squared gradient.")
    max_grad_norm: float = Field(1, ge=0, description="Gradients are clipped to this. 0: never.")


class LoopSettings(Settings):
    panel = "Training"

    accumulation: int = Field(
        1, ge=1, description="Split each batch into this many parts, to save memory."
    )
    activation_checkpointing: bool = Field(
        False, description="Compute activations twice, to save memory."
    )
    eval_every: int | None = Field(
        None, ge=1, description="Steps between evaluations. Default: a fifth of the run."
    )
    save_every: int | None = Field(
        None, ge=1, description="Steps between checkpoints. Default: a fifth of the run."
    )
    report_to: Names = Field((), description="Trackers, such as tensorboard, wandb or mlflow.")


class TrainingSettings(
    LoopSettings, OptimizerSettings, ObjectiveSettings, WeightSettings, LengthSettings
):
    @property
    def peak_lr(self) -> float:
        return self.lr or (DEFAULT_FULL_LR if self.all_weights else DEFAULT_LORA_LR)

    def resolve_defaults(self) -> dict[str, float | None]:
        """The settings whose default depends on others, as they came out."""
        return {
            "lr": self.peak_lr,
            "epochs": None if self.steps else self.epochs or DEFAULT_EPOCHS,
            "lora_rank": None if self.all_weights else self.lora_rank or DEFAULT_LORA_RANK,
        }


class ScoringSettings(Settings):
    panel = "Evaluation"

    metric: NameOrObject = Field(
        "exact_match", description=f"{', '.join(METRICS)}, or your own as module:function."
    )
    max_new_tokens: int | None = Field(
        None, ge=1, description="The longest reply. Default: twice the longest completion."
    )
    eval_batch_size: int = Field(ROW_BATCH_SIZE, ge=1, description="Rows scored at once.")

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, name: object) -> object:
        return validate_name_or_reference(name, METRICS)


class PlanSettings(SplitSettings, LengthSettings, PromptSettings, CurriculumSettings, DataSettings):
    """All that decides what the model sees at each step."""


class TrainSettings(ScoringSettings, TrainingSettings, ModelSettings, PlanSettings):
    pass


class CompareSettings(TrainSettings):
    panel = "Comparison"

    arms: Names = Field(
        ("anneal", "none", "distill", "prompted"),
        min_length=1,
        description=f"Any curriculum, or {', '.join(OTHER_ARMS)}.",
    )
    sizes: Counts | None = Field(None, description="Numbers of training rows. Default: all.")
    seeds: int = Field(1, ge=1, description="How many, counted from --seed.")
    lrs: Rates | None = Field(None, description="Learning rates to search, for every arm alike.")
    validation: CountOrShare | None = Field(
        None,
        description="Training rows set aside to choose by: a count or a share. "
        "Default: a tenth, and at most 200.",
    )
    jobs: int | None = Field(
        None, ge=1, description="Runs at a time. Default: one for each GPU, or else one."
    )

    @property
    def students(self) -> list[str]:
        return [arm for arm in self.arms if arm in WITH_TEACHER]

    @property
    def chooses_teacher(self) -> bool:
        return bool(self.students) and not self.teacher

    @field_validator("arms")
    @classmethod
    def _known_arms(cls, arms: tuple[str, ...]) -> tuple[str, ...]:
        for arm in arms:
            validate_name_or_reference(arm, (*SCHEDULES, *OTHER_ARMS))
        return tuple(dict.fromkeys(arms))

    @model_validator(mode="after")
    def _arms_choose(self) -> Self:
        if self.objective in OTHER_ARMS:
            raise ValueError(f"Name {self.objective} among the --arms, and not as --objective.")
        if self.lr and self.lrs:
            raise ValueError("Give --lr or --lrs, not both.")
        return self

    @model_validator(mode="after")
    def _teacher_teaches(self) -> Self:
        if self.teacher and not self.students:
            raise ValueError("--teacher is for the arms distill and match.")
        if self.match_weight is not None and "match" not in self.arms:
            raise ValueError("--match-weight is for the arm match.")
        return self


class TableSettings(Settings):
    """How `teach` reads one table. What is not named is inferred."""

    panel = "Data"

    key_column: str | None = Field(
        None, description="A table's keys. Default: its first unique column."
    )
    value_column: Repeated = Field(
        (), description="A column to teach. Repeat it for several. Default: all."
    )
    alias_column: Repeated = Field(
        (), description="A column with another name for each key. May be repeated."
    )
    hint_template: str | None = DataSettings.model_fields["hint_template"]  # type: ignore[assignment]
    answer_template: str | None = Field(
        None,
        description="Words the answers that no example words, from {key}, {column} and {value}.",
    )

    @field_validator("answer_template")
    @classmethod
    def _check_answer_fields(cls, template: str | None) -> str | None:
        fields = set(find_fields(template or "{value}"))
        if "value" not in fields or not fields <= {"key", "column", "value"}:
            raise ValueError("it must hold {value}, and may hold {key} and {column}")
        return template

    @model_validator(mode="after")
    def _check_hint_template(self) -> Self:
        if self.hint_template and len(self.value_column) > 1:
            raise ValueError("--hint-template words one value, so give one --value-column.")
        return self

    @property
    def required_columns(self) -> list[str]:
        """Those that a table must have for these settings to apply to it."""
        fields = find_fields(self.hint_template or "")
        columns = [field for field in fields if plain_name(field) not in ("key", "value")]
        return [self.key_column, *columns] if self.key_column else columns

    @property
    def named_columns(self) -> list[str]:
        return [*self.required_columns, *self.value_column, *self.alias_column]

    def to_stored(self) -> dict[str, object]:
        """One value column is stored as text, which is how the other commands take it."""
        stored = {name: getattr(self, name) for name in TableSettings.model_fields}
        for name in ("value_column", "alias_column"):
            stored[name] = (
                list(stored[name]) if stored[name][1:] else next(iter(stored[name]), None)
            )
        return stored


# The settings of `train` that describe the files, the prompt and the machine.
_DESCRIPTIVE = (
    *(
        name
        for name in DataSettings.model_fields
        if name not in ("match_in", "wean_system", *TableSettings.model_fields)
    ),
    *("system", "prompt_format", "max_length", "shed_hints"),
    *ScoringSettings.model_fields,
    *("seed", "device", "dtype", "quantize", "packing"),
    *("trust_remote_code", "activation_checkpointing"),
)


class _TeachOptions(TableSettings):
    panel = "Training"

    model: NameOrPath | None = Field(
        None, description="A hub name, a model folder or a run folder."
    )
    instructions: NameOrPath | None = Field(
        None, description="A file with a system prompt to put into the weights."
    )
    minutes: float | None = Field(
        None, gt=0, description="Finish within about this long. Default: when it stops improving."
    )
    max_steps: int | None = Field(
        None, ge=1, description="Finish within this many optimiser steps."
    )
    writer: NameOrPath | None = Field(
        None,
        description="A stronger model to write questions and answers on a document: a name, a "
        "folder, openai:NAME, or the URL of an OpenAI-compatible server.",
    )
    from_run: NameOrPath | None = Field(
        None, description="An earlier run to update: teach what has changed, and rehearse the rest."
    )
    remove: Repeated = Field(
        (), description="With --from: an earlier source to stop rehearsing. May be repeated."
    )

    def get_table_settings(self) -> TableSettings:
        return TableSettings.parse(
            {name: getattr(self, name) for name in TableSettings.model_fields}
        )


if TYPE_CHECKING:
    TeachSettings = _TeachOptions
else:
    TeachSettings = _TeachOptions.add_fields_from(TrainSettings, _DESCRIPTIVE)


class StatsSettings(TrustSettings, PlanSettings):
    panel = "Model"

    model: NameOrPath | None = Field(None, description="Use this model's tokens and chat template.")


class PreviewSettings(StatsSettings):
    panel = "Preview"

    progress: float = Field(0, ge=0, le=1, description="The point of training to show.")
    rows: int = Field(5, ge=0, description="How many rows to show. 0 shows all.")


class AskSettings(ModelSettings, PromptSettings, DrawSettings, DataSettings):
    """How rows are put to a trained model."""


class EvaluateSettings(ScoringSettings, AskSettings):
    pass


class ChatSettings(AskSettings):
    panel = "Reply"

    max_new_tokens: int = Field(256, ge=1, description="The longest reply.")


class ProbeSettings(AskSettings):
    panel = "Probe"

    rows: int = Field(32, ge=1, description="Rows for each group: the first that need it.")


class AuditSettings(ModelSettings, PromptSettings, DataSettings):
    panel = "Audit"

    token_filter: Literal["none", "special", "hints"] = Field(
        "none", description="Help the model: bar special tokens, or all that no hint's ending has."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the choice of false hints.")


class TrainerSettings(
    ScoringSettings,
    PackingSettings,
    ObjectiveSettings,
    PromptSettings,
    CurriculumSettings,
    DataSettings,
):
    pass
