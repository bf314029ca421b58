"""The paper's text format (Figures 13 to 15), for any tokenizer.

    user        rules, level by level │ the input
    assistant   the input again │ d - 1 steps, each padded to the longest input │ the answer

A step's slots hold its characters, or THINK. The text is tokenised piece by piece, so that no
token spans two characters.
"""

from collections.abc import Iterable, Sequence
from functools import cache

lazy from transformers import PreTrainedTokenizerBase

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.encoding.formats import ChatFormat, PlainFormat
from wean.encoding.tokenizer import Vocabulary
from wean.encoding.tokens import Tokens
from wean.errors import WeanError
from wean.paper.mlt.notation import Alphabets
from wean.paper.mlt.settings import Task

THINK, PADDING, ARROW, END_OF_RULE = " .", " *", " ->", ";"
LLAMA_THINK = "<|reserved_special_token_100|>"
THINKING_STARTS, THINKING_IS_WHOLE = 0.1, 0.6
_USERS_TEXT = "wean-task"


class Wording:
    def __init__(self, task: Task) -> None:
        languages = range(1, task.depth + 2)
        self.opening = f"There are {len(languages)} languages, and these rules between them."
        self.headings = [f"\nFrom language {n} to language {n + 1}:" for n in languages[:-1]]
        self.request = "\nTranslate this from each language to the next:"
        self.labels = [f"{'; ' if n > 1 else ''}Language {n}:" for n in languages]
        alphabets = Alphabets.standard(task.depth, task.alphabet).symbols
        self.symbols = [[f" {symbol}" for symbol in alphabet] for alphabet in alphabets]

    @property
    def pieces(self) -> list[str]:
        """Everything that the format is made of."""
        marks = [THINK, PADDING, ARROW, END_OF_RULE, "\n"]
        symbols = [symbol for alphabet in self.symbols for symbol in alphabet]
        return [self.opening, *self.headings, self.request, *self.labels, *marks, *symbols]


class _Draft:
    def __init__(self, ids: Iterable[int]) -> None:
        self.ids = list(ids)
        self.spans: list[tuple[int, int]] = []

    def add(self, pieces: Iterable[Sequence[int]], *, loss: bool = False) -> None:
        start = len(self.ids)
        for ids in pieces:
            self.ids += ids
        if loss and len(self.ids) > start:
            self.spans.append((start, len(self.ids)))


class ThinkingEncoder:
    """Figures 13 and 15: every step is THINK, and the answer alone carries loss."""

    rules_carry_loss = False

    def __init__(self, task: Task, tokenizer: PreTrainedTokenizerBase) -> None:
        self.task = task
        self._alphabets = Alphabets.standard(task.depth, task.alphabet)
        self._wording = Wording(task)
        layout = ChatFormat(tokenizer) if tokenizer.chat_template else PlainFormat(tokenizer)
        self._vocabulary = Vocabulary(tokenizer, layout.stops)
        self._ids = cache(lambda piece: self._vocabulary.encode(piece, continues=True))
        before, _, after = layout.prompt([{"role": "user", "content": _USERS_TEXT}], {}).partition(
            _USERS_TEXT
        )
        start = [] if tokenizer.chat_template else self._vocabulary.start_ids
        self._opening = start + self._vocabulary.encode(before + self._wording.opening)
        self._turn = self._ids(after or "\n")
        known = tokenizer.get_vocab()
        self.stop_ids = [known[stop] for stop in layout.stops]
        self.think_ids = [known[LLAMA_THINK]] if LLAMA_THINK in known else self._ids(THINK)
        self.symbol_ids = [list(map(self._ids, symbols)) for symbols in self._wording.symbols]
        """The tokens of each character of each alphabet."""
        spellings = [tuple(ids) for alphabet in self.symbol_ids for ids in alphabet]
        if len(set(spellings)) < len(spellings):
            raise WeanError(f"The model's tokenizer cannot tell the characters of {task} apart.")

    def __call__(self, example: Example, hints: Sequence[Hint], progress: float) -> list[Tokens]:
        asked = self._read(0, example.messages[-2]["content"])
        labels = list(map(self._ids, self._wording.labels))
        draft = self._rules(hints, self.rules_carry_loss, self.rules_carry_loss)
        draft.add([self._ids(self._wording.request), *asked, self._turn, labels[0], *asked])
        for level, written in enumerate(self._written_slots(example, progress), 1):
            draft.add([labels[level], *[self.think_ids] * (self.task.longest - len(written))])
            draft.add(written, loss=True)
        draft.add([labels[-1]])
        draft.add([*self.answer(example), self.stop_ids[:1]], loss=True)
        return [Tokens(draft.ids, draft.spans)]

    def answer(self, example: Example) -> list[Sequence[int]]:
        """The tokens of each character."""
        return self._read(-1, example.messages[-1]["content"])

    def rules_alone(self, hints: Sequence[Hint]) -> Tokens:
        """A prompt as far as its rules, with a span for each rule's value."""
        draft = self._rules(hints, loss_on_keys=False, loss_on_values=True)
        return Tokens(draft.ids, draft.spans)

    def decode(self, ids: Sequence[int]) -> str:
        return self._vocabulary.decode(ids)

    def _written_slots(self, example: Example, progress: float) -> list[list[Sequence[int]]]:
        """For each step, the slots at its end that are not THINK."""
        return [[] for _ in range(self.task.depth - 1)]

    def _rules(self, hints: Sequence[Hint], loss_on_keys: bool, loss_on_values: bool) -> _Draft:
        rules = [self._alphabets.read_rule(hint) for hint in hints]
        draft = _Draft(self._opening)
        for level, heading in enumerate(self._wording.headings):
            draft.add([self._ids(heading)])
            for _, key, value in (rule for rule in rules if rule[0] == level):
                draft.add([*self._pair(level, key), self._ids(ARROW)], loss=loss_on_keys)
                draft.add(self._pair(level + 1, value), loss=loss_on_values)
                draft.add([self._ids(END_OF_RULE)], loss=loss_on_keys)
        return draft

    def _pair(self, alphabet: int, pair: int) -> list[Sequence[int]]:
        return self._spell(alphabet, divmod(pair, self.task.alphabet))

    def _read(self, alphabet: int, text: str) -> list[Sequence[int]]:
        characters = self._alphabets.read(alphabet, text)
        if len(characters) > self.task.longest:
            raise WeanError(
                f"this model reads sequences of up to {self.task.longest} characters, not "
                f"{len(characters)}. Generate the task with that --length."
            )
        return self._spell(alphabet, characters)

    def _spell(self, alphabet: int, characters: Iterable[int]) -> list[Sequence[int]]:
        return [self.symbol_ids[alphabet][character] for character in characters]


class SteppingEncoder(ThinkingEncoder):
    """Stage 1 (Appendix B.4): from Figure 14 to Figure 15, replacing slots from first to last.

    Needs examples with a column `levels`, which holds the sequence at every level.
    """

    def _written_slots(self, example: Example, progress: float) -> list[list[Sequence[int]]]:
        width, steps = self.task.longest, example.columns["levels"][1:-1]
        share = (progress - THINKING_STARTS) / (THINKING_IS_WHOLE - THINKING_STARTS)
        replaced = int(share * width * len(steps))
        written = []
        for n, characters in enumerate(steps):
            slots = self._spell(n + 1, characters) + [self._ids(PADDING)] * (
                width - len(characters)
            )
            written.append(slots[max(replaced - n * width, 0) :])
        return written


class RecitingEncoder(ThinkingEncoder):
    """The control that trains on the rules as on any other text."""

    rules_carry_loss = True
