"""Printing and progress. Text from a file never reaches a terminal as markup or escape codes.

A series' path has none once it is parsed. But click, and an option that takes a plain file name,
repeat what was typed.
"""

import itertools
import json
import math
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from ..errors import AccessError, WriteError
from ..text import one_line, printable
from . import terminal

if TYPE_CHECKING:
    from ..parallel import Progress
    from ..problems import Problem

OPTION = "--storage-option"
_MASK = "***"

FAILED, PARTLY_UNREADABLE, ALARM = 1, 3, 4
_MOST_PROBLEMS = 20

SECONDS_BEFORE_LISTING_SHOWS = 1.0
_SECONDS_BETWEEN_LOG_LINES, _SECONDS_BETWEEN_DRAWINGS = 30, 0.1


def concealed(text: str, words: Sequence[str]) -> str:
    """The text without the secrets among the `words` of the command line."""
    if not any(word.startswith(OPTION) or ":/" in word for word in words):
        return text
    from ..sources.remote.addresses import secrets_in

    in_urls = {secret for word in words for secret in secrets_in(word)}
    for secret in sorted(in_urls, key=len, reverse=True):
        text = re.sub(_spellings(secret), "", text)
    for word in sorted(set(_secret_words(words)), key=len, reverse=True):
        text = re.sub(rf"(?<![\w-]){_spellings(word)}(?![\w-])", _MASK, text)
    return text


def _spellings(text: str) -> str:
    """A pattern for it as typed, as `repr` shows it, and as part of a normalised path."""
    forms = {text, repr(text)[1:-1], repr(text + '"')[1:-2], re.sub("/+", "/", text).rstrip("/")}
    return f"(?:{'|'.join(map(re.escape, sorted(filter(None, forms), key=len, reverse=True)))})"


def _secret_words(words: Sequence[str]) -> Iterator[str]:
    """Each storage option, and what a blank without quotes may have split off a secret."""
    for at, word in enumerate(words):
        rest = words[at + 1 :]
        if word.startswith(f"{OPTION}=") or (word and at and words[at - 1] == OPTION):
            pair = word.removeprefix(f"{OPTION}=")
            yield from filter(None, [pair, *rest[:1]] if lacks_credentials(pair) else [pair])
            yield from _strays(rest)
        elif ":/" in word and "?" in word:
            yield from _strays(rest)


def lacks_credentials(pair: str) -> bool:
    """Whether it is an Authorization header that ends after its scheme."""
    return bool(re.fullmatch(r"(?i)[^=]*authorization=(bearer|basic|token|digest|negotiate)", pair))


def _strays(words: Sequence[str]) -> Iterator[str]:
    """Those before the next option that do not look like a series or a file to write."""
    from ..sources.paths import exists
    from ..storage.formats import BINARY_SUFFIXES, TEXT_SUFFIXES

    suffixes = (*BINARY_SUFFIXES, *TEXT_SUFFIXES, ".pmd", ".sst", ".tar", ".parquet", ".csv")
    for word in itertools.takewhile(lambda word: not word.startswith("-"), words):
        is_path = "://" in word or word.rstrip("/").endswith(suffixes)
        with suppress(AccessError):
            is_path = is_path or exists(word)
        if word and not is_path:
            yield word


def say(text: object = "") -> None:
    terminal.check()
    click.echo(printable(text))


def complain(text: object) -> None:
    terminal.check()
    click.echo(printable(concealed(str(text), sys.argv[1:])), err=True)


def say_json(value: Any, indent: int | None = 1) -> None:
    terminal.check()
    click.echo(json.dumps(plain(value), indent=indent, allow_nan=False))


def require_delivery() -> None:
    """For a command whose output is its result."""
    failure = terminal.undelivered()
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


def listing_bar(unit: str) -> AbstractContextManager["Progress"]:
    """Most series are listed at once, and show nothing."""
    return progress_bar("Listing", unit, SECONDS_BEFORE_LISTING_SHOWS)


@contextmanager
def progress_bar(
    label: str, unit: str = "iterations", delay: float | None = None
) -> Iterator["Progress"]:
    """It first shows after `delay` seconds. By default a bar shows at once, and a line after 30."""
    has_bar = sys.stderr.isatty()
    pause = _SECONDS_BETWEEN_DRAWINGS if has_bar else _SECONDS_BETWEEN_LOG_LINES
    if delay is None:
        delay = 0 if has_bar else pause
    due = time.monotonic() + delay
    draw: Progress | None = None

    def show(done: int, total: int | None) -> None:
        nonlocal due, draw
        terminal.check()
        if time.monotonic() < due and not (draw and total in (None, done)):
            return
        due = time.monotonic() + pause
        if has_bar:
            draw = draw or shown.enter_context(_bar(label))
            draw(done, total)
        else:
            count = f"{done} of {total}" if total else str(done)
            complain(f"{label}: {count} {unit}")

    with ExitStack() as shown:
        yield show


@contextmanager
def _bar(label: str) -> Iterator["Progress"]:
    from rich import progress
    from rich.console import Console

    columns = (
        label,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    # No refresh thread: workers may be forked while it holds a lock.
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, auto_refresh=False
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
