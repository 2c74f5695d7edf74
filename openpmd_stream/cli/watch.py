import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from ..errors import UnknownKeyError, nearest
from ..text import one_line
from . import interrupts, options
from .output import cell, complain, finish, require_delivery, say, say_json
from .source import series_argument

if TYPE_CHECKING:
    from ..core.iteration import Iteration

# Of each pair of spellings, the first that the series has.
_DEFAULTS = [("sig_x", "sigma_x"), ("sig_y", "sigma_y"), ("emittance_x",), ("emittance_y",)]


def _start(text: str | None) -> int | str | None:
    if text is not None and not (text.isdecimal() or text == "newest"):
        raise click.BadParameter("give an iteration number, or 'newest'.")
    return int(text) if text and text.isdecimal() else text


@click.command("watch")
@series_argument("path", shows_listing=False)  # it has a screen of its own
@options.columns
@options.species
@click.option("--start", metavar="N|newest", callback=options.usage_checked(_start),
              help="Start at this iteration number, or at the newest.")  # fmt: skip
@options.every
@options.timeout("Stop after so long without news.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each iteration.")
def command(
    path: str,
    columns: list[str],
    species: str | None,
    start: int | str | None,
    every: int,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Show a running series: particle count and attributes, as they are written."""
    from .watch_follower import PipedFollower

    with PipedFollower(path, timeout, start, every) as run:
        try:
            _show(path, _rows(run, columns, species), as_json)
            interrupts.check()
        except KeyboardInterrupt:
            if not interrupts.accept_ctrl_c():
                raise
        require_delivery()
        if run.abandoned:
            finish(run.damage())
            return
    if run.ended:
        complain(
            "The writer closed the series."
            if run.ended == "closed"
            else f"Nothing new for {timeout:g} s."
        )
    finish(run.problems)


def _show(path: str, rows: Iterable[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        for row in rows:
            say_json(row, indent=None)
    elif sys.stdout.isatty():
        from .watch_screen import show

        show(path, rows)
    else:
        _print_lines(rows)


def _rows(
    run: Iterable["Iteration"], columns: list[str], species: str | None
) -> Iterator[dict[str, Any]]:
    from ..core.node import label_of
    from ..standard.thinned import FULL_BEAM_NOTE, THINNED

    for position, iteration in enumerate(run):
        names = list(iteration.particles)
        if species and names and not position:
            iteration.particles[species]  # raises, with the choices
        chosen = [species] if species else names
        groups = [iteration.particles[name] for name in chosen if name in names]
        attrs = dict(iteration.attrs)
        for group in reversed(groups):
            attrs.update(group.attrs)
        if not position:
            if THINNED in attrs:
                complain(f"Note on {FULL_BEAM_NOTE}")
            columns = [name for name in columns if name not in ("iteration", "turn", "count")]
            for name in set(columns) - attrs.keys():
                raise UnknownKeyError(
                    f"{label_of(iteration)} has no {name!r}; {nearest(name, attrs)}."
                )
            known = ([name for name in spellings if name in attrs] for spellings in _DEFAULTS)
            columns = columns or [found[0] for found in known if found] or ["time"]
        count = sum(getattr(group, "count", 0) for group in groups)
        turn = {"turn": int(attrs["period"])} if isinstance(attrs.get("period"), float) else {}
        values = {name: attrs.get(name) for name in columns}
        yield {"iteration": iteration.index, **turn, "count": count, **values}


def _print_lines(rows: Iterable[dict[str, Any]]) -> None:
    for position, row in enumerate(rows):
        if not position:
            say(" ".join(f"{one_line(name):>12}" for name in row))
        say(" ".join(f"{cell(value):>12}" for value in row.values()))
