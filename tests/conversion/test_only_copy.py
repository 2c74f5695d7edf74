"""A verified copy may be the only one: nothing that happens to the source costs an iteration."""

import os
import shutil

import h5py
import pytest
from support import call, fingerprint, runs
from support.damage import overwrite_values
from support.runs import runs_in
from support.server import serving

import openpmd_stream as ops

SHAPES = pytest.mark.parametrize("name", ["m_%T.h5", "one.bp5", "one.h5"])
LATER = "2026-02-01 00:00:00 +0000"


def delete(source, numbers):
    for path in (source.with_name(source.name.replace("%T", str(n))) for n in numbers):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@SHAPES
@pytest.mark.parametrize("junk", [bytes(4096), b"\x01"], ids=["zeros", "one byte"])
@pytest.mark.parametrize("kind", ["variable.bp5", "group.h5", "file_%T.bp5", "file_%T.h5"])
def test_damage_to_the_source_never_reaches_the_copy(tmp_path, kind, junk, name):
    source = runs.write(tmp_path / "run" / kind, range(5), cells=2000)
    is_restarted = kind != "group.h5"
    if is_restarted:  # a restart that is already in the copy excuses nothing
        runs.write(source, [2, 3, 4], run=2, cells=2000, append=True, date=LATER)
    copy = tmp_path / "copy" / name
    ops.convert(source, copy)
    before = fingerprint(copy.parent)
    overwrite_values(source.parent, runs.value(1 + is_restarted, 3), junk)
    with pytest.raises(FileExistsError, match="The source has changed") as caught:
        ops.convert(source, copy, resume=True)
    assert fingerprint(copy.parent) == before and "--overwrite" not in str(caught.value)


@SHAPES
@pytest.mark.parametrize("every", [1, 3])
def test_copied_files_may_be_deleted(tmp_path, name, every):
    source, copy = runs.write(tmp_path / "run" / "file_%T.bp5", range(8)), tmp_path / "c" / name
    ops.convert(source, copy, every=every)
    for gone, new in (range(2), [8]), (range(2, 9), range(9, 13)):
        delete(source, gone)
        runs.write(source, new, append=True)
        reports = [ops.convert(source, copy, every=every, resume=True)]
        reports += [ops.verify(source, copy, ended=True, allow_partial=every > 1)]
        for report in reports:
            assert report.only_in_copy == list(range(0, gone.stop, every))
            assert report.complete == (every == 1) and "Only the copy has" in str(report)
    assert runs_in(ops.open(copy)) == dict.fromkeys(range(0, 13, every), 1)
    assert ops.audit(copy).intact


@SHAPES
def test_a_restart_after_a_deletion_replaces_only_its_own(tmp_path, name):
    source, copy = runs.write(tmp_path / "run" / "file_%T.h5", range(6)), tmp_path / "c" / name
    ops.convert(source, copy)
    delete(source, [0, 1])
    runs.write(source, [4, 5, 6], run=2, append=True, date=LATER)
    assert ops.convert(source, copy, resume=True).rewritten == [4, 5]
    assert runs_in(ops.open(copy)) == {n: 1 + (n > 3) for n in range(7)}


@SHAPES
@pytest.mark.parametrize("numbers", [[0], [0, 5], [5, 50]], ids=str)
def test_a_new_run_is_not_taken_for_one_with_deleted_files(tmp_path, name, numbers):
    source = runs.write(tmp_path / "run" / "file_%T.h5", [0, 10, 20])
    copy = tmp_path / "c" / name
    ops.convert(source, copy)
    before = fingerprint(copy.parent)
    shutil.rmtree(source.parent)
    runs.write(source, numbers, date=LATER)  # it starts from the same values
    with pytest.raises(FileExistsError, match="all that is left"):
        ops.convert(source, copy, resume=True)
    assert fingerprint(copy.parent) == before


@SHAPES
def test_following_goes_on_while_copied_files_are_deleted(tmp_path, name):
    source, copy = tmp_path / "run" / "file_%T.h5", tmp_path / "c" / name
    runs.write(source, range(3), software="WarpX")
    steps = {3: (range(2), [3, 4]), 5: (range(2, 5), [5])}

    def progress(done, _):
        gone, new = steps.pop(done, ((), ()))
        delete(source, gone)
        if new:
            runs.write(source, new, append=True, software="WarpX")

    report = ops.convert(source, copy, follow=True, timeout=0.3, progress=progress)
    assert report.only_in_copy == list(range(5)) and not report.lost
    assert ops.audit(copy).unchanged == ops.open(copy).indices == list(range(6))


@pytest.mark.parametrize("name", ["one.bp5", "one.h5"])
@pytest.mark.parametrize("job", ["first", "resume", "follow"])
def test_what_an_interrupted_job_has_copied_can_be_found(tmp_path, name, job):
    source, copy = runs.write(tmp_path / "run" / "group.bp4", range(3)), tmp_path / "c" / name
    if job == "resume":
        ops.convert(source, copy)
    runs.write(source, [3, 4], append=True)

    def progress(done, _):
        assert copy.exists() == (job == "resume")
        if done and done == (2 if job == "resume" else 5):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        ops.convert(source, copy, resume=True, follow=job == "follow", progress=progress)
    path = caught.value.__notes__[0].rpartition(" ")[2] if job == "first" else copy
    assert runs_in(ops.open(path)) == dict.fromkeys(range(5), 1)
    assert job == "first" or ops.audit(copy).intact


@pytest.mark.parametrize("name", ["group.h5", "file_%T.h5", "variable.bp5"])
@pytest.mark.parametrize("was_a_copy", [False, True])
def test_overwrite_spares_a_source_behind_a_url(tmp_path, name, was_a_copy):
    path = tmp_path / "www" / name
    if was_a_copy:
        ops.convert(runs.write(tmp_path / name, range(3)), path)
    else:
        runs.write(path, range(3))
    before = fingerprint(path.parent)
    with serving(path.parent) as server:
        server.lists = True
        for url in f"local://{path}", f"file://{path}", f"{server.url}/{name}":
            with pytest.raises(FileExistsError, match="never written to"):
                ops.convert(url, path, overwrite=True)
            with pytest.raises(FileExistsError, match="never written to"):
                ops.verify(url, path, ended=True) if not was_a_copy else ops.verify(path, path)
        assert fingerprint(path.parent) == before
        for _ in range(2):
            assert ops.convert(url, tmp_path / "c" / "m_%T.bp4", overwrite=True).complete


@pytest.mark.parametrize("link", ["data", "data/1", "data/1/meshes", "data/1/meshes/rho"])
@pytest.mark.parametrize("name", ["m_%T.h5", "one.h5"])
def test_a_file_of_links_is_no_copy(tmp_path, name, link):
    source, copy = runs.write(tmp_path / "group.h5", [1]), tmp_path / "c" / name
    os.remove(ops.convert(source, copy).checksum_file)
    next(copy.parent.glob(".*.iterations")).unlink()
    with h5py.File(copy.with_name(name.replace("%T", "1")), "r+") as file:
        del file[link]
        file[link] = h5py.ExternalLink(str(source), "/" + link)
    done = call("verify", source, copy)
    assert done.returncode == 1 and "link" in done.stdout + done.stderr


def test_no_refusal_advises_overwriting(tmp_path):
    source, copy = runs.write(tmp_path / "group.h5", range(3)), tmp_path / "c" / "m_%T.h5"
    ops.convert(source, copy)
    other = runs.write(tmp_path / "other" / "group.h5", range(2))
    for origin, options in (source, {}), (other, {"resume": True}), (source, {"shard": "1/2"}):
        with pytest.raises(FileExistsError, match="another destination") as caught:
            ops.convert(origin, copy, **options)
        assert "overwrite" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("m_*.h5", "m_%06T.h5"),
        ("m_??????.bp5", "m_%06T.bp5"),
        ("m_{:06d}.bp4", "m_%06T.bp4"),
        ("m_*_%T.h5", "m__%T.h5"),
    ],
)
def test_a_wildcard_is_no_destination(tmp_path, typed, meant):
    source = runs.write(tmp_path / "group.h5", [0])
    with pytest.raises(ValueError, match="only %T") as caught:
        ops.convert(source, tmp_path / "c" / typed)
    assert f"/c/{meant}" in str(caught.value) and not (tmp_path / "c").exists()


def test_a_deletion_does_not_shift_the_shards(tmp_path):
    source, copy = runs.write(tmp_path / "file_%T.h5", range(8)), tmp_path / "c" / "m_%T.h5"
    ops.convert(source, copy, shard="1/2")
    delete(source, [0])
    assert ops.convert(source, copy, shard="2/2").converted == [1, 3, 5, 7]


@SHAPES
def test_a_new_run_between_the_old_files_is_no_restart(tmp_path, name):
    source, copy = runs.write(tmp_path / "run" / "file_%T.h5", range(5)), tmp_path / "c" / name
    ops.convert(source, copy)
    runs.write(source, [0, 2, 4], run=2, date=LATER)
    delete(source, [0])
    with pytest.raises(FileExistsError, match="all that is left"):
        ops.convert(source, copy, resume=True)
    assert runs_in(ops.open(copy)) == dict.fromkeys(range(5), 1)
