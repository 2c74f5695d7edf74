"""Particles for other tools: Parquet tables and BeamPhysics files. A new such format goes here.

These hold physical quantities, and are not copies of a series. It may import conversion, beam and
the packages below those.
"""
