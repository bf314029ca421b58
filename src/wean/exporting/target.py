"""Where an export goes. Nothing that is there already is overwritten."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from wean.errors import WeanError
from wean.runs.atomic import DRAFT_ENDING, LOCK, flush, follow_umask, lock_directory, writing

MODELFILE = "Modelfile"
_DRAFT = f".wean{DRAFT_ENDING}"


@dataclass(frozen=True)
class Target:
    directory: Path
    file: Path | None
    """A GGUF file that was named itself. Only the Modelfile goes beside it."""

    @classmethod
    def from_path(cls, out: Path, form: str, spare: Sequence[Path]) -> Self:
        """It may not lie in any of `spare`."""
        if any(out.resolve().is_relative_to(part.resolve()) for part in spare):
            raise WeanError(f"{out} is a part of the run. Choose another --out.")
        if out.suffix.lower() == ".gguf" and form != "gguf":
            raise WeanError(f"For {out.name}, add --format gguf.")
        target = cls(out.parent, out) if out.suffix.lower() == ".gguf" else cls(out, None)
        target._require_replaceable()
        return target

    @property
    def name(self) -> str:
        return self.file.stem if self.file else self.directory.resolve().name

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """Its files move into place once all are whole. The folder may be a mount, or the cwd."""
        with lock_directory(self.directory), writing(self.file or self.directory):
            self._require_replaceable()
            draft = self.directory / _DRAFT
            shutil.rmtree(draft, ignore_errors=True)  # Of an export that was killed.
            draft.mkdir()
            try:
                yield draft
                follow_umask(draft)
                flush(draft)
                for part in list(draft.iterdir()):
                    part.replace(self.directory / part.name)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def _require_replaceable(self) -> None:
        if self.file:
            for file in (self.file, self.directory / MODELFILE):
                if file.exists():
                    raise WeanError(f"{file} exists. Choose an --out in another folder.")
        elif self.directory.is_file() or {p.name for p in self.directory.glob("*")} - {
            LOCK,
            _DRAFT,
        }:
            raise WeanError(f"{self.directory} is not an empty folder. Choose another --out.")
