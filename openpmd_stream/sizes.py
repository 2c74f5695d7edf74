"""Byte counts as people write them, and how much memory a result may take."""

import re

from .errors import ArgumentError

_PREFIXES = "kmgt"


def parse_size(size: int | float | str) -> int:
    """Bytes from a number, or from text such as "64 MB" or "1.5GiB"."""
    count = size
    if isinstance(size, str):
        match = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?", size.strip().lower())
        if not match:
            raise ArgumentError(f"{size!r} is not a size. Write it like '64 MB' or '2 GiB'.")
        number, prefix, binary = match.groups()
        power = _PREFIXES.index(prefix) + 1 if prefix else 0
        base = 1024 if binary else 1000
        count = float(number) * base**power
    if not 1 <= float(count) < 2**63:
        raise ArgumentError(f"The size {size!r} is out of range. Give one such as '64 MB'.")
    return int(count)


def format_size(count: float) -> str:
    for unit in "B", "KiB", "MiB", "GiB", "TiB":
        if abs(count) < 1024 or unit == "TiB":
            break
        count /= 1024
    decimals = 0 if unit == "B" or count >= 100 else 1
    return f"{count:.{decimals}f} {unit}"


def machine_memory() -> int:
    """The bytes of physical memory."""
    # Imported here, since only very large reads ask.
    import psutil

    return int(psutil.virtual_memory().total)
