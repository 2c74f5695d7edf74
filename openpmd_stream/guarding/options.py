"""What openpmd-api's options, the environment and a suffix say about a writer."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from ..errors import ArgumentError
from ..text import decode_text

Options = dict[str, Any] | str | os.PathLike[str] | None
_ENGINES = {"bp5": "bp5", "file": "bp5", "bp4": "bp4", "filestream": "bp4"}
_ADIOS_SUFFIXES = ("bp", "bp4", "bp5", "sst", "ssc")


def parse_options(options: Options) -> dict[str, Any]:
    """From a dict, JSON or TOML text, or a file of either: a Path, or "@" and its name."""
    if isinstance(options, dict) or options is None:
        return dict(options or {})
    name, text = "The options", options
    try:
        if not isinstance(text, str) or text.lstrip().startswith("@"):
            name = os.fspath(text).strip().removeprefix("@").strip()
            text = decode_text(Path(name).read_bytes())
        is_json = text.lstrip().startswith("{")
        return dict(json.loads(text) if is_json else tomllib.loads(text))
    except (OSError, ValueError, TypeError) as error:
        raise ArgumentError(
            f"{name} cannot be read as JSON or TOML: {error}. Correct that, or pass a dict."
        ) from error


def raw_setting(options: Any, *keys: str) -> Any:
    """A nested value of any type, or None. openpmd-api ignores the case of keys."""
    for key in keys:
        if not isinstance(options, dict):
            return None
        matches = (value for name, value in options.items() if name.lower() == key)
        options = next(matches, None)
    return options


def setting(options: Any, *keys: str) -> str | None:
    """A nested text, in lower case. openpmd-api ignores the case of these values too."""
    value = raw_setting(options, *keys)
    return value.lower() if isinstance(value, str) else None


def with_setting(options: dict[str, Any], keys: tuple[str, ...], value: Any) -> dict[str, Any]:
    """A copy with one nested value set. openpmd-api refuses keys that differ only in case."""
    key = keys[0]
    if len(keys) > 1:
        inner = raw_setting(options, key)
        value = with_setting(inner if isinstance(inner, dict) else {}, keys[1:], value)
    others = {name: kept for name, kept in options.items() if name.lower() != key}
    return others | {key: value}


def flushes_into_new_step(options: Any) -> bool | None:
    target = setting(options, "adios2", "engine", "preferred_flush_target")
    return None if target is None else target.startswith("new_step")


def planned_engine(path: str, options: dict[str, Any]) -> str | None:
    """The ADIOS2 engine that will write `path`; None for another backend."""
    suffix = path.rpartition(".")[2]
    backend = setting(options, "backend")
    uses_adios = backend == "adios2" if backend else suffix in _ADIOS_SUFFIXES
    if not uses_adios:
        return None
    in_options = setting(options, "adios2", "engine", "type")
    in_environment = os.environ.get("OPENPMD_ADIOS2_ENGINE")
    by_suffix = suffix if suffix in ("bp4", "sst", "ssc") else "bp5"
    engine = (in_options or in_environment or by_suffix).lower()
    return _ENGINES.get(engine, engine)
