"""Ranges of files on an HTTP server, through fsspec.

fsspec would take any reply for the range that it asked for, and read it to its end. So each reply's
headers are checked before its body is read. They also say which version of the file it is from.
"""

import errno
import itertools
import os
import re
import time
import urllib.parse
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, TypeVar

from ...errors import AccessError, ArgumentError, MissingPackageError
from ..url import FILE_MODE, Status, Url
from .hints import FolderHints
from .status import file_status, folder_status

Result = TypeVar("Result")

TIMEOUT_SECONDS = 30
# After a failure that may pass, it waits so long before each further try.
PAUSES_SECONDS = (0.2, 1.0)
# From a server that ignores ranges, a file up to this size is taken whole for each read.
_SMALL_FILE_BYTES = 4 << 20
_MOST_NUMBERED_FILES = 100_000
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-(\d+)|\*)/(\d+)")
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_BUSY = (408, 429, 500, 502, 503, 504)
_TRY_AGAIN = "Check the address and the network, and try again."


def http_url(text: str, options: Mapping[str, Any], hints: FolderHints) -> Url:
    try:
        parts = urllib.parse.urlsplit(text)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ArgumentError(
            "The URL has no valid host or port. Write characters such as / and # in a password as "
            "%2F and %23."
        )
    host = parts.netloc.rpartition("@")[2]
    place = Http(f"{parts.scheme}://{parts.netloc}", parts.query, dict(options), hints)
    return Url(place, f"{parts.scheme}://{host}", parts.path)


def _failure(url: str, code: int, cause: str, remedy: str) -> AccessError:
    return AccessError(f"{url} cannot be read: {cause}. {remedy}", code, str(url))


class _NoBody(Exception):
    """The headers have said all."""


class _Reply:
    """What the headers say of one request for a range."""

    def __init__(self, url: Url, offset: int, count: int) -> None:
        self._url, self._offset, self._count = url, offset, count
        self.status: Status | None = None
        # Where the range starts in the body, and how long the body is to be.
        self.skipped = self.length = 0

    async def check(self, response: Any) -> None:
        try:
            self._read_headers(response.status, response.headers)
        except BaseException:
            response.close()
            raise

    def _read_headers(self, code: int, headers: Mapping[str, str]) -> None:
        if code in _ABSENT:
            raise _NoBody
        if code not in (200, 206, 416):
            raise _status_failure(self._url, code)
        if headers.get("Content-Type", "").startswith("text/html") and code != 416:
            self.status = folder_status()  # its listing, or else a page for logging in
            raise _NoBody
        if headers.get("Content-Encoding", "identity") != "identity":
            raise self._unusable("compresses its replies, though it was asked not to")
        size = self._whole_size(headers) if code == 200 else self._range_size(code, headers)
        modified = 0.0
        with suppress(ValueError):
            modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        self.status = file_status(size, modified, headers.get("ETag", ""))
        if code == 416:
            raise _NoBody

    def _whole_size(self, headers: Mapping[str, str]) -> int:
        size = headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > _SMALL_FILE_BYTES:
            raise self._unusable("ignores requests for a range of bytes")
        self.skipped, self.length = self._offset, int(size)
        return self.length

    def _range_size(self, code: int, headers: Mapping[str, str]) -> int:
        match = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        if code == 416 and (match or not self._offset):  # the file ends before the range
            return int(match[3]) if match else 0
        if match and match[1]:
            first, last, size = map(int, match.groups())
            self.length = last + 1 - first
            if first == self._offset and 0 < self.length <= self._count:
                return size
        raise self._unusable("has not sent the range of bytes that was asked for")

    def _unusable(self, fault: str) -> AccessError:
        remedy = "Download the series, or use a server that answers Range requests."
        return _failure(self._url, errno.EPROTO, f"the server {fault}", remedy)


def _status_failure(url: str, code: int) -> AccessError:
    name = next((status.phrase for status in HTTPStatus if status == code), "")
    cause = f"the server answers {code} {name}".strip()
    if code in _REFUSED:
        return _failure(url, errno.EACCES, cause, "Check the address and your credentials.")
    if code in _BUSY:
        return _failure(url, errno.EAGAIN, cause, "Try again later, or with fewer requests.")
    return _failure(url, errno.EPROTO, cause, "Check the address.")


class Http:
    """A `Place`. `origin` may have a password, and `query` goes with each request."""

    def __init__(
        self, origin: str, query: str, options: dict[str, Any], hints: FolderHints
    ) -> None:
        self._origin, self._query, self._options, self._hints = origin, query, options, hints
        # By the process: a forked child cannot use its parent's connections.
        self._systems: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Http, (self._origin, self._query, self._options, self._hints)

    def _system(self, url: Url) -> Any:
        if os.getpid() not in self._systems:
            try:
                import aiohttp
                import fsspec
            except ImportError as error:
                raise MissingPackageError(
                    f"Reading {url} needs aiohttp. Install it with "
                    "`pip install 'openpmd-stream[http]'`."
                ) from error
            options = dict(self._options)
            seconds = options.pop("timeout", TIMEOUT_SECONDS)
            if not (isinstance(seconds, int | float) and seconds > 0):
                raise ArgumentError("The storage option timeout is a number of seconds above 0.")
            # Not for the whole request, since a large range may take any time.
            timeout = aiohttp.ClientTimeout(None, sock_connect=seconds, sock_read=seconds)
            options["client_kwargs"] = {"timeout": timeout, **options.get("client_kwargs", {})}
            options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
            self._systems.setdefault(os.getpid(), fsspec.filesystem("http", **options))
        return self._systems[os.getpid()]

    def _address(self, url: Url, ending: str = "") -> str:
        query = f"?{self._query}" if self._query else ""
        return f"{self._origin}{url.inner}{ending}{query}"

    def fetch(self, url: Url, offset: int, count: int) -> tuple[bytes, Status | None]:
        def request(system: Any) -> tuple[bytes, Status | None]:
            reply, end = _Reply(url, offset, max(count, 1)), offset + max(count, 1)
            try:
                body = system.cat_file(
                    self._address(url), offset, end, raise_for_status=reply.check
                )
            except _NoBody:
                return b"", reply.status
            if len(body) != reply.length:
                raise _failure(url, errno.EAGAIN, "the reply was cut short", _TRY_AGAIN)
            return body[reply.skipped : reply.skipped + count], reply.status

        return self._with_retries(url, request)

    def _with_retries(self, url: Url, request: Callable[[Any], Result]) -> Result:
        for pause in PAUSES_SECONDS:
            try:
                return self._once(url, request)
            except AccessError as error:
                if error.errno != errno.EAGAIN:
                    raise
            time.sleep(pause)
        return self._once(url, request)

    def _once(self, url: Url, request: Callable[[Any], Result]) -> Result:
        system = self._system(url)
        try:
            return request(system)
        except AccessError:
            raise
        except Exception as error:
            failure = _explain(url, error)
        # Out here it has no link to the library's error, whose text holds the whole address.
        raise failure

    def status(self, url: Url) -> Status | None:
        looks_like_folder = url.endswith(self._hints.suffixes)
        if looks_like_folder and self._has_known_file(url):
            return folder_status()
        name = url.split_name()[1]
        is_known_file = name in self._hints.names or name.startswith(self._hints.numbered)
        may_be_folder = not (looks_like_folder or is_known_file)
        try:
            status = self.fetch(url, 0, 1)[1]
        except AccessError as error:
            # This is also how a server refuses to list a folder.
            if not (error.errno == errno.EACCES and may_be_folder and self._has_known_file(url)):
                raise
            return folder_status()
        is_unlisted_folder = status is None and may_be_folder and self._has_known_file(url)
        return folder_status() if is_unlisted_folder else status

    def _is_file(self, url: Url) -> bool:
        try:
            status = self.fetch(url, 0, 1)[1]
        except AccessError as error:
            if error.errno != errno.EACCES:
                raise
            return False
        return status is not None and status.st_mode == FILE_MODE

    def _has_known_file(self, url: Url) -> bool:
        return any(self._is_file(url.child(name)) for name in self._hints.names)

    def names(self, url: Url) -> list[str]:
        if not self._has_known_file(url):
            return self._with_retries(url, lambda system: self._listing(system, url))
        numbered = (f"{self._hints.numbered}{k}" for k in range(_MOST_NUMBERED_FILES))
        found = itertools.takewhile(lambda name: self._is_file(url.child(name)), numbered)
        fixed = [name for name in self._hints.names if self._is_file(url.child(name))]
        return list(dict.fromkeys([*fixed, *found]))

    def _listing(self, system: Any, url: Url) -> list[str]:
        """The links on the folder's page that lead directly into it."""
        folder = self._address(url, "/")
        try:
            links = system.ls(folder, detail=False)
        except Exception as error:
            if isinstance(error, FileNotFoundError) or getattr(error, "status", 0) in _REFUSED:
                return []
            raise
        # fsspec puts the folder's whole address, with any query, before a relative link.
        below = (link.removeprefix(folder.rstrip("/") + "/") for link in links)
        names = {name.removeprefix("./").rstrip("/") for name in below}
        return [name for name in names if name and not re.search(r"[/?#]|^\.\.?$", name)]


def _explain(url: Url, error: Exception) -> Exception:
    import aiohttp

    if isinstance(error, TimeoutError):
        remedy = "Try again, or allow more seconds with the storage option timeout."
        return _failure(url, errno.ETIMEDOUT, "the server does not answer in time", remedy)
    if isinstance(error, aiohttp.ClientSSLError):
        return _failure(url, errno.EPROTO, "no secure connection can be made", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientConnectorError):
        return _failure(url, errno.ECONNREFUSED, "the server cannot be reached", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientConnectionError):
        return _failure(url, errno.EAGAIN, "the reply was cut short", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientResponseError) and error.status in _BUSY:
        return _status_failure(url, error.status)
    if isinstance(error, TypeError | ValueError):
        return ArgumentError(
            f"{url} cannot be requested with these storage options. Check their names and values "
            "against fsspec's HTTPFileSystem."
        )
    return _failure(url, errno.EPROTO, f"the request failed ({type(error).__name__})", _TRY_AGAIN)
