"""A source that is itself a copy is held to its own checksums."""

import os
import re
import shutil
import tarfile

import h5py
import numpy as np
import openpmd_api as io
import pytest
from support import call, fingerprint, runs
from support.damage import overwrite_values
from support.server import Handler, serving

import openpmd_stream as ops
from openpmd_stream.conversion import audit

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
SHAPES = pytest.mark.parametrize("name", ["m_%03T.bp5", "m_%T.h5", "one.bp5", "one.h5"])
WRONG = np.float64(7).tobytes()


def archived(tmp_path, name, numbers=range(5), folder="archive", **options):
    source = runs.write(tmp_path / f"run-{folder}" / "variable.bp5", numbers, cells=600, **options)
    ops.convert(source, tmp_path / folder / name)
    return tmp_path / folder / name


def spoil(archive, number):
    overwrite_values(archive.parent, runs.value(1, number), WRONG)


def failing(report):
    found = (one for one in report.problems if one.kind == "unreadable")
    return [n for one in found if ".sha256" in one.message for n in one.iterations]


def refusal(source, copy, **options):
    with pytest.raises(ops.VerificationError) as caught:
        ops.verify(source, copy, ended=True, **options)
    return caught.value.report


@SHAPES
def test_a_sound_archive_is_fully_copied_and_left_alone(tmp_path, name):
    archive, copy = archived(tmp_path, name), tmp_path / "copy" / "c.bp5"
    before, calls = fingerprint(archive.parent), []
    report = ops.convert(archive.parent, copy, progress=lambda *one: calls.append(one))
    assert report.complete and not report.notes and {total for _, total in calls} == {5}
    assert ops.verify(archive.parent, copy, ended=True).complete
    assert fingerprint(archive.parent) == before


@SHAPES
@pytest.mark.parametrize("copy_name", ["c_%T.bp5", "c.h5"])
def test_damage_is_named_marked_and_mended_from_a_backup(tmp_path, name, copy_name):
    archive, copy = archived(tmp_path, name), tmp_path / "copy" / copy_name
    shutil.copytree(archive.parent, tmp_path / "backup")
    spoil(archive, 2)
    report = ops.convert(archive, copy)
    assert report.converted == [0, 1, 2, 3, 4] and report.lost and not report.complete
    assert failing(report) == failing(refusal(archive.parent, copy)) == [2]
    assert not ops.convert(archive, copy, resume=True).converted
    # The copy has checksums of its own now, and still does not pass for sound.
    assert ops.audit(copy).marked == [2] and "damaged in iteration 2" in str(ops.audit(copy))
    third = ops.convert(copy, tmp_path / "third" / "t.bp5")
    assert third.unfinished == [2] and third.lost
    shutil.copytree(tmp_path / "backup", archive.parent, dirs_exist_ok=True)
    report = ops.convert(archive, copy, resume=True)
    assert report.rewritten == [2] and report.complete and not ops.audit(copy).marked
    assert runs.runs_in(ops.open(copy, strict=True)) == dict.fromkeys(range(5), 1)


@SHAPES
def test_damage_never_replaces_what_was_copied_before_it(tmp_path, name):
    archive, copy = archived(tmp_path, name), tmp_path / "copy" / "c_%T.h5"
    ops.convert(archive, copy)
    spoil(archive, 4)
    report = ops.convert(archive, copy, resume=True)
    assert not report.converted and failing(report) == failing(refusal(archive, copy)) == [4]
    assert runs.runs_in(ops.open(copy, strict=True)) == dict.fromkeys(range(5), 1)


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize(
    "words", [["--workers", "2"], ["--shard", "1/2"], ["--follow", "--timeout", "0"]], ids=str
)
def test_each_kind_of_job_exits_with_3(tmp_path, name, words):
    archive, copy = archived(tmp_path, name), tmp_path / "copy" / "c_%T.h5"
    spoil(archive, 2)
    done = call("convert", archive, copy, *words)
    assert done.returncode == 3 and "iteration 2: the source does not agree" in done.stdout
    assert ops.convert(copy, tmp_path / "third.h5").unfinished == [2]


@SHAPES
def test_a_selection_reads_and_judges_only_its_own_iterations(tmp_path, name, monkeypatch):
    archive = archived(tmp_path, name)
    spoil(archive, 1)
    assert failing(ops.convert(archive, tmp_path / "a.h5", start=1, every=2)) == [1]
    monkeypatch.setattr(audit, "hashes_of", lambda *_, **__: pytest.fail("it reads the whole file"))
    assert not ops.convert(archive, tmp_path / "b.h5", every=2).problems


@pytest.mark.parametrize("every", [1, 2])
def test_without_its_iteration_list_all_of_a_changed_file_is_in_doubt(tmp_path, every):
    archive = archived(tmp_path, "one.h5")
    (listing,) = archive.parent.glob(".*.iterations")
    listing.unlink()
    assert not ops.convert(archive, tmp_path / "a.h5", every=every).problems
    spoil(archive, 1)
    assert failing(ops.convert(archive, tmp_path / "b.h5", every=every)) == [*range(0, 5, every)]


def test_an_outdated_iteration_list_does_not_outweigh_the_checksum(tmp_path):
    archive, other = archived(tmp_path, "one.h5"), archived(tmp_path, "one.h5", folder="b", run=2)
    for file in other.parent.glob("one.*"):
        shutil.copy(file, archive.parent)
    assert not ops.convert(archive, tmp_path / "a.h5", every=2).problems


def test_damage_outside_the_iterations_strikes_all(tmp_path):
    archive = archived(tmp_path, "one.bp5", author="Curie")
    file = archive / "md.0"
    file.write_bytes(file.read_bytes().replace(b"Curie", b"Curio"))
    assert failing(ops.convert(archive, tmp_path / "a.h5")) == [0, 1, 2, 3, 4]
    assert failing(ops.convert(archive, tmp_path / "b.h5", every=4)) == [0, 4]


def test_a_change_that_no_iteration_shows_still_keeps_the_source(tmp_path):
    archive, copy = archived(tmp_path, "one.h5"), tmp_path / "copy" / "a.h5"
    archive.write_bytes(archive.read_bytes() + bytes(8))
    report = ops.convert(archive, copy)
    assert report.lost and "no value that is copied seems changed" in str(refusal(archive, copy))
    assert runs.runs_in(ops.open(copy, strict=True)) == dict.fromkeys(range(5), 1)


@pytest.mark.parametrize("stop", [None, 1])
def test_a_block_that_has_moved_among_unwritten_cells(tmp_path, stop):
    series = io.Series(str(tmp_path / "run.bp4"), io.Access.create)
    for number in range(2):
        rho = series.write_iterations()[number].meshes["rho"][io.Record_Component.SCALAR]
        rho.reset_dataset(io.Dataset(np.dtype("f8"), [5000]))
        rho.store_chunk(np.ones(100), [1234 + number], [100])
    series.close()
    archive = tmp_path / "archive" / "one.bp5"
    ops.convert(tmp_path / "run.bp4", archive)
    offsets = (np.uint64(offset).tobytes() for offset in (1234, 1234 ^ 2048))
    (archive / "md.0").write_bytes((archive / "md.0").read_bytes().replace(*offsets))
    assert failing(ops.convert(archive, tmp_path / "c.bp5", stop=stop)) == [0]


def test_an_attribute_whose_type_has_changed(tmp_path):
    archive = archived(tmp_path, "one.h5")
    with h5py.File(archive, "r+") as file:
        file["data/2"].attrs["dt"] = np.float64(1).view("i8")
    assert failing(ops.convert(archive, tmp_path / "c.bp5", every=2)) == [2]


@SHAPES
@pytest.mark.parametrize("copy_name", ["c_%T.bp5", "c.h5"])
def test_a_thinned_copy_keeps_its_mark_until_the_source_is_restored(tmp_path, name, copy_name):
    archive, copy = archived(tmp_path, name, range(7)), tmp_path / "copy" / copy_name
    shutil.copytree(archive.parent, tmp_path / "backup")
    times = runs.times_of(archive.parent)
    spoil(archive, 2)
    for path, status in times.items():  # rot leaves them as they were
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    ops.convert(archive, copy, every=2)
    for options in {}, {"verify": False}, {"dry_run": True}:
        report = ops.convert(archive, copy, every=2, resume=True, **options)
        assert failing(report) == [2] and not report.converted
    shutil.copytree(tmp_path / "backup", archive.parent, dirs_exist_ok=True)
    assert ops.convert(archive, copy, every=2, resume=True).rewritten == [2]
    assert runs.runs_in(ops.open(copy, strict=True)) == dict.fromkeys([0, 2, 4, 6], 1)


def test_a_marked_iteration_that_has_more_than_the_restored_source_is_kept(tmp_path):
    archive, copy = archived(tmp_path, "m_%T.h5"), tmp_path / "copy" / "c_%T.h5"
    file = archive.with_name("m_2.h5")
    sound = file.read_bytes()
    with h5py.File(file, "r+") as opened:
        opened["data/2"].attrs["stray"] = 1.0
    ops.convert(archive, copy)
    file.write_bytes(sound)
    with pytest.raises(FileExistsError, match="If that is sound now, choose another"):
        ops.convert(archive, copy, resume=True)


def test_what_one_file_takes_over_from_its_earlier_version_stays_unmarked(tmp_path):
    archive, copy = archived(tmp_path, "file_%T.h5"), tmp_path / "copy" / "c.h5"
    ops.convert(archive, copy)
    spoil(archive, 2)
    runs.write(archive, [5], append=True)
    assert ops.convert(archive, copy, resume=True).converted == [5]
    assert runs.runs_in(ops.open(copy, strict=True)) == dict.fromkeys(range(6), 1)


@pytest.mark.parametrize("name", ["m_%T.h5", "one.h5"])
def test_a_bad_sector_costs_only_its_iteration(tmp_path, monkeypatch, name):
    source = runs.write(tmp_path / "run.bp4", range(5), cells=1_000_000)
    archive, copy = tmp_path / "archive" / name, tmp_path / "copy" / "c_%T.h5"
    ops.convert(source, archive)
    file = archive.with_name(name.replace("%T", "3"))
    bad = file.read_bytes().index(np.full(8, runs.value(1, 3)).tobytes()) + 2_700_000
    answer = Handler.send_file

    def send_file(self, path, fault):
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        return (
            self.send(403) if path == file and first <= bad <= last else answer(self, path, fault)
        )

    with serving(tmp_path) as server:
        server.lists, url = True, f"{server.url}/archive/{name}"
        monkeypatch.setattr(Handler, "send_file", send_file)
        with pytest.raises(ops.AccessError, match="kept iteration 3 from"):
            ops.convert(url, copy)
        assert runs.runs_in(ops.open(copy, strict=True)) == dict.fromkeys([0, 1, 2, 4], 1)
        monkeypatch.setattr(Handler, "send_file", answer)
        assert ops.convert(url, copy, resume=True).complete


def test_a_checksum_file_that_has_lost_lines(tmp_path):
    archive = archived(tmp_path, "m_%T.h5")
    (sums,) = archive.parent.glob("*.sha256")
    sums.write_text("".join(sums.read_text().splitlines(True)[:3]))
    assert failing(ops.convert(archive, tmp_path / "c.h5")) == [3, 4]


@pytest.mark.parametrize("copy_name", ["c_%T.h5", "c.h5", "c.bp5"])
def test_files_that_arrive_while_a_folder_is_followed(tmp_path, copy_name):
    archive = archived(tmp_path, "m_%T.h5")
    spoil(archive, 4)
    late = [archive.with_name(f"m_{n}.h5").rename(tmp_path / f"m_{n}.h5") for n in (3, 4)]
    copy = tmp_path / "copy" / copy_name

    def bring_the_rest(*_):
        while late and any(copy.parent.glob(".*.state")):  # which is saved after the audit
            shutil.move(late.pop(0), archive.parent)

    report = ops.convert(archive, copy, follow=True, timeout=1, progress=bring_the_rest)
    assert report.converted == [0, 1, 2, 3, 4] and failing(report) == [4] and report.lost
    assert ops.audit(copy).marked == ops.convert(copy, tmp_path / "third.h5").unfinished == [4]


def test_a_read_that_fails_once_is_not_taken_for_damage(tmp_path, monkeypatch):
    source = runs.write(tmp_path / "run.bp4", range(2), cells=1_000_000)
    ops.convert(source, tmp_path / "archive" / "one.h5")
    answer, failures = Handler.send_file, [403]

    def send_file(self, path, fault):
        is_due = failures and self.headers["Range"].startswith(f"bytes={3 << 20}-")
        return self.send(failures.pop()) if is_due else answer(self, path, fault)

    monkeypatch.setattr(Handler, "send_file", send_file)
    with serving(tmp_path) as server:
        url, copy = f"{server.url}/archive/one.h5", tmp_path / "copy" / "c.h5"
        with pytest.raises(ops.AccessError, match="403 Forbidden"):
            ops.convert(url, copy)
        assert ops.convert(url, copy).complete


def test_files_may_be_deleted_once_a_thinned_copy_has_passed_them(tmp_path):
    archive, copy = archived(tmp_path, "m_%T.h5"), tmp_path / "copy" / "c_%T.h5"
    ops.convert(archive, copy, every=2)
    for number in range(4):
        archive.with_name(f"m_{number}.h5").unlink()
    assert not ops.convert(archive, copy, every=2, resume=True).problems


def test_a_file_that_is_gone_is_lost_unless_the_copy_has_it(tmp_path):
    archive, copy = archived(tmp_path, "m_%T.h5"), tmp_path / "copy" / "c_%T.h5"
    ops.convert(archive, copy)
    archive.with_name("m_1.h5").unlink()
    assert ops.verify(archive, copy, ended=True).only_in_copy == [1]
    assert failing(ops.convert(archive, tmp_path / "a.h5")) == [1]
    assert failing(refusal(archive, tmp_path / "a.h5")) == [1]
    assert failing(ops.convert(archive, tmp_path / "b.h5", stop=3)) == [1]
    assert not ops.convert(archive, tmp_path / "c.h5", start=2).problems


def test_deleting_the_damaged_file_does_not_hide_its_values_in_the_copy(tmp_path):
    archive, copy = archived(tmp_path, "m_%T.h5"), tmp_path / "copy" / "c_%T.h5"
    spoil(archive, 1)
    ops.convert(archive, copy)
    archive.with_name("m_1.h5").unlink()
    assert "damaged in iteration 1, so values" in str(ops.verify(archive, copy, ended=True))


def test_an_emptied_last_file_is_not_taken_for_a_kill(tmp_path):
    archive, copy = archived(tmp_path, "m_%T.h5"), tmp_path / "copy" / "c.h5"
    archive.with_name("m_4.h5").write_bytes(b"")
    ops.convert(archive, copy)
    assert failing(refusal(archive, copy)) == [4]


def test_files_that_a_run_has_added_need_no_checksums(tmp_path):
    archive = archived(tmp_path, "file_%T.h5")
    runs.write(archive, [5], append=True)
    assert ops.convert(archive, tmp_path / "copy" / "a.h5").complete


def test_one_file_of_a_pattern_and_a_link(tmp_path):
    archive, whole = archived(tmp_path, "run2_%03T.h5"), archived(tmp_path, "one.h5", folder="b")
    for one in archive, whole:
        spoil(one, 3)
    (tmp_path / "link.h5").symlink_to(whole)
    assert ops.convert(archive.with_name("run2_002.h5"), tmp_path / "a.h5").complete
    assert failing(ops.convert(archive.with_name("run2_003.h5"), tmp_path / "b.h5")) == [3]
    assert failing(ops.convert(tmp_path / "link.h5", tmp_path / "c.h5")) == [3]


def test_each_part_of_a_join_has_its_own_checksums(tmp_path):
    parts = [archived(tmp_path, "one.h5"), archived(tmp_path, "m_%T.h5", range(3, 8), "later")]
    for part, number in (parts[0], 1), (parts[0], 4), (parts[1], 6):
        spoil(part, number)
    copy = tmp_path / "copy" / "c_%T.h5"
    assert failing(ops.convert(parts, copy)) == failing(refusal(parts, copy)) == [1, 6]


@SHAPES
def test_an_archive_in_a_tar_or_on_a_server_that_hides_dot_files(tmp_path, name):
    archive = archived(tmp_path, name)
    spoil(archive, 2)
    with tarfile.open(tmp_path / "all.tar", "w") as tar:
        tar.add(archive.parent, "archive")
    in_tar = tmp_path / "all.tar" / "archive" / name
    assert failing(ops.convert(in_tar, tmp_path / "a" / "c.h5")) == [2]
    with serving(tmp_path) as server:
        server.lists, url = True, f"{server.url}/archive/{name}"
        assert failing(ops.convert(url, tmp_path / "b" / "c.h5")) == [2]
        server.fault = lambda path: 403 if path.name.startswith(".") else None
        assert 2 in failing(ops.convert(url, tmp_path / "c" / "c.h5"))
        with pytest.raises(ops.VerificationError):
            ops.audit(url)


def test_a_url_that_is_signed_for_one_file(tmp_path):
    archived(tmp_path, "one1.h5")
    with serving(tmp_path) as server:
        server.fault = lambda path: None if path.name == "one1.h5" else 403
        assert ops.convert(f"{server.url}/archive/one1.h5", tmp_path / "a" / "c.h5").complete


@SHAPES
def test_a_broken_checksum_file_keeps_the_source_until_it_is_moved_away(tmp_path, name):
    archive, copy = archived(tmp_path, name), tmp_path / "copy" / "c.h5"
    (sums,) = archive.parent.glob("*.sha256")
    sums.write_bytes(bytes(sums.stat().st_size))
    assert failing(ops.convert(archive, copy)) == failing(refusal(archive, copy)) == [*range(5)]
    assert ops.convert(copy, tmp_path / "third.h5").lost
    sums.unlink()
    assert ops.convert(archive, copy, resume=True).complete


def test_a_change_on_purpose_is_taken_once_the_checksum_file_is_gone(tmp_path):
    archive, copy = archived(tmp_path, "one.h5"), tmp_path / "copy" / "c.bp5"
    spoil(archive, 2)
    assert ops.convert(archive, copy).lost
    archive.with_name("one.h5.sha256").unlink()
    assert ops.convert(archive, copy, resume=True).complete
    assert 7 in ops.open(copy, strict=True)[2]["meshes/rho"][...]


def test_verify_finds_what_an_unverified_copy_has_taken_along(tmp_path):
    archive, copy = archived(tmp_path, "one.h5"), tmp_path / "copy" / "c.bp5"
    spoil(archive, 2)
    assert not ops.convert(archive, copy, verify=False).complete
    assert failing(refusal(archive, copy)) == [2]


def test_a_checksum_file_of_another_form_is_only_mentioned(tmp_path):
    source = runs.write(tmp_path / "run" / "group.h5", range(2))
    source.with_name("group.h5.sha256").write_text("0" * 64 + "\n")
    report = ops.convert(source, tmp_path / "c.h5")
    assert report.complete and "is not audited. Line 1 of" in str(report)
