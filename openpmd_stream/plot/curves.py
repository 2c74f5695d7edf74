"""Panels that draw the columns of tables."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..beam.statistics import column
from ..errors import ArgumentError
from .style import colour_of, label, literal, scaled

_LINE_STYLES = ("-", "--", ":", "-.")
# By the run's label, which is "" for a run on its own.
Tables = Mapping[str, pandas.DataFrame]


class Course(NamedTuple):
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


def course_of(tables: Sequence[pandas.DataFrame], label_so_far: str = "") -> Course:
    """The turn for a ring, s for a beam line, and the time for a plasma."""
    for name in "turn", "s_ref", "time":
        if all(name in table for table in tables) and any(t[name].nunique() > 1 for t in tables):
            if name == "turn":
                return Course(name, 1, "turn")
            units = {"m" if name == "s_ref" else one.attrs["units"]["time"] for one in tables}
            if len(units) > 1:
                break
            unit, values = units.pop(), np.concatenate([table[name] for table in tables])
            factor, shown = scaled(values, unit, label_so_far)
            return Course(name, factor, label("s" if unit == "m" else "time", shown))
    return Course(None, 1, "iteration")


class _Curve(NamedTuple):
    run: int
    name: int
    monitor: int
    legend: list[str]
    table: pandas.DataFrame
    values: pandas.Series


def draw_columns(axes: Axes, tables: Tables, names: Sequence[str], title: str) -> None:
    course = course_of(list(tables.values()), axes.get_xlabel())
    curves = _curves(tables, names, by_monitor=course.name == "turn")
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
        if len(tables) > 1:  # the colour tells the run, and the dashes the plane
            style["color"], dashes = _colour_of_run(one.run, len(tables)), one.name
        axes.plot(
            course.of(one.table),
            one.values.to_numpy(float) * factor,
            _LINE_STYLES[dashes % len(_LINE_STYLES)],
            marker="." if len(one.table) <= 40 else "",
            linewidth=1.2,
            label=literal(", ".join(one.legend)) if one.monitor < len(_LINE_STYLES) else None,
            **style,
        )
    course.label_axis(axes)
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
