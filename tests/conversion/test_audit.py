"""A copy's checksum file, and checking the copy against it."""

import json
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from support import COMMAND, call, fingerprint, runs
from support.damage import overwrite_values
from support.server import serving

import openpmd_stream as ops
from openpmd_stream.conversion.sinks import file_set

SHAPES = pytest.mark.parametrize("name", ["m_%03T.bp5", "m_%T.h5", "one.bp5", "one.h5"])


@pytest.fixture
def source(tmp_path):
    return runs.write(tmp_path / "run" / "variable.bp5", range(5), cells=600)


def assert_covered(folder):
    """`sha256sum` accepts the one checksum file, which lists every file of the copy."""
    (sums,) = folder.glob("*.sha256")
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", sums], cwd=folder, check=True)
    listed = {line.split("  ", 1)[1] for line in sums.read_text().splitlines()}
    files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert listed == {name for name in files if name[0] != "."} - {sums.name, "paraview.pmd"}


def audit_error(copy, **options):
    with pytest.raises(ops.VerificationError) as caught:
        ops.audit(copy, **options)
    return caught.value.report


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("options", [{}, {"verify": False}, {"compress": True}], ids=str)
def test_the_checksums_are_right_after_each_kind_of_job(tmp_path, source, name, options):
    copy = tmp_path / "copy" / name
    report = ops.convert(source, copy, **options)
    assert_covered(copy.parent)
    runs.write(source, [3, 4, 5], run=2, cells=600, append=True)
    ops.convert(source, copy, resume=True, **options)
    assert_covered(copy.parent)
    runs.write(source, [6], run=2, cells=600, append=True)
    ops.convert(source, copy, resume=True, follow=True, timeout=0, **options)
    assert_covered(copy.parent)
    for spelling in copy, copy.parent, tmp_path, report.checksum_file:
        assert ops.audit(spelling).unchanged == list(range(7))
    ops.convert(source, copy, overwrite=True, every=4)
    assert_covered(copy.parent)
    assert ops.audit(copy).unchanged == [0, 4]


@pytest.mark.slow
def test_shards_that_end_together_share_one_checksum_file(tmp_path):
    source = runs.write(tmp_path / "group.h5", range(60))
    copy = tmp_path / "copy" / "m_%T.h5"
    words = [*COMMAND, "convert", source, copy, "--workers", "2", "--shard"]
    jobs = [subprocess.Popen([*words, f"{k}/4"], stdout=subprocess.DEVNULL) for k in range(4)]
    assert [job.wait(100) for job in jobs] == [0] * 4
    assert_covered(copy.parent)
    assert len(ops.audit(copy, workers=2).unchanged) == 60


def test_the_checksum_file_keeps_up_with_a_long_job(tmp_path, source, monkeypatch):
    monkeypatch.setattr(file_set, "_SECONDS_BETWEEN_MERGES", 0)
    monkeypatch.setattr(file_set, "_PAUSE_TO_MERGE", 0)
    copy, seen = tmp_path / "copy" / "m_%T.h5", []
    ops.convert(source, copy, progress=lambda done, _: done and seen.append(ops.audit(copy)))
    assert [len(one.unchanged) for one in seen] == [1, 2, 3, 4, 5]


@SHAPES
def test_audit_names_the_iteration_that_has_changed(tmp_path, source, name):
    copy = tmp_path / "copy" / name
    ops.convert(source, copy)
    shutil.rmtree(source)
    overwrite_values(copy.parent, runs.value(1, 3), bytes(4096))
    before, calls = fingerprint(copy.parent), []
    report = audit_error(copy, progress=lambda *call: calls.append(call))
    assert (report.changed, report.unchanged) == ([3], [0, 1, 2, 4])
    assert calls[-1][0] == calls[-1][1] and fingerprint(copy.parent) == before


def test_audit_names_what_is_missing_and_extra(tmp_path, source):
    copy = tmp_path / "copy" / "m_%T.bp5"
    ops.convert(source, copy)
    copy.with_name("m_1.bp5").rename(copy.with_name("m_9.bp5"))
    (copy.with_name("m_2.bp5") / "mmd.0").unlink()
    done = call("audit", copy.parent)
    assert done.returncode == 1
    for line in "Changed: iteration 2.", "Missing: iteration 1.", "Extra: iteration 9.":
        assert line in done.stdout
    assert json.loads(call("audit", copy, "--json").stdout)["unchanged"] == [0, 3, 4]


@SHAPES
def test_audit_reads_archives_and_urls(tmp_path, source, name):
    copy = tmp_path / "www" / "copy" / name
    ops.convert(source, copy)
    for changed in [], [3]:
        with tarfile.open(tmp_path / "www" / f"{len(changed)}.tar", "w") as archive:
            archive.add(copy.parent, "project/copy")
        with serving(tmp_path / "www") as server:
            server.lists = False
            tar = f"{len(changed)}.tar"
            for path in tmp_path / "www" / tar, f"{server.url}/{tar}", f"{server.url}/copy/{name}":
                assert (audit_error(path) if changed else ops.audit(path)).changed == changed
        overwrite_values(copy.parent, runs.value(1, 3), b"\xff" * 8)


@SHAPES
def test_verify_says_which_side_has_changed_and_resume_mends_the_copy(tmp_path, source, name):
    copy = tmp_path / "copy" / name
    ops.convert(source, copy)
    overwrite_values(copy.parent, runs.value(1, 2), np.float64(7).tobytes())
    with pytest.raises(ops.VerificationError, match=r"is 7\.0 .* 1002\.0 .* The copy has changed"):
        ops.verify(source, copy)
    assert ops.convert(source, copy, resume=True).rewritten == [2]
    assert_covered(copy.parent)
    overwrite_values(source, runs.value(1, 2), bytes(512))
    with pytest.raises(ops.VerificationError, match="The source has changed"):
        ops.verify(source, copy)


@SHAPES
def test_rot_never_gets_a_new_hash(tmp_path, name):
    source = runs.write(tmp_path / "run" / "file_%T.h5", range(4), cells=600)
    copy = tmp_path / "copy" / name
    ops.convert(source, copy)
    source.with_name("file_1.h5").unlink()
    overwrite_values(copy.parent, runs.value(1, 1), b"\xff" * 8)
    runs.write(source, [4], cells=600, append=True)
    assert call("convert", source, copy, "--resume").returncode == 1
    assert audit_error(copy).changed == [1]
    with pytest.raises(ops.VerificationError, match="fails its checksum"):
        ops.verify(source, copy, ended=True)


@SHAPES
@pytest.mark.parametrize("every", [1, 2])
def test_resume_adds_the_checksums_only_after_comparing(tmp_path, source, name, every):
    copy = tmp_path / "copy" / name
    ops.convert(source, copy, every=every)

    def forget():
        for file in *copy.parent.glob("*.sha256"), *copy.parent.glob(".*.iterations"):
            file.unlink()

    forget()
    with pytest.raises(FileNotFoundError, match="--resume"):
        ops.audit(copy)
    assert not ops.convert(source, copy, every=every, resume=True).converted
    assert_covered(copy.parent)
    forget()
    overwrite_values(copy.parent, runs.value(1, 2), b"\xff" * 8)
    with pytest.raises(FileExistsError, match="no checksum that could tell"):
        ops.convert(source, copy, every=every, resume=True)
    assert not list(copy.parent.glob("*.sha256"))


def test_a_checksum_file_reads_as_windows_saves_it_and_stays_in_its_folder(tmp_path, source):
    copy = tmp_path / "copy" / "m_%T.h5"
    sums = tmp_path / ops.convert(source, copy).checksum_file
    lines = [line[:64].upper() + " *" + line[66:] for line in sums.read_text().splitlines()]
    sums.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert ops.audit(copy).intact
    sums.write_text(f"{'0' * 64}  ../run/variable.bp5/md.0\n")
    with pytest.raises(ops.DamagedError, match="Line 1 of"):
        ops.audit(copy)


def test_what_nothing_can_check_is_not_called_verified(tmp_path):
    source, copy = runs.write(tmp_path / "file_%T.h5", range(3)), tmp_path / "copy" / "m_%T.h5"
    (tmp_path / ops.convert(source, copy).checksum_file).unlink()
    (tmp_path / "file_0.h5").unlink()
    report = ops.verify(source, copy, ended=True)
    assert report.unchecked == [0] and "every byte of the copy" not in str(report)
    copy.with_name("m_0.h5").write_text("junk")
    with pytest.raises(ops.VerificationError, match="0 differs: it cannot be read"):
        ops.verify(source, copy, ended=True)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_rot_outside_the_iterations_is_mended_or_keeps_failing(tmp_path, is_deleted):
    source = runs.write(tmp_path / "run" / "file_%T.h5", range(3), author="Curie")
    copy = tmp_path / "copy" / "one.bp5"
    ops.convert(source, copy)
    file = copy / "md.0"
    file.write_bytes(file.read_bytes().replace(b"Curie", b"Curio"))
    if is_deleted:
        source.with_name("file_0.h5").unlink()
    assert call("convert", source, copy, "--resume").returncode == is_deleted
    assert call("audit", copy).returncode == is_deleted
    assert is_deleted or ops.open(copy).attrs["author"] == "Curie"


@SHAPES
def test_resume_mends_a_thinned_copy_too(tmp_path, source, name):
    copy = tmp_path / "copy" / name
    ops.convert(source, copy, every=2)
    overwrite_values(copy.parent, runs.value(1, 2), bytes(8))
    assert ops.convert(source, copy, every=2, resume=True).rewritten == [2]
    assert ops.audit(copy).intact


def test_resume_keeps_the_checksums_of_files_that_were_moved_away(tmp_path):
    source, copy = runs.write(tmp_path / "file_%T.h5", range(3)), tmp_path / "copy" / "m_%T.h5"
    ops.convert(source, copy)
    (tmp_path / "file_0.h5").unlink()
    for file in copy.parent.glob("m_*"):
        file.rename(tmp_path / file.name)
    report = ops.convert(source, copy, resume=True)
    assert report.missing == audit_error(copy).missing == [0] and not report.complete
    (tmp_path / "m_0.h5").rename(copy.with_name("m_0.h5"))
    assert ops.audit(copy).unchanged == [0, 1, 2]


@pytest.mark.parametrize("name", ["typo.bp5", "typo_%T.h5"])
def test_a_copy_that_is_not_there_is_not_said_to_lack_checksums(tmp_path, name):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        ops.audit(tmp_path / name)
