"""Damage costs only what it touches. The rest is read and copied, and the loss is named."""

import os
import shutil

import h5py
import numpy as np
import pytest
from support import FOUR_RANKS, call, hdf5_files, monitor

import openpmd_stream as ops
from openpmd_stream import beam

pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")

COPIES = ["c_%T.h5", "c_%T.bp5", "c.h5", "c.bp5"]


def overwrite(path, at, size=8):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(b"\xff" * size)


def with_fields(path, superblock=0, **options):
    hdf5_files.write_run(path, superblock, steps=3, **options)
    with h5py.File(path, "a") as file:
        for name, iteration in file["data"].items():
            iteration["meshes/rho"] = np.full(4, float(name))
    return path


def break_node(path, node):
    with h5py.File(path) as file:
        at = h5py.h5o.get_info(file[node].id).addr
    overwrite(path, at)


@pytest.mark.parametrize("node", ["particles", "particles/beam", "particles/beam/position"])
@pytest.mark.parametrize("superblock", [0, 2])
def test_a_broken_group_leaves_the_rest_of_its_iteration(tmp_path, superblock, node):
    path = with_fields(tmp_path / "s.h5", superblock)
    break_node(path, f"data/15/{node}")
    series = ops.open(path)
    assert [iteration["meshes/rho"][0] for iteration in series] == [5, 15, 25]
    assert node in series[15].components() and "15" in repr(series[15])
    for look in lambda it: it["particles/beam/position/x"], lambda it: it[node].attrs:
        with pytest.raises(ops.DamagedError, match=f"/data/15/{node} has damaged metadata"):
            look(series[15])
    assert (15,) in [one.iterations for one in series.problems if one.kind == "unreadable"]
    assert call("info", path).returncode in (0, 3)


@pytest.mark.parametrize("node", ["particles", "particles/beam"])
def test_a_broken_species_does_not_pass_for_an_empty_one(tmp_path, node):
    path = with_fields(tmp_path / "s.h5")
    break_node(path, f"data/15/{node}")
    series = ops.open(path)
    assert series.table("particles/beam")["count"].to_dict() == {5: 40, 25: 40}
    assert series.to_xarray("particles/beam")["iteration"].values.tolist() == [5, 25]
    assert series.to_xarray("meshes/rho")["rho"][:, 0].values.tolist() == [5, 15, 25]
    done = call("watch", path, "--stop-if", "count < 1")
    assert done.returncode == 3 and "damaged metadata" in done.stderr


def test_an_analysis_does_not_go_on_without_a_broken_record(tmp_path):
    path = monitor.write(tmp_path / "m.h5", steps=3)
    break_node(path, "data/939/particles/beam/positionOffset")
    assert beam.moments(path, convention="standard").index.tolist() == [1, 1877]


def spoil_a_chunk(path):
    with h5py.File(path) as file:
        chunk = file["data/15/particles/beam/weighting"].id.get_chunk_info(1)
    overwrite(path, chunk.byte_offset, chunk.size)


@pytest.mark.parametrize("memory", ["256 MB", "1 MB"])
@pytest.mark.parametrize("name", COPIES)
def test_a_copy_gets_what_is_intact_and_the_rest_once_it_is_restored(tmp_path, name, memory):
    options = {"count": 40_000, "chunk": 9000, "compression": "gzip"}
    path, copy = with_fields(tmp_path / "s.h5", **options), tmp_path / "copy" / name
    whole = path.read_bytes()
    spoil_a_chunk(path)
    done = call("convert", path, copy, "--memory", memory)
    assert done.returncode == 3 and "weighting is left out" in done.stdout
    partial = ops.open(copy)
    assert (
        partial[15]["particles/beam/position/x"][0] == 1000 and partial[15]["meshes/rho"][0] == 15
    )
    assert "weighting" not in partial[15].particles["beam"]
    assert "openpmdStreamUnfinished" in partial[15].attrs and "incomplete" in str(partial.problems)
    assert call("verify", path, copy, "--ended").returncode == 3
    assert not ops.convert(path, copy, resume=True).converted
    path.write_bytes(whole)
    assert ops.convert(path, copy, resume=True).complete
    assert [hdf5_files.check(it, 40_000) for it in ops.open(copy)] == [0, 1, 2]


@pytest.mark.parametrize("name", COPIES)
def test_a_whole_copy_is_kept_when_its_source_is_damaged_later(tmp_path, name):
    path, copy = with_fields(tmp_path / "s.h5", compression="gzip"), tmp_path / "copy" / name
    ops.convert(path, copy)
    spoil_a_chunk(path)
    break_node(path, "data/25/particles/beam")
    report = ops.convert(path, copy, resume=True)
    assert not report.converted and report.unreadable == [15, 25]
    assert [hdf5_files.check(it) for it in ops.open(copy)] == [0, 1, 2]


@pytest.fixture
def one_file_gone(tmp_path):
    path = shutil.copytree(FOUR_RANKS, tmp_path / "run" / "beam.bp5")
    files = sorted(path.glob("data.*"))
    assert len(files) > 1
    files[-1].unlink()
    return path


def first_array(series):
    return next(p for p, one in series.at(0).components().items() if len(one.blocks()) > 1)


def test_one_bad_data_file_leaves_the_slices_that_lie_in_the_others(one_file_gone):
    whole, series = ops.open(FOUR_RANKS), ops.open(one_file_gone)
    path = first_array(whole)
    assert series.indices == whole.indices
    assert [one.iterations for one in series.problems if one.kind == "unreadable"] == [
        tuple(whole.indices)
    ]
    for ours, right in zip(series, whole, strict=True):
        part = right[path].blocks()[0].slices
        assert np.array_equal(ours[path][part], right[path][part])
        with pytest.raises(ops.DamagedError, match="is missing"):
            ours[path][...]


@pytest.mark.parametrize("name", ["c_%T.bp5", "c.h5"])
def test_the_intact_blocks_are_copied(one_file_gone, tmp_path, name):
    done = call("convert", one_file_gone, tmp_path / name)
    assert done.returncode == 3 and "a part of" in done.stdout
    whole, copy = ops.open(FOUR_RANKS), ops.open(tmp_path / name)
    path = first_array(whole)
    part = whole.at(0)[path].blocks()[0].slices
    assert np.array_equal(copy.at(0)[path][part], whole.at(0)[path][part])
    assert "may be incomplete" in str(copy.problems)


@pytest.mark.parametrize("name", ["m.bp5", "m_%T.bp5"])
def test_a_cut_data_file_leaves_the_arrays_before_the_cut(tmp_path, name):
    path = monitor.write(tmp_path / name, steps=3)
    data = tmp_path / name.replace("%T", "1877") / "data.0"
    os.truncate(data, data.stat().st_size - 300)
    series = ops.open(path)
    assert series.indices == [1, 939, 1877] and series[1877]["particles/beam/id"][0] == 2**63
    with pytest.raises(ops.DamagedError, match="cut short"):
        monitor.check(series[1877])
    assert {one.iterations for one in series.problems} == {(1877,)}
