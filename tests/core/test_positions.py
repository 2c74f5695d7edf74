"""`at` and `len` take no longer in a long series, or late in it."""

import os
import sys

import pytest
from support import runs

import openpmd_stream as ops


def calls_of(action):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event == "call"))
    try:
        action()
    finally:
        sys.setprofile(None)
    return sum(events)


@pytest.mark.parametrize("name", ["variable.bp5", "group.bp4", "m_%T.bp5", "m_%T.h5"])
def test_a_late_position_costs_what_an_early_one_does(tmp_path, fast_disk, name):
    series = ops.open(runs.write(tmp_path / name, range(100, 300))).select(start=101)
    assert [series.at(k).index for k in (10, 180, -1, -150)] == [111, 281, 299, 150]
    early = calls_of(lambda: series.at(10))
    assert calls_of(lambda: series.at(180)) < 2 * early > calls_of(lambda: series.at(-150))
    assert len(series) == 199 and calls_of(lambda: len(series)) < 30


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
def test_positions_pass_over_broken_files_and_follow_a_refresh(tmp_path):
    path = runs.write(tmp_path / "m_%T.h5", range(6))
    whole = (tmp_path / "m_2.h5").read_bytes()
    os.truncate(tmp_path / "m_2.h5", 100)
    series = ops.open(path)
    assert [series.at(k).index for k in (1, 2, -4, 4)] == [1, 3, 1, 5]
    with pytest.raises(IndexError, match="has 5 iterations"):
        series.at(5)
    (tmp_path / "m_2.h5").write_bytes(whole)
    assert series.refresh() == [2]
    assert series.at(2).index == 2 and len(series) == 6
