"""Stage 1 for a user's own data: rows whose hints differ each time, so that they must be read."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wean.data.example import Example
from wean.data.knowledge import Hint
from wean.errors import WeanError, map_rows

Answerer = Callable[[Mapping[str, Any], Mapping[str, Any]], str]
"""From each key's value, and a row's columns, to the row's completion."""


class ReadFirst:
    def __init__(self, answer: Answerer, share: float, examples: Sequence[Example]) -> None:
        self.share = share
        self._answer = answer
        knowledge = examples[0].knowledge
        if knowledge is None or knowledge.copy_value_from is None:
            raise WeanError("--read-first needs a --knowledge table with keys and values.")
        self._knowledge, self._reword = knowledge, knowledge.copy_value_from
        valued = [hint for hint in knowledge.hints if hint.key and hint.value]
        self._by_key = {str(hint.key): hint for hint in valued}
        if len(self._by_key) < len(valued):
            twice = next(hint.key for hint in valued if self._by_key[str(hint.key)] is not hint)
            raise WeanError(f"--read-first needs one value for each key, and {twice!r} has more.")
        self._groups: dict[str | None, list[Hint]] = {}
        for hint in valued:
            self._groups.setdefault(hint.group, []).append(hint)
        self._longest = {
            group: max(hints, key=lambda hint: len(str(hint.value).encode()))
            for group, hints in self._groups.items()
        }
        map_rows(self._check, examples, lambda example: example.where)

    def __call__(self, example: Example, rng: random.Random) -> Example:
        """The row as it would be, were the values of each group in another order."""
        taken: set[int | None] = set()

        def permuted(hint: Hint) -> Hint:
            # Drawn as they are asked for, since a row reads few of what may be many.
            while (other := rng.choice(self._groups[hint.group])).position in taken:
                pass
            taken.add(other.position)
            return self._reword(hint, other)

        values = _Values(self._by_key, permuted)
        *asked, reply = example.messages[: example.trained_turns[-1] + 1]
        reply = {**reply, "content": self._ask(values, example)}
        hints = self._knowledge.follow(
            (hint for hint in example.own_hints if hint.hop == 1),
            lambda h: values.hint(str(h.key)) if self._by_key.get(str(h.key)) == h else h,
        )
        # One look-up may lead to another, and so to a hint that the true row does not need.
        needed = tuple(dict.fromkeys([*hints, *values.read.values()]))
        return replace(example, messages=(*asked, reply), own_hints=needed)

    def longest(self, hint: Hint) -> Hint:
        """With the longest value that it may be given."""
        is_shuffled = self._by_key.get(str(hint.key)) == hint
        group = self._knowledge.group_in_file(hint)
        return self._reword(hint, self._longest[group]) if is_shuffled else hint

    def _check(self, example: Example) -> None:
        if len(example.trained_turns) > 1:
            raise WeanError("--read-first takes rows with one answer, and this has several.")
        true = example.messages[example.trained_turns[0]]["content"]
        if (given := self._ask(_Values(self._by_key, lambda hint: hint), example)) != true:
            raise WeanError(
                f"from the true values, --read-first gives {given!r}, and not the row's {true!r}."
            )

    def _ask(self, values: _Values, example: Example) -> str:
        try:
            answer = self._answer(values, example.columns)
        except Exception as error:  # It is the user's code, and may raise anything.
            raise WeanError(f"the function of --read-first failed: {error!r}") from error
        if not isinstance(answer, str):
            raise WeanError(f"the function of --read-first gave {answer!r}, and not a text.")
        return answer


class _Values(Mapping[str, Any]):
    """Each key's value. It notes the hints that have been read."""

    def __init__(self, by_key: Mapping[str, Hint], change: Callable[[Hint], Hint]) -> None:
        self._by_key = by_key
        self._change = change
        self.read: dict[str, Hint] = {}

    def hint(self, key: str) -> Hint:
        if key not in self.read:
            self.read[key] = self._change(self._by_key[key])
        return self.read[key]

    def __getitem__(self, key: str) -> Any:
        return self.hint(key).value

    def __contains__(self, key: object) -> bool:
        return key in self._by_key

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)
