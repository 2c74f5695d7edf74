"""What a file-based source may still write, and what the user gives up once its run has ended."""

import itertools
import time

from ..core.selection import has
from ..core.view import View
from ..errors import UNREADABLE, UnfinishedError
from ..index.catalog import Catalog
from ..problems import Problem
from ..sources.paths import is_regular
from ..storage.detect import is_open_hdf5, require_finished, store_stamp
from .checksums import Checksums
from .ledger import SUPERSEDED
from .report import Report

# A run counts as ended once it has been silent for this many of its longest recent pauses.
_PAUSES, _RECENT_FILES = 4, 32
_LEAST_SILENCE_SECONDS = 2.5
# One file shows no pace.
_SILENCE_AFTER_ONE_FILE_SECONDS = 24 * 3600
# A writer that was killed at once leaves no more than this.
_LARGEST_EMPTY_FILE = 4096


def note_if_more_may_come(report: Report, view: View, known: Checksums) -> None:
    """A file-based series has no end mark, so its silence has to stand in for one."""
    members = view.catalog.members
    if members is None:
        return
    # The copy remembers when the files were written that have been deleted since.
    times = {number: origin.revision for number, origin in known.origins.items() if origin.revision}
    stamps = {number: members.stamp(number) for number in view.catalog.numbers}
    times |= {number: stamp.modified for number, stamp in stamps.items() if stamp}
    recent = [nanoseconds / 1e9 for nanoseconds in sorted(times.values())[-_RECENT_FILES:]]
    pause = max((later - one for one, later in itertools.pairwise(recent)), default=None)
    needed = _SILENCE_AFTER_ONE_FILE_SECONDS if pause is None else _PAUSES * pause
    if not any(recent):
        cause = "the source does not say when its files were written"
    elif (age := time.time() - recent[-1]) < max(needed, _LEAST_SILENCE_SECONDS):
        pace = "" if pause is None else f", and the run has paused for up to {_span(pause)}"
        cause = f"the source's newest file is only {_span(max(age, 0))} old{pace}"
    else:
        return
    report.problems.append(Problem("unfinished", f"{cause}, so more may come."))


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def abandoned(problems: list[Problem], catalog: Catalog) -> list[Problem]:
    """Those of the problems that a kill or a restart has caused, and that are no damage."""
    unreadable = catalog.unfinished_output()
    if catalog.members is not None and catalog.numbers:
        last = catalog.numbers[-1]
        if _was_left_unfinished(catalog.members.path(last)):
            unreadable = [problem for problem in problems if problem.iterations == (last,)]
    last_outputs = {*catalog.numbers[-1:], *catalog.written[-1:]}

    def is_abandoned(problem: Problem) -> bool:
        if problem.kind == "unfinished":
            listed = {number for number in problem.iterations if has(catalog.numbers, number)}
            return listed <= last_outputs
        if problem.kind == "dropped":
            return problem.message.endswith(SUPERSEDED)
        return problem.kind == "replaced" or (
            problem.kind == "unreadable" and problem in unreadable
        )

    return list(filter(is_abandoned, problems))


def _was_left_unfinished(path: str) -> bool:
    try:
        require_finished(path)
    except UnfinishedError:
        stamp = store_stamp(path)
        # A large file that begins with zeros is damaged.
        is_empty = not is_regular(path) or (stamp is not None and stamp.size <= _LARGEST_EMPTY_FILE)
        return is_empty or is_open_hdf5(path)
    except UNREADABLE:
        return is_open_hdf5(path)
    return False
