"""Attributes, read one by one."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np
from h5py import h5a

from ... import limits
from ...base import Attributes, Remark, Value, decode, encode
from .location import Location


class LazyAttributes(Attributes):
    """Each attribute costs HDF5 about 30 µs, so only those that are asked for are read."""

    def __init__(self, place: Location, remarks: list[Remark] | None = None) -> None:
        self._place = place
        self._remarks = [] if remarks is None else remarks
        # One dict for good, since threads fill it side by side. None stands for unread.
        self._values: dict[str, Value] = {}
        self._is_listed = False

    def _listed(self) -> dict[str, Value]:
        if not self._is_listed:
            names: list[bytes] = []
            with self._place.opened() as node:
                h5a.iterate(node, names.append)
            for name in names:
                self._values.setdefault(decode(name))
            self._is_listed = True
        return self._values

    def _load(self, names: Sequence[str]) -> None:
        with self._place.opened() as node:
            values = [self._read(node, name) for name in names]
        # Only now are they known to be this run's.
        self._listed().update(zip(names, values, strict=True))

    def _read(self, node: Any, name: str) -> Value:
        attribute = h5a.open(node, encode(name))
        dtype = attribute.dtype
        names = h5py.check_enum_dtype(dtype) if dtype.metadata else None
        if names:
            text = f"has the attribute {name} as an enum of {names}"
            self._remarks.append(Remark(self._place.node, text, False))
        return _read_attribute(self._place, attribute, dtype)

    def __getitem__(self, name: str) -> Value:
        if self._listed()[name] is None:
            self._load([name])
        return self._listed()[name]

    def items(self) -> Any:
        unread = [name for name, value in self._listed().items() if value is None]
        if unread:
            self._load(unread)
        return self._listed().items()

    def __contains__(self, name: object) -> bool:
        return name in self._listed()

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())


def _read_attribute(place: Location, attribute: Any, dtype: np.dtype) -> Value:
    shape = attribute.shape
    if shape is None or not all(shape):
        return [] if dtype.kind in "SO" else np.empty(0, dtype)
    size = math.prod(shape) * dtype.itemsize
    limits.check(place.path, "bytes in one attribute", size, limits.ATTRIBUTE_BYTES)
    values = np.zeros(shape, dtype)  # an array type adds its axes to the shape
    attribute.read(values, mtype=h5py.h5t.py_create(dtype))
    if dtype.kind in "SO" and h5py.check_string_dtype(dtype):
        texts = [decode(item) if isinstance(item, bytes) else item for item in values.flat]
        if values.ndim > 1:
            return np.array(texts).reshape(values.shape)
        return texts if values.ndim else texts[0]
    if values.dtype.kind in "biufc":
        values = values.astype(values.dtype.char)
    values.flags.writeable = False
    return values if values.ndim else values[()]
