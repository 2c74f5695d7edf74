import csv
import json
import os
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

import click

from ..errors import ArgumentError
from ..text import one_line
from . import options, terminal
from .options import series_argument
from .output import cell, complain, plain, progress_bar, require_delivery

if TYPE_CHECKING:
    import pandas

    from ..core.view import View

Writer = Callable[["pandas.DataFrame", TextIO], None]
# A table, the units of its columns, and the notes on it.
Shown = tuple["pandas.DataFrame", dict[str, str], list[str]]

_UNSET = (None, False)
_ANALYSIS = ("species", "recompute", "convention", "workers", "where", "axis", "fraction")
_TEXT_SUFFIXES = ("", "txt", "text", "dat", "log", "out")
# Text under such a name would mislead, even if it was asked for with --csv or --json.
_BINARY_SUFFIXES = (
    *("feather", "h5", "hdf5", "nc", "zarr", "npy", "npz", "pkl", "mat"),
    *("xls", "xlsx", "ods", "gz", "bz2", "xz", "zip", "png", "pdf"),
)


@click.command("stats")
@series_argument("path", takes_more=True)
@options.selection
@options.iteration("Take only this iteration; -1 is the last.")
@options.analysis
@options.emittance_fraction
@click.option("--fields", is_flag=True,
              help="Tabulate the meshes.  [default: if there are no particles]")  # fmt: skip
@options.columns()
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, by default with all columns.")
@options.as_json
@click.option("-o", "--output", metavar="FILE",
              help="Write here; .csv, .json and .parquet choose the form.")  # fmt: skip
def command(
    path: str,
    others: list[str],
    fields: bool,
    columns: list[str],
    as_csv: bool,
    as_json: bool,
    output: str | None,
    **given: Any,
) -> None:
    """Tabulate the beam by turn: the summaries that the run stored, or moments of its particles.

    Of a series of fields, it gives each component's minimum, maximum and rms.

    With OTHERS, as for a parameter scan, the column `run` tells the series apart. One that
    cannot be read, or lacks what is asked for, is named, and the exit status is 3.
    """
    from ..core.description import sample_species
    from ..exporting.destination import checked_path, make_folder_for
    from ..reduce.fields import has_meshes
    from .runs import open_runs

    write = _writer_for(as_csv, as_json, output)
    analysis = {name: given.pop(name) for name in _ANALYSIS}
    of_a_beam = [
        f"--{name}" for name, value in analysis.items() if name != "workers" and value not in _UNSET
    ]
    if fields and of_a_beam:
        raise click.UsageError(f"--fields cannot go with {of_a_beam[0]}, which is about particles.")

    def tabulate(_: str, view: "View") -> Shown:
        if fields or (not (of_a_beam or sample_species(view)) and has_meshes(view)):
            return _of_fields(view, columns, analysis["workers"])
        return _of_beam(view, columns, write is _write_table, analysis)

    with open_runs([path, *others], output, **given) as scan:
        if output is not None:
            output = checked_path(output)  # as `open_runs` has checked it
        shown = scan.each(tabulate)
        tables = {run: table for run, (table, _, _) in shown.items()}
        units = [its_units for _, its_units, _ in shown.values()]
        notes = scan.once(
            (run, note)
            for run, (_, _, its_notes) in shown.items()
            for note in its_notes
            # Choosing turns has warned already.
            if given["turns"] is None or not note.startswith("Note on turn:")
        )
        notes += _note_on_early_ends(tables)
        joined = _joined(tables)
        terminal.check()
        if write is None:
            _write_parquet(joined, str(output), list(scan.views.values()), units, notes)
        elif output is None:
            write(joined, sys.stdout)
            require_delivery()
        else:
            make_folder_for(output)
            with open(output, "w", encoding="utf-8", newline="") as file:
                write(joined, file)
        if terminal.stdout_failure() is None:  # `| head` stays quiet
            for note in notes:
                complain(one_line(note))


def _note_on_early_ends(tables: "dict[str, pandas.DataFrame]") -> list[str]:
    turns = {run: table["turn"].dropna() for run, table in tables.items() if "turn" in table}
    ends = {run: int(its_own.max()) for run, its_own in turns.items() if len(its_own)}
    last = max(ends.values(), default=0)
    early = ", ".join(f"{run} at turn {end}" for run, end in ends.items() if end < last)
    return [f"The rows of some runs end before turn {last}: {early}."] if early else []


def _of_beam(view: "View", columns: list[str], few: bool, analysis: dict[str, Any]) -> Shown:
    from ..beam.summary import choose_columns, notes_on, summaries, units_of_shown
    from ..core.description import grids
    from ..errors import UnknownKeyError, add_to_message

    with progress_bar("Reading") as progress:
        table = summaries(view, progress=progress, columns=columns, **analysis)
    try:
        shown = choose_columns(table, columns, view.path, few)
    except UnknownKeyError as error:
        if grids(view):
            add_to_message(error, "The columns of its meshes need --fields.")
        raise
    return shown, units_of_shown(table, shown), notes_on(table, shown)


def _of_fields(view: "View", columns: list[str], workers: int) -> Shown:
    from ..reduce.fields import field_summaries

    with progress_bar("Reading") as progress:
        table = field_summaries(view, columns, workers, progress)
    units, by_unit = table.attrs["units"], dict[str, list[str]]()
    for name, unit in units.items():
        by_unit.setdefault(unit or "an unknown unit", []).append(
            re.sub("_(min|max|rms)$", "", name)
        )
    notes = [
        f"{'Without a unit' if unit == '1' else f'In {unit}'}: {', '.join(dict.fromkeys(names))}."
        for unit, names in by_unit.items()
    ]
    return table, units, notes + table.attrs["notes"]


def _writer_for(as_csv: bool, as_json: bool, output: str | None) -> Writer | None:
    """None for Parquet, which is no text."""
    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    suffix = os.path.splitext(output or "")[1].lstrip(".").lower()
    if suffix == "parquet":
        from ..exporting.parquet_file import require_pyarrow

        if as_csv or as_json:
            raise click.UsageError(f"{output} would be Parquet. Leave out --csv and --json.")
        require_pyarrow(str(output))
        return None
    is_text = suffix in (*_WRITERS, *_TEXT_SUFFIXES) or suffix[:1].isdigit()
    if suffix in _BINARY_SUFFIXES or not (is_text or as_csv or as_json):
        raise ArgumentError(
            f"{output}: stats cannot write a .{suffix} file. Use .csv, .json, .parquet or .txt, "
            "or choose the form of another text file with --csv or --json."
        )
    return _WRITERS.get("csv" if as_csv else "json" if as_json else suffix, _write_table)


def _joined(tables: "dict[str, pandas.DataFrame]") -> "pandas.DataFrame":
    import pandas

    if "" in tables:
        return tables[""]
    joined = pandas.concat(tables.values())
    for name in joined.select_dtypes(float):
        own = [table[name] for table in tables.values() if name in table]
        if all(column.dtype.kind in "iu" for column in own):  # some runs lack it
            joined[name] = joined[name].astype("Int64").to_numpy(object, na_value=float("nan"))
    runs = [run for run, table in tables.items() for _ in range(len(table))]
    joined.insert(0, "run", runs, allow_duplicates=True)
    return joined


def _write_table(table: "pandas.DataFrame", file: TextIO) -> None:
    columns = [table.index.to_numpy(), *(table[name].to_numpy() for name in table)]
    lines = [["iteration", *map(one_line, table)]]
    lines += [list(map(cell, row)) for row in zip(*columns, strict=True)]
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


def _write_parquet(
    table: "pandas.DataFrame",
    output: str,
    views: "list[View]",
    units_by_run: list[dict[str, str]],
    notes: list[str],
) -> None:
    from ..exporting.parquet_file import write_summaries

    units, notes = {"iteration": "1"}, list(notes)
    for name in table:
        found = sorted({one[str(name)] for one in units_by_run if name in one})
        units[str(name)] = found[0] if len(found) == 1 else ""
        if len(found) > 1:
            notes.append(f"Note on {name}: the runs have different units, {' and '.join(found)}.")
    sources = [str(view.path) for view in views]
    write_summaries(table, output, {"sources": sources, "units": units, "notes": notes})


_WRITERS: dict[str, Writer] = {"csv": _write_csv, "json": _write_json}
