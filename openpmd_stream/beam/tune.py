"""Fractional tunes from one monitor's turn-by-turn data."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from ..codes.base import Convention
from ..core.view import View, as_view
from ..errors import ArgumentError
from ..problems import caller_level
from ..text import one_line
from . import spectrum
from .direction import axes_across
from .source import Source
from .statistics import moments
from .summary import column, summaries, transverse_axes
from .tracking import thinning

if TYPE_CHECKING:
    import xarray

NO_CLEAR_LINE = (
    f"tunes: NaN where the motion has no clear line, or fewer than {spectrum.FEWEST_TURNS} turns."
)
_ENERGIES = ("momentum_t", "pt", "delta", "gamma", "kinetic_energy")


def tunes(
    source: "Source | xarray.Dataset",
    species: str | None = None,
    *,
    convention: Convention | None = None,
    axis: str | None = None,
    workers: int = 1,
) -> Any:
    """Find the fractional tunes of the beam's centroid, or of single particles.

    This needs at least 8 evenly spaced turns of one monitor. If only every Nth turn is there, the
    tunes are aliased, and you get a warning. The motion that follows the energy is taken out
    first, so that the synchrotron line does not pass for a tune.

    Parameters
    ----------
    source : Series, path or xarray.Dataset
        A series for the centroid's tunes, or the result of `tracks` for each particle's. Of the
        other parameters, tracks take only `axis`.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `moments`.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        The tunes "x" and "y", or those of the two axes across the beam: a pandas Series for the
        centroid, or a DataFrame by id for tracks. They lie from 0 to 1, or up to 0.5 without
        momenta, and are NaN where there is no clear line, or a particle has fewer than 8 turns.

    Raises
    ------
    ValueError
        If the turns are too few or unevenly spaced, if several monitors share the series (choose
        one with `monitors`), or if a Dataset does not come from `tracks`.
    KeyError
        If there is no such species.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> tunes = beam.tunes("sample_data/ring_bp5_group/monitor.bp")
    >>> round(float(tunes["x"]), 2), round(float(tunes["y"]), 2)
    (0.52, 0.48)
    """
    if not hasattr(source, "data_vars"):
        planes, notes = centroid_planes(as_view(source), species, convention, workers, axis)
        found = {name: spectrum.tunes_of(plane)[0] for name, plane in planes.items()}
        return _described(pandas.Series(found, name="tune"), notes)
    if "id" not in source.coords or "iteration" not in source.dims:  # type: ignore[union-attr]
        raise ArgumentError(
            "Tunes need a series, or the result of beam.tracks with its iterations: the particle "
            "axis of other datasets does not follow one particle."
        )
    data: Any = source if "id" in source.dims else source.expand_dims("id")  # type: ignore[union-attr]
    places = pandas.DataFrame({k: data[k].values for k in ("turn", "monitor") if k in data.coords})
    require_every_turn("These tracks", places, data.sizes["iteration"], data.attrs.get("every", 1))

    def values(*names: str) -> Any:
        arrays = (data[name].transpose("id", "iteration").values for name in names if name in data)
        return next(arrays, None)

    if axis not in (None, "x", "y", "z"):
        raise ArgumentError(f"axis is 'x', 'y' or 'z', not {axis!r}.")
    along = axis or data.attrs.get("axis", "z")
    energy, table = values(*_ENERGIES, f"momentum_{along}", f"p{along}", f"u{along}"), {}
    if energy is None and data.attrs.get("energy_in_series", True):
        warnings.warn(
            "These tracks have no energy, so where there is dispersion the synchrotron line can "
            "pass for a tune. Add 'delta' to their columns.",
            stacklevel=caller_level(),
        )
    for name in axes_across(along):
        position = values(f"position_{name}", name)
        if position is not None:
            momentum = values(f"momentum_{name}", f"p{name}")
            table[name] = spectrum.tunes_of(spectrum.Plane(position, momentum, energy))
    return _described(pandas.DataFrame(table, index=pandas.Index(data["id"].values, name="id")), [])


def _described(found: Any, notes: list[str]) -> Any:
    if found.isna().to_numpy().any():
        notes = [*notes, NO_CLEAR_LINE]
    found.attrs.update(units=dict.fromkeys(found.keys(), "1"), notes=notes)
    return found


def centroid_planes(
    view: View,
    species: str | None,
    convention: Convention | None,
    workers: int,
    axis: str | None,
) -> tuple[dict[str, spectrum.Plane], list[str]]:
    """And what there is to say of their turns."""
    table = summaries(view, species, convention=convention, workers=workers, axis=axis)
    if column(table, "x_mean") is None:
        table = moments(view, species, convention=convention, workers=workers, axis=axis)
    return planes_from(table, view), [n for n in table.attrs["notes"] if n.startswith("turn:")]


def planes_from(table: pandas.DataFrame, view: View) -> dict[str, spectrum.Plane]:
    require_every_turn(view.path, table, len(table), thinning(view))

    def means(name: str) -> Any:
        found = column(table, f"{name}_mean")
        return None if found is None else found.to_numpy(float)[None]

    along, across = table.attrs["axis"] or "z", transverse_axes(table)
    planes = {axis: (means(axis), means(f"p{axis}"), means(f"p{along}")) for axis in across}
    return {
        axis: spectrum.Plane(*arrays) for axis, arrays in planes.items() if arrays[0] is not None
    }


def require_every_turn(label: str, places: pandas.DataFrame, outputs: int, every: int) -> None:
    if "monitor" in places and places["monitor"].nunique() > 1:
        if places["turn"].nunique() == 1:
            raise ArgumentError(
                f"{label}: these iterations are of one pass, and a tune needs many turns. For a "
                "ring that is written out turn after turn, give the circumference (beam.monitors, "
                "or --circumference)."
            )
        raise ArgumentError(
            f"{label}: {places['monitor'].nunique()} monitors share these iterations, and a tune "
            "needs one. Choose it with beam.monitors(series)[k] (--monitor K)."
        )
    if outputs < spectrum.FEWEST_TURNS:
        raise ArgumentError(
            f"{label}: a tune needs at least {spectrum.FEWEST_TURNS} turns, and there are "
            f"{outputs}. Select more."
        )
    if "turn" in places:
        gaps = np.unique(np.diff(places["turn"].to_numpy()))
        if len(gaps) > 1 or not gaps[0] >= 1:
            raise ArgumentError(
                f"{label}: the turns are not evenly spaced, so they have no spectrum. Unreadable "
                "iterations leave such gaps too. Select a stretch without gaps, or give the "
                "circumference to beam.monitors."
            )
        every = int(gaps[0])
    if every > 1:
        warnings.warn(
            f"{one_line(label)}: only one turn in every {every} is here, which aliases the "
            f"tunes: the result is the fraction of {every} times the tune. Use every turn.",
            stacklevel=caller_level(),
        )
