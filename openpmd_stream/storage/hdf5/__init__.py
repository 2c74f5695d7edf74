"""HDF5: our own decoder for the part of the format that openPMD's writers use.

It follows the HDF5 File Format Specification, version 3. What it declines goes to h5py, in
library/. docs/hdf5.md says what is decoded, and how a file is searched that was not closed.
"""
