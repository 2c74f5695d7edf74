"""Wait for the iterations of an SST stream."""

from collections import deque
from typing import Any

from ..core.view import View
from ..errors import ArgumentError, NotFoundError, UnsupportedError
from ..index.pattern import Pattern
from ..index.stream_index import StreamIndex
from ..problems import ProblemLog
from ..sources.identity import stat_of
from ..sources.url import Url
from ..storage.sst.connection import Connection
from ..storage.sst.step import StreamStep
from .arrivals import Ending, TimeLimit


class StreamArrivals:
    """Like `Arrivals`. Asking for the next number ends the step of those before it.

    Steps from before this reader joined are not missed if they lie before `start`.
    """

    def __init__(
        self, path: str, time_limit: TimeLimit, start: int | str | None = None, quiet: bool = True
    ) -> None:
        if isinstance(path, Url) or Pattern.parse(path):
            raise ArgumentError(
                f"{path} cannot be followed. Give the path of one contact file, without %T, and "
                "have the run use variable-based encoding."
            )
        self._path, self._time_limit, self._start, self._quiet = path, time_limit, start, quiet
        self.view: View | None = None
        self.ended: Ending | None = None
        self._ready: deque[int] = deque()

    def wait_for_series(self) -> View:
        if self.view is not None:
            return self.view
        self._connection, reply = self._connect()
        self._index = StreamIndex(self._connection)
        self._take_step(reply)
        start = self._start
        if isinstance(start, str) or (start and self._ready and self._ready[0] <= start):
            self._index.gaps.clear()
        self.view = View(self._index, ProblemLog(self._path, quiet=self._quiet))
        self._announce()
        return self.view

    def _take_step(self, reply: Any) -> None:
        try:
            self._ready += self._index.take(StreamStep.of(self._connection, reply))
        except BaseException:
            self._connection.close()  # or else the writer would wait for us
            raise

    def _connect(self) -> tuple[Connection, Any]:
        """With the first step."""
        self._time_limit.renew()
        while True:
            contact = stat_of(self._path)
            if contact is None or not contact.size:
                if not self._time_limit.pause():
                    raise self._nothing_came("there is no such contact file")
                continue
            connection, reply = Connection(self._path, self._time_limit.timeout), None
            try:
                reply = self._reply(connection)
            finally:
                if not isinstance(reply, tuple):
                    connection.close()
            if isinstance(reply, tuple):
                return connection, reply
            if reply is None:
                raise self._nothing_came("its writer has sent no step")
            # Otherwise a new run has just put its own file there.
            if _is_close(reply) or contact.has_same_bytes(stat_of(self._path)):
                raise self._refusal(reply)

    def _nothing_came(self, cause: str) -> NotFoundError:
        return NotFoundError(
            f"No series appeared at {self._path} within {self._time_limit.timeout:g} s: {cause}. "
            "Check the path, or wait for longer."
        )

    def _refusal(self, reply: object) -> Exception:
        if _is_close(reply):
            return NotFoundError(f"The writer closed {self._path} before it sent us a step.")
        if reply == "disconnected" or "contact" in str(reply):
            return NotFoundError(
                f"No writer answers for {self._path}. If its run goes on, check that its host can "
                "be reached. If the run was killed, this contact file is left over, and holds no "
                "data: remove it before the next run."
            )
        return self._undecodable(reply)

    def _undecodable(self, cause: object) -> UnsupportedError:
        return UnsupportedError(
            f"ADIOS2 cannot read a step of {self._path}: {cause}. Have the run write files."
        )

    def _reply(self, connection: Connection) -> Any:
        """None if the time is up."""
        reply = connection.next_step(0)
        while reply is None and (seconds := self._time_limit.next_pause()) is not None:
            reply = connection.next_step(seconds)
        return reply

    def wait(self) -> int | None:
        """The next number, which stays the next until it is taken. None at the end."""
        self.wait_for_series()
        while not self._ready and self.ended is None:
            self._time_limit.renew()
            reply = self._reply(self._connection)
            if isinstance(reply, tuple):
                had_gaps = bool(self._index.gaps)
                self._take_step(reply)
                if self._index.gaps and not had_gaps:
                    self._announce()
                continue
            self._connection.close()
            self.ended = "timeout" if reply in (None, "timeout") else "disconnected"
            if isinstance(reply, Exception):
                raise self._undecodable(reply)
            if _is_close(reply):
                self.ended = "closed"
                self._index.note_close(reply if isinstance(reply, int) else None)
            self._announce()
        return self._ready[0] if self._ready else None

    def take(self) -> None:
        self._ready.popleft()

    def _announce(self) -> None:
        assert self.view is not None
        problems, has_died = self._index.problems(), self.ended == "disconnected"
        news = [problem for problem in problems if problem.kind != "unfinished" or has_died]
        self.view.log.announce(news, "its problems")


def _is_close(reply: object) -> bool:
    return reply == "closed" or isinstance(reply, int)
