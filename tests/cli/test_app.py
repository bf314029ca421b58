import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import wean
from tests.model_factories import write_jsonl

pytestmark = pytest.mark.usefixtures("files")

DATA = ("data.jsonl", "--knowledge", "glossary.jsonl")


def test_preview_prints_a_line_of_json_for_each_row(cli):
    done = cli("preview", *DATA, "--json", "--rows", 0, "--placement", "inline")
    rows = [json.loads(line) for line in done.out.splitlines()]
    assert [row["row"] for row in rows] == list(range(1, 21))
    assert sorted(rows[0].pop("hints")) == ["ant: red", "bee: blue"]
    assert rows[0] == {"row": 1, "prompt": "what colour is ant (red) bee (blue)", "target": " red"}
    late = json.loads(cli("preview", *DATA, "--json", "--rows", 1, "--progress", 0.6).out)
    assert (late["hints"], late["prompt"]) == ([], "what colour is ant bee")


def test_preview_colours_hints_and_loss_and_obeys_nothing_in_the_text(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    write_jsonl(
        Path("a.jsonl"), [{"prompt": "[red]\x1b[2J", "completion": "yes", "context": "tip"}]
    )
    shown = cli("preview", "a.jsonl").out
    assert "\x1b[33mtip\x1b[0m" in shown
    assert "[red]\\x1b[2J\x1b[1;4;32myes" in shown


def test_stats_as_a_table_and_as_json(cli, plain_model):
    table = cli("preview", *DATA, "--stats", "--model", plain_model).out
    assert all(
        words in table for words in ("18 training rows", "tokens", "times shown", "ant: red")
    )
    found = json.loads(cli("preview", *DATA, "--stats", "--json", "--steps", 4).out)
    assert (found["steps"], found["unit"], len(found["hints"])) == (4, "characters", 16)


@pytest.mark.draws
def test_train_then_eval_then_report(cli, chat_model):
    trained = cli(
        "train", *DATA, "--model", chat_model, "--out", "run", "--steps", 4, "--all-weights"
    )
    assert trained.status == 0
    assert "after, without hints" in trained.out
    assert not re.search(r"step \d", trained.out)
    assert "step 4/4  loss" in trained.err
    assert "dropout 100%" in trained.err
    assert not Path("run/adapter").exists()
    assert cli("train", "--out", "run", "--resume").out == trained.out

    scores = json.loads(cli("eval", "run", *DATA, "--json", "--predictions", "said.jsonl").out)
    assert {name: list(values) for name, values in scores.items()} == {
        name: ["rows", "exact_match", "token_accuracy", "loss"]
        for name in ("with_context", "without_context")
    }
    assert len(Path("said.jsonl").read_text(encoding="utf-8").split("\n")) == 20 + 1
    assert "oracle" in cli("eval", "run", *DATA, "--match-in", "both").err

    Path("run/report.html").unlink()
    assert cli("report", "run").out == "run/report.html\n"
    assert Path("run/report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("preview", "DATA is required"),
        ("preview dat.jsonl", "Did you mean 'data.jsonl'"),
        ("preview data.jsonl --progress 2", "--progress '2'"),
        ("preview data.jsonl --placement after", "'before', 'system' or 'inline'"),
        ("preview glossary.jsonl", "glossary.jsonl has no column 'prompt'"),
        ("train data.jsonl --out run", "--model is required"),
        ("eval model data.jsonl --predictions data.jsonl", "is an input"),
        ("train --out run --resume", "no run to resume"),
        ("preview data.jsonl --completion-column prompt", "the same column"),
        ("report .", "not a run folder"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(cli, arguments, message):
    done = cli(*arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_version(cli):
    assert cli("--version").out == f"wean {wean.__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("wean tr", "train"),
        ("wean train --placement in", "inline"),
        ("wean reproduce search --se", "--seeds"),
    ],
)
def test_the_shell_completes_commands_and_flags(cli, monkeypatch, typed, offered):
    monkeypatch.setenv("_WEAN_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert cli().out.split() == [offered]


def test_nothing_is_printed_while_the_interpreter_shuts_down(plain_model):
    """Triton, which transformers imports, reports each of its objects that is never collected."""
    program = (
        "import atexit, sys; atexit.register(print, 'last exit handler', file=sys.stderr);"
        "from wean.cli.app import main; main()"
    )
    command = [sys.executable, "-c", program, "ask", plain_model, "ant", "--max-new-tokens", "1"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stderr.splitlines()[-1] == "last exit handler"


def test_help_imports_no_command():
    command = [sys.executable, "-X", "importtime", "-m", "wean", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "reproduce" in done.stdout
    assert "wean.cli.terminal" in done.stderr
    assert "wean.api" not in done.stderr
