"""Several runs side by side, as in a parameter scan."""

import itertools
import os
from collections.abc import Mapping, Sequence

from ..core.view import View, as_view
from ..errors import ArgumentError
from .source import Source

Runs = Source | Sequence[Source] | Mapping[str, Source]


def labelled(runs: Runs) -> dict[str, View]:
    """A run on its own has the label "". In a list, each has the part of its path that differs."""
    if isinstance(runs, Mapping):
        found = {str(label): as_view(one) for label, one in runs.items()}
    elif isinstance(runs, Sequence) and not isinstance(runs, str | bytes):
        views = [as_view(one) for one in runs]
        found = dict(zip(_labels([view.path for view in views]), views, strict=True))
    else:
        found = {"": as_view(runs)}
    if not found:
        raise ArgumentError("The list of runs is empty. Give at least one series.")
    return found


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
