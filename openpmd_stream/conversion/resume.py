"""Which iterations of an earlier copy stay, and which may be written again.

The copy may be all that is left of a run. So an iteration that differs from the source is replaced
only if that loses nothing, if the source provably has a later version, or if the checksums show
that it is the copy which has changed. If it was copied from an earlier part of a restarted run,
that part must still have it.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from ..core.view import View
from ..errors import UNREADABLE, DestinationError
from ..index.base import SeriesIndex
from ..index.member_files import MemberFiles
from ..parallel import Workers
from ..problems import ProblemLog, name_iterations
from ..standard.root import Root
from ..storage.base import Tree
from .checker import check_iterations, which_has_changed
from .checksums import Origin
from .options import Settings
from .outcome import Outcome, date_seconds
from .sinks import Sink
from .state import State

_HARMLESS = {"broken", "unfinished", "late"}
_KEEP = "Keep this copy, which may be all that is left of a run, and choose another destination."
_MARKED = (
    "It was copied from an unfinished or damaged source. If that is sound now, choose another "
    "destination."
)


def require_continuation(view: View, sink: Sink, stored: State, wanted: State) -> None:
    """Raise unless what is there can be the beginning of the conversion that is `wanted`."""
    if conflict := stored.conflict(wanted):
        raise sink.refusal(f"{conflict}. Repeat that command to continue it.")
    strays = (sink.numbers() - set(view.numbers)) | sink.misnamed().keys()
    if view.index.members is not None:  # its files may be deleted once they are copied
        strays = {n for n in strays if n in view.index or n in sink.misnamed()}
    if strays:
        raise DestinationError(
            f"{sink.place.path} holds {name_iterations(sorted(strays))}, which this conversion "
            f"would not write: the source may be damaged, or be another run. {_KEEP}"
        )


class EarlierFiles:
    """Compares the iterations that are in the copy already with the source as it is now."""

    def __init__(self, view: View, sink: Sink, state: State, settings: Settings) -> None:
        self._view, self._sink, self._state, self._settings = view, sink, state, settings
        self._origins = sink.checksums().origins
        self._equal: dict[int, Outcome] = {}

    @property
    def equal(self) -> set[int]:
        """Those that were compared, and found equal."""
        return set(self._equal)

    def outdated_at_start(self, readable: list[int], mine: set[int]) -> set[int]:
        """Compare what would show another run or a restart, before anything is added."""
        restarted = self._restarted
        settled = [number for number in readable if number not in restarted]
        # The first alone is not enough: runs with other optics start from the same beam.
        by_part: dict[str, list[int]] = {}
        for number in settled:
            by_part.setdefault(self._view.index.locate(number)[0].path, []).append(number)
        ends = {number for own in by_part.values() for number in (own[0], own[-1])}
        samples = self._compare(ends or readable[:1], Workers())
        outdated = self._replaceable(samples, same_run=bool(self._equal))
        if self._view.index.members is not None:
            self._refuse_other_run(self._view.index.members, readable)
        has_late_attributes = any(d.kind == "late" for one in samples for d in one.differences)
        suspects = set(readable) if has_late_attributes else restarted | self._sink.unproven()
        suspects |= {number for number in readable if self._was_written_to(number)}
        suspects |= set(self._sink.checksums().marked())
        suspects = suspects.intersection(readable, mine) - outdated - self.equal
        return outdated | self.outdated(suspects)

    def outdated(self, numbers: Iterable[int]) -> set[int]:
        """Those of `numbers` that differ. Raises if one of them must not be replaced."""
        outdated = self._replaceable(self._compare(numbers, self._settings.workers), same_run=True)
        if not self._settings.dry_run:
            # A new run may begin as the old one did, and must not become what the copy goes by.
            is_same = self._view.index.members is None or self._first_is_untouched
            self._sink.vouch_for(
                one if is_same else one._replace(origin=self._with_known_version(one))
                for one in self._equal.values()
            )
        return outdated

    def _with_known_version(self, outcome: Outcome) -> Origin | None:
        known, now = self._origins.get(outcome.number), outcome.origin
        if now is None:
            return None
        if known is not None:
            return known._replace(values=now.values)
        return now._replace(revision=0) if self._was_written_to(outcome.number) else now

    def _compare(self, numbers: Iterable[int], workers: Workers) -> list[Outcome]:
        """The outcomes of those that differ."""
        differing, ordered = [], sorted(numbers)
        progress = self._settings.progress if len(ordered) > 2 else None
        for outcome in check_iterations(self._sink, self._view, ordered, workers, progress):
            if outcome.differences:
                differing.append(outcome)
            elif outcome.read:
                self._equal[outcome.number] = outcome._replace(problems=[])
        return differing

    def _replaceable(self, differing: list[Outcome], same_run: bool) -> set[int]:
        """`same_run` says that other iterations have been found equal."""
        for outcome in differing:
            harmful = [one for one in outcome.differences if one.kind not in _HARMLESS]
            if harmful and not (
                self._has_later_version(outcome)
                or self._is_copy_at_fault(outcome, same_run)
                or self._is_in_earlier_part(outcome.number)
            ):
                self._sink.removable_paths()  # another series in the way has its own message
                known = self._origins.get(outcome.number)
                advice = _MARKED if known and known.is_marked else _KEEP
                raise DestinationError(
                    f"Iteration {outcome.number} in {self._sink.place.path} differs from the "
                    f"source ({harmful[0].text}), and nothing shows that a restart is the cause. "
                    f"{which_has_changed(outcome)} {advice}"
                    + self._sink.remedy_for_difference(outcome.number)
                )
        return {outcome.number for outcome in differing}

    def _has_later_version(self, outcome: Outcome) -> bool:
        number, now, known = outcome.number, outcome.origin, self._origins.get(outcome.number)
        assert now is not None
        kinds = {one.kind for one in outcome.differences} - _HARMLESS
        # Where nothing else tells a writer's work from damage, the values must.
        is_new = "erased" not in kinds and any(one.is_throughout for one in outcome.differences)
        is_filled_in = self._settings.following and kinds == {"filled"}
        if self._view.index.members is not None:
            if not self._was_written_to(number):
                return False
            is_later = 0 < (known.date if known else self._date_in_copy(number)) < now.date
            is_restart = is_later or (is_new and "date" not in kinds)
            return is_filled_in or (self._first_is_untouched and is_restart)
        part, own = self._view.index.locate(number)
        if part.members is not None:  # nothing tells whether it was this file that was copied
            return is_filled_in
        if "date" in kinds:  # a new run may have had a restart too
            return False
        is_restarted = own in self._restarted_in[part.path]
        if known is None:
            return is_restarted and is_new
        return now.revision > known.revision and (is_restarted or "erased" not in kinds)

    def _is_in_earlier_part(self, number: int) -> bool:
        for index in self._view.index.earlier_versions(number):
            view = replace(self._view, index=index, log=ProblemLog(index.path, quiet=True))
            for outcome in check_iterations(self._sink, view, [number], Workers(), None):
                if outcome.read and all(one.kind in _HARMLESS for one in outcome.differences):
                    return True
        return False

    def _is_copy_at_fault(self, outcome: Outcome, same_run: bool) -> bool:
        """Not if the source shows signs of a change too: the copy may have what it lacks."""
        kinds = {one.kind for one in outcome.differences}
        if not outcome.copy_has_changed or "erased" in kinds:
            return False
        has_files = self._view.index.members is not None
        return (has_files or same_run) and not self._was_written_to(outcome.number)

    def _refuse_other_run(self, members: MemberFiles, readable: list[int]) -> None:
        """With files deleted from the source, a new run need not differ in any that both have."""
        there = self._sink.numbers()
        first = next(iter(readable or [n for n in self._view.numbers if n not in there]), None)
        if first is None or not there:
            return
        if readable:
            known, now = self._origins.get(first), self._equal.get(first)
            has_other_date = known and now and now.origin and known.date != now.origin.date
            is_shorter = any(n > first and n not in self._view.index for n in there)
            is_other = has_other_date or (is_shorter and self._was_written_to(first))
        else:
            is_other = not self._may_follow(first, max(there))
        if is_other:
            raise DestinationError(
                f"{members.path(first)} seems to be from another run than "
                f"{self._sink.place.path} was copied from. {_KEEP}"
            )

    def _may_follow(self, first: int, last_copied: int) -> bool:
        """Whether a source that begins at `first` may be the rest of the run that was copied."""
        try:
            date = date_seconds(self._view.index.root())
        except UNREADABLE:  # so nothing is added
            return True
        dates = {one.date for one in self._origins.values()} or {self._date_in_copy(last_copied)}
        if date and date in dates:
            return True
        # Files that cannot be compared still show by their time that a new run has written them.
        shared = sorted(n for n in self._sink.numbers() if n in self._view.index)
        is_rewritten = any(map(self._was_written_to, shared[:1]))
        return first > last_copied and date >= max(dates) and not is_rewritten

    @cached_property
    def _restarted(self) -> set[int]:
        """The iterations that a BP series, or the parts of a run, hold more than once."""
        return _written_again(self._view.index)

    @cached_property
    def _restarted_in(self) -> dict[str, set[int]]:
        """By the path of each part, in its own numbers."""
        return {part.path: _written_again(part) for part in self._view.index.parts}

    @cached_property
    def _first_is_untouched(self) -> bool:
        """A new run writes a file-based source's first file again, and a restart does not."""
        index, known = self._view.index, self._state.source_files
        assert index.members is not None
        copied = sorted(number for number in self._sink.numbers() if number in index)
        first = next((number for number in copied if index.members.is_there(number)), None)
        if known is not None and first == known.first:
            return known.first_is_untouched(self._view)
        # With that deleted, a new run's files lie between the old ones, and a restart's in a row.
        written = [self._was_written_to(n) for n in copied if first is not None and n >= first]
        rows = sum(is_written for is_written, _ in itertools.groupby(written))
        return bool(written) and not written[0] and rows <= 1

    def _was_written_to(self, number: int) -> bool:
        """Whether a file-based source's member has been, since it was copied."""
        index, began = self._view.index, self._state.source_files
        part, own = index.locate(number) if number in index else (index, number)
        stat = None if part.members is None else part.members.stat(own)
        if stat is None:
            return False
        if number in self._origins:
            return stat.modified != self._origins[number].revision
        return began is None or stat.changed > began.newest

    def _date_in_copy(self, number: int) -> int:
        stored = self._sink.read_back(number)
        try:
            return date_seconds(Root(stored.tree().attrs.get("", {}), Tree({}, {})))
        except UNREADABLE:
            return 0
        finally:
            stored.release()


def _written_again(index: SeriesIndex) -> set[int]:
    return {
        n for problem in index.problems() if problem.kind == "replaced" for n in problem.iterations
    }
