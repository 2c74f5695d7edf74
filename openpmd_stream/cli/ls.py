import os
import sys
from collections import Counter
from typing import TYPE_CHECKING

import click

from ..sizes import format_size
from . import options
from .options import series_argument
from .output import (
    PARTLY_UNREADABLE,
    SECONDS_BEFORE_LISTING_SHOWS,
    cell,
    complain,
    listing_bar,
    progress_bar,
    require_delivery,
    say,
    say_json,
)

if TYPE_CHECKING:
    from ..guarding.listing import SeriesSummary

_COLUMNS = {
    "series": "<", "format": "<", "encoding": "<", "iterations": ">", "size": ">", "metadata": ">",
    "files": ">", "state": "<", "rescue": "<",
}  # fmt: skip
_REASONS = {
    "metadata": "BP5 group-based and past the step limit; other readers load all its metadata",
    "unclosed": "HDF5 that was not closed; if its run was killed, other readers may not open it",
    "damage": "a part is lost, and the rest can be copied",
}


@click.command("ls")
@series_argument("folder", shows_listing=False)
@click.option("--max-steps", type=click.IntRange(0), default=100, metavar="N",
              help="Mark BP5 group-based series with more steps.  [default: 100]")  # fmt: skip
@options.as_json
def command(folder: str, max_steps: int, as_json: bool) -> None:
    """List the series below a folder, and mark those that need rescuing.

    It exits 3 if a series is damaged or a folder cannot be read, and names each on stderr.
    """
    from ..guarding.listing import summarise
    from ..index.locate import absolute, search

    top = absolute(folder)
    with progress_bar("Searching", "folders", SECONDS_BEFORE_LISTING_SHOWS) as progress:
        candidates, errors = search(top, progress)
    with listing_bar("series") as progress:
        summaries = summarise(candidates, max_steps, progress)
    if as_json:
        say_json([
            one._asdict() | {"problems": [problem._asdict() for problem in one.problems]}
            for one in summaries
        ])  # fmt: skip
    elif summaries:
        _print_table(summaries, top)
        _print_totals(summaries)
    else:
        say(f"No openPMD series was found below {top}.")
    require_delivery()
    damaged = [one for one in summaries if one.state == "damaged"]
    for one in damaged:
        more = f" (and {len(one.problems) - 1} more; --json lists all)" if one.problems[1:] else ""
        complain(f"Problem: {cell(_name(one.path, top))}: {one.problems[0]}{more}")
    for error in errors:
        complain(f"Problem: {cell(error)}")
    if damaged or errors:
        sys.exit(PARTLY_UNREADABLE)


def _name(path: str, top: str) -> str:
    return path.removeprefix(top).lstrip("/" + os.sep) or os.path.basename(path)


def _print_table(summaries: list["SeriesSummary"], top: str) -> None:
    rows = [list(_COLUMNS)]
    for one in summaries:
        size = None if one.bytes is None else format_size(one.bytes)
        share = None
        if one.bytes and one.metadata_bytes is not None:
            share = f"{one.metadata_bytes / one.bytes:.0%}"
        kind = one.format and one.format.upper(), one.encoding
        values = _name(one.path, top), *kind, one.iterations, size, share, one.files, one.state
        rows.append([*map(cell, values), one.rescue or ""])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, _COLUMNS.values(), widths, strict=True)
        say("  ".join(f"{text:{side}{width}}" for text, side, width in cells).rstrip())


def _print_totals(summaries: list["SeriesSummary"]) -> None:
    size = format_size(sum(one.bytes or 0 for one in summaries))
    states = Counter(one.state for one in summaries)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    say(f"\n{len(summaries)} series, {size}: {counts}.")
    marks = Counter(one.rescue for one in summaries if one.rescue)
    if marks:
        say(f"{marks.total()} to rescue with `openpmd-stream convert`:")
    for mark in sorted(marks):
        say(f"  {mark}: {_REASONS[mark]}.")
