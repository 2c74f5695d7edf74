"""Without options, xarray gives the numbers that `beam` and the meshes give."""

import pickle

import numpy as np
import pytest
import xarray
from support import BEAM_LOST, DATA, RING, WARPX, bytes_read, layouts, monitor

import openpmd_stream as ops
from openpmd_stream import beam


def opened(path, **options):
    return xarray.open_dataset(path, engine="openpmd", **options)


@pytest.mark.parametrize("path", [BEAM_LOST, DATA / "hipace_normalised", *WARPX.values()])
def test_coordinates_are_those_of_beam(path):
    series = ops.open(path)
    for name in series.at(-1).particles:
        data = series.to_xarray(f"particles/{name}")
        for iteration in series:
            table = beam.dataframe(iteration, species=name).drop(columns="w")
            for column in table.columns.intersection(list(data)):
                row = data[column].sel(iteration=iteration.index)
                np.testing.assert_array_equal(row[: len(table)], table[column])
                assert row[len(table) :].isnull().all()
                assert row.units == table.attrs["units"][column]
            assert table.drop(columns=list(data), errors="ignore").isna().all(axis=None)


def in_cells(w):
    """As PIConGPU stores particles. There are fewer in each iteration."""
    count = 300_000 - w.seed
    w.whole("particles/e/position/y", np.full(count, 0.25, "f4"))
    w.whole("particles/e/positionOffset/y", np.arange(count, dtype="i4"))
    w.whole("particles/e/weighting", np.full(count, 8, "f4"))
    w.whole("particles/e/momentum/y", np.full(count, 24, "f4"))
    w.node("particles/e/position/y").unit_SI = w.node("particles/e/positionOffset/y").unit_SI = 2.0
    w.attribute("particles/e/momentum", "macroWeighted", np.uint32(1))
    w.attribute("particles/e/momentum", "weightingPower", 1.0)


def test_offsets_and_weights_are_applied_to_any_part(tmp_path):
    layouts.write(tmp_path / "s.bp5", in_cells, indices=(0, 10))
    data = pickle.loads(pickle.dumps(opened(tmp_path / "s.bp5", cache=False)))
    right = np.tile(2 * (np.arange(300_000) + 0.25), (2, 1))
    right[1, -10:] = np.nan
    for key in slice(None), slice(5, None, 70_001), [299_995, 3, 131_072, 131_071], slice(0):
        np.testing.assert_array_equal(data["y"][:, key], right[:, key])
    assert data["py"].mean() == 3 and "x" not in data
    assert bytes_read(data["y"][0, 1000:1010].load) < 20_000
    alone = opened(tmp_path / "s.bp5", drop_variables=[n for n in data if n != "y"])
    assert list(alone) == ["y"] and alone["y"].equals(data["y"])


def test_the_convention_can_be_chosen():
    ours, standard = opened(RING), opened(RING, convention="standard")
    assert ours["x"].equals(ours["position_x"]) and "z" not in ours
    assert standard["x"].equals(ours["position_x"] + ours["positionOffset_x"])


def test_a_particle_that_is_not_alive_has_no_coordinates(tmp_path):
    def fill(w):
        w.whole("particles/e/position/x", np.array([1.0, 500, 3]))
        w.whole("particles/e/particleStatus", np.array([1, 2, 1]))
        w.whole("particles/e/x", np.zeros(3))

    layouts.write(tmp_path / "s.h5", fill, indices=[0])
    data = opened(tmp_path / "s.h5")
    assert data["x"].mean() == 2 and data["position_x"].max() == 500 and not data["x_record"].any()
    assert data["valid"].values.tolist() == [[True, False, True]] and data["count"].item() == 2
    assert opened(tmp_path / "s.h5", mask_and_scale=False)["count"].item() == 3


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("short", [None, 0, 7, 19])
def test_padding_enters_no_mean(tmp_path, dtype, short):
    def fill(w):
        count = 2 if w.seed == short else 4
        w.whole("particles/e/position/x", np.ones(count))
        w.whole("particles/e/level", np.full(count, 4, dtype))
        for name in "id", "parentId":
            w.whole(f"particles/e/{name}", np.full(count, 2**63 + 1, "u8"))

    layouts.write(tmp_path / "s.bp5", fill, encoding="variable", indices=range(20))
    data = opened(tmp_path / "s.bp5")
    assert (data["level"].mean("particle") == 4).all()
    assert data["level"].dtype == (dtype if short is None else float)
    assert set(data["id"].values[:, :2].flat) == set(data["parentId"][0, :2].values) == {2**63 + 1}
    assert opened(tmp_path / "s.bp5", iteration=7)["level"].dtype == dtype


def test_an_absent_component_is_nan_and_shifts_no_coordinate(tmp_path):
    def fill(w):
        for name in "xy" if w.seed else "x":
            w.whole(f"meshes/n/{name}", np.full(2, 3, "i4"))
            w.node(f"meshes/n/{name}").position = [0.5]

    layouts.write(tmp_path / "s.h5", fill, indices=(0, 1))
    data = opened(tmp_path / "s.h5")
    assert data["n_y"].mean() == 3 and data["n_x"].dtype == np.int32
    assert data["x"].values.tolist() == [0.5, 1.5]


def test_a_large_integer_is_never_rounded(tmp_path):
    def fill(w):
        w.whole("particles/e/seed", np.full(2 + w.seed, 2**53 + 1))

    layouts.write(tmp_path / "s.h5", fill, indices=(0, 1))
    with pytest.raises(ValueError, match="mask_and_scale"):
        opened(tmp_path / "s.h5")["seed"].load()
    assert opened(tmp_path / "s.h5", mask_and_scale={"seed": False})["seed"][0, 0] == 2**53 + 1


@pytest.mark.parametrize("opener", [xarray.open_dataset, xarray.open_datatree])
def test_mask_and_scale_by_variable(tmp_path, opener):
    def fill(w):
        w.iteration.time, w.iteration.time_unit_SI = 3.0, 0.5
        for name in "xy":
            w.whole(f"meshes/E/{name}", np.ones(2))
            w.node(f"meshes/E/{name}").unit_SI = 10.0

    layouts.write(tmp_path / "s.bp5", fill, indices=[0])
    for option, right in [
        ({"E_x": False, "E_y": True}, [1, 10, 1.5]),
        ({"time": False}, [10, 10, 3]),
        (np.False_, [1, 1, 3]),
    ]:
        data = opener(tmp_path / "s.bp5", engine="openpmd", group="meshes/E", mask_and_scale=option)
        assert [data[name].max() for name in ("E_x", "E_y", "time")] == right


@pytest.mark.parametrize("opener", [xarray.open_dataset, xarray.open_datatree, xarray.open_groups])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_and_scal": False}, "mask_and_scal"),
        ({"mask_and_scale": "no"}, "True, False"),
        ({"mask_and_scale": {"positon_x": False}}, "position_x"),
        ({"mask_and_scale": {"x": False}}, "neither a record"),
        ({"decode_timedelta": True}, "plain numbers"),
        ({"use_cftime": True}, "plain numbers"),
        ({"iterations": slice(0, 100, 0)}, "every"),
        ({"iterations": 52}, "iteration="),
        ({"coordinates": "centres"}, "'values' or 'cells'"),
        ({"convention": "mad"}, "'impactx' or 'standard'"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(opener, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        opener(RING, engine="openpmd", **options)


def test_options_of_an_open_series(tmp_path):
    series = ops.open(monitor.write(tmp_path / "s.bp5", 3, 5))
    assert "time" in series.to_xarray(decode_coords=False).data_vars
    assert "x" not in series.to_xarray(mask_and_scale=False)
    for options in {"storage_options": {}}, {"index_cache": False}:
        with pytest.raises(ValueError, match="open already"):
            series.to_xarray(**options)
