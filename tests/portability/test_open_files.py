"""Windows renames and removes nothing that is open, nor a folder with an open file in it."""

import os
import shutil
from types import SimpleNamespace

import pytest
from support import RING_HDF5, runs
from support.open_files import open_below
from support.runs import run_of, runs_in

import openpmd_stream as ops
from openpmd_stream.conversion import lock

COPIES = ["m_%T.bp5", "m_%T.h5", "one.bp5", "one.h5"]


@pytest.fixture
def in_use(monkeypatch):
    """What was open while it was renamed or removed. An error would often be swallowed."""
    found = []

    def watched(call):
        def watching(*paths, **options):
            found.extend(file for path in paths for file in open_below(path))
            return call(*paths, **options)

        return watching

    for name in "rename", "replace", "remove", "unlink":
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    monkeypatch.setattr(shutil, "rmtree", watched(shutil.rmtree))
    monkeypatch.setattr(lock, "sys", SimpleNamespace(platform="win32"))
    return found


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_made_continued_and_replaced_while_it_is_read(tmp_path, in_use, name):
    source, copy = runs.write(tmp_path / "variable.bp5", range(2)), tmp_path / "copy" / name
    assert ops.convert(source, copy).complete
    runs.write(source, [2], append=True)
    for option in "resume", "overwrite":
        with ops.open(copy) as held:
            kept = list(held)  # a member's files are open for as long as its iteration is kept
            assert all(map(run_of, kept)) and open_below(copy.parent)
            assert ops.convert(source, copy, **{option: True}).complete
    assert runs_in(ops.open(copy)) == dict.fromkeys(range(3), 1)
    assert in_use == [] and not list(copy.parent.glob(".*.lock"))


@pytest.mark.parametrize("name", ["m_%T.bp5", "m_%T.h5"])
def test_a_damaged_member_is_replaced(tmp_path, in_use, name):
    source, copy = runs.write(tmp_path / "variable.bp5", range(2)), tmp_path / "copy" / name
    ops.convert(source, copy)
    member = copy.with_name(name.replace("%T", "1"))
    os.truncate(member / "md.idx" if member.is_dir() else member, 64)
    assert ops.convert(source, copy, resume=True).complete and in_use == []


@pytest.mark.parametrize("name", ["x.parquet", "x.h5"])
def test_an_export_is_made_and_replaced(tmp_path, in_use, name):
    series = ops.open(RING_HDF5)
    for overwrite in False, True:
        last = series.select(indices=series.indices[-1:])
        assert ops.export(last, tmp_path / name, overwrite=overwrite).particles
    assert in_use == []


@pytest.mark.parametrize("name", ["variable.bp5", "file_%T.h5"])
def test_create_replaces_a_series_that_is_read(tmp_path, in_use, name):
    with ops.open(runs.write(tmp_path / name, range(2))) as held:
        assert runs_in(held) and (kept := held[0])["meshes/rho"][...].size and open_below(tmp_path)
        with ops.create(tmp_path / name, overwrite=True) as out:
            out.write_iterations()[7].close()
        assert kept.index == 0
    assert list(ops.open(tmp_path / name).indices) == [7] and in_use == []
