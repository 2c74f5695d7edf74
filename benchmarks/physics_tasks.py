"""The contenders of the physics part: python physics_tasks.py TASK PATH TURNS PARTICLES"""

import sys

import numpy as np

from openpmd_stream import beam

TUNE_X = 0.168


def _check(tunes: np.ndarray, particles: int) -> None:
    assert len(tunes) == particles and abs(np.nanmedian(tunes) - TUNE_X) < 0.02


def footprint(path: str, turns: int, particles: int) -> None:
    _check(beam.footprint(path)["qx"].to_numpy(), particles)


def footprint_nafflib(path: str, turns: int, particles: int) -> None:
    """The same tunes: of the whole run and of its halves, in both planes. We read for it."""
    import nafflib

    tracks = beam.tracks(path).dropna("id").transpose("id", "iteration")
    found = {}
    for axis in "xy":
        x, p = (np.ascontiguousarray(tracks[f"{name}_{axis}"]) for name in ("position", "momentum"))
        for part, span in enumerate([np.s_[:], np.s_[: turns // 2], np.s_[turns // 2 :]]):
            found[axis, part] = nafflib.multiparticle_tunes(x[:, span], p[:, span])
    _check(found["x", 0], tracks.sizes["id"])


def histogram(path: str, turns: int, particles: int) -> None:
    assert beam.histogram(path, "t").sum() == particles


def slices(path: str, turns: int, particles: int) -> None:
    found = beam.slices(path, "t")
    assert found["count"].sum() == particles and abs(found["emittance_x"][0, 10] - 1) < 0.1


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
