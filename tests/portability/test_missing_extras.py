"""Without an extra, one line names what to install."""

import subprocess
import sys
import tomllib

import h5py
import numpy as np
import pytest
from support import RING, ROOT, run_python, runs

# By extra: the modules that it brings, and a part of the advice.
EXTRAS = {
    "dask": (["dask", "distributed"], "dask"),
    "http": (["aiohttp"], "openpmd-stream[http]"),
    "hdf5plugin": (["hdf5plugin"], "hdf5plugin"),
    "parquet": (["pyarrow"], "pyarrow"),
    "viewer": (["openpmd_viewer"], "openpmd-stream[viewer]"),
}
# It is never asked, since the library for that is missing.
URL = "http://127.0.0.1:1/m.h5"


def without(*extras):
    modules = [module for extra in extras for module in EXTRAS[extra][0]]
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"


def names_the_install(line, extra):
    return EXTRAS[extra][1] in line.partition("`pip install ")[2]


@pytest.fixture
def compressed(tmp_path):
    """A series that needs one of hdf5plugin's filters."""
    hdf5plugin = pytest.importorskip("hdf5plugin")
    path = runs.write(tmp_path / "group.h5", [0])
    with h5py.File(path, "a") as file:
        file.create_dataset("data/0/meshes/compressed", data=np.ones(5000), **hdf5plugin.Zstd())
    return path


def test_every_extra_is_covered():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"].keys() - {"test", "dev", "docs"} == EXTRAS.keys()


def test_in_python(tmp_path, compressed):
    calls = {
        "ring[52]['particles/beam/position/x'].to_dask()": "dask",
        "ring.to_xarray('particles/beam', chunks={})": "dask",
        f"ops.open('{URL}')": "http",
        f"ops.open('{compressed}')[0].meshes['compressed'][:]": "hdf5plugin",
        f"ops.export(ring, '{tmp_path}/x.parquet')": "parquet",
        "import openpmd_stream.compat.viewer": "viewer",
    }
    code = """
import openpmd_stream as ops
ring = ops.open(sys.argv[1])
for call in sys.argv[2:]:
    try:
        exec(call)
    except ImportError as error:
        assert isinstance(error, ops.Error), error
        print(error)
"""
    lines = run_python(without(*EXTRAS) + code, RING, *calls).splitlines()
    for line, extra in zip(lines, calls.values(), strict=True):
        assert names_the_install(line, extra), line


@pytest.mark.parametrize(
    ("extra", "words"),
    [  # no command needs the viewer
        ("dask", ["convert", RING, "m_%T.h5", "--scheduler", "127.0.0.1:1"]),
        ("http", ["info", URL]),
        ("hdf5plugin", ["convert", "group.h5", "m_%T.h5"]),
        ("parquet", ["export", RING, "x.parquet"]),
        ("parquet", ["stats", RING, "-o", "x.parquet"]),
    ],
)
def test_in_a_command(tmp_path, compressed, extra, words):
    code = without(extra) + "from openpmd_stream.cli import main; main()"
    command = [sys.executable, "-c", code, *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=200)
    if extra == "hdf5plugin":  # other iterations may not need it, so the report names this one
        (line,) = [line for line in done.stdout.splitlines() if "pip install" in line]
        assert done.returncode == 3 and not done.stderr
    else:
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and list(tmp_path.iterdir()) == [compressed]
    assert names_the_install(line, extra)
