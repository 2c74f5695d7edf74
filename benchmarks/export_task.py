"""Time and peak memory of exports: python benchmarks/export_task.py FOLDER [PARTICLES].

The inputs are written into FOLDER, and removed afterwards. That takes 12 GB by default.
"""

import sys
import tempfile
from pathlib import Path

from harness import COMMAND, run_once

PROTONS = {"beta_gamma_ref": 0.8, "mass_ref": 1.67262192595e-27, "charge_ref": 1.602176634e-19}


def write_input(path: str, turns: int, particles: int) -> None:
    """An ImpactX monitor, with the reference particle that a BeamPhysics file needs."""
    import numpy as np
    from support.beams import write_beams

    dice = np.random.default_rng(0)

    def output(turn: int) -> tuple[dict, dict]:
        paths = [f"{record}/{axis}" for record in ("position", "momentum") for axis in "xyt"]
        components = {path: dice.normal(0, 1e-3, particles) for path in paths}
        components["id"] = np.arange(particles, dtype=np.uint64) + np.uint64(2**63)
        components["weighting"] = np.full(particles, 100.0)
        return components, PROTONS | {"s_ref": 10 * turn, "t_ref": 16 * turn, "period": turn}

    write_beams(path, ((turn, output(turn)) for turn in range(turns)))


def measure(folder: Path, turns: int, particles: int, cases: list[list[str]]) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source = Path(scratch, "m.bp5")
        # In a process of its own, since a child's peak starts at its parent's size.
        run_once([sys.executable, __file__, "--write", source, turns, particles])
        for name, *options in cases:
            output = Path(scratch, name)
            result = run_once([*COMMAND, "export", source, output, *options])
            size = output.stat().st_size / 1e6
            print(
                f"{turns} x {particles}, {name} {' '.join(options)}: {result}; {size:.0f} MB file"
            )
            output.unlink()


def main(folder: str, particles: str = "50000000") -> None:
    filters = [], ["--where", "abs(x) < sig_x"], ["--fraction", "0.01"]
    cases = [[name, *options] for name in ("p.parquet", "p.h5") for options in filters]
    measure(Path(folder), 1, int(particles), cases)
    measure(Path(folder), 10_000, 100, [["p.parquet", "--stop", "3000"], ["p.parquet"]])


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_input(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        main(*sys.argv[1:])
