"""Turns come from a period that advances, or from the reference particle's place in the lab."""

import json
import shutil

import h5py
import numpy as np
import pytest
from support import OLD_THREE_MONITORS, RING, call

import openpmd_stream as ops
from openpmd_stream import beam

LENGTH = 25.2


def on_a_circle(s, miss=0.0):
    radius = LENGTH / (2 * np.pi)
    angle = s / radius * (1 + miss)
    return radius * (np.cos(angle) - 1), radius * np.sin(angle), -np.sin(angle), np.cos(angle)


def on_a_line(s):
    return 0, s, 0, 1


def write(path, paths, place=None, periods=None, numbers=None):
    with h5py.File(path, "w") as file:
        file.attrs.update(openPMD="1.1.0", basePath="/data/%T/", particlesPath="particles/")
        file.attrs.update(software="ImpactX", iterationEncoding="groupBased")
        file.attrs["openPMDextension"] = np.uint32(0)
        for k, s in enumerate(paths):
            iteration = file.create_group(f"data/{numbers[k] if numbers else 1 + 17 * k}")
            iteration.attrs.update(time=0.0, dt=1.0, timeUnitSI=1.0)
            species = iteration.create_group("particles/beam")
            species["id"] = np.arange(2)
            species["id"].attrs.update(unitSI=1.0, unitDimension=np.zeros(7), timeOffset=0.0)
            species.attrs["s_ref"] = float(s)
            if place:
                names = "x_ref", "z_ref", "px_ref", "pz_ref"
                species.attrs.update(zip(names, map(float, place(s)), strict=True))
                species.attrs.update(y_ref=0.0, py_ref=0.0)
            if periods is not None:
                species.attrs["period"] = float(periods[k])
    return path


def places(path):
    """The turn and monitor of each output, which the table and `watch` agree on, and the notes."""
    table = ops.open(path).table("particles/beam")
    found = table.reindex(columns=["turn", "monitor"]).fillna(-1).astype(int).to_numpy().tolist()
    if "turn" in table and table["turn"].max():
        done = call("watch", path, "--json")
        assert [json.loads(row)["turn"] for row in done.stdout.splitlines()] == [*table["turn"]]
    return [tuple(one) for one in found], " ".join(table.attrs["notes"])


@pytest.mark.parametrize("miss", [0, 1e-4])
@pytest.mark.parametrize(("monitors", "turns"), [(3, 5), (3, 30), (2, 9), (60, 3)])
@pytest.mark.parametrize("has_period", [False, True])
def test_evenly_spaced_monitors_and_unrolled_rings(tmp_path, monitors, turns, has_period, miss):
    paths = LENGTH / monitors * np.arange(monitors * turns)
    periods = [0] * len(paths) if has_period else None
    path = write(tmp_path / "m.h5", paths, lambda s: on_a_circle(s, miss), periods)
    assert places(path) == ([divmod(k, monitors) for k in range(len(paths))], "")
    assert [len(one) for one in beam.monitors(path)] == [turns] * monitors


def test_monitors_close_to_each_other_stay_apart(tmp_path):
    paths = [LENGTH * turn + at for turn in range(6) for at in (0, 0.02, 12)]
    path = write(tmp_path / "m.h5", paths, on_a_circle)
    assert places(path)[0] == [divmod(k, 3) for k in range(18)]


@pytest.mark.parametrize("count", [10, 100])
def test_a_line_has_no_turns_unless_the_user_gives_a_length(tmp_path, count):
    path = write(tmp_path / "m.h5", 2.2 * np.arange(count), on_a_line)
    found, notes = places(path)
    assert set(found) == {(-1, -1)} and "does not come back" in notes
    (cells,) = beam.monitors(path, circumference=2.2)
    assert cells.table("particles/beam")["turn"].tolist() == list(range(count))


def test_a_period_that_advances_counts_in_a_straight_channel(tmp_path):
    paths = [3.0 * period + at for period in range(7) for at in (0, 1)]
    path = write(tmp_path / "m.h5", paths, on_a_line, [k // 2 for k in range(14)])
    assert places(path) == ([divmod(k, 2) for k in range(14)], "")


@pytest.mark.parametrize("numbers", [None, "irregular"])
@pytest.mark.parametrize(("monitors", "turns"), [(1, 8), (2, 8), (3, 40)])
def test_a_period_may_change_its_length(tmp_path, monitors, turns, numbers):
    gaps = np.repeat(1 + 0.03 * np.arange(turns), monitors) * np.tile([1, 2, 4][:monitors], turns)
    numbers = numbers and [k * (k + 9) // 2 for k in range(len(gaps))]
    periods = [k // monitors for k in range(len(gaps))]
    path = write(tmp_path / "m.h5", np.cumsum(gaps) - gaps[0], on_a_line, periods, numbers)
    right = [(k // monitors, k % monitors if monitors > 1 else -1) for k in range(len(gaps))]
    assert places(path) == (right, "")


def test_one_place_leaves_open_whether_turns_were_left_out(tmp_path):
    assert "wrong if the run wrote only some turns" in places(RING)[1]
    paths = [5 * LENGTH * turn + at for turn in range(6) for at in (0, 4, 12)]
    assert "only some turns" in places(write(tmp_path / "m.h5", paths, on_a_circle))[1]
    assert places(OLD_THREE_MONITORS)[1] == ""


@pytest.mark.parametrize("name", ["m.h5", "m.bp5", "m_%T.bp4"])
def test_a_copy_keeps_its_turns_without_its_hidden_files(tmp_path, name):
    ops.convert(RING, tmp_path / "cluster" / name, every=3)
    shutil.copytree(tmp_path / "cluster", tmp_path / "home", ignore=shutil.ignore_patterns(".*"))
    table = ops.open(tmp_path / "home" / name).table("particles/beam")
    assert table["turn"].tolist() == list(range(0, 30, 3))
    ops.convert(tmp_path / "home" / name, tmp_path / "again.h5", every=2)
    assert ops.open(tmp_path / "again.h5").table("")["turn"].tolist() == list(range(0, 30, 6))
    assert ops.verify(RING, tmp_path / "cluster" / name, allow_partial=True).present


def test_a_copy_keeps_the_circumference_that_overrode_the_period(tmp_path):
    path = write(tmp_path / "m.h5", 2.0 * np.arange(12), on_a_line, [k // 4 for k in range(12)])
    ops.convert(path, tmp_path / "copy" / "c.h5", circumference=2.0)
    copy = shutil.copy(tmp_path / "copy" / "c.h5", tmp_path / "home.h5")
    assert ops.open(copy).table("")["turn"].tolist() == list(range(12))


def test_an_alarm_waits_for_the_turns_of_an_unrolled_ring(tmp_path):
    for k in range(9):
        write(tmp_path / f"m_{1 + 17 * k}.h5", [LENGTH * k], on_a_circle, [0], [1 + 17 * k])
    done = call("watch", tmp_path / "m_%T.h5", "--timeout", 0.1, "--stop-if", "turn > 3")
    assert done.returncode == 4 and "iteration 69: turn > 3, with turn = 4" in done.stderr
