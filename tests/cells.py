"""Work for sweeps, in a module that their worker processes can import."""

import os

from wean import WeanError


def double_or_fail(cell, directory):
    if cell["n"] == "dies":
        os._exit(9)
    if cell["n"] == "fails":
        raise WeanError("no good")
    return {"double": 2 * cell["n"]}


def visible_gpu(cell, directory):
    return {"gpu": os.environ["CUDA_VISIBLE_DEVICES"]}


def threads_given(cell, out):
    return {"threads": int(os.environ["OMP_NUM_THREADS"])}
