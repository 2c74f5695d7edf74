"""The xarray engine."""

import pickle

import numpy as np
import pytest
import xarray
from support import BEAM_LOST, DATA, RING, RING_HDF5, WARPX, bytes_read, layouts, monitor

import openpmd_stream as ops
from openpmd_stream.index.reference import StepReference


def test_particles_are_padded_to_the_largest_count():
    series, data = ops.open(BEAM_LOST), xarray.open_dataset(BEAM_LOST, group="particles/beam")
    assert data["position_x"].dims == ("iteration", "particle") and data["position_x"].units == "m"
    assert data["iteration"].values.tolist() == series.indices and data["id"].dtype == np.uint64
    for iteration in series:
        species, row = iteration.particles["beam"], data.sel(iteration=iteration.index)
        count = species.count
        assert row["count"] == row["valid"].sum() == count
        for name in "position/x", "positionOffset/t", "id":
            assert np.array_equal(row[name.replace("/", "_")][:count], species[name])
        assert np.isnan(row["position_x"][count:]).all() and not row["id"][count:].any()
        np.testing.assert_equal(row["sig_x"].item(), species.attrs["sig_x"])
    assert "sig_x" not in data.attrs


@pytest.mark.parametrize(
    "key",
    [
        {"iteration": [29, 0, 0], "particle": [199, 3, 150]},
        {"iteration": slice(None, None, -7), "particle": slice(170, None, 3)},
        {"iteration": -1, "particle": 5},
        {"iteration": [], "particle": slice(5)},
        {
            "iteration": xarray.DataArray([3, 1], dims="k"),
            "particle": xarray.DataArray([0, 195], dims="k"),
        },
    ],
)
def test_lazy_indexing_equals_eager(key):
    lazy = xarray.open_dataset(RING, engine="openpmd", cache=False)[["momentum_y", "valid"]]
    xarray.testing.assert_identical(lazy.isel(key).load(), lazy.copy().load().isel(key))


def test_picking_two_iterations_reads_two(tmp_path):
    data = ops.open(monitor.write(tmp_path / "s.bp5", 50, 5000)).to_xarray()
    data["qm"][1].load()
    assert 80_000 <= bytes_read(data["position_x"].isel(iteration=[0, 49]).load) < 130_000


def test_options():
    view = ops.open(RING).select(every=10)
    assert view.to_xarray()["turn"].values.tolist() == [0, 10, 20]
    one = xarray.open_dataset(RING, iteration=52, drop_variables="id", decode_times=False)
    assert dict(one.sizes) == {"particle": 198} and "id" not in one
    assert xarray.open_dataset(RING, iterations=slice(50, 200)).sizes == {
        "iteration": 3,
        "particle": 198,
    }
    with pytest.raises(MemoryError, match=r"chunks=\{}"):
        xarray.open_dataset(RING, max_memory="10 kB")["position_x"].mean()
    for group, message in (None, "meshes/E"), ("meshes/F", "meshes/E"):
        with pytest.raises(ops.Error, match=message):
            xarray.open_dataset(WARPX["rz"], group=group)


def test_units_are_applied_for_each_iteration(tmp_path):
    def fill(w):
        w.whole("meshes/rho", np.ones(2, "i4"))
        w.node("meshes/rho").unit_SI = 0.5 + w.seed

    layouts.write(tmp_path / "s.bp5", fill, indices=(0, 1))
    assert xarray.open_dataset(tmp_path / "s.bp5")["rho"].values.tolist() == [
        [0.5, 0.5],
        [1.5, 1.5],
    ]
    assert xarray.open_dataset(tmp_path / "s.bp5", mask_and_scale=False)["rho"].dtype == np.int32


def test_a_mesh_that_changes_shape_needs_one_iteration(tmp_path):
    layouts.write(tmp_path / "s.bp5", lambda w: w.whole("meshes/rho", np.ones(2 + w.seed)))
    with pytest.raises(ops.Error, match="iteration=10"):
        xarray.open_dataset(tmp_path / "s.bp5")
    assert xarray.open_dataset(tmp_path / "s.bp5", iteration=10)["rho"].shape == (12,)


@pytest.mark.parametrize("case", WARPX)
def test_meshes_match_openpmd_viewer(case):
    viewer = pytest.importorskip("openpmd_viewer")
    path = WARPX[case].parent
    theirs = viewer.OpenPMDTimeSeries(str(path), backend="openpmd-api", check_all_files=False)
    ours = xarray.open_dataset(WARPX[case], engine="openpmd", group="meshes/E")
    assert ours["E_z"].units == "V/m"
    for index in theirs.iterations:
        field, grid = theirs.get_field("E", "z", iteration=index)
        mine, places = (
            ours["E_z"].sel(iteration=index),
            {a: getattr(grid, a) for a in grid.axes.values()},
        )
        if case == "rz":  # the viewer adds up the modes, and mirrors the result about the axis
            mine = mine.sel(mode=["0", "1_re"]).sum("mode")
            half = len(places["r"]) // 2
            field, places["r"] = (
                field.take(range(half, 2 * half), list(places).index("r")),
                places["r"][half:],
            )
        np.testing.assert_allclose(mine.transpose(*places), field, rtol=1e-12)
        for axis, values in places.items():
            np.testing.assert_allclose(mine[f"{axis}_E_z"], values, rtol=1e-9, atol=1e-18)


@pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
@pytest.mark.parametrize(
    "path", [WARPX["window"], WARPX["rz"], RING, DATA / "odd" / "empty_strings" / "s.h5"]
)
def test_a_tree_survives_netcdf(tmp_path, path):
    pytest.importorskip("netCDF4")
    with xarray.open_datatree(path, engine="openpmd") as tree:
        assert tree["iterations"]["iteration"].values.tolist() == ops.open(path).indices
        tree.to_netcdf(tmp_path / "t.nc")
        with xarray.open_datatree(tmp_path / "t.nc") as again:
            xarray.testing.assert_equal(again.load(), tree.load())


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["threads", "processes", "distributed"])
def test_dask(scheduler):
    distributed = pytest.importorskip("distributed")
    datasets = [
        xarray.open_dataset(RING_HDF5, engine="openpmd", chunks={}),
        ops.open(RING).to_xarray(chunks={}),
    ]
    sizes = xarray.concat(
        [pickle.loads(pickle.dumps(d))["position_x"].std("particle") for d in datasets],
        "iteration",
        coords="minimal",
        compat="override",
    )
    assert all(data["position_x"].chunks[0] == (1,) * data.sizes["iteration"] for data in datasets)
    if scheduler == "distributed":
        with distributed.Client(n_workers=2, host="127.0.0.1", dashboard_address=None):
            sizes = sizes.compute()
    else:
        sizes = sizes.compute(scheduler=scheduler)
    np.testing.assert_allclose(
        sizes, np.concatenate([data["sig_x"] for data in datasets]), rtol=1e-9
    )


def test_a_record_does_not_clash_with_a_coordinate(tmp_path):
    layouts.write(tmp_path / "s.h5", lambda w: w.whole("particles/e/time", np.ones(2)))
    data = ops.open(tmp_path / "s.h5").to_xarray(decode_cf=False)
    assert data["time_record"].dims == ("iteration", "particle") and data["time"].ndim == 1


@pytest.fixture
def loads(monkeypatch):
    """The number of each iteration whose content is built."""
    numbers, load = [], StepReference.load

    def counting(reference, log):
        numbers.append(reference.number)
        return load(reference, log)

    monkeypatch.setattr(StepReference, "load", counting)
    return numbers


def test_variables_share_the_content_of_an_iteration(loads):
    dataset = xarray.open_dataset(RING)
    loads.clear()
    dataset.load()
    assert len(loads) == dataset.sizes["iteration"] == 30


def test_a_long_series_still_shares_its_first_iterations_until_it_is_closed(tmp_path, loads):
    path = monitor.write(tmp_path / "m.bp5", steps=270, particles=2, encoding="variable")
    dataset = xarray.open_dataset(path, cache=False)
    loads.clear()
    dataset[["qm", "weighting"]].compute()
    assert len(loads) == 270 + (270 - 256)
    dataset.close()
    dataset["qm"][0].compute()
    assert loads[-1] == 1
