"""A script that knows only openpmd-api: python api_script.py PATH TURNS PARTICLES EVERY"""

import sys

import openpmd_api as io

path, turns, particles, every = sys.argv[1], *map(int, sys.argv[2:])
series = io.Series(path, io.Access.read_only, '{"defer_iteration_parsing": true}')
numbers = list(series.iterations)
assert len(numbers) == turns
for turn in range(0, turns, every):
    table = series.iterations[numbers[turn]].open().particles["beam"].to_df()
    assert len(table) == particles and table["position_x"].iloc[0] == 10.0 * turn
