"""The schema 20210209 of openpmd-api 0.14 and 0.15, shown in the usual one.

Its attributes are variables, and an array is the variable "__data__" below its node. Only the
marks of bools are real attributes. So an attribute exists only in the steps that write it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from .. import limits
from ..base import Array, Step, Tree, Value, decode, encode
from ..memory import MemoryStep
from .array import SingleText
from .step import BpStep, Decoded, Table

_SCHEMA = 20210209
_ARRAY = "/__data__"
_MARKS, _USUAL_MARKS = "__openPMD_internal/is_boolean", "__is_boolean__"


def is_withdrawn(first: Step) -> bool:
    """`first` is as it is stored. Only a run's first step says so."""
    schema = first.attributes("__openPMD_internal").get("openPMD2_adios2_schema")
    return isinstance(schema, np.integer) and bool(schema == _SCHEMA)


def has_withdrawn_arrays(stored: Step) -> bool:
    """The sign that any step has, for when the first is damaged."""
    return any(name.endswith(_ARRAY) for name in stored.read([""]).arrays)


class WithdrawnStep(BpStep):
    def __init__(self, stored: BpStep) -> None:
        super().__init__(stored.label)
        self.stored, self.fault = stored, stored.fault

    def _open_tables(self, arrays: bool) -> list[Table]:
        if arrays:
            return [_Arrays(table) for table in self.stored.tables(True)]
        # In the usual schema, /openPMD marks a run's start. Here any change to the root repeats it.
        hidden = None if is_withdrawn(self.stored) else b"/openPMD"
        variables = (_Attributes(table, hidden) for table in self.stored.tables(True))
        return [*map(_Marks, self.stored.tables(False)), *variables]

    def require_whole_end(self) -> None:
        self.stored.require_whole_end()

    def inherited(self) -> Step:
        nodes = self.stored.read([_MARKS], arrays=False).attrs
        return MemoryStep(Tree({_usual_mark(path): attrs for path, attrs in nodes.items()}, {}))

    def portable(self, paths: Sequence[str]) -> Self:
        light = super().portable(paths)
        light.stored = self.stored.portable(paths)
        return light


def _usual_mark(path: str) -> str:
    return _USUAL_MARKS + path.removeprefix(_MARKS) if path.startswith(_MARKS) else path


class _Marks(Table):
    def __init__(self, stored: Table) -> None:
        self._stored, self.count = stored, stored.count

    def batches(self) -> Iterator[tuple[Sequence[bytes], Sequence[int]]]:
        for names, tokens in self._stored.batches():
            yield [encode(_usual_mark(decode(name))) for name in names], tokens

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        stored = Decoded()
        self._stored.decode(tokens, stored)
        for path, attrs in stored.attrs.items():
            found.attrs.setdefault(_usual_mark(path), {}).update(attrs)


class _Variables(Table):
    """Those of a table's variables that stand for arrays, or else all the others."""

    are_arrays: bool

    def __init__(self, stored: Table, hidden: bytes | None = None) -> None:
        self._stored, self._hidden = stored, hidden

    @cached_property
    def count(self) -> int:  # type: ignore[override]
        return sum(len(tokens) for _, tokens in self.batches())

    def batches(self) -> Iterator[tuple[Sequence[bytes], Sequence[int]]]:
        ending = encode(_ARRAY)
        for names, tokens in self._stored.batches():
            own = [
                at
                for at, name in enumerate(names)
                if name.endswith(ending) == self.are_arrays and name != self._hidden
            ]
            yield [names[at].removesuffix(ending) for at in own], [tokens[at] for at in own]

    def _variables(self, tokens: Sequence[int] | None) -> Iterable[tuple[str, list[Array]]]:
        if tokens is None:
            tokens = [token for _, batch in self.batches() for token in batch]
        stored = Decoded()
        if tokens:
            self._stored.decode(tokens, stored)
        return stored.arrays.items()


class _Arrays(_Variables):
    are_arrays = True

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        for name, parts in self._variables(tokens):
            found.arrays.setdefault(name.removesuffix(_ARRAY), []).extend(parts)


class _Attributes(_Variables):
    are_arrays = False

    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        for name, parts in self._variables(tokens):
            node, _, key = name.rpartition("/")
            found.attrs.setdefault(node, {})[key] = _value(name, parts[-1])


def _value(name: str, variable: Array) -> Value:
    if isinstance(variable, SingleText):
        return variable.text
    size = np.prod(variable.shape, dtype=object) * variable.dtype.itemsize
    limits.check(name, "bytes in one attribute", size, limits.ATTRIBUTE_BYTES)
    values = variable.read_all()
    if values.ndim == 2 and values.itemsize == 1:  # a list of strings, padded with zeros
        return [decode(row.tobytes().partition(b"\0")[0]) for row in values]
    values.flags.writeable = False
    return values if values.ndim else values[()]
