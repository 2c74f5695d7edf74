"""The same particles through all iterations."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.groups import Species
from ..errors import ArgumentError, TooLargeError, UnknownKeyError
from ..reduce.tables import particle_paths
from ..ring.turns import find_ring, passage, turn_columns
from ..series import Series
from ..sizes import format_size, parse_size
from .particles import AXES, Reader, unit
from .source import Convention, Source, as_series, choose_convention, choose_species

if TYPE_CHECKING:
    import xarray


def tracks(
    series: Source,
    ids: Iterable[int] | None = None,
    *,
    species: str | None = None,
    columns: Sequence[str] | None = None,
    convention: Convention | None = None,
    max_memory: int | str = "2 GB",
) -> "xarray.Dataset":
    """`position_x`, `momentum_x` and so on over (iteration, id); NaN where a particle is absent.

    `ids` are values of the `id` record, by default all that ever occur. `columns` chooses other
    components. A result larger than `max_memory` is refused.
    """
    import xarray

    view = as_series(series)
    sample = choose_species(view, species)
    chosen, numbers = choose_convention(view, sample, convention), view.indices
    keys = _variables(sample, chosen, columns)
    most = parse_size(max_memory) // (8 * max(len(keys), 1) * len(numbers))
    wanted = _all_ids(view, sample.path, chosen, most) if ids is None else _as_ids(ids, view)
    if len(wanted) > most:
        size = format_size(8 * len(keys) * len(numbers) * len(wanted))
        raise TooLargeError(
            f"{view.path}: tracks of {len(wanted)} particles over {len(numbers)} iterations take "
            f"at least {size}. Pass at most {most} ids=, select fewer iterations, or raise "
            "max_memory."
        )
    data = {name: np.full((len(numbers), len(wanted)), np.nan) for name in keys}
    ring, found, places = find_ring(view), np.zeros(len(wanted), bool), []
    for row, iteration in enumerate(view):
        places.append(turn_columns(ring, passage(iteration)) | {"time": iteration.attrs["time"]})
        if (one := iteration.get(sample.path)) is not None:
            targets = {keys[name]: values[row] for name, values in data.items()}
            found |= _match(Reader(one, chosen), wanted, targets)
    if not found.all():
        absent = wanted[~found]
        raise UnknownKeyError(
            f"{len(absent)} of the ids occur in no iteration of {view.path}, such as {absent[0]}. "
            "Give whole values of the id record, like species['id'][:10]."
        )
    dims = "iteration", "id"
    units = {
        name: {"units": unit(key, chosen) or "1"} if len(key) < 3 and key != name else {}
        for name, key in keys.items()
    }
    coords: dict[str, Any] = {"iteration": numbers, "id": wanted}
    coords |= {name: ("iteration", [place.get(name, -1) for place in places]) for name in places[0]}
    attrs = {"convention": chosen, "every": thinning(view)}
    return xarray.Dataset({name: (dims, data[name], units[name]) for name in data}, coords, attrs)


def thinning(series: Series) -> int:
    return int(np.prod([selection.every for selection in series._selections]))


def _variables(
    sample: Species, convention: Convention, columns: Sequence[str] | None
) -> dict[str, str]:
    """Each variable's name, with its key in `Particles`."""
    known = {f"position/{axis}": axis for axis in AXES[convention]}
    known |= {f"momentum/{axis}": f"p{axis}" for axis in AXES[convention]}
    paths = (
        [p for p in known if p in sample] if columns is None else particle_paths(sample, columns)
    )
    return {path.replace("/", "_"): known.get(path, path) for path in paths if path != "id"}


def _as_ids(ids: Iterable[int], series: Series) -> np.ndarray:
    try:
        listed = [operator.index(one) for one in ids]
        wanted = np.array(listed, np.int64 if min(listed) < 0 else np.uint64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"ids for {series.path} must be one or more whole numbers ({error}). Floats cannot "
            "hold a 64-bit id; take them from species['id'][...]."
        ) from error
    if len(np.unique(wanted)) < len(wanted):
        raise ArgumentError(f"The ids for {series.path} are not unique. Give each once.")
    return wanted


def _require_ids(reader: Reader) -> None:
    if reader.count and (
        "id" not in reader.components or reader.components["id"].dtype.kind not in "iu"
    ):
        raise UnknownKeyError(
            f"{reader.species._label} has no integer record 'id', so its particles cannot be "
            "followed. Have the simulation write ids."
        )


def _all_ids(series: Series, path: str, convention: Convention, most: int) -> np.ndarray:
    """Stops as soon as there are more than `most`."""
    known: np.ndarray | None = None
    for iteration in series:
        if (species := iteration.get(path)) is None or not species.count:
            continue
        _require_ids(Reader(species, convention))
        for ids in species["id"].chunks("32 MB"):
            known = np.unique(ids) if known is None else np.union1d(known, ids.astype(known.dtype))
            if len(known) > most:
                return known
    return np.empty(0, np.uint64) if known is None else known


def _match(reader: Reader, wanted: np.ndarray, targets: dict[str, np.ndarray]) -> np.ndarray:
    """Fill `targets` from one iteration. Returns which of the ids it has."""
    _require_ids(reader)
    order, hits = np.argsort(wanted), np.zeros(len(wanted), np.int64)
    ascending = wanted[order]
    for piece in reader.pieces() if len(wanted) else ():
        ids = piece["id"].astype(wanted.dtype, copy=False)
        at = np.minimum(ascending.searchsorted(ids), len(wanted) - 1)
        rows = np.flatnonzero(ascending[at] == ids)
        columns = order[at[rows]]
        np.add.at(hits, columns, 1)
        for key, target in targets.items() if len(rows) else ():
            target[columns] = piece[key][rows]
    if (hits > 1).any():
        raise ArgumentError(
            f"The ids in {reader.species._label} are not unique: {wanted[hits.argmax()]} occurs "
            f"{hits.max()} times. Pass ids= that are, or have the simulation write unique ones."
        )
    return hits > 0
