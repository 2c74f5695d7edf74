"""The series of ours that stands behind a `Series` of openpmd-api's."""

import bisect
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any, TypeVar

import openpmd_stream as ops

from ...errors import UnfinishedError
from ...guarding.options import planned_engine
from ...guarding.target import with_suffix_on_disk
from ...guarding.urls import is_url, shown
from .attributable import Origin, api
from .handover import Handover
from .iteration import Iteration
from .node import unknown_key

Face = TypeVar("Face", bound=Iteration)


class Source:
    """It opens when it is first needed, and keeps only the latest iteration."""

    def __init__(self, given: str, path: str, access: Any, options: Any) -> None:
        """`given` is what the script asked for, and `path` what is read."""
        self.given, self.access = shown(given), access
        # Now, since the script may change its folder before the first read.
        self.path = _anchored(path)
        self.handover = Handover(self.given, self.path, access, options)
        # Only HDF5 protects a file that it reads, and it would have read this one.
        if path != given and planned_engine(given, {}) is None:
            self.handover.redirected = Handover(self.given, _anchored(given), access, options)
        self.is_linear = access == api.Access.read_linear
        self._series: ops.Series | None = None
        self._latest: ops.Iteration | None = None
        # While the script asks for one iteration after the other, a loop fetches them ahead.
        self._loop: Iterator[ops.Iteration] | None = None
        self._numbers: list[int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_latest": None, "_loop": None}

    @property
    def series(self) -> ops.Series:
        return self.open() if self._series is None else self._series

    def open(self) -> ops.Series:
        try:
            with _without_news_of_a_running_writer() if self.is_linear else nullcontext():
                self._series = ops.open(with_suffix_on_disk(self.path))
        except ops.Error as error:
            raise self.as_api_error(error) from error
        return self._series

    @cached_property
    def is_followed(self) -> bool:
        """As in openpmd-api, only BP steps are waited for. Files are taken as they were listed."""
        if not self.is_linear or is_url(self.path):
            return False
        try:
            series = self.series
        except (api.Error, RuntimeError) as error:
            has_no_step = isinstance(error.__cause__, UnfinishedError)
            is_absent = isinstance(error.__cause__, FileNotFoundError)
            is_one_bp5 = self.path.endswith(".bp5") and "%" not in os.path.basename(self.path)
            if has_no_step or (is_absent and is_one_bp5):
                return True
            raise
        return series.format.startswith("bp") and series.encoding != "file"

    def as_api_error(self, error: Exception) -> Exception:
        """Of the class that openpmd-api raises for such a path, since scripts catch that."""
        is_its_own = "%" in os.path.basename(self.given) or self.given.endswith(".h5")
        kind: type[Exception] = api.Error if is_its_own else RuntimeError
        return kind(str(error))

    @cached_property
    def origin(self) -> Origin:
        series = self.series
        return Origin(self.given, self.access, series.format, series.encoding, self.handover)

    @property
    def numbers(self) -> Sequence[int]:
        if self.is_followed:
            self._refresh()
        if self._numbers is None:
            self._numbers = self.series.indices
        return self._numbers

    def _refresh(self) -> None:
        if self.series.refresh():
            self._numbers = None

    def face(self, kind: type[Face], iteration: ops.Iteration) -> Face:
        self._latest = iteration
        self.handover.has_given_iterations = True
        return kind(self.origin, iteration.index, iteration)

    def items(self, kind: type[Face]) -> Iterator[tuple[int, Face]]:
        """It reads nothing after a handover, since the files may then have changed."""
        for iteration in self.series:
            yield iteration.index, self.face(kind, iteration)
            if self.handover.series is not None:
                later = [one for one in self.handover.series.iterations if one > iteration.index]
                yield from ((number, kind(self.origin, number, None)) for number in later)
                return

    def get(self, number: int) -> Iteration:
        if self._latest is not None and self._latest.index == number:
            return self.face(Iteration, self._latest)
        return self.face(Iteration, self._next_in_loop(number) or self._look_up(number))

    def _next_in_loop(self, number: int) -> ops.Iteration | None:
        if self._latest is None or self._numbers is None:
            return None
        following = bisect.bisect_right(self._numbers, self._latest.index)
        if self._numbers[following : following + 1] != [number]:
            return None
        self._loop = self._loop or iter(self.series.select(start=number))
        iteration = next(self._loop, None)
        return iteration if iteration is not None and iteration.index == number else None

    def _look_up(self, number: int) -> ops.Iteration:
        self._loop = None
        if self.is_followed and number not in self.series:
            self._refresh()
        try:
            return self.series[number]
        except KeyError:
            raise unknown_key(number) from None
        except ops.DamagedError as error:  # to openpmd-api, a broken iteration is not there
            raise IndexError(str(error)) from error

    def close(self) -> None:
        self._latest = self._loop = None
        self.handover.close()
        if self._series is not None:
            self._series.close()


def _anchored(path: str) -> str:
    return path if is_url(path) else os.path.join(os.getcwd(), os.path.expanduser(path))


@contextmanager
def _without_news_of_a_running_writer() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*: unfinished", ops.ProblemWarning)
        yield
