"""Real processes that are killed, signalled or starved. WEAN_KILLS=20 kills at more moments."""

import os
import random
import resource
import shlex
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch

import wean
from tests.commands import start_process, wait_for_exit, wait_until
from tests.model_factories import colour_rows, glossary, save_model, write_jsonl
from wean.objectives.base import cross_entropy
from wean.runs.directory import last_whole_step

KILLS = int(os.environ.get("WEAN_KILLS", 3))


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    # With dropout, so that the random state has to be restored too.
    model = save_model(directory / "base", "gpt2", resid_pdrop=0.1)
    data = write_jsonl(directory / "data.jsonl", colour_rows(20))
    hints = write_jsonl(directory / "hints.jsonl", glossary())
    flags = "--steps 24 --batch-size 4 --eval-every 12 --lr 0.01 --device cpu --resume"
    flags += " --metric tests.commands:signalling"
    return f"train {data} --knowledge {hints} --model {model} {flags} --save-every 3"


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    """The run, and the seconds from its folder's appearing to its end."""
    out = tmp_path_factory.mktemp("unbroken") / "run"
    process = start_process(f"{command} --out {out}", log=out.with_name("log.txt"))
    wait_until(out.exists, process)
    began = time.monotonic()
    assert wait_for_exit(process) == 0
    return wean.Run(out), time.monotonic() - began


def assert_ends_as(unbroken):
    run, expected = wean.Run("run"), unbroken[0]
    for name in ("model/model.safetensors", "adapter/adapter_model.safetensors"):
        assert (run.path / name).read_bytes() == (expected.path / name).read_bytes()
    assert [record["step"] for record in run.metrics] == list(range(25))
    assert (run.metrics, run.result) == (expected.metrics, expected.result)


def signalled(command, signal_number, **more):
    """The process sends itself the signal as it evaluates step 12."""
    return start_process(
        f"{command} --out run", environment={"SIGNAL": str(int(signal_number)), **more}
    )


@pytest.mark.parametrize("trial", range(KILLS))
def test_after_a_kill_at_any_moment_the_run_ends_as_an_unbroken_one(command, unbroken, trial):
    process = start_process(f"{command} --out run")
    wait_until(Path("run").exists, process)
    # A moment from each equal part of the run, so that its start and its export are hit too.
    time.sleep(unbroken[1] * (trial + random.Random(trial).random()) / KILLS)
    process.kill()
    assert wait_for_exit(process) == -signal.SIGKILL or trial  # A late kill may find it done.
    step = last_whole_step(wean.Run("run"))
    assert wait_for_exit(start_process(f"{command} --out run")) == 0, Path("log.txt").read_text()
    assert step in (None, 24) or f"Resuming from step {step}." in Path("log.txt").read_text()
    assert_ends_as(unbroken)


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name
)
def test_a_signal_saves_the_step_and_prints_the_command_that_resumes(
    command, unbroken, signal_number
):
    assert (
        wait_for_exit(signalled(f"{command} --save-every 100", signal_number))
        == 128 + signal_number
    )
    assert last_whole_step(wean.Run("run")) == 13
    program, *printed = shlex.split(Path("log.txt").read_text().split("To go on, run: ")[1])
    assert (program, wait_for_exit(start_process(" ".join(printed)))) == ("wean", 0)
    assert_ends_as(unbroken)


def test_ctrl_c_saves_though_it_has_closed_the_output(command):
    wait_for_exit(signalled(f"{command} --save-every 100", signal.SIGINT, CLOSED_PIPE="yes"))
    assert last_whole_step(wean.Run("run")) == 13


def test_two_processes_cannot_share_a_folder(command, unbroken, cli):
    process = signalled(command, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, process)
    try:
        second = cli(*command.split(), "--out", "run")
    finally:
        os.kill(process.pid, signal.SIGCONT)
    assert (second.status, wait_for_exit(process)) == (2, 0)
    assert "Another command is using run" in second.err
    assert_ends_as(unbroken)


def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint(command, unbroken):
    wait_for_exit(signalled(command, signal.SIGKILL))
    # torch and safetensors each fail in a way of their own.
    for file in ("adapter_model.safetensors", "optimizer.pt"):
        limit = Path("run/checkpoints/checkpoint-9", file).stat().st_size - 1000
        assert (
            wait_for_exit(
                start_process(f"{command} --out run", limits={resource.RLIMIT_FSIZE: limit})
            )
            == 2
        )
        output = Path("log.txt").read_text()
        assert "Cannot write run/checkpoints: " in output
        assert "The checkpoint of step 9 is kept. Once that is put right, run: wean train" in output
    assert wait_for_exit(start_process(f"{command} --out run")) == 0
    assert_ends_as(unbroken)


def not_a_number(loss):
    return loss * torch.nan


def infinite_gradient(loss):
    return (loss - loss.detach()).sqrt()


def too_large(loss):
    return torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (not_a_number, "loss is not finite at step 4"),
        (infinite_gradient, "weights are not finite at step 4"),
        (too_large, "Out of memory"),
    ],
)
def test_a_step_that_fails_leaves_the_last_good_checkpoint(plain_model, spoil, cause):
    def objective(model, batch, progress):
        loss, count = cross_entropy(model, batch, progress)
        return spoil(loss) if progress >= 3 / 4 else loss, count

    settings = {"model": plain_model, "out": "run", "steps": 4, "save_every": 2, "held_out": 0}
    with pytest.raises(wean.WeanError, match=f"(?s){cause}.*step 2 is kept"):
        wean.train(colour_rows(), objective=objective, **settings)
    assert last_whole_step(wean.Run("run")) == 2


def test_what_a_kill_leaves_before_the_first_file_does_not_block_the_folder(plain_model):
    Path("run").mkdir()
    for name in (".wean.lock", ".config.yaml.partial"):
        Path("run", name).touch()
    assert wean.train(colour_rows(2), model=plain_model, out="run", steps=1).finished
    assert not list(Path("run").glob(".*"))
