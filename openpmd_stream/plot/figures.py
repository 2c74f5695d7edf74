"""Each kind of figure, put together from panels."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

import pandas
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam import losses
from ..beam.particles import AXES, Reader
from ..beam.source import (
    Convention,
    Source,
    choose_convention,
    choose_species,
    sample_species,
)
from ..beam.statistics import column, summaries
from ..beam.tune import centroid_signals, signals_from
from ..core.grid import MeshComponent
from ..core.iteration import Iteration
from ..core.node import Node, label_of, loader_of
from ..core.summary import producer
from ..core.view import View, as_view
from ..errors import UNREADABLE, ArgumentError, NotFoundError, UnknownKeyError, nearest
from ..ring.finding import find_ring
from ..ring.turns import passage, turn_columns
from ..standard.names import flat_name
from .curves import draw_columns, draw_losses, draw_spectrum
from .images import draw_density, draw_mesh
from .style import literal, new_figure

_PANELS = {
    "rms size": ("sig_x", "sig_y"),
    "emittance": ("emittance_x", "emittance_y"),
    "surviving fraction": ("survival",),
}
_MOST_PANELS = 9
_FEWEST_PARTICLES = 10


def evolution(
    series: Source,
    columns: Sequence[str] | None = None,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
) -> Figure:
    """Sizes, emittances and survival by turn, or one panel for each of `columns`."""
    view = as_view(series)
    table = summaries(view, species, recompute, convention, workers)
    names = [columns] if isinstance(columns, str) else columns or []
    for name in names:
        if (values := column(table, name)) is None or values.dtype.kind not in "biuf":
            choices = nearest(name, table.select_dtypes("number"))
            raise UnknownKeyError(f"{view.path} has no numeric column {name!r}; {choices}.")
    panels = {name: (name,) for name in names} or _default_panels(table)
    if not panels:
        raise ArgumentError(
            f"{view.label} has no beam sizes to plot. Name what to plot with columns= (--columns)."
        )
    figure, axes = new_figure(len(panels), 1, _title(view, table.attrs["species"]))
    figure.set_size_inches(7, max(2.4 * len(panels), 4))
    for one, (title, shown) in zip(axes, panels.items(), strict=True):
        draw_columns(one, table, shown, title)
    return figure


def _default_panels(table: pandas.DataFrame) -> dict[str, tuple[str, ...]]:
    found = ((title, names, column(table, names[0])) for title, names in _PANELS.items())
    return {
        title: names
        for title, names, values in found
        if values is not None and values.notna().any()
    }


def phase_space(
    series: Source,
    iteration: int | None = None,
    *,
    plane: tuple[str, str] | None = None,
    species: str | None = None,
    bins: int | None = None,
    convention: Convention | None = None,
) -> Figure:
    """The density in one `plane`, such as ("x", "y"), or in all three of position and momentum.

    `iteration` is a number, by default the last that has a beam to speak of.
    """
    view = as_view(series)
    reader = _reader(view, iteration, species, convention)
    if plane is not None and (isinstance(plane, str) or len(plane) != 2):
        raise ArgumentError(f"plane is a pair of names such as ('x', 'px'), not {plane!r}.")
    if bins is not None and not (isinstance(bins, int) and 1 <= bins <= 4096):
        raise ArgumentError(f"bins is a whole number from 1 to 4096, not {bins!r}.")
    planes = [(plane[0], plane[1])] if plane else _planes(reader)
    title = _title(view, reader.species.path.partition("/")[2], _when(view, reader.species))
    figure, axes = new_figure(1, len(planes), title)
    for one, names in zip(axes, planes, strict=True):
        draw_density(figure, one, view, reader, names, bins)
    return figure


def _reader(
    view: View, number: int | None, species: str | None, convention: Convention | None
) -> Reader:
    sample = choose_species(view, species)
    chosen = choose_convention(view, sample, convention)
    if number is not None:
        return Reader(view[number][sample.path], chosen)
    fewest = min(_FEWEST_PARTICLES, max(sample.count, 1))
    present = (it[sample.path] for it in reversed(view) if sample.path in it)
    return Reader(next((one for one in present if one.count >= fewest), sample), chosen)


def _planes(reader: Reader) -> list[tuple[str, str]]:
    axes = [
        a
        for a in AXES[reader.convention]
        if {f"position/{a}", f"momentum/{a}"} <= reader.components.keys()
    ]
    # A 2-D code stores the third position as one value for all particles.
    axes = [a for a in axes if not reader.components[f"position/{a}"].constant] or axes
    if not axes:
        raise ArgumentError(
            f"{label_of(reader.species)} has no pair of position and momentum. Name two of its "
            "components with plane= (--plane)."
        )
    return [(axis, f"p{axis}") for axis in axes]


def tune_spectrum(
    series: Source,
    *,
    species: str | None = None,
    convention: Convention | None = None,
    workers: int = 1,
) -> Figure:
    """The spectrum of one monitor's centroid, with the tunes in the legend."""
    view = as_view(series)
    signals = centroid_signals(view, species, convention, workers)
    figure, (axes,) = new_figure(1, 1, _title(view))
    draw_spectrum(axes, signals)
    return figure


def loss_map(path: Source, circumference: float | None = None) -> Figure:
    """The lost charge along the ring. `path` is as for `beam.losses`."""
    lost = losses(path, circumference)
    figure, (axes,) = new_figure(1, 1, f"{lost['count'].sum()} macroparticles lost")
    draw_losses(axes, lost)
    return figure


def mesh_slice(
    series: Source,
    mesh: str | None = None,
    iteration: int | None = None,
    *,
    across: str | None = None,
    at: float | None = None,
) -> Figure:
    """A component such as "E/z", by default in the last iteration.

    A 3-D mesh is cut `across` an axis, by default y, `at` a place in metres or in its middle.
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
    figure, (axes,) = new_figure(1, 1, _title(view, _when(view, output)))
    draw_mesh(figure, axes, component, across, at)
    return figure


def overview(
    series: Source,
    *,
    species: str | None = None,
    recompute: bool = False,
    convention: Convention | None = None,
    workers: int = 1,
) -> Figure:
    """One page with whatever the series has: evolution, phase space, tunes, losses and meshes."""
    view = as_view(series)
    view.require_iterations()
    last = view.at(-1)
    panels: list[Callable[[Figure, Axes], None]] = []
    known = sample_species(view)
    if species is None and known:
        beams = [name for name in known if any(word in name for word in ("beam", "bunch"))]
        species = beams[0] if beams else max(known, key=lambda name: known[name].count)
    if species is not None:
        panels += _beam_panels(view, species, recompute, convention, workers)
    for mesh in last.meshes.values():
        parts = [mesh] if isinstance(mesh, MeshComponent) else list(mesh.components().values())
        if parts and parts[-1].size and 1 <= len(parts[-1].axis_labels) <= 3:
            panels.append(functools.partial(draw_mesh, mesh=parts[-1], across=None, at=None))
    if not panels:
        raise ArgumentError(
            f"{view.path} has nothing to plot. `openpmd-stream info` lists its records."
        )
    panels = panels[:_MOST_PANELS]
    title = _title(view, species or "", f"last output: {_when(view, last)}")
    figure, axes = new_figure(-(-len(panels) // 3), min(len(panels), 3), title)
    for draw, one in zip(panels, axes, strict=False):
        draw(figure, one)
    for unused in axes[len(panels) :]:
        unused.remove()
    return figure


def _beam_panels(
    view: View, species: str, recompute: bool, convention: Convention | None, workers: int
) -> list[Callable[[Figure, Axes], None]]:
    def plain(draw: Callable[..., None], *arguments: object) -> Callable[[Figure, Axes], None]:
        return lambda _, axes: draw(axes, *arguments)

    table = summaries(view, species, recompute, convention, workers)
    trends = _default_panels(table) if len(table) > 1 else {}
    panels = [plain(draw_columns, table, names, title) for title, names in trends.items()]
    reader = _reader(view, None, species, convention)

    def phase(figure: Figure, axes: Axes, names: tuple[str, str]) -> None:
        draw_density(figure, axes, view, reader, names, None)
        axes.set_title(literal(_when(view, reader.species)), fontsize=10)

    with suppress(ArgumentError):
        panels += [functools.partial(phase, names=names) for names in _planes(reader)]
    if "turn" in table:
        if (centroid := column(table, "x_mean")) is not None and centroid.notna().any():
            panels.append(plain(draw_columns, table, ("x_mean", "y_mean"), "centroid"))
        first = table[table["monitor"] == table["monitor"].iloc[0]] if "monitor" in table else table
        with suppress(ArgumentError, UserWarning), warnings.catch_warnings():
            warnings.simplefilter("error")  # an aliased spectrum is better left out
            panels.append(plain(draw_spectrum, signals_from(first, view)))
    with suppress(*UNREADABLE, NotFoundError, UnknownKeyError, ArgumentError):
        panels.append(plain(draw_losses, losses(view)))
    return panels


def _when(view: View, node: Node) -> str:
    iteration = Iteration(loader_of(node))
    place = turn_columns(find_ring(view), passage(iteration))
    return ", ".join(
        f"{name} {number}" for name, number in (place | {"iteration": iteration.index}).items()
    )


def _title(view: View, *parts: str) -> str:
    return " · ".join(filter(None, (os.path.basename(view.path), producer(view), *parts)))
