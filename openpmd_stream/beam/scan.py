"""Several runs side by side, as in a parameter scan. One that fails does not take the others."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..core.view import View, as_view, path_of
from ..errors import ArgumentError, Error, WorkerError, add_to_message
from .source import Source

Runs = Source | Sequence[Source] | Mapping[str, Source]
Result = TypeVar("Result")


class Scan:
    """Runs by their labels. In a list, a label is the part of the path that differs.

    A run on its own has the label "", and its errors are raised.
    """

    def __init__(self, runs: Runs, opener: Callable[[Any], View] = as_view) -> None:
        if isinstance(runs, Mapping):
            sources = {str(label): one for label, one in runs.items()}
        elif isinstance(runs, Sequence) and not isinstance(runs, str | bytes):
            sources = dict(zip(_labels(list(map(path_of, runs))), runs, strict=True))
        else:
            sources = {"": runs}
        if not sources:
            raise ArgumentError("The list of runs is empty. Give at least one series.")
        self.paths = {run: path_of(one) for run, one in sources.items()}
        self.left_out: dict[str, Exception] = {}
        # Those that are not left out.
        self.views: dict[str, View] = {}
        self.views = self._attempt(sources, lambda run: opener(sources[run]))
        self.paths |= {run: view.path for run, view in self.views.items()}

    def each(self, work: Callable[[str, View], Result]) -> dict[str, Result]:
        """The results by label. A run that fails is left out from now on, unless all do."""
        results = self._attempt(self.views, lambda run: work(run, self.views[run]))
        self.views = {run: self.views[run] for run in results}
        return results

    def _attempt(self, runs: Iterable[str], work: Callable[[str], Result]) -> dict[str, Result]:
        results, failures = {}, {}
        for run in runs:
            try:
                results[run] = work(run)
            except (Error, OSError) as error:
                is_strict = run in self.views and self.views[run].log.strict
                if is_strict or isinstance(error, WorkerError):
                    raise
                # Its traceback would keep what was read of the run in memory.
                failures[run] = error.with_traceback(None) if results else error
        if not results:
            first = failures.pop(next(iter(failures)))
            if len(self.paths) > 1:
                add_to_message(first, f"None of the {len(self.paths)} runs can be used.")
            raise first
        self.left_out |= failures
        return results

    def once(self, notes: Iterable[tuple[str, str]]) -> list[str]:
        """From pairs of a label and a note: each note once, with its runs unless all have it."""
        runs_by_note: dict[str, dict[str, None]] = {}
        for run, note in notes:
            runs_by_note.setdefault(note, {})[run] = None
        lines = []
        for note, runs in runs_by_note.items():
            others = [run for run in self.views if run not in runs]
            is_most = 2 * len(others) < len(runs) and runs.keys() <= self.views.keys()
            names = f"All but {', '.join(others)}" if is_most else ", ".join(runs)
            lines.append(note if is_most and not others else f"{names}: {note}")
        return lines


def _labels(paths: list[str]) -> list[str]:
    if len(paths) < 2:
        return [""] * len(paths)
    parts = [str(path).split(os.sep) for path in paths]
    before = _shared_start(parts)
    after = _shared_start([names[before:][::-1] for names in parts])
    labels = [os.sep.join(names[before : len(names) - after]) for names in parts]
    if len(set(labels)) == len(labels) and all(labels):
        return labels
    # Views of one series differ by their place in the list alone.
    return [f"{label or 'run'} ({position})" for position, label in enumerate(labels, 1)]


def _shared_start(lists: list[list[str]]) -> int:
    """How many of their first items are the same in all."""
    columns = zip(*lists, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda items: len(set(items)) == 1, columns))
