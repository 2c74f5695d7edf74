"""openpmd-stream run"""

import os
import subprocess
import sys

import click

from . import options


def _redirects(_: click.Context, __: object, pairs: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        old, _separator, new = pair.partition("=")
        if not (old and new):
            raise click.BadParameter(f"{pair!r} is not OLD=NEW.")
        if found.setdefault(old, new) != new:
            raise click.BadParameter(f"{old!r} is given two different targets.")
    return found


def _limit(_: click.Context, __: object, text: str) -> int | None:
    if text.lower() == "none":
        return None
    if not (text.isascii() and text.isdigit()):
        raise click.BadParameter(f"{text!r} is neither a whole number from 0 up nor 'none'.")
    return int(text)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as with `python -m`.")
@click.option(
    "--redirect",
    multiple=True,
    metavar="OLD=NEW",
    callback=_redirects,
    help="Read NEW where the script reads OLD.",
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
    """
    from ..compat import settings

    variables = settings.environment_for(settings.checked(redirect, timeout, max_steps))
    words = [sys.executable, "-m" if is_module else "--", script, *arguments]
    if os.name == "nt":  # there, exec would return to the shell at once
        sys.exit(subprocess.call(words, env=os.environ | variables))
    os.execve(sys.executable, words, os.environ | variables)
