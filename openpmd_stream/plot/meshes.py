"""The figure of a mesh, and its panel with a line or a plane, of which a bounded part is read."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam.source import Source
from ..core.component import label_of, loader_of
from ..core.grid import MeshComponent
from ..core.view import as_view
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..standard.names import flat_name, record_of
from ..standard.units import record_unit
from .style import describe_output, figure_title, label, literal, one_panel, scaled

_MOST_PIXELS = 2000


class Cut(NamedTuple):
    name: str
    title: str
    values: np.ndarray
    unit: str
    # For each axis that is left: the places along it, and their unit.
    places: dict[str, tuple[np.ndarray, str]]

    @property
    def peak(self) -> float:
        return float(np.abs(self.values[np.isfinite(self.values)]).max(initial=0))


def can_be_drawn(mesh: MeshComponent) -> bool:
    return bool(mesh.size) and 1 <= len(mesh.axis_labels) <= 3


def cut_of(mesh: MeshComponent, across: str | None = None, at: float | None = None) -> Cut:
    places = mesh.coordinates()
    has_modes = mesh.ndim > len(places)
    title = path = mesh.path.removeprefix("meshes/")
    if not can_be_drawn(mesh):
        raise ArgumentError(
            f"{label_of(mesh)} has the shape {mesh.shape}. Plot a 1-, 2- or 3-D mesh."
        )
    if across is not None and (across not in places or len(places) < 2):
        raise UnknownKeyError(
            f"{label_of(mesh)} cannot be cut across {across!r}; {nearest(across, places)}."
        )
    if at is not None and across is None and len(places) < 3:
        raise ArgumentError(
            f"{label_of(mesh)} is drawn whole. To cut it at a place, name the axis too."
        )
    if len(places) == 3:
        across = across or ("y" if "y" in places else next(iter(places)))
    key: list[int | slice] = []
    left: dict[str, tuple[np.ndarray, str]] = {}
    for axis, (name, values) in enumerate(places.items()):
        unit = mesh.axis_units[axis]
        if name == across:
            cell = len(values) // 2 if at is None else _cell_at(mesh, axis, values, at)
            factor, shown = scaled(values, unit)
            title += f" at {name} = {values[cell] * factor:.3g} {shown}".rstrip()
            key.append(cell)
        else:
            key.append(slice(None, None, math.ceil(len(values) / _MOST_PIXELS)))
            left[name] = values[key[-1]], unit
    if has_modes:  # at an angle of zero, the real parts of the modes add up
        modes = mesh.read((slice(None), *key), si=True)
        field = modes[0] + modes[1::2].sum(axis=0)
        title += " at θ = 0"
    else:
        field = mesh.read(tuple(key), si=True)
    field = (np.abs(field) if np.iscomplexobj(field) else field).astype(float)
    return Cut(
        path, title, field, record_unit(loader_of(mesh).content(), record_of(mesh.path)), left
    )


def _cell_at(mesh: MeshComponent, axis: int, places: np.ndarray, at: float) -> int:
    start, step = mesh.offset[axis], mesh.spacing[axis]
    # A node-centred mesh has a value on the box's far wall, and no cell beyond it.
    cells = len(places) - (mesh.staggering[axis] == 0 and len(places) > 1) / 2
    low, high = sorted([start, start + cells * step])
    if not low - 1e-6 * abs(step) <= at <= high + 1e-6 * abs(step):
        unit = mesh.axis_units[axis]
        raise ArgumentError(
            f"{label_of(mesh)} reaches from {low:.6g} to {high:.6g} {unit} along "
            f"{mesh.axis_labels[axis]}, so it cannot be cut at {at:g}. Choose a place within it."
        )
    return int(np.abs(places - at).argmin())


def draw_cut(axes: Axes, cut: Cut, along: str = "z") -> None:
    factor, shown = scaled(cut.values, cut.unit, axes.get_ylabel() if cut.values.ndim == 1 else "")
    field, places, text = cut.values * factor, cut.places, label(cut.name, shown)
    axes.set_title(literal(cut.title), fontsize=10)
    if len(places) == 2 and next(iter(places)) == along:  # beams travel from left to right
        field, places = field.T, dict(reversed(places.items()))
    positions, texts = [], []
    for name, so_far in zip(reversed(places), (axes.get_xlabel(), axes.get_ylabel()), strict=False):
        values, unit = places[name]
        factor, shown = scaled(values, unit, so_far)
        positions.append(values * factor)
        texts.append(label(name, shown))
    if field.ndim == 1:
        axes.plot(positions[0], field)
        axes.set(xlabel=texts[0], ylabel=text)
        return
    finite = field[np.isfinite(field)]
    reach = np.abs(finite).max(initial=0)
    signed = finite.min(initial=0) < 0 < finite.max(initial=0)
    colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {"cmap": "viridis"}
    image = axes.pcolormesh(*positions, field, shading="nearest", rasterized=True, **colours)
    axes.set(xlabel=texts[0], ylabel=texts[1], facecolor="0.85")
    axes.figure.colorbar(image, ax=axes, label=text)


def cut_along(mesh: MeshComponent, along: str) -> Cut:
    """One that holds the axis along which the beam travels."""
    needs_turning = along == "y" and sorted(mesh.axis_labels) == list("xyz")
    return cut_of(mesh, "z" if needs_turning else None)


def mesh_slice(
    series: Source,
    mesh: str | None = None,
    iteration: int | None = None,
    *,
    across: str | None = None,
    at: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot one component of a mesh, or a cut through it.

    At most 2,000 cells are read along each axis. A thetaMode mesh is shown at θ = 0, and complex
    values by their magnitude.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    mesh : str, optional
        The component, such as "E/z". By default, the first one.
    iteration : int, optional
        An iteration number. By default, the last.
    across : str, optional
        The axis to cut across. By default a 3-D mesh is cut across y, or across its first axis if
        it has no y, and other meshes are drawn whole.
    at : float, optional
        Where to cut, in the axis' unit, which is mostly metres. By default, in the middle.
    ax : matplotlib.axes.Axes, optional
        Draw there, and not in a new figure.

    Returns
    -------
    matplotlib.figure.Figure
        It needs no display. Save it with ``figure.savefig(name)``.

    Raises
    ------
    KeyError
        If there is no such iteration, component or axis.
    ValueError
        If the mesh is empty or has more than three axes, or `at` lies outside it or is given for
        a mesh that is drawn whole.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.mesh_slice("tests/data/warpx_rz", "E/z")
    >>> print(figure.axes[0].get_title())
    E/z at θ = 0
    """
    view = as_view(series)
    view.require_iterations()
    output = view.at(-1) if iteration is None else view[iteration]
    found = {flat_name(name): one for name, one in output.meshes.components().items()}
    name = flat_name((mesh or next(iter(found), "")).removeprefix("meshes/"))
    component = found.get(name)
    if not isinstance(component, MeshComponent):
        choices = nearest(name, output.meshes.components())
        raise UnknownKeyError(
            f"{label_of(output)} has no mesh component {mesh or 'at all'}; {choices}."
        )
    cut = cut_of(component, across, at)
    figure, axes = one_panel(ax, figure_title(view, describe_output(view, output)))
    draw_cut(axes, cut)
    return figure
