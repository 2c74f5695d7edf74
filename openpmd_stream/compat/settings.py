"""What `run` or `install` was told, and how that reaches the Python processes that they start.

Each of those imports this as it starts, so what only a redirect needs is imported when it is used.
"""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..arguments import checked_limit, checked_timeout
from ..errors import ArgumentError
from ..text import one_line

# startup/sitecustomize.py reads it.
_VARIABLE = "OPENPMD_STREAM_RUN"
_STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")


class RunSettings(NamedTuple):
    # From an absolute path to an absolute path or a URL.
    redirect: Mapping[str, str] = {}
    timeout: float | None = None
    max_steps: int | None = 100

    def __repr__(self) -> str:
        paths = {_shown(old): _shown(new) for old, new in self.redirect.items()}
        return f"Settings({paths}, timeout={self.timeout}, max_steps={self.max_steps})"


_installed: RunSettings | None = None
_used_redirects: set[str] = set()


def checked(redirect: Mapping[Any, Any], timeout: Any, max_steps: Any) -> RunSettings:
    paths = checked_redirects(redirect.items())
    return RunSettings(paths, checked_timeout(timeout), checked_limit(max_steps))


def checked_redirects(pairs: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for pair in pairs:
        old, new = map(_absolute, pair)
        if paths.setdefault(old, new) != new:
            raise ArgumentError(f"{_shown(old)} is redirected to two different paths. Choose one.")
    return paths


def _absolute(path: str | os.PathLike[str]) -> str:
    """Now, since the script may change its folder."""
    from ..guarding.urls import is_url

    text = os.fspath(path)
    return text if is_url(text) else os.path.abspath(os.path.expanduser(text))


def _shown(path: str) -> str:
    from ..guarding.urls import shown

    return shown(path)


def is_installed() -> bool:
    return _installed is not None


def current() -> RunSettings:
    return _installed or RunSettings()


def adopt(settings: RunSettings) -> None:
    global _installed
    _installed = settings
    os.environ.update(environment_for(settings))


def environment_for(settings: RunSettings) -> dict[str, str]:
    """The variables with which a new Python of this environment begins with `install`."""
    # An empty entry stands for the working folder, unless it is all that there is.
    given = os.environ.get("PYTHONPATH")
    folders = dict.fromkeys([_STARTUP_FOLDER, *(given.split(os.pathsep) if given else [])])
    message = {"prefix": sys.prefix, "process": os.getpid(), "settings": settings._asdict()}
    return {"PYTHONPATH": os.pathsep.join(folders), _VARIABLE: json.dumps(message)}


def redirected(path: str) -> str:
    """What to read where a script has asked for `path`."""
    old, redirect = _absolute(path), current().redirect
    if old not in redirect:
        return path
    _used_redirects.add(old)
    return redirect[old]


def report_unused_redirects() -> None:
    """After a slip of the pen, the script has read other data than the user believes."""
    for old in sorted(current().redirect.keys() - _used_redirects):
        say(
            f"the script's main process did not read {_shown(old)}, so it was not redirected "
            "there. --redirect takes the path as the script spells it."
        )


def say(message: str) -> None:
    print(f"openpmd-stream: {one_line(message)}", file=sys.stderr)
