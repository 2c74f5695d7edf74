import os
import re

import click

from ..errors import ArgumentError
from . import options

_USER_OF_URL = re.compile(r"://[^/]*@")
_SERIES_SUFFIX = re.compile(r"\.(h5|hdf5|bp[45]?|json|toml|sst|pmd|%E)/*$")


def _redirects(pairs: tuple[str, ...]) -> dict[str, str]:
    from ..compat import settings

    return settings.checked_redirects(map(_old_and_new, pairs))


def _old_and_new(pair: str) -> tuple[str, str]:
    """A path may have "=" in it too, as the folders of a scan and the queries of URLs do."""
    masked = _USER_OF_URL.sub(lambda match: "_" * len(match[0]), pair)
    splits = [(pair[:at], pair[at + 1 :]) for at in range(1, len(pair) - 1) if masked[at] == "="]
    if not splits:
        raise ArgumentError(f"{_shown(pair)!r} is not OLD=NEW.")
    for fits in (
        lambda old, _: _SERIES_SUFFIX.search(old),
        lambda _, new: _may_exist(new),
        lambda old, _: _may_exist(old),
    ):
        if len(splits) > 1:
            splits = [split for split in splits if fits(*split)] or splits
    if len(splits) > 1:
        raise ArgumentError(
            f"it is not clear which '=' ends OLD in {_shown(pair)!r}. Check both paths, or give "
            "NEW through a link that exists and has no '=' in its path."
        )
    return splits[0]


def _may_exist(path: str) -> bool:
    from ..index.pattern import Pattern
    from ..sources.paths import exists
    from ..sources.remote.addresses import is_url

    if is_url(path):
        return True
    full = os.path.abspath(os.path.expanduser(path))
    pattern = Pattern.parse(full)
    return exists(full) or (pattern is not None and bool(pattern.existing()))


def _shown(text: str) -> str:
    from ..sources.remote.addresses import without_secrets

    return without_secrets(text)


def _limit(_: click.Context, __: object, text: str) -> int | None:
    if text.lower() == "none":
        return None
    if not (text.isascii() and text.isdigit()):
        raise click.BadParameter(
            f"{_shown(text)!r} is neither a whole number from 0 up nor 'none'."
        )
    return int(text)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as with `python -m`.")
@click.option(
    "--redirect",
    multiple=True,
    metavar="OLD=NEW",
    callback=options.usage_checked(_redirects),
    help="Read NEW where the script reads OLD. If the paths contain =, OLD ends at the one that "
    "follows the suffix of a series, or else it goes by which paths exist.",
)
@options.timeout("End a linear loop when nothing new has come for so long.")
@click.option(
    "--max-steps",
    default="100",
    metavar="N|none",
    callback=_limit,
    help="Steps that a writer may put into group-based BP5.  [default: 100]",
)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
def command(
    script: str,
    arguments: tuple[str, ...],
    is_module: bool,
    redirect: dict[str, str],
    timeout: float | None,
    max_steps: int | None,
) -> None:
    """Run an openpmd-api or openPMD-viewer script on our reader, unchanged.

    Our options come before SCRIPT, and all that follows it is the script's. So is the exit status.
    SCRIPT may also be a command on the PATH, such as openpmd-ls, unless a file here has its name.
    """
    from ..compat import launch, settings

    checked = settings.checked(redirect, timeout, max_steps)
    if is_module:
        launch.start_python(["-m", script, *arguments], checked)
    launch.start(script, list(arguments), checked)
