"""Our own few lines, among the output of somebody else's script."""

import sys

from ..text import one_line


def say(message: str) -> None:
    print(f"openpmd-stream: {one_line(message)}", file=sys.stderr)
