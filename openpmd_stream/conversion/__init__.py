"""Plan, write and verify a copy of a series.

A new output format goes into `writers`. A new shape goes into `sinks`. It may import beam and the
packages below that.
"""
