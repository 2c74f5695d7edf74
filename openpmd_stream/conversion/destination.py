"""The folder that a copy goes to: what is there already, and what may be done to it."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ..core.view import View
from ..errors import DestinationError
from ..index.pattern import Pattern
from ..index.removal import removable_members, require_member
from ..sources.ahead import map_ahead
from ..sources.identity import stamp_of
from ..sources.paths import exists, files_of, is_regular, names_in, real_path
from . import durable
from .state import State


class Destination:
    def __init__(self, pattern: Pattern, shard: tuple[int, int] | None = None) -> None:
        self.pattern = pattern
        stem = os.path.basename(pattern.state_path).removesuffix(".state")
        self.scratch_prefix = f"{stem}.tmp-" + ("{}of{}-".format(*shard) if shard else "")

    def members(self) -> dict[str, int]:
        return self.pattern.existing()

    def member_paths(self) -> list[str]:
        return [os.path.join(self.pattern.folder, name) for name in self.members()]

    def removable_members(self) -> list[str]:
        """All matches of the pattern. Raises if one may be something else than a member."""
        return removable_members(self.pattern)

    def require_replaceable(self, numbers: set[int]) -> None:
        """Raise if the file of one of these iterations is some other series."""
        for number in sorted(numbers):
            require_member(self.pattern, self.pattern.member_name(number), number)

    def refusal(self, cause: str) -> DestinationError:
        """It advises --overwrite only if that would remove nothing but this pattern's files."""
        self.removable_members()
        return DestinationError(
            f"{self.pattern.path} {cause} Use --overwrite (overwrite=True) to delete those files "
            "and start afresh, or choose another destination."
        )

    def state(self) -> State | None:
        return State.read(self.pattern.state_path)

    def state_if_readable(self) -> State | None:
        with suppress(DestinationError):
            return self.state()
        return None

    def save(self, state: State, replace: bool = True) -> None:
        durable.write_text(self.pattern.state_path, state.to_text(), self.scratch_prefix, replace)

    def announce_to_paraview(self, replaced: State | None) -> None:
        path = os.path.join(self.pattern.folder, "paraview.pmd")
        outdated = False
        if replaced and replaced.pattern != self.pattern.name and is_regular(path):
            outdated = Path(path).read_bytes() == os.fsencode(replaced.pattern + "\n")
        if outdated or not os.path.lexists(path):
            durable.write_text(path, self.pattern.name + "\n", self.scratch_prefix, outdated)

    def remove_leftovers(self) -> None:
        """A shard removes only its own, since the others may be running."""
        for name in names_in(self.pattern.folder):
            if name.startswith(self.scratch_prefix):
                shutil.rmtree(os.path.join(self.pattern.folder, name), ignore_errors=True)

    def remove_members(self) -> None:
        """Each leaves the pattern by a rename, so that no half-removed one ever matches it."""
        members = self.removable_members()
        trash = tempfile.mkdtemp(prefix=self.scratch_prefix, dir=self.pattern.folder)
        for path in members:
            os.rename(path, os.path.join(trash, os.path.basename(path)))
        durable.sync(self.pattern.folder)
        shutil.rmtree(trash)

    def free_bytes(self) -> int:
        folder = self.pattern.folder
        while not exists(folder):
            folder = os.path.dirname(folder)
        return shutil.disk_usage(folder).free

    def refuse_if_source(self, view: View, removing: bool = False) -> None:
        """Whatever the options, nothing may be written into the source or over it."""
        catalog, folder = view.catalog, os.path.realpath(self.pattern.folder)
        sources = set(map_ahead(real_path, catalog.files()))
        members = self.member_paths()
        if members and removing and view.catalog.format == "hdf5":
            from ..storage.hdf5.links import linked_files

            sources = sources.union(*map(linked_files, sources))
        overlaps = (
            _has_ancestor_in(folder, sources)
            or any(_has_ancestor_in(path, sources) for path in map_ahead(real_path, members))
            or (bool(members) and self._holds_any(members, sources))
        )
        own = None if catalog.members is None else catalog.members.pattern
        if own is not None and os.path.realpath(own.folder) == folder:
            names = map(self.pattern.member_name, catalog.numbers)
            overlaps = overlaps or any(own.number_in(name) is not None for name in names)
        if overlaps:
            raise DestinationError(
                f"{self.pattern.path} is, lies inside or links to the source {view.path}, which "
                "is never written to. Choose another folder or name."
            )

    def _holds_any(self, members: list[str], sources: set[str]) -> bool:
        real = {os.path.realpath(path) for path in members}
        if any(_has_ancestor_in(source, real) for source in sources):
            return True
        return not _inodes(members).isdisjoint(_inodes(list(sources)))


def _has_ancestor_in(path: str, folders: set[str]) -> bool:
    while path not in folders and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path in folders


def _inodes(paths: list[str]) -> set[tuple[int, int]]:
    files = [file for listed in map_ahead(files_of, paths) for file in listed]
    return {(stamp.device, stamp.inode) for stamp in filter(None, map_ahead(stamp_of, files))}
