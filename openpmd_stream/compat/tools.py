"""openpmd-api's own commands. They use its C++ module directly, and so would pass our reader by."""

import io
import sys
from contextlib import redirect_stdout
from typing import Any

from . import openpmd_api

_LS_OPTIONS = ("-h", "--help", "-v", "--version")


def patch_ls(module: Any) -> None:
    theirs = module._ls_run  # noqa: SLF001 - all of the command is this C++ function

    def run(words: list[str]) -> int:
        if len(words) != 2 or words[1] in _LS_OPTIONS:
            return int(theirs(words))
        options = '{"defer_iteration_parsing": true}'
        try:
            series = openpmd_api.Series(words[1], openpmd_api.Access.read_only, options)
            text = _listing(series)
        except Exception as error:
            print("An error occurred while opening the specified openPMD series!", file=sys.stderr)
            print(error, file=sys.stderr)
            return 2
        sys.stdout.write(text)
        return 0

    vars(module)["_ls_run"] = run


def _listing(series: Any) -> str:
    """`list_series` ends with an empty line, and the command does not."""
    with redirect_stdout(io.StringIO()) as printed:
        openpmd_api.list_series(series, True)
    return printed.getvalue().removesuffix("\n")


def patch_pipe(module: Any) -> None:
    # It compares the types of source and copy, and ours tell theirs by `__class__`.
    vars(module).update(io=openpmd_api, type=lambda thing: thing.__class__)
    # It would use the table only to share out chunks by their `source_id`, which is 0 in ours.
    openpmd_api.Series.has_rank_table_read = False
