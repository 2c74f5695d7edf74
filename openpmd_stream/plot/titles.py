"""How a figure names its series and its output."""

import os
import textwrap

from ..core.iteration import Iteration
from ..core.node import Node, loader_of
from ..core.summary import producer
from ..core.view import View
from ..ring.finding import find_ring
from ..ring.turns import passage, turn_columns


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
    code = producer(view).removesuffix(" Unknown")  # the version of conda-forge's WarpX
    return " · ".join(filter(None, (os.path.basename(view.path), code, *parts)))
