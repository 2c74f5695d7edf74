"""What a script's loops cost: memory that stays flat, and requests that overlap."""

import gc
import tracemalloc

import numpy as np
import pytest
from support import helper_threads, monitor

from openpmd_stream.compat import openpmd_api as io

LOOPS = {
    "numbers": lambda series: (series.iterations[number] for number in series.iterations),
    "items": lambda series: (iteration for _, iteration in series.iterations.items()),
    "snapshots": lambda series: (iteration for _, iteration in series.snapshots().items()),
    "linear": lambda series: series.read_iterations(),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return monitor.write(tmp_path_factory.mktemp("long") / "m.bp4", steps=120, particles=1000)


@pytest.mark.slow
@pytest.mark.parametrize("access", ["read_only", "read_linear"])
@pytest.mark.parametrize("loop", LOOPS)
def test_memory_stays_flat_though_nothing_is_closed(path, fast_disk, loop, access):
    series, held = io.Series(path, getattr(io.Access, access)), []
    tracemalloc.start()
    try:
        for step, iteration in enumerate(LOOPS[loop](series)):
            beam = iteration.particles["beam"]
            assert beam.attributes and len(beam["position"]["x"].load_chunk()) == 1000
            if step in (39, 119):
                gc.collect()
                held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 80 * 1000  # the index's 1 kB for each iteration


@pytest.mark.parametrize("loop", LOOPS)
def test_on_a_slow_disk_the_next_iterations_are_fetched_ahead(path, slow_disk, loop):
    series, had_helpers = io.Series(path, io.Access.read_only), []
    for step, iteration in enumerate(LOOPS[loop](series)):
        values = iteration.particles["beam"]["position"]["x"][:]
        assert np.array_equal(values, monitor.expected(step, "position/x", 1000))
        had_helpers.append(bool(helper_threads()))
    assert len(had_helpers) == 120 and all(had_helpers[20:100])
    series.close()
    assert not helper_threads()


def test_any_order_of_numbers_gives_the_right_iterations(path, slow_disk):
    iterations = io.Series(path, io.Access.read_only).iterations
    numbers = list(iterations)
    for step in [0, 1, 2, 2, 3, 50, 51, 52, 4, 5, 119, 118, 119, 0]:
        assert iterations[numbers[step]].time == 238.0 * step
