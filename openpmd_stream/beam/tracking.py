"""The same particles through all iterations, found by their ids."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..arguments import whole_numbers
from ..codes.base import Convention
from ..core.component import label_of
from ..core.groups import Iteration, particle_paths
from ..core.view import View, as_view
from ..errors import ArgumentError, TooLargeError, UnknownKeyError
from ..parallel import Progress, Workers
from ..parallel.workers import part_of
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, note_on_turns, passage
from ..sizes import format_size, parse_size
from ..standard.names import flat_name
from .bunch import (
    Bunch,
    Particles,
    Place,
    Stack,
    as_coordinates,
    path_of_coordinate,
    place_of,
)
from .direction import direction_in
from .normal_modes import MIXER
from .source import Beam, Source, choose_beam

if TYPE_CHECKING:
    import xarray


def require_ids(bunch: Bunch) -> None:
    ids = bunch.reader.components.get("id")
    if bunch.reader.count and (ids is None or ids.dtype.kind not in "iuf"):
        raise UnknownKeyError(
            f"{label_of(bunch.reader.species)} has no integer record 'id', so its particles "
            "cannot be followed. Have the simulation write ids."
        )


def require_same_ids(view: View) -> None:
    """Raise if an id may mean one particle in some of its outputs, and another in others."""
    numbers = view.numbers
    for number in view.index.new_ids():
        if numbers and numbers[0] < number <= numbers[-1]:
            raise ArgumentError(
                f"{view.path} was restarted at iteration {number}, and nothing shows that its "
                f"particles have kept their ids. Select one side, with stop={number} or "
                f"start={number} (--stop, --start)."
            )


def ids_of(piece: Particles, bunch: Bunch) -> np.ndarray:
    """As integers. Some codes store them as floats."""
    ids = piece["id"]
    if ids.dtype.kind != "f":
        return ids
    is_exact = (ids == np.floor(ids)) & (np.abs(ids) <= 2 ** (np.finfo(ids.dtype).nmant + 1))
    if not is_exact.all():
        raise ArgumentError(
            f"{label_of(bunch.reader.species)} stores its ids as floats, and {ids[~is_exact][0]} "
            "is no whole number that a float holds exactly. Have the simulation write integers."
        )
    return ids.astype(np.int64)


def not_unique(bunch: Bunch, repeated: object) -> ArgumentError:
    return ArgumentError(
        f"The ids in {label_of(bunch.reader.species)} are not unique: {repeated} occurs more than "
        "once. Pass ids= that are, or have the simulation write unique ones."
    )


def are_among(ids: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    if not len(ascending):
        return np.zeros(len(ids), bool)
    return np.asarray(ascending.take(ascending.searchsorted(ids), mode="clip") == ids)


class Ids(NamedTuple):
    """Ascending, with the iterations in which any of them occurs for the first time."""

    ids: np.ndarray
    arrivals: tuple[int, ...] = ()


@dataclass
class AllIds(Reducer[np.ndarray, Ids, Ids]):
    """Every id that occurs, or those `among` some that ascend.

    `require_room` is told how many there are so far.
    """

    beam: Beam
    require_room: Callable[[int], None]
    among: np.ndarray | None = None

    def start(self) -> Ids:
        return Ids(np.empty(0, np.uint64))

    def measure(self, iteration: Iteration) -> np.ndarray:
        bunch = self.beam.particles_in(iteration)
        if bunch is None:
            return self.start().ids
        if self.among is not None:
            found = [self.among[places] for _, _, places in matches(bunch, self.among)]
            return np.sort(np.concatenate([self.among[:0], *found]))
        require_ids(bunch)
        self.require_room(bunch.reader.count)
        return np.sort(np.concatenate([ids_of(piece, bunch) for piece in bunch.pieces()]))

    def merge(self, state: Ids, number: int, part: np.ndarray) -> Ids:
        if not len(state.ids):
            return Ids(np.unique(part), (number,)) if len(part) else state
        part = part.astype(state.ids.dtype, copy=False)
        if np.array_equal(part, state.ids):
            return state
        new = part[~are_among(part, state.ids)]
        if not len(new):
            return state
        known = np.union1d(state.ids, new)
        self.require_room(len(known))
        return Ids(known, (*state.arrivals, number))


def require_found(view: View, absent: np.ndarray) -> None:
    if len(absent):
        raise UnknownKeyError(
            f"{len(absent)} of the ids occur in no iteration of {view.path}, such as {absent[0]}. "
            "Give whole values of the id record, like species['id'][:10]."
        )


def _slots(ids: np.ndarray, size: int) -> np.ndarray:
    """In a hash table whose size is a power of two."""
    mixed = ids.astype(np.uint64) * MIXER
    mixed ^= mixed >> np.uint64(32)
    return np.asarray(mixed * MIXER >> np.uint64(65 - size.bit_length())).view(np.int64)


def hash_table(ascending: np.ndarray) -> np.ndarray:
    """The places of most of these ids. It takes up to 32 bytes for each."""
    table = np.zeros(4 << len(ascending).bit_length(), np.min_scalar_type(len(ascending)))
    table[_slots(ascending, len(table))] = np.arange(len(ascending))
    return table


def matches(
    bunch: Bunch, ascending: np.ndarray, table: np.ndarray | None = None
) -> Iterator[tuple[Particles, np.ndarray, np.ndarray]]:
    """Each piece that has any of these ids, its rows with them, and their places among the ids.

    Their `hash_table` spares most of the search.
    """
    require_ids(bunch)
    is_seen, seen = np.zeros(len(ascending), bool), 0
    for piece in bunch.pieces() if len(ascending) else ():
        ids = ids_of(piece, bunch).astype(ascending.dtype, copy=False)
        is_wanted = (ids >= ascending[0]) & (ids <= ascending[-1]) & piece.alive()
        places = np.zeros(len(ids), np.intp)
        if table is not None:
            places[:] = table[_slots(ids, len(table))]
        rows = np.flatnonzero(is_wanted & (ascending[places] != ids))
        rows = rows[np.argsort(ids[rows])]  # searching in order is several times faster
        places[rows] = ascending.searchsorted(ids[rows])
        is_wanted[rows] = ascending[places[rows]] == ids[rows]
        rows = np.flatnonzero(is_wanted)
        places = places if len(rows) == len(ids) else places[rows]
        was_seen = is_seen[places]
        is_seen[places], seen = True, seen + len(places)
        if np.count_nonzero(is_seen) < seen:
            ordered = np.sort(np.concatenate([places, places[was_seen]]))
            raise not_unique(bunch, ascending[ordered[np.diff(ordered).argmin()]])
        if len(rows):
            yield piece, rows, places


def tracks(
    series: Source,
    ids: Iterable[int] | None = None,
    *,
    species: str | None = None,
    columns: Sequence[str] | None = None,
    convention: Convention | None = None,
    max_memory: int | str = "2 GB",
    workers: int = 1,
    executor: Any = None,
    progress: Progress | None = None,
) -> "xarray.Dataset":
    """Follow the same particles through all iterations, by their ids.

    The result is held in memory. For a large beam, pass some `ids` or select fewer iterations.

    Parameters
    ----------
    series : Series or path
        A series, a view of one from `Series.select`, or its path.
    ids : iterable of int, optional
        Values of the `id` record. By default, all that ever occur.
    species : str, optional
        The name of the species. Needed only if there are several.
    columns : sequence of str, optional
        The components to read, such as "position/x", or quantities such as "kinetic_energy". By
        default, positions and momenta.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    max_memory : int or str, default "2 GB"
        The largest result to allow, in bytes or as text.
    workers : int, default 1
        How many local processes share the work.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Do the work there. Its workers must see the files under the same paths.
    progress : callable, optional
        Called as ``progress(done, total)``, counting the iterations of all passes.

    Returns
    -------
    xarray.Dataset
        `position_x`, `momentum_x` and so on, over (iteration, id). They are NaN where a particle
        is absent. Pass it to `tunes` for the tune of each particle.

    Raises
    ------
    DamagedError
        If no iteration can be read. Single damaged ones are left out, with a warning.
    KeyError
        If the species, its `id` record or a column is missing, or an id occurs in no iteration.
    ValueError
        If the ids are not whole numbers, are not unique or may have changed at a restart, or you
        name none of several species.
    MemoryError
        If the result would be larger than `max_memory`.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> ids = series.at(-1)["particles/beam/id"][:5]
    >>> tracks = ops.beam.tracks(series, ids)
    >>> tracks["position_x"].shape  # 30 turns of 5 particles
    (30, 5)
    """
    import xarray

    view, team = as_view(series), Workers(workers, executor)
    beam, sample = choose_beam(view, species, convention)
    require_same_ids(view)
    keys = _variables(sample, columns)
    room = _SizeLimit(view.path, len(view), len(keys), parse_size(max_memory))
    if ids is None:
        wanted = run(view, AllIds(beam, room.require), team, part_of(progress, 0, 2)).ids
        progress = part_of(progress, 1, 2)
        room.require(len(wanted))
    else:
        wanted = as_ids(ids, view, sample, room.require)
    ring = find_ring(view)
    reducer = Tracks(beam, list(keys.values()), wanted, ring, room.rows)
    stack, found = run(view, reducer, team, progress)
    values, places = stack.finished(view)
    require_found(view, wanted[~found])
    variables = {
        name: (("iteration", "id"), values[:, k], {"units": sample.unit(key)})
        for k, (name, key) in enumerate(keys.items())
    }
    attrs = {
        "convention": beam.convention,
        **Sampling.of(view, ring)._asdict(),
        "axis": direction_in(view, beam),
    }
    attrs["energy_in_series"] = int(
        not sample.why_undefined("delta") or "momentum/t" in sample.reader.components
    )
    return xarray.Dataset(variables, as_coordinates(places, sample) | {"id": wanted}, attrs)


class Sampling(NamedTuple):
    """What is known of the outputs' turns, beside their numbers. Tracks have it as attributes."""

    # The selection keeps one output in so many.
    every: int = 1
    # Why the turns are a guess, and why there are none. Empty if they are known.
    turns_guessed: str = ""
    turns_unknown: str = ""

    @staticmethod
    def of(view: View, ring: Ring | None) -> "Sampling":
        every = int(np.prod([selection.every for selection in view.selections]))
        notes = note_on_turns(ring, ring is None and any(map(passage, itertools.islice(view, 1))))
        text = " ".join(note.removeprefix("turn: ") for note in notes)
        if ring is not None:
            return Sampling(every, text if ring.is_inferred else "")
        if text:
            return Sampling(every, turns_unknown=text)
        return Sampling(
            every, "the series does not tell its turns, so each output is taken for one."
        )


def _variables(sample: Bunch, columns: Sequence[str] | None) -> dict[str, str]:
    """Each variable's name, with its key in `Particles`."""
    species, stored = sample.reader.species, sample.reader.components
    coordinates = {path_of_coordinate(name): name for name in sample.coordinates}
    if columns is None:
        return {flat_name(path): name for path, name in coordinates.items() if path in stored}
    keys = {}
    for name in [columns] if isinstance(columns, str) else columns:
        if sample.has(name) and not sample.reader.find(name):
            keys[name] = name
        else:
            paths = particle_paths(species.components(), [name], label_of(species))
            keys |= {flat_name(path): coordinates.get(path, path) for path in paths if path != "id"}
    return keys


def as_ids(
    ids: Iterable[int], view: View, sample: Bunch, require_room: Callable[[int], None]
) -> np.ndarray:
    try:
        listed = whole_numbers(ids, "ids", sample.reader.count)
        require_room(len(listed))
        wanted = np.fromiter(listed, np.int64 if min(listed) < 0 else np.uint64, len(listed))
    except (ArgumentError, TooLargeError):
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"ids for {view.path} must be one or more whole numbers ({error}). Floats cannot "
            "hold a 64-bit id; take them from species['id'][...]."
        ) from error
    if len(np.unique(wanted)) < len(wanted):
        raise ArgumentError(f"The ids for {view.path} are not unique. Give each once.")
    return wanted


class _SizeLimit(NamedTuple):
    """How large the result may be."""

    path: str
    rows: int
    variables: int
    most_bytes: int

    def require(self, particles: int) -> None:
        most = self.most_bytes // (8 * max(self.variables, 1) * self.rows)
        if particles > most:
            size = format_size(8 * self.variables * self.rows * particles)
            raise TooLargeError(
                f"{self.path}: tracks of {particles} particles over {self.rows} iterations take "
                f"at least {size}. Pass at most {most} ids=, select fewer iterations, or raise "
                "max_memory."
            )


class _Row(NamedTuple):
    """One iteration: the values by quantity and id, its place, and which ids it has."""

    values: np.ndarray
    place: Place
    found: np.ndarray


# The values by iteration, quantity and id; and which ids were found at all.
_Table = tuple[Stack, np.ndarray]


@dataclass
class Tracks(Reducer[_Row, _Table, _Table]):
    beam: Beam
    quantities: list[str]
    wanted: np.ndarray
    ring: Ring | None
    iterations: int
    # What takes the values, if not an array in memory.
    stack: Stack | None = None
    # Whether an output of mere summaries may give NaN, which otherwise means a lost particle.
    allows_gaps: bool = False

    def __post_init__(self) -> None:
        self._order = np.argsort(self.wanted)
        self._ascending = self.wanted[self._order]
        self._table = hash_table(self._ascending)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker only measures."""
        given = self.beam, self.quantities, self.wanted, self.ring, self.iterations
        return Tracks, (*given, None, self.allows_gaps)

    def start(self) -> _Table:
        shape = len(self.quantities), len(self.wanted)
        return self.stack or Stack(self.iterations, shape), np.zeros(len(self.wanted), bool)

    def measure(self, iteration: Iteration) -> _Row:
        values = np.full((len(self.quantities), len(self.wanted)), np.nan)
        found = np.zeros(len(self.wanted), bool)
        bunch_in = self.beam.bunch_in if self.allows_gaps else self.beam.particles_in
        bunch = bunch_in(iteration) if len(self.wanted) else None
        matched = () if bunch is None else matches(bunch, self._ascending, self._table)
        for piece, rows, places in matched:
            columns = self._order[places]
            found[columns] = True
            for name, target in zip(self.quantities, values, strict=True):
                target[columns] = piece[name] if len(rows) == piece.count else piece[name][rows]
        return _Row(values, place_of(iteration, self.ring), found)

    def merge(self, state: _Table, number: int, part: _Row) -> _Table:
        stack, found = state
        return stack.add(number, part.values, part.place), found | part.found
