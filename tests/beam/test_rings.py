"""Turns that mean something, tunes with a clear line, footprints, and losses by turn."""

import json

import numpy as np
import pytest
from support import DATA, RING, THREE_MONITORS, beams, run

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam import loss, spectrum
from openpmd_stream.sources.latency import totals


def outputs_at(path, places, **more):
    """A slice takes a quarter of a metre."""
    one = {"id": np.ones(1, "u8")}
    return beams.write_beams(path, {1 + int(4 * s): (one, {"s_ref": s} | more) for s in places})


@pytest.mark.parametrize(
    "places",
    [
        [0, 0.25, 1.25, 1.75, 2.75, 3],  # a FODO cell
        [0, 0.5, 5.5, 6, 7, 7.5, 12.5, 13, 15],  # a chicane
        [0, 1, 4, 5],
        [0, 10, 20, 30, 40, 50, 53, 59],  # a ring, and then an extraction line
        [*range(0, 600, 10), 593],
        [0, 10, 20, 30, 40, 50, 60, 70, 200, 400],  # only some turns
    ],
    ids=lambda places: str(places)[:30],
)
def test_without_a_pattern_throughout_there_are_no_turns(tmp_path, places):
    series = outputs_at(tmp_path / "s.h5", places)
    table = series.table("particles/beam")
    assert "turn" not in table and "circumference" in table.attrs["notes"][0]
    with pytest.raises(ValueError, match="circumference"):
        series.select(turns=[0])


def test_some_turns_say_that_they_need_the_circumference_and_are_right_with_it(tmp_path):
    series = outputs_at(tmp_path / "s.h5", range(0, 500, 50))
    assert "only some turns" in beam.moments(series).attrs["notes"][-1]
    with pytest.warns(UserWarning, match="only some turns"):
        series.select(turns=[5])
    (monitor,) = beam.monitors(series, circumference=10)
    table = monitor.table("particles/beam")
    assert table["turn"].tolist() == list(range(0, 50, 5)) and table.attrs["notes"] == []


def test_a_circumference_counts_more_than_the_period(tmp_path):
    series = outputs_at(tmp_path / "s.h5", range(0, 160, 10), period=0)
    assert len(beam.monitors(series)) == 16
    assert "repeat every 10 m" in series.table("particles/beam").attrs["notes"][0]
    with pytest.raises(ValueError, match=r"one pass.*circumference"):
        beam.tunes(series)
    (monitor,) = beam.monitors(series, circumference=10)
    assert monitor.table("particles/beam")["turn"].tolist() == list(range(16))
    (at_end,) = beam.monitors(DATA / "monitor_at_end" / "monitor.bp5", circumference=25.2)
    assert at_end.table("particles/beam")["turn"].tolist() == list(range(12))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "text", "right"),
    [
        ([5, 0], "5,0", [0, 5]),
        (3, "3", [3]),
        (slice(1, 5, 2), "1:5:2", [1, 3]),
        (slice(4, None), "4:", [4, 5]),
        (slice(None, 2), ":2", [0, 1]),
        (-1, "-1", [5]),
        ([0, -2, 4], "0,-2,4", [0, 4]),
        (slice(-2, None), "\N{MINUS SIGN}2:", [4, 5]),
        (slice(-99, -1, 2), "-99:-1:2", [0, 2, 4]),
    ],
)
def test_select_turns(turns, text, right):
    table = ops.open(THREE_MONITORS).select(turns=turns).table("particles/beam")
    assert table["turn"].tolist() == sorted(3 * right)
    printed = json.loads(
        run("stats", THREE_MONITORS, "--turns", text, "--monitor", 1, "--json").stdout
    )
    assert [row["turn"] for row in printed] == right


def test_turns_that_are_refused(dest):
    series = ops.open(RING)
    for turns, error in (
        ([30], KeyError),
        ([-31], KeyError),
        (slice(None, None, -1), ValueError),
        (slice(0, 9, 0), ValueError),
        ("1", ValueError),
    ):
        with pytest.raises(error, match="urn"):
            series.select(turns=turns)
    assert run("stats", RING, "--turns", "1-5").returncode == 2
    assert run("convert", RING, dest, "--turns", "1", "--require-complete").returncode == 2
    assert run("convert", RING, dest, "--turns", "10:30:5", "--every", 2).returncode == 0
    assert ops.open(dest).table("particles/beam")["turn"].tolist() == [10, 20]


def test_a_turn_is_found_without_reading_the_others_even_if_periods_start_again(
    tmp_path, fast_disk
):
    one = {"id": np.ones(1, "u8")}
    rising = {n: (one, {"s_ref": n, "period": n}) for n in range(600)}
    series = beams.write_beams(tmp_path / "a.bp5", rising)
    before = totals.reads
    assert series.select(turns=[100, 500]).indices == [100, 500] and totals.reads - before < 200
    again = {n: (one, {"s_ref": n, "period": n % 20}) for n in range(50)}
    assert beams.write_beams(tmp_path / "b.bp5", again).select(turns=[15]).indices == [15, 35]


def test_the_synchrotron_line_is_no_tune():
    path = DATA / "dispersive_ring" / "monitor.bp5"
    each = beam.tunes(beam.tracks(path))
    assert (abs(each - [0.5173, 0.4833]) < 0.02).all(axis=None)
    np.testing.assert_allclose(beam.footprint(path)[["qx", "qy"]], each, atol=1e-12)
    assert abs(beam.tunes(path)["x"] - 0.5173) < 0.02
    by_delta = beam.tunes(beam.tracks(path, columns=["x", "px", "delta"]))
    by_pt = beam.tunes(beam.tracks(path, columns=["x", "px", "pt"]))
    np.testing.assert_allclose(by_delta["x"], by_pt["x"], atol=1e-4)
    np.testing.assert_allclose(each["x"], beam.optics(path)["qx"], atol=1e-4)
    with pytest.warns(UserWarning, match="no energy"):
        beam.tunes(beam.tracks(path, columns=["x", "px"]))


N = np.arange(200.0)
COS, SIN, SLOW = np.cos(2 * np.pi * 0.71 * N), -np.sin(2 * np.pi * 0.71 * N), np.cos(0.2 * N)
NOISE = np.random.default_rng(0).normal(size=(2, 200))


@pytest.mark.parametrize(
    ("arrays", "tune"),
    [
        ((COS, SIN), 0.71),
        ((COS,), 0.29),
        ((COS[:8], SIN[:8]), 0.71),
        ((COS[:7], SIN[:7]), np.nan),
        ((COS * np.exp(-N / 25), SIN * np.exp(-N / 25)), 0.71),  # it decoheres
        ((COS + NOISE[0] / 2, SIN + NOISE[1] / 2), 0.71),
        ((COS + N / 50, SIN), 0.71),
        ((COS + 50 * SLOW + 20 * SLOW**2, SIN + 9 * SLOW, SLOW), 0.71),
        ((COS, SIN, 1e-3 * COS), 0.71),  # the energy echoes the betatron motion
        ((3 * SLOW, SLOW, SLOW), np.nan),
        ((COS, SIN, np.cos(2 * np.pi * 0.3585 * N)), 0.71),  # its square lies near the tune
        (NOISE, np.nan),
        ((N, 1 + 0 * N), np.nan),
        ((np.log(2 + N), 1 / (2 + N)), np.nan),
        ((np.tanh(N / 40) + NOISE[0] / 500, NOISE[1]), np.nan),
        ((0.3 + 0 * N, 0 * N), np.nan),
    ],
)
def test_a_tune_needs_a_clear_line(arrays, tune):
    (found,) = spectrum.tunes_of(spectrum.Plane(*(one[None] for one in arrays)))
    assert found == pytest.approx(tune, abs=2e-3, nan_ok=True)


TURNS, PARTICLES, REACH = 512, 150, 0.6


@pytest.fixture(scope="module")
def henon(tmp_path_factory):
    return beams.write_henon(tmp_path_factory.mktemp("henon") / "m.bp5", TURNS, PARTICLES, REACH)


@pytest.fixture(scope="module")
def footprint(henon):
    return beam.footprint(henon)


def mapped():
    return list(beams.henon(TURNS, *beams.henon_start(PARTICLES, REACH)))


def test_a_footprint_knows_where_each_particle_started_and_when_it_was_lost(footprint):
    turns = np.bincount(np.concatenate([ids for ids, *_ in mapped()]).astype(int))
    assert footprint.index.tolist() == list(range(PARTICLES)) and 10 < (turns < TURNS).sum() < 140
    assert np.array_equal(footprint["turns"], turns)
    np.testing.assert_array_equal(footprint["lost_turn"], np.where(turns < TURNS, turns, np.nan))
    np.testing.assert_array_equal(footprint[["x0", "y0"]].T, beams.henon_start(PARTICLES, REACH))
    assert (
        footprint["qx"][turns < 8].isna().all() and footprint["diffusion"][turns < 16].isna().all()
    )


def test_regular_orbits_have_their_rotation_number_and_chaotic_ones_stand_out(footprint):
    near = footprint[np.hypot(footprint["x0"], footprint["y0"]) < 0.2]
    turns = mapped()
    for number, row in near.iterrows():
        y = np.array([(y - 1j * py)[ids == number][0] for ids, _, _, y, py in turns])
        # A weighted Birkhoff average of the phase advance, which needs no spectrum.
        t = np.arange(1, TURNS) / TURNS
        advance = np.average(np.angle(y[1:] / y[:-1]), weights=np.exp(-1 / (t * (1 - t))))
        assert row["qy"] == pytest.approx(advance / 2 / np.pi, abs=1e-6)
    doomed = footprint[footprint["lost_turn"] > 64]
    assert len(near) > 5 and len(doomed) > 2
    assert doomed["diffusion"].min() > near["diffusion"].max() + 1


@pytest.mark.slow
def test_batches_and_workers_do_not_change_a_footprint(henon, footprint):
    calls = []
    options = {"max_memory": 60 * 48 * TURNS, "progress": lambda *a: calls.append(a)}
    found = beam.footprint(henon, workers=2, **options)
    np.testing.assert_allclose(found, footprint, atol=1e-6)
    assert calls[: 2 * TURNS] == [(done, 3 * TURNS) for done in range(1, 2 * TURNS + 1)]
    assert calls == sorted(set(calls)) and calls[-1] == (3 * TURNS, 3 * TURNS)
    with pytest.raises(MemoryError, match="max_memory"):
        beam.footprint(henon, max_memory=100)
    with pytest.raises(ValueError, match="3 monitors"):
        beam.footprint(THREE_MONITORS)


@pytest.mark.slow
@pytest.mark.parametrize("ids_in_a_pass", [60, 1000])
def test_losses_by_turn_need_only_the_monitor(henon, footprint, monkeypatch, ids_in_a_pass):
    monkeypatch.setattr(loss, "_IDS_IN_A_PASS", ids_in_a_pass)
    lost = beam.losses(henon, by="turn")
    right = np.bincount(footprint["lost_turn"].dropna().astype(int), minlength=TURNS)
    assert lost.index.tolist() == list(range(TURNS)) and np.array_equal(lost["count"], right)
    np.testing.assert_allclose(lost["charge_C"], 1e-19 * right)


def test_a_particle_that_comes_does_not_hide_one_that_goes(tmp_path):
    ids = {0: [1, 2], 1: [2, 3], 2: [2, 3]}
    outputs = {
        n: ({"id": np.array(one, float)}, {"s_ref": n, "period": n}) for n, one in ids.items()
    }
    lost = beam.losses(beams.write_beams(tmp_path / "s.h5", outputs), by="turn")
    assert lost["count"].tolist() == [0, 1, 0] and "charge" in lost.attrs["notes"][0]


def test_floats_that_are_no_whole_numbers_are_no_ids(tmp_path):
    series = beams.write_beams(tmp_path / "s.h5", {0: ({"id": np.array([1, 2.0**60])}, {})})
    with pytest.raises(ValueError, match="floats"):
        beam.tracks(series)


def test_a_random_walk_is_not_taken_for_a_slow_line():
    walks = np.random.default_rng(0).normal(size=(2, 1000, 256)).cumsum(axis=2)
    assert np.isfinite(spectrum.tunes_of(spectrum.Plane(*walks))).mean() < 0.01
    phase = 2 * np.pi * 0.985 * N[None]
    (slow,) = spectrum.tunes_of(spectrum.Plane(np.cos(phase), -np.sin(phase)))
    assert slow == pytest.approx(0.985, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("along", "across"), [("z", "xy"), ("y", "xz"), ("x", "yz")])
def test_tunes_are_of_the_axes_across_the_beam(tmp_path, along, across):
    def output(ids, *arrays):
        names = [f"{record}/{axis}" for axis in across for record in ("position", "momentum")]
        forward = {f"position/{along}": 0 * arrays[0], f"momentum/{along}": 9 + 0 * arrays[0]}
        return {"id": ids, **dict(zip(names, arrays, strict=True)), **forward}, {}

    turns = beams.henon(64, *beams.henon_start(5, 0.02))
    outputs = {turn: output(*arrays) for turn, arrays in enumerate(turns)}
    series = beams.write_beams(tmp_path / "s.h5", outputs, software="other")
    each = beam.footprint(series)
    for found in (
        beam.tunes(series)[list(across)],
        beam.tunes(beam.tracks(series))[list(across)].mean(),
        each[[f"q{axis}" for axis in across]].mean(),
    ):
        np.testing.assert_allclose(found, beams.HENON_TUNES, atol=1e-3)
    assert ops.plot.frequency_map(each).axes[0].get_ylabel().endswith(f"Q{across[1]}")
    assert f"initial {across[1]}" in ops.plot.dynamic_aperture(each).axes[0].get_ylabel()
    assert {"qx", "qy"} <= set(beam.footprint(series, axis="z"))
