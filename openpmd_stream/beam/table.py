"""The particles of one iteration, as a table of physical quantities."""

from collections.abc import Sequence

import numpy as np
import pandas

from ..codes.base import Convention
from ..core.component import label_of
from ..core.groups import Iteration, Species
from ..errors import ArgumentError, UnknownKeyError, nearest
from ..standard.names import species_name
from ..storage import limits
from .bunch import Bunch, StoredSpecies
from .filters import Quantity, Selected, Where, checked_filter
from .source import choose_convention


def dataframe(
    iteration: Iteration | Species,
    quantities: str | Sequence[str] | None = None,
    *,
    species: str | None = None,
    where: Where = None,
    convention: Convention | None = None,
) -> pandas.DataFrame:
    """Tabulate physical quantities for the particles of one iteration.

    Unlike `Species.to_dataframe`, this applies units, offsets and weighting as the convention
    says. It reads a piece at a time, so only the particles that `where` keeps must fit in memory.

    Parameters
    ----------
    iteration : Iteration or Species
        One output of a series, or a species in it.
    quantities : sequence of str, optional
        Names such as "x", "uz", "gamma", "kinetic_energy", "delta", "w" and "id", or expressions
        such as "z - z_mean". By default, the coordinates and the weight.
    species : str, optional
        The name of the species. Needed only if there are several.
    where : str or callable, optional
        Chooses the particles to count, as in `moments`.
    convention : {"impactx", "standard"}, optional
        What the coordinates mean, as in `moments`.

    Returns
    -------
    pandas.DataFrame
        A row for each particle. `attrs` has the `units` by column, and `notes` on why any is NaN.

    Raises
    ------
    KeyError
        If there is no such species or quantity.
    ValueError
        If you name none of several species, or `where` cannot be used.
    MemoryError
        If the table would not fit in memory.

    Examples
    --------
    >>> import openpmd_stream as ops
    >>> last = ops.open("tests/data/warpx_rz").at(-1)
    >>> fast = ops.beam.dataframe(last, ["z", "uz", "w"], species="bunch", where="uz > uz_mean")
    >>> list(fast), fast.attrs["units"]["z"]
    (['z', 'uz', 'w'], 'm')
    """
    chosen, group = checked_filter(where), _species_in(iteration, species)
    bunch = Bunch(StoredSpecies(group, choose_convention(group, convention)))
    bunch.reader.require_particles()
    if quantities is None:
        quantities = [*bunch.coordinates, "w"]
    wanted = [
        Quantity(one) for one in ([quantities] if isinstance(quantities, str) else quantities)
    ]
    reasons = {one.text: bunch.why_undefined(one.text) for one in wanted}
    formulas = {one.text: one.on(bunch) for one in wanted if not reasons[one.text]}
    if where is None:  # raises if there is no room
        limits.allocate([len(wanted), bunch.reader.count], np.dtype(float), label_of(group))
    parts: dict[str, list[np.ndarray]] = {name: [] for name in reasons}
    for piece, rows in Selected(bunch, chosen):
        for name, found in parts.items():
            found.append((formulas[name].values(piece) if name in formulas else piece[name])[rows])
    table = pandas.DataFrame(
        {name: np.concatenate(parts.pop(name) or [np.empty(0)]) for name in reasons}, copy=False
    )
    table.attrs.update(
        units={one.text: one.unit(bunch) for one in wanted},
        notes=[f"{name}: {reason}." for name, reason in reasons.items() if reason],
        convention=bunch.reader.convention,
    )
    return table


def _species_in(given: object, name: str | None) -> Species:
    if isinstance(given, Species):
        return given
    if not isinstance(given, Iteration):
        raise ArgumentError(
            f"dataframe takes one iteration, such as series.at(-1), not {type(given).__name__}."
        )
    found = {key: one for key, one in given.particles.items() if isinstance(one, Species)}
    if name is None and len(found) == 1:
        return next(iter(found.values()))
    if name is None:
        listed = f"the species {', '.join(found)}" if found else "no particles"
        raise ArgumentError(f"{label_of(given)} has {listed}. Choose one with species=.")
    name = species_name(name)
    if name not in found:
        raise UnknownKeyError(f"{label_of(given)} has no species {name!r}; {nearest(name, found)}.")
    return found[name]
