"""Each particle's tunes, their diffusion and its fate, for a beam of any size."""

from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas

from ..codes.base import Convention
from ..core.view import View, as_view
from ..errors import ArgumentError, DamagedError, TooLargeError
from ..parallel import Progress, Workers, ordered_map
from ..parallel.workers import part_of
from ..reduce.engine import run
from ..ring.finding import find_ring
from ..sizes import format_size, parse_size
from ..standard.bookkeeping import why_losses_are_unknown
from . import spectrum
from .direction import direction_in
from .filters import Filter, Selected, Where, checked_filter
from .linear_optics import NO_MAP, NO_MOMENTUM, as_angles, betas_of, reference_momentum, turns_in
from .normal_modes import OneTurnMap, fit_map
from .source import Beam, Source, choose_beam
from .track_store import TrackStore
from .tracking import (
    AllIds,
    Ids,
    Sampling,
    Tracks,
    are_among,
    as_ids,
    ids_of,
    matches,
    require_found,
    require_ids,
    require_same_ids,
)
from .tune import (
    NO_CLEAR_LINE,
    coordinates_along,
    planes_in,
    require_every_turn,
    sampled_ids,
    spans_of,
    warn_of_guess,
)

# About what a row of the result takes while it is put together.
_ROW_BYTES = 256
# Particles whose tracks are turned round at once, for the analysis.
_VALUES_AT_ONCE = 1 << 18
# So many turns at once stay in the processor's cache meanwhile.
_TURNS_AT_ONCE = 128
_LEAST_DIFFUSION = 1e-16


def footprint(
    series: Source,
    *,
    ids: Iterable[int] | None = None,
    where: Where = None,
    species: str | None = None,
    convention: Convention | None = None,
    axis: str | None = None,
    allow_aliasing: bool = False,
    max_memory: int | str = "500 MB",
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> pandas.DataFrame:
    """Find each particle's tunes, how they wander, and when it was lost.

    This is what a frequency map and a dynamic aperture are drawn from. It needs at least 8
    successive turns of one monitor. It lists the ids, and then reads the coordinates once. Tracks
    that exceed `max_memory`, at 48 bytes for each particle and turn, wait in a temporary file.
    Point TMPDIR at a disk for that.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    ids : iterable of int, optional
        Only the particles with these values of the `id` record.
    where : str or callable, optional
        Only the particles that pass this filter where they first appear. It is written as for
        `moments`.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `moments`.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `moments`.
    allow_aliasing : bool, default False
        Accept one turn in every N. The tunes are then the fraction of N times the true ones.
    max_memory : int or str, default "500 MB"
        For the tracks, in bytes or as text.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting the iterations three times: for the ids, the
        coordinates and the analysis.

    Returns
    -------
    pandas.DataFrame
        By id: the tunes `qx` and `qy`, as in `tunes`; `diffusion`, the decimal logarithm of how far
        they move from the first half of the particle's turns to the second; the number of `turns`
        used; and `lost_turn`, the first in which it is gone, or NaN. Where it first appears it has
        `x0`, `px0`, `y0`, `py0`, `pt0` or `pz0`, `delta0`, and the actions `jx` and `jy` in the
        normal modes of `optics`. A beam along y has z in place of y, and `py0`. A copy that was
        filtered by anything but the id has no `lost_turn`.

    Raises
    ------
    KeyError
        If the species or its `id` record is missing, or one of the `ids` occurs in no iteration.
    ValueError
        If the turns are too few or not successive, several monitors share the series (choose one
        with `monitors`), the ids are not unique, or no particle passes `where`.
    MemoryError
        If `max_memory` does not hold one particle's track, or is far below the result's size.
    OSError
        If the temporary folder has no room for the tracks.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> each = beam.footprint("sample_data/ring_bp5_group/monitor.bp")
    >>> len(each), int(each["lost_turn"].count()), round(float(each["qy"].median()), 2)
    (200, 24, 0.48)
    """
    view, team, budget = as_view(series), Workers(workers, executor), parse_size(max_memory)
    beam, sample = choose_beam(view, species, convention, axis)
    require_ids(sample)
    chosen, room = checked_filter(where), _SizeLimit(view.path, budget)
    among = None if ids is None else np.sort(as_ids(ids, view, sample, room))
    along = direction_in(view, beam)
    names, outputs = coordinates_along(along), len(view)
    batch = budget // (8 * len(names) * outputs)
    if not batch:
        raise TooLargeError(f"{view.path}: {format_size(budget)} holds no track. Raise max_memory.")
    # Before the long work, and not after it.
    require_same_ids(view)
    sampling, places = turns_in(view, beam)
    notes = require_every_turn(view.path, places, len(places), sampling, allow_aliasing)
    warn_of_guess(view.path, sampling)
    finder = AllIds(beam, room, among)
    found = run(view, finder, team, part_of(progress, 0, 3))
    if among is not None:
        require_found(view, among[~are_among(among, found.ids)])
    sampled = sampled_ids(view, beam)
    followed, deltas = _at_start(view, beam, found, chosen)
    # The map is that of the whole beam, so that no result depends on which particles are chosen.
    sampled = sampled.astype(followed.dtype)
    wanted = np.concatenate([followed, sampled[~are_among(sampled, followed)]])
    order = wanted.argsort()
    columns = order[wanted.searchsorted(sampled, sorter=order)]
    parts, report, particles, told = [], part_of(progress, 2, 3), 0, 0
    with closing(TrackStore(view.path, outputs, len(followed), batch, columns)) as store:
        reducer = Tracks(beam, names, wanted, find_ring(view), outputs, store)
        run(view, reducer, team, part_of(progress, 1, 3))
        of_sample, read = store.finished(view)
        if len(read) < len(places):  # damage has shown only now
            places = pandas.DataFrame(read.values())
            require_every_turn(view.path, places, len(places), sampling, allow_aliasing)
        fitted = of_sample.transpose(1, 2, 0)
        momentum = reference_momentum(fitted, beam)
        one_turn, turns = fit_map(as_angles(fitted, momentum)), _turns_of(places, sampling)
        analyse = partial(_analyse, names=names, turns=turns, one_turn=one_turn, momentum=momentum)
        tracks = store.tracks(max(1, _VALUES_AT_ONCE // len(read)))
        analysed = ordered_map(analyse, tracks if team.inline else map(np.copy, tracks), team)
        with closing(analysed):
            for part in analysed:
                parts.append(part)
                particles += len(part["turns"])
                if report and (done := outputs * particles // len(followed)) > told:
                    report(told := done, outputs)
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    table = pandas.DataFrame(joined, pandas.Index(followed, name="id"))
    table.insert(len(table.columns) - 2, "delta0", deltas)
    axes, starts = names[:4:2], [*names[:4], names[5], "delta"]
    actions = [f"j{name}" for name in axes]
    notes += [f"{name}0: {why}." for name in starts if (why := sample.why_undefined(name))]
    if one_turn is not None and (beam.is_relative or momentum is not None):
        table.attrs["beta"] = dict(zip(axes, betas_of(one_turn), strict=True))
    else:
        table[actions] = np.nan
        notes.append(f"{', '.join(actions)}: {NO_MAP if one_turn is None else NO_MOMENTUM}.")
    if why := why_losses_are_unknown(sample.reader.species.attrs):
        del table["lost_turn"]  # NaN would say that the particle survived
        notes.append(f"lost_turn: {why}.")
    notes += [NO_CLEAR_LINE] if table[[f"q{name}" for name in axes]].isna().any(axis=None) else []
    units = dict.fromkeys(table, "1") | {f"{name}0": sample.unit(name) for name in starts}
    units |= dict.fromkeys(actions, f"{sample.unit(names[0])} rad")
    table.attrs.update(units=units, notes=notes, convention=beam.convention, species=beam.name)
    return table


def _at_start(view: View, beam: Beam, found: Ids, where: Filter) -> tuple[np.ndarray, np.ndarray]:
    """The ids that pass the filter where they first appear, and their delta there."""
    ids = found.ids
    deltas, is_new = np.full(len(ids), np.nan), np.ones(len(ids), bool)
    is_kept = np.full(len(ids), where is None)
    for number in found.arrivals:
        bunch = beam.bunch(view[number][beam.path])
        try:
            for piece, rows in () if where is None else Selected(bunch, where, beam.axis):
                passing = ids_of(piece, bunch)[rows].astype(ids.dtype)
                places = ids.searchsorted(passing[are_among(passing, ids)])
                is_kept[places] |= is_new[places]
            for piece, rows, places in matches(bunch, ids):
                deltas[places[is_new[places]]] = piece["delta"][rows[is_new[places]]]
                is_new[places] = False
        except DamagedError as error:
            view.log.skip(number, error)
    if not is_kept.any():
        raise ArgumentError(f"No particle of {view.label} passes the filter. Loosen it.")
    return ids[is_kept], deltas[is_kept]


class _SizeLimit:
    """The result, and the list of ids, may take a few times what the tracks do."""

    def __init__(self, path: str, budget: int) -> None:
        self._path, self._most = path, max(4 * budget, 2 << 30) // _ROW_BYTES

    def __call__(self, particles: int) -> None:
        if particles > self._most:
            raise TooLargeError(
                f"{self._path}: a footprint of {particles} particles takes "
                f"{format_size(particles * _ROW_BYTES)}. Raise max_memory to a quarter of that."
            )


def _turns_of(places: pandas.DataFrame, sampling: Sampling) -> np.ndarray:
    if "turn" in places:
        return np.asarray(places["turn"])
    return sampling.every * np.arange(len(places))


def _analyse(
    values: np.ndarray,
    names: list[str],
    turns: np.ndarray,
    one_turn: OneTurnMap | None,
    momentum: float | None,
) -> dict[str, np.ndarray]:
    """The columns for some particles. `values` are by turn, quantity and particle."""
    tracks = np.empty((*values.shape[1:], len(values)))
    for turn in range(0, len(values), _TURNS_AT_ONCE):
        some = slice(turn, turn + _TURNS_AT_ONCE)
        tracks[:, :, some] = values[some].transpose(1, 2, 0)
    first, end = spans_of(tracks)
    starts = tracks[:, np.arange(len(first)), first]
    tracks = as_angles(tracks, momentum)
    actions = np.full((2, len(first)), np.nan)
    if one_turn is not None:
        amplitudes = one_turn.amplitudes(as_angles(starts[:, :, None], momentum))
        actions = np.abs(amplitudes[:2, :, 0]) ** 2 / 2
        # A plane without a mode has no action if the particle rests in it, and else no known one.
        actions[
            np.isnan(one_turn.tunes[:2])[:, None] & ((starts[:4:2] != 0) | (starts[1:4:2] != 0))
        ] = np.nan
    tunes, shifts = np.full((2, 2, len(first)), np.nan)
    for rows, span in spectrum.groups(first, end):
        half = (span.stop - span.start) // 2
        for k, plane in enumerate(planes_in(tracks[:, rows, span], one_turn)):
            windowed = spectrum.signals(plane)
            tunes[k, rows] = spectrum.clear_lines(windowed)
            if plane.is_mode and plane.momentum is not None:
                actions[k, rows] = (plane.position[:, 0] ** 2 + plane.momentum[:, 0] ** 2) / 2
            if half >= spectrum.FEWEST_TURNS:
                early, late = (
                    spectrum.lines(spectrum.part_of_signals(windowed, turns))
                    for turns in (slice(half), slice(-half, None))
                )
                shifts[k, rows] = (late - early + 0.5) % 1 - 0.5
    shifts[np.isnan(tunes)] = np.nan
    distance = np.maximum(np.sqrt(np.nansum(shifts**2, axis=0)), _LEAST_DIFFUSION)
    columns = {
        f"q{names[0]}": tunes[0],
        f"q{names[2]}": tunes[1],
        "diffusion": np.where(np.isnan(shifts).all(axis=0), np.nan, np.log10(distance)),
        "turns": end - first,
        "lost_turn": np.append(turns, np.nan)[end],
    }
    columns |= {f"{names[row]}0": starts[row] for row in (0, 1, 2, 3, 5)}
    return columns | {f"j{names[0]}": actions[0], f"j{names[2]}": actions[1]}
