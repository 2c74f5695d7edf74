"""Each producer's particles are read as it means them."""

import json

import h5py
import numpy as np
import pytest
from support import DATA, RING, WARPX, call
from support.beams import (
    beamphysics_arrays,
    write_beamphysics,
    write_beams,
    write_smilei,
    write_summaries_of,
)
from support.watching import watch

import openpmd_stream as ops
from openpmd_stream import beam, plot

# These producers depart from openPMD 1.1, which our reader notes as repairs.
pytestmark = pytest.mark.filterwarnings("ignore:.*repaired:openpmd_stream.ProblemWarning")
C, E = 299792458.0, 1.602176634e-19


def notes(table):
    return " ".join(table.attrs["notes"])


def printed(*words, status=0):
    done = watch(*words[1:]) if words[0] == "watch" else call(*words, "--json")
    assert done.returncode == status, done.stderr
    return done.rows if words[0] == "watch" else json.loads(done.stdout)


def test_smilei_weights_count_particles_also_in_a_copy(tmp_path):
    path = write_smilei(tmp_path / "tracks.h5")
    particles = 400 * 0.01 * 3.142077564e-4 * C**3 / 2e15
    ops.convert(path, tmp_path / "copy.bp5")
    for one in path, tmp_path / "copy.bp5":
        table, found = beam.moments(one), beam.histogram(one, "px", 4)
        assert table["charge_C"].item() == pytest.approx(-particles * E, rel=1e-6, abs=0)
        assert table.attrs["axis"] == "x" and table.attrs["units"]["charge_C"] == "C"
        assert float(found.sum()) == pytest.approx(particles) and found.attrs["units"] == "1"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"records": ["weight"]}, "charge_C: the species has no charge record."),
        ({"records": ["charge"]}, "charge_C: the particles' weights were not written."),
        ({"frequency": 1.0}, "charge_C: the run set no reference_angular_frequency_SI"),
    ],
)
def test_a_charge_that_smilei_does_not_tell_is_nan(tmp_path, options, reason):
    path = write_smilei(tmp_path / "tracks.h5", **options)
    table = beam.moments(path)
    assert np.isnan(table["charge_C"].item()) and reason in notes(table)
    assert beam.slices(path, "x", 3)["current"].isnull().all()
    with pytest.raises(ValueError, match="cannot be a BeamPhysics file"):
        ops.export(path, tmp_path / "bunch.h5")


def test_smilei_without_a_frequency_has_no_metres(tmp_path):
    table = beam.moments(write_smilei(tmp_path / "tracks.h5", frequency=1.0))
    assert table["x_mean"].item() == pytest.approx(10, abs=0.2)
    assert table.attrs["units"]["x_mean"] == table.attrs["units"]["bunch_length"] == "c/ω_r"


def test_the_weight_of_an_unknown_producer_only_weighs(tmp_path):
    arrays = {"position/x": np.array([0.0, 4]), "weight": np.array([3.0, 1]), "charge": [E, E]}
    series = write_beams(tmp_path / "s.h5", {0: (arrays, {})}, "other")
    table = beam.moments(series)
    assert table["x_mean"].item() == 1 and np.isnan(table["charge_C"].item())
    assert "does not say whether `weight` counts particles" in notes(table)
    assert "needs the momenta" in notes(table) and "Name one" not in notes(table)
    assert beam.histogram(series, "x", 2).attrs["units"] == ""


def test_an_export_keeps_the_sign_of_the_charge(tmp_path):
    last = ops.open(WARPX["rz"]).select(indices=[20])
    ops.export(last, tmp_path / "bunch.h5", species="bunch")
    ops.convert(tmp_path / "bunch.h5", tmp_path / "copy.bp5")
    charge = beam.moments(last, "bunch")["charge_C"].item()
    for name in "bunch.h5", "copy.bp5":
        assert beam.moments(tmp_path / name)["charge_C"].item() / charge == pytest.approx(1)
    assert charge < 0


@pytest.mark.parametrize(
    ("name", "sign", "mass_in_mev"),
    [
        ("electron", -1, 0.51099895),
        ("Positron", 1, 0.51099895),
        ("electron;", -1, 0.51099895),
        ("antimuon", 1, 105.6583755),
        ("anti-muon", 1, 105.6583755),
        ("antiproton", -1, 938.272089),
        ("anti-proton", -1, 938.272089),
        ("deuteron", 1, 1875.612945),
        ("neutron", 0, 939.565422),
        ("H-", -1, 939.294087),
        ("#12C+6", 1, np.nan),
        ("O--", -1, np.nan),
        ("Au", np.nan, np.nan),
        ("other:anti-sigma", np.nan, np.nan),
    ],
)
def test_the_species_type_tells_the_sign_and_the_mass(tmp_path, name, sign, mass_in_mev):
    table = beam.moments(write_beamphysics(tmp_path / "b.h5", [{"pz": np.full(1000, 1e9)}], name))
    np.testing.assert_allclose(table["charge_C"], sign * 1e-9)
    np.testing.assert_allclose(table["gamma_mean"], np.hypot(1, 1e3 / mass_in_mev), rtol=1e-7)
    assert (f"mass of its speciesType {name!r}" in notes(table)) == np.isnan(mass_in_mev)
    assert ("charge_C: its sign is unknown" in notes(table)) == np.isnan(sign)


@pytest.mark.parametrize("record", ["charge", "chargeState"])
def test_an_ions_charge_state_gives_only_the_sign(tmp_path, record):
    path = write_beamphysics(tmp_path / "ions.h5", [{}], "Au")
    with h5py.File(path, "r+") as file:
        file[f"data/0/particles/beam/{record}"] = np.full(1000, 79)
    ops.export(path, tmp_path / "again.h5")
    for one in path, tmp_path / "again.h5":
        assert beam.moments(one)["charge_C"].item() / 1e-9 == pytest.approx(1)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12])
def test_lost_and_waiting_particles_spoil_nothing(tmp_path, value):
    arrays = {k: v for k, v in beamphysics_arrays().items() if k != "species"}
    arrays["status"][:100], arrays["status"][100:200] = 0, 3
    for name in "x", "z", "px", "pz", "t":
        arrays[name][:200] = value
    mixed = write_beamphysics(tmp_path / "mixed.h5", [arrays])
    live = write_beamphysics(tmp_path / "live.h5", [{k: v[200:] for k, v in arrays.items()}])
    for where in None, "abs(delta) < sig_delta":
        found, wanted = (beam.moments(p, where=where, fraction=0.9) for p in (mixed, live))
        assert found.pop("transmission").item() == pytest.approx(
            0.8 * wanted.pop("transmission").item()
        )
        np.testing.assert_allclose(found, wanted, rtol=1e-9)
    found, wanted = (beam.slices(path, "z", 4).to_array() for path in (mixed, live))
    np.testing.assert_allclose(found, wanted, rtol=1e-9)
    assert np.isfinite(found.sel(variable=["current", "sig_delta_uncorrelated"])).all()
    assert [row["count"] for row in printed("watch", mixed, "--timeout", 0)] == [800]


def test_survival_begins_with_the_first_live_particles(tmp_path):
    status = [np.zeros(1000, int), np.ones(1000, int), 1 + 2 * (np.arange(1000) < 250)]
    path = write_beamphysics(tmp_path / "b.h5", [{"status": one} for one in status])
    table = beam.moments(path)
    assert table["survival"].tolist() == pytest.approx([0, 1, 0.75])
    assert "no particle is alive" in notes(table) and "filter" not in notes(table)
    rows = printed("watch", path, "--timeout", 0, "--columns", "survival")
    assert [row["survival"] for row in rows[1:]] == pytest.approx([1, 0.75])


@pytest.fixture(scope="module")
def only_summaries(tmp_path_factory):
    return write_summaries_of(RING, tmp_path_factory.mktemp("summaries") / "monitor.h5")


def test_a_monitor_without_particles_has_the_beam_of_its_summaries(only_summaries):
    names = ["charge_C", "survival", "transmission", "sig_x", "betatron_emittance_x"]
    wanted, columns = beam.moments(RING)[names], ("--columns", ",".join(["count", *names]))
    np.testing.assert_allclose(beam.moments(only_summaries)[names], wanted, rtol=1e-9)
    for words in ["stats"], ["watch", "--timeout", 0]:
        rows = printed(*words, only_summaries, *columns)
        np.testing.assert_allclose([[row[n] for n in names] for row in rows], wanted, rtol=1e-9)
        assert {row["count"] for row in rows} == {None}


def test_xarray_does_not_count_a_beam_of_summaries_as_empty(only_summaries):
    assert ops.open(only_summaries).to_xarray()["count"].isnull().all()


def test_a_particle_that_leaves_a_cut_is_not_lost(tmp_path):
    cut, by_id = tmp_path / "cut_%T.bp5", tmp_path / "ids_%T.bp5"
    ops.convert(RING, cut, where="abs(x) < 1e-3")
    ops.convert(RING, by_id, where="(id >> 24) % 2 == 0")
    assert beam.moments(cut)["survival"].isna().all() and "filtered" in notes(beam.moments(cut))
    assert beam.moments(by_id)["survival"].is_monotonic_decreasing
    with pytest.warns(UserWarning, match="no value of survival.*filtered"):
        plot.evolution(cut, "survival")
    done = watch(cut, "--timeout", 0, "--stop-if", "survival < 0.9")
    assert done.returncode not in (0, 4) and "filtered" in done.stderr


def test_an_alarm_goes_by_the_summaries_and_takes_no_count_for_zero(only_summaries):
    survival = beam.moments(RING)["survival"]
    watch = "watch", only_summaries, "--timeout", 0, "--stop-if"
    stopped = printed(*watch, "survival < 0.902", status=4)[-1]["iteration"]
    assert stopped == survival.index[survival < 0.902][0]
    assert len(printed(*watch, "survival < 0.01")) == len(survival)
    printed(*watch, "count == 0", status=1)


def test_what_needs_particles_is_refused_on_summaries(only_summaries, tmp_path):
    for function in (
        lambda: beam.moments(only_summaries, where="x > 0"),
        lambda: beam.moments(only_summaries, fraction=0.9),
        lambda: beam.histogram(only_summaries, "x"),
        lambda: beam.slices(only_summaries, "t"),
        lambda: beam.dataframe(ops.open(only_summaries).at(0)),
        lambda: ops.export(only_summaries, tmp_path / "all.parquet"),
    ):
        with pytest.raises(ValueError, match="summaries and not its particles"):
            function()
    for command in "stats", "watch":
        done = call(command, only_summaries, "--recompute")
        assert done.returncode and "summaries and not its particles" in done.stderr


@pytest.fixture(scope="module")
def one_without_particles(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixed") / "monitor.h5"
    return ops.open(write_summaries_of(RING, path, only=[511]))


NEED_PARTICLES = {
    "histogram": lambda series: beam.histogram(series, "x"),
    "histogram with edges": lambda series: beam.histogram(series, "x", [-1, 0, 1]),
    "slices": lambda series: beam.slices(series, "t", [-1, 0, 1]),
    "tracks": beam.tracks,
    "tracks of ids": lambda series: beam.tracks(series, series.at(0)["particles/beam/id"][:2]),
    "footprint": beam.footprint,
    "losses": lambda series: beam.losses(series, by="turn"),
    "losses after it": lambda series: beam.losses(series.select(start=512), by="turn"),
    "export": lambda series: ops.export(series, "all.parquet"),
    "waterfall": plot.waterfall,
    "phase space": lambda series: plot.phase_space(series, iteration=511, plane=("x", "px")),
}


@pytest.mark.parametrize("name", NEED_PARTICLES)
def test_summaries_among_particles_are_no_lost_beam(
    one_without_particles, name, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"iteration 511 .* summaries and not its particles"):
        NEED_PARTICLES[name](one_without_particles)
    assert not list(tmp_path.iterdir())


def test_the_outputs_beside_one_of_summaries_can_be_used(one_without_particles):
    both = one_without_particles, ops.open(RING)
    np.testing.assert_array_equal(*(beam.histogram(one.select(stop=511), "x") for one in both))
    np.testing.assert_allclose(*(beam.moments(one)["survival"] for one in both), rtol=1e-9)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_one_turn_map_is_fitted_around_an_output_of_summaries(one_without_particles, workers):
    found = beam.optics(one_without_particles, workers=workers)
    np.testing.assert_allclose(found[["qx", "qy"]], beam.optics(RING)[["qx", "qy"]], atol=1e-6)


@pytest.mark.parametrize("source", ["ring", "at end", "thinned", "plasma"])
def test_watch_gives_every_column_of_stats(source, tmp_path):
    paths = {"ring": RING, "at end": next((DATA / "monitor_at_end").glob("monitor*"))}
    path, more = paths.get(source, tmp_path / "copy.bp5"), []
    if source == "thinned":
        ops.convert(RING, path, where="x > 0")
    elif source == "plasma":
        path, more = WARPX["rz"], ["--species", "bunch"]
    for options in [], ["--fraction", 0.999]:
        wanted = printed("stats", path, *more, *options)
        names = [name for name in wanted[0] if name not in ("turn", "monitor")]
        found = printed("watch", path, *more, "--timeout", 0, "--columns", ",".join(names))
        ours, theirs = ([[row[n] for n in names] for row in rows] for rows in (found, wanted))
        np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), rtol=1e-12)
    assert {"transmission", "bunch_length", "betatron_emittance_x_99p9"} < set(names)


@pytest.mark.parametrize("words", [["stats"], ["watch", "--timeout", 0]])
def test_a_moment_that_is_not_stored_comes_from_the_particles(words):
    rows = printed(*words, RING, "--columns", "emittance_1")
    np.testing.assert_allclose(
        [row["emittance_1"] for row in rows], beam.moments(RING)["emittance_1"]
    )


@pytest.mark.parametrize("function", [beam.tracks, beam.footprint, beam.optics, plot.phase_space])
def test_tracks_and_phase_spaces_name_the_lack_of_particles(only_summaries, function):
    with pytest.raises(ValueError, match="summaries and not its particles"):
        function(only_summaries)
