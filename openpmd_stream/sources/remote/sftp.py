"""SFTP to servers whose keys are in known_hosts. fsspec's own client trusts any server."""

import errno
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from ...errors import AccessError
from .status import TIMEOUT_SECONDS

_USERS_FILE = "~/.ssh/known_hosts"
_FILES = ("/etc/ssh/ssh_known_hosts", _USERS_FILE)


class KnownHostsFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """The key is checked before any password is sent."""

    def _connect(self) -> None:
        known = _KnownKeys(self.host, int(self.ssh_kwargs.get("port", 22)))
        self.client = paramiko.SSHClient()
        self.client.set_missing_host_key_policy(known)
        try:
            self.client.connect(self.host, **self.ssh_kwargs, transport_factory=known.transport)
            self.ftp = self.client.open_sftp()
        except Exception:
            self.client.close()
            raise
        # paramiko's own `timeout` is just for connecting.
        self.ftp.get_channel().settimeout(self.ssh_kwargs.get("timeout") or TIMEOUT_SECONDS)


class _KnownKeys:
    """Those of one server, as a policy for paramiko.

    Its own loader fails on markers such as @revoked, and knows neither wildcards nor a name with
    several keys of one type, as a cluster's login nodes have.
    """

    def __init__(self, host: str, port: int) -> None:
        self._name = host.lower() if port == 22 else f"[{host.lower()}]:{port}"
        self._keys: set[tuple[str, str]] = set()
        self._revoked: set[str] = set()
        for names, *words in filter(None, _lines()):
            if names == "@revoked":
                self._revoked.update(words[2:3])
            elif len(words) >= 2 and names[0] not in "#@" and _matches(names, self._name):
                self._keys.add((words[0], words[1]))

    def transport(self, *arguments: Any, **named: Any) -> Any:
        """A server has keys of several types, so ask first for those that are known."""
        transport, types = paramiko.Transport(*arguments, **named), {kind for kind, _ in self._keys}
        options = transport.get_security_options()
        options.key_types = sorted(
            options.key_types, key=lambda kind: ("ssh-rsa" if "rsa" in kind else kind) not in types
        )
        return transport

    def missing_host_key(self, client: object, hostname: str, key: Any) -> None:
        entry = key.get_name(), key.get_base64()
        if entry[1] in self._revoked:
            cause, remedy = "is revoked in known_hosts", "Tell the server's administrator."
        elif entry in self._keys:
            return
        else:
            cause = (
                "differs from the one in known_hosts, so this may be another server"
                if self._keys
                else "is not in known_hosts"
            )
            line = shlex.quote(" ".join([self._name, *entry]))
            remedy = (
                "If the server's administrator confirms that key, add it with: "
                f"mkdir -p ~/.ssh && echo {line} >> {_USERS_FILE}"
            )
        raise AccessError(f"the server's key, {key.fingerprint}, {cause}. {remedy}", errno.EACCES)


def _lines() -> Iterator[list[str]]:
    for name in _FILES:
        try:
            text = Path(os.path.expanduser(name)).read_text("utf-8", "replace")
        except FileNotFoundError:
            continue
        except OSError as error:
            if name != _USERS_FILE:
                continue  # a user cannot mend the site's
            message = f"its server's key cannot be looked up in {name}: {error.strerror}. Mend it."
            raise AccessError(message, error.errno) from None
        yield from map(str.split, text.splitlines())


def _matches(names: str, host: str) -> bool:
    """Whether a line's first field, which is a hash or a list of patterns, means the host."""
    if names.startswith("|1|"):
        with suppress(AssertionError, ValueError):  # OpenSSH passes over a broken line too
            return bool(paramiko.HostKeys.hash_host(host, names) == names)
        return False
    patterns = names.lower().replace("[", "[[]").split(",")
    matching = [one for one in patterns if fnmatchcase(host, one.removeprefix("!"))]
    return bool(matching) and not any(one.startswith("!") for one in matching)
