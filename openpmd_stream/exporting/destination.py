"""The one file that an export writes: whether it may, and how it appears whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ..conversion import durable
from ..core.view import View
from ..errors import ArgumentError, DestinationError, Error, WriteError
from ..index.locate import PathLike
from ..sources.overlap import is_same, lies_in, may_be_served
from ..sources.paths import is_regular


def checked_path(destination: PathLike) -> str:
    if not isinstance(destination, str | os.PathLike):
        raise ArgumentError(f"The destination is a path, such as 'x.parquet', not {destination!r}.")
    path = os.fsdecode(destination)
    if "://" in path:  # it is not repeated, since it may hold a secret
        raise ArgumentError("The destination is a URL. Write to a local file, and upload that.")
    if "%T" in path or "%0" in os.path.basename(path):
        raise ArgumentError(
            f"{path} is a pattern, but this writes one file. Give a plain name, or use convert."
        )
    return os.path.abspath(os.path.expanduser(path))


def path_outside(destination: PathLike, sources: Iterable[View]) -> str:
    """The path to write to, as it was checked. Its spelling as given may lead elsewhere."""
    path = checked_path(destination)
    for view in sources:
        refuse_if_source(path, view)
    return path


def make_folder_for(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except OSError as error:
        raise WriteError(
            f"The folder for {path} cannot be made: {error.strerror}. Choose another folder."
        ) from error


def refuse_if_source(path: str, view: View) -> None:
    """Whatever the options, nothing may be written into the source or over it."""
    index = view.index
    folder, name = os.path.split(path)
    sources = set(index.files())
    if os.path.lexists(path):
        sources |= index.linked_files()
    overlaps = lies_in([path], sources) or may_be_served([path], sources)
    for pattern in (part.members.pattern for part in index.parts if part.members is not None):
        if is_same(pattern.folder, folder):
            overlaps = overlaps or pattern.number_in(name) is not None  # it would join the series
    if overlaps:
        raise DestinationError(
            f"{path} is, lies inside or would be part of the source {view.path}, which is never "
            "written to. Choose another folder or name."
        )


def refuse_if_taken(path: str, overwrite: bool) -> None:
    if not os.path.lexists(path):
        return
    if not (is_regular(path) or os.path.islink(path)):
        raise DestinationError(f"{path} exists, and is not a file. Choose another name.")
    if not overwrite:
        raise DestinationError(
            f"{path} exists. Choose another name. With --overwrite (overwrite=True), what it "
            "holds is lost."
        )


@contextmanager
def appearing_whole(path: str, overwrite: bool) -> Iterator[str]:
    """Gives a name to write to, in a hidden folder that may also take temporary files.

    The file moves to `path` only if the block ends well. The folder goes in any case.
    """
    refuse_if_taken(path, overwrite)
    folder, name = os.path.split(path)
    scratch = None
    try:
        os.makedirs(folder, exist_ok=True)
        scratch = tempfile.mkdtemp(prefix=f".{name[:50]}.tmp-", dir=folder)
        hidden = os.path.join(scratch, "unfinished")
        yield hidden
        durable.sync(hidden)
        _publish(hidden, path, overwrite)
        durable.sync(folder)
    except Error:
        raise  # ours are about the source, or say enough already
    except OSError as error:
        raise WriteError(
            f"{path} cannot be written: {error.strerror or error}. Make room, or choose another "
            "folder."
        ) from error
    finally:
        if scratch is not None:
            shutil.rmtree(scratch, ignore_errors=True)


def _publish(hidden: str, path: str, overwrite: bool) -> None:
    if not overwrite:
        # A link fails if the name was taken meanwhile. Some file systems have no links.
        with suppress(OSError):
            os.link(hidden, path)
            return
    refuse_if_taken(path, overwrite)
    durable.rename(hidden, path)
