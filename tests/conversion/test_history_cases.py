"""Faults that random histories have found, each as a plain example."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from support import runs

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
STOP_BETWEEN_RENAMES = """
import os, sys
import openpmd_stream as ops

def replace(old, new, real=os.replace):
    real(old, new)
    if new.endswith("m_1.bp5.old"):
        {stop}

os.replace = replace
ops.convert(*sys.argv[1:], resume=True)
"""


def runs_in(dest):
    with ops.open(dest) as copy:
        return runs.runs_in(copy)


@pytest.mark.parametrize("stop", ["os._exit(9)", "sys.exit(9)"])
def test_a_folder_that_was_moved_aside_for_its_successor_comes_back(tmp_path, stop):
    source, dest = runs.write(tmp_path / "run/file_%T.h5", range(3)), tmp_path / "copy/m_%T.bp5"
    ops.convert(source, dest)
    time.sleep(0.02)
    runs.write(source, [1], run=2)
    script = STOP_BETWEEN_RENAMES.format(stop=stop)
    assert subprocess.run([sys.executable, "-c", script, source, dest]).returncode == 9
    assert dest.with_name("m_1.bp5").exists() == (stop == "sys.exit(9)")
    source.with_name("file_1.h5").unlink()
    assert ops.convert(source, dest, resume=True).only_in_copy == [1]
    assert runs_in(dest) == {0: 1, 1: 1, 2: 1}
    assert ops.audit(dest).unchanged == [0, 1, 2]


@pytest.mark.parametrize("name", ["m_%T.bp5", "m.h5"])
def test_a_rerun_is_not_added_because_its_first_files_are_unreadable(tmp_path, name):
    source, dest = runs.write(tmp_path / "run/file_%T.h5", range(2)), tmp_path / "copy" / name
    ops.convert(source, dest)
    shutil.rmtree(source.parent)
    time.sleep(0.02)
    runs.write(source, range(4), run=2, date="2026-01-02 00:00:00 +0000")
    times = runs.times_of(source.parent)
    for number in 0, 1:
        os.truncate(source.with_name(f"file_{number}.h5"), 100)
    runs.restore_times(times)
    with pytest.raises(ops.Error, match="another run"):
        ops.convert(source, dest, resume=True)
    assert runs_in(dest) == {0: 1, 1: 1}


@pytest.mark.parametrize("name", ["m_%T.h5", "m.bp5"])
def test_following_keeps_purged_iterations_that_a_rerun_writes_again(tmp_path, name):
    source, dest = runs.write(tmp_path / "run/file_%T.bp5", range(4)), tmp_path / "copy" / name
    ops.convert(source, dest)
    for number in 0, 1:
        shutil.rmtree(source.with_name(f"file_{number}.bp5"))
    reruns = [2]

    def rerun(_, total):
        if total is None and reruns:
            runs.write(source, range(2), run=reruns.pop())

    with pytest.raises(ops.Error, match=r"Iteration 0 .* differs"):
        ops.convert(source, dest, resume=True, follow=True, timeout=0.2, progress=rerun)
    assert runs_in(dest) == dict.fromkeys(range(4), 1)
