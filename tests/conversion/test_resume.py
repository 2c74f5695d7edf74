"""Resuming after restarts and reruns, and two jobs on one destination."""

import shutil
import subprocess

import h5py
import pytest
from support import COMMAND, call, fingerprint, runs
from support.runs import runs_in

import openpmd_stream as ops

FILE_BASED = ["file_%T.bp5", "file_%T.bp4", "file_%T.h5", "file_%T.json"]


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "copy" / "m_%T.h5"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"verify": False}, {"every": 2}], ids=str)
@pytest.mark.parametrize("name", FILE_BASED)
def test_a_restart_replaces_its_files_and_names_them(tmp_path, dest, name, options):
    source = runs.write(tmp_path / name, range(7))
    ops.convert(source, dest, **options)
    runs.write(source, [2, 3, 4], run=2, append=True)
    report = ops.convert(source, dest, resume=True, **options)
    rewritten = [2, 4] if "every" in options else [2, 3, 4]
    assert report.rewritten == rewritten and report.complete == (not options)
    assert all(f"m_{number}.h5" in str(report) for number in rewritten)
    assert runs_in(ops.open(dest)).items() <= runs_in(ops.open(source)).items()


def test_shards_cope_with_a_restart(tmp_path, dest):
    source = runs.write(tmp_path / "file_%T.h5", range(6))
    for run_number, numbers in (1, [6]), (2, [3, 4, 5, 6, 7]):
        runs.write(source, numbers, run_number, append=True)
        for shard in "1/2", "2/2":
            ops.convert(source, dest, shard=shard, resume=True)
    assert ops.verify(source, dest, ended=True).complete


@pytest.mark.parametrize("rerun", ["whole", "alike at both ends", "just begun", "older"])
@pytest.mark.parametrize("name", FILE_BASED)
def test_a_rerun_never_replaces_the_copy(tmp_path, dest, name, rerun):
    runs.write(tmp_path / "older" / name, [0])
    runs.write(tmp_path / "older" / name, [1, 2, 3], run=2)
    source = runs.write(tmp_path / "diags" / name, range(4))
    ops.convert(source, dest)
    before, times = fingerprint(dest.parent), runs.times_of(source.parent)
    if rerun == "older":
        shutil.rmtree(source.parent)
        (tmp_path / "older").rename(source.parent)
    elif rerun == "alike at both ends":
        runs.write(source, range(4))
        runs.write(source, [1, 2], run=2)
    else:
        runs.write(source, range(4 if rerun == "whole" else 1), run=2)
    runs.restore_times(times)
    with pytest.raises(FileExistsError, match="all that is left") as caught:
        ops.convert(source, dest, resume=True)
    assert fingerprint(dest.parent) == before and "--overwrite" not in str(caught.value)


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}], ids=str)
@pytest.mark.parametrize("sibling", ["group_2.bp5", "group_000002.bp5"])
def test_another_series_that_matches_is_never_removed(tmp_path, sibling, options):
    source = runs.write(tmp_path / "group.bp5", range(3))
    runs.write(tmp_path / sibling, range(5), run=2)
    before = fingerprint(tmp_path)
    with pytest.raises(FileExistsError, match=f"move {sibling} away") as caught:
        ops.convert(source, tmp_path / "group_%06T.bp5", **options)
    assert fingerprint(tmp_path) == before and "--overwrite" not in str(caught.value)


def test_resume_spares_another_series_under_the_name_of_a_member(tmp_path, dest):
    source = runs.write(tmp_path / "group.h5", range(3))
    ops.convert(source, dest)
    shutil.copy(runs.write(tmp_path / "other_group.h5", range(5), run=2), dest.with_name("m_1.h5"))
    with pytest.raises(FileExistsError, match=r"move m_1\.h5 away"):
        ops.convert(source, dest, resume=True)
    assert len(ops.open(dest.with_name("m_1.h5"))) == 5


@pytest.mark.parametrize("options", [{"overwrite": True}, {"resume": True}], ids=str)
def test_an_unreadable_file_with_the_very_name_is_replaced(tmp_path, dest, options):
    source = runs.write(tmp_path / "group.h5", range(3))
    ops.convert(source, dest)
    dest.with_name("m_1.h5").write_bytes(b"rubbish" * 100)
    assert ops.convert(source, dest, **options).complete


def test_a_damaged_copy_of_an_untouched_file_based_source_is_mended(tmp_path, dest):
    source = runs.write(tmp_path / "file_%T.bp5", range(4))
    ops.convert(source, dest)
    with h5py.File(dest.with_name("m_1.h5"), "r+") as file:
        file["data/1/meshes/rho"][0] = 7
    report = ops.convert(source, dest, resume=True)
    assert report.complete and report.rewritten == [1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        ({}, {"resume": True}, True),
        ({}, {"overwrite": True}, True),
        ({}, {"shard": "1/2", "resume": True}, True),
        ({"shard": "1/2"}, {"resume": True}, True),
        ({"shard": "1/2"}, {"shard": "1/2", "resume": True}, True),
        ({"shard": "1/2"}, {"shard": "2/2"}, False),
    ],
    ids=str,
)
def test_a_second_job_says_that_one_is_running(tmp_path, dest, first, second, is_refused):
    source, refusals = runs.write(tmp_path / "group.bp5", range(6)), []

    def start_second(done, total):
        if done == 1:
            try:
                ops.convert(source, dest, **second)
            except FileExistsError as error:
                refusals.append(str(error))

    assert ops.convert(source, dest, progress=start_second, **first).converted
    assert ["job is running" in text for text in refusals] == [True] * is_refused
    assert ops.convert(source, dest, resume=True).complete
    assert not list(dest.parent.glob(".*lock*"))


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_a_job_that_is_submitted_twice_finishes(tmp_path, dest, flag):
    source = runs.write(tmp_path / "group.h5", range(150))
    words = [*COMMAND, "convert", source, dest, flag]
    jobs = [subprocess.Popen(words, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    ends = [(job.communicate(timeout=120)[1], job.returncode) for job in jobs]
    assert any(status == 0 for _, status in ends)
    assert all(status == 0 or "job is running" in text for text, status in ends)
    assert call("verify", source, dest, "--require-complete").returncode == 0


@pytest.mark.parametrize("name", ["variable.bp5", "group.bp4"])
def test_a_new_run_with_a_restart_never_replaces_the_copy(tmp_path, dest, name):
    source, later = runs.write(tmp_path / name, range(3)), "2027-01-01 00:00:00 +0000"
    ops.convert(source, dest)
    runs.write(source, range(3), run=2, date=later)
    runs.write(source, range(4), run=3, date=later, append=True)
    with pytest.raises(FileExistsError, match="all that is left"):
        ops.convert(source, dest, resume=True)
    assert runs_in(ops.open(dest)) == {0: 1, 1: 1, 2: 1}
