"""One run, from top to bottom: check the rows, load the model, train it, and fill the folder."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pickle import UnpicklingError
from statistics import fmean
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, set_seed

from wean.data.example import HintKey, get_hint_key
from wean.encoding.tokens import Encoder
from wean.errors import WeanError
from wean.evaluation.diagnosis import Finding, diagnose
from wean.generation.likelihood import retained_windows
from wean.models.encoding import Encoding
from wean.models.export import export, make_savable
from wean.models.load import (
    Loaded,
    choose_device,
    choose_dtype,
    describe,
    load_model,
    load_to_train,
)
from wean.models.lora import storage_dtype, trainable
from wean.models.origin import Origin
from wean.runs.card import read_licence, write_card
from wean.runs.directory import (
    Run,
    checkpoint_dir,
    drop_checkpoints,
    find_model,
    get_base_model,
    last_whole_step,
    require_same_sharding,
    rewind_metrics,
    write_config,
    write_result,
)
from wean.runs.environment import sharding_asked_for, versions
from wean.runs.report import write_report
from wean.runs.scores import MIN_ROWS, Evaluation
from wean.settings import TrainSettings
from wean.training.arguments import optimizer_factory, training_arguments
from wean.training.callbacks import (
    DiagnosticsCallback,
    History,
    ProgressBar,
    Recorder,
    RequireFiniteWeights,
    get_tried_settings,
    hint_check,
)
from wean.training.distributed import gather_trained
from wean.training.plan import Plan
from wean.training.resume import with_template
from wean.training.signals import SaveOnSignal
from wean.training.stats import Stats, announce, survey, unlearnable_rows
from wean.training.trainer import CurriculumTrainer, TrainerComponents

logger = logging.getLogger(__name__)


def execute(
    run: Run,
    plan: Plan,
    settings: TrainSettings,
    config: Mapping[str, Any],
    encoder: Encoder | None,
    loaded: Loaded | None,
) -> None:
    """`config` is what the folder is to store of the settings."""
    if loaded and sharding_asked_for() and not settings.all_weights:
        raise WeanError("To merge the adapter of a sharded model, wean needs the model's name.")
    device = choose_device(settings.device)
    dtype = choose_dtype(settings.dtype, device)
    args = training_arguments(
        settings,
        run,
        steps=plan.steps,
        seed=settings.seed,
        evaluates=bool(plan.held_out),
        device=device,
        dtype=dtype,
    )
    processes = args.distributed_state
    assert processes is not None
    # All that the rows can get wrong comes out here, before the weights are loaded.
    encoding = Encoding.load(settings.model, settings, plan.rows, encoder, loaded)
    config = with_template(run, config, encoding.tokenizer)
    components = TrainerComponents.assemble(
        settings, encoding, plan.curriculum, plan.training, plan.held_out
    )
    stats = survey(
        plan, components.lengths, components.renderer, rehearse=plan.curriculum.may_rehearse
    )
    announce(plan, stats)
    check = hint_check(plan, components.evaluator.renderer, settings.objective)
    retained = retained_windows(plan.retained, encoding)
    metric = components.evaluator.main_metric

    prepared = model_to_train(settings, dtype, loaded, run, encoding.controls(plan.training.sample))
    with SaveOnSignal() as signals, prepared as (model, write_out):
        trainer = CurriculumTrainer(
            model=model,
            args=args,
            train_dataset=plan.training,
            eval_dataset=plan.held_out or None,
            components=components,
            optimizer_factory=optimizer_factory(settings),
        )
        build_diagnostics = partial(
            DiagnosticsCallback,
            trainer,
            check=check,
            retained=retained,
            tried=get_tried_settings(plan),
        )
        history = run_training(
            run, trainer, config, signals, build_diagnostics, ProgressBar(trainer, metric)
        )
        if plan.held_out and not trainer.last_evaluation:  # It was stopped during its export.
            trainer.last_evaluation = trainer.evaluate_examples(plan.held_out)
        gathered = _gather(trainer)
        if processes.is_main_process:
            write_out(encoding.tokenizer, run, gathered)
    if processes.is_main_process:
        finish(run, _summarise(plan, stats, trainer, history, metric), describe(device, dtype))
    processes.wait_for_everyone()


@contextmanager
def model_to_train(
    settings: TrainSettings,
    dtype: torch.dtype,
    loaded: Loaded | None,
    run: Run | None = None,
    controls: Mapping[str, int] | None = None,
) -> Iterator[tuple[Any, Callable[..., None]]]:
    """The model, and a function of (tokenizer, run, gathered weights) that writes it out."""
    set_seed(settings.seed)
    saved = checkpoint_dir(run, step) if run and (step := last_whole_step(run)) else None
    name, trust = find_model(settings.model)[0], settings.trust_remote_code
    load = partial(load_model, name, trust_remote_code=trust, like=run.adapter_dir if run else None)
    stored = storage_dtype(settings, dtype)
    base = loaded.model if loaded else load_to_train(settings, stored, like=saved)
    make_savable(base)
    users = bool(loaded)
    with trainable(base, settings, users=users, controls=controls, checkpoint=saved) as model:
        yield model, partial(export, model, None if loaded else load)


def run_training(
    run: Run,
    trainer: CurriculumTrainer,
    config: Mapping[str, Any],
    signals: SaveOnSignal,
    build_diagnostics: Callable[[Recorder], TrainerCallback],
    bar: ProgressBar | None = None,
) -> History:
    """From the folder's last whole checkpoint, if it has one."""
    if (sharding := sharding_asked_for()) and not trainer.sharding:
        logger.warning(f"{sharding} needs several GPUs, so the model is not sharded.")
    step = _open_directory(run, config, trainer)
    trainer.remove_callback(PrinterCallback)  # It prints to standard output, which is for results.
    # In this order, since the first decides to save and the last writes what the others note.
    recorder = Recorder(run, trainer, signals.stop_if_asked)
    for callback in (signals, RequireFiniteWeights(), build_diagnostics(recorder), recorder):
        trainer.add_callback(callback)
    if bar and trainer.is_world_process_zero():
        trainer.add_callback(bar)
    try:
        if step is None:
            trainer.args.eval_on_start = trainer.eval_dataset is not None
            trainer.train()
        elif not trainer.is_last(checkpoint_dir(run, step), step):
            logger.info("Resuming from step %d.", step)
            trainer.train(str(checkpoint_dir(run, step)))
        else:  # Only the export is missing.
            trainer.load_last(checkpoint_dir(run, step))
    except UnpicklingError:
        raise WeanError(
            f"The last checkpoint of {run.path} is damaged, or would run code."
        ) from None
    finally:
        if bar:
            bar.close()
    if shed := trainer.hints_shed:
        logger.warning(f"To make rows fit, a hint was left out {shed:,} times.")
    return recorder.history


def finish(run: Run, result: Mapping[str, Any], device: str) -> None:
    result = {**result, "device": device, "versions": versions()}
    write_report(run, result)
    licence = read_licence(Origin.from_name(get_base_model(run)).directory)
    for form, directory in (("hf", run.model_dir), ("adapter", run.adapter_dir)):
        if directory.is_dir():
            name = f"{run.path.resolve().name}/{directory.name}"
            write_card(directory, run, result, form=form, licence=licence, name=name)
    write_result(run, result)  # Last, since it marks the run as finished.


def _open_directory(run: Run, config: Mapping[str, Any], trainer: CurriculumTrainer) -> int | None:
    """The step to resume from, if there is one."""
    processes = trainer.accelerator
    processes.wait_for_everyone()  # All have seen the folder as it was.
    with processes.main_process_first():
        require_same_sharding(run, trainer.sharding)
        # Shards load only into a model that is about to train, so the last steps are taken again.
        step = last_whole_step(run, trainer.args.max_steps if trainer.sharding else math.inf)
        if processes.is_main_process:
            drop_checkpoints(run, after=step or 0)
            write_config(run, config)
            rewind_metrics(run, step)
    return step


def _gather(trainer: CurriculumTrainer) -> dict[str, torch.Tensor] | None:
    if not trainer.sharding:
        return None
    assert trainer.model is not None
    deepspeed, main = trainer.is_deepspeed_enabled, trainer.is_world_process_zero()
    return gather_trained(trainer.model, deepspeed=deepspeed, keep=main)


def _summarise(
    plan: Plan, stats: Stats, trainer: CurriculumTrainer, history: History, metric: str
) -> dict[str, Any]:
    """What `result.json` says."""
    retained = history.retain_loss
    return {
        "steps": plan.steps,
        "metric": metric,
        "before": history.scores.get(0),
        "after": history.scores.get(plan.steps),
        "oracle": any(example.oracle for example in plan.held_out),
        "retain_loss": {"before": retained[0], "after": retained[-1]} if retained else None,
        "diagnosis": [finding._asdict() for finding in _findings(plan, stats, history)],
        "hints": _hint_table(plan, trainer.last_evaluation, metric),
        "flops": trainer.state.total_flos,
        # Counts alone: the text of hints is private, and stays out of the run folder.
        "data": {
            "training_rows": stats.training_rows,
            "held_out_rows": [example.row for example in plan.held_out],
            "rows_without_hints": len(stats.rows_without_hints),
            "hints": len(stats.hints),
            "unneeded_hints": sum(not use.needed_by for use in stats.hints),
            "tokens": stats.lengths,
        },
    }


def _findings(plan: Plan, stats: Stats, history: History) -> list[Finding]:
    findings = diagnose(checks := history.hint_use, get_tried_settings(plan))
    if cause := unlearnable_rows(plan):
        findings.insert(0, Finding("held_out_unlearnable", cause))
    if checks and (rows := checks[-1]["rows"]) < MIN_ROWS:
        message = (
            f"Rows with hints: {rows}. That is too few to tell whether the model used them or has "
            f"learned them, which takes {MIN_ROWS}. For a table and a few examples, "
            "use wean teach."
        )
        findings.append(Finding("too_few_rows", message))
    if unneeded := sum(not use.needed_by for use in stats.hints):
        message = f"Hints that no training row needs, and so were not learned: {unneeded:,}."
        findings.append(Finding("hints_unneeded", f"{message} Add rows that need them."))
    return findings


def _hint_table(plan: Plan, last: Evaluation | None, metric: str) -> list[dict[str, Any]]:
    """For each hint, the rows that need it, and the score of the held-out ones with no hints."""
    if plan.needs is None:
        return []
    scores: dict[HintKey, list[float]] = {}
    for example, prediction in zip(plan.held_out, last.predictions if last else (), strict=True):
        for key in set(map(get_hint_key, example.hints)):
            scores.setdefault(key, []).append(prediction["without_context"][metric])
    return [
        {
            "hint": need.location,
            "training_rows": need.rows,
            "held_out_rows": len(scores.get(key, ())),
            "score": fmean(scores[key]) if key in scores else None,
        }
        for key, need in plan.needs.items()
    ]
