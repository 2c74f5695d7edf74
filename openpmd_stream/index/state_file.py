"""Read the note that `convert` leaves beside a copy. docs/copies.md lists its fields."""

import json
import math
from contextlib import suppress
from typing import Any

from ..errors import DamagedError
from ..sources.opening import source_at


def read_fields(path: str) -> Any:
    """Raises ValueError unless the file is there and holds JSON."""
    file = source_at(path)
    try:
        return json.loads(file.read(0, file.size()))
    except DamagedError as error:
        raise ValueError(str(error)) from error


def recorded_circumference(state_path: str) -> float | None:
    """A copy of every 50th turn looks like a ring 50 times as long, so `convert` notes it."""
    with suppress(ValueError, LookupError, TypeError):
        length = float(read_fields(state_path)["circumference"])
        return length if 0 < length < math.inf else None
    return None
