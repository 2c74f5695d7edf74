"""Compare iterations of a copy with the source as it is now, wherever that work runs."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..core.loader import Loader
from ..core.view import View
from ..errors import UNREADABLE, DamagedError, ReplacedError, UnfinishedError
from ..index.reference import Reference
from ..parallel import Progress, Workers, ordered_map
from ..problems import ProblemLog
from ..sources.ahead import map_ahead
from ..storage.detect import store_stat
from . import writers
from .compare import Difference, History, differences
from .draft import Draft, MemoryBudget, most_at_once, portable_references, room_for
from .options import Target
from .outcome import Outcome, not_read, origin_of, problems_of
from .salvage import has_lost_values, with_second_try
from .shared import Shared
from .sinks import Sink
from .stored import Stored, was_unfinished


class _Pair(NamedTuple):
    reference: Reference
    stored: Stored
    needs_checksums: bool
    # The source's file, if the iteration has one of its own.
    member: str | None


def check_iterations(
    sink: Sink, view: View, numbers: list[int], workers: Workers, progress: Progress | None
) -> Iterator[Outcome]:
    if not numbers:
        return
    checker = _Checker(sink.target, view.path, _is_one_file(view), _history_of(view), sink.shared())
    references = portable_references(view, numbers, workers)
    pairs = _pairs(sink, view, references, workers)
    if workers.checked().inline:
        check = partial(checker, budget=MemoryBudget(sink.target.memory))
        outcomes = map_ahead(check, pairs, most_at_once)
    else:
        outcomes = ordered_map(checker, pairs, workers)
    with closing(references), closing(outcomes):
        for done, compared in enumerate(outcomes, 1):
            outcome = _with_checksums(compared, sink)
            if not outcome.differences:  # or else they are those of a copy that cannot stay
                view.log.merge(outcome.problems)
            if progress:
                progress(done, len(numbers))
            yield outcome


def _pairs(
    sink: Sink, view: View, references: Iterable[Reference], workers: Workers
) -> Iterator[_Pair]:
    members = view.index.members
    for reference in references:
        number, stored = reference.number, sink.read_back(reference.number)
        yield _Pair(
            reference,
            stored if workers.inline else stored.portable(),
            sink.needs_reading_for_checksums(number),
            None if members is None else members.path(number),
        )


def _with_checksums(outcome: Outcome, sink: Sink) -> Outcome:
    if outcome.origin is None:
        return outcome
    has_changed = sink.has_changed(outcome.number, outcome.hashes or {}, outcome.origin.values)
    found = outcome.differences
    if has_changed and not found:  # in bytes that we do not read, but other programs may
        found = (Difference("broken", "its values are right, but not all of its bytes"),)
    elif has_changed is False:  # then the fault is this reader's, such as a missing codec
        found = tuple(d._replace(kind="other") if d.kind == "broken" else d for d in found)
    return outcome._replace(differences=found, copy_has_changed=has_changed)


def which_has_changed(outcome: Outcome) -> str:
    """A sentence on an iteration that differs."""
    if outcome.copy_has_changed is None:
        return "The copy has no checksum that could tell which of the two has changed."
    if outcome.copy_has_changed:
        return "The copy has changed since it was written: it fails its checksum."
    return "The source has changed: the copy is as it was written."


def _is_one_file(view: View) -> bool:
    return view.index.members is None and len(view.index.parts) == 1


def _history_of(view: View) -> History:
    stores = [part for part in view.index.parts if part.store is not None]
    return History(
        frozenset(path for part in stores for path in part.root().rewritten),
        frozenset(date for part in stores for date in part.earlier_dates()),
    )


@dataclass
class _Checker:
    target: Target
    source: str
    is_source_one_file: bool
    history: History
    shared: Shared | None

    def __call__(self, pair: _Pair, budget: MemoryBudget | None = None) -> Outcome:
        reference, stored = pair.reference, pair.stored
        loader = Loader(reference, ProblemLog(self.source, quiet=True))
        try:
            # First, so that what is compared is not older than what is vouched for.
            hashes, values = stored.checksums() if pair.needs_checksums else ({}, "")
            draft, found = with_second_try(partial(self._compare, loader, stored, budget))
            if found and (draft.is_marked or any(one.kind == "unfinished" for one in found)):
                # What the copy lacks was not read, and may still be damaged.
                draft, found = self._compare(loader, stored, budget, is_thorough=True)
            if found and has_lost_values(draft, loader):
                # The copy may have what the source has lost since.
                losses = (one for one in loader.log.problems() if one.kind == "unreadable")
                raise DamagedError(next(losses).message)
            found = _beside_unfinished(found, loader, stored)
        except UNREADABLE as error:
            return not_read(reference.number, error)
        except ReplacedError:
            if pair.member is None or store_stat(pair.member) is not None:
                raise
            return Outcome(reference.number, False, [])  # deleted meanwhile, to make room
        return Outcome(
            reference.number,
            True,
            problems_of(draft, loader.log),
            tuple(found),
            origin=origin_of(loader, draft)._replace(values=values),
            hashes=hashes,
        )

    def _draft(self, loader: Loader, writer: str, is_thorough: bool) -> Draft:
        draft = writers.prepare(loader, self.target, writer, is_thorough)
        if self.shared is not None:
            self.shared.coerce(draft, self.is_source_one_file)
        return draft

    def _compare(
        self, loader: Loader, stored: Stored, budget: MemoryBudget | None, is_thorough: bool
    ) -> tuple[Draft, list[Difference]]:
        """The draft that the copy was written from, and how the two differ."""
        draft = self._draft(loader, "exact", is_thorough)
        with room_for(draft, budget):
            found = differences(draft, stored, self.target, self.history)
            if not found or self.target.format == "hdf5":
                return draft, found
            # Which library wrote it is not recorded. What that one leaves out is reported.
            lesser = self._draft(loader, "api", is_thorough)
            has_losses = len(lesser.dropped + lesser.changed) > len(draft.dropped + draft.changed)
            may_be_lesser = has_losses and stored.may_be_by_api()
            if may_be_lesser and not differences(lesser, stored, self.target, self.history):
                return lesser, []
        return draft, found


def _beside_unfinished(found: list[Difference], loader: Loader, stored: Stored) -> list[Difference]:
    """What may be half-written gives way to a later version, and never replaces a whole one."""
    if all(one.kind in ("broken", "unfinished") for one in found):
        return found
    if was_unfinished(stored, loader.number):
        kept = ("date", "erased")
        return [one if one.kind in kept else one._replace(kind="unfinished") for one in found]
    if loader.content().is_left_open:
        raise UnfinishedError(
            "the source has been written again and is not closed, so the copy keeps its earlier "
            "version. Resume once the run has closed it."
        )
    return found
