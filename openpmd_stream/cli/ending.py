"""How the process ends: its exit status, and the last line on stderr."""

import atexit
import gc
import io
import signal
import sys
from typing import NamedTuple, NoReturn

import click

from ..errors import Error
from . import terminal
from .output import FAILED, complain


class Ending(NamedTuple):
    status: int
    last_line: str | None = None


def run_and_exit(commands: click.Group, name: str) -> NoReturn:
    terminal.protect()
    ending = _run_until_interrupted(commands, name)
    if terminal.received() is not None:
        terminal.discard_stdout()
    if ending.last_line is not None:
        gc.collect()  # what the failure left behind may have something to say as it is destroyed
        complain(ending.last_line)
    if ending.status != 0:
        atexit.register(terminal.silence_stderr)  # libraries also talk as they are unloaded
    # If shutting down hangs, a signal must still end the process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(ending.status)


def _run_until_interrupted(commands: click.Group, name: str) -> Ending:
    try:
        try:
            terminal.listen()
            ending = _run(commands, name)
        finally:
            terminal.stop_raising()
    except (KeyboardInterrupt, click.Abort) as error:
        terminal.stop_raising()  # the interrupt may have struck in the call above
        notes = getattr(error.__cause__ or error, "__notes__", ())
        return Ending(FAILED, " ".join([terminal.message(), *notes]))
    except Exception:
        if terminal.received() is None:
            raise
    # After a signal, any other result or error may only be its consequence.
    if terminal.received() is not None:
        return Ending(FAILED, terminal.message())
    return ending


def _run(commands: click.Group, name: str) -> Ending:
    try:
        status = commands.main(prog_name=name, standalone_mode=False)
        return Ending(status or 0)
    except SystemExit as request:
        return Ending(int(request.code or 0))
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        return Ending(error.exit_code, usage.getvalue().rstrip("\n"))
    except (Error, OSError) as error:
        return Ending(FAILED, f"Error: {error}")
