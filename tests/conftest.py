import gc
import logging
import os
import sys
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

from tests import model_factories
from tests.commands import FORKS
from wean.cli.app import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")
# Models this small gain nothing from threads, and lose much when the cores are busy.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"  # For the processes that tests start.


@pytest.fixture(autouse=True, scope="module")
def _imports_are_no_garbage():
    """Searching the objects of torch and transformers for garbage took a fifth of the time."""
    gc.freeze()
    yield
    gc.unfreeze()  # Triton reports objects that are still frozen at exit as leaks.


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _reports_without_drawings(request, monkeypatch):
    """Drawing a report's plots takes a third of a tiny run. They are still put together."""
    if not request.node.get_closest_marker("draws"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture
def forked_runs(monkeypatch):
    """A sweep's processes start with torch loaded, which saves ten seconds each."""
    monkeypatch.setattr("multiprocessing.get_context", lambda method: FORKS)


@pytest.fixture(scope="session")
def plain_model(tmp_path_factory):
    return model_factories.save_model(tmp_path_factory.mktemp("plain"), tie_word_embeddings=True)


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return model_factories.save_model(
        tmp_path_factory.mktemp("chat"), template=model_factories.CHATML
    )


@pytest.fixture
def files(tmp_path):
    """data.jsonl and glossary.jsonl, in the working directory."""
    model_factories.write_jsonl(tmp_path / "data.jsonl", model_factories.colour_rows(20))
    model_factories.write_jsonl(tmp_path / "glossary.jsonl", model_factories.glossary())


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, which has torch loaded already."""
    logger = logging.getLogger("wean")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["wean", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Outcome(stopped.value.code, *capsys.readouterr())

    return run
