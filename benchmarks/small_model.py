"""Times stage 2 on the compact MLT model beside a plain loop: python benchmarks/small_model.py

Both run a whole annealing schedule on the same samples, with the recipe's optimiser. The plain
loop pads each batch, and its tensors are made beforehand, off the clock.
"""

import tempfile
import time
from functools import partial
from statistics import median
from typing import Any

import torch
from measuring import Stopwatch, save, time_data_work
from transformers import PrinterCallback, TrainingArguments

from wean.curriculum.build import build_curriculum
from wean.encoding.renderer import ExampleRenderer
from wean.evaluation.evaluator import Evaluator
from wean.objectives.base import Objective, cross_entropy
from wean.packing.batch import Collator
from wean.paper.experiments.arms import ONE_LEVEL
from wean.paper.experiments.recipe import COMPACT
from wean.paper.mlt.compact import CompactEncoder
from wean.settings import CurriculumSettings, ScoringSettings
from wean.training.muon import MuonWithAdamW
from wean.training.step import rows_of_step
from wean.training.trainer import CurriculumTrainer, TrainerComponents

STEPS, BATCH_SIZE, ROUNDS = 60, COMPACT.training["batch_size"], 3

rows = COMPACT.samples(0, shows_unused_rules=True).training(STEPS * BATCH_SIZE)
curriculum = build_curriculum(CurriculumSettings(one_group=ONE_LEVEL), rows.sample)
renderer = ExampleRenderer(
    curriculum, CompactEncoder(COMPACT.untrained(0).model.config.vocabulary), 0
)
muon = partial(MuonWithAdamW, lr=COMPACT.training["lr"], weight_decay=0, betas=(0.9, 0.98))


def with_wean() -> dict[str, Any]:
    quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "use_cpu": True}
    trainer = CurriculumTrainer(
        model=COMPACT.untrained(0).model,
        args=TrainingArguments(tempfile.gettempdir(), BATCH_SIZE, max_steps=STEPS, **quiet),
        train_dataset=rows,
        components=TrainerComponents(renderer, Evaluator(renderer, ScoringSettings()), Objective()),
        optimizer_factory=muon,
        callbacks=[stopwatch := Stopwatch()],
    )
    trainer.remove_callback(PrinterCallback)
    data_seconds = time_data_work(trainer)
    trainer.train()
    seconds = sum(stopwatch.seconds)
    return {"wean": len(rows) / seconds, "data_share": data_seconds() / seconds}


def plain() -> dict[str, Any]:
    sampler = partial(rows_of_step, rows, BATCH_SIZE, 0)
    collator = Collator(torch.device("cpu"), torch.float32, selects_logits=False)
    batches = [
        collator.padded([renderer(rows[n], step / STEPS).sequences[0] for n in sampler(step)])
        for step in range(STEPS)
    ]
    model = COMPACT.untrained(0).model
    optimizer, start = muon(list(model.named_parameters())), time.perf_counter()
    for batch in batches:
        loss, count = cross_entropy(model, batch, 0)
        (loss / count).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    return {"plain": len(rows) / (time.perf_counter() - start)}


def main() -> None:
    rounds = [with_wean() | plain() for _ in range(ROUNDS)]
    figures = {name: [round(one[name], 3) for one in rounds] for name in rounds[0]}
    ratio = round(median(one["wean"] / one["plain"] for one in rounds), 2)
    print(ratio, figures)
    share = figures.pop("data_share")
    save("small_model", {"times_as_fast": ratio, "samples_a_second": figures, "data_share": share})


if __name__ == "__main__":
    main()
