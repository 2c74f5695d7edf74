"""Figures of how the particles are distributed: phase spaces, spectra, waterfalls and slices."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import beam
from ..beam.filters import Selected, Where, checked_filter
from ..beam.particles import Bunch
from ..beam.reader import Convention
from ..beam.source import Source, choose_beam
from ..beam.tally import Tally
from ..core.node import loader_of
from ..core.view import View, as_view
from ..errors import ArgumentError, UnknownKeyError, nearest
from .curves import course_of
from .densities import axis_label, default_planes, densities, draw_density
from .style import COLOURS, colour_of, label, literal, new_figure, one_panel, scaled, write_across
from .titles import describe_filter, describe_output, figure_title

_FEWEST_PARTICLES = 10


def phase_space(
    series: Source,
    iteration: int | None = None,
    *,
    plane: tuple[str, str] | None = None,
    species: str | None = None,
    bins: int | None = None,
    convention: Convention | None = None,
    where: Where = None,
    ax: Axes | None = None,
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
        Two quantities, such as ("x", "y"). By default there is a panel for each
        position with its momentum.
    species : str, optional
        The name of the species. Needed only if there are several.
    bins : int, optional
        The bins along each axis, from 1 to 4096. By default 16 to 200, by the particle count.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure. Without `plane`, it gets the first.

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
    bunch = choose_bunch(view, iteration, species, convention)
    if plane is not None and (isinstance(plane, str) or len(plane) != 2):
        raise ArgumentError(f"plane is a pair of names such as ('x', 'px'), not {plane!r}.")
    if bins is not None and not (isinstance(bins, int) and 1 <= bins <= 4096):
        raise ArgumentError(f"bins is a whole number from 1 to 4096, not {bins!r}.")
    planes = [(plane[0], plane[1])] if plane else default_planes(bunch)
    if ax is None:
        figure, axes = new_figure(1, len(planes), _title(view, bunch, where))
    else:
        figure, axes, planes = one_panel(ax, "")[0], [ax], planes[:1]
    for one, density in zip(
        axes, densities(bunch, planes, checked_filter(where), bins), strict=True
    ):
        draw_density(one, density)
    return figure


def choose_bunch(
    view: View, number: int | None, species: str | None, convention: Convention | None
) -> Bunch:
    chosen, sample = choose_beam(view, species, convention)
    if number is not None:
        return chosen.bunch(view[number][chosen.path])
    fewest = min(_FEWEST_PARTICLES, max(sample.reader.count, 1))
    present = (it[chosen.path] for it in reversed(view) if chosen.path in it)
    return next((chosen.bunch(one) for one in present if one.count >= fewest), sample)


def _title(view: View, bunch: Bunch, where: Where) -> str:
    species = bunch.reader.species
    name = species.path.partition("/")[2]
    return figure_title(view, name, describe_output(view, species), describe_filter(where))


def _only(view: View, bunch: Bunch) -> View:
    return view.select(indices=[loader_of(bunch.reader.species).number])


def _edges(data: Any, quantity: str) -> np.ndarray:
    return np.append(data[f"{quantity}_low"], data[f"{quantity}_high"][-1])


def _along_the_beam(bunch: Bunch) -> str:
    """In a moving window, only the distance from the centre compares between outputs."""
    if bunch.reader.convention == "impactx":
        return "t"
    tally = Tally(bunch)
    for piece, rows in itertools.islice(Selected(bunch, None), 1):  # enough for a direction
        tally.add(piece, rows)
    axis = tally.moments().axis or "z"
    return f"{axis} - {axis}_mean"


def _across(bunch: Bunch) -> str:
    return "xyz".replace(_along_the_beam(bunch)[0], "")[:2]


def spectrum(
    series: Source,
    iteration: int | None = None,
    *,
    quantity: str = "kinetic_energy",
    bins: Any = 64,
    species: str | None = None,
    where: Where = None,
    convention: Convention | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the energy spectrum at one iteration, or the profile in any other quantity.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    iteration : int, optional
        An iteration number. By default, the last that still has a beam.
    quantity : str, default "kinetic_energy"
        A name such as "t" or "uz", or an expression.
    bins : int or array, default 64
        The number of bins, or their edges.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `beam.moments`.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, species or quantity.
    ValueError
        If the quantity is undefined for these particles.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.spectrum("sample_data/ring_bp5_group/monitor.bp")
    >>> figure.axes[0].get_xlabel()
    'kinetic energy [MeV]'
    """
    view = as_view(series)
    bunch = choose_bunch(view, iteration, species, convention)
    options: dict[str, Any] = {"species": species, "where": where, "convention": convention}
    found = beam.histogram(_only(view, bunch), quantity, bins, **options)
    edges = _edges(found, quantity)
    factor, text, unit = axis_label(bunch, quantity, edges)
    figure, axes = one_panel(ax, _title(view, bunch, where))
    heights = found.values[0] / np.diff(edges * factor)
    axes.stairs(heights, edges * factor, fill=True, color=COLOURS["x"], alpha=0.85)
    per = "" if unit in ("", "1") else f" per {unit}"
    axes.set(xlabel=text, ylabel=_weight_label(found.attrs["units"], per))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.grid(alpha=0.25)
    if not heights.any():
        write_across(axes, "no particles")
    return figure


def _weight_label(unit: str, per: str) -> str:
    return label(f"charge{per}" if unit == "C" else f"particles{per}", unit)


def waterfall(
    series: Source,
    quantity: str | None = None,
    *,
    bins: Any = 100,
    species: str | None = None,
    where: Where = None,
    convention: Convention | None = None,
    workers: int = 1,
    ax: Axes | None = None,
) -> Figure:
    """Plot how the profile in one quantity changes along the run.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    quantity : str, optional
        A name such as "kinetic_energy", or an expression. By default "t" for ImpactX, and else
        "z - z_mean", or the like for a beam along another axis.
    bins : int or array, default 100
        The number of bins, or their edges.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `beam.moments`.
    workers : int, default 1
        How many local processes share the work.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such species or quantity.
    ValueError
        If the quantity is undefined for these particles, or several monitors of a ring share the
        series (choose one with `beam.monitors`).

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.waterfall("sample_data/ring_bp5_group/monitor.bp", "x", bins=20)
    >>> figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()
    ('turn', 'x [mm]')
    """
    view = as_view(series)
    chosen, sample = choose_beam(view, species, convention)
    quantity = quantity or _along_the_beam(sample)
    options: dict[str, Any] = {"where": where, "convention": chosen.convention, "workers": workers}
    found = beam.histogram(view, quantity, bins, species=chosen.name, **options)
    known = [name for name in ("turn", "time") if name in found.coords and name != quantity]
    places = pandas.DataFrame({name: found[name] for name in known}, found["iteration"].values)
    places.attrs["units"] = {name: found[name].attrs.get("units") for name in known}
    course, edges = course_of([places]), _edges(found, quantity)
    if course.name == "turn" and places["turn"].duplicated().any():
        raise ArgumentError(
            f"{view.path}: several monitors share these iterations, and a waterfall needs one. "
            "Choose it with beam.monitors(series)[k] (--monitor K)."
        )
    factor, text, _ = axis_label(sample, quantity, edges)
    figure, axes = one_panel(ax, figure_title(view, chosen.name, describe_filter(where)))
    cells = _cells_around(course.of(places))
    image = axes.pcolormesh(cells, edges * factor, found.values.T, cmap="magma", rasterized=True)
    course.label_axis(axes)
    axes.set_ylabel(text)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.figure.colorbar(image, ax=axes, label=_weight_label(found.attrs["units"], " per bin"))
    return figure


def _cells_around(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return np.asarray(centres[0] + np.array([-0.5, 0.5]))
    between = (centres[1:] + centres[:-1]) / 2
    return np.asarray(np.r_[2 * centres[0] - between[0], between, 2 * centres[-1] - between[-1]])


def slices(
    series: Source,
    iteration: int | None = None,
    *,
    columns: Sequence[str] | None = None,
    quantity: str | None = None,
    bins: Any = 20,
    species: str | None = None,
    where: Where = None,
    convention: Convention | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot moments along the bunch at one iteration, over the shape of its profile.

    Slices with fewer than 10 particles are left out, since their moments are mostly noise.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    iteration : int, optional
        An iteration number. By default, the last that still has a beam.
    columns : sequence of str, optional
        Names of `beam.moments` that share a unit. By default, the normalised emittances.
    quantity : str, optional
        What to slice along. By default "t" for ImpactX, and else "z - z_mean", or the like
        for a beam along another axis.
    bins : int or array, default 20
        The number of slices, or their edges.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `beam.moments`.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, species, quantity or column.
    ValueError
        If the columns differ in their units, or the quantity is undefined for these particles.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.slices("sample_data/ring_bp5_group/monitor.bp", columns=["sig_x"], bins=5)
    >>> figure.axes[0].get_ylabel()
    'sig_x [mm]'
    """
    view = as_view(series)
    bunch = choose_bunch(view, iteration, species, convention)
    quantity = quantity or _along_the_beam(bunch)
    options: dict[str, Any] = {"species": species, "where": where, "convention": convention}
    found = beam.slices(_only(view, bunch), quantity, bins, **options).isel(iteration=0)
    names = [columns] if isinstance(columns, str) else list(columns or [])
    title = ", ".join(names) or "normalised slice emittance"
    edges = _edges(found, quantity)
    along, text, _ = axis_label(bunch, quantity, edges)
    figure, axes = one_panel(ax, _title(view, bunch, where))
    axes.set_xlabel(text)
    if not found["weight"].any():
        write_across(axes, "no particles")
        return figure
    names = names or [f"emittance_{axis}n" for axis in _across(bunch)]
    for name in names:
        if name not in found.data_vars:
            choices = nearest(name, found.data_vars)
            raise UnknownKeyError(f"The slices of {view.path} have no {name!r}; {choices}.")
    units = {found[name].attrs["units"] for name in names}
    if len(units) > 1:
        raise ArgumentError(f"{title} differ in their units. Plot them one by one.")
    shown = found[names].where(found["count"] >= _FEWEST_PARTICLES)
    factor, unit = scaled(shown.to_array(), units.pop())
    profile = found["weight"].values / np.diff(edges)
    behind: dict[str, Any] = {
        "transform": axes.get_xaxis_transform(),
        "color": "0.88",
        "label": "profile",
    }
    axes.fill_between(
        edges * along, np.append(profile, 0) / profile.max() * 0.9, step="post", **behind
    )
    for name in names:
        if shown[name].notnull().any():
            values = shown[name].values * factor
            axes.plot(
                found[quantity] * along, values, "o-", color=colour_of(name), label=literal(name)
            )
    if not axes.lines:
        write_across(axes, "undefined, or too few particles in each slice")
    axes.set_ylabel(label(title, unit))
    if not (shown.to_array() < 0).any():
        axes.set_ylim(bottom=0)
    axes.legend(fontsize=9, framealpha=0.7)
    return figure
