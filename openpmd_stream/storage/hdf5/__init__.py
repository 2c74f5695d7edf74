"""HDF5 through h5py's low-level API, which costs a third of the high-level one per object.

h5py reads through our sources, and so never takes a lock. It may import the modules directly in
storage, and sources.
"""
