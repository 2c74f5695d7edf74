"""Copies with `box`, `stride` and `dtype`, against NumPy and openPMD-viewer on the source."""

import json
import os

import h5py
import numpy as np
import openpmd_api as io
import pytest
from click.testing import CliRunner
from support import DATA, RING
from support.validator import validator_errors

import openpmd_stream as ops
from openpmd_stream.cli import commands

SHAPES = pytest.mark.parametrize("name", ["c_%T.bp5", "c_%T.bp4", "c_%T.h5", "one.bp5", "one.h5"])
VALUES = np.random.default_rng(0).normal(size=(21, 9))


def grid(mesh, labels, offset, spacing, order="C"):
    mesh.axis_labels, mesh.grid_global_offset, mesh.grid_spacing = labels, offset, spacing
    mesh.data_order = order


def store(component, values, position, shape=None, at=None):
    component.position = position
    component.reset_dataset(io.Dataset(values.dtype, list(shape or values.shape)))
    component.store_chunk(values.copy(), at or [0] * values.ndim, list(values.shape))


def write(path, numbers=(0, 1, 2), last=1.0, options="{}"):
    """The window is 20 long in z, and moves by 15."""
    series = io.Series(str(path), io.Access.create, options)
    for number in numbers:
        iteration = series.write_iterations()[number]
        meshes, z = iteration.meshes, 15.0 * number
        grid(meshes["E"], ["z", "x"], [z, -4], [1, 1])
        store(meshes["E"]["x"], VALUES[:, :8] + number, [0, 0.5])
        store(meshes["E"]["z"], VALUES[:20] * (last if number == 2 else 1), [0.5, 0])
        meshes["E"]["y"].position = [0, 0]
        meshes["E"]["y"].reset_dataset(io.Dataset(np.dtype("f8"), [21, 9]))
        meshes["E"]["y"].make_constant(0.1)
        grid(meshes["a"], ["x", "z"], [-2, z / 2], [0.5, 0.5], "F")
        meshes["a"].grid_unit_SI = 2.0
        store(meshes["a"], VALUES[:20] * (1 + 2j), [0.25, 0.5])
        grid(meshes["fine"], ["z", "x"], [z, -4], [0.5, 0.5])
        store(meshes["fine"], VALUES[:6, :4], [0.5, 0.5], (40, 16), [10, 6])
        grid(meshes["counts"], ["uz"], [0], [1])
        store(meshes["counts"], np.arange(10), [0.5])
        iteration.close()
    series.close()
    return str(path)


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source" / "s_%T.bp5")


def assert_same_places(source, copy, dtype=None):
    with ops.open(source) as whole, ops.open(copy) as part:
        for iteration in part:
            for path, new in iteration.components().items():
                old, cells = whole[iteration.index][path], []
                for label, places in new.coordinates().items():
                    distances = abs(old.coordinates()[label][:, None] - places)
                    assert distances.min(axis=0).max() < 1e-12
                    cells.append(distances.argmin(axis=0))
                assert all(0 <= shift < 1 for shift in new.staggering)
                wanted = {"f": dtype, "c": dtype and "c8"}.get(old.dtype.kind) or old.dtype
                assert new.dtype == wanted
                np.testing.assert_array_equal(new[...], old[...][np.ix_(*cells)].astype(wanted))


@SHAPES
@pytest.mark.parametrize("compress", [False, True])
def test_values_keep_their_places(tmp_path, source, name, compress):
    copy, box = tmp_path / name, {"z": (16, 24), "x": (-2, None)}
    report = ops.convert(source, copy, box=box, stride=3, dtype="f4", compress=compress)
    assert not (report.complete or report.lost)
    assert_same_places(source, copy, "f4")
    with ops.open(copy) as series:
        assert [sorted(one.meshes) for one in series] == [
            ["E", "a", "counts"],
            ["E", "a", "counts", "fine"],
            ["counts"],
        ]
        assert series[1]["meshes/E/x"].coordinates()["z"].tolist() == [16, 19, 22]
        assert series[1]["meshes/E/y"].constant
        assert series[1]["meshes/counts"][...].tolist() == [0, 3, 6, 9]
    assert ops.verify(source, copy, allow_partial=True).present == [0, 1, 2]
    with pytest.raises(ops.VerificationError, match="stride 3"):
        ops.verify(source, copy, ended=True)
    ops.audit(copy)


@SHAPES
def test_a_box_that_the_window_reaches_late_and_leaves(tmp_path, source, name):
    ops.convert(source, tmp_path / name, box={"z": (22, 28)}, include="meshes/[Ea]")
    with ops.open(tmp_path / name) as series:
        assert [sorted(one.meshes) for one in series] == [[], ["E", "a"], []]
    assert_same_places(source, tmp_path / name)


@pytest.mark.parametrize(("at", "z"), [(0, 0.5), (3.4, 3.5), (3.6, 3.5), (20, 19.5)])
def test_a_plane(tmp_path, source, at, z):
    ops.convert(source, tmp_path / "c.h5", box={"z": at}, stride={"z": 4, "x": 2}, stop=1)
    plane = ops.open(tmp_path / "c.h5")[0]["meshes/E/z"]
    assert (plane.shape, plane.spacing, plane.coordinates()["z"][0]) == ((1, 5), (1, 2), z)
    assert_same_places(source, tmp_path / "c.h5")


@pytest.mark.parametrize("name", ["s.h5", "s.bp5"])
def test_a_compressed_source_in_small_pieces(tmp_path, source, name):
    ops.convert(source, tmp_path / name, compress=True, memory=1000)
    for copy in "c.h5", "c.bp5":
        ops.convert(source := tmp_path / name, tmp_path / copy, stride=2, dtype="f4", memory=1000)
        assert_same_places(source, tmp_path / copy, "f4")


def test_a_copy_of_a_cropped_copy(tmp_path, source):
    ops.convert(source, tmp_path / "a.h5", box={"z": (3, None)}, stride=2)
    ops.convert(tmp_path / "a.h5", tmp_path / "b.bp5", box={"x": (-1, 3)}, stride={"z": 3})
    assert_same_places(source, tmp_path / "b.bp5")
    recorded = ops.open(tmp_path / "b.bp5")[0].meshes["E"].attrs["openpmdStreamReductions"]
    assert json.loads(recorded)["reductions"] == [
        {"box": {"z": [3, None]}, "stride": 2, "dtype": None},
        {"box": {"x": [-1, 3]}, "stride": {"z": 3}, "dtype": None},
    ]


@SHAPES
def test_resuming(tmp_path, name):
    source, copy = write(tmp_path / "s" / "s_%T.bp5", [0, 2]), tmp_path / name
    ops.convert(source, copy, stride=2)
    for other in {}, {"stride": 3}, {"stride": 2, "dtype": "f4"}:
        with pytest.raises(FileExistsError, match=r"other fields \(stride 2\)"):
            ops.convert(source, copy, resume=True, **other)
    # One file is then written anew from itself, and must not be strided twice.
    write(tmp_path / "t" / "s_%T.bp5", [1])
    os.rename(tmp_path / "t" / "s_1.bp5", tmp_path / "s" / "s_1.bp5")
    assert 1 in ops.convert(source, copy, stride=2, resume=True).converted
    assert [one["meshes/E/x"].shape for one in ops.open(copy)] == [(11, 4)] * 3
    assert ops.verify(source, copy, allow_partial=True).present == [0, 1, 2]


def test_shards_workers_following_and_the_estimate(tmp_path, source):
    options = {"box": {"z": (32, 40)}, "stride": 2}
    for shard in "1/2", "2/2":
        ops.convert(source, tmp_path / "c_%T.h5", shard=shard, **options)
    ops.convert(source, tmp_path / "w.bp5", workers=2, **options)
    ops.convert(source, tmp_path / "f.bp5", follow=True, timeout=0, **options)
    for name in "c_%T.h5", "w.bp5", "f.bp5":
        assert ops.verify(source, tmp_path / name, allow_partial=True).present == [0, 1, 2]
        assert_same_places(source, tmp_path / name)
    sizes = [
        ops.convert(source, tmp_path / "d.h5", dry_run=True, **given).expected_bytes
        for given in ({}, options)
    ]
    assert sizes[1] < sizes[0] - 3 * 3 * VALUES.nbytes


@SHAPES
def test_overflow_is_refused(tmp_path, name):
    source = write(tmp_path / "s" / "s_%T.bp5", last=1e300)
    with pytest.raises(ValueError, match=r"E/z.*would overflow float32"):
        ops.convert(source, tmp_path / name, dtype="float32")
    ops.convert(source, tmp_path / name, dtype="float32", exclude="meshes/E/z", overwrite=True)
    assert_same_places(source, tmp_path / name, "f4")


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_what_is_not_finite_stays_so(tmp_path, value):
    source = write(tmp_path / "s" / "s_%T.bp5", last=value)
    ops.convert(source, tmp_path / "c.h5", dtype="float32")
    assert_same_places(source, tmp_path / "c.h5", "f4")


def test_damage_outside_the_box_costs_nothing(tmp_path):
    source = write(tmp_path / "s.h5", [0])
    with h5py.File(source, "r+") as file:
        record = file["data/0/meshes/E"]
        for name, row in ("x", 16), ("z", 4):
            values, attrs = record[name][...], dict(record[name].attrs)
            del record[name]
            dataset = record.create_dataset(name, data=values, chunks=(4, 8), compression="gzip")
            dataset.attrs.update(attrs)
            dataset.id.write_direct_chunk((row, 0), b"no gzip")
    with pytest.warns(ops.ProblemWarning):
        report = ops.convert(source, tmp_path / "c.h5", box={"z": (5, 7)})
    assert not any("E/x" in str(problem) for problem in report.problems)
    assert list(ops.open(tmp_path / "c.h5")[0].meshes["E"]) == ["x", "y"]
    assert ops.open(tmp_path / "c.h5")[0]["meshes/E/x"][...].tolist() == VALUES[5:8, :8].tolist()


def test_damage_beside_a_compressed_mesh_that_the_box_misses(tmp_path, source):
    ops.convert(source, tmp_path / "s.h5", stop=1, compress=True)
    with h5py.File(tmp_path / "s.h5", "r+") as file:
        file["data/0/meshes/counts"].id.write_direct_chunk((0,), b"no gzip")
        file["data/0/meshes/a"].attrs["gridGlobalOffset"] = [100.0, 100.0]
    with pytest.warns(ops.ProblemWarning):
        ops.convert(tmp_path / "s.h5", tmp_path / "c_%T.bp5", box={"z": (5, 7)})
    assert sorted(ops.open(tmp_path / "c_%T.bp5")[0].meshes) == ["E", "fine"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"box": {"y": 0}}, "axis 'y'.*E has z from 0 to 21 m, x from -4 to 5 m"),
        ({"stride": {"y": 2}}, "axis 'y'"),
        (
            {"box": {"z": (60, 70)}},
            "holds no cell.*iteration 0.*iteration 2, meshes/E has z from 30",
        ),
        ({"box": {"z": (5, 1)}}, "is empty.*z from 0 to 21"),
        ({"box": {"z": (0, np.nan)}}, "two ends"),
        ({"box": {"z": "12"}}, "two ends"),
        ({"box": "z=0:1"}, "two ends"),
        ({"stride": 0}, "whole number"),
        ({"stride": 1.5}, "whole number"),
        ({"dtype": "int32"}, "float32"),
    ],
)
def test_refusals(tmp_path, source, options, words):
    with pytest.raises(ValueError, match=words):
        ops.convert(source, tmp_path / "out" / "c.h5", **options)
    assert not (tmp_path / "out").exists()


def test_stride_is_not_every(tmp_path):
    with pytest.raises(ValueError, match=r"no meshes.*--every"):
        ops.convert(RING, tmp_path / "c.h5", stride=2)


def test_the_command(tmp_path, source):
    def invoke(*words):
        return CliRunner().invoke(commands, ["convert", source, str(tmp_path / "c.h5"), *words])

    for words in ["--box", "z"], ["--box", "z=1,z=2"], ["--stride", "0"], ["--box", "z=1:2:3"]:
        assert invoke(*words).exit_code == 2
    assert "cannot go with --stride" in invoke("--stride", "2", "--require-complete").output
    result = invoke("--box", "z=2:,x=0", "--stride", "z=2", "--dtype", "float32")
    assert "box x=0.0 z=2.0:inf, stride z=2, dtype float32" in result.output
    assert_same_places(source, tmp_path / "c.h5", "f4")


def test_the_viewer_and_the_validator_on_modes(tmp_path):
    viewer = pytest.importorskip("openpmd_viewer")
    source = ops.open(DATA / "warpx_rz")
    last, z = source.indices[-1], source.at(-1)["meshes/E/z"].coordinates()["z"]
    ops.convert(source, tmp_path / "all" / "d_%T.h5", start=last)
    ops.convert(source, tmp_path / "few" / "d_%T.h5", start=last, box={"z": z[[5, 20]]}, stride=2)
    (old, at_old), (new, at_new) = (
        viewer.OpenPMDTimeSeries(str(tmp_path / name)).get_field("E", "x", iteration=last, theta=1)
        for name in ("all", "few")
    )
    rings = [*range(1, 16, 2), *range(16, 32, 2)]
    np.testing.assert_allclose(at_new.r, at_old.r[rings], rtol=1e-12)
    np.testing.assert_allclose(at_new.z, at_old.z[5:21:2], rtol=1e-12)
    np.testing.assert_allclose(new, old[5:21:2, rings], rtol=1e-12)
    errors = [validator_errors(tmp_path / name / f"d_{last}.h5") for name in ("all", "few")]
    assert errors[0] == errors[1]
    for path, records in source[last].particles.items():
        copied = ops.open(tmp_path / "few")[last].particles[path]
        assert copied["position/x"][...].tobytes() == records["position/x"][...].tobytes()


def test_a_box_that_misses_both_ends_of_the_run(tmp_path, source):
    options = {"box": {"z": (22, 28)}, "include": "meshes/E"}
    assert "--start" in str(ops.convert(source, tmp_path / "all.h5", **options))
    assert "--start" not in str(ops.convert(source, tmp_path / "late.h5", start=1, **options))
    done = CliRunner().invoke(commands, ["stats", str(tmp_path / "all.h5"), "--json"])
    assert [row["E_y_max"] for row in json.loads(done.stdout)] == [None, 0.1, None]
