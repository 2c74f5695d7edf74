"""One suite that every format and encoding passes."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from support import fingerprint, monitor

import openpmd_stream as ops
from openpmd_stream.storage.detect import open_store

KINDS = {
    "group.bp5": "bp5", "variable.bp5": "bp5", "file_%T.bp5": "bp5", "group.bp4": "bp4",
    "variable.bp4": "bp4", "file_%06T.bp4": "bp4", "group.h5": "hdf5", "file_%T.h5": "hdf5",
    "group.json": "json", "file_%T.json": "json", "group.toml": "toml",
}  # fmt: skip
INDICES = [monitor.index_of(step) for step in range(6)]


@pytest.fixture(scope="module", params=KINDS)
def path(request, tmp_path_factory):
    encoding = "variable" if "variable" in request.param else "group"
    return monitor.write(tmp_path_factory.mktemp("store") / request.param, encoding=encoding)


def test_reads_what_was_written_in_any_order(path):
    before = fingerprint(path.parent)
    with ops.open(path, strict=True) as series:
        assert (series.format, series.indices, len(series)) == (KINDS[path.name], INDICES, 6)
        assert path.name.startswith(series.encoding)
        assert [monitor.check(series.at(k)) for k in (5, 0, 3, -2, 1)] == [5, 0, 3, 4, 1]
        assert series.attrs["software"] == "ImpactX"
        assert series.problems == []
    assert fingerprint(path.parent) == before


def test_store_interface(path):
    store = open_store(ops.open(path)._view.index.files()[0])
    step = pickle.loads(pickle.dumps(store.step(0).portable(["/data"])))
    group = "/data" if "variable" in path.name else "/data/1"
    store.refresh()
    assert store.writer_closed and store.sizes()[0] > 0
    assert step.attribute("", "openPMD") == "1.1.0" and step.attribute("", "nothing") is None
    assert step.children(f"{group}/particles") == ["beam"] and step.children("/nothing") == []
    assert step.has_arrays() and b"/basePath" in step.attribute_names()
    array = step.read([group]).arrays[f"{group}/particles/beam/position/y"]
    assert np.array_equal(
        array.read([range(3, 20, 4)]), monitor.expected(0, "position/y", 20)[3::4]
    )
    assert [tuple(block) for block in array.blocks()] == [((0,), (20,))]


def test_everything_pickles(path):
    series = ops.open(path).select(every=2)
    iteration = series.at(1)
    parts = series, iteration, iteration["particles/beam"], iteration["particles/beam/qm"]
    view, again, beam, qm = (pickle.loads(pickle.dumps(part)) for part in parts)
    assert [monitor.check(one) for one in view] == [0, 2, 4]
    assert monitor.check(again) == 2 and beam.count == 20
    assert np.array_equal(qm[...], monitor.expected(2, "qm", 20))


@pytest.mark.slow
def test_threads_share_a_series(path):
    series = ops.open(path)
    with ThreadPoolExecutor(8) as pool:
        steps = list(pool.map(lambda index: monitor.check(series[index]), INDICES * 8))
    assert steps == list(range(6)) * 8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes(path, method):
    series = ops.open(path)
    monitor.check(series.at(0))  # so that a fork inherits open files
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert series.map(monitor.check, executor=pool) == list(range(6))


def test_reading_after_close_reopens(path):
    with ops.open(path) as series:
        iteration = series.at(2)
    assert monitor.check(iteration) == 2
