"""Quantities by name, their units, and NaN with a reason where they are undefined."""

import json

import numpy as np
import openpmd_api as io
import pytest
import xarray
from openpmd_viewer.addons import LpaDiagnostics
from support import DATA, RING, WARPX, everything, run
from support.beams import write_beams

import openpmd_stream as ops
from openpmd_stream import beam, plot

C, E, M = 299792458.0, 1.602176634e-19, 9.1093837139e-31
IONS, AT_END = DATA / "warpx_ionisation", DATA / "monitor_at_end"


def notes(table):
    return " ".join(table.attrs["notes"])


def electrons(path, **components):
    count = len(next(iter(components.values())))
    named = {name.replace("_", "/"): values for name, values in components.items()}
    return write_beams(path, {0: (named | {"mass": np.full(count, M)}, {})}, "other")


def test_impactx_quantities_follow_from_the_reference_particle():
    species = ops.open(RING)[52].particles["beam"]
    names = ["ux", "uy", "uz", "gamma", "kinetic_energy", "delta", "px", "pt", "id"]
    table, reference = beam.dataframe(species, names), species.attrs
    gamma = reference["gamma_ref"] - reference["beta_gamma_ref"] * table["pt"]
    momentum = np.sqrt(gamma**2 - 1)
    np.testing.assert_allclose(table["gamma"], gamma, rtol=1e-14)
    np.testing.assert_allclose(table["ux"], table["px"] * reference["beta_gamma_ref"])
    np.testing.assert_allclose(np.linalg.norm(table[["ux", "uy", "uz"]], axis=1), momentum, 1e-13)
    np.testing.assert_allclose(table["delta"], momentum / reference["beta_gamma_ref"] - 1, 0, 1e-14)
    rest_energy = reference["mass_ref"] * 299_792_458**2 / 1.602176634e-19
    np.testing.assert_allclose(table["kinetic_energy"], (gamma - 1) * rest_energy, rtol=1e-12)
    assert table["id"].dtype == np.uint64 and table.attrs["units"]["kinetic_energy"] == "eV"
    row = beam.moments(RING).loc[52]
    assert row["kinetic_energy_mean"] == pytest.approx(table["kinetic_energy"].mean(), rel=1e-12)
    assert row["sig_gamma"] == pytest.approx(gamma.std(ddof=0), rel=1e-9)


def test_energy_and_charge_are_the_viewers():
    viewer, row = (
        LpaDiagnostics(str(WARPX["rz"].parent)),
        beam.moments(WARPX["rz"], "bunch").loc[20],
    )
    mean, spread = viewer.get_energy_spread(iteration=20, species="bunch")
    assert [row["kinetic_energy_mean"], row["sig_kinetic_energy"]] == pytest.approx(
        [1e6 * mean, 1e6 * spread], rel=1e-8
    )
    assert row["charge_C"] == pytest.approx(
        viewer.get_charge(iteration=20, species="bunch"), 1e-12, 0
    )
    table = beam.dataframe(ops.open(WARPX["rz"])[20], ["uz", "delta", "w"], species="bunch")
    np.testing.assert_allclose(table["uz"], *viewer.get_particle(["uz"], "bunch", iteration=20))
    assert abs(np.average(table["delta"], weights=table["w"])) < 1e-15


def test_eigen_emittances_and_spin_are_those_that_impactx_stores():
    path = DATA / "spin_coupled" / "monitor.h5"
    names = [f"emittance_{k}" for k in "123"]
    names += [f"{kind}_s{axis}" for kind in ("mean", "sigma") for axis in "xyz"]
    computed, stored = beam.moments(path), ops.open(path).table("particles/beam")
    np.testing.assert_allclose(computed[names], stored[names], rtol=1e-9)
    assert not np.isclose(computed["emittance_1"], computed["emittance_yn"], 1e-3, 0).any()


def test_ions_have_the_charge_that_they_deposit_and_it_is_per_metre():
    rho, table = ops.open(IONS).at(0).meshes["rho_N"], beam.moments(IONS, "N")
    assert table["charge_C"].item() == pytest.approx(rho[...].sum() * np.prod(rho.spacing), 1e-6, 0)
    assert table.attrs["units"]["charge_C"] == "C m^-1" and set(table.attrs["units"]) == set(table)
    assert table[["sig_y", "emittance_yn"]].isna().all(axis=None) and "no y axis" in notes(table)
    assert "In C m^-1: charge_C" in run("stats", IONS, "--species", "N", "--csv").stderr


def test_photons_have_an_energy_and_no_gamma():
    table = beam.moments(IONS, "ph")
    assert table[["gamma_mean", "emittance_xn", "emittance_1"]].isna().all(axis=None)
    assert "massless" in notes(table)
    each = beam.dataframe(
        ops.open(IONS).at(0), ["px", "py", "pz", "kinetic_energy", "uz"], species="ph"
    )
    np.testing.assert_allclose(
        each["kinetic_energy"], np.linalg.norm(each.iloc[:, :3], axis=1) * C / E
    )
    assert each["uz"].isna().all() and "massless" in notes(each)
    for use in (
        lambda: beam.moments(IONS, "ph", where="uz > 0"),
        lambda: beam.histogram(IONS, "gamma", species="ph"),
    ):
        with pytest.raises(ValueError, match="massless"):
            use()


def test_normalised_units_are_named():
    path = DATA / "hipace_normalised"
    units = beam.moments(path).attrs["units"]
    assert [units[name] for name in ("sig_z", "time", "pz_mean", "charge_C", "gamma_mean")] == [
        *("c/ω_p", "1/ω_p", "normalised mass times m/s", "normalised", "1")
    ]
    row = beam.moments(path).iloc[0]
    assert row["kinetic_energy_mean"] == pytest.approx((row["gamma_mean"] - 1) * M * C**2 / E)
    assert ops.plot.mesh_slice(path, "By").axes[0].get_xlabel() == "z [c/ω_p]"
    assert ops.open(path).to_xarray("meshes/By")["z"].attrs["units"] == "c/ω_p"


@pytest.mark.parametrize(("along", "sign"), [("x", 1), ("y", 1), ("z", -1)])
def test_the_direction_of_travel_is_found(tmp_path, along, sign):
    dice = np.random.default_rng(0)
    parts = {f"position_{axis}": dice.normal(0, 1e-6, 500) for axis in "xyz"}
    parts |= {f"momentum_{a}": dice.normal(sign * 1e-20 * (a == along), 1e-23, 500) for a in "xyz"}
    table = beam.moments(electrons(tmp_path / "s.h5", **parts))
    assert table.attrs["axis"] == along and f"dispersion_{along}" not in table
    for axis in "xyz".replace(along, ""):
        area = np.sqrt(
            np.linalg.det(np.cov(parts[f"position_{axis}"], parts[f"momentum_{axis}"], ddof=0))
        )
        forward = abs(parts[f"momentum_{along}"].mean())
        assert table[f"emittance_{axis}"].item() == pytest.approx(area / forward, 1e-9, 0)


def test_a_plasma_at_rest_has_no_geometric_emittance_unless_an_axis_is_named(tmp_path):
    dice = np.random.default_rng(0)
    names = [f"{record}_{axis}" for record in ("position", "momentum") for axis in "xyz"]
    series = electrons(tmp_path / "s.h5", **{name: dice.normal(size=500) for name in names})
    table = beam.moments(series)
    assert table[["emittance_x", "beta_x", "dispersion_px"]].isna().all(axis=None)
    assert table["emittance_xn"].item() > 0 and "along no axis" in notes(table)
    assert beam.moments(series, axis="y")["emittance_x"].item() > 0


def test_missing_and_empty_records_and_the_time_unit(tmp_path):
    path = tmp_path / "s.h5"
    series = io.Series(str(path), io.Access.create)
    iteration = series.iterations[500]
    iteration.time, iteration.time_unit_SI = 500.0, 2e-16
    iteration.particles["e"]["position"]["y"].make_empty(np.dtype(float), 1)
    for name in "momentum/x", "momentum/z", f"id/{everything.SCALAR}":
        record, axis = name.split("/")
        everything.store(iteration.particles["e"][record][axis], np.arange(1.0, 9.0))
    series.close()
    with pytest.warns(ops.ProblemWarning):
        table, tracks = beam.moments(path), beam.tracks(path)
    assert table[["y_mean", "sig_y", "sig_x", "charge_C", "gamma_mean"]].isna().all(axis=None)
    assert "position/y was saved empty" in notes(table) and "no position/x" in notes(table)
    assert tracks["id"].values.tolist() == list(range(1, 9))
    printed = json.loads(run("stats", path, "--json").stdout)[0]["time"]
    times = [table["time"].item(), tracks["time"].item(), printed]
    assert times == pytest.approx([1e-13] * 3, rel=1e-12, abs=0)


def test_lost_particles_get_their_charge_from_the_monitor_and_no_placeholder(copy_of, tmp_path):
    done = run("stats", AT_END / "particles_lost.bp4", "--json")
    (row,) = json.loads(done.stdout)
    assert row["charge_C"] == pytest.approx(beam.losses(AT_END)["charge_C"].sum(), 1e-12, 0)
    assert row["sig_x"] > 0 and row["emittance_xn"] is None and not {"turn", "s_ref"} & set(row)
    assert "no reference particle" in done.stderr
    alone = copy_of(AT_END / "particles_lost.bp4")
    alone.with_name("monitor.bp5").rename(tmp_path / "elsewhere.bp5")
    assert beam.moments(alone)["charge_C"].isna().all()


def test_transmission_counts_from_injection(copy_of, tmp_path):
    computed = beam.moments(ops.open(AT_END / "monitor.bp5").select(turns=slice(3, None)))
    np.testing.assert_allclose(computed["transmission"], computed["count"] / 60)
    np.testing.assert_allclose(computed["survival"], computed["count"] / 44)
    stored = json.loads(run("stats", AT_END / "monitor.bp5", "--json").stdout)
    assert [row["transmission"] * 60 for row in stored] == pytest.approx(
        [r["count"] for r in stored]
    )
    cut = beam.moments(RING, where="x > 0")
    np.testing.assert_allclose(cut["transmission"], cut["count"] / 200)
    monitor = copy_of(AT_END / "monitor.bp5")
    monitor.with_name("particles_lost.bp4").rename(tmp_path / "elsewhere.bp4")
    table = beam.moments(monitor)
    assert table["transmission"].isna().all() and "no particles_lost" in notes(table)


def test_where_particles_are_added_nothing_is_called_transmitted_or_surviving(tmp_path):
    parts = {n: {"position/x": np.arange(n + 2.0), "momentum/x": np.ones(n + 2)} for n in (0, 3)}
    series = write_beams(tmp_path / "s.h5", {n: (one, {}) for n, one in parts.items()}, "other")
    table = beam.moments(series)
    assert table["survival"].tolist() == [1, 2.5] and table["transmission"].isna().all()


@pytest.mark.parametrize(
    ("labels", "more", "units"),
    [
        (["t", "x"], {}, ("s", "m")),
        (["energy bin", "r"], {}, ("", "m")),
        (["uz", "z*z"], {"function_abscissa": "z*z"}, ("1", "")),
        (
            ["a", "b"],
            {"gridUnitDimension": [0.0, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]},
            ("s^-1", "m"),
        ),
    ],
)
def test_an_axis_that_is_no_length(tmp_path, labels, more, units):
    series = io.Series(str(tmp_path / "s.h5"), io.Access.create)
    mesh = series.iterations[0].meshes["m"]
    mesh.axis_labels, mesh.grid_spacing, mesh.grid_global_offset = labels, [1.0, 1], [0.0, 0]
    for name, value in more.items():
        mesh.set_attribute(name, value)
    everything.store(mesh[everything.SCALAR], np.ones((2, 3)))
    series.close()
    series = ops.open(tmp_path / "s.h5")
    assert series[0].meshes["m"].axis_units == units
    dataset = series.to_xarray()
    assert tuple(dataset[label].attrs.get("units", "") for label in labels) == units
    axes = json.loads(run("info", series.path, "--json").stdout)["meshes"]["m"]["axes"]
    assert [(axis["unit"], axis["to"]) for axis in axes] == [(units[0], 2), (units[1], 3)]


def test_xarray_gives_the_places_of_the_values():
    options = {"engine": "openpmd", "group": "meshes/E", "iteration": 10}
    cells = xarray.open_dataset(WARPX["2d"], coordinates="cells", **options)
    values = xarray.open_dataset(WARPX["2d"], **options)
    places = ops.open(WARPX["2d"])[10]["meshes/E/x"].coordinates()["z"]
    np.testing.assert_array_equal(values["z"], places)
    np.testing.assert_allclose(places - cells["z"], (places[1] - places[0]) / 2)
    assert "origin" in cells["z"].attrs["long_name"] and "values" in values["z"].attrs["long_name"]


def beam_along(axis, path, **more):
    dice = np.random.default_rng(0)
    found = {f"{r}_{a}": dice.normal(size=500) for r in ("position", "momentum") for a in "xyz"}
    found[f"momentum_{axis}"] += 100
    return electrons(path, **(found | more))


def test_plots_slice_along_the_beam_and_name_their_filter(tmp_path):
    series = beam_along("y", tmp_path / "s.h5")
    figure = plot.slices(series, bins=4, where="x > 0")
    (axes,) = figure.axes
    assert axes.get_xlabel().startswith("y - ⟨y⟩")
    assert [line.get_label() for line in axes.lines] == ["emittance_xn", "emittance_zn"]
    assert "where x > 0" in figure.get_suptitle()
    assert plot.waterfall(series).axes[0].get_ylabel().startswith("y - ⟨y⟩")


def test_a_bunch_recorded_at_one_place_has_no_length_in_z(tmp_path):
    series = beam_along("z", tmp_path / "s.h5", position_z=np.zeros(500), time=np.arange(500.0))
    table = beam.moments(series)
    assert table[["sig_z", "emittance_zn", "emittance_1"]].isna().all(axis=None)
    assert table["emittance_x"].item() > 0 and "passed one z" in notes(table)


def test_injection_is_seen_whatever_is_selected(tmp_path):
    counts = enumerate([100, 50, 90, 80])
    beams = {n: ({"position/x": np.arange(float(count))}, {}) for n, count in counts}
    series = write_beams(tmp_path / "s.h5", beams, "other")
    for view, where in (series, None), (series.select(start=3), None), (series, "x < 5"):
        table = beam.moments(view, where=where)
        assert table["transmission"].isna().all() and "added during the run" in notes(table)
