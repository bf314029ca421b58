"""A task as the files that a user would bring."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wean.paper.mlt.notation import Alphabets, write_rules
from wean.paper.mlt.samples import TRAINING, every_rule, target_phrasebooks
from wean.paper.mlt.settings import GenerateSettings
from wean.paper.mlt.task import Ints, Phrasebooks, to_pairs
from wean.runs.atomic import write_jsonl, write_pieces, write_text
from wean.runs.directory import require_empty

_ROW_BATCH_SIZE = 4096


def write_task(out: Path, settings: GenerateSettings) -> list[Path]:
    alphabets = Alphabets.standard(settings.depth, settings.alphabet)
    books = target_phrasebooks(settings.depth, settings.alphabet, settings.seed)
    require_empty(out)
    train, knowledge, rules = paths = [
        out / name for name in ("train.jsonl", "knowledge.jsonl", "rules.txt")
    ]
    hints = every_rule(books, alphabets)
    fields = ("id", "text", "key", "value", "group")
    records = ({name: getattr(hint, name) for name in fields} for hint in hints)
    write_jsonl(knowledge, records)
    write_text(rules, write_rules(books, alphabets))
    write_pieces(train, _lines(books, alphabets, settings))
    return paths


def _lines(books: Phrasebooks, alphabets: Alphabets, settings: GenerateSettings) -> Iterator[str]:
    rng = np.random.default_rng([settings.seed, TRAINING])
    for start in range(0, settings.rows, _ROW_BATCH_SIZE):
        lengths = rng.choice(settings.lengths, min(_ROW_BATCH_SIZE, settings.rows - start))
        lines = np.empty(len(lengths), dtype=object)
        for length, count in zip(*np.unique(lengths, return_counts=True), strict=True):
            inputs_BL = rng.integers(books.size, size=(count, length))
            lines[lengths == length] = _spell_rows(books, alphabets, inputs_BL)
        yield from lines


def _spell_rows(books: Phrasebooks, alphabets: Alphabets, inputs_BL: Ints) -> list[str]:
    """JSON by table look-up, which is many times faster than `json.dumps` for each row."""
    pairs: NDArray[Any] = np.array(alphabets.pairs, dtype=object)
    prompts = pairs[0][to_pairs(inputs_BL, books.size)]
    answers = pairs[-1][to_pairs(books.translate(inputs_BL), books.size)]
    used_BDM = np.sort(books.rules_used(inputs_BL))
    ids_BDM = (', "' + pairs + '"')[np.arange(books.depth)[:, None], used_BDM]
    ids_BDM[..., 1:][np.diff(used_BDM) == 0] = ""
    ids = ids_BDM.reshape(len(inputs_BL), -1)
    return [
        f'{{"prompt": "{" ".join(prompt)}", "completion": "{" ".join(answer)}", '
        f'"hint_ids": [{"".join(named).removeprefix(", ")}]}}\n'
        for prompt, answer, named in zip(
            prompts.tolist(), answers.tolist(), ids.tolist(), strict=True
        )
    ]
