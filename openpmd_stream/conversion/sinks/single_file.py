"""A copy that is one series: variable-based BP5, or group-based HDF5.

It grows in a hidden folder, and gets its name when it is whole.
"""

import bisect
import functools
import itertools
import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager

from ...core.view import View
from ...errors import DestinationError, Error
from ...index.removal import require_series
from ...storage.detect import release
from .. import durable
from ..compare import Difference, History, differences
from ..draft import Draft
from ..held import Held
from ..options import Target
from ..outcome import Outcome, not_arrived, write_error
from ..recipes import can_read
from ..state import State
from ..stored import StoredIteration, StoredOutside, was_unfinished
from .appending import Appending
from .base import Sink, Work
from .checkpoints import Checkpoint, cut_back, read_checkpoints, write_checkpoints
from .contents import Contents
from .preparing import prepared_drafts


class SingleFile(Sink):
    """Unless it `may_be_unfinished`, only a copy that has its name counts."""

    def __init__(self, target: Target, may_be_unfinished: bool = True) -> None:
        super().__init__(target)
        self._can_resume, self._may_be_unfinished = target.is_variable_based, may_be_unfinished
        self._folder = os.path.join(self.place.folder, f"{self._stem}.partial")
        self._partial = os.path.join(self._folder, "copy.bp5" if self._can_resume else "copy.h5")
        self._journal = os.path.join(self._folder, "checkpoints")
        # What is there, and where it can be cut. None until it is looked at.
        self._found: tuple[Contents, list[Checkpoint]] | None = None
        # Where the next `write` goes on, and what the last one has written.
        self._start = Checkpoint()
        self._written: Appending | None = None

    def _look(self) -> tuple[Contents, list[Checkpoint]]:
        if self._found is None:
            self._found = self._unfinished_copy() or self._named_copy()
        return self._found

    def _unfinished_copy(self) -> tuple[Contents, list[Checkpoint]] | None:
        # Beside a named copy, an earlier job's rewrite must not hide what it would replace.
        is_left_over = self._written is None and os.path.lexists(self.place.path)
        if is_left_over or not self._may_be_unfinished:
            return None
        if not self._can_resume:
            own = [self._written.latest] if self._written else []
            points = [point for point in own if point.iterations]
        else:
            points = read_checkpoints(self._journal, self._partial)
        if not points:
            return None
        contents = Contents(self._partial, self.target, points[-1].iterations)
        whole = contents.count_whole()
        points = [point for point in points if point.iterations <= whole]
        if not points:
            return None
        del contents.numbers[points[-1].iterations :]
        return contents, points

    def _named_copy(self) -> tuple[Contents, list[Checkpoint]]:
        path = self.place.path
        contents = Contents(path, self.target)
        # A kill would destroy an HDF5 file that is open for writing.
        can_grow = self._can_resume and not (contents.faults or os.path.islink(path))
        return contents, [Checkpoint.of(path, len(contents.numbers))] if can_grow else []

    def paths(self) -> list[str]:
        paths = [self.place.path]
        if self._can_resume and self._may_be_unfinished:
            paths.append(self._folder)
        return list(filter(os.path.lexists, paths))

    def removable_paths(self) -> list[str]:
        if os.path.lexists(self.place.path):
            require_series(self.place.path)
        return self.paths()

    def remove_all(self) -> None:
        super().remove_all()
        self._found = None

    def numbers(self) -> set[int]:
        return set(self._look()[0].numbers) if self.paths() or self._written else set()

    def whole_numbers(self) -> set[int]:
        contents = self._look()[0]
        whole = contents.count_whole()
        # Damage after the last iteration is mended by writing that one again.
        if contents.faults and contents.path == self.place.path:
            whole = min(whole, len(contents.numbers) - 1)
            if whole < 1 and os.path.lexists(contents.path):
                raise self.refusal(
                    f"is too damaged to tell which run it holds ({contents.faults[0]}), and may "
                    "be all that is left of that."
                )
        return set(contents.numbers[: max(whole, 0)])

    def misnamed(self) -> dict[int, str]:
        return {}

    def faults(self) -> dict[int, str]:
        contents = self._look()[0]
        return {max(contents.numbers, default=0): fault for fault in contents.faults[:1]}

    def clash(self, mine: set[int] | None) -> str | None:
        if os.path.lexists(self.place.path):
            return "exists already"
        return "was begun, and is not finished" if self.paths() and self.numbers() else None

    def held(self) -> Held:
        return self._look()[0].held()

    def read_back(self, number: int) -> StoredIteration:
        return self._look()[0].read_back(number)

    def remedy_for_damage(self, number: int) -> str:
        return "start afresh with --overwrite"

    def _paths_to_write(self, view: View) -> Iterable[str]:
        return [self.place.path]

    def make_way(self, view: View, numbers: list[int]) -> list[int]:
        """Iterations lie in order, so all that comes after the first of `numbers` goes."""
        if not self._can_resume and self._written is None and os.path.lexists(self._folder):
            note = "An unfinished HDF5 file cannot be continued, so the copy starts again."
            self.notes = [note]
        contents, points = self._look() if self.paths() or self._written else (None, [])
        there = contents.numbers if contents else []
        present, last = set(there), max(there, default=-1)
        is_readable = functools.partial(can_read, view, self.target)
        # A gap is mostly an iteration that is damaged in the source, and is no reason to go back.
        numbers = [n for n in numbers if n > last or n in present or is_readable(n)]
        if there and not self._can_resume and not any(map(is_readable, numbers)):
            numbers = []
        staying = bisect.bisect_left(there, numbers[0]) if numbers else len(there)
        self._start = max((p for p in points if p.iterations <= staying), default=Checkpoint())
        if not numbers:
            return []
        if os.path.lexists(self.place.path):
            require_series(self.place.path)
        again = there[self._start.iterations :]
        left_open = {
            n for p in view.catalog.problems() if p.kind == "unfinished" for n in p.iterations
        }
        for number in again:
            is_worse = number in left_open and not was_unfinished(self.read_back(number), number)
            if is_worse or not is_readable(number):
                raise DestinationError(
                    f"Iteration {number} in {self.place.path} would have to be written again, and "
                    "the source can no longer give it. Keep this copy, and choose another "
                    "destination."
                )
        if again and not self._can_resume:
            self.notes = ["An HDF5 file cannot be continued safely, so the copy starts again."]
        return sorted({*again, *numbers})

    def write(self, work: Work) -> Generator[list[Outcome], None, None]:
        numbers = iter(work.numbers)
        first = list(itertools.islice(numbers, 1))
        if work.total is None:
            first = self.make_way(work.view, first)
        if not first:
            return
        ascending = self._ascending(itertools.chain(first, numbers))
        with self._writing(work.state):
            appending = self._written = self._begin(work)
            drafts = prepared_drafts(work._replace(numbers=ascending), self.target)
            with closing(drafts), closing(appending):
                yield from appending.take(drafts, one_by_one=work.total is None)

    def _ascending(self, numbers: Iterable[int]) -> Iterator[int]:
        last = -1
        for number in numbers:
            if number <= last:
                self.passed_over.add(number)
            else:
                last = number
                yield number

    @contextmanager
    def _writing(self, state: State) -> Iterator[None]:
        try:
            yield
        except Error:
            raise
        except Exception as error:  # each library has its own kinds
            state.require_owner(self.place)  # another job would have removed our files
            raise write_error(self.place.path, error) from error
        finally:
            self._found = None
            release(self._partial)

    def _begin(self, work: Work) -> Appending:
        start, held = self._start, Held(self.target)
        work.state.require_owner(self.place)
        os.makedirs(self._folder, exist_ok=True)
        contents, points = self._look() if start.iterations else (None, [])
        if contents is not None:
            held = contents.held(start.iterations)
        if self._can_resume:
            write_checkpoints(self._journal, [point for point in points if point <= start])
            if contents is not None and contents.path == self.place.path:
                durable.remove(self._partial)
                durable.rename(self.place.path, self._partial)
        if self._can_resume or not start.iterations:
            cut_back(self._partial, start)
        journal = self._journal if self._can_resume else None
        return Appending(self._partial, journal, self.target, start, held, work)

    def commit(self, state: State, verify: bool) -> None:
        contents, points = self._look() if self.paths() or self._written else (None, [])
        with self._writing(state):
            if contents is not None and contents.path == self._partial:
                held = self._written.held if self._written else None
                if self._can_resume:
                    cut_back(self._partial, points[-1])
                elif held is not None:
                    from ..writers.hdf5_groups import complete_folders

                    release(self._partial)
                    complete_folders(self._partial, held.folders())
                self._require_whole(contents.numbers, held if verify else None)
                durable.sync_all(self._partial)
                state.require_owner(self.place)
                self._publish()
            release(self._folder)
            shutil.rmtree(self._folder, ignore_errors=True)
            self._written = None

    def _require_whole(self, numbers: list[int], held: Held | None) -> None:
        """Each iteration was compared when it was written. This is about all that they share."""
        release(self._partial)
        final = Contents(self._partial, self.target)
        found = [Difference("broken", fault) for fault in final.faults]
        expected = self._written.latest.iterations if self._written else len(numbers)
        if final.numbers != numbers or len(numbers) != expected:
            found.append(Difference("other", "it lists other iterations than were written"))
        if held is not None and not found:
            attrs, arrays, _ = held.outside
            plain = {path: dict(stored) for path, stored in {"/data": {}, **attrs}.items()}
            shared = Draft(numbers[0], plain, arrays, [], [], held.added_outside)
            found = differences(shared, StoredOutside(final.outside), self.target, History())
        if found:
            raise not_arrived("The series", self.place.path, found)

    def _publish(self) -> None:
        if self._can_resume and os.path.lexists(self.place.path):  # a folder cannot replace one
            replaced = os.path.join(self._folder, "replaced")
            durable.remove(replaced)
            durable.rename(self.place.path, replaced)
        durable.rename(self._partial, self.place.path)
        durable.sync(self.place.folder)

    def close(self) -> None:
        for path in self._partial, self.place.path:
            release(path)
        if self._written is not None and not self._can_resume:
            durable.remove(self._partial)  # its folder stays, and tells the next job
