"""Hints, the knowledge file that holds them, and the chains that lead from one to another."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from wean.data.keys import KeyIndex, KeyRules
from wean.errors import WeanError, suggestion


@dataclass(frozen=True, slots=True)
class Hint:
    text: str
    """The wording in a block of hints."""
    id: str | None = None
    group: str | None = field(default=None, compare=False)
    """Hints of a group are shown and dropped together. In a row's chain, it names the hop too."""
    key: str | None = None
    value: Any = field(default=None, compare=False)
    """What the hint says of its key. An encoder may read this instead of `text`."""
    inline: str | None = field(default=None, compare=False)
    """The wording right after its key."""
    position: int | None = None
    """Its index in the knowledge file. None for a row's own hint."""
    headings: tuple[str, ...] = field(default=(), compare=False)
    """The lines of a document that show while this hint does, outermost first."""
    lead: str = field(default="", compare=False)
    """What a document puts before the text: a list marker, or a blank line."""
    hop: int = field(default=1, compare=False)
    """How many look-ups it takes to get to it from the row."""


class Knowledge:
    def __init__(
        self,
        name: str,
        hints: Sequence[Hint],
        *,
        keys: Iterable[tuple[str, int]] = (),
        shared_hints: Sequence[Hint] = (),
        ordered: bool = False,
        copy_value_from: Callable[[Hint, Hint], Hint] | None = None,
        rules: KeyRules | None = None,
        hops: int = 1,
    ) -> None:
        """
        Args:
            hints: Each with its index as its `position`.
            keys: Every key and alias, with the position of its hint.
            shared_hints: Those that every row needs, beside the hints of its keys.
            ordered: Whether hints are shown in the file's order, as a document's are.
            with_value_of: Words the first hint again, with the value of the second.
            hops: The most look-ups in a chain.
        """
        self.name = name
        self.hints = tuple(hints)
        self.keys = tuple(keys)
        self.shared_hints = tuple(shared_hints)
        self.rules = rules or KeyRules()
        self.index = KeyIndex(self.keys, self.rules)
        self.hops = hops
        self._next_hints: dict[str, list[Hint]] = {}
        self.ordered = ordered
        self.copy_value_from = copy_value_from
        groups = dict.fromkeys(hint.group for hint in hints)
        self.group_order = {group: rank for rank, group in enumerate(groups)}
        self._by_id: dict[str, list[Hint]] = {}
        for hint in hints:
            if hint.id is not None:
                self._by_id.setdefault(hint.id, []).append(hint)

    @cached_property
    def longest_first(self) -> list[Hint]:
        return sorted(self.hints, key=lambda hint: -len(hint.text.encode()))

    def has_id(self, hint_id: str) -> bool:
        return hint_id in self._by_id

    def named(self, ids: Iterable[str]) -> list[Hint]:
        hints = []
        for hint_id in dict.fromkeys(ids):
            if hint_id not in self._by_id:
                raise WeanError(
                    f"{self.name} has no hint with the id {hint_id!r}."
                    + suggestion(hint_id, self._by_id)
                )
            hints += self._by_id[hint_id]
        return hints

    def matching(self, text: str) -> list[Hint]:
        # A key may occur many times, and have many hints.
        keys = {text[start:end]: positions for start, end, positions in self.index.find(text)}
        found = dict.fromkeys(at for positions in keys.values() for at in positions)
        return [self.hints[at] for at in found]

    def with_hops(self, hops: int) -> Self:
        twin = copy.copy(self)
        twin.hops = hops
        return twin

    def group_in_file(self, hint: Hint) -> str | None:
        return hint.group if hint.position is None else self.hints[hint.position].group

    def follow(
        self, hints: Iterable[Hint], change: Callable[[Hint], Hint] = lambda hint: hint
    ) -> list[Hint]:
        """These hints, and hop by hop those whose keys their values hold. Each comes once.

        `change` may give a hint another value, which is then the one that is followed.
        """
        if self.hops == 1:
            return list(map(change, hints))
        chain: list[Hint] = []
        reached = list(hints)
        seen = {hint.position for hint in reached}
        for hop in range(1, self.hops + 1):
            shown = [self.at_hop(change(hint), hop) for hint in reached]
            chain += shown
            ahead = {next_.position: next_ for hint in shown for next_ in self.next_hints(hint)}
            if not (reached := [hint for at, hint in ahead.items() if at not in seen]):
                break
            seen.update(ahead)
        return chain

    def next_hints(self, hint: Hint) -> list[Hint]:
        """The hints whose keys are in this one's value, or in its text if it has no value."""
        if (text := str(hint.value or hint.text)) not in self._next_hints:
            self._next_hints[text] = sorted(
                self.matching(text), key=lambda h: self.group_order[h.group]
            )
        return [other for other in self._next_hints[text] if not other.key or other.key != hint.key]

    def at_hop(self, hint: Hint, hop: int) -> Hint:
        if hint.position is None:
            return hint
        group = self.group_in_file(hint)
        named = f"hop {hop}" if not group else group if hop == 1 else f"{group}, hop {hop}"
        return replace(hint, group=named, hop=hop)
