"""Take particles out of a draft, and keep its weights, constants and patches in step."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..beam.bunch import Bunch, StoredSpecies
from ..beam.source import choose_convention
from ..beam.thinning import Thinning
from ..codes.beamphysics import CHARGES
from ..core.groups import Iteration, Species
from ..core.loader import Loader
from ..errors import ArgumentError, UnknownKeyError
from ..standard.bookkeeping import THINNED
from ..standard.repairs import PATCHES
from ..storage.base import Array
from ..storage.chunk_cache import with_chunk_cache
from ..storage.memory import MemoryArray
from .draft import Draft
from .options import Target


def thin(draft: Draft, loader: Loader, target: Target) -> None:
    choice, found = target.particles, Iteration(loader).particles
    thinning = Thinning(choice.where, choice.fraction)
    for name, species in found.items():
        is_chosen = choice.species in (None, name) and isinstance(species, Species)
        if is_chosen and draft.path_of(species.path) in draft.attrs and species.components():
            bunch = Bunch(StoredSpecies(species, choose_convention(species, choice.convention)))
            try:
                kept = _Kept(thinning, bunch)
            except (ArgumentError, UnknownKeyError) as error:
                if choice.species is not None or len(found) == 1:
                    raise
                remedy = "To thin one species and copy the others whole, name it with --species."
                raise type(error)(f"{error} {remedy}") from None
            _thin_records(draft, bunch, kept, thinning.weight_factor, target)
            _recount_patches(draft, bunch, kept)
            _recount_totals(draft, bunch, kept, thinning)
            recorded = thinning._replace(where=choice.recorded_where or choice.where)
            _describe(draft, bunch, kept, recorded)


class _Kept:
    """Which rows are kept, at one bit each."""

    def __init__(self, thinning: Thinning, bunch: Bunch) -> None:
        self._bits: list[np.ndarray] = []
        # For each piece and for the end: the rows before it, and how many of those are kept.
        rows, kept = [0], [0]
        for piece, mask in thinning.masks(bunch):
            self._bits.append(np.packbits(mask))
            rows.append(piece.rows.stop)
            kept.append(kept[-1] + int(np.count_nonzero(mask)))
        self._rows, self._kept, self.count = np.array(rows), np.array(kept), kept[-1]

    def mask(self, piece: int) -> np.ndarray:
        count = int(self._rows[piece + 1] - self._rows[piece])
        return np.unpackbits(self._bits[piece], count=count).view(bool)

    def before(self, rows: Sequence[int]) -> np.ndarray:
        """For each row, how many are kept before it. Each piece is unpacked once."""
        end = int(self._rows[-1])
        wanted, inverse = np.unique([min(max(int(r), 0), end) for r in rows], return_inverse=True)
        found, bounds = np.full(len(wanted), self.count), wanted.searchsorted(self._rows)
        for piece in np.flatnonzero(np.diff(bounds)).tolist():
            own, kept = slice(*bounds[piece : piece + 2]), np.flatnonzero(self.mask(piece))
            found[own] = self._kept[piece] + kept.searchsorted(wanted[own] - self._rows[piece])
        return found[inverse]

    def _row_of(self, position: int) -> int:
        """Where the stretch of rows begins that holds the kept ones from `position` on."""
        if position in (0, self.count):
            return int(self._rows[-1]) if position else 0
        piece = int(self._kept.searchsorted(position, "right")) - 1
        offset = np.flatnonzero(self.mask(piece))[position - self._kept[piece]]
        return int(self._rows[piece] + offset)

    def stretches(self, start: int, stop: int) -> Iterator[tuple[range, np.ndarray]]:
        """Rows of the source, with their masks, that give these kept ones. None is skipped."""
        row, end = self._row_of(start), self._row_of(stop)
        while row < end:
            piece = int(self._rows.searchsorted(row, "right")) - 1
            first, last = int(self._rows[piece]), min(int(self._rows[piece + 1]), end)
            yield range(row, last), self.mask(piece)[row - first : last - first]
            row = last


class _Thinned(Array):
    def __init__(self, source: Array, kept: _Kept, factor: float, target: Target) -> None:
        self._source = with_chunk_cache(source, target.piece_cells(1), in_order=True)
        self._stored, self._kept, self._factor = source, kept, factor
        self.shape, self.dtype = (kept.count, *source.shape[1:]), _scaled_type(source.dtype, factor)

    def read(self, picks: Sequence[range]) -> np.ndarray:
        rows, *others = picks
        values = np.empty((rows[-1] + 1 - rows[0], *map(len, others)), self.dtype)
        filled = 0
        for stretch, mask in self._kept.stretches(rows[0], rows[-1] + 1):
            chosen = self._source.read([stretch, *others])[mask]
            values[filled : filled + len(chosen)] = chosen
            filled += len(chosen)
        if self._factor != 1:
            values *= self._factor
        return np.ascontiguousarray(values[:: rows.step])

    def require_bytes(self) -> None:
        self._stored.require_bytes()


def _scaled_type(dtype: np.dtype, factor: float) -> np.dtype:
    return dtype if factor == 1 or dtype.kind in "fc" else np.dtype(np.float64)


def _thin_records(draft: Draft, bunch: Bunch, kept: _Kept, factor: float, target: Target) -> None:
    reader = bunch.reader
    for name in reader.components:
        node = f"{reader.species.path}/{name}"
        path, array = draft.path_of(node), reader.content.array(node)
        if array is None or array.fault or path not in draft.attrs:
            continue
        if array.shape[:1] != (reader.count,):
            draft.changed.append(f"{node} has no row for each particle, and is copied whole.")
            continue
        power = 1 if name == reader.weight_path else reader.weighting_power(name)
        scale = factor**power if array.dtype.kind in "iufc" else 1
        if path in draft.arrays:
            draft.arrays[path] = _Thinned(array, kept, scale, target)
            continue
        attrs = draft.attrs[path]
        attrs["shape"] = np.array([kept.count, *array.shape[1:]], np.uint64)
        if scale != 1:
            attrs["value"] = _scaled_type(array.dtype, scale).type(attrs["value"] * scale)


def _recount_patches(draft: Draft, bunch: Bunch, kept: _Kept) -> None:
    """Their bounding boxes still hold."""
    content, patches = bunch.reader.content, f"{bunch.reader.species.path}/{PATCHES}"
    nodes = f"{patches}/numParticlesOffset", f"{patches}/numParticles"
    offsets, counts = (content.array(n) if n in content.children else None for n in nodes)
    if offsets is None or counts is None or offsets.shape != counts.shape or 0 in counts.shape:
        return
    starts, sizes = offsets.read_all().ravel().tolist(), counts.read_all().ravel().tolist()
    ends = [start + size for start, size in zip(starts, sizes, strict=True)]
    first, last = kept.before(starts), kept.before(ends)
    for node, old, new in zip(nodes, (offsets, counts), (first, last - first), strict=True):
        path = draft.path_of(node)
        if path in draft.attrs:
            draft.arrays[path] = MemoryArray(new.astype(old.dtype).reshape(old.shape))
            for name in "value", "shape":  # if it was a constant
                draft.attrs[path].pop(name, None)


def _recount_totals(draft: Draft, bunch: Bunch, kept: _Kept, thinning: Thinning) -> None:
    """BeamPhysics files state how many particles they hold, and what charge."""
    reader = bunch.reader
    holders = [draft.attrs[draft.path_of(reader.species.path)]]
    if not reader.content.root.folders["particles"]:  # the iteration itself was the species
        holders.append(draft.attrs[draft.group])
    has_charges = not holders[0].keys().isdisjoint(CHARGES)
    shares = _shares_of_charges(bunch, kept, thinning.weight_factor) if has_charges else {}
    for attrs in holders:
        for name in attrs.keys() & {"numParticles", *shares}:
            old = attrs[name]
            if isinstance(old, np.ndarray | np.number) and old.size == 1:
                new = old * shares[name] if name in shares else np.full_like(old, kept.count)
                attrs[name] = np.asarray(new, old.dtype)[()]


def _shares_of_charges(bunch: Bunch, kept: _Kept, factor: float) -> dict[str, float]:
    before, after = np.zeros(len(CHARGES)), np.zeros(len(CHARGES))
    for position, piece in enumerate(bunch.pieces()):
        is_live = np.broadcast_to(piece.alive(), piece.count)
        weights = piece["w"] * np.array([np.ones(piece.count), is_live, ~is_live])
        before += weights.sum(axis=1)
        after += weights[:, kept.mask(position)].sum(axis=1) * factor
    return dict(zip(CHARGES, (after / np.where(before, before, 1)).tolist(), strict=True))


def _describe(draft: Draft, bunch: Bunch, kept: _Kept, thinning: Thinning) -> None:
    species = draft.path_of(bunch.reader.species.path)
    attrs = draft.attrs[species]
    attrs[THINNED] = thinning.record_for(bunch)
    if thinning.fraction is not None and bunch.reader.weight_path is None:
        draft.attrs[f"{species}/weighting"] = {
            "value": np.float64(thinning.weight_factor),
            "shape": np.array([kept.count], np.uint64),
            "unitSI": np.float64(1),
            "unitDimension": np.zeros(7),
            "timeOffset": np.float64(0),
            "macroWeighted": np.uint32(1),
            "weightingPower": np.float64(1),
        }
        draft.changed.append(f"{draft.short(species)} had no weighting, and is given one.")
