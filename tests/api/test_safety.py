"""Nothing runs, is fetched or is given away unless the user asks."""

import json
import os
import shutil
import socket
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import wean
from tests.model_factories import colour_rows, make_tokenizer, save_model, write_jsonl

SECRET = "<b>zyxw</b> & \x1b[31m"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture
def train(files, cli):
    flags = "train data.jsonl --out run --steps 2 --save-every 1 --held-out 0"
    return lambda *more: cli(*flags.split(), *more)


def test_a_models_code_runs_only_with_the_flag_even_on_resume(train, cli, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(Path.cwd()))
    monkeypatch.syspath_prepend(Path.cwd())
    config = save_model(Path("base")) / "config.json"
    Path("base/own.py").write_text(
        "import pathlib, transformers\npathlib.Path('ran').touch()\n"
        "class Config(transformers.LlamaConfig):\n    model_type = 'own'\n"
        "class Model(transformers.LlamaForCausalLM):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config.write_text(
        json.dumps({**json.loads(config.read_text()), "model_type": "own", "auto_map": classes})
    )
    assert "pass --trust-remote-code" in train("--model", "base").err
    assert not Path("ran").exists()
    assert train("--model", "base", "--trust-remote-code").status == 0
    Path("run/result.json").unlink()
    assert "pass --trust-remote-code" in cli("train", "--out", "run", "--resume").err


def test_pickled_weights_that_would_run_code_are_refused(train):
    (save_model(Path("base")) / "model.safetensors").unlink()
    torch.save({"weight": MakesAFolder()}, "base/pytorch_model.bin")
    assert "would run code" in train("--model", "base").err
    assert not Path("ran").exists()


def test_a_checkpoint_that_would_run_code_is_refused(train, plain_model):
    train("--model", plain_model)
    Path("run/result.json").unlink()
    shutil.rmtree("run/checkpoints/checkpoint-2")
    checkpoint = Path("run/checkpoints/checkpoint-1")
    torch.save(MakesAFolder(), checkpoint / "optimizer.pt")
    (checkpoint / "manifest.json").write_text('{"files": {}}')
    assert "would run code" in train("--model", plain_model, "--resume").err
    assert not Path("ran").exists()


@pytest.mark.parametrize("wrapped", [False, True])
def test_once_the_model_is_here_nothing_is_fetched(plain_model, monkeypatch, wrapped):
    asked = []

    def refuse(*where, **options):
        asked.append(where)
        raise OSError

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    model = AutoModelForCausalLM.from_pretrained(plain_model)
    tokenizer = make_tokenizer()
    model.name_or_path = "a-hub/name"
    model = get_peft_model(model, LoraConfig()) if wrapped else model
    run = wean.train(colour_rows(), model=model, tokenizer=tokenizer, out="run", steps=2)
    wean.evaluate(run, colour_rows(1), metric="chrf")
    assert not asked


@pytest.mark.draws
def test_the_folder_holds_no_hint_until_the_report_is_asked_to_quote(train, cli, chat_model):
    write_jsonl(Path("hints.jsonl"), [{"key": "ant", "value": SECRET}])
    done = train("--model", chat_model, "--knowledge", "hints.jsonl", "--system", "<i>hi</i>")
    files = [file for file in Path("run").rglob("*") if file.is_file()]
    assert (done.status, [file for file in files if b"zyxw" in file.read_bytes()]) == (0, [])

    assert cli("report", "run", "--quote-hints").status == 0
    page = Path("run/report.html").read_text()
    assert "ant: &lt;b&gt;zyxw&lt;/b&gt; &amp;" in page
    assert "<i>" not in page
    for flags in ([], ["--stats"]):
        shown = cli("preview", "data.jsonl", "--knowledge", "hints.jsonl", *flags).out
        assert "<b>zyxw</b> & \\x1b[31m" in shown


def test_a_misspelled_model_gets_a_suggestion(train):
    save_model(Path("models/deep/base"))
    assert "Did you mean 'models/deep/base'?" in train("--model", "models/deep/bsae").err


@pytest.mark.parametrize("file", ["glossary.jsonl", "run/config.yaml", "run/model/config.json"])
def test_predictions_overwrite_nothing_that_the_run_needs(train, cli, plain_model, file):
    train("--model", plain_model, "--knowledge", "glossary.jsonl")
    before = Path(file).read_text()
    assert cli("eval", "run", "data.jsonl", "--predictions", file).status == 2
    assert Path(file).read_text() == before
