"""Turns and monitors of a series that is still written, from its outputs as they come."""

from .cycles import find_cycle
from .finding import OUTPUTS_TRIED, by_period, is_certain, ring_of
from .turns import SAME_PLACE, Passage, Ring


class GrowingRing:
    """It settles on the same first outputs as `find_ring`, and so on the same pattern.

    Fewer would mislead: the gaps 5, 5, 20 look like a ring of one monitor until the third comes.
    """

    def __init__(self, path: str, may_join_late: bool) -> None:
        """If it `may_join_late`, as a stream's reader does, earlier outputs may have existed."""
        self._path, self._may_join_late = path, may_join_late
        self.recorded_circumference: float | None = None
        self.is_settled = False
        # Once it is settled: None if the series does not tell turns.
        self.ring: Ring | None = None
        self._seen: list[Passage] = []
        # Until then `period` tells the monitors: they are the outputs of the first whole period.
        self._first_period: list[Passage] = []
        self._early_ring: Ring | None = None
        self._is_doubtful = False

    def see(self, one: Passage | None) -> None:
        """Give it every output, in order, until it is settled."""
        if self.is_settled:
            return
        if one is None:
            self.finish()
            return
        self._seen.append(one)
        if one.period is not None and self._early_ring is None:
            self._count_monitors(one)
        count = len(self._seen)
        if count == OUTPUTS_TRIED[-1] or (
            count in OUTPUTS_TRIED and is_certain(find_cycle(self._seen), count)
        ):
            self.finish()

    def _count_monitors(self, one: Passage) -> None:
        first, known = self._seen[0], self._first_period
        is_from_start = first.s == 0 or (first.period == 0 and not self._may_join_late)
        if one.period == first.period and not is_from_start:
            return
        if known and one.period != known[0].period:
            self._early_ring = by_period([*known, one], None)
            self._is_doubtful |= len(self._early_ring.monitors) != len(known)
            return
        # Two monitors in one place differ only by the pattern of their iteration numbers.
        if known and one.s - known[-1].s <= SAME_PLACE * max(1, one.s):
            self._is_doubtful = True
        known.append(one)

    def expect_gaps(self) -> None:
        """An output was unreadable, so counting those of one period may miss a monitor."""
        self._is_doubtful |= self._early_ring is None

    def finish(self) -> None:
        """Settle on what has been seen."""
        if not self.is_settled:
            seen, recorded = self._seen, self.recorded_circumference
            self.settle(ring_of(self._path, seen, find_cycle(seen), (), None, lambda: recorded))

    def settle(self, ring: Ring | None) -> None:
        self.ring, self.is_settled = ring, True

    def monitor_count(self) -> int | None:
        """None while it is unknown. A series that does not tell turns has one."""
        if self.is_settled:
            return 1 if self.ring is None else len(self.ring.monitors)
        early = None if self._is_doubtful else self._early_ring
        return None if early is None else len(early.monitors)

    def place(self, one: Passage | None) -> tuple[int | None, int | None]:
        """The turn and the monitor, each as far as it is known."""
        if one is None:
            return None, None
        if not self.is_settled:
            return one.period, self._early_monitor(one)
        found = None if self.ring is None else self.ring.locate(one)
        if self.ring is None or found is None:
            return one.period, None
        # A single pass has as many monitors as outputs, and only the first ones were looked at.
        is_unseen = self.ring.circumference is None and one.s > self.ring.monitors[-1].position
        return found[0], None if is_unseen else found[1]

    def _early_monitor(self, one: Passage) -> int | None:
        if self._is_doubtful:
            return None
        if one in self._first_period:
            return self._first_period.index(one)
        found = None if self._early_ring is None else self._early_ring.locate(one)
        return None if found is None or one.period == self._seen[0].period else found[1]
