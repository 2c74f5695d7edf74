"""An iteration and the objects within it: meshes, species, records and components."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

import openpmd_stream as ops

from .attributable import Attributable, Owner, api, as_list, attribute, floats
from .chunks import chunks_from_rows

# What `load_chunk` takes for "from the start" and "to the end", whatever the rank.
START, REST = (0,), (2**32 - 1,)

_TYPE_NAMES = {
    "?": "BOOL", "b": "CHAR", "B": "UCHAR", "h": "SHORT", "H": "USHORT", "i": "INT", "I": "UINT",
    "l": "LONG", "L": "ULONG", "q": "LONGLONG", "Q": "ULONGLONG", "f": "FLOAT", "d": "DOUBLE",
    "g": "LONG_DOUBLE", "F": "CFLOAT", "D": "CDOUBLE", "G": "CLONG_DOUBLE",
}  # fmt: skip

_PATCHES = "particlePatches"
_LENGTH = [1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]


class ApiNode(Attributable):
    """`node` is a `Group` or a `Component` of the iteration `number`."""

    def __init__(self, origin: Owner, number: int, node: Any) -> None:
        self._origin, self._number, self._node = origin, number, node

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._origin, self._number, self._node)

    @property
    def _attrs(self) -> Mapping[str, Any]:
        attrs: Mapping[str, Any] = self._node.attrs
        return attrs

    @property
    def _group(self) -> list[str]:
        return ["data", str(self._number), *filter(None, self._node.path.split("/"))]

    def _real_in(self, series: Any) -> Any:
        real = series.iterations[self._number]
        # After a handover, a loop gives iterations without a node.
        names = [] if self._node is None else filter(None, self._node.path.split("/"))
        for depth, name in enumerate(names):
            if name == _PATCHES:
                real = real.particle_patches
            else:
                real = real[name] if depth else getattr(real, name)
        is_its_component = getattr(real, "scalar", False) and not isinstance(self, Container)
        return real[api.Record_Component.SCALAR] if is_its_component else real

    def _note_open_file(self) -> None:
        if self._origin.encoding == "file":
            self._handover.open_iterations.add(self._number)

    def _wrap(self, kind: type["ApiNode"], node: Any) -> Any:
        return kind(self._origin, self._number, node)


class Container(ApiNode):
    """As in openpmd-api, it is no `Mapping`, and an unknown key raises IndexError."""

    _item: type[ApiNode]

    def _shows(self, name: str) -> bool:
        """Whether this child of the node is an entry."""
        return True

    def _names(self) -> list[str]:
        return sorted(filter(self._shows, self._node))

    def _child(self, name: str) -> Any:
        return self._wrap(self._item, self._node[name])

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"{type(self).__name__} takes a name, not {name!r}.")
        if name not in self:
            raise unknown_key(name)
        return self._child(name)

    def __contains__(self, name: object) -> bool:
        is_one_name = isinstance(name, str) and name != "" and "/" not in name  # ours take paths
        return is_one_name and name in self._node and self._shows(str(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((name, self[name]) for name in self._names())

    def _ipython_key_completions_(self) -> list[str]:
        return self._names()

    def __repr__(self) -> str:
        return describe_container(type(self).__name__, len(self), len(self._attrs))


def unknown_key(key: object) -> IndexError:
    return IndexError(f"Key '{key}' does not exist (read-only).")


def describe_container(kind: str, entries: int, attributes: int) -> str:
    counted = "1 entry" if entries == 1 else f"{entries} entries"
    return f"<openPMD.{kind} with {counted} and {attributes} attribute(s)>"


def from_subscript(key: Any, shape: Sequence[int]) -> tuple[Any, ...]:
    """For ``component[key]``. It refuses what openpmd-api refuses, with the same errors."""
    if not isinstance(key, tuple | slice | int):
        raise TypeError(f"A record component takes an int, a slice or a tuple, not {key!r}.")
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    unnamed = len(shape) - len(items) + len(ellipses)
    if unnamed < 0:
        raise IndexError("too many indices for dimension of record component!")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * unnamed
    return tuple(_on_axis(item, axis, shape[axis]) for axis, item in enumerate(items))


def _on_axis(item: Any, axis: int, length: int) -> slice | int:
    if isinstance(item, slice):
        if item.indices(length)[2] != 1:
            raise IndexError("strides in selection are inefficient, not implemented!")
        return item
    if item is None:
        raise IndexError("None (newaxis) not implemented!")
    try:
        position = operator.index(item)
    except TypeError:
        raise IndexError(f"unknown index type passed: {item}") from None
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {length}")
    return int(position)


def from_chunk(offset: Any, extent: Any, shape: Sequence[int]) -> tuple[slice, ...]:
    """For ``load_chunk(offset, extent)``."""
    starts, counts = _sizes(offset), _sizes(extent)
    if starts == START:
        starts = (0,) * len(shape)
    if counts == REST and len(starts) == len(shape):
        counts = tuple(length - start for start, length in zip(starts, shape, strict=True))
    if not len(starts) == len(counts) == len(shape):
        raise RuntimeError(
            f"Dimensionality of chunk (offset={len(starts)}D, extent={len(counts)}D) and record "
            f"component ({len(shape)}D) do not match."
        )
    if min(counts) < 0:
        raise ValueError(f"The offset {list(starts)} lies beyond the shape {list(shape)}.")
    for axis, (start, count, length) in enumerate(zip(starts, counts, shape, strict=True)):
        if start + count > length:
            raise RuntimeError(
                f"Chunk does not reside inside dataset (Dimension on index {axis}. "
                f"DS: {length} - Chunk: {start + count})"
            )
    return tuple(slice(start, start + count) for start, count in zip(starts, counts, strict=True))


def _sizes(values: Any) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, values))
    if any(size < 0 for size in sizes):
        raise TypeError(f"An offset or an extent has no negative numbers, and {values} does.")
    return sizes


class Record_Component(ApiNode):
    """Values are read when they are asked for, and so are there before the next flush."""

    SCALAR = api.Record_Component.SCALAR
    unit_SI = attribute("unitSI", float)
    # What openpmd-api gives for a record that has components, and no values of its own.
    _shape_without_values = (2**64 - 2,)

    @property
    def _has_values(self) -> bool:
        return isinstance(self._node, ops.Component)

    def _require_values(self) -> None:
        if not self._has_values:
            names = ", ".join(self._node) or "it has none"
            raise RuntimeError(f"{self._node.path} has no values. Choose a component: {names}.")

    @property
    def shape(self) -> list[int]:
        if not self._has_values:
            return list(self._shape_without_values)
        return list(self._node.shape) or [1]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        self._require_values()
        stored: np.dtype = self._node.dtype
        # NumPy's own object for the type: openpmd-api 0.17 refuses to store an equal one.
        return np.dtype(stored.str[1:]) if stored.kind in "biufc" else stored

    @property
    def constant(self) -> bool:
        return self._has_values and (self._node.constant or self.empty)

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    def available_chunks(self) -> Any:
        self._require_values()
        table = getattr(api, "ChunkTable", list)  # a list before 0.17
        return table([api.WrittenChunkInfo(*chunk) for chunk in self._chunks()])

    def _chunks(self) -> list[tuple[Sequence[int], Sequence[int]]]:
        """The offset and the extent of each."""
        if not self.constant:
            self._note_open_file()
        # openpmd-api does not ask HDF5 what was written.
        if self.constant or not self._node.shape or self._origin.format == "hdf5":
            return [([0] * self.ndim, self.shape)]
        blocks = self._node.blocks()
        if self._origin.format not in ("json", "toml"):
            return [(block.offset, block.extent) for block in blocks]
        rows = (tuple((cut.start, cut.stop) for cut in block.slices) for block in blocks)
        return [
            ([start for start, _ in chunk], [end - start for start, end in chunk])
            for chunk in chunks_from_rows(rows)
        ]

    def __getitem__(self, key: Any) -> Any:
        self._require_values()
        return self._read(from_subscript(key, self.shape))

    def load_chunk(self, *arguments: Any, **named: Any) -> np.ndarray | None:
        """``load_chunk(offset, extent)``, or ``load_chunk(buffer, offset, extent)`` to fill one."""
        if _begins_with_buffer(arguments, named):
            self._fill(*arguments, **named)
            return None
        return self._load(*arguments, **named)

    def _load(self, offset: Sequence[int] = START, extent: Sequence[int] = REST) -> np.ndarray:
        self._require_values()
        return self._read(from_chunk(offset, extent, self.shape))

    def _fill(self, buffer: Any, *chunk: Any, **named: Any) -> None:
        target = np.asarray(memoryview(buffer))
        if target.itemsize != self.dtype.itemsize:
            raise api.ErrorWrongAPIUsage(
                f"{self._node.path} has items of {self.dtype.itemsize} bytes, and the buffer's "
                f"have {target.itemsize}. Give it the dtype {self.dtype}."
            )
        values = self._load(*chunk, **named).reshape(-1)
        if not target.flags.c_contiguous or target.size < values.size:
            raise api.ErrorWrongAPIUsage(
                f"The chunk of {self._node.path} needs a contiguous buffer of {values.size} items."
            )
        target.reshape(-1).view(values.dtype)[: values.size] = values

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        if not self._node.constant:
            self._note_open_file()
        is_all = all(
            isinstance(item, slice) and item.indices(length)[:2] == (0, length)
            for item, length in zip(key, self.shape, strict=True)
        )
        # Only a read of the whole is fetched ahead when the length changes from turn to turn.
        if is_all or not self._node.shape:
            return np.asarray(np.reshape(self._node[...], self.shape)[key], self.dtype)
        return np.asarray(self._node[key], self.dtype)

    def to_dask_array(self, *arguments: Any, **named: Any) -> Any:
        # This and `to_df` are plain Python in openpmd-api, and work on our objects as they are.
        return api.Record_Component.to_dask_array(self, *arguments, **named)

    def _describe(self, kind: str) -> str:
        name = _TYPE_NAMES.get(self.dtype.char, str(self.dtype))
        return f"<openPMD.{kind} of type '{name}' and with extent {self.shape}>"

    def __repr__(self) -> str:
        return self._describe("Record_Component")


class Mesh_Record_Component(Record_Component):
    position = attribute("position", floats)


class Patch_Record_Component(Record_Component):
    @property
    def ndims(self) -> int:
        return self.ndim

    def load(self) -> np.ndarray:
        return self._load()

    def __repr__(self) -> str:
        return self._describe("Patch_Record_Component")


def _begins_with_buffer(arguments: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """An offset may be an array too. openpmd-api takes it for one only beside another array."""
    if not arguments:
        return False
    others = [*arguments[1:], *named.values()]
    if len(others) == 1 and "offset" not in named and isinstance(others[0], np.ndarray):
        return False
    try:
        memoryview(arguments[0])
    except TypeError:
        return False
    return True


class _BaseRecord(Container, Record_Component):
    """It has components, or else is its own only one, under the name `SCALAR`."""

    unit_dimension = attribute("unitDimension", floats)

    @property
    def scalar(self) -> bool:
        return self._has_values

    def _shows(self, name: str) -> bool:
        return isinstance(self._node[name], ops.Component)

    def _names(self) -> list[str]:
        return [self.SCALAR] if self.scalar else super()._names()

    def __contains__(self, name: object) -> bool:
        return name == self.SCALAR if self.scalar else super().__contains__(name)

    def _child(self, name: str) -> Any:
        return self._wrap(self._item, self._node if self.scalar else self._node[name])

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return Record_Component.__getitem__(self, key)
        if (key == self.SCALAR) != self.scalar and len(self):
            names = "SCALAR" if self.scalar else ", ".join(self)
            raise api.ErrorWrongAPIUsage(f"{self._node.path} has no {key!r}, only {names}.")
        return super().__getitem__(key)


class Record(_BaseRecord):
    _item = Record_Component
    time_offset = attribute("timeOffset", float)

    def __repr__(self) -> str:
        return f"<openPMD.Record of {len(self)} component(s) and {len(self._attrs)} attribute(s)>"


class Mesh(_BaseRecord, Mesh_Record_Component):
    _item = Mesh_Record_Component
    axis_labels = attribute("axisLabels", as_list)
    data_order = attribute("dataOrder")
    geometry_parameters = attribute("geometryParameters")
    geometry_string = attribute("geometry")
    grid_global_offset = attribute("gridGlobalOffset", floats)
    grid_spacing = attribute("gridSpacing", floats)
    time_offset = attribute("timeOffset", float)

    def _grid_unit(self) -> Any:
        """openPMD 2.0 has one for each axis, so there it is a list however it is stored."""
        units = floats(self.get_attribute("gridUnitSI"))
        return units if self._origin.is_openpmd_2 or len(units) != 1 else units[0]

    grid_unit_SI = property(_grid_unit, attribute("gridUnitSI").fset)

    @property
    def geometry(self) -> Any:
        return api.Geometry.__members__.get(self.geometry_string, api.Geometry.other)

    @property
    def grid_unit_dimension(self) -> list[list[float]]:
        if not self.contains_attribute("gridUnitDimension"):
            return [list(_LENGTH) for _ in self.axis_labels]
        powers = floats(self.get_attribute("gridUnitDimension"))
        return [powers[at : at + len(_LENGTH)] for at in range(0, len(powers), len(_LENGTH))]

    def __repr__(self) -> str:
        return (
            f"<openPMD.Mesh record with '{len(self)}' record component(s) and "
            f"{len(self._attrs)} attributes>"
        )


class Patch_Record(_BaseRecord, Patch_Record_Component):
    _item = Patch_Record_Component
    _shape_without_values = (1,)

    def __repr__(self) -> str:
        return describe_container("Base_Record_Patch_Record_Component", len(self), len(self._attrs))


class Particle_Patches(Container):
    _item = Patch_Record

    @property
    def num_patches(self) -> int:
        return int(self["numParticles"].shape[0]) if len(self) else 0

    def __repr__(self) -> str:
        return (
            f"<openPMD.Particle_Patches with {len(self)} records and "
            f"{len(self._attrs)} attribute(s)>"
        )


class _EmptyGroup(dict[str, Any]):
    """In openpmd-api every species has patches, if only none."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.attrs: dict[str, Any] = {}


class ParticleSpecies(Container):
    _item = Record

    def _shows(self, name: str) -> bool:
        return name != _PATCHES

    @property
    def particle_patches(self) -> Any:
        absent = _EmptyGroup(f"{self._node.path}/{_PATCHES}")
        return self._wrap(Particle_Patches, self._node.get(_PATCHES, absent))

    def to_df(self, *arguments: Any, **named: Any) -> Any:
        return api.ParticleSpecies.to_df(self, *arguments, **named)

    def to_dask(self, *arguments: Any, **named: Any) -> Any:
        return api.ParticleSpecies.to_dask(self, *arguments, **named)

    def __repr__(self) -> str:
        return (
            f"<openPMD.ParticleSpecies with {len(self)} record(s) and "
            f"{len(self._attrs)} attribute(s)>"
        )


class Mesh_Container(Container):
    _item = Mesh


class Particle_Container(Container):
    _item = ParticleSpecies

    def _shows(self, name: str) -> bool:
        return isinstance(self._node[name], ops.Species)


class Iteration(ApiNode):
    """It holds no file and no values. Opening and closing it matter only to a handover."""

    time = attribute("time", float)
    dt = attribute("dt", float)
    time_unit_SI = attribute("timeUnitSI", float)

    @property
    def _attrs(self) -> Mapping[str, Any]:
        if self._origin.encoding != "variable" or not self._origin.format.startswith("bp"):
            return super()._attrs
        return {"snapshot": np.uint64(self._number), **super()._attrs}

    @property
    def meshes(self) -> Any:
        return self._wrap(Mesh_Container, self._node.meshes)

    @property
    def particles(self) -> Any:
        return self._wrap(Particle_Container, self._node.particles)

    def open(self) -> Self:
        self._note_open_file()
        return self

    def close(self, flush: bool = True) -> None:
        self._handover.open_iterations.discard(self._number)

    def __repr__(self) -> str:
        seconds = self.time * self.time_unit_SI
        return f"<openPMD.Iteration at t = '{seconds:e} s' with {len(self._attrs)} attributes>"


class IndexedIteration(Iteration):
    @property
    def iteration_index(self) -> int:
        return self._number
