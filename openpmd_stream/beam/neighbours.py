"""ImpactX's monitors and its particles_lost lie in one folder, and each needs the other."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..core.groups import Species
from ..core.summary import sample_species
from ..core.view import View, open_view
from ..errors import UNREADABLE, NotFoundError, UnknownKeyError
from ..index.locate import series_in
from ..sources.paths import parent

LOST = "particles_lost"


def is_named_lost(path: str) -> bool:
    return os.path.basename(path).startswith(LOST)


def place_record(species: Species) -> str | None:
    """The component that says where each particle was lost, if the species has one."""
    return next((path for path in ("s/lost", "s_lost") if path in species), None)


def lost_beside(view: View) -> View | None:
    paths = (path for path in series_in(parent(view.path)) if is_named_lost(path))
    return next(those_that_open(path for path in paths if path != view.path), None)


def monitors_in(folder: str) -> Iterator[View]:
    return those_that_open(path for path in series_in(folder) if not is_named_lost(path))


def charge_of_reference(monitor: View) -> float | None:
    with suppress(*UNREADABLE, UnknownKeyError):
        charges = (one.attrs.get("charge_ref") for one in sample_species(monitor).values())
        return next(map(float, filter(None, charges)), None)
    return None


def those_that_open(paths: Iterable[str]) -> Iterator[View]:
    for path in paths:
        with suppress(*UNREADABLE, NotFoundError):
            yield open_view(path, quiet=True)
