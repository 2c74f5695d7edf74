"""The work on single iterations, wherever it runs: copy some, or check one."""

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ..core.view import View
from ..errors import UNREADABLE, AccessError, Error, VerificationError, WriteError
from ..index.recipe import Recipe
from ..parallel import Progress, Workers, ordered_map
from ..parallel.request_cap import is_helper
from ..problems import Problem, ProblemLog
from ..sources.ahead import map_ahead
from ..sources.waiting import Pace
from ..standard.bookkeeping import INTERNAL
from ..standard.content import Content
from ..storage.detect import open_store
from . import durable, writers
from .allowance import Allowance, most_at_once
from .compare import Difference, History, differences
from .draft import Draft, stored_bytes
from .options import Target
from .state import State


class Outcome(NamedTuple):
    number: int
    # False if the source could not be read; `problems` then says why.
    read: bool
    problems: list[Problem]
    differences: tuple[Difference, ...] = ()
    bytes_written: int = 0
    # Set in place of a problem if the file system failed, which says nothing about the source.
    failure: AccessError | None = None
    is_synced: bool = False


def _problems(draft: Draft, log: ProblemLog) -> list[Problem]:
    at = (draft.number,)
    changed = [Problem("changed", message, at) for message in draft.changed]
    return log.problems() + changed + [Problem("dropped", message, at) for message in draft.dropped]


def _unreadable(number: int, error: Error) -> Outcome:
    return Outcome(number, False, [Problem("unreadable", str(error), (number,))])


@dataclass
class Copier:
    """Writes in a hidden folder, verifies, syncs, and only then renames into place."""

    target: Target
    scratch_prefix: str
    verify: bool
    state: State
    pace: Pace = field(default_factory=Pace)

    def __call__(self, recipes: list[Recipe]) -> list[Outcome]:
        pattern, scratch = self.target.pattern, None
        try:
            scratch = tempfile.mkdtemp(prefix=self.scratch_prefix, dir=pattern.folder)
            write = functools.partial(self._write, scratch, Allowance(self.target.memory))
            written = map_ahead(write, recipes, most_at_once, writes=True, pace=self.pace)
            with closing(written):
                outcomes = list(written)
            # Syncing a batch takes one commit of the file system's journal, not one for each file.
            for outcome in outcomes:
                if outcome.read and not outcome.is_synced:
                    durable.sync_all(os.path.join(scratch, pattern.member_name(outcome.number)))
            names = [pattern.member_name(outcome.number) for outcome in outcomes if outcome.read]
            self.state.require_owner(pattern)
            durable.publish(scratch, names, pattern.folder, self.pace)
        except Error:
            raise
        except Exception as error:  # each library has its own kinds
            self.state.require_owner(pattern)  # another job would have removed our files
            raise write_error(pattern.path, error) from error
        finally:
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
        return outcomes

    def _write(self, scratch: str, allowance: Allowance, recipe: Recipe) -> Outcome:
        path = os.path.join(scratch, self.target.pattern.member_name(recipe.number))
        log, writer = ProblemLog(path, quiet=True), writers.choose_writer(self.target)
        try:
            with _fetched_in_helper(recipe):
                draft = writers.prepare(recipe.load(log), self.target, writer)
            for array in draft.arrays.values():
                array.require_bytes()
            with _room_for(draft, allowance):
                writers.write(draft, path, self.target, writer)
                found = differences(draft, path, self.target, History()) if self.verify else []
        except UNREADABLE as error:
            durable.remove(path)
            return _unreadable(recipe.number, error)
        except AccessError as error:
            durable.remove(path)
            return Outcome(recipe.number, False, [], failure=error)
        if found:
            texts = "; ".join(difference.text for difference in found)
            raise VerificationError(
                f"Iteration {recipe.number} did not arrive whole in {self.target.pattern.path}, "
                f"and was not kept: {texts}. Check the disk and its free space, "
                "then run again with --resume (resume=True)."
            )
        syncs_now = is_helper()  # the other helpers go on meanwhile
        size = durable.sync_all(path) if syncs_now else durable.start_writeback(path)
        problems = _problems(draft, log)
        return Outcome(recipe.number, True, problems, bytes_written=size, is_synced=syncs_now)


def _fetched_in_helper(recipe: Recipe) -> AbstractContextManager[None]:
    return recipe.fetched_ahead() if is_helper() else nullcontext()


def _room_for(draft: Draft, allowance: Allowance | None) -> AbstractContextManager[None]:
    if allowance is None or not is_helper():
        return nullcontext()
    return allowance.for_file(stored_bytes(draft))


@dataclass
class Checker:
    """Compares one file of a copy with the source as it is now."""

    target: Target
    history: History

    def __call__(self, recipe: Recipe, allowance: Allowance | None = None) -> Outcome:
        path = self.target.pattern.member_path(recipe.number)
        log = ProblemLog(path, quiet=True)
        try:
            with _fetched_in_helper(recipe):
                content = recipe.load(log)
                draft = writers.prepare(content, self.target, "exact")
            with _room_for(draft, allowance):
                draft, found = self._compare(content, draft, path)
        except UNREADABLE as error:
            return _unreadable(recipe.number, error)
        return Outcome(recipe.number, True, _problems(draft, log), tuple(found))

    def _compare(self, content: Content, draft: Draft, path: str) -> tuple[Draft, list[Difference]]:
        """The draft that the file was written from, and how the two differ."""
        found = differences(draft, path, self.target, self.history)
        if not found or self.target.format == "hdf5":
            return draft, found
        # Which library wrote it is not recorded. What that one leaves out is reported.
        lesser = writers.prepare(content, self.target, "api")
        has_losses = len(lesser.dropped + lesser.changed) > len(draft.dropped + draft.changed)
        may_be_lesser = has_losses and _written_by_api(path)
        if may_be_lesser and not differences(lesser, path, self.target, self.history):
            return lesser, []
        return draft, found


def history_of(view: View) -> History:
    catalog = view.catalog
    if catalog.store is None:
        return History()
    return History(catalog.root().rewritten, frozenset(catalog.earlier_dates()))


def portable_recipes(view: View, numbers: Iterable[int], workers: Workers) -> Iterator[Recipe]:
    for number in numbers:
        try:
            recipe = view.catalog.recipe(number)
            yield recipe if workers.inline else recipe.portable()
        except UNREADABLE as error:
            view.log.add("unreadable", str(error), number)


def check_members(
    checker: Checker,
    view: View,
    numbers: list[int],
    workers: Workers,
    progress: Progress | None,
) -> Iterator[Outcome]:
    recipes = portable_recipes(view, numbers, workers)
    if workers.checked().inline:
        check = functools.partial(checker, allowance=Allowance(checker.target.memory))
        outcomes = map_ahead(check, recipes, most_at_once)
    else:
        outcomes = ordered_map(checker, recipes, workers)
    with closing(outcomes):
        for done, outcome in enumerate(outcomes, 1):
            view.log.merge(outcome.problems)
            if progress:
                progress(done, len(numbers))
            yield outcome


def _written_by_api(path: str) -> bool:
    with suppress(*UNREADABLE, LookupError):
        return bool(open_store(path).step(0).attributes(INTERNAL))
    return False


def write_error(destination: str, error: Exception) -> WriteError:
    plain = re.sub(r"\x1b\[[\d;]*m", "", str(error))  # ADIOS2 colours its messages
    cause = getattr(error, "strerror", None) or " ".join(plain.split())
    return WriteError(
        f"{destination} cannot be written: {cause}. The files that are there are whole. Check the "
        "free space, the quota, the permissions and the path, then run again with --resume "
        "(resume=True)."
    )
