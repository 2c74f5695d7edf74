"""Options that several commands share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ..errors import ArgumentError, MissingPackageError, WorkerError
from ..sizes import parse_size

if TYPE_CHECKING:
    from ..core.view import View

Command = TypeVar("Command", bound=Callable[..., Any])

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
every = click.option(
    "--every", type=click.IntRange(1), default=1, metavar="N", help="Take every Nth output."
)
workers = click.option(
    "--workers", type=click.IntRange(1), default=1, metavar="N", help="Processes to use."
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS|FILE", help="Work on the Dask cluster with this scheduler."
)
species = click.option("--species", metavar="NAME", help="The species, if there are several.")


def timeout(description: str) -> Callable[[Command], Command]:
    return click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help=description)


def usage_checked(parse: Callable[[Any], Any]) -> Callable[[click.Context, Any, Any], Any]:
    """A callback that reports what `parse` rejects as wrong usage."""

    def callback(_: click.Context, __: Any, value: Any) -> Any:
        try:
            return parse(value)
        except ArgumentError as error:
            raise click.BadParameter(str(error)) from error

    return callback


memory = click.option(
    "--memory",
    default="256 MB",
    metavar="SIZE",
    callback=usage_checked(parse_size),
    help="Buffers for each worker.  [default: 256 MB]",
)
columns = click.option(
    "--columns",
    multiple=True,
    metavar="A,B",
    callback=lambda _, __, lists: [
        n.strip() for text in lists for n in text.split(",") if n.strip()
    ],
    help="The attributes to show.",
)


def selection(command: Command) -> Command:
    number = click.IntRange(0)
    for option in (
        click.option("--monitor", type=number, metavar="K", help="Take this monitor, from 0."),
        click.option("--circumference", type=click.FloatRange(0, min_open=True), metavar="M",
                     help="The ring's length, to tell turns and monitors apart."),
        click.option("--start", type=number, metavar="N", help="Start at this iteration number."),
        click.option("--stop", type=number, metavar="N", help="Stop before this iteration number."),
        every,
    )[::-1]:  # fmt: skip
        command = option(command)
    return command


def analysis(command: Command) -> Command:
    for option in (
        workers,
        click.option("--convention", type=click.Choice(["impactx", "standard"]),
                     help="What the coordinates mean.  [default: by the producer]"),
        click.option("--recompute", is_flag=True, help="Use the particles, not stored summaries."),
        species,
    ):  # fmt: skip
        command = option(command)
    return command


def open_selection(
    path: str, monitor: int | None, circumference: float | None, **selection: Any
) -> "View":
    """The monitor is chosen first, so that --every counts its turns."""
    from ..core.view import as_view, open_view

    view = replace(open_view(path, quiet=True), circumference=circumference)
    if monitor is not None:
        from ..beam import monitors

        found = monitors(view)
        if monitor >= len(found):
            raise ArgumentError(
                f"{view.path} has no monitor {monitor}. Choose from 0 to {len(found) - 1}."
            )
        view = as_view(found[monitor])
    return view.select(**selection)


def refuse_output_in_source(output: str | None, view: "View") -> None:
    from ..storage.base import within

    real = os.path.realpath(output) if output else ""
    if real and any(within(real, os.path.realpath(path)) for path in view.catalog.files()):
        raise ArgumentError(f"{output} is, or lies inside, the source. Choose another file.")


@contextmanager
def dask_client(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingPackageError(
            "--scheduler needs Dask. Install it with `pip install 'dask[distributed]'`."
        ) from error
    from ..sources.paths import is_regular

    is_file = is_regular(address)
    if not is_file and ":" not in address:  # Dask would wait for such a file for ever
        raise ArgumentError(f"{address} is neither a scheduler file nor an address with a port.")
    try:
        place = {"scheduler_file" if is_file else "address": address}
        client = Client(timeout=15, set_as_default=False, **place)
    except (OSError, ValueError, KeyError) as error:
        raise WorkerError(
            f"No Dask scheduler answers at {address}: {error}. Check that it is running."
        ) from error
    with client:
        yield client
