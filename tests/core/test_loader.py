"""A path leads to the same thing whether or not its iteration has been loaded."""

import pytest
from support import bytes_read, monitor

import openpmd_stream as ops

NAMES = ["group.bp5", "variable.bp5", "group.bp4", "group.h5", "file_%T.h5", "group.json"]
KEYS = {
    "particles/beam/position/x": "particles/beam/position/x",
    "/particles//beam/position//x/": "particles/beam/position/x",
    "particles/beam/positionOffset/x": "particles/beam/positionOffset/x",
    "particles/beam//position": "particles/beam/position",
    "particles/beam/": "particles/beam",
    "particles/beam/./position/x": None,
    "particles/beam/position/x\0y": None,
    "particles/beam/position/x/more": None,
    "particles/beam/pos": None,
    "particles/beam/position/../qm": None,
}


@pytest.fixture(scope="module", params=NAMES)
def series(request, tmp_path_factory):
    encoding = "variable" if "variable" in request.param else "group"
    path = tmp_path_factory.mktemp("loader") / request.param
    return ops.open(monitor.write(path, steps=2, encoding=encoding))


@pytest.mark.parametrize("key", KEYS)
def test_both_ways_agree(series, key):
    def fresh():
        return next(iter(series))

    found = [fresh().get(key), series[1].get(key)]
    assert [key in fresh(), key in series[1]] == [KEYS[key] is not None] * 2
    assert [None if node is None else node.path for node in found] == [KEYS[key]] * 2
    assert type(found[0]) is type(found[1])


def test_an_array_of_hdf5_is_reached_without_its_neighbours(tmp_path):
    path = monitor.write(tmp_path / "m.h5", steps=40)
    series = ops.open(path)
    peeked = bytes_read(lambda: [it["particles/beam/qm"].shape for it in series])
    series.close()
    loaded = bytes_read(lambda: [series[n]["particles/beam/qm"].shape for n in series.indices])
    assert peeked < loaded
