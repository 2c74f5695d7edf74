"""The argument that names a series, and the options that say how to reach it."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import click

from ..parallel.progress import listing_progress
from .progress import listing_bar
from .secrets import OPTION, lacks_credentials

Command = Callable[..., None]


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


def series_argument(
    name: str, shows_listing: bool = True, takes_more: bool = False
) -> Callable[[Command], Command]:
    """The command gets a URL as a path that holds its options, and shows none of its secrets.

    If it `takes_more`, it gets the further series as `others`.
    """

    def decorate(command: Command) -> Command:
        def with_source(storage_options: dict[str, Any], **given: Any) -> None:
            given[name] = _with_options(given[name], storage_options)
            if takes_more:
                given["others"] = [_with_options(one, storage_options) for one in given["others"]]
            if shows_listing:
                listing_progress.set(listing_bar)
            command(**given)

        @functools.wraps(command)
        def in_own_context(**given: Any) -> None:
            copy_context().run(with_source, **given)

        decorated = _storage_option(in_own_context)
        if takes_more:
            decorated = click.argument("others", nargs=-1)(decorated)
        return click.argument(name)(decorated)

    return decorate


def _with_options(path: str, storage_options: dict[str, Any]) -> str:
    if not (storage_options or ":/" in path):
        return path
    from ..index.locate import absolute

    return absolute(path, storage_options)
