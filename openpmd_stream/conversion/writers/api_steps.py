"""A variable-based BP5 series through openpmd-api: for compression, or without adios2."""

import json
from typing import Any

from ...errors import UNREADABLE, AccessError, ArgumentError
from ..draft import Draft
from ..options import Target
from .api import fill, io, options_for
from .failure import leak

# A Series keeps about 40 kB for each step until it is closed.
_STEPS_BETWEEN_REOPENINGS = 256


class Appender:
    def __init__(self, path: str, target: Target, steps: int) -> None:
        if io.__version__.startswith("0.15."):
            raise ArgumentError(
                f"openpmd-api {io.__version__} would write {target.place.path} in a layout that "
                "later versions cannot read. Upgrade it, or copy to .h5 or to a name with %T."
            )
        self._path, self._target = path, target
        self._open(io.Access.append if steps else io.Access.create)

    def _open(self, access: Any) -> None:
        options = options_for(self._target) | {"iteration_encoding": "variable_based"}
        self._series: Any = io.Series(self._path, access, json.dumps(options))
        self._steps_since_opening = 0

    def append(self, draft: Draft) -> None:
        if self._steps_since_opening >= _STEPS_BETWEEN_REOPENINGS:
            self.close()
            self._open(io.Access.append)
        self._steps_since_opening += 1
        try:
            fill(self._series, draft, self._target)
        except (*UNREADABLE, AccessError):
            raise  # the caller closes the series, and cuts the step away
        except BaseException:
            leak(self._series)
            self._series = None
            raise

    def flush(self) -> None:
        pass  # each step is in the files when it ends

    def close(self) -> None:
        series, self._series = self._series, None
        try:
            if series is not None:
                series.close()
        except BaseException:
            leak(series)
            raise
