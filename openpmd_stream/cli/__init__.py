"""The openpmd-stream command. A subcommand parses, calls and prints; it imports when it runs.

There is one file for each subcommand. It may import every other package.
"""

import gc
import warnings
from typing import Any

import click

from ..errors import ProblemWarning
from ..version import __version__
from . import audit, check, convert, export, info, ls, options, plot, run, stats, verify, watch
from .ending import run_and_exit
from .output import complain


class _Commands(click.Group):
    def resolve_command(
        self, context: click.Context, words: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(context, words)
        if command is not None and not context.resilient_parsing:
            own = click.Context(command, context, name, **command.context_settings)
            options.refuse_repeats(command, own, rest)
        return name, command, rest

    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ProblemWarning)  # each command lists them itself
            warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
            return super().invoke(context)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="openpmd-stream")
def commands() -> None:
    """Read, follow, convert and analyse openPMD series in bounded memory.

    Exit status: 0 done; 1 failed, refused or interrupted; 2 wrong usage; 3 done, but part of the
    source was unreadable and is named; 4 the condition of watch --stop-if was met.
    """


for _module in ls, info, convert, verify, audit, export, watch, check, stats, plot, run:
    commands.add_command(options.with_choices_in_any_case(_module.command))


def main() -> None:
    # A pass makes many small objects and no cycles; Python's default searches for those too often.
    gc.set_threshold(50_000)
    run_and_exit(commands, "openpmd-stream")
