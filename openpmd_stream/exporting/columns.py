"""The columns of a table of particles: which there are, and their values in one bunch."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..beam.bunch import Bunch, path_of_coordinate
from ..beam.filters import Formula, Quantity
from ..beam.thinning import Thinning
from ..core.component import label_of
from ..errors import ArgumentError
from ..ring.turns import PLACES
from ..standard.names import flat_name
from .result import kept_pieces

# Some rows of the table, by column.
Batch = dict[str, np.ndarray]

# One type for each kind of number, so that the iterations agree.
_TYPES: dict[str, type] = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.bool_}


class Columns:
    """Those that the user has named, or else all that the `sample` has."""

    def __init__(self, sample: Bunch, named: str | Sequence[str] | None) -> None:
        self._is_default = not named
        if named:
            self.quantities = _named_quantities(sample, named)
        else:
            self.quantities, _ = _all_quantities(sample)

    def units(self, sample: Bunch) -> dict[str, str]:
        return {name: Quantity(text).unit(sample) for name, text in self.quantities.items()}

    def likely_types(self, sample: Bunch) -> dict[str, type]:
        """For a column of which no value is seen, as in a table without rows."""
        types = dict.fromkeys(self.quantities, _TYPES["f"])
        for name, text in self.quantities.items():
            path = sample.stored_path(text)
            if path is not None:
                types[name] = _TYPES.get(sample.reader.components[path].dtype.kind, np.float64)
        return types

    def formulas(self, bunch: Bunch) -> tuple[dict[str, Formula], list[str]]:
        """Of the columns that this bunch can fill, with notes on what it lacks or has besides."""
        wanted = self.quantities
        notes: list[str] = []
        if self._is_default:
            present, notes = _all_quantities(bunch)
            for name in sorted(wanted.keys() - present.keys()):
                notes.append(f"{name}: null in the iterations that lack it.")
            for name in sorted(present.keys() - wanted.keys()):
                notes.append(
                    f"{name}: left out, since the first iteration with particles lacks it. Start "
                    "at one that has it."
                )
            wanted = {name: present[name] for name in wanted if name in present}
        return {name: Quantity(text).on(bunch) for name, text in wanted.items()}, notes


def batches(bunch: Bunch, formulas: dict[str, Formula], thinning: Thinning) -> Iterator[Batch]:
    for piece, mask in kept_pieces(bunch, thinning):
        batch = {}
        for name, formula in formulas.items():
            values = formula.values(piece)[mask]
            if values.dtype.kind not in _TYPES:
                raise ArgumentError(
                    f"{name} is of the type {values.dtype} in {label_of(bunch.reader.species)}, "
                    "which Parquet cannot hold. Leave it out of the columns."
                )
            batch[name] = values.astype(_TYPES[values.dtype.kind], copy=False)
        yield batch


def _named_quantities(sample: Bunch, named: str | Sequence[str]) -> dict[str, str]:
    quantities = {}
    for one in [named] if isinstance(named, str) else named:
        text = Quantity(one).text
        if text not in PLACES:
            quantities[text] = text
        elif sample.has(text):
            quantities[f"{text}_record"] = text
    if not quantities:
        raise ArgumentError("The columns name no quantity of the particles. Add one, such as x.")
    if "particleStatus" in sample.reader.components:  # or lost particles would pass for live ones
        quantities["particleStatus"] = "particleStatus"
    return quantities


def _all_quantities(bunch: Bunch) -> tuple[dict[str, str], list[str]]:
    """The coordinates, the weight and every other component; and notes on what is left out."""
    reader, quantities, notes = bunch.reader, {}, []
    used: set[str | None] = {reader.weight_path}
    for name in bunch.coordinates:
        path = path_of_coordinate(name)
        used |= {path, path.replace("/", "Offset/")}
        reason = bunch.why_undefined(name)
        if reason:
            notes.append(f"{name}: left out, since {reason}.")
        else:
            quantities[name] = name
    quantities["w"] = "w"
    if reader.why_weight_is_relative:
        notes.append(f"w: it is only relative, since {reader.why_weight_is_relative}.")
    elif reader.weight_path is None:
        notes.append("w: the species has no weights, so each particle counts as one real one.")
    for path, component in reader.components.items():
        if path in used:
            continue
        name = flat_name(path)
        if component.shape != (reader.count,) or component.dtype.kind not in _TYPES:
            notes.append(f"{name}: left out, since it is not one real number for each particle.")
        elif path in (*bunch.coordinates, "w"):
            notes.append(f"{name}: the record is left out, since a quantity has its name.")
        else:
            while name in PLACES or name in quantities:
                name += "_record"
            quantities[name] = path
    return quantities, notes
