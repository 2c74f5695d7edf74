"""What a script's loops cost: memory that stays flat, and requests that overlap."""

import gc
import itertools
import sys
import tracemalloc

import numpy as np
import openpmd_api as real
import pytest
from support import helper_threads, monitor

from openpmd_stream.compat import openpmd_api as io

VARIABLE = '{"iteration_encoding": "variable_based"}'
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


def lines_run_by(action):
    """Unlike calls, they show a comprehension."""
    lines = 0

    def note(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return note

    before = sys.gettrace()
    sys.settrace(note)
    try:
        action()
    finally:
        sys.settrace(before)
    return lines


QUESTIONS = {
    "len": lambda series: len(series.iterations),
    "in": lambda series: (1 in series.iterations, 2 in series.iterations),
    "iter": lambda series: next(iter(series.iterations)),
    "items": lambda series: next(series.iterations.items()),
    "repr": lambda series: (repr(series), repr(series.iterations), repr(series.snapshots())),
}


@pytest.fixture(scope="module", params=["closed", "running"])
def short_and_long(request, tmp_path_factory):
    folder, writers = tmp_path_factory.mktemp("lengths"), []
    paths = [str(folder / "short.bp5"), str(folder / "long.bp5")]
    for path, steps in zip(paths, [100, 1000], strict=True):
        writer = real.Series(path, io.Access.create, VARIABLE)
        writers.append(writer)
        for number in range(steps):
            writer.write_iterations()[10 * number + 1].close()
        if request.param == "closed":
            writer.close()
    yield paths
    for writer in filter(None, writers):
        writer.close()


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_question_in_a_linear_loop_costs_no_more_in_a_long_series(
    short_and_long, fast_disk, question
):
    def cost(path):
        series = io.Series(path, io.Access.read_linear)
        costs = [
            lines_run_by(lambda: QUESTIONS[question](series))
            for _ in itertools.islice(series.read_iterations(), 5)
        ]
        return min(costs)

    short, long = map(cost, short_and_long)
    assert long < short + 450  # going through the numbers just once would add 900


def test_the_answers_keep_up_with_the_writer(tmp_path):
    path = monitor.write(tmp_path / "m.bp4", steps=2)
    series = io.Series(path, io.Access.read_linear)
    assert next(iter(series.read_iterations())).iteration_index == 1
    answers = [
        len,
        lambda iterations: len(list(iterations)),
        lambda iterations: len(list(iterations.items())),
        lambda iterations: sum(monitor.index_of(step) in iterations for step in range(9)),
    ]
    for known, answer in enumerate(answers, 2):
        assert answer(series.iterations) == known
        monitor.start(path, steps=1, first=known).wait()
        assert answer(series.iterations) == known + 1


def test_a_guarded_writer_does_not_go_through_its_iterations_for_each_new_one(
    tmp_path, monkeypatch
):
    loops, theirs = [], real.Iteration_Container.__iter__
    series = io.Series(tmp_path / "m.bp5", io.Access.create, {"iteration_encoding": "group_based"})
    monkeypatch.setattr(
        real.Iteration_Container, "__iter__", lambda it: loops.append(1) or theirs(it)
    )
    for number in range(50):
        series.iterations[number].time = 1.0
    assert loops == []
    assert 49 in series.iterations and loops == [1]
    series.close()
