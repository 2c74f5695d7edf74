"""Which particles of a bunch count: `where`, and the expressions that it is made of."""

import warnings
from collections.abc import Callable, Container, Iterator, Mapping

import numpy as np

from ..core.component import label_of
from ..errors import ArgumentError, UnknownKeyError, nearest
from .accumulators import ACROSS_Z, Accumulator, MomentSums, Rows, split_statistic, units_of
from .bunch import PIECE, Bunch, Particles
from .expressions import Expression

_STATISTICS = ("mean", "sig", "min", "max")

Function = Callable[[Mapping[str, np.ndarray]], np.ndarray]
Where = str | Function | None
Filter = Expression | Function | None
# A function sees a bunch of up to this size whole, at 16 MB for each quantity that it uses.
_SEEN_WHOLE = 1 << 21
# The particles of one piece that a function is asked about again, and those kept for the end.
_ASKED_ALONE, _MOST_KEPT = 6, 4096
# Where an expression is tried for being linear: at 0, and then from far below to far above.
_PROBES = np.pi * np.concatenate([[0], -np.logspace(9, -18, 28), np.logspace(-18, 9, 28)])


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
        sums, moment_sums = Accumulator(len(quantities)), MomentSums(bunch, axis)
        others = [name for name in names if name not in simple]
        self._require_known(others, self._row(moment_sums))
        # The extremes of whole numbers, such as ids, which doubles would round.
        ends: dict[str, list[int]] = {}
        for piece in bunch.pieces():
            rows = piece.live_rows()
            if quantities:
                columns = [piece[name][rows] for name in quantities]
                sums.add(columns, piece["w"][rows])
                for name, column in zip(quantities, columns, strict=True):
                    if column.dtype.kind in "iu" and len(column):
                        ends.setdefault(name, []).extend([int(column.min()), int(column.max())])
            if others:
                moment_sums.add(piece, rows)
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
        row = self._row(moment_sums)
        values |= {name: row.get(name, np.nan) for name in others}
        undefined = [name for name in others if np.isnan(values[name])]
        if undefined and moment_sums.sums.count > 1:
            reasons = " ".join(moment_sums.moments().notes) or "The bunch has no spread there."
            raise ArgumentError(
                f"{undefined[0]} is undefined in {label_of(bunch.reader.species)}. {reasons}"
            )
        return values

    def _row(self, moment_sums: MomentSums) -> dict[str, float]:
        reader = self._bunch.reader
        stored = [name for name in reader.species.attrs if name.endswith("_ref")]
        return {name: reader.reference(name) for name in stored} | moment_sums.moments().row

    def _require_known(self, names: list[str], row: dict[str, float]) -> None:
        for name in names:
            if name not in row and name not in ACROSS_Z:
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

    def slope(self, names: Container[str]) -> float:
        """Against a quantity that has any of these names, if it is linear in that alone; or NaN."""
        if any(name not in names for name in self._expression.names if name not in self._moments):
            return np.nan
        found = self._expression.evaluate(lambda name: self._moments.get(name, _PROBES))
        values = np.broadcast_to(found, _PROBES.shape).astype(float)
        with np.errstate(all="ignore"):
            slope, at_zero = (values[-1] - values[1]) / (_PROBES[-1] - _PROBES[1]), values[0]
            is_linear = np.allclose(values - at_zero, slope * _PROBES, 1e-6, 1e-12 * abs(at_zero))
        return float(slope) if is_linear and slope else np.nan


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


def checked_filter(where: object) -> Filter:
    if isinstance(where, str):
        return Expression(where)
    if where is not None and not callable(where):
        raise ArgumentError(
            f"where is text, like 'abs(x) < 3 * sig_x', or a function, like lambda p: p['x'] > 0, "
            f"not {where!r}."
        )
    return where


class Selected:
    """The pieces of a bunch, each with the rows that count. It may be gone through again."""

    def __init__(self, bunch: Bunch, where: Filter, axis: str | None = None) -> None:
        self.bunch = bunch
        self._where = Formula(where, bunch, axis) if isinstance(where, Expression) else where
        self._whole_mask: np.ndarray | None = None

    def weight(self) -> float:
        """Of all that is selected."""
        return sum(float(piece["w"][rows].sum()) for piece, rows in self)

    def __iter__(self) -> Iterator[tuple[Particles, Rows]]:
        for piece, chosen in self._verdicts():
            mask = chosen & piece.alive()
            yield piece, slice(None) if mask is True else np.flatnonzero(mask)

    def _verdicts(self) -> Iterator[tuple[Particles, np.ndarray | bool]]:
        where, bunch = self._where, self.bunch
        if where is None:
            yield from ((piece, True) for piece in bunch.pieces())
        elif isinstance(where, Formula):
            yield from ((p, _as_mask(where.values(p), p.count)) for p in bunch.pieces())
        elif bunch.reader.count <= _SEEN_WHOLE:
            for piece in bunch.pieces():
                if self._whole_mask is None:  # kept, so that a random choice holds for each pass
                    self._whole_mask = _ask_about_whole(where, bunch, piece)
                yield piece, self._whole_mask[piece.rows]
        else:
            check = _IndependenceCheck(where, bunch)
            for piece in bunch.pieces():
                mask = _as_mask(where(piece), piece.count)
                check.see(piece, mask)
                yield piece, mask
            check.ask_about_all()


def _ask_about_whole(function: Function, bunch: Bunch, first_piece: Particles) -> np.ndarray:
    count = bunch.reader.count
    whole = first_piece if first_piece.count == count else Particles(bunch, slice(0, count))
    alive = whole.alive()
    if not isinstance(alive, np.ndarray):
        return _as_mask(function(whole), count)
    mask = np.zeros(count, bool)
    if alive.any():
        mask[alive] = _as_mask(function(_Some(whole, alive)), int(alive.sum()))
    return mask


class _Some(Mapping[str, np.ndarray]):
    def __init__(self, particles: Particles, mask: np.ndarray) -> None:
        self._particles, self._mask = particles, mask

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self._particles[name][self._mask])

    def __iter__(self) -> Iterator[str]:
        return iter(self._particles)

    def __len__(self) -> int:
        return len(self._particles)


def _as_mask(chosen: object, count: int) -> np.ndarray:
    mask = np.asarray(chosen)
    if mask.dtype != bool or mask.shape != (count,):
        raise ArgumentError(
            f"where must give one bool for each particle, not {mask.dtype} {mask.shape}. "
            "For instance: where='abs(x) < 1e-3'."
        )
    return mask


class _IndependenceCheck:
    """A function sees a large bunch in pieces, so it must judge each particle on its own.

    Whether it does is found by asking it again about a few of them: alone, and in other company.
    """

    def __init__(self, function: Function, bunch: Bunch) -> None:
        self._function, self._bunch = function, bunch
        self._is_random: bool | None = None
        self._kept: list[tuple[dict[str, np.ndarray], np.ndarray]] = []

    def see(self, piece: Particles, mask: np.ndarray) -> None:
        if self._is_random is None:
            self._is_random = not np.array_equal(self._function(piece), mask)
        if self._is_random:  # a random sample is as good piece by piece
            return
        columns = dict(piece.known)
        rows = [*_some_of(np.flatnonzero(mask)), *_some_of(np.flatnonzero(~mask))]
        for row in rows:
            self._require_same(
                {k: v[row : row + 1] for k, v in columns.items()}, mask[row : row + 1]
            )
        rows += [
            int(end) for values in columns.values() for end in (values.argmin(), values.argmax())
        ]
        self._kept.append(({name: values[rows] for name, values in columns.items()}, mask[rows]))
        if len(self._kept) > _MOST_KEPT:
            self._kept = self._kept[::2]

    def ask_about_all(self) -> None:
        if not self._kept:
            return
        samples, verdicts = zip(*self._kept, strict=True)
        names = set.intersection(*map(set, samples))
        columns = {name: np.concatenate([one[name] for one in samples]) for name in names}
        self._require_same(columns, np.concatenate(verdicts))

    def _require_same(self, columns: dict[str, np.ndarray], verdicts: np.ndarray) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                if np.array_equal(self._function(columns), verdicts):
                    return
        except (LookupError, ValueError, ArithmeticError):
            pass  # it needs more particles than it was given
        reader = self._bunch.reader
        raise ArgumentError(
            f"{label_of(reader.species)} has {reader.count} particles, and where= sees {PIECE} at "
            "a time, but its answer for one depends on the others. Write it as text, in which "
            "x_mean, sig_x, x_min and x_max are those of the whole bunch: where='t < t_mean'. Or "
            "work the limit out first, and put the number in. For a sample, go by the id: "
            "where='(id >> 24) % 10 == 0'."
        )


def _some_of(rows: np.ndarray) -> list[int]:
    return [int(row) for row in rows[:: max(1, -(-2 * len(rows) // _ASKED_ALONE))]]
