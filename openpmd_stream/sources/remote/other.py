"""Any other protocol that fsspec knows."""

import errno
import os
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from ...errors import AccessError, ArgumentError, MissingPackageError
from ..url import Status, Url
from .status import file_status, folder_status

Result = TypeVar("Result")

# File systems differ in what they call these.
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "created")
_VERSIONS = ("ETag", "etag", "generation", "CRC")


def other_url(text: str, outer: str | None, first: str, options: Mapping[str, Any]) -> Url:
    """`first` is the first URL of a chain, and `outer` the rest if any, both without secrets."""
    place = Fsspec(text, dict(options), first if outer is None else outer)
    inner = place.connect()[1]
    if outer is not None:
        return Url(place, outer, inner)
    # Some protocols count the host or the bucket as part of the path.
    root = first.rstrip("/").removesuffix(inner.strip("/"))
    return Url(place, root.removesuffix("/"), inner)


class Fsspec:
    """A `Place`."""

    def __init__(self, text: str, options: dict[str, Any], shown: str) -> None:
        self._text, self._options, self._shown = text, options, shown
        # By the process: a forked child cannot use its parent's connections.
        self._connections: dict[int, tuple[Any, str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Fsspec, (self._text, self._options, self._shown)

    def connect(self) -> tuple[Any, str]:
        """The file system, and the path in it that the user gave."""
        if os.getpid() not in self._connections:
            import fsspec

            found = _explained(self._shown, lambda: fsspec.url_to_fs(self._text, **self._options))
            self._connections.setdefault(os.getpid(), found)
        return self._connections[os.getpid()]

    def _ask(self, url: Url, question: Callable[[Any, str], Result], absent: Result) -> Result:
        system, given = self.connect()
        path = url.inner if given.startswith("/") else url.inner.lstrip("/")

        def ask() -> Result:
            try:
                return question(system, path)
            except (FileNotFoundError, NotADirectoryError):
                return absent

        return _explained(url, ask)

    def status(self, url: Url) -> Status | None:
        def info(system: Any, path: str) -> Any:
            system.invalidate_cache()
            return system.info(path)

        facts = self._ask(url, info, None)
        if facts is None:
            return None
        if facts["type"] == "directory":
            return folder_status()
        modified = next((facts[name] for name in _TIMES if name in facts), None)
        seconds = modified.timestamp() if isinstance(modified, datetime) else modified
        version = repr([modified, *map(facts.get, _VERSIONS)])
        return file_status(facts["size"], seconds if isinstance(seconds, float) else 0, version)

    def names(self, url: Url) -> list[str]:
        def listing(system: Any, path: str) -> list[str]:
            system.invalidate_cache()
            found = (name.rstrip("/") for name in system.ls(path, detail=False))
            return [name.rpartition("/")[2] for name in found if name.strip("/") != path.strip("/")]

        return self._ask(url, listing, [])

    def fetch(self, url: Url, offset: int, count: int) -> tuple[bytes, Status | None]:
        def read(system: Any, path: str) -> bytes:
            return bytes(system.cat_file(path, start=offset, end=offset + count))

        data = self._ask(url, read, b"")
        if len(data) > count:
            message = f"{url} cannot be read: its server ignores ranges. Download the series."
            raise AccessError(message, errno.EPROTO, str(url))
        return data, self.status(url)


def _explained(shown: str, call: Callable[[], Result]) -> Result:
    """The library's own message may hold a secret, so it is left out."""
    failure: Exception
    try:
        return call()
    except ImportError as error:
        failure = MissingPackageError(f"Reading {shown} needs a further package: {error}")
    except (TypeError, ValueError):
        failure = ArgumentError(
            f"fsspec does not know the protocol of {shown}, or does not take these storage "
            "options. Check both against its list of implementations."
        )
    except Exception as error:
        code = getattr(error, "errno", None)
        cause = os.strerror(code) if isinstance(code, int) else type(error).__name__
        message = f"{shown} cannot be read: {cause}. Check the address and your credentials."
        failure = AccessError(message, code if isinstance(code, int) else errno.EIO, str(shown))
    raise failure
