"""The 64 bytes that start md.idx."""

from typing import NamedTuple

from ...errors import UnsupportedError
from ...sources.source import Source

SIZE = 64


class Header(NamedTuple):
    version: int
    writer_active: bool
    column_major: bool


def read_header(file: Source) -> Header | None:
    """None if the file has no whole header. Raises for layouts that we would misread."""
    if file.size() < SIZE or not (head := file.read(0, SIZE)).startswith(b"ADIOS-BP"):
        return None
    version, library = head[37], (head[32] - ord("0"), head[33] - ord("0"))
    if version == 0 or (version == 5 and head[38] == 0):
        return None  # no writer stores these, so zeros have overwritten the header's end
    if head[36]:
        raise _refuse(file, "was written on a big-endian machine")
    if version == 4:
        return Header(4, bool(head[38]), False)
    if version != 5:
        raise _refuse(file, f"is in format BP{version}, and only BP4 and BP5 are known")
    if head[38] != 2:
        raise _refuse(file, f"is in format version BP5.{head[38]}, and only BP5.2 is known")
    if library < (2, 9):
        raise _refuse(file, "was written by ADIOS2 2.8, whose BP5 layout differs from later ones")
    return Header(5, bool(head[39]), head[40] == ord("y"))


def _refuse(file: Source, cause: str) -> UnsupportedError:
    return UnsupportedError(
        f"{file.path} {cause}. Rewrite it as BP4 with adios2_reorganize from the ADIOS2 that wrote "
        "it, or try a newer openpmd_stream."
    )
