"""The runs of `stats` and `plot`: opening them, and saying what became of each."""

import functools
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from ..beam.scan import Scan
from ..core.view import View, open_view
from ..errors import DestinationError
from ..exporting.destination import checked_path, refuse_if_source
from ..sources.overlap import lies_in
from ..text import one_line
from .options import selected
from .output import PARTLY_UNREADABLE, complain, finish


@contextmanager
def open_runs(paths: Sequence[str], output: str | None, **selection: Any) -> Iterator[Scan]:
    """Each with the same selection. At the end, this names their problems and sets the exit status.

    `output` is refused if it would be part of any run, even of one that is left out.
    """
    lacking: dict[str, str] = {}

    def select(run: str, view: View) -> View:
        if_absent = functools.partial(lacking.__setitem__, run) if len(paths) > 1 else None
        return selected(view, if_absent=if_absent, **selection)

    with ExitStack() as stack:
        scan = Scan(paths, lambda path: stack.enter_context(open_view(path, quiet=True)))
        if output is not None:
            _refuse_if_in_any(checked_path(output), scan)
        try:
            with _warning_once(scan):
                scan.views = scan.each(select)
                yield scan
        finally:
            for run, error in scan.left_out.items():
                complain(one_line(f"Left out {run}: {error}"))
        for run, message in lacking.items():
            complain(one_line(f"Incomplete {run}: {message}"))
        finish(
            problem._replace(message=f"{run}: {problem.message}") if run else problem
            for run, view in scan.views.items()
            for problem in view.known_problems()
        )
        if scan.left_out or lacking:
            sys.exit(PARTLY_UNREADABLE)


def _refuse_if_in_any(path: str, scan: Scan) -> None:
    for view in scan.views.values():
        refuse_if_source(path, view)
    for run in scan.left_out:
        if lies_in([path], {scan.paths[run]}):
            raise DestinationError(
                f"{path} is or lies inside {scan.paths[run]}, which is given as a source and is "
                "never written to. Choose another folder or name."
            )


@contextmanager
def _warning_once(scan: Scan) -> Iterator[None]:
    """Warnings that differ only in the run's path are held back, and printed as one."""
    if len(scan.paths) == 1:
        yield
        return
    longest_first = sorted(scan.paths.items(), key=lambda item: -len(item[1]))
    held: list[tuple[str, str]] = []

    def hold(message: Warning | str, *_: Any, **__: Any) -> None:
        text = str(message)
        for run, path in longest_first:
            if (shown := one_line(path)) in text:
                held.append((run, text.removeprefix(f"{shown}: ").replace(shown, "the run")))
                return
        complain(f"Warning: {text}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = hold
            yield
    finally:
        for line in scan.once(held):
            complain(one_line(f"Warning: {line}"))
