"""What the user is told of an HDF5 file that had to be searched for its iterations."""

from collections.abc import Sequence

from ..problems import Problem
from ..storage.base import Rescued

_NOT_WHOLE = "the file lists them, but does not hold all of their metadata, or no proof of that."
_AFRESH = "If the run goes on, copy it afresh at its end, when the true numbers are there."
_DAMAGED = "their metadata is damaged, and only what is intact can be read."
_WENT_BACK = (
    "the writer has gone back to earlier iterations, so any of them may lack what it added last."
)


def lost_outputs(rescued: Rescued) -> list[Problem]:
    """Those that the writer's end has cost, as opposed to damage."""
    found = [Problem("unreadable", rescued.loss)] if rescued.loss else []
    return found + ([Problem("unreadable", _NOT_WHOLE, (*rescued.lost,))] if rescued.lost else [])


def problems_of(rescued: Rescued, numbers: Sequence[int]) -> list[Problem]:
    """`numbers` are those of all iterations that are given."""
    found = [Problem("unreadable", _DAMAGED, (*rescued.damaged,))] if rescued.damaged else []
    found += lost_outputs(rescued)
    if rescued.are_doubtful:
        found.append(Problem("unfinished", _WENT_BACK, tuple(numbers)))
    if rescued.guessed:
        how = rescued.numbering
        message = f"the file does not hold their numbers. They are numbered {how}. {_AFRESH}"
        found.append(Problem("repaired", message, tuple(sorted(rescued.guessed))))
    return found
