"""GGUF through llama.cpp's own converter, and the Modelfile that tells Ollama how to prompt it."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from jinja2 import TemplateError
lazy from transformers import PreTrainedTokenizerBase

from wean.encoding.layout import GAP
from wean.errors import WeanError

SCRIPT = "convert_hf_to_gguf.py"
_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "q8_0": "q8_0"}
_LINES_OF_A_FAILURE = 6
_MARK = "\ufdd0"  # A noncharacter, which no template holds.


def find_converter(given: str | None) -> list[str]:
    """The command that runs it. `given` may also be a checkout of llama.cpp."""
    if given:
        path = Path(given).expanduser()
        if not (path := path / SCRIPT if path.is_dir() else path).is_file():
            raise WeanError(f"--converter: there is no file {path}.")
        found = str(path.resolve())
    elif not (found := shutil.which(SCRIPT) or shutil.which("llama-convert-hf-to-gguf") or ""):
        raise WeanError(
            f"--format gguf runs llama.cpp's {SCRIPT}, which is not on the PATH. Get it with\n"
            "  git clone --depth 1 https://github.com/ggml-org/llama.cpp\n"
            "  pip install protobuf requests sentencepiece\n"
            "and pass --converter llama.cpp."
        )
    return [sys.executable, found] if found.endswith(".py") else [found]


def convert(converter: Sequence[str], model: Path, file: Path, dtype: str, name: str) -> None:
    options = ["--outfile", str(file), "--outtype", _TYPES[dtype], f"--model-name={name}"]
    done = subprocess.run(
        [*converter, str(model), *options],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, "TQDM_DISABLE": "1"},
    )
    if done.returncode or not file.is_file():
        output = "\n".join(done.stdout.strip().splitlines()[-_LINES_OF_A_FAILURE:])
        raise WeanError(f"llama.cpp's converter failed, and ended with:\n{output}")


def modelfile(
    file: str,
    tokenizer: PreTrainedTokenizerBase,
    stops: Sequence[str],
    system: str | None,
    *,
    is_chat: bool,
) -> str:
    template = (
        _chat(tokenizer) if is_chat else _text(system + GAP if system else "") + "{{ .Prompt }}"
    )
    lines = [f"FROM ./{file}", f'TEMPLATE """{template}"""']
    # A Modelfile cannot escape quotes. The template falls back on the same text anyway.
    if is_chat and system and '"""' not in system and not system.endswith('"'):
        lines.append(f'SYSTEM """{system}"""')
    lines += ["PARAMETER temperature 0", "PARAMETER repeat_penalty 1"]
    return "\n".join([*lines, *(f'PARAMETER stop "{stop}"' for stop in stops)]) + "\n"


def _chat(tokenizer: PreTrainedTokenizerBase) -> str:
    """Ollama's templates are Go's, so this one is made of what Jinja's writes between texts."""

    def around(*roles: str) -> list[str]:
        chat = [{"role": role, "content": _MARK} for role in roles]
        text = str(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
        if tokenizer.encode("0")[0] == tokenizer.bos_token_id:  # Then Ollama adds it.
            text = text.removeprefix(str(tokenizer.bos_token))
        return list(map(_text, text.split(_MARK)))

    try:
        opening, before_reply, after_reply, closing = around("user", "assistant", "user")
    except (TemplateError, ValueError) as error:
        raise WeanError(f"The chat template cannot be written for Ollama: {error}") from None
    with suppress(TemplateError, ValueError):  # It may have no such role.
        before, after, _ = around("system", "user")
        system_template = before + "{{ .System }}" + after
        opening = "{{ if .System }}" + system_template + "\n{{- else }}" + opening + "{{ end }}"
    turns = [
        "{{- range .Messages }}",
        '{{- if eq .Role "user" }}{{ .Content }}',
        '{{- else if eq .Role "assistant" }}' + before_reply + "{{ .Content }}" + after_reply,
        "{{- end }}{{ end }}" + closing,
    ]
    return "\n".join([opening, *turns])


def _text(literal: str) -> str:
    return "{{ " + json.dumps(literal, ensure_ascii=False) + " }}" if literal else ""
