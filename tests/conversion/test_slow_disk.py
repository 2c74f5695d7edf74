"""On a slow file system several files are written at once, with the same guarantees."""

import os
import shutil
import tempfile
import threading

import pytest
from support import helper_threads, monitor, run_python, runs
from support.runs import runs_in

import openpmd_stream as ops
from openpmd_stream.conversion import writers
from openpmd_stream.sources.latency import counting

pytestmark = pytest.mark.usefixtures("slow_disk")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
@pytest.mark.parametrize("name", ["variable.bp5", "group.h5", "file_%T.bp5", "file_%T.h5"])
def test_a_copy_is_whole_and_takes_few_rounds(tmp_path, monkeypatch, name, suffix):
    source = runs.write(tmp_path / "run" / name, range(96))

    def rounds(folder):
        copy = tmp_path / folder / f"m_%T.{suffix}"
        with counting() as counts:
            assert (
                ops.convert(source, copy).complete and ops.verify(source, copy, ended=True).complete
            )
        assert runs_in(ops.open(copy)) == dict.fromkeys(range(96), 1) and helper_threads() == []
        return counts.rounds

    ahead = rounds("ahead")
    monkeypatch.setenv("OPENPMD_STREAM_REQUESTS", "1")
    assert ahead < rounds("serial") / 4


def watch_writes(monkeypatch, then=lambda draft: None):
    """Returns how many files were being written whenever one was begun."""
    write, active, counts = writers.write, set(), []

    def watched(draft, *rest):
        active.add(threading.get_ident())
        counts.append(len(active))
        try:
            write(draft, *rest)
            then(draft)
        finally:
            active.discard(threading.get_ident())

    monkeypatch.setattr(writers, "write", watched)
    return counts


def test_files_that_need_all_the_memory_take_turns(tmp_path, dest, monkeypatch):
    source = monitor.write(tmp_path / "v.bp5", 32, 60_000, "variable")
    counts = watch_writes(monkeypatch)
    assert ops.convert(source, dest, memory="32 MB").complete and max(counts) == 1


def test_every_file_is_synced_before_it_gets_its_name(tmp_path, dest, monkeypatch):
    synced, named, fsync, replace = set(), set(), os.fsync, os.replace

    def noted_fsync(descriptor):
        synced.add(os.readlink(f"/proc/self/fd/{descriptor}"))
        fsync(descriptor)

    def checked_replace(old, new):
        files = [old, *(os.scandir(old) if os.path.isdir(old) else ())]
        assert all(os.path.realpath(file) in synced for file in files)
        named.add(new)
        replace(old, new)

    monkeypatch.setattr(os, "replace", checked_replace)
    monkeypatch.setattr(os, "fsync", noted_fsync)
    assert ops.convert(runs.write(tmp_path / "run" / "variable.bp5", range(64)), dest).complete
    assert len(named & set(map(str, dest.parent.glob("m_*")))) == 64


def test_a_failure_in_one_file_leaves_only_whole_files(tmp_path, dest):
    def fail(draft):
        if draft.number == 45:
            raise OSError(28, "No space left on device")

    source = runs.write(tmp_path / "run" / "variable.bp5", range(96))
    with pytest.MonkeyPatch.context() as patch:
        watch_writes(patch, fail)
        with pytest.raises(OSError, match="No space left"):
            ops.convert(source, dest)
    assert helper_threads() == [] and not list(dest.parent.glob("*.tmp-*"))
    assert runs_in(ops.open(dest)) == dict.fromkeys(range(36), 1)
    assert ops.convert(source, dest, resume=True).complete


def test_a_low_limit_on_open_files_means_fewer_at_once(tmp_path, dest):
    code = """
import math, resource, sys, openpmd_stream as ops
from openpmd_stream.sources import latency
latency.SLOW_SECONDS = latency.LEAST_SHARE = -math.inf
resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
print(ops.convert(*sys.argv[1:]).complete)
"""
    source = runs.write(tmp_path / "run" / "variable.bp5", range(200))
    assert run_python(code, source, dest) == "True"


def test_what_a_kill_leaves_in_the_temporary_folder_goes_on_resuming(tmp_path, dest, monkeypatch):
    source, local = runs.write(tmp_path / "run" / "variable.bp5", range(32)), tmp_path / "local"
    local.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(local))
    seen = set()
    watch_writes(monkeypatch, lambda draft: seen.update(os.listdir(local)))
    ops.convert(source, dest)
    assert seen and not os.listdir(local)
    for name in *seen, "openpmd-stream-of-another-job":
        (local / name).mkdir()
    shutil.rmtree(next(dest.parent.glob("m_*")))
    assert ops.convert(source, dest, resume=True).complete
    assert os.listdir(local) == ["openpmd-stream-of-another-job"]
