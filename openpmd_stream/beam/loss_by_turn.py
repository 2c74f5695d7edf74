"""Losses by turn, from the ids that one output has and the next has not."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas

from ..core.iteration import Iteration
from ..core.view import View
from ..errors import ArgumentError
from ..parallel import Progress, Workers
from ..parallel.progress import part_of
from ..reduce.engine import Reducer, run
from ..ring.finding import find_ring
from ..ring.turns import Ring, note_on_turns, passage, turn_columns
from ..standard.thinned import note_on_vanishing
from .identities import are_among, ids_of, not_unique, require_ids
from .source import Beam, choose_beam
from .tally import units_of

# A larger beam is taken in several passes, each with a share of the ids.
_IDS_IN_A_PASS = 2_000_000
# Ids are numbered in their high bits. Multiplying by this spreads them over the shares.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def losses_by_turn(
    view: View,
    circumference: float | None,
    species: str | None,
    workers: Workers,
    progress: Progress | None,
) -> pandas.DataFrame:
    beam, sample = choose_beam(view, species, None)
    ring = find_ring(view, circumference)
    if ring is None:
        raise ArgumentError(
            f"{view.path} does not tell its turns. Give the path of a monitor, and the "
            "circumference if it is older ImpactX's."
        )
    passes = max(1, -(-sample.reader.count // _IDS_IN_A_PASS))
    parts = [
        run(view, _Vanished(beam, ring, share, passes), workers, part_of(progress, share, passes))
        for share in range(passes)
    ]
    table = pandas.concat(parts).groupby("turn").sum(min_count=1).astype({"count": np.int64})
    notes = note_on_turns(ring, False) + note_on_vanishing(sample.reader.species.attrs)
    if table["charge_C"].isna().any():
        notes.append("charge_C: the species does not say its charge.")
    table.attrs.update(
        units=units_of(sample, table.columns), notes=notes, circumference=ring.circumference
    )
    return table


class _Present(NamedTuple):
    """In one output: the ids, ascending, and the charge of each."""

    turn: int | None
    ids: np.ndarray
    charges: np.ndarray


@dataclass
class _Losses:
    before: _Present | None = None
    rows: list[tuple[int, int, float]] = field(default_factory=list)


@dataclass
class _Vanished(Reducer[_Present, _Losses, pandas.DataFrame]):
    beam: Beam
    ring: Ring
    share: int
    shares: int

    def start(self) -> _Losses:
        return _Losses()

    def measure(self, iteration: Iteration) -> _Present:
        turn = turn_columns(self.ring, passage(iteration)).get("turn")
        bunch = self.beam.bunch_in(iteration)
        if bunch is None or not bunch.reader.count:
            return _Present(turn, np.empty(0, np.uint64), np.empty(0))
        require_ids(bunch)
        found = []
        for piece in bunch.pieces():
            ids = ids_of(piece, bunch).astype(np.uint64)
            rows = (ids * _MIXER >> np.uint64(32)) % np.uint64(self.shares) == self.share
            found.append((ids[rows], (piece["w"] * piece.charge())[rows]))
        ids, charges = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(ids)
        ids = ids[order]
        repeats = ids[1:][ids[1:] == ids[:-1]]
        if len(repeats):
            raise not_unique(bunch, repeats[0])
        return _Present(turn, ids, charges[order])

    def merge(self, state: _Losses, number: int, part: _Present) -> _Losses:
        if part.turn is None:
            return state
        before = state.before or part
        is_gone = ~are_among(before.ids, part.ids)
        state.rows.append((part.turn, int(is_gone.sum()), float(before.charges[is_gone].sum())))
        state.before = part
        return state

    def finish(self, state: _Losses) -> pandas.DataFrame:
        return pandas.DataFrame(state.rows, columns=["turn", "count", "charge_C"])
