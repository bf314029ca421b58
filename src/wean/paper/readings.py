"""One line from each of a probe's grids. Layers are counted from 1."""

from collections.abc import Mapping
from typing import Any

# A layer has read a group once some token has moved by this share of the most that any does.
ONSET = 0.25
# Layers hold a group if they give this share of the most that any range gains over the base.
ENOUGH = 0.95
# A smaller gain, as the best of many ranges on a few rows, may be chance.
MIN_GAIN = 0.15


def read_layers(grids: Mapping[str, Any]) -> list[list[object]]:
    lines: list[list[object]] = [["group", "first read by layer", "most movement"]]
    for group, grid in grids.items():
        peaks = list(map(max, grid))
        moved = (n for n, peak in enumerate(peaks, 1) if peak > ONSET * max(peaks))
        lines.append([group, next(moved, "none"), f"{max(peaks):.3f}"])
    return lines


def read_stitching(found: Mapping[str, Any]) -> list[list[object]]:
    lines: list[list[object]] = [["group", "fewest layers that suffice", "base", "best range"]]
    for group, scores in found.items():
        gains = {
            (first, last): accuracy - scores["base"]
            for first, row in enumerate(scores["ranges"], 1)
            for last, accuracy in enumerate(row, 1)
            if accuracy is not None
        }
        max_gain = max(gains.values())
        enough = (
            (last - first, -gain, first, last)
            for (first, last), gain in gains.items()
            if gain >= ENOUGH * max_gain
        )
        layers = "{} to {}".format(*min(enough)[2:]) if max_gain >= MIN_GAIN else "none"
        lines.append([group, layers, f"{scores['base']:.3f}", f"{scores['base'] + max_gain:.3f}"])
    return lines
