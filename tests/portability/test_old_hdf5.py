"""h5py lacks some calls if it was built on HDF5 1.10 or 1.12. They are taken from the real one."""

import h5py
import numpy as np
import pytest
from support import monitor, run_python

WITHOUT_CALLS = """
import ctypes, gc, os, sys
import h5py, numpy as np

folder, *missing = sys.argv[1:]
for kind in h5py.h5d.DatasetID, h5py.h5p.PropFAID:
    (members,) = gc.get_referents(vars(kind))
    for name in missing:
        members.pop(name, None)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))

import openpmd_stream as ops

os.chdir(folder)
os.environ.pop("HDF5_USE_FILE_LOCKING", None)
assert ops.convert("m.h5", "copy/m.h5", compress="gzip", workers=1).complete
with h5py.File("m.h5") as file:
    for path in "m.h5", "copy/m.h5":
        for name, mesh in ops.open(path)[1].meshes.items():
            np.testing.assert_array_equal(mesh[...], file["data/1/meshes"][name])
print([block.offset[0] for block in ops.open("m.h5")[1].meshes["holes"].blocks()])
try:
    ops.open("linked.h5")[1]
except ImportError as error:
    assert "HDF5_USE_FILE_LOCKING=FALSE" in str(error)
    print("refused")
    os.environ["HDF5_USE_FILE_LOCKING"] = "FALSE"
assert ops.open("linked.h5")[1].meshes["plain"][5] == 5
"""
BEFORE_1_10_5 = ["get_num_chunks", "get_chunk_info", "get_chunk_info_by_coord", "set_file_locking"]


@pytest.mark.parametrize(
    ("missing", "printed"), [([], ["[0, 4]"]), (BEFORE_1_10_5, ["[0]", "refused"])]
)
def test_chunked_and_linked_files_are_read_and_copied(tmp_path, missing, printed):
    path = monitor.write(tmp_path / "m.h5", steps=1)
    with h5py.File(path, "r+") as file, h5py.File(tmp_path / "linked.h5", "w") as linked:
        meshes = file.require_group("data/1/meshes")
        meshes.create_dataset("plain", data=np.arange(8.0), chunks=(2,))
        meshes.create_dataset("packed", data=np.arange(8.0), chunks=(2,), compression="gzip")
        holes = meshes.create_dataset("holes", (8,), "f8", chunks=(2,), fillvalue=np.nan)
        holes[:2], holes[4:6] = 1, 2
        linked.attrs.update(file.attrs)
        linked["data/1"] = h5py.ExternalLink("m.h5", "data/1")
    assert run_python(WITHOUT_CALLS, tmp_path, "chunk_iter", *missing).splitlines() == printed
