"""What a job asks of its destination, and what both shapes do alike."""

import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...core.view import View
from ...errors import AccessError, DestinationError, Error
from ...index.base import SeriesIndex
from ...parallel import Workers
from ...sources.ahead import map_ahead
from ...sources.overlap import is_remote, is_same, lies_in, may_be_served
from ...sources.paths import exists, files_of, is_regular, names_in
from .. import durable
from ..checksums import ChecksumFiles, Checksums, Hashes
from ..options import Place, Target, hidden_path
from ..outcome import Outcome, write_error
from ..shared import Shared
from ..state import State
from ..stored import Stored, attempted_checksums


class Work(NamedTuple):
    """Some iterations that are to be written."""

    view: View
    numbers: Iterable[int]
    # None while a run is followed, when the next number may be long in coming.
    total: int | None
    typical_bytes: int
    workers: Workers
    verify: bool
    state: State


@contextmanager
def writing(state: State, place: Place) -> Iterator[None]:
    """Turn whatever a library raises into a WriteError."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        state.require_owner(place)  # another job would have removed our files
        raise write_error(place.path, error) from error


class Sink(ABC):
    def __init__(self, target: Target, shard: tuple[int, int] | None = None) -> None:
        self.target, self.place = target, target.place
        own = "{}of{}-".format(*shard) if shard else ""
        self.scratch_prefix = os.path.basename(hidden_path(self.place, f"tmp-{own}"))
        self.checksum_files = ChecksumFiles(self.place, shard, self.scratch_prefix)
        self._checksums: Checksums | None = None
        # What the report should say of how the destination was treated.
        self.notes: list[str] = []
        # Iterations that came too late for their place, and have to be written once more.
        self.passed_over: set[int] = set()

    @abstractmethod
    def paths(self) -> list[str]:
        """The files and BP folders that are there, whatever they hold."""

    @abstractmethod
    def removable_paths(self) -> list[str]:
        """The same. Raises if one of them may be something else than a copy."""

    @abstractmethod
    def numbers(self) -> set[int]:
        """The iterations that are there, whole or not."""

    @abstractmethod
    def whole_numbers(self) -> set[int]:
        """Those that a cheap look finds whole."""

    @abstractmethod
    def misnamed(self) -> dict[int, str]:
        """By iteration, the files that this destination would not have given their names."""

    @abstractmethod
    def clash(self, mine: set[int] | None) -> str | None:
        """What is in the way of a new copy, or of one shard. It continues the path."""

    @abstractmethod
    def make_way(self, view: View, numbers: list[int]) -> list[int]:
        """Those of `numbers` that the next `write` is to get. Nothing is changed yet.

        Raises if that would lose something.
        """

    @abstractmethod
    def write(self, work: Work) -> Generator[list[Outcome], None, None]:
        """Write and verify, in batches. The numbers come from `make_way`, or from a running job."""

    @abstractmethod
    def read_back(self, number: int) -> Stored: ...

    @abstractmethod
    def has_changed(self, number: int, hashes: Hashes, values: str) -> bool | None:
        """Whether an iteration with these `Stored.checksums` has. None if nothing can tell."""

    @abstractmethod
    def unproven(self) -> set[int]:
        """The iterations that must be compared with the source before checksums can cover them."""

    @abstractmethod
    def vouch_for(self, equal: Iterable[Outcome]) -> None:
        """Let the checksums cover iterations that this job has found equal to the source."""

    @abstractmethod
    def _paths_to_write(self, view: View) -> Iterable[str]: ...

    def shared(self) -> Shared | None:
        """What the iterations share, if they lie in one file."""
        return None

    def faults(self) -> dict[int, str]:
        """Damage that comparing the iterations would not show, each under the nearest of them."""
        return {}

    def has_changed_elsewhere(self) -> bool:
        """Whether a file that all iterations share fails its checksum."""
        return False

    def hidden_path(self) -> str | None:
        """Where iterations lie that are copied, and not under the copy's name."""
        return None

    def remedy_for_difference(self, number: int) -> str:
        """A further sentence, if the user can have one iteration written again."""
        return ""

    def checksums(self) -> Checksums:
        if self._checksums is None:
            self._checksums = self._read_checksums()
        return self._checksums

    def _read_checksums(self) -> Checksums:
        return self.checksum_files.read()

    def _forget(self) -> None:
        """The destination has been written to."""
        self._checksums = None

    def listed_members(self) -> set[str]:
        """The files or BP folders that have checksums."""
        known = self._checksums
        return self.checksum_files.member_names() if known is None else set(known.members)

    def listed_numbers(self) -> set[int]:
        """The iterations that were once copied."""
        return set(self.checksums().origins)

    def needs_reading_for_checksums(self, number: int) -> bool:
        return True

    def changes(self, numbers: list[int], workers: Workers) -> Iterator[tuple[int, bool | None]]:
        """Each with whether it has changed since it was written, without the source."""
        read = [number for number in numbers if self.needs_reading_for_checksums(number)]
        yield from ((number, False) for number in set(numbers).difference(read))
        with closing(attempted_checksums(map(self.read_back, read), workers)) as found:
            for number, checksums in zip(read, found, strict=True):
                if isinstance(checksums, AccessError):
                    raise checksums
                yield number, self.has_changed(number, *checksums)

    def commit(self, state: State, verify: bool) -> None:
        """Give the copy its name, if its parts do not have theirs already, and its checksums."""
        self.checksum_files.merge()
        self._forget()

    def stop(self, state: State, verify: bool, is_following: bool) -> None:
        """The job has failed or was interrupted. Keep what it has copied, as far as that goes."""
        with suppress(OSError):
            state.require_owner(self.place)
            self.checksum_files.merge()

    def close(self) -> None:  # noqa: B027
        """The job has ended, well or not."""

    def refusal(self, cause: str) -> DestinationError:
        """It never advises --overwrite: what is there may be the only copy of a run."""
        self.removable_paths()  # another series in the way has a message of its own
        return DestinationError(f"{self.place.path} {cause} Or choose another destination.")

    def refuse_clash(self, mine: set[int] | None = None) -> None:
        """Raise if anything is in the way of a new copy, or of one shard."""
        if clash := self.clash(mine):
            raise self.refusal(f"{clash}. Use --resume (resume=True) to continue it.")

    def state(self) -> State | None:
        return State.read(self.place.state_path)

    def state_if_readable(self) -> State | None:
        with suppress(DestinationError):
            return self.state()
        return None

    def save(self, state: State, replace: bool = True) -> None:
        durable.write_text(self.place.state_path, state.to_text(), self.scratch_prefix, replace)

    def announce_to_paraview(self, replaced: State | None) -> None:
        path = os.path.join(self.place.folder, "paraview.pmd")
        outdated = False
        if replaced and replaced.pattern != self.place.name and is_regular(path):
            outdated = Path(path).read_bytes() == os.fsencode(replaced.pattern + "\n")
        if outdated or not os.path.lexists(path):
            durable.write_text(path, self.place.name + "\n", self.scratch_prefix, outdated)

    def _leftovers(self) -> list[str]:
        """A shard has only its own, since the others may be running."""
        names = (n for n in names_in(self.place.folder) if n.startswith(self.scratch_prefix))
        return [os.path.join(self.place.folder, name) for name in names]

    def recover(self) -> None:
        """A job that was killed while it replaced a BP folder has left that without its name."""
        for scratch in self._leftovers():
            with suppress(AccessError):  # another user's, which cannot be removed either
                durable.put_back(scratch, self.place.folder)

    def remove_leftovers(self) -> None:
        self.recover()
        for scratch in self._leftovers():
            shutil.rmtree(scratch, ignore_errors=True)

    def remove_all(self) -> None:
        """Each path is renamed first, so that nothing half-removed ever has a copy's name."""
        paths = self.removable_paths()
        trash = tempfile.mkdtemp(prefix=self.scratch_prefix, dir=self.place.folder)
        for path in paths:
            durable.rename(path, os.path.join(trash, os.path.basename(path)))
        durable.sync(self.place.folder)
        shutil.rmtree(trash)
        self.remove_checksums()

    def remove_checksums(self) -> None:
        self.checksum_files.remove()
        self._forget()

    def free_bytes(self) -> int:
        folder = self.place.folder
        while not exists(folder):
            folder = os.path.dirname(folder)
        return shutil.disk_usage(folder).free

    def refuse_if_source(self, view: View, removing: bool = False) -> None:
        """Whatever the options, nothing may be written into the source or over it."""
        for part in view.index.parts:
            self._refuse_if_part(view, part, removing)

    def _refuse_if_part(self, view: View, index: SeriesIndex, removing: bool) -> None:
        sources, there, folder = set(index.files()), self.paths(), self.place.folder
        if there and removing:
            sources |= index.linked_files()
        overlaps = lies_in([folder, *there], sources)
        if there and not overlaps:
            # File by file too, since two BP folders may share theirs through links.
            overlaps = lies_in(_with_their_files(sources), _with_their_files(there))
        own = None if index.members is None else index.members.pattern
        if own is not None and is_same(own.folder, folder):
            names = map(os.path.basename, self._paths_to_write(view))
            overlaps = overlaps or any(own.number_in(name) is not None for name in names)
        if overlaps:
            raise DestinationError(
                f"{self.place.path} is, lies inside or links to the source {index.path}, which "
                "is never written to. Choose another folder or name."
            )
        if there and is_remote(index.path):
            is_ours = self.state_if_readable() is not None
            if (removing and not is_ours) or (
                (removing or not is_ours) and may_be_served(there, index.files())
            ):
                raise DestinationError(
                    f"{self.place.path} may be the very series that {index.path} leads to, and a "
                    "source is never written to. Choose another folder or name."
                )


def _with_their_files(paths: Collection[str]) -> set[str]:
    return set(paths).union(*map_ahead(files_of, list(paths)))
