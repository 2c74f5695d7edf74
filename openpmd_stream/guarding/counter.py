"""Count a writer's steps, and decide whether it may start one more."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ..errors import UNREADABLE, AccessError, EncodingGuardError, ReplacedError
from ..real_api import real_openpmd_api
from ..sizes import format_size
from ..sources.files import File
from ..sources.identity import stat_of
from ..storage.base import Store
from ..storage.bp.folder import read_header
from ..storage.detect import open_store
from .forecast import WHY, forecast
from .target import Options, flushes_into_new_step, parse_options, planned_engine

openpmd_api = real_openpmd_api()

_API_VARIABLE = "OPENPMD_BP5_GROUPENCODING_MAX_STEPS"
_API_LIMIT = 100
_SECONDS_TO_OPEN = 2
API_VERSION = tuple(map(int, re.findall(r"\d+", openpmd_api.__version__)[:2]))
_WAYS_OUT = (
    "Write file-based output (%T in the name), variable-based output (encoding='variable') or BP4 "
    "(the suffix .bp4) instead, under a new name."
)


def refusal(path: str, steps: int, cause: str, store: Store | None) -> EncodingGuardError:
    sizes = "It has no metadata on disk yet."
    if store is not None and len(store):
        known = forecast(store)
        milestones = [n for n in (1000, 10_000) if n > steps] or [2 * steps]
        growth = " and ".join(f"{format_size(known.at(n))} at {n} steps" for n in milestones)
        sizes = f"It is {format_size(known.metadata_bytes)} so far, and would reach {growth}."
    kept = f" The {steps} earlier steps stay readable." if steps else ""
    return EncodingGuardError(
        f"{path}: step {steps + 1} is refused, because {cause}. {WHY} {sizes}{kept} {_WAYS_OUT}"
    )


class StepCounter:
    def __init__(
        self,
        series: Any,
        max_steps: int | None,
        options: dict[str, Any],
        appending: bool,
        real_path: str | None = None,
        is_our_own: bool = False,
    ) -> None:
        self.series = series
        self.max_steps = max_steps
        self._options, self._is_our_own = options, is_our_own
        self._folder = os.getcwd()
        # Asking for the backend first makes openpmd-api settle a suffix that it had left open.
        uses_adios = series.backend == "ADIOS2"
        # openpmd-api reports the backend's usual suffix, also where it writes another.
        self._corrected = {reported_path(series, self._folder): real_path}
        self._store: Store | None = None
        self._current: int | None = None
        self._appending = appending
        # Until a writer has opened its files, what is on disk may be an older run's.
        self._opened = self._appending or len(series.iterations) > 0
        self._older_run = None if self._opened else self._index_identity()
        self.linear = _access(series).endswith("linear")
        self.writing = may_write(series)
        self._steps = self._at_start = self._steps_on_disk() if uses_adios else 0

    @property
    def _path(self) -> str:
        reported = reported_path(self.series, self._folder)
        return self._corrected.get(reported) or reported

    def _is_group_based_adios(self) -> bool:
        grouped = self.series.iteration_encoding == openpmd_api.Iteration_Encoding.group_based
        return bool(grouped and self.series.backend == "ADIOS2")

    def applies(self) -> bool:
        """Whether this is BP5 and group-based, as far as can be known by now."""
        if not self._is_group_based_adios():
            return False
        # Until it has a step, a store may rest on files that the writer is about to empty.
        if self._store:
            return self._store.format == "bp5"
        path = self._path
        if self._files_are_ours():
            header = read_header(File(os.path.join(path, "md.idx")))
            if header is not None:
                return header.version == 5
            if self._steps > 1:
                return False  # no step has ended, so it writes none: 0.15's default for .bp
            # Only BP5 has this file, and one that an earlier run left would not be empty.
            formats = stat_of(os.path.join(path, "mmd.0"))
            return formats is not None and formats.size == 0
        return planned_engine(path, self._options | {"backend": "adios2"}) == "bp5"

    def _index_identity(self) -> tuple[int, int] | None:
        # A failed look must not stop the writer: the guard then goes by the planned engine.
        with suppress(AccessError):
            stat = stat_of(os.path.join(self._path, "md.idx"))
            if stat is not None:
                return stat.size, stat.modified
        return None

    def _files_are_ours(self) -> bool:
        return self._opened and self._index_identity() not in (None, self._older_run)

    def _await_files(self) -> None:
        """ADIOS2 opens them on threads, so in the first steps they may not show the engine yet."""
        deadline = time.monotonic() + _SECONDS_TO_OPEN
        while not self._files_are_ours() and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.05)

    def _steps_on_disk(self) -> int:
        if not self._files_are_ours():
            return len(self._store) if self._store is not None else 0
        if self._store is not None and len(self._store):
            with suppress(*UNREADABLE, ReplacedError):
                self._store.refresh()
                return len(self._store)
        self._store = None
        with suppress(*UNREADABLE, ReplacedError):
            store = open_store(self._path)
            store.remember([])
            store.identity.seal()
            self._store = store
        return len(self._store) if self._store is not None else 0

    def _require_room(self, steps: int, in_api_step: bool) -> None:
        continues_earlier_steps = self._appending and self._at_start > 0
        api_limit_applies = in_api_step and continues_earlier_steps and API_VERSION >= (0, 17)
        if self.max_steps is not None and steps >= self.max_steps:
            cause = f"max_steps={self.max_steps} limits BP5 with group-based encoding"
        elif api_limit_applies and steps >= _API_LIMIT:
            cause = (
                f"openpmd-api allows {_API_LIMIT} steps in all when it appends to such a series, "
                "and max_steps cannot raise that"
            )
        else:
            return
        raise refusal(self._path, steps, cause, self._store)

    @contextmanager
    def new_step(self, index: int) -> Iterator[None]:
        """Around a request for an iteration that gets a step of its own."""
        if index == self._current:
            yield
            return
        steps = self._steps
        at_limit = steps > 0 and steps == self.max_steps
        if at_limit and not self._store and self._is_group_based_adios():
            self._await_files()
        if self.applies():
            steps = max(steps, self._steps_on_disk())
            self._require_room(steps, in_api_step=True)
        try:
            with _without_api_limit():
                yield
        except Exception as error:
            if _API_VARIABLE not in str(error):
                raise
            cause = "openpmd-api fixed its own limit before this guard was in place"
            raise refusal(self._path, steps, cause, self._store) from None
        self._steps = steps + 1
        self._current = index
        self._opened = True

    def needs_a_step_each(self) -> bool:
        """In a series of our making, variable-based iterations must not overwrite each other."""
        variable = self.series.iteration_encoding == openpmd_api.Iteration_Encoding.variable_based
        return bool(variable and self._is_our_own)

    def before_shared_step(self) -> None:
        """Before a new iteration joins the open step. That adds steps only if flushes do."""
        if self.applies():
            steps = self._steps_on_disk()
            flushes_add_steps = steps > self._at_start
            opens_first_step = self._steps == self._at_start
            if flushes_add_steps or opens_first_step:
                self._require_room(steps, in_api_step=False)

    def before_flush(self, options: Options, postponed: bool) -> None:
        asked = flushes_into_new_step(parse_options(options))
        new_step = flushes_into_new_step(self._options) if asked is None else asked
        if new_step and self.applies():
            steps = max(self._steps, self._steps_on_disk() + 1)
            self._require_room(steps, in_api_step=False)
            if not postponed:
                self._steps = steps + 1

    def after_flush(self) -> None:
        self._opened = self._opened or len(self.series.iterations) > 0


def reported_path(series: Any, working_folder: str) -> str:
    if hasattr(series, "my_path"):
        return os.path.join(working_folder, series.my_path().file_path)
    shown = re.search(r"at '(.*)' with", str(series))  # all that 0.15 offers
    return os.path.join(working_folder, shown[1] if shown else "")


def is_appending(series: Any) -> bool:
    """False where openpmd-api does not tell: on 0.15, and for most file-based series."""
    return _access(series).startswith("append")


def may_write(series: Any) -> bool:
    return not _access(series).startswith(("read_only", "read_linear", "read_random"))


def _access(series: Any) -> str:
    return str(series.my_path().access.name) if hasattr(series, "my_path") else ""


@contextmanager
def _without_api_limit() -> Iterator[None]:
    """openpmd-api reads this once for each Series, when its first step begins."""
    before = os.environ.get(_API_VARIABLE)
    os.environ[_API_VARIABLE] = "0"
    try:
        yield
    finally:
        if before is None:
            os.environ.pop(_API_VARIABLE, None)
        else:
            os.environ[_API_VARIABLE] = before
