"""The panel with a bunch's density in two quantities. All planes are filled in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ..beam.binning import Axis, Extent, even_edges, extent_of
from ..beam.filters import Filter, Selected
from ..beam.formulas import Quantity
from ..beam.histograms import weights_in
from ..beam.particles import Bunch
from ..core.node import label_of
from ..errors import ArgumentError
from .style import label, scaled, write_across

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
    is_impactx = bunch.reader.convention == "impactx"
    # Its momenta are relative to the reference momentum, so px and py are angles.
    is_angle = is_impactx and quantity in ("px", "py")
    factor, unit = scaled(
        values, "rad" if is_angle else Quantity(quantity).unit(bunch), label_so_far
    )
    is_small = 0 < np.abs(values).max() < 0.01  # its power would hit the title
    if unit == "1" and (label_so_far.endswith(label("", "10^-3")) if label_so_far else is_small):
        factor, unit = 1e3, "10^-3"
    name = quantity if quantity == "t" and not is_impactx else _SPOKEN.get(quantity, quantity)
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
