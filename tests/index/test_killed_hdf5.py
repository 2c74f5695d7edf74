"""One HDF5 file whose writer was killed or still runs, or whose own tables are damaged."""

import json
import os
import pickle
import shutil
import threading

import h5py
import numpy as np
import pytest
from support import bytes_read, call, fingerprint, hdf5_files, monitor
from support.hdf5_files import Writer, check, number_of, write_run

import openpmd_stream as ops
from openpmd_stream.index import cache
from openpmd_stream.standard.bookkeeping import RENUMBERED, numbering_mark

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

STEPS = 90


@pytest.fixture
def writer(tmp_path):
    started = []

    def start(superblock=2, name="run/s.h5", **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        started.append(Writer(tmp_path / name, superblock, **options))
        return started[-1], tmp_path / name

    yield start
    for one in started:
        one.kill()


@pytest.fixture(scope="module", params=[0, 2])
def killed(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("killed") / "s.h5"
    Writer(path, request.param).do(STEPS).kill()
    return path


def steps_in(series, count=40):
    return [check(iteration, count) for iteration in series]


def kinds(series):
    return sorted({problem.kind for problem in series.problems})


def test_all_but_the_latest_iterations_are_given_and_the_rest_is_named(killed):
    before = fingerprint(killed.parent)
    with pytest.raises((OSError, KeyError, RuntimeError)), h5py.File(killed, locking=False) as file:
        file["data/5/particles"]
    with pytest.warns(ops.ProblemWarning, match=r"searched: \d+ iterations are whole.*%"):
        series = ops.open(killed)
    found = steps_in(series)
    assert found == list(range(len(found))) and STEPS - 45 < len(found) < STEPS
    assert series.attrs["comment"] == "a test" and series.attrs["software"] == "made up"
    assert series.table("particles/beam")["sig_0"].tolist() == found
    assert series.to_xarray("particles/beam")["position_x"][-1, 0] == 1000 * found[-1]
    assert (
        list(series.map(check, workers=2)) == found == steps_in(pickle.loads(pickle.dumps(series)))
    )
    assert fingerprint(killed.parent) == before


def test_numbers_are_the_writer_s_or_are_said_to_be_ours(killed):
    series = ops.open(killed)
    (ours,) = [one for one in series.problems if "numbered" in one.message] or [None]
    if killed.read_bytes()[8] == 0:
        assert series.indices == list(ours.iterations) == list(range(len(series)))
        assert "from 0" in ours.message
    else:
        assert series.indices == [number_of(step) for step in range(len(series))]
        assert ours is None or ("steps of 10" in ours.message and 5 not in ours.iterations)


def restart(path, steps):
    with hdf5_files.begin(path, 2) as file:
        for step in steps:
            hdf5_files.add_iteration(file, step, 40)
    return path


def test_numbers_of_ours_never_let_a_restart_replace_other_outputs(killed, tmp_path):
    parts = [killed, restart(tmp_path / "later.h5", range(2, 5))]
    if killed.read_bytes()[8] == 0:
        ops.convert(killed, tmp_path / "repaired.bp5")
        for first in killed, tmp_path / "repaired.bp5":
            with pytest.raises(ValueError, match="has lost its iteration numbers"):
                ops.open([first, parts[1]])
    else:
        assert steps_in(ops.open(parts)) == steps_in(ops.open(killed))


def test_numbers_of_ours_never_hide_that_a_restart_repeats_outputs(killed, tmp_path):
    count = len(ops.open(killed))
    later = restart(tmp_path / "later.h5", range(count - 3, count + 2))
    first = killed
    if killed.read_bytes()[8] == 0:
        ops.convert(killed, tmp_path / "repaired_%T.h5")
        for first in killed, tmp_path / "repaired_%T.h5":
            with pytest.raises(ValueError, match=f"with --stop {count - 3}, and join"):
                ops.open([later, first])
        first = tmp_path / "cut.bp5"
        ops.convert(killed, first, stop=count - 3)
    assert steps_in(ops.open([first, later])) == list(range(count + 2))


def timed(path, outputs, kind=np.float64):
    """`outputs` are words such as 20:1.5, a number and a time. A * marks a number of ours."""
    with hdf5_files.begin(path, 2, "fileBased" if "_" in path.name else "groupBased") as file:
        for name, time in (word.split(":") for word in outputs.split()):
            number = int(name.rstrip("*"))
            hdf5_files.add_iteration(file, 0, 40)
            file.move("data/5", f"data/{number}")
            attrs = file[f"data/{number}"].attrs
            attrs["time"] = kind(time)
            if "*" in name:
                attrs[RENUMBERED] = np.bytes_(numbering_mark(number, "from 0"))
    return path


NOT_BORNE_OUT = "has lost its iteration numbers, and the parts store no times that bear ours out"


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        pytest.param("0*:0 1*:0", "500:0", id="no times"),
        pytest.param("0*:0 1*:1", "0*:2", id="both from 0"),
        pytest.param("0*:2 1*:3", "100:1", id="the later first"),
        pytest.param("0:0 10:1 20:2 30:3", "10:1 11*:2 12*:3", id="ours end the later"),
        pytest.param("0:0 10:1 11*:2 12*:3", "10:1 20:2 30:3", id="ours end the earlier"),
        pytest.param("0*:0 1*:1 2*:2 3*:3", "10:1 20:2", id="a cut would cost outputs"),
    ],
)
def test_a_join_is_refused_unless_times_bear_our_numbers_out(tmp_path, earlier, later):
    paths = [timed(tmp_path / "earlier.h5", earlier), timed(tmp_path / "later.h5", later)]
    for parts in paths, paths[::-1]:
        with pytest.raises(ValueError, match=NOT_BORNE_OUT):
            ops.open(parts)


def test_what_a_restart_adds_later_must_bear_our_numbers_out_too(tmp_path):
    timed(tmp_path / "later_10.h5", "10:1")
    earlier = timed(tmp_path / "earlier.h5", "0:0 10:1 11*:2 12*:3")
    series = ops.open([earlier, tmp_path / "later_%T.h5"])
    assert [iteration.attrs["time"] for iteration in series] == [0, 1, 2, 3]
    timed(tmp_path / "later_20.h5", "20:2")
    with pytest.raises(ValueError, match=NOT_BORNE_OUT):
        series.refresh()


def test_times_in_single_precision_may_differ_by_rounding(tmp_path):
    earlier = timed(tmp_path / "earlier.h5", "0*:0 1*:1", np.float32)
    later = timed(tmp_path / "later.h5", "10:1.0000001 20:2", np.float32)
    with pytest.raises(ValueError, match="with --stop 1, and join"):
        ops.open([earlier, later])


def test_a_joined_copy_says_what_a_killed_part_has_lost(killed, tmp_path):
    parts = [killed, restart(tmp_path / "later.h5", range(200, 203))]
    ops.convert(parts, tmp_path / "c_%T.h5")
    assert "%) are lost" in str(ops.verify(parts, tmp_path / "c_%T.h5", ended=True))


@pytest.mark.parametrize("name", ["c_%T.h5", "c.bp5"])
def test_a_copy_repairs_it_and_says_what_is_given_up(killed, tmp_path, name):
    copy, source = tmp_path / name, ops.open(killed)
    assert call("convert", killed, copy).returncode == 3
    assert call("verify", killed, copy).returncode == 3
    done = call("verify", killed, copy, "--ended")
    assert done.returncode == 0 and "Given up" in done.stdout and "%) are lost" in done.stdout
    assert steps_in(ops.open(copy)) == steps_in(source)
    ours = {n for one in source.problems if "numbered" in one.message for n in one.iterations}
    repaired = ops.open(copy)
    marks = {it.index: it.attrs.get("openpmdStreamNumbering") for it in repaired}
    assert {n for n, mark in marks.items() if mark} == ours
    assert all(json.loads(marks[n])["iteration"] == n for n in ours)
    assert ours == {
        n for one in repaired.problems if "the number" in one.message for n in one.iterations
    }
    assert ("Other iterations may have this too" in call("info", copy).stdout) == bool(ours)


def test_the_commands_work_on_it(killed):
    count = len(ops.open(killed))
    assert f"{count}, from" in call("info", killed).stdout
    assert len(json.loads(call("stats", killed, "--json").stdout)) >= 1
    done = call("check", killed)
    assert done.returncode == 0 and "%) are lost" in done.stderr


def test_the_index_cache_keeps_the_result_until_the_file_changes(killed, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SAVE_AFTER_SECONDS", 0)
    path = shutil.copy(killed, tmp_path / "run.h5")
    first = ops.open(path)
    assert bytes_read(lambda: ops.open(path)) < path.stat().st_size / 4
    again = ops.open(path)
    assert (steps_in(again), again.problems) == (steps_in(first), first.problems)
    os.truncate(path, path.stat().st_size // 2)
    assert 0 < len(steps_in(ops.open(path))) < len(first)


@pytest.mark.parametrize("superblock", [0, 2])
def test_a_short_run_has_nothing_to_give_and_is_not_called_lost(writer, superblock):
    run, path = writer(superblock)
    run.do(3).kill()
    with pytest.raises(ops.DamagedError, match="no iteration in it can be shown to be whole"):
        ops.open(path)


@pytest.mark.slow
def test_a_killed_openpmd_api_writer(tmp_path):
    monitor.start(tmp_path / "m.h5", steps=200, die=True).wait()
    times = [iteration.attrs["time"] for iteration in ops.open(tmp_path / "m.h5")]
    assert times == [238.0 * step for step in range(len(times))] and len(times) > 100
    last = ops.open(tmp_path / "m.h5").at(-1).particles["beam"]
    assert np.array_equal(last["qm"][...], monitor.expected(len(times) - 1, "qm", 20))


def test_values_are_skipped_by_the_search(writer):
    run, path = writer(count=40_000, chunk=20_000)
    run.do(STEPS).kill()
    ops.open(path, index_cache=False)
    assert bytes_read(lambda: ops.open(path, index_cache=False)) < 0.6 * path.stat().st_size


@pytest.mark.parametrize("superblock", [0, 2])
def test_an_iteration_that_a_flush_caught_halfway_is_not_given_as_whole(writer, superblock):
    run, path = writer(superblock)
    half = "file.create_group('data/9999').attrs.update(time=1e3, dt=1.0, timeUnitSI=1.0)"
    run.do(4, "file.flush()", STEPS, half, "file.flush()", "file['more'] = np.ones(9000)").kill()
    series = ops.open(path)
    unfinished = [n for one in series.problems if one.kind == "unfinished" for n in one.iterations]
    assert series.indices[:-1] == [number_of(step) for step in range(4 + STEPS)]
    assert unfinished == series.indices[-1:] == [9999]


@pytest.mark.parametrize("superblock", [0, 2])
def test_a_run_that_was_flushed_once_gives_what_came_later_too(writer, superblock):
    run, path = writer(superblock)
    run.do(4, "file.flush()", STEPS).kill()
    series = ops.open(path)
    found = steps_in(series)
    assert found == list(range(len(found))) and len(found) > 40
    assert not superblock or series.indices[:4] == [5, 15, 25, 35]


@pytest.mark.parametrize("superblock", [0, 2])
def test_values_that_the_writer_held_back_are_not_given(writer, superblock):
    run, path = writer(superblock)
    plain = "kept.append(file.create_dataset('data/25/meshes/a', data=np.ones(9)))"
    chunked = "kept.append(file.create_dataset('data/25/meshes/b', data=np.ones(9), chunks=(3,)))"
    run.do(3, plain, chunked, STEPS).kill()
    for iteration in ops.open(path):
        for name in iteration.meshes:
            try:
                values = iteration.meshes[name][...]
            except ops.Error:
                continue
            assert values.tolist() == [1] * 9
    assert len(ops.open(path)) > 40


@pytest.mark.parametrize("superblock", [0, 2])
@pytest.mark.parametrize("count", [20, 400])
def test_a_writer_that_goes_back_leaves_all_in_doubt(writer, superblock, count, tmp_path):
    run, path = writer(superblock, count=count, chunk=count)
    run.do(15, f"file['data/15/meshes/late'] = np.ones({count})", STEPS).kill()
    series = ops.open(path)
    (doubt,) = [one for one in series.problems if "gone back" in one.message]
    assert list(doubt.iterations) == series.indices
    ops.convert(path, tmp_path / "c.bp5")
    with pytest.raises(ops.VerificationError):
        ops.verify(path, tmp_path / "c.bp5", ended=True)


@pytest.mark.parametrize("superblock", [0, 2])
def test_an_array_that_holds_an_hdf5_file_adds_no_iteration(writer, superblock, tmp_path):
    image = write_run(tmp_path / "image.h5", superblock, steps=3)
    run, path = writer(superblock)
    embed = f"file['data/{{}}/image'] = np.fromfile({str(image)!r}, 'u1')"
    run.do(2, embed.format(15), STEPS, embed.format(number_of(STEPS + 1))).kill()
    times = [iteration.attrs["time"] for iteration in ops.open(path)]
    assert times == [step / 2 for step in range(len(times))] and len(times) > 40


@pytest.mark.parametrize("superblock", [0, 2])
@pytest.mark.parametrize("damage", ["cut", "root"])
def test_a_closed_file_whose_tables_are_damaged_is_searched(tmp_path, superblock, damage):
    path = write_run(tmp_path / "s.h5", superblock, steps=5, chunk=None)
    with h5py.File(path, "a") as file:
        at = h5py.h5o.get_info(file["data"].id).addr
        file["padding"] = np.ones(5000)
    if damage == "cut":
        os.truncate(path, path.stat().st_size - 9000)
    else:
        path.write_bytes(path.read_bytes()[:at] + bytes(8) + path.read_bytes()[at + 8 :])
    series = ops.open(path)
    assert steps_in(series) == list(range(5)) and "unreadable" in kinds(series)
    assert call("convert", path, tmp_path / "c_%T.h5").returncode == 3
    assert call("verify", path, tmp_path / "c_%T.h5", "--ended").returncode == 3


def test_damage_in_a_killed_file_is_not_given_up_with_its_end(killed, tmp_path):
    path, series = shutil.copy(killed, tmp_path / "s.h5"), ops.open(killed)
    step = series._view.index.store.step(0)
    first, second = series.indices[10], series.indices[20]
    with open(path, "r+b") as file:
        for node in f"/data/{first}/particles/beam/position/x", f"/data/{second}":
            file.seek(step.address_of(node))
            file.write(b"\xff" * 8)
    damaged = ops.open(path)
    assert damaged.indices == series.indices
    assert damaged[first]["particles/beam/position/y"][0] == 10_000.125
    assert (first, second) in [one.iterations for one in damaged.problems]
    assert call("convert", path, tmp_path / "c.bp5").returncode == 3
    assert call("verify", path, tmp_path / "c.bp5", "--ended").returncode == 3


def test_a_clock_that_is_set_back_does_not_change_the_order(writer):
    run, path = writer(0)
    for step in range(STEPS):
        run.do(1, f"file['data/{number_of(step)}'].attrs['time'] = {step % 37 + step / 1000}")
    run.kill()
    found = [it.particles["beam"].attrs["sig_0"] for it in ops.open(path)]
    assert found == list(range(len(found))) and len(found) > 40


@pytest.mark.parametrize("first", [2, 6])
def test_a_killed_restart_may_have_written_over_any_iteration(tmp_path, first):
    path = monitor.write(tmp_path / "m.h5", steps=6, particles=3000)
    monitor.start(path, first=first, steps=3, particles=1200, die=True).wait()
    series = ops.open(path)
    (doubt,) = [one for one in series.problems if "a later run" in one.message]
    assert list(doubt.iterations) == series.indices
    assert first == 2 or "%) is lost" in str(series.problems)
    assert ops.convert(path, tmp_path / "c.bp5").unfinished == series.indices
    assert call("verify", path, tmp_path / "c.bp5", "--ended").returncode == 3
    with pytest.raises(FileNotFoundError, match="not yet written a whole iteration"):
        next(ops.follow(path, timeout=0))


def test_what_only_h5py_reads_is_named(writer):
    run, path = writer(fletcher32=True)
    run.do(STEPS).kill()
    assert "have an unusual filter, which cannot be read" in str(ops.open(path).problems)


def test_nothing_is_appended_to_a_killed_file(killed, tmp_path):
    path = shutil.copy(killed, tmp_path / "s.h5")
    with pytest.raises(ops.DamagedError, match="not closed"):
        ops.create(path, append=True)


def arrivals(run):
    """What has come by the time that nothing more does."""
    return [(iteration.index, check(iteration)) for iteration in run]


def true(steps):
    return [(number_of(step), step) for step in steps]


def test_a_run_is_followed_with_true_numbers_and_the_rest_comes_at_its_end(writer):
    run, path = writer()
    run.do(STEPS)
    follower, found = ops.follow(path, timeout=20), []
    for iteration in follower:
        found.append((iteration.index, check(iteration)))
        if len(found) == 5:
            run.do(150)
        if len(found) == STEPS + 10:
            run.do("file.close()")
    assert found == true(range(STEPS + 150)) and follower.ended == "closed"
    assert not follower.problems


def test_the_older_dialect_arrives_when_it_is_closed_and_growth_is_no_silence(writer):
    run, path = writer(0)
    run.do(STEPS)
    orders = [*[1, "time.sleep(0.1)"] * 20, "file.close()"]
    ending = threading.Thread(target=run.do, args=orders)
    ending.start()
    assert arrivals(ops.follow(path, timeout=1.5)) == true(range(STEPS + 20))
    ending.join()


@pytest.mark.parametrize("superblock", [0, 2])
def test_a_run_that_flushes_lags_by_one_iteration(writer, superblock):
    run, path = writer(superblock)
    run.do(3, "file.flush()")
    follower = ops.follow(path, timeout=20)
    assert [check(next(follower)) for _ in range(2)] == [0, 1]
    run.do(1, "file.flush()")
    assert check(next(follower)) == 2
    run.do("file.close()")
    assert arrivals(follower) == true([3])


def test_a_look_reads_only_what_is_new(writer):
    run, path = writer()
    run.do(600)
    follower = ops.follow(path, timeout=0)
    count = len(list(follower))
    index, size = follower._arrivals.view.index, path.stat().st_size
    run.do(60)
    assert bytes_read(index.refresh) < 6 * (path.stat().st_size - size) < 0.7 * size
    assert len(index.numbers) > count > 400
    assert bytes_read(index.refresh) < 50_000


def test_a_new_run_at_the_same_path_is_not_mixed_in(writer):
    run, path = writer()
    run.do(STEPS)
    follower = ops.follow(path, timeout=20)
    next(follower)
    run.kill()
    writer(count=400)[0].do(2 * STEPS)
    with pytest.raises(ops.ReplacedError):
        list(follower)


def test_numbers_of_ours_do_not_outlast_a_change(writer):
    run, path = writer(0)
    run.do(STEPS)
    series = ops.open(path)
    run.do(5)
    assert check(series.at(3)) == 3
    with pytest.raises(ops.DamagedError, match="Open it again"):
        series.refresh()


def test_watch_says_that_it_lags(writer):
    run, path = writer()
    run.do(STEPS)
    done = call("watch", path, "--timeout", 0.1, "--json")
    assert "The view lags" in done.stderr and len(done.stdout.splitlines()) > 20


def test_an_alarm_says_what_a_killed_writer_has_kept_from_it(writer):
    run, path = writer()
    run.do(STEPS).kill()
    done = call("watch", path, "--pid", run.pid, "--stop-if", "count < 1")
    assert done.returncode == 3 and "which HDF5 has held back" in done.stderr


@pytest.mark.parametrize("name", ["c_%T.h5", "c.bp5"])
def test_a_copy_follows_the_run_and_is_complete_at_its_end(writer, tmp_path, name):
    run, path = writer()
    run.do(STEPS)
    orders = ["file.close()", 30]

    def go_on(done, total):
        if done and orders:
            run.do(orders.pop())

    report = ops.convert(path, tmp_path / name, follow=True, timeout=20, progress=go_on)
    assert report.complete and steps_in(ops.open(tmp_path / name)) == list(range(STEPS + 30))
    assert dict(ops.open(tmp_path / name).attrs).keys() >= hdf5_files.ROOT.keys()
