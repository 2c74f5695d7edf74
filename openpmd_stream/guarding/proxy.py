"""Proxies for openpmd-api's objects, so that a guard holds for one series and no other."""

import functools
import re
import weakref
from typing import Any

import wrapt

from ..arguments import checked_limit
from ..errors import ArgumentError, EncodingGuardError
from ..real_api import real_openpmd_api
from .appending import AppendWatch, earlier_output_of
from .counter import StepCounter, is_appending

openpmd_api = real_openpmd_api()

_FLUSH_METHODS = ("flush", "series_flush", "iteration_flush")


def guard(series: Any, max_steps: int | None = 100, *, overwrite: bool = False) -> Any:
    """Keep an open `openpmd_api.Series` from overwriting iterations, or writing too many steps.

    With BP5 and group-based encoding, the metadata grows with the square of the steps. Asking the
    guarded series for step ``max_steps + 1`` raises `EncodingGuardError` before any of that step
    is written. Other formats and encodings have no limit.

    Asking for an iteration that is on disk already raises `FileExistsError`, if the series is
    file-based or appends to one HDF5, JSON or TOML file. With `Access.read_write`, the iterations
    that the series has read may be changed.

    Parameters
    ----------
    series : openpmd_api.Series
        A series that is open for writing. If it has a guard already, that gets the new settings.
        Its options cannot be seen, so the format comes from the files, or with ``max_steps=0`` from
        the suffix and the environment. For "m_%T.bp", the names "m_7", "m_7.bp4" and "m_7.bp5" also
        count as iteration 7, since options can lead to those.
    max_steps : int or None, default 100
        How many steps the series may have, earlier ones included. None lifts the limit.
    overwrite : bool, default False
        Let the series write over iterations that are on disk. Their earlier values are lost.

    Returns
    -------
    openpmd_api.Series
        A proxy to use in place of `series`. It is also a context manager, which closes it.

    Raises
    ------
    ValueError
        If `series` is not an open `openpmd_api.Series`, or `max_steps` is neither a whole number
        from 0 up nor None.

    See Also
    --------
    create : Open a new series with a guard and a safe encoding.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> import openpmd_api as io
    >>> options = '{"iteration_encoding": "group_based"}'
    >>> series = ops.guard(io.Series("guarded.bp5", io.Access.create, options), max_steps=2)
    >>> try:
    ...     for step in range(5):
    ...         _ = series.write_iterations()[step].close()
    ... except ops.EncodingGuardError as error:
    ...     print("guard:", error)
    guard: ...guarded.bp5: step 3 is refused, because max_steps=2 limits BP5 ...
    >>> series.close()
    """
    if not isinstance(series, openpmd_api.Series) or not series:
        raise ArgumentError(f"guard takes an open openpmd_api.Series, not {type(series).__name__}.")
    if type(series) is not GuardedSeries:
        appending = is_appending(series)
        watch = AppendWatch(series, appending)
        with watch.noting_refusals():
            series = GuardedSeries(series, StepCounter(series, None, {}, appending), watch)
    series.set_guard(max_steps, overwrite)
    return series


def with_step_limit(
    series: Any, max_steps: int | None, options: dict[str, Any], appending: bool
) -> Any:
    """For a writer that does not know of us: `guard`'s limit, and no other change."""
    # Such a writer may end the series with `del`, while it still holds an iteration.
    unowned = weakref.proxy(series)
    counter = StepCounter(unowned, max_steps, options, appending)
    return GuardedSeries(series, counter, AppendWatch(unowned, appending=False))


@functools.cache
def let_stand_ins_be_copied() -> None:
    """Make `openpmd_api.Mesh(mesh)` and the other copy constructors ask its `_copied_as`.

    They take only C++ objects. Classes of ours under their names would break `type(x) is`.
    """
    theirs = openpmd_api.Attributable.__new__

    def __new__(kind: Any, /, *arguments: Any, **named: Any) -> Any:
        if len(arguments) == 1 and not named and hasattr(type(arguments[0]), "_copied_as"):
            # Which classes have one depends on the version. pybind11 gives only this signature.
            has_one = re.search(rf"arg0: [\w.]*\.{kind.__name__}\)", kind.__init__.__doc__ or "")
            if has_one and isinstance(arguments[0], kind):
                return arguments[0]._copied_as(kind)  # noqa: SLF001 - hidden from scripts
        return theirs(kind)

    openpmd_api.Attributable.__new__ = staticmethod(__new__)


class _Proxy(wrapt.ObjectProxy):
    """Passes all on to the wrapped object, but lets the guard see each flush first."""

    def __init__(self, wrapped: Any, counter: StepCounter, append: AppendWatch) -> None:
        super().__init__(wrapped)
        # wrapt keeps names that start with _self_ on the proxy, and sets others on `wrapped`.
        self._self_counter = counter
        self._self_append = append
        let_stand_ins_be_copied()

    def _copied_as(self, kind: type) -> "_Proxy":
        proxy = _Proxy if kind is openpmd_api.Attributable else type(self)
        return proxy(kind(self.__wrapped__), self._self_counter, self._self_append)

    def __getattr__(self, name: str) -> Any:
        # Not methods of ours: which of them exist depends on the class and on the version.
        found = super().__getattr__(name)
        if name not in _FLUSH_METHODS:
            return found

        def flush(*arguments: Any, **named: Any) -> None:
            given = [*arguments, *named.values()]
            options = given[0] if given else None
            postponed = self._self_append.postpones_flush()
            with self._self_append.noting_refusals():
                self._self_counter.before_flush(options, postponed)
            if not postponed:
                found(*arguments, **named)
                self._self_counter.after_flush()

        return flush

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Iteration(_Proxy):
    def open(self) -> "_Iteration":
        self.__wrapped__.open()
        return self

    def close(self, *arguments: Any, **named: Any) -> "_Iteration":
        self.__wrapped__.close(*arguments, **named)
        self._self_counter.after_flush()
        return self


class _Container(_Proxy):
    def _watch(self, iteration: Any) -> Any:
        if self._self_counter.applies():
            return _Iteration(iteration, self._self_counter, self._self_append)
        return iteration

    def __contains__(self, index: object) -> bool:
        return index in iter(self.__wrapped__)

    def __setitem__(self, index: int, iteration: Any) -> None:
        self[index]  # counts, and may refuse
        self.__wrapped__[index] = getattr(iteration, "__wrapped__", iteration)


class _StepEach(_Container):
    def __getitem__(self, index: int) -> Any:
        with self._self_append.request(index), self._self_counter.new_step(index):
            iteration = self.__wrapped__[index]
        return self._watch(iteration)


class _SharedStep(_Container):
    def __getitem__(self, index: int) -> Any:
        if self._self_counter.needs_a_step_each():
            steps = self._self_counter.series.write_iterations()
            return _StepEach(steps, self._self_counter, self._self_append)[index]
        with self._self_append.request(index):
            try:
                if self._self_counter.writing:
                    self._self_counter.before_shared_step()
            except EncodingGuardError:
                if index not in self:  # only now, since it goes through all numbers
                    raise
            iteration = self.__wrapped__[index]
        return self._watch(iteration)


class GuardedSeries(_Proxy):
    """Acts as the `openpmd_api.Series` that it wraps, and is a context manager."""

    def set_guard(self, max_steps: int | None, overwrite: bool) -> None:
        """Take the arguments of `guard`."""
        watch = self._self_append
        with watch.noting_refusals():
            self._self_counter.max_steps = checked_limit(max_steps)
            if overwrite:
                watch.protect(None)
            elif not watch.protects:
                watch.protect(earlier_output_of(self.__wrapped__))

    def write_iterations(self) -> Any:
        return _StepEach(self.__wrapped__.write_iterations(), self._self_counter, self._self_append)

    @property
    def snapshots(self) -> Any:
        # Not a method, since scripts tell openpmd-api 0.17 by whether a series has this name.
        unguarded = self.__wrapped__.snapshots

        def snapshots(*arguments: Any, **named: Any) -> Any:
            stepwise = self._self_counter.linear and self._self_counter.writing
            kind = _StepEach if stepwise else _SharedStep
            return kind(unguarded(*arguments, **named), self._self_counter, self._self_append)

        return snapshots

    @property
    def iterations(self) -> Any:
        return _SharedStep(self.__wrapped__.iterations, self._self_counter, self._self_append)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__) and not self._self_append.abandoned

    def close(self) -> None:
        self._self_append.abandon_if_refused()
        if self:
            self.__wrapped__.close()

    def __enter__(self) -> "GuardedSeries":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
