"""A disk that fills up, and an array that cannot be read to its end."""

import resource

import h5py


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
