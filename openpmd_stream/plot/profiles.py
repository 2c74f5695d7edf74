"""Histograms of one quantity: at one iteration, and along the run."""

from typing import Any

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import beam
from ..beam.direction import direction_in
from ..beam.filters import Where
from ..beam.source import Source, choose_beam
from ..codes.base import Convention
from ..core.view import as_view
from ..errors import ArgumentError
from .bunches import (
    bunch_title,
    choose_bunch,
    edges_of,
    only_its_iteration,
    place_in_bunch,
)
from .images import Scale, cell_edges, draw_image
from .phase_spaces import axis_label
from .style import COLOURS, describe_filter, figure_title, label, one_panel, write_across
from .trends import abscissa_of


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
        An iteration number, or a negative count from the end. By default, the last with a beam.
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
    found = beam.histogram(only_its_iteration(view, bunch), quantity, bins, **options)
    edges = edges_of(found, quantity)
    figure, axes = one_panel(ax, bunch_title(view, bunch, where))
    factor, text, unit = axis_label(bunch, quantity, edges, axes.get_xlabel())
    colour: dict[str, Any] = {} if axes.patches else {"color": COLOURS["x"]}
    heights = found.values[0] / np.diff(edges * factor)
    axes.stairs(heights, edges * factor, fill=True, alpha=0.85, **colour)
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
    axis: str | None = None,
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
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `beam.moments`.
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
    chosen, sample = choose_beam(view, species, convention, axis)
    quantity = quantity or place_in_bunch(sample, direction_in(view, chosen))
    options: dict[str, Any] = {"where": where, "convention": chosen.convention, "workers": workers}
    found = beam.histogram(view, quantity, bins, species=chosen.name, **options)
    known = [name for name in ("turn", "time") if name in found.coords and name != quantity]
    places = pandas.DataFrame({name: found[name] for name in known}, found["iteration"].values)
    places.attrs["units"] = {name: found[name].attrs.get("units") for name in known}
    figure, axes = one_panel(ax, figure_title(view, chosen.name, describe_filter(where)))
    abscissa, edges = abscissa_of([places], axes.get_xlabel()), edges_of(found, quantity)
    if abscissa.name == "turn" and places["turn"].duplicated().any():
        raise ArgumentError(
            f"{view.path}: several monitors share these iterations, and a waterfall needs one. "
            "Choose it with beam.monitors(series)[k] (--monitor K)."
        )
    factor, text, _ = axis_label(sample, quantity, edges, axes.get_ylabel())
    grid, weights = [cell_edges(abscissa.of(places)), edges * factor], found.values.T
    per_bin = _weight_label(found.attrs["units"], " per bin")
    draw_image(axes, grid, weights, per_bin, Scale().norm(weights), "magma")
    abscissa.label_axis(axes)
    axes.set_ylabel(text)
    axes.ticklabel_format(axis="y", useOffset=False)
    return figure
