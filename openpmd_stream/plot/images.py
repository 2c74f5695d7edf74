"""Panels that draw arrays: phase-space densities and mesh slices. Both read in bounded pieces."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..beam.density import density
from ..beam.particles import Reader, coordinates, unit
from ..core.grid import MeshComponent
from ..core.node import label_of, loader_of
from ..core.view import View
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..standard.names import record_of
from ..standard.units import units
from .style import label, literal, scaled

_MOST_PIXELS = 2000


def draw_density(
    figure: Figure, axes: Axes, view: View, reader: Reader, names: tuple[str, str], bins: int | None
) -> None:
    bins = bins or int(np.clip(np.sqrt(reader.count) * 1.5, 16, 200))
    one_iteration = view.select(indices=[loader_of(reader.species).number])
    counts, edges = density(one_iteration, reader.species.path, reader.convention, names, bins)
    texts = []
    for k, name in enumerate(names):
        if name in coordinates(reader.convention):
            # ImpactX's momenta are relative to the reference momentum, so px and py are angles.
            plain = unit(name, reader.convention) or ("rad" if name != "pt" else "")
        else:
            record = reader.component(name).path.split("/")[2] if name != "w" else None
            plain = units(reader.species[record].attrs["unitDimension"]) if record else ""
        factor, shown = scaled(edges[k], plain)
        edges[k] = edges[k] * factor
        texts.append(label("c·t" if name == "t" else name, shown))
    axes.set(xlabel=texts[0], ylabel=texts[1])
    if not counts.any():
        axes.text(0.5, 0.5, "no particles", ha="center", transform=axes.transAxes)
        return
    share = np.ma.masked_equal(100 * counts.T / counts.sum(), 0)
    image = axes.pcolormesh(edges[0], edges[1], share, cmap="viridis", rasterized=True)
    axes.ticklabel_format(scilimits=(-3, 4))
    figure.colorbar(image, ax=axes, label="% of the beam per bin")


def draw_mesh(
    figure: Figure, axes: Axes, mesh: MeshComponent, across: str | None, at: float | None
) -> None:
    places = mesh.coordinates()
    has_modes = mesh.ndim > len(places)
    title = mesh.path.removeprefix("meshes/")
    if len(places) > 3 or not places or not mesh.size:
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
    for name, values in list(places.items()):
        if name == across:
            cell = len(values) // 2 if at is None else int(np.abs(values - at).argmin())
            factor, shown = scaled(values, "m")
            title += f" at {name} = {values[cell] * factor:.3g} {shown}"
            key.append(cell)
            del places[name]
        else:
            stride = math.ceil(len(values) / _MOST_PIXELS)
            key.append(slice(None, None, stride))
            places[name] = values[key[-1]]
    if has_modes:  # at an angle of zero, the real parts of the modes add up
        modes = mesh.read((slice(None), *key), si=True)
        field = modes[0] + modes[1::2].sum(axis=0)
        title += " at θ = 0"
    else:
        field = mesh.read(tuple(key), si=True)
    field = (np.abs(field) if np.iscomplexobj(field) else field).astype(float)
    dimension = loader_of(mesh).attrs(record_of(mesh.path))["unitDimension"]
    factor, shown = scaled(field, units(dimension))
    text = label(mesh.path.removeprefix("meshes/"), shown)
    _draw_field(figure, axes, field * factor, places, text)
    axes.set_title(literal(title), fontsize=10)


def _draw_field(
    figure: Figure, axes: Axes, field: np.ndarray, places: dict[str, np.ndarray], text: str
) -> None:
    if len(places) == 2 and next(iter(places)) == "z":  # beams travel from left to right
        field, places = field.T, dict(reversed(places.items()))
    positions, texts = [], []
    for name, values in reversed(places.items()):
        factor, shown = scaled(values, "m")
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
    figure.colorbar(image, ax=axes, label=text)
