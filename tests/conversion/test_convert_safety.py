"""What the converter refuses, and what it leaves after a failure."""

import os
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
from support import COMMAND, call, fingerprint, layouts, monitor, run
from support.compare import read_with_api
from support.damage import files_up_to

import openpmd_stream as ops


def members(dest):
    return sorted(dest.parent.glob("m_*"))


def leftovers(dest):
    return list(dest.parent.glob(".*.tmp-*"))


def test_an_existing_destination_is_refused_and_untouched(source, dest):
    ops.convert(source, dest)
    before = fingerprint(dest.parent)
    for pattern in dest, dest.with_name("m_%T.bp5"):
        with pytest.raises(FileExistsError, match="--resume"):
            ops.convert(source, pattern)
    assert fingerprint(dest.parent) == before


def test_the_copy_may_share_the_folder_of_the_source(source):
    (source.parent / "paraview.pmd").write_text("monitor.bp5\n")
    report = ops.convert(source, source.with_name("monitor_%06T.bp5"))
    assert report.complete and report.other_series == []
    assert (source.parent / "paraview.pmd").read_text() == "monitor.bp5\n"


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}], ids=str)
def test_the_source_is_never_a_destination(tmp_path, source, options):
    files = monitor.write(tmp_path / "files" / "m_%06T.h5")
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "folder").symlink_to(files.parent)
    (tmp_path / "soft_1.bp5").symlink_to(source)
    os.link(files.with_name("m_000001.h5"), tmp_path / "hard_1.h5")
    before = fingerprint(tmp_path)
    for origin, target in [
        (source, source / "m_%T.bp5"),
        (source, tmp_path / "link" / "deeper" / "m_%T.bp5"),
        (source, tmp_path / "soft_%T.bp5"),
        (files, files),
        (files, tmp_path / "folder" / "m_%T.h5"),
        (files, tmp_path / "hard_%T.h5"),
        (files.with_name("m_000939.h5"), files),
    ]:
        with pytest.raises(ops.Error, match="links to the source"):
            ops.convert(origin, target, **options)
    assert fingerprint(tmp_path) == before


def test_a_destination_without_a_pattern_gets_a_command_to_copy(source, tmp_path):
    done = call("convert", source, "out/m_%d.h5", "--every", 2, cwd=tmp_path)
    assert done.returncode == 1
    assert f"openpmd-stream convert {source} out/m_%06T.h5 --every 2" in done.stderr


def test_overwrite_leaves_nothing_of_the_old_copy(source, dest):
    ops.convert(source, dest.with_name("m_%T.bp5"))
    ops.convert(source, dest, every=5, overwrite=True)
    assert [path.name for path in members(dest)] == ["m_000001.bp5", "m_004691.bp5"]
    assert (dest.parent / "paraview.pmd").read_text() == "m_%06T.bp5\n"
    assert not leftovers(dest)


def test_resume_starts_fills_gaps_and_picks_up_new_iterations(source, dest):
    assert ops.convert(source, dest, resume=True).complete
    shutil.rmtree(members(dest)[1])
    os.truncate(members(dest)[1] / "md.idx", 0)
    monitor.write(source, steps=2, first=6)
    report = ops.convert(source, dest, resume=True)
    assert report.converted == [monitor.index_of(step) for step in (1, 2, 6, 7)] and report.complete
    assert [monitor.check(iteration) for iteration in ops.open(dest)] == list(range(8))
    assert ops.verify(source, dest).complete


@pytest.mark.parametrize(
    "options", [{"every": 2}, {"compress": True}, {"exclude": "*/qm"}], ids=str
)
def test_resume_refuses_other_options(source, dest, options):
    ops.convert(source, dest)
    with pytest.raises(ops.Error, match="was made with"):
        ops.convert(source, dest, resume=True, **options)


def test_resume_refuses_another_source(tmp_path, source, dest):
    ops.convert(source, dest)
    with pytest.raises(ops.Error, match="another source"):
        ops.convert(monitor.write(tmp_path / "other.bp5"), dest, resume=True)
    monitor.write(source, particles=21)
    with pytest.raises(ops.Error, match="differs from the source"):
        ops.convert(source, dest, resume=True)


def test_resume_follows_a_restart(tmp_path, dest):
    written = layouts.write(tmp_path / "s.bp5")
    ops.convert(tmp_path / "s.bp5", dest)
    written |= layouts.write(tmp_path / "s.bp5", indices=(30, 40), append=5)
    assert ops.convert(tmp_path / "s.bp5", dest, resume=True).converted == [30, 40]
    for iteration in ops.open(dest):
        layouts.check(iteration, written[iteration.index])


def test_only_compared_files_make_a_copy_complete(source, dest):
    assert not ops.convert(source, dest, verify=False).complete
    assert not ops.convert(source, dest, verify=False, resume=True).complete
    data = members(dest)[2] / "data.0"
    data.write_bytes(bytes(data.stat().st_size))
    os.remove(members(dest)[3] / "data.0")
    report = ops.convert(source, dest, resume=True)
    assert report.complete and sorted(report.converted) == [1877, 2815]
    assert ops.verify(source, dest).complete


def test_without_locks_a_job_whose_destination_was_taken_over_stops(tmp_path, source, dest):
    other = monitor.write(tmp_path / "other.bp5", steps=2, particles=3)

    def take_over(done, total):
        if done == 2:
            next(dest.parent.glob(".*.lock")).unlink()  # as if the file system had none
            ops.convert(other, dest, overwrite=True)

    with pytest.raises(ops.Error, match="taken over"):
        ops.convert(source, dest, progress=take_over)
    assert ops.verify(other, dest).complete


def test_overwrite_spares_files_that_the_source_links_to(tmp_path):
    monitor.write(tmp_path / "d_%T.h5", steps=1)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.attrs["openPMD"] = "1.1.0"
        file["data/1"] = h5py.ExternalLink("d_1.h5", "/data/1")
    with pytest.raises(ops.Error, match="links to the source"):
        ops.convert(tmp_path / "all.h5", tmp_path / "d_%06T.h5", overwrite=True)
    assert monitor.check(ops.open(tmp_path / "d_%T.h5")[1]) == 0


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_verify_names_changed_bytes_attributes_and_missing_iterations(source, dest, suffix):
    dest = dest.with_suffix(f".{suffix}")
    ops.convert(source, dest)
    assert call("verify", source, dest).returncode == 0
    for position, name, value in (1, "data.0", 10 + 5 / 1024), (2, "md.0", 2 + 1 / 128):
        file = members(dest)[position] / ("" if suffix == "h5" else name)
        file.write_bytes(file.read_bytes().replace(np.float64(value).tobytes(), bytes(8)))
    os.rename(members(dest)[3], dest.with_name("gone"))
    done = call("verify", source, dest)
    assert done.returncode == 1 and "fully copied" not in done.stdout
    for said in (
        "939 differs: particles/beam/position/x is 0.0 at [5]",
        "1877 differs: attribute mean_y",
        "iteration 2815",
    ):
        assert said in done.stdout
    with pytest.raises(ops.VerificationError) as caught:
        ops.verify(source, dest)
    assert caught.value.report.missing == [2815]


@pytest.fixture(scope="module")
def long_source(tmp_path_factory):
    return monitor.write(tmp_path_factory.mktemp("long") / "s.bp5", 400, 2000, "variable")


def start_and_wait_for_more(source, dest, *words):
    before = len(members(dest))
    words = [*COMMAND, "convert", source, dest, "--resume", *words]
    process = subprocess.Popen(words, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while len(members(dest)) <= before and process.poll() is None:
        time.sleep(0.002)
    return process


@pytest.mark.slow
def test_kills_leave_whole_iterations_and_no_orphans(long_source, dest):
    for _ in range(3):
        process = start_and_wait_for_more(long_source, dest, "--workers", "2")
        process.kill()
        process.communicate(timeout=30)  # ends only when the workers have closed the pipe too
        assert 0 < len(read_with_api(dest)) == len(members(dest)) < 400
    assert ops.convert(long_source, dest, resume=True).complete and not leftovers(dest)
    assert len(ops.verify(long_source, dest).present) == 400


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_ctrl_c_ends_with_a_message(long_source, dest, number, workers):
    process = start_and_wait_for_more(long_source, dest, "--workers", workers)
    os.killpg(process.pid, number)
    said = process.communicate(timeout=30)[1]
    assert process.returncode == 1 and "--resume" in said and "Traceback" not in said
    assert not leftovers(dest) and all(monitor.check(it, 2000) >= 0 for it in ops.open(dest))


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["--verify"], ["--no-verify"], ["--no-verify", "--compress"]], ids=" ".join
)
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_a_write_failure_leaves_a_destination_that_resumes(tmp_path, dest, suffix, words):
    def fill(w):
        w.whole("meshes/rho", np.random.default_rng(0).random(10 + 10_000 * w.seed))

    source, dest = tmp_path / "s.bp5", dest.with_suffix(f".{suffix}")
    layouts.write(source, fill)
    done = run("convert", source, dest, *words, preexec_fn=files_up_to(1_000_000))
    assert done.returncode == 1 and "--resume" in done.stderr
    assert ops.open(dest).indices == [0, 10] and not leftovers(dest)
    assert call("convert", source, dest, "--resume", *words).returncode == 0
    assert ops.verify(source, dest).complete


@pytest.mark.slow
@pytest.mark.parametrize("compress", [[], ["--compress"]], ids=str)
@pytest.mark.parametrize("limit", [1000, 4000])
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_a_write_failure_in_the_metadata_ends_with_a_message(source, dest, suffix, limit, compress):
    copy = dest.with_suffix(f".{suffix}")
    done = run("convert", source, copy, "--no-verify", *compress, preexec_fn=files_up_to(limit))
    assert done.returncode == 1 and "--resume" in done.stderr and not members(dest)
