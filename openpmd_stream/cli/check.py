import sys
from typing import TYPE_CHECKING, NamedTuple

import click

from ..errors import DamagedError, Error
from ..problems import Problem
from ..sizes import format_size
from . import options
from .output import FAILED, complain, finish, name_problems, say, say_json
from .source import series_argument

if TYPE_CHECKING:
    from ..guarding.inspection import Verdict

_REMEDY = "If its run goes on, check it again later. Otherwise restore it from a backup."


class _State(NamedTuple):
    damage: list[Problem]
    unfinished: list[Problem]
    is_readable: bool


@click.command("check")
@series_argument("path")
@click.option("--max-steps", type=click.IntRange(0), default=100, metavar="N",
              help="The limit for BP5 group-based output.  [default: 100]")  # fmt: skip
@click.option("--planned-steps", type=click.IntRange(0), metavar="N",
              help="How many outputs the run will write.")  # fmt: skip
@click.option("--wait", is_flag=True, help="Wait for the run's first output.")
@options.timeout("With --wait: give up after so long.")
@options.as_json
def command(
    path: str,
    max_steps: int,
    planned_steps: int | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Exit 1 if a series is BP5 group-based and is, or will be, past the step limit.

    It also exits 1 if no iteration can be read. Other damage gives exit status 3. Damage and an
    unfinished run are named on stderr.
    """
    from ..guarding.forecast import WHY
    from ..guarding.inspection import inspect

    if timeout is not None and not wait:
        raise click.UsageError("--timeout goes with --wait.")
    verdict = inspect(path, wait, timeout)
    if wait and verdict.writer_closed:
        complain(
            f"{verdict.path} is closed already. If an earlier run left it, move it away first."
        )
    damage, unfinished, is_readable = _state_of(verdict)
    known = verdict.forecast
    expected = max(known.steps, planned_steps or 0) if known else None
    exceeded = expected is not None and expected > max_steps
    if as_json:
        say_json({
            "path": verdict.path, "format": verdict.format, "encoding": verdict.encoding,
            "quadratic": known is not None, "steps": known and known.steps,
            "max_steps": max_steps, "planned_steps": planned_steps,
            "metadata_bytes": known and known.metadata_bytes,
            "forecast_bytes": known.at(expected or 0) if known else None,
            "exceeded": exceeded, "settings": verdict.settings,
            "damage": [problem._asdict() for problem in damage],
            "unfinished": [problem._asdict() for problem in unfinished],
            "readable": is_readable,
        })  # fmt: skip
    elif known is None:
        kind = verdict.format.upper() + (f", {verdict.encoding}-based" if verdict.encoding else "")
        say(f"{verdict.path} is {kind}. Its metadata does not grow quadratically.")
    else:
        say(f"{verdict.path} is BP5, group-based. {WHY}")
        say(f"So far: {known.steps} steps, {format_size(known.metadata_bytes)} of metadata.")
        for steps in [planned_steps] if planned_steps else [1000, 10_000]:
            if steps > known.steps:
                say(f"Forecast for {steps} steps: {format_size(known.at(steps))} of metadata.")
        state = "holds" if planned_steps else "holds so far"
        if exceeded:
            state = "is passed" if known.steps > max_steps else "will be passed"
        say(f"The limit of {max_steps} steps {state}.")
        say("To keep the next run's metadata small, change a setting.")
        say("\n".join(verdict.settings))
    if exceeded or not is_readable:
        name_problems(damage + unfinished)
        if not is_readable:
            raise DamagedError(f"No iteration of {verdict.path} can be read. {_REMEDY}")
        sys.exit(FAILED)
    finish(damage + unfinished)


def _state_of(verdict: "Verdict") -> _State:
    from ..core.summary import sample_iterations
    from ..core.view import open_view
    from ..guarding.inspection import find_damage

    damage = list(verdict.damage)
    if verdict.writer_closed and not damage:
        return _State([], [], is_readable=True)
    # The verdict on an open HDF5 file comes from its header alone.
    is_open_hdf5 = verdict.encoding is None
    try:
        with open_view(verdict.path, quiet=True) as view:
            is_readable = bool(sample_iterations(view))
            # Only HDF5 files are read while they are unfinished, and those can lie anywhere.
            problems = view.find_problems() if verdict.format == "hdf5" else view.known_problems()
            if is_open_hdf5:
                damage = find_damage(view.catalog)
    except Error as error:
        if not is_open_hdf5:
            raise
        # A running writer can cause any error, since it changes the file while that is read.
        return _State([], [Problem("unfinished", str(error))], is_readable=False)
    unfinished = [problem for problem in problems if problem.kind == "unfinished"]
    if verdict.encoding == "file":  # what is left out, and is no damage, is still being written
        damaged = {number for problem in damage for number in problem.iterations}
        for problem in problems:
            if problem.kind == "unreadable" and set(problem.iterations) - damaged:
                unfinished.append(problem._replace(kind="unfinished"))
    return _State(damage, unfinished, is_readable)
