"""Made-up beams, written with the real openpmd-api."""

import h5py
import numpy as np
import openpmd_api as io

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


def write_smilei(path, frequency=2e15, records=("weight", "charge")):
    """400 tracked electrons, with Smilei's units. It takes a frequency of 1 if none is set."""
    dice, length = np.random.default_rng(0), 299792458.0 / frequency
    with h5py.File(path, "w") as file:
        texts = {"openPMD": "1.0.0", "basePath": "/data/%T/", "software": "Smilei"}
        texts |= {"iterationEncoding": "groupBased", "iterationFormat": "/data/%T/"}
        texts |= {"meshesPath": "no_meshes", "particlesPath": "particles/"}
        file.attrs.update({name: np.bytes_(text) for name, text in texts.items()})
        iteration = file.create_group("data/0000000000")
        iteration.attrs.update(time=0.0, dt=0.1, timeUnitSI=1 / frequency)
        species = iteration.create_group("particles/electron")

        def put(name, values, unit, powers):
            species[name] = values
            species[name].attrs["unitSI"] = unit
            dimension = np.array([*powers, 0, 0, 0], float)
            species[name.partition("/")[0]].attrs.update(unitDimension=dimension, timeOffset=0.0)

        for axis in "xyz":
            put(f"position/{axis}", dice.normal(10, 1, 400), length, (1, 0, 0, 0))
            momenta = dice.normal(200 * (axis == "x"), 1, 400)
            put(f"momentum/{axis}", momenta, 2.7309240656e-22, (1, 1, -1, 0))
        if "weight" in records:
            unit = 3.142077564e-4 * frequency**2 * length**3
            put("weight", np.full(400, 0.01), unit, (0, 0, 0, 0))
        if "charge" in records:
            put("charge", np.full(400, -1, np.int16), 1.602176565e-19, (0, 0, 1, 1))
    return path


def write_beamphysics(path, outputs, species="electron"):
    """With openpmd-beamphysics. Each output has the arrays that differ from a plain bunch's."""
    from beamphysics import ParticleGroup
    from beamphysics.writers import pmd_init

    with h5py.File(path, "w") as file:
        pmd_init(file, basePath="/data/%T/", particlesPath="particles/")
        for number, arrays in enumerate(outputs):
            group = file.create_group(f"data/{number}/particles")
            ParticleGroup(data=beamphysics_arrays(**arrays)).write(group)
            group["electron"].attrs["speciesType"] = np.bytes_(species)
            group.move("electron", "beam")
    return path


def beamphysics_arrays(count=1000, **changed):
    """Electrons at 0.6 c, at one time. Momenta are in eV/c."""
    dice = np.random.default_rng(1)
    arrays = {name: dice.normal(0, 1e-3, count) for name in "xyz"}
    arrays |= {"px": dice.normal(0, 100, count), "py": dice.normal(0, 100, count)}
    arrays |= {"pz": dice.normal(383e3, 400, count), "t": np.zeros(count)}
    arrays |= {"weight": np.full(count, 1e-12), "status": np.ones(count, int)}
    return arrays | {"id": np.arange(1, count + 1), "species": "electron"} | changed


def write_summaries_of(source, path, only=None):
    """What ImpactX would have written of that run with `particles=False`, or of `only` some."""
    with ops.create(path) as out:
        out.set_software("ImpactX", "26.10")
        for iteration in ops.open(source):
            written = out.write_iterations()[iteration.index]
            species = written.particles["beam"]
            for name, value in iteration.particles["beam"].attrs.items():
                species.set_attribute(name, float(value))
            if only is None or iteration.index in only:
                species["empty"][io.Record_Component.SCALAR].make_empty(np.dtype(float), 1)
            else:
                writer = layouts.Writer(written, 0)
                for name, component in iteration.particles["beam"].components().items():
                    writer.whole(f"particles/beam/{name}", np.array(component[...]))
            written.close()
    return path
