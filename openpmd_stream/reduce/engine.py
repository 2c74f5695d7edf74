"""One pass over a view: in order, on any number of workers, and past damaged iterations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np

from ..core.component import loader_of
from ..core.groups import Iteration
from ..core.loop import in_turn, loaders
from ..core.view import View
from ..errors import UNREADABLE, DamagedError, Error
from ..index.base import LARGEST_BATCH
from ..index.reference import StepReference
from ..parallel import Progress, Workers, ordered_map
from ..problems import Problem, ProblemLog
from ..sources.ahead import map_ahead
from ..sources.latency import LatencyMonitor
from ..standard.content import Outline
from ..storage.layout import MatchedStep
from .columns import WAITING_BYTES, Alike

Part = TypeVar("Part")
State = TypeVar("State")
Result = TypeVar("Result")

_IN_THIS_PROCESS = Workers()
# A pass keeps up to twice this much freed memory for its next arrays.
_REUSED_BYTES = 16 << 20


class Together(Protocol):
    """Measures iterations that share an outline. It is pickled, and holds no user's function."""

    def is_small(self, outline: Outline, step: MatchedStep) -> bool:
        """Whether an iteration should wait for others."""

    def parts(self, alike: Alike) -> dict[int, Any]:
        """By number, just as `measure` would give them. That is called for any that is left out.

        An iteration with damage or a repair has to be left out, so that `measure` reports it.
        """


class Reducer(ABC, Generic[Part, State, Result]):
    """An analysis. It is sent to the workers, so what it gathers belongs in its state."""

    # False for a sum over the iterations, which a missing one would make smaller in silence.
    goes_on_past_damage = True

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def measure(self, iteration: Iteration) -> Part:
        """Read one iteration, perhaps on a worker. A DamagedError here skips the iteration."""

    def together(self) -> "Together | None":
        """How to measure many small iterations at once, if there is a way."""
        return None

    @abstractmethod
    def merge(self, state: State, number: int, part: Part) -> State:
        """Called in the order of the iterations, so workers do not change the result."""

    def finish(self, state: State) -> Result:
        """By default, the state is the result."""
        return cast(Result, state)


def run(
    view: View,
    reducer: Reducer[Part, State, Result],
    workers: Workers = _IN_THIS_PROCESS,
    progress: Progress | None = None,
    numbers: Sequence[int] | None = None,
) -> Result:
    """Take `reducer` through the view. A damaged iteration is named as unreadable and left out.

    If `numbers` are given, the view's others have been dealt with already.
    """
    state = reducer.start()
    total = len(view) if progress else None
    earlier = 0 if numbers is None else len(view.numbers) - len(numbers)
    if progress and earlier:
        progress(earlier, total)
    together = None if view.log.strict else reducer.together()
    with closing(map_iterations(view, _Attempt(reducer), workers, numbers, together)) as outcomes:
        for done, (number, part, error) in enumerate(outcomes, earlier + 1):
            if error is None:
                state = reducer.merge(state, number, part)
            elif reducer.goes_on_past_damage:
                view.log.skip(number, error)
            else:
                raise DamagedError(error)
            if progress:
                progress(done, total)
    return reducer.finish(state)


@dataclass
class _Attempt:
    reducer: Reducer[Any, Any, Any]

    def __call__(self, iteration: Iteration) -> tuple[int, Any, str | None]:
        try:
            return iteration.index, self.reducer.measure(iteration), None
        except DamagedError as error:
            return iteration.index, None, str(error)


def map_iterations(
    view: View,
    function: Callable[[Iteration], Result],
    workers: Workers,
    numbers: Sequence[int] | None = None,
    together: Together | None = None,
) -> Generator[Result, None, None]:
    """`function` of each iteration. Errors pass; problems that workers find join the view's."""
    is_inline, chosen = workers.checked().inline, view.numbers if numbers is None else numbers
    # A worker has no store to ask for attributes that turn out to be needed.
    attributes = not is_inline or together is not None
    iterations = map(Iteration, loaders(view.index, view.log, chosen, attributes))
    items: Iterator[Any] = _measured(together, iterations) if is_inline else _sendable(iterations)
    for result, problems in ordered_map(
        _WithProblems(function, view.log), items, workers, partial(_feed, together)
    ):
        view.log.merge(problems)
        yield result


def _sendable(iterations: Iterator[Iteration]) -> Iterator[Iteration]:
    """Pickling an iteration takes a look at its steps, so that is done beforehand, many at once."""

    def look(iteration: Iteration) -> Iteration:
        with suppress(Error):  # pickling will meet it again
            loader_of(iteration).prepare_to_send()
        return iteration

    return map_ahead(look, iterations)


# An iteration, or else the outcome of one that was measured together with others.
_Item = Iteration | tuple[int, Any, None]


def _feed(together: Together | None, batch: list[Iteration]) -> Iterator[_Item]:
    return _measured(together, map(Iteration, in_turn(map(loader_of, batch))))


def _measured(together: Together | None, iterations: Iterator[Iteration]) -> Iterator[_Item]:
    """In order. On slow storage none waits, since the loop then reads ahead for them."""
    # glibc hands freed arrays back to the system, and faulting them in again costs more than
    # reading them. It stops that for sizes up to that of the largest one that it has seen freed.
    np.empty(_REUSED_BYTES, np.uint8)
    if together is None:
        yield from iterations
        return
    waiting: list[tuple[Iteration, Outline, StepReference]] = []
    size, latency_monitor = 0, LatencyMonitor()
    for iteration in iterations:
        loader, shared = loader_of(iteration), None
        reference = loader.reference
        if type(reference) is StepReference and not latency_monitor.is_slow():
            with suppress(*UNREADABLE):
                shared = reference.shared_outline()
        if shared and together.is_small(shared[0], shared[1][-1]):
            loader.keep_metadata()
            waiting.append((iteration, shared[0], reference))  # type: ignore[arg-type]
            size += len(shared[1][-1].data)
            if size < WAITING_BYTES and len(waiting) < LARGEST_BATCH:
                continue
            yield from _outcomes(together, waiting)
        else:
            yield from _outcomes(together, waiting)
            yield iteration
        waiting, size = [], 0
    yield from _outcomes(together, waiting)


def _outcomes(
    together: Together, waiting: list[tuple[Iteration, Outline, StepReference]]
) -> Iterable[_Item]:
    groups: dict[Outline, list[StepReference]] = {}
    for _, outline, reference in waiting:
        groups.setdefault(outline, []).append(reference)
    parts: dict[int, Any] = {}
    for outline, references in groups.items():
        with suppress(Error):  # the iteration concerned meets it again, at its turn
            alike = Alike(outline, references)
            parts |= together.parts(alike) if alike.needs_no_repair else {}
    waiting.reverse()
    while waiting:  # so that none is kept once it has been read
        iteration = waiting.pop()[0]
        number = iteration.index
        yield (number, parts[number], None) if number in parts else iteration


class _WithProblems:
    """Brings back what a worker found while it read."""

    def __init__(self, function: Callable[[Iteration], Any], log: ProblemLog | None) -> None:
        self._function, self._home = function, log

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithProblems, (self._function, None)

    def __call__(self, iteration: _Item) -> tuple[Any, list[Problem]]:
        if isinstance(iteration, tuple):
            return iteration, []
        result = self._function(iteration)
        log = loader_of(iteration).log
        return result, [] if log is self._home else log.problems()
