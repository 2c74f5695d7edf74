"""The nodes of an iteration: a path and attributes, and the `Component` that is an array."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import ArgumentError, MissingPackageError, UnknownKeyError, nearest
from ..sizes import parse_size
from ..standard.content import Constant
from ..storage.base import Array, Value, fill_value
from ..storage.boxes import Box, split, whole
from ..text import one_line, printable
from .loader import Loader


class Attrs(Mapping[str, Value]):
    """Read-only attributes: `str`, lists of `str`, and NumPy scalars and arrays as stored."""

    def __init__(self, values: Mapping[str, Value], label: str) -> None:
        self._values, self._label = values, label

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            raise UnknownKeyError(
                f"{self._label} has no attribute {name!r}; {nearest(str(name), self._values)}."
            )
        value = self._values[name]
        return list(value) if isinstance(value, list) else value

    def get(self, name: str, default: Any = None) -> Value:
        return self[name] if name in self._values else default

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return printable(repr(dict(self._values)))


class Node:
    """A place in an iteration. It pickles as that iteration's reference and a path.

    Attributes
    ----------
    path : str
        Where it lies in its iteration, such as "particles/beam/position". An iteration's is "".
    """

    def __init__(self, loader: Loader, path: str = "") -> None:
        self._loader = loader
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._loader, self.path)

    @property
    def _label(self) -> str:
        return self._loader.label(self.path)

    @property
    def attrs(self) -> Attrs:
        """The attributes, as a read-only mapping.

        Values are `str`, lists of `str`, or NumPy scalars and arrays of the stored type.
        """
        return Attrs(self._loader.attrs(self.path), self._label)


def loader_of(node: Node) -> Loader:
    """For the layers above, which need more of an iteration than users are promised."""
    return node._loader  # noqa: SLF001 - the one way behind a node


def label_of(node: Node) -> str:
    """How an error message names it."""
    return loader_of(node).label(node.path)


class _Source:
    """What Dask needs of a component. It would take the method `chunks` for a chunk shape."""

    def __init__(self, component: Any) -> None:
        self._component = component
        self.shape, self.dtype, self.ndim = component.shape, component.dtype, component.ndim

    def __getitem__(self, key: Any) -> Any:
        return self._component[key]


def as_dask_array(component: Any, array: Array, chunks: Any, label: str) -> Any:
    """`array` is what stands behind `component`."""
    try:
        import dask.array
        from dask.array.core import normalize_chunks
    except ImportError as error:
        raise MissingPackageError(
            f"{label}: to_dask needs Dask. Install it with `pip install 'openpmd-stream[dask]'`."
        ) from error
    shape, dtype = array.shape, array.dtype
    if isinstance(chunks, str) and (dtype.hasobject or not all(shape)):
        chunks = -1  # Dask cannot work out a size for these
    # A compressed block is unpacked whole, so chunks should not cut through it.
    first = next(array.parts(whole(shape).ranges), None) if array.compressed else None
    packed = None if first is None else first.box.extent
    return dask.array.from_array(
        _Source(component),
        normalize_chunks(chunks, shape, dtype=dtype, previous_chunks=packed),
        # The same path may hold another run next time, and Dask computes one name only once.
        name=f"openpmd-{os.urandom(16).hex()}",
        fancy=False,
        meta=np.empty((0,) * len(shape), dtype),
    )


class Component(Node):
    """An array on disk. Index it as you would in NumPy, and only that part is read.

    ``x[...]`` and ``numpy.asarray(x)`` read all of it. Loops and `len` go along the first axis.
    Values are as stored; `read` can give them in SI units. Constant and empty components read like
    any other.

    Attributes
    ----------
    path : str
        Where it lies in its iteration, such as "particles/beam/position/x".

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
    >>> x = series[52]["particles/beam/position/x"]
    >>> x.shape, len(x), x.dtype.name
    ((198,), 198, 'float64')
    >>> x[:10].shape, x[[3, 7]].shape, x[...].shape
    ((10,), (2,), (198,))
    >>> bool(max(value for value in x) == x[...].max())
    True
    """

    def __init__(self, loader: Loader, path: str, array: Array | None = None) -> None:
        self._loader, self.path = loader, path
        if array is not None:
            self._array = array

    @cached_property
    def _array(self) -> Array:
        """Only a component that was unpickled has to look for it."""
        return self._loader.array(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._array.shape

    @property
    def dtype(self) -> np.dtype:
        """The NumPy type of the values as stored."""
        return self._array.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the whole array takes in memory, once it is read."""
        return self.size * self.dtype.itemsize

    @property
    def constant(self) -> bool:
        """Whether the file stores one value for all cells."""
        return isinstance(self._array, Constant)

    @property
    def fill_value(self) -> Value:
        """What the cells that nobody wrote read as: NaN, or 0 for integers."""
        return fill_value(self.dtype)

    def blocks(self) -> list[Box]:
        """List the parts of the array that were written. Other cells read as `fill_value`.

        Returns
        -------
        list
            The blocks. Each has an `offset` and an `extent`, with one number for each axis, and
            `slices`, with which you can index the component.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> x = series[52]["particles/beam/position/x"]
        >>> block = x.blocks()[0]
        >>> block.offset, block.extent, x[block.slices].shape
        ((0,), (198,), (198,))
        """
        return self._array.blocks()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self._label} is a single value, and has no length.")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if key is Ellipsis:
            return self._loader.read_all(self.path, self._array)
        from .indexing import read_index

        array = self._loader.for_parts(self.path, self._array)
        return self._loader.watched(read_index, array, key, self._label)

    def __iter__(self) -> Iterator[Any]:
        # Every read visits all the compressed parts in its rows, so there fewer reads are better.
        size = 16 << 20 if self._array.compressed else 1 << 20
        rows = max(1, size * len(self) // max(self.nbytes, 1))
        source = self._for_one_pass()
        for first in range(0, len(self), rows):
            yield from source[first : first + rows]

    def _for_one_pass(self) -> "Component":
        from ..storage.chunk_cache import with_chunk_cache

        return Component(self._loader, self.path, with_chunk_cache(self._array, in_order=True))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ArgumentError(f"{self._label} is on disk, so reading it makes a copy.")
        return np.asarray(self[...], dtype)

    def read(self, key: Any = ..., *, si: bool = False) -> Any:
        """Read values as ``component[key]`` does, in SI units if you wish.

        Parameters
        ----------
        key : index, optional
            Integers, slices, lists or masks, as in NumPy. By default, the whole array.
        si : bool, default False
            Multiply by `unitSI`. A factor of 1 leaves the dtype alone.

        Returns
        -------
        numpy.ndarray or NumPy scalar
            The selected values.

        Raises
        ------
        IndexError
            If `key` is out of range, or is no index.
        MemoryError
            If the result would not fit in memory. Use `chunks` then.
        DamagedError
            If the bytes are missing or cannot be decoded.
        ReplacedError
            If the files were wiped or written again since the series was opened.
        AccessError
            If the system refuses or fails the read.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> x = series[52]["particles/beam/position/x"]
        >>> x.read(si=True).shape, x.read(slice(0, 10), si=True).shape
        ((198,), (10,))
        """
        values = self[key]
        factor = self.attrs.get("unitSI", 1) if si else 1
        return values if factor == 1 else values * np.float64(factor)

    def chunks(self, size: int | str = "64 MB", *, si: bool = False) -> Iterator[np.ndarray]:
        """Read the whole array piece by piece, so that it need not fit in memory.

        Each compressed block or chunk is unpacked once. What later pieces need of it is kept: up
        to 64 MiB or one block in memory, and the rest in a temporary file.

        Parameters
        ----------
        size : int or str, default "64 MB"
            The most that one piece takes in the stored type: bytes, or text such as "2 GiB".
        si : bool, default False
            Multiply by `unitSI`, as in `read`.

        Yields
        ------
        numpy.ndarray
            The pieces, in C order. They are runs of the first axis, unless one of its rows is
            larger than `size`.

        Raises
        ------
        ValueError
            If `size` is not a size. Reading a piece can also fail as `read` does.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> x = series[52]["particles/beam/position/x"]
        >>> [len(piece) for piece in x.chunks(800)]  # 800 bytes hold 100 values
        [100, 98]
        """
        cells = parse_size(size) // self.dtype.itemsize
        boxes = split(whole(self.shape), cells)
        source = self._for_one_pass()
        return (source.read((*box.slices, ...), si=si) for box in boxes)

    def to_dask(self, chunks: Any = "auto", *, si: bool = False) -> Any:
        """Give the array as a Dask array. Nothing is read until you compute it.

        It pickles without handles, so it works on a cluster whose workers see the same files.

        Parameters
        ----------
        chunks : int, tuple or str, default "auto"
            The shape of a chunk, as in ``dask.array.from_array``. By default Dask chooses it, and
            follows the compressed blocks if there are any.
        si : bool, default False
            Multiply by `unitSI`, as in `read`.

        Returns
        -------
        dask.array.Array
            The same shape and values. Computing it can fail as `read` does.

        Raises
        ------
        ImportError
            If Dask is not installed. The extra `dask` has it.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> series = ops.open("sample_data/ring_bp5_group/monitor.bp")
        >>> x = series[52]["particles/beam/position/x"]
        >>> lazy = x.to_dask(100)
        >>> lazy.chunks, bool(lazy.max().compute() == x[...].max())
        (((100, 98),), True)
        """
        lazy = as_dask_array(self, self._array, chunks, self._label)
        factor = self.attrs.get("unitSI", 1) if si else 1
        return lazy if factor == 1 else lazy * np.float64(factor)

    def __repr__(self) -> str:
        kind = "constant " if self.constant else ""
        return one_line(f"<Component {self.path}: {kind}{self.dtype} {self.shape}>")
