"""From bytes to named arrays and attributes. A new file format goes here.

It knows BP, HDF5, JSON and TOML, but nothing of openPMD. It may import sources, parallel, and the
modules at the bottom: errors, sizes and text.
"""
