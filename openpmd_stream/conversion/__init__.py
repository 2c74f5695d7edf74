"""Plan, write and verify a copy of a series.

A new output format goes into `writers`. It may import live, guarding and the packages below those.
"""
