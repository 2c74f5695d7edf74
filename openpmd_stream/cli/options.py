"""The arguments and options that several commands share."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import click

from ..errors import ArgumentError, DestinationError, MissingPackageError, WorkerError
from ..parallel.workers import listing_progress
from ..sizes import parse_size
from .output import OPTION, lacks_credentials, listing_bar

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
monitor = click.option(
    "--monitor", type=click.IntRange(0), metavar="K", help="Take this monitor, from 0."
)
recompute = click.option(
    "--recompute", is_flag=True, help="Use the particles, not stored summaries."
)
emittance_fraction = click.option(
    "--fraction", type=click.FloatRange(0.01, 1), metavar="F",
    help="Add the emittances of this share of the beam, such as 0.99.",
)  # fmt: skip
until_timeout = click.option(
    "--until-timeout", is_flag=True, help="Go on when the writer closes a BP series."
)

Callback = Callable[..., None]


def timeout(description: str) -> Callable[[Command], Command]:
    return click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help=description)


def convention(description: str = "What the coordinates mean.") -> Callable[[Command], Command]:
    text = f"{description}  [default: by the producer]"
    return click.option("--convention", type=click.Choice(["impactx", "standard"]), help=text)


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


def refuse_repeats(command: click.Command, context: click.Context, words: list[str]) -> None:
    """An option adds up if it is declared `multiple`. Of any other, click would keep the last."""
    *_, given = command.make_parser(context).parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, click.Option) and not option.multiple:
            if option.is_flag and not option.secondary_opts:
                continue  # it says the same again
            name = " or ".join([*option.opts, *option.secondary_opts])
            raise click.UsageError(f"{name} is given {count} times. Give it once.", context)


def with_choices_in_any_case(command: click.Command) -> click.Command:
    for parameter in command.params:
        if isinstance(parameter.type, click.Choice):
            parameter.type.case_sensitive = False
    return command


def split_names(text: str) -> list[str]:
    """At the commas outside brackets, since an expression such as hypot(x, y) has its own."""
    names, depth = [""], 0
    for letter in text:
        depth += (letter in "([{") - (letter in ")]}")
        if letter == "," and depth == 0:
            names.append("")
        else:
            names[-1] += letter
    names = [name.strip() for name in names if name.strip()]
    if not names:
        raise click.BadParameter(f"{text!r} names nothing.")
    return names


def split_ends(text: str) -> tuple[float | None, ...]:
    """The numbers between the colons, and None for an open end. It may raise ValueError."""
    ends = text.replace("\N{MINUS SIGN}", "-").split(":")
    return tuple(float(end) if end.strip() else None for end in ends)


def columns(description: str = "The attributes to show.") -> Callable[[Command], Command]:
    def all_names(_: click.Context, __: Any, lists: tuple[str, ...]) -> list[str]:
        return [name for text in lists for name in split_names(text)]

    return click.option(
        "--columns", multiple=True, metavar="A,B", callback=all_names, help=description
    )


def _all_filters(_: click.Context, __: Any, texts: tuple[str, ...]) -> str | None:
    if len(texts) < 2:
        return texts[0] if texts else None
    from ..beam.expressions import Expression

    # Each is parsed on its own, so that a stray bracket cannot reach into the next.
    return " and ".join(f"({Expression(text).text})" for text in texts)


def where(description: str) -> Callable[[Command], Command]:
    return click.option(
        "--where",
        multiple=True,
        metavar="TEXT",
        callback=_all_filters,
        help=f"{description} If it is repeated, all must hold.",
    )


def _parse_turns(text: str) -> list[int] | slice:
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.search(r"[0-9]{100}", text):  # `int` may refuse it
        raise ArgumentError("a turn cannot have 100 digits. For an open end, write 100: or :200.")
    if re.fullmatch(r" *(-?[0-9]+)? *: *(-?[0-9]+)? *(: *0*[1-9][0-9]* *)?", text):
        return slice(*(int(part) if part.strip() else None for part in text.split(":")))
    if re.search(r"(^|,) *-?[1-9][0-9]{0,2},0[0-9]{2}(,|$)", text):
        raise ArgumentError(f"a comma separates turns. Write {text!r} without thousands marks.")
    if re.fullmatch(r" *-?[0-9]+ *(, *-?[0-9]+ *)*", text):
        return [int(part) for part in text.split(",")]
    raise ArgumentError(f"write 100, or 0,10,-1, or 100:200 or 100:200:10, not {text!r}.")


def _all_turns(texts: tuple[str, ...]) -> list[list[int] | slice] | None:
    return [_parse_turns(text) for text in texts] or None


# The parameters that `selection` adds, which `open_selection` takes.
SELECTION = ("monitor", "circumference", "start", "stop", "turns", "every")


def selection(command: Command) -> Command:
    number = click.IntRange(0)
    for option in (
        monitor,
        click.option("--circumference", type=click.FloatRange(0, min_open=True), metavar="M",
                     help="The ring's length, to tell turns and monitors apart."),
        click.option("--start", type=number, metavar="N", help="Start at this iteration number."),
        click.option("--stop", type=number, metavar="N", help="Stop before this iteration number."),
        click.option("--turns", multiple=True, metavar="A,B|A:B:STEP",
                     callback=usage_checked(_all_turns),
                     help="Take these turns, from 0; -1 is the last, and a range stops before B. "
                          "It may be repeated."),
        every,
    )[::-1]:  # fmt: skip
        command = option(command)
    return command


def analysis(command: Command) -> Command:
    return which_beam(workers(command))


def which_beam(command: Command) -> Command:
    for option in (
        click.option("--axis", type=click.Choice(["x", "y", "z"]),
                     help="The beam's direction.  [default: that of its momentum]"),
        where("Count only these particles, such as 'abs(x) < 3 * sig_x'."),
        convention(),
        recompute,
        species,
    ):  # fmt: skip
        command = option(command)
    return command


def iteration(description: str) -> Callable[[Command], Command]:
    return click.option("--iteration", type=int, metavar="N", help=description)


def open_selection(path: str, *choices: Any, **selection: Any) -> "View":
    from ..core.view import open_view

    return selected(open_view(path, quiet=True), *choices, **selection)


def selected(
    view: "View",
    monitor: int | None,
    circumference: float | None,
    turns: Sequence[list[int] | slice] | None,
    iteration: int | None = None,
    if_absent: Callable[[str], object] | None = None,
    **selection: Any,
) -> "View":
    """The monitor and the turns are chosen first, so that --every counts what is left."""
    from ..ring.selecting import select_iteration, select_monitor, select_turns

    view = replace(view, circumference=circumference)
    if monitor is not None:
        view = select_monitor(view, monitor)
    if turns is not None:
        view = select_turns(view, *turns, if_absent=if_absent)
    view = view.select(**selection)
    return view if iteration is None else select_iteration(view, iteration)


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


def _parse_options(_: click.Context, __: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs:
        key, has_value, text = pair.partition("=")
        if not (key and has_value):
            raise click.BadParameter("write it as KEY=VALUE.")  # without the text: it may be secret
        if lacks_credentials(pair):
            raise click.BadParameter(f"{key} ends at a blank. Put all of KEY=VALUE in quotes.")
        *outer, name = key.split(".")
        level = options
        for part in outer:
            level = level.setdefault(part, {})
            if not isinstance(level, dict):
                raise click.BadParameter(f"{part} is given both a value and keys of its own.")
        if name in level:
            raise click.BadParameter(f"{name} is given twice.")
        level[name] = text
        # A header is text, even if it looks like a number.
        if "headers" not in outer:
            with suppress(ValueError):
                level[name] = json.loads(text)
    return options


_storage_option = click.option(
    OPTION,
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_options,
    help="For a URL: an option of fsspec's, such as timeout=60.",
)


_join = click.option("--join", is_flag=True, help="The paths are the parts of one restarted run.")


def series_argument(
    name: str,
    shows_listing: bool = True,
    takes_more: bool = False,
    dest: Literal["read", "written"] | None = None,
) -> Callable[[Callback], Callback]:
    """The command gets a URL as a path that holds its options, and shows none of its secrets.

    If it `takes_more`, it gets the further series as `others`. With `dest`, the argument DEST
    follows. The files that a shell has put in place of a glob count as their series.
    """

    def decorate(command: Callback) -> Callback:
        def with_source(storage_options: dict[str, Any], join: bool, **given: Any) -> None:
            words = [given[name], *([given["dest"]] if dest else []), *given.pop("others")]
            if dest == "written":
                given["dest"] = words.pop()
            paths = _as_series(words)
            if dest == "written":
                _refuse_last_of_glob(words[-1], given["dest"])
            if dest == "read":
                if len(paths) == 1:
                    raise click.UsageError("Missing argument 'DEST'.")
                given["dest"] = paths.pop()
            if join:
                paths, storage_options = [_joined(paths, storage_options)], {}
                # Resuming has its own check, which also knows a copy that has been moved.
                if dest == "written" and not (given.get("resume") or given.get("shard")):
                    _refuse_last_part(paths[0], given["dest"])
            if len(paths) > 1 and not takes_more:
                extra = " ".join(paths[1:4]) + " ..." * (len(paths) > 4)
                raise click.UsageError(
                    f"Got unexpected extra argument{'s' * (len(paths) > 2)} ({extra}). "
                    f"{name.upper()} is one series. For the parts of a restarted run, add --join."
                )
            given[name], *others = (_with_options(one, storage_options) for one in paths)
            if takes_more:
                given["others"] = others
            if shows_listing:
                listing_progress.set(listing_bar)
            command(**given)

        @functools.wraps(command)
        def in_own_context(**given: Any) -> None:
            copy_context().run(with_source, **given)

        decorated = _join(_storage_option(in_own_context))
        shown_as = None if takes_more else ""
        decorated = click.argument("others", nargs=-1, metavar=shown_as)(decorated)
        if dest:
            decorated = click.argument("dest")(decorated)
        return click.argument(name)(decorated)

    return decorate


def _refuse_last_of_glob(source: str, dest: str) -> None:
    """If DEST is forgotten after a glob, the shell's last match stands in its place."""
    from ..index.locate import may_be_of_the_run

    if may_be_of_the_run(dest, source):
        raise DestinationError(
            f"{dest} lies beside {source}, and looks like output of the same run, which is never "
            "written to. If a glob has put it there, add a destination. Otherwise choose another "
            "name or folder."
        )


def _refuse_last_part(source: str, dest: str) -> None:
    from ..index.base import paths_in
    from ..index.locate import may_be_a_part

    if may_be_a_part(dest, paths_in(source)):
        raise DestinationError(
            f"{dest} looks like a further part of the run, which is never written to. If a glob "
            "has put it there, add a destination. Otherwise choose another name or folder."
        )


def _as_series(words: list[str]) -> list[str]:
    if len(words) == 1:
        return words
    from ..index.locate import files_as_series

    return files_as_series(words)


def _joined(paths: list[str], storage_options: dict[str, Any]) -> str:
    from ..index.locate import absolute_parts

    return absolute_parts(paths, storage_options)


def _with_options(path: str, storage_options: dict[str, Any]) -> str:
    if not (storage_options or ":/" in path):
        return path
    from ..index.locate import absolute

    return absolute(path, storage_options)
