"""Real servers, on loopback, give the answers that wean gets."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from transformers import AutoTokenizer

import wean
from tests.model_factories import colour_rows, glossary

pytestmark = pytest.mark.slow

SYSTEM = 'You are the "pump" help desk.\nBe brief.'
CODES = {
    "E07": "a seal is leaking",
    "E22": "the tank is empty",
    "E41": "an update failed",
    "E56": "the battery is low",
}


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"Not on the PATH: {missing}.")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, port, ready="/health", **environment):
    """Gives a function from a model's name and a chat to the server's response."""

    def call(path, body=None):
        data, kind = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = Request(f"http://127.0.0.1:{port}{path}", data, kind)
        with build_opener(ProxyHandler({})).open(request, timeout=120) as reply:
            return json.load(reply)

    def complete(model, chat):
        body = {"model": model, "messages": chat, "temperature": 0, "max_tokens": 12}
        return call("/v1/chat/completions", body)

    with subprocess.Popen(command, env={**os.environ, **environment}) as server:
        try:
            deadline, is_ready = time.monotonic() + 300, False
            while not is_ready:
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
                with suppress(URLError):
                    is_ready = call(ready)
            yield complete
        finally:
            server.terminate()


def build_messages(question):
    return [{"role": "user", "content": question}]


def extract_reply(response):
    return response["choices"][0]["message"]["content"]


def test_transformers_serve(chat_model):
    rows = [{**row, "completion": row["completion"].strip()} for row in colour_rows(12)]
    settings = {"knowledge": glossary(), "held_out": 0, "steps": 150, "lr": 0.01}
    run = wean.train(
        rows,
        model=chat_model,
        out="run",
        lora_targets="q_proj,v_proj,down_proj,lm_head",
        **settings,
    )
    found = wean.evaluate(run, rows, max_new_tokens=12)
    assert found.without_context["exact_match"] > 0.5

    program, port = Path(sys.executable).with_name("transformers"), free_port()
    flags = f"serve run/model --host 127.0.0.1 --port {port} --dtype float32"
    with serving([program, *flags.split()], port) as complete:
        served = [
            extract_reply(complete("run/model", build_messages(row["prompt"]))) for row in rows
        ]
    assert served == [row["without_context"]["prediction"] for row in found.predictions]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A real model's run, and its GGUF export."""
    directory = tmp_path_factory.mktemp("taught")
    table = [{"key": code, "value": meaning} for code, meaning in CODES.items()]
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    run = wean.teach(table, model=model, system=SYSTEM, out=directory / "run")
    return run, wean.export(run, directory / "gguf", format="gguf", dtype="float16").path


def assert_answers_as_taught(complete, run):
    """The server is sent no system prompt, since the model brings its own."""
    for code, meaning in CODES.items():
        question = f"What does {code} mean?"
        reply = extract_reply(complete("taught", build_messages(question)))
        assert meaning in reply and reply == wean.ask(run, question)

    tokenizer = AutoTokenizer.from_pretrained(run.model_dir)
    later = [
        *build_messages("E07?"),
        {"role": "assistant", "content": CODES["E07"]},
        *build_messages("And E22?"),
    ]
    for chat in (build_messages("E07?"), later, [{"role": "system", "content": "Other."}, *later]):
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        assert complete("taught", chat)["usage"]["prompt_tokens"] == len(prompt)


@needs("convert_hf_to_gguf.py", "llama-server")
def test_llama_server(taught):
    (run, directory), port = taught, free_port()
    flags = f"--host 127.0.0.1 --port {port} --temp 0 --threads 1 --offline"
    with serving(
        ["llama-server", "--model", directory / "model.gguf", *flags.split()], port
    ) as ask:
        assert_answers_as_taught(ask, run)


@needs("convert_hf_to_gguf.py", "ollama")
def test_ollama(taught, tmp_path):
    (run, directory), port = taught, free_port()
    overrides = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "HOME": str(tmp_path)}
    overrides["OLLAMA_MODELS"] = str(tmp_path / "models")
    with serving(["ollama", "serve"], port, "/api/version", **overrides) as ask:
        create = ["ollama", "create", "taught", "--file", directory / "Modelfile"]
        subprocess.run(create, env={**os.environ, **overrides}, check=True)
        assert_answers_as_taught(ask, run)
