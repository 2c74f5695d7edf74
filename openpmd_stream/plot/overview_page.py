"""The one-page overview, which chooses its panels by what the series has."""

import functools
import math
import warnings
from collections.abc import Callable
from contextlib import suppress

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam import losses
from ..beam.source import (
    Convention,
    Source,
    sample_species,
)
from ..beam.statistics import column, summaries
from ..beam.tune import signals_from
from ..core.grid import MeshComponent
from ..core.view import View, as_view
from ..errors import UNREADABLE, ArgumentError, NotFoundError, UnknownKeyError
from .curves import draw_columns, draw_losses, draw_spectrum
from .figures import choose_reader, default_panels, default_planes, describe_output, figure_title
from .images import draw_density, draw_mesh
from .style import literal, new_figure

_MOST_PANELS = 9


def overview(
    series: Source,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
) -> Figure:
    """Plot one page with whatever the series has: evolution, phase space, tunes, losses and meshes.

    Start here for a first look at a run. The page has at most nine panels, and leaves out those
    that the series has no data for.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. By default, the first with "beam" or "bunch" in its name, or else
        the one with the most particles.
    recompute : bool, default False
        Compute the moments from the particles, even if the run stored summaries.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such species.
    ValueError
        If the series has nothing to plot.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.overview("sample_data/ring_bp5_group/monitor.bp")
    >>> figure.savefig("overview.png")
    """
    view = as_view(series)
    view.require_iterations()
    last = view.at(-1)
    panels: list[Callable[[Figure, Axes], None]] = []
    known = sample_species(view)
    if species is None and known:
        beams = [name for name in known if any(word in name for word in ("beam", "bunch"))]
        species = beams[0] if beams else max(known, key=lambda name: known[name].count)
    if species is not None:
        panels += _beam_panels(view, species, recompute, convention, workers)
    for mesh in last.meshes.values():
        parts = [mesh] if isinstance(mesh, MeshComponent) else list(mesh.components().values())
        if parts and parts[-1].size and 1 <= len(parts[-1].axis_labels) <= 3:
            panels.append(functools.partial(draw_mesh, mesh=parts[-1], across=None, at=None))
    if not panels:
        raise ArgumentError(
            f"{view.path} has nothing to plot. `openpmd-stream info` lists its records."
        )
    panels = panels[:_MOST_PANELS]
    title = figure_title(view, species or "", f"last output: {describe_output(view, last)}")
    rows = math.ceil(len(panels) / 3)
    figure, axes = new_figure(rows, min(len(panels), 3), title)
    for draw, one in zip(panels, axes, strict=False):
        draw(figure, one)
    for unused in axes[len(panels) :]:
        unused.remove()
    return figure


def _beam_panels(
    view: View, species: str, recompute: bool, convention: Convention | None, workers: int
) -> list[Callable[[Figure, Axes], None]]:
    def plain(draw: Callable[..., None], *arguments: object) -> Callable[[Figure, Axes], None]:
        return lambda _, axes: draw(axes, *arguments)

    table = summaries(view, species, recompute, convention, workers)
    trends = default_panels(table) if len(table) > 1 else {}
    panels = [plain(draw_columns, table, names, title) for title, names in trends.items()]
    reader = choose_reader(view, None, species, convention)

    def phase(figure: Figure, axes: Axes, names: tuple[str, str]) -> None:
        draw_density(figure, axes, view, reader, names, None)
        axes.set_title(literal(describe_output(view, reader.species)), fontsize=10)

    with suppress(ArgumentError):
        panels += [functools.partial(phase, names=names) for names in default_planes(reader)]
    if "turn" in table:
        centroid = column(table, "x_mean")
        if centroid is not None and centroid.notna().any():
            panels.append(plain(draw_columns, table, ("x_mean", "y_mean"), "centroid"))
        first = table[table["monitor"] == table["monitor"].iloc[0]] if "monitor" in table else table
        with suppress(ArgumentError, UserWarning), warnings.catch_warnings():
            warnings.simplefilter("error")  # an aliased spectrum is better left out
            panels.append(plain(draw_spectrum, signals_from(first, view)))
    with suppress(*UNREADABLE, NotFoundError, UnknownKeyError, ArgumentError):
        panels.append(plain(draw_losses, losses(view)))
    return panels
