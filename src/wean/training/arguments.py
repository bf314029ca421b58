"""wean's settings as `TrainingArguments`."""

import math
import os
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, cast

import torch
from transformers import TrainingArguments
from transformers.integrations.integration_utils import (
    INTEGRATION_TO_CALLBACK,
    get_available_reporting_integrations,
)
from transformers.training_args import OptimizerNames

from wean.errors import WeanError, suggestion
from wean.runs.directory import Run
from wean.runs.environment import sharding_asked_for
from wean.setting_types import load_user_callable
from wean.settings import TrainingSettings
from wean.training.muon import MuonWithAdamW

OptimizerFactory = Callable[[list[tuple[str, torch.nn.Parameter]]], torch.optim.Optimizer]

MAX_LOGGED_STEPS = 500
STAGES = 5
TRAPEZOID_DECAY = 0.3
_WHEN_SHARDED: dict[str, Any] = {
    # Or FSDP holds the whole gradient on every GPU until a step's last part.
    "accelerator_config": {"gradient_accumulation_kwargs": {"sync_each_batch": True}},
    "ddp_timeout": 4 * 3600,  # The others wait while the first merges and writes a large model.
}


def training_arguments(
    settings: TrainingSettings,
    run: Run,
    *,
    steps: int,
    seed: int,
    evaluates: bool,
    device: str,
    dtype: torch.dtype,
) -> TrainingArguments:
    processes = int(os.environ.get("WORLD_SIZE", 1))
    per_part, spare = divmod(settings.batch_size, settings.accumulation * processes)
    if spare:
        raise WeanError(
            f"--batch-size {settings.batch_size} must be a multiple of --accumulation "
            f"({settings.accumulation}) times the number of processes ({processes})."
        )
    _check_trackers(settings.report_to)
    sharding = sharding_asked_for()
    if sharding and settings.optimizer == "muon":
        raise WeanError(f"Muon needs whole matrices, which {sharding} splits. Use adamw.")
    if getattr(settings, "quantize", None):
        if settings.all_weights:
            raise WeanError("Quantised weights cannot be trained. Leave out --all-weights.")
        if sharding:
            raise WeanError(f"--quantize cannot run under {sharding}. Use plain torchrun.")
    stage = math.ceil(steps / STAGES)
    arguments = TrainingArguments(
        output_dir=str(run.checkpoints_dir),
        run_name=run.path.resolve().name,
        seed=seed,
        max_steps=steps,
        per_device_train_batch_size=per_part,
        gradient_accumulation_steps=settings.accumulation,
        activation_checkpointing=settings.activation_checkpointing,
        # Text reaches no vision tower, and a batch may not reach every expert.
        ddp_find_unused_parameters=True,
        use_cpu=device == "cpu",
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        optim=_optimizer_name(settings),
        learning_rate=settings.peak_lr,
        weight_decay=settings.weight_decay,
        adam_beta1=settings.beta1,
        adam_beta2=settings.beta2,
        max_grad_norm=settings.max_grad_norm,
        **_lr_schedule(settings, steps),
        eval_strategy="steps" if evaluates else "no",
        eval_steps=settings.eval_every or stage,
        save_steps=settings.save_every or stage,
        logging_steps=math.ceil(steps / MAX_LOGGED_STEPS),
        report_to=list(settings.report_to),
        disable_tqdm=True,
        **(deepcopy(_WHEN_SHARDED) if sharding else {}),
    )
    if arguments.world_size != processes:  # Each would take itself for the only one.
        raise WeanError(f"Several processes cannot work together on {device}. Start one.")
    _agree_with_launcher(arguments, settings, dtype)
    return arguments


def _agree_with_launcher(
    arguments: TrainingArguments, settings: TrainingSettings, dtype: torch.dtype
) -> None:
    """Its configuration would otherwise override wean's settings without a word."""
    if dtype == torch.float32 and arguments.mixed_precision != "no":
        raise WeanError(
            f"The launcher asks for {arguments.mixed_precision}, and --dtype for float32."
        )
    if plugin := arguments.deepspeed_plugin:
        for name in ("gradient_clipping", "gradient_accumulation_steps"):
            plugin.deepspeed_config.setdefault(name, "auto")
        offloads = plugin.get_value("zero_optimization.offload_optimizer.device", "none") != "none"
        if offloads and settings.optimizer != "adamw":
            raise WeanError("DeepSpeed offloads AdamW alone. Leave out --optimizer.")


def optimizer_factory(settings: TrainingSettings) -> OptimizerFactory | None:
    """None if the optimiser is one that `Trainer` knows by name."""
    chosen = settings.optimizer
    if chosen == "muon":
        betas = (settings.beta1, settings.beta2)
        return partial(
            MuonWithAdamW, lr=settings.peak_lr, weight_decay=settings.weight_decay, betas=betas
        )
    if isinstance(chosen, str) and ":" not in chosen:
        return None
    return cast(OptimizerFactory, load_user_callable(chosen, "named_parameters"))


def _optimizer_name(settings: TrainingSettings) -> str:
    if settings.optimizer == "adamw" or optimizer_factory(settings):
        return "adamw_torch_fused"
    name, known = (
        str(settings.optimizer),
        ["adamw", "muon", *(option.value for option in OptimizerNames)],
    )
    if name not in known:
        raise WeanError(f"--optimizer {name!r} is not known.{suggestion(name, known)}")
    return name


def _lr_schedule(settings: TrainingSettings, steps: int) -> dict[str, Any]:
    # Warm-up starts from a rate of zero, so it may not take the last step too.
    warmup = min(math.ceil(settings.warmup * steps), steps - 1)
    if settings.lr_schedule != "trapezoid":
        name = settings.lr_schedule.replace("constant", "constant_with_warmup")
        return {"warmup_steps": warmup, "lr_scheduler_type": name}
    decay = min(math.ceil(TRAPEZOID_DECAY * steps), steps - warmup)
    return {
        "warmup_steps": warmup,
        "lr_scheduler_type": "warmup_stable_decay",
        "lr_scheduler_kwargs": {"num_decay_steps": decay, "decay_type": "linear"},
    }


def _check_trackers(names: tuple[str, ...]) -> None:
    for name in names:
        if name not in INTEGRATION_TO_CALLBACK:
            raise WeanError(
                f"--report-to {name!r} is not one of {', '.join(INTEGRATION_TO_CALLBACK)}."
                + suggestion(name, INTEGRATION_TO_CALLBACK)
            )
        if name not in get_available_reporting_integrations():
            raise WeanError(f"--report-to {name} needs its package. Install it first.")
