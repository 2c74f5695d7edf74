"""The verdict of `check` and `ls` on a series that some other program writes."""

import itertools
import time
from collections.abc import Sequence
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
from ..index.base import JoinedPath, SeriesIndex
from ..index.locate import PathLike, absolute, open_index, resolve
from ..index.member_files import MemberFiles
from ..problems import Problem, ProblemLog
from ..storage.detect import is_open_hdf5, require_finished
from .forecast import Forecast, forecast

_POLL_SECONDS = 0.1
# How long the files of a running writer may disagree with each other.
SETTLING_SECONDS = 1.0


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


class Look(NamedTuple):
    verdict: Verdict
    # None if the series is an unfinished HDF5 file that cannot be opened.
    opened: SeriesIndex | None
    # If not, its damage may be a running writer's doing. Look again after SETTLING_SECONDS.
    is_settled: bool = True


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
    if isinstance(path, JoinedPath):
        with closing(open_index(path)) as joined:
            verdicts = {part: _inspect_now(part.path) for part in joined.parts}
            by_part = (joined.as_joined(part, one.damage) for part, one in verdicts.items())
            return verdicts[joined.parts[-1]]._replace(damage=tuple(itertools.chain(*by_part)))
    verdict, index, is_settled = look_at(path)
    if not is_settled:
        time.sleep(SETTLING_SECONDS)
        verdict, index, _ = look_at(path, verdict.damage)
    if index is None or verdict.encoding is None:
        return verdict
    if not any(index.fault(number) is None for number in index.numbers):
        damage = verdict.damage
        remedy = f"It has damage: {damage[0]}" if damage else "Use --wait to wait for one."
        raise UnfinishedError(f"{path} has no finished iteration yet. {remedy}")
    if index.store is None or not is_quadratic(index):
        return verdict
    own = index.root().code.encoding_advice
    settings = filter(None, [own] if own else (code.encoding_advice for code in KNOWN))
    return verdict._replace(forecast=forecast(index.store), settings=tuple(settings))


def look_at(path: str, earlier: Sequence[Problem] | None = None) -> Look:
    """Its state now, without a forecast. Of the damage, only what an `earlier` look saw counts."""
    if not is_open_hdf5(path):
        index = open_index(path, is_kept=False)
        _require_a_finished_file(index)
        closed = index.encoding != "file" and index.writer_closed
        verdict = Verdict(index.path, index.format, index.encoding, writer_closed=closed)
        return _with_state(verdict, index, earlier)
    # Its header tells that it is not quadratic, even if nothing else can be read.
    verdict = Verdict(path, "hdf5", None)
    try:
        with closing(open_index(path)) as index:
            return _with_state(verdict, index, earlier)
    except Error as error:
        # A running writer can cause any error, since it changes the file while that is read.
        unfinished = (Problem("unfinished", str(error)),)
        return Look(verdict._replace(unfinished=unfinished, is_readable=False), None)


def _require_a_finished_file(index: SeriesIndex) -> None:
    """A file-based run that is within its first output has no damage."""
    if index.members is None or any(index.fault(number) is None for number in index.numbers):
        return
    if _files_in_progress(index.members).issuperset(index.numbers):
        cause = index.fault(index.numbers[0])
        raise UnfinishedError(f"No file of {index.path} can be read: {cause}")


def _with_state(verdict: Verdict, index: SeriesIndex, earlier: Sequence[Problem] | None) -> Look:
    problems, is_readable = _problems(index)
    damage = _damage_among(problems, index)
    if earlier is not None:
        damage = _lasting(earlier, damage)
    unfinished = [problem for problem in problems if problem.kind == "unfinished"]
    # What is left out, and is no damage, is still being written or was cut off by a kill.
    left_out = _cut_off_hdf5(index)
    if verdict.encoding == "file":
        damaged = {number for problem in damage for number in problem.iterations}
        left_out = [p for p in problems if p.kind == "unreadable" and set(p.iterations) - damaged]
    unfinished += [problem._replace(kind="unfinished") for problem in left_out]
    verdict = verdict._replace(
        damage=tuple(damage), unfinished=tuple(unfinished), is_readable=is_readable
    )
    return Look(verdict, index, earlier is not None or _is_settled(index, damage))


def find_damage(index: SeriesIndex) -> list[Problem]:
    """What is unreadable, as far as the metadata tells, and is not the work of a running writer."""
    first_look = _damage_among(_problems(index)[0], index)
    if _is_settled(index, first_look):
        return first_look
    time.sleep(SETTLING_SECONDS)
    index = open_index(index.path)
    return _lasting(first_look, _damage_among(_problems(index)[0], index))


def _is_settled(index: SeriesIndex, damage: Sequence[Problem]) -> bool:
    """A writer's index can be ahead of its data for a moment. Damage stays."""
    return not damage or (index.members is None and index.writer_closed)


def _lasting(earlier: Sequence[Problem], now: Sequence[Problem]) -> list[Problem]:
    earlier_numbers = {number for problem in earlier for number in problem.iterations}
    lasting = []
    for problem in now:
        numbers = tuple(number for number in problem.iterations if number in earlier_numbers)
        if numbers or problem in earlier:
            lasting.append(problem._replace(iterations=numbers))
    return lasting


def _problems(index: SeriesIndex) -> tuple[list[Problem], bool]:
    """Those that `info` finds, and whether any iteration loads."""
    view = View(index, ProblemLog(index.path, quiet=True))
    is_readable = bool(sample_iterations(view))  # loading them may show more
    view.readable_numbers()  # a cheap look at each file
    return view.known_problems(), is_readable


def _damage_among(problems: list[Problem], index: SeriesIndex) -> list[Problem]:
    problems = [problem for problem in problems if problem.kind == "unreadable"]
    if not problems:
        return problems
    cut_off = _cut_off_hdf5(index)
    problems = [problem for problem in problems if problem not in cut_off]
    in_progress = set() if index.members is None else _files_in_progress(index.members)
    return [
        problem
        for problem in problems
        if not problem.iterations or not in_progress.issuperset(problem.iterations)
    ]


def _cut_off_hdf5(index: SeriesIndex) -> list[Problem]:
    """A running writer causes the same as a kill."""
    return index.unfinished_output() if index.format == "hdf5" and index.store is not None else []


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
