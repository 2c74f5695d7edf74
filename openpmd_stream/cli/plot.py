import os
from typing import Any

import click

from ..errors import ArgumentError
from . import options
from .output import finish, say
from .source import series_argument

_KINDS = ("overview", "evolution", "phase-space", "tunes", "losses", "mesh")
# Options that only some kinds use. Giving one also chooses the first of its kinds.
_USED_BY = {
    "columns": ("evolution",),
    "plane": ("phase-space",),
    "mesh": ("mesh",),
    "across": ("mesh",),
    "at": ("mesh",),
    "iteration": ("phase-space", "mesh"),
}


@click.command("plot")
@series_argument("path")
@click.option("--kind", type=click.Choice(_KINDS), help="[default: overview]")
@click.option(
    "-o", "--output", metavar="FILE", help="A .png, .pdf or .svg.  [default: NAME_KIND.png]"
)
@options.selection
@options.analysis
@options.columns
@click.option("--iteration", type=click.IntRange(0), metavar="N", help="[default: the last]")
@click.option("--plane", metavar="A,B", help="For phase-space, such as x,y.")
@click.option("--mesh", metavar="PATH", help="The component to slice, such as E/z.")
@click.option("--across", metavar="AXIS", help="Cut a mesh across this axis.")
@click.option("--at", type=float, metavar="M", help="Cut it here.  [default: the middle]")
def command(path: str, kind: str | None, output: str | None, **given: Any) -> None:
    """Save a figure: a one-page overview, or the kind that is asked for."""
    from ..conversion.options import suggested_name
    from ..index.locate import is_run_folder

    for name, kinds in _USED_BY.items():
        if given[name] not in (None, []):
            kind = kind or kinds[0]
            if kind not in kinds:
                raise click.UsageError(f"--{name} goes with --kind {' or '.join(kinds)}.")
    kind = kind or "overview"
    selection = {
        name: given[name] for name in ("monitor", "circumference", "start", "stop", "every")
    }
    has_limits = any(given[name] is not None for name in ("monitor", "start", "stop"))
    if kind == "losses" and (has_limits or given["every"] > 1):
        raise click.UsageError("Losses are stored for the whole run, so they take no selection.")
    if kind == "losses" and is_run_folder(path):
        from ..plot import loss_map

        _save(loss_map(path, given["circumference"]), output or "losses.png")
        return
    with options.open_selection(path, **selection) as view:
        output = output or suggested_name(view.path, ".png").replace("%06T", kind)
        options.refuse_output_in_source(output, view)
        _save(_draw(kind, view, given), output)
        finish(view.known_problems())


def _draw(kind: str, view: Any, given: dict[str, Any]) -> Any:
    from .. import plot

    def some(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names}

    beam = some("species", "convention")
    if kind == "evolution":
        return plot.evolution(view, **beam, **some("columns", "recompute", "workers"))
    if kind == "phase-space":
        plane: Any = given["plane"] and tuple(name.strip() for name in given["plane"].split(","))
        return plot.phase_space(view, given["iteration"], plane=plane, **beam)
    if kind == "tunes":
        return plot.tune_spectrum(view, **beam, **some("workers"))
    if kind == "losses":
        return plot.loss_map(view, given["circumference"])
    if kind == "mesh":
        return plot.mesh_slice(view, **some("mesh", "iteration", "across", "at"))
    return plot.overview(view, **beam, **some("recompute", "workers"))


def _save(figure: Any, output: str) -> None:
    suffix = os.path.splitext(output)[1].lstrip(".").lower()
    if suffix not in figure.canvas.get_supported_filetypes():
        raise ArgumentError(f"{output} does not end in a picture's suffix. Use .png, .pdf or .svg.")
    figure.savefig(output)
    say(f"Saved {output}")
