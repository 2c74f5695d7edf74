"""An expression on one bunch: over its particles' quantities, and the moments of all of them."""

import numpy as np

from ..core.node import label_of
from ..errors import ArgumentError, UnknownKeyError, nearest
from .accumulate import Accumulator
from .expressions import Expression
from .particles import Bunch, Particles
from .tally import Tally, split_statistic, units_of

_STATISTICS = ("mean", "sig", "min", "max")


class Formula:
    """If the expression names moments, making this takes a pass over the bunch."""

    def __init__(self, expression: Expression, bunch: Bunch, axis: str | None = None) -> None:
        self._expression, self._bunch = expression, bunch
        of_bunch = [name for name in expression.names if not bunch.has(name)]
        self._require_defined([name for name in expression.names if name not in of_bunch])
        self._moments = self._measure(of_bunch, axis) if of_bunch else {}

    def _require_defined(self, quantities: list[str]) -> None:
        """Any comparison with NaN is false, which would pass for a result."""
        for name in quantities:
            reason = self._bunch.why_undefined(name)
            if reason and self._bunch.reader.count:
                raise ArgumentError(
                    f"{name} is undefined in {label_of(self._bunch.reader.species)}: {reason}. "
                    "Use another quantity."
                )

    def _measure(self, names: list[str], axis: str | None) -> dict[str, float]:
        bunch = self._bunch
        simple = {name: split_statistic(name) or ("", "") for name in names}
        simple = {name: parts for name, parts in simple.items() if bunch.has(parts[0])}
        quantities = list(dict.fromkeys(quantity for quantity, _ in simple.values()))
        self._require_defined(quantities)
        sums, tally = Accumulator(len(quantities)), Tally(bunch, axis)
        others = [name for name in names if name not in simple]
        self._require_known(others, self._row(tally))
        # The extremes of whole numbers, such as ids, which doubles would round.
        ends: dict[str, list[int]] = {}
        for piece in bunch.pieces():
            alive = piece.alive()
            rows = slice(None) if alive is True else np.flatnonzero(alive)
            if quantities:
                columns = [piece[name][rows] for name in quantities]
                sums.add(columns, piece["w"][rows])
                for name, column in zip(quantities, columns, strict=True):
                    if column.dtype.kind in "iu" and len(column):
                        ends.setdefault(name, []).extend([int(column.min()), int(column.max())])
            if others:
                tally.add(piece, rows)
        mean, covariance, low, high = sums.result()
        spread = np.sqrt(np.maximum(np.diagonal(covariance), 0))
        found = dict(zip(_STATISTICS, (mean, spread, low, high), strict=True))
        values = {name: found[which][quantities.index(q)] for name, (q, which) in simple.items()}
        for name, (quantity, which) in simple.items():
            if quantity in ends and which in ("min", "max"):
                values[name] = (min if which == "min" else max)(ends[quantity])
            elif sums.count and not np.isfinite(values[name]):
                raise ArgumentError(
                    f"{name} is undefined in {label_of(bunch.reader.species)}: a particle's "
                    f"{quantity} is not finite, or none has weight. Put a number in its place."
                )
        row = self._row(tally)
        values |= {name: row.get(name, np.nan) for name in others}
        undefined = [name for name in others if np.isnan(values[name])]
        if undefined and tally.sums.count > 1:
            reasons = " ".join(tally.moments().notes) or "The bunch has no spread there."
            raise ArgumentError(
                f"{undefined[0]} is undefined in {label_of(bunch.reader.species)}. {reasons}"
            )
        return values

    def _row(self, tally: Tally) -> dict[str, float]:
        reader = self._bunch.reader
        stored = [name for name in reader.species.attrs if name.endswith("_ref")]
        return {name: reader.reference(name) for name in stored} | tally.moments().row

    def _require_known(self, names: list[str], row: dict[str, float]) -> None:
        for name in names:
            # Which planes have a dispersion shows only once the beam's direction is known.
            if name not in row and name not in ("dispersion_z", "dispersion_pz"):
                choices = nearest(name, [*self._bunch.names(), *row])
                raise UnknownKeyError(
                    f"{label_of(self._bunch.reader.species)} has no {name!r}; {choices}."
                )

    def values(self, piece: Particles) -> np.ndarray:
        """One for each particle."""
        result = self._expression.evaluate(
            lambda name: self._moments[name] if name in self._moments else piece[name]
        )
        return np.broadcast_to(result, piece.count)


class Quantity:
    """A name, a component's path, or an expression such as "z - z_mean"."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str):
            raise ArgumentError(f"A quantity is text, such as 'x' or 'z - z_mean', not {text!r}.")
        self.text = text

    def _expression(self, bunch: Bunch) -> Expression:
        path = bunch.reader.find(self.text)
        return Expression.of_name(path) if path else Expression(self.text)

    def on(self, bunch: Bunch, axis: str | None = None) -> Formula:
        return Formula(self._expression(bunch), bunch, axis)

    def unit(self, bunch: Bunch) -> str:
        """Empty if it is unknown."""
        terms = self._expression(bunch).terms
        units = {bunch.unit(name) for name in terms if bunch.has(name)}
        units |= set(units_of(bunch, [name for name in terms if not bunch.has(name)]).values())
        return units.pop() if len(units) == 1 else ""
