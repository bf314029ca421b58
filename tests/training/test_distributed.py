"""Two real processes on loopback, against one at the same global batch."""

import json
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import wean
from tests.commands import start_process, wait_for_exit
from tests.model_factories import colour_rows, glossary, save_model, write_jsonl
from tests.reference_loss import flatten_weights

TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {}"
ACCELERATE = (
    "-m accelerate.commands.launch --num_processes 2 --main_process_ip 127.0.0.1 "
    "--main_process_port {}"
)
FSDP = "--use_fsdp --fsdp_version 2 --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP"
FSDP += f" --fsdp_reshard_after_forward true {Path(__file__).parents[1] / 'sharding.py'}"
SLOW = {
    "torchrun": f"{TORCHRUN} -m wean",
    "accelerate": f"{ACCELERATE} --multi_gpu -m wean",
    "FSDP": f"{ACCELERATE} {FSDP}",
    "ZeRO-2": f"{ACCELERATE} --use_deepspeed --zero_stage 2 -m wean",
    "ZeRO-3": f"{ACCELERATE} --use_deepspeed --zero_stage 3 --zero3_init_flag true -m wean",
}
# The second process alone hears the signal, during the evaluation of step 3.
SIGNALLING_METRIC = """
import os, pathlib, signal

def score(prediction, row):
    if os.environ.get("RANK") == "1" and not pathlib.Path("resumed").exists():
        if '"step": 2' in pathlib.Path("two/metrics.jsonl").read_text():
            os.kill(os.getpid(), signal.SIGTERM)
    return len(prediction)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def launch(launcher, flags):
    """Whether all went well, and what was printed."""
    command = [sys.executable, *launcher.format(free_port()).split(), "train", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    return done.returncode == 0, done.stderr


def fork(flags):
    """As `launch`, with the variables that a launcher sets and no wait for imports."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    processes = [
        start_process(
            f"train {flags}", log=f"{r}.txt", environment={**shared, "RANK": r, "LOCAL_RANK": r}
        )
        for r in "01"
    ]
    statuses = list(map(wait_for_exit, processes))
    assert "Training on" not in Path("1.txt").read_text()  # It knew that it was the second.
    return statuses == [0, 0], Path("0.txt").read_text()


@pytest.mark.parametrize(
    ("train", "all_weights"),
    [
        pytest.param(fork, False, id="forked"),
        *(
            pytest.param(
                partial(launch, launcher), whole, id=f"{name}, {kind}", marks=pytest.mark.slow
            )
            for name, launcher in SLOW.items()
            for kind, whole in (("LoRA", False), ("all weights", True))
        ),
    ],
)
def test_two_processes_that_are_stopped_and_resumed_give_what_one_does(train, all_weights):
    # With hints, two rows pass this model's limit and so need two packs, on one process but not
    # always on the other. The last batch of an epoch has one row, and so one process has none.
    save_model(Path("base"), max_position_embeddings=28, tie_word_embeddings=True)
    uneven = [{"prompt": "ant", "completion": " red" * count} for count in (1, 20)]
    write_jsonl(Path("data.jsonl"), colour_rows(7) + uneven)
    write_jsonl(Path("five.jsonl"), colour_rows(5))
    write_jsonl(Path("hints.jsonl"), glossary())
    Path("signalling.py").write_text(SIGNALLING_METRIC)
    settings = {"data": "data.jsonl", "eval_data": "five.jsonl", "knowledge": "hints.jsonl"}
    settings |= {"model": "base", "steps": 6, "batch_size": 8, "accumulation": 2, "device": "cpu"}
    settings |= {"packing": "always", "eval_batch_size": 2, "eval_every": 3, "save_every": 100}
    # Under plain descent, the weights differ as the gradients do.
    settings |= {"optimizer": "sgd", "lr": 0.1, "all_weights": all_weights}
    Path("run.yaml").write_text(json.dumps({**settings, "metric": "signalling:score"}))

    _, output = train("--config run.yaml --out two")
    assert "use the same launcher" in output, output
    assert Path("two/checkpoints/checkpoint-4/manifest.json").exists()
    Path("resumed").touch()
    went_well, output = train("--out two --resume")
    assert went_well and "not sharded" not in output and "Rows are padded" not in output, output

    one, two = wean.train(config="run.yaml", out="one"), wean.Run("two")
    load = AutoModelForCausalLM.from_pretrained
    torch.testing.assert_close(
        flatten_weights(load(two.model_dir)),
        flatten_weights(load(one.model_dir)),
        atol=1e-5,
        rtol=0,
    )
    for found, expected in zip(two.metrics, one.metrics, strict=True):
        for name, value in expected.items():
            assert found[name] == pytest.approx(value, abs=1e-5), name


def test_two_processes_keep_one_pace_and_one_teacher(files, plain_model):
    flags = f"data.jsonl --knowledge glossary.jsonl --model {plain_model} --steps 30 --held-out 0"
    flags += " --batch-size 4 --curriculum paced --objective distill --optimizer sgd --lr 0.1"
    went_well, output = fork(f"{flags} --out two --device cpu")
    assert went_well, output
    one, two = wean.train(config="two/config.yaml", out="one"), wean.Run("two")
    for name in ("dropout_rate", "loss"):
        found, expected = ([record[name] for record in run.metrics[1:]] for run in (two, one))
        assert found == pytest.approx(expected, abs=1e-5)
    assert 0 < two.metrics[22]["dropout_rate"] < 1


def test_two_processes_match_states_as_one_does(files, chat_model):
    # The last batch has one row, and so one process has none. Some passes have no answer.
    rows = colour_rows(9)
    write_jsonl(Path("data.jsonl"), rows[:3] + [{"prompt": row["prompt"]} for row in rows[3:]])
    flags = f"data.jsonl --knowledge glossary.jsonl --model {chat_model} --steps 6 --held-out 0"
    flags += " --batch-size 4 --objective match --placement inline --optimizer sgd --lr 0.1"
    went_well, output = fork(f"{flags} --out two --device cpu")
    assert went_well, output
    one, two = wean.train(config="two/config.yaml", out="one"), wean.Run("two")
    found, expected = ([r["loss"] for r in run.metrics if "loss" in r] for run in (two, one))
    assert found == pytest.approx(expected, abs=1e-4)
