"""openpmd-api's classes for reading, under its names and with its behaviour.

Each object is a thin wrapper of a public node of ours. docs/from-openpmd-api.md lists where they
differ on purpose, and tests/compat/test_differential.py compares all the rest with the real ones.
"""
