"""What a node leaves to its siblings or its components: shapes and units."""

import h5py
import numpy as np
import openpmd_api as io
import pytest
import xarray

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
LENGTH, TIME = np.eye(7)[0], np.eye(7)[2]
SCALAR = io.Record_Component.SCALAR
needs_0_17 = pytest.mark.skipif(io.__version__ < "0.17", reason="it cannot write these before")


def put(component, values):
    component.reset_dataset(io.Dataset(values.dtype, values.shape))
    component.store_chunk(values)


def put_constant(component, shape=(2**64 - 2,)):
    """By default of undefined extent, for which openpmd-api stores no shape."""
    component.reset_dataset(io.Dataset(np.dtype("f8"), list(shape)))
    component.make_constant(2.5)


@pytest.fixture
def bare(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.attrs["openPMD"] = "1.1.0"
        yield file.create_group("data/0")


@needs_0_17
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5", "json"])
def test_a_constant_takes_the_shape_of_its_siblings(tmp_path, suffix):
    path = tmp_path / f"s.{suffix}"
    series = io.Series(str(path), io.Access.create)
    iteration = series.write_iterations()[0]
    meshes, species = iteration.meshes, iteration.particles["e"]
    put(meshes["E"]["y"], np.ones(3))
    put_constant(meshes["B"]["y"], [5])
    put(species["position"]["x"], np.ones(4))
    for component in meshes["E"]["x"], meshes["B"]["x"], species["charge"][SCALAR]:
        put_constant(component)
    series.close()
    assert ops.convert(path, tmp_path / "copy" / "c.bp5").complete
    for source in path, tmp_path / "copy" / "c.bp5":
        found = ops.open(source, strict=True)[0]
        for name, length in ("meshes/E/x", 3), ("meshes/B/x", 5), ("particles/e/charge", 4):
            assert np.array_equal(found[name][...], np.full(length, 2.5))


def test_patches_go_by_each_other_and_a_lone_constant_is_named(tmp_path, bare):
    bare["particles/e/position/x"] = np.ones(9)
    bare["particles/e/particlePatches/numParticles"] = np.array([4, 5])
    for name in "particles/e/particlePatches/offset/x", "meshes/rho":
        bare.create_group(name).attrs["value"] = 2.5
    bare.file.close()
    series = ops.open(tmp_path / "s.h5")
    assert series[0]["particles/e/particlePatches/offset/x"].shape == (2,)
    assert series[0]["meshes/rho"].attrs["value"] == 2.5
    assert any("rho: is a constant whose shape" in one.message for one in series.problems)


def test_units_on_components_count_and_reach_the_copy(tmp_path, bare):
    for name, dimension in ("position/x", LENGTH), ("mixed/a", LENGTH), ("mixed/b", TIME):
        dataset = bare.create_dataset(f"particles/e/{name}", data=np.ones(3))
        dataset.attrs.update(unitDimension=dimension.astype(int), timeOffset=0.5)
    bare.file.close()
    ops.convert(tmp_path / "s.h5", tmp_path / "copy.bp5")
    for name in "s.h5", "copy.bp5":
        attrs = ops.open(tmp_path / name)[0]["particles/e/position"].attrs
        assert (list(attrs["unitDimension"]), attrs["timeOffset"]) == (list(LENGTH), 0.5)
        data = xarray.open_dataset(tmp_path / name, engine="openpmd")
        assert [data[v].units for v in ("position_x", "mixed_a", "mixed_b")] == ["m", "m", "s"]


@needs_0_17
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_one_axis_may_have_a_list_of_one_unit(tmp_path, suffix):
    series = io.Series(str(tmp_path / "s.bp5"), io.Access.create)
    series.openPMD = "2.0.0"
    mesh = series.write_iterations()[0].meshes["line"]
    put(mesh[SCALAR], np.ones(3))
    mesh.grid_unit_SI, mesh.grid_unit_dimension = [5.0], [{io.Unit_Dimension.T: 1}]
    series.close()
    copy = tmp_path / "copy" / f"c_%T.{suffix}"
    assert ops.convert(tmp_path / "s.bp5", copy).complete
    for source in tmp_path / "s.bp5", copy:
        line = ops.open(source, strict=True)[0].meshes["line"]
        assert (line.spacing, line.axis_units) == ((5.0,), ("s",))
