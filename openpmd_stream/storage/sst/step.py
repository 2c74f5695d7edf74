"""One step of a stream. Its attributes have arrived, and its arrays are fetched when read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import UnsupportedError
from .. import limits
from ..base import Array, Value, fill_value
from ..boxes import Box, as_slices, overlap, split
from ..memory import UnreadableArray
from .connection import Connection

_LARGEST_REQUEST_BYTES = 16 << 20


class StreamStep(NamedTuple):
    # Among all that the writer has made, from 0.
    position: int
    attrs: dict[str, dict[str, Value]]
    arrays: dict[str, Array]
    # The attributes whose values cannot be passed to Python.
    left_out: list[str]

    @staticmethod
    def of(connection: Connection, reply: Any) -> "StreamStep":
        position, attributes, variables = reply
        step = StreamStep(position, {}, {}, [])
        for name, value in attributes.items():
            node, _, key = name.rpartition("/")
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
            if value is None:
                step.left_out.append(name)
            else:
                step.attrs.setdefault(node, {})[key] = value
        for name, facts in variables.items():
            if isinstance(facts, str):
                cause = f"{connection.path}: {name} ({facts}) cannot be read from a stream."
                step.arrays[name] = UnreadableArray(
                    UnsupportedError(f"{cause} Write it to a file.")
                )
            else:
                step.arrays[name] = StreamArray(connection, name, *facts)
        return step


class StreamArray(Array):
    def __init__(
        self,
        connection: Connection,
        name: str,
        dtype: str,
        shape: tuple[int, ...],
        blocks: list[tuple[tuple[int, ...], tuple[int, ...]]],
    ) -> None:
        self._connection, self._turn, self._name = connection, connection.turn, name
        self.dtype, self.shape = np.dtype(dtype), shape
        self._blocks = [Box(offset, extent) for offset, extent in blocks if all(extent)]

    def blocks(self) -> list[Box]:
        return list(self._blocks)

    def read(self, picks: Sequence[range]) -> np.ndarray:
        label = f"{self._connection.path}: {self._name}"
        out = limits.allocate([len(pick) for pick in picks], self.dtype, label)
        around = Box(tuple(p[0] for p in picks), tuple(p[-1] + 1 - p[0] for p in picks))
        for box in split(around, _LARGEST_REQUEST_BYTES // self.dtype.itemsize):
            if hit := overlap(picks, box):
                in_box, in_result = hit
                values = self._connection.read(self._turn, self._name, box, fill_value(self.dtype))
                out[in_result] = values[as_slices(in_box)]
        return out
