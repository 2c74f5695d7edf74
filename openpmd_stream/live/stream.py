"""Take the iterations of an SST stream, step by step."""

import time
from typing import Any

from ..core.selection import Selection
from ..core.view import View
from ..errors import ArgumentError, NotFoundError, UnsupportedError
from ..index.pattern import Pattern
from ..index.stream_index import StreamIndex
from ..problems import ProblemLog
from ..sources.identity import stat_of
from ..sources.url import Url
from ..storage.sst.connection import Connection
from ..storage.sst.step import StreamStep
from .arrivals import Arrivals, TimeLimit


class StreamArrivals(Arrivals):
    """Asking for the next number ends the step of those before it.

    Steps from before this reader joined are not missed if they lie before the selection's start.
    """

    _connection: Connection

    def __init__(
        self,
        path: str,
        time_limit: TimeLimit,
        selection: Selection,
        from_newest: bool = False,
        quiet: bool = True,
    ) -> None:
        if isinstance(path, Url) or Pattern.parse(path):
            raise ArgumentError(
                f"{path} cannot be followed. Give the path of one contact file, without %T, and "
                "have the run use variable-based encoding."
            )
        super().__init__(path, time_limit, selection, from_newest, quiet)
        self._has_found_contact = self._awaits_first_step = False

    def _try_to_open(self, seconds: float) -> View | None:
        if not self._awaits_first_step:
            time.sleep(seconds)
            self._contact = stat_of(self.path)
            self._has_found_contact = bool(self._contact and self._contact.size)
            if not self._has_found_contact:
                return None
            self._connection = Connection(self.path, self._time_limit.timeout)
            self._awaits_first_step, seconds = True, 0
        reply = self._connection.next_step(seconds)
        if reply is None:
            return None
        if isinstance(reply, tuple):
            return self._open(reply)
        self.close()
        if _is_close(reply) or (self._contact and self._contact.has_same_bytes(stat_of(self.path))):
            raise self._refusal(reply)
        return self._try_to_open(0)  # a new run has just put its own file there

    def _open(self, first_step: Any) -> View:
        self._index = StreamIndex(self._connection)
        self._take_step(first_step)
        start = self.selection.start
        if self._from_newest or (start and self._ready and self._ready[0] <= start):
            self._index.gaps.clear()
        view = View(self._index, ProblemLog(self.path, quiet=self._quiet))
        self._announce(view)
        self._awaits_first_step = False
        return view

    def _why_absent(self) -> str:
        cause = "there is no such contact file"
        if self._has_found_contact:
            cause = "its writer has sent no step"
        return f"{cause}. Check the path, or wait for longer."

    def _refusal(self, reply: object) -> Exception:
        if _is_close(reply):
            return NotFoundError(f"The writer closed {self.path} before it sent us a step.")
        if reply == "disconnected" or "contact" in str(reply):
            return NotFoundError(
                f"No writer answers for {self.path}. If its run goes on, check that its host can "
                "be reached. If the run was killed, this contact file is left over, and holds no "
                "data: remove it before the next run."
            )
        return self._undecodable(reply)

    def _undecodable(self, cause: object) -> UnsupportedError:
        return UnsupportedError(
            f"ADIOS2 cannot read a step of {self.path}: {cause}. Have the run write files."
        )

    def _poll(self, view: View, seconds: float) -> None:
        reply = self._connection.next_step(seconds)
        while isinstance(reply, tuple):
            had_gaps = bool(self._index.gaps)
            self._take_step(reply)
            self._time_limit.renew()
            if self._index.gaps and not had_gaps:
                self._announce(view)
            # A step that completes no iteration still shows that the run goes on.
            reply = None if self._ready else self._connection.next_step(0)
        if reply is not None:
            self._end(view, reply)

    def _take_step(self, reply: Any) -> None:
        try:
            self._ready += self._index.take(StreamStep.of(self._connection, reply))
        except BaseException:
            self._connection.close()  # or else the writer would wait for us
            raise
        self._selected = None

    def _time_out(self, view: View) -> None:
        self._end(view, "timeout")

    def _end(self, view: View, reply: object) -> None:
        self._connection.close()
        self.ended = "timeout" if reply == "timeout" else "disconnected"
        if isinstance(reply, Exception):
            raise self._undecodable(reply)
        if _is_close(reply):
            self.ended = "closed"
            self._index.note_close(reply if isinstance(reply, int) else None)
        self._announce(view)

    def _announce(self, view: View) -> None:
        problems, has_died = self._index.problems(), self.ended == "disconnected"
        news = [problem for problem in problems if problem.kind != "unfinished" or has_died]
        view.log.announce(news, "its problems")

    def close(self) -> None:
        if self._awaits_first_step:
            self._awaits_first_step = False
            self._connection.close()
        super().close()


def _is_close(reply: object) -> bool:
    return reply == "closed" or isinstance(reply, int)
