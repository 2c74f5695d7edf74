"""Printing. Text from a file never reaches a terminal as markup or escape codes."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from ..errors import WriteError
from ..text import one_line, printable
from . import interrupts, streams
from .secrets import concealed

if TYPE_CHECKING:
    from ..problems import Problem

FAILED, PARTLY_UNREADABLE, ALARM = 1, 3, 4
_MOST_PROBLEMS = 20


def say(text: object = "") -> None:
    interrupts.check()
    click.echo(printable(text))


def complain(text: object) -> None:
    interrupts.check()
    click.echo(printable(concealed(str(text), sys.argv[1:])), err=True)


def say_json(value: Any, indent: int | None = 1) -> None:
    interrupts.check()
    click.echo(json.dumps(plain(value), indent=indent, allow_nan=False))


def require_delivery() -> None:
    """For a command whose output is its result."""
    failure = streams.undelivered()
    if failure is not None:
        raise WriteError(
            f"Standard output cannot be written: {failure.strerror}. What it holds is cut short. "
            "Make room, or send it elsewhere."
        )


def plain(value: Any) -> Any:
    """As JSON can hold it: NumPy's types as Python's, and null for what is not finite."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if getattr(value, "ndim", 0):
        return [plain(item) for item in value]
    if hasattr(value, "dtype"):
        value = float(value) if value.dtype.kind == "f" else value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def cell(value: Any) -> str:
    """A value in a table."""
    is_real = getattr(getattr(value, "dtype", None), "kind", "") == "f" and not value.ndim
    if is_real:
        return f"{value:.4e}"
    return "-" if value is None else one_line(value)


def name_problems(problems: Sequence["Problem"]) -> None:
    for problem in problems[:_MOST_PROBLEMS]:
        complain(f"Problem: {problem}")
    if len(problems) > _MOST_PROBLEMS:
        complain(f"... and {len(problems) - _MOST_PROBLEMS} more problems.")


def finish(problems: Iterable["Problem"]) -> None:
    """Name the problems on stderr, and exit with 3 if data was unreadable."""
    found = [problem for problem in problems if problem.kind != "repaired"]
    name_problems(found)
    if any(problem.kind == "unreadable" for problem in found):
        sys.exit(PARTLY_UNREADABLE)
