"""BP4, read by offset.

docs/bp-layout.md describes the bytes. It may import storage.bp, the modules directly in storage,
and sources.
"""
