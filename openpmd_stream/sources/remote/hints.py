"""How to tell a folder of a known kind, and its files, on a server that lists nothing."""

from typing import NamedTuple


class FolderHints(NamedTuple):
    # Such a folder's name mostly ends in one of these.
    suffixes: tuple[str, ...]
    # It has at least one of these files, and may have others that are numbered from 0 on.
    names: tuple[str, ...]
    numbered: str
    # Names with these suffixes are those of files.
    files: tuple[str, ...]
