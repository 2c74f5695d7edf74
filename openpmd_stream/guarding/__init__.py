"""Keep writers from making a series that nobody can open, or from destroying one.

It holds `create`, `guard` and the verdicts of the commands `check` and `ls`. It may import
series.py and the packages below that.
"""
