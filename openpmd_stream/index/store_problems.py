"""What the user is told of the problems that the scan of one file or BP folder has found."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..problems import Problem, grouped
from ..storage.base import Rescued, Store
from .scan import Scan

STILL_OPEN = "the writer has begun this iteration and not finished it."
_CUT_TOML = (
    "it has no table {base}, so it is cut short. Its writer may not have finished; otherwise "
    "restore it from a backup."
)
_NOT_CLOSED = (
    "the writer has not closed the series: it is still running, or was killed. "
    "The finished iterations can be read."
)
_PARTLY = "some values are lost, and the rest can be read."
_REOPENED = (
    "a later run has opened the file, and has not closed it. If it wrote any iteration again, the "
    "arrays of that one may hold other values, and nothing shows which. If it only added new ones, "
    "all are right."
)
LEFT_OPEN = (
    "the writer has not closed the file: it is still running, was killed, or ended without "
    "closing. What the file holds is read, and may be incomplete."
)
_NOT_WHOLE = "the file lists them, but does not hold all of their metadata, or no proof of that."
_AFRESH = "If the run goes on, copy it afresh at its end, when the true numbers are there."
_DAMAGED = "their metadata is damaged, and only what is intact can be read."
_WENT_BACK = (
    "the writer has gone back to earlier iterations, so any of them may lack what it added last."
)


class Findings(NamedTuple):
    """The state of a `StoreIndex`. Its texts are causes."""

    store: Store
    scan: Scan
    numbers: Sequence[int]
    base: str
    may_grow: bool
    without_data: Mapping[int, str]
    with_some_data: Mapping[int, str]
    scanned: int
    held_back: str | None
    left_open: int | None
    harmless_zeros: str | None

    def problems(self) -> list[Problem]:
        store, scan = self.store, self.scan
        found = grouped("unreadable", [*scan.lost.items(), *self.without_data.items()])
        found += partial_losses(self.with_some_data)
        found += [Problem("unreadable", fault) for fault in store.faults()]
        for cause, count in scan.lost_steps.items():
            steps = "1 step is" if count == 1 else f"{count} steps are"
            found.append(Problem("unreadable", f"{steps} lost, of unknown iterations: {cause}"))
        doubt = scan.doubt()
        if doubt:
            found.append(Problem("unreadable", f"the last iteration is left out: {doubt}"))
        if not scan.written and self._lacks_base_table():
            found.append(Problem("unreadable", _CUT_TOML.format(base=self.base)))
        if self.held_back:
            count = len(store) - self.scanned
            found.append(Problem("unreadable", f"the last {count} steps: {self.held_back}"))
        found += self._unflushed()
        if store.rescued:
            found += _of_rescue(store.rescued, self.numbers)
        if store.was_reopened and len(self.numbers) > 1:
            found.append(Problem("unfinished", _REOPENED, tuple(self.numbers)))
        elif self.left_open is not None:
            found.append(Problem("unfinished", LEFT_OPEN, (self.left_open,)))
        elif not store.writer_closed:
            found.append(Problem("unfinished", _NOT_CLOSED))
        found += grouped("unfinished", [(number, STILL_OPEN) for number in scan.open_iterations()])
        again = "written again after a restart; the later one is read."
        found += grouped("replaced", [(number, again) for number in scan.replaced])
        repairs = filter(None, [store.repair, self.harmless_zeros])
        return found + [Problem("repaired", repair) for repair in repairs]

    def unfinished_output(self) -> list[Problem]:
        """Of a store whose writer has not closed it."""
        if (rescued := self.store.rescued) or self.store.unflushed:
            return self._unflushed() + (_lost_outputs(rescued) if rescued else [])
        last = (*self.scan.written[-1:],)
        cut_off = [
            self.scan.doubt(),
            self.held_back if len(self.store) == self.scanned + 1 else None,
        ]
        found = [
            problem
            for problem in self.problems()
            if problem.kind == "unreadable"
            and (
                (last and problem.iterations == last)
                or any(cause and problem.message.endswith(cause) for cause in cut_off)
            )
        ]
        return found if len(found) == 1 else []

    def _unflushed(self) -> list[Problem]:
        cause = self.store.unflushed
        return [Problem("unreadable", cause)] if cause and self.may_grow else []

    def _lacks_base_table(self) -> bool:
        """TOML that is cut between two lines is valid. Even an empty series has this table."""
        store, (parent, _, name) = self.store, self.base.rpartition("/")
        return store.format == "toml" and name not in ("", *store.step(0).children(parent))


def partial_losses(causes: Mapping[int, str]) -> list[Problem]:
    return grouped("unreadable", [(n, f"{_PARTLY} {cause}") for n, cause in causes.items()])


def _lost_outputs(rescued: Rescued) -> list[Problem]:
    """Those that the writer's end has cost, as opposed to damage."""
    found = [Problem("unreadable", rescued.loss)] if rescued.loss else []
    return found + ([Problem("unreadable", _NOT_WHOLE, (*rescued.lost,))] if rescued.lost else [])


def _of_rescue(rescued: Rescued, numbers: Sequence[int]) -> list[Problem]:
    """Of an HDF5 file that had to be searched. `numbers` are all iterations that are given."""
    found = [Problem("unreadable", _DAMAGED, (*rescued.damaged,))] if rescued.damaged else []
    found += _lost_outputs(rescued)
    if rescued.are_doubtful:
        found.append(Problem("unfinished", _WENT_BACK, tuple(numbers)))
    if rescued.guessed:
        how = rescued.numbering
        message = f"the file does not hold their numbers. They are numbered {how}. {_AFRESH}"
        found.append(Problem("repaired", message, tuple(sorted(rescued.guessed))))
    return found
