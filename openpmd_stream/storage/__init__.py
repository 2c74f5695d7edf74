"""Bytes to named arrays and attributes. This layer knows file formats, but not openPMD."""
