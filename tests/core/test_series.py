"""The model as a user meets it."""

import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from support import DATA, RING, RING_HDF5, WARPX, layouts, monitor

import openpmd_stream as ops


def test_selection():
    series = ops.open(RING)
    assert series.select(start=52, stop=205).indices == [52, 103, 154]
    assert series.select(start=50, every=10).indices == [52, 562, 1072]
    assert series.select(indices=np.array([103, 1])).indices == [1, 103]
    view = series.select(every=2).select(every=5)
    assert (view.indices, len(view), view.at(-1).index) == ([1, 511, 1021], 3, 1021)
    assert np.uint64(511) in view and 52 not in view and "511" not in view
    assert series.select(start=10**9).indices == []


@pytest.mark.parametrize(
    ("action", "builtin", "message"),
    [
        (lambda s: s[50], KeyError, "no iteration 50.*1, 52, 103"),
        (lambda s: s[-1], KeyError, r"at\(-1\)"),
        (lambda s: s[1:5], KeyError, "select"),
        (lambda s: s.select(every=2)[52], KeyError, "selection"),
        (lambda s: s.select(indices=[2]), KeyError, "no iteration 2"),
        (lambda s: s.select(every=0), ValueError, "every"),
        (lambda s: s.at(30), IndexError, "30 iterations"),
        (lambda s: s[1].particles["bean"], KeyError, "beam"),
        (lambda s: s[1].meshes["E"], KeyError, "there are none"),
        (lambda s: s[1]["particles/beam/position/z"], KeyError, "position/x"),
        (lambda s: s[1].particles["beam"].attrs["sigx"], KeyError, "sig_x"),
        (lambda s: s[1]["particles/beam/id"][200], IndexError, "200"),
        (lambda s: s[1]["particles/beam/id"]["x"], IndexError, "is an array"),
        (lambda s: s[1]["particles/beam/id"].chunks("lots"), ValueError, "64 MB"),
    ],
)
def test_mistakes_get_our_error_and_the_builtin(action, builtin, message):
    with pytest.raises(builtin, match=message) as caught:
        action(ops.open(RING))
    assert isinstance(caught.value, ops.Error)


def test_paths_that_are_no_series(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").mkdir()
    h5py.File(tmp_path / "empty" / "other.dat", "w").close()
    os.mkfifo(tmp_path / "pipe")
    for path, message in [
        (RING.parent / "monitr.bp", "does not exist.*monitor.bp"),
        (RING.parent / "monitor_%T.bp", "No file matches.*monitor.bp"),
        (RING.parent.parent, "(?s)Choose one.*ring_hdf5"),
        (RING / "md.idx", "Open its folder"),
        (tmp_path / "empty", "no openPMD series"),
        (tmp_path / "notes.txt", "not a BP5"),
        (tmp_path / "pipe", "not a regular file"),
        (tmp_path / "empty" / "other.dat", "not an openPMD series"),
        (DATA / "hdf5_killed" / "monitor.h5", "has not closed"),
    ]:
        with pytest.raises(ops.Error, match=message) as caught:
            ops.open(path)
        assert str(path) in str(caught.value)
    with pytest.raises(FileNotFoundError):
        ops.open(tmp_path / "nothing.bp")


def test_folders_members_and_pmd_files():
    folder = DATA / "warpx_rz"
    for path in folder, folder / "paraview.pmd", folder / "openpmd_%06T.bp5":
        assert ops.open(path).indices == [0, 5, 10, 15, 20]
    for slash in "", "/":
        assert ops.open(f"{folder}/openpmd_000005.bp5{slash}").indices == [5]


@pytest.mark.parametrize("text", ["m_%T.h5\r\n", "\ufeff m_%T.h5 \n\n", "# made by hand\nm_%T.h5"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_pmd_files_as_people_save_them(tmp_path, text, encoding):
    monitor.write(tmp_path / "m_%T.h5", steps=2)
    (tmp_path / "a.PMD").write_bytes(
        (text if encoding == "utf-8" else text.lstrip("\ufeff")).encode(encoding)
    )
    assert len(ops.open(tmp_path / "a.PMD")) == 2


def test_padding_may_be_outgrown(tmp_path):
    assert ops.open(monitor.write(tmp_path / "m_%03T.h5", steps=3)).indices == [1, 939, 1877]


def test_component(source):
    beam = ops.open(source).at(2).particles["beam"]
    x, values = beam["position/x"], monitor.expected(2, "position/x", 20)
    assert (x.shape, x.dtype, len(x), x.nbytes, x.constant) == ((20,), np.float64, 20, 160, False)
    assert np.array_equal(np.asarray(x), values) and list(x) == list(values)
    assert np.array_equal(x[values > 20.01], values[values > 20.01])
    assert [len(piece) for piece in x.chunks("64 B")] == [8, 8, 4]
    assert np.array_equal(np.concatenate(list(x.chunks(64))), values)
    offset = beam["positionOffset"]["y"]
    assert offset.constant and offset[3:5].tolist() == [2, 2] and offset[...].flags.writeable
    assert isinstance(beam["weighting"], ops.Component)
    assert "20 particles" in repr(beam) and "float64 (20,)" in repr(x)


def test_unit_si(tmp_path):
    def fill(w):
        w.whole("meshes/rho", np.arange(3, dtype="i4"))
        w.node("meshes/rho").unit_SI = 0.5

    layouts.write(tmp_path / "s.h5", fill)
    rho = ops.open(tmp_path / "s.h5")[0].meshes["rho"]
    assert (rho.read().tolist(), rho.read(si=True).tolist()) == ([0, 1, 2], [0, 0.5, 1])


def test_unwritten_cells_and_blocks(tmp_path):
    def fill(w):
        for path, dtype in ("meshes/real", "f4"), ("meshes/whole", "i2"):
            w.declare(path, [3, 2], dtype)
            w.node(path).store_chunk(np.ones((1, 2), dtype), [1, 0], [1, 2])

    layouts.write(tmp_path / "s.bp5", fill)
    meshes = ops.open(tmp_path / "s.bp5")[0].meshes
    assert np.isnan(meshes["real"][:, 0]).tolist() == [True, False, True]
    assert meshes["whole"][:, 0].tolist() == [0, 1, 0] and meshes["whole"].fill_value == 0
    assert [block.slices for block in meshes["real"].blocks()] == [np.s_[1:2, 0:2]]


def test_mesh_geometry():
    field = ops.open(WARPX["rz"]).at(0).meshes["E"]
    assert (field.geometry, field.axis_labels, field["z"].shape) == (
        "thetaMode",
        ("z", "r"),
        (3, 32, 16),
    )
    assert field.spacing == pytest.approx((7.5e-7, 5e-7)) and field["z"].staggering == (0.5, 0.5)
    assert field["z"].coordinates()["r"][:2] == pytest.approx([2.5e-7, 7.5e-7])


def test_hdf5_is_not_locked_and_shares_a_process_with_h5py(copy_of, monkeypatch):
    import fcntl

    monkeypatch.setenv("HDF5_USE_FILE_LOCKING", "TRUE")
    path = copy_of(RING_HDF5)
    x = ops.open(path)[1]["particles/beam/position/x"]
    with open(path, "rb") as other:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with h5py.File(path) as file:
        assert np.array_equal(x[...], file["data/1/particles/beam/position/x"][...])


def test_html_repr_escapes_the_file(tmp_path):
    monitor.write(tmp_path / "s.h5")
    with h5py.File(tmp_path / "s.h5", "a") as file:
        file.attrs["software"] = "<script>alert(1)</script>"
    page = ops.open(tmp_path / "s.h5")._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page and "position/x" in page


def test_map(source):
    series = ops.open(source)
    assert series.map(lambda it: it.index, workers=2) == series.indices
    with pytest.raises(ZeroDivisionError):
        series.map(lambda it: 1 // 0, workers=2)
    with pytest.raises(ops.Error, match="worker process died"):
        series.map(lambda it: os._exit(1), workers=2)


def test_map_keeps_few_tasks_in_flight():
    from openpmd_stream.parallel import Workers, ordered_map

    taken = []
    items = (taken.append(k) or k for k in range(10_000))
    with ThreadPoolExecutor(2) as pool:
        results = ordered_map(abs, items, Workers(executor=pool))
        assert [next(results) for _ in range(3)] == [0, 1, 2]
        results.close()
    assert len(taken) < 20
