"""What earlier releases wrote and promised. Add a fixture for each new format, and edit none."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import wean
from wean.paper.mlt.layer_supervision import layer_losses
from wean.setting_types import reference_to

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda directory: directory.name, autouse=True)
def _copied(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


@pytest.mark.draws
def test_a_finished_run_opens(cli):
    run = wean.Run("run")
    assert (run.config["steps"], len(run.metrics)) == (4, 5)
    found = wean.evaluate(run, "data.jsonl")
    for condition, scores in run.result["after"].items():
        assert found.scores[condition] == pytest.approx(scores, abs=1e-5)
    assert cli("report", "run", "--quote-hints").status == 0


def test_a_stopped_run_resumes_to_the_same_weights(cli):
    adapter = Path("run/adapter/adapter_model.safetensors")
    expected = {name: weight.clone() for name, weight in load_file(adapter).items()}
    adapter.unlink()
    Path("run/result.json").unlink()
    changed = cli("train", "--out", "run", "--resume", "--objective", "document")
    assert "--objective was 'completion'" in changed.err
    resumed = cli("train", "--out", "run", "--resume")
    assert "Resuming from step 2" in resumed.err
    torch.testing.assert_close(load_file(adapter), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("file", ["config.yaml", "checkpoints/checkpoint-2/manifest.json"])
def test_a_newer_format_is_refused_and_left_alone(cli, file):
    Path("run/result.json").unlink()
    path = Path("run", file)
    path.write_text(
        path.read_text().replace("format: 1", "format: 9").replace('"format": 1', '"format": 9')
    )
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    refused = cli("train", "--out", "run", "--resume")
    assert (refused.status, "Upgrade wean" in refused.err) == (2, True)
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize(
    ("settings", "losses"),
    [
        ({}, [5.7639, 5.8133, 5.6631, 5.7642]),
        (
            {"placement": "inline", "distractors": 1, "optimizer": "muon", "accumulation": 2},
            [5.761, 5.7827, 5.724, 5.8319],
        ),
        ({"curriculum": "paced", "all_weights": True}, [5.7642, 5.8161, 5.6056, 5.6147]),
        ({"curriculum": "wrong", "packing": "never"}, [5.7667, 5.797, 5.6625, 5.7623]),
        ({"objective": "distill", "curriculum": "none"}, [0.0003, 0.0005, 0.0037, 0.0012]),
        ({"objective": "document"}, [5.822, 5.8284, 5.7382, 5.7891]),
    ],
)
def test_a_seeded_run_has_the_losses_that_it_had_in_the_first_release(settings, losses):
    shared = {"model": "base", "steps": 4, "batch_size": 4, "lr": 0.01, "held_out": 0}
    run = wean.train("data.jsonl", knowledge="hints.jsonl", out="again", **shared, **settings)
    found = [record["loss"] for record in run.metrics if "loss" in record]
    assert found == pytest.approx(losses, abs=2e-4)


def test_a_run_of_the_lab_stores_the_names_that_it_always_did():
    assert reference_to(layer_losses) == "wean.mlt.layer_supervision:layer_losses"
