"""What was skipped or repaired, and telling the user once."""

import bisect
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from .errors import DamagedError, ProblemWarning
from .text import one_line

Kind = Literal["unreadable", "unfinished", "replaced", "repaired", "changed", "dropped"]
_NOT_CALLERS = (__name__.partition(".")[0], "collections", "_collections_abc", "contextlib")
_MOST_REPAIRS = 1000


class Problem(NamedTuple):
    """Something that was skipped or repaired, as listed in `Series.problems`.

    Attributes
    ----------
    kind : str
        One of these:

        - "unreadable": data is lost.
        - "unfinished": the writer has not closed. It is still running, or was killed.
        - "replaced": a restart wrote an iteration again, and the later one is read.
        - "repaired": the file bends the standard.
        - "changed", only in a `Report`: the copy holds something in another form.
        - "dropped": a copy or a joined run leaves something out, or a stream does not carry it.
    message : str
        What was found.
    iterations : tuple of int
        The iteration numbers concerned. It is empty if the problem concerns the whole series, or
        if the numbers are unknown.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> problem = ops.Problem("unreadable", "the file is cut short.", (52, 103))
    >>> problem.kind, problem.iterations
    ('unreadable', (52, 103))
    >>> print(problem)
    unreadable iterations 52, 103: the file is cut short.
    """

    kind: Kind
    message: str
    iterations: tuple[int, ...] = ()

    def __str__(self) -> str:
        where = f" {name_iterations(self.iterations)}" if self.iterations else ""
        return one_line(f"{self.kind}{where}: {self.message}")


def name_iterations(numbers: Sequence[int], every_one: bool = False) -> str:
    if len(numbers) == 1:
        return f"iteration {numbers[0]}"
    if len(numbers) <= 8 or every_one:
        return "iterations " + ", ".join(map(str, numbers))
    first = ", ".join(map(str, numbers[:4]))
    return f"iterations {first}, ..., {numbers[-1]} ({len(numbers)} in all)"


def grouped(kind: Kind, causes: Iterable[tuple[int, str]]) -> list[Problem]:
    """One problem for each cause, from (iteration, cause) pairs."""
    numbers: dict[str, list[int]] = {}
    for number, cause in causes:
        numbers.setdefault(cause, []).append(number)
    return [Problem(kind, cause, tuple(sorted(found))) for cause, found in numbers.items()]


class ProblemLog:
    """Collects what turns up while reading. Warns once, and once more if data is lost later."""

    def __init__(self, path: str, strict: bool = False, quiet: bool = False) -> None:
        self.path, self.strict, self.quiet = path, strict, quiet
        self._found: dict[tuple[Kind, str], list[int]] = {}
        self._warned: Kind | None = None

    def add(self, kind: Kind, message: str, *numbers: int) -> None:
        if (kind, message) not in self._found and len(self._found) >= _MOST_REPAIRS:
            message = "and more of this kind, too many to list."
        known = self._found.setdefault((kind, message), [])
        for number in numbers:
            at = bisect.bisect_left(known, number)
            is_known = at < len(known) and known[at] == number
            if not is_known:
                known.insert(at, number)
        # The caller raises for what is unreadable, which says enough.
        if kind != "unreadable":
            self.announce([Problem(kind, message, numbers)])

    def skip(self, number: int, cause: object) -> None:
        """Say that an iteration is unreadable, and that the work goes on without it."""
        self.announce([Problem("unreadable", str(cause), (number,))])

    def merge(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.add(problem.kind, problem.message, *problem.iterations)

    def problems(self) -> list[Problem]:
        return [Problem(*key, tuple(numbers)) for key, numbers in list(self._found.items())]

    def announce(self, problems: Sequence[Problem], where: str = "series.problems") -> None:
        if not problems:
            return
        worst = next((p for p in problems if p.kind == "unreadable"), problems[0])
        if self.strict:
            raise DamagedError(
                f"{self.path}: {worst} Open it without strict=True to read what can be read."
            )
        if self.quiet or self._warned == "unreadable":
            return
        if self._warned is None or worst.kind == "unreadable":
            self._warned = worst.kind
            message = one_line(f"{self.path}: {worst} See {where} for all that was found.")
            warnings.warn(message, ProblemWarning, stacklevel=caller_level())


def caller_level() -> int:
    """The `stacklevel` at which a warning points at the user's own line."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_CALLERS:
        frame, level = frame.f_back, level + 1
    return level
