"""Follow a series while a simulation writes it."""

from collections.abc import Callable
from typing import Literal, Self

from ..core.groups import Iteration
from ..core.selection import Selection
from ..errors import ArgumentError
from ..index.locate import Paths, absolute_parts
from ..problems import Problem
from ..storage.formats import is_stream
from .arrivals import Arrivals, Ending, TimeLimit
from .files import FileArrivals
from .stream import StreamArrivals


def follow(
    path: Paths,
    timeout: float | None = None,
    *,
    start: int | Literal["newest"] | None = None,
    every: int = 1,
    until_timeout: bool = False,
) -> "Follower":
    """Read a series while a simulation writes it.

    Each iteration arrives once, in the order written, when it is complete. The loop ends when the
    writer closes, or at the timeout. Nothing is locked or written.

    Parameters
    ----------
    path : str or path-like, or a list of them
        As for `open`, but the series need not exist yet. Of a restarted run's parts, the last is
        followed. Group-based HDF5 arrives 100 or more outputs late, and one JSON or TOML file
        cannot be read while it is written. A name that ends in .sst is the contact file of an SST
        stream. There, an iteration's arrays can be read only until the next one is asked for.
    timeout : float, optional
        End the loop when nothing new has come for so many seconds. By default it waits for ever.
        Give one: a killed run looks like a slow one, and a file-based series has no end mark.
    start : int or "newest", optional
        The lowest iteration number to deliver, or "newest" to begin with the latest complete one.
        By default, begin with the first.
    every : int, default 1
        Deliver one output in so many: those that `Series.select` would keep. Broken outputs count
        too, so damage does not shift the rest.
    until_timeout : bool, default False
        Go on when the writer closes a BP series, as some do after every output.

    Returns
    -------
    Follower
        An iterator of iterations. The waiting, and any error from the files, comes in the loop.

    Raises
    ------
    ValueError
        If `timeout`, `start` or `every` cannot be used.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> run = ops.follow("sample_data/ring_bp5_group/monitor.bp", timeout=600, every=10)
    >>> [iteration.index for iteration in run]
    [1, 511, 1021]
    """
    return Follower(path, timeout, start, every, until_timeout=until_timeout)


class Follower:
    """An iterator over the iterations of a running series. You get one from `follow`.

    Each step of the loop waits for the next iteration. A broken one is skipped, and named in
    `problems`. The errors below come from the loop.

    Raises
    ------
    FileNotFoundError
        If no series appears before the timeout, or a stream's contact file is a dead writer's.
    ValueError
        If the series is of a kind that cannot be read while it is written.
    ReplacedError
        If the series is wiped, or files that were already delivered are written again. Those of a
        file-based series may be deleted, as long as their folder stays.
    AccessError
        If the system refuses or fails a read. You can then go on with the same follower.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> with ops.follow("sample_data/ring_bp5_group/monitor.bp", timeout=600, start=1400) as run:
    ...     for iteration in run:
    ...         print(iteration.index)
    1429
    1480
    >>> run.ended, run.problems
    ('closed', [])
    """

    def __init__(
        self,
        path: Paths,
        timeout: float | None,
        start: int | str | None = None,
        every: int = 1,
        quiet: bool = False,
        gives_up: Callable[[], bool] = lambda: False,
        until_timeout: bool = False,
    ) -> None:
        time_limit = TimeLimit(timeout, gives_up)
        self._arrivals = arrivals_at(path, time_limit, start, every, quiet, until_timeout)
        self._is_closed = False

    @property
    def ended(self) -> Ending | None:
        """Why the loop has ended: "closed" (by the writer) or "timeout". None until then.

        It is "disconnected" if the writer of a stream has died.
        """
        return self._arrivals.ended

    @property
    def problems(self) -> list[Problem]:
        """What was skipped or repaired so far, as a list of `Problem`."""
        return self._arrivals.problems

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Iteration:
        arrivals = self._arrivals
        iteration = None if self._is_closed else arrivals.next_iteration(arrivals.is_selected)
        if iteration is None:
            raise StopIteration
        return iteration

    def close(self) -> None:
        """Stop following and close the open files, as the end of a ``with`` block does.

        Examples
        --------
        >>> import openpmd_stream as ops
        >>> run = ops.follow("sample_data/ring_bp5_group/monitor.bp", timeout=600)
        >>> next(run).index
        1
        >>> run.close()
        >>> list(run)
        []
        """
        self._is_closed = True
        self._arrivals.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def arrivals_at(
    path: Paths,
    time_limit: TimeLimit,
    start: int | str | None,
    every: int,
    quiet: bool,
    until_timeout: bool,
) -> Arrivals:
    """Of files or of a stream, as the path says. The arguments are those of `follow`."""
    if isinstance(start, str) and start != "newest":
        raise ArgumentError(f"start is an iteration number or 'newest', not {start!r}.")
    from_newest, path = isinstance(start, str), absolute_parts(path)
    selection = Selection.checked(None if from_newest else start, None, every, None)
    if is_stream(path):
        return StreamArrivals(path, time_limit, selection, from_newest, quiet)
    return FileArrivals(path, time_limit, selection, from_newest, quiet, until_timeout)
