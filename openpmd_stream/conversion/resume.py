"""Which files of an earlier copy stay, and which may be written again.

The copy may be all that is left of a run. So a file that differs from the source is replaced only
if that loses nothing, or if the difference provably comes from a restart.
"""

from collections.abc import Iterable

from ..core.view import View
from ..errors import DestinationError
from ..parallel import Progress, Workers
from ..problems import name_iterations
from .checker import check_iterations
from .outcome import Outcome
from .sinks import Sink
from .state import State


def whole_iterations(view: View, sink: Sink, wanted: State) -> set[int]:
    """The iterations that an earlier run of the same conversion has finished."""
    stored = sink.state()
    if not sink.paths() or (stored is not None and stored.overwriting):
        return set()
    if stored is None:
        raise sink.refusal("has files, but no record of what they were made from.")
    if conflict := stored.conflict(wanted):
        raise sink.refusal(f"{conflict}. Repeat that command to continue it.")
    strays = (sink.numbers() - set(view.numbers)) | sink.misnamed().keys()
    if strays:
        raise sink.refusal(
            f"holds {name_iterations(sorted(strays))}, which this conversion would not write: "
            "the source may have been replaced by another run."
        )
    return sink.whole_numbers()


class EarlierFiles:
    """Compares the files that are in the copy already with the source as it is now."""

    def __init__(
        self,
        view: View,
        sink: Sink,
        state: State,
        workers: Workers,
        progress: Progress | None,
        following: bool,
    ) -> None:
        self._view, self._sink, self._state = view, sink, state
        self._workers, self._progress, self._following = workers, progress, following
        # Those that were compared, and found equal.
        self.equal: set[int] = set()

    def outdated_at_start(self, readable: list[int], mine: set[int]) -> set[int]:
        """Compare the files that would show another run or a restart, before anything is added."""
        restarted = self._restarted()
        settled = [number for number in readable if number not in restarted]
        # The first alone is not enough: runs with other optics start from the same beam.
        samples = self._compare({*settled[:1], *settled[-1:]}, Workers(), None)
        if not settled:
            samples = self._compare(readable[:1], Workers(), None)
        outdated = self._replaceable(samples, same_run=False)
        has_late_attributes = any(d.kind == "late" for one in samples for d in one.differences)
        suspects = set(readable) if has_late_attributes else restarted | self._written_since()
        suspects = suspects.intersection(readable, mine) - {one.number for one in samples}
        return outdated | self.outdated(suspects)

    def outdated(self, numbers: Iterable[int]) -> set[int]:
        """Those of `numbers` that differ. Raises if one of them must not be replaced."""
        outcomes = self._compare(numbers, self._workers, self._progress)
        return self._replaceable(outcomes, same_run=True)

    def _compare(
        self, numbers: Iterable[int], workers: Workers, progress: Progress | None
    ) -> list[Outcome]:
        """The outcomes of the files that differ."""
        differing = []
        for outcome in check_iterations(self._sink, self._view, sorted(numbers), workers, progress):
            if outcome.differences:
                differing.append(outcome)
            elif outcome.read:
                self.equal.add(outcome.number)
        return differing

    def _replaceable(self, differing: list[Outcome], same_run: bool) -> set[int]:
        """`same_run` says that the first and the last file have been found equal."""
        if self._state.source_files is not None:
            same_run = self._state.source_files.first_is_untouched(self._view)
        harmless = {"broken", "late", "filled"} if self._following else {"broken", "late"}
        restarted = self._restarted()
        for outcome in differing:
            harmful = [one for one in outcome.differences if one.kind not in harmless]
            # A new run may have had a restart too. Then the copy's date is none of its own.
            has_other_date = any(one.kind == "date" for one in harmful)
            is_restart = outcome.number in restarted and not has_other_date
            if harmful and not (same_run or is_restart):
                raise self._refusal(outcome.number, harmful[0].text)
        return {outcome.number for outcome in differing}

    def _refusal(self, number: int, difference: str) -> DestinationError:
        return DestinationError(
            f"Iteration {number} in {self._sink.place.path} differs from the source "
            f"({difference}), and nothing shows that a restart is the cause. If a new run has "
            "replaced the source, this copy may be all that is left of the earlier one: choose "
            f"another destination. If the copy is damaged, {self._sink.remedy_for_damage(number)}."
        )

    def _restarted(self) -> set[int]:
        """The iterations that a BP series holds more than once."""
        problems = self._view.catalog.problems()
        return {n for problem in problems if problem.kind == "replaced" for n in problem.iterations}

    def _written_since(self) -> set[int]:
        """The members of a file-based source that are not older than the copy."""
        catalog, known = self._view.catalog, self._state.source_files
        if known is None or catalog.members is None:
            return set()
        stamps = {number: catalog.members.stamp(number) for number in catalog.numbers}
        return {n for n, stamp in stamps.items() if stamp and stamp.changed >= known.newest}
