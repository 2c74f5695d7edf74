"""Any other protocol that fsspec knows."""

import atexit
import errno
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext, suppress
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

            def connect() -> Any:
                return fsspec.url_to_fs(_checked_url(self._text), **_checked(self._options))

            with _shared().turn:  # opening an archive reads from its server
                if os.getpid() not in self._connections:
                    found = _explained(self._shown, connect)
                    _shared().hold(found[0], self)
                    self._connections[os.getpid()] = found
        return self._connections[os.getpid()]

    def _ask(self, url: Url, question: Callable[[Any, str], Result], absent: Result) -> Result:
        system, given = self.connect()
        path = url.inner if given.startswith("/") else url.inner.lstrip("/")

        def ask() -> Result:
            try:
                return question(system, path)
            except (FileNotFoundError, NotADirectoryError):
                return absent

        with nullcontext() if _serves_threads(system) else _shared().turn:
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
        try:
            data = self._read(url, offset, count)
        except (AccessError, ArgumentError):
            # Each store refuses a range beyond the end in its own words, so the size decides.
            status = self.status(url)
            if status is None:
                raise
            data = self._read(url, offset, min(count, status.st_size - offset))
        if len(data) > count:
            message = f"{url} cannot be read: its server ignores ranges. Download the series."
            raise AccessError(message, errno.EPROTO, str(url))
        return data, self.status(url)

    def _read(self, url: Url, offset: int, count: int) -> bytes:
        def read(system: Any, path: str) -> bytes:
            return bytes(system.cat_file(path, start=offset, end=offset + count))

        # HTTP cannot spell an empty range, and S3 answers the attempt with the whole object.
        return self._ask(url, read, b"") if count > 0 else b""


def _checked_protocol(protocol: str) -> str:
    """Our SFTP client has a protocol of its own, so the program's other uses are unchanged."""
    import fsspec

    if protocol not in ("sftp", "ssh"):
        return protocol
    # These two trust any server. A client that the program has registered is its own choice.
    if not fsspec.get_filesystem_class(protocol).__module__.startswith(("fsspec.", "sshfs.")):
        return protocol
    from .sftp import KnownHostsFileSystem

    fsspec.register_implementation(f"openpmd{protocol}", KnownHostsFileSystem)
    return f"openpmd{protocol}"


def _checked_url(text: str) -> str:
    parts = (part.partition("://") for part in text.split("::"))
    return "::".join(
        _checked_protocol(first) + mark + rest if mark else first for first, mark, rest in parts
    )


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options name protocols and URLs too, for the file systems that an archive is read through."""
    checked = {}
    for name, value in options.items():
        if isinstance(value, str) and name.endswith("protocol"):
            value = _checked_protocol(value)
        elif isinstance(value, str) and name == "fo":
            value = _checked_url(value)
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            value = _checked(value)
        checked[_checked_protocol(name) if isinstance(value, dict) else name] = value
    return checked


def _chain(system: Any) -> Iterator[Any]:
    """Itself, and those that it reads through. An archive's file is `of`."""
    while system is not None:
        yield system
        system = getattr(getattr(system, "of", system), "fs", None)


def _serves_threads(system: Any) -> bool:
    """Only asynchronous file systems promise that, unless they wrap one that is not."""
    parts = [system, *vars(system).values()]
    return all(getattr(part, "async_impl", part is not system) for part in parts)


class _Shared:
    """fsspec shares a connection between openings, and along chains. So one lock guards them all.

    A file system also talks when it is collected, to close its file or its channel. In another
    thread or in a forked child that would garble the connection, so we choose the moment.
    """

    def __init__(self) -> None:
        self.turn = threading.RLock()
        self._in_use: list[tuple[weakref.ref[Fsspec], Any]] = []
        self._cached: dict[int, Any] = {}

    def hold(self, system: Any, user: Fsspec) -> None:
        """Call it in turn. It lets go of those whose users are gone."""
        self._in_use = [one for one in self._in_use if one[0]() is not None]
        self._in_use.append((weakref.ref(user), system))
        # fsspec keeps these for good, but drops them in a forked child.
        self._cached |= {id(one): one for one in _chain(system) if getattr(one, "cachable", False)}
        # Anew, so that it runs before the exit handler of the library that has just connected.
        atexit.unregister(self._close_archives)
        atexit.register(self._close_archives)

    def _close_archives(self) -> None:
        """Later in the exit, no thread is left to take the server's reply."""
        if self is _shared() and self.turn.acquire(timeout=1):
            for _, system in self._in_use:
                with suppress(Exception):  # it is no archive, or its server is gone
                    system.of.close()
            self.turn.release()


# By the process: a forked child would wait for a thread that it does not have.
_by_process: dict[int, _Shared] = {}


def _shared() -> _Shared:
    return _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), _Shared())


def _explained(shown: str, call: Callable[[], Result]) -> Result:
    """The library's own message may hold a secret, so it is left out."""
    failure: Exception
    try:
        return call()
    except AccessError as error:
        failure = AccessError(f"{shown} cannot be read: {error}", error.errno, str(shown))
    except ImportError as error:
        failure = MissingPackageError(f"Reading {shown} needs a further package: {error}")
    except TimeoutError:
        message = f"{shown} does not answer in time. Try again, or raise the option timeout."
        failure = AccessError(message, errno.ETIMEDOUT, str(shown))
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
