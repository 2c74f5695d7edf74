"""Which matches of a %T pattern may be removed."""

import os
import shutil
from pathlib import Path

import h5py
import pytest
from support import bytes_read, fingerprint, run_python
from support.plain_series import SUFFIXES, write_series

from openpmd_stream.errors import DestinationError
from openpmd_stream.index.pattern import Pattern
from openpmd_stream.index.removal import removable_members

KILLED_WRITER = """
import os, sys, openpmd_api as io
path, encoding, *numbers = sys.argv[1:]
series = io.Series(path, io.Access.create, '{"iteration_encoding": "%s_based"}' % encoding)
for number in numbers:
    iteration = series.write_iterations()[int(number)]
    series.flush()
os._exit(0)
"""


def removable(path):
    return [os.path.basename(found) for found in removable_members(Pattern.parse(str(path)))]


def assert_refused(pattern, culprit, cause=None):
    before = fingerprint(pattern.parent)
    with pytest.raises(DestinationError, match=cause) as caught:
        removable(pattern)
    message = str(caught.value)
    assert str(pattern.parent / culprit) in message and f"move {culprit} away" in message
    assert "overwrite" not in message.replace(str(pattern.parent), "")
    assert fingerprint(pattern.parent) == before


def cut(file):
    os.truncate(file, file.stat().st_size * 2 // 3)


def zero(file):
    file.write_bytes(bytes(file.stat().st_size))


def empty(file):
    file.write_bytes(b"")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_members_of_any_padding_are_listed_and_released(tmp_path, suffix):
    assert removable(tmp_path / "absent" / f"m_%T.{suffix}") == []
    write_series(tmp_path / f"m_%03T.{suffix}", [1, 2])
    write_series(tmp_path / f"m_%T.{suffix}", [5])
    write_series(tmp_path / f"m_a.{suffix}", [5])
    found = removable(tmp_path / f"m_%06T.{suffix}")
    assert found == [f"m_{number}.{suffix}" for number in ("001", "002", "5")]
    open_files = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert not [path for path in open_files if path.startswith(str(tmp_path))]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("encoding", "numbers"), [("group", [2]), ("group", range(5)), ("variable", [2])]
)
def test_a_series_of_its_own_is_refused(tmp_path, suffix, encoding, numbers):
    write_series(tmp_path / f"m_%T.{suffix}", [1, 3])
    write_series(tmp_path / f"m_2.{suffix}", numbers, encoding)
    for name in f"m_%T.{suffix}", f"m_%06T.{suffix}":
        assert_refused(tmp_path / name, f"m_2.{suffix}", f"{encoding}-based")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_member_of_another_series_is_refused(tmp_path, suffix):
    write_series(tmp_path / f"m_%T.{suffix}", [15])
    assert_refused(tmp_path / f"m_1%T.{suffix}", f"m_15.{suffix}", "holds iteration 15")


def test_what_is_not_openpmd_is_refused(tmp_path):
    with h5py.File(tmp_path / "m_1.h5", "w") as file:
        file["data/1/x"] = [1]
    (tmp_path / "m_1.json").write_text('{"energy": 3}')
    (tmp_path / "m_1.toml").write_text("energy = 3")
    (tmp_path / "m_1.bp").mkdir()
    (tmp_path / "m_1.bp" / "notes.txt").write_text("mine")
    shutil.copytree(tmp_path / "m_1.bp", tmp_path / "m_1.bp4")
    (tmp_path / "m_1.bp4" / "data.0").write_text("mine too")
    os.mkfifo(tmp_path / "m_1.bp5")
    for suffix in *SUFFIXES, "bp":
        assert_refused(tmp_path / f"m_%T.{suffix}", f"m_1.{suffix}")


@pytest.mark.parametrize("harm", [cut, zero, empty])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_damaged_member_needs_the_exact_name(tmp_path, suffix, harm):
    write_series(tmp_path / f"m_%03T.{suffix}", [2])
    member = tmp_path / f"m_002.{suffix}"
    for file in member.glob("md.*") if member.is_dir() else [member]:
        harm(file)
    assert removable(tmp_path / f"m_%03T.{suffix}") == [member.name]
    assert_refused(tmp_path / f"m_%T.{suffix}", member.name, "unreadable")


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_a_killed_member_needs_the_exact_name(tmp_path, suffix):
    run_python(KILLED_WRITER, tmp_path / f"m_%03T.{suffix}", "file", 2)
    assert removable(tmp_path / f"m_%03T.{suffix}") == [f"m_002.{suffix}"]
    assert_refused(tmp_path / f"m_%T.{suffix}", f"m_002.{suffix}", "unfinished")


@pytest.mark.parametrize("encoding", ["group", "variable"])
@pytest.mark.parametrize("suffix", ["bp5", "bp4"])
def test_a_killed_series_is_refused_despite_its_name(tmp_path, suffix, encoding):
    run_python(KILLED_WRITER, tmp_path / f"m_2.{suffix}", encoding, 2, 3, 4)
    assert_refused(tmp_path / f"m_%T.{suffix}", f"m_2.{suffix}")


@pytest.mark.parametrize("harm", [cut, zero, empty, os.remove])
@pytest.mark.parametrize("encoding", ["group", "variable"])
@pytest.mark.parametrize(
    "file", ["bp5/md.idx", "bp5/md.0", "bp5/mmd.0", "bp5/data.0", "bp4/md.idx", "bp4/md.0"]
)
def test_a_damaged_bp_series_is_refused_despite_its_name(tmp_path, file, encoding, harm):
    suffix = file[:3]
    write_series(tmp_path / f"m_2.{suffix}", range(2, 8), encoding)
    harm(tmp_path / f"m_2.{file}")
    assert_refused(tmp_path / f"m_%T.{suffix}", f"m_2.{suffix}")


@pytest.mark.parametrize("suffix", ["h5", "json", "toml"])
def test_a_cut_file_is_refused_despite_its_name(tmp_path, suffix):
    write_series(tmp_path / f"m_2.{suffix}", range(2, 8), "group")
    cut(tmp_path / f"m_2.{suffix}")
    assert_refused(tmp_path / f"m_%T.{suffix}", f"m_2.{suffix}")


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_no_arrays_are_read(tmp_path, suffix):
    pattern = tmp_path / f"m_%T.{suffix}"
    write_series(pattern, range(3), cells=200_000)
    removable(pattern)
    assert bytes_read(lambda: removable(pattern)) < 100_000
