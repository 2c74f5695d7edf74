"""Files that an earlier run has left among those of a file-based series."""

import json
import os
import random
import shutil
import tarfile
from pathlib import Path

import h5py
import pytest
import xarray
from support import run, runs
from support.runs import run_of, runs_in
from support.server import serving

import openpmd_stream as ops
from openpmd_stream.index.locate import open_index
from openpmd_stream.sources.latency import counting

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

OLD, NEW = "2026-03-01 09:00:00 +0000", "2026-03-02 09:00:00 +0000"
BRIEF = 0.1
# The numbers of the earlier run, and of the rerun.
RERUNS = {
    "shorter": (range(0, 60, 10), range(0, 30, 10)),
    "one file": (range(4), [0]),
    "longer period": (range(13), [0, 12]),
    "other period": (range(0, 30, 10), range(0, 42, 7)),
}


@pytest.fixture(params=["h5", "bp5"])
def path(request, tmp_path):
    return tmp_path / "diags" / f"file_%T.{request.param}"


def write(path, numbers, run, date, software="WarpX"):
    return runs.write(path, numbers, run, software=software, date=date)


def rerun(path, kind="shorter", dates=(OLD, NEW)):
    """Returns the rerun's numbers and the leftovers."""
    old, new = RERUNS[kind]
    write(path, old, 1, dates[0])
    write(path, new, 2, dates[1])
    return list(new), sorted(set(old) - set(new))


def member(path, number):
    return Path(str(path).replace("%T", str(number)))


def set_times(path, numbers):
    """As if the files had been written in this order."""
    for position, number in enumerate(numbers):
        for file in member(path, number), *member(path, number).glob("*"):
            os.utime(file, (1e9 + position, 1e9 + position))


def named(problems):
    (problem,) = problems
    assert problem.kind == "unreadable" and "earlier run" in problem.message
    return list(problem.iterations)


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize("kind", RERUNS)
def test_every_way_of_reading_leaves_them_out(path, kind, is_copied):
    new, left = rerun(path, kind)
    if is_copied:
        set_times(path, sorted(new + left))
    assert ops.open(path).indices == new and len(ops.open(path)) == len(new)
    assert ops.open(path).at(-1).index == new[-1] and left[0] not in ops.open(path)
    assert runs_in(ops.open(path)) == dict.fromkeys(new, 2)
    assert named(ops.open(path).problems) == sorted(open_index(path).leftovers()) == left
    thinned = ops.open(path).select(every=2)
    assert thinned.indices == new[::2] and named(thinned.problems) == left
    with pytest.raises(ops.DamagedError, match="only data"):
        ops.open(path)[left[0]]
    follower = ops.follow(path, timeout=BRIEF)
    assert list(runs_in(follower)) == new and named(follower.problems) == left


def test_xarray_and_the_converter_leave_them_out(path, dest):
    new, left = rerun(path, "other period")
    assert xarray.open_dataset(path, engine="openpmd")["iteration"].values.tolist() == new
    report = ops.convert(path, dest)
    assert report.converted == new and report.unreadable == left
    assert report.lost and not report.complete and ops.open(dest).problems == []


@pytest.mark.slow
def test_commands_name_them_and_exit_3(tmp_path, dest):
    path = tmp_path / "diags" / "file_%T.h5"
    new, _ = rerun(path)
    for command, *rest in ["info"], ["check"], ["watch", "--timeout", BRIEF], ["convert", dest]:
        done = run(command, path, *rest)
        assert done.returncode == 3 and "30, 40, 50" in done.stdout + done.stderr, command
    facts = json.loads(run("info", path, "--json").stdout)
    assert facts["iterations"]["count"] == len(new) and facts["writer_closed"]


def test_behind_a_url_and_in_an_archive(tmp_path):
    new, left = rerun(tmp_path / "diags" / "file_%T.h5")
    set_times(tmp_path / "diags" / "file_%T.h5", new + left)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "diags", "diags")
    with serving(tmp_path) as server:
        server.lists = True
        for place in server.url, tmp_path / "a.tar":
            series = ops.open(f"{place}/diags/file_%T.h5")
            assert series.indices == new and named(series.problems) == left


def test_one_that_no_sample_finds_is_never_read(tmp_path):
    path = write(tmp_path / "file_%T.h5", range(9), 2, NEW)
    write(path, [5], 1, OLD)
    set_times(path, range(9))
    with pytest.raises(ops.DamagedError, match="earlier run"):
        ops.open(path)[5]
    report = ops.convert(path, tmp_path / "copy" / "m_%T.h5")
    assert report.unreadable == [5] and not report.complete


HEALTHY = {
    "a restart": [(range(4), OLD), (range(2, 6), NEW)],
    "a restart that has not caught up": [(range(6), OLD), ([2, 3], NEW)],
    "a date for each file": [([n], f"2026-03-01 09:00:0{n} +0000") for n in range(6)],
    "a restart further west": [(range(3), OLD), (range(3, 6), "2026-03-01 02:00:00 -0800")],
    "summer time ends": [(range(3), "2026-10-25 02:50:00"), (range(3, 6), "2026-10-25 02:10:00")],
    "no date": [(range(6), "unknown")],
}


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_series_loses_nothing_whatever_its_times(path, kind):
    for numbers, date in HEALTHY[kind]:
        write(path, numbers, 1, date)
    for order in None, [1, 2, 3, 4, 5, 0], random.Random(1).sample(range(6), 6):
        set_times(path, order or [])
        series, follower = ops.open(path), ops.follow(path, timeout=BRIEF / 2)
        assert list(runs_in(series)) == sorted(runs_in(follower)) == list(range(6))
        assert series.problems == follower.problems == []


@pytest.mark.parametrize(
    "dates",
    [
        ("2026-03-01 12:00:00 +0900", "2026-03-01 08:00:00 +0000"),
        ("2026-03-01 09:00:00", "2026-03-02T09:00:00"),
    ],
)
def test_dates_are_compared_as_moments(tmp_path, dates):
    new, _ = rerun(tmp_path / "file_%T.json", dates=dates)
    assert ops.open(tmp_path / "file_%T.json").indices == new


def damage(path, number):
    file = member(path, number)
    os.truncate(file / "md.0" if file.is_dir() else file, 100)


def test_a_damaged_first_or_last_file_hides_none(path):
    rerun(path)
    damage(path, 0)
    damage(path, 50)
    set_times(path, range(0, 60, 10))
    assert ops.open(path).indices == [10, 20] and open_index(path).leftovers() == {30, 40}


def test_a_restart_from_a_damaged_first_file_makes_none(path):
    write(path, range(4), 1, OLD)
    write(path, [1], 2, NEW)
    damage(path, 0)
    set_times(path, [0, 2, 3, 1])
    assert ops.open(path).indices == [1, 2, 3]


def test_one_that_was_never_closed_is_told(tmp_path):
    path = tmp_path / "file_%T.h5"
    _, left = rerun(path)
    with h5py.File(member(path, 50), "r+") as file:
        file.flush()
        shutil.copy(member(path, 50), tmp_path / "open")
    os.replace(tmp_path / "open", member(path, 50))
    assert named(ops.open(path).problems) == left


def test_a_copy_may_begin_in_the_middle_of_a_restart(path, dest):
    write(path, range(6), 1, OLD)
    write(path, [2, 3], 2, NEW)
    ops.convert(path, dest, start=2)
    assert runs_in(ops.open(dest)) == runs_in(ops.follow(dest, BRIEF)) == {2: 2, 3: 2, 4: 1, 5: 1}


def test_a_healthy_series_is_only_sampled(tmp_path, fast_disk):
    path = write(tmp_path / "file_%T.h5", range(60), 1, OLD)
    set_times(path, reversed(range(60)))
    with counting() as counts:
        assert ops.open(path).select(every=20).indices == [0, 20, 40]
    assert counts.opens <= 8


def test_refresh_takes_what_the_rerun_has_come_to(path):
    rerun(path)
    series = ops.open(path)
    thinned = series.select(every=3)
    assert thinned.indices == [0]
    write(path, [30, 40], 2, NEW)
    assert series.refresh() == [30, 40] and named(series.problems) == [50]
    assert runs_in(thinned) == {0: 2, 30: 2}


def test_one_that_is_moved_away_is_not_asked_back(path):
    _, left = rerun(path)
    series = ops.open(path)
    assert len(series) == 3
    member(path, 40).rename(path.parent.parent / "kept")
    assert series.refresh() == [] and named(series.problems) == left


def test_a_rerun_that_begins_before_the_first_file_is_a_new_run(path):
    series = ops.open(write(path, [10, 20], 1, OLD))
    assert len(series) == 2
    write(path, [5], 2, NEW)
    with pytest.raises(ops.ReplacedError):
        series.refresh()


@pytest.mark.parametrize("software", ["WarpX", "fbpic"])
def test_a_rerun_with_another_period_is_followed_in_order(path, software):
    write(path, range(0, 60, 2), 1, OLD, software)
    write(path, [0, 25], 2, NEW, software)
    follower = ops.follow(path, timeout=60)
    assert run_of(next(follower)) == 2
    write(path, [50, 75, 100], 2, NEW, software)
    assert [next(follower).index for _ in range(3)] == [25, 50, 75]


def test_a_follower_waits_for_a_running_restart(path):
    write(path, range(4), 1, OLD)
    write(path, [1], 2, NEW)
    restarts = [lambda: write(path, [2, 3], 2, NEW)]

    def restart_while_it_waits():
        return bool(restarts and restarts.pop()() is None)

    follower = ops.Follower(path, 60, gives_up=restart_while_it_waits)
    assert [run_of(next(follower)) for _ in range(4)] == [1, 2, 2, 2]


def test_a_follower_waits_for_a_rerun_that_is_at_its_first_file(tmp_path):
    path = write(tmp_path / "file_%T.bp5", range(3), 1, OLD)
    os.truncate(member(path, 0) / "md.idx", 0)
    set_times(path, [1, 2, 0])
    reruns = [lambda: write(path, [0, 1], 2, NEW)]
    follower = ops.Follower(path, 60, gives_up=lambda: bool(reruns and reruns.pop()() is None))
    assert [run_of(next(follower)) for _ in range(2)] == [2, 2]


def test_deleting_the_first_file_changes_nothing_for_a_follower(path):
    rerun(path)
    follower = ops.follow(path, timeout=BRIEF)
    for number in 0, 10, 20:
        assert next(follower).index == number
        file = member(path, number)
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    assert list(follower) == [] and named(follower.problems) == [30, 40, 50]
