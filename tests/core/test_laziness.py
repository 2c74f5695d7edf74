"""A read costs what it returns. Counted in bytes, never timed."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest
from support import bytes_read, layouts, monitor, run_python

import openpmd_stream as ops
from openpmd_stream.sources.latency import counting

pytestmark = pytest.mark.usefixtures("fast_disk")


@pytest.fixture(scope="module")
def long_series(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "monitor.bp5"
    assert monitor.start(path, steps=300, particles=2000).wait() == 0
    return path


def test_a_late_step_costs_what_an_early_one_does(long_series):
    metadata = sum((long_series / name).stat().st_size for name in ("md.0", "mmd.0"))
    series = ops.open(long_series)
    monitor.check(series.at(3), 2000)
    early, late = (bytes_read(lambda k=k: series.at(k).components()) for k in (40, 280))
    assert late < 1.5 * early < 40_000
    assert bytes_read(lambda: ops.open(long_series).indices) < metadata / 12


def test_a_loop_reads_only_the_live_metadata_and_little_of_it_ahead(long_series):
    series = ops.open(long_series)
    numbers = [iteration.index for iteration in series]  # so that its layouts are known
    loading_one = bytes_read(lambda: series[numbers[150]])
    assert len(numbers) == 300 and loading_one < 2000 * 8  # less than one array
    assert bytes_read(lambda: list(series)) < 1.1 * 300 * loading_one
    assert bytes_read(lambda: next(iter(series.select(start=numbers[150])))) < 1.1 * loading_one
    assert bytes_read(lambda: list(itertools.islice(series, 3))) < 20 * loading_one
    assert bytes_read(lambda: list(series.select(every=30))) < 12 * loading_one


def test_looking_reads_no_array(long_series):
    iteration = ops.open(long_series).at(100)
    x = iteration["particles/beam/position/x"]
    assert bytes_read(lambda: [repr(iteration), repr(x), x.shape, dict(x.attrs)]) < 500


@pytest.mark.slow
def test_a_pass_keeps_nothing(long_series):
    series, sizes = ops.open(long_series), []
    tracemalloc.start()
    for position, iteration in enumerate(series):
        monitor.check(iteration, 2000)
        if position in (50, 290):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 240 * 300


@pytest.mark.parametrize("name", ["s.bp5", "s.bp4"])
@pytest.mark.parametrize(
    "key", [np.s_[5], np.s_[:, 7], np.s_[3:9, 10:20, 30:50], np.s_[::16]], ids=str
)
def test_a_slice_reads_about_its_bytes(tmp_path, name, key):
    values = layouts.ramp(0, 64, 64, 64)
    layouts.write(tmp_path / name, lambda w: w.whole("meshes/rho", values), indices=(0,))
    rho = ops.open(tmp_path / name)[0]["meshes/rho"]
    assert np.array_equal(rho[key], values[key])
    assert bytes_read(lambda: rho[key]) < 2 * values[key].nbytes + 500


@pytest.mark.parametrize("name", ["s.bp5", "s.bp4"])
def test_a_plane_across_the_last_axis_reads_through_its_gaps(tmp_path, name):
    """Its 4,096 cells lie 512 bytes apart, and a request costs more than that."""
    values = layouts.ramp(0, 64, 64, 64)
    layouts.write(tmp_path / name, lambda w: w.whole("meshes/rho", values), indices=(0,))
    rho = ops.open(tmp_path / name)[0]["meshes/rho"]
    assert np.array_equal(rho[..., 3], values[..., 3])
    with counting() as counts:
        rho[..., 3]
    assert counts.reads <= 4
    assert counts.batches == 1
    assert counts.bytes <= values.nbytes


def test_only_touched_blocks_are_decompressed(tmp_path):
    noise = np.random.default_rng(0).random((8, 20_000))

    def fill(w):
        w.declare("meshes/rho", noise.shape)
        for row in range(8):
            w.node("meshes/rho").store_chunk(noise[row : row + 1], [row, 0], [1, 20_000])

    layouts.write(tmp_path / "s.bp5", fill, layouts.compressed("blosc"), indices=(0,))
    rho = ops.open(tmp_path / "s.bp5")[0]["meshes/rho"]
    assert np.array_equal(rho[0], noise[0])
    assert 0 < bytes_read(lambda: rho[5, :10]) < noise.nbytes / 7


def test_a_file_based_series_touches_one_file(tmp_path):
    path = monitor.write(tmp_path / "m_%T.bp5", steps=30)
    ops.open(path)[1]
    assert bytes_read(lambda: ops.open(path)) < 500
    assert bytes_read(lambda: ops.open(path)[939]) < 20_000


def test_importing_and_help_load_no_heavy_library():
    code = """
import sys, openpmd_stream as ops, openpmd_stream.cli
light = "numpy" not in sys.modules
ops.open, ops.convert, ops.follow
heavy = {"adios2", "openpmd_api", "h5py", "xarray", "matplotlib", "pandas", "blosc2", "rich"}
print(light, sorted(heavy & set(sys.modules)))
"""
    assert run_python(code) == "True []"


@pytest.mark.slow
def test_many_files_under_a_low_limit_on_open_files(tmp_path):
    for suffix in "bp5", "h5":
        monitor.write(tmp_path / f"m_%T.{suffix}", steps=300, particles=2)
    code = """
import resource, sys, openpmd_stream as ops
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
held = [it["particles/beam/qm"] for path in sys.argv[1:] for it in ops.open(path)]
print(sum(len(qm[...]) for qm in held))
"""
    assert run_python(code, tmp_path / "m_%T.bp5", tmp_path / "m_%T.h5") == "1200"
