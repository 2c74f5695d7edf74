"""Whether the source has changed while a job worked on it."""

import copy

from ..errors import UNREADABLE, ReplacedError
from ..index.catalog import Catalog
from ..problems import Problem
from ..sources.ahead import map_ahead
from ..sources.identity import Stamp, stamp_of
from ..sources.paths import files_of
from ..storage.formats import is_stream
from .report import Report


class Survey:
    """Taken before the work. Only a `thorough` one, of every file, can prove a copy complete."""

    def __init__(self, catalog: Catalog, thorough: bool) -> None:
        self._catalog = catalog
        self._paths = _with_linked_files(catalog) if thorough else []
        self._stamps = _stamps(self._paths)

    def note_changes(self, report: Report) -> None:
        if is_stream(self._catalog.path):  # what has passed by cannot change
            return
        if self._has_grown() or self._was_written_to():
            message = "the source has changed meanwhile. `convert --resume` picks up what is new."
            report.problems.append(Problem("unfinished", message))

    def _has_grown(self) -> bool:
        """Since it was opened, which may be long before this survey."""
        now = copy.deepcopy(self._catalog)  # the caller's series must not change under them
        try:
            now.refresh()
        except (*UNREADABLE, ReplacedError):
            return True
        return now.extent() != self._catalog.extent()

    def _was_written_to(self) -> bool:
        now = _stamps(self._paths)
        # A member may be deleted. If the copy lacks it, the report says that.
        if self._catalog.members is None and now.keys() != self._stamps.keys():
            return True
        known = self._stamps
        return not all(path in known and known[path].has_same_bytes(now[path]) for path in now)


def _with_linked_files(catalog: Catalog) -> list[str]:
    linked = () if catalog.store is None else catalog.linked_files()
    return [*catalog.files(), *linked]


def _stamps(paths: list[str]) -> dict[str, Stamp]:
    files = [file for listed in map_ahead(files_of, paths) for file in listed]
    stamps = zip(files, map_ahead(stamp_of, files), strict=True)
    return {file: stamp for file, stamp in stamps if stamp is not None}
