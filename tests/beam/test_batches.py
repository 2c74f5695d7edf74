"""Small bunches are summed together, and large footprints wait in a file. Neither may show."""

import itertools
import os
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pandas
import pytest
from support import beams

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam.small_bunches import SmallBunches
from openpmd_stream.sources import latency

TURNS = 40


@pytest.fixture(autouse=True)
def never_slow(monkeypatch):
    """A busy machine must not pass for slow storage, on which nothing waits for a batch."""
    monkeypatch.setattr(latency, "SLOW_SECONDS", 1e9)


@pytest.fixture
def batched(monkeypatch):
    """The iterations that were measured together."""
    numbers, parts = [], SmallBunches.parts

    def noted(self, alike):
        found = parts(self, alike)
        numbers.extend(found)
        return found

    monkeypatch.setattr(SmallBunches, "parts", noted)
    return numbers


def outputs(axes):
    """A beam that loses particles and gains energy. Some turns are unusual."""
    dice = np.random.default_rng(0)
    for turn in range(TURNS):
        count = 1 if turn == 30 else 2000 - 7 * turn
        paths = [f"{record}/{axis}" for record in ("position", "momentum") for axis in axes]
        arrays = {path: dice.normal(1e-4, 1e-3, count) for path in paths}
        arrays["weighting"] = dice.uniform(1, 2, count) if turn % 2 else np.full(count, 3.0)
        attrs = {"s_ref": 10 * turn, "period": turn, "beta_gamma_ref": 2 + turn}
        attrs |= {"mass_ref": 1e-27 * (1 + turn // 20), "charge_ref": 1e-19 * (1 + turn // 8)}
        if axes == "xyz":
            arrays["momentum/x" if turn == 25 else "momentum/z"] += 1
            arrays |= {"mass": np.full(count, 1e-9), "charge": dice.uniform(1, 2, count)}
            attrs = {}
        if turn == 14:
            arrays["position/x"][3] = np.nan
        if turn == 17:
            arrays["weighting"][:] = 0
        if turn == 21 and attrs:
            attrs["beta_gamma_ref"] = 0
        yield 100 + turn, (arrays, attrs)


def one_by_one(series):
    return beam.moments(series, where=lambda p: np.ones(len(p["x"]), bool))


@pytest.mark.parametrize("name", ["m.bp5", "m.bp4", "m.h5", "m_%T.bp5"])
@pytest.mark.parametrize(("software", "axes"), [("ImpactX", "xyt"), ("Other", "xyz")])
def test_a_batch_gives_what_single_iterations_give(tmp_path, batched, name, software, axes):
    series = beams.write_beams(tmp_path / name, outputs(axes), software)
    found = beam.moments(series)
    assert len(batched) > TURNS // 2 and not {114, 117} & set(batched)
    expected = one_by_one(series)
    pandas.testing.assert_frame_equal(found, expected, rtol=1e-11, atol=0)
    assert found.attrs == expected.attrs
    x, w = (series[105][f"particles/beam/{path}"][...] for path in ("position/x", "weighting"))
    assert found["sig_x"][105] ** 2 == pytest.approx(np.cov(x, aweights=w, ddof=0), rel=1e-12)


def test_workers_and_borders_of_batches_change_no_digit(tmp_path):
    series = beams.write_beams(tmp_path / "m.bp5", outputs("xyt"))
    found = beam.moments(series)
    pandas.testing.assert_frame_equal(beam.moments(series, workers=2), found, check_exact=True)
    for some in series.select(start=107), series.select(every=3), series.select(stop=102):
        part = beam.moments(some).drop(columns="transmission")  # it goes by the outputs seen
        expected = found.loc[part.index, part.columns]
        pandas.testing.assert_frame_equal(part, expected, check_exact=True)


def test_a_unit_that_changes_is_followed(tmp_path, batched):
    import h5py

    path = tmp_path / "m.h5"
    before = beam.moments(beams.write_beams(path, outputs("xyt")))
    with h5py.File(path, "r+") as file:
        for number in range(132, 100 + TURNS):
            file[f"data/{number}/particles/beam/position/y"].attrs.modify("unitSI", 4.0)
    batched.clear()
    ratios = beam.moments(path)["y_max"] / before["y_max"]
    assert {105, 135} <= set(batched)
    assert ratios.drop(117).tolist() == [1] * 31 + [4] * (TURNS - 32)


def test_damage_in_a_batch_costs_only_its_iteration(tmp_path, batched):
    series = beams.write_beams(tmp_path / "m_%T.bp5", outputs("xyt"))
    whole = beam.moments(series)

    def damage():
        os.truncate(tmp_path / "m_108.bp5" / "data.0", 100)

    parts = SmallBunches.parts
    with pytest.MonkeyPatch.context() as patch, pytest.warns(ops.ProblemWarning, match="108"):
        # Only once the iteration has been found whole, and waits for its batch.
        patch.setattr(SmallBunches, "parts", lambda *both: damage() or parts(*both))
        found = beam.moments(tmp_path / "m_%T.bp5")
    pandas.testing.assert_frame_equal(found, whole.drop(108), check_exact=True)


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    path = tmp_path_factory.mktemp("ring") / "m.bp5"
    beams.write_henon(path, 32, 700, reach=0.6)
    return path


def test_a_footprint_reads_no_more_in_little_memory(ring):
    found, sizes = [], []
    for particles in 700, 700, 90:
        with latency.counting() as counts:
            found.append(beam.footprint(ring, max_memory=particles * 48 * 32))
        sizes.append(counts.bytes)
    assert sizes[2] <= sizes[1] and found[0]["lost_turn"].count() > 10
    pandas.testing.assert_frame_equal(found[2], found[0], atol=1e-3)
    np.testing.assert_allclose(found[2][["qx", "qy"]], found[0][["qx", "qy"]], atol=1e-12)


def test_a_temporary_folder_that_cannot_take_the_tracks_is_named(ring, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(OSError, match=r"tracks need .*absent.*Set TMPDIR"):
        beam.footprint(ring, max_memory="100 kB")
    assert len(beam.footprint(ring)) == 700


def footprint_in_a_process(ring, folder, setup):
    script = f"""
import os, resource, signal
from openpmd_stream import beam
progress = None
{setup}
beam.footprint({str(ring)!r}, max_memory="100 kB", progress=progress)
"""
    env = os.environ | {"TMPDIR": str(folder)}
    return subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)


@pytest.mark.skipif(os.name != "posix", reason="needs limits and signals")
def test_room_that_runs_out_is_an_error_and_a_kill_leaves_nothing(ring, tmp_path):
    full = "resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))"
    assert "WriteError" in footprint_in_a_process(ring, tmp_path, full).stderr
    kill = "progress = lambda done, total: done > total / 2 and os.kill(os.getpid(), 9)"
    assert footprint_in_a_process(ring, tmp_path, kill).returncode == -signal.SIGKILL
    assert os.listdir(tmp_path) == [] and os.listdir(ring.parent) == ["m.bp5"]


def test_two_particles_have_no_emittance_whatever_the_rounding(tmp_path):
    pairs = {
        number: ({path: values[:2] for path, values in arrays.items()}, attrs)
        for number, (arrays, attrs) in itertools.islice(outputs("xyt"), 12)
    }
    table = beam.moments(beams.write_beams(tmp_path / "m.bp5", pairs))
    assert (table[["emittance_x", "emittance_t", "betatron_emittance_y"]] == 0).all(axis=None)
    assert table[["beta_x", "alpha_y", "beta_t"]].isna().all(axis=None)
