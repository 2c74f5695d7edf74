"""Files that bend the standard, as other codes write them."""

import json
import warnings

import h5py
import numpy as np
import pytest
from support import DATA, run_python
from support.compare import everything, read_with_api

import openpmd_stream as ops

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")
ODD = sorted(path.name for path in (DATA / "odd").iterdir())


def assert_as_expected(series, expected):
    assert series.indices == sorted(map(int, expected["iterations"]))
    for index, wanted in expected["iterations"].items():
        iteration = series[int(index)]
        for key, value in wanted["attrs"].items():
            node, name = key.split("@")
            assert np.array_equal(iteration[node].attrs[name], value)
        for path, values in wanted["data"].items():
            np.testing.assert_array_equal(iteration[path][...], np.array(values, float))


@pytest.mark.parametrize("suffix", [None, "bp5", "bp4", "h5"])
@pytest.mark.parametrize("name", ODD)
def test_odd_series_and_their_copies(tmp_path, name, suffix):
    expected = json.loads((DATA / "odd" / name / "expected.json").read_text())
    path = DATA / "odd" / name / expected["open"]
    if suffix:
        source, path = path, tmp_path / f"copy_%T.{suffix}"
        ops.convert(source, path)
    if suffix and expected.get("copy_opens"):
        for index, (_, arrays) in read_with_api(path).items():
            wanted = expected["iterations"][str(index)]["data"]
            assert {key for key in wanted if "Patches" not in key} <= arrays.keys()
    series = ops.open(path)
    assert_as_expected(series, expected)
    if not suffix and expected.get("problems"):
        assert series.problems


def test_fortran_order():
    rho = ops.open(DATA / "odd" / "fortran_order" / "s.h5")[5].meshes["rho"]
    assert (rho.shape, rho.axis_labels) == ((3, 4), ("y", "x"))
    places = {axis: values.tolist() for axis, values in rho.coordinates().items()}
    assert places == {"y": [-20, -18, -16], "x": [10, 10.5, 11, 11.5]}


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_text_that_is_not_utf8_survives_a_copy(tmp_path, suffix):
    ops.convert(DATA / "odd" / "empty_strings" / "s.h5", tmp_path / f"c_%T.{suffix}")
    date = ops.open(tmp_path / f"c_%T.{suffix}").attrs["date"]
    assert date.encode(errors="surrogateescape") == b"2020-05-06 07:08:09 +\xe9\xfe"


def test_a_repair_warns_once_and_strict_raises():
    path = DATA / "odd" / "constant_wrong_length" / "s.h5"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        series = ops.open(path)
        series[0].components()
        assert [problem.kind for problem in series.problems] == ["repaired"] * 2
    assert [(w.category, w.filename) for w in caught] == [(ops.ProblemWarning, __file__)]
    with pytest.raises(ops.Error, match="length"):
        ops.open(path, strict=True)


def bunch(path, base, particles_path, group):
    """As BeamPhysics codes write it: no species level, and little of what 1.1 requires."""
    with h5py.File(path, "w") as file:
        file.attrs.update(
            openPMD="2.0.0",
            openPMDextension="BeamPhysics",
            basePath=base,
            particlesPath=particles_path,
        )
        where = file.require_group(group)
        where.attrs["speciesType"] = "electron"
        where["position/x"] = np.arange(3.0)
        where.create_group("weight").attrs.update(value=[1e-12], shape=np.array([3], "i4"))
        if base != "/":
            file.create_group("input").attrs["steps"] = 5
    return path


@pytest.mark.parametrize(
    ("base", "particles_path", "group", "index"),
    [
        ("/data/%T/", "particles/", "data/00007/particles", 7),
        ("/screen/%T/", "./", "screen/2", 2),
        ("/", ".", "/", 0),
    ],
)
def test_beam_physics_files(tmp_path, base, particles_path, group, index):
    series = ops.open(bunch(tmp_path / "s.h5", base, particles_path, group))
    electrons = series[index].particles["electron"]
    assert electrons["position/x"][...].tolist() == [0, 1, 2]
    assert electrons["weight"][...].tolist() == [1e-12] * 3
    assert electrons.attrs["speciesType"] == "electron" and series.problems
    report = ops.convert(series, tmp_path / "out" / "c_%T.h5")
    assert (
        report.complete
        and "particles/electron/weight" in read_with_api(tmp_path / "out" / "c_%T.h5")[index][1]
    )
    with h5py.File(tmp_path / "out" / f"c_{index}.h5") as copy:
        assert base == "/" or copy["input"].attrs["steps"] == 5


@pytest.fixture
def mesh_file(tmp_path):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.attrs.update(
            openPMD="1.0.0", basePath="/data/%T/", meshesPath="fields/", particlesPath="none/"
        )
        file["data/3/fields/rho"] = np.arange(6, dtype=">f4").reshape(2, 3)
        file["data/3/custom/table"] = np.arange(4)
        yield file


def test_version_one_with_other_paths(mesh_file, tmp_path):
    mesh_file.close()
    series = ops.open(tmp_path / "s.h5")
    assert series[3].meshes["rho"][1].tolist() == [3, 4, 5]
    ops.convert(series, tmp_path / "c_%T.bp5")
    assert "meshes/rho" in read_with_api(tmp_path / "c_%T.bp5")[3][1]
    assert everything(ops.open(tmp_path / "c_%T.bp5")[3]) == everything(series[3])


def test_what_the_target_cannot_hold_is_reported(mesh_file, tmp_path):
    mesh_file["data/3"].attrs.update(matrix=np.eye(2), half=np.float16(1.5), nothing=np.zeros(0))
    mesh_file["data/3/custom/names"] = np.array([b"a", b"b"])
    mesh_file.close()
    report = ops.convert(tmp_path / "s.h5", tmp_path / "c_%T.bp5")
    said = {
        kind: " ".join(p.message for p in report.problems if p.kind == kind)
        for kind in ("changed", "dropped")
    }
    assert "matrix" in said["changed"] and "half" in said["changed"]
    assert "nothing" in said["dropped"] and "custom/names" in said["dropped"]
    assert report.lost and not report.complete
    assert not ops.convert(tmp_path / "s.h5", tmp_path / "c_%T.bp5", resume=True).complete


def test_links_to_other_files_and_virtual_datasets(mesh_file, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["values"] = np.arange(4.0)
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource("other.h5", "values", (4,))
    mesh_file.create_virtual_dataset("data/3/fields/virtual", layout)
    mesh_file["data/3/fields/linked"] = h5py.ExternalLink("other.h5", "values")
    mesh_file.close()
    meshes = ops.open(tmp_path / "s.h5")[3].meshes
    assert meshes["virtual"][...].tolist() == meshes["linked"][...].tolist() == [0, 1, 2, 3]


def test_a_group_that_contains_itself_is_refused(mesh_file, tmp_path):
    mesh_file["data/3/custom/loop"] = mesh_file["data/3/custom"]
    mesh_file.close()
    with pytest.raises(ops.Error, match="limit"):
        ops.open(tmp_path / "s.h5")[3]


@pytest.mark.parametrize("installed", [True, False])
def test_hdf5_filters(mesh_file, tmp_path, installed):
    hdf5plugin = pytest.importorskip("hdf5plugin")
    mesh_file.create_dataset("data/3/fields/packed", data=np.ones(5000), **hdf5plugin.Zstd())
    mesh_file.close()
    code = f"""
import sys, openpmd_stream as ops
if not {installed}:
    sys.modules["hdf5plugin"] = None
try:
    print(ops.open(sys.argv[1])[3].meshes["packed"][...].sum())
except ops.Error as error:
    print(error)
"""
    assert ("5000.0" if installed else "pip install hdf5plugin") in run_python(
        code, tmp_path / "s.h5"
    )


def test_broken_links_are_named_and_take_nothing_else_with_them(mesh_file, tmp_path):
    layout = h5py.VirtualLayout((4,), "f8")
    layout[:] = h5py.VirtualSource("gone.h5", "values", (4,))
    mesh_file.create_virtual_dataset("data/3/fields/virtual", layout)
    mesh_file["data/3/fields/dangling"] = h5py.SoftLink("/nowhere")
    mesh_file["data/3/custom/up"] = h5py.SoftLink("/data")
    mesh_file["deck"] = h5py.ExternalLink("gone.h5", "/")
    mesh_file.close()
    for name in "virtual", "dangling":
        with pytest.raises(ops.DamagedError, match=name):
            ops.open(tmp_path / "s.h5")[3].meshes[name][...]
    report = ops.convert(tmp_path / "s.h5", tmp_path / "c_%T.bp5")
    dropped = [p.message.split()[0] for p in report.problems if p.kind == "dropped"]
    assert sorted(dropped) == ["/deck", "custom/up", "fields/dangling", "fields/virtual"]
    assert list(ops.open(tmp_path / "c_%T.bp5")[3].meshes) == ["rho"]


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_odd_names_and_types(mesh_file, tmp_path, suffix):
    group = mesh_file["data/3"]
    group.attrs.update({b"\xb5": 1.0, "words": np.array([[b"a"], [b"b"]]), "small": np.int8(-3)})
    group.create_dataset("custom/kind", data=[1], dtype=h5py.enum_dtype({"ion": 1}, "i2"))
    group["custom/flags"], group["custom/single"] = np.array([True, False]), 2.5
    mesh_file.close()
    said = str(ops.convert(tmp_path / "s.h5", tmp_path / f"c_%T.{suffix}"))
    copy = ops.open(tmp_path / f"c_%T.{suffix}")[3]
    assert "words of the iteration is flattened" in said and copy.attrs["words"] == ["a", "b"]
    assert copy.attrs["small"] == -3 and copy["custom/flags"][...].tolist() == [1, 0]
    assert ("\udcb5" in copy.attrs) == (suffix == "h5") != ("custom/kind is stored as" in said)


def test_a_link_never_reads_from_the_wrong_file(tmp_path):
    for name, value in ("s.h5", 1.0), ("other.h5", 2.0):
        with h5py.File(tmp_path / name, "w") as file:
            file.attrs["openPMD"] = "1.1.0"
            file["values"] = [value]
            file["data/0/meshes/direct"] = h5py.ExternalLink("other.h5", "/values")
            file["elsewhere"] = h5py.ExternalLink("other.h5", "/")
            file["data/0/meshes/indirect"] = h5py.SoftLink("/elsewhere/values")
    with h5py.File(tmp_path / "other.h5", "a") as file:
        del file["data"], file["elsewhere"]
    series = ops.open(tmp_path / "s.h5")
    for iteration in next(iter(series)), series[0]:  # before and after its attributes are loaded
        assert [iteration.meshes[name][0] for name in ("direct", "indirect")] == [2, 2]
