"""One pass over a view: in order, on any number of workers, and past damaged iterations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..core.component import loader_of
from ..core.groups import Iteration
from ..core.loop import in_turn, loaders
from ..core.view import View
from ..errors import DamagedError, Error
from ..parallel import Progress, Workers, ordered_map
from ..problems import Problem, ProblemLog
from ..sources.ahead import map_ahead

Part = TypeVar("Part")
State = TypeVar("State")
Result = TypeVar("Result")

_IN_THIS_PROCESS = Workers()


class Reducer(ABC, Generic[Part, State, Result]):
    """An analysis. It is sent to the workers, so what it gathers belongs in its state."""

    # False for a sum over the iterations, which a missing one would make smaller in silence.
    goes_on_past_damage = True

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def measure(self, iteration: Iteration) -> Part:
        """Read one iteration, perhaps on a worker. A DamagedError here skips the iteration."""

    @abstractmethod
    def merge(self, state: State, number: int, part: Part) -> State:
        """Called in the order of the iterations, so workers do not change the result."""

    @abstractmethod
    def finish(self, state: State) -> Result: ...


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
    with closing(map_iterations(view, _Attempt(reducer), workers, numbers)) as outcomes:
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
) -> Generator[Result, None, None]:
    """`function` of each iteration. Errors pass; problems that workers find join the view's."""
    is_inline, chosen = workers.checked().inline, view.numbers if numbers is None else numbers
    # A worker has no store to ask for attributes that turn out to be needed.
    iterations: Iterator[Iteration] = map(
        Iteration, loaders(view.index, view.log, chosen, attributes=not is_inline)
    )
    if not is_inline:
        iterations = _sendable(iterations)
    for result, problems in ordered_map(
        _WithProblems(function, view.log), iterations, workers, _feed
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


def _feed(batch: list[Iteration]) -> Iterator[Iteration]:
    return map(Iteration, in_turn(map(loader_of, batch)))


class _WithProblems:
    """Brings back what a worker found while it read."""

    def __init__(self, function: Callable[[Iteration], Any], log: ProblemLog | None) -> None:
        self._function, self._home = function, log

    def __reduce__(self) -> tuple[Any, ...]:
        return _WithProblems, (self._function, None)

    def __call__(self, iteration: Iteration) -> tuple[Any, list[Problem]]:
        result = self._function(iteration)
        log = loader_of(iteration).log
        return result, [] if log is self._home else log.problems()
