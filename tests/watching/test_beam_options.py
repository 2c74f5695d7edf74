"""`watch` chooses the beam as `stats` does."""

import json

import pytest
from support import RING, WARPX, call
from support.watching import watch


@pytest.mark.parametrize(
    ("path", "options"),
    [
        (RING, ["--where", "x > 0"]),
        (RING, ["--fraction", "0.9"]),
        (WARPX["rz"], ["--species", "bunch", "--axis", "x"]),
    ],
)
def test_the_options_of_stats_give_the_same_rows(path, options):
    words = [path, *options]
    wanted = json.loads(call("stats", *words, "--json").stdout)
    for columns in [], ["--columns", "survival,transmission,bunch_length"]:
        rows = watch(*words, *columns, "--timeout", "0").rows
        for row, theirs in zip(rows, wanted, strict=True):
            row = {name: value for name, value in row.items() if name not in ("turn", "monitor")}
            assert row == pytest.approx({name: theirs[name] for name in row}, rel=1e-12, abs=0)
        assert ("betatron_emittance_x_90" in row) == ("--fraction" in options and not columns)
