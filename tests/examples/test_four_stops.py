import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "four_stops"


@pytest.fixture
def task():
    subprocess.run([sys.executable, EXAMPLE / "task.py", "task", "--seed", "3"], check=True)
    return Path("task")


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_there_are_20000_different_routes_of_four_stops_among_20_cities(task):
    training, held_out = read(task / "train.jsonl"), read(task / "test.jsonl")
    assert (len(training), len(held_out)) == (19800, 200)
    routes = {tuple(row["prompt"].split()[1:-1]) for row in training + held_out}
    assert Counter(len(set(route)) for route in routes) == {4: 20000}
    assert len(read(task / "knowledge.jsonl")) == 20


def test_reading_first_answers_from_the_zones_that_it_shows(task, cli, plain_model, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parents[1])
    shown = cli(
        *("preview", task / "test.jsonl", "--knowledge", task / "knowledge.jsonl"),
        *("--config", EXAMPLE / "config.yaml", "--model", plain_model),
        *("--read-first", "examples.four_stops.task:carrier", "--progress", 0),
        *("--rows", 20, "--json"),
    )
    rows = [json.loads(line) for line in shown.out.splitlines()]
    answers = {(row["prompt"].split().count("red") % 2, row["target"]) for row in rows}
    assert answers == {(0, " air</s>"), (1, " sea</s>")}
