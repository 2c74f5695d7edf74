"""What the formats without steps share: one file, which a writer may reopen and add to."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UNREADABLE, ReplacedError
from ..sources.folders import source_at
from ..sources.identity import FileStat, Identity, busy, stat_of
from ..sources.source import Source
from .base import Step, Store, Value
from .memory import spread

_MOST_GROUPS = 32
# They are read whenever a series is opened.
_ENOUGH_ATTRIBUTES_AND_ARRAYS = 400


class WholeFileStore(Store):
    @staticmethod
    def is_open_for_writing(path: str) -> bool:
        """False where the format has no flag for that."""
        return False

    def __init__(self, file: Source) -> None:
        assert file.identity is not None
        self.path, self.identity, self._file = file.path, file.identity, file
        # Later ones may be from the middle of an append, whose end need not add a byte.
        self._first_stat = self.identity.first_stat or file.stat()

    def open_files(self) -> Sequence[Source]:
        return [self._file]

    def __len__(self) -> int:
        return 1

    def sizes(self) -> tuple[int, None]:
        return self._file.size(), None

    def refresh(self) -> None:
        self.identity.require_current()

    def remember(self, groups: Sequence[str]) -> None:
        stat = self._first_stat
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
        if stat is not None and checksums:
            self.identity.fingerprint = _Fingerprint(type(self), self.path, stat, checksums)


class _Fingerprint(NamedTuple):
    """Appending rewrites a file's own tables, so groups are compared, and not bytes."""

    kind: type[WholeFileStore]
    path: str
    stat: FileStat
    checksums: dict[str, int]

    def may_have_been_appended_to(self) -> bool:
        now = stat_of(self.path)
        if now is None or self.stat.is_other_file(now):
            return False
        if now.size == self.stat.size:
            return self.kind.is_open_for_writing(self.path)
        return now.size > self.stat.size

    def samples_stand(self) -> bool:
        before = stat_of(self.path)
        try:
            step = self.kind(source_at(self.path, Identity(self.path, self.path))).step(0)
            return all(_checksum(step, group)[0] == old for group, old in self.checksums.items())
        except (*UNREADABLE, ReplacedError) as error:
            if self.kind.is_open_for_writing(self.path) or stat_of(self.path) != before:
                raise busy(self.path) from error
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
