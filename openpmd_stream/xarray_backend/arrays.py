"""Lazy arrays with a leading iteration axis. They hold a series' index, and no open file."""

import math
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing  # the place that xarray's guide for backends names

from ..beam.bunch import Bunch, Particles, path_of_coordinate
from ..beam.source import Beam
from ..core.component import loader_of
from ..core.grid import Axis
from ..core.groups import Iteration
from ..core.indexing import Pick, read_outer
from ..core.view import View
from ..errors import ArgumentError, TooLargeError
from ..sizes import format_size
from ..sources.ahead import do_for_each
from ..sources.cache import Cache
from ..storage.base import Array, fill_value

_FIRST_ITERATIONS, _LATEST_ITERATIONS = 256, 8
# An iteration's metadata grows with its blocks, of which a large plasma run has thousands.
_MOST_BLOCKS = 100_000

# A double holds every integer up to this one.
_LARGEST_EXACT = 2**53

_NAMED_BY_ARGUMENTS = "open_dataset-"


class RecentIterations:
    """xarray loads one variable after the other, and each would decode every iteration again.

    The first iterations that were read stay. If they gave way to later ones, each would be gone
    just before the next variable of a long series came to it.
    """

    def __init__(self, view: View, keeps_any: bool) -> None:
        self.view, self._keeps_any = view, keeps_any
        self._first: dict[int, Iteration] = {}
        self._latest: Cache[int, Iteration] = Cache(_LATEST_ITERATIONS)
        self._blocks = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentIterations, (self.view, self._keeps_any)

    def get(self, number: int) -> Iteration:
        iteration = self._first.get(number) or self._latest.get(number)
        if iteration is not None:
            return iteration
        iteration = self.view[number]
        if self._keeps_any and len(self._first) < _FIRST_ITERATIONS:
            self._first[number] = iteration
        elif self._keeps_any:
            self._latest.put(number, iteration)
        return iteration

    def count_blocks(self, count: int) -> None:
        """Note how many further blocks a read has decoded. Once they are too many, start afresh."""
        self._blocks += count
        if self._blocks > _MOST_BLOCKS:
            self._forget()

    def close(self) -> None:
        self._forget()
        self.view.close()

    def _forget(self) -> None:
        self._blocks = 0
        self._first.clear()
        self._latest.clear()


class ReadOptions(NamedTuple):
    iterations: RecentIterations
    numbers: np.ndarray
    most_bytes: int


class ByIteration(BackendArray):
    def __init__(
        self, label: str, shape: tuple[int, ...], dtype: np.dtype, most_bytes: int
    ) -> None:
        self._label, self.shape, self.dtype, self._most_bytes = label, shape, dtype, most_bytes

    @abstractmethod
    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        """Write one iteration's picked cells into `out`."""

    def lazy(self) -> Any:
        return indexing.LazilyIndexedArray(self)

    def __getitem__(self, key: Any) -> Any:
        # With anything less than OUTER, picking two iterations would read all between them.
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        picks: list[Pick] = []
        orders: list[Any] = []
        for item, length in zip(key, self.shape, strict=True):
            if isinstance(item, slice):
                picks.append(range(*item.indices(length)))
                orders.append(None)
            else:
                unique, order = np.unique(np.asarray(item) % max(length, 1), return_inverse=True)
                picks.append(unique)
                orders.append(order.reshape(np.shape(item)))
        shape = [len(pick) for pick in picks]
        size = math.prod(shape) * self.dtype.itemsize
        if size > self._most_bytes:
            raise TooLargeError(
                f"{self._label}: {format_size(size)} at once is over max_memory="
                f"{format_size(self._most_bytes)!r}. Open it with chunks={{}} to compute in pieces "
                "with Dask, select less, or raise max_memory."
            )
        out = np.empty(shape, self.dtype)

        def fill_row(row: int) -> None:
            self._fill(int(picks[0][row]), picks[1:], out[row, ...])

        do_for_each(fill_row, range(len(out) if out.size else 0))
        for axis, order in reversed(list(enumerate(orders))):
            if order is not None and not np.array_equal(order, np.arange(shape[axis])):
                out = out.take(order, axis)
        return np.asarray(out)


class ComponentArray(ByIteration):
    """A component in each iteration, padded along its first axis where it is shorter or absent."""

    def __init__(
        self, reading: ReadOptions, path: str, shape: tuple[int, ...], dtype: np.dtype, scale: bool
    ) -> None:
        label = f"{path} of {reading.iterations.view.path}"
        super().__init__(label, (len(reading.numbers), *shape), dtype, reading.most_bytes)
        self._reading, self._path, self._scale = reading, path, scale

    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        iterations = self._reading.iterations
        loader = loader_of(iterations.get(int(self._reading.numbers[position])))
        array = loader.find(self._path)
        stored = 0
        if isinstance(array, Array) and array.fault:
            loader.watched(array.read_all)  # raises
        if isinstance(array, Array) and all(array.shape):
            stored = _count_below(picks[0], array.shape[0])
            inside = [picks[0][:stored], *picks[1:]]
            values = loader.watched(read_outer, array, inside, self._label)
            iterations.count_blocks(len(array.blocks()) - 1)
            factor = loader.attrs(self._path).get("unitSI", 1) if self._scale else 1
            out[:stored] = values
            if factor != 1:
                out[:stored] *= factor
            elif self._scale and self.dtype.kind == "f":
                self._require_exact(values)
        out[stored:] = fill_value(self.dtype)

    def _require_exact(self, values: np.ndarray) -> None:
        is_wide = values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.size
        if is_wide and max(int(values.max()), -int(values.min())) > _LARGEST_EXACT:
            raise ArgumentError(
                f"{self._label} has integers that a float cannot hold, so it cannot be padded with "
                "NaN. Open it with mask_and_scale={<its name>: False} to keep them as integers, "
                "and use `valid` to mask the padding."
            )


class CoordinateArray(ByIteration):
    """One of a beam's coordinates in each iteration. NaN where there is no live particle."""

    def __init__(self, reading: ReadOptions, beam: Beam, name: str, length: int) -> None:
        label = f"{name} of {beam.path} of {reading.iterations.view.path}"
        shape = len(reading.numbers), length
        super().__init__(label, shape, np.dtype(np.float64), reading.most_bytes)
        self._reading, self._beam, self._name = reading, beam, name

    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        out[...] = np.nan
        bunch = _bunch_at(self._reading, self._beam, position)
        if bunch is None or bunch.why_undefined(self._name):
            return
        for part, piece, rows in _picked(bunch, picks[0]):
            out[part] = np.where(piece.alive(), piece[self._name], np.nan)[rows]
        stored = bunch.reader.components[path_of_coordinate(self._name)]
        self._reading.iterations.count_blocks(len(stored.blocks()) - 1)


class AliveArray(ByIteration):
    """`valid` for a species that keeps its lost particles."""

    def __init__(self, reading: ReadOptions, beam: Beam, length: int) -> None:
        shape = len(reading.numbers), length
        super().__init__("valid", shape, np.dtype(bool), reading.most_bytes)
        self._reading, self._beam = reading, beam

    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        out[...] = False
        bunch = _bunch_at(self._reading, self._beam, position)
        for part, piece, rows in _picked(bunch, picks[0]) if bunch else ():
            out[part] = np.broadcast_to(piece.alive(), piece.count)[rows]


class AliveCount(ByIteration):
    """`count` for a species that keeps its lost particles."""

    def __init__(self, reading: ReadOptions, beam: Beam) -> None:
        super().__init__("count", (len(reading.numbers),), np.dtype(np.int64), reading.most_bytes)
        self._reading, self._beam = reading, beam

    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        bunch = _bunch_at(self._reading, self._beam, position)
        pieces = bunch.pieces() if bunch else ()
        out[...] = sum(np.broadcast_to(piece.alive(), piece.count).sum() for piece in pieces)


def _bunch_at(reading: ReadOptions, beam: Beam, position: int) -> Bunch | None:
    return beam.bunch_in(reading.iterations.get(int(reading.numbers[position])))


def _picked(bunch: Bunch, pick: Pick) -> Iterator[tuple[slice, Particles, np.ndarray]]:
    """For each piece: which of the picked particles it has, and their rows in it."""
    for rows in bunch.reader.ranges():
        part = slice(_count_below(pick, rows.start), _count_below(pick, rows.stop))
        wanted = _as_numbers(pick[part])
        if len(wanted):
            yield (
                part,
                Particles(bunch, slice(int(wanted[0]), int(wanted[-1]) + 1)),
                wanted - wanted[0],
            )


def _count_below(pick: Pick, limit: int) -> int:
    if isinstance(pick, range):
        return len(range(pick.start, min(pick.stop, limit), pick.step))
    return int(pick.searchsorted(limit))


def _as_numbers(pick: Pick) -> np.ndarray:
    return np.arange(pick.start, pick.stop, pick.step) if isinstance(pick, range) else pick


class ValidArray(ByIteration):
    """True where the particle axis holds a particle, and not padding."""

    def __init__(self, counts: np.ndarray, length: int, most_bytes: int) -> None:
        super().__init__("valid", (len(counts), length), np.dtype(bool), most_bytes)
        self._counts = counts

    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        out[...] = _as_numbers(picks[0]) < self._counts[position]


class AxisArray(ByIteration):
    """Coordinates along an axis whose grid moves. `axes` has None where the mesh is absent."""

    def __init__(self, label: str, axes: list[Axis | None], cells: int, most_bytes: int) -> None:
        super().__init__(label, (len(axes), cells), np.dtype(np.float64), most_bytes)
        self._axes = axes

    def _fill(self, position: int, picks: list[Pick], out: np.ndarray) -> None:
        axis = self._axes[position]
        out[...] = np.nan if axis is None else axis.places(_as_numbers(picks[0]))


class LazyVariable(xarray.Variable):
    """xarray names tasks after the arguments of `open_dataset`, and a backend has no say in that.

    The same arguments can mean another run, another working folder or, in `open_groups`, another
    species. Dask would then compute one of the two, and give its values for both.
    """

    __slots__ = ()

    def chunk(self, *arguments: Any, **named: Any) -> Any:
        options = dict(named.get("from_array_kwargs") or {})
        if str(options.get("name")).startswith(_NAMED_BY_ARGUMENTS):
            options["name"] += uuid.uuid4().hex
        named["from_array_kwargs"] = options
        chunked = super().chunk(*arguments, **named)
        return xarray.Variable(chunked.dims, chunked.data, chunked.attrs, chunked.encoding)
