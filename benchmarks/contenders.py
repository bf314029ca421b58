"""One timed run of wean, or of TRL's SFTTrainer on the very prompts that wean shows."""

import math
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

import torch
from measuring import Stopwatch, time_data_work
from peft import LoraConfig, get_peft_model
from transformers import PrinterCallback, TrainingArguments, set_seed
from workloads import MODEL, load_model, load_tokenizer, make_workload

import wean
from wean.encoding.tokens import Tokens
from wean.training.step import rows_of_step

TRL_MODES: dict[str, dict[str, Any]] = {
    "padded": {},
    "padding-free": {"padding_free": True},
    "grouped by length": {"train_sampling_strategy": "group_by_length"},
    "packed": {"packing": True},
    "a row a pass": {"per_device_train_batch_size": 1},
    "two rows a pass": {"per_device_train_batch_size": 2},
}
KEEP_THE_ORDER = ("padded", "padding-free", "a row a pass", "two rows a pass")


@dataclass(frozen=True)
class Job:
    workload: str
    curriculum: str
    steps: int
    batch_size: int = 8
    model: str = MODEL
    device: str = "cpu"
    dtype: str = "float32"
    """Of the frozen weights and of the arithmetic. The adapters are stored in float32."""
    rulebook_tokens: int = 300


def run_wean(job: Job) -> dict[str, Any]:
    model = new_model(job)
    new_trainer(_warm_up(job), model).train()
    trainer = new_trainer(job, model)
    data_seconds = time_data_work(trainer)
    found = _time(trainer)
    rows, config = [tokens for step in collect_steps(trainer) for tokens in step], model.config
    # Three passes of two products, each of two operations for a pair of tokens and a unit of width.
    pairs = sum(len(tokens.inputs) * (len(tokens.inputs) + 1) / 2 for tokens in rows)
    attention = 12 * pairs * config.hidden_size * config.num_hidden_layers
    return found | {
        "data_seconds": data_seconds(),
        # Right for own hints alone: a rulebook's attention is counted for every row.
        "flops": trainer.state.total_flos + attention,
        "loss": fmean(
            found["losses"], [sum(len(t.supervised) for t in s) for s in collect_steps(trainer)]
        ),
    }


def run_trl(job: Job, mode: str, attention: str = "sdpa") -> dict[str, Any]:
    """TRL gets its rows tokenised beforehand, off the clock."""
    model = new_model(job, attention)
    rows = [tokens for step in collect_steps(new_trainer(job, model)) for tokens in step]
    _trl(job, mode, rows[: _warm_up(job).steps * job.batch_size], model).train()
    trainer, supervised = _trl(job, mode, rows, model), Counter[int]()
    step = trainer.training_step

    def counting(model: Any, inputs: dict[str, Any], *more: Any) -> Any:
        supervised[trainer.state.global_step] += (inputs["labels"][:, 1:] != -100).sum()
        return step(model, inputs, *more)

    trainer.training_step = counting
    found = _time(trainer)
    return found | {"loss": fmean(found["losses"], list(map(int, supervised.values())))}


def _warm_up(job: Job) -> Job:
    """A GPU plans its kernels for each shape that it meets, so there it is the whole run."""
    return replace(job, steps=1) if job.device == "cpu" else job


def new_model(job: Job, attention: str = "sdpa") -> Any:
    set_seed(0)
    with torch.device(job.device):
        base = load_model(job.model, dtype=getattr(torch, job.dtype), attn_implementation=attention)
    config = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(base, config)
    for name, weight in model.named_parameters():
        if "lora_B" in name:  # At zero, a fault in an adapter would leave the losses alike.
            torch.nn.init.normal_(weight, std=0.01)
    return model


def _arguments(job: Job) -> dict[str, Any]:
    return {
        "output_dir": tempfile.gettempdir(),
        "per_device_train_batch_size": job.batch_size,
        "num_train_epochs": 1,
        # So small that the order of the rows, which TRL may change, leaves their losses alone.
        "learning_rate": 1e-12,
        "optim": "adamw_torch_fused",
        "bf16": job.dtype == "bfloat16",
        "activation_checkpointing": False,
        "use_cpu": job.device == "cpu",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }


def new_trainer(job: Job, model: Any) -> Any:
    tokenizer = load_tokenizer(job.model)
    rows = job.steps * job.batch_size
    workload = make_workload(job.workload, rows, tokenizer, job.rulebook_tokens)
    trainer = wean.WeanTrainer(
        model,
        TrainingArguments(**_arguments(job)),
        train_dataset=workload.rows,
        knowledge=workload.knowledge,
        processing_class=tokenizer,
        curriculum=job.curriculum,
        prompt_format="plain",
        max_length=job.rulebook_tokens + 1000,
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def collect_steps(trainer: Any) -> list[list[Tokens]]:
    """What a trainer of wean's shows at each step."""
    rows, show = trainer.train_dataset, trainer._renderer
    sampler = partial(rows_of_step, rows, trainer.args.train_batch_size, show.seed)
    steps = math.ceil(len(rows) / trainer.args.train_batch_size)
    return [
        [show(rows[n], step / steps).sequences[0] for n in sampler(step)] for step in range(steps)
    ]


def _trl(job: Job, mode: str, rows: list[Tokens], model: Any) -> Any:
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    settings = {"train_sampling_strategy": "sequential", "max_length": None, **TRL_MODES[mode]}
    if rows_a_pass := settings.get("per_device_train_batch_size"):
        settings["gradient_accumulation_steps"] = job.batch_size // rows_a_pass
    if mode == "packed":  # Two rows to a pack, since its attention is quadratic.
        lengths = [len(tokens.ids) for tokens in rows]
        settings["max_length"] = max(*lengths, round(2.05 * fmean(lengths)))
        settings["per_device_train_batch_size"] = job.batch_size // 2
    masked = [
        {"input_ids": t.ids, "completion_mask": [int(n in t.supervised) for n in range(len(t.ids))]}
        for t in rows
    ]
    trainer = SFTTrainer(
        model,
        SFTConfig(**_arguments(job) | settings, completion_only_loss=True),
        train_dataset=Dataset.from_list(masked),
        processing_class=load_tokenizer(job.model),
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _time(trainer: Any) -> dict[str, Any]:
    trainer.add_callback(stopwatch := Stopwatch())
    trainer.train()
    logged = [line for line in trainer.state.log_history if "loss" in line]
    losses, norms = ([line[name] for line in logged] for name in ("loss", "grad_norm"))
    return {"seconds": stopwatch.seconds, "losses": losses, "gradient_norms": norms}
