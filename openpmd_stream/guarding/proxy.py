"""Stand-ins for openpmd-api's objects, whose classes cannot be patched."""

from typing import Any

import openpmd_api

from ..errors import ArgumentError
from .counter import StepCounter, checked_limit


def guard(series: Any, max_steps: int | None = 100) -> Any:
    """Wrap an `openpmd_api.Series` that is open for writing, and use the result in its place.

    With BP5 and group-based encoding, asking for step `max_steps + 1` raises `EncodingGuardError`
    before any of it is written. `None` lifts the limit. Nothing else is ever refused.
    """
    limit = checked_limit(max_steps)
    if type(series) is GuardedSeries:
        series._counter.max_steps = limit
        return series
    if not isinstance(series, openpmd_api.Series) or not series:
        raise ArgumentError(f"guard takes an open openpmd_api.Series, not {type(series).__name__}.")
    return GuardedSeries(series, StepCounter(series, limit, {}, None))


class _Proxy:
    _wrapped: Any
    _counter: StepCounter

    def __init__(self, wrapped: Any, counter: StepCounter) -> None:
        self.__dict__.update(_wrapped=wrapped, _counter=counter)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self._wrapped)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._wrapped, name)
        if name not in ("flush", "series_flush", "iteration_flush"):
            return found

        def flush(*arguments: Any, **named: Any) -> None:
            self._counter.before_flush(next(iter([*arguments, *named.values()]), None))
            found(*arguments, **named)
            self._counter.after_flush()

        return flush

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._wrapped, name, value)

    def __dir__(self) -> list[str]:
        return dir(self._wrapped)

    def __repr__(self) -> str:
        return repr(self._wrapped)

    def __bool__(self) -> bool:
        return bool(self._wrapped)


class _Iteration(_Proxy):
    def open(self) -> "_Iteration":
        self._wrapped.open()
        return self

    def close(self, *arguments: Any, **named: Any) -> "_Iteration":
        self._wrapped.close(*arguments, **named)
        self._counter.after_flush()
        return self


class _Container(_Proxy):
    def _watch(self, iteration: Any) -> Any:
        return _Iteration(iteration, self._counter) if self._counter.applies() else iteration

    def __len__(self) -> int:
        return len(self._wrapped)

    def __iter__(self) -> Any:
        return iter(self._wrapped)

    def __contains__(self, index: object) -> bool:
        return index in iter(self._wrapped)

    def __delitem__(self, index: int) -> None:
        del self._wrapped[index]

    def __setitem__(self, index: int, iteration: Any) -> None:
        self[index]  # type: ignore[index]  # counts, and may refuse
        self._wrapped[index] = getattr(iteration, "_wrapped", iteration)


class _StepEach(_Container):
    def __getitem__(self, index: int) -> Any:
        with self._counter.new_step(index):
            iteration = self._wrapped[index]
        return self._watch(iteration)


class _SharedStep(_Container):
    def __getitem__(self, index: int) -> Any:
        if self._counter.needs_a_step_each():
            return _StepEach(self._counter.series.write_iterations(), self._counter)[index]
        if self._counter.writing and self._counter.applies() and index not in self:
            self._counter.before_shared_step()
        return self._watch(self._wrapped[index])


class GuardedSeries(_Proxy):
    """Acts as the `openpmd_api.Series` that it wraps, and is a context manager."""

    def write_iterations(self) -> Any:
        return _StepEach(self._wrapped.write_iterations(), self._counter)

    def snapshots(self, *arguments: Any, **named: Any) -> Any:
        stepwise = self._counter.linear and self._counter.writing
        kind = _StepEach if stepwise else _SharedStep
        return kind(self._wrapped.snapshots(*arguments, **named), self._counter)

    @property
    def iterations(self) -> Any:
        return _SharedStep(self._wrapped.iterations, self._counter)

    def __len__(self) -> int:
        return len(self._wrapped)

    def close(self) -> None:
        if self._wrapped:
            self._wrapped.close()

    def __enter__(self) -> "GuardedSeries":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
