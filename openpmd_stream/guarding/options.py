"""What openpmd-api's options, the environment and a suffix say about a writer."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from ..errors import ArgumentError

Options = dict[str, Any] | str | os.PathLike[str] | None
_ENGINES = {"bp5": "bp5", "file": "bp5", "bp4": "bp4", "filestream": "bp4"}


def parse_options(options: Options) -> dict[str, Any]:
    """From a dict, JSON or TOML text, or a file of either: a Path, or "@" and its name."""
    if isinstance(options, dict) or options is None:
        return dict(options or {})
    name, text = "The options", options
    try:
        if not isinstance(text, str) or text.lstrip().startswith("@"):
            name = os.fspath(text).strip().removeprefix("@").strip()
            raw = Path(name).read_bytes()
            text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return dict(json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text))
    except (OSError, ValueError, TypeError) as error:
        raise ArgumentError(
            f"{name} cannot be read as JSON or TOML: {error}. Correct that, or pass a dict."
        ) from error


def raw_setting(options: Any, *keys: str) -> Any:
    """A nested value of any type, or None. openpmd-api ignores the case of keys."""
    for key in keys:
        if not isinstance(options, dict):
            return None
        options = next((value for name, value in options.items() if name.lower() == key), None)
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
    if backend != "adios2" and (backend or suffix not in ("bp", "bp4", "bp5", "sst", "ssc")):
        return None
    named = setting(options, "adios2", "engine", "type") or os.environ.get("OPENPMD_ADIOS2_ENGINE")
    engine = (named or (suffix if suffix in ("bp4", "sst", "ssc") else "bp5")).lower()
    return _ENGINES.get(engine, engine)
