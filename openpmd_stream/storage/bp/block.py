"""One writer's part of an array, and where its bytes lie."""

from typing import NamedTuple

from ...sources.source import Source
from ..boxes import Box


class Block(NamedTuple):
    box: Box
    file: Source
    position: int
    # Of a compressed block only.
    stored_bytes: int | None = None
    operator: str | None = None
