"""Figures, titles, labels and units that all plots share."""

import io
import math
import os
import re
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..codes.warpx import known_version
from ..core.component import Node, loader_of
from ..core.description import producer
from ..core.groups import Iteration
from ..core.view import View
from ..errors import ArgumentError
from ..index.base import paths_in
from ..ring.finding import find_ring
from ..ring.turns import passage, turn_columns
from ..text import one_line

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {"x": "#0072B2", "y": "#D55E00", "t": "#009E73", "z": "#009E73", "": "#333333"}
_PREFIXES = {-5: "f", -4: "p", -3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G", 4: "T"}
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_TAKES_PREFIX = ("m", "m rad", "rad", "s", "C", "V/m", "T", "V", "J", "A", "A/m^2", "C/m^3", "eV")


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it even though pyplot was never imported."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(rows: int, columns: int, title: str) -> tuple[Figure, list[Axes]]:
    size = (max(4.2 * columns, 6.4), max(3.1 * rows, 4.2))
    figure = _Figure(figsize=size, dpi=110, layout="constrained")
    figure.suptitle(literal(title), fontsize=11)
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def one_panel(ax: Axes | None, title: str) -> tuple[Figure, Axes]:
    """The user's axes, whose titles are left to the user, or else a new figure."""
    if ax is None:
        figure, (axes,) = new_figure(1, 1, title)
        return figure, axes
    if not isinstance(ax, Axes):
        raise ArgumentError(f"ax is one of Matplotlib's Axes, not {type(ax).__name__}.")
    return ax.figure.figure, ax


def colour_of(name: str) -> str:
    """By the plane that a column is about."""
    plane = re.search(r"(?:^|_)[pus]?([xyzt])n?(?:_|$)", name)
    return COLOURS[plane[1] if plane else ""]


def write_across(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)


def literal(text: object) -> str:
    """Text from a file must not be read as mathtext."""
    return one_line(text).replace("$", r"\$")


def scaled(values: Any, unit: str, label_so_far: str = "") -> tuple[float, str]:
    """A factor and a prefixed unit that make `values` easy to read.

    An axis that an earlier plot has labelled keeps its prefix, so that both plots are right.
    """
    for power, prefix in _PREFIXES.items() if unit in _TAKES_PREFIX else ():
        if label_so_far.endswith(label("", prefix + unit)):
            return 1000.0**-power, prefix + unit
    sizes = np.abs(np.asarray(values, float))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    if unit not in _TAKES_PREFIX or not largest:
        return 1.0, unit
    power = min(max(math.floor(math.log10(largest) / 3), -5 if unit == "s" else -4), 4)
    if unit in ("m", "s"):
        power = min(power, 0)
    return 1000.0**-power, _PREFIXES[power] + unit


def label(name: str, unit: str) -> str:
    unit = re.sub(r"\^(-?\d+)(?![.\d])", lambda power: power[1].translate(_RAISED), unit)
    return literal(f"{name} [{unit}]" if unit and unit != "1" else name)


def describe_output(view: View, node: Node) -> str:
    iteration, ring = Iteration(loader_of(node)), find_ring(view)
    one = passage(iteration)
    if ring is not None and ring.circumference is not None:
        parts = [f"{name} {number}" for name, number in turn_columns(ring, one).items()]
    else:
        parts = [] if one is None else [f"s = {one.s:.6g} m"]
    return ", ".join([*parts, f"iteration {iteration.index}"])


def describe_filter(where: object) -> str:
    if isinstance(where, str):
        return textwrap.shorten(f"where {where}", 50)
    return "" if where is None else "filtered"


def figure_title(view: View, *parts: str) -> str:
    code = known_version(producer(view))
    return " · ".join(filter(None, (os.path.basename(paths_in(view.path)[0]), code, *parts)))
