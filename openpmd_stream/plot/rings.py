"""Figures of a ring's centroid and of its losses."""

import math

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..beam import losses, spectrum
from ..beam.source import Source
from ..beam.tune import Centroid, centroid_of
from ..codes.base import Convention
from ..core.view import as_view
from .style import COLOURS, figure_title, label, one_panel, scaled, write_across

_MOST_BARS = 120


def tune_spectrum(
    series: Source,
    *,
    species: str | None = None,
    convention: Convention | None = None,
    axis: str | None = None,
    workers: int = 1,
    allow_aliasing: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Plot the spectrum of the beam's centroid, with the tunes in the legend.

    Like `beam.tunes`, this needs at least 8 successive turns of one monitor.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `beam.moments`.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.
    allow_aliasing : bool, default False
        Accept one turn in every N. The tunes are then the fraction of N times the true ones.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    ValueError
        If the turns are too few or not successive, or if several monitors share the series
        (choose one with `beam.monitors`).
    KeyError
        If there is no such species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.tune_spectrum("sample_data/ring_bp5_group/monitor.bp")
    >>> [line.get_label() for line in figure.axes[0].lines]
    ['x: 0.5173', 'y: 0.4833']
    """
    view = as_view(series)
    centroid = centroid_of(view, species, convention, workers, axis, allow_aliasing)
    figure, axes = one_panel(ax, figure_title(view))
    draw_spectrum(axes, centroid)
    return figure


def draw_spectrum(axes: Axes, centroid: Centroid, names_tunes: bool = True) -> None:
    planes, resolution, _ = centroid
    digits = min(math.ceil(-math.log10(resolution)), 4) if resolution else 4
    error = f" ± {resolution:.{digits}f}" if resolution >= 1e-4 else ""
    floors = []
    for name, plane in planes.items():
        for rows, turns in spectrum.groups(*spectrum.spans(plane.position)):
            windowed = spectrum.signals(plane.part(rows, turns))
            tunes, transform = spectrum.transform_of(windowed, padding=8)
            amplitude = np.abs(transform[0])
            if not amplitude.any():
                continue
            (tune,) = spectrum.clear_lines(windowed)
            found = "no clear line" if np.isnan(tune) else f"{tune:.{digits}f}{error}"
            text = f"{name}: {found}" if names_tunes else name
            shown = tunes <= (1 if windowed.imag.any() else 0.5)
            relative = amplitude[shown] / amplitude.max()
            axes.semilogy(tunes[shown], relative, color=COLOURS[name], linewidth=1, label=text)
            # The mean is taken out, so there is a deep dip at 0 that says nothing.
            floors.append(np.quantile(relative, 0.02))
    axes.set(xlabel="fractional tune", ylabel="centroid amplitude, relative", xlim=(0, 1))
    axes.grid(alpha=0.25)
    if floors:
        axes.set_ylim(max(min(floors) / 3, 1e-6), 2)
        hint = None if names_tunes else "for the tunes: --kind tunes"
        axes.legend(fontsize=9, framealpha=0.7, title=hint, title_fontsize=8, ncols=1 + bool(hint))
    else:
        write_across(axes, "the centroid does not oscillate")


def loss_map(path: Source, circumference: float | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot the lost charge along the ring, as `beam.losses` finds it.

    Parameters
    ----------
    path : Series or path
        The particles_lost series, the folder that holds it, or a monitor in that folder.
    circumference : float, optional
        The length of the ring in metres. By default a monitor in the same folder supplies it.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    FileNotFoundError
        If there is no particles_lost series at or beside `path`.
    ValueError
        For a selection of turns, since the places are stored for the whole run.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.loss_map("sample_data/ring_bp5_group")
    >>> figure.axes[0].get_xlabel()
    's along the ring [m]'
    """
    lost = losses(path, circumference)
    figure, axes = one_panel(ax, f"{lost['count'].sum()} macroparticles lost")
    draw_losses(axes, lost)
    return figure


def draw_losses(axes: Axes, lost: pandas.DataFrame) -> None:
    length = lost.attrs["circumference"]
    last_loss = float(lost.index.max()) if len(lost) else 0
    end = length or last_loss or 1.0
    sums, edges = np.histogram(
        np.clip(lost.index.to_numpy(float), 0, end),
        _MOST_BARS,
        (0, end),
        weights=lost["charge_C"].abs().to_numpy(),
    )
    factor, unit = scaled(sums, "C", axes.get_ylabel())
    axes.bar(edges[:-1], sums * factor, np.diff(edges), align="edge", color=COLOURS["y"])
    along = "s along the ring [m]" if length else "s since the start [m]"
    axes.set(xlabel=along, ylabel=label("lost charge", unit), xlim=(-0.01 * end, 1.01 * end))
    axes.grid(alpha=0.25)


def losses_by_turn(
    series: Source, *, species: str | None = None, workers: int = 1, ax: Axes | None = None
) -> Figure:
    """Plot the lost charge against the turn. It needs only the monitor, also of a running job.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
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
        If the species or its `id` record is missing.
    ValueError
        If the series does not tell its turns, or is a filtered copy.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.losses_by_turn("sample_data/ring_bp5_group/monitor.bp")
    >>> figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()
    ('turn', 'lost charge [pC]')
    """
    lost = losses(series, by="turn", species=species, workers=workers)
    count = lost["count"].sum(skipna=False)
    figure, axes = one_panel(ax, "" if np.isnan(count) else f"{count} macroparticles lost")
    turns = lost.index.to_numpy()
    spacing = int(np.diff(turns).min()) if len(turns) > 1 else 1
    width = spacing * -(-(turns[-1] - turns[0] + 1) // (spacing * _MOST_BARS))
    has_charge = lost["charge_C"].notna().all()
    amounts = lost["charge_C" if has_charge else "count"].abs()
    sums = np.bincount((turns - turns[0]) // width, amounts)
    factor, unit = scaled(
        sums, lost.attrs["units"]["charge_C"] if has_charge else "", axes.get_ylabel()
    )
    starts = turns[0] - spacing / 2 + width * np.arange(len(sums))
    axes.bar(starts, sums * factor, width, align="edge", color=COLOURS["y"])
    name = "lost charge" if has_charge else "lost macroparticles"
    if lost.attrs.get("has_gaps"):
        name += " in the selected turns"
    elif width > 1:
        name += f" in {width} turns"
    axes.set(xlabel="turn", ylabel=label(name, unit))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(alpha=0.25)
    if not sums.any():
        axes.set(ylim=(0, 1), yticks=[])
        write_across(axes, "nothing was lost")
    return figure
