"""The follower behind `watch`. It also ends with the simulation, or when nobody reads its rows."""

from collections.abc import Callable

from ...core.groups import Iteration
from ...errors import NotFoundError
from ...guarding.inspection import find_damage
from ...index.locate import open_index
from ...live import Follower
from ...problems import Problem
from ...storage.formats import is_stream
from .. import terminal


class PipedFollower(Follower):
    def __init__(
        self,
        path: str,
        timeout: float | None,
        start: int | str | None,
        every: int,
        until_timeout: bool,
        alarm_rings: Callable[[], bool] | None,
        pid: int | None,
    ) -> None:
        """`alarm_rings` is asked while it waits. With an alarm it goes on, whoever reads."""
        is_done = alarm_rings or self._has_no_reader

        def gives_up() -> bool:
            return is_done() or self._has_outlived_writer()

        super().__init__(
            path, timeout, start, every, quiet=True, gives_up=gives_up, until_timeout=until_timeout
        )
        self._path, self._timeout, self._needs_reader = path, timeout, alarm_rings is None
        # Whether it stopped for want of a reader. It never does before the first iteration, since
        # the command could still fail.
        self.abandoned = False
        self._latest: int | None = None
        self._pid = pid
        self._writer_is_gone = pid is not None and not _is_running(pid)
        self.has_ended_with_writer = False

    def __next__(self) -> Iteration:
        if self._needs_reader and terminal.stdout_failure() is not None:
            self.abandoned = True
            raise StopIteration
        iteration = super().__next__()
        self._latest = iteration.index
        return iteration

    def _has_no_reader(self) -> bool:
        # A silent run causes no write that could fail, so look at the pipe itself.
        self.abandoned = self._latest is not None and terminal.reader_has_left()
        return self.abandoned

    def _has_outlived_writer(self) -> bool:
        """True only from the poll after the one that finds it gone: it may just have written."""
        has_series = self._arrivals.view is not None
        if self._pid is None or (has_series and is_stream(self._path)):  # a stream tells its end
            return False
        if not self._writer_is_gone:
            self._writer_is_gone = not _is_running(self._pid)
            return False
        if not has_series:
            raise NotFoundError(
                f"{self._path} never appeared, or holds no output, and process {self._pid} has "
                "ended. Check the path."
            )
        self.has_ended_with_writer = True
        return True

    @property
    def may_go_on(self) -> bool:
        """Whether the timeout has ended the wait, and the writer is not known to have finished."""
        if self.ended != "timeout":
            return False
        if self._pid is not None:
            return not self.has_ended_with_writer
        return any(one.kind == "unfinished" and not one.iterations for one in self.problems)

    def damage(self) -> list[Problem]:
        """Once abandoned: what is unreadable, also in the part that was not reached."""
        if is_stream(self._path):
            return self.skipped()
        index = open_index(self._path)
        found = find_damage(index) or self.skipped()
        newest_file_is_open = index.encoding == "file" and not index.writer_closed
        if found or not newest_file_is_open or self._timeout is None:
            return found
        # Only the timeout tells a killed writer from a running one.
        with Follower(self._path, self._timeout, index.numbers[-1], quiet=True) as rest:
            was_finished = next(rest, None) is not None
            return [] if was_finished else rest.problems

    def skipped(self) -> list[Problem]:
        """What was unreadable before the latest iteration."""
        unreadable = [problem for problem in self.problems if problem.kind == "unreadable"]
        latest = self._latest or 0
        return [p for p in unreadable if any(number < latest for number in p.iterations)]


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
