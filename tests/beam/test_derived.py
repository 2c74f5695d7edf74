"""Betatron emittance, bunch length, current and uncorrelated spread, against other calculations."""

import itertools

import numpy as np
import pytest
from beamphysics import ParticleGroup
from support import DATA, RING, WARPX
from support.beams import beamphysics_arrays, write_beamphysics, write_beams

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam import bunch
from openpmd_stream.beam.summary import summaries
from openpmd_stream.core.view import as_view

# These producers depart from openPMD 1.1, which our reader notes as repairs.
pytestmark = pytest.mark.filterwarnings("ignore:.*repaired:openpmd_stream.ProblemWarning")
C, E, M = 299792458.0, 1.602176634e-19, 9.1093837139e-31
DISPERSIVE = next((DATA / "dispersive_ring").glob("monitor*"))


def residual(values, against, weights):
    """After a weighted straight line has been fitted."""
    against = (against - against.mean()) / against.std()
    return values - np.polyval(np.polyfit(against, values, 1, w=np.sqrt(weights)), against)


def betatron(x, px, energy, weights):
    """The rms emittance, and each particle's."""
    plane = np.array([residual(x, energy, weights), residual(px, energy, weights)])
    covariance = np.cov(plane, aweights=weights, bias=True)
    emittance = np.sqrt(np.linalg.det(covariance))
    return emittance, emittance * np.sum(plane * np.linalg.solve(covariance, plane), axis=0)


@pytest.mark.parametrize("path", [RING, DISPERSIVE])
def test_betatron_emittances_are_numpys_computed_or_stored(path):
    table, stored = beam.moments(path, fraction=[0.9, 1]), summaries(as_view(path), None)
    for iteration in ops.open(path):
        species, row = iteration.particles["beam"], table.loc[iteration.index]
        for axis in "xy":
            names = f"position/{axis}", f"momentum/{axis}", "momentum/t", "weighting"
            rms, each = betatron(*(species[name][...] for name in names))
            name = f"betatron_emittance_{axis}"
            assert row[name] / rms == pytest.approx(1, rel=1e-10)
            assert stored[name][iteration.index] / rms == pytest.approx(1, rel=1e-9)
            held = np.quantile(each, [0.9, 1], method="inverted_cdf")
            np.testing.assert_allclose(row[[f"{name}_90", f"{name}_100"]], held, rtol=1e-3)
    assert (table["emittance_x"] / table["betatron_emittance_x"]).max() > 1.5
    assert table.attrs["units"]["betatron_emittance_x_90"] == "m rad"


@pytest.mark.parametrize("along", "xyz")
def test_a_slow_weighted_bunch_along_any_axis(tmp_path, along, monkeypatch):
    monkeypatch.setattr(bunch, "PIECE", 700)
    dice, count, (across, other) = np.random.default_rng(0), 3000, "xyz".replace(along, "")
    s, w = 5 + dice.normal(0, 1e-3, count), dice.uniform(1e5, 1e6, count)
    u = 0.3 * (1 + 20 * (s - 5) + dice.normal(0, 1e-3, count))
    position = {along: s, across: dice.normal(0, 1e-4, count) + 0.1 * u}
    position[other] = dice.normal(0, 1e-4, count)
    momentum = {axis: dice.normal(0, 1e-4, count) for axis in (across, other)} | {along: -u}
    arrays = {f"position/{axis}": values for axis, values in position.items()}
    arrays |= {f"momentum/{axis}": values * M * C for axis, values in momentum.items()}
    arrays |= {"weighting": w, "mass": np.full(count, M), "charge": np.full(count, -E)}
    series = write_beams(tmp_path / "s.h5", {0: (arrays, {})}, "other")

    row = beam.moments(series).iloc[0]
    rms, _ = betatron(position[across], momentum[across] / np.average(u, weights=w), u, w)
    assert row[f"betatron_emittance_{across}"] / rms == pytest.approx(1, rel=1e-9)
    assert row["bunch_length"] == pytest.approx(np.sqrt(np.cov(s, aweights=w, bias=True)))

    total = np.linalg.norm(list(momentum.values()), axis=0)
    delta, edges = total / np.average(total, weights=w) - 1, np.linspace(4.998, 5.002, 6)
    flow = np.histogram(s, edges, weights=w * E * C * u / np.hypot(1, total))[0]
    inside = [(low <= s) & (s < high) for low, high in itertools.pairwise(edges)]
    rests = [np.average(residual(delta[k], s[k], w[k]) ** 2, weights=w[k]) for k in inside]
    centred = edges - row[f"{along}_mean"]
    for quantity, bins in (along, edges), (f"1e6 * ({along} - {along}_mean)", 1e6 * centred):
        found = beam.slices(series, quantity, bins).isel(iteration=0)
        np.testing.assert_allclose(found["current"], flow / np.diff(edges), rtol=1e-8)
        np.testing.assert_allclose(found["sig_delta_uncorrelated"], np.sqrt(rests), rtol=1e-8)
    np.testing.assert_allclose(found["sig_delta_uncorrelated"], 1e-3, rtol=0.2)
    assert found["current"].attrs["units"] == "A"


def test_impactx_length_current_and_spread_are_numpys():
    series = ops.open(RING).select(indices=[52])
    particles, attrs = (
        beam.dataframe(series[52], ["t", "w", "delta"]),
        series[52]["particles/beam"].attrs,
    )
    t, w, delta = particles.to_numpy().T
    for table in beam.moments(series), summaries(as_view(series), None):
        assert table["bunch_length"].item() == pytest.approx(attrs["beta_ref"] * t.std())
    edges = np.array([-0.03, -0.01, 0, 0.03, 1, 2])
    found = beam.slices(series, "t", edges).isel(iteration=0)
    wanted = np.histogram(t, edges, weights=w * E)[0] * C / np.diff(edges)
    np.testing.assert_allclose(found["current"], wanted, rtol=1e-12)
    k = (t >= 0) & (t < 0.03)
    spreads = found["sig_delta_uncorrelated"].values
    assert spreads[2] == pytest.approx(residual(delta[k], t[k], w[k]).std(), rel=1e-9)
    assert np.isnan(spreads[-1])


@pytest.mark.parametrize("quantity", ["x", "abs(t)", "t ** 2", "t + x", "delta"])
def test_slices_that_are_not_along_the_bunch_have_no_current(quantity):
    found = beam.slices(ops.open(RING).select(indices=[52]), quantity, 3)
    assert found["current"].isnull().all()
    assert "current: it needs slices along the bunch, as by t." in found.attrs["notes"]


def test_a_current_in_normalised_units_is_not_called_amperes():
    found = beam.slices(DATA / "hipace_normalised", "z", 3)
    assert found["current"].isnull().all() and "normalised units" in found.attrs["notes"]


@pytest.mark.parametrize(("path", "species", "ours", "theirs"), [
    (RING, "beam", "t", "t"), (WARPX["rz"], "bunch", "z", "z"), (None, "beam", "z", "z")
])  # fmt: skip
def test_the_current_is_that_of_openpmd_beamphysics(tmp_path, path, species, ours, theirs):
    series = ops.open(path or write_beamphysics(tmp_path / "slow.h5", [{}]))
    series = series.select(indices=[series.at(-1).index])
    ops.export(series, tmp_path / "bunch.h5", species=species)
    for part in ParticleGroup(str(tmp_path / "bunch.h5")).split(4, key=theirs):
        low, high = part[theirs].min(), part[theirs].max()
        if ours == "t":
            start = series.at(0).particles[species].attrs["t_ref"]
            low, high = C * low - start, C * high - start
        margin = 1e-8 * (high - low)
        found = beam.slices(series, ours, [low - margin, high + margin], species=species)
        assert found["count"].item() == len(part)
        assert found["current"].item() == pytest.approx(part.average_current, rel=1e-7)


def test_particles_at_one_place_have_their_length_and_current_from_their_times(tmp_path):
    t = np.random.default_rng(2).normal(0, 1e-12, 1000)
    changed = {"t": t, "z": np.resize([1.0, np.nextafter(1, 2)], 1000)}
    path, group = (
        write_beamphysics(tmp_path / "b.h5", [changed]),
        ParticleGroup(data=beamphysics_arrays(**changed)),
    )
    row = beam.moments(path).iloc[0]
    assert row["bunch_length"] == pytest.approx(C * group.avg("beta_z") * t.std(), rel=1e-8)
    assert np.isnan(row["sig_z"])
    current = beam.slices(path, "time", 1)["current"].item()
    assert current == pytest.approx(group.average_current, rel=1e-12)
