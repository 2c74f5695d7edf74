"""Values on a grid as colours: their scale and limits, and how cells share a pixel."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm, Normalize, SymLogNorm

from ..errors import ArgumentError, UnknownKeyError, nearest

# The lowest and the highest value to show, by axis. None leaves that end to the data.
Limits = Mapping[str, tuple[float | None, float | None]]

# Tails that fall to 1e-300 would leave a logarithmic scale no room for the rest.
_DEPTH, _DEPTH_OF_EACH_SIGN = 1e-8, 1e-4


def _are_limits(low: object, high: object) -> bool:
    given = [one for one in (low, high) if one is not None]
    numbers = [float(one) for one in given if isinstance(one, Real) and math.isfinite(one)]
    return len(numbers) == len(given) and (len(numbers) < 2 or numbers[0] < numbers[1])


def checked_limits(limits: Any, axes: Collection[str], owner: str) -> Limits:
    """`axes` are those that the figure of `owner` has."""
    if limits is None:
        return {}
    try:
        found = {name: (low, high) for name, (low, high) in limits.items()}
    except (AttributeError, TypeError, ValueError):
        found = None
    if found is None or not all(_are_limits(*pair) for pair in found.values()):
        raise ArgumentError(
            f"limits has a low and a higher value for each axis, such as {{'x': (0, 1e-3)}} "
            f"(--limits x=0:1e-3), not {limits!r:.80}."
        )
    for name in found:
        if name not in axes:
            raise UnknownKeyError(
                f"The figure of {owner} has no axis {name!r} to limit; {nearest(str(name), axes)}."
            )
    return found


@dataclass(frozen=True)
class Scale:
    """How values map to colours, or to heights."""

    log: bool = False
    vmin: float | None = None
    vmax: float | None = None

    def __post_init__(self) -> None:
        if not _are_limits(self.vmin, self.vmax):
            raise ArgumentError(
                f"vmin and vmax are finite numbers, and vmin is the lower. Not vmin={self.vmin!r} "
                f"and vmax={self.vmax!r}."
            )

    def norm(self, values: np.ndarray, factor: float = 1) -> Normalize:
        """For `values` that have been multiplied by `factor`, as the limits have not."""
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
        if low < 0 < high:  # zero is in the middle
            reach = max(-low, high)
            if self.vmin is None and self.vmax is not None and self.vmax > 0:
                reach = self.vmax * factor
            low, high = -reach, reach
        low = low if self.vmin is None else self.vmin * factor
        high = high if self.vmax is None else self.vmax * factor
        if low >= high and self.vmin is not None:  # all values lie beyond the one limit
            high = low + (abs(low) or 1)
        elif low >= high and self.vmax is not None:
            low = high - (abs(high) / 2 or 1)
        if not self.log or low == high == 0:
            return Normalize(low, high)
        if low < 0:
            # At a power of ten, or else the ticks would crowd around zero.
            linear = 10.0 ** math.floor(math.log10(max(-low, high) * _DEPTH_OF_EACH_SIGN))
            return SymLogNorm(linear, vmin=low, vmax=high)
        if not self.vmin:
            low = max(float(finite.min(initial=high, where=finite > 0)), high * _DEPTH)
        return LogNorm(low if low < high else high / 10, high)


def cell_edges(centres: np.ndarray) -> np.ndarray:
    """Halfway between the centres, which need not be evenly spaced."""
    if len(centres) == 1:
        return np.asarray(centres[0] + np.array([-0.5, 0.5]))
    between = (centres[1:] + centres[:-1]) / 2
    return np.asarray(np.r_[2 * centres[0] - between[0], between, 2 * centres[-1] - between[-1]])


def extremes(values: np.ndarray, starts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest of each block. The blocks begin at `starts` along each axis."""
    low = high = values
    for axis, first in enumerate(starts):
        if len(first) < values.shape[axis]:
            low, high = np.fmin.reduceat(low, first, axis), np.fmax.reduceat(high, first, axis)
    return low, high


def outstanding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Of each block's extremes, the one further from the background.

    That is zero if there are both signs. Otherwise it is the usual level, so that a narrow channel
    in a plasma shows as well as a spike.
    """
    is_known, background = np.isfinite(low), 0.0
    if is_known.any() and low[is_known].min() >= 0:
        background = float(np.median(low[is_known]))
    elif is_known.any() and high[is_known].max() <= 0:
        background = float(np.median(high[is_known]))
    return np.where(background - low > high - background, low, high)


def _corners(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(x, y), axis=-1)


class _Image(QuadMesh):
    """Matplotlib gives a pixel the colour of any one of its cells. This gives it their extreme.

    The pixels are known only when the figure is drawn, as they depend on the zoom and the dpi.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
        super().__init__(_corners(x, y), antialiased=False, edgecolors="none", **style)
        self._edges = y, x

    @allow_rasterization  # type: ignore[untyped-decorator]
    def draw(self, renderer: Any) -> None:
        (y, x), to_pixels = self._edges, self.get_transform().transform
        rows = _one_start_per_pixel(to_pixels(np.c_[np.full(len(y), x[-1]), y])[:, 1])
        columns = _one_start_per_pixel(to_pixels(np.c_[x, np.full(len(x), y[-1])])[:, 0])
        values: np.ndarray = np.ma.filled(np.ma.asarray(self.get_array()), np.nan)
        if (len(rows), len(columns)) == values.shape:
            super().draw(renderer)
            return
        corners = _corners(np.append(x[columns], x[-1]), np.append(y[rows], y[-1]))
        coarse = QuadMesh(corners, antialiased=False)
        coarse.update_from(self)
        coarse.set_array(outstanding(*extremes(values, [rows, columns])))
        coarse.set_figure(self.figure)
        coarse.draw(renderer)


def _one_start_per_pixel(edges: np.ndarray) -> np.ndarray:
    """The cells at which blocks begin, if each block is to cover the centre of a pixel."""
    pixels = np.floor(edges + 0.5)
    covering = np.flatnonzero(pixels[1:] != pixels[:-1])
    return np.asarray(np.r_[0, covering[1:]])


def draw_image(
    axes: Axes,
    edges: list[np.ndarray],
    values: np.ndarray,
    text: str,
    norm: Normalize,
    colours: str = "viridis",
) -> None:
    """`edges` are those along x and y, and `values` have a row for each y. NaN is left blank."""
    x, y = edges
    image = _Image(x, y, array=values, norm=norm, cmap=colours, rasterized=True, snap=True)
    image.sticky_edges.x[:], image.sticky_edges.y[:] = [x.min(), x.max()], [y.min(), y.max()]
    axes.add_collection(image, autolim=False)
    axes.update_datalim([(x.min(), y.min()), (x.max(), y.max())])
    axes.autoscale_view()
    # A pointed end says that some values lie beyond it.
    is_below, is_above = bool((values < norm.vmin).any()), bool((values > norm.vmax).any())
    ends = ("neither", "min", "max", "both")[is_below + 2 * is_above]
    axes.figure.colorbar(image, ax=axes, label=text, extend=ends)
