"""What openPMD means by a tree of attributes and arrays: paths, units, constants and repairs.

It opens no file, and works on what storage hands it. It may import storage, sources, codes and
problems.
"""
