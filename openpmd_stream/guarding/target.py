"""The file and the encoding that openpmd-api will really use for a name and its options.

That is often not the name. With the backend "hdf5", "m.bp" becomes "m.h5"; with "json" it stays.
The rules depend on the backend, the engine and the version, and `Series.my_path()` does not
follow them. So openpmd-api writes an empty iteration into a temporary folder, and we look.
"""

import json
import os
import re
import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ArgumentError, WriteError
from ..index.locate import PathLike, absolute
from ..index.pattern import Pattern
from ..real_api import real_openpmd_api
from ..sources.paths import names_in
from ..text import decode_text

Options = dict[str, Any] | str | os.PathLike[str] | None
_ENGINES = {"bp5": "bp5", "file": "bp5", "bp4": "bp4", "filestream": "bp4"}
_ADIOS_SUFFIXES = ("bp", "bp4", "bp5", "sst", "ssc")

openpmd_api = real_openpmd_api()

# As openpmd-api reads a name: the last placeholder counts, and a padding starts with 0.
_PLACEHOLDER = re.compile(r"(.*)%(0[0-9]+)?T(.*)")
_ANY_SUFFIX = ".%E"
_FILE_ENGINES = ("bp5", "bp4", "bp3", "hdf5")
_ENGINES_WITHOUT_FILES = ("ssc", "nullcore", "inline", "dataman")
_SETTINGS_THAT_NAME = (
    ("backend",),
    ("adios2", "engine", "type"),
    ("adios2", "engine", "pretend_engine"),
)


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


class WriterTarget(NamedTuple):
    """Where a writer's output goes: one `path`, the members of a `pattern`, or nowhere."""

    path: str | None = None
    pattern: Pattern | None = None
    # "adios2", "hdf5", "json" or "toml", where that is known.
    backend: str | None = None

    def existing(self) -> list[str]:
        if self.pattern is not None:
            return [os.path.join(self.pattern.folder, name) for name in self.pattern.existing()]
        if self.path is not None and is_taken(self.path):
            return [self.path]
        return []


def is_taken(path: str) -> bool:
    """Whether anything has this name, even a link to nowhere: a writer would follow that."""
    return os.path.lexists(path)


def path_for_api(path: PathLike) -> str:
    """An absolute path. openpmd-api takes a backslash for a separator on every system."""
    return absolute(absolute(path).replace("\\", os.sep))


def api_pattern(path: str) -> Pattern | None:
    """The pattern that openpmd-api sees in `path`, before it settles the suffix."""
    folder, name = os.path.split(path)
    match = _PLACEHOLDER.fullmatch(name)
    if match is None:
        return None
    prefix, padding, suffix = match.groups()
    return Pattern(folder, prefix, int(padding or 0), suffix)


def with_suffix_on_disk(path: str) -> str:
    """In appending and reading, ".%E" stands for the suffix of the files that are there."""
    if not path.endswith(_ANY_SUFFIX):
        return path
    stem = path.removesuffix(_ANY_SUFFIX)
    folder, wanted = os.path.split(stem)
    pattern = api_pattern(stem)
    suffixes = set()
    for name in names_in(folder):
        body, _, suffix = name.rpartition(".")
        is_member = pattern is not None and pattern.number_in(body) is not None
        is_the_file = pattern is None and body == wanted
        if (is_member or is_the_file) and suffix.isalnum():
            suffixes.add(suffix)
    if len(suffixes) > 1:
        raise ArgumentError(
            f"{path} matches files with the suffixes {', '.join(sorted(suffixes))}. "
            "Write the one that you mean in place of %E."
        )
    return f"{stem}.{suffixes.pop()}" if suffixes else path


def find_target(path: str, settings: dict[str, Any]) -> WriterTarget:
    """Touches nothing at `path`. Raises ArgumentError if openpmd-api cannot write there."""
    engine = planned_engine(path, settings)
    # A trial of a streaming engine would wait for a reader.
    if engine in _ENGINES_WITHOUT_FILES:
        return WriterTarget(backend="adios2")
    if engine == "sst":
        contact_file = path.removesuffix(_ANY_SUFFIX).removesuffix(".sst") + ".sst"
        return WriterTarget(contact_file, backend="adios2")
    if engine not in (None, *_FILE_ENGINES):
        raise ArgumentError(f"{path}: ADIOS2 has no engine {engine!r}. Use 'bp5' or 'bp4'.")

    written = _name_in_a_trial(path, settings)
    by_suffix = "hdf5" if path.endswith(".h5") else path.rpartition(".")[2]
    other_backend = setting(settings, "backend") or by_suffix
    backend = "adios2" if engine else other_backend
    pattern = api_pattern(path)
    if pattern is None:
        return WriterTarget(os.path.join(os.path.dirname(path), written), backend=backend)
    up_to_suffix = pattern.member_name(0).removesuffix(pattern.suffix)
    suffix = written.removeprefix(up_to_suffix)
    return WriterTarget(pattern=pattern._replace(suffix=suffix), backend=backend)


def cannot_write(path: str, error: Exception) -> ArgumentError:
    return ArgumentError(
        f"openpmd-api cannot write {path}: {error} Check the suffix and the options."
    )


def _name_in_a_trial(path: str, settings: dict[str, Any]) -> str:
    """The name of the file that gets iteration 0."""
    # The other options stay out: some of them name further places to write to.
    naming: dict[str, Any] = {}
    for keys in _SETTINGS_THAT_NAME:
        value = setting(settings, *keys)
        if value is not None:
            naming = with_setting(naming, keys, value)
    try:
        scratch = tempfile.TemporaryDirectory(prefix="openpmd-stream-")
    except OSError as error:
        raise WriteError(
            f"{path} is not opened, because no temporary folder can be made: {error}. "
            "Set TMPDIR to a folder that you can write to."
        ) from error
    with scratch as folder:
        trial = os.path.join(folder, os.path.basename(path))
        try:
            series = openpmd_api.Series(trial, openpmd_api.Access.create, json.dumps(naming))
            series.write_iterations()[0].close()
            series.close()
        except Exception as error:
            raise cannot_write(path, error) from error
        # BP3 also makes a folder, whose name is that of its file and ".dir".
        return min(names_in(folder), key=len)
