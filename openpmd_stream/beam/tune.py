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
    """The fractional tunes "x" and "y", from 0 to 1; NaN where nothing oscillates.

    For a series they are those of the centroid, as a pandas Series. For the result of `tracks`
    they are each particle's, as a DataFrame by id.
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
    for axis in (axis for axis in "xy" if f"position_{axis}" in data):
        positions, momenta = (
            data[name].transpose("id", "iteration").values
            if name in data
            else [None] * data.sizes["id"]
            for name in (f"position_{axis}", f"momentum_{axis}")
        )
        pairs: Any = zip(positions, momenta, strict=True)
        table[axis] = [spectrum.main_tune(spectrum.signal(x, p)) for x, p in pairs]
    return pandas.DataFrame(table, index=pandas.Index(data["id"].values, name="id"))


def centroid_signals(
    series: View, species: str | None, convention: Convention | None, workers: int
) -> dict[str, np.ndarray]:
    table = summaries(series, species, convention=convention, workers=workers)
    if column(table, "x_mean") is None:
        table = moments(series, species, convention=convention, workers=workers)
    return signals_from(table, series)


def signals_from(table: pandas.DataFrame, series: View) -> dict[str, np.ndarray]:
    _require_every_turn(series.path, table, len(table), thinning(series))
    signals = {}
    for axis in "xy":
        position, momentum = (column(table, f"{name}_mean") for name in (axis, f"p{axis}"))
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
                f"{label}: the turns are not evenly spaced, so they have no spectrum. Select a "
                "stretch without gaps, or give the circumference to beam.monitors."
            )
        every = int(gaps[0])
    if every > 1:
        warnings.warn(
            f"{one_line(label)}: only one turn in every {every} is here, which aliases the "
            f"tunes: the result is the fraction of {every} times the tune. Use every turn.",
            stacklevel=4,
        )
