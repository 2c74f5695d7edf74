"""How a beam changes along its run: panels that draw the columns of tables, and their figures."""

import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..beam.filters import Where
from ..beam.source import Runs, labelled
from ..beam.summary import column, summaries, transverse_axes
from ..codes.base import Convention
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..problems import caller_level
from ..text import one_line
from .style import (
    colour_of,
    describe_filter,
    figure_title,
    label,
    literal,
    new_figure,
    one_panel,
    scaled,
)

_LINE_STYLES = ("-", "--", ":", "-.")
# By the run's label, which is "" for a run on its own.
Tables = Mapping[str, pandas.DataFrame]

# The columns of each panel, by its title.
Panels = dict[str, tuple[str, ...]]


class Abscissa(NamedTuple):
    """What a run is drawn against."""

    # A column, or None for the iteration number.
    name: str | None
    factor: float
    text: str

    def of(self, table: pandas.DataFrame) -> np.ndarray:
        values = table.index if self.name is None else table[self.name]
        return np.asarray(values.to_numpy(float) * self.factor)

    def label_axis(self, axes: Axes) -> None:
        axes.set_xlabel(self.text)
        if self.name in (None, "turn"):
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def abscissa_of(tables: Sequence[pandas.DataFrame], label_so_far: str = "") -> Abscissa:
    """The turn for a ring, s for a beam line, and the time for a plasma."""
    for name in "turn", "s_ref", "time":
        if all(name in table for table in tables) and any(t[name].nunique() > 1 for t in tables):
            if name == "turn":
                return Abscissa(name, 1, "turn")
            units = {"m" if name == "s_ref" else one.attrs["units"]["time"] for one in tables}
            if len(units) > 1:
                break
            unit, values = units.pop(), np.concatenate([table[name] for table in tables])
            factor, shown = scaled(values, unit, label_so_far)
            return Abscissa(name, factor, label("s" if unit == "m" else "time", shown))
    return Abscissa(None, 1, "iteration")


class _Curve(NamedTuple):
    run: int
    name: int
    monitor: int
    legend: list[str]
    table: pandas.DataFrame
    values: pandas.Series


def draw_columns(axes: Axes, tables: Tables, names: Sequence[str], title: str) -> None:
    abscissa = abscissa_of(list(tables.values()), axes.get_xlabel())
    curves = _curves(tables, names, by_monitor=abscissa.name == "turn")
    units = {one.table.attrs["units"].get(one.values.name, "") for one in curves}
    if len(tables) > 1 and len(units - {""}) > 1:
        raise ArgumentError(
            f"{title} is in {' and in '.join(sorted(units - {''}))}, which cannot share an axis. "
            "Plot those runs, or columns, one by one."
        )
    values = np.concatenate([one.values.to_numpy(float) for one in curves] or [np.empty(0)])
    factor, unit = scaled(values, units.pop() if len(units) == 1 else "", axes.get_ylabel())
    for one in curves:
        style: dict[str, Any] = {"color": colour_of(names[one.name])}
        dashes = one.monitor
        # A projected emittance is pale beside its betatron part, which has the same colour.
        is_projected = f"betatron_{names[one.name]}" in names
        if len(tables) > 1:  # the colour tells the run, and the dashes the plane
            style["color"], dashes = _colour_of_run(one.run, len(tables)), one.name
        axes.plot(
            abscissa.of(one.table),
            one.values.to_numpy(float) * factor,
            _LINE_STYLES[dashes % len(_LINE_STYLES)],
            marker="." if len(one.table) <= 40 else "",
            linewidth=1.2,
            alpha=0.35 if is_projected else None,
            label=literal(", ".join(one.legend)) if one.monitor < len(_LINE_STYLES) else None,
            **style,
        )
    abscissa.label_axis(axes)
    axes.set_ylabel(label(title, unit))
    axes.grid(alpha=0.25)
    axes.ticklabel_format(axis="y", useOffset=False)
    _widen_if_flat(axes, values * factor)
    if len(curves) > 1:
        # Explicitly, since Matplotlib would pass over a label that begins with "_".
        lines = axes.lines[-len(curves) :]
        shown = [line for line, one in zip(lines, curves, strict=True) if one.monitor < 4]
        texts = [str(line.get_label()) for line in shown]
        axes.legend(shown, texts, fontsize=9 if len(shown) < 4 else 7, framealpha=0.7)


def _curves(tables: Tables, names: Sequence[str], by_monitor: bool) -> list[_Curve]:
    curves = []
    for (run, (run_label, table)), (k, name) in itertools.product(
        enumerate(tables.items()), enumerate(names)
    ):
        # Monitors see different optics, so each gets its own line.
        several = by_monitor and "monitor" in table and table["monitor"].nunique() > 1
        parts = [part for _, part in table.groupby("monitor")] if several else [table]
        for monitor, part in enumerate(parts):
            values = column(part, name)
            if values is not None and (values.notna().any() or len(names) == 1):
                legend = [run_label] if run_label else []
                legend += [name] if len(names) > 1 or not run_label else []
                legend += [f"monitor {part['monitor'].iloc[0]}"] if several else []
                curves.append(_Curve(run, k, monitor, legend, part, values))
    return curves


def _colour_of_run(run: int, runs: int) -> Any:
    return colormaps["tab10"](run) if runs <= 10 else colormaps["viridis"](run / (runs - 1))


def _widen_if_flat(axes: Axes, values: np.ndarray) -> None:
    """Or else the rounding errors of a conserved quantity would fill the panel."""
    finite = values[np.isfinite(values)]
    if len(finite) and np.abs(finite).max() > 1e4 * np.ptp(finite):
        axes.set_ylim(*sorted([0.99 * finite[0], 1.01 * finite[0]]))


def evolution(
    series: Runs,
    columns: Sequence[str] | None = None,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
    where: Where = None,
    axis: str | None = None,
    fraction: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot how the beam changes along a run, or along several.

    This uses the summaries that the run stored, which reads no particle. If there are none, it
    uses `beam.moments`. A series without turns is plotted along s, or against time.

    Parameters
    ----------
    series : Series, path, or a list or dict of them
        A series, a view of one from `Series.select`, or its path. Several runs are labelled by the
        dict's keys, or by what differs in their paths.
    columns : sequence of str, optional
        What to plot, such as "beta_x", in one panel each: any column that `openpmd-stream stats`
        gives. By default: sizes, emittances, and the share of the injected beam, or of the first
        output if that is unknown.
    species : str, optional
        The name of the species. Needed only if there are several.
    recompute : bool, default False
        Compute the moments from the particles, even if the run stored summaries.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.
    where : str or callable, optional
        Chooses the particles to count, as in `beam.moments`.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `beam.moments`.
    fraction : float, optional
        Add the emittances that hold this share of the beam, as in `beam.moments`. They get panels
        of their own. A column such as "emittance_x_99" needs no `fraction`.
    ax : matplotlib.axes.Axes, optional
        Draw all `columns` there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such species or numeric column.
    ValueError
        If there is nothing to plot, or you name none of several species.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.evolution("sample_data/ring_bp5_group/monitor.bp", ["beta_x", "beta_y"])
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['beta_x [m]', 'beta_y [m]']
    """
    views = labelled(series)
    options: dict[str, Any] = {"where": where, "axis": axis, "fraction": fraction}
    names = [columns] if isinstance(columns, str) else list(columns or [])
    tables = {
        run: summaries(view, species, recompute, convention, workers, columns=names, **options)
        for run, view in views.items()
    }
    for run, table in tables.items():
        for name in names:
            values = column(table, name)
            if values is None or values.dtype.kind not in "biuf":
                choices = nearest(name, table.select_dtypes("number"))
                raise UnknownKeyError(
                    f"{views[run].path} has no numeric column {name!r}; {choices}."
                )
            if values.isna().all():
                notes = " ".join(f"Note on {note}" for note in table.attrs["notes"])
                message = f"{views[run].label} has no value of {name} to draw. {notes}"
                warnings.warn(one_line(message), stacklevel=caller_level())
    (first, view), *others = views.items()
    if ax is not None:
        if not names:
            raise ArgumentError("ax is one panel. Name what to plot in it with columns=.")
        figure, _ = one_panel(ax, "")
        draw_columns(ax, tables, names, ", ".join(names))
        return figure
    usual = "size", "emittance", "fraction", "betatron fraction", "survival"
    panels = {name: (name,) for name in names} or panels_of(tables, *usual)
    if not panels:
        raise ArgumentError(
            f"{view.label} has no beam sizes to plot. Name what to plot with columns= (--columns)."
        )
    name = tables[first].attrs["species"]
    title = f"{len(views)} runs · {name}" if others else figure_title(view, name)
    title = " · ".join(filter(None, [title, describe_filter(where)]))
    figure, axes = new_figure(len(panels), 1, title)
    figure.set_size_inches(7, max(2.4 * len(panels), 4))
    for one, (title, shown) in zip(axes, panels.items(), strict=True):
        draw_columns(one, tables, shown, title)
    return figure


def _share_panel(tables: Sequence[pandas.DataFrame]) -> tuple[str, list[str]]:
    """Particles may have been lost before the first output, so the title says what counts as 1."""
    if all("transmission" in table and table["transmission"].notna().any() for table in tables):
        return "share of the injected beam", ["transmission"]
    if any((table["survival"] > 1 + 1e-9).any() for table in tables):
        return "weight / first output's", ["survival"]
    return "share of the first output", ["survival"]


def _has_dispersion(table: pandas.DataFrame, emittance: str) -> bool:
    """Enough for the two emittances to be told apart in a picture."""
    betatron = f"betatron_{emittance}"
    return betatron in table and bool((table[betatron] < 0.98 * table[emittance]).any())


def panels_of(tables: Tables, *topics: str) -> Panels:
    """Those for which the tables have any value."""
    first = next(iter(tables.values()))
    across = transverse_axes(first)
    if any(transverse_axes(table) != across for table in tables.values()):
        raise ArgumentError(
            "These runs' beams travel along different axes. Name what to plot with columns= "
            "(--columns), or plot them one by one."
        )
    held = [name for name in first if re.fullmatch(f"emittance_[{across}]_[0-9p]+", str(name))]
    percent = str(held[0]).rpartition("_")[2].replace("p", ".") if held else ""
    projected = [f"emittance_{axis}" for axis in across]
    betatron = [f"betatron_{name}" for name in projected if _has_dispersion(first, name)]
    known = {
        "size": ("rms size", [f"sig_{axis}" for axis in across]),
        "emittance": ("emittance", projected + betatron),
        "normalised": ("normalised emittance", [f"emittance_{axis}n" for axis in across]),
        "fraction": (f"{percent}% emittance", list(map(str, held))),
        "betatron fraction": (f"{percent}% betatron emittance", [f"betatron_{n}" for n in held]),
        "beta": ("β function", [f"beta_{axis}" for axis in across]),
        "dispersion": ("dispersion", [f"dispersion_{axis}" for axis in across]),
        "centroid": ("centroid", [f"{axis}_mean" for axis in across]),
        "length": ("rms bunch length", ["bunch_length"]),
        "energy": ("mean kinetic energy", ["kinetic_energy_mean"]),
        "spread": ("rms energy spread", ["sig_kinetic_energy"]),
        "survival": _share_panel(list(tables.values())),
    }

    def has_values(name: str) -> bool:
        columns = (column(table, name) for table in tables.values())
        return any(values is not None and values.notna().any() for values in columns)

    panels = (known[topic] for topic in topics)
    return {title: tuple(names) for title, names in panels if any(map(has_values, names))}
