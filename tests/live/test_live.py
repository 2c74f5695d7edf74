"""Following real writer processes."""

import itertools
import json
import shutil
import subprocess
import threading
import time

import pytest
from support import COMMAND, RING, bytes_read, layouts, monitor, run

import openpmd_stream as ops

LIVE = [
    ("m.bp5", "group"), ("m.bp5", "variable"), ("m_%T.bp5", "file"),
    ("m.bp4", "group"), ("m.bp4", "variable"), ("m_%06T.bp4", "file"), ("m_%T.h5", "file"),
]  # fmt: skip
PATIENCE = 60


def then_impatient(run, count):
    """Slow machines get time for the writer, without the test then waiting that long at the end."""
    steps = [monitor.check(iteration) for iteration in itertools.islice(run, count)]
    run._arrivals._time_limit.timeout = 1
    return steps + [monitor.check(iteration) for iteration in run]


@pytest.mark.parametrize(("name", "encoding"), LIVE)
def test_every_iteration_arrives_once(tmp_path, start_writer, name, encoding):
    run = ops.follow(tmp_path / "diags" / name, timeout=PATIENCE)
    writer = start_writer(tmp_path / "diags" / name, steps=25, encoding=encoding, delay=0.02)
    assert run.ended is None
    assert then_impatient(run, 25 if encoding == "file" else None) == list(range(25))
    assert (run.ended, writer.wait()) == ("timeout" if encoding == "file" else "closed", 0)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize(("name", "encoding"), LIVE)
def test_a_killed_writer_ends_at_the_timeout(tmp_path, start_writer, name, encoding):
    start_writer(tmp_path / name, steps=5, encoding=encoding, delay=0.02, die=True)
    run = ops.follow(tmp_path / name, timeout=PATIENCE)
    assert (then_impatient(run, 5), run.ended) == (list(range(5)), "timeout")


@pytest.mark.parametrize("encoding", ["group", "variable"])
def test_an_iteration_over_several_steps_arrives_whole(tmp_path, encoding):
    def fill(w):
        layouts.blocks(w, lambda: (w.flush("new_step"), time.sleep(0.05)))

    written = {}
    writer = threading.Thread(
        target=lambda: written.update(layouts.write(tmp_path / "s.bp5", fill, encoding=encoding))
    )
    writer.start()
    arrived = [(it, it["meshes/rho"].blocks()) for it in ops.follow(tmp_path / "s.bp5", PATIENCE)]
    writer.join()
    assert [(iteration.index, len(blocks)) for iteration, blocks in arrived] == [
        (k, 3) for k in written
    ]
    for iteration, _ in arrived:
        layouts.check(iteration, written[iteration.index])


def test_where_to_start():
    def indices(**options):
        return [iteration.index for iteration in ops.follow(RING, **options)]

    assert indices(start=1400) == [1429, 1480]
    assert indices(start="newest") == [1480]
    assert indices(start=50, every=10) == [52, 562, 1072]


def test_no_series_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="No series appeared"):
        list(ops.follow(tmp_path / "m.bp5", timeout=0.1))


def test_one_json_file_is_refused_with_the_settings_that_work(tmp_path):
    with pytest.raises(ops.Error, match="file-based output"):
        list(ops.follow(tmp_path / "m.json", timeout=PATIENCE))


@pytest.mark.slow
@pytest.mark.parametrize("wipe", [False, True])
@pytest.mark.parametrize(("name", "encoding"), LIVE)
def test_a_new_run_is_never_mixed_in(tmp_path, start_writer, name, encoding, wipe):
    path = tmp_path / "diags" / name
    start_writer(path, steps=3, encoding=encoding, die=True).wait()
    run = ops.follow(path, timeout=PATIENCE)
    assert [monitor.check(next(run)) for _ in range(2)] == [0, 1]
    if wipe:
        shutil.rmtree(path.parent)
    else:
        monitor.write(path, steps=9, particles=7, encoding=encoding)
    time.sleep(0.05)
    with pytest.raises(ops.Error, match="new run"):
        next(run)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize(("name", "encoding"), LIVE)
def test_refresh_costs_what_is_new(fast_disk, tmp_path, name, encoding):
    with ops.create(tmp_path / name, encoding) as out:

        def add(steps):
            for step in steps:
                iteration = out.write_iterations()[monitor.index_of(step)]
                monitor.fill(iteration, step, 20)
                iteration.close()

        add(range(60))
        series = ops.open(tmp_path / name)
        view = series.select(every=2)
        assert series.refresh() == []
        add([60, 61])
        assert bytes_read(series.refresh) < 200_000
    assert [monitor.check(one.at(-1)) for one in (series, view)] == [61, 60]
    assert series.refresh() == [] and series.problems == []


def test_convert_follows_a_run(tmp_path, start_writer, dest):
    words = [*COMMAND, "convert", tmp_path / "m.bp4", dest, "--follow", "--every", "2", "--json"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as converter:
        start_writer(tmp_path / "m.bp4", steps=30, delay=0.03)
        report = json.loads(converter.communicate(timeout=PATIENCE)[0])
    assert converter.returncode == 0 and len(report["converted"]) == 15
    assert [monitor.check(iteration) for iteration in ops.open(dest)] == list(range(0, 30, 2))
    assert ops.open(dest).table("particles/beam")["turn"].tolist() == list(range(0, 30, 2))


@pytest.mark.slow
def test_watch_prints_lines_and_json():
    lines = run("watch", RING).stdout.splitlines()
    assert lines[0].split() == [
        "iteration",
        "count",
        "sig_x",
        "sig_y",
        "emittance_x",
        "emittance_y",
        "turn",
    ]
    assert lines[2].split()[:3] == ["52", "198", "3.0251e-03"] and len(lines) == 31
    (row,) = map(
        json.loads,
        run("watch", RING, "--json", "--start", "newest", "--columns", "s_ref").stdout.splitlines(),
    )
    assert row == {"iteration": 1480, "count": 176, "s_ref": pytest.approx(29 * 25.2), "turn": 29}


@pytest.mark.parametrize("start", ["latest", "7"])
def test_the_only_word_for_a_start_is_newest(source, start):
    with pytest.raises(ValueError, match="or 'newest'"):
        ops.follow(source, start=start)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "h5"])
def test_files_that_an_earlier_run_left_are_not_delivered(tmp_path, suffix):
    path = monitor.write(tmp_path / f"m_%06T.{suffix}", steps=6, particles=7)
    time.sleep(1.1)  # a run's date has whole seconds
    monitor.write(path, steps=2)
    run = ops.follow(path, timeout=0.5)
    assert [monitor.check(next(run)) for _ in range(2)] == [0, 1]
    monitor.write(path, steps=2, first=2)
    with pytest.warns(ops.ProblemWarning, match="earlier run"):
        assert [monitor.check(iteration) for iteration in run] == [2, 3]


def test_a_restart_that_rewrites_delivered_files_is_noticed(tmp_path):
    run = ops.follow(monitor.write(tmp_path / "m_%06T.bp5"), timeout=PATIENCE)
    assert len(list(itertools.islice(run, 6))) == 6
    monitor.write(tmp_path / "m_%06T.bp5", steps=5, first=3, particles=7)
    with pytest.raises(ops.Error, match="new run"):
        next(run)


def test_an_index_that_is_created_after_its_metadata_is_not_damaged(tmp_path, monkeypatch):
    index = monitor.write(tmp_path / "m.bp4", 1, 2) / "md.idx"
    whole = index.read_bytes()
    index.unlink()
    monkeypatch.setattr("openpmd_stream.storage.bp.store._INDEX_DELAY_SECONDS", PATIENCE)
    monkeypatch.setattr(time, "sleep", lambda seconds: index.write_bytes(whole))
    series = ops.open(index.parent)
    assert len(series) == 1 and not series.problems
