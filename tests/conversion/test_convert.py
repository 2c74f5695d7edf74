"""What a copy holds."""

import json

import h5py
import numpy as np
import pytest
from support import (
    REAL,
    RING,
    WARPX,
    call,
    fingerprint,
    layouts,
    monitor,
    name_of,
    run_python,
)
from support.compare import assert_matches_api, assert_same_series

import openpmd_stream as ops


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
@pytest.mark.parametrize("path", REAL, ids=name_of)
def test_real_series_are_kept_whole_and_open_in_openpmd_api(tmp_path, path, suffix):
    before, dest = fingerprint(path.parent), tmp_path / f"c_%06T.{suffix}"
    report = ops.convert(path, dest)
    assert report.complete and report.problems == [] and "fully copied" in str(report)
    assert_same_series(ops.open(dest, strict=True), ops.open(path))
    assert_matches_api(ops.open(path), dest, by_path=False)  # tests/storage does that for these
    assert (tmp_path / "paraview.pmd").read_text() == f"c_%06T.{suffix}\n"
    assert fingerprint(path.parent) == before


@pytest.mark.parametrize(
    "way",
    [
        "plain",
        *(
            pytest.param(way, marks=pytest.mark.slow)
            for way in ("small pieces", "compressed", "without adios2")
        ),
    ],
)
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
@pytest.mark.parametrize(
    "name", ["types.bp5", "blocks.bp5", "overlap.bp4", "changing.bp5", "blosc.bp4"]
)
def test_types_blocks_and_holes(tmp_path, request, name, suffix, way):
    written, dest = layouts.make(tmp_path, name), tmp_path / "out" / f"c_%T.{suffix}"
    if way == "without adios2":
        request.getfixturevalue("without_adios2")
    options = {"compress": way == "compressed", "memory": 1000 if way == "small pieces" else "1 MB"}
    assert ops.convert(tmp_path / name, dest, **options).complete
    assert_same_series(ops.open(dest), ops.open(tmp_path / name))
    assert ops.verify(tmp_path / name, dest).complete
    for iteration in ops.open(dest):
        layouts.check(iteration, written[iteration.index])
    if suffix != "h5":  # there, openpmd-api cannot tell which cells were written
        assert_matches_api(ops.open(tmp_path / name), dest, attributes=False)


@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_openpmd_api_sees_the_attribute_types(tmp_path, suffix):
    import openpmd_api as io

    layouts.make(tmp_path, "types.bp5")
    ops.convert(tmp_path / "types.bp5", tmp_path / f"c_%T.{suffix}")
    kinds = []
    for name in "types.bp5", f"c_%T.{suffix}":
        series = io.Series(str(tmp_path / name), io.Access.read_only)
        species = series.iterations[0].particles["e"]
        assert species.get_attribute("flag") is True
        kinds.append(
            {
                key: (np.dtype(kind).kind, np.dtype(kind).itemsize)
                for key, kind in species.attribute_dtypes.items()
            }
        )
    assert kinds[0] == kinds[1] and kinds[1]["third"] == ("f", np.dtype("g").itemsize)


@pytest.mark.parametrize("suffix", ["bp5", "h5"])
def test_compression_shrinks(tmp_path, suffix):
    source = monitor.write(tmp_path / "s.bp5", steps=1, particles=100_000)
    plain, compressed = (
        ops.convert(source, tmp_path / f"{c}_%T.{suffix}", compress=c) for c in (False, True)
    )
    assert compressed.bytes_written < 0.8 * plain.bytes_written


def test_selection_is_remembered_and_named(dest):
    report = ops.convert(ops.open(RING).select(start=50), dest, every=10)
    assert report.converted == [52, 562, 1072] and not report.complete
    for said in str(report), str(ops.verify(RING, dest, allow_partial=True)):
        assert "27 of 30 iterations (start 50, every 10)" in said and "fully copied" not in said
        assert "particles_lost" in said


def test_include_and_exclude(dest):
    source = WARPX["2d"]
    ops.convert(source, dest, include=["meshes/E", "particles/b*"], exclude=["*/y", "*/momentum/*"])
    paths = ops.open(dest).at(0).components()
    assert {"meshes/E/x", "particles/bunch/position/z"} <= paths.keys()
    assert not any(
        word in path for path in paths for word in ("/y", "momentum", "rho", "electrons")
    )
    assert_matches_api(ops.open(dest), dest)
    assert "meshes/E" in str(ops.verify(source, dest, allow_partial=True))
    with pytest.raises(ops.Error, match=r"matches no path.*particles/bunch"):
        ops.convert(source, dest, include="particles/bnch", overwrite=True)


def test_dry_run_writes_nothing_and_estimates_the_size(tmp_path, dest):
    source = monitor.write(tmp_path / "s.bp5", particles=20_000)
    planned = ops.convert(source, dest, dry_run=True)
    assert len(planned.converted) == 6 and planned.free_bytes and not dest.parent.exists()
    assert planned.expected_bytes == pytest.approx(
        ops.convert(source, dest).bytes_written, rel=0.05
    )


def test_a_copy_that_cannot_fit_is_refused_up_front(tmp_path, dest):
    with h5py.File(monitor.write(tmp_path / "s.h5", steps=1), "a") as file:
        file.create_dataset("data/1/particles/beam/huge", (10**15,), "f8", chunks=(10**6,))
    done = call("convert", tmp_path / "s.h5", dest)
    assert done.returncode == 1 and "free" in done.stderr and not dest.parent.exists()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["bp5", "bp4", "h5"])
def test_an_array_far_larger_than_the_memory_budget(tmp_path, suffix):
    layouts.write(
        tmp_path / "s.bp5", lambda w: w.whole("meshes/rho", np.ones((2, 4000, 4000))), indices=(0,)
    )
    code = """
import sys, openpmd_stream as ops
assert ops.convert(*sys.argv[1:], memory="16 MB").complete
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peak_kib = int(run_python(code, tmp_path / "s.bp5", tmp_path / f"c_%T.{suffix}"))
    assert peak_kib < 100_000  # the array has 250,000 KiB


def test_a_partly_unreadable_source_exits_3(source, dest):
    with open(source / "data.0", "r+b") as data:
        data.truncate(data.seek(0, 2) // 2)
    done = call("convert", source, dest, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["complete"]) == (3, False)
    assert report["converted"] == ops.open(dest).indices
    assert report["converted"] + report["unreadable"] == [monitor.index_of(k) for k in range(6)]
    assert call("verify", source, dest).returncode == 3


def test_openpmd_viewer_opens_a_copy(tmp_path):
    viewer = pytest.importorskip("openpmd_viewer")
    ops.convert(WARPX["window"], tmp_path / "c_%06T.bp5")
    opened = viewer.OpenPMDTimeSeries(str(tmp_path), backend="openpmd-api", check_all_files=False)
    field, _ = opened.get_field("E", "z", iteration=30)
    assert np.array_equal(field, ops.open(WARPX["window"])[30]["meshes/E/z"].read(si=True))


def test_arrays_outside_the_iterations_keep_the_values_of_each_step(tmp_path):
    adios2 = pytest.importorskip("adios2")
    with adios2.Stream(str(tmp_path / "s.bp5"), "w") as out:
        for step in range(3):
            out.begin_step()
            if not step:
                out.write_attribute("/openPMD", "1.1.0")
            out.write_attribute(f"/data/{step}/time", 0.0)
            out.write("energy", np.full(2, float(step)), [2], [0], [2])
            out.end_step()
    assert ops.convert(tmp_path / "s.bp5", tmp_path / "c_%T.h5").complete
    for step in range(3):
        with h5py.File(tmp_path / f"c_{step}.h5") as copy:
            assert copy["energy"][...].tolist() == [step, step]


def test_records_that_only_a_replaced_version_has_are_named(tmp_path, dest):
    layouts.write(tmp_path / "s.bp5", indices=(0,))
    layouts.write(tmp_path / "s.bp5", layouts.plain, indices=(0,), append=1)
    with pytest.warns(ops.ProblemWarning):
        report = ops.convert(tmp_path / "s.bp5", dest)
    assert not report.complete and "meshes/rho is only in a version" in str(report)


def test_a_source_that_grows_meanwhile_is_not_fully_copied(source, dest):
    def append_once(done, total):
        if done == total:
            monitor.write(source, steps=1, first=6)

    series = ops.open(source)
    assert not ops.convert(series, dest, progress=append_once).complete
    assert len(series) == 6
