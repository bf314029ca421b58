"""`wean probe`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from wean.cli.app import new_group
from wean.cli.flags import AsJson, Config, Data, Knowledge, Model, with_flags
from wean.cli.terminal import say_json, say_table
from wean.errors import WeanError
from wean.paper.readings import read_layers, read_stitching
from wean.settings import ProbeSettings
lazy from wean.paper.plots import plot_layers, plot_stitching
lazy from wean.paper.probes import probe_layers, probe_stitch

app = new_group("probe")


def _svg(path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".svg":
        raise WeanError(f"--plot {path} must end in .svg.")
    return path


Plot = Annotated[
    Path | None, typer.Option(help="Draw the heat maps here.", metavar="FILE.svg", callback=_svg)
]


@app.command()
@with_flags(ProbeSettings)
def layers(
    model: Model,
    data: Data,
    knowledge: Knowledge = None,
    config: Config = None,
    plot: Plot = None,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Make one group's hints false, and see from which layer on the model notices."""
    grids = probe_layers(model, data, knowledge=knowledge, config=config, **settings)
    say_json(grids) if as_json else say_table(read_layers(grids))
    if plot:
        plot_layers(grids, plot)


@app.command()
@with_flags(ProbeSettings)
def stitch(
    model: Model,
    data: Data,
    base: Annotated[str, typer.Option(help="The model that MODEL was tuned from.", metavar="NAME")],
    knowledge: Knowledge = None,
    config: Config = None,
    plot: Plot = None,
    as_json: AsJson = False,
    **settings: Any,
) -> None:
    """Put ranges of MODEL's layers into its base, and see which can do without a group."""
    grids = probe_stitch(base, model, data, knowledge=knowledge, config=config, **settings)
    say_json(grids) if as_json else say_table(read_stitching(grids))
    if plot:
        plot_stitching(grids, plot)
