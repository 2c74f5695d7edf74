"""Open a series for writing, with a safe encoding and without wiping anything unasked."""

import json
import os
import shutil
from typing import Any, Literal

from ..arguments import checked_limit
from ..errors import ArgumentError, DestinationError, WriteError
from ..index.base import SeriesIndex
from ..index.locate import PathLike
from ..index.pattern import Pattern
from ..index.removal import removable_members
from ..real_api import real_openpmd_api
from ..sources.paths import is_folder, is_link, names_in
from ..sources.url import Url
from ..storage.detect import is_bp_folder, release
from .appending import (
    AppendWatch,
    ExistingFiles,
    ExistingGroups,
    hold,
    keep_layout,
    read_continued,
    require_steps_kept,
    with_stored_engine,
)
from .counter import API_VERSION, StepCounter, refusal
from .open_series import files_of, open_writer
from .proxy import GuardedSeries
from .target import (
    Options,
    WriterTarget,
    api_pattern,
    cannot_write,
    find_target,
    parse_options,
    path_for_api,
    planned_engine,
    setting,
    with_setting,
    with_suffix_on_disk,
)

openpmd_api = real_openpmd_api()

_ENCODINGS = ("file", "group", "variable")


def create(
    path: PathLike,
    encoding: Literal["file", "group", "variable"] | None = None,
    max_steps: int | None = 100,
    overwrite: bool = False,
    append: bool = False,
    options: Options = None,
) -> Any:
    """Open a series for writing, with a safe encoding and without wiping anything unasked.

    A call that is refused changes nothing on disk.

    Parameters
    ----------
    path : str or os.PathLike
        The name to write, as openpmd-api takes it. With ``%T`` in it, each iteration gets a file.
    encoding : {"file", "group", "variable"}, optional
        By default, a name with ``%T`` is file-based, BP5 is variable-based, and the rest is
        group-based. An append keeps the encoding that the series has.
    max_steps : int or None, default 100
        How many steps BP5 with group-based encoding may have, as in `guard`. None lifts the limit.
    overwrite : bool, default False
        Remove the series that is there, at once.
    append : bool, default False
        Add to the series that is there. This never overwrites an iteration: asking for one that
        would be written over raises `FileExistsError`.
    options : dict, str or os.PathLike, optional
        openpmd-api's options: a dict, JSON or TOML text, or a file of either. Name a file by a
        `pathlib.Path`, or by ``"@"`` and its name. The checks go by the name that is really
        written: with the backend "hdf5", "m.bp" becomes "m.h5".

    Returns
    -------
    openpmd_api.Series
        The open series, inside a guard. It is also a context manager, which closes it.

    Raises
    ------
    FileExistsError
        If the series exists and neither `overwrite` nor `append` is set, or if something that is
        not this series is in the way.
    ValueError
        If the arguments contradict each other or the series to append to, or if openpmd-api
        cannot write with this name and these options.
    EncodingGuardError
        If `max_steps` is 0 and the series would be BP5 with group-based encoding.
    OSError
        If the old series cannot be read or removed.

    See Also
    --------
    guard : The same limit, for a series that is open already.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> with ops.create("created.bp5") as out:
    ...     for step in (0, 10):
    ...         _ = out.write_iterations()[step].close()
    >>> with ops.create("created.bp5", append=True) as out:
    ...     _ = out.write_iterations()[20].close()
    >>> with ops.open("created.bp5") as series:
    ...     print(series.encoding, *series.indices)
    variable 0 10 20
    """
    where = path_for_api(path)
    if isinstance(where, Url):
        raise ArgumentError(f"{where} is behind a URL or in an archive. Write to a local path.")
    limit = checked_limit(max_steps)
    settings = parse_options(options)
    if overwrite and append:
        raise ArgumentError(f"{where} cannot be both overwritten and appended to. Choose one.")
    if Pattern.parse(where) and not api_pattern(where):
        raise ArgumentError(f"{where}: openpmd-api knows only %T and paddings such as %06T.")
    if append:
        where = with_suffix_on_disk(where)
    target = find_target(where, settings)
    existing = _existing(target, append)
    if existing and not (overwrite or append):
        raise DestinationError(
            f"{existing[0]} exists already. Choose another name, or pass append=True to add to "
            "the series. overwrite=True deletes all of it."
        )

    continued = None
    if append and existing:
        if target.pattern is None:
            continued = read_continued(existing[0], target)
            require_steps_kept(continued, settings)
        settings = with_stored_engine(existing[0], settings)
    engine = planned_engine(where, settings)
    chosen = _choose_encoding(where, encoding, settings, engine, continued)
    if (engine, chosen, limit) == ("bp5", "group", 0):
        raise refusal(where, 0, "max_steps=0 rules out BP5 with group-based encoding", None)
    settings = with_setting(settings, ("iteration_encoding",), f"{chosen}_based")

    # Every refusal comes before this point, since a Series writes when it is dropped.
    access = openpmd_api.Access.append if append else openpmd_api.Access.create
    series = open_writer(files_of(target), append, lambda: _open(where, access, settings))
    if overwrite:
        _remove(existing, series)
    watch = AppendWatch(series, append)
    with watch.noting_refusals():
        if append and target.pattern is not None:
            watch.protect(ExistingFiles(target.pattern))
        if continued is not None:
            keep_layout(series, continued)
            if target.backend != "adios2":
                watch.protect(ExistingGroups(continued))
        counter = StepCounter(series, limit, settings, append, target.path, is_our_own=True)
    return GuardedSeries(series, counter, watch)


def _open(path: str, access: Any, settings: dict[str, Any]) -> Any:
    try:
        return openpmd_api.Series(path, access, json.dumps(settings))
    except Exception as error:
        raise cannot_write(path, error) from error


def _existing(target: WriterTarget, append: bool) -> list[str]:
    """Raises for what overwrite=True would refuse, so that we never advise it in vain."""
    if target.pattern is not None and not append:
        return removable_members(target.pattern)
    found = target.existing()
    for path in found:
        has_entries = is_folder(path) and bool(names_in(path))
        if has_entries and not is_bp_folder(path):
            raise DestinationError(f"{path} is a folder that holds no series. Choose another name.")
    return found


def _remove(paths: list[str], series: Any) -> None:
    """openpmd-api would leave files of the old run among the new."""
    for path in paths:
        release(path)
        try:
            if is_folder(path) and not is_link(path):
                shutil.rmtree(path)
            else:
                os.remove(path)
        except OSError as error:
            hold(series)  # or its destructor would write over what could not be removed
            raise WriteError(f"{path} cannot be removed: {error}. Choose another name.") from error


def _choose_encoding(
    path: str,
    asked: str | None,
    settings: dict[str, Any],
    engine: str | None,
    continued: SeriesIndex | None,
) -> str:
    spelled_out = setting(settings, "iteration_encoding") or ""
    in_options = spelled_out.removesuffix("_based") or None
    chosen = asked or in_options
    has_pattern = api_pattern(path) is not None
    if chosen not in (*_ENCODINGS, None):
        raise ArgumentError(f"encoding is 'file', 'group' or 'variable', not {chosen!r}.")
    if in_options not in (None, chosen):
        raise ArgumentError(f"encoding={asked!r} contradicts the options' {in_options}_based.")
    needs_pattern = chosen == "file"
    if chosen is not None and needs_pattern != has_pattern:
        raise ArgumentError(
            f"{path} does not suit {chosen}-based encoding: file-based needs %T in the name, as in "
            "monitor_%06T.bp5, and the others must not have it."
        )
    if has_pattern:
        return "file"
    if continued is not None:
        stored = continued.encoding
        if chosen not in (None, stored):
            raise ArgumentError(f"{path} is {stored}-based, so append to it with that encoding.")
        return stored
    if chosen is not None:
        return chosen
    # Before 0.16, variable-based output has a schema that later versions cannot read.
    return "variable" if engine == "bp5" and API_VERSION >= (0, 16) else "group"
