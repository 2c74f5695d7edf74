"""What our decoder declines, through h5py's low-level API.

h5py reads through our sources, and so never takes a lock.
"""
