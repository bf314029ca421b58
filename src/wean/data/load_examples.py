"""From a file of rows to examples that know their hints."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from wean.data.chat_formats import (
    OTHER_COLUMNS,
    Exchange,
    exchange_reader,
    to_template_options,
    to_tools,
)
from wean.data.example import Example, Examples, Message, has_answer
from wean.data.knowledge import Hint, Knowledge
from wean.data.load_knowledge import DOCUMENT_ENDINGS
from wean.data.system_prompt import settle_system_prompt
from wean.errors import WeanError, format_list
from wean.settings import DataSettings
from wean.tables.cells import (
    blank_out,
    fill,
    find_fields,
    is_blank,
    plain_name,
    require_few_hints,
    to_list,
    to_names,
    to_text,
)
from wean.tables.table import Record, Source, read_table
from wean.tables.text import read_text

logger = logging.getLogger(__name__)
CONTEXT_COLUMNS = ("context", "privileged_context")
_TEACH_TAKES_QUESTIONS = "wean teach takes questions alone, as its --examples."


def load_examples(
    source: Source | Examples,
    knowledge: Knowledge | None,
    settings: DataSettings,
    *,
    name: str = "data",
    hints_optional: bool = False,
    answers_optional: bool = False,
    warn_of_system: bool = True,
) -> Examples:
    """Read and check every row. With `hints_optional`, a source of hints may be missing."""
    if isinstance(source, Examples):
        return source
    reader = _RowReader(source, name, knowledge, settings, answers_optional)
    if not hints_optional:
        reader.require_hint_sources()
    try:
        examples = reader.table.map(reader.example)
    except WeanError as error:
        if not answers_optional and reader.has_questions_alone():
            error.args = (f"{error}\n{_TEACH_TAKES_QUESTIONS}",)
        raise
    reader.warn_of_surprises(examples)
    wean = settings.wean_system
    return Examples(settle_system_prompt(examples, knowledge, wean=wean, warn=warn_of_system))


class _RowReader:
    def __init__(
        self,
        source: Source,
        name: str,
        knowledge: Knowledge | None,
        settings: DataSettings,
        answers_optional: bool,
    ) -> None:
        self.answers_optional = answers_optional
        self.knowledge = knowledge
        self.settings = settings
        pair = (settings.prompt_column, settings.completion_column)
        self.contexts = (settings.context_column,) if settings.context_column else CONTEXT_COLUMNS
        optional = [*self.contexts, "tools", "hint_ids", "chat_template_kwargs"]
        if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".txt":
            source, name = _read_questions(Path(source), pair[0], answers_optional), str(source)
        self.table = read_table(source, [*pair, *OTHER_COLUMNS, *optional], name)
        try:
            self._exchange = exchange_reader(self.table, pair, answers_optional=answers_optional)
        except WeanError as error:
            if self.table.has(pair[0]) and not (answers_optional or self.table.has(pair[1])):
                error.args = (f"{error} {_TEACH_TAKES_QUESTIONS}",)
            raise
        fields = find_fields(settings.prompt_template or "")
        self.table.warn_of_misspellings(optional, read=[*pair, *fields])
        for name in fields:
            if plain_name(name) != "prompt":
                self.table.require(name, "--prompt-template names it. Double braces to keep them.")

    def require_hint_sources(self) -> None:
        table = self.table
        if self.settings.context_column:
            table.require(self.settings.context_column, "--context-column names it.")
        if (
            self.knowledge is None
            and table.has("hint_ids")
            and any(table.map(lambda _, record: to_names(table.get(record, "hint_ids"), "an id")))
        ):
            raise WeanError(f"{table.name} has hint_ids. Give their hints with --knowledge.")

    def has_questions_alone(self) -> bool:
        """Of a table that has failed to load."""
        try:
            asked = (self._exchange(r).checked(answer_optional=True) for r in self.table.records)
            return not any(has_answer(one.messages[one.trained_turns[-1]]) for one in asked)
        except WeanError:
            return False

    def example(self, row: int, record: Record) -> Example:
        exchange = self._exchange(record).checked(answer_optional=self.answers_optional)
        messages, searchable = self._with_template(exchange, record)
        rulebook, found, oracle = self._from_knowledge(record, searchable, exchange.trained_turns)
        carried = [hint for name in self.contexts for hint in _hints(self.table.get(record, name))]
        found = list(dict.fromkeys(found))
        own_hints = (*(self.knowledge.follow(found) if self.knowledge else ()), *carried)
        require_few_hints(len(rulebook) + len(own_hints))
        tools = to_tools(self.table.get(record, "tools"))
        return Example(
            messages=tuple(messages),
            trained_turns=tuple(exchange.trained_turns),
            row=row,
            source=self.table.name,
            is_chat=exchange.is_chat or bool(tools),
            tools=tools,
            template_options=to_template_options(self.table.get(record, "chat_template_kwargs")),
            searchable=tuple(searchable),
            rulebook=rulebook,
            own_hints=own_hints,
            oracle=oracle or bool(carried),
            knowledge=self.knowledge,
            columns=record,
        )

    def warn_of_surprises(self, examples: Sequence[Example]) -> None:
        table = self.table
        if unanswered := [example.row for example in examples if not example.is_answered]:
            logger.info(
                f"{table.name}: {len(unanswered):,} of {len(examples):,} rows are questions "
                f"with no answer (rows {format_list(unanswered)})."
            )
        labels = table.map(lambda _, r: table.get(r, "label")) if table.has("label") else []
        if rejected := [row for row, label in enumerate(labels, 1) if label is False]:
            logger.warning(
                f"{table.name}: rows {format_list(rejected)} have the label false. wean takes "
                "every completion as a right answer, so remove them if that marks a wrong one."
            )
        templated = map(plain_name, find_fields(self.settings.prompt_template or ""))
        has_system = any(example.messages[0]["role"] == "system" for example in examples)
        if (
            table.has("system")
            and "system" not in templated
            and not has_system
            and any(table.map(lambda _, record: not is_blank(table.get(record, "system"))))
        ):
            logger.warning(
                f"{table.name}: beside a prompt and a completion, the column system is not used. "
                "Give --system, or write the rows as messages."
            )
        has_keys = self.knowledge and self.knowledge.index
        unnamed = [example.row for example in examples if example.rulebook and not has_keys]
        if table.has("hint_ids") and unnamed:
            logger.warning(
                f"{table.name}: rows {format_list(unnamed)} have no hint_ids, and so get every "
                "hint. Write [] to give a row none."
            )

    def _with_template(self, exchange: Exchange, record: Record) -> tuple[list[Message], list[str]]:
        """The messages as they are asked, and the text of each in which to look for keys."""
        messages = list(exchange.messages)
        searchable = [message["content"] for message in messages]

        def get_value(question: str, name: str) -> str:
            if plain_name(name) == "prompt":
                return question
            return to_text(self.table.get(record, name), f"the column {name!r}")

        for turn, message in enumerate(exchange.messages):
            if (template := self.settings.prompt_template) and message["role"] == "user":
                values = partial(get_value, message["content"])
                messages[turn] = {**message, "content": fill(template, values)}
                searchable[turn] = blank_out(template, values)
        return messages, searchable

    def _from_knowledge(
        self, record: Record, texts: Sequence[str], trained: Sequence[int]
    ) -> tuple[tuple[Hint, ...], list[Hint], bool]:
        """The row's rulebook, its other hints, and whether the answer may have picked them."""
        knowledge = self.knowledge
        if knowledge is None:
            return (), [], False
        ids = self.table.get(record, "hint_ids")
        if not is_blank(ids):
            is_one_id = isinstance(ids, str) and knowledge.has_id(ids.strip())
            return (), knowledge.named([ids.strip()] if is_one_id else to_names(ids, "an id")), True
        if not knowledge.index:
            return knowledge.hints, [], False
        early: list[Hint] = []
        late: list[Hint] = []  # Shown before an answer, because of something that follows it.
        for turn, text in enumerate(texts):
            if self.settings.match_in in ("both", "completion" if turn in trained else "prompt"):
                (early if turn < trained[0] else late).extend(knowledge.matching(text))
        is_oracle = self.settings.match_in != "prompt" or not set(late) <= set(early)
        return knowledge.shared_hints, early + late, is_oracle


def _read_questions(path: Path, column: str, answers_optional: bool) -> list[Record]:
    """A question a line, perhaps under the column's name."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if lines and "\t" in lines[0]:
        raise WeanError(f"{path} has tabs in its first line. If it is a table, name it .tsv.")
    if not answers_optional:
        raise WeanError(
            f"{path} is read as a question a line, with no answers. {_TEACH_TAKES_QUESTIONS} "
            "Tables end in .jsonl, .json, .csv, .tsv, .xlsx or .parquet."
        )
    has_header = bool(lines) and plain_name(lines[0]) == plain_name(column)
    return [{column: line} for line in lines[has_header:]]


def _hints(context: Any) -> list[Hint]:
    items = [context] if isinstance(context, Mapping) else to_list(context)
    if items is None:
        items = to_text(context, "the context").split("\n")
    hints = []
    for item in items:
        fields = item if isinstance(item, Mapping) else {"text": item}
        if "text" not in fields:
            raise WeanError(f"a hint has no 'text', only {format_list(list(fields)) or 'braces'}.")
        text, hint_id, group = (
            to_text(fields.get(name), f"a hint's {name}").strip()
            for name in ("text", "id", "group")
        )
        if text:
            hints.append(Hint(text, id=hint_id or None, group=group or None))
    return hints


def read_texts(source: Source, name: str) -> list[str]:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in DOCUMENT_ENDINGS:
        name, texts = str(source), [read_text(Path(source))]
    else:
        table = read_table(source, ["text"], name)
        table.require("text", "Give a table with that column, or a .txt or .md file.")
        name = table.name
        texts = table.map(lambda _, record: to_text(table.get(record, "text"), "the text"))
    if not (texts := [text for text in texts if text.strip()]):
        raise WeanError(f"{name} holds no text.")
    return texts
