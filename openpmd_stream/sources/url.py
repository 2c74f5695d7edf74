"""The path of something that is on no mounted file system: behind a URL, or inside an archive."""

import posixpath
import stat
from typing import Any, NamedTuple, Protocol, Self


class Status(NamedTuple):
    """As much of an `os.stat_result` as we use."""

    st_mode: int
    st_size: int = 0
    st_mtime_ns: int = 0
    st_ctime_ns: int = 0
    st_dev: int = 0
    st_ino: int = 0
    st_uid: int = 0
    st_gid: int = 0
    st_nlink: int = 1


FILE_MODE, FOLDER_MODE = stat.S_IFREG | 0o444, stat.S_IFDIR | 0o555


class Place(Protocol):
    """A server or an archive. It pickles, with its secrets. No error that it raises shows them."""

    def status(self, url: "Url") -> Status | None:
        """None if nothing is there."""

    def names(self, url: "Url") -> list[str]:
        """In no order. A folder that is not there, or cannot be listed, has none."""

    def fetch(self, url: "Url", offset: int, count: int) -> tuple[bytes, Status | None]:
        """The bytes, as far as the file has them, and its status from no earlier than they are."""


def inner_path(path: str) -> str:
    """Normalised, with one slash before it and none after. The root is ""."""
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/")


class Url(str):
    """Its text has no password and no query, so it may be shown and stored like any path.

    `paths.join` and `paths.split` keep a Url one. Any other operation gives only that text.
    """

    place: Place
    # The text of the place, and the path within it, which is empty or starts with a slash.
    root: str
    inner: str

    def __new__(cls, place: Place, root: str, inner: str) -> Self:
        inner = inner_path(inner)
        url = super().__new__(cls, root + inner)
        url.place, url.root, url.inner = place, root, inner
        return url

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self.place, self.root, self.inner)

    def child(self, name: str) -> "Url":
        return Url(self.place, self.root, f"{self.inner}/{name}")

    def split_name(self) -> tuple["Url", str]:
        """The root is its own parent."""
        parent, _, name = self.inner.rpartition("/")
        return Url(self.place, self.root, parent), name
