"""Building an example around a question, and reading the question back from one."""

from collections.abc import Callable, Mapping, Sequence

from wean.data.example import Example
from wean.errors import WeanError
from wean.tables.cells import blank_out, fill, find_fields, plain_name


def build_conversation(*texts: str, source: str, row: int = 1) -> Example:
    """`texts` alternate between the user and the assistant. The last answer is left empty."""
    turns, roles = (*texts, ""), ("user", "assistant")
    messages = tuple({"role": roles[n % 2], "content": text} for n, text in enumerate(turns))
    return Example(messages, (len(texts),), row, source, searchable=turns)


def get_question(example: Example) -> str:
    """Return the user's last message, without the text of a --prompt-template."""
    turns = reversed(range(example.trained_turns[-1]))
    turn = next(n for n in turns if example.messages[n]["role"] == "user")
    return " ".join(example.searchable[turn].replace("\0", " ").split())


class PromptBuilder:
    """Puts generated questions inside --prompt-template, as the user's own are."""

    def __init__(self, prompt_template: str | None, examples: Sequence[Example]) -> None:
        """Any other column that `prompt_template` names is taken from the first of `examples`."""
        self._template = prompt_template
        columns = examples[0].columns if examples else {}
        self._columns = {plain_name(name): str(value) for name, value in columns.items()}
        for name in find_fields(prompt_template or ""):
            if plain_name(name) != "prompt" and not columns:
                raise WeanError(f"--prompt-template names the column {name!r}, so give --examples.")

    def build_example(self, template: str, fields: Mapping[str, str], answer: str = "") -> Example:
        """Fill `template` from `fields`. Only the fields' text is searched for keys."""

        def render(substitute: Callable[[str, Callable[[str], str]], str]) -> str:
            question = substitute(template, fields.__getitem__)
            if self._template is None:
                return question
            columns = self._columns | {"prompt": question}
            return substitute(self._template, lambda name: columns.get(plain_name(name), ""))

        messages = (
            {"role": "user", "content": render(fill)},
            {"role": "assistant", "content": answer},
        )
        return Example(
            messages, (1,), 1, "a generated question", searchable=(render(blank_out), answer)
        )

    def build_question(self, question: str) -> Example:
        return self.build_example("{question}", {"question": question})
