"""A series whose writer is just creating its files is unfinished, and never damaged."""

import subprocess
import sys
from contextlib import suppress

import pytest

from openpmd_stream.errors import UnfinishedError
from openpmd_stream.storage.detect import open_store

STARTS = 200
WRITER = """
import sys, time, openpmd_api as io
for k in range(int(sys.argv[2])):
    series = io.Series(sys.argv[1].format(k), io.Access.create)
    series.write_iterations()[0].close()
    series.close()
    time.sleep(0.002)
"""


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_no_moment_of_a_start_looks_like_damage(tmp_path, suffix):
    writer = subprocess.Popen(
        [sys.executable, "-c", WRITER, f"{tmp_path}/{{}}.{suffix}", str(STARTS)]
    )
    opened = 0
    try:
        while opened < STARTS and writer.poll() in (None, 0):
            path = tmp_path / f"{opened}.{suffix}"
            if path.is_dir():
                with suppress(UnfinishedError):
                    open_store(str(path))
                    opened += 1
    finally:
        writer.wait()
    assert opened == STARTS
