"""A group-based HDF5 series. It is closed after each batch, which bounds what HDF5 keeps."""

from contextlib import ExitStack
from typing import Any

from ...storage.base import within
from ..draft import Draft
from ..options import Target
from .hdf5 import WITH_DENSE_STORAGE, Output, as_arrays, fill, opened


class Appender:
    def __init__(self, path: str, target: Target, iterations: int) -> None:
        self._path, self._target, self._exists = path, target, iterations > 0
        self._open = ExitStack()
        self._file: tuple[Any, Output] | None = None

    def append(self, draft: Draft) -> None:
        if self._file is None:
            # A later iteration may have large attributes, and /data gets many members.
            self._file = self._open.enter_context(
                opened(self._path, WITH_DENSE_STORAGE, self._exists)
            )
            self._exists = True
        file, output = self._file
        # The iteration first: if the source fails in it, nothing else has changed.
        own = draft.without_shared_part(self._target)
        fill(file, output, as_arrays(own.attrs), own.arrays, self._target)
        attrs = {p: one for p, one in draft.attrs.items() if not within(p, draft.group)}
        arrays = {p: one for p, one in draft.arrays.items() if not within(p, draft.group)}
        fill(file, output, as_arrays(attrs), arrays, self._target, may_exist=True)

    def flush(self) -> None:
        self._file = None
        self._open.close()

    def close(self) -> None:
        self.flush()


def keep_iterations(path: str, numbers: list[int]) -> None:
    """Remove the others."""
    with opened(path, WITH_DENSE_STORAGE, exists=True) as (file, _):
        for name in set(filter(str.isdigit, file["data"])).difference(map(str, numbers)):
            del file["data"][name]


def complete_folders(path: str, folders: list[str]) -> None:
    """The standard wants in every iteration the groups that the root names."""
    with opened(path, WITH_DENSE_STORAGE, exists=True) as (file, _):
        for name in file["data"]:
            for folder in folders if name.isdigit() else ():
                file.require_group(f"data/{name}/{folder}")
