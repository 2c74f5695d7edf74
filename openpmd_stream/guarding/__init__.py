"""Keep writers from making a series that nobody can open, or from destroying one.

It holds `create`, `guard` and the verdict of the `check` command. It may import series.py and the
packages below that.
"""
