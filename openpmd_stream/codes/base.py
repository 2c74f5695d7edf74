"""What may differ between producers, and the conventions for a particle's coordinates."""

import functools
import re
from typing import Literal, NamedTuple

Convention = Literal["impactx", "standard"]

# The axes of each convention's positions.
AXES: dict[str, str] = {"impactx": "xyt", "standard": "xyz"}
# In this one, coordinates are relative to a reference particle, and are taken at one place.
RELATIVE: Convention = "impactx"


class Code(NamedTuple):
    """The defaults are what we assume of a producer that we do not know."""

    name: str
    convention: Convention = "standard"
    # The axis along which its beams usually travel, in the standard's convention.
    direction: str = "z"
    # The record with the number of real particles in a macroparticle.
    weight_record: str = "weighting"
    # Whether its particles have weights even if that record is not written.
    may_omit_weights: bool = False
    # Whether a file of a file-based series is finished once it is closed.
    closes_files_once: bool = False
    # Of the attribute `time`, if that is no time.
    time_unit: str | None = None
    # Of the attributes that it stores on a species: a pattern for some names, and their unit.
    attribute_units: tuple[tuple[str, str], ...] = ()
    # How to make it write something other than group-based BP5, whose metadata grows quadratically.
    encoding_advice: str | None = None

    def attribute_unit(self, name: str) -> str:
        """Of an attribute of a species. "" if it is unknown."""
        return _unit_of(name, self.attribute_units)


@functools.lru_cache(512)
def _unit_of(name: str, units: tuple[tuple[str, str], ...]) -> str:
    return next((unit for names, unit in units if re.fullmatch(names, name)), "")
