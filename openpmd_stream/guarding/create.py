"""Open a series for writing, with a safe encoding and without wiping anything unasked."""

import json
import os
import shutil
from typing import Any, Literal

import openpmd_api

from ..errors import ArgumentError, DestinationError
from ..model.locate import PathLike, absolute, open_catalog
from ..model.pattern import Pattern
from ..storage.detect import is_bp_folder, open_store
from .counter import API_VERSION, StepCounter, checked_limit, refusal
from .options import Options, parse_options, planned_engine, setting
from .proxy import GuardedSeries

_ENCODINGS = ("file", "group", "variable")
_KNOWN_ENGINES = ("bp5", "bp4", "bp3", "sst", "ssc", "hdf5", "nullcore", "inline", "dataman")
_SUFFIXES = {
    "adios2": (".bp", ".bp4", ".bp5"),
    "hdf5": (".h5",),
    "json": (".json",),
    "toml": (".toml",),
}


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
    """
    where, limit, settings = absolute(path), checked_limit(max_steps), parse_options(options)
    if overwrite and append:
        raise ArgumentError(f"{where} cannot be both overwritten and appended to. Choose one.")
    existing = _existing(where, settings)
    if existing and not (overwrite or append):
        raise DestinationError(
            f"{existing[0]} exists already. Pass overwrite=True to replace the series, or "
            "append=True to add to it."
        )
    if append and existing:
        settings = _with_stored_engine(existing[0], settings)
    engine = planned_engine(where, settings)
    if engine not in (None, *_KNOWN_ENGINES):
        raise ArgumentError(f"{where}: ADIOS2 has no engine {engine!r}. Use 'bp5' or 'bp4'.")
    chosen = _choose_encoding(where, encoding, settings, engine, existing if append else [])
    if (engine, chosen, limit) == ("bp5", "group", 0):
        raise refusal(where, 0, "max_steps=0 rules out BP5 with group-based encoding", None)
    settings = {
        key: value for key, value in settings.items() if key.lower() != "iteration_encoding"
    }
    settings["iteration_encoding"] = f"{chosen}_based"
    access = openpmd_api.Access.append if append else openpmd_api.Access.create
    try:
        series = openpmd_api.Series(where, access, json.dumps(settings))
    except Exception as error:
        raise ArgumentError(
            f"openpmd-api cannot write {where}: {error} Check the suffix and the options."
        ) from error
    for old in existing if overwrite else ():
        # openpmd-api would leave files of the old run among the new.
        (shutil.rmtree if os.path.isdir(old) and not os.path.islink(old) else os.remove)(old)
    return GuardedSeries(series, StepCounter(series, limit, settings, append))


def _with_stored_engine(path: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Appending with another engine than the series has would fail, and leave files in it."""
    if not os.path.isdir(path):
        return settings
    stored, adios = open_store(path).format, settings.get("adios2", {})
    if setting(settings, "adios2", "engine", "type") is None:
        return settings | {"adios2": adios | {"engine": adios.get("engine", {}) | {"type": stored}}}
    if planned_engine(path, settings) != stored:
        raise ArgumentError(f"{path} is {stored.upper()}, so append to it with that engine.")
    return settings


def _existing(path: str, settings: dict[str, Any]) -> list[str]:
    # With a backend in the options, openpmd-api adds a suffix to a name that has none.
    known = _SUFFIXES.get(setting(settings, "backend") or "", ())
    stem = path.removesuffix(".%E")
    names = [path] if path.endswith(known) or not known else [path, *(stem + end for end in known)]
    found = []
    for name in names:
        if pattern := Pattern.parse(name):
            found += [os.path.join(pattern.folder, member) for member in pattern.existing()]
        elif os.path.lexists(name):
            found.append(name)
    for name in found:
        if os.path.isdir(name) and os.listdir(name) and not is_bp_folder(name):
            raise DestinationError(f"{name} is a folder that holds no series. Choose another name.")
    return found


def _choose_encoding(
    path: str, asked: str | None, settings: dict[str, Any], engine: str | None, continued: list[str]
) -> str:
    in_options = (setting(settings, "iteration_encoding") or "").removesuffix("_based") or None
    chosen, has_pattern = asked or in_options, Pattern.parse(path) is not None
    if chosen not in (*_ENCODINGS, None):
        raise ArgumentError(f"encoding is 'file', 'group' or 'variable', not {chosen!r}.")
    if in_options not in (None, chosen):
        raise ArgumentError(f"encoding={asked!r} contradicts the options' {in_options}_based.")
    if chosen is not None and (chosen == "file") != has_pattern:
        raise ArgumentError(
            f"{path} does not suit {chosen}-based encoding: file-based needs %T in the name, as in "
            "monitor_%06T.bp5, and the others must not have it."
        )
    if has_pattern:
        return "file"
    if continued:
        catalog = open_catalog(continued[0])
        stored = catalog.encoding
        catalog.close()
        if chosen not in (None, stored):
            raise ArgumentError(f"{path} is {stored}-based, so append to it with that encoding.")
        return stored
    # Before 0.16, variable-based output has a schema that later versions cannot read.
    return chosen or ("variable" if engine == "bp5" and API_VERSION >= (0, 16) else "group")
