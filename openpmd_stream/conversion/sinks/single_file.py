"""A copy that is one series: variable-based BP5, or group-based HDF5.

It grows in a hidden folder, and gets its name when it is whole. An earlier copy keeps that name
until the new one has all of its iterations, which are taken from it and not from the source,
since that may have lost or spoiled them.
"""

import heapq
import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from ...core.view import View
from ...errors import DestinationError, Error, WriteError
from ...index.removal import require_series
from ...parallel import Workers
from ...problems import name_iterations
from ...storage.detect import release
from .. import durable
from ..checksums import Checksums, Hashes, Origin, agree, hashes_of
from ..compare import Difference, History, differences
from ..draft import Draft, can_read
from ..options import Target
from ..outcome import Outcome, checksums_of, not_arrived
from ..shared import Shared
from ..state import State
from ..stored import StoredIteration, StoredOutside, was_unfinished
from .appending import Appending, Prepared, prepared_drafts, redrafted
from .base import Sink, Work, writing
from .contents import Checkpoint, Contents, Unfinished


class SingleFile(Sink):
    """Unless it `may_be_unfinished`, only a copy that has its name counts."""

    def __init__(self, target: Target, may_be_unfinished: bool = True) -> None:
        super().__init__(target)
        self._is_bp, self._may_be_unfinished = target.is_variable_based, may_be_unfinished
        self._hidden = Unfinished(self.place, self._is_bp)
        # What is there, and where it can be cut. None until it is looked at.
        self._found: tuple[Contents, list[Checkpoint]] | None = None
        self._named_hashes: Hashes | None = None
        # The iterations that are known to be as they were written, and what comparing has added.
        self._proven: set[int] = set()
        self._compared: dict[int, Origin] = {}
        # Where the next `write` goes on, or else what it takes over from the earlier copy.
        self._start = Checkpoint()
        self._carried: list[int] = []
        self._written: Appending | None = None

    def _look(self) -> tuple[Contents, list[Checkpoint]]:
        if self._found is None:
            named = self._named_copy()
            hidden = self._unfinished_copy() if self._may_be_unfinished else None
            has_all = hidden is not None and set(hidden[0].numbers) >= set(named[0].numbers)
            self._found = hidden if hidden and has_all else named
        return self._found

    def _unfinished_copy(self) -> tuple[Contents, list[Checkpoint]] | None:
        points = self._hidden.checkpoints()
        if not points:
            return None
        contents = Contents(self._hidden.path, self.target, points[-1].iterations)
        # A kill in the middle of writing leaves an HDF5 file whose tables need not fit together.
        whole = contents.count_whole() if self._is_bp or not contents.faults else 0
        points = [point for point in points if point.iterations <= whole]
        if not points:
            return None
        del contents.numbers[points[-1].iterations :]
        return contents, points

    def _named_copy(self) -> tuple[Contents, list[Checkpoint]]:
        path = self.place.path
        contents = Contents(path, self.target)
        # A kill would destroy an HDF5 file that is open for writing.
        can_grow = self._is_bp and not (contents.faults or os.path.islink(path))
        return contents, [Checkpoint.of(path, len(contents.numbers))] if can_grow else []

    def _is_hidden(self) -> bool:
        return self._look()[0].path == self._hidden.path

    def _is_intact(self) -> bool | None:
        """Whether the copy that has its name agrees with its checksums. None without either."""
        known = self.checksums().members.get(self.place.name)
        if known is None or self._is_hidden() or not os.path.lexists(self.place.path):
            return None
        return agree(known, self._hashes())

    def _hashes(self) -> Hashes:
        if self._named_hashes is None:
            self._named_hashes = hashes_of(self.place.path)
        return self._named_hashes

    def _read_checksums(self) -> Checksums:
        found = super()._read_checksums()
        if self._is_hidden():
            own = self._hidden.origins()
            found.origins |= {n: own[n] for n in self._look()[0].numbers if n in own}
        return found

    def _forget(self) -> None:
        super()._forget()
        self._found = None

    def remove_checksums(self) -> None:
        super().remove_checksums()
        self._named_hashes, self._proven = None, set()

    def paths(self) -> list[str]:
        paths = [self.place.path, *([self._hidden.folder] if self._may_be_unfinished else [])]
        return list(filter(os.path.lexists, paths))

    def removable_paths(self) -> list[str]:
        if os.path.lexists(self.place.path):
            require_series(self.place.path)
        return self.paths()

    def numbers(self) -> set[int]:
        return set(self._look()[0].numbers) if self.paths() else set()

    def whole_numbers(self) -> set[int]:
        contents = self._look()[0]
        whole = set(contents.numbers).difference(contents.faulty())
        if contents.faults and not whole and os.path.lexists(contents.path):
            raise DestinationError(
                f"{self.place.path} is too damaged to tell which run it holds "
                f"({contents.faults[0]}), and may be all that is left of that. Keep it, and choose "
                "another destination."
            )
        return whole

    def misnamed(self) -> dict[int, str]:
        return {}

    def faults(self) -> dict[int, str]:
        contents = self._look()[0]
        return {max(contents.numbers, default=0): fault for fault in contents.faults[:1]}

    def has_changed_elsewhere(self) -> bool:
        return self._is_intact() is False

    def clash(self, mine: set[int] | None) -> str | None:
        if os.path.lexists(self.place.path):
            return "exists already"
        is_begun = self.paths() and (self.numbers() or self._hidden.origins())
        return "was begun, and is not finished" if is_begun else None

    def hidden_path(self) -> str | None:
        self._forget()
        is_hidden = self._is_hidden() or not os.path.lexists(self.place.path)
        return self._hidden.path if is_hidden and self._hidden.checkpoints() else None

    def shared(self) -> Shared:
        return self._look()[0].shared()

    def read_back(self, number: int) -> StoredIteration:
        return self._look()[0].read_back(number)

    def _paths_to_write(self, view: View) -> Iterable[str]:
        return [self.place.path]

    def needs_reading_for_checksums(self, number: int) -> bool:
        return not (self._is_intact() and number in self.checksums().origins)

    def has_changed(self, number: int, hashes: Hashes, values: str) -> bool | None:
        if self._is_intact():
            return False
        if self._outside_has_changed():
            return True
        known = self.checksums().origins.get(number)
        return known.values != values if known and known.values else None

    def _outside_has_changed(self) -> bool:
        """Every iteration shows the root, and would take it along into a new file."""
        known = self.checksums().outside
        return bool(known) and not self._is_hidden() and known != self._look()[0].outside_digest

    def changes(self, numbers: list[int], workers: Workers) -> Iterator[tuple[int, bool | None]]:
        yield from ((number, False) for number in self._proven.intersection(numbers))
        yield from super().changes([n for n in numbers if n not in self._proven], workers)

    def unproven(self) -> set[int]:
        origins, numbers = self.checksums().origins, self.numbers()
        if self._is_intact():
            return numbers - origins.keys()
        if self._is_hidden() and self._is_bp:  # the others are held to their digests at the end
            return {n for n in numbers if n not in origins or not origins[n].values}
        return numbers

    def vouch_for(self, equal: Iterable[Outcome]) -> None:
        known = self.checksums().origins
        for number, origin in checksums_of(equal).origins.items():
            self._proven.add(number)
            values = origin.values or (known[number].values if number in known else "")
            self._compared[number] = origin._replace(values=values)

    def _prove(self, numbers: Iterable[int]) -> set[int]:
        """Those of `numbers` that are not known to be as they were written."""
        for number, has_changed in list(self.changes(sorted(numbers), Workers())):
            if has_changed is False:
                self._proven.add(number)
        return set(numbers) - self._proven

    def make_way(self, view: View, numbers: list[int]) -> list[int]:
        """Iterations lie in order, so the file is written anew unless `numbers` come after all."""
        contents, points = self._look() if self.paths() else (None, [])
        there = contents.numbers if contents else []
        last, is_hidden = max(there, default=-1), bool(there) and self._is_hidden()
        # A gap is mostly an iteration that is damaged in the source, and is no reason to go back.
        numbers = [n for n in numbers if n > last or self._may_replace(view, n)]
        if there and not points and not any(can_read(view, self.target, n) for n in numbers):
            numbers = []
        is_damaged = bool(there) and not is_hidden
        is_damaged = is_damaged and bool(self.faults() or self._is_intact() is False)
        self._start, self._carried = Checkpoint(), []
        if not (numbers or is_damaged):
            return []
        if os.path.lexists(self.place.path):
            require_series(self.place.path)
        if not is_hidden:
            self._refuse_to_lose(view, {*there, *numbers})
        if points and not is_damaged and numbers[0] > last:
            self._start = points[-1]
            if self._is_intact():
                self._proven.update(there)
        else:
            self._carried = sorted(set(there) - set(numbers))
            self._require_sound(self._carried, is_damaged)
            if is_damaged:
                self.notes = ["The copy's file has changed since it was made, so it is made anew."]
        return numbers

    def _may_replace(self, view: View, number: int) -> bool:
        """Never a whole iteration with one that is unreadable or may be half-written."""
        if not can_read(view, self.target, number):
            return False
        if number not in self.numbers() or not view.loader(number).content().is_left_open:
            return True
        return was_unfinished(self.read_back(number), number)

    def _refuse_to_lose(self, view: View, kept: set[int]) -> None:
        """What cannot be continued is written over, unless it may hold what nothing else does."""
        begun = self._hidden.origins().keys()
        for path, listed in (self._hidden.path, begun), (self.place.path, self.checksums().origins):
            lost = sorted(n for n in listed if n not in kept and n not in view.index)
            if lost and os.path.lexists(path):
                raise DestinationError(
                    f"{path} cannot be continued, and is all that is left of "
                    f"{name_iterations(lost)}. Keep it, and choose another destination."
                )
        if not self._is_bp and self._written is None and os.path.lexists(self._hidden.path):
            self.notes = ["The unfinished HDF5 file cannot be continued, so it starts again."]

    def _require_sound(self, numbers: list[int], is_damaged: bool) -> None:
        """New checksums over a damaged iteration would make it pass for data."""
        origins = self.checksums().origins
        for number in sorted(self._prove(numbers)):
            if is_damaged or (number in origins and origins[number].values):
                raise DestinationError(
                    f"{self.place.path} has changed since it was written, perhaps in iteration "
                    f"{number}, and the source can no longer give that. Keep this copy, and choose "
                    "another destination."
                )

    def write(self, work: Work) -> Generator[list[Outcome], None, None]:
        numbers = iter(work.numbers)
        if work.total is None:
            numbers = self._ascending(numbers, max(self.numbers(), default=-1))
        first = list(itertools.islice(numbers, 1))
        if work.total is None and first:
            self.make_way(work.view, first)
        if not (first or self._carried):
            return
        if self._carried and self._is_hidden():
            self.commit(work.state, work.verify)
        with self._writing(work.state):
            carried, earlier = set(self._carried), self._look()[0]
            known = self.checksums().origins | self._compared
            origins = {n: known[n] for n in carried & self._proven if n in known}
            drafts = self._drafts(work, itertools.chain(first, numbers), earlier, origins)
            if not self._start.iterations:  # each gets its line in the new file's list
                self._compared = {}
            appending = self._written = self._begin(work)
            with closing(drafts), closing(appending):
                for outcomes in appending.take(drafts, one_by_one=work.total is None):
                    self._require_carried([one for one in outcomes if one.number in carried])
                    new = [one for one in outcomes if one.number not in carried]
                    self._proven.update(one.number for one in new if one.read)
                    yield new

    def _ascending(self, numbers: Iterable[int], last: int) -> Iterator[int]:
        for number in numbers:
            if number <= last:
                self.passed_over.add(number)
            else:
                last = number
                yield number

    def _drafts(
        self, work: Work, numbers: Iterable[int], earlier: Contents, origins: dict[int, Origin]
    ) -> Generator[Prepared, None, None]:
        carried, self._carried = self._carried, []
        kept = (redrafted(earlier, n, self.target, origins.get(n)) for n in carried)
        with closing(prepared_drafts(work._replace(numbers=numbers), self.target)) as new:
            yield from heapq.merge(kept, new, key=lambda one: one.outcome.number)

    def _require_carried(self, outcomes: list[Outcome]) -> None:
        for outcome in outcomes:
            losses = [p.message for p in outcome.problems if p.kind in ("unreadable", "dropped")]
            if losses or not outcome.read:
                raise DestinationError(
                    f"Iteration {outcome.number} of {self.place.path} cannot be taken over into a "
                    f"new file ({losses[0] if losses else outcome.failure}). Keep this copy, and "
                    "choose another destination."
                )

    @contextmanager
    def _writing(self, state: State) -> Iterator[None]:
        try:
            with writing(state, self.place):
                yield
        finally:
            release(self._hidden.path)
            self._forget()

    def _begin(self, work: Work) -> Appending:
        start, (contents, points) = self._start, self._look()
        work.state.require_owner(self.place)
        shared = contents.shared() if start.iterations else Shared(self.target)
        if not start.iterations:
            self._hidden.begin()
        elif contents.path == self._hidden.path:
            self._hidden.go_back(points, contents.numbers)
        else:
            self._hidden.begin_with(self.place.path, start)
        numbers = contents.numbers[: start.iterations]
        return Appending(self._hidden, self.target, start, numbers, shared, work)

    def commit(self, state: State, verify: bool) -> None:
        if not self.paths():
            return
        with self._writing(state):
            written, (contents, points) = self._written, self._look()
            if self._is_hidden():
                self._complete(contents.numbers, points, verify)
                state.require_owner(self.place)
                self._publish(contents.numbers)
            elif written is not None and written.latest.iterations:
                raise WriteError(
                    f"The source failed while {self.place.path} was written anew, so the copy "
                    "stays as it was. Run again with --resume (resume=True)."
                )
            else:
                self._add_checksums(contents.numbers)
            self._written, self._compared = None, {}
            self._hidden.remove()
        self.checksum_files.merge()

    def _complete(self, numbers: list[int], points: list[Checkpoint], verify: bool) -> None:
        shared = self._written.shared if self._written else self.shared()
        self._hidden.go_back(points, numbers)
        if not self._is_bp:
            from ..writers.hdf5 import complete_folders

            complete_folders(self._hidden.path, shared.folders())
        self._require_whole(numbers, shared if verify and self._written else None)
        durable.sync_all(self._hidden.path)
        self._forget()

    def _require_whole(self, numbers: list[int], shared: Shared | None) -> None:
        """Each iteration was compared when it was written. This is about all that they share."""
        final = Contents(self._hidden.path, self.target)
        found = [Difference("broken", fault) for fault in final.faults]
        expected = self._written.latest.iterations if self._written else len(numbers)
        if final.numbers != numbers or len(numbers) != expected:
            found.append(Difference("other", "it lists other iterations than were written"))
        if shared is not None and not found:
            attrs, arrays, _ = shared.outside
            plain = {path: dict(stored) for path, stored in {"/data": {}, **attrs}.items()}
            draft = Draft(numbers[0], plain, arrays, [], [], shared.added_outside)
            found = differences(draft, StoredOutside(final.outside), self.target, History())
        if found:
            raise not_arrived("The series", self.place.path, found)

    def _publish(self, numbers: list[int]) -> None:
        """The checksum file covers every iteration, so there is none while one is in doubt."""
        begun = self._written.data_hashes if self._written else ()
        name = os.path.basename(self._hidden.path)
        found = hashes_of(self._hidden.path, begun=begun).items()
        hashes = {self.place.name + path.removeprefix(name): digest for path, digest in found}
        origins = self.checksums().origins | self._compared
        if self._prove(numbers):
            durable.remove(self.checksum_files.path)
            hashes = {}
        note = self.checksum_files.write_note(
            self._hidden.folder, Checksums(hashes, origins, self._look()[0].outside_digest)
        )
        if self._is_bp and os.path.lexists(self.place.path):  # a folder cannot replace one
            replaced = os.path.join(self._hidden.folder, "replaced")
            durable.remove(replaced)
            durable.rename(self.place.path, replaced)
        durable.rename(self._hidden.path, self.place.path)
        durable.sync(self.place.folder)
        self.checksum_files.confirm(note)
        self._named_hashes = hashes or None

    def _add_checksums(self, numbers: list[int]) -> None:
        """To a copy that stays as it is."""
        origins = self.checksums().origins
        new = {n: one for n, one in self._compared.items() if one != origins.get(n)}
        is_due = numbers and self._is_intact() is None and not self._prove(numbers)
        if new or is_due:
            proof = (self._hashes(), self._look()[0].outside_digest) if is_due else ({}, "")
            self.checksum_files.add(Checksums(proof[0], new, proof[1]))

    def stop(self, state: State, verify: bool, is_following: bool) -> None:
        """A run that is followed may never end, and an earlier copy may share its data.0."""
        if self._written is not None and (is_following or os.path.lexists(self.place.path)):
            with suppress(OSError, Error):
                if self._is_hidden():
                    self.commit(state, verify)
        super().stop(state, verify, is_following)

    def close(self) -> None:
        for path in self._hidden.path, self.place.path:
            release(path)
