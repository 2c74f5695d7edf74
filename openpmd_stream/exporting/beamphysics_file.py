"""One iteration as an HDF5 file in openPMD's BeamPhysics extension, written a piece at a time."""

import json
from typing import Any

import h5py
import numpy as np

from ..beam.bunch import Bunch
from ..beam.thinning import Thinning
from ..conversion.writers.hdf5 import Output
from ..core.view import View
from ..standard.bookkeeping import THINNED
from ..version import __version__
from .beamphysics_records import EV_PER_C, Records
from .result import RECORD_NAME, Exported, kept_pieces, record_of

# The symbol, the factor to SI, and the powers of metre, kilogram, second and ampere.
_METRES, _SECONDS = ("m", 1.0, (1, 0, 0, 0)), ("s", 1.0, (0, 0, 1, 0))
_MOMENTUM, _NUMBER = ("eV/c", EV_PER_C, (1, 1, -1, 0)), ("1", 1.0, (0, 0, 0, 0))
_UNITS = {
    "position": _METRES,
    "sPosition": _METRES,
    "momentum": _MOMENTUM,
    "totalMomentumOffset": _MOMENTUM,
    "time": _SECONDS,
    "timeOffset": _SECONDS,
    "weight": ("C", 1.0, (0, 0, 1, 1)),
}
_ROOT = {
    "openPMD": "2.0.0",
    "openPMDextension": "BeamPhysics;SpeciesType",
    "dataType": "openPMD",
    "basePath": "/data/%T/",
    "particlesPath": "particles/",
    "iterationEncoding": "groupBased",
    "iterationFormat": "/data/%T/",
    "software": "openpmd_stream",
    "softwareVersion": __version__,
}
# How many particles pass a filter shows only at the end, so the datasets grow by chunks.
_PARTICLES_IN_CHUNK = 1 << 14
_CHUNK_CACHE_BYTES = 1 << 20


def write_beamphysics(
    path: str, view: View, bunch: Bunch, thinning: Thinning, result: Exported
) -> None:
    """The bunch is that of the one iteration in `result`, the rest of which is filled in."""
    records = Records(bunch)
    with Output(path, "w+") as output:
        try:
            with h5py.File(output, "w", rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
                iteration = file.create_group(f"data/{result.iterations[0]}")
                _set(iteration, time=records.time(), dt=0.0, timeUnitSI=1.0)
                species = _Species(iteration.create_group("particles/unnamed"), bunch.reader.count)
                for piece, mask in kept_pieces(bunch, thinning):
                    species.append(records.arrays(piece, mask))
                    output.check()
                if records.species_type is None:
                    raise records.refusal("no particle is selected", "Choose a wider filter.")
                species.finish(records.species_type, records.constants())
                result.particles, result.problems = species.count, view.known_problems()
                result.notes += [*records.notes, *_notes_on(species, records)]
                record = record_of(result, view, bunch, thinning)
                if record["filters"]:
                    _set(species.group, **{THINNED: thinning.record_for(bunch)})
                _set(file, **_ROOT, **{RECORD_NAME: json.dumps(record)})
        finally:
            output.check()


def _notes_on(species: "_Species", records: Records) -> list[str]:
    notes = [
        f"{path}: left out, since only .parquet takes further records."
        for path in records.left_out(set(species.components))
    ]
    across = np.hypot(species.momentum[0], species.momentum[1])
    if not species.momentum[2] > across:
        notes.append(
            "momentum: the particles do not travel along +z, which accelerator codes expect. The "
            "axes are as in the source."
        )
    return notes


class _Species:
    """The group of the particles, with sums over those that have been written."""

    def __init__(self, group: Any, most_particles: int) -> None:
        self.group, self._chunk = group, min(most_particles, _PARTICLES_IN_CHUNK)
        self.components: dict[str, Any] = {}
        self.count, self.momentum = 0, np.zeros(3)
        self._charge = self._live_charge = 0.0

    def append(self, arrays: dict[str, np.ndarray]) -> None:
        weights, first = arrays["weight"], self.count
        self.count += len(weights)
        for path, values in arrays.items():
            if path not in self.components:
                self.components[path] = self.group.create_dataset(
                    path, (0,), values.dtype, maxshape=(None,), chunks=(self._chunk,)
                )
            self.components[path].resize((self.count,))
            self.components[path][first:] = values
        alive = arrays["particleStatus"] == 1 if "particleStatus" in arrays else slice(None)
        self._charge += float(weights.sum())
        self._live_charge += float(weights[alive].sum())
        self.momentum += [(arrays[f"momentum/{axis}"] * weights)[alive].sum() for axis in "xyz"]

    def finish(self, species_type: str, constants: dict[str, float]) -> None:
        for path, value in constants.items():
            self.components[path] = self.group.create_group(path)
            _set(self.components[path], value=value, shape=np.array([self.count], np.uint64))
        for path, component in self.components.items():
            record = path.partition("/")[0]
            symbol, factor, powers = _UNITS.get(record, _NUMBER)
            dimension = np.array([*powers, 0, 0, 0], np.float64)
            # The standard has the dimension on the record, and openpmd-beamphysics on a component.
            _set(component, unitSI=factor, unitSymbol=symbol, unitDimension=dimension)
            _set(self.group[record], unitDimension=dimension, timeOffset=0.0)
        _set(self.group, speciesType=species_type, numParticles=self.count, chargeUnitSI=1.0)
        _set(self.group, totalCharge=self._charge, chargeLive=self._live_charge)
        self.group.parent.move("unnamed", species_type.replace("/", "_").strip(". ") or "beam")


def _set(node: Any, **attributes: Any) -> None:
    """Text gets a fixed length, without which openpmd-beamphysics fails to decode it."""
    for name, value in attributes.items():
        is_text = isinstance(value, str)
        node.attrs[name] = np.bytes_(value.encode(errors="surrogateescape")) if is_text else value
