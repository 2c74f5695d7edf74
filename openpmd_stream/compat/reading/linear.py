"""Reading from one iteration to the next, which waits for a running writer as openpmd-api does."""

import functools
import operator
import threading
from collections.abc import Iterator

import openpmd_stream as ops

from ...guarding.target import with_suffix_on_disk
from .. import settings
from ..notices import say
from .iteration import IndexedIteration
from .source import Source

# A wait is announced once it has lasted so long.
_PATIENCE_SECONDS = 2.0


class ReadIterations:
    """All loops over it share one position, so a new one begins where the last was left."""

    def __init__(self, source: Source) -> None:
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


def _iterations_of(source: Source) -> Iterator[IndexedIteration]:
    if source.handover.series is not None:
        real: Iterator[IndexedIteration] = iter(source.handover.series.read_iterations())
        return real
    if source.is_followed:
        # Not a generator, which Ctrl-C in a wait would end.
        return map(functools.partial(source.face, IndexedIteration), _Arrivals(source))
    return map(operator.itemgetter(1), source.items(IndexedIteration))


class _Arrivals(Iterator[ops.Iteration]):
    def __init__(self, source: Source) -> None:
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
