"""The live table of `watch`: the latest rows, and a sparkline of each column over the whole run."""

import math
import numbers
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ...ring.turns import PLACES
from ...text import one_line
from ..output import cell

_BARS = "▁▂▃▄▅▆▇█"
_KEPT_POINTS = 256
_ROWS = 10
_GAP = 2


class Trend:
    """A whole run in fixed memory: when it is full, neighbouring points are averaged."""

    def __init__(self) -> None:
        self.first = self.last = math.nan
        self._points: list[float] = []
        self._gathering: list[float] = []
        self._per_point = 1

    def add(self, value: float) -> None:
        self.last = value
        self.first = value if math.isnan(self.first) else self.first
        self._gathering.append(value)
        if len(self._gathering) == self._per_point:
            self._points.append(_mean(self._gathering))
            self._gathering = []
        if len(self._points) == _KEPT_POINTS:
            self._points = [_mean(self._points[k : k + 2]) for k in range(0, _KEPT_POINTS, 2)]
            self._per_point *= 2

    def sparkline(self, width: int) -> str:
        points = self._points + ([_mean(self._gathering)] if self._gathering else [])
        bins = min(width, len(points))
        means = [
            _mean(points[k * len(points) // bins : (k + 1) * len(points) // bins])
            for k in range(bins)
        ]
        finite = [mean for mean in means if math.isfinite(mean)] or [0.0]
        low, span = min(finite), max(finite) - min(finite)
        span = span if span > 1e-12 * abs(low) else math.inf  # rounding noise is no trend
        return "".join(
            _BARS[round(7 * (m - low) / span)] if math.isfinite(m) else " " for m in means
        )

    def change(self) -> str:
        ratio = (self.last - self.first) / abs(self.first) if self.first else math.nan
        if not math.isfinite(ratio):
            return ""
        if abs(ratio) < 10:
            return f"{ratio:+.1%}"
        return f"{ratio + 1:.3g}x"


def _mean(values: list[float]) -> float:
    finite = [value for value in values if math.isfinite(value)]
    return sum(finite) / len(finite) if finite else math.nan


def _table(rows: list[dict[str, Any]], width: int) -> tuple[Table, list[str]]:
    """And the columns that it has no room for: a number that is cut off would mislead."""
    names = [name for name in PLACES if name in rows[-1]]
    names += [name for name in rows[-1] if name not in PLACES]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    room = width + _GAP
    for name in names:
        room -= _GAP + max(len(one_line(name)), *(len(cell(row[name])) for row in rows))
        if room < 0 and table.columns:
            break
        table.add_column(Text(one_line(name)), justify="right", no_wrap=True)
    shown = len(table.columns)
    for row in rows:
        table.add_row(*(Text(cell(row[name])) for name in names[:shown]))
    return table, names[shown:]


def show(path: str, rows: Iterable[dict[str, Any]]) -> None:
    console, lock = Console(), threading.Lock()
    latest: deque[dict[str, Any]] = deque(maxlen=_ROWS)
    trends: dict[str, Trend] = {}

    def render() -> RenderableType:
        with lock:
            if not latest:
                return Text(f"Waiting for {one_line(path)} (Ctrl-C stops)")
            rows_that_fit = max(1, console.height - len(trends) - 9)
            table, left_out = _table(list(latest)[-rows_that_fit:], console.width)
            rest = ", ".join(f"{one_line(name)} {cell(latest[-1][name])}" for name in left_out)
            lines = Table.grid(padding=(0, 2))
            room = max(8, console.width - max(map(len, trends), default=0) - 14)
            for name, trend in trends.items():
                spark = Text(trend.sparkline(room), "cyan")
                lines.add_row(Text(one_line(name)), spark, Text(trend.change(), justify="right"))
            return Group(
                Text(one_line(path), "bold"),
                table,
                *([Text(f"Latest: {rest}")] if rest else []),
                Text("\nSince the start", "bold"),
                lines,
            )

    with Live(console=console, get_renderable=render, refresh_per_second=8):
        for row in rows:
            with lock:
                latest.append(row)
                for name, value in row.items():
                    if isinstance(value, numbers.Real) and name not in PLACES:
                        trends.setdefault(name, Trend()).add(float(value))
