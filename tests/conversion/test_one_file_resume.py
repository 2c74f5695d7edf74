"""A copy without %T after a kill, beside a running source, and over an earlier copy."""

import random
import signal
import subprocess
import time
from pathlib import Path

import h5py
import openpmd_api as io
import pytest
from support import COMMAND, call, fingerprint, monitor, run, run_python, runs
from support.damage import files_up_to

import openpmd_stream as ops
from openpmd_stream.conversion.sinks import appending

BOTH = pytest.mark.parametrize("suffix", ["bp5", "h5"])
STEPS = 12


class Stop(Exception):
    pass


@pytest.fixture(scope="module")
def turns(tmp_path_factory):
    return monitor.write(tmp_path_factory.mktemp("turns") / "m.bp4", steps=STEPS)


@pytest.fixture
def stop_after(monkeypatch):
    """Begins a copy with a checkpoint after every second iteration, and gives its series."""
    monkeypatch.setattr(appending, "_LARGEST_BATCH", 2)
    monkeypatch.setattr(appending, "_SECONDS_BETWEEN_CHECKPOINTS", 0)

    def begin(count, source, dest, **options):
        def progress(done, _):
            if done >= count:
                raise Stop

        with pytest.raises(Stop):
            ops.convert(source, dest, progress=progress, **options)
        assert not dest.exists() and ops.find(dest.parent) == []
        return next(dest.parent.glob(".*.partial/copy.bp5"), None)

    return begin


def assert_whole(source, dest, steps=STEPS):
    assert ops.verify(source, dest).complete and not list(dest.parent.glob(".*.partial"))
    assert [monitor.check(iteration) for iteration in ops.open(dest)] == list(range(steps))
    for access in io.Access.read_linear, io.Access.read_only:
        series, found = io.Series(str(dest), access), []
        for iteration in series.read_iterations():
            x = iteration.particles["beam"]["position"]["x"].load_chunk()
            iteration.close()
            found.append(x[0] / 10)
        assert found == list(range(steps))


@pytest.mark.slow
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("harm", ["cut", "longer", "zeros", "gone"])
@pytest.mark.parametrize("name", ["md.idx", "md.0", "mmd.0", "data.0", "../checkpoints"])
def test_a_torn_file_is_cut_back_to_where_all_agree(
    turns, tmp_path, stop_after, name, harm, compress
):
    dest = tmp_path / "one.bp5"
    file = stop_after(8, turns, dest, compress=compress) / name
    whole = file.read_bytes()
    if harm == "gone":
        file.unlink()
    else:
        file.write_bytes(
            {"cut": whole[:-5], "longer": whole + whole[-30:-3], "zeros": whole + bytes(99)}[harm]
        )
    report = ops.convert(turns, dest, resume=True, compress=compress)
    lost_all = harm == "gone" or (harm, name) == ("cut", "mmd.0")
    assert report.complete and len(report.present) == (0 if lost_all else 6 if harm == "cut" else 8)
    assert_whole(turns, dest)


@pytest.mark.slow
def test_killed_again_and_again(tmp_path):
    source = monitor.write(tmp_path / "m.bp5", steps=1500, encoding="variable")
    dest, dice = tmp_path / "out" / "one.bp5", random.Random(0)

    def size():
        return sum(file.stat().st_size for file in dest.parent.glob(".*.partial/*/data.0"))

    for kill in signal.SIGKILL, signal.SIGTERM, signal.SIGKILL:
        goal = size() + dice.randrange(250_000, 450_000)
        job = subprocess.Popen([*COMMAND, "convert", source, dest, "--resume"])
        while job.poll() is None and size() < goal:
            time.sleep(0.002)
        job.send_signal(kill)
        assert job.wait() != 0 and not dest.exists()
    assert "--resume" in call("convert", source, dest).stderr
    assert "finish it with --resume" in call("verify", source, dest).stderr
    report = ops.convert(source, dest, resume=True)
    assert report.complete and report.present
    assert_whole(source, dest, 1500)


@pytest.mark.parametrize("was_closed", [True, False])
def test_hdf5_goes_on_only_from_a_file_that_was_closed(turns, tmp_path, stop_after, was_closed):
    stop_after(4, turns, tmp_path / "one.h5")
    if not was_closed:
        reopen = "import h5py, os, sys; f = h5py.File(sys.argv[1], 'a'); f.flush(); os._exit(0)"
        run_python(reopen, next(tmp_path.glob(".*.partial/copy.h5")))
    report = ops.convert(turns, tmp_path / "one.h5", resume=True)
    assert (len(report.present), "starts again" in str(report)) == (4 * was_closed, not was_closed)
    assert_whole(turns, tmp_path / "one.h5")


@BOTH
def test_a_finished_copy_stays_as_it_is_until_the_source_grows(tmp_path, suffix):
    source, dest = monitor.write(tmp_path / "run" / "m.bp4", steps=3), tmp_path / f"one.{suffix}"
    ops.convert(source, dest)
    before = fingerprint(tmp_path)
    with pytest.raises(FileExistsError, match="--resume"):
        ops.convert(source, dest)
    with pytest.raises(FileExistsError, match="another selection"):
        ops.convert(source, dest, resume=True, every=2)
    report = ops.convert(source, dest, resume=True)
    assert report.complete and not report.converted and fingerprint(tmp_path) == before
    monitor.write(source, steps=2, first=3)
    report = ops.convert(source, dest, resume=True)
    assert report.complete and len(report.converted) == 2
    assert_whole(source, dest, 5)


@BOTH
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_new_run_never_replaces_the_copy_unasked(tmp_path, stop_after, suffix, is_finished):
    source, dest = (
        runs.write(tmp_path / "run" / "group.bp5", range(6)),
        tmp_path / "out" / f"one.{suffix}",
    )
    if is_finished:
        ops.convert(source, dest)
    else:
        stop_after(4, source, dest)
    runs.write(source, range(8), run=2)
    before = fingerprint(dest.parent)
    with pytest.raises(FileExistsError, match="another destination") as caught:
        ops.convert(source, dest, resume=True)
    assert fingerprint(dest.parent) == before
    old = ops.open(dest if is_finished else str(caught.value).rpartition(" ")[2])
    assert runs.runs_in(old) == dict.fromkeys(range(6 if is_finished else 4), 1)
    assert ops.convert(source, dest, overwrite=True).complete
    assert runs.runs_in(ops.open(dest)) == dict.fromkeys(range(8), 2)


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@BOTH
def test_a_restart_in_the_source_is_written_again(tmp_path, suffix):
    source, dest = runs.write(tmp_path / "group.bp5", range(5)), tmp_path / f"one.{suffix}"
    ops.convert(source, dest)
    runs.write(source, range(3, 7), run=2, append=True)
    assert {3, 4} <= set(ops.convert(source, dest, resume=True).rewritten)
    copy = ops.open(dest)
    assert runs.runs_in(copy) == {n: 1 + (n >= 3) for n in range(7)} and not copy.problems


def test_a_copy_is_not_cut_back_past_what_the_source_has_lost(tmp_path):
    source, dest = runs.write(tmp_path / "s_%T.h5", range(3)), tmp_path / "out" / "one.h5"
    ops.convert(source, dest)
    runs.write(source, [3])
    (tmp_path / "s_1.h5").write_bytes(b"")
    with pytest.warns(ops.ProblemWarning, match="unreadable iteration 1"):
        assert ops.convert(source, dest, resume=True).converted == [3]
    assert runs.runs_in(ops.open(dest)) == dict.fromkeys(range(4), 1)


@pytest.mark.parametrize("name", ["md.idx", "md.0", "data.0"])
def test_a_finished_copy_with_a_torn_end_fails_and_is_mended(turns, tmp_path, name):
    dest = tmp_path / "one.bp5"
    ops.convert(turns, dest)
    (dest / name).write_bytes((dest / name).read_bytes()[:-20])
    with pytest.raises(ops.VerificationError):
        ops.verify(turns, dest)
    assert ops.convert(turns, dest, resume=True).complete
    assert_whole(turns, dest)


@pytest.mark.slow
@BOTH
def test_following_names_the_copy_when_the_run_has_ended(tmp_path, start_writer, suffix):
    source, dest, seen = tmp_path / "m.bp5", tmp_path / f"one.{suffix}", []
    start_writer(source, steps=STEPS, delay=0.1)
    options = {"follow": True, "timeout": 60, "progress": lambda *_: seen.append(dest.exists())}
    assert ops.convert(source, dest, **options).complete and not any(seen)
    assert_whole(source, dest)


@pytest.mark.slow
@BOTH
def test_a_full_disk_is_named_and_leaves_no_copy(tmp_path, suffix):
    source = monitor.write(tmp_path / "m.bp5", particles=100_000, steps=3)
    dest = tmp_path / "out" / f"one.{suffix}"
    done = run("convert", source, dest, preexec_fn=files_up_to(10**7))
    assert done.returncode == 1 and "cannot be written" in done.stderr and not dest.exists()
    report = ops.convert(source, dest, resume=True)
    assert report.complete and len(report.present) == 1


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("harm", [Path.unlink, lambda file: file.write_bytes(b"")])
def test_an_interrupted_rewrite_does_not_hide_what_only_the_copy_holds(tmp_path, monkeypatch, harm):
    monkeypatch.setattr(appending, "_LARGEST_BATCH", 2)
    source, dest = runs.write(tmp_path / "s_%T.h5", range(0, 10, 2)), tmp_path / "out" / "one.bp5"
    ops.convert(source, dest)
    runs.write(source, [1])

    def progress(done, total):
        if done and total == 1:
            raise Stop

    with pytest.raises(Stop):
        ops.convert(source, dest, resume=True, progress=progress)
    harm(tmp_path / "s_8.h5")
    assert ops.audit(dest).unchanged == [0, 2, 4, 6, 8]
    assert ops.convert(source, dest, resume=True).converted == [1]
    assert runs.runs_in(ops.open(dest)) == dict.fromkeys([0, 1, 2, 4, 6, 8], 1)


@pytest.mark.parametrize("torn", ["one.h5", "one.bp5/md.idx", "one.bp5/mmd.0"])
def test_a_copy_too_damaged_to_compare_is_kept(tmp_path, torn):
    source, file = runs.write(tmp_path / "group.bp5", range(5)), tmp_path / "out" / torn
    dest = tmp_path / "out" / torn.partition("/")[0]
    ops.convert(source, dest)
    if file == dest:
        file.write_bytes(file.read_bytes()[:-40])
    else:
        file.unlink()
    runs.write(source, range(7), run=2)
    before = fingerprint(dest.parent)
    with pytest.raises(FileExistsError, match="too damaged"):
        ops.convert(source, dest, resume=True)
    assert fingerprint(dest.parent) == before


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
def test_a_last_iteration_that_cannot_be_unpacked_is_no_reason_to_start_again(tmp_path):
    source, dest = tmp_path / "packed" / "s_%T.h5", tmp_path / "one.h5"
    last = ops.convert(monitor.write(tmp_path / "m.bp4", particles=9000), source, compress=True)
    path = tmp_path / "packed" / f"s_{last.converted[-1]}.h5"
    with h5py.File(path) as file:
        at = file[f"data/{last.converted[-1]}/particles/beam/position/x"].id.get_chunk_info(0)
    with open(path, "r+b") as file:
        file.seek(at.byte_offset)
        file.write(bytes(at.size))
    assert ops.convert(source, dest).converted == last.converted
    for report in (
        ops.convert(source, dest, resume=True),
        ops.verify(source, dest, allow_partial=True),
    ):
        assert report.lost and report.present == last.converted and not report.converted
