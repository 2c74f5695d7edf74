"""Made-up beams, written with the real openpmd-api."""

import numpy as np

import openpmd_stream as ops

from . import layouts

HENON_TUNES = 0.168, 0.201
ESCAPED = 10.0


def write_beams(path, beams, software="ImpactX"):
    """`beams` has, for each iteration number, the components and the species' attributes."""
    with ops.create(path) as out:
        out.set_software(software, "made up")
        for index, (components, attrs) in beams.items() if isinstance(beams, dict) else beams:
            writer = layouts.Writer(out.write_iterations()[index], 0)
            for name, values in components.items():
                writer.whole(f"particles/beam/{name}", np.ascontiguousarray(values))
            for name, value in attrs.items():
                writer.attribute("particles/beam", name, float(value))
            writer.iteration.close()
    return ops.open(path)


def henon(turns, x, y):
    """The 4-D Hénon map: for each turn, the ids that are left, and their x, px, y and py."""
    ids = np.arange(len(x), dtype=np.uint64)
    z = np.array([x, y], complex)  # x - i px
    rotation = np.exp(2j * np.pi * np.array(HENON_TUNES))[:, None]
    for _ in range(turns):
        yield ids, z[0].real, -z[0].imag, z[1].real, -z[1].imag
        x, y = z.real
        z = rotation * (z - 1j * np.array([x * x - y * y, -2 * x * y]))
        stays = (np.abs(z) < ESCAPED).all(axis=0)
        ids, z = ids[stays], z[:, stays]


def henon_start(particles, reach):
    return np.random.default_rng(0).uniform(0.01, reach, (2, particles))


def write_henon(path, turns, particles, reach=0.3):
    """Each turn has the particles in another order, as a parallel run's has."""
    names, dice = (
        ["id", "position/x", "momentum/x", "position/y", "momentum/y"],
        np.random.default_rng(1),
    )

    def outputs():
        for turn, arrays in enumerate(henon(turns, *henon_start(particles, reach))):
            order = dice.permutation(len(arrays[0]))
            components = {name: one[order] for name, one in zip(names, arrays, strict=True)}
            attrs = {"s_ref": 10 * turn, "period": turn, "charge_ref": 1e-19}
            yield 1 + 10 * turn, (components, attrs)

    return write_beams(path, outputs())
