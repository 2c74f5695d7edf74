"""What the formats without steps share: one file, which a writer may reopen and add to."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UNREADABLE, ReplacedError
from .base import Step, Store, Value
from .files import File
from .identity import Identity, Stamp, stamp_of
from .sampling import spread

_MOST_GROUPS = 32
# Each costs HDF5 about 30 µs whenever a series is opened.
_ENOUGH_ATTRIBUTES_AND_ARRAYS = 400


class WholeFileStore(Store):
    def __init__(self, file: File) -> None:
        assert file.identity is not None
        self.path, self.identity, self._file = file.path, file.identity, file

    def __len__(self) -> int:
        return 1

    def sizes(self) -> tuple[int, None]:
        return self._file.size(), None

    def refresh(self) -> None:
        self.identity.require_current()

    def remember(self, groups: Sequence[str]) -> None:
        stamp = stamp_of(self.path)
        checksums: dict[str, int] = {}
        looked_at = 0
        chosen = spread(groups, _MOST_GROUPS)
        # The last comes first: runs with other optics start from the same beam.
        for group in dict.fromkeys([*chosen[-1:], *chosen]):
            try:
                checksums[group], count = _checksum(self.step(0), group)
            except UNREADABLE:
                continue
            looked_at += count
            if looked_at >= _ENOUGH_ATTRIBUTES_AND_ARRAYS:
                break
        if stamp is not None and checksums:
            self.identity.witness = _Witness(type(self), self.path, stamp, checksums)


class _Witness(NamedTuple):
    """Appending rewrites a file's own tables, so groups are compared, and not bytes."""

    open_store: Callable[[File], Store]
    path: str
    stamp: Stamp
    checksums: dict[str, int]

    def recognises_run(self) -> bool:
        now = stamp_of(self.path)
        if now is None or self.stamp.is_other_file(now) or now.size <= self.stamp.size:
            return False
        try:
            step = self.open_store(File(self.path, Identity(self.path, self.path))).step(0)
            return all(_checksum(step, group)[0] == old for group, old in self.checksums.items())
        except (*UNREADABLE, ReplacedError):
            return False


def _checksum(step: Step, group: str) -> tuple[int, int]:
    """Of a group's attributes and of samples of its arrays; and how many of both it has."""
    tree = step.read([group])
    parts: list[object] = []
    for path, attrs in sorted(tree.attrs.items()):
        parts += [(path, name, _comparable(value)) for name, value in sorted(attrs.items())]
    for path, array in sorted(tree.arrays.items()):
        parts.append((path, array.shape, zlib.crc32(array.sample())))
    return zlib.crc32(ascii(parts).encode()), len(parts)


def _comparable(value: Value) -> object:
    """NumPy's own repr follows the caller's print options."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if value.dtype.char in "gG":  # their padding bytes hold anything
        value = value.astype(np.complex128)
    return value.tolist()
