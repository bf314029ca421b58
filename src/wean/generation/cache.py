"""Keeps generated text on disk, so that a resumed run generates nothing twice."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from wean.data.completion import EMPTY_COMPLETION, Completion, GenerationRequest, TextGenerator
from wean.generation.local import GENERATION_BATCH_SIZE
from wean.runs.atomic import flush, writing
from wean.runs.directory import parse_record


class CompletionCache:
    """A `TextGenerator` that stores each batch of completions under its request's hash."""

    def __init__(
        self,
        generate_texts: TextGenerator,
        identity: object,
        file: Path | None,
        has_time: Callable[[], bool],
    ) -> None:
        """
        Args:
            identity: All that the completions depend on beside the request.
            has_time: Once it returns False, a batch that is not cached gets empty completions.
        """
        self._generate_texts, self._identity = generate_texts, identity
        self._file, self._has_time = file, has_time
        self._batches: dict[str, list[Completion]] = {}
        if file and file.exists():
            with writing(file), file.open("rb+") as opened:
                lines, newline, _ = opened.read().rpartition(
                    b"\n"
                )  # A crash may cut the last line.
                opened.truncate(len(lines + newline))
            for line in lines.splitlines():
                record = parse_record(line.decode(), file)
                self._batches[record["request"]] = [Completion(*pair) for pair in record["replies"]]

    def __call__(self, request: GenerationRequest) -> list[Completion]:
        completions = []
        for start in range(0, len(request.examples), GENERATION_BATCH_SIZE):
            examples = request.examples[start : start + GENERATION_BATCH_SIZE]
            prompts = [(e.messages, [hint.text for hint in e.hints]) for e in examples]
            contents = repr((self._identity, prompts, request[1:], start))
            key = hashlib.sha256(contents.encode()).hexdigest()[:16]
            if key not in self._batches and self._has_time():
                batch_request = request._replace(examples=examples, seed=int(key, 16))
                self._store_batch(key, self._generate_texts(batch_request))
            completions += self._batches.get(key) or [EMPTY_COMPLETION] * len(examples)
        return completions

    def _store_batch(self, key: str, completions: list[Completion]) -> None:
        self._batches[key] = completions
        if self._file:
            with writing(self._file):
                with self._file.open("a", encoding="utf-8") as opened:
                    opened.write(json.dumps({"request": key, "replies": completions}) + "\n")
                flush(self._file)
