"""The guard's verdict on a series that some other program writes."""

import time
from typing import NamedTuple

from ..errors import NotFoundError, UnfinishedError
from ..model.catalog import Catalog
from ..model.locate import PathLike, absolute, open_catalog, resolve
from ..model.store_catalog import StoreCatalog
from ..storage.files import File
from ..storage.hdf5 import superblock
from ..storage.paths import is_regular
from .forecast import Forecast, forecast

_POLL_SECONDS = 0.1
_SETTINGS = {
    "ImpactX": (
        "In ImpactX, set `<monitor>.encoding = f` (or `v`), or `<monitor>.backend = bp4`; in "
        'Python, BeamMonitor(name, backend="bp5", encoding="f").'
    ),
    "WarpX": (
        "In WarpX, set `<diag>.openpmd_encoding = f` (or `v`), or `<diag>.openpmd_backend = bp4`."
    ),
}


class Verdict(NamedTuple):
    path: str
    format: str
    encoding: str | None
    # Only where the metadata grows quadratically.
    forecast: Forecast | None = None
    settings: tuple[str, ...] = ()
    writer_closed: bool = False


def is_quadratic(catalog: Catalog) -> bool:
    """A series whose iterations all share one step does not grow that way."""
    if not isinstance(catalog, StoreCatalog) or (catalog.format, catalog.encoding) != (
        "bp5",
        "group",
    ):
        return False
    return len(catalog.store) > 1 or len(catalog.numbers) <= 1


def inspect(path: PathLike, wait: bool, timeout: float | None) -> Verdict:
    started = time.monotonic()
    while True:
        try:
            return _inspect_now(resolve(absolute(path)))
        except (NotFoundError, UnfinishedError) as error:
            if not wait:
                raise
            if timeout is not None and time.monotonic() - started >= timeout:
                raise NotFoundError(f"No output came within {timeout:g} s: {error}") from error
        time.sleep(_POLL_SECONDS)


def _inspect_now(path: str) -> Verdict:
    if is_regular(path) and (block := superblock.find(File(path))) and block.writer_active:
        return Verdict(path, "hdf5", None)  # unreadable for now, and not what we look for
    catalog = open_catalog(path)
    if not any(catalog.fault(number) is None for number in catalog.numbers):
        raise UnfinishedError(f"{path} has no finished iteration yet. Use --wait to wait for one.")
    closed = catalog.writer_closed and catalog.encoding != "file"
    if not (is_quadratic(catalog) and isinstance(catalog, StoreCatalog)):
        return Verdict(catalog.path, catalog.format, catalog.encoding, None, (), closed)
    software = catalog.root().text("software")
    settings = [_SETTINGS[software]] if software in _SETTINGS else _SETTINGS.values()
    return Verdict(catalog.path, "bp5", "group", forecast(catalog.store), tuple(settings), closed)
