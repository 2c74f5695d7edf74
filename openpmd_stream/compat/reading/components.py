"""The objects that hold values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import openpmd_stream as ops

from . import selection
from .attributable import api, attribute, floats
from .node import Node

_TYPE_NAMES = {
    "?": "BOOL", "b": "CHAR", "B": "UCHAR", "h": "SHORT", "H": "USHORT", "i": "INT", "I": "UINT",
    "l": "LONG", "L": "ULONG", "q": "LONGLONG", "Q": "ULONGLONG", "f": "FLOAT", "d": "DOUBLE",
    "g": "LONG_DOUBLE", "F": "CFLOAT", "D": "CDOUBLE", "G": "CLONG_DOUBLE",
}  # fmt: skip


class Record_Component(Node):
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
        if self.constant or not self._node.shape:
            return table([api.WrittenChunkInfo([0] * self.ndim, self.shape)])
        self._note_open_file()
        blocks = self._node.blocks()
        return table([api.WrittenChunkInfo(block.offset, block.extent) for block in blocks])

    def __getitem__(self, key: Any) -> Any:
        self._require_values()
        return self._read(selection.from_subscript(key, self.shape))

    def load_chunk(self, *arguments: Any, **named: Any) -> np.ndarray | None:
        """``load_chunk(offset, extent)``, or ``load_chunk(buffer, offset, extent)`` to fill one."""
        if _begins_with_buffer(arguments, named):
            self._fill(*arguments, **named)
            return None
        return self._load(*arguments, **named)

    def _load(
        self, offset: Sequence[int] = selection.START, extent: Sequence[int] = selection.REST
    ) -> np.ndarray:
        self._require_values()
        return self._read(selection.from_chunk(offset, extent, self.shape))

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
