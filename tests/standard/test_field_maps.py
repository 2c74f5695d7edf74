"""BeamPhysics field maps, with openpmd-beamphysics as the writer and the reference."""

import json

import h5py
import numpy as np
import pytest
import xarray
from support import run

import openpmd_stream as ops

beamphysics = pytest.importorskip("beamphysics")
pytestmark = [
    pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning"),
    pytest.mark.filterwarnings("ignore:Legacy gridDataOrder"),
]
GRIDS = {
    "rectangular": (("x", "y", "z"), (3, 4, 5), (0.1, 0.2, 0.3), (0, 0, 0)),
    "cylindrical": (("r", "theta", "z"), (3, 1, 5), (0.1, 0.0, 0.3), (0, 1, 0)),
    "cube": (("x", "y", "z"), (3, 3, 3), (0.1, 0.2, 0.3), (0, 0, 0)),
}


def field_mesh(kind="rectangular", **changes):
    labels, size, spacing, lower = GRIDS[kind]
    attrs = {
        "eleAnchorPt": "beginning",
        "gridGeometry": kind.replace("cube", "rectangular"),
        "axisLabels": labels,
        "gridLowerBound": lower,
        "gridOriginOffset": (0.5, 0.0, -2.0),
        "gridSpacing": spacing,
        "gridSize": size,
        "harmonic": 1,
        "fundamentalFrequency": 1e9,
    }
    values = np.arange(np.prod(size)).reshape(size) * (1 + 2j)
    components = {
        f"electricField/{labels[0]}": np.full(size, 7.0),  # it is stored as a constant
        "electricField/z": values,
        "magneticField/z": -values,
    }
    return beamphysics.FieldMesh(data={"attrs": attrs | changes, "components": components})


def assert_same(iteration, reference, prefix=""):
    for path, values in reference.components.items():
        ours = iteration.meshes[prefix + path]
        order = [ours.axis_labels.index(label) for label in reference.axis_labels]
        assert np.array_equal(ours.read(si=True).transpose(order), values)
        for label, places in ours.coordinates().items():
            assert np.allclose(places, reference.coord_vec(label))


@pytest.mark.parametrize("kind", ["rectangular", "cylindrical"])
def test_a_map_is_a_set_of_meshes_everywhere(tmp_path, kind):
    path, reference = tmp_path / "map.h5", field_mesh(kind)
    reference.write(str(path))
    assert_same(ops.open(path)[1], reference)

    facts = json.loads(run("info", path, "--json").stdout)
    assert facts["meshes"]["magneticField"]["geometry"] == kind.replace("rectangular", "cartesian")

    tree = xarray.open_datatree(path, engine="openpmd")
    field = tree["meshes/electricField"]["electricField_z"]
    assert (field.dims[1:], field.units) == (GRIDS[kind][0], "V/m")
    assert np.allclose(field["z"], reference.coord_vec("z"))
    assert tree["meshes/magneticField"]["magneticField_z"].units == "T"
    assert tree["iterations"]["fundamentalFrequency"] == [1e9]


@pytest.mark.parametrize("name", ["c_%T.h5", "c.h5", "c.bp5", "c_%T.bp4"])
def test_a_copy_is_an_ordinary_series(tmp_path, name):
    import openpmd_api as io

    reference, copy = field_mesh("cylindrical"), tmp_path / "copy" / name
    reference.write(str(tmp_path / "map.h5"))
    assert ops.convert(tmp_path / "map.h5", copy).complete
    assert_same(ops.open(copy, strict=True)[1], reference)
    series = io.Series(str(copy), io.Access.read_only)
    values = series.iterations[1].meshes["electricField"]["z"].load_chunk()
    series.close()
    assert np.array_equal(values, reference.components["electricField/z"])


@pytest.mark.parametrize("kind", GRIDS)
@pytest.mark.parametrize("told_by", ["axisLabels", "gridDataOrder"])
def test_fortran_order(tmp_path, kind, told_by):
    path = tmp_path / "map.h5"
    field_mesh(kind).write(str(path))
    with h5py.File(path, "a") as file:
        group = file["ExternalFieldPath/1"]
        for name in "electricField/z", "magneticField/z":
            values, attrs = group[name][...].T, dict(group[name].attrs)
            del group[name]
            group[name] = values
            group[name].attrs.update(attrs)
            if told_by == "gridDataOrder":
                group[name].attrs["gridDataOrder"] = np.bytes_("F")
        if told_by == "axisLabels":
            group.attrs["axisLabels"] = group.attrs["axisLabels"][::-1]
    assert_same(ops.open(path)[1], beamphysics.FieldMesh(str(path)))


@pytest.mark.parametrize(
    ("pattern", "groups", "expected"),
    [
        ("/maps/%T/", ["maps/1", "maps/2"], [(1, ""), (2, "")]),
        ("/maps/%T/", ["maps/gun", "maps/2"], [(0, "gun_"), (0, "2_")]),
        ("/map/", ["map"], [(0, "")]),
        ("/", [None], [(0, "")]),
    ],
)
def test_where_maps_may_lie(tmp_path, pattern, groups, expected):
    reference = field_mesh()
    with h5py.File(tmp_path / "map.h5", "w") as file:
        beamphysics.writers.pmd_field_init(file, pattern)
        for group in groups:
            reference.write(file, name=group)
    assert ops.convert(tmp_path / "map.h5", tmp_path / "copy.h5").complete
    for name in "map.h5", "copy.h5":
        for number, prefix in expected:
            assert_same(ops.open(tmp_path / name)[number], reference, prefix)


def test_what_is_not_given_as_a_mesh_or_applied_is_named(tmp_path):
    path = tmp_path / "map.h5"
    field_mesh(gridLowerBound=(-1, 0, 0)).write(str(path))
    series = ops.open(path)
    assert_same(series[1], beamphysics.FieldMesh(str(path)))
    assert any("gridLowerBound" in problem.message for problem in series.problems)

    with h5py.File(path, "a") as file:
        file["data/5/particles/e/position/x"] = np.arange(3.0)
    series = ops.open(path)
    assert series.indices == [5]
    assert any("field maps at /ExternalFieldPath" in one.message for one in series.problems)
    ops.convert(path, tmp_path / "copy.h5")
    copied = beamphysics.FieldMesh(str(tmp_path / "copy.h5"))
    assert np.array_equal(copied.Ez, field_mesh().Ez)


def test_a_constant_field_gets_the_axes_of_the_other(tmp_path):
    field_mesh().write(str(tmp_path / "map.h5"))
    with h5py.File(tmp_path / "map.h5", "a") as file:
        group = file["ExternalFieldPath/1"]
        values = group.pop("electricField/z")[...].T
        group["electricField/z"] = values
        del group["magneticField/z"]
        group.move("electricField/x", "magneticField/x")
    meshes = ops.open(tmp_path / "map.h5")[1].meshes
    assert meshes["magneticField/x"].shape == meshes["electricField/z"].shape == values.shape
    assert meshes["magneticField/x"].axis_labels == meshes["electricField/z"].axis_labels
