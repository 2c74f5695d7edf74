"""The figures that show one thing each, put together from panels."""

import os
from collections.abc import Sequence

import pandas
from matplotlib.figure import Figure

from ..beam import losses
from ..beam.particles import AXES, Reader
from ..beam.source import (
    Convention,
    Source,
    choose_convention,
    choose_species,
)
from ..beam.statistics import column, summaries
from ..beam.tune import centroid_signals
from ..core.grid import MeshComponent
from ..core.iteration import Iteration
from ..core.node import Node, label_of, loader_of
from ..core.summary import producer
from ..core.view import View, as_view
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..ring.finding import find_ring
from ..ring.turns import passage, turn_columns
from ..standard.names import flat_name
from .curves import draw_columns, draw_losses, draw_spectrum
from .images import draw_density, draw_mesh
from .style import new_figure

_PANELS = {
    "rms size": ("sig_x", "sig_y"),
    "emittance": ("emittance_x", "emittance_y"),
    "surviving fraction": ("survival",),
}
_FEWEST_PARTICLES = 10


def evolution(
    series: Source,
    columns: Sequence[str] | None = None,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
) -> Figure:
    """Plot how the beam changes from turn to turn.

    This uses the summaries that the run stored, which reads no particle. If there are none, it
    uses `beam.moments`. A series without turns is plotted along s, or by iteration.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    columns : sequence of str, optional
        What to plot, such as "beta_x", in one panel each. By default: sizes, emittances and
        survival.
    species : str, optional
        The name of the species. Needed only if there are several.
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
        If there is no such species or numeric column.
    ValueError
        If there is nothing to plot, or you name none of several species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.evolution("sample_data/ring_bp5_group/monitor.bp", ["beta_x", "beta_y"])
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['beta_x [m]', 'beta_y [m]']
    """
    view = as_view(series)
    table = summaries(view, species, recompute, convention, workers)
    names = [columns] if isinstance(columns, str) else columns or []
    for name in names:
        values = column(table, name)
        if values is None or values.dtype.kind not in "biuf":
            choices = nearest(name, table.select_dtypes("number"))
            raise UnknownKeyError(f"{view.path} has no numeric column {name!r}; {choices}.")
    panels = {name: (name,) for name in names} or default_panels(table)
    if not panels:
        raise ArgumentError(
            f"{view.label} has no beam sizes to plot. Name what to plot with columns= (--columns)."
        )
    figure, axes = new_figure(len(panels), 1, figure_title(view, table.attrs["species"]))
    figure.set_size_inches(7, max(2.4 * len(panels), 4))
    for one, (title, shown) in zip(axes, panels.items(), strict=True):
        draw_columns(one, table, shown, title)
    return figure


def default_panels(table: pandas.DataFrame) -> dict[str, tuple[str, ...]]:
    panels: dict[str, tuple[str, ...]] = {}
    for title, names in _PANELS.items():
        values = column(table, names[0])
        if values is not None and values.notna().any():
            panels[title] = names
    return panels


def phase_space(
    series: Source,
    iteration: int | None = None,
    *,
    plane: tuple[str, str] | None = None,
    species: str | None = None,
    bins: int | None = None,
    convention: Convention | None = None,
) -> Figure:
    """Plot the density of the beam in phase space, at one iteration.

    The weighted histogram is filled a piece at a time, so the beam need not fit in memory.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    iteration : int, optional
        An iteration number. By default, the last that still has a beam: 10 particles are enough.
    plane : (str, str), optional
        Two coordinates or components, such as ("x", "y"). By default there is a panel for each
        position with its momentum.
    species : str, optional
        The name of the species. Needed only if there are several.
    bins : int, optional
        The bins along each axis, from 1 to 4096. By default 16 to 200, by the particle count.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, species or component.
    ValueError
        If `plane` is not a pair, `bins` is out of range, or you name none of several species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.phase_space("sample_data/ring_bp5_group/monitor.bp", 52, plane=("x", "y"))
    >>> figure.axes[0].get_xlabel()
    'x [mm]'
    """
    view = as_view(series)
    reader = choose_reader(view, iteration, species, convention)
    if plane is not None and (isinstance(plane, str) or len(plane) != 2):
        raise ArgumentError(f"plane is a pair of names such as ('x', 'px'), not {plane!r}.")
    if bins is not None and not (isinstance(bins, int) and 1 <= bins <= 4096):
        raise ArgumentError(f"bins is a whole number from 1 to 4096, not {bins!r}.")
    planes = [(plane[0], plane[1])] if plane else default_planes(reader)
    title = figure_title(
        view, reader.species.path.partition("/")[2], describe_output(view, reader.species)
    )
    figure, axes = new_figure(1, len(planes), title)
    for one, names in zip(axes, planes, strict=True):
        draw_density(figure, one, view, reader, names, bins)
    return figure


def choose_reader(
    view: View, number: int | None, species: str | None, convention: Convention | None
) -> Reader:
    sample = choose_species(view, species)
    chosen = choose_convention(view, sample, convention)
    if number is not None:
        return Reader(view[number][sample.path], chosen)
    fewest = min(_FEWEST_PARTICLES, max(sample.count, 1))
    present = (it[sample.path] for it in reversed(view) if sample.path in it)
    return Reader(next((one for one in present if one.count >= fewest), sample), chosen)


def default_planes(reader: Reader) -> list[tuple[str, str]]:
    axes = [
        a
        for a in AXES[reader.convention]
        if {f"position/{a}", f"momentum/{a}"} <= reader.components.keys()
    ]
    # A 2-D code stores the third position as one value for all particles.
    axes = [a for a in axes if not reader.components[f"position/{a}"].constant] or axes
    if not axes:
        raise ArgumentError(
            f"{label_of(reader.species)} has no pair of position and momentum. Name two of its "
            "components with plane= (--plane)."
        )
    return [(axis, f"p{axis}") for axis in axes]


def tune_spectrum(
    series: Source,
    *,
    species: str | None = None,
    convention: Convention | None = None,
    workers: int = 1,
) -> Figure:
    """Plot the spectrum of the beam's centroid, with the tunes in the legend.

    Like `beam.tunes`, this needs at least 8 evenly spaced turns of one monitor.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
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
    ValueError
        If the turns are too few or unevenly spaced, or if several monitors share the series
        (choose one with `beam.monitors`).
    KeyError
        If there is no such species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.tune_spectrum("sample_data/ring_bp5_group/monitor.bp")
    >>> [line.get_label() for line in figure.axes[0].lines]
    ['x: 0.52...', 'y: 0.4...']
    """
    view = as_view(series)
    signals = centroid_signals(view, species, convention, workers)
    figure, (axes,) = new_figure(1, 1, figure_title(view))
    draw_spectrum(axes, signals)
    return figure


def loss_map(path: Source, circumference: float | None = None) -> Figure:
    """Plot the lost charge along the ring, as `beam.losses` finds it.

    Parameters
    ----------
    path : Series or path
        The particles_lost series, the folder that holds it, or a monitor in that folder.
    circumference : float, optional
        The length of the ring in metres. By default a monitor in the same folder supplies it.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    FileNotFoundError
        If there is no particles_lost series at or beside `path`.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.loss_map("sample_data/ring_bp5_group")
    >>> figure.axes[0].get_xlabel()
    's along the ring [m]'
    """
    lost = losses(path, circumference)
    figure, (axes,) = new_figure(1, 1, f"{lost['count'].sum()} macroparticles lost")
    draw_losses(axes, lost)
    return figure


def mesh_slice(
    series: Source,
    mesh: str | None = None,
    iteration: int | None = None,
    *,
    across: str | None = None,
    at: float | None = None,
) -> Figure:
    """Plot one component of a mesh, or a cut through it.

    At most 2,000 cells are read along each axis. A thetaMode mesh is shown at θ = 0, and complex
    values by their magnitude.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    mesh : str, optional
        The component, such as "E/z". By default, the first one.
    iteration : int, optional
        An iteration number. By default, the last.
    across : str, optional
        The axis to cut across. By default a 3-D mesh is cut across y, or across its first axis if
        it has no y, and other meshes are drawn whole.
    at : float, optional
        Where to cut, in metres. By default, in the middle.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, component or axis.
    ValueError
        If the mesh is empty or has more than three axes, or you give `at` for a mesh that is
        drawn whole.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.mesh_slice("tests/data/warpx_rz", "E/z")
    >>> print(figure.axes[0].get_title())
    E/z at θ = 0
    """
    view = as_view(series)
    view.require_iterations()
    output = view.at(-1) if iteration is None else view[iteration]
    found = {flat_name(name): one for name, one in output.meshes.components().items()}
    name = flat_name((mesh or next(iter(found), "")).removeprefix("meshes/"))
    component = found.get(name)
    if not isinstance(component, MeshComponent):
        choices = nearest(name, output.meshes.components())
        raise UnknownKeyError(
            f"{label_of(output)} has no mesh component {mesh or 'at all'}; {choices}."
        )
    figure, (axes,) = new_figure(1, 1, figure_title(view, describe_output(view, output)))
    draw_mesh(figure, axes, component, across, at)
    return figure


def describe_output(view: View, node: Node) -> str:
    iteration = Iteration(loader_of(node))
    place = turn_columns(find_ring(view), passage(iteration))
    place = place | {"iteration": iteration.index}
    return ", ".join(f"{name} {number}" for name, number in place.items())


def figure_title(view: View, *parts: str) -> str:
    return " · ".join(filter(None, (os.path.basename(view.path), producer(view), *parts)))
