"""A disk that fills up, an array that cannot be read to its end, and values that change."""

import resource

import h5py
import numpy as np


def files_up_to(size):
    """A `preexec_fn` for a process whose writes fail beyond so many bytes of a file."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def spoil_last_chunk(path, name, chunk):
    """Store an HDF5 array again in compressed chunks, of which the last cannot be unpacked."""
    with h5py.File(path, "r+") as file:
        values, attrs = file[name][...], dict(file[name].attrs)
        del file[name]
        packed = file.create_dataset(name, data=values, chunks=(chunk,), compression="gzip")
        packed.attrs.update(attrs)
        packed.id.write_direct_chunk((len(values) - chunk,), b"not gzip")


def overwrite_values(folder, value, junk):
    """Within the array that is full of `value`, in whichever file below `folder` has it."""
    cells = np.full(8, value).tobytes()
    (path,) = (one for one in folder.rglob("*") if one.is_file() and cells in one.read_bytes())
    start = path.read_bytes().index(cells)
    with open(path, "r+b") as file:
        file.seek(start + 16)
        file.write(junk)
