"""The bytes and names of a series: the only package that asks the file system for them.

It owns open files, caches, request counters and the identity of a run. It knows no file format. It
may import errors, sizes and text.
"""
