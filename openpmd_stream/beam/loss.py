"""Where the beam was lost, from ImpactX's particles_lost series, or in which turn, from the ids."""

import bisect
import functools
import itertools
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas

from ..codes.base import RELATIVE
from ..codes.impactx import LOST, is_named_lost, place_record
from ..core.component import label_of
from ..core.description import sample_species
from ..core.groups import Iteration, Species
from ..core.view import View, as_view, given_view, open_view, path_of
from ..errors import UNREADABLE, ArgumentError, NotFoundError, PositionError
from ..index.base import JoinedPath
from ..index.candidates import series_in
from ..index.locate import folder_of_outputs, is_run_folder, resolve
from ..parallel import Progress, Workers
from ..parallel.workers import part_of
from ..problems import ProblemLog, caller_level
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.selecting import split_by_monitor
from ..ring.turns import Ring, note_on_turns, passage, turn_columns
from ..sources.paths import parent
from ..standard.bookkeeping import earlier_filters, why_losses_are_unknown
from .accumulators import units_of
from .bunch import ELEMENTARY_CHARGE, Bunch, StoredSpecies, has_only_summaries, lack_of_particles
from .normal_modes import MIXER
from .source import (
    Beam,
    Source,
    charge_of_reference,
    choose_beam,
    choose_species,
    lost_beside,
    monitors_in,
)
from .tracking import are_among, ids_of, not_unique, require_ids, require_same_ids

# A larger beam is taken in several passes, each with a share of the ids.
_IDS_IN_A_PASS = 2_000_000

_DECIMALS = 6  # places less than a micrometre apart are one
_BY_TURN = "by='turn' (--kind losses-by-turn) needs none."


def losses_by_turn(
    view: View,
    circumference: float | None,
    species: str | None,
    workers: Workers,
    progress: Progress | None,
) -> pandas.DataFrame:
    beam, sample = choose_beam(view, species, None)
    ring = find_ring(view, circumference)
    if ring is None:
        raise ArgumentError(
            f"{view.path} does not tell its turns. Give the path of a ring's monitor, or "
            "the circumference."
        )
    _require_unfiltered(view, sample.reader.species)
    view = _whole_turns(view, ring)
    outputs, has_gaps = _with_predecessors(view)
    if earlier_filters(sample.reader.species.attrs):
        require_same_ids(outputs)  # a share that goes by ids is then of other particles
    new_ids = view.index.new_ids()
    passes = max(1, -(-sample.reader.count // _IDS_IN_A_PASS))
    parts = [
        run(
            outputs,
            _Vanished(beam, ring, share, passes, new_ids),
            workers,
            part_of(progress, share, passes),
        )
        for share in range(passes)
    ]
    rows = pandas.concat(parts)
    rows = rows[rows.pop("iteration").isin(view.numbers)]
    table = rows.groupby("turn").sum(min_count=1)
    notes = note_on_turns(ring, False)
    if not has_gaps and (np.diff(table.index) > 1).any():
        notes.append("turn: not all are stored, so a row has the losses since the row before it.")
    if table["count"].isna().any():
        notes.append("count: the monitor stores no particles, so only the lost charge is known.")
    else:
        table = table.astype({"count": np.int64})
    if table["charge_C"].isna().any():
        notes.append("charge_C: the species does not say its charge.")
    table.attrs["has_gaps"] = has_gaps
    table.attrs.update(
        units=units_of(sample, table.columns), notes=notes, circumference=ring.circumference
    )
    return table


def _require_unfiltered(view: View, species: Species) -> None:
    if why := why_losses_are_unknown(species.attrs):
        raise ArgumentError(f"{view.path} does not tell its losses: {why}. Use the whole run.")


def _of_its_monitors(view: View) -> list[int]:
    """All outputs of the monitors that have any in the view."""
    selected = set(view.numbers)
    monitors = (one.numbers for one in split_by_monitor(view.whole()))
    return sorted(itertools.chain(*(one for one in monitors if not selected.isdisjoint(one))))


def _whole_turns(view: View, ring: Ring) -> View:
    """With all that its monitors wrote in its turns, since a row stands for a whole turn."""
    if not view.selections:
        return view
    whole, known, chosen = view.whole(), _of_its_monitors(view), set(view.numbers)

    @functools.cache
    def turn_of(number: int) -> int | None:
        with suppress(*UNREADABLE):  # the pass over the ids reports it
            return turn_columns(ring, passage(whole[number])).get("turn")
        return None

    for order in known, known[::-1]:
        for one, other in itertools.pairwise(order):
            if one in chosen and other not in chosen and turn_of(other) == turn_of(one) is not None:
                chosen.add(other)
    return whole.select(indices=chosen)


def _with_predecessors(view: View) -> tuple[View, bool]:
    """And whether the selection has gaps. A turn's losses show against the output before it."""
    if not view.selections:
        return view, False
    known = _of_its_monitors(view)
    before = {known[at - 1] for n in view.numbers if (at := bisect.bisect_left(known, n))}
    has_gaps = any(number > view.numbers[0] for number in before.difference(view.numbers))
    return view.whole().select(indices=before.union(view.numbers)), has_gaps


class _Present(NamedTuple):
    """In one output: the ids, ascending, and the charge of each. Or only the stored total."""

    turn: int | None
    ids: np.ndarray
    charges: np.ndarray
    total: float | None = None
    # Of the species, if it has only summaries.
    label: str = ""


@dataclass
class _LossesByTurn:
    before: _Present | None = None
    rows: list[tuple[int, int, float, float]] = field(default_factory=list)


@dataclass
class _Vanished(Reducer[_Present, _LossesByTurn, pandas.DataFrame]):
    beam: Beam
    ring: Ring
    share: int
    shares: int
    # The restarts from which on an id may mean another particle.
    new_ids: tuple[int, ...]

    def start(self) -> _LossesByTurn:
        return _LossesByTurn()

    def measure(self, iteration: Iteration) -> _Present:
        turn = turn_columns(self.ring, passage(iteration)).get("turn")
        bunch = self.beam.bunch_in(iteration)
        if bunch is None or not bunch.reader.count:
            nothing = _Present(turn, np.empty(0, np.uint64), np.empty(0))
            if bunch is None or not has_only_summaries(species := bunch.reader.species):
                return nothing
            total = bunch.reader.reference("charge_C")
            return nothing._replace(total=total, label=label_of(species))
        require_ids(bunch)
        found = []
        for piece in bunch.pieces():
            ids = ids_of(piece, bunch).astype(np.uint64)
            rows = (ids * MIXER >> np.uint64(32)) % np.uint64(self.shares) == self.share
            rows &= piece.alive()
            found.append((ids[rows], (piece["w"] * piece.charge())[rows]))
        ids, charges = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(ids)
        ids = ids[order]
        repeats = ids[1:][ids[1:] == ids[:-1]]
        if len(repeats):
            raise not_unique(bunch, repeats[0])
        return _Present(turn, ids, charges[order])

    def merge(self, state: _LossesByTurn, number: int, part: _Present) -> _LossesByTurn:
        if part.turn is None:
            return state
        before = state.before or part
        if before.total is not None and part.total is not None:
            state.rows.append((number, part.turn, np.nan, before.total - part.total))
        elif label := before.label or part.label:  # ids cannot be compared with a total
            raise lack_of_particles(label)
        elif state.rows and any(state.rows[-1][0] < one <= number for one in self.new_ids):
            charge = float(before.charges.sum() - part.charges.sum())
            state.rows.append((number, part.turn, len(before.ids) - len(part.ids), charge))
        else:
            is_gone = ~are_among(before.ids, part.ids)
            charge = float(before.charges[is_gone].sum())
            state.rows.append((number, part.turn, int(is_gone.sum()), charge))
        state.before = part
        return state

    def finish(self, state: _LossesByTurn) -> pandas.DataFrame:
        return pandas.DataFrame(state.rows, columns=["iteration", "turn", "count", "charge_C"])


def losses(
    path: Source,
    circumference: float | None = None,
    *,
    by: Literal["s", "turn"] = "s",
    species: str | None = None,
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> pandas.DataFrame:
    """Tabulate where the beam was lost, or in which turns.

    The places come from ImpactX's particles_lost series. That holds neither the particles' charge
    nor the circumference, so a monitor beside it supplies them. Without one, particles are taken
    to be singly charged, and you get a warning.

    The turns come from the ids in a monitor alone, so a running or killed job has them too. A
    selection gives the rows of its turns. A monitor that stores only summaries gives the charge.

    Parameters
    ----------
    path : Series or path
        The particles_lost series, a monitor beside it, or the run's folder. For a restarted run,
        a list of its parts' monitors.
    circumference : float, optional
        The length of the ring in metres. By default a monitor in the same folder supplies it.
    by : {"s", "turn"}, default "s"
        With "turn", a particle counts for the first turn whose output lacks it.
    species : str, optional
        The name of the species. Needed only for "turn", if there are several.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting the iterations of all passes.

    Returns
    -------
    pandas.DataFrame
        The `count` of lost macroparticles and their `charge_C`, by the turn or the place `s` in
        metres. `s` is taken modulo ``attrs["circumference"]``. If that is None, `s` counts from
        the start of the run.

    Raises
    ------
    DamagedError
        If part of the lost particles cannot be read, since the sums would be too small.
    FileNotFoundError
        If there is no particles_lost series at or beside `path`.
    ValueError
        For the places of a selection of turns, since they are stored for the whole run, and for
        a copy that was filtered by anything but the id.

    Examples
    --------
    >>> from openpmd_stream import beam
    >>> lost = beam.losses("sample_data/ring_bp5_group")
    >>> lost.index.tolist(), lost["count"].tolist()
    ([12.6], [24])
    >>> beam.losses("sample_data/ring_bp5_group", by="turn")["count"].tolist()[:3]
    [0, 2, 6]
    """
    team = Workers(workers, executor)
    if by == "turn":
        return losses_by_turn(_monitor_of(path), circumference, species, team, progress)
    if by != "s":
        raise ArgumentError(f"by is 's' or 'turn', not {by!r}.")
    parts, neighbours = _find(path)
    charge, measured = _ask_monitors(neighbours, circumference)
    length = circumference if measured is None else measured
    table = _Losses(charge, length, None).start()
    for position, (view, again) in enumerate(parts):
        name = None if species is None else choose_species(view, species).path
        reducer = _Losses(charge, length, name, again)
        own = run(view, reducer, team, part_of(progress, position, len(parts)))
        table = table.add(own, fill_value=0)
    table = table.astype({"count": np.int64}).rename_axis("s").sort_index()
    table.attrs.update(circumference=length, units={"count": "1", "charge_C": "C"})
    return table


@dataclass
class _Losses(Reducer[pandas.DataFrame, pandas.DataFrame, pandas.DataFrame]):
    charge: float | None
    circumference: float | None
    path: str | None
    # The ids, ascending, of those that a restart has tracked again.
    tracked_again: np.ndarray | None = None
    goes_on_past_damage = False

    def start(self) -> pandas.DataFrame:
        return pandas.DataFrame({"count": [], "charge_C": []})

    def measure(self, iteration: Iteration) -> pandas.DataFrame:
        table = self.start()
        for species in iteration.particles.values():
            if self.path not in (None, species.path):
                continue
            charge_of_one = _charge(species, self.charge) if species.count else 0
            for piece in Bunch(StoredSpecies(species, RELATIVE)).pieces():
                part = pandas.DataFrame({"count": 1, "charge_C": piece["w"] * charge_of_one})
                places = self._places(piece[place_record(species) or "s_lost"])
                if self.tracked_again is not None:
                    stays_lost = ~are_among(piece["id"].astype(np.uint64), self.tracked_again)
                    part, places = part[stays_lost], places[stays_lost]
                table = table.add(part.groupby(places, dropna=False).sum(), fill_value=0)
        return table

    def _places(self, path_lengths: np.ndarray) -> np.ndarray:
        s = path_lengths.astype(np.float64)
        if self.circumference:
            s = (s + 10.0**-_DECIMALS) % self.circumference - 10.0**-_DECIMALS
        return np.asarray(s.round(_DECIMALS) + 0.0)  # no negative zero

    def merge(
        self, state: pandas.DataFrame, number: int, part: pandas.DataFrame
    ) -> pandas.DataFrame:
        return state.add(part, fill_value=0)


# A series of lost particles, with the ids of those that a restart has tracked again.
_Lost = tuple[View, np.ndarray | None]


def _find(source: Source) -> tuple[list[_Lost], Iterator[View]]:
    """The lost particles of each part of the run, and the series that may be its monitors."""
    path = path_of(source)
    if isinstance(path, JoinedPath):
        view = as_view(source)
        _require_whole_run(view)
        return _lost_in_parts(view), iter([view.whole()])
    names_a_folder = is_run_folder(path)
    folder = folder_of_outputs(path) if names_a_folder else parent(resolve(path))
    others = monitors_in(folder)
    if not names_a_folder:
        view = as_view(source)
        if is_named_lost(view.path) or any(map(place_record, sample_species(view).values())):
            return [(view, None)], others
        _require_whole_run(view)
        others = itertools.chain([view.whole()], others)
    named = list(filter(is_named_lost, series_in(folder)))
    if not named:
        raise NotFoundError(
            f"There is no {LOST} series at or beside {path}. ImpactX writes it at the end of a "
            f"run that lost particles; give its path if it lies elsewhere. {_BY_TURN}"
        )
    lost = open_view(named[0])
    if not names_a_folder:
        _require_all_losses(view.whole(), lost)
    return [(lost, None)], others


def _require_all_losses(monitor: View, lost: View) -> None:
    """It may be left from another run, or hold only one part of a joined one."""
    with suppress(*UNREADABLE, PositionError):  # the pass over it reports damage
        first, last = (_count_in(monitor.at(position)) for position in (0, -1))
        if monitor.index.new_ids() or sum(map(_count_in, lost)) < first - last:
            raise NotFoundError(
                f"{lost.path} does not hold the losses of {monitor.path}: it is another run's, or "
                f"only one restart's. Join the parts themselves. {_BY_TURN}"
            )


def _count_in(iteration: Iteration) -> int:
    return sum(one.count for one in iteration.particles.values())


def _require_whole_run(view: View) -> None:
    if view.selections and list(view.numbers) != _of_its_monitors(view):
        raise ArgumentError(
            f"{view.label} has only some turns, and the places of the losses are stored for "
            "the whole run. Pass the whole series, or ask for by='turn'."
        )
    for species in sample_species(view).values():
        _require_unfiltered(view, species)


def _lost_in_parts(view: View) -> list[_Lost]:
    """A part goes on beyond the output that the next one starts from, and loses particles there.

    Ids may change at a restart, so the next part's number of particles tells how many to count.
    """
    monitors = [View(one, ProblemLog(one.path, quiet=True)) for one in view.index.parts]
    series = list(map(lost_beside, monitors))
    lost = list(map(_ids_and_places, series))
    at_start = [_count_at_start(one, *own) for one, own in zip(monitors, lost, strict=True)]
    at_end = _count_in(monitors[-1].at(-1))
    found: list[_Lost] = []
    for position, (ids, _) in enumerate(lost):
        monitor, is_last = monitors[position], position == len(lost) - 1
        count = at_start[position] - (at_end if is_last else at_start[position + 1])
        is_unknown = series[position] is None and is_last and not monitor.index.writer_closed
        if is_unknown or not 0 <= count <= len(ids):
            raise NotFoundError(
                f"No {LOST} series beside {monitor.path} has all that this part has lost. ImpactX "
                f"writes it at the end of a run, so a killed one has none. {_BY_TURN}"
            )
        if (own := series[position]) is not None:
            found.append((own, None if is_last else np.sort(ids[count:])))
    return found


def _ids_and_places(lost: View | None) -> tuple[np.ndarray, np.ndarray]:
    """In the order in which they were lost."""
    ids, places = [np.empty(0, np.uint64)], [np.empty(0)]
    for species in (one for iteration in lost or () for one in iteration.particles.values()):
        for piece in Bunch(StoredSpecies(species, RELATIVE)).pieces():
            ids.append(piece["id"].astype(np.uint64))
            places.append(piece[place_record(species) or "s_lost"])
    order = np.concatenate(places).argsort(kind="stable")
    return np.concatenate(ids)[order], np.concatenate(places)[order]


def _count_at_start(monitor: View, ids: np.ndarray, places: np.ndarray) -> int:
    """The particles of its first output, and those that were lost before that."""
    beam, _ = choose_beam(monitor, None, None)
    first = beam.bunch(monitor.at(0)[beam.path])
    first.reader.require_particles()
    before = ids[places <= first.reader.reference("s_ref") + 10.0**-_DECIMALS]
    for piece in first.pieces() if len(before) else ():
        before = before[~np.isin(before, piece["id"].astype(np.uint64))]
    return first.reader.count + len(before)


def _monitor_of(source: Source) -> View:
    path = path_of(source)
    if isinstance(path, JoinedPath) or not (is_run_folder(path) or is_named_lost(path)):
        return as_view(source)
    if (given := given_view(source)) is not None and given.selections:
        raise ArgumentError(f"{given.label} selects no turns. Select from the monitor instead.")
    folder = folder_of_outputs(path) if is_run_folder(path) else parent(path)
    found = [one for one in series_in(folder) if not is_named_lost(one)]
    if len(found) != 1:
        raise ArgumentError(f"{folder} holds {len(found)} monitors. Give the path of one.")
    return open_view(found[0])


def _ask_monitors(
    monitors: Iterator[View], circumference: float | None
) -> tuple[float | None, float | None]:
    for view in monitors:
        charge = charge_of_reference(view)
        with suppress(*UNREADABLE):
            if charge:
                ring = find_ring(view, circumference)
                return charge, ring.circumference if ring else None
    return None, None


def _charge(species: Species, from_monitor: float | None) -> float:
    known = species.attrs.get("charge_ref") or from_monitor
    if known:
        return float(known)
    warnings.warn(
        f"{label_of(species)} does not say its particles' charge, and no monitor lies beside it. "
        "They are taken to be singly charged.",
        stacklevel=caller_level(),
    )
    sign = float(np.sign(species["qm"][0])) if "qm" in species else 1.0
    return ELEMENTARY_CHARGE * sign
