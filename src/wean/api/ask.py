"""`wean.ask`."""

from collections.abc import Sequence
from typing import Any

lazy from torch import nn
lazy from transformers import PreTrainedTokenizerBase

from wean.data.example import Example, Message
from wean.data.idle_settings import warn_of_idle
from wean.data.load_examples import load_examples
from wean.data.load_knowledge import load_knowledge
from wean.encoding.tokens import extract_answer
from wean.errors import WeanError, out_of_memory_means
from wean.models.source import resolve_settings, take_model
from wean.runs.directory import find_model, get_command
from wean.settings import ChatSettings, DataSettings, PathLike
from wean.tables.cells import find_fields, plain_name
from wean.tables.table import Source
lazy from wean.generation.decoding import generate
lazy from wean.models.encoding import Encoding
lazy from wean.models.load import Loaded, inference, load_to_run, unwrap


def ask(
    model: PathLike | nn.Module,
    question: str | Sequence[Message],
    *,
    with_hints: bool = False,
    tokenizer: PreTrainedTokenizerBase | None = None,
    knowledge: Source | None = None,
    **settings: Any,
) -> str:
    """The model's greedy reply to a question, or to a conversation that ends with one.

    A run folder brings its own prompt settings and, for `with_hints`, its knowledge file.
    `settings` are the flags of `wean ask`, with underscores.
    """
    return Respondent(model, with_hints, tokenizer, knowledge, settings)(question)


class Respondent:
    """Keeps the model between questions. It is loaded once the first is known to be sound."""

    def __init__(
        self,
        model: PathLike | nn.Module,
        with_hints: bool,
        tokenizer: PreTrainedTokenizerBase | None,
        knowledge: Source | None,
        settings: dict[str, Any],
    ) -> None:
        if knowledge is not None and not with_hints:
            raise WeanError("--knowledge is for --with-hints.")
        name, self._loaded = take_model(model, tokenizer)
        arguments = {"knowledge": knowledge, **settings}
        files, self._settings = resolve_settings(
            ChatSettings, name, None, arguments, hints=with_hints
        )
        if with_hints and files["knowledge"] is None:
            raise WeanError("There are no hints to show. Give --knowledge.")
        self._knowledge = load_knowledge(files["knowledge"], self._settings)
        given = [name for name, value in settings.items() if value is not None]
        warn_of_idle(self._settings, self._knowledge, given=given)
        self._encoding: Any = None
        run = find_model(self._settings.model)[1]
        is_taught = run and run.finished and get_command(run) == "teach"
        self.knows_follow_ups = bool(not (run and is_taught) or run.result["data"]["follow_ups"])
        """A model that was taught lone questions answers wrongly after an earlier turn."""

    @property
    def holds_conversations(self) -> bool:
        """Known after the first question. Plain text has no way to mark turns."""
        return self.knows_follow_ups and getattr(self._encoding.encoder, "is_chat", False)

    def __call__(self, question: str | Sequence[Message]) -> str:
        row = self._row(question)

        settings = self._settings
        if self._encoding is None:
            self._encoding = Encoding.load(settings.model, settings, [row], None, self._loaded)
        encoder = self._encoding.encoder
        prompt = self._encoding.with_context(settings, [row])(row, 1).sequences[-1].last_prompt
        if len(prompt) == self._encoding.max_length:
            raise WeanError(f"The question takes all {len(prompt):,} tokens, and leaves no room.")
        with out_of_memory_means("Try --dtype bfloat16."):
            if self._loaded is None:
                self._loaded = Loaded(
                    load_to_run(settings.model, settings), self._encoding.tokenizer
                )
            model = self._loaded.model
            with inference(model):
                device = unwrap(model).device
                (reply,) = generate(
                    model, [prompt], encoder.stop_ids, settings.max_new_tokens, device
                )
        return extract_answer(encoder, reply).strip()

    def _row(self, question: str | Sequence[Message]) -> Example:
        if isinstance(question, str) and not question.strip():
            raise WeanError("The question is empty.")
        template = self._settings.prompt_template
        if columns := [
            name for name in find_fields(template or "") if plain_name(name) != "prompt"
        ]:
            raise WeanError(
                f"The run's --prompt-template takes the column {columns[0]!r}, which a question "
                "lacks. Give a --prompt-template with that written in."
            )
        reading = DataSettings.parse({"prompt_template": template})
        rows = [{"prompt": question, "completion": "?"}]
        (row,) = load_examples(rows, self._knowledge, reading, name="The question")
        return row.answered("")
