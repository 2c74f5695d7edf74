"""Windows has no `pread`, `fcntl` or `fork`, and like macOS no wheel of adios2."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import ROOT, monitor

import openpmd_stream as ops
from openpmd_stream.errors import UnsupportedError
from openpmd_stream.sources import files
from openpmd_stream.storage.sst import connection


def test_the_main_job(tmp_path):
    source, folder = monitor.write(tmp_path / "run" / "monitor.bp5", 3), tmp_path / "copy"
    words = [sys.executable, "-P", ROOT / "tests/support/as_on_windows.py", source, folder]
    done = subprocess.run(words, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "openpmd-api" in done.stdout
    for name in "one.bp5", "one.h5", "m_%T.h5", "m_%T.bp5":
        assert ops.verify(source, folder / name).complete


def test_threads_share_a_file_without_pread(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_pread", files._seek_and_read)
    monkeypatch.setattr(files, "_preadv", files._seek_and_read_into)
    data = np.arange(4_200_000, dtype=np.uint32).tobytes()  # more than one request takes
    (tmp_path / "data").write_bytes(data)
    file, whole = files.File(str(tmp_path / "data")), bytearray(len(data))
    starts = range(0, len(data) - 100, 5000)
    with ThreadPoolExecutor(8) as pool:
        filling = pool.submit(file.read_into, 0, memoryview(whole))
        pieces = list(pool.map(lambda start: file.read(start, 100), starts))
    filling.result()
    assert whole == data and pieces == [data[start : start + 100] for start in starts]


def test_a_stream_is_refused_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(UnsupportedError, match="Windows"):
        connection.Connection(str(tmp_path / "m.sst"), None)
