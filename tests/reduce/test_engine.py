"""One pass: in order, on any number of workers, and past damage, for every analysis alike."""

import h5py
import pytest
from support import monitor, runs

import openpmd_stream as ops
from openpmd_stream import beam, plot
from openpmd_stream.core.view import as_view
from openpmd_stream.parallel import Workers
from openpmd_stream.reduce.engine import Reducer, run


class Collect(Reducer):
    def __init__(self, damaged=(), goes_on=True):
        self.damaged, self.goes_on_past_damage = damaged, goes_on

    def start(self):
        return []

    def measure(self, iteration):
        if iteration.index in self.damaged:
            raise ops.DamagedError("bad bytes")
        return float(iteration["meshes/rho"][0])

    def merge(self, state, number, part):
        return [*state, (number, part)]

    def finish(self, state):
        return tuple(state)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return runs.write(tmp_path_factory.mktemp("engine") / "variable.bp5", range(9))


@pytest.mark.parametrize("workers", [1, 2])
def test_parts_are_merged_in_order_and_damage_is_named(path, workers):
    steps = []
    with pytest.warns(ops.ProblemWarning, match="unreadable iteration 4: bad bytes"):
        result = run(
            as_view(path), Collect([4]), Workers(workers), lambda *step: steps.append(step)
        )
    assert result == tuple((number, 1000 + number) for number in range(9) if number != 4)
    assert steps == [(done, 9) for done in range(1, 10)]


def test_strict_reading_stops_at_damage(path):
    with pytest.raises(ops.DamagedError, match="strict"):
        run(as_view(ops.open(path, strict=True)), Collect([4]))


def test_a_sum_with_a_gap_is_an_error_and_not_a_smaller_sum(path):
    with pytest.raises(ops.DamagedError, match="bad bytes"):
        run(as_view(path), Collect([4], goes_on=False))


@pytest.fixture
def damaged_in_second_turn(tmp_path):
    """The damage shows only when the values are unpacked, so no cheap look finds it."""
    path = monitor.write(tmp_path / "m.h5", steps=3)
    with h5py.File(path, "r+") as file:
        position = file["data/939/particles/beam/position"]
        values, attrs = position["x"][...], dict(position["x"].attrs)
        del position["x"]
        position.create_dataset("x", data=values, compression="gzip").attrs.update(attrs)
        position["x"].id.write_direct_chunk((0,), b"no gzip")
    return ops.open(path)


@pytest.mark.parametrize(
    "numbers_in",
    [lambda series: beam.moments(series).index, lambda series: beam.tracks(series)["iteration"]],
    ids=["moments", "tracks"],
)
def test_analyses_go_on_past_a_damaged_iteration(damaged_in_second_turn, numbers_in):
    with pytest.warns(ops.ProblemWarning, match="unreadable iteration 939"):
        assert numbers_in(damaged_in_second_turn).values.tolist() == [1, 1877]


def test_the_histogram_of_a_damaged_iteration_is_an_error(damaged_in_second_turn):
    with pytest.raises(ops.DamagedError, match="position/x"):
        plot.phase_space(damaged_in_second_turn, 939)


def test_tracks_of_nothing_readable_are_an_error(damaged_in_second_turn):
    with pytest.warns(ops.ProblemWarning), pytest.raises(ops.DamagedError, match="position/x"):
        beam.tracks(damaged_in_second_turn.select(indices=[939]))
