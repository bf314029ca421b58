"""The command line in real processes, which start quickly since they fork with torch loaded."""

import gc
import multiprocessing
import os
import resource
import signal
import sys
import time
from pathlib import Path

_TIMEOUT_SECONDS = 600  # Seconds. Only a process that hangs should reach it.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["wean.cli.commands", "wean.training.run", "wean.teaching.pipeline"])


def start_process(command, *, log="log.txt", limits=None, environment=None):
    process = FORKS.Process(
        target=_main, args=(command, Path.cwd(), log, limits or {}, environment or {}), daemon=True
    )
    process.start()
    return process


def wait_for_exit(process):
    process.join(_TIMEOUT_SECONDS)
    if process.exitcode is None:
        process.kill()
        raise TimeoutError
    return process.exitcode


def wait_until(condition, process):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert process.is_alive() and time.monotonic() < deadline
        time.sleep(0.005)


def signalling(prediction, row):
    """A metric that sends its own process the signal in SIGNAL, once, if a step has been taken."""
    if "SIGNAL" in os.environ and Path("run/metrics.jsonl").read_text():
        os.kill(os.getpid(), int(os.environ.pop("SIGNAL")))
    return 0


def _main(command, directory, log, limits, environment):
    import torch

    from wean.cli.app import main

    gc.freeze()
    os.chdir(directory)
    os.environ.update(environment)
    torch.set_num_threads(1)
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    if environment.get("CLOSED_PIPE"):
        _close_output_at_signal()
    os.dup2(file, 1)
    os.dup2(file, 2)
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    sys.argv = ["wean", *command.split()]
    main()


def _close_output_at_signal():
    """As Ctrl-C does to a `tee` that reads it."""
    kill = os.kill

    def close_and_kill(*arguments):
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 2)
        kill(*arguments)

    os.kill = close_and_kill
