"""Panels that draw tables: evolution, spectra and losses."""

import re
from collections.abc import Sequence

import numpy as np
import pandas
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..beam import spectrum
from ..beam.statistics import column
from .style import COLOURS, label, literal, scaled

_LINE_STYLES = ("-", "--", ":", "-.")
_UNITS = (
    (
        r"(sig|sigma|mean|min|max)_[xyzt]|[xyzt]_(mean|min|max|ref)|(beta|dispersion)_[xyzt]|s_ref",
        "m",
    ),
    (r"emittance_[xyzt]n?", "m rad"),
    (r"charge_C|charge_ref", "C"),
)


def unit_of(name: str, table: pandas.DataFrame) -> str:
    if table.attrs.get("convention") == "standard" and re.search(r"^sig_p|^p[xyz]_", name):
        return "kg m/s"
    return next((unit for pattern, unit in _UNITS if re.fullmatch(pattern, name)), "")


def _progress_axis(table: pandas.DataFrame) -> tuple[np.ndarray, str]:
    if "turn" in table and table["turn"].nunique() > 1:
        return table["turn"].to_numpy(), "turn"
    if "s_ref" in table and table["s_ref"].nunique() > 1:
        return table["s_ref"].to_numpy(), "s [m]"
    return table.index.to_numpy(), "iteration"


def draw_columns(axes: Axes, table: pandas.DataFrame, names: Sequence[str], title: str) -> None:
    columns = {name: column(table, name) for name in names}
    found = {name: values for name, values in columns.items() if values is not None}
    along, along_label = _progress_axis(table)
    factor, unit = scaled(list(found.values()), unit_of(names[0], table))
    # Monitors see different optics, so each gets its own line.
    several = along_label == "turn" and "monitor" in table and table["monitor"].nunique() > 1
    which = table["monitor"].to_numpy() if several else np.zeros(len(table), int)
    for name, values in found.items():
        plane = re.search(r"(?:^|_)p?([xyzt])n?(?:_|$)", name)
        for k, monitor in enumerate(np.unique(which)):
            rows = which == monitor
            legend = f"{literal(name)}, monitor {monitor}" if several else literal(name)
            axes.plot(
                along[rows],
                values.to_numpy(float)[rows] * factor,
                _LINE_STYLES[k % len(_LINE_STYLES)],
                marker="." if rows.sum() <= 40 else "",
                color=COLOURS[plane[1] if plane else ""],
                linewidth=1.2,
                label=legend if k < len(_LINE_STYLES) else None,
            )
    axes.set(xlabel=along_label, ylabel=label(title, unit))
    axes.grid(alpha=0.25)
    axes.ticklabel_format(axis="y", useOffset=False)
    if along_label != "s [m]":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(found) > 1 or several:
        axes.legend(fontsize=7 if several else 9, framealpha=0.7)


def draw_spectrum(axes: Axes, signals: dict[str, np.ndarray]) -> None:
    for plane, windowed in signals.items():
        if len(windowed):
            tunes, amplitude = spectrum.amplitudes(windowed)
            name = f"{plane}: {spectrum.main_tune(windowed):.4f}"
            axes.semilogy(
                tunes, amplitude / amplitude.max(), color=COLOURS[plane], linewidth=1, label=name
            )
    axes.set(xlabel="fractional tune", ylabel="centroid amplitude, relative", xlim=(0, 1))
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.set_ylim(max(axes.get_ylim()[0], 1e-6), 2)
        axes.legend(fontsize=9, framealpha=0.7)
    else:
        axes.text(0.5, 0.5, "the centroid does not move", ha="center", transform=axes.transAxes)


def draw_losses(axes: Axes, lost: pandas.DataFrame) -> None:
    length = lost.attrs["circumference"]
    last_loss = float(lost.index.max()) if len(lost) else 0
    end = length or last_loss or 1.0
    sums, edges = np.histogram(
        np.clip(lost.index.to_numpy(float), 0, end),
        120,
        (0, end),
        weights=lost["charge_C"].abs().to_numpy(),
    )
    factor, unit = scaled(sums, "C")
    axes.bar(edges[:-1], sums * factor, np.diff(edges), align="edge", color=COLOURS["y"])
    along = "s along the ring [m]" if length else "s since the start [m]"
    axes.set(xlabel=along, ylabel=label("lost charge", unit), xlim=(0, end))
    axes.grid(alpha=0.25)
