"""macOS and Windows each have their own way of getting bytes onto the disk."""

import errno
import fcntl
import os
from types import SimpleNamespace

import pytest

from openpmd_stream.conversion import durable

F_FULLFSYNC = 51


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data.0").write_bytes(b"12345")
    return str(tmp_path)


@pytest.fixture
def macos(monkeypatch):
    """Notes each kind of sync. The full one fails with `failure`, if that is set."""
    system = SimpleNamespace(platform="darwin", calls=[], failure=None)

    def control(descriptor, command):
        system.calls.append(command)
        if system.failure:
            raise OSError(system.failure, os.strerror(system.failure))

    monkeypatch.setattr(durable, "sys", system)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: system.calls.append("fsync"))
    return system


def test_macos_empties_the_drives_cache(folder, macos):
    durable.sync_all(folder)
    assert macos.calls == [F_FULLFSYNC] * 2


def test_a_network_drive_on_macos_gets_the_plain_sync(folder, macos):
    macos.failure = errno.ENOTSUP
    durable.sync_all(folder)
    assert macos.calls == [F_FULLFSYNC, "fsync"] * 2


def test_a_failing_disk_on_macos_is_not_hidden(folder, macos):
    macos.failure = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        durable.sync_all(folder)


def test_windows_syncs_no_folder_and_nothing_read_only(folder, monkeypatch):
    modes = []
    monkeypatch.setattr(durable, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "fsync", lambda fd: modes.append(fcntl.fcntl(fd, fcntl.F_GETFL)))
    durable.sync_all(folder)
    assert [mode & os.O_ACCMODE for mode in modes] == [os.O_RDWR]
