"""SFTP to servers whose keys are in known_hosts. fsspec's own client trusts any server."""

import errno
import os
import shlex
from contextlib import suppress
from pathlib import Path

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from ...errors import AccessError
from .status import TIMEOUT_SECONDS

# The user's come last, and so replace the site's.
_KNOWN_HOSTS = ("/etc/ssh/ssh_known_hosts", "~/.ssh/known_hosts")


class KnownHostsFileSystem(SFTPFileSystem):  # type: ignore[misc]
    """The key is checked before any password is sent."""

    def _connect(self) -> None:
        self.client = paramiko.SSHClient()
        _add_known_keys(self.client.get_host_keys())
        self.client.set_missing_host_key_policy(_Refuse())
        try:
            self.client.connect(self.host, **self.ssh_kwargs)
            self.ftp = self.client.open_sftp()
        except Exception as error:
            self.client.close()
            if isinstance(error, paramiko.BadHostKeyException):
                raise AccessError(
                    f"the server's key, {error.key.fingerprint}, is not the one in known_hosts, so "
                    "it may be another server. If its administrator confirms this key, replace "
                    "the old one there.",
                    errno.EACCES,
                ) from None
            raise
        # paramiko's own `timeout` is just for connecting.
        self.ftp.get_channel().settimeout(self.ssh_kwargs.get("timeout") or TIMEOUT_SECONDS)


class _Refuse(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        host, _, port = hostname.removeprefix("[").partition("]:")
        command = shlex.join(["ssh-keyscan", *(["-p", port] if port else []), host])
        raise AccessError(
            f"~/.ssh/known_hosts has no valid key for {hostname}. If its administrator confirms "
            f"the key {key.fingerprint}, add it with `{command} >> ~/.ssh/known_hosts`.",
            errno.EACCES,
        )


def _add_known_keys(keys: paramiko.HostKeys) -> None:
    """paramiko's loader fails on a line with a marker, such as @cert-authority."""
    lines: list[list[str]] = []
    for name in _KNOWN_HOSTS:
        with suppress(FileNotFoundError):
            text = Path(os.path.expanduser(name)).read_text("utf-8", "replace")
            lines += map(str.split, text.splitlines())
    revoked = {word for words in lines if words[:1] == ["@revoked"] for word in words[3:4]}
    for words in lines:
        if len(words) >= 3 and words[0][0] not in "#@" and words[2] not in revoked:
            with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                entry = HostKeyEntry.from_line(" ".join(words))
                for host in entry.hostnames if entry else ():
                    keys.add(host, entry.key.get_name(), entry.key)
