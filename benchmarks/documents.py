"""`wean teach` on a document or a system prompt, with no setting but the files, model and seed.

TASK is facts, rules, or a document with a file of test --questions. A run that was stopped goes on.
Its figures go to results/teach, and what is recorded there is not run again.
"""

import argparse
import json
import logging
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml
from teaching import MODEL, machine

import wean
from wean.evaluation.gap import LONGEST_ANSWER
from wean.generation.local import LocalGenerator
from wean.models.encoding import Encoding
from wean.models.load import load_to_run
from wean.models.source import resolve_rows
from wean.packing.batcher import Batcher
from wean.runs.atomic import write_text
from wean.runs.directory import find_model
from wean.settings import EvaluateSettings
from wean.teaching.config import TeachConfig

RECIPE = TeachConfig().to_train_settings()
FACTS = Path(__file__).with_name("questions") / "campsite.yaml"
RULES = """\
You are Captain Flint, an old pirate who answers questions aboard his ship.

Talk like a pirate in every reply, with words such as "ahoy", "matey" and "ye".

Never use lists or headings.
"""
PIRATE = re.compile(r"\b(ahoy|mateys?|ye|yer|arr+|aye|hearties|scurvy|landlubbers?)\b", re.I)
LISTS = re.compile(r"^\s*(\d+\.|[-*#])|\*\*", re.MULTILINE)
ASKING = (
    "What is {}?",
    "Why is {} important?",
    "How would you describe {}?",
    "Can you give me some advice on {}?",
    "What do you think of {}?",
    "Where can I learn about {}?",
    "Is {} difficult?",
    "How do I get started with {}?",
)
SUBJECTS = re.split(
    r",\s+",
    """knitting, algebra, skiing, pottery, astronomy, baking, swimming, chemistry, budgeting,
    painting, cycling, meditation, carpentry, geography, typing, dancing, fishing, statistics,
    singing, hiking, accounting, juggling, biology, tennis, sewing, philosophy, driving, drawing,
    nursing, archery, economics""",
)


@dataclass(frozen=True)
class Task:
    document: Path
    examples: Path | None
    test: list[str]
    mark: Callable[[str, str], float]
    """Of a question and the reply."""


def facts(directory: Path, rng: random.Random) -> Task:
    lines, values = ["# Otter Bay Campsite"], {}
    for heading, entries in yaml.safe_load(FACTS.read_text(encoding="utf-8")).items():
        lines.append(f"\n## {heading}")
        for entry in entries:
            lines.append("- " + entry["fact"].format(value := rng.choice(entry["values"])))
            values |= dict.fromkeys(entry["questions"], value)
    write_text(page := directory / "campsite.md", "\n".join(lines) + "\n")

    def mark(question: str, reply: str) -> float:
        return bool(re.search(rf"(?<!\d){values[question]}(?!\d)", reply, re.IGNORECASE))

    return Task(page, None, list(values), mark)


def rules(directory: Path, rng: random.Random) -> Task:
    """200 questions to train on. The test has other subjects."""
    subjects = rng.sample(SUBJECTS, len(SUBJECTS))
    asked = [wording.format(subject) for subject in subjects for wording in ASKING]
    write_text(prompt := directory / "system-prompt.md", RULES)
    write_text(examples := directory / "questions.txt", "\n".join(asked[:200]) + "\n")

    def mark(question: str, reply: str) -> float:
        return fmean([bool(PIRATE.search(reply)), not LISTS.search(reply)])

    return Task(prompt, examples, asked[200:], mark)


def document(text: Path, questions: Path) -> Task:
    patterns = yaml.safe_load(questions.read_text(encoding="utf-8"))

    def mark(question: str, reply: str) -> float:
        return bool(re.search(patterns[question], " ".join(reply.split()), re.IGNORECASE))

    return Task(text, None, list(patterns), mark)


def replies(model: Any, task: Task, questions: list[str], dtype: str, hinted: bool) -> list[str]:
    given = {"data": [{"prompt": text} for text in questions], "knowledge": task.document}
    given |= {"placement": "system", "dtype": dtype}
    rows, settings = resolve_rows(EvaluateSettings, model, None, given, questions=True)
    renderer = Encoding.load(settings.model, settings, rows, None).with_context(settings, [])
    loaded = load_to_run(find_model(settings.model)[0], settings)
    generator = LocalGenerator(loaded, Batcher(loaded), renderer)
    return [
        completion.text for completion in generator.replies(rows, LONGEST_ANSWER, with_hints=hinted)
    ]


def accuracy(model: Any, task: Task, dtype: str, *, hinted: bool = False) -> float:
    return fmean(
        map(task.mark, task.test, replies(model, task, task.test, dtype, hinted), strict=True)
    )


def teach(task: Task, shared: dict[str, Any], out: Path, writer: str | None) -> dict[str, Any]:
    test = [{"prompt": question} for question in task.test]
    given = {"examples": task.examples, "eval_data": test, "out": out, "resume": True}
    run = wean.teach(task.document, writer=writer, **given, **shared)
    dtype = run.result["device"].split(", ")[-1]
    scores = {
        "bare": accuracy(shared["model"], task, dtype),
        "prompted": accuracy(shared["model"], task, dtype, hinted=True),
        "taught": accuracy(run, task, "float32"),
    }
    return {**machine(), **run.result, "writer": writer, "accuracy": scores}


def baseline(
    objective: str, taught: wean.Run, task: Task, shared: dict[str, Any], out: Path
) -> dict[str, Any]:
    """`train` on teach's questions, as the prompted model answers them, with teach's optimiser.

    Distillation takes as many steps as teach. Under `document` every row holds the whole text, so
    that has two rows a step, and at least teach's FLOPs.
    """
    lines = (taught.path / "private" / "rows.jsonl").read_text(encoding="utf-8").splitlines()
    asked, dtype = [json.loads(line)["prompt"] for line in lines], taught.result["device"][5:]
    if not (data := out.with_name("prompted.json")).exists():
        pairs = zip(asked, replies(shared["model"], task, asked, dtype, hinted=True), strict=True)
        write_text(
            data, json.dumps([{"prompt": q, "completion": a} for q, a in pairs if a.strip()])
        )
    overrides = {
        "knowledge": task.document,
        "placement": "system",
        "objective": objective,
        "held_out": 0,
    }
    overrides |= {"lr_schedule": "trapezoid", "warmup": 0.02, "dtype": dtype, "resume": True}
    overrides["lr"], steps = taught.config["lr"], taught.result["steps"]
    if objective == "document":
        overrides |= {"curriculum": "full", "batch_size": 2}
        one = wean.train(
            data, **RECIPE | shared | overrides, steps=1, out=out.with_name("one-step")
        )
        steps = math.ceil(1.05 * taught.result["flops"] / one.result["flops"])
    run = wean.train(data, **RECIPE | shared | overrides, steps=steps, eval_every=steps, out=out)
    test = [{"prompt": question} for question in task.test]
    return {
        **machine(),
        **{name: run.result[name] for name in ("steps", "flops")},
        "accuracy": accuracy(run, task, "float32"),
        "eval_gap": wean.evaluate(run, test, dtype=dtype).gap,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--questions", type=Path, help="YAML: each with a right reply's pattern.")
    parser.add_argument("--seed", type=int, default=0, help="It draws a built-in task too.")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--writer", help="As for `teach`. It gets a record of its own.")
    parser.add_argument("--beside", nargs="*", default=[], choices=("distill", "document"))
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wean").setLevel(logging.INFO)

    name = f"{Path(given.task).stem}{'_with-writer' * bool(given.writer)}_{given.seed}"
    out, record = Path("runs/teach", name), Path("results/teach", f"{name}.json")
    if make := {"facts": facts, "rules": rules}.get(given.task):
        task = make(out / "data", random.Random(given.seed))
    else:
        task = document(Path(given.task), given.questions)
    shared = {"model": given.model, "seed": given.seed}
    if record.exists():
        figures = json.loads(record.read_text())
    else:
        figures = teach(task, shared, out / "run", given.writer)
    write_text(record, json.dumps(figures, indent=1) + "\n")
    for objective in given.beside:
        if objective not in figures:
            taught = wean.Run(out / "run")
            figures[objective] = baseline(objective, taught, task, shared, out / objective)
            write_text(record, json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    main()
