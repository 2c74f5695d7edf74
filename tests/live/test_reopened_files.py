"""Following a writer that, like FBPIC, makes each file full of zeros and then reopens it."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import pytest
from support import runs
from support.runs import run_of, runs_in

import openpmd_stream as ops

PATIENCE = 60
# Long enough for a writer in the test's own thread, which works while the follower does not wait.
BRIEF = 0.3


def begin(path, number, software="fbpic", date=runs.DATE):
    runs.write(path, [number], software=software, date=date)
    set_values(path, number, 0)


def set_values(path, number, content):
    with h5py.File(str(path).replace("%T", str(number)), "r+") as file:
        file[f"data/{number}/meshes/rho"][...] = content


def fill(path, number, run=1):
    set_values(path, number, runs.value(run, number))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "diags" / "file_%T.h5"


def test_a_file_arrives_when_a_later_one_appears_or_at_the_timeout(path):
    begin(path, 0)
    with ThreadPoolExecutor(1) as pool:
        run = ops.follow(path, timeout=PATIENCE)
        first = pool.submit(lambda: run_of(next(run)))
        time.sleep(0.5)
        fill(path, 0)
        time.sleep(0.1)
        assert not first.done()
        begin(path, 1)
        assert first.result(timeout=PATIENCE) == 1
    fill(path, 1)
    run._arrivals._time_limit.timeout = BRIEF
    assert runs_in(run) == {1: 1} and run.ended == "timeout" and run.problems == []


@pytest.mark.parametrize("software", ["ImpactX", "WarpX", "PIConGPU"])
def test_the_newest_file_of_a_known_producer_arrives_at_once(path, software):
    run = ops.follow(runs.write(path, [0], software=software))
    assert run_of(next(run)) == 1


def test_a_file_of_an_earlier_run_is_no_later_file(path):
    runs.write(path, range(3), run=9, software="fbpic", date="2025-01-01 00:00:00 +0000")
    begin(path, 0)
    with ThreadPoolExecutor(1) as pool:
        run = ops.follow(path, timeout=PATIENCE)
        first = pool.submit(lambda: run_of(next(run)))
        time.sleep(0.5)
        fill(path, 0)
        begin(path, 1)
        assert first.result(timeout=PATIENCE) == 1


def test_starting_at_the_newest_waits_for_it(path):
    runs.write(path, range(3), software="fbpic")
    assert runs_in(ops.follow(path, timeout=BRIEF, start="newest")) == {2: 1}


def convert_while(path, dest, actions):
    """Each action is done once the copy has so many files."""

    def act(done, total):
        count = len(list(dest.parent.glob("m_*")))
        if count in actions:
            actions.pop(count)()

    return ops.convert(path, dest, follow=True, timeout=BRIEF, progress=act)


def test_convert_never_publishes_the_zeros(path, dest):
    runs.write(path, [0], software="fbpic")
    begin(path, 1)
    report = convert_while(path, dest, {1: lambda: (fill(path, 1), runs.write(path, [2]))})
    assert report.converted == [0, 1, 2] and report.rewritten == []
    assert ops.verify(path, dest, ended=True).complete


@pytest.mark.slow
@pytest.mark.parametrize("late", [0, 1, 3])
def test_convert_rewrites_a_file_that_was_filled_in_late(path, dest, late):
    runs.write(path, range(5), software="fbpic")
    set_values(path, late, 0)
    report = convert_while(path, dest, {5: lambda: fill(path, late)})
    assert report.rewritten == [late] and report.converted == list(range(5))
    assert ops.verify(path, dest, ended=True).complete


def test_convert_follows_a_restart(path, dest):
    runs.write(path, range(4), software="ImpactX")
    restart = {4: lambda: runs.write(path, [2, 3, 4], run=2, append=True, software="ImpactX")}
    assert convert_while(path, dest, restart).rewritten == [2, 3]
    assert ops.verify(path, dest, ended=True).complete


@pytest.mark.slow
@pytest.mark.parametrize("wipe", [False, True])
@pytest.mark.parametrize("software", ["fbpic", "ImpactX"])
def test_convert_stops_at_a_rerun(path, dest, software, wipe):
    def rerun():
        if wipe:
            shutil.rmtree(path.parent)
        runs.write(path, range(5), run=2, software=software)

    runs.write(path, range(3), software=software)
    with pytest.raises(ops.ReplacedError):
        convert_while(path, dest, {3: rerun})
    assert runs_in(ops.open(dest)) == {0: 1, 1: 1, 2: 1}


def test_convert_ends_with_the_root_attributes_that_came_last(tmp_path, dest):
    with ops.create(tmp_path / "m.bp5") as out:
        out.write_iterations()[0].close()

        def finish():
            out.set_attribute("result", 42.0)
            out.write_iterations()[1].close()
            out.close()

        report = convert_while(tmp_path / "m.bp5", dest, {1: finish})
    assert report.complete and ops.open(dest).attrs["result"] == 42


@pytest.mark.parametrize("stop", [2, 3])
def test_convert_stops_without_waiting_for_the_file_at_stop(path, dest, stop):
    runs.write(path, range(4), software="fbpic")
    assert ops.convert(path, dest, follow=True, stop=stop).converted == list(range(stop))


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("selection", [{"every": 2}, {"start": 2}], ids=str)
def test_convert_keeps_what_a_restart_has_not_come_to(path, dest, selection):
    runs.write(path, range(6), software="WarpX")
    runs.write(path, [1, 2], run=2, software="WarpX", date="2027-01-01 00:00:00 +0000")
    report = ops.convert(path, dest, follow=True, timeout=BRIEF, **selection)
    assert report.converted == ops.open(path).select(**selection).indices and not report.lost
    assert report.converted[-1] >= 4
