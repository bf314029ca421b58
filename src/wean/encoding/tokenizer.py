"""A tokenizer that keeps users' text as text, and continues a sequence without changing it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ESCAPE = "\ufdd0"  # A noncharacter, which Unicode keeps for a program's own use.
_ESCAPED = re.compile(rf"{_ESCAPE}(\d+){_ESCAPE}")
# SentencePiece puts a space before the first word of a text. After an anchor, no word is first.
_ANCHORS = ("\n", "0", "=")


class Vocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, stops: Iterable[str] = ()) -> None:
        """Control tokens are the special ones, and `stops` even if they are not marked so."""
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        self._special = {t.content for t in added if t.special} | set(tokenizer.all_special_tokens)
        self._controls = sorted(self._special.union(stops), key=len, reverse=True)
        self._control_pattern = re.compile("|".join(map(re.escape, [*self._controls, _ESCAPE])))
        self._controls.append(_ESCAPE)
        self._anchors = {anchor: self._encode(anchor) for anchor in _ANCHORS}

    @property
    def start_ids(self) -> list[int]:
        """What the tokenizer puts before a plain text: BOS, or nothing."""
        whole = self._tokenizer.encode("0")
        return list(whole[: whole.index(self._anchors["0"][0])])

    def escape(self, value: Any) -> Any:
        """Disguise the control tokens in a text, or in every text of a message or a tool."""
        if isinstance(value, str):
            return self._control_pattern.sub(
                lambda found: f"{_ESCAPE}{self._controls.index(found[0])}{_ESCAPE}", value
            )
        if isinstance(value, Mapping):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.escape(item) for item in value]
        return value

    def encode(self, text: str, *, continues: bool = False) -> list[int]:
        """Escaped control tokens are spelled out, and all others are control tokens."""
        first, *rest = _ESCAPED.split(text)
        ids = self._continue(first) if continues else self._encode(first)
        for number, following in zip(rest[::2], rest[1::2], strict=True):
            control = self._controls[int(number)]
            # A tokenizer will spell out its special tokens. Another has to be cut in two.
            for piece in [control] if control in self._special else [control[:1], control[1:]]:
                ids += self._continue(piece, as_text=True)
            ids += self._continue(following)
        return ids

    def ends(self, text: str) -> list[int] | None:
        """Where each token of `encode(text)` ends in `text`, if the tokenizer can tell."""
        if _ESCAPE in text or not self._tokenizer.is_fast:
            return None
        options: dict[str, Any] = {"add_special_tokens": False, "split_special_tokens": False}
        found = self._tokenizer(text, return_offsets_mapping=True, verbose=False, **options)
        return [end for _, end in found["offset_mapping"]]

    def decode(self, ids: Iterable[int]) -> str:
        """The text that `ids` add to a sequence, a leading space included."""
        anchor = self._anchors["0"]
        return self._decode([*anchor, *ids]).removeprefix(self._decode(anchor))

    def _continue(self, text: str, as_text: bool = False) -> list[int]:
        for anchor, anchor_ids in self._anchors.items():
            ids = self._encode(anchor + text, as_text)
            if anchor_ids and ids[: len(anchor_ids)] == anchor_ids:
                return ids[len(anchor_ids) :]
        return self._encode(text, as_text)

    def _encode(self, text: str, as_text: bool = False) -> list[int]:
        ids: list[int] = self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=as_text, verbose=False
        )
        return ids

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))
