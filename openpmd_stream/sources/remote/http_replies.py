"""What an HTTP server's reply means.

A server may send something else than the range that was asked for. So each reply's headers are
checked before its body is read. They also say which version of the file it is from.
"""

import errno
import re
import time
from collections.abc import Mapping
from datetime import UTC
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


class Reply:
    """To a request for a folder's page. `body` stays empty if there is none."""

    def __init__(self, url: Url) -> None:
        self.url, self.request_headers = url, dict[str, str]()
        self.status: Status | None = None
        self.body = b""
        # Where the latest request went, and through which of the environment's proxies.
        self.address, self.is_redirected = "", False
        self.proxy: str | None = None
        # The seconds that its answer has asked us to wait.
        self.wait: float | None = None

    async def take(self, response: Any) -> None:
        if response.status == 200 and _is_page(response.headers):
            self.body = await response.read()
        elif response.status in (*_BUSY, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
            raise _status_failure(self, response.status, response.headers)


class RangeReply(Reply):
    """To a request for bytes of a file. `status` stays None if nothing is there."""

    def __init__(self, url: Url, offset: int, count: int, may_be_folder: bool) -> None:
        super().__init__(url)
        self._offset, self._count, self._may_be_folder = offset, count, may_be_folder
        self.request_headers = {"range": f"bytes={offset}-{offset + count - 1}"}
        # Where the range starts in the body, and how long the body is to be.
        self._skipped = self._length = 0

    async def take(self, response: Any) -> None:
        code, headers = response.status, response.headers
        if code in _ABSENT:
            return
        if code not in (200, 206, 416):
            raise _status_failure(self, code, headers)
        if _is_page(headers) and code != 416 and self._is_folder(code, response.url.path):
            self.status = folder_status()
            return
        if headers.get("Content-Encoding", "identity") != "identity":
            raise self._unusable("compresses its replies, though it was asked not to")
        size = self._whole_size(headers) if code == 200 else self._range_size(code, headers)
        if code != 416:
            body = await response.read()
            if len(body) != self._length:
                raise _cut_short(self.url)
            self.body = body[self._skipped : self._skipped + self._count]
        modified = _time_of(headers.get("Last-Modified", "")) or 0.0
        self.status = file_status(size, modified, headers.get("ETag", ""))

    def _is_folder(self, code: int, final_path: str) -> bool:
        """A web page is a folder's listing, a page for logging in, or a file with a wrong label."""
        has_its_name = final_path.rstrip("/").rpartition("/")[2] == self.url.split_name()[1]
        if has_its_name and code == 206 and not final_path.endswith("/"):
            return False
        if has_its_name and self._may_be_folder:
            return True
        cause = "the server sends a web page in its place, perhaps one for logging in"
        raise _failure(self.url, errno.EACCES, cause, "Check the address and your credentials.")

    def _whole_size(self, headers: Mapping[str, str]) -> int:
        size = headers.get("Content-Length", "")
        if not size.isdecimal() or int(size) > _SMALL_FILE_BYTES:
            raise self._unusable("ignores requests for a range of bytes")
        self._skipped, self._length = self._offset, int(size)
        return self._length

    def _range_size(self, code: int, headers: Mapping[str, str]) -> int:
        match = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        if code == 416 and (match or not self._offset):  # the file ends before the range
            return int(match[3]) if match else 0
        if match and match[1]:
            first, last, size = map(int, match.groups())
            self._skipped, self._length = 0, last + 1 - first
            if first == self._offset and 0 < self._length <= self._count:
                return size
        raise self._unusable("has not sent the range of bytes that was asked for")

    def _unusable(self, fault: str) -> AccessError:
        remedy = "Download the series, or use a server that answers Range requests."
        return _failure(self.url, errno.EPROTO, f"the server {fault}", remedy)


def _status_failure(reply: Reply, code: int, headers: Mapping[str, str]) -> AccessError:
    url = reply.url
    name = next((status.phrase for status in HTTPStatus if status == code), "")
    cause = f"the server answers {code} {name}".strip()
    if code in _REFUSED:
        return _failure(url, errno.EACCES, cause, "Check the address and your credentials.")
    if code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return _failure(url, errno.EPERM, cause, "Give the proxy's user and password in its URL.")
    if code not in _BUSY:
        return _failure(url, errno.EPROTO, cause, "Check the address.")
    reply.wait = _seconds_to_wait(headers)
    if reply.wait is None:
        return _failure(url, errno.EAGAIN, cause, "Try again later, or with fewer requests.")
    remedy = "Try again later, or allow a longer wait with the storage option timeout."
    return _failure(url, errno.EAGAIN, f"{cause}, and asks to wait {reply.wait:.0f} s", remedy)


def _seconds_to_wait(headers: Mapping[str, str]) -> float | None:
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", asked):
        return float(asked)
    then = _time_of(asked)
    # By the server's own clock, from which ours may differ.
    now = _time_of(headers.get("Date", "")) or time.time()
    return None if then is None else max(then - now, 0)


def _time_of(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _is_page(headers: Mapping[str, str]) -> bool:
    return headers.get("Content-Type", "").startswith("text/html")


def _cut_short(url: str) -> AccessError:
    return _failure(url, errno.EAGAIN, "the reply was cut short", _TRY_AGAIN)


def unusable_redirect(url: str) -> AccessError:
    cause = "the server redirects without end, or to what is no HTTP address"
    return _failure(url, errno.EPROTO, cause, "Check the address and your credentials.")


def explain(reply: Reply, error: Exception) -> Exception:
    """Our error for any that a request has raised, without the library's text."""
    failure = error if isinstance(error, AccessError) else _translated(reply, error)
    if reply.proxy is None or not isinstance(failure, AccessError):
        return failure
    hint = "The request was for the proxy in http_proxy or https_proxy; no_proxy exempts a host."
    return AccessError(f"{failure} {hint}", failure.errno, str(reply.url))


def _translated(reply: Reply, error: Exception) -> Exception:
    import aiohttp

    url = reply.url
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return _failure(url, errno.ECONNREFUSED, "the proxy cannot be reached", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        if error.status in (*_BUSY, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
            return _status_failure(reply, error.status, error.headers or {})
        return _failure(url, errno.EPERM, f"the proxy answers {error.status}", _TRY_AGAIN)
    if isinstance(error, TimeoutError):
        remedy = "Try again, or allow more seconds with the storage option timeout."
        return _failure(url, errno.ETIMEDOUT, "the server does not answer in time", remedy)
    if isinstance(error, aiohttp.ClientSSLError):
        return _failure(url, errno.EPROTO, "no secure connection can be made", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientConnectorError):
        return _failure(url, errno.ECONNREFUSED, "the server cannot be reached", _TRY_AGAIN)
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientConnectionError):
        return _cut_short(url)
    if isinstance(error, TypeError | ValueError):
        return ArgumentError(
            f"{url} cannot be requested with these storage options. Check their names and values "
            "against fsspec's HTTPFileSystem."
        )
    return _failure(url, errno.EPROTO, f"the request failed ({type(error).__name__})", _TRY_AGAIN)
