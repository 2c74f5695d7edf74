"""HDF5 through h5py's low-level API, which costs a third of the high-level one per object."""
