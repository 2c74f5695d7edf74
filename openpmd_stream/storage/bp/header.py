"""The 64 bytes that start md.idx."""

from typing import NamedTuple

from ...errors import UnsupportedError
from ...sources.source import Source

SIZE = 64
BP5_WRITER_ACTIVE_AT = 39


class Header(NamedTuple):
    version: int
    writer_active: bool
    column_major: bool


def read_header(file: Source) -> Header | None:
    """None if the file has no whole header. Raises for layouts that we would misread."""
    head = file.read_start(SIZE)
    if len(head) < SIZE or not head.startswith(b"ADIOS-BP"):
        return None
    library = head[32] - ord("0"), head[33] - ord("0")
    is_big_endian, version = head[36], head[37]
    bp5_minor_version = head[38]  # BP4 keeps its flag for an active writer here
    if version == 0 or (version == 5 and bp5_minor_version == 0):
        return None  # no writer stores these, so zeros have overwritten the header's end
    if is_big_endian:
        raise _refuse(file, "was written on a big-endian machine")
    if version == 4:
        return Header(4, writer_active=bool(head[38]), column_major=False)
    if version != 5:
        raise _refuse(file, f"is in format BP{version}, and only BP4 and BP5 are known")
    if bp5_minor_version != 2:
        raise _refuse(
            file, f"is in format version BP5.{bp5_minor_version}, and only BP5.2 is known"
        )
    if library < (2, 9):
        raise _refuse(file, "was written by ADIOS2 2.8, whose BP5 layout differs from later ones")
    is_active = bool(head[BP5_WRITER_ACTIVE_AT])
    return Header(5, writer_active=is_active, column_major=head[40] == ord("y"))


def _refuse(file: Source, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"{file.path} {cause}. Rewrite it as BP4 with adios2_reorganize from the ADIOS2 that wrote "
        "it, or try a newer openpmd_stream."
    )
