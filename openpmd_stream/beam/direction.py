"""The axis along which a beam travels: "t" for ImpactX, and else "x", "y" or "z"."""

import itertools
from contextlib import suppress

from ..core.view import View
from ..errors import DamagedError
from ..storage.memory import spread
from .accumulators import MomentSums
from .filters import Selected
from .source import Beam

# Over several turns, a ring's kicked beam does not pass for one that travels sideways.
_OUTPUTS_SAMPLED = 8


def direction_in(view: View, beam: Beam) -> str:
    """The one that the user has named, or that a sample shows, or else the code's usual."""
    if beam.is_relative or beam.axis:
        return beam.axis or "t"
    found = set()
    for number in spread(view.readable_numbers(), _OUTPUTS_SAMPLED):
        with suppress(DamagedError):
            bunch = beam.bunch_in(view[number])
            if bunch is not None and bunch.reader.count:
                moment_sums = MomentSums(bunch)
                for piece, rows in itertools.islice(Selected(bunch, None), 1):
                    moment_sums.add(piece, rows)
                along = moment_sums.divisors()[0]
                if along is not None:
                    found.add(("xyz"[along], moment_sums.sums.result()[0][3 + along] > 0))
    return found.pop()[0] if len(found) == 1 else usual_direction(view)


def usual_direction(view: View) -> str:
    return view.index.root().code.direction


def axes_across(along: str) -> str:
    return "xyz".replace("z" if along == "t" else along, "")
