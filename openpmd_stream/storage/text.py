"""The JSON and TOML layout of openpmd-api, parsed whole by the standard library.

Going through openpmd-api would drop records that it finds odd, lose attribute types and leave
stale memory in unwritten cells. The layout is in its docs, under backends/json.
"""

import json
import re
import tomllib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import DamagedError, UnsupportedError
from ..sources.cache import Cache
from ..sources.source import Source
from . import limits
from .base import Array, Attributes, Remark, Step, Tree, Value, decode, fill_value, is_number
from .boxes import Box
from .memory import MemoryArray
from .whole_file import WholeFileStore

_TYPES = {
    "CHAR": "i1", "SCHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4",
    "UINT": "u4", "LONG": "i8", "ULONG": "u8", "LONGLONG": "i8", "ULONGLONG": "u8", "FLOAT": "f4",
    "DOUBLE": "f8", "LONG_DOUBLE": "g", "CFLOAT": "c8", "CDOUBLE": "c16", "CLONG_DOUBLE": "G",
    "BOOL": "?", "ARR_DBL_7": "f8",
}  # fmt: skip
_BOOKKEEPING = ("platform_byte_widths", "__openPMD_internal")
_ARRAY_KEYS = ("datatype", "data", "extent")
_documents: Cache[tuple[bytes, int], dict[str, Any]] = Cache(2)


def text_format(head: bytes) -> str | None:
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"{"):
        return "json"
    table = rb"^\s*\[(attributes|data[.\]]|platform_byte_widths|__openPMD_internal)"
    return "toml" if re.search(table, start, re.MULTILINE) else None


class TextStore(WholeFileStore):
    def __init__(self, file: Source) -> None:
        super().__init__(file)
        self.format = text_format(file.read(0, min(file.size(), 4096))) or "json"
        self._step = TextStep(file, self.format)
        self._step.document()

    def step(self, position: int) -> Step:
        return self._step


class TextStep(Step):
    is_whole_file = True

    def __init__(self, file: Source, kind: str) -> None:
        self.file, self._kind = file, kind

    def document(self) -> dict[str, Any]:
        identity = self.file.identity
        assert identity is not None
        key = identity.token, identity.appends
        document = _documents.get(key)
        return _documents.put(key, self._parse()) if document is None else document

    def _parse(self) -> dict[str, Any]:
        size = self.file.size()
        self.file.require(0, 1)
        limits.check(self.file.path, "bytes of text", size, limits.TEXT_FILE_BYTES)
        raw = bytearray(size)
        self.file.read_into(0, memoryview(raw))
        try:
            text = decode(bytes(raw)).removeprefix("\ufeff")
            document = json.loads(text) if self._kind == "json" else tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise DamagedError(
                f"{self.file.path} is not valid {self._kind.upper()}: {error}. Its writer may not "
                "have finished; otherwise correct that place in a copy of the file."
            ) from error
        return {name: node for name, node in document.items() if name not in _BOOKKEEPING}

    def _node(self, path: str) -> dict[str, Any] | None:
        node: Any = {"": self.document()}
        for name in path.split("/"):
            node = node.get(name) if isinstance(node, dict) else None
        return node if isinstance(node, dict) else None

    def _gather(self, paths: Sequence[str], skip_numbers_in: str | None) -> Tree:
        remarks: list[Remark] = []
        tree = Tree({}, {}, remarks)
        for path in paths:
            if self._node(path) is not None:
                self._collect(path, tree, remarks, skip_numbers_in)
        return tree

    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        return self._gather(paths, None)

    def read_except(self, parent: str) -> Tree:
        return self._gather([""], parent)

    def _collect(
        self, path: str, tree: Tree, remarks: list[Remark], skip_numbers_in: str | None
    ) -> None:
        limits.check(self.file.path, "nested groups", path.count("/"), limits.NESTING)
        tree.attrs[path] = self.attributes(path)
        node = self._node(path) or {}
        is_array = isinstance(node.get("datatype"), str)
        if is_array:
            tree.arrays[path] = self._convert(path, _array, node)
        for name, entry in node.items():
            is_understood = isinstance(entry, dict | None) or (is_array and name in _ARRAY_KEYS)
            if not is_understood:
                remarks.append(Remark(f"{path}/{name}", "is neither a group nor an array", True))
        for name in self.children(path):
            if not (path == skip_numbers_in and is_number(name)):
                self._collect(f"{path}/{name}", tree, remarks, skip_numbers_in)

    def attributes(self, path: str) -> Attributes:
        stored = (self._node(path) or {}).get("attributes")
        if not isinstance(stored, dict):
            return {}
        return {name: self._convert(f"{path}/{name}", _value, stored[name]) for name in stored}

    def children(self, parent: str) -> list[str]:
        node = self._node(parent) or {}
        return [name for name in node if name != "attributes" and isinstance(node[name], dict)]

    def _convert(self, path: str, convert: Any, stored: Any) -> Any:
        try:
            return convert(stored)
        except (ValueError, TypeError, KeyError, IndexError, OverflowError) as error:
            raise UnsupportedError(
                f"{self.file.path}: {path} is not laid out as openpmd-api writes it ({error}). "
                "Correct that entry in a copy of the file."
            ) from error


def _value(stored: Any) -> Value:
    if isinstance(stored, dict):
        kind, stored = stored["datatype"].removeprefix("VEC_"), stored["value"]
        if kind == "STRING":
            return stored
        values = _numbers(stored, np.dtype(_TYPES[kind]))[0]
    elif isinstance(stored, str) or (isinstance(stored, list) and isinstance(stored[0], str)):
        return stored
    else:  # the short form, the default in TOML, stores no type
        values = np.array(stored)
        values = values.astype("f8") if values.dtype.hasobject else values
    values.flags.writeable = False
    return values if values.ndim else values[()]


def _numbers(stored: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values, and where they are null."""
    cells = np.array(stored, object)
    null = np.asarray(np.equal(cells, np.array(None)))
    part = np.zeros((), dtype).real.dtype
    cells[null] = fill_value(part)
    if part == np.uint64:  # TOML's integers are signed, so large ones wrap round
        cells %= 2**64
    values = cells.astype(part)
    if dtype.kind == "c" and values.size:
        return values.view(dtype)[..., 0], np.asarray(null.all(axis=-1))
    return values.astype(dtype, copy=False), null


def _array(node: dict[str, Any]) -> Array:
    dtype = np.dtype(_TYPES[node["datatype"]])
    if "data" not in node:  # a template declares the array and stores no values
        return MemoryArray(np.broadcast_to(fill_value(dtype), node["extent"]), [])
    values, null = _numbers(node["data"], dtype)
    return MemoryArray(values, _written_rows(~null) if null.any() and null.ndim else None)


def _written_rows(written: np.ndarray) -> list[Box]:
    edges = np.argwhere(np.diff(written, axis=-1, prepend=False, append=False)).tolist()
    ones = (1,) * (written.ndim - 1)
    return [
        Box(tuple(first), (*ones, end[-1] - first[-1]))
        for first, end in zip(edges[::2], edges[1::2], strict=True)
    ]
