"""A bunch in phase space, as points or as a density: the panel, and the figure."""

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
from .images import Limits, Scale, checked_limits, draw_image
from .style import COLOURS, label, new_figure, one_panel, scaled, write_across

Plane = tuple[str, str]
_SPOKEN = {"t": "c·t", "kinetic_energy": "kinetic energy"}
_SPOKEN |= {f"{axis} - {axis}_mean": f"{axis} - ⟨{axis}⟩" for axis in (*"xyz", "time")}
# Up to here, bins would show mostly noise, and blur the few particles' places.
_MOST_POINTS = 1000


class Portrait(NamedTuple):
    """One plane. The pairs are for its two axes, in the units of their labels."""

    # In percent of the beam: for each particle if there are `points`, and else for each bin.
    shares: np.ndarray
    points: list[np.ndarray] | None
    edges: list[np.ndarray]
    labels: list[str]
    # The percentage that lies beyond the edges, or is not finite.
    outside: float


def default_planes(bunch: Bunch) -> list[Plane]:
    bunch.reader.require_particles()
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


def portraits(
    bunch: Bunch,
    planes: Sequence[Plane],
    where: Filter = None,
    bins: int | None = None,
    *,
    may_be_points: bool = True,
    limits: Limits | None = None,
    count: int | None = None,
    extent: Extent | None = None,
    labels_so_far: tuple[str, str] = ("", ""),
) -> list[Portrait]:
    """The `count` of the selected particles saves a pass, as does an `extent` for each quantity."""
    bunch.reader.require_particles()
    quantities = [Quantity(name) for plane in planes for name in plane]
    selected = Selected(bunch, where)
    if count is None:
        count = sum(len(piece["w"][rows]) for piece, rows in selected)
    bins = bins or int(np.clip(np.sqrt(count) * 0.8, 16, 200))
    columns = _columns(selected, quantities) if may_be_points and count <= _MOST_POINTS else None
    if columns is not None:
        finite = [values[np.isfinite(values)] for values in columns[:-1]]
        extent = np.array([[one.min(initial=np.inf), one.max(initial=-np.inf)] for one in finite])
    elif extent is None:
        extent = extent_of(selected, quantities, None)
    axes = [
        Axis(one, _edges(low, high, (limits or {}).get(one.text, (None, None)), bins))
        for one, (low, high) in zip(quantities, extent.tolist(), strict=True)
    ]
    grids = [axes[at : at + 2] for at in range(0, len(axes), 2)]
    binned = weights_in(selected, grids) if columns is None else []
    found = []
    for k, (x, y) in enumerate(grids):
        x_factor, x_label, _ = axis_label(bunch, x.quantity.text, x.edges, labels_so_far[0])
        y_factor, y_label, _ = axis_label(bunch, y.quantity.text, y.edges, labels_so_far[1])
        if columns is None:
            outside, weights, points = binned[k][0], binned[k][1:].reshape(bins, bins), None
        else:
            xs, ys, weights = columns[[2 * k, 2 * k + 1, -1]]
            is_inside = (x.bins_of(xs) >= 0) & (y.bins_of(ys) >= 0)
            outside, weights = weights[~is_inside].sum(), weights[is_inside]
            points = [xs[is_inside] * x_factor, ys[is_inside] * y_factor]
        percent = 100 / (weights.sum() + outside or 1)
        edges = [x.edges * x_factor, y.edges * y_factor]
        found.append(
            Portrait(weights * percent, points, edges, [x_label, y_label], outside * percent)
        )
    return found


def _columns(selected: Selected, quantities: Sequence[Quantity]) -> np.ndarray:
    """A row for each quantity, and a last one for the weights."""
    formulas = [quantity.on(selected.bunch) for quantity in quantities]
    parts = [
        np.array([*(one.values(piece)[rows] for one in formulas), piece["w"][rows]], float)
        for piece, rows in selected
    ]
    return np.hstack([np.empty((len(formulas) + 1, 0)), *parts])


def _edges(
    low: float, high: float, limits: tuple[float | None, float | None], bins: int
) -> np.ndarray:
    """`low` and `high` are the particles' extremes, which set the ends that `limits` leave open."""
    first, last = even_edges(low - 0.02 * (high - low), high + 0.02 * (high - low), 1)
    start, stop = limits
    if start is None:
        start = first if stop is None or first < stop else stop - (last - first)
    if stop is None:
        stop = last if start < last else start + (last - first)
    return even_edges(start, stop, bins)


def draw_portrait(axes: Axes, portrait: Portrait, scale: Scale | None = None) -> None:
    shares, points, edges, labels, outside = portrait
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.ticklabel_format(scilimits=(-3, 4))
    if outside:
        note = f"{outside:.3g}% of the beam is outside"
        behind = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 2}
        axes.text(0.02, 0.97, note, va="top", fontsize=8, bbox=behind, transform=axes.transAxes)
    if not (shares.any() if points is None else len(shares)):
        write_across(axes, "no particles")
    elif points is None:
        filled = np.where(shares.T == 0, np.nan, shares.T)
        draw_image(axes, edges, filled, "% of the beam per bin", (scale or Scale()).norm(filled))
    else:
        _draw_points(axes, points[0], points[1], shares)
        axes.update_datalim(np.column_stack([one[[0, -1]] for one in edges]))
        axes.margins(0)


def _draw_points(axes: Axes, x: np.ndarray, y: np.ndarray, shares: np.ndarray) -> None:
    if np.allclose(shares, shares[0], atol=0):
        colour = None if axes.collections else COLOURS["x"]
        axes.scatter(x, y, s=9, color=colour, alpha=0.8, linewidths=0)
        return
    order = np.argsort(shares)  # the heaviest lie on top
    dots = axes.scatter(x[order], y[order], s=9, c=shares[order], cmap="viridis", linewidths=0)
    axes.figure.colorbar(dots, ax=axes, label="% of the beam per particle")


def phase_space(
    series: Source,
    iteration: int | None = None,
    *,
    plane: tuple[str, str] | None = None,
    species: str | None = None,
    bins: int | None = None,
    convention: Convention | None = None,
    where: Where = None,
    limits: Limits | None = None,
    log: bool = False,
    vmin: float | None = None,
    vmax: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot the beam in phase space, at one iteration.

    Up to 1,000 particles are drawn as points, and coloured by their weights if those differ. More
    are drawn as a density, as is any beam if you give `bins`, `log`, `vmin` or `vmax`. Its weighted
    histogram is filled a piece at a time, so the beam need not fit in memory.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    iteration : int, optional
        An iteration number, or a negative count from the end. By default, the last that still has
        a beam: 10 particles are enough.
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
    limits : dict of str to (float, float), optional
        The range of some of the quantities, such as ``{"x": (-1e-3, 1e-3)}``, in their units
        without a prefix. None leaves an end open. The panel says how much of the beam is outside.
    log : bool, default False
        Use a logarithmic scale for the density, which shows a halo.
    vmin, vmax : float, optional
        The ends of the colour scale, in percent of the beam per bin.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure. Without `plane`, it gets the first.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, species or component, or `limits` names no axis.
    ValueError
        If `plane` is not a pair, `bins` is out of range, a pair of limits does not rise, or you
        name none of several species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.phase_space("sample_data/ring_bp5_group/monitor.bp", 52, plane=("x", "y"))
    >>> figure.axes[0].get_xlabel()
    'x [mm]'
    """
    view, scale = as_view(series), Scale(log, vmin, vmax)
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
    names = [name for one in planes for name in one]
    found = portraits(
        bunch,
        planes,
        checked_filter(where),
        bins,
        may_be_points=bins is None and scale == Scale(),
        limits=checked_limits(limits, names, label_of(bunch.reader.species)),
        labels_so_far=labels,
    )
    for one, portrait in zip(axes, found, strict=True):
        draw_portrait(one, portrait, scale)
    return figure
