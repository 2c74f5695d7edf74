"""Files and folders on an HTTP server."""

import errno
import html
import itertools
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from ...errors import AccessError, ArgumentError
from ..cache import Cache
from ..url import Status, Url
from .http_client import Client, as_typed, checked
from .http_replies import RangeReply, Reply
from .status import FolderHints, folder_status

_MOST_NUMBERED_FILES = 100_000
# In a path, %06T stands for the iteration number, while %20T is a blank and a letter.
_PLACEHOLDER = re.compile(r"(%[01]?\d?T)")
_LINK = re.compile(r"""<a\s[^>]*?href\s*=\s*["']([^"']+)""", re.IGNORECASE)
_NO_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_KEPT_IN_PATH = "/!$&'()*+,:;=@"
_REDIRECTS_KEPT = 4096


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
    place = Http(Client(as_typed(origin), checked(options)), as_typed(parts.query), hints, {})
    url, spelling = Url(place, f"{parts.scheme}://{host}", ""), ""
    for name in filter(None, posixpath.normpath(parts.path or "/").split("/")):
        name = _PLACEHOLDER.sub(lambda match: quote(match[0]), name)
        url, spelling = url.child(_decoded(name)), f"{spelling}/{_sendable(name)}"
        place.note_spelling(url, spelling)
    return url


def _decoded(path: str) -> str:
    return unquote(path, errors="surrogateescape")


def _sendable(path: str) -> str:
    """With the escapes that it has."""
    return quote(_NO_ESCAPE.sub("%25", path), _KEPT_IN_PATH + "%", errors="surrogateescape")


class Http:
    """A `Place`. `query` goes with each request that is not redirected."""

    def __init__(
        self, client: Client, query: str, hints: FolderHints, spellings: dict[str, str]
    ) -> None:
        self._client, self._query, self._hints = client, query, hints
        # To a server, %2B need not be a +. These paths were typed or listed with such escapes.
        self._spellings = spellings
        # Where the redirects of each file have led. Like an open file, that outlasts its name.
        self._targets: Cache[str, str] = Cache(_REDIRECTS_KEPT)
        self._has_pages = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Http, (self._client, self._query, self._hints, dict(self._spellings))

    def note_spelling(self, url: Url, spelling: str) -> None:
        if spelling != self._spelled(url.inner):
            self._spellings.setdefault(url.inner, spelling)

    def _spelled(self, inner: str) -> str:
        if not inner or inner in self._spellings:
            return self._spellings.get(inner, "")
        folder, _, name = inner.rpartition("/")
        return f"{self._spelled(folder)}/{quote(name, _KEPT_IN_PATH, errors='surrogateescape')}"

    def _address(self, url: Url, ending: str = "") -> str:
        path = self._spelled(url.inner) + ending
        return self._client.origin + path + (f"?{self._query}" if self._query else "")

    def forget_redirects(self, url: Url) -> None:
        """Those of this file, or of all that is in this folder."""
        for inner in self._targets.keys():  # noqa: SIM118
            if f"{inner}/".startswith(f"{url.inner}/"):
                self._targets.discard(inner)

    def fetch(
        self, url: Url, offset: int, count: int, may_be_folder: bool = False
    ) -> tuple[bytes, Status | None]:
        reply = RangeReply(url, offset, max(count, 1), may_be_folder)
        target = self._targets.get(url.inner)
        if target is not None:
            try:
                self._client.get(target, reply, is_redirected=True)
            except AccessError:  # a signed address expires, and servers say so in many ways
                if reply.wait is not None:
                    raise
        if reply.status is None:
            self._targets.discard(url.inner)
            self._client.get(self._address(url), reply)
            if reply.is_redirected and reply.status is not None:
                # This may be a new run's file, which only a fresh look at the anchor can show.
                self._targets.discard(url.split_name()[0].child(self._hints.anchor).inner)
                self._targets.put(url.inner, reply.address)
        return reply.body[:count], reply.status

    def status(self, url: Url) -> Status | None:
        """A server may hide a folder, or refuse it, and still serve the files in it."""
        hints, name = self._hints, url.split_name()[1]
        if name in hints.names or name.startswith(hints.numbered) or name.endswith(hints.files):
            return self._ask(url, may_be_folder=False)
        if _PLACEHOLDER.search(name):
            return self._ask(url)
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
            listed = self._listing(folder) if error.errno == errno.EACCES and name else set()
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
        """A page may be incomplete, so the known files that it lacks are asked for."""
        hints = self._hints
        self.forget_redirects(url)
        listed, failure = set[str](), None
        asks_first = self._has_pages or not url.endswith(hints.suffixes)
        try:
            listed = self._listing(url) if asks_first else listed
        except AccessError as error:
            failure = error  # a BP folder needs no page
        if any(name.endswith((*hints.suffixes, *hints.files)) for name in listed):
            return list(listed)  # it holds series, so it is none

        def is_there(name: str) -> bool:
            return name in listed or self._is_file(url.child(name))

        fixed = list(filter(is_there, hints.names))
        if not fixed and failure:
            raise failure
        if not fixed:
            return list(listed if asks_first else self._listing(url))
        numbered = (f"{hints.numbered}{k}" for k in range(_MOST_NUMBERED_FILES))
        found = itertools.takewhile(lambda name: name in fixed or is_there(name), numbered)
        return list(dict.fromkeys([*fixed, *found]))

    def _listing(self, url: Url) -> set[str]:
        """The links on the folder's page that lead directly into it.

        fsspec's own listing loses those that are not relative if the URL has a query or a password.
        """
        reply, names = Reply(url), set()
        self._client.get(self._address(url, "/"), reply)
        folders = {url.inner}
        final = urlsplit(reply.address).path
        if final.endswith("/") and _decoded(final).endswith(f"/{url.split_name()[1]}/"):
            folders.add(_decoded(final).rstrip("/"))  # it has moved, and is no page for logging in
        for link in _LINK.findall(reply.body.decode(errors="replace")):
            with suppress(ValueError):  # it is no URL
                target = urlsplit(urljoin(self._address(url, "/"), html.unescape(link))).path
                folder, _, spelling = target.rstrip("/").rpartition("/")
                name = _decoded(spelling)
                if _decoded(folder) in folders and name not in ("", ".", "..") and "/" not in name:
                    names.add(name)
                    path = f"{self._spelled(url.inner)}/{_sendable(spelling)}"
                    self.note_spelling(url.child(name), path)
        self._has_pages |= bool(names)
        return names
