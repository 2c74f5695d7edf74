"""Fractional tunes from one monitor's turn-by-turn data."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas

from ..codes.base import RELATIVE, Convention
from ..core.view import View, as_view
from ..errors import ArgumentError, DamagedError, UnknownKeyError
from ..parallel import Progress, Workers
from ..problems import caller_level
from ..reduce.engine import run
from ..ring.finding import find_ring
from ..text import lower_case, one_line
from . import spectrum
from .accumulators import column
from .direction import axes_across
from .normal_modes import SAMPLED_TURNS, OneTurnMap, fit_map, plain_planes, sample_of
from .source import Beam, Source, choose_beam
from .statistics import moments
from .summary import summaries
from .tracking import Sampling, Tracks, are_among, ids_of, not_unique, require_ids, require_same_ids

if TYPE_CHECKING:
    import xarray

NO_CLEAR_LINE = (
    f"tunes: NaN where the motion has no clear line, or fewer than {spectrum.FEWEST_TURNS} turns."
)
# A centroid that follows its own map this closely needs no particles to tell its modes.
_LINEAR = 1e-3
# In bins of the spectrum. Two planes whose tunes are merely close differ by more.
_SAME_LINE = 0.2
# Anything nearer may be the shared line itself, broadened by losses.
_OTHER_LINE = 3.0
_MOST_SURVIVORS = 1 << 20
_ENERGIES = ("momentum_t", "pt", "delta", "gamma", "kinetic_energy")


def tunes(
    source: "Source | xarray.Dataset",
    species: str | None = None,
    *,
    convention: Convention | None = None,
    axis: str | None = None,
    workers: int = 1,
    allow_aliasing: bool = False,
) -> Any:
    """Find the fractional tunes of the beam's centroid, or of single particles.

    They are the tunes of the normal modes of the one-turn map, which is fitted to the motion. Each
    is named after the plane that has most of its mode. Where no map fits, they are those of the
    motion along each axis. The centroid is that of the particles that survive, if some are lost
    within at most 1,024 turns. This needs at least 8 successive turns of one monitor, and you get
    a warning if the turns are a guess.

    Parameters
    ----------
    source : Series, path or xarray.Dataset
        A series for the centroid's tunes, or the result of `tracks` for each particle's. Of the
        other parameters, tracks take only `axis` and `allow_aliasing`.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `moments`.
    workers : int, default 1
        How many local processes share the work, if the particles have to be read.
    allow_aliasing : bool, default False
        Accept one turn in every N. The tunes are then the fraction of N times the true ones.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        The tunes "x" and "y", or those of the two axes across the beam: a pandas Series for the
        centroid, or a DataFrame by id for tracks. They lie from 0 to 1, or up to 0.5 without
        momenta, and are NaN where there is no clear line, or a particle has fewer than 8 turns.

    Raises
    ------
    ValueError
        If the turns are too few or not successive, if several monitors share the series (choose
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
        view = as_view(source)
        planes, _, notes = centroid_of(view, species, convention, workers, axis, allow_aliasing)
        found = {name: spectrum.tunes_of(plane)[0] for name, plane in planes.items()}
        return _described(pandas.Series(found, name="tune"), notes)
    if "id" not in source.coords or "iteration" not in source.dims:  # type: ignore[union-attr]
        raise ArgumentError(
            "Tunes need a series, or the result of beam.tracks with its iterations: the particle "
            "axis of other datasets does not follow one particle."
        )
    data: Any = source if "id" in source.dims else source.expand_dims("id")  # type: ignore[union-attr]
    places = pandas.DataFrame({k: data[k].values for k in ("turn", "monitor") if k in data.coords})
    sampling = Sampling(
        **{name: data.attrs[name] for name in Sampling._fields if name in data.attrs}
    )
    outputs = data.sizes["iteration"]
    notes = require_every_turn("These tracks", places, outputs, sampling, allow_aliasing)
    warn_of_guess("These tracks", sampling)

    def values(*names: str) -> Any:
        arrays = (data[name].transpose("id", "iteration").values for name in names if name in data)
        return next(arrays, None)

    axis = lower_case(axis)
    if axis not in (None, "x", "y", "z"):
        raise ArgumentError(f"axis is 'x', 'y' or 'z', not {axis!r}.")
    along = axis or data.attrs.get("axis", "z")
    energy = values(*_ENERGIES, f"momentum_{along}", f"p{along}", f"u{along}")
    if energy is None and data.attrs.get("energy_in_series", True):
        warnings.warn(
            "These tracks have no energy, so where there is dispersion the synchrotron line can "
            "pass for a tune. Add 'delta' to their columns.",
            stacklevel=caller_level(),
        )
    across, absent = axes_across(along), np.broadcast_to(np.nan, (data.sizes["id"], outputs))
    arrays = [
        values(*names)
        for name in [*across, along]
        for names in [(f"position_{name}", name), (f"momentum_{name}", f"p{name}")]
    ]
    rows = [absent if one is None else one for one in [*arrays[:5], energy]]
    first, end = spans_of(rows)
    ids = data["id"].values
    earliest = np.flatnonzero(first == first.min(initial=outputs))
    some = earliest[sample_of(ids[earliest])]
    one_turn = fit_map(np.array([row[some, :SAMPLED_TURNS] for row in rows]))
    each = np.full((2, len(ids)), np.nan)
    for particles, turns in spectrum.groups(first, end):
        planes_of_some = planes_in(np.array([row[particles, turns] for row in rows]), one_turn)
        each[:, particles] = [spectrum.clear_lines(spectrum.signals(p)) for p in planes_of_some]
    table = {name: each[k] for k, name in enumerate(across) if arrays[2 * k] is not None}
    return _described(pandas.DataFrame(table, index=pandas.Index(ids, name="id")), notes)


def spans_of(tracks: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where each particle's first stretch of turns begins and ends."""
    return spectrum.spans(tracks[0] if np.isfinite(tracks[0]).any() else tracks[2])


def planes_in(tracks: np.ndarray, one_turn: OneTurnMap | None) -> list[spectrum.Plane]:
    return one_turn.planes(tracks) if one_turn else plain_planes(tracks)


def coordinates_along(along: str) -> list[str]:
    """The six, in the order of a one-turn map."""
    return [name for axis in [*axes_across(along), along] for name in (axis, f"p{axis}")]


def sampled_ids(view: View, beam: Beam) -> np.ndarray:
    """Those that the one-turn map is fitted to: some of the first output that has any."""
    for iteration in view:
        with suppress(DamagedError):  # the pass over the tracks reports it
            bunch = beam.particles_in(iteration)
            if bunch is not None:
                require_ids(bunch)
                found = [ids[sample_of(ids)] for ids in (ids_of(p, bunch) for p in bunch.pieces())]
                ids = np.unique(np.concatenate(found))
                return np.asarray(ids[sample_of(ids)])
    raise ArgumentError(f"{view.label} has no particles. Choose iterations that have some.")


def sampled_tracks(
    view: View, beam: Beam, along: str, team: Workers, progress: Progress | None = None
) -> np.ndarray:
    """What the one-turn map is fitted to, by coordinate, particle and turn."""
    numbers = view.readable_numbers()
    early = view.select(stop=numbers[SAMPLED_TURNS]) if len(numbers) > SAMPLED_TURNS else view
    require_same_ids(early)
    names, ids = coordinates_along(along), sampled_ids(view, beam)
    reducer = Tracks(beam, names, ids, None, len(early), allows_gaps=True)
    return run(early, reducer, team, progress)[0].finished(early)[0].transpose(1, 2, 0)


def _described(found: Any, notes: list[str]) -> Any:
    if found.isna().to_numpy().any():
        notes = [*notes, NO_CLEAR_LINE]
    found.attrs.update(units=dict.fromkeys(found.keys(), "1"), notes=notes)
    return found


class Centroid(NamedTuple):
    planes: dict[str, spectrum.Plane]
    # How far its tunes may be off. It is 0 if nothing blurs their lines.
    resolution: float
    notes: list[str]


def centroid_of(
    view: View,
    species: str | None,
    convention: Convention | None,
    workers: int,
    axis: str | None,
    allow_aliasing: bool,
) -> Centroid:
    table = summaries(view, species, convention=convention, workers=workers, axis=axis)
    if column(table, "x_mean") is None:
        table = moments(view, species, convention=convention, workers=workers, axis=axis)
    sampling = Sampling.of(view, find_ring(view))
    notes = require_every_turn(view.path, table, len(table), sampling, allow_aliasing)
    warn_of_guess(view.path, sampling)
    has_jumps = _centroid_jumps(table)
    is_of_survivors = False
    if has_jumps and len(table) <= SAMPLED_TURNS:
        with suppress(ArgumentError, UnknownKeyError):
            table, is_of_survivors = _moments_of_survivors(table, view, workers), True

    def needs_map(planes: list[spectrum.Plane]) -> bool:
        return is_of_survivors or _have_one_line(planes) or _is_near_half_integer(planes)

    planes, has_map = _centroid_modes(table, view, workers, needs_map)
    resolution = _resolution(planes, has_map, has_jumps and not is_of_survivors)
    if is_of_survivors:
        notes.append("tunes: those of the centroid of the particles that are in every output.")
    if resolution:
        cause = "jumps where particles are lost" if has_jumps else "is near a half-integer"
        notes.append(f"tunes: their resolution is about {resolution:.1g}, as the centroid {cause}.")
    return Centroid(planes, resolution, notes)


def centroid_in(table: pandas.DataFrame, view: View) -> Centroid:
    """As far as a table of one monitor's moments tells it, without a pass over all particles."""
    notes = require_every_turn(
        view.path, table, len(table), Sampling.of(view, find_ring(view)), False
    )
    planes, has_map = _centroid_modes(table, view, 1, _have_one_line)
    return Centroid(planes, _resolution(planes, has_map, _centroid_jumps(table)), notes)


def _resolution(planes: dict[str, spectrum.Plane], has_map: bool, has_jumps: bool) -> float:
    both = list(planes.values())
    if not both:
        return 0
    turns: int = both[0].position.shape[1]
    if (has_jumps or not has_map) and _is_near_half_integer(both):
        return 2 / turns  # the line may be the one at 1 - q
    return 0.5 / turns if has_jumps else 0


def _beam_in(table: pandas.DataFrame, view: View) -> Beam:
    along = table.attrs["axis"] or "z"
    how = (RELATIVE, None) if along == "t" else ("standard", along)
    return choose_beam(view, table.attrs["species"], *how)[0]


def _centroid_modes(
    table: pandas.DataFrame,
    view: View,
    workers: int,
    needs_map: Callable[[list[spectrum.Plane]], bool],
) -> tuple[dict[str, spectrum.Plane], bool]:
    """And whether a map gave them. `needs_map` says if that is worth reading the particles."""
    along = table.attrs["axis"] or "z"
    means = [column(table, f"{name}_mean") for name in coordinates_along(along)]
    absent = np.full(len(table), np.nan)
    track = np.array([absent if one is None else one for one in means], float)[:, None]
    (first,), (end,) = spans_of(track)
    if end > first:
        track = track[:, :, first:end]
    planes, own = plain_planes(track), fit_map(track)
    # Over a few turns, some map fits nearly any motion.
    is_linear = own and own.residual < _LINEAR
    one_turn = own if is_linear else None
    if (not is_linear or track.shape[2] < 2 * spectrum.FEWEST_TURNS) and needs_map(planes):
        # Losses and decoherence bend the centroid's motion, but not that of the particles.
        with suppress(ArgumentError, UnknownKeyError):
            outputs, beam = view.select(indices=table.index), _beam_in(table, view)
            one_turn = fit_map(sampled_tracks(outputs, beam, along, Workers(workers))) or one_turn
    if not one_turn and _have_one_line(planes):
        one_turn = own if own and own.is_coupled else None
        planes = _with_weaker_mode(planes)
    planes = one_turn.planes(track) if one_turn else planes
    across = enumerate(axes_across(along))
    return {name: planes[k] for k, name in across if means[2 * k] is not None}, bool(one_turn)


def _centroid_jumps(table: pandas.DataFrame) -> bool:
    """Whether particles leave or join the beam, other than all at once."""
    amounts = (table[name][table[name] > 0] for name in ("count", "survival") if name in table)
    return any(len(one) and np.ptp(one) > 1e-9 for one in amounts)


def _moments_of_survivors(table: pandas.DataFrame, view: View, workers: int) -> pandas.DataFrame:
    outputs, beam = view.select(indices=table.index), _beam_in(table, view)
    stays = partial(_has_id_among, _survivors(outputs, beam))
    return moments(
        outputs, beam.name, where=stays, convention=beam.convention, axis=beam.axis, workers=workers
    )


def _survivors(outputs: View, beam: Beam) -> np.ndarray:
    """The ascending ids of those that live in every output with any, or a large sample of them."""
    require_same_ids(outputs)
    kept: np.ndarray | None = None
    for iteration in outputs:
        bunch = beam.particles_in(iteration)
        if bunch is None:
            continue
        require_ids(bunch)
        found: list[np.ndarray] = []
        for piece in bunch.pieces():
            if len(ids := ids_of(piece, bunch)[piece.live_rows()]):
                found.append(ids if kept is None else ids[are_among(ids, kept)])
            if sum(map(len, found)) > 2 * _MOST_SURVIVORS:
                ids = np.concatenate(found)
                found = [ids[sample_of(ids, _MOST_SURVIVORS)]]
        if found:
            ids, counts = np.unique(np.concatenate(found), return_counts=True)
            if (counts > 1).any():
                raise not_unique(bunch, ids[counts > 1][0])
            kept = np.sort(ids[sample_of(ids, _MOST_SURVIVORS)])
    if kept is None or not len(kept):
        raise ArgumentError(f"{outputs.label} has no particle that is in every output.")
    return kept


def _has_id_among(ascending: np.ndarray, particles: Mapping[str, np.ndarray]) -> np.ndarray:
    return are_among(particles["id"].astype(ascending.dtype, copy=False), ascending)


def _have_one_line(planes: list[spectrum.Plane]) -> bool:
    """Whether both show the same one, as where coupling lets one mode outweigh the other."""
    (one,), (other,) = map(spectrum.tunes_of, planes)
    width = 1 / max(planes[0].position.shape[1], 1)
    # A mode may turn the other way in the other plane. Near a half-integer all lines look so.
    is_mirrored = abs(1 - one - other) < width < abs(one - 0.5)
    return bool(abs(one - other) < width or is_mirrored)


def _is_near_half_integer(planes: list[spectrum.Plane]) -> bool:
    """So near that the lines at q and 1 - q merge, which only a map keeps apart."""
    turns = planes[0].position.shape[1]
    return any(abs(spectrum.tunes_of(plane)[0] - 0.5) * turns < 2 for plane in planes)


def _with_weaker_mode(planes: list[spectrum.Plane]) -> list[spectrum.Plane]:
    """If one line is in both planes, the weaker plane's own is in what the other leaves of it."""
    motion = [np.vstack([plane.position, plane.momentum]).T for plane in planes]  # type: ignore[list-item]
    if not np.isfinite(motion).all():
        return planes
    motion = [one - one.mean(axis=0) for one in motion]
    weak, strong = np.argsort([np.linalg.det(one.T @ one) for one in motion])
    left = motion[weak] - motion[strong] @ np.linalg.lstsq(motion[strong], motion[weak], None)[0]
    cleaned = planes[weak]._replace(position=left[None, :, 0], momentum=left[None, :, 1])
    shared, seen, own = (spectrum.tunes_of(p)[0] for p in (planes[strong], planes[weak], cleaned))

    def bins_from_shared(tune: float) -> float:
        return float(min(abs(tune - shared), abs(1 - tune - shared)) * len(left))

    is_there = left[:, 0].std() > _LINEAR * motion[weak][:, 0].std()
    if is_there and bins_from_shared(seen) < _SAME_LINE and bins_from_shared(own) > _OTHER_LINE:
        return [cleaned if k == weak else plane for k, plane in enumerate(planes)]
    return planes


def warn_of_guess(label: str, sampling: Sampling) -> None:
    if sampling.turns_guessed:
        warnings.warn(
            f"{one_line(label)}: the tunes rest on a guess: {sampling.turns_guessed}",
            stacklevel=caller_level(),
        )


def require_every_turn(
    label: str, places: pandas.DataFrame, outputs: int, sampling: Sampling, allow_aliasing: bool
) -> list[str]:
    """Raise unless the outputs are successive turns of one monitor. Return the notes on them."""
    if sampling.turns_unknown:
        raise ArgumentError(f"{label} has no turns, and so no tunes: {sampling.turns_unknown}")
    if "monitor" in places and places["monitor"].nunique() > 1:
        if places["turn"].nunique() == 1:
            raise ArgumentError(
                f"{label}: these iterations are of one pass, and a tune needs many turns. If the "
                "lattice repeats within it, give that length as the circumference (beam.monitors, "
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
    every = sampling.every
    if "turn" in places:
        gaps = np.unique(np.diff(places["turn"].to_numpy()))
        if len(gaps) > 1 or not gaps[0] >= 1:
            raise ArgumentError(
                f"{label}: the turns are not evenly spaced, so they have no spectrum. Unreadable "
                "iterations leave such gaps too. Select a stretch without gaps, or give the "
                "circumference to beam.monitors."
            )
        every = int(gaps[0])
    notes = [f"turn: {sampling.turns_guessed}"] if sampling.turns_guessed else []
    if every == 1:
        return notes
    aliased = f"only one turn in every {every} is here, which gives the fraction of {every} times"
    if not allow_aliasing:
        raise ArgumentError(
            f"{label}: {aliased} the tune, and not the tune. Use every turn, or accept that with "
            "allow_aliasing=True in Python."
        )
    return [*notes, f"tunes: {aliased} the tune."]
