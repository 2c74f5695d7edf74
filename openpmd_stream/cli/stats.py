import csv
import json
import sys
from typing import TYPE_CHECKING, Any, TextIO

import click

from ..errors import UnknownKeyError, nearest
from ..text import one_line
from . import interrupts, options, streams
from .output import cell, complain, finish, plain, require_delivery
from .progress import progress_bar
from .source import series_argument

if TYPE_CHECKING:
    import pandas

_ON_SCREEN = ("turn", "monitor", "count", "sig_x", "sig_y", "emittance_x", "emittance_y")


@click.command("stats")
@series_argument("path")
@options.selection
@options.analysis
@options.columns
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, by default with all columns.")
@options.as_json
@click.option("-o", "--output", metavar="FILE", help="Write here; .csv and .json choose the form.")
def command(
    path: str,
    columns: list[str],
    as_csv: bool,
    as_json: bool,
    output: str | None,
    species: str | None,
    recompute: bool,
    convention: Any,
    workers: int,
    **selection: Any,
) -> None:
    """Tabulate the beam by turn: the summaries that the run stored, or moments of its particles."""
    from ..beam.statistics import summaries

    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    if as_csv:
        form = "csv"
    elif as_json:
        form = "json"
    else:
        form = (output or "").lower().rpartition(".")[2]
    write = _WRITERS.get(form, _write_table)
    with options.open_selection(path, **selection) as view:
        options.refuse_output_in_source(output, view)
        with progress_bar("Reading") as progress:
            table = summaries(view, species, recompute, convention, workers, progress)
        how = table.attrs["convention"]
        table = _choose(table, columns, view.path, few=write is _write_table)
        interrupts.check()
        if output is None:
            write(table, sys.stdout)
            require_delivery()
        else:
            with open(output, "w", encoding="utf-8", newline="") as file:
                write(table, file)
        if streams.stdout_failure() is None:  # `| head` stays quiet
            complain(
                "These are the summaries that the run stored; --recompute uses the particles."
                if how == "stored"
                else f"Computed from the particles, in the {how} convention."
            )
        finish(view.known_problems())


def _choose(
    table: "pandas.DataFrame", names: list[str], path: str, few: bool
) -> "pandas.DataFrame":
    import pandas

    from ..beam.statistics import column

    for name in names:
        if name != "iteration" and column(table, name) is None:
            raise UnknownKeyError(f"{path} has no column {name!r}; {nearest(name, table)}.")
    if not (names or few):
        return table
    wanted = ["turn", "monitor", *names] if names else _ON_SCREEN
    columns = {name: column(table, name) for name in wanted}
    found = {name: values for name, values in columns.items() if values is not None}
    has_summaries = bool(found.keys() - {"turn", "monitor", "count"})
    if names or has_summaries:
        return pandas.DataFrame(found, table.index)
    return table  # a series with none of the usual summaries shows what it has


def _rows(table: "pandas.DataFrame") -> Any:
    columns = [table.index.to_numpy(), *(table[name].to_numpy() for name in table)]
    return zip(*columns, strict=True)


def _write_table(table: "pandas.DataFrame", file: TextIO) -> None:
    lines = [
        ["iteration", *map(one_line, table)],
        *([cell(v) for v in row] for row in _rows(table)),
    ]
    widths = [max(map(len, texts)) for texts in zip(*lines, strict=True)]
    for line in lines:
        file.write("  ".join(map(str.rjust, line, widths)) + "\n")


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return "" if value != value else value
    text = one_line(value)
    return "'" + text if text.lstrip()[:1] in ("=", "+", "-", "@") else text


def _write_csv(table: "pandas.DataFrame", file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["iteration", *map(_inert, table)])
    for first in range(0, len(table), 1000):
        part = table.iloc[first : first + 1000]
        writer.writerows([map(_inert, row) for row in part.itertuples(name=None)])


def _write_json(table: "pandas.DataFrame", file: TextIO) -> None:
    names = ["iteration", *table]
    file.write("[")
    for position, row in enumerate(table.itertuples(name=None)):
        separator = ",\n" if position > 0 else "\n"
        values = plain(dict(zip(names, row, strict=True)))
        file.write(separator + json.dumps(values))
    file.write("\n]\n")


_WRITERS = {"csv": _write_csv, "json": _write_json}
