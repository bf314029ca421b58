"""Lazy imports: each one resolves, and none is resolved before it is needed."""

import subprocess
import sys
from importlib import import_module

import pytest

SLOW_LIBRARIES = {"matplotlib", "numba", "openai", "peft", "torch", "transformers"}
CLI_SCRIPT = """
import sys
from wean.cli.app import main
try:
    main()
finally:
    print(*sys.modules)
"""


@pytest.mark.parametrize("module_name", ["wean", "wean.theory", "wean.paper.theory"])
def test_every_public_name_resolves(module_name):
    module = import_module(module_name)
    for name in module.__all__:
        assert getattr(module, name).__name__ == name


@pytest.mark.parametrize(
    ("command_line", "expected_status"),
    [
        ("--help", 0),
        ("reproduce --help", 0),
        ("teach missing.csv --model missing --out run", 2),
        ("train missing.jsonl --model missing --out run", 2),
        ("export missing --out exported", 2),
    ],
)
def test_help_and_input_errors_import_no_slow_library(command_line, expected_status):
    command = [sys.executable, "-c", CLI_SCRIPT, *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == expected_status, process.stderr
    assert not SLOW_LIBRARIES & set(process.stdout.splitlines()[-1].split())
