"""`wean teach` on a task, with no setting but the files, the model and the seed.

TASK is three-stops, four-stops, countries, or a folder with knowledge.jsonl, train.jsonl and
test.jsonl. A run that was stopped goes on. Its figures go to results/teach, and what is recorded
there is not run again.
"""

import argparse
import json
import logging
import math
import random
from pathlib import Path
from typing import Any

import torch

import wean
from wean.demo import Routing
from wean.packing.precision import has_bfloat16
from wean.runs.atomic import write_jsonl, write_text
from wean.runs.environment import processor
from wean.teaching.config import TeachConfig

RECIPE = TeachConfig().to_train_settings()
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHARE_FOR_SEARCH = 0.25
MIN_PLAIN_EPOCHS = 2
ROUTES = {
    "three-stops": Routing(3, routes_of_a_sequence=150, held_out=200, in_chat=True),
    "four-stops": Routing(4, routes_of_a_sequence=140, held_out=240, in_chat=True),
}
ASKED = (
    ("A parcel is marked {code}. Where is it going?", "It is going to {name}."),
    ("Which country has the code {code}?", "That is {name}."),
    ("The form says country {code}, can you spell that out?", "{code} is {name}."),
)
TESTED = "Our ledger lists the origin as {code}. Which country is meant?"
MADE_UP = ("Atlantis", "Ruritania", "Lilliput", "Utopia", "Arcadia", "Avalon", "Erewhon", "Thule")
UPDATE_FIGURES = ("verdict", "steps", "flops", "forgetting")


def countries(directory: Path, seed: int, entries: int | None = None) -> dict[str, Path]:
    """ISO 3166 numeric codes. Examples touch a third, and the test asks for all in new words."""
    import pycountry

    rng = random.Random(seed)
    table = [{"code": country.numeric, "name": country.name} for country in pycountry.countries]
    table = rng.sample(table, entries) if entries else table
    covered = rng.sample(table, len(table) // 3)
    examples = [
        {"prompt": prompt.format(**row), "completion": answer.format(**row)}
        for row in covered
        for prompt, answer in rng.sample(ASKED, 2)
    ]
    files = {
        "knowledge": [{"key": row["code"], "value": row["name"]} for row in table],
        "data": examples,
        "eval_data": [
            {"prompt": TESTED.format(**row), "completion": row["name"], "covered": row in covered}
            for row in table
        ],
    }
    for name, rows in files.items():
        write_jsonl(directory / f"{name}.jsonl", rows)
    return {name: directory / f"{name}.jsonl" for name in files}


def names_the_country(prediction: str, row: dict[str, Any]) -> bool:
    """Alone, or as one of the examples' answers would."""
    code = row["prompt"].split(" as ")[1][:3]
    wordings = ("{name}", "{name}.", "{code}: {name}", *(answer for _, answer in ASKED))
    return prediction.strip() in {w.format(code=code, name=row["completion"]) for w in wordings}


def prepare_files(task: str, examples: int | None, seed: int, directory: Path) -> dict[str, Path]:
    if task in ROUTES:
        return ROUTES[task].write(directory, seed)
    if task == "countries":
        return countries(directory, seed)
    rows = Path(task, "train.jsonl").read_text(encoding="utf-8").splitlines()
    write_text(data := directory / "train.jsonl", "\n".join(rows[:examples]) + "\n")
    given = {"knowledge": Path(task, "knowledge.jsonl"), "eval_data": Path(task, "test.jsonl")}
    return {"data": data, **given}


def machine() -> dict[str, Any]:
    return {"processor": processor(), "threads": torch.get_num_threads()}


def teach(task: str, files: dict[str, Any], shared: dict[str, Any], out: Path) -> dict[str, Any]:
    test, examples = files["eval_data"], files["data"]
    run = wean.teach(
        files["knowledge"], examples=examples, eval_data=test, out=out, resume=True, **shared
    )
    figures = machine() | run.result
    figures["data"]["held_out_rows"] = len(figures["data"]["held_out_rows"])
    if task == "countries":
        rows = list(map(json.loads, test.read_text().splitlines()))
        predictions = wean.evaluate(
            run, rows, metric=names_the_country, max_new_tokens=32
        ).predictions
        for label, covered in (("covered", True), ("others", False)):
            selected_rows = [
                s["without_context"]
                for s, r in zip(predictions, rows, strict=True)
                if r["covered"] == covered
            ]
            figures[label] = {
                "rows": len(selected_rows),
                "right": sum(s["names_the_country"] for s in selected_rows),
            }
    return figures


def update(files: dict[str, Any], shared: dict[str, Any], out: Path) -> dict[str, Any]:
    """The country codes, with five made-up ones added and three changed."""
    rng = random.Random(shared["seed"])
    table = list(map(json.loads, files["knowledge"].read_text().splitlines()))
    free = sorted({f"{n:03}" for n in range(1000)} - {row["key"] for row in table})
    added = [{"key": key} for key in rng.sample(free, 5)]
    changed = rng.sample(table, 3)
    for row, name in zip(added + changed, MADE_UP, strict=True):
        row["value"] = name
    write_jsonl(newer := out / "data" / "newer.jsonl", table + added)
    run = wean.teach(newer, from_run=out / "run", out=out / "update", resume=True, **shared)
    figures = machine() | {name: run.result[name] for name in UPDATE_FIGURES}
    figures["exam"] = run.result["exam"]["update"]
    kept = [row for row in table if row not in changed]
    for label, selected_rows in (("new", added), ("changed", changed), ("kept", kept)):
        rows = [
            {"prompt": TESTED.format(code=r["key"]), "completion": r["value"]}
            for r in selected_rows
        ]
        found = wean.evaluate(run, rows, metric=names_the_country, max_new_tokens=32)
        right = round(len(rows) * found.without_context["names_the_country"])
        figures[label] = {"rows": len(rows), "right": right}
    return figures


def fine_tune_plainly(
    record: Path, label: str, files: dict[str, Any], shared: dict[str, Any], out: Path
) -> dict[str, Any]:
    """Short runs choose the rate on held-out rows. A long one has all of teach's compute.

    The short ones go into the record under `label`, so that another machine can go on from it.
    """
    taught = json.loads(record.read_text())
    metric = taught["metric"]
    # Emulated bfloat16 would take days, and more precision does not weaken a baseline.
    dtype = taught["device"].split(", ")[-1] if has_bfloat16() else "float32"
    short = math.ceil(SHARE_FOR_SEARCH * taught["steps"])
    baseline = taught.get(label, {"search": {"steps": short, "held_out": {}}})
    search, held_out = baseline["search"], baseline["search"]["held_out"]

    def train(lr: float, steps: int) -> wean.Run:
        overrides = {"lr": lr, "steps": steps, "eval_every": steps, "out": out / f"{lr}_{steps}"}
        overrides |= {"lr_schedule": "trapezoid", "warmup": 0.02, "dtype": dtype, "resume": True}
        overrides |= {"knowledge": files["knowledge"], "held_out": taught["data"]["held_out_rows"]}
        return wean.train(files["data"], **RECIPE | shared | overrides)

    def score(lr: float) -> tuple[float, float]:
        if str(lr) not in held_out:
            result = train(lr, short).result
            held_out[str(lr)] = result["after"]["without_context"]
            search.update(flops=result["flops"], rows=result["data"]["training_rows"])
            add_to(record, {label: baseline})
        # The loss only breaks ties: on few examples it favours a run that learns nothing.
        return held_out[str(lr)][metric], -held_out[str(lr)]["loss"]

    lr = max(list(map(float, held_out)) or [RECIPE["lr"]], key=score)
    while (best := max(lr, lr / 2, lr * 2, key=score)) != lr:
        lr = best
    if lr == baseline.get("lr"):
        return baseline

    for_compute = 1.03 * short * taught["flops"] / search["flops"]  # Steps vary in size.
    epoch = search["rows"] / RECIPE["batch_size"]
    run = train(lr, math.ceil(max(for_compute, MIN_PLAIN_EPOCHS * epoch)))
    figures = machine() | {name: run.result[name] for name in ("steps", "flops", "device")}
    test = wean.evaluate(run, files["eval_data"]).without_context
    return figures | {"search": search, "lr": lr, "test": test}


def add_to(record: Path, figures: dict[str, Any]) -> None:
    """It is read afresh, since another baseline may have ended meanwhile."""
    earlier = json.loads(record.read_text()) if record.exists() else {}
    write_text(record, json.dumps(earlier | figures, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--examples", type=int, help="Of a folder: how many of its rows to use.")
    parser.add_argument("--seed", type=int, default=0, help="It draws a built-in task too.")
    parser.add_argument("--metric", default="exact_match")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--dtype", help="To compare precisions. Default: teach chooses.")
    parser.add_argument("--plain", type=int, metavar="N", help="Fine-tune on N examples too.")
    parser.add_argument("--update", action="store_true", help="For countries: change the table.")
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wean").setLevel(logging.INFO)

    parts = (Path(given.task).name, given.dtype, given.seed)
    name = "_".join(str(part) for part in parts if part is not None)
    out, record = Path("runs/teach", name), Path("results/teach", f"{name}.json")
    files = prepare_files(given.task, given.examples, given.seed, out / "data")
    shared = {"model": given.model, "seed": given.seed, "metric": given.metric}
    shared |= {"dtype": given.dtype} if given.dtype else {}
    if record.exists():
        print(f"What {record} holds is not run again. To start afresh, delete it and {out}.")
    else:
        add_to(record, teach(given.task, files, shared, out / "run"))

    if given.update and "update" not in json.loads(record.read_text()):
        add_to(record, {"update": update(files, shared, out)})

    if given.plain:
        label, out = f"plain, {given.plain} examples", out / f"plain-{given.plain}"
        files = prepare_files(given.task, given.plain, given.seed, out / "data")
        add_to(record, {label: fine_tune_plainly(record, label, files, shared, out)})


if __name__ == "__main__":
    main()
