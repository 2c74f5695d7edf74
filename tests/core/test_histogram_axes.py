"""PIConGPU's binning and phase-space outputs, with the attributes that its plugins write."""

import json

import numpy as np
import openpmd_api as io
import pytest
from click.testing import CliRunner
from support import everything

import openpmd_stream as ops
from openpmd_stream.cli import commands

JOULES = [2.0, 1, -2, 0, 0, 0, 0]


def write(path, fill, numbers=(0,)):
    series = io.Series(str(path), io.Access.create)
    series.set_software("PIConGPU", "0.8.0")
    for number in numbers:
        iteration = series.write_iterations()[number]
        iteration.dt, iteration.time_unit_SI = 2.0, 1e-16
        fill(iteration.meshes["h"], number)
        iteration.meshes["h"][everything.SCALAR].position = [0.5, 0.5]  # whatever the rank
        iteration.close()
    series.close()
    return ops.open(path, strict=True)


def binning(path, shape, **axes):
    def fill(mesh, number):
        mesh.axis_labels = list(axes)
        mesh.grid_spacing, mesh.grid_global_offset = [1.0] * len(axes), [0.0] * len(axes)
        mesh.unit_dimension = {io.Unit_Dimension.I: 1, io.Unit_Dimension.T: 1}
        for label, (edges, units) in axes.items():
            mesh.set_attribute(f"{label}_bin_edges", [float(edge) for edge in edges])
            if units:
                mesh.set_attribute(f"{label}_units", units)
        everything.store(mesh[everything.SCALAR], np.ones(shape))

    return write(path, fill, (0, 1))


def info(series, *words):
    return CliRunner().invoke(commands, ["info", series.path, *words]).stdout


@pytest.mark.parametrize("name", ["s_%T.h5", "s.bp4"])
@pytest.mark.parametrize(
    ("edges", "centres", "spacing"),
    [
        ([2, 4, 6, 8], [3, 5, 7], 2),
        ([2, 4, 6, 8], [-np.inf, 3, 5, 7, np.inf], 2),
        ([1, 10, 100], [5.5, 55], np.nan),
        ([1, 10, 100], [-np.inf, 5.5, 55, np.inf], np.nan),
    ],
)
def test_binning(tmp_path, name, edges, centres, spacing):
    edges, centres = np.multiply(edges, 1e-13), np.multiply(centres, 1e-13)
    plain = [0, 1], [0.0] * 7
    series = binning(tmp_path / name, (1, 1, len(centres)), x=plain, t=plain, E=(edges, JOULES))
    mesh, data = series[0].meshes["h"], series.to_xarray()
    assert mesh.axis_units == ("1", "1", "J") == tuple(data[one].units for one in "xtE")
    np.testing.assert_allclose(mesh.coordinates()["E"], centres)
    np.testing.assert_allclose(data["E"], centres)
    np.testing.assert_allclose(mesh.spacing[2], spacing * 1e-13)
    starts = series.to_xarray(coordinates="cells")["E"].values
    np.testing.assert_allclose(starts[np.isfinite(centres)], edges[:-1])
    axis = json.loads(info(series, "--json"))["meshes"]["h"]["axes"][2]
    np.testing.assert_allclose([axis["from"], axis["to"]], edges[[0, -1]])
    assert "units" not in data["h"].attrs  # C, or C/J
    assert series.problems == []


def test_binned_values_have_their_unit_if_the_axes_have_none(tmp_path):
    series = binning(tmp_path / "s.h5", (2,), angle=([0, 1, 2], [0.0] * 7))
    assert series.to_xarray()["h"].units == "C"


@pytest.mark.parametrize(
    ("edges", "units", "places"), [([0, 2, 4], None, [1, 3]), (range(9), JOULES, [0, 1])]
)
def test_an_unknown_unit_is_not_metres(tmp_path, edges, units, places):
    series = binning(tmp_path / "s.h5", (2,), x=(edges, units))
    found = series.to_xarray()["x"]
    assert series[0].meshes["h"].axis_units == ("",) and "(unit unknown)" in info(series)
    assert "units" not in found.attrs and found.values.tolist() == places


@pytest.mark.parametrize("name", ["s_%T.h5", "s_%T.bp5"])
def test_phase_space_in_a_moving_window(tmp_path, name):
    def fill(mesh, number):
        mesh.axis_labels = ["y", "pz"]
        mesh.grid_spacing, mesh.grid_global_offset = [0.5, 99.0], [1.0, -1.0]
        mesh.unit_dimension = {io.Unit_Dimension.L: -1}
        stated = {"dr": 0.5, "dr_unit": 1e-6, "p_min": -1.0, "p_max": 3.0, "p_unit": 1e-22}
        for key, value in (stated | {"_global_start": [4 * number, 0]}).items():
            mesh.set_attribute(key, value)
        everything.store(mesh[everything.SCALAR], np.ones((3, 2), "f4"))

    series = write(tmp_path / name, fill, range(20))
    mesh, data = series[1].meshes["h"], series.to_xarray()
    assert mesh.axis_units == ("m", "kg m/s") and data["h"].units == "C/m^3"
    np.testing.assert_allclose(mesh.coordinates()["y"], [2.25e-6, 2.75e-6, 3.25e-6])
    np.testing.assert_allclose(data["y"][:2, 0], [0.25e-6, 2.25e-6])
    np.testing.assert_allclose(data["pz"], [0, 2e-22], atol=1e-36)
    np.testing.assert_allclose(data["time"], np.arange(20) * 2e-16)
