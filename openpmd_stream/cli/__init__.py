"""The openpmd-stream command. A subcommand parses, calls and prints; it imports when it runs."""

import gc
import os
import signal
import sys
import warnings
from typing import Any

import click

from .. import __version__
from ..errors import Error, ProblemWarning
from . import check, convert, info, plot, stats, verify, watch
from .output import FAILED, complain


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ProblemWarning)  # each command lists them itself
                warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
                return super().invoke(context)
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            context.exit(0)
        except (Error, OSError) as error:
            complain(f"Error: {error}")
            context.exit(FAILED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="openpmd-stream")
def commands() -> None:
    """Read, follow, convert and analyse openPMD series in bounded memory.

    Exit status: 0 done; 1 failed or refused; 2 wrong usage; 3 done, but part of the source was
    unreadable and is named.
    """


for _module in info, convert, verify, watch, check, stats, plot:
    commands.add_command(_module.command)


def main() -> None:
    # A scheduler's warning before the wall-time limit should end a job as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A pass makes many small objects and no cycles; Python's default searches for those too often.
    gc.set_threshold(50_000)
    commands(prog_name="openpmd-stream")
