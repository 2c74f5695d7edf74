"""Watch an append, so that it overwrites no iteration, and leaves no trace if it is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import ArgumentError
from .earlier import EarlierOutput
from .unopened import hold, is_unopened, let_go


class AppendWatch:
    """Does nothing for a series that neither appends nor has earlier output to protect."""

    def __init__(self, series: Any, appending: bool) -> None:
        self._series, self._appending = series, appending
        self._earlier: EarlierOutput | None = None
        # A writer may ask again for the iterations that it has begun itself.
        self._own: set[int] = set(series.iterations) if appending else set()
        self._refused = False
        # True once it counts as closed, though openpmd-api was never told so.
        self.abandoned = False

    def protect(self, earlier: EarlierOutput | None) -> None:
        """From now on, a series that was created beside `earlier` counts as appending to it."""
        if earlier is not None and not self._appending:
            self._appending, self._own = True, set(self._series.iterations)
        self._earlier = earlier

    @property
    def protects(self) -> bool:
        return self._earlier is not None

    @contextmanager
    def noting_refusals(self) -> Iterator[None]:
        """Around anything that may refuse the append."""
        try:
            yield
        except Exception:
            if self._appending and is_unopened(self._series):
                self._refused = True
                hold(self._series)
            raise

    @contextmanager
    def request(self, index: Any) -> Iterator[None]:
        """Around a request for an iteration."""
        if not self._appending:
            yield
            return
        if self.abandoned:
            raise ArgumentError(f"The series {self._series.name} is closed. Open it again.")
        with self.noting_refusals():
            number = int(index)
            if self._earlier is not None and number not in self._own:
                self._earlier.require_new(number, self._series)
            yield
        self._own.add(number)
        let_go(self._series)

    def postpones_flush(self) -> bool:
        """Root attributes wait for the first iteration, since that may yet be refused."""
        return self._appending and is_unopened(self._series)

    def abandon_if_refused(self) -> None:
        """To be called in place of closing: sets `abandoned` if closing has to be left out."""
        if self._refused and is_unopened(self._series):
            self.abandoned = True
        else:
            let_go(self._series)
