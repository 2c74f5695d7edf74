"""Open a series for writing, with a safe encoding and without wiping anything unasked."""

import json
import os
import shutil
from typing import Any, Literal

import openpmd_api

from ..errors import ArgumentError, DestinationError, WriteError
from ..index.catalog import Catalog
from ..index.locate import PathLike
from ..index.pattern import Pattern
from ..index.removal import removable_members
from ..sources.paths import is_folder, names_in
from ..storage.detect import is_bp_folder, release
from .appending import AppendWatch
from .continuation import keep_layout, read_continued, require_steps_kept, with_stored_engine
from .counter import API_VERSION, StepCounter, checked_limit, refusal
from .earlier import EarlierFiles, EarlierGroups
from .options import Options, parse_options, planned_engine, setting, with_setting
from .proxy import GuardedSeries
from .target import (
    Target,
    api_pattern,
    cannot_write,
    find_target,
    path_for_api,
    with_suffix_on_disk,
)
from .unopened import hold

_ENCODINGS = ("file", "group", "variable")


def create(
    path: PathLike,
    encoding: Literal["file", "group", "variable"] | None = None,
    max_steps: int | None = 100,
    overwrite: bool = False,
    append: bool = False,
    options: Options = None,
) -> Any:
    """Open `path` for writing. The result acts as an `openpmd_api.Series` under `guard`.

    The default encoding is file-based if the name has %T, else variable-based for BP5 and
    group-based for the rest. `options` are openpmd-api's, as a dict, JSON or TOML.

    An existing series is refused, unless `overwrite` removes it or `append` adds to it. An append
    never overwrites an iteration. A refusal changes nothing on disk.
    """
    where = path_for_api(path)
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
            f"{existing[0]} exists already. Pass overwrite=True to replace the series, or "
            "append=True to add to it."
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
    try:
        series = openpmd_api.Series(where, access, json.dumps(settings))
    except Exception as error:
        raise cannot_write(where, error) from error
    if overwrite:
        _remove(existing, series)
    watch = AppendWatch(series, append)
    with watch.noting_refusals():
        if append and target.pattern is not None:
            watch.protect(EarlierFiles(target.pattern))
        if continued is not None:
            keep_layout(series, continued)
            if target.backend != "adios2":
                watch.protect(EarlierGroups(continued))
        counter = StepCounter(series, limit, settings, append, target.path)
    return GuardedSeries(series, counter, watch)


def _existing(target: Target, append: bool) -> list[str]:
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
            if is_folder(path) and not os.path.islink(path):
                shutil.rmtree(path)
            else:
                os.remove(path)
        except OSError as error:
            hold(series)  # or its destructor would write over what could not be removed
            raise WriteError(
                f"{path} cannot be removed: {error}. Remove it yourself, or choose another name."
            ) from error


def _choose_encoding(
    path: str,
    asked: str | None,
    settings: dict[str, Any],
    engine: str | None,
    continued: Catalog | None,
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
