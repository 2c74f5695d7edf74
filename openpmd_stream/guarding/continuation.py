"""Make an append fit the series that it continues: same format, same layout, no step cut off."""

from typing import Any

from ..errors import ArgumentError
from ..index.catalog import Catalog
from ..index.locate import open_catalog
from ..sources.paths import is_folder
from ..storage.detect import open_store, release
from .options import planned_engine, raw_setting, setting, with_setting
from .target import Target

_ENGINE = ("adios2", "engine")


def read_continued(path: str, target: Target) -> Catalog:
    """The series in the one file or BP folder at `path`, if the writer's backend suits it."""
    try:
        catalog = open_catalog(path)
    finally:
        release(path)
    backend = "adios2" if catalog.format.startswith("bp") else catalog.format
    if backend != target.backend:
        raise ArgumentError(
            f"{path} is {catalog.format.upper()}, and the {target.backend} backend would write "
            f"over it. Append with options={{'backend': '{backend}'}}, or choose another name."
        )
    if catalog.encoding == "file":
        raise ArgumentError(
            f"{path} is one file of a file-based series. To append to that, put %T in the name."
        )
    return catalog


def with_stored_engine(path: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Appending with another engine than the series has would fail, and leave files in it."""
    if not is_folder(path):
        return settings
    try:
        stored = open_store(path).format
    finally:
        release(path)
    if setting(settings, *_ENGINE, "type") is None:
        return with_setting(settings, (*_ENGINE, "type"), stored)
    if planned_engine(path, settings) != stored:
        raise ArgumentError(f"{path} is {stored.upper()}, so append to it with that engine.")
    return settings


def require_steps_kept(catalog: Catalog, settings: dict[str, Any]) -> None:
    """Two of ADIOS2's options make it cut or empty a series that it appends to."""
    if not catalog.format.startswith("bp"):
        return
    if setting(settings, *_ENGINE, "access_mode") not in (None, "append"):
        raise _would_drop_steps(catalog.path, "access_mode")
    after = raw_setting(settings, *_ENGINE, "parameters", "appendaftersteps")
    if after is None or str(after) == "-1":  # -1 stands for the last step
        return
    try:
        steps = len(open_store(catalog.path))
    finally:
        release(catalog.path)
    if not str(after).isdecimal() or int(after) < steps:
        raise _would_drop_steps(catalog.path, "AppendAfterSteps")


def keep_layout(series: Any, catalog: Catalog) -> None:
    """openpmd-api would store its default paths, and so hide the earlier iterations' records."""
    root = catalog.root()
    meshes, particles = root.text("meshesPath"), root.text("particlesPath")
    if meshes:
        series.meshes_path = meshes
    if particles:
        series.particles_path = particles


def _would_drop_steps(path: str, option: str) -> ArgumentError:
    return ArgumentError(
        f"{path} would lose steps through the option {option}, and append=True keeps them all. "
        "Leave that option out."
    )
