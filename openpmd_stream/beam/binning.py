"""The bins of a histogram or of slices, which all iterations share.

They use NumPy and not boost-histogram, since slices need each particle's bin too.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.groups import Iteration
from ..core.view import View
from ..errors import ArgumentError, TooLargeError
from ..parallel import Progress, Workers
from ..parallel.workers import part_of
from ..reduce.engine import Reducer, run
from ..sizes import format_size
from .bunch import Bunch
from .filters import Filter, Quantity, Selected
from .source import Beam

_LARGEST_RESULT = 2 << 30
_MOST_BINS = _LARGEST_RESULT // 64
# For each quantity, its lowest and its highest finite value.
Extent = np.ndarray


class Axis(NamedTuple):
    quantity: Quantity
    edges: np.ndarray

    def bins_of(self, values: np.ndarray) -> np.ndarray:
        """As in NumPy, the last bin has its upper edge too. -1 outside, and for NaN."""
        found = self.edges.searchsorted(values, side="right") - 1
        last = len(self.edges) - 2
        return np.where(found > last, np.where(values == self.edges[-1], last, -1), found)

    def coordinates(self, sample: Bunch) -> dict[str, Any]:
        """For xarray: the bins' centres, and their edges."""
        name, unit = self.quantity.text, self.quantity.unit(sample)
        low, high, attrs = self.edges[:-1], self.edges[1:], {"units": unit} if unit else {}
        return {
            name: (name, (low + high) / 2, attrs),
            f"{name}_low": (name, low, attrs),
            f"{name}_high": (name, high, attrs),
        }


def checked_bins(bins: Any, limits: Any, count: int) -> list[int | np.ndarray]:
    """For each of `count` quantities: its edges, or its number of bins if its range is open."""
    if isinstance(bins, range):
        bins = bins[: 2**62]  # or else `len` overflows
    is_for_each = count > 1 and isinstance(bins, Sequence | np.ndarray) and len(bins) == count
    each_bins = list(bins) if is_for_each else [bins] * count
    each_limits = [limits] if count == 1 else [None] * count if limits is None else limits
    try:
        return [_bins(*pair) for pair in zip(each_bins, each_limits, strict=True)]
    except (TypeError, ValueError):
        raise ArgumentError(
            f"bins is a number from 1 to {_MOST_BINS}, or rising edges. range goes with a number, "
            "and is a low and a high value. Two quantities take a pair of each. Not "
            f"bins={bins!r:.80} and range={limits!r:.80}."
        ) from None


def _bins(bins: Any, limits: Any) -> int | np.ndarray:
    if isinstance(bins, range) and bins[_MOST_BINS + 1 :]:
        raise ValueError
    if np.ndim(bins):
        edges = np.array(bins, float)
    elif not 1 <= operator.index(bins) <= _MOST_BINS:
        raise ValueError
    elif limits is None:
        return operator.index(bins)
    else:
        low, high = limits
        edges, limits = np.linspace(float(low), float(high), operator.index(bins) + 1), None
    are_edges = edges.ndim == 1 and len(edges) > 1 and np.isfinite(edges).all()
    if limits is not None or not are_edges or not (np.diff(edges) > 0).all():
        raise ValueError
    return edges


def require_room(view: View, bins: Iterable[int | np.ndarray], variables: int) -> None:
    cells = math.prod(one if isinstance(one, int) else len(one) - 1 for one in bins)
    size = 8 * cells * variables * len(view.numbers)
    if size > _LARGEST_RESULT:
        raise TooLargeError(
            f"{view.path}: {cells} bins for each of {len(view.numbers)} iterations take "
            f"{format_size(size)}. Use fewer bins, or select fewer iterations."
        )


def extent_of(selected: Selected, quantities: Sequence[Quantity], axis: str | None) -> Extent:
    extent = np.tile([np.inf, -np.inf], (len(quantities), 1))
    formulas = [quantity.on(selected.bunch, axis) for quantity in quantities]
    for piece, rows in selected:
        for k, formula in enumerate(formulas):
            values = formula.values(piece)[rows].astype(float, copy=False)
            is_finite = np.isfinite(values)
            low = values.min(initial=extent[k, 0], where=is_finite)
            extent[k] = low, values.max(initial=extent[k, 1], where=is_finite)
    return extent


def even_edges(low: float, high: float, bins: int) -> np.ndarray:
    if not low <= high:  # there is no finite value
        low, high = -1.0, 1.0
    edges = np.linspace(low, high, bins + 1)
    if (np.diff(edges) > 0).all():
        return edges
    margin = 0.01 * abs(low) or 1.0  # all values are one
    return np.linspace(low - margin, high + margin, bins + 1)


@dataclass
class _Extents(Reducer[Extent, Extent, Extent]):
    beam: Beam
    where: Filter
    quantities: list[Quantity]

    def start(self) -> Extent:
        return np.tile([np.inf, -np.inf], (len(self.quantities), 1))

    def measure(self, iteration: Iteration) -> Extent:
        bunch = self.beam.particles_in(iteration)
        if bunch is None:
            return self.start()
        selected = Selected(bunch, self.where, self.beam.axis)
        return extent_of(selected, self.quantities, self.beam.axis)

    def merge(self, state: Extent, number: int, part: Extent) -> Extent:
        return np.column_stack([np.minimum(state, part)[:, 0], np.maximum(state, part)[:, 1]])


def find_axes(
    view: View,
    beam: Beam,
    where: Filter,
    bins: dict[Quantity, int | np.ndarray],
    workers: Workers,
    progress: Progress | None,
) -> tuple[list[Axis], Progress | None]:
    """An open range takes a pass, so this also gives what is left of `progress` for the next."""
    edges = {quantity: one for quantity, one in bins.items() if isinstance(one, np.ndarray)}
    counts = {quantity: one for quantity, one in bins.items() if isinstance(one, int)}
    if counts:
        first, progress = part_of(progress, 0, 2), part_of(progress, 1, 2)
        extents = run(view, _Extents(beam, where, list(counts)), workers, first)
        for (quantity, count), (low, high) in zip(counts.items(), extents, strict=True):
            edges[quantity] = even_edges(low, high, count)
    return [Axis(quantity, edges[quantity]) for quantity in bins], progress
