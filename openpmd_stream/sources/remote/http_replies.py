"""What an HTTP server's reply means.

fsspec would take any reply for the range that it asked for, and read it to its end. So each reply's
headers are checked before its body is read. They also say which version of the file it is from.
"""

import errno
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

from ...errors import AccessError, ArgumentError
from ..url import Status, Url
from .status import file_status, folder_status

# From a server that ignores ranges, a file up to this size is taken whole for each read.
_SMALL_FILE_BYTES = 4 << 20
_CONTENT_RANGE = re.compile(r"bytes (?:(\d+)-(\d+)|\*)/(\d+)")
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_BUSY = (408, 429, 500, 502, 503, 504)
_TRY_AGAIN = "Check the address and the network, and try again."


def _failure(url: str, code: int, cause: str, remedy: str) -> AccessError:
    return AccessError(f"{url} cannot be read: {cause}. {remedy}", code, str(url))


class NoBody(Exception):
    """The headers have said all."""


class Reply:
    """What the headers say of one request for a range."""

    def __init__(self, url: Url, offset: int, count: int, may_be_folder: bool) -> None:
        self._url, self._offset, self._count = url, offset, count
        self._may_be_folder = may_be_folder
        self.status: Status | None = None
        # Where the range starts in the body, and how long the body is to be.
        self.skipped = self.length = 0

    async def check(self, response: Any) -> None:
        try:
            self._read_status(response.status)
            if _is_page(response.headers) and response.status != 416:
                self._read_page(response.status, response.url.path)
            self._read_headers(response.status, response.headers)
        except BaseException:
            response.close()
            raise

    def _read_status(self, code: int) -> None:
        if code in _ABSENT:
            raise NoBody
        if code not in (200, 206, 416):
            raise _status_failure(self._url, code)

    def _read_page(self, code: int, final_path: str) -> None:
        """A web page is a folder's listing, a page for logging in, or a file with a wrong label."""
        has_its_name = final_path.rstrip("/").rpartition("/")[2] == self._url.split_name()[1]
        if has_its_name and code == 206 and not final_path.endswith("/"):
            return
        if has_its_name and self._may_be_folder:
            self.status = folder_status()
            raise NoBody
        cause = "the server sends a web page in its place, perhaps one for logging in"
        raise _failure(self._url, errno.EACCES, cause, "Check the address and your credentials.")

    def _read_headers(self, code: int, headers: Mapping[str, str]) -> None:
        if headers.get("Content-Encoding", "identity") != "identity":
            raise self._unusable("compresses its replies, though it was asked not to")
        size = self._whole_size(headers) if code == 200 else self._range_size(code, headers)
        modified = 0.0
        with suppress(ValueError):
            modified = parsedate_to_datetime(headers.get("Last-Modified", "")).timestamp()
        self.status = file_status(size, modified, headers.get("ETag", ""))
        if code == 416:
            raise NoBody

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


async def require_page(response: Any) -> None:
    """For a folder's listing. Raises NoBody if there is none."""
    if response.status == 200 and _is_page(response.headers):
        return
    response.close()
    if response.status in _BUSY:
        response.raise_for_status()
    raise NoBody


def _is_page(headers: Mapping[str, str]) -> bool:
    return headers.get("Content-Type", "").startswith("text/html")


def cut_short(url: str) -> AccessError:
    return _failure(url, errno.EAGAIN, "the reply was cut short", _TRY_AGAIN)


def explain(url: Url, error: Exception) -> Exception:
    """Our error for one of the library's, without its text."""
    import aiohttp

    if isinstance(error, TimeoutError):
        remedy = "Try again, or allow more seconds with the storage option timeout."
        return _failure(url, errno.ETIMEDOUT, "the server does not answer in time", remedy)
    if isinstance(error, aiohttp.ClientSSLError):
        return _failure(url, errno.EPROTO, "no secure connection can be made", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientConnectorError):
        return _failure(url, errno.ECONNREFUSED, "the server cannot be reached", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientConnectionError):
        return cut_short(url)
    if isinstance(error, aiohttp.ClientResponseError) and error.status in _BUSY:
        return _status_failure(url, error.status)
    if isinstance(error, TypeError | ValueError):
        return ArgumentError(
            f"{url} cannot be requested with these storage options. Check their names and values "
            "against fsspec's HTTPFileSystem."
        )
    return _failure(url, errno.EPROTO, f"the request failed ({type(error).__name__})", _TRY_AGAIN)
