"""How a beam changes along its run: panels that draw the columns of tables, and their figures."""

import itertools
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..beam.accumulators import column
from ..beam.filters import Where
from ..beam.scan import Runs, Scan
from ..beam.summary import summaries, transverse_axes
from ..beam.survival import has_grown
from ..codes.base import Convention
from ..core.view import View
from ..errors import ArgumentError, ProblemWarning, UnknownKeyError, nearest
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
_MARKERS = "os^vDP*X<>ph"
# More runs or monitors than this get a colour bar, and each column a panel of its own.
_MOST_IN_A_LEGEND = 4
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
    run: str
    name: str
    # None unless the run has several.
    monitor: int | None
    table: pandas.DataFrame
    values: pandas.Series


class _Key(NamedTuple):
    """What the colours stand for: the runs, or else the monitors, or else nothing."""

    title: str
    colours: dict[Any, Any]

    @staticmethod
    def of(tables: Tables) -> "_Key":
        first = next(iter(tables.values()))
        if "" not in tables or len(tables) > 1:
            title, members = "", list(tables)
        else:
            by_monitor = abscissa_of([first]).name == "turn"
            title, members = "monitor", [*(_by_monitor(first) if by_monitor else ())]
        count = len(members)
        if count <= 10:
            colours = colormaps["tab10"](range(count))
        else:
            colours = colormaps["turbo"](np.linspace(0.03, 0.97, count))
        return _Key(title, dict(zip(members, map(tuple, colours), strict=True)))

    @property
    def is_long(self) -> bool:
        return len(self.colours) > _MOST_IN_A_LEGEND

    def draw_bar(self, panels: Sequence[Axes], most_labels: int) -> None:
        count = len(self.colours)
        scale = ScalarMappable(
            Normalize(-0.5, count - 0.5), ListedColormap([*self.colours.values()])
        )
        bar = panels[0].figure.colorbar(scale, ax=panels, aspect=50, pad=0.02, fraction=0.04)
        step = math.ceil(count / most_labels)
        bar.set_ticks(range(0, count, step), labels=[*map(literal, self.colours)][::step], size=8)
        bar.set_label(self.title)
        bar.ax.invert_yaxis()


def draw_columns(
    axes: Axes, tables: Tables, names: Sequence[str], title: str, has_bar: bool = False
) -> None:
    """`has_bar` says that the figure has one colour bar for all of its panels."""
    abscissa = abscissa_of(list(tables.values()), axes.get_xlabel())
    curves, key = _curves(tables, names, by_monitor=abscissa.name == "turn"), _Key.of(tables)
    values, factor, unit = _in_one_unit(curves, len(tables), title, axes)
    # What each colour, kind of dashes and marker stands for. Each is in the legend once.
    colours, dashes, markers = (dict[str, dict[str, Any]]() for _ in range(3))
    for one in curves:
        style = _style_of(one.name, names)
        monitor = "" if one.monitor is None else f"monitor {one.monitor}"
        if len(one.table) <= (2 if key.is_long else 40):
            style["marker"] = "."
        if key.colours:
            style["linestyle"] = _LINE_STYLES[names.index(one.name) % len(_LINE_STYLES)]
        if len(names) > 1:
            dashes[one.name] = style | ({"color": "black"} if key.colours else {})
        if key.colours:
            style["color"] = key.colours[one.monitor if key.title else one.run]
            colours[monitor if key.title else one.run] = {"color": style["color"]}
        if one.monitor is not None and not key.title:
            style |= {"marker": _marker(one.monitor), "markersize": 4, "markevery": 0.15}
            markers[monitor] = {"marker": style["marker"], "color": "black", "linestyle": ""}
        named = one.name if len(names) > 1 or not one.run else ""
        axes.plot(
            abscissa.of(one.table),
            one.values.to_numpy(float) * factor,
            linewidth=0.9 if key.is_long else 1.2,
            label=literal(", ".join(filter(None, [one.run, named, monitor]))),
            **style,
        )
    abscissa.label_axis(axes)
    axes.set_ylabel(label(title, unit))
    _scale_y(axes, curves, values * factor, may_be_log=key.is_long)
    if key.is_long and not has_bar:
        key.draw_bar([axes], most_labels=15)
    entries = [*({} if key.is_long else colours).items(), *dashes.items(), *markers.items()]
    if entries and (len(curves) > 1 or key.colours):
        # Explicitly, since Matplotlib would pass over a label that begins with "_".
        axes.legend(
            [Line2D([], [], linewidth=1.2, **style) for _, style in entries],
            [literal(text) for text, _ in entries],
            fontsize=9 if len(entries) < 4 else 7,
            ncols=math.ceil(len(entries) / 6),
            framealpha=0.7,
        )


def draw_across_monitors(
    axes: Axes, table: pandas.DataFrame, names: Sequence[str], title: str
) -> None:
    """For a small panel. Of many monitors it has the first as a line, in a band that holds all."""
    tables, monitors = {"": table}, _by_monitor(table)
    if not _Key.of(tables).is_long or len(monitors) == len(table):
        draw_columns(axes, tables, names, title)
        return
    curves = _curves(tables, names, by_monitor=False)
    values, factor, unit = _in_one_unit(curves, 1, title, axes)
    axes.set_ylabel(label(title, unit))  # so that the lines take the same prefix
    first = max(monitors, key=lambda monitor: len(monitors[monitor]))
    draw_columns(axes, {"": monitors[first]}, names, title)
    for one in curves:
        by_turn = (one.values * factor).groupby(table["turn"])
        low, high = (ends.astype(float) for ends in (by_turn.min(), by_turn.max()))
        turns = low.index.to_numpy(float)
        axes.fill_between(turns, low, high, color=colour_of(one.name), alpha=0.15, linewidth=0)
    axes.autoscale(axis="y")
    _widen_if_flat(axes, values * factor)
    axes.set_title(f"monitor {first}, and the range of all {len(monitors)}", fontsize=10)


def _draw_by_run(axes: Axes, tables: Tables, names: Sequence[str], title: str) -> None:
    """Runs with one output each, such as their last, are drawn side by side."""
    curves, runs = _curves(tables, names, by_monitor=False), list(tables)
    values, factor, unit = _in_one_unit(curves, len(tables), title, axes)
    for name in names:
        found = {one.run: one.values.to_numpy(float)[0] for one in curves if one.name == name}
        heights = [found.get(run, np.nan) * factor for run in runs]
        axes.plot(heights, "o-", markersize=4, linewidth=0.8, **_style_of(name, names))
    step = math.ceil(len(runs) / 40)
    axes.set_xticks(
        range(0, len(runs), step), _with_early_turns(tables)[::step], size=8, rotation=90
    )
    axes.set_ylabel(label(title, unit))
    _scale_y(axes, curves, values * factor, may_be_log=len(runs) > _MOST_IN_A_LEGEND)
    if len(names) > 1:
        axes.legend(axes.lines[-len(names) :], map(literal, names), fontsize=9, framealpha=0.7)


def _with_early_turns(tables: Tables) -> list[str]:
    """The runs' labels. One that ended early must not pass for a peer of the others."""
    turns = {run: table["turn"].dropna() for run, table in tables.items() if "turn" in table}
    known = {run: int(turn.iloc[0]) for run, turn in turns.items() if len(turn)}
    last = max(known.values(), default=0)
    return [
        literal(f"{run} (turn {known[run]})" if known.get(run, last) < last else run)
        for run in tables
    ]


def _in_one_unit(
    curves: Sequence[_Curve], runs: int, title: str, axes: Axes
) -> tuple[np.ndarray, float, str]:
    """All values, and the factor and prefixed unit that they are shown with."""
    units = {one.table.attrs["units"].get(one.values.name, "") for one in curves}
    if runs > 1 and len(units - {""}) > 1:
        raise ArgumentError(
            f"{title} is in {' and in '.join(sorted(units - {''}))}, which cannot share an axis. "
            "Plot those runs, or columns, one by one."
        )
    values = np.concatenate([one.values.to_numpy(float) for one in curves] or [np.empty(0)])
    return values, *scaled(values, units.pop() if len(units) == 1 else "", axes.get_ylabel())


def _scale_y(axes: Axes, curves: Sequence[_Curve], values: np.ndarray, may_be_log: bool) -> None:
    axes.grid(alpha=0.25)
    if may_be_log and _one_dwarfs_the_rest(curves):
        axes.set_yscale("log")
    elif axes.get_yscale() == "linear":
        axes.ticklabel_format(axis="y", useOffset=False)
        _widen_if_flat(axes, values)


def _by_monitor(table: pandas.DataFrame) -> dict[Any, pandas.DataFrame]:
    """Monitors see different optics, so each gets its own line. Empty unless there are several."""
    if "monitor" not in table or table["monitor"].nunique() < 2:
        return {}
    return {int(part["monitor"].iloc[0]): part for _, part in table.groupby("monitor")}


def _curves(tables: Tables, names: Sequence[str], by_monitor: bool) -> list[_Curve]:
    curves = []
    for (run, table), name in itertools.product(tables.items(), names):
        parts = (_by_monitor(table) if by_monitor else {}) or {None: table}
        for monitor, part in parts.items():
            values = column(part, name)
            if values is not None and (values.notna().any() or len(names) == 1):
                curves.append(_Curve(run, name, monitor, part, values))
    return curves


def _style_of(name: str, names: Sequence[str]) -> dict[str, Any]:
    """A projected emittance is pale beside its betatron part, which has the same colour."""
    return {"color": colour_of(name), "alpha": 0.35 if f"betatron_{name}" in names else None}


def _marker(monitor: int) -> str:
    return _MARKERS[monitor] if monitor < len(_MARKERS) else f"${monitor}$"


def _one_dwarfs_the_rest(curves: Sequence[_Curve]) -> bool:
    """As an unstable run does. A logarithmic axis can show them all only if all are positive."""
    finite = [v[np.isfinite(v)] for v in (one.values.to_numpy(float) for one in curves)]
    peaks = [values.max() for values in finite if len(values)]
    is_positive = bool(peaks) and all((values > 0).all() for values in finite)
    return is_positive and bool(max(peaks) > 20 * np.median(peaks))


def _widen_if_flat(axes: Axes, values: np.ndarray) -> None:
    """Or else the rounding errors of a conserved quantity would fill the panel."""
    finite = values[np.isfinite(values)]
    if len(finite) and np.abs(finite).max() > 1e4 * np.ptp(finite):
        axes.set_ylim(*sorted([0.99 * finite[0], 1.01 * finite[0]]))


def evolution(
    series: Runs | Scan,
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
    uses `beam.moments`. A series without turns is plotted along s, or against time. Runs that
    have one output each, such as their last, are plotted side by side. With over four runs or
    monitors there is a colour bar, and a panel for each column. A panel of positive values is then
    logarithmic if one curve peaks at over 20 times the median peak.

    Parameters
    ----------
    series : Series, path, or a list or dict of them
        A series, a view of one from `Series.select`, or its path. Several runs are labelled by the
        dict's keys, or by what differs in their paths. One that cannot be read, or lacks what is
        asked for, is left out with a `ProblemWarning`. To join the parts of one restarted run,
        pass them to `openpmd_stream.open` first.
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
    scan = series if isinstance(series, Scan) else Scan(series)
    options: dict[str, Any] = {"where": where, "axis": axis, "fraction": fraction}
    names = [columns] if isinstance(columns, str) else list(columns or [])

    def tabulate(_: str, view: View) -> pandas.DataFrame:
        table = summaries(view, species, recompute, convention, workers, columns=names, **options)
        for name in names:
            values = column(table, name)
            if values is None or values.dtype.kind not in "biuf":
                choices = nearest(name, table.select_dtypes("number"))
                raise UnknownKeyError(f"{view.path} has no numeric column {name!r}; {choices}.")
            if values.isna().all():
                notes = " ".join(f"Note on {note}" for note in table.attrs["notes"])
                message = f"{view.label} has no value of {name} to draw. {notes}"
                warnings.warn(one_line(message), stacklevel=caller_level())
        return table

    tables = scan.each(tabulate)
    for run, error in scan.left_out.items():
        warnings.warn(one_line(f"Left out {run}: {error}"), ProblemWarning, caller_level())
    first, view = next(iter(scan.views.items()))
    if ax is not None:
        if not names:
            raise ArgumentError("ax is one panel. Name what to plot in it with columns=.")
        figure, _ = one_panel(ax, "")
        draw = _draw_by_run if _have_one_output_each(tables) else draw_columns
        draw(ax, tables, names, ", ".join(names))
        return figure
    usual = "size", "emittance", "fraction", "betatron fraction", "survival"
    named: Panels = {name: (name,) for name in names}
    panels = named or panels_of(tables, *usual)
    if not panels:
        raise ArgumentError(
            f"{view.label} has no beam sizes to plot. Name what to plot with columns= (--columns)."
        )
    name = tables[first].attrs["species"]
    count = f"{len(tables)} of {len(scan.paths)}" if scan.left_out else len(tables)
    title = f"{count} runs · {name}" if len(scan.paths) > 1 else figure_title(view, name)
    page = _page_by_run if _have_one_output_each(tables) else _page
    return page(tables, panels, " · ".join(filter(None, [title, describe_filter(where)])))


def _have_one_output_each(tables: Tables) -> bool:
    return len(tables) > 1 and all(len(table) == 1 for table in tables.values())


def _page_by_run(tables: Tables, panels: Panels, title: str) -> Figure:
    figure, axes = new_figure(len(panels), 1, title)
    figure.set_size_inches(7, max(2.4 * len(panels), 4) + 0.07 * max(map(len, tables)))
    for one, (heading, names) in zip(axes, panels.items(), strict=True):
        _draw_by_run(one, tables, names, heading)
        one.tick_params(labelbottom=one is axes[-1])
    return figure


def _page(tables: Tables, panels: Panels, title: str) -> Figure:
    key = _Key.of(tables)
    if key.is_long:
        panels = {
            name if len(names) > 1 else heading: (name,)
            for heading, names in panels.items()
            for name in names
        }
    across = 2 if key.is_long and len(panels) > 3 else 1
    down = math.ceil(len(panels) / across)
    figure, axes = new_figure(down, across, title)
    width, height = 7.0 if across == 1 else 11.0, max(2.4 * down, 4)
    if key.is_long:
        width += 0.5 + 0.07 * max(len(str(member)) for member in key.colours)
        height = max(height, 1 + 0.15 * min(len(key.colours), 40))
    figure.set_size_inches(width, height)
    for one, (heading, names) in zip(axes, panels.items(), strict=False):
        draw_columns(one, tables, names, heading, has_bar=True)
    for unused in axes[len(panels) :]:
        unused.remove()
    if key.is_long:
        key.draw_bar(axes[: len(panels)], most_labels=int((height - 0.9) / 0.15))
    return figure


def _share_panel(tables: Sequence[pandas.DataFrame]) -> tuple[str, list[str]]:
    """Particles may have been lost before the first output, so the title says what counts as 1."""
    if all("transmission" in table and table["transmission"].notna().any() for table in tables):
        return "share of the injected beam", ["transmission"]
    if any(has_grown(table["survival"].max()) for table in tables):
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
