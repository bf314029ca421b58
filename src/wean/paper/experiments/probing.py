"""Figures 3, 4, 7, 8 and 9: which layers read each level's rules, and which keep them."""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from wean.paper.experiments.arms import build_samples
from wean.paper.experiments.study import GridSettings, Study, StudySettings
from wean.runs.sweep import Cell
from wean.setting_types import Counts, Names
from wean.settings import ProbeSettings
lazy from wean.paper.plots import plot_layers, plot_stitching
lazy from wean.paper.probes import probe_layers, probe_stitch

Drawn = list[tuple[dict[str, Any], Path]]
"""A probe's grids, by level, and their plot."""


class StitchingSettings(GridSettings):
    panel = "Runs"

    arms: Names = Field(("anneal", "fixed"), min_length=1, description="The curricula to probe.")
    sizes: Counts = Field((50_000,), description="Samples, each seen once.")


def layers(settings: StudySettings) -> Drawn:
    study = Study(settings)
    cells = [{"arm": "anneal", "seed": seed} for seed in range(settings.seeds)]  # For its rules.
    list(study.run("layers", partial(_layers, study), cells))
    return [_draw(study, record, plot_layers) for record in study.records("layers")]


def stitching(settings: StitchingSettings) -> Drawn:
    study = Study(settings)
    list(study.run("stitching", partial(_stitching, study), settings.grid(study.recipe)))
    return [_draw(study, record, plot_stitching) for record in study.records("stitching")]


def _layers(study: Study, cell: Cell, out: Path) -> dict[str, Any]:
    rows = build_samples(study.recipe, cell).held_out()
    return probe_layers(
        study.prepared(cell["seed"]), rows, **study.recipe.settings_for(ProbeSettings)
    )


def _stitching(study: Study, cell: Cell, out: Path) -> dict[str, Any]:
    rows, shared = (
        build_samples(study.recipe, cell).held_out(),
        study.recipe.settings_for(ProbeSettings),
    )
    return probe_stitch(study.prepared(cell["seed"]), study.tuned(cell), rows, **shared)


def _draw(study: Study, record: dict[str, Any], plot: Any) -> tuple[dict[str, Any], Path]:
    file = study.sweep.directory / f"{study.sweep.get_directory(record['cell']).name}.svg"
    cell = record["cell"]
    trained = f"{cell['arm']} on {cell['size']:,} samples" if "size" in cell else "after stage 1"
    plot(record["figures"], file, f"{study.recipe.task}, {trained}, seed {cell['seed']}")
    return record["figures"], file
