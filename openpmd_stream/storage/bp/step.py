"""A BP step as tables of named entries, and a directory for steps too crowded to read whole."""

import copy
import functools
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ...errors import Error
from ..base import (
    BAD_BYTES,
    Array,
    Attributes,
    Step,
    Tree,
    Value,
    damaged_metadata,
    decode,
    encode,
    is_number,
    within,
)
from ..memory import children_of
from .array import as_block_array, join_arrays

# With more entries in a table, a step is taken to hold many iterations.
CROWDED = 4000
# The least that a disk loses at once.
ZEROED_SECTOR = bytes(512)

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Owner = TypeVar("Owner", bound="BpStep")


class Decoded:
    """What has been decoded so far."""

    def __init__(self) -> None:
        self.attrs: dict[str, dict[str, Value]] = {}
        self.arrays: dict[str, list[Array]] = {}

    def tree(self) -> Tree:
        arrays = {
            name: parts[0] if len(parts) == 1 else join_arrays(parts)
            for name, parts in self.arrays.items()
        }
        return Tree(dict(self.attrs), arrays)


class Table(ABC):
    """Named entries: all attributes, or all arrays. A token is a number that finds one again."""

    count: int

    @abstractmethod
    def batches(self) -> Iterable[tuple[Sequence[bytes], Sequence[int]]]:
        """The names and their tokens, a bounded number at a time."""

    @abstractmethod
    def decode(self, tokens: Sequence[int] | None, found: Decoded) -> None:
        """Decode the entries with these ascending tokens, or all."""


def decoding(
    method: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Report what Python raises on impossible bytes as damage."""

    @functools.wraps(method)
    def checked(step: Owner, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return method(step, *args, **kwargs)
        except Error:
            raise
        except BAD_BYTES as error:
            raise damaged_metadata(step.label, error) from error

    return checked


class BpStep(Step):
    def __init__(self, label: str) -> None:
        self.label = label
        # Tokens by the first two levels of the path, then by table; arrays and attributes apart.
        self.directory: dict[tuple[bool, int], dict[str, array[int]]] | None = None
        self._memo: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_memo": {}}

    @abstractmethod
    def _open_tables(self, arrays: bool) -> list[Table]:
        """The tables of arrays, or of attributes. Entries in later ones win."""

    @abstractmethod
    def require_whole_end(self) -> None:
        """Raise if zeros have overwritten the step's last bytes, as a power cut does.

        Zeros often decode without an error, into shorter names, fewer entries or other places.
        """

    def tables(self, arrays: bool) -> list[Table]:
        key = "array tables" if arrays else "attribute tables"
        if key not in self._memo:
            self._memo[key] = self._open_tables(arrays)
        tables: list[Table] = self._memo[key]
        return tables

    def _crowded(self, arrays: bool = False) -> bool:
        return self.directory is not None or any(t.count > CROWDED for t in self.tables(arrays))

    def _tokens(self, arrays: bool, position: int) -> dict[str, "array[int]"]:
        directory = self.directory = self.directory or {}
        if (arrays, position) not in directory:
            tokens: dict[bytes, array[int]] = {}
            for names, numbers in self.tables(arrays)[position].batches():
                for name, token in zip(names, numbers, strict=True):
                    node = name if arrays else name.rpartition(b"/")[0]
                    key = b"/".join(node.split(b"/", 3)[:3])
                    if key not in tokens:
                        tokens[key] = array("I")
                    tokens[key].append(token)
            directory[arrays, position] = {decode(key): tokens[key] for key in tokens}
        return directory[arrays, position]

    def _read_keys(self, choose: Callable[[dict[str, Any]], Iterable[str]], arrays: bool) -> Tree:
        found = Decoded()
        for kind in (False, True) if arrays else (False,):
            for position, table in enumerate(self.tables(kind)):
                tokens = self._tokens(kind, position)
                chosen = sorted(token for key in choose(tokens) for token in tokens[key])
                if chosen:
                    table.decode(chosen, found)
        return found.tree()

    def _decoded(self, kind: str) -> dict[str, Any]:
        """All "attrs" or all "arrays"."""
        if kind not in self._memo:
            found = Decoded()
            for table in self.tables(kind == "arrays"):
                table.decode(None, found)
            self._memo[kind] = getattr(found.tree(), kind)
        decoded: dict[str, Any] = self._memo[kind]
        return decoded

    def _read_all(self, arrays: bool) -> Tree:
        return Tree(self._decoded("attrs"), self._decoded("arrays") if arrays else {})

    @decoding
    def read(self, paths: Sequence[str], arrays: bool = True) -> Tree:
        if not self._crowded():
            return self._read_all(arrays)
        return self._read_keys(lambda keys: _keys_for(paths, keys), arrays)

    @decoding
    def read_whole(self) -> Tree:
        """With every array decoded, so that all damage shows. A crowded step is refused."""
        if self._crowded() or self._crowded(arrays=True):
            raise ValueError("it is crowded")
        attrs, arrays, _ = self._read_all(True)
        return Tree(attrs, {name: as_block_array(one) or one for name, one in arrays.items()})

    @decoding
    def read_except(self, parent: str) -> Tree:
        if not self._crowded():
            return self._read_all(True)

        def outside(key: str) -> bool:
            above, _, name = key.rpartition("/")
            return not (above.endswith(parent) and is_number(name))

        return self._read_keys(lambda keys: filter(outside, keys), True)

    @decoding
    def attributes(self, path: str) -> Attributes:
        if not self._crowded():
            return self._read_all(False).attrs.get(path, {})
        key = "/".join(path.split("/", 3)[:3])
        return self._read_keys(lambda keys: {key} & keys.keys(), False).attrs.get(path, {})

    @decoding
    def attribute(self, path: str, name: str) -> Value:
        if "attrs" in self._memo or self._crowded():
            return self.attributes(path).get(name)
        wanted, found = encode(f"{path}/{name}"), Decoded()
        for table, names, tokens in reversed(self._attribute_listing()):
            if wanted in names:
                last = len(names) - 1 - names[::-1].index(wanted)  # later entries win
                table.decode([tokens[last]], found)
                return found.attrs[path][name]
        return None

    def _attribute_listing(self) -> list[tuple[Table, Sequence[bytes], Sequence[int]]]:
        if "listing" not in self._memo:
            tables = self.tables(False)
            self._memo["listing"] = [(t, *batch) for t in tables for batch in t.batches()]
        listing: list[tuple[Table, Sequence[bytes], Sequence[int]]] = self._memo["listing"]
        return listing

    @decoding
    def attribute_names(self) -> Sequence[bytes]:
        listing = self._attribute_listing()
        if len(listing) == 1:
            _, names, _ = listing[0]
            return names
        return [name for _, names, _ in listing for name in names]

    def peek(self, path: str) -> Array | bool:
        arrays = self._memo.get("arrays")
        if arrays is None:
            arrays = self.uncrowded_arrays()
        found = arrays.get(path)
        if found is not None:
            return found
        below = path + "/"
        return any(name.startswith(below) for name in arrays)

    @decoding
    def uncrowded_arrays(self) -> dict[str, Array]:
        """All arrays of the step, or none if it has too many to decode at once."""
        return {} if self._crowded(arrays=True) else self._decoded("arrays")

    @decoding
    def has_arrays(self) -> bool:
        return any(table.count for table in self.tables(True))

    @decoding
    def children(self, parent: str) -> list[str]:
        if "attrs" in self._memo:  # as in a file's first step, whose root was looked at
            return children_of(parent, [*self._decoded("attrs"), *self._decoded("arrays")])
        paths: list[str] = []
        for arrays in False, True:
            for position, table in enumerate(self.tables(arrays)):
                if self._crowded() and parent.count("/") < 2:
                    paths += self._tokens(arrays, position)
                    continue
                for names, _ in table.batches():
                    nodes = names if arrays else {name.rpartition(b"/")[0] for name in names}
                    paths += map(decode, nodes)
        return children_of(parent, paths)

    def portable(self, paths: Sequence[str]) -> Self:
        light = copy.copy(self)
        if self.directory is not None:
            light.directory = {
                table: {key: tokens[key] for key in _keys_for(paths, tokens)}
                for table, tokens in self.directory.copy().items()  # a thread may add to it
            }
        return light


def _keys_for(paths: Sequence[str], keys: dict[str, Any]) -> set[str]:
    chosen = set()
    for path in paths:
        levels = path.split("/", 3)[:3]
        own_key = "/".join(levels)
        if len(levels) < 3:
            chosen |= {key for key in keys if not path or within(key, path)}
        elif own_key in keys:
            chosen.add(own_key)
    return chosen


def runs(numbers: Sequence[int], gap: int, longest: int) -> Iterable[Sequence[int]]:
    """Split ascending numbers where they jump by more than `gap` or span more than `longest`."""
    if numbers and numbers[-1] - numbers[0] < min(len(numbers) + gap, longest):
        yield numbers
        return
    first = 0
    for end in range(1, len(numbers) + 1):
        if (
            end == len(numbers)
            or numbers[end] - numbers[end - 1] > gap
            or numbers[end] - numbers[first] >= longest
        ):
            yield numbers[first:end]
            first = end
