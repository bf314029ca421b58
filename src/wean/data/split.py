"""Holding rows out so that no prompt is on both sides."""

import hashlib
import json
from collections.abc import Sequence

from wean.data.example import Example, Examples
from wean.data.keys import fold
from wean.errors import WeanError

DEFAULT_SHARE = 0.1
DEFAULT_MAX_ROWS = 200
_MIN_EXAMPLES_TO_HOLD_OUT = 10


def count_held_out_rows(rows: int, size: int | float | None) -> int:
    if size is None:
        return min(int(DEFAULT_SHARE * rows), DEFAULT_MAX_ROWS)
    return size if isinstance(size, int) else round(size * rows)


def hold_out(
    examples: Sequence[Example], size: int | float | None, flag: str = "--held-out"
) -> tuple[Examples, Examples]:
    """Training and held-out rows. The split depends on the prompts alone, and on no seed."""
    target_count = count_held_out_rows(sum(example.is_answered for example in examples), size)
    if target_count >= len(examples):
        raise WeanError(f"{flag} {size} leaves none of the {len(examples)} rows to train on.")

    # By what is asked before the first answer, which rows cut from one conversation share.
    groups: dict[str, list[Example]] = {}
    for example in examples:
        asked = example.messages[: example.trained_turns[0]]
        opening = "\n".join(_comparable(m["content"]) for m in asked if m["role"] == "user")
        groups.setdefault(opening, []).append(example)
    held: set[Example] = set()
    for opening in sorted(groups, key=lambda text: hashlib.sha256(text.encode()).digest()):
        scorable = all(example.is_answered for example in groups[opening])
        if scorable and len(held) + len(groups[opening]) <= target_count:
            held.update(groups[opening])
    kept = Examples(e for e in examples if e not in held)
    return kept, Examples(e for e in examples if e in held)


def also_in_training(held_out: Sequence[Example], training: Sequence[Example]) -> list[Example]:
    """The held-out rows whose prompt is a training prompt too."""
    seen = set(map(get_prompt, training))
    return [example for example in held_out if get_prompt(example) in seen]


def get_prompt(example: Example) -> str:
    """All that comes before the last answer, whatever its case and spacing."""
    turns = example.messages[: example.trained_turns[-1]]
    return json.dumps([_comparable(message["content"]) for message in turns])


def _comparable(text: str) -> str:
    return " ".join(fold(text).split())


def hold_out_examples(
    examples: Sequence[Example], max_count: int, *, holds_out_questions: bool
) -> tuple[list[Example], list[Example]]:
    """Split for `teach`: a tenth, or a fifth of a few dozen, since a handful would tell nothing."""
    eligible = sum(example.is_answered or holds_out_questions for example in examples)
    if eligible < _MIN_EXAMPLES_TO_HOLD_OUT:
        return list(examples), []
    count = min(max(eligible // 10, min(eligible // 5, 10)), max_count)
    originals = {
        e if e.is_answered or not holds_out_questions else e.answered("?"): e for e in examples
    }
    training, held_out = hold_out(list(originals), count)
    return [originals[e] for e in training], [originals[e] for e in held_out]
