"""A bunch's density in phase space: the panel, and the figure made of such panels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam.binning import Axis, Extent, even_edges, extent_of
from ..beam.bunch import Bunch
from ..beam.filters import Filter, Quantity, Selected, Where, checked_filter
from ..beam.histograms import weights_in
from ..beam.source import Source
from ..codes.base import Convention
from ..core.component import label_of
from ..core.view import as_view
from ..errors import ArgumentError
from .bunches import bunch_title, choose_bunch
from .style import label, new_figure, one_panel, scaled, write_across

Plane = tuple[str, str]
_SPOKEN = {"t": "c·t", "kinetic_energy": "kinetic energy"}
_SPOKEN |= {f"{axis} - {axis}_mean": f"{axis} - ⟨{axis}⟩" for axis in (*"xyz", "time")}


class Density(NamedTuple):
    weights: np.ndarray
    # For each of the two axes, in the unit of its label.
    edges: list[np.ndarray]
    labels: list[str]


def default_planes(bunch: Bunch) -> list[Plane]:
    stored = bunch.reader.components
    axes = [a for a in bunch.coordinates[:3] if not any(map(bunch.why_undefined, (a, f"p{a}")))]
    axes = [a for a in axes if not stored[f"position/{a}"].constant] or axes
    if not axes:
        raise ArgumentError(
            f"{label_of(bunch.reader.species)} has no pair of position and momentum. Name two of "
            "its components with plane= (--plane)."
        )
    return [(axis, f"p{axis}") for axis in axes]


def axis_label(
    bunch: Bunch, quantity: str, values: np.ndarray, label_so_far: str = ""
) -> tuple[float, str, str]:
    """The factor for a quantity's values, the label that goes with it, and the unit in that."""
    is_relative = bunch.reader.is_relative
    # Such momenta are relative to the reference momentum, so px and py are angles.
    is_angle = is_relative and quantity in ("px", "py")
    factor, unit = scaled(
        values, "rad" if is_angle else Quantity(quantity).unit(bunch), label_so_far
    )
    is_small = 0 < np.abs(values).max() < 0.01  # its power would hit the title
    if unit == "1" and (label_so_far.endswith(label("", "10^-3")) if label_so_far else is_small):
        factor, unit = 1e3, "10^-3"
    name = quantity if quantity == "t" and not is_relative else _SPOKEN.get(quantity, quantity)
    return factor, label(name, unit), unit


def densities(
    bunch: Bunch,
    planes: Sequence[Plane],
    where: Filter = None,
    bins: int | None = None,
    extent: Extent | None = None,
    labels_so_far: tuple[str, str] = ("", ""),
) -> list[Density]:
    """An `extent` for each quantity, in the order of the planes, saves a pass."""
    bins = bins or int(np.clip(np.sqrt(bunch.reader.count) * 0.8, 16, 200))
    quantities = [Quantity(name) for plane in planes for name in plane]
    selected = Selected(bunch, where)
    if extent is None:
        extent = extent_of(selected, quantities, None)
    axes = [
        Axis(quantity, even_edges(low - 0.02 * (high - low), high + 0.02 * (high - low), bins))
        for quantity, (low, high) in zip(quantities, extent.tolist(), strict=True)
    ]
    grids = [axes[at : at + 2] for at in range(0, len(axes), 2)]
    found = []
    for grid, weights in zip(grids, weights_in(selected, grids), strict=True):
        described = [
            axis_label(bunch, axis.quantity.text, axis.edges, text)
            for axis, text in zip(grid, labels_so_far, strict=True)
        ]
        edges = [axis.edges * one[0] for axis, one in zip(grid, described, strict=True)]
        found.append(Density(weights[1:].reshape(bins, bins), edges, [one[1] for one in described]))
    return found


def draw_density(axes: Axes, density: Density) -> None:
    weights, edges, labels = density
    axes.set(xlabel=labels[0], ylabel=labels[1])
    if not weights.any():
        write_across(axes, "no particles")
        return
    share = np.ma.masked_equal(100 * weights.T / weights.sum(), 0)
    image = axes.pcolormesh(edges[0], edges[1], share, cmap="viridis", rasterized=True)
    axes.ticklabel_format(scilimits=(-3, 4))
    axes.figure.colorbar(image, ax=axes, label="% of the beam per bin")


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
        figure, axes = new_figure(1, len(planes), bunch_title(view, bunch, where))
    else:
        figure, axes, planes = one_panel(ax, "")[0], [ax], planes[:1]
    labels = axes[0].get_xlabel(), axes[0].get_ylabel()
    found = densities(bunch, planes, checked_filter(where), bins, labels_so_far=labels)
    for one, density in zip(axes, found, strict=True):
        draw_density(one, density)
    return figure
