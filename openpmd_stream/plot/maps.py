"""Figures of a footprint: the frequency map, and the dynamic aperture."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from ..beam import footprint
from ..beam.source import Source
from ..core.view import as_view
from ..errors import ArgumentError
from .style import figure_title, label, one_panel, scaled, write_across

_HIGHEST_ORDER = 12
_MOST_LABELS = 12
# As shares of the panel's width and height.
_LABEL_SIZE = np.array([0.11, 0.04])
_LABEL_STYLE: dict[str, Any] = {
    "fontsize": 7, "color": "0.2", "ha": "center", "va": "center", "zorder": 3,
    "bbox": {"facecolor": "white", "edgecolor": "none", "pad": 1},
}  # fmt: skip
_PLACES_ON_A_LINE, _MOST_DOTS_AVOIDED = 60, 2000
_STEADY = -5.0
_DIFFUSION = "tune diffusion, log₁₀ |ΔQ|"
_GREYS = LinearSegmentedColormap.from_list("lost", ["0.75", "0.0"])


def frequency_map(
    source: Source | pandas.DataFrame,
    *,
    order: int = 5,
    species: str | None = None,
    axis: str | None = None,
    workers: int = 1,
    ax: Axes | None = None,
) -> Figure:
    """Plot each particle's tunes among the resonance lines, coloured by their diffusion.

    Parameters
    ----------
    source : Series, path or pandas.DataFrame
        A series, or what `beam.footprint` has made of one.
    order : int, default 5
        The highest order of the resonances that are drawn, up to 12.
    species : str, optional
        The name of the species. Needed only if there are several.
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
    ValueError
        If `order` is out of range, or `beam.footprint` refuses the series.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.frequency_map("sample_data/ring_bp5_group/monitor.bp", order=4)
    >>> figure.axes[0].get_xlabel()
    'fractional tune Qx'
    """
    if not (isinstance(order, int) and 0 <= order <= _HIGHEST_ORDER):
        raise ArgumentError(f"order is a whole number from 0 to {_HIGHEST_ORDER}, not {order!r}.")
    table, title = _footprint_of(source, species=species, axis=axis, workers=workers)
    one, other = _planes_of(table)
    figure, axes = one_panel(ax, title)
    axes.set(xlabel=f"fractional tune Q{one}", ylabel=f"fractional tune Q{other}")
    shown = table.dropna(subset=[f"q{one}", f"q{other}"])
    if shown.empty:
        write_across(axes, "no particle has a clear line in both planes")
        return figure
    x, y = shown[f"q{one}"], shown[f"q{other}"]
    _draw_by_diffusion(axes, x, y, shown["diffusion"], table["diffusion"])
    axes.set(xlim=_around(x), ylim=_around(y))
    axes.ticklabel_format(useOffset=False)
    beyond = len(table) - (x.between(*axes.get_xlim()) & y.between(*axes.get_ylim())).sum()
    if beyond:
        text = f"{beyond} of {len(table)} particles lie outside, or have no tunes"
        axes.set_title(text, fontsize=8, loc="right", color="0.35")
    _draw_resonances(axes, order, np.column_stack([x, y]))
    return figure


def _footprint_of(source: Any, **options: Any) -> tuple[pandas.DataFrame, str]:
    if isinstance(source, pandas.DataFrame):
        return source, ""
    view = as_view(source)
    return footprint(view, **options), figure_title(view)


def _planes_of(table: pandas.DataFrame) -> list[str]:
    planes = [name for name in "xyz" if f"q{name}" in table and f"{name}0" in table]
    if len(planes) != 2 or "diffusion" not in table:
        raise ArgumentError("The table lacks columns of beam.footprint. Pass its whole result.")
    return planes


def _around(tunes: pandas.Series) -> tuple[float, float]:
    """A few chaotic particles must not shrink the footprint to a dot."""
    low, high = tunes.quantile([0.01, 0.99] if len(tunes) > 100 else [0, 1])
    margin = max(0.2 * (high - low), 0.002)
    return max(low - margin, 0), min(high + margin, 1)


def _draw_by_diffusion(
    axes: Axes, x: Any, y: Any, diffusion: pandas.Series, of_all: pandas.Series
) -> None:
    """The diffusion `of_all` particles sets the colours, so that both figures have the same."""
    style: dict[str, Any] = {
        "s": _dot_size(len(x)),
        "linewidths": 0,
        "rasterized": True,
        "zorder": 2,
    }
    known = diffusion.notna()
    axes.scatter(x[~known], y[~known], color="0.45", **style)
    if known.any():
        low, high = of_all.quantile([0.01, 1])
        high = max(high, _STEADY)  # or rounding errors would get the colour of chaos
        dots = axes.scatter(x[known], y[known], c=diffusion[known], cmap="turbo", **style)
        dots.set_clim(min(low, high - 1), high)
        axes.figure.colorbar(dots, ax=axes, label=_DIFFUSION)


def _dot_size(count: int) -> float:
    return float(np.clip(40_000 / max(count, 1), 1.5, 22))


def _resonances(order: int) -> Iterator[tuple[int, int, int]]:
    """a Qx + b Qy = c, each at its lowest order, as far as it meets the unit square."""
    for a in range(order + 1):
        for b in range(a - order if a else 1, order - a + 1):
            for c in range(min(b, 0), a + max(b, 0) + 1):
                if math.gcd(a, b, c) == 1:
                    yield a, b, c


def _draw_resonances(axes: Axes, order: int, tunes: np.ndarray) -> None:
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    segments, widths, texts = [], [], []
    for a, b, c in sorted(_resonances(order), key=lambda line: line[0] + abs(line[1])):
        # Where it crosses the panel's sides.
        points = [(x, (c - a * x) / b) for x in (left, right) if b]
        points += [((c - b * y) / a, y) for y in (bottom, top) if a]
        ends = sorted({(x, y) for x, y in points if left <= x <= right and bottom <= y <= top})
        if len(ends) < 2:
            continue
        segments.append([ends[0], ends[-1]])
        widths.append(2.4 / (a + abs(b)))
        texts.append(f"({a}, {b})")
    lines = LineCollection(segments, colors="0.5", linewidths=widths, zorder=1)
    axes.add_collection(lines, autolim=False)
    if segments:
        corner, size = np.array([left, bottom]), np.array([right - left, top - bottom])
        dots = tunes[:: len(tunes) // _MOST_DOTS_AVOIDED + 1]
        _label_lines(axes, texts, (np.array(segments) - corner) / size, (dots - corner) / size)


def _label_lines(axes: Axes, texts: list[str], ends: np.ndarray, dots: np.ndarray) -> None:
    """Each label goes where its line is furthest from all else. The panel is 1 by 1."""
    shares = np.linspace(0, 1, _PLACES_ON_A_LINE)[:, np.newaxis]
    on_lines = [start + shares * (end - start) for start, end in ends]
    taken = np.empty((0, 2))
    for at, (text, places) in enumerate(zip(texts[:_MOST_LABELS], on_lines, strict=False)):
        is_inside = (np.abs(places - 0.5) < 0.5 - _LABEL_SIZE / 2).all(axis=1)
        is_free = is_inside & (_room_at(places, taken) > 1)
        if is_free.any():
            others = np.concatenate([dots, *on_lines[:at], *on_lines[at + 1 :]])
            place = places[is_free][_room_at(places[is_free], others).argmax()]
            axes.text(place[0], place[1], text, transform=axes.transAxes, **_LABEL_STYLE)
            taken = np.vstack([taken, place])


def _room_at(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The distance to the nearest of `others`, in labels."""
    distances = (np.abs(places[:, np.newaxis] - others) / _LABEL_SIZE).max(axis=2)
    return np.asarray(distances.min(axis=1, initial=np.inf))


def _amplitudes(table: pandas.DataFrame, planes: list[str]) -> tuple[list[pandas.Series], str, str]:
    """With what they are, and their unit."""
    unit = table.attrs.get("units", {}).get(f"{planes[0]}0", "m")
    if not all(f"j{name}" in table and table[f"j{name}"].notna().any() for name in planes):
        return [table[f"{name}0"] for name in planes], "position", unit
    betas = table.attrs.get("beta")
    if betas is None:  # a table that was saved and read again has no attrs
        return [table[f"j{name}"] for name in planes], "action", f"{unit} rad"
    # A plane in which nothing moves has no beta.
    return (
        [(2 * np.nan_to_num(betas[n]) * table[f"j{n}"]) ** 0.5 for n in planes],
        "amplitude",
        unit,
    )


def dynamic_aperture(
    source: Source | pandas.DataFrame,
    *,
    species: str | None = None,
    axis: str | None = None,
    workers: int = 1,
    ax: Axes | None = None,
) -> Figure:
    """Plot the particles' first amplitudes: survivors by their diffusion, the lost by their turn.

    An amplitude is √(2βJ), with the action J of `beam.footprint`: how far from its closed orbit a
    particle swings at this monitor, whether it starts with an offset or with an angle. If no
    one-turn map fits the tracks there are no actions, and the axes show the first positions.

    Parameters
    ----------
    source : Series, path or pandas.DataFrame
        A series, or what `beam.footprint` has made of one.
    species : str, optional
        The name of the species. Needed only if there are several.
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
    ValueError
        If `beam.footprint` refuses the series, or it is a filtered copy, which has no losses.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.dynamic_aperture("sample_data/ring_bp5_group/monitor.bp")
    >>> figure.axes[0].get_xlabel()
    'initial x amplitude [mm]'
    """
    # No tune is shown, so it does not matter whether they are aliased.
    options = {"species": species, "axis": axis, "workers": workers, "allow_aliasing": True}
    table, title = _footprint_of(source, **options)
    one, other = _planes_of(table)
    if "lost_turn" not in table:
        raise ArgumentError(
            "A dynamic aperture needs the footprint's lost_turn, which a filtered copy does not "
            "have. Use the whole run, and choose particles with beam.footprint(where=)."
        )
    figure, axes = one_panel(ax, title)
    (x, y), what, unit = _amplitudes(table, [one, other])
    is_lost = table["lost_turn"].notna()
    factor, unit = scaled(np.append(x, y), unit, axes.get_xlabel())
    x, y = x * factor, y * factor
    if is_lost.any():
        turns = table["lost_turn"][is_lost]
        size = _dot_size(len(table))
        dots = axes.scatter(
            x[is_lost], y[is_lost], size, turns, marker="x", cmap=_GREYS, linewidths=0.7
        )
        axes.figure.colorbar(dots, ax=axes, label="turn of loss")
    diffusion = table["diffusion"]
    _draw_by_diffusion(axes, x[~is_lost], y[~is_lost], diffusion[~is_lost], diffusion)
    axes.set(xlabel=label(f"initial {one} {what}", unit))
    axes.set(ylabel=label(f"initial {other} {what}", unit))
    axes.set_title(f"{is_lost.sum()} of {len(table)} lost", fontsize=8, loc="right", color="0.35")
    return figure
