"""Text generation at an OpenAI-compatible server."""

import json
import logging
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

lazy import openai

from wean.data.completion import EMPTY_COMPLETION, Completion, GenerationRequest
from wean.data.example import Example, Message
from wean.encoding.layout import lay_out
from wean.errors import WeanError, format_count
from wean.settings import PromptSettings

logger = logging.getLogger(__name__)

_CONCURRENT_REQUESTS = 8
# Reasoning counts towards the same token limit as the reply.
_REASONING_TOKENS = 2048
_REASONING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


def get_writer_host(writer: str | None) -> str | None:
    """Return the host that --writer names, or None for a model that is loaded in this process."""
    if writer and writer.startswith("openai:"):
        return urlsplit(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com").netloc
    if not (writer and writer.startswith(("http://", "https://"))):
        return None
    if "@" in (host := urlsplit(writer).netloc):
        raise WeanError("--writer is stored with the run, so put its key in OPENAI_API_KEY.")
    return host


class RemoteGenerator:
    def __init__(self, name: str, settings: PromptSettings) -> None:
        """`name` is `openai:MODEL`, or a server's URL, with `#MODEL` if it serves several."""
        try:
            self._any_error, self._refusal = openai.OpenAIError, openai.BadRequestError
        except ImportError:
            raise WeanError(f"--writer {name} needs: pip install 'wean[writer]'") from None
        self._name, self._settings = name, settings
        url, _, self._model = name.partition("#")
        self._is_hosted = name.startswith("openai:")
        with self._translate_errors():
            if self._is_hosted:
                self._client, self._model = openai.OpenAI(), name.removeprefix("openai:")
            else:  # The client requires a key, and most servers need none.
                key = os.environ.get("OPENAI_API_KEY") or "none"
                self._client = openai.OpenAI(base_url=url, api_key=key)
            if not self._model:
                served = [model.id for model in self._client.models.list()]
                if len(served) != 1:
                    raise WeanError(f"--writer {url} serves {served}. Name one, as in {url}#NAME.")
                self._model = served[0]
        logger.warning(f"Sending the document and the questions to {get_writer_host(name)}.")

    def __call__(self, request: GenerationRequest) -> list[Completion]:
        """A content filter may refuse one prompt for good, which must not stop the others."""
        refusals: list[Exception] = []

        def generate_or_skip(example: Example) -> Completion:
            try:
                return self._generate_text(example, request)
            except self._refusal as error:
                refusals.append(error)
                return EMPTY_COMPLETION

        with self._translate_errors(), ThreadPoolExecutor(_CONCURRENT_REQUESTS) as pool:
            completions = list(pool.map(generate_or_skip, request.examples))
            if len(refusals) == len(completions) > 1:  # Then no prompt is at fault.
                raise refusals[0]
        if refusals:
            count = format_count(len(refusals), "request")
            logger.warning(f"The writer refused {count}, and the run continues: {refusals[0]}")
        return completions

    def _generate_text(self, example: Example, request: GenerationRequest) -> Completion:
        layout = lay_out(example, example.hints, self._settings)
        messages: Any = list(map(_format_message, layout.messages[: layout.trained_turns[-1]]))
        options: Any = {"max_tokens": request.max_new_tokens, "temperature": request.temperature}
        if self._is_hosted:  # OpenAI's reasoning models refuse both.
            options = {"max_completion_tokens": request.max_new_tokens + _REASONING_TOKENS}
        response = self._client.chat.completions.create(
            model=self._model, messages=messages, **options
        )
        if not getattr(response, "choices", None):
            raise WeanError(f"--writer {self._name} did not reply as an OpenAI-compatible server.")
        text = _REASONING.sub("", response.choices[0].message.content or "")
        return Completion(text.strip(), response.choices[0].finish_reason != "length")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._any_error as error:
            raise WeanError(f"--writer {self._name} failed: {error}") from None


def _format_message(message: Message) -> dict[str, str]:
    """Tool calls are sent as text, since logs often lack the ids that a server would require."""
    if message["role"] == "tool":
        return {"role": "user", "content": f"The tool replied: {message['content']}"}
    calls = [f"\nCalled: {json.dumps(call['function'])}" for call in message.get("tool_calls", ())]
    return {"role": message["role"], "content": "".join([message["content"], *calls]).lstrip("\n")}
