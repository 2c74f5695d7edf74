import sys

import click

from ..errors import DamagedError
from ..sizes import format_size
from . import options
from .options import series_argument
from .output import FAILED, complain, finish, name_problems, say, say_json

_REMEDY = "If its run goes on, check it again later. Otherwise restore it from a backup."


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

    It also exits 1 if no iteration can be read. Other damage gives exit status 3. What a running
    or killed writer has not finished is no damage. Both are named on stderr. With --join it checks
    the last part, which is the one that may still grow, and names the damage of all.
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
    damage, unfinished, is_readable = verdict.damage, verdict.unfinished, verdict.is_readable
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
        say(f"{verdict.path} is {kind}.")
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
        if exceeded or not planned_steps:
            say("To keep the next run's metadata small, change a setting.")
            say("\n".join(verdict.settings))
    if exceeded or not is_readable:
        name_problems([*damage, *unfinished])
        if not is_readable:
            raise DamagedError(f"No iteration of {verdict.path} can be read. {_REMEDY}")
        sys.exit(FAILED)
    finish([*damage, *unfinished])
