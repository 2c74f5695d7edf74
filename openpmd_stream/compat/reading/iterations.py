"""The iterations of a series: by number, and one after the other as a running writer gives them."""

import bisect
import functools
import operator
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from numbers import Real
from typing import Any, TypeVar

import openpmd_stream as ops

from ...errors import UnfinishedError
from ...guarding.target import planned_engine, with_suffix_on_disk
from ...guarding.urls import is_url, shown
from .. import settings
from ..settings import say
from .attributable import Attributable, Handover, Owner, api
from .records import IndexedIteration, Iteration, describe_container, unknown_key

Wrapper = TypeVar("Wrapper", bound=Iteration)

# A wait is announced once it has lasted so long.
_PATIENCE_SECONDS = 2.0


class OpenSeries:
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
    def origin(self) -> Owner:
        series = self.series
        is_2 = str(series.attrs.get("openPMD")).startswith("2.")
        return Owner(self.given, self.access, series.format, series.encoding, is_2, self.handover)

    @property
    def numbers(self) -> Sequence[int]:
        if self.is_followed:
            self._refresh()
        if self._numbers is None:
            self._numbers = self.series.indices
        return self._numbers

    def has(self, number: Any) -> bool:
        """Only for an unknown number does it look whether the writer has gone on."""
        return _is_among(self._numbers or (), number) or _is_among(self.numbers, number)

    def _refresh(self) -> None:
        if self.series.refresh():
            self._numbers = None

    def wrap(self, kind: type[Wrapper], iteration: ops.Iteration) -> Wrapper:
        self._latest = iteration
        self.handover.has_given_iterations = True
        return kind(self.origin, iteration.index, iteration)

    def items(self, kind: type[Wrapper]) -> Iterator[tuple[int, Wrapper]]:
        """It reads nothing after a handover, since the files may then have changed."""
        if self.is_followed:
            self._refresh()
        for iteration in self.series:
            yield iteration.index, self.wrap(kind, iteration)
            if self.handover.series is not None:
                later = [one for one in self.handover.series.iterations if one > iteration.index]
                yield from ((number, kind(self.origin, number, None)) for number in later)
                return

    def get(self, number: int) -> Iteration:
        if self._latest is not None and self._latest.index == number:
            return self.wrap(Iteration, self._latest)
        return self.wrap(Iteration, self._next_in_loop(number) or self._look_up(number))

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


def _is_among(numbers: Sequence[int], number: Any) -> bool:
    at = bisect.bisect_left(numbers, number)
    return at < len(numbers) and bool(numbers[at] == number)


def _anchored(path: str) -> str:
    return path if is_url(path) else os.path.join(os.getcwd(), os.path.expanduser(path))


@contextmanager
def _without_news_of_a_running_writer() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*: unfinished", ops.ProblemWarning)
        yield


class ReadIterations:
    """All loops over it share one position, so a new one begins where the last was left."""

    def __init__(self, source: OpenSeries) -> None:
        self._source = source
        self._remaining: Iterator[IndexedIteration] | None = None
        self._current: IndexedIteration | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return ReadIterations, (self._source,)

    def current(self) -> IndexedIteration | None:
        """None at the end."""
        if self._remaining is None:
            self._advance()
        return self._current

    def __iter__(self) -> Iterator[IndexedIteration]:
        while (iteration := self.current()) is not None:
            yield iteration
            self._advance()

    def _advance(self) -> None:
        # As in openpmd-api, the loop opens and closes its iterations. The real loop does so itself.
        if type(self._current) is IndexedIteration:
            self._current.close()
        if self._remaining is None:
            self._remaining = _iterations_of(self._source)
        self._current = next(self._remaining, None)
        if type(self._current) is IndexedIteration:
            self._current.open()


def _iterations_of(source: OpenSeries) -> Iterator[IndexedIteration]:
    if source.handover.series is not None:
        real: Iterator[IndexedIteration] = iter(source.handover.series.read_iterations())
        return real
    if source.is_followed:
        # Not a generator, which Ctrl-C in a wait would end.
        return map(functools.partial(source.wrap, IndexedIteration), _Arrivals(source))
    return map(operator.itemgetter(1), source.items(IndexedIteration))


class _Arrivals(Iterator[ops.Iteration]):
    def __init__(self, source: OpenSeries) -> None:
        self._source, self._timeout = source, settings.current().timeout
        self._follower = ops.follow(with_suffix_on_disk(source.path), self._timeout)
        self._has_said_that_it_waits = False

    def __next__(self) -> ops.Iteration:
        timer = threading.Timer(_PATIENCE_SECONDS, self._say_that_it_waits)
        timer.daemon = True
        try:
            if not self._has_said_that_it_waits:
                timer.start()
            iteration = next(self._follower, None)
        except FileNotFoundError as error:
            raise self._source.as_api_error(error) from error
        finally:
            timer.cancel()
        if iteration is not None:
            return iteration
        if self._follower.ended == "timeout":
            say(
                f"nothing new has come in {self._source.path} for {self._timeout:g} s, so the "
                "loop ends. Its writer has not closed it."
            )
        raise StopIteration

    def _say_that_it_waits(self) -> None:
        self._has_said_that_it_waits = True
        limit = "Ctrl-C or `run --timeout`" if self._timeout is None else "Ctrl-C or the timeout"
        say(
            f"waiting for {self._source.path}. If its run was killed or never starts, "
            f"{limit} ends the wait."
        )


class Iteration_Container(Attributable):
    """It keeps no iteration, so memory stays flat whether or not a script closes them."""

    def __init__(self, source: OpenSeries) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return Iteration_Container, (self._source,)

    @property
    def _origin(self) -> Owner:  # type: ignore[override]
        return self._source.origin

    @property
    def _handover(self) -> Handover:
        return self._source.handover

    def _real_in(self, series: Any) -> Any:
        return series.iterations

    @property
    def _group(self) -> list[str]:
        return ["data"]

    def __getitem__(self, number: int) -> Iteration:
        if operator.index(number) < 0:
            raise TypeError(f"{number} is no iteration number. These are not positions.")
        return self._source.get(operator.index(number))

    def __contains__(self, number: object) -> bool:
        return isinstance(number, Real) and self._source.has(number)

    def __iter__(self) -> Iterator[int]:
        return iter(self._source.numbers)

    def __len__(self) -> int:
        return len(self._source.numbers)

    def items(self) -> Iterator[tuple[int, Iteration]]:
        return self._source.items(Iteration)

    def _ipython_key_completions_(self) -> list[int]:
        return list(self)

    def __repr__(self) -> str:
        return describe_container(type(self).__name__, len(self), len(self._attrs))


class Snapshots(Iteration_Container):
    """In linear reading, its loops share their position with `read_iterations`."""

    def __init__(self, source: OpenSeries, linear: ReadIterations) -> None:
        super().__init__(source)
        self._linear = linear

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshots, (self._source, self._linear)

    def _real_in(self, series: Any) -> Any:
        return series.snapshots()

    def __iter__(self) -> Iterator[int]:
        if not self._source.is_linear:
            return super().__iter__()
        return (iteration.iteration_index for iteration in self._linear)

    def items(self) -> Iterator[tuple[int, Iteration]]:
        if not self._source.is_linear:
            return super().items()
        return ((iteration.iteration_index, iteration) for iteration in self._linear)

    def current_iteration(self) -> IndexedIteration | None:
        source = self._source
        if source.is_linear:
            return self._linear.current()
        return source.wrap(IndexedIteration, source.series.at(-1)) if source.numbers else None
