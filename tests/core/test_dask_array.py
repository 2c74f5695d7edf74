"""A component as a Dask array."""

import pickle

import h5py
import numpy as np
import pytest
from support import RING, WARPX, run_python

import openpmd_stream as ops

pytest.importorskip("dask")
pytestmark = pytest.mark.filterwarnings("ignore::openpmd_stream.ProblemWarning")


def mesh(path, values, **options):
    path.unlink(missing_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs["openPMD"] = "1.1.0"
        file.create_dataset("data/0/meshes/f", data=values, **options).attrs["unitSI"] = 2.0
    return ops.open(path)[0]["meshes/f"]


@pytest.mark.parametrize("path", [RING, WARPX["3d"]], ids=["particles", "compressed"])
def test_every_component_gives_its_values_also_after_pickling(path):
    for component in ops.open(path).at(-1).components().values():
        lazy = pickle.loads(pickle.dumps(component.to_dask()))
        assert lazy.dtype == component.dtype
        assert np.array_equal(lazy.compute(), component[...])


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (5, 7)])
@pytest.mark.parametrize("chunks", ["auto", 2])
def test_shapes_and_units(tmp_path, shape, chunks):
    values = np.arange(np.prod(shape), dtype=int).reshape(shape)
    lazy = mesh(tmp_path / "s.h5", values).to_dask(chunks, si=True)
    assert np.array_equal(lazy.compute(), 2.0 * values)


def test_chunks_do_not_cut_through_compressed_ones(tmp_path):
    values = np.ones((600, 1000))
    component = mesh(tmp_path / "s.h5", values, chunks=(600, 250), compression="gzip")
    assert component.to_dask("2 MB").chunksize == (600, 250)


def test_it_is_lazy_and_tells_runs_apart(tmp_path):
    first = mesh(tmp_path / "s.h5", np.zeros(4)).to_dask()
    second = mesh(tmp_path / "s.h5", np.ones(4)).to_dask()
    assert first.name != second.name
    assert second.sum().compute() == 4
    with pytest.raises(ops.ReplacedError):
        pickle.loads(pickle.dumps(first)).compute()


def test_without_dask_the_error_names_the_extra():
    code = """
import sys, openpmd_stream as ops
sys.modules["dask"] = None
try:
    ops.open(sys.argv[1])[1]["particles/beam/id"].to_dask()
except ImportError as error:
    print(error)
"""
    (line,) = run_python(code, RING).splitlines()
    assert "openpmd-stream[dask]" in line
