from typing import Any

import click

from ..text import one_line
from . import options, terminal
from .options import series_argument
from .output import complain, finish, progress_bar, say


@click.command("export")
@series_argument("source", dest="written")
@options.selection
@options.iteration("Take only this iteration; -1 is the last.")
@options.species
@options.columns("For Parquet: quantities or expressions.  [default: all stored]")
@options.where("Keep only these particles, such as 'abs(x) < 3 * sig_x'.")
@click.option("--fraction", type=click.FloatRange(0, 1, min_open=True), metavar="F",
              help="Keep this share of the particles, with larger weights.")  # fmt: skip
@options.convention()
@click.option("--overwrite", is_flag=True, help="Replace DEST if it exists.")
@options.workers
@options.scheduler
def command(
    source: str, dest: str, iteration: int | None, scheduler: str | None, **settings: Any
) -> None:
    """Write the particles of SOURCE for other tools.

    DEST.parquet is a table for pandas, Polars or DuckDB, with a row for each particle and
    iteration. DEST.h5 is one iteration as a BeamPhysics file, for openpmd-beamphysics.
    """
    terminal.advise("No half-written file is left; run the command again.")
    from ..exporting.export import export

    selection = {name: settings.pop(name) for name in options.SELECTION}
    with (
        options.open_selection(source, iteration=iteration, **selection) as view,
        options.dask_client(scheduler) as client,
        progress_bar("Exporting") as progress,
    ):
        result = export(view, dest, executor=client, progress=progress, **settings)
    say(result)
    for note in result.notes:
        has_warned = selection["turns"] is not None and note.startswith("turn:")
        if not has_warned:
            complain(one_line(f"Note on {note}"))
    finish(result.problems)
