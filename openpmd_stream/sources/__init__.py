"""The bytes and names of a series: the only package that asks the file system for them.

It owns open files, caches, request counters and the identity of a run. It knows no file format. It
may import parallel, errors, sizes and text.

Start with `source.Source`, which is all that a decoder sees. `files.File` and `url_file.UrlFile`
implement it, and `folders.Folder` lists files and hands them out as sources. A new place to read
from goes here, and into the list of sources in tests/sources/test_contract.py.
"""
