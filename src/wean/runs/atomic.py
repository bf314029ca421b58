"""Writing so that neither a crash nor a second command leaves half a file."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

lazy from filelock import FileLock, Timeout

from wean.errors import WeanError

DRAFT_ENDING = ".partial"

LOCK = ".wean.lock"


def write_jsonl(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    write_pieces(path, (json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def write_text(path: Path, text: str) -> None:
    write_pieces(path, [text])


def write_pieces(path: Path, pieces: Iterable[str]) -> None:
    """For text that is too long to hold in memory."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or folder, which takes the name `path` only once it is whole."""
    draft, old = (path.with_name(f".{path.name}{ending}") for ending in (DRAFT_ENDING, ".replaced"))
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove(draft)
            yield draft
            follow_umask(draft)
            flush(draft)
            if draft.is_dir() and path.exists():
                _remove(old)
                path.replace(old)
            draft.replace(path)
            _flush_one(path.parent)
    finally:
        _remove(draft)
        _remove(old)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write, as on a full disk, into a message."""
    try:
        yield
    except BaseException as error:
        if not (cause := _failure_to_write(error)):
            raise
        raise WeanError(f"Cannot write {path}: {cause}.") from None


def follow_umask(directory: Path) -> None:
    """safetensors makes files that only their owner can read, and a server may be another user."""
    for file in filter(Path.is_file, directory.rglob("*")):
        with suppress(OSError):  # Some file systems have no modes.
            file.chmod(directory.stat().st_mode & 0o666)


def flush(path: Path) -> None:
    """To the disk itself, so that a power cut cannot empty what has been declared whole."""
    for part in (*path.rglob("*"), path):
        _flush_one(part)


def _flush_one(path: Path) -> None:
    if os.name == "posix":  # Windows flushes neither a folder nor a file opened for reading.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some file systems cannot.
                raise
        finally:
            os.close(descriptor)


def _failure_to_write(error: BaseException | None) -> str | None:
    """torch and safetensors have their own ways to say it."""
    if error is None or isinstance(error, WeanError):
        return None
    if isinstance(error, OSError):
        return error.strerror or str(error)
    for failure, _ in getattr(error, "failures", {}).values():  # Of each process, under FSDP.
        return _failure_to_write(failure)
    if "(os error" in str(error):
        return str(error).rpartition(": ")[2]
    if "inline_container" in str(error) or "iostream error" in str(error):
        return _failure_to_write(error.__context__) or "the disk may be full"
    return None


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """The system frees the lock if its process dies. A new folder goes again if it stays empty."""
    new = list(takewhile(lambda path: not path.exists(), [directory, *directory.parents]))
    lock = FileLock(directory / LOCK)
    with writing(directory):
        try:
            directory.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise WeanError(
                f"Another command is using {directory}. Wait for it, or choose another --out."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (directory / LOCK).unlink()  # While it is held, so that it is nobody else's.
        lock.release()
        with suppress(OSError):
            for path in new:
                path.rmdir()
