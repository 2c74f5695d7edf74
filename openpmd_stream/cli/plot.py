import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from ..errors import ArgumentError
from ..text import one_line
from . import options
from .options import series_argument
from .output import complain, say

if TYPE_CHECKING:
    from ..beam.scan import Scan
    from ..core.view import View

_ANALYSIS = ("species", "convention", "where")
_SCALE = ("limits", "log", "vmin", "vmax")
# Each kind's function in openpmd_stream.plot, and the options that it takes.
_KINDS = {
    "overview": ("overview", (*_ANALYSIS, "axis", "recompute", "workers")),
    "evolution": ("evolution", (*_ANALYSIS, "axis", "recompute", "workers", "columns", "fraction")),
    "phase-space": ("phase_space", (*_ANALYSIS, "iteration", "plane", "bins", *_SCALE)),
    "spectrum": ("spectrum", (*_ANALYSIS, "iteration", "quantity", "bins")),
    "waterfall": ("waterfall", (*_ANALYSIS, "axis", "workers", "quantity", "bins")),
    "slices": ("slices", (*_ANALYSIS, "axis", "iteration", "quantity", "bins", "columns")),
    "tunes": ("tune_spectrum", ("species", "convention", "axis", "workers")),
    "frequency-map": ("frequency_map", ("species", "axis", "workers", "order")),
    "dynamic-aperture": ("dynamic_aperture", ("species", "axis", "workers")),
    "losses": ("loss_map", ("circumference",)),
    "losses-by-turn": ("losses_by_turn", ("species", "workers")),
    "mesh": ("mesh_slice", ("mesh", "iteration", "across", "at", "theta", *_SCALE)),
}
# A kind refuses one of these that it does not take. Without --kind, the first that fits is drawn.
_PARTICULAR = (
    *("columns", "plane", "mesh", "across", "at", "theta", "order", "quantity", "fraction"),
    *_SCALE,
    *("iteration", "bins", "where", "axis", "convention", "species"),
)


def _pair(_: click.Context, __: Any, text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(options.split_names(text))


def _limits(texts: tuple[str, ...]) -> dict[str, tuple[float | None, ...]] | None:
    found: dict[str, tuple[float | None, ...]] = {}
    for text in (one for several in texts for one in options.split_names(several)):
        name, _, ends = (part.strip() for part in text.rpartition("="))
        try:
            pair = options.split_ends(ends)
        except ValueError:
            pair = ()
        if not name or len(pair) != 2:
            raise ArgumentError(f"write x=-1e-3:1e-3, or x=0: for an open end, not {text!r}.")
        if name in found:
            raise ArgumentError(f"{name} is given twice.")
        found[name] = pair
    return found or None


@click.command("plot")
@series_argument("path", takes_more=True)
@click.option("--kind", type=click.Choice(list(_KINDS)),
              help="What to draw.  [default: the first that fits the options]")  # fmt: skip
@click.option(
    "-o", "--output", metavar="FILE", help="A .png, .pdf or .svg.  [default: NAME_KIND.png]"
)
@options.selection
@options.analysis
@options.emittance_fraction
@options.columns()
@options.iteration("The one to draw; -1 is the last.  [default: the last with a beam]")
@click.option("--plane", metavar="A,B", callback=_pair, help="For phase-space, such as x,y.")
@click.option("--quantity", metavar="NAME", help="For a spectrum, a waterfall or slices.")
@click.option("--bins", type=click.IntRange(1), metavar="N", help="Along each axis.")
@click.option("--order", type=click.IntRange(0), metavar="N",
              help="Draw resonance lines up to this order.  [default: 5]")  # fmt: skip
@click.option("--mesh", metavar="PATH", help="The component to slice, such as E/z.")
@click.option("--across", metavar="AXIS", help="Cut a mesh across this axis.")
@click.option("--at", type=float, metavar="M", help="Cut it here.  [default: the middle]")
@click.option("--theta", type=float, metavar="RAD", help="The angle of an RZ mesh.  [default: 0]")
@click.option("--limits", multiple=True, metavar="AXIS=A:B",
              callback=options.usage_checked(_limits),
              help="Show this part of a phase space or a mesh. It may be repeated.")  # fmt: skip
@click.option("--log", is_flag=True, help="Use a logarithmic scale for a density or a mesh.")
@click.option("--vmin", type=float, metavar="V", help="The low end of that scale.")
@click.option("--vmax", type=float, metavar="V", help="Its high end.")
def command(
    path: str, others: list[str], kind: str | None, output: str | None, **given: Any
) -> None:
    """Save a figure: a one-page overview, or the kind that is asked for.

    With OTHERS, as for a parameter scan, it shows the evolution of all in one figure. One that
    cannot be read, or lacks what is asked for, is named, and the exit status is 3.
    """
    from ..conversion.options import suggested_name
    from ..exporting.destination import path_outside
    from ..index.base import paths_in
    from ..index.locate import absolute, folder_of_outputs, is_run_folder
    from ..sources.paths import parent
    from .runs import open_runs

    given = {name: value for name, value in given.items() if value != []}
    given["log"] = given["log"] or None  # a flag that is off asks for no kind
    if others and kind not in (None, "evolution"):
        raise click.UsageError("Several series go with --kind evolution.")
    selection = {name: given[name] for name in options.SELECTION}
    if others:
        selection["iteration"] = given.pop("iteration")
    kind = _choose_kind("evolution" if others else kind, given)
    has_limits = any(given[name] is not None for name in ("monitor", "start", "stop", "turns"))
    if kind == "losses" and (has_limits or given["every"] > 1):
        raise click.UsageError("Losses are stored for the whole run, so they take no selection.")
    if kind == "losses" and is_run_folder(absolute(path)):
        output = output or "losses.png"
        place = path_outside(output, _read_for_losses(folder_of_outputs(absolute(path))))
        _save(_draw(kind, path, given), place, output)
        return
    with open_runs([path, *others], output, **selection) as scan:
        views = scan.views
        first = next(iter(views.values()))
        output = output or suggested_name(first.path, ".png").replace("%06T", kind)
        folders = map(parent, paths_in(first.path)) if kind == "losses" else ()
        beside = [view for folder in folders for view in _read_for_losses(folder)]
        place = path_outside(output, [*views.values(), *beside])
        _save(_draw(kind, scan if others else first, given), place, output)
        # Choosing turns says it too, and so does finding tunes.
        if given["turns"] is None and kind not in ("tunes", "frequency-map", "dynamic-aperture"):
            _say_how_turns_were_told(scan)


def _read_for_losses(folder: str) -> "Iterator[View]":
    """The lost particles are one series, and a monitor beside it gives their charge."""
    from ..beam.source import those_that_open
    from ..index.candidates import series_in

    return those_that_open(series_in(folder))


def _choose_kind(asked: str | None, given: dict[str, Any]) -> str:
    fitting = [asked] if asked else list(_KINDS)
    for name in _PARTICULAR:
        if given.get(name) is not None:
            takers = [kind for kind, (_, taken) in _KINDS.items() if name in taken]
            fitting = [kind for kind in fitting if kind in takers]
            if not fitting:
                raise click.UsageError(f"--{name} goes with --kind {' or '.join(takers)}.")
    return fitting[0]


def _draw(kind: str, source: Any, given: dict[str, Any]) -> Any:
    from .. import plot

    function, taken = _KINDS[kind]
    chosen = {name: given[name] for name in taken if given.get(name) is not None}
    return getattr(plot, function)(source, **chosen)


def _say_how_turns_were_told(scan: "Scan") -> None:
    from ..ring.finding import find_ring
    from ..ring.turns import note_on_turns

    notes = (
        (run, f"Note on {note}")
        for run, view in scan.views.items()
        for note in note_on_turns(find_ring(view), has_path_length=False)
    )
    for line in scan.once(notes):
        complain(one_line(line))


def _save(figure: Any, place: str, output: str) -> None:
    from ..exporting.destination import make_folder_for

    suffix = os.path.splitext(output)[1].lstrip(".").lower()
    if suffix not in figure.canvas.get_supported_filetypes():
        raise ArgumentError(f"{output} does not end in a picture's suffix. Use .png, .pdf or .svg.")
    make_folder_for(place)
    try:
        figure.savefig(place)
    except RuntimeError as error:  # such as .pgf without TeX
        raise ArgumentError(
            f"{output} cannot be drawn: {error}. Use .png, .pdf or .svg."
        ) from error
    say(f"Saved {output}")
