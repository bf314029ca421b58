import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import wean
from tests.model_factories import colour_rows, glossary, save_model
from tests.reference_loss import flatten_weights
from wean.objectives.base import cross_entropy

ROWS = [{**row, "mood": "calm"} for row in colour_rows(20)]


@dataclass
class Interrupting:
    at: float = 1

    def __call__(self, model, batch, progress):
        if progress >= self.at:
            raise KeyboardInterrupt
        return cross_entropy(model, batch, progress)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    # With dropout, so that the random state has to be restored too.
    model = save_model(tmp_path_factory.mktemp("base"), "gpt2", resid_pdrop=0.1)
    # An epoch is 5 steps, of which the last is short.
    settings = {"knowledge": glossary(), "model": model, "steps": 12, "batch_size": 4}
    settings |= {"accumulation": 2, "save_every": 2, "eval_every": 6, "lr": 0.01}
    settings |= {"objective": Interrupting(), "prompt_template": "{mood} {prompt}"}
    return lambda data=ROWS, **changes: wean.train(data, **{"out": "run", **settings, **changes})


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def stopped(train):
    with pytest.raises(KeyboardInterrupt):
        train(objective=Interrupting(at=9 / 12))


def assert_same(run, expected):
    load = AutoModelForCausalLM.from_pretrained
    assert torch.equal(
        flatten_weights(load(run.model_dir)), flatten_weights(load(expected.model_dir))
    )
    assert run.metrics == expected.metrics
    assert run.result == expected.result


def test_a_run_stopped_in_its_second_epoch_ends_as_an_unbroken_one(train, stopped, unbroken):
    assert_same(train(resume=True), unbroken)


def test_a_paced_run_goes_on_at_the_pace_that_it_had_reached(train):
    settings = {"curriculum": "paced", "steps": 30, "save_every": 7, "one_group": 0.5}
    settings |= {"eval_every": 30, "accumulation": 1}
    with pytest.raises(KeyboardInterrupt):
        train(objective=Interrupting(at=22 / 30), **settings)
    resumed = train(resume=True, **settings)
    assert_same(resumed, train(out="unbroken", **settings))
    rates = [record["dropout_rate"] for record in resumed.metrics[1:]]
    assert (rates[0], rates[-1]) == (0, 1)
    assert 0 < rates[21] < 1


def test_a_damaged_checkpoint_is_passed_over(train, stopped, unbroken, caplog):
    Path("run/checkpoints/checkpoint-8/optimizer.pt").unlink()
    Path("run/checkpoints/checkpoint-10").mkdir()
    assert_same(train(resume=True), unbroken)
    assert caplog.text.count("is incomplete") == 2


def test_a_run_that_lacks_only_its_model_takes_no_further_step(train, unbroken):
    shutil.copytree(unbroken.path, "run", ignore=shutil.ignore_patterns("model", "result.json"))
    assert_same(train(resume=True), unbroken)


@pytest.mark.draws
def test_a_finished_run_is_neither_repeated_nor_overwritten(train, unbroken):
    written = unbroken.report_file.stat().st_mtime_ns
    assert train(out=unbroken.path, resume=True).report_file.stat().st_mtime_ns == written
    with pytest.raises(wean.WeanError, match="already holds a run"):
        train(out=unbroken.path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "--seed was 0 and is now 1"),
        ({"batch_size": 8}, "--batch-size was 4"),
        ({"data": ROWS[::-1]}, "rows or hints have changed"),
        ({"data": [{**row, "mood": "cross"} for row in ROWS]}, "rows or hints have changed"),
        ({"objective": None}, "encoder or objective"),
        ({"knowledge": glossary()[1:]}, "rows or hints have changed"),
    ],
)
def test_another_run_is_not_resumed(train, unbroken, change, message):
    with pytest.raises(wean.WeanError, match=message):
        train(out=unbroken.path, resume=True, **change)


def test_a_run_with_no_checkpoint_may_start_again_with_other_settings(train, unbroken):
    with pytest.raises(KeyboardInterrupt):
        train(objective=Interrupting(at=1 / 12), lr=1.0)
    assert_same(train(resume=True), unbroken)


def test_a_model_may_move_but_not_change(train, stopped, unbroken):
    with pytest.raises(wean.WeanError, match="not the model that it started from"):
        train(resume=True, model=save_model(Path("other"), "gpt2", seed=1))
    assert_same(
        train(resume=True, model=shutil.copytree(unbroken.config["model"], "moved")), unbroken
    )


def test_a_sharded_checkpoint_is_not_resumed_by_one_process(train, stopped):
    manifest = Path("run/checkpoints/checkpoint-8/manifest.json")
    manifest.write_text(manifest.read_text().replace("null", '"ZeRO-2 over 2"'))
    with pytest.raises(wean.WeanError, match="saved with ZeRO-2 over 2"):
        train(resume=True)
