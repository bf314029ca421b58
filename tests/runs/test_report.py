import re
from pathlib import Path

import pytest

import wean
from tests.model_factories import colour_rows
from wean.runs.report import write_report

SLY = "<script>alert(1)</script>"


@pytest.fixture
def run(plain_model):
    rows = [{**row, "context": ["a secret"]} for row in colour_rows(20)]
    return wean.train(rows, model=plain_model, out="run", steps=3, system=SLY)


@pytest.mark.draws
def test_the_report_plots_the_run_and_stands_alone(run):
    page = run.report_file.read_text(encoding="utf-8")
    labels = set(re.findall(r">([^<]+)</text>", page))
    assert labels >= {"exact match", "token accuracy", "loss", "dropout rate"}
    assert labels >= {"held out, with hints", "held out, without hints"}
    assert f"<td>{run.result['after']['without_context']['loss']:.3f}</td>" in page
    assert "an oracle" in page
    assert "&lt;script&gt;" in page
    assert not re.search(r'<script|secret|(src|href)="(?!#|data:)', page)


@pytest.mark.draws
def test_a_run_that_has_not_finished_has_a_report_too(run):
    Path("run/result.json").unlink()
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    page = write_report(run).read_text(encoding="utf-8")
    assert "has not finished" in page
    assert "dropout rate</text>" in page
