"""Requests with the options of fsspec's HTTPFileSystem, on the aiohttp session that it makes.

Redirects are followed here. aiohttp would respell them, and take most credentials to any host.

fsspec's own reader takes any reply for the range that it asked for, even a whole file of 100 GB.
Another client would not take its options.
"""

import errno
import os
import time
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from ...errors import AccessError, ArgumentError, MissingPackageError
from ..url import Url
from .http_replies import Reply, explain, unusable_redirect
from .status import TIMEOUT_SECONDS

# After a failure that may pass, it waits so long before each further try.
PAUSES_SECONDS = (0.2, 1.0)
# For one request, Retry-After is obeyed so often, and for so long in all unless timeout is longer.
MOST_WAITS, LONGEST_WAIT_SECONDS = 10, 120
_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_PORTS = {"http": 80, "https": 443}
# Any other header may be a credential.
_PUBLIC_HEADERS = ("accept", "accept-language", "cache-control", "user-agent")


def as_typed(address: str) -> str:
    """Escapes only what cannot be sent, since a server may have signed the rest."""
    return quote(address, "%!$&'()*+,/:;=?@[]", errors="surrogateescape")


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    seconds = options.get("timeout", TIMEOUT_SECONDS)
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ArgumentError("The storage option timeout is a number of seconds above 0.")
    for name in "headers", "client_kwargs":
        if not isinstance(options.get(name, {}), Mapping):
            raise ArgumentError(
                f"The storage option {name} is a dict. On the command line, write {name}.KEY=VALUE."
            )
    return dict(options)


class Client:
    """Credentials go only to `origin`, which may have a password."""

    def __init__(self, origin: str, options: dict[str, Any]) -> None:
        self.origin, self._options = origin, options
        self._seconds = options.get("timeout", TIMEOUT_SECONDS)
        # By the process: a forked child cannot use its parent's connections.
        self._systems: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.origin, self._options)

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
            # Not for the whole request, since a large range may take any time.
            timeout = aiohttp.ClientTimeout(
                None, sock_connect=self._seconds, sock_read=self._seconds
            )
            of_session = {"timeout": timeout, **self._options.get("client_kwargs", {})}
            options = self._options | {"encoded": True, "client_kwargs": of_session}
            options.pop("timeout", None)
            for name in "headers", "auth", "cookies":  # a session would send them to every host
                of_session.pop(name, None)
            self._systems.setdefault(os.getpid(), fsspec.filesystem("http", **options))
        return self._systems[os.getpid()]

    def get(self, address: str, reply: Reply, is_redirected: bool = False) -> None:
        """Fills `reply`, and tries again after a failure that may pass."""
        pauses, waits = list(PAUSES_SECONDS), list[float]()
        longest = max(LONGEST_WAIT_SECONDS, self._seconds)
        while True:
            reply.address, reply.is_redirected, reply.wait = address, is_redirected, None
            try:
                return self._once(reply)
            except AccessError as error:
                if reply.wait is not None:
                    waits.append(pause := max(reply.wait, PAUSES_SECONDS[0]))
                    if len(waits) > MOST_WAITS or sum(waits) > longest:
                        raise
                elif error.errno == errno.EAGAIN and pauses:
                    pause = pauses.pop(0)
                else:
                    raise
            time.sleep(pause)

    def _once(self, reply: Reply) -> None:
        system = self._system(reply.url)
        from fsspec.asyn import sync

        try:
            sync(system.loop, self._follow, system, reply)
            return
        except Exception as error:
            failure = explain(reply, error)
        # Out here it has no link to the library's error, whose text holds the whole address.
        raise failure

    async def _follow(self, system: Any, reply: Reply) -> None:
        session = await system.set_session()
        may_follow = self._options.get("allow_redirects", True)
        for _ in range(self._options.get("max_redirects") or _MOST_REDIRECTS):
            address, options = self._request(system.kwargs, reply)
            async with session.get(system.encode_url(address), **options) as response:
                location = response.headers.get("Location")
                if not (response.status in _REDIRECTS and location and may_follow):
                    return await reply.take(response)
            reply.is_redirected = True
            try:
                reply.address = urljoin(reply.address, as_typed(location.partition("#")[0]))
                _origin_of(reply.address)
            except (ValueError, KeyError):
                break
        raise unusable_redirect(reply.url)

    def _request(self, given: Mapping[str, Any], reply: Reply) -> tuple[str, dict[str, Any]]:
        """The address and the options for the next request. It notes the proxy in `reply`."""
        address, of_session = reply.address, self._options.get("client_kwargs", {})
        options = {**given, "allow_redirects": False, "raise_for_status": False}
        headers = _lower(of_session.get("headers")) | _lower(given.get("headers"))
        auth = options.pop("auth", None) or of_session.get("auth")
        cookies = dict(of_session.get("cookies") or {}) | dict(options.pop("cookies", None) or {})
        if reply.is_redirected:
            options.pop("params", None)
        if self._is_own(address):
            options["cookies"] = cookies or None
            headers |= {"authorization": auth.encode()} if auth else {}
            user, has_user, _ = urlsplit(self.origin).netloc.rpartition("@")
            if has_user and "@" not in urlsplit(address).netloc:
                address = address.replace("://", f"://{user}@", 1)
        else:
            headers = {name: headers[name] for name in _PUBLIC_HEADERS if name in headers}
            options.pop("server_hostname", None)
        headers |= {"accept-encoding": "identity", **reply.request_headers}
        options["headers"] = {name.title(): value for name, value in headers.items()}
        # Not by aiohttp's trust_env, with which a .netrc clashes with the given credentials.
        if "proxy" not in given and not {"proxy", "trust_env"} & of_session.keys():
            options["proxy"] = reply.proxy = _proxy_for(address)
        return address, options

    def _is_own(self, address: str) -> bool:
        """The step from http to https on the usual ports leads to the same server."""
        own, other = _origin_of(self.origin), _origin_of(address)
        return other == own or (own, other) == (("http", own[1], 80), ("https", own[1], 443))


def _lower(headers: Any) -> dict[str, Any]:
    return {name.lower(): value for name, value in dict(headers or {}).items()}


def _origin_of(address: str) -> tuple[str, str | None, int]:
    """Raises KeyError unless it is one of HTTP."""
    parts = urlsplit(address)
    usual_port = _PORTS[parts.scheme]
    return parts.scheme, parts.hostname, parts.port or usual_port


def _proxy_for(address: str) -> str | None:
    """Only from the environment: on macOS, asking the system crashes a forked worker."""
    proxies, (scheme, host, port) = urllib.request.getproxies_environment(), _origin_of(address)
    is_exempt = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    if scheme not in proxies or is_exempt(f"{host}:{port}", proxies):
        return None
    return proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
