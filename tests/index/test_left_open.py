"""HDF5 files whose "open for writing" flag is set: by a writer that has ended, or one that runs."""

import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support import fingerprint, monitor, run_python

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

# It flushes, says so, and then does what it is told: "more", "close", or nothing.
WRITER = """
import os, sys, h5py, numpy as np
path, oldest, *numbers = sys.argv[1:]
f = h5py.File(path, "w", libver=(oldest, "latest"))
encoding = "groupBased" if numbers[1:] else "fileBased"
f.attrs.update(openPMD="1.1.0", basePath="/data/%T/", meshesPath="meshes/", software="WarpX",
               iterationEncoding=encoding, iterationFormat="run_%T", openPMDextension=np.uint32(0))
for number in numbers:
    f[f"data/{number}/meshes/rho"] = np.arange(6.0) + int(number)
f.flush()
print(flush=True)
for order in sys.stdin:
    if order.strip() == "more":
        f[f"data/{number}/meshes/phi"] = np.ones(5000)
        f.flush()
    else:
        f.close()
    print(flush=True)
os._exit(0)
"""
SUPERBLOCKS = {"earliest": 0, "v108": 2, "latest": 3}


def write(path, *numbers, oldest="earliest", close=False):
    words = [sys.executable, "-c", WRITER, str(path), oldest, *map(str, numbers)]
    subprocess.run(words, input=b"close\n" * close, check=True, capture_output=True, timeout=60)
    assert path.read_bytes()[8] == SUPERBLOCKS[oldest]
    return path


@pytest.fixture
def running(tmp_path):
    """run_1.h5 is finished, and run_2.h5 is being written. Gives a way to order its writer."""
    write(tmp_path / "run_1.h5", 1, close=True)
    words = [sys.executable, "-c", WRITER, str(tmp_path / "run_2.h5"), "earliest", "2"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as writer:

        def tell(order):
            print(order, file=writer.stdin, flush=True)
            writer.stdout.readline()

        writer.stdout.readline()
        yield tell


def unfinished(holder):
    return [one.iterations for one in holder.problems if one.kind == "unfinished"]


@pytest.mark.parametrize("oldest", SUPERBLOCKS)
def test_one_file_is_read_and_its_last_iteration_is_named(tmp_path, oldest):
    path = write(tmp_path / "run.h5", 3, 7, oldest=oldest)
    with pytest.warns(ops.ProblemWarning, match="unfinished iteration 7"):
        series = ops.open(path)
    assert [iteration["meshes/rho"][0] for iteration in series] == [3, 7]
    assert unfinished(series) == [(7,)]
    with pytest.warns(ops.ProblemWarning, match="unfinished iteration 7"):
        report = ops.convert(path, tmp_path / "copy" / "c_%T.bp5")
    assert (report.converted, unfinished(report)) == ([3, 7], [(7,)])
    assert report.lost and not report.complete and report.unfinished == [7]
    assert [iteration.index for iteration in ops.follow(path, timeout=0)] == [3]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("oldest", ["earliest", "latest"])
def test_members_are_read_wherever_they_stand(tmp_path, oldest):
    for number in 1, 2, 3:
        write(tmp_path / f"run_{number}.h5", number, oldest=oldest, close=number == 2)
    pattern, copy = tmp_path / "run_%T.h5", tmp_path / "copy" / "c_%T.h5"
    series = ops.open(pattern)
    with pytest.warns(ops.ProblemWarning, match="unfinished iteration 1"):
        assert [iteration["meshes/rho"][0] for iteration in series] == [1, 2, 3]
    assert unfinished(series) == [(1, 3)]
    assert pickle.loads(pickle.dumps(series[3]["meshes/rho"]))[0] == 3
    with pytest.warns(ops.ProblemWarning, match="unfinished iterations 1, 3"):
        assert ops.convert(pattern, copy, workers=2).converted == [1, 2, 3]
    for report in (
        ops.convert(pattern, copy, resume=True),
        ops.verify(pattern, copy, allow_partial=True),
    ):
        assert (report.present, report.unfinished, report.complete) == ([1, 2, 3], [1, 3], False)


def test_a_member_without_its_iteration_is_left_out(tmp_path):
    write(tmp_path / "run_1.h5", 1, close=True)
    write(tmp_path / "run_2.h5")
    series = ops.open(tmp_path / "run_%T.h5")
    assert series.indices == [1]
    assert [one.iterations for one in series.problems if one.kind == "unreadable"] == [(2,)]


def test_a_killed_writers_half_iteration_is_named(tmp_path, start_writer):
    assert start_writer(tmp_path / "m_%T.h5", steps=2, die=True).wait() == -9
    series = ops.open(tmp_path / "m_%T.h5")
    assert [monitor.check(series.at(position)) for position in (0, 1)] == [0, 1]
    assert [one.iterations for one in series.problems] == [(monitor.index_of(2),)]


def test_a_writer_that_goes_on_is_no_rerun(tmp_path, running):
    series = ops.open(tmp_path / "run_%T.h5")
    rho = series[2]["meshes/rho"]
    sent = pickle.dumps(rho)
    assert (rho[0], unfinished(series)) == (2, [(2,)])
    running("more")
    for stale in rho, pickle.loads(sent):
        with pytest.raises(ops.DamagedError, match="has been written to since"):
            stale[...]
    running("close")
    series.refresh()
    assert list(series[2].meshes) == ["phi", "rho"]
    assert series[1]["meshes/rho"][0] == 1


def test_following_holds_the_file_back_until_it_is_closed(tmp_path, running):
    pattern, copy = tmp_path / "run_%T.h5", tmp_path / "copy" / "c_%T.h5"
    assert [iteration.index for iteration in ops.follow(pattern, timeout=0.2)] == [1]
    report = ops.convert(pattern, copy, follow=True, timeout=0.2)
    assert (report.converted, report.complete) == ([1], False)
    follower = ops.follow(pattern, timeout=30)
    assert next(follower).index == 1
    running("more")
    running("close")
    assert list(next(follower).meshes) == ["phi", "rho"]


def test_resuming_replaces_the_copy_of_a_half_iteration(tmp_path, running):
    pattern, copy = tmp_path / "run_%T.h5", tmp_path / "copy" / "c_%T.h5"
    assert not ops.convert(pattern, copy).complete
    running("more")
    running("close")
    report = ops.convert(pattern, copy, resume=True)
    assert (report.rewritten, report.complete) == ([2], True)
    assert np.array_equal(ops.open(copy)[2]["meshes/phi"][...], np.ones(5000))


@pytest.mark.parametrize(("name", "last"), [("c_%T.h5", "c_4691.h5"), ("c.h5", "c.h5")])
def test_a_copy_that_was_left_open_does_not_pass(tmp_path, source, name, last):
    copy = tmp_path / "copy" / name
    ops.convert(source, copy)
    reopen = "import h5py, os, sys; f = h5py.File(sys.argv[1], 'a'); f.flush(); os._exit(0)"
    run_python(reopen, copy.with_name(last))
    with pytest.raises(ops.DamagedError, match="not closed"):
        ops.open(copy, strict=True)
    with pytest.raises(ops.VerificationError, match="not closed"):
        ops.verify(source, copy)
    assert ops.convert(source, copy, resume=True).complete
    assert not ops.open(copy, strict=True)[4691].attrs.get("openpmdStreamUnfinished")
    assert ops.verify(source, copy).complete


COPIES = pytest.mark.parametrize("name", ["c_%T.h5", "c.h5", "c.bp5"])


@COPIES
def test_a_copy_says_what_was_unfinished_until_it_is_resumed(tmp_path, running, name):
    (tmp_path / "run_1.h5").unlink()  # so that no other file shows this to be the same run
    source, dest = tmp_path / "run_%T.h5", tmp_path / "out" / name
    ops.convert(source, dest)
    assert ("unfinished", (2,)) in [(p.kind, p.iterations) for p in ops.open(dest).problems]
    again = ops.convert(dest, tmp_path / "again" / "c.h5")
    assert not again.complete and "copied from a file that was damaged or not closed" in str(again)
    running("more")
    running("close")
    assert ops.convert(source, dest, resume=True).complete
    assert ops.convert(dest, tmp_path / "again" / "d.h5").complete
    assert list(ops.open(dest)[2].meshes) == ["phi", "rho"]


@pytest.mark.slow
@COPIES
@pytest.mark.parametrize("restarted", [[2], [2, 3]])
def test_a_killed_restart_does_not_replace_a_whole_iteration(tmp_path, name, restarted):
    for number in 1, 2, 3:
        write(tmp_path / f"run_{number}.h5", number, close=True)
    source, dest = tmp_path / "run_%T.h5", tmp_path / "out" / name
    ops.convert(source, dest)
    before = fingerprint(dest.parent)
    write(tmp_path / f"run_{restarted[-1]}.h5", restarted[-1])
    if restarted[1:]:
        with h5py.File(tmp_path / "run_2.h5", "r+") as file:
            file["data/2/meshes/rho"][...] = -1
    report = ops.convert(source, dest, resume=True)
    assert (report.unreadable, report.converted) == (restarted[-1:], restarted[:-1])
    copy = ops.open(dest, strict=True)
    assert [it["meshes/rho"][0] for it in copy] == [1, -1 if restarted[1:] else 2, 3]
    assert restarted[1:] or fingerprint(dest.parent) == before
