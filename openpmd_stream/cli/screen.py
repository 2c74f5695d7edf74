"""The live table of `watch`: the latest rows, and a sparkline of each column over the whole run."""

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

from ..ring.turns import PLACES
from ..text import one_line
from ..watching.trend import Trend
from .output import cell

_ROWS = 10
_GAP = 2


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
