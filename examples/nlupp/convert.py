"""Convert NLU++ banking: a message in, its intents out, and their definitions as hints.

NLU++ was written and labelled by PolyAI (Casanueva et al., arXiv 2204.13021), under CC BY 4.0.
"""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

FOLDS = {"train": range(18), "test": (18, 19)}
NO_INTENT = "none"


def convert(source: Path, out: Path) -> None:
    intents = _read(source / "ontology.json")["intents"]
    files = {
        name: [_row(item) for n in folds for item in _read(source / "banking" / f"fold{n}.json")]
        for name, folds in FOLDS.items()
    }
    files["knowledge"] = [
        {"key": name, "value": intent["description"]}
        for name, intent in intents.items()
        if {"banking", "general"} & set(intent["domain"])
    ]
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        _write(out / f"{name}.jsonl", rows)
        print(f"{out / name}.jsonl: {len(rows):,} rows")


def _row(item: dict[str, Any]) -> dict[str, Any]:
    # In a fixed order, so that the model is not asked to guess one.
    intents = sorted(item.get("intents", []))
    completion = ", ".join(intents) or NO_INTENT
    return {"prompt": item["text"], "completion": completion, "hint_ids": intents}


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _write(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source", type=Path, help="the folder that holds ontology.json and banking/"
    )
    parser.add_argument("out", type=Path, help="where to write the converted files")
    arguments = parser.parse_args()
    try:
        convert(arguments.source, arguments.out)
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")


if __name__ == "__main__":
    main()
