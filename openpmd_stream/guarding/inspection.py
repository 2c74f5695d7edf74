"""The guard's verdict on a series that some other program writes."""

import time
from contextlib import closing
from typing import NamedTuple

from ..codes import KNOWN
from ..core.description import sample_iterations
from ..core.view import View
from ..errors import (
    DamagedError,
    Error,
    NotFoundError,
    ReplacedError,
    UnfinishedError,
    UnsupportedError,
)
from ..index.base import SeriesIndex
from ..index.locate import PathLike, absolute, open_index, resolve
from ..index.member_files import MemberFiles
from ..problems import Problem, ProblemLog
from ..storage.detect import is_open_hdf5, require_finished
from .forecast import Forecast, forecast

_POLL_SECONDS = 0.1
# How long the files of a running writer may disagree with each other.
_SETTLING_SECONDS = 1.0


class Verdict(NamedTuple):
    path: str
    format: str
    encoding: str | None
    # Only where the metadata grows quadratically.
    forecast: Forecast | None = None
    settings: tuple[str, ...] = ()
    writer_closed: bool = False
    damage: tuple[Problem, ...] = ()
    unfinished: tuple[Problem, ...] = ()
    is_readable: bool = True


def is_quadratic(index: SeriesIndex) -> bool:
    """A series whose iterations all share one step does not grow that way."""
    if index.store is None or (index.format, index.encoding) != ("bp5", "group"):
        return False
    return len(index.store) > 1 or len(index.numbers) <= 1


def inspect(path: PathLike, wait: bool, timeout: float | None) -> Verdict:
    started = time.monotonic()
    while True:
        is_over = not wait or (timeout is not None and time.monotonic() - started >= timeout)
        try:
            verdict = _inspect_now(resolve(absolute(path)))
            # A healthy HDF5 run shows no output for its first hundred or so.
            if is_over or verdict.is_readable or not verdict.unfinished:
                return verdict
        except (NotFoundError, UnfinishedError, ReplacedError) as error:
            if not wait:
                raise
            if is_over:
                raise NotFoundError(f"No output came within {timeout:g} s: {error}") from error
        time.sleep(_POLL_SECONDS)


def _inspect_now(path: str) -> Verdict:
    if is_open_hdf5(path):
        return _inspect_open_hdf5(path)
    index = open_index(path)
    closed = index.writer_closed and index.encoding != "file"
    verdict = Verdict(index.path, index.format, index.encoding, writer_closed=closed)
    damage = find_damage(index)
    has_output = any(index.fault(number) is None for number in index.numbers)
    if not has_output:
        remedy = f"It has damage: {damage[0]}" if damage else "Use --wait to wait for one."
        raise UnfinishedError(f"{path} has no finished iteration yet. {remedy}")
    if damage or not closed:
        verdict = _with_state(verdict, index, damage)
    if index.store is None or not is_quadratic(index):
        return verdict
    own = index.root().code.encoding_advice
    settings = filter(None, [own] if own else (code.encoding_advice for code in KNOWN))
    return verdict._replace(forecast=forecast(index.store), settings=tuple(settings))


def _inspect_open_hdf5(path: str) -> Verdict:
    """Its header tells that it is not what we look for, even if nothing else can be read."""
    verdict = Verdict(path, "hdf5", None)
    try:
        with closing(open_index(path)) as index:
            return _with_state(verdict, index, find_damage(index))
    except Error as error:
        # A running writer can cause any error, since it changes the file while that is read.
        return verdict._replace(unfinished=(Problem("unfinished", str(error)),), is_readable=False)


def _with_state(verdict: Verdict, index: SeriesIndex, damage: list[Problem]) -> Verdict:
    view = View(index, ProblemLog(index.path, quiet=True))
    is_readable = bool(sample_iterations(view))
    # Only HDF5 files are read while they are unfinished, and those can lie anywhere.
    problems = view.find_problems() if index.format == "hdf5" else view.known_problems()
    unfinished = [problem for problem in problems if problem.kind == "unfinished"]
    if verdict.encoding == "file":  # what is left out, and is no damage, is still being written
        damaged = {number for problem in damage for number in problem.iterations}
        for problem in problems:
            if problem.kind == "unreadable" and set(problem.iterations) - damaged:
                unfinished.append(problem._replace(kind="unfinished"))
    return verdict._replace(
        damage=tuple(damage), unfinished=tuple(unfinished), is_readable=is_readable
    )


def find_damage(index: SeriesIndex) -> list[Problem]:
    """What is unreadable, as far as the metadata tells, and is not the work of a running writer."""
    first_look = _unreadable(index)
    may_be_running = index.members is not None or not index.writer_closed
    if not first_look or not may_be_running:
        return first_look
    # A writer's index can be ahead of its data for a moment. Damage stays.
    time.sleep(_SETTLING_SECONDS)
    earlier_numbers = {number for problem in first_look for number in problem.iterations}
    lasting = []
    for problem in _unreadable(open_index(index.path)):
        numbers = tuple(number for number in problem.iterations if number in earlier_numbers)
        if numbers or problem in first_look:
            lasting.append(problem._replace(iterations=numbers))
    return lasting


def _unreadable(index: SeriesIndex) -> list[Problem]:
    view = View(index, ProblemLog(index.path, quiet=True))
    sample_iterations(view)  # as `info` does: loading them may show more
    problems = [problem for problem in view.find_problems() if problem.kind == "unreadable"]
    if index.format == "hdf5" and index.store is not None:  # a running writer causes the same
        problems = [problem for problem in problems if problem not in index.unfinished_output()]
    in_progress = set() if index.members is None else _files_in_progress(index.members)
    return [
        problem
        for problem in problems
        if not problem.iterations or not in_progress.issuperset(problem.iterations)
    ]


def _files_in_progress(members: MemberFiles) -> set[int]:
    """The iterations at the end of the series whose files the writer has not closed."""
    numbers = set()
    for number in reversed(members.numbers):
        if not _is_unfinished(members.path(number)):
            break
        numbers.add(number)
    return numbers


def _is_unfinished(path: str) -> bool:
    try:
        if is_open_hdf5(path):
            return True
        require_finished(path)
    except UnfinishedError:
        return True
    except (DamagedError, UnsupportedError):
        pass
    return False
