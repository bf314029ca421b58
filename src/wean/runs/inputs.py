"""Whether a run's files still are what it was trained on. Its folder holds only their hashes."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wean.data.example import Example, count_needs
from wean.data.knowledge import Knowledge
from wean.runs.directory import Run, find_model, stored_fingerprint

_PIECE = 4096


def file_fingerprints(paths: Mapping[str, str | None]) -> dict[str, str]:
    return {
        f"{name}_fingerprint": _hash_file(Path(path))
        for name in ("data", "knowledge")
        if (path := paths.get(name)) and Path(path).is_file()
    }


def has_changed(run: Run, name: str) -> bool | None:
    """Of its `data` or `knowledge` file, which exists. None if the run is too old to tell."""
    stored = stored_fingerprint(run, f"{name}_fingerprint")
    return None if stored is None else stored != _hash_file(Path(run.config[name]))


def hints_fingerprint(knowledge: Knowledge | None, rows: Sequence[Example] = ()) -> str:
    """Changes when a place, such as "knowledge, hint 3", comes to name another hint."""
    needs = count_needs(rows, knowledge).values()
    locations: list[Any] = [(need.location, need.hint.key, need.hint.text) for need in needs]
    return hashlib.sha256(repr(locations).encode()).hexdigest()


def base_has_changed(run: Run) -> bool:
    """False if the run cannot tell, as of a model from the hub."""
    began_as = stored_fingerprint(run, "model_fingerprint")
    return bool(began_as) and sample_of_weights(run.config["model"]) not in (began_as, None)


def sample_of_weights(model: str) -> str | None:
    """Pieces from all over a folder's files, since reading them whole would take long."""
    directory = Path(find_model(model)[0])
    if not (
        files := sorted([*directory.glob("*.safetensors"), *directory.glob("pytorch_model*.bin")])
    ):
        return None
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as opened:
            size = file.stat().st_size
            for start in range(0, size, max(size // 1024, _PIECE)):
                opened.seek(start)
                digest.update(opened.read(_PIECE))
    return digest.hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
