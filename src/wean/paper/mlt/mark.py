"""The note in a model's config that says which task it reads, and so in which encoding."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from wean.errors import WeanError
from wean.paper.mlt.settings import Task
from wean.runs.directory import PAPER_MARK


@dataclass(frozen=True)
class Mark:
    task: Task
    compact: bool = False
    base: str | None = None
    """The pretrained model that stage 1 started from."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self | None:
        if config.get("model_type") == PAPER_MARK:
            return cls(Task(config["depth"], config["alphabet"], str(2 * config["pairs"])), True)
        note = config.get(PAPER_MARK)
        return cls(Task(**note["task"]), base=note["base"]) if note else None

    @classmethod
    def from_directory(cls, directory: str) -> Self | None:
        file = Path(directory, "config.json")
        try:
            return cls.from_config(json.loads(file.read_bytes())) if file.is_file() else None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise WeanError(f"{file} is damaged: {error!r}") from None

    def put_on(self, config: Any) -> None:
        setattr(config, PAPER_MARK, {"task": asdict(self.task), "base": self.base})
