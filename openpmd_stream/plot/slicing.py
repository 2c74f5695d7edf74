"""Moments along a bunch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import beam
from ..beam.direction import axes_across, direction_in
from ..beam.filters import Where
from ..beam.slicing import SUMS
from ..beam.source import Source, choose_beam
from ..codes.base import Convention
from ..core.view import as_view
from ..errors import ArgumentError, UnknownKeyError, nearest
from .bunches import (
    FEWEST_PARTICLES,
    bunch_title,
    choose_bunch,
    edges_of,
    only_its_iteration,
    place_in_bunch,
)
from .phase_spaces import axis_label
from .style import colour_of, label, literal, one_panel, scaled, write_across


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
    axis: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot moments along the bunch at one iteration, over the shape of its profile.

    The moments of slices with fewer than 10 particles are left out, since they are mostly noise.
    The current, the charge and the count are shown for all.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    iteration : int, optional
        An iteration number, or a negative count from the end. By default, the last with a beam.
    columns : sequence of str, optional
        Variables of `beam.slices` that share a unit, such as "current". By default, the normalised
        emittances.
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
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `beam.moments`.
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
    output = only_its_iteration(view, bunch)
    direction = direction_in(output, choose_beam(view, species, convention, axis)[0])
    quantity = quantity or place_in_bunch(bunch, direction)
    options: dict[str, Any] = {"species": species, "where": where, "convention": convention}
    found = beam.slices(output, quantity, bins, axis=axis, **options).isel(iteration=0)
    names = [columns] if isinstance(columns, str) else list(columns or [])
    title = ", ".join(names) or "normalised slice emittance"
    edges = edges_of(found, quantity)
    figure, axes = one_panel(ax, bunch_title(view, bunch, where))
    along, text, _ = axis_label(bunch, quantity, edges, axes.get_xlabel())
    axes.set_xlabel(text)
    if not found["weight"].any():
        write_across(axes, "no particles")
        return figure
    names = names or [f"emittance_{plane}n" for plane in axes_across(direction)]
    for name in names:
        if name not in found.data_vars:
            choices = nearest(name, found.data_vars)
            raise UnknownKeyError(f"The slices of {view.path} have no {name!r}; {choices}.")
    units = {found[name].attrs["units"] for name in names}
    if len(units) > 1:
        raise ArgumentError(f"{title} differ in their units. Plot them one by one.")
    is_full = found["count"] >= FEWEST_PARTICLES
    shown = found[names].assign({n: found[n].where(is_full) for n in names if n not in SUMS})
    factor, unit = scaled(shown.to_array(), units.pop(), axes.get_ylabel())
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
