"""What this process holds open, as the kernel lists it."""

import os
from contextlib import suppress
from pathlib import Path


def open_below(path):
    """The open files at or below `path`. Folders do not count."""
    found = []
    for number in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own
            found.append(Path(os.readlink(f"/proc/self/fd/{number}")))
    return [file for file in found if file.is_relative_to(path) and not file.is_dir()]
