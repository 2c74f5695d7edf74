"""Turns and monitors, as the outputs come: those of the finished series, or none."""

import pytest
from support import DATA, OLD_THREE_MONITORS, RING, THREE_MONITORS, WARPX, ring_writer

from openpmd_stream.core.view import open_view
from openpmd_stream.ring import finding
from openpmd_stream.ring.finding import TurnFinder, find_ring
from openpmd_stream.ring.turns import Passage, passage, passage_of, turn_columns


def places_as_they_come(path, may_join_late=False):
    """Each known number is checked against the finished series'."""
    view = open_view(path)
    finished, growing = find_ring(view), TurnFinder(str(path), may_join_late=may_join_late)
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
    growing = TurnFinder("m.bp5")
    growing.see(Passage(1, 0.0, 0))
    growing.expect_gaps()
    growing.see(Passage(20, 12.0, 0))
    assert growing.place(Passage(20, 12.0, 0)) == (0, None)


@pytest.fixture
def loaded(monkeypatch):
    """The iterations whose attributes the finder reads."""
    numbers = []

    def noting(iteration):
        numbers.append(iteration.index)
        return passage(iteration)

    monkeypatch.setattr(finding, "passage", noting)
    return numbers


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("count", [10, 47, 100])
@pytest.mark.parametrize("places", [(0,), (0, 5, 12), (0, 5, 5), (0, 5, 30)], ids=str)
def test_a_stored_period_spares_most_reads(tmp_path, loaded, places, count, first):
    view = open_view(ring_writer.write(tmp_path / "m.bp5", [1] * count, places, first=first))
    ring, of_all = find_ring(view), TurnFinder(view.path)
    is_from_start_of_turn = first % len(places) == 0
    assert len(loaded) == (2 * len(places) + 1 if is_from_start_of_turn else min(count, 48))
    passages = [passage(iteration) for iteration in view]
    of_all.settle(passages, reversed(passages))
    assert (ring.circumference, ring.monitors) == (of_all.ring.circumference, of_all.ring.monitors)
    assert list(map(ring.locate, passages)) == list(map(of_all.ring.locate, passages))


def test_a_monitor_that_skips_the_first_turn_is_found(tmp_path):
    path = ring_writer.write(tmp_path / "m_%T.h5", [1] * 60, places=(0, 12))
    (tmp_path / "m_14.h5").unlink()
    assert len(find_ring(open_view(path)).monitors) == 2


def test_a_series_without_path_lengths_costs_one_read(loaded):
    assert find_ring(open_view(WARPX["window"])) is None and len(loaded) == 1


def test_turns_from_plain_values():
    attrs = [{"s_ref": 30.0 * (k // 2) + 12 * (k % 2), "period": k // 2} for k in range(8)]
    passages = [passage_of(10 * k, one) for k, one in enumerate(attrs)]
    finder = TurnFinder("m.bp5")
    finder.settle(passages, reversed(passages))
    assert turn_columns(finder.ring, passages[5]) == {"turn": 2, "monitor": 1}
    assert passage_of(1, {"s_ref": 0.0, "mass_ref": 0.0}) is passage_of(1, {}) is None
