"""Replace this process with the script or the command that `run` was given."""

import os
import sys
from typing import NoReturn

from .settings import RunSettings, environment_for, say

# As in a shell.
_CANNOT_EXECUTE = 126


def start(script: str, arguments: list[str], settings: RunSettings) -> NoReturn:
    """A `script` that Python would not find is looked for on the PATH."""
    found = _on_the_path(script)
    if found is None:
        start_python(["--", script, *arguments], settings)
    if _is_our_python(found):
        start_python(arguments, settings)
    python = _python_named_in(found)
    if python is None:
        say(
            f"{found} is not a Python script, so it runs without our reader, redirects and step "
            f"limit. Only a Python that it starts from {sys.prefix} gets them."
        )
        _replace_process(found, [script, *arguments], settings)
    if os.path.isabs(python) and not _is_our_python(python):
        say(f"{found} was installed for {python}. It runs on {sys.executable}, for our reader.")
    # Not by its first line, whose Python or options may keep `install` from being called.
    start_python(["--", found, *arguments], settings)


def start_python(words: list[str], settings: RunSettings) -> NoReturn:
    """Become `python WORDS`, which begins with `install`."""
    _replace_process(sys.executable, [sys.executable, *words], settings)


def _on_the_path(name: str) -> str | None:
    is_folder = os.path.isdir(name)  # noqa: TID251 - no source, and Python reports what is wrong
    own = os.path.join(name, "__main__.py") if is_folder else name
    if os.path.dirname(name) or os.path.lexists(own):
        return None
    import shutil

    return shutil.which(name)


def _is_our_python(path: str) -> bool:
    """Environments link to one program, so its folder tells them apart."""
    own = sys.executable
    try:
        return os.path.samefile(path, own) and os.path.samefile(*map(os.path.dirname, (path, own)))
    except OSError:
        return False


def _python_named_in(path: str) -> str | None:
    """The interpreter that a script asks for. None if it is no Python script."""
    import re

    try:
        with open(path, "rb") as file:
            first, second = (os.fsdecode(file.readline(4096)) for _ in range(2))
    except OSError:  # a program may be executable and not readable
        return None
    if not first.startswith("#!"):
        return "python" if path.endswith(".py") else None
    # Installers go through sh where the interpreter's path is long or has a blank.
    line = second.removeprefix("'''exec'") if second.startswith("'''exec'") else first[2:]
    words = ["".join(parts) for parts in re.findall(r"\"([^\"]*)\"|'([^']*)'|(\S+)", line)]
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    is_python = words and re.fullmatch(r"(python|pypy)[\d.]*[dmtw]?", os.path.basename(words[0]))
    return words[0] if is_python else None


def _replace_process(program: str, words: list[str], settings: RunSettings) -> NoReturn:
    variables = os.environ | environment_for(settings)
    try:
        if os.name == "nt":  # there, exec would return to the shell at once
            import subprocess

            sys.exit(subprocess.call([program, *words[1:]], env=variables))
        if program != sys.executable:
            import signal

            # Python ignores these, and a program would inherit that.
            for number in signal.SIGPIPE, signal.SIGXFSZ:
                signal.signal(number, signal.SIG_DFL)
        os.execve(program, words, variables)
    except OSError as error:
        say(f"{program} cannot be started: {error.strerror}. Check it, and its #! line if any.")
        sys.exit(_CANNOT_EXECUTE)
