"""Each particle's tunes, their diffusion and its fate, for a beam of any size."""

from typing import Any

import numpy as np
import pandas

from ..codes.base import Convention
from ..core.view import View, as_view
from ..errors import ArgumentError, TooLargeError
from ..parallel import Progress, Workers
from ..parallel.workers import part_of
from ..reduce.engine import run
from ..ring.finding import find_ring
from ..ring.turns import note_on_turns
from ..sizes import format_size, parse_size
from ..standard.bookkeeping import note_on_vanishing
from . import spectrum
from .direction import axes_across, direction_in
from .source import Source, choose_beam
from .tracking import AllIds, Tracks, require_ids, thinning
from .tune import NO_CLEAR_LINE, require_every_turn

# About what a row of the result takes while it is put together.
_ROW_BYTES = 256
# Particles whose tracks are turned round at once, for the analysis.
_VALUES_AT_ONCE = 1 << 19
_LEAST_DIFFUSION = 1e-16


def footprint(
    series: Source,
    *,
    species: str | None = None,
    convention: Convention | None = None,
    axis: str | None = None,
    max_memory: int | str = "500 MB",
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> pandas.DataFrame:
    """Find each particle's tunes, how they wander, and when it was lost.

    This is what a frequency map and a dynamic aperture are drawn from. It needs at least 8 evenly
    spaced turns of one monitor. The ids are taken in batches that fit into `max_memory`, and each
    batch reads the series once.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    species : str, optional
        The name of the species. Needed only if there are several.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `moments`.
    axis : {"x", "y", "z"}, optional
        The direction of travel, as in `moments`.
    max_memory : int or str, default "500 MB"
        For the tracks of one batch, in bytes or as text. More makes for fewer passes.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting the iterations of all passes.

    Returns
    -------
    pandas.DataFrame
        By id: the tunes `qx` and `qy`, as in `tunes`; `diffusion`, the decimal logarithm of how far
        they move from the first half of the particle's turns to the second; the number of `turns`
        used; `lost_turn`, the first in which it is gone, or NaN; and `x0`, `px0`, `y0`, `py0` and
        `pt0` or `pz0`, where it first appears. A beam along y has z in place of y, and `py0`.

    Raises
    ------
    KeyError
        If the species or its `id` record is missing.
    ValueError
        If the turns are too few or unevenly spaced, several monitors share the series (choose one
        with `monitors`), or the ids are not unique.
    MemoryError
        If `max_memory` does not hold one particle's track, or is far below the result's size.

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
    along = direction_in(view, beam)
    one, other = list(axes_across(along))
    names = [one, f"p{one}", other, f"p{other}", f"p{along}"]
    ring, outputs = find_ring(view), len(view)
    batch = budget // (8 * len(names) * outputs)
    if not batch:
        raise TooLargeError(f"{view.path}: {format_size(budget)} holds no track. Raise max_memory.")
    # Before the long work, and not after it.
    _, places = run(view, Tracks(beam, [], np.empty(0, np.uint64), ring, outputs))[0].finished(view)
    turns = _turns_of(view, pandas.DataFrame(places.values()))
    passes = 1 + max(1, -(-sample.reader.count // batch))
    ids = run(view, AllIds(beam, _SizeLimit(view.path, budget)), team, part_of(progress, 0, passes))
    if not len(ids):
        raise ArgumentError(f"{view.label} has no particles. Choose iterations that have some.")
    batches = np.array_split(ids, -(-len(ids) // batch))
    parts = []
    for position, wanted in enumerate(batches, 1):
        reducer = Tracks(beam, names, wanted, ring, outputs)
        its_progress = part_of(progress, position, 1 + len(batches))
        values, read = run(view, reducer, team, its_progress)[0].finished(view)
        if len(read) < len(places):  # damage has shown only now
            turns = _turns_of(view, pandas.DataFrame(read.values()))
        step = max(1, _VALUES_AT_ONCE // len(read))
        for first in range(0, len(wanted), step):
            parts.append(_analyse(values[:, :, first : first + step], names, turns))
        del values  # before the next batch takes its room
    table = pandas.concat(parts).set_axis(pandas.Index(ids, name="id"))
    units = dict.fromkeys(table, "1") | {f"{name}0": sample.unit(name) for name in names}
    notes = [f"{name}0: {why}." for name in names if (why := sample.why_undefined(name))]
    notes += note_on_turns(ring, False) if ring else ["turns: each output is taken for a turn."]
    notes += note_on_vanishing(sample.reader.species.attrs)
    notes += [NO_CLEAR_LINE] if table[[f"q{one}", f"q{other}"]].isna().to_numpy().any() else []
    table.attrs.update(units=units, notes=notes, convention=beam.convention, species=beam.name)
    return table


class _SizeLimit:
    """The result, and the list of ids, may take a few times what a batch does."""

    def __init__(self, path: str, budget: int) -> None:
        self._path, self._most = path, max(4 * budget, 2 << 30) // _ROW_BYTES

    def __call__(self, particles: int) -> None:
        if particles > self._most:
            raise TooLargeError(
                f"{self._path}: a footprint of {particles} particles takes "
                f"{format_size(particles * _ROW_BYTES)}. Raise max_memory to a quarter of that."
            )


def _turns_of(view: View, places: pandas.DataFrame) -> np.ndarray:
    every = thinning(view)
    require_every_turn(view.path, places, len(places), every)
    return places["turn"].to_numpy() if "turn" in places else every * np.arange(len(places))


def _analyse(values: np.ndarray, names: list[str], turns: np.ndarray) -> pandas.DataFrame:
    """`values` are by turn, quantity and particle."""
    x, px, y, py, energy = tracks = np.ascontiguousarray(values.transpose(1, 2, 0))
    first, end = spectrum.spans(x if np.isfinite(x).any() else y)
    planes = spectrum.Plane(x, px, energy), spectrum.Plane(y, py, energy)
    tunes, shifts = np.full((2, 2, len(x)), np.nan)
    for rows, span in spectrum.groups(first, end):
        half = (span.stop - span.start) // 2
        halves = slice(span.start, span.start + half), slice(span.stop - half, span.stop)
        for k, plane in enumerate(planes):
            tunes[k, rows] = spectrum.clear_lines(spectrum.signals(plane.part(rows, span)))
            if half >= spectrum.FEWEST_TURNS:
                early, late = (
                    spectrum.lines(spectrum.signals(plane.part(rows, h))) for h in halves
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
    starts = tracks[:, np.arange(len(x)), first]
    return pandas.DataFrame(columns | {f"{n}0": one for n, one in zip(names, starts, strict=True)})
