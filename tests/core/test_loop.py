"""On a slow file system, a loop fetches what its body will read. Counted, never timed."""

import os
import signal
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
import xarray
from support import REAL, helper_threads, layouts, monitor, name_of, run_python, runs
from support.runs import run_of

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.core import loop
from openpmd_stream.sources import latency
from openpmd_stream.sources.latency import counting

TURNS, PARTICLES = 40, 600
KINDS = {
    "m.bp5": "group", "v.bp5": "variable", "m.bp4": "group", "m_%T.bp5": "file",
    "m.h5": "group", "m_%T.h5": "file",
}  # fmt: skip
ALL_SLOW = """
import math, os, sys, openpmd_stream as ops
from openpmd_stream.sources import latency
latency.SLOW_SECONDS = latency.LEAST_SHARE = -math.inf
"""


@pytest.fixture(scope="module", params=KINDS)
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / request.param
    return monitor.write(path, TURNS, PARTICLES, KINDS[request.param])


def read_x(iteration):
    x = iteration["particles/beam/position/x"][...]
    step = (iteration.index - 1) // monitor.STRIDE
    assert np.array_equal(x, monitor.expected(step, "position/x", PARTICLES))


def read_a_part(iteration):
    step = (iteration.index - 1) // monitor.STRIDE
    assert iteration["particles/beam/qm"][7] == monitor.expected(step, "qm", PARTICLES)[7]


@pytest.mark.slow
@pytest.mark.parametrize("body", [read_x, read_a_part, lambda it: monitor.check(it, PARTICLES)])
def test_after_a_few_iterations_the_body_waits_for_nothing(path, slow_disk, body):
    iterations = iter(ops.open(path))
    for _ in range(6):
        body(next(iterations))
    with counting() as counts:
        assert sum(1 for iteration in iterations if body(iteration) or True) == TURNS - 6
    assert counts.rounds == 0 and helper_threads() == []


def test_only_what_the_body_reads_is_fetched(tmp_path, slow_disk):
    series = ops.open(monitor.write(tmp_path / "v.bp5", 40, 20_000, "variable"))
    with counting() as counts:
        for iteration in series:
            iteration["particles/beam/id"][...]
    assert counts.bytes < 1.1 * 40 * 20_000 * 8
    with counting() as counts:
        for position, iteration in enumerate(series):
            if position % 10 == 5:
                iteration["particles/beam/id"][...]
    # The metadata comes in batches, so all of it is read, but no further array.
    assert counts.bytes < 4 * 20_000 * 8 + 1.05 * (tmp_path / "v.bp5" / "md.0").stat().st_size


def test_neighbouring_arrays_take_one_request(tmp_path, slow_disk):
    series = ops.open(monitor.write(tmp_path / "v.bp5", 100, 500, "variable"))
    with counting() as counts:
        for iteration in series:
            [iteration.particles["beam"][name][...] for name in monitor.COMPONENTS]
    assert counts.reads < 4 * 100


def test_a_fast_disk_has_no_helper(path, fast_disk):
    for iteration in ops.open(path):
        read_x(iteration)
        assert helper_threads() == []


@pytest.mark.slow
def test_tables_analyses_and_datasets_wait_seldom(path, slow_disk, monkeypatch):
    def results(series):
        data = xarray.open_dataset(series, engine="openpmd")["position_x"].to_pandas()
        return series.table("particles/beam"), beam.moments(series), data

    with counting() as ahead:
        found = results(ops.open(path))
    monkeypatch.setenv("OPENPMD_STREAM_REQUESTS", "1")
    with counting() as serial:
        expected = results(ops.open(path))
    assert all(one.equals(other) for one, other in zip(found, expected, strict=True))
    # In BP, batches lower the serial count too, so a share of it would say little.
    most = {"m.bp5": 190, "v.bp5": 120, "m.bp4": 100, "m_%T.bp5": 300}
    assert ahead.rounds < most.get(os.path.basename(path), serial.rounds / 3) < serial.rounds / 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize("real", REAL, ids=name_of)
def test_real_output_reads_the_same(real, monkeypatch, request):
    def everything():
        series, found = ops.open(real), []
        for iteration in series:
            for one in iteration.components().values():
                found.append((one.path, repr(one.attrs), one[...].tobytes(), one[:1].tobytes()))
        return found, series.problems

    expected = everything()
    request.getfixturevalue("slow_disk")
    monkeypatch.setattr(latency, "FEWEST_WAITS", 0)
    assert everything() == expected


def test_each_read_gives_an_array_of_its_own(tmp_path, slow_disk):
    for iteration in ops.open(runs.write(tmp_path / "variable.bp5", range(20))):
        rho = iteration["meshes/rho"]
        rho[:6][:] = 0
        rho[...][:] = 0
        assert run_of(iteration) == 1


def test_arrays_may_change_their_length_and_go(tmp_path, slow_disk):
    def length(seed):
        return 100 - 4 * seed

    def fill(writer):
        if writer.seed % 7 != 6:
            writer.whole("meshes/rho", layouts.ramp(writer.seed, length(writer.seed)))
        writer.whole("meshes/other", np.ones(1))

    layouts.write(tmp_path / "s.bp5", fill, indices=range(24))
    series = ops.open(tmp_path / "s.bp5")
    found = [it["meshes/rho"][10:14].tolist() for it in series if "meshes/rho" in it]
    each = (series[number] for number in series.indices)
    assert found == [it["meshes/rho"][10:14].tolist() for it in each if "meshes/rho" in it]
    assert 20 < len(found) + 1 < 24 and found[-1] == []


def test_damage_shows_at_its_own_iteration(tmp_path, slow_disk):
    path = runs.write(tmp_path / "group.h5", range(40))
    with h5py.File(path, "r+") as file:
        del file["data/30/meshes/rho"]
        rho = file.create_dataset("data/30/meshes/rho", (8,), "f8", compression="gzip")
        rho.id.write_direct_chunk((0,), b"this is not gzip")
    series, seen = ops.open(path), []
    with pytest.raises(ops.DamagedError, match="/data/30/meshes/rho"):
        for iteration in series:
            assert series._view.log.problems() == []
            seen.append(run_of(iteration))
    assert len(seen) == 30


@pytest.mark.parametrize("reads_it", [True, False])
def test_a_repair_is_told_where_the_body_meets_it(tmp_path, slow_disk, reads_it):
    path = runs.write(tmp_path / "group.h5", range(30))
    with h5py.File(path, "r+") as file:
        del file["data/20/meshes/rho"].attrs["unitSI"]
    warned = []
    for iteration in ops.open(path):
        try:
            if reads_it or iteration.index != 20:
                assert iteration["meshes/rho"].attrs["unitSI"] == run_of(iteration)
        except ops.ProblemWarning:  # the tests turn it into an error
            warned.append(iteration.index)
    assert warned == ([20] if reads_it else [])


def test_iterations_that_are_kept_keep_no_values(tmp_path, slow_disk):
    series = ops.open(runs.write(tmp_path / "variable.bp5", range(60), cells=50_000))
    tracemalloc.start()
    kept = [iteration for iteration in series if iteration["meshes/rho"][:40_000][0]]
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(kept) == 60 and size < 60 * 40_000


def test_a_broken_file_is_announced_at_its_turn(tmp_path, slow_disk):
    path = runs.write(tmp_path / "file_%T.bp5", range(30))
    os.truncate(tmp_path / "file_20.bp5" / "md.0", 50)
    with pytest.warns(ops.ProblemWarning) as caught:
        warned = {iteration.index: len(caught) for iteration in ops.open(path)}
    assert warned == {number: int(number > 20) for number in range(30) if number != 20}


@pytest.mark.filterwarnings("ignore:.*written again after a restart")
def test_a_refresh_discards_what_was_fetched(tmp_path, slow_disk):
    path = runs.write(tmp_path / "variable.bp5", range(30))
    series, found = ops.open(path), {}
    for iteration in series:
        found[iteration.index] = run_of(iteration)
        if iteration.index == 15:
            runs.write(path, range(17, 30), run=2, append=True)
            series.refresh()
    assert found == {number: 1 + (number >= 17) for number in range(30)}


def test_memory_is_bounded(tmp_path, slow_disk, monkeypatch):
    monkeypatch.setattr(loop, "AHEAD_BYTES", 2 << 20)
    series = ops.open(runs.write(tmp_path / "variable.bp5", range(60), cells=50_000))
    tracemalloc.start()
    assert all(iteration["meshes/rho"][...][0] for iteration in series)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 << 20 < peak < 5 << 20


def test_an_abandoned_loop_leaves_no_thread(path, slow_disk):
    for position, iteration in enumerate(ops.open(path)):
        read_x(iteration)
        if position == 10:
            assert helper_threads()
            break
    assert helper_threads() == []


@pytest.mark.slow
def test_both_sides_of_a_fork_finish_the_loop(path):
    code = """
child, total = None, 0
for position, iteration in enumerate(ops.open(sys.argv[1])):
    total += len(iteration["particles/beam/id"][...]) + len(iteration.attrs)
    if position == 12:
        child = os.fork()
if not child:
    os._exit(total != 40 * 603)
print(total == 40 * 603, os.waitpid(child, 0)[1])
"""
    assert run_python(ALL_SLOW + code, path) == "True 0"


@pytest.mark.slow
def test_ctrl_c_ends_the_process(path):
    code = """
while True:
    for position, iteration in enumerate(ops.open(sys.argv[1])):
        iteration["particles/beam/id"][...]
        if position == 12:
            print(flush=True)
"""
    words = [sys.executable, "-c", ALL_SLOW + code, path]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        # A library loses it if it comes in a finaliser. Then a user presses the keys again.
        for _ in range(20):
            process.send_signal(signal.SIGINT)
            try:
                process.wait(3)
                break
            except subprocess.TimeoutExpired:
                continue
        process.kill()
        assert b"KeyboardInterrupt" in process.stderr.read()
    assert process.returncode == -signal.SIGINT
