"""BeamPhysics files, as openpmd-beamphysics and our own reader understand them."""

import json

import h5py
import numpy as np
import pytest
from beamphysics import ParticleGroup
from scipy.constants import c, e, m_e, m_p
from support import BEAM_LOST, DATA, RING, WARPX, call
from support.beams import write_beams

import openpmd_stream as ops
from openpmd_stream import beam
from openpmd_stream.beam.bunch import PIECE

# The extension departs from openPMD 1.1, which our reader notes as repairs.
reads_it_back = pytest.mark.filterwarnings("ignore:.*repaired:openpmd_stream.ProblemWarning")
ELECTRONS = {"beta_gamma_ref": 2.0, "mass_ref": m_e, "charge_ref": -e, "t_ref": 3.0, "s_ref": 2.0}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "bunch.h5"


def exported(source, out, **options):
    ops.export(source, out, **options)
    return ParticleGroup(str(out))


def made_up(count):
    dice = np.random.default_rng(0)
    paths = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
    return {path: dice.normal(0, 1e-6, count) for path in paths} | {"weighting": np.ones(count)}


def without_bias(group):
    """openpmd-beamphysics corrects a covariance as for a sample. ImpactX and we do not."""
    return 1 - np.sum(group.weight**2) / group.charge**2


@pytest.mark.parametrize("path", [RING, DATA / "spin_coupled"])
def test_a_turn_has_the_charge_energy_and_emittances_that_impactx_stored(out, path):
    group = exported(path, out, start=52, stop=53)
    species = ops.open(path)[52].particles["beam"]
    stored = species.attrs
    beta_gamma, rest_energy = stored["beta_gamma_ref"], stored["mass_ref"] * c**2 / e
    energy = (stored["gamma_ref"] - beta_gamma * stored["pt_mean"]) * rest_energy
    assert group.species == "proton" and group.in_z_coordinates
    np.testing.assert_allclose(group.charge, stored["charge_C"], rtol=1e-6)
    np.testing.assert_allclose(group["mean_energy"], energy, rtol=1e-6)
    np.testing.assert_allclose(group["mean_kinetic_energy"], energy - rest_energy, rtol=1e-6)
    for axis in "xy":
        found = group[f"norm_emit_{axis}"] * without_bias(group)
        np.testing.assert_allclose(found, stored[f"emittance_{axis}"] * beta_gamma, rtol=1e-6)
    np.testing.assert_allclose(group["sigma_t"] * c, stored["sig_t"], rtol=1e-6)
    np.testing.assert_allclose(group["mean_t"] * c - stored["t_ref"], stored["t_mean"], rtol=1e-6)
    np.testing.assert_array_equal(group.id.view(np.uint64), species["id"][...])
    if "spin/z" in species:
        np.testing.assert_array_equal(group.spin_z, species["spin/z"][...])


def test_a_drift_in_openpmd_beamphysics_agrees_with_one_in_impactx(tmp_path, out):
    """It would not if the sign of t or of pt were wrong."""
    before, length, beta_gamma = made_up(50), 4.0, ELECTRONS["beta_gamma_ref"]
    group = exported(write_beams(tmp_path / "s.h5", {0: (before, ELECTRONS)}), out)
    group.drift_to_z(length)
    reference = ELECTRONS["t_ref"] + length * np.hypot(1, beta_gamma) / beta_gamma
    t = before["position/t"] + length / beta_gamma**2 * before["momentum/t"]
    x = before["position/x"] + length * before["momentum/x"]
    np.testing.assert_allclose(group.t * c - reference, t, atol=1e-9)
    np.testing.assert_allclose(group.x, x, atol=1e-9)
    np.testing.assert_allclose(group.charge, 50 * e)
    assert group.species == "electron"


def test_warpx_is_at_one_time(out):
    group = exported(WARPX["rz"], out, species="bunch", start=20)
    row = beam.moments(WARPX["rz"], "bunch").loc[20]
    assert group.in_t_coordinates and group.t[0] == row["time"]
    found = [group.charge, group["mean_kinetic_energy"], group["mean_z"], group["sigma_z"]]
    expected = [-row["charge_C"], row["kinetic_energy_mean"], row["z_mean"], row["sig_z"]]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_allclose(group.norm_emit_x * without_bias(group), row["emittance_xn"], 1e-6)


@reads_it_back
def test_we_read_it_too_and_can_export_it_again(tmp_path, out):
    first = exported(RING, out, start=52, stop=53)
    names = ["count", "charge_C", "sig_x", "emittance_xn", "emittance_yn", "kinetic_energy_mean"]
    np.testing.assert_allclose(
        beam.moments(out).loc[52, names], beam.moments(RING).loc[52, names], rtol=1e-6
    )
    second = exported(out, tmp_path / "again.h5")
    for name in "x", "pz", "t", "weight", "status":
        np.testing.assert_allclose(second[name], first[name], rtol=1e-14)


def test_a_large_bunch_is_filtered_and_thinned_in_pieces(tmp_path, out):
    stored = made_up(2 * PIECE + 7)
    series = write_beams(tmp_path / "s.h5", {0: (stored, ELECTRONS)})
    group = exported(series, out, where="x > 0", fraction=0.1)
    passing = stored["position/x"][stored["position/x"] > 0]
    np.testing.assert_array_equal(group.x, passing[np.isin(passing, group.x)])
    np.testing.assert_allclose(group.charge, len(passing) * e, rtol=0.03)
    with h5py.File(out) as file:
        attrs = file["data/0/particles/electron"].attrs
        np.testing.assert_allclose(attrs["totalCharge"], group.charge)
        filters = json.loads(attrs["openpmdStreamFilters"])["filters"]
    assert filters == [{"where": "x > 0", "fraction": 0.1}]


def test_what_is_left_out_or_differs_is_noted(tmp_path, out):
    rounded = ELECTRONS | {"mass_ref": 0.511e6 * e / c**2}
    series = write_beams(tmp_path / "s.h5", {0: (made_up(5) | {"tag": np.ones(5)}, rounded)})
    assert [note.split(":")[0] for note in ops.export(series, out).notes] == ["mass", "tag"]


@pytest.mark.parametrize(
    ("path", "options", "reason"),
    [
        (RING, {}, "30 are selected.*--iteration 1480"),
        (RING, {"stop": 2, "columns": ["x"]}, "fixed records"),
        (RING, {"stop": 2, "where": "x > 1"}, "no particle is selected"),
        (RING, {"stop": 2, "convention": "standard"}, "no position/z"),
        (DATA / "hipace_normalised", {}, "normalised units"),
        (DATA / "warpx_ionisation", {"species": "N"}, "weights are in m\\^-1"),
        (BEAM_LOST.with_name("particles_lost.bp4"), {}, "no reference particle"),
        (WARPX["rz"], {"species": "late", "start": 20}, "has no particles"),
    ],
)
def test_what_has_no_meaning_there_is_refused(tmp_path, out, path, options, reason):
    with pytest.raises(ValueError, match=reason):
        ops.export(path, out, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changed", "attrs", "reason"),
    [
        ({}, {"mass_ref": m_p}, "none of electron, positron, proton"),  # antiprotons
        ({}, {"charge_ref": 0}, "does not say its mass and its charge"),
        ({"momentum/x": np.array([0, 2.0])}, {}, "momentum/z is not a finite number"),
    ],
)
def test_impossible_particles_are_refused(tmp_path, out, changed, attrs, reason):
    series = write_beams(tmp_path / "s.h5", {0: (made_up(2) | changed, ELECTRONS | attrs)})
    with pytest.raises(ValueError, match=reason):
        ops.export(series, out)


@pytest.mark.slow
def test_the_command_takes_one_iteration(out):
    assert call("export", RING, out, "--iteration", 103).returncode == 0
    assert len(ParticleGroup(str(out))) == 192
