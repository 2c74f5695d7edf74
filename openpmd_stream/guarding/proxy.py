"""Stand-ins for openpmd-api's objects, whose classes cannot be patched."""

from typing import Any

import openpmd_api

from ..errors import ArgumentError
from .appending import AppendWatch
from .counter import StepCounter, checked_limit, is_appending
from .earlier import earlier_output_of


def guard(series: Any, max_steps: int | None = 100) -> Any:
    """Wrap an `openpmd_api.Series` that is open for writing, and use the result in its place.

    With BP5 and group-based encoding, asking for step `max_steps + 1` raises `EncodingGuardError`
    before any of it is written. `None` lifts the limit. If the series appends to one HDF5, JSON
    or TOML file, asking for an iteration that is there already raises `FileExistsError`.
    """
    if type(series) is GuardedSeries:
        series.limit_steps(max_steps)
        return series
    if not isinstance(series, openpmd_api.Series) or not series:
        raise ArgumentError(f"guard takes an open openpmd_api.Series, not {type(series).__name__}.")
    appending = is_appending(series)
    watch = AppendWatch(series, appending)
    with watch.noting_refusals():
        counter = StepCounter(series, checked_limit(max_steps), {}, appending)
        if appending:
            watch.protect(earlier_output_of(series))
    return GuardedSeries(series, counter, watch)


class _Proxy:
    _wrapped: Any
    _counter: StepCounter
    _append: AppendWatch

    def __init__(self, wrapped: Any, counter: StepCounter, append: AppendWatch) -> None:
        self.__dict__.update(_wrapped=wrapped, _counter=counter, _append=append)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self._wrapped)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._wrapped, name)
        if name not in ("flush", "series_flush", "iteration_flush"):
            return found

        def flush(*arguments: Any, **named: Any) -> None:
            options = next(iter([*arguments, *named.values()]), None)
            postponed = self._append.postpones_flush()
            with self._append.noting_refusals():
                self._counter.before_flush(options, postponed)
            if not postponed:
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
        if self._counter.applies():
            return _Iteration(iteration, self._counter, self._append)
        return iteration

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
        with self._append.request(index), self._counter.new_step(index):
            iteration = self._wrapped[index]
        return self._watch(iteration)


class _SharedStep(_Container):
    def __getitem__(self, index: int) -> Any:
        if self._counter.needs_a_step_each():
            steps = self._counter.series.write_iterations()
            return _StepEach(steps, self._counter, self._append)[index]
        with self._append.request(index):
            if self._counter.writing and self._counter.applies() and index not in self:
                self._counter.before_shared_step()
            iteration = self._wrapped[index]
        return self._watch(iteration)


class GuardedSeries(_Proxy):
    """Acts as the `openpmd_api.Series` that it wraps, and is a context manager."""

    def limit_steps(self, max_steps: int | None) -> None:
        """What `guard` does to a series that has a guard already."""
        with self._append.noting_refusals():
            self._counter.max_steps = checked_limit(max_steps)

    def write_iterations(self) -> Any:
        return _StepEach(self._wrapped.write_iterations(), self._counter, self._append)

    def snapshots(self, *arguments: Any, **named: Any) -> Any:
        stepwise = self._counter.linear and self._counter.writing
        kind = _StepEach if stepwise else _SharedStep
        return kind(self._wrapped.snapshots(*arguments, **named), self._counter, self._append)

    @property
    def iterations(self) -> Any:
        return _SharedStep(self._wrapped.iterations, self._counter, self._append)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __bool__(self) -> bool:
        return bool(self._wrapped) and not self._append.abandoned

    def close(self) -> None:
        self._append.abandon_if_refused()
        if self:
            self._wrapped.close()

    def __enter__(self) -> "GuardedSeries":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
