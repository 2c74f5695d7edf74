"""The same particles through all iterations."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.groups import Species
from ..core.iteration import Iteration
from ..core.node import label_of
from ..core.particle_table import particle_paths
from ..core.view import View, as_view
from ..errors import ArgumentError, DamagedError, TooLargeError, UnknownKeyError
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, passage, turn_columns
from ..sizes import format_size, parse_size
from ..standard.names import flat_name
from .particles import AXES, Reader, unit
from .source import Convention, Source, choose_convention, choose_species

if TYPE_CHECKING:
    import xarray


def tracks(
    series: Source,
    ids: Iterable[int] | None = None,
    *,
    species: str | None = None,
    columns: Sequence[str] | None = None,
    convention: Convention | None = None,
    max_memory: int | str = "2 GB",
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
        The components to read, such as "position/x". By default, positions and momenta.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean. By default "impactx" if ImpactX wrote the series, and otherwise
        the openPMD standard's. docs/beam.md compares the two.
    max_memory : int or str, default "2 GB"
        The largest result to allow, in bytes or as text.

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
        If the ids are not whole numbers or not unique, or you name none of several species.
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

    view = as_view(series)
    sample = choose_species(view, species)
    chosen = choose_convention(view, sample, convention)
    keys = _variables(sample, chosen, columns)
    room = _Room(view.path, len(view), len(keys), parse_size(max_memory))
    wanted = run(view, _AllIds(sample.path, chosen, room)) if ids is None else _as_ids(ids, view)
    room.require(len(wanted))
    reducer = _Tracks(sample.path, chosen, list(keys.values()), wanted, find_ring(view), room.rows)
    values, places, found = run(view, reducer)
    if not places:
        raise DamagedError(f"No iteration of {view.label} can be read: {view.known_problems()[-1]}")
    if not found.all():
        absent = wanted[~found]
        raise UnknownKeyError(
            f"{len(absent)} of the ids occur in no iteration of {view.path}, such as {absent[0]}. "
            "Give whole values of the id record, like species['id'][:10]."
        )
    data = dict(zip(keys, values, strict=True))
    dims = "iteration", "id"
    units: dict[str, dict[str, str]] = {}
    for name, key in keys.items():
        is_coordinate = len(key) < 3 and key != name  # such as "px" for momentum_x
        units[name] = {"units": unit(key, chosen) or "1"} if is_coordinate else {}
    coords: dict[str, Any] = {"iteration": list(places), "id": wanted}
    for name in next(iter(places.values())):
        coords[name] = "iteration", [place.get(name, -1) for place in places.values()]
    attrs = {"convention": chosen, "every": thinning(view)}
    return xarray.Dataset({name: (dims, data[name], units[name]) for name in data}, coords, attrs)


def thinning(view: View) -> int:
    return int(np.prod([selection.every for selection in view.selections]))


def _variables(
    sample: Species, convention: Convention, columns: Sequence[str] | None
) -> dict[str, str]:
    """Each variable's name, with its key in `Particles`."""
    known = {f"position/{axis}": axis for axis in AXES[convention]}
    known |= {f"momentum/{axis}": f"p{axis}" for axis in AXES[convention]}
    if columns is None:
        paths = [path for path in known if path in sample]
    else:
        paths = particle_paths(sample.components(), columns, label_of(sample))
    return {flat_name(path): known.get(path, path) for path in paths if path != "id"}


def _as_ids(ids: Iterable[int], view: View) -> np.ndarray:
    try:
        listed = [operator.index(one) for one in ids]
        wanted = np.array(listed, np.int64 if min(listed) < 0 else np.uint64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"ids for {view.path} must be one or more whole numbers ({error}). Floats cannot "
            "hold a 64-bit id; take them from species['id'][...]."
        ) from error
    if len(np.unique(wanted)) < len(wanted):
        raise ArgumentError(f"The ids for {view.path} are not unique. Give each once.")
    return wanted


def _require_ids(reader: Reader) -> None:
    ids = reader.components.get("id")
    if reader.count and (ids is None or ids.dtype.kind not in "iu"):
        raise UnknownKeyError(
            f"{label_of(reader.species)} has no integer record 'id', so its particles cannot be "
            "followed. Have the simulation write ids."
        )


class _Room(NamedTuple):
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


@dataclass
class _AllIds(Reducer[np.ndarray, np.ndarray, np.ndarray]):
    """Every id that occurs. It stops as soon as there is no room for their tracks."""

    path: str
    convention: Convention
    room: _Room

    def start(self) -> np.ndarray:
        return np.empty(0, np.uint64)

    def measure(self, iteration: Iteration) -> np.ndarray:
        known, species = self.start(), iteration.get(self.path)
        if species is not None and species.count:
            _require_ids(Reader(species, self.convention))
            for ids in species["id"].chunks("32 MB"):
                known = self.merge(known, iteration.index, ids)
        return known

    def merge(self, state: np.ndarray, number: int, part: np.ndarray) -> np.ndarray:
        if not len(part):
            return state
        known = np.union1d(state, part.astype(state.dtype)) if len(state) else np.unique(part)
        self.room.require(len(known))
        return known

    def finish(self, state: np.ndarray) -> np.ndarray:
        return state


class _Row(NamedTuple):
    """One iteration: the values by variable and id, its turn and time, and which ids it has."""

    values: np.ndarray
    place: dict[str, Any]
    found: np.ndarray


class _Table(NamedTuple):
    """The values by variable, iteration and id; each iteration's place; which ids were found."""

    values: np.ndarray
    places: dict[int, dict[str, Any]]
    found: np.ndarray


@dataclass
class _Tracks(Reducer[_Row, _Table, _Table]):
    path: str
    convention: Convention
    keys: list[str]
    wanted: np.ndarray
    ring: Ring | None
    rows: int

    def start(self) -> _Table:
        values = np.empty((len(self.keys), self.rows, len(self.wanted)))
        return _Table(values, {}, np.zeros(len(self.wanted), bool))

    def measure(self, iteration: Iteration) -> _Row:
        place = turn_columns(self.ring, passage(iteration)) | {"time": iteration.attrs["time"]}
        values = np.full((len(self.keys), len(self.wanted)), np.nan)
        species = iteration.get(self.path)
        if species is None:
            return _Row(values, place, np.zeros(len(self.wanted), bool))
        targets = dict(zip(self.keys, values, strict=True))
        return _Row(values, place, _match(Reader(species, self.convention), self.wanted, targets))

    def merge(self, state: _Table, number: int, part: _Row) -> _Table:
        state.values[:, len(state.places)] = part.values
        state.places[number] = part.place
        return state._replace(found=state.found | part.found)

    def finish(self, state: _Table) -> _Table:
        return state._replace(values=state.values[:, : len(state.places)])


def _match(reader: Reader, wanted: np.ndarray, targets: dict[str, np.ndarray]) -> np.ndarray:
    """Fill `targets` from one iteration. Returns which of the ids it has."""
    _require_ids(reader)
    order, hits = np.argsort(wanted), np.zeros(len(wanted), np.int64)
    ascending = wanted[order]
    for piece in reader.pieces() if len(wanted) else ():
        ids = piece["id"].astype(wanted.dtype, copy=False)
        at = np.minimum(ascending.searchsorted(ids), len(wanted) - 1)
        rows = np.flatnonzero(ascending[at] == ids)
        columns = order[at[rows]]
        np.add.at(hits, columns, 1)
        if len(rows):
            for key, target in targets.items():
                target[columns] = piece[key][rows]
    if (hits > 1).any():
        raise ArgumentError(
            f"The ids in {label_of(reader.species)} are not unique: {wanted[hits.argmax()]} occurs "
            f"{hits.max()} times. Pass ids= that are, or have the simulation write unique ones."
        )
    return hits > 0
