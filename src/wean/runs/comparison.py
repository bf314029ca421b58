"""The folder that a comparison writes, and how its results are shown."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wean.errors import WeanError
from wean.runs.atomic import write_text
from wean.runs.config import FORMAT, check_format
from wean.runs.directory import parse_record

BASELINE = "none"
# These are scored with their hints in the prompt, and all others without.
KEEP_THEIR_HINTS = ("prompted", "full")


class Comparison:
    """`wean.compare` returns one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.report_file = self.path / "report.html"
        self.plot_file = self.path / "comparison.svg"
        self._file = self.path / "comparison.json"

    def __repr__(self) -> str:
        return f"Comparison({str(self.path)!r})"

    @property
    def finished(self) -> bool:
        return self._file.exists()

    @property
    def result(self) -> dict[str, Any]:
        """The `verdict`, and a point for each arm and size under `points`."""
        if not self.finished:
            raise WeanError(f"{self.path} has not finished. Repeat the command that began it.")
        result = parse_record(self._file.read_text(encoding="utf-8"), self._file)
        check_format(result, self._file)
        return result

    @property
    def verdict(self) -> str:
        return " ".join(self.result["verdict"])

    def save(self, result: Mapping[str, Any]) -> None:
        write_text(self._file, json.dumps({"format": FORMAT, **result}, indent=2) + "\n")


def get_training_cell(cell: Mapping[str, Any]) -> dict[str, Any]:
    """The cell that trains a run, from one that tests it."""
    return {name: value for name, value in cell.items() if name != "stage"}


def caption(result: Mapping[str, Any]) -> str:
    seeds = "one seed" if result["seeds"] == 1 else f"{result['seeds']} seeds"
    return f"{result['metric']} on {result['test_rows']:,} test rows, over {seeds}:"


def comparison_table(result: Mapping[str, Any]) -> list[list[str]]:
    """A header, and then a line for each size and arm."""
    lines = [["arm", "rows", "lr", "TFLOPs", "score", f"against {BASELINE} (95%)"]]
    for point in result["points"]:
        gain, trained = point["against_baseline"], point["size"] > 0
        lines.append(
            [
                point["arm"] + " (with hints)" * (point["arm"] in KEEP_THEIR_HINTS),
                f"{point['size']:,}",
                f"{point['lr']:g}" if trained else "",
                f"{point['flops'] / 1e12:.3g}" if trained else "",
                f"{point['score']['mean']:.3f}",
                "{mean:+.3f} ({low:+.3f} to {high:+.3f})".format(**gain) if gain else "",
            ]
        )
    if any(gaps := [point.get("gap_closed") for point in result["points"]]):
        lines[0].append("gap closed")
        for line, gap in zip(lines[1:], gaps, strict=True):
            line.append("" if gap is None else f"{gap:.0%}")
    if any(losses := [point["retain_loss"] for point in result["points"]]):
        lines[0].append("loss on unrelated text")
        for line, loss in zip(lines[1:], losses, strict=True):
            line.append("{before:.3f} to {after:.3f}".format(**loss) if loss else "")
    return lines
