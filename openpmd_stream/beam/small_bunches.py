"""The moments of many small bunches at once. One is small if it is read in one piece.

Iterations are *alike* if they agree in every attribute that gives their particles a meaning. The
first is then measured as any other, which shows what has to be read and what the notes are. The
particles of all are joined and summed with its `Bunch`, and the optics are worked out on columns.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..codes.beamphysics import STATUS
from ..codes.impactx import PATH_LENGTH
from ..codes.warpx import IONIZATION_LEVEL
from ..core.groups import Species
from ..core.loader import Loader
from ..errors import Error
from ..problems import ProblemLog
from ..reduce.columns import Alike, turns_of
from ..ring.turns import Ring
from ..standard.content import Outline
from ..standard.repairs import PATCHES
from ..standard.units import counts_time_in_steps
from ..storage.layout import MatchedStep
from .accumulators import Moments, MomentSums
from .bunch import PIECE, Bunch, JoinedParticles, Particles, rest_energy_of
from .source import Beam

# The particles that are joined at once. They stay in the processor's cache.
_JOINED = 1 << 15
# Fewer iterations are quicker one by one.
_FEWEST = 3
# Of ImpactX's reference particle. They may differ among iterations that are alike.
_OF_REFERENCE = PATH_LENGTH, "beta_gamma_ref", "mass_ref", "charge_ref"


class SmallBunches(NamedTuple):
    beam: Beam
    ring: Ring | None

    def is_small(self, outline: Outline, step: MatchedStep) -> bool:
        counted = outline.counted_array(self.beam.path)
        field: Any = counted and outline.arrays[counted]
        return bool(field and 0 < field.length(step.data) <= PIECE and field.pieces(step))

    def parts(self, alike: Alike) -> dict[int, Moments]:
        found: dict[int, Moments] = {}
        has_status = f"{self.beam.path}/{STATUS}" in alike.outline.children
        if len(alike.numbers) >= _FEWEST and not has_status:
            for group in self._groups(alike):
                found.update(self._measure(group))
        return found

    def _counts(self, alike: Alike) -> np.ndarray:
        return alike.lengths(alike.outline.counted_array(self.beam.path) or "")

    def _groups(self, alike: Alike) -> Iterator[Alike]:
        """Those that are alike. One with a value that may need a repair or a note is in none."""
        path, is_relative, counts = self.beam.path, self.beam.is_relative, self._counts(alike)
        is_usual, keys = np.ones(len(counts), bool), [np.zeros(len(counts), np.uint8)]
        keys += [one for name, one in alike.stored("").items() if name not in ("time", "dt")]
        for name in () if is_relative else alike.outline.children["particles"]:
            keys += alike.stored(f"particles/{name}").values()
        for name, values in alike.stored(path).items():
            if name in _OF_REFERENCE and values.ndim == 1:
                is_usual &= np.isfinite(values)
                if name != PATH_LENGTH:
                    is_usual &= values != 0 if name == "charge_ref" else values > 0
        for node in alike.first.nodes_within(path)[1:]:
            stored = dict(alike.stored(node))
            if "value" in alike.outline.attrs.get(node, ()):
                if PATCHES not in node and "shape" in stored:
                    is_usual &= (counts == stored.pop("shape").T).reshape(-1, len(counts)).all(0)
                elif PATCHES not in node:
                    keys.append(counts)
                if is_relative and node.startswith(f"{path}/positionOffset/"):
                    stored.pop("value", None)  # the reference particle's place, which is not used
            keys += stored.values()
        rows = (np.ascontiguousarray(one).reshape(len(counts), -1).view(np.uint8) for one in keys)
        groups: dict[bytes, list[int]] = {}
        for row, key in itertools.compress(enumerate(np.hstack(list(rows))), is_usual):
            groups.setdefault(key.tobytes(), []).append(row)
        return (alike.some(np.array(own)) for own in groups.values() if len(own) >= _FEWEST)

    def _measure(self, alike: Alike) -> Iterator[tuple[int, Moments]]:
        reference = alike.references[0]
        loader = Loader(reference, ProblemLog(reference.path, quiet=True))
        bunch = self.beam.bunch(Species(loader, self.beam.path))
        moment_sums = MomentSums(bunch, self.beam.axis)
        (first,) = bunch.pieces()
        moment_sums.add(first, slice(None))
        _, notes, axis = moment_sums.moments()
        turns = turns_of(self.ring, alike.numbers, alike.paths())
        reader = bunch.reader
        # Their charge would depend on more than `charge_ref`.
        is_odd = reader.is_relative and (
            reader.weight_is_charge or IONIZATION_LEVEL in reader.components
        )
        if is_odd or moment_sums.has_times or counts_time_in_steps(reader.content):
            return
        if turns is None or loader.log.problems():
            return
        counts = self._counts(alike)
        nodes = [node for node in loader.accesses.whole if node in alike.outline.arrays]
        summed, is_read = _sums(alike, nodes, counts, bunch, first, moment_sums)
        stored, own = alike.scalars(self.beam.path), alike.scalars("")
        s, beta_gamma, mass, charge = (
            np.nan if np.isnan(reader.reference(name)) else np.asarray(stored[name], float)
            for name in _OF_REFERENCE
        )
        is_common = reader.is_relative and not (reader.charge_path or reader.why_weight_is_relative)
        if is_common and not np.isnan(charge).all():
            summed[0] = charge * summed[2]
        time = np.asarray(own["time"], float) * float(reader.content.attrs("")["timeUnitSI"])
        columns = turns | {"time": time} | ({} if np.isnan(s).all() else {"s_ref": s})
        row, is_alike = moment_sums.columns_of(counts, summed, beta_gamma, rest_energy_of(mass))
        columns |= row | {"unfiltered": counts}
        rows = np.flatnonzero(is_read & is_alike)
        cells = [np.broadcast_to(one, len(counts))[rows].tolist() for one in columns.values()]
        for number, *values in zip(alike.numbers[rows].tolist(), *cells, strict=True):
            yield number, Moments(dict(zip(columns, values, strict=True)), notes, axis)


def _sums(
    alike: Alike,
    nodes: list[str],
    counts: np.ndarray,
    bunch: Bunch,
    first: Particles,
    moment_sums: MomentSums,
) -> tuple[list[np.ndarray], np.ndarray]:
    """As `MomentSums.of_each` has them, and which of the iterations could be read."""
    summed = [one.repeat(len(counts), 0) for one in moment_sums.of_each(first, [first.count])]
    is_read = np.arange(len(counts)) == 0
    borders = np.flatnonzero(np.diff(counts[1:].cumsum() // _JOINED)) + 1
    for rows in np.split(np.arange(1, len(counts)), borders):
        lengths = counts[rows].tolist()
        try:
            stored = alike.some(rows).joined(nodes, lengths)
        except Error:  # these are read one by one, which shows the iteration concerned
            continue
        if stored is not None:
            found = moment_sums.of_each(JoinedParticles(bunch, sum(lengths), stored), lengths)
            for target, values in zip(summed, found, strict=True):
                target[rows] = values
            is_read[rows] = True
    return summed, is_read
