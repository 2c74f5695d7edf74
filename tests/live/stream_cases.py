"""Real SST writers and readers. test_streams.py runs these in a network of their own.

By hand: unshare --net pytest tests/live/stream_cases.py
"""

import fcntl
import itertools
import json
import pickle
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import COMMAND, ROOT, monitor, ring_writer, run
from support.compare import assert_same_series, everything

import openpmd_stream as ops
from openpmd_stream.index import stream_index
from openpmd_stream.storage.sst import step

SET_INTERFACE_FLAGS, UP = 0x8914, 1
QUIET = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
ENCODINGS = pytest.mark.parametrize("encoding", ["variable", "group"])
CHANGES_ONLY = {"UseOneTimeAttributes": "on"}
NOBODY_AWAITED = {"RendezvousReaderCount": "0"}
DISCARDING = {"QueueLimit": "1", "QueueFullPolicy": "Discard"}
ODD_WRITER = """
import json, sys
import numpy as np, openpmd_api as io
from support import layouts

path, settings, oddity = sys.argv[1:]
series = io.Series(path, io.Access.create, settings)
series.date = "2026-01-01 00:00:00 +0000"
series.set_attribute("flag", True)
for k in range(4):
    w = layouts.Writer(series.write_iterations()[10 * k], k)
    layouts.blocks(w, lambda: w.flush("new_step") if oddity == "spread" and k == 1 else None)
    w.attribute("particles/e", "odd", k % 2 == 1)
    w.attribute("particles/e", "slow", np.float32(k // 2))
    w.whole("particles/e/small", np.arange(40, dtype=np.int8))
    w.whole("particles/e/complex", np.arange(40) * 1j)
    if oddity == "long double":
        w.attribute("particles/e", "precise", np.longdouble(1))
    if k == 1:
        w.whole("particles/e/w", np.arange(40.0))
        w.constant("particles/ions/position/x", 1.5, 3)
    else:
        w.constant("particles/e/w", 2.0, 40)
    w.whole("particles/few/position/x", np.ones(k % 2))
    w.iteration.close()
series.close()
"""


@pytest.fixture(autouse=True)
def loopback_alone(monkeypatch):
    up = {name for name, facts in psutil.net_if_stats().items() if facts.isup}
    if up - {"lo"}:
        pytest.exit("SST would listen on this machine's network. Use `unshare --net`.", 1)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    monkeypatch.setenv("ADIOS2_IP", "127.0.0.1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")


@pytest.fixture
def stream(tmp_path):
    return tmp_path / "run.sst"


@pytest.fixture
def start(start_writer, stream):
    def begin(parameters=None, encoding="variable", **options):
        engine = {"adios2": {"engine": {"parameters": parameters or {}}}}
        return start_writer(stream, encoding=encoding, options=engine, **options)

    return begin


def start_odd(path, encoding, parameters, oddity=""):
    engine = {"parameters": parameters if path.suffix == ".sst" else {}}
    settings = json.dumps({"iteration_encoding": f"{encoding}_based", "adios2": {"engine": engine}})
    return subprocess.Popen([sys.executable, "-c", ODD_WRITER, path, settings, oddity])


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def relays():
    below = psutil.Process().children(recursive=True)
    return [p for p in below if "relay.py" in " ".join(p.as_dict(["cmdline"])["cmdline"] or [])]


def messages(run_or_report, kind):
    return " ".join(str(problem) for problem in run_or_report.problems if problem.kind == kind)


class TestFollowing:
    @ENCODINGS
    def test_iterations_are_those_of_a_file(self, stream, tmp_path, encoding, monkeypatch):
        monkeypatch.setattr(step, "_LARGEST_REQUEST_BYTES", 100)
        writer = start_odd(stream, encoding, CHANGES_ONLY)
        assert start_odd(tmp_path / "file.bp5", encoding, {}).wait() == 0
        file, arrived = ops.open(tmp_path / "file.bp5"), []
        with ops.follow(stream, timeout=60) as following:
            for iteration in following:
                twin = file[iteration.index]
                assert everything(iteration) == everything(twin)
                part = np.s_[::-2, 1:, ::4]
                np.testing.assert_array_equal(*(i["meshes/rho"][part] for i in (iteration, twin)))
                assert iteration["meshes/rho"].blocks() == twin["meshes/rho"].blocks()
                arrived.append(iteration.index)
        assert (arrived, following.ended, following.problems) == (file.indices, "closed", [])
        assert writer.wait() == 0 and not relays()

    @ENCODINGS
    def test_what_a_stream_cannot_carry_is_named(self, stream, tmp_path, encoding):
        start_odd(stream, encoding, {}, "long double")
        assert start_odd(tmp_path / "file.bp5", encoding, {}).wait() == 0
        file, following = ops.open(tmp_path / "file.bp5"), ops.follow(stream, timeout=60)
        with pytest.warns(ops.ProblemWarning):
            for iteration in following:
                got, wanted = everything(iteration), everything(file[iteration.index])
                assert got.keys() == wanted.keys()
                assert {key[1] for key in got if got[key] != wanted[key]} == {
                    "labels",
                    "axisLabels",
                }
        assert following.ended == "closed"
        for word in "precise", "labels", "axisLabels", "UseOneTimeAttributes":
            assert word in messages(following, "dropped")

    @QUIET
    @ENCODINGS
    def test_an_iteration_spread_over_steps_is_not_passed_off_as_whole(self, stream, encoding):
        start_odd(stream, encoding, CHANGES_ONLY, "spread")
        following = ops.follow(stream, timeout=60)
        assert [iteration.index for iteration in following] == [0, 20, 30]
        assert "iteration 10: the writer spread it" in messages(following, "unreadable")

    def test_an_iteration_is_valid_until_the_next(self, stream, start):
        start(steps=3)
        following = ops.follow(stream, timeout=60)
        first = next(following)
        x = first["particles/beam/position/x"]
        assert monitor.check(first) == 0
        with pytest.raises(ValueError, match="another process"):
            pickle.dumps(first)
        second = next(following)
        with pytest.raises(ops.ReplacedError, match="valid only until the next"):
            x[...]
        assert monitor.check(second) == 1
        following.close()
        with pytest.raises(ops.ReplacedError, match="closed"):
            monitor.check(second)

    @ENCODINGS
    def test_discarded_steps_are_named(self, stream, start, encoding):
        start(DISCARDING, encoding, steps=40, delay=0.03)
        following, steps = ops.follow(stream, timeout=60), []
        with pytest.warns(ops.ProblemWarning, match="too slow"):
            for iteration in following:
                steps.append(monitor.check(iteration))
                time.sleep(0.3)
        gaps = [(a + 1, b - 1) for a, b in itertools.pairwise([*steps, 40]) if b > a + 1]
        names = [f"step {a} " if a == b else f"steps {a} to {b} " for a, b in gaps]
        assert names and len(following.problems) == len(names)
        assert all(map(str.startswith, (one.message for one in following.problems), names))

    @QUIET
    def test_attributes_that_may_be_stale_are_not_shown(self, stream, start):
        start(DISCARDING | CHANGES_ONLY, steps=40, delay=0.03)
        following, steps = ops.follow(stream, timeout=60), []
        for iteration in following:
            steps.append(monitor.check(iteration))
            time.sleep(0.5)
        assert steps == list(range(len(steps))) and "was missed" in messages(
            following, "unreadable"
        )

    def test_a_group_based_stream_is_left_before_it_fills_the_memory(
        self, stream, start, monkeypatch
    ):
        monkeypatch.setattr(stream_index, "_MOST_DESCRIBED_ARRAYS", 9 * (1 + 2 + 3))
        writer, dest = start(encoding="group", steps=9), stream.parent / "out" / "c.bp5"
        with pytest.raises(ValueError, match=r"stops at step 4.*variable-based"):
            ops.convert(stream, dest, follow=True)
        assert list(map(monitor.check, ops.open(dest))) == [0, 1, 2, 3] and writer.wait() == 0

    def test_watch_shows_each_output(self, stream, start):
        start(steps=4)
        done = run("watch", stream, "--json", "--timeout", 60)
        rows = list(map(json.loads, done.stdout.splitlines()))
        assert [row["iteration"] for row in rows] == list(map(monitor.index_of, range(4)))
        assert done.returncode == 0 and {row["count"] for row in rows} == {20}

    @pytest.mark.parametrize(("last", "status"), [(8, 0), (1, 4)])
    def test_the_recipe_judges_a_stream_to_its_end(self, stream, monkeypatch, last, status):
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
        writer = ring_writer.words(stream, [8, 8, last])
        words = ["bash", ROOT / "converters" / "stop_job.sh", stream, "count < 2", *writer]
        done = subprocess.run(words, cwd=stream.parent, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr


class TestEndings:
    def test_a_dead_writer_ends_the_loop_and_its_file_is_refused(self, stream, start):
        writer = start(steps=2, delay=600)
        following = ops.follow(stream)
        first = next(following)
        writer.kill()
        writer.wait()
        with pytest.raises(ops.DamagedError, match="did not deliver"):
            monitor.check(first)
        with pytest.warns(ops.ProblemWarning, match="has not closed"):
            assert list(following) == []
        assert following.ended == "disconnected" and not relays()
        with pytest.raises(FileNotFoundError, match="No writer answers"):
            next(ops.follow(stream))
        stream.write_text("not a contact file at all")
        with pytest.raises(FileNotFoundError, match="No writer answers"):
            next(ops.follow(stream))

    def test_a_writer_that_does_not_answer_is_not_called_dead(self, stream, start):
        writer = start(steps=2, delay=600)
        following = ops.follow(stream, timeout=60)
        first = next(following)
        writer.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(writer.pid).status() == psutil.STATUS_STOPPED)
        following._arrivals._connection._time_limit = 0.2
        with pytest.raises(ops.DamagedError, match="no answer came"):
            monitor.check(first)
        assert list(following) == [] and following.ended == "timeout"

    def test_the_timeout_ends_the_loop(self, stream, start):
        writer = start(steps=2, delay=600)
        following = ops.follow(stream, timeout=60)
        next(following)
        following._arrivals._time_limit.timeout = 0.2
        assert list(following) == [] and following.ended == "timeout"
        assert writer.poll() is None and not relays()

    @pytest.mark.parametrize("way", [signal.SIGINT, signal.SIGKILL, "relay"])
    def test_a_reader_that_leaves_does_not_harm_the_writer(self, stream, start, way):
        writer = start(steps=60, delay=0.05)
        reader = subprocess.Popen([*COMMAND, "watch", stream, "--json"], stdout=subprocess.PIPE)
        assert json.loads(reader.stdout.readline())["iteration"] == 1
        (relay,) = relays()
        relay.kill() if way == "relay" else reader.send_signal(way)
        reader.communicate()
        assert reader.returncode == (-way if way == signal.SIGKILL else 0)
        assert writer.wait() == 0
        wait_until(lambda: not relay.is_running() or relay.status() == psutil.STATUS_ZOMBIE)

    def test_a_late_reader_is_told_unless_it_asked_for_the_newest(self, stream, start):
        start(NOBODY_AWAITED, steps=10**4, delay=0.05)
        wait_until(stream.exists)
        with ops.follow(stream, timeout=60, start="newest") as following:
            monitor.check(next(following))
        with ops.follow(stream, 60) as following, pytest.warns(ops.ProblemWarning, match="late"):
            assert monitor.check(next(following)) > 0


class TestCopying:
    @pytest.mark.parametrize(
        ("encoding", "name"), [("variable", "c_%T.bp5"), ("group", "c_%T.h5"), ("group", "c.bp5")]
    )
    def test_the_copy_equals_that_of_a_file(self, stream, tmp_path, encoding, name):
        start_odd(stream, encoding, CHANGES_ONLY)
        assert start_odd(tmp_path / "file.bp5", encoding, {}).wait() == 0
        assert ops.convert(stream, tmp_path / "a" / name, follow=True, timeout=60).complete
        ops.convert(tmp_path / "file.bp5", tmp_path / "b" / name)
        assert_same_series(*(ops.open(tmp_path / folder / name) for folder in "ab"))

    @QUIET
    def test_steps_that_are_discarded_at_the_end_are_named(self, stream, start, tmp_path):
        start(DISCARDING, steps=8)
        slowly = {"follow": True, "progress": lambda *_: time.sleep(1)}
        report = ops.convert(stream, tmp_path / "out" / "c_%T.h5", **slowly)
        assert len(report.converted) < 8 and not report.complete
        assert " 7 of the stream never came" in messages(report, "unreadable")

    def test_selections_and_filters_apply(self, stream, start, tmp_path):
        writer, dest = start(steps=12), tmp_path / "out" / "c_%T.h5"
        choice = {"start": monitor.index_of(2), "stop": monitor.index_of(9), "every": 3}
        report = ops.convert(stream, dest, follow=True, exclude="*/qm", fraction=0.5, **choice)
        assert report.converted == ops.open(dest).indices == [*map(monitor.index_of, (2, 5, 8))]
        assert not (report.complete or report.lost) and writer.wait() == 0

    @QUIET
    @pytest.mark.parametrize("name", ["c_%T.bp5", "c.bp5"])
    def test_a_killed_writer_leaves_a_copy_that_is_not_complete(self, stream, start, name):
        start(steps=5, die=True, delay=0.3)
        report = ops.convert(stream, stream.parent / "out" / name, follow=True)
        steps = list(map(monitor.check, ops.open(report.destination)))
        assert steps == list(range(len(steps))) and steps and not report.complete
        assert "was killed" in messages(report, "unfinished")

    @QUIET
    @pytest.mark.parametrize("name", ["c_%T.bp5", "c.bp5"])
    @pytest.mark.parametrize("kill", [signal.SIGTERM, signal.SIGKILL])
    def test_a_killed_copy_goes_on_and_names_the_gap(self, stream, start, name, kill):
        writer, dest = start(steps=10**4, delay=0.05), stream.parent / "out" / name
        job = subprocess.Popen([*COMMAND, "convert", stream, dest, "--follow"])

        def has_begun():
            journals = dest.parent.glob(".*.partial/checkpoints")
            lines = sum(journal.read_text().count("\n") for journal in journals)
            return len(list(dest.parent.glob("c_*"))) > 2 or lines > 2

        wait_until(has_begun)
        job.send_signal(kill)
        assert job.wait() != 0 and writer.poll() is None
        assert dest.exists() == ((name, kill) == ("c.bp5", signal.SIGTERM))

        def progress(done, _):
            if done == 3:
                writer.kill()

        report = ops.convert(stream, dest, follow=True, resume=True, progress=progress)
        steps = list(map(monitor.check, ops.open(dest)))
        assert steps[0] == 0 and len(steps) > len(report.converted) >= 3
        assert "joined late" in messages(report, "unreadable") and not report.complete

        stream.unlink()
        start(steps=2)
        with pytest.raises(FileExistsError, match="another run"):
            ops.convert(stream, dest, follow=True, resume=True)
