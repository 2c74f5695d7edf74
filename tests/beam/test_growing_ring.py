"""Turns and monitors, as the outputs come: those of the finished series, or none."""

import pytest
from support import DATA, OLD_THREE_MONITORS, RING, THREE_MONITORS, ring_writer

from openpmd_stream.core.view import open_view
from openpmd_stream.ring.finding import find_ring
from openpmd_stream.ring.growing import GrowingRing
from openpmd_stream.ring.turns import Passage, passage


def places_as_they_come(path, may_join_late=False):
    """Each known number is checked against the finished series'."""
    view = open_view(path)
    finished, growing = find_ring(view), GrowingRing(str(path), may_join_late)
    passages, found = [passage(iteration) for iteration in view], []
    for one in passages:
        growing.see(one)
        found.append(growing.place(one))
        for early, right in zip(found[-1], finished.locate(one), strict=True):
            assert early in (None, right)
    growing.finish()
    assert [growing.place(one) for one in passages] == [finished.locate(one) for one in passages]
    return found


@pytest.mark.parametrize("path", [THREE_MONITORS, DATA / "monitor_at_end" / "monitor.bp5"])
def test_a_stored_period_tells_all_at_once(path):
    assert all(None not in place for place in places_as_they_come(path))


@pytest.mark.parametrize("path", [RING, OLD_THREE_MONITORS])
def test_a_few_outputs_without_a_period_tell_nothing(path):
    assert set(places_as_they_come(path)) == {(None, None)}


def test_even_gaps_at_first_do_not_pass_for_turns(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp5", [1] * 52, places=(0, 5, 10, 15), period=False)
    assert places_as_they_come(path)[46:] == [(None, None), (11, 3), *((12, k) for k in range(4))]


@pytest.mark.parametrize("places", [(0, 5, 5), (0, 5, 30)])
def test_monitors_in_one_place_and_at_both_ends(tmp_path, places):
    path = ring_writer.write(tmp_path / "m.bp5", [1] * 51, places=places)
    assert places_as_they_come(path)[-3:] == [(16, 0), (16, 1), (16, 2)]


def test_a_reader_that_joins_in_the_middle_of_a_turn(tmp_path):
    path = ring_writer.write(tmp_path / "m.bp5", [1] * 12, places=(0, 5, 12), first=1)
    found = places_as_they_come(path, may_join_late=True)
    assert found[:6] == [(0, None), (0, None), (1, 0), (1, 1), (1, 2), (2, 0)]


def test_an_unreadable_output_makes_the_count_of_monitors_doubtful():
    growing = GrowingRing("m.bp5", may_join_late=False)
    growing.see(Passage(1, 0.0, 0))
    growing.expect_gaps()
    growing.see(Passage(20, 12.0, 0))
    assert growing.place(Passage(20, 12.0, 0)) == (0, None)
