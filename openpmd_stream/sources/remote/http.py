"""Files and folders on an HTTP server, through fsspec."""

import errno
import html
import itertools
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

from ...errors import AccessError, ArgumentError, MissingPackageError
from ..url import Status, Url
from .http_replies import NoBody, Reply, cut_short, explain, require_page
from .status import FolderHints, folder_status

Result = TypeVar("Result")

TIMEOUT_SECONDS = 30
# After a failure that may pass, it waits so long before each further try.
PAUSES_SECONDS = (0.2, 1.0)
_MOST_NUMBERED_FILES = 100_000
# In a path, %06T stands for the iteration number, while %20T is a blank and a letter.
_PLACEHOLDER = re.compile(r"(%[01]?\d?T)")
_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*["']([^"']+)""", re.IGNORECASE)
# These stay as they were typed, since a server may have signed them.
_KEPT = "%!$&'()*+,/:;=?@[]"


def http_url(text: str, options: Mapping[str, Any], hints: FolderHints) -> Url:
    try:
        parts = urlsplit(text)
        # A ? or # in a password would turn its start into a port.
        is_cut = parts.port is not None and not parts.path and "@" in parts.query + parts.fragment
        is_valid = (
            bool(parts.hostname) and not is_cut and "://" not in parts.path.partition("::")[2]
        )
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ArgumentError(
            "The URL has no valid host or port. Write / and # in a password as %2F and %23, and @ "
            "in a path as %40."
        )
    origin, host = f"{parts.scheme}://{parts.netloc}", parts.netloc.rpartition("@")[2]
    place = Http(quote(origin, _KEPT), quote(parts.query, _KEPT), _checked(options), hints)
    pieces = _PLACEHOLDER.split(parts.path)
    pieces[::2] = [unquote(piece, errors="surrogateescape") for piece in pieces[::2]]
    return Url(place, f"{parts.scheme}://{host}", "".join(pieces))


def _checked(options: Mapping[str, Any]) -> dict[str, Any]:
    seconds = options.get("timeout", TIMEOUT_SECONDS)
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ArgumentError("The storage option timeout is a number of seconds above 0.")
    for name in "headers", "client_kwargs":
        if not isinstance(options.get(name, {}), Mapping):
            raise ArgumentError(
                f"The storage option {name} is a dict. On the command line, write {name}.KEY=VALUE."
            )
    return dict(options)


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
            options: dict[str, Any] = self._options | {"encoded": True}
            seconds = options.pop("timeout", TIMEOUT_SECONDS)
            # Not for the whole request, since a large range may take any time.
            timeout = aiohttp.ClientTimeout(None, sock_connect=seconds, sock_read=seconds)
            options["client_kwargs"] = {"timeout": timeout, **options.get("client_kwargs", {})}
            options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
            self._systems.setdefault(os.getpid(), fsspec.filesystem("http", **options))
        return self._systems[os.getpid()]

    def _address(self, url: Url, ending: str = "") -> str:
        path = quote(url.inner + ending, "/!$&'()*+,:;=@", errors="surrogateescape")
        return self._origin + path + (f"?{self._query}" if self._query else "")

    def fetch(
        self, url: Url, offset: int, count: int, may_be_folder: bool = False
    ) -> tuple[bytes, Status | None]:
        asked = max(count, 1)

        def request(system: Any) -> tuple[bytes, Status | None]:
            address, reply = self._address(url), Reply(url, offset, asked, may_be_folder)
            try:
                body = system.cat_file(
                    address, offset, offset + asked, raise_for_status=reply.check
                )
            except NoBody:
                return b"", reply.status
            if len(body) != reply.length:
                raise cut_short(url)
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
            failure = explain(url, error)
        # Out here it has no link to the library's error, whose text holds the whole address.
        raise failure

    def status(self, url: Url) -> Status | None:
        """A server may hide a folder, or refuse it, and still serve the files in it."""
        hints, name = self._hints, url.split_name()[1]
        if name in hints.names or name.startswith(hints.numbered) or name.endswith(hints.files):
            return self._ask(url, may_be_folder=False)
        if name.endswith(hints.suffixes):
            return folder_status() if self._has_known_file(url) else self._ask(url)
        try:
            status = self._ask(url)
        except AccessError as error:
            if error.errno != errno.EACCES or not self._has_known_file(url):
                raise
            return folder_status()
        return folder_status() if status is None and self._has_known_file(url) else status

    def _ask(self, url: Url, may_be_folder: bool = True) -> Status | None:
        try:
            return self.fetch(url, 0, 1, may_be_folder)[1]
        except AccessError as error:
            # Some servers refuse what is missing. Then only a listing tells the two apart.
            folder, name = url.split_name()
            listed = self._listing(folder) if error.errno == errno.EACCES and name else []
            if not listed or name in listed:
                raise
        return None

    def _is_file(self, url: Url) -> bool:
        try:
            return self.fetch(url, 0, 1)[1] is not None
        except AccessError as error:
            if error.errno != errno.EACCES:
                raise
            return False

    def _has_known_file(self, url: Url) -> bool:
        return any(self._is_file(url.child(name)) for name in self._hints.names)

    def names(self, url: Url) -> list[str]:
        fixed = [name for name in self._hints.names if self._is_file(url.child(name))]
        if not fixed:
            return self._listing(url)
        numbered = (f"{self._hints.numbered}{k}" for k in range(_MOST_NUMBERED_FILES))
        found = itertools.takewhile(lambda name: self._is_file(url.child(name)), numbered)
        return list(dict.fromkeys([*fixed, *found]))

    def _listing(self, url: Url) -> list[str]:
        """The links on the folder's page that lead directly into it.

        fsspec's own listing loses those that are not relative if the URL has a query or a password.
        """

        def request(system: Any) -> bytes:
            try:
                return bytes(
                    system.cat_file(self._address(url, "/"), raise_for_status=require_page)
                )
            except NoBody:
                return b""

        page, names = self._with_retries(url, request).decode(errors="replace"), set()
        for link in _LINK.findall(page):
            with suppress(ValueError):  # it is no URL
                target = urlsplit(urljoin(self._address(url, "/"), html.unescape(link))).path
                folder, _, name = (
                    unquote(target, errors="surrogateescape").rstrip("/").rpartition("/")
                )
                if name and folder == url.inner:
                    names.add(name)
        return list(names)
