"""The figure of a mesh, and its panel with a line or a plane. Cells are read a piece at a time."""

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, SymLogNorm
from matplotlib.figure import Figure

from ..beam.source import Source
from ..core.component import label_of, loader_of
from ..core.grid import Axis, MeshComponent, axes_of, grid_shape
from ..core.view import as_view
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..ring.selecting import iteration_number
from ..standard.names import flat_name, record_of
from ..standard.units import record_unit
from ..storage.boxes import Box, split, whole
from .images import Limits, Scale, checked_limits, draw_image, extremes, outstanding
from .style import describe_output, figure_title, label, literal, one_panel, scaled

_MOST_BLOCKS = 2000
_CELLS_PER_PIECE = 1 << 20
# The highest mode's crest is then missed by 0.12% at most.
_ANGLES_PER_MODE = 64


class Span(NamedTuple):
    """One axis of a cut, whose cells are taken together in blocks if there are many."""

    centres: np.ndarray
    edges: np.ndarray
    unit: str


class Cut(NamedTuple):
    name: str
    title: str
    # A plane has a value for each block. A line has two rows: the lowest and the highest values.
    values: np.ndarray
    unit: str
    spans: dict[str, Span]

    @property
    def is_blank(self) -> bool:
        return not (np.abs(self.values) > 0).any()


class Peak(NamedTuple):
    height: float
    cell: tuple[int, ...]
    theta: float = 0.0


def can_be_drawn(mesh: MeshComponent) -> bool:
    return bool(mesh.size) and 1 <= len(mesh.axis_labels) <= 3


def cut_of(
    mesh: MeshComponent,
    across: str | None = None,
    at: float | None = None,
    limits: Limits | None = None,
    theta: float | None = None,
) -> Cut:
    places = dict(zip(mesh.axis_labels, axes_of(mesh), strict=True))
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
    if theta is not None and not (_has_modes(mesh) and math.isfinite(theta)):
        raise ArgumentError(
            f"{label_of(mesh)} cannot be shown at θ = {theta}. Give theta only for a thetaMode "
            "mesh, as a finite angle in radians."
        )
    theta = theta or 0.0
    if len(places) == 3:
        across = across or _usually_across(mesh)
    limits = checked_limits(limits, [name for name in places if name != across], label_of(mesh))
    cells: list[range] = []
    spans: dict[str, Span] = {}
    for (name, stored), unit in zip(places.items(), mesh.axis_units, strict=True):
        axis = _with_finite_edges(stored)
        if name == across:
            cell = axis.cells // 2 if at is None else _cell_at(mesh, name, axis, at)
            factor, shown = scaled(axis.places(np.array([0, axis.cells - 1])), unit)
            title += f" at {name} = {_place(stored, cell) * factor:.3g} {shown}".rstrip()
            cells.append(range(cell, cell + 1))
        else:
            cells.append(_cells_within(mesh, name, axis, *limits.get(name, (None, None))))
            spans[name] = _span(axis, cells[-1], unit)
            ends = cells[-1][0], cells[-1][-1]
            if not all(math.isfinite(_place(stored, cell)) for cell in ends):
                title += f", with overflow bins in {name}"
    if _has_modes(mesh):
        title += f" at θ = {theta:.3g}"
    shape = [len(span.centres) for span in spans.values()]
    low, high = (one.reshape(shape) for one in _extremes_of_blocks(mesh, cells, theta))
    field = np.stack([low, high]) if len(spans) == 1 else outstanding(low, high)
    return Cut(
        path, title, field, record_unit(loader_of(mesh).content(), record_of(mesh.path)), spans
    )


def _usually_across(mesh: MeshComponent) -> str:
    return "y" if "y" in mesh.axis_labels else mesh.axis_labels[0]


def _has_modes(mesh: MeshComponent) -> bool:
    return mesh.ndim > len(mesh.axis_labels)


def _with_finite_edges(axis: Axis) -> Axis:
    """An overflow bin is drawn as wide as its neighbour."""
    if axis.edges is None:
        return axis
    edges = list(axis.edges)
    for end, near, far in (0, 1, 2), (-1, -2, -3):
        if math.isinf(edges[end]):
            edges[end] = 2 * edges[near] - edges[far]
    return axis._replace(edges=tuple(edges))


def _place(axis: Axis, cell: int) -> float:
    return float(axis.places(np.array([cell]))[0])


def _between(mesh: MeshComponent, name: str, low: float, high: float) -> str:
    unit = mesh.axis_units[mesh.axis_labels.index(name)]
    return f"{label_of(mesh)} reaches from {low:.6g} to {high:.6g} {unit}".rstrip()


def _cells_within(
    mesh: MeshComponent, name: str, axis: Axis, low: float | None, high: float | None
) -> range:
    sign, cells = -1 if axis.spacing < 0 else 1, range(axis.cells)
    ends = -math.inf if low is None else low, math.inf if high is None else high
    first, last = sorted(sign * end for end in ends)
    start = bisect.bisect_left(cells, first, key=lambda cell: sign * _place(axis, cell))
    stop = bisect.bisect_right(cells, last, key=lambda cell: sign * _place(axis, cell))
    if start == stop:
        raise ArgumentError(
            f"{_between(mesh, name, *sorted(axis.extent()))}, and has no cell within the limits of "
            f"{name}. Widen them."
        )
    return cells[start:stop]


def _block_size(cells: range) -> int:
    return math.ceil(len(cells) / _MOST_BLOCKS)


def _span(axis: Axis, cells: range, unit: str) -> Span:
    bounds = np.append(cells[:: _block_size(cells)], cells.stop)
    centres = (axis.places(bounds[:-1]) + axis.places(bounds[1:] - 1)) / 2
    if axis.edges is None:  # a value colours half a cell to each side
        return Span(centres, axis.places(bounds - 0.5), unit)
    return Span(centres, np.array(axis.edges)[bounds], unit)


def _pieces(mesh: MeshComponent, box: Box) -> Iterator[tuple[Box, np.ndarray]]:
    """In SI units. The first axis is that of the modes, and has length 1 if there are none."""
    modes = (slice(None),) if _has_modes(mesh) else ()
    for piece in split(box, _CELLS_PER_PIECE // (len(mesh) if modes else 1)):
        values = mesh.read((*modes, *piece.slices), si=True)
        values = values.astype(complex if np.iscomplexobj(values) else float, copy=False)
        yield piece, np.where(np.isfinite(values), values, np.nan).reshape(-1, *piece.extent)


def _at_angle(modes: np.ndarray, angle: float) -> np.ndarray:
    """Mode 0 comes first, and then the cosine's and the sine's part of each further one."""
    field = modes[0]
    for k in range(1, len(modes)):
        field = field + modes[k] * (math.cos if k % 2 else math.sin)((k + 1) // 2 * angle)
    return np.asarray(np.abs(field) if np.iscomplexobj(field) else field)


def _extremes_of_blocks(
    mesh: MeshComponent, cells: list[range], theta: float
) -> tuple[np.ndarray, np.ndarray]:
    shape = [math.ceil(len(one) / _block_size(one)) for one in cells]
    low, high = np.full(shape, np.nan), np.full(shape, np.nan)
    box = Box(tuple(one.start for one in cells), tuple(map(len, cells)))
    for piece, modes in _pieces(mesh, box):
        starts, blocks = [], []
        for one, offset, length in zip(cells, piece.offset, piece.extent, strict=True):
            size = _block_size(one)
            first, into = divmod(offset - one.start, size)  # a piece may begin inside a block
            starts.append(np.maximum(np.arange(-into, length, size), 0))
            blocks.append(slice(first, first + len(starts[-1])))
        key = tuple(blocks)
        its_low, its_high = extremes(_at_angle(modes, theta), starts)
        low[key], high[key] = np.fmin(low[key], its_low), np.fmax(high[key], its_high)
    return low, high


def peak_of(mesh: MeshComponent) -> Peak:
    """The largest finite magnitude in any cell, at any angle. NaN if there is none."""
    peak = Peak(np.nan, ())
    for piece, modes in _pieces(mesh, whole(grid_shape(mesh))):
        sizes = np.abs(_at_angle(modes, 0))
        angles = np.linspace(0, 2 * np.pi, len(modes) // 2 * _ANGLES_PER_MODE + 1)
        if len(modes) > 1:  # only a few cells can be higher at another angle
            may_be_higher = np.abs(modes).sum(axis=0) > np.fmax.reduce(sizes, axis=None)
            few, highest = modes[:, may_be_higher], sizes[may_be_higher]
            for angle in angles:
                highest = np.fmax(highest, np.abs(_at_angle(few, angle)))
            sizes[may_be_higher] = highest
        if not np.isnan(sizes).all():
            cell = np.unravel_index(np.nanargmax(sizes), sizes.shape)
            if not sizes[cell] <= peak.height:
                there = np.moveaxis(modes, 0, -1)[cell]
                theta = angles[np.argmax([abs(_at_angle(there, angle)) for angle in angles])]
                place = tuple(np.add(piece.offset, cell).tolist())
                peak = Peak(float(sizes[cell]), place, float(theta))
    return peak


def _cell_at(mesh: MeshComponent, name: str, axis: Axis, at: float) -> int:
    start, end = axis.extent()
    if axis.staggering == 0 and axis.cells > 1 and axis.edges is None:
        end -= axis.spacing / 2  # the last value is on the box's far wall, with no cell beyond it
    (low, high), margin = sorted([start, end]), 1e-6 * abs(end - start) / axis.cells
    if not low - margin <= at <= high + margin:
        raise ArgumentError(
            f"{_between(mesh, name, low, high)} along {name}, so it cannot be cut at {at:g}. "
            "Choose a place within it."
        )
    if axis.edges is None:
        return int(np.abs(axis.places() - at).argmin())
    return bisect.bisect_right(axis.edges[1:-1], at)


def draw_cut(axes: Axes, cut: Cut, along: str = "z", scale: Scale | None = None) -> None:
    scale, spans = scale or Scale(), cut.spans
    sizes = cut.values if scale.vmax is None else [scale.vmin or 0, scale.vmax]
    factor, shown = scaled(sizes, cut.unit, axes.get_ylabel() if len(spans) == 1 else "")
    field, text = cut.values * factor, label(cut.name, shown)
    axes.set_title(literal(cut.title), fontsize=10)
    if len(spans) == 2 and next(iter(spans)) == along:  # beams travel from left to right
        field, spans = field.T, dict(reversed(spans.items()))
    centres, edges, texts = [], [], []
    for name, so_far in zip(reversed(spans), (axes.get_xlabel(), axes.get_ylabel()), strict=False):
        span = spans[name]
        stretch, shown = scaled(span.centres, span.unit, so_far)
        centres.append(span.centres * stretch)
        edges.append(span.edges * stretch)
        texts.append(label(name, shown))
    norm = scale.norm(field, factor)
    if len(spans) == 2:
        is_signed = (field < 0).any() and (field > 0).any() and (scale.vmin or -1) < 0
        draw_image(axes, edges, field, text, norm, "RdBu_r" if is_signed else "viridis")
        axes.set(xlabel=texts[0], ylabel=texts[1], facecolor="0.85")
        return
    axes.plot(*_through_extremes(centres[0], *field))
    axes.set(xlabel=texts[0], ylabel=text)
    if isinstance(norm, SymLogNorm):
        axes.set_yscale("symlog", linthresh=norm.linthresh)
    elif isinstance(norm, LogNorm):
        axes.set_ylim(norm.vmin, 2 * (norm.vmax or 1))
        axes.set_yscale("log")
    if scale.vmin is not None:
        axes.set_ylim(bottom=norm.vmin)
    if scale.vmax is not None:
        axes.set_ylim(norm.vmin, norm.vmax)


def _through_extremes(
    centres: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A line through both ends of each block, which looks like the line through all cells."""
    if np.array_equal(low, high, equal_nan=True):
        return centres, low
    is_falling = np.gradient(low + high) < 0
    return centres.repeat(2), np.where(is_falling, [high, low], [low, high]).T.ravel()


def cut_along(mesh: MeshComponent, along: str) -> Cut:
    """One that holds the axis along which the beam travels.

    It goes through the middle, or through the peak if there is nothing in the middle. Likewise,
    modes are summed at θ = 0, or at the peak's angle if that shows less than half of the peak.
    """
    if _has_modes(mesh):
        cut, peak = cut_of(mesh), peak_of(mesh)
        is_faint = peak.height > 0 and not (np.abs(cut.values) >= peak.height / 2).any()
        return cut_of(mesh, theta=peak.theta) if is_faint else cut
    if len(mesh.axis_labels) < 3:
        return cut_of(mesh)
    needs_turning = along == "y" and sorted(mesh.axis_labels) == list("xyz")
    across = "z" if needs_turning else _usually_across(mesh)
    cut = cut_of(mesh, across)
    if cut.is_blank and (peak := peak_of(mesh)).height > 0:
        k = mesh.axis_labels.index(across)
        return cut_of(mesh, across, _place(_with_finite_edges(axes_of(mesh)[k]), peak.cell[k]))
    return cut


def mesh_slice(
    series: Source,
    mesh: str | None = None,
    iteration: int | None = None,
    *,
    across: str | None = None,
    at: float | None = None,
    theta: float | None = None,
    limits: Limits | None = None,
    log: bool = False,
    vmin: float | None = None,
    vmax: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot one component of a mesh, or a cut through it.

    Every cell of the cut is read, a piece at a time. Where several cells share a pixel, it shows
    their extreme, so a spike or a laser keeps its height. Complex values are shown by their
    magnitude. The overflow bin of a PIConGPU histogram is drawn as wide as its neighbour.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    mesh : str, optional
        The component, such as "E/z". By default, the first one.
    iteration : int, optional
        An iteration number, or a negative count from the end. By default, the last.
    across : str, optional
        The axis to cut across. By default a 3-D mesh is cut across y, or across its first axis if
        it has no y, and other meshes are drawn whole.
    at : float, optional
        Where to cut, in the axis' unit, which is mostly metres. By default, in the middle.
    theta : float, optional
        The angle in radians at which the modes of a thetaMode mesh are summed. By default 0.
    limits : dict of str to (float, float), optional
        Read and show only this part, such as ``{"z": (0, 5e-6)}``, in the axes' units. None leaves
        an end open.
    log : bool, default False
        Use a logarithmic scale for the values. It spans up to eight decades, or four to five for
        each sign if there are negative values.
    vmin, vmax : float, optional
        The ends of that scale, in the mesh's unit without a prefix, such as V/m. For values of
        both signs, `vmax` alone sets both.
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
        If the mesh is empty or has more than three axes, `at` or `limits` lie outside it, `at` is
        given for a mesh that is drawn whole, `theta` for one without modes, or a pair of limits
        does not rise.

    Examples
    --------
    >>> from openpmd_stream import plot
    >>> figure = plot.mesh_slice("tests/data/warpx_rz", "E/z")
    >>> print(figure.axes[0].get_title())
    E/z at θ = 0
    """
    view, scale = as_view(series), Scale(log, vmin, vmax)
    view.require_iterations()
    output = view[iteration_number(view, -1 if iteration is None else iteration)]
    found = {flat_name(name): one for name, one in output.meshes.components().items()}
    name = flat_name((mesh or next(iter(found), "")).removeprefix("meshes/"))
    component = found.get(name)
    if not isinstance(component, MeshComponent):
        choices = nearest(name, output.meshes.components())
        raise UnknownKeyError(
            f"{label_of(output)} has no mesh component {mesh or 'at all'}; {choices}."
        )
    cut = cut_of(component, across, at, limits, theta)
    figure, axes = one_panel(ax, figure_title(view, describe_output(view, output)))
    draw_cut(axes, cut, scale=scale)
    return figure
