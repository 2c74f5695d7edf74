"""Fractional tunes from one monitor's turn-by-turn data."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from ..core.view import View, as_view
from ..errors import ArgumentError
from ..text import one_line
from . import spectrum
from .source import Convention, Source
from .statistics import column, moments, summaries
from .tracking import thinning

if TYPE_CHECKING:
    import xarray


def tunes(
    source: "Source | xarray.Dataset",
    species: str | None = None,
    *,
    convention: Convention | None = None,
    workers: int = 1,
) -> Any:
    """Find the fractional tunes of the beam's centroid, or of single particles.

    This needs at least 8 evenly spaced turns of one monitor. If only every Nth turn is there, the
    tunes are aliased, and you get a warning.

    Parameters
    ----------
    source : Series, path or xarray.Dataset
        A series for the centroid's tunes, or the result of `tracks` for each particle's. Tracks
        need none of the other parameters.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        The tunes "x" and "y": a pandas Series for the centroid, or a DataFrame by id for tracks.
        They lie from 0 to 1, or up to 0.5 without momenta, and are NaN where nothing oscillates.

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
        signals = centroid_signals(as_view(source), species, convention, workers)
        found = {axis: spectrum.main_tune(one) for axis, one in signals.items()}
        return pandas.Series(found, name="tune")
    if "id" not in source.coords or "iteration" not in source.dims:  # type: ignore[union-attr]
        raise ArgumentError(
            "Tunes need a series, or the result of beam.tracks with its iterations: the particle "
            "axis of other datasets does not follow one particle."
        )
    data: Any = source if "id" in source.dims else source.expand_dims("id")  # type: ignore[union-attr]
    places = pandas.DataFrame({k: data[k].values for k in ("turn", "monitor") if k in data.coords})
    _require_every_turn("These tracks", places, data.sizes["iteration"], data.attrs.get("every", 1))
    table = {}
    for axis in "xy":
        if f"position_{axis}" not in data:
            continue
        positions = data[f"position_{axis}"].transpose("id", "iteration").values
        if f"momentum_{axis}" in data:
            momenta = data[f"momentum_{axis}"].transpose("id", "iteration").values
        else:
            momenta = [None] * data.sizes["id"]
        pairs = zip(positions, momenta, strict=True)
        table[axis] = [spectrum.main_tune(spectrum.signal(x, p)) for x, p in pairs]
    return pandas.DataFrame(table, index=pandas.Index(data["id"].values, name="id"))


def centroid_signals(
    view: View, species: str | None, convention: Convention | None, workers: int
) -> dict[str, np.ndarray]:
    table = summaries(view, species, convention=convention, workers=workers)
    if column(table, "x_mean") is None:
        table = moments(view, species, convention=convention, workers=workers)
    return signals_from(table, view)


def signals_from(table: pandas.DataFrame, view: View) -> dict[str, np.ndarray]:
    _require_every_turn(view.path, table, len(table), thinning(view))
    signals = {}
    for axis in "xy":
        position = column(table, f"{axis}_mean")
        momentum = column(table, f"p{axis}_mean")
        if position is not None:
            paired = None if momentum is None else momentum.to_numpy(float)
            signals[axis] = spectrum.signal(position.to_numpy(float), paired)
    return signals


def _require_every_turn(label: str, places: pandas.DataFrame, outputs: int, every: int) -> None:
    if "monitor" in places and places["monitor"].nunique() > 1:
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
        if len(gaps) > 1 or gaps[0] < 1:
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
            stacklevel=4,
        )
