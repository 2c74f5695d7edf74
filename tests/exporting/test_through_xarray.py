"""Zarr and netCDF are written by xarray, as docs/export.md shows."""

import numpy as np
import pytest
import xarray
from support import RING, WARPX

import openpmd_stream as ops

FORMATS = pytest.mark.parametrize(("method", "engine"), [("to_zarr", "zarr"), ("to_netcdf", None)])


def written(data, path, method, engine):
    getattr(data, method)(path)
    return xarray.load_dataset(path, engine=engine)


@pytest.mark.slow
@FORMATS
def test_particles_keep_their_values_ids_and_units(tmp_path, method, engine):
    series = ops.open(RING).select(every=5)
    found = written(series.to_xarray(chunks={}), tmp_path / "out", method, engine)
    last = series.at(-1).particles["beam"]
    assert found["id"].dtype == np.uint64 and found["position_x"].attrs["units"] == "m"
    for name, path in ("id", "id"), ("position_x", "position/x"):
        np.testing.assert_array_equal(found[name][-1, : last.count], last[path][...])


@FORMATS
def test_a_mesh_keeps_its_values(tmp_path, method, engine):
    data = xarray.open_dataset(WARPX["3d"], engine="openpmd", group="meshes/E", chunks={})
    found = written(data, tmp_path / "out", method, engine)
    np.testing.assert_array_equal(found["E_z"][-1], ops.open(WARPX["3d"]).at(-1)["meshes/E/z"])
