"""`ls`, and what `ops.find` counts as a series."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import adios2
import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from support import DATA, ROOT, SAMPLES, fingerprint
from support.differential import with_requests
from support.plain_series import write_series

import openpmd_stream as ops
from openpmd_stream.cli import commands
from openpmd_stream.guarding import listing


def call(*words):
    done = CliRunner().invoke(commands, list(map(str, words)))
    assert done.exception is None or isinstance(done.exception, ops.Error | SystemExit)
    return done


def ls(folder, *options):
    done = call("ls", folder, "--json", *options)
    rows = json.loads(done.stdout)
    return done.exit_code, {Path(row["path"]).relative_to(folder).as_posix(): row for row in rows}


def found(folder):
    return [Path(path).relative_to(folder).as_posix() for path in ops.find(folder)]


def write_foreign(path):
    with h5py.File(path, "w") as file:
        file["slope"] = [1.0, 2.0]


def test_rows_agree_with_info_and_the_disk():
    before = fingerprint(SAMPLES)
    status, rows = ls(SAMPLES)
    assert status == 0 and list(rows) == found(SAMPLES) and len(rows) == 15
    for row in rows.values():
        info, path = json.loads(call("info", row["path"], "--json").stdout), Path(row["path"])
        for key in "format", "encoding", "metadata_bytes":
            assert row[key] == info[key]
        assert row["iterations"] == info["iterations"]["count"]
        assert row["state"] == ("closed" if info["writer_closed"] else "unfinished")
        files = list(path.iterdir()) if path.is_dir() else [path]
        assert (row["files"], row["bytes"]) == (len(files), sum(f.stat().st_size for f in files))
    assert fingerprint(SAMPLES) == before


def test_the_step_limit_is_that_of_check():
    folder = SAMPLES / "ring_bp5_group"
    for limit, mark in (29, "metadata"), (30, None):
        assert ls(folder, "--max-steps", limit)[1]["monitor.bp"]["rescue"] == mark
        assert call("check", folder / "monitor.bp", "--max-steps", limit).exit_code == bool(mark)
    lines = call("ls", folder, "--max-steps", 29).stdout.splitlines()
    assert lines[1].split()[:4] == ["monitor.bp", "BP5", "group", "30"]
    assert lines[1].split()[-2:] == ["closed", "metadata"] and "1 to rescue" in lines[-2]


def test_foreign_files_are_left_out(tmp_path):
    write_series(tmp_path / "s_%T.h5", [0, 1])
    for name in "fit.h5", "fit_1.h5", "fit_2.h5", "run1.h5":
        write_foreign(tmp_path / name)
    write_series(tmp_path / "run2.h5", [0])
    with adios2.Stream(str(tmp_path / "other.bp"), "w") as stream:
        stream.write("x", np.arange(3.0), [3], [0], [3])
    (tmp_path / "zarr.json").write_text('{"attributes": {"a": 1}, "zarr_format": 3}')
    (tmp_path / "notes.h5").write_text("not HDF5\n")
    (tmp_path / "folder.h5").mkdir()
    write_series(tmp_path / "folder.h5" / "m.json", [0])
    expected = ["run2.h5", "s_%T.h5", "folder.h5/m.json"]
    status, rows = ls(tmp_path)
    assert found(tmp_path) == list(rows) == expected and status == 0
    assert (rows["s_%T.h5"]["files"], rows["s_%T.h5"]["iterations"]) == (2, 2)


def test_a_folder_with_one_series_opens_beside_a_foreign_file(tmp_path):
    write_series(tmp_path / "m.h5", [0, 1])
    write_foreign(tmp_path / "fit.h5")
    assert ops.open(tmp_path).indices == [0, 1]


@pytest.mark.parametrize("is_slow", [False, True])
def test_bad_series_are_kept_and_stop_nothing(tmp_path, monkeypatch, is_slow):
    for name in "run1.h5", "run2.h5", "header.h5", "a_%T.h5", "b_%T.h5", "c_%T.h5", "index.bp5":
        write_series(tmp_path / name, [0, 1, 2])
    for name in "run1.h5", "a_0.h5", "b_1.h5":
        os.truncate(tmp_path / name, 1000)
    with open(tmp_path / "header.h5", "r+b") as file:
        file.write(b"overwritten")
    for name in "c_2.h5", "first_0.h5", "empty.h5":
        (tmp_path / name).write_bytes(b"")
    (tmp_path / "index.bp5" / "md.idx").unlink()
    (tmp_path / "begun.bp").mkdir()
    shutil.copy(DATA / "hdf5_killed" / "monitor.h5", tmp_path / "killed.h5")
    waits = []
    monkeypatch.setattr(listing.time, "sleep", waits.append)
    with with_requests(is_slow):
        status, rows = ls(tmp_path)
    assert status == 3 and list(rows) == found(tmp_path) and len(waits) == 1
    assert {name: (r["state"], r["iterations"], r["rescue"]) for name, r in rows.items()} == {
        "a_%T.h5": ("damaged", 2, "damage"),
        "b_%T.h5": ("damaged", 2, "damage"),
        "begun.bp": ("unfinished", None, None),
        "c_%T.h5": ("unfinished", 2, None),
        "empty.h5": ("unfinished", None, None),
        "first_%T.h5": ("unfinished", None, None),
        "header.h5": ("damaged", None, None),
        "index.bp5": ("damaged", None, None),
        "killed.h5": ("unfinished", None, None),
        "run1.h5": ("damaged", None, None),
        "run2.h5": ("closed", 3, None),
    }
    assert rows["run1.h5"]["bytes"] == 1000
    assert call("ls", tmp_path).stderr.count("Problem: ") == 5


def test_an_unclosed_hdf5_file_is_marked(tmp_path):
    write_series(tmp_path / "m.h5", [0, 1, 2])
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.flush()
        shutil.copyfile(tmp_path / "m.h5", tmp_path / "open.h5")
    status, rows = ls(tmp_path)
    assert (status, rows["open.h5"]["state"]) == (0, "unfinished")
    assert (rows["open.h5"]["rescue"], rows["m.h5"]["rescue"]) == ("unclosed", None)


@pytest.mark.parametrize("code", [errno.EACCES, errno.EIO])
def test_a_folder_that_cannot_be_read_is_named(tmp_path, monkeypatch, code):
    for name in "ab":
        write_series(tmp_path / name / "m.h5", [0])
    scandir = os.scandir

    def failing(path):
        if path == str(tmp_path / "a"):
            raise OSError(code, os.strerror(code))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    done = call("ls", tmp_path)
    assert done.exit_code == 3 and "1 series" in done.stdout and str(tmp_path / "a") in done.stderr
    if code == errno.EACCES:
        assert found(tmp_path) == ["b/m.h5"]
    else:
        with pytest.raises(ops.AccessError):
            ops.find(tmp_path)


def test_nothing_to_list_and_a_bp_folder_itself(tmp_path):
    assert ls(tmp_path) == (0, {})
    assert isinstance(call("ls", tmp_path / "missing").exception, FileNotFoundError)
    monitor = SAMPLES / "ring_bp5_group" / "monitor.bp"
    assert ops.find(monitor) == [str(monitor)] and "monitor.bp" in call("ls", monitor).stdout


@pytest.mark.slow
def test_the_recipe_gives_each_series_its_own_destination(tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    names = ["m.h5", "m_%T.h5", "m%T.h5", "other.h5"]
    for number, name in enumerate(names):
        write_series(run / name, [number])
    words = [sys.executable, ROOT / "converters" / "convert_run.py", run, out]
    for _ in range(2):
        assert subprocess.run(words, capture_output=True).returncode == 0
        assert sorted(ops.open(path).indices for path in ops.find(out)) == [[0], [1], [2], [3]]
        for name in "m.h5", "m2.h5":
            (run / name).unlink(missing_ok=True)
    assert (out / "other_h5").is_dir()
